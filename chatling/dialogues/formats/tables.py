"""Tables: CSV, TSV, pairs separated by a tab or a bar, and the rows of a workbook or a data frame."""

import ast
import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise, zip_longest
from typing import Any

from chatling.common.errors import ChatlingError
from chatling.common.messages import MAX_MESSAGE_LENGTH, Turns
from chatling.dialogues import heuristics
from chatling.dialogues.context import MAX_LINE_LENGTH, MissingOptionError, NotDialoguesError, ReadContext, format_names
from chatling.dialogues.formats import turns, unsupported
from chatling.dialogues.formats.records import read_records
from chatling.dialogues.heuristics import compute_fraction, is_identifier, is_question, is_short_name, is_utterance
from chatling.dialogues.schema import infer_schema, is_heading

type Rows = list[tuple[int, list[str]]]  # the rows that are not empty, each with its number and its stripped cells

_MARKDOWN_RULE = re.compile(r"(:?-{3,}:?)?")
_SEPARATORS = {"\t": "tabs", "|": "bars", ";": "semicolons", ",": "commas"}  # the rarest in prose first


def read_csv(context: ReadContext) -> Iterator[Turns]:
    text = context.read_text()
    separator, _ = find_separator(text[:100_000], context)
    context.format = f"table with {_SEPARATORS[separator]}"
    return read_table((_parse_quoted if separator in ";," else _parse_unquoted)(text, separator, context), context)


def find_separator(text: str, context: ReadContext) -> tuple[str, bool]:
    """Return the likeliest separator, and whether the text is certainly a table. Prose has commas too."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    scores = {}
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [row for row in strip_rows(enumerate(islice(reader, 200))) if not _is_comment(row[1])]
        widths = Counter(_count_cells(row) for _, row in rows)
        regular_count = max((count for width, count in widths.items() if width > 1), default=0)
        is_regular = regular_count > 0 and len(rows) - regular_count <= max(min(regular_count, 3), regular_count / 3)
        has_header = find_known_header(rows, context) is not None
        scores[separator] = has_header, is_regular and separator in "\t|", regular_count / max(len(rows), 1)
    best = max(scores, key=scores.__getitem__)
    return best, any(scores[best][:2])


def strip_rows(rows: Iterable[tuple[int, list[str]]]) -> Rows:
    return [(number, cells) for number, row in rows if any(cells := [cell.strip() for cell in row])]


def _parse_quoted(text: str, separator: str, context: ReadContext) -> Rows:
    padded_cell = rf'(?m)(?:^|(?<=[{separator}])) *("[^"]*(?:""[^"]*)*") *'  # csv rejects a space after a quote
    file = io.StringIO(re.sub(padded_cell, r"\1", text))
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    rows, context.position = [], 1
    try:
        for row in reader:
            rows.append((context.position, row))
            context.position = reader.line_num + 1
    except csv.Error as error:
        raise ChatlingError(
            f'a quoted cell does not end where it should ({error}). Close the quote, and write a quote inside it as "".'
        ) from None
    return strip_rows(rows)


def _parse_unquoted(text: str, separator: str, context: ReadContext) -> Rows:
    """Between tabs or bars, a quote is part of the text, unless the whole file is quoted as a spreadsheet does it."""
    rows = strip_rows(enumerate((line.split(separator) for line in text.split("\n")), 1))
    if '"' in text and not any('"' in cell[1:-1].replace('""', "").strip('"') for _, row in rows for cell in row):
        with suppress(ChatlingError):
            quoted_rows = _parse_quoted(text, separator, context)
            widths = {_count_cells(row) for _, row in rows}
            is_regular = len(widths) == 1 and widths != {1}  # then two stray quotes would merge rows
            return rows if is_regular and len(quoted_rows) < len(rows) else quoted_rows
    return rows


def _count_cells(row: list[str]) -> int:
    return len(row) - row.count("")


def _get_column(rows: Rows, index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for _, row in rows]


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(row[1:])


def _get_column_indices(context: ReadContext) -> list[int]:
    """Return the indices that --columns gave as numbers, if it did."""
    are_numbers = all(re.fullmatch("[1-9][0-9]{0,3}", name) for name in context.columns)
    return [int(name) - 1 for name in context.columns] if are_numbers else []


def find_known_header(rows: Rows, context: ReadContext) -> int | None:
    """Return the index of a row of known headings. Only a title and a few notes may be above it."""
    for index, (_, row) in enumerate(rows[:20]):
        try:
            schema = infer_schema(tuple(row), () if _get_column_indices(context) else context.columns)
        except MissingOptionError:  # several columns match
            return index
        wide_rows = [above for _, above in rows[:index] if _count_cells(above) >= _count_cells(row)]
        has_exchange_above = any(all(map(is_utterance, filter(None, above))) for above in wide_rows)
        if schema.is_explicit or (schema.is_exact and len(wide_rows) <= 3 and not has_exchange_above):
            return index
        has_only_title = len(wide_rows) <= 1 and not any(is_utterance(cell) for above in wide_rows for cell in above)
        if (schema.is_pair or schema.is_turn) and has_only_title and not (schema.is_loose and _count_cells(row) == 2):
            return index
    return None


def _find_unknown_header(rows: Rows) -> int | None:
    """Return the index of the first full row, if it has short names above rows of sentences or of ids."""
    index = next((index for index, (_, row) in enumerate(rows[:20]) if _count_cells(row) > 1), 0)
    names = list(filter(None, rows[index][1])) if rows else []
    if len(names) < 2 or names == ["0", "1"]:  # pandas numbers the columns that have no names
        return index if names in (["0", "1"], ["text"]) else None
    columns = [_get_column(rows[index + 1 : index + 200], i) for i, name in enumerate(rows[index][1]) if name]
    named_columns = [(name, texts) for name, texts in zip(names, columns, strict=True) if is_short_name(name)]
    id_names = [name for name, texts in named_columns if compute_fraction(is_identifier, texts) == 1]
    if len(names) > 2 and not all(map(is_identifier, id_names)):
        return index
    if len(named_columns) < len(names) or any(map(heuristics.is_greeting, names)):
        return None
    long_fractions = sorted(compute_fraction(lambda text: not is_short_name(text), texts) for texts in columns)
    # Above short questions, it takes a column of sentences and one more sign: a third column, or the only capital.
    has_sentences = any(compute_fraction(heuristics.is_sentence, texts) >= 0.8 for texts in columns)
    has_capital = any(name[0].isupper() and compute_fraction(str.islower, texts) == 1 for name, texts in named_columns)
    has_long_texts = long_fractions[-1] >= 0.8 and long_fractions[-2] >= 0.6
    differs = has_long_texts or (has_sentences and (len(names) > 2 or has_capital))
    has_enough_rows = len(rows) > index + 2 or not any(" " in name for name in names)
    is_exchange = any(is_utterance(name) or heuristics.has_personal_word(name) for name in names)
    return index if (differs and has_enough_rows and not is_exchange) or any(map(is_heading, names)) else None


def read_table(rows: Rows, context: ReadContext) -> Iterator[Turns]:
    header = find_known_header(rows, context)
    if header is None and (header := _find_unknown_header(rows)) is not None:
        context.count_skipped(f"row taken for the headings: {format_names(list(filter(None, rows[header][1])))}")
    names: list[str] = []
    if header is not None:
        context.count_skipped("row above the header", header)
        (context.position, names), rows = rows[header], rows[header + 1 :]
    folded_names = list(map(str.casefold, names))
    body = [
        (number, row)
        for number, row in rows
        if not (_is_comment(row) or list(map(str.casefold, row)) == folded_names)
        if not all(map(_MARKDOWN_RULE.fullmatch, row))
    ]
    context.count_skipped("comment, rule or repeated header", len(rows) - len(body))
    return read_rows(names, body, context)


def read_rows(names: list[str], rows: Rows, context: ReadContext) -> Iterator[Turns]:
    if not rows:
        return
    indices = _get_column_indices(context)
    context.used_columns |= bool(indices)
    schema = infer_schema(() if indices else tuple(names), context.columns)
    first_text = dict(zip(names, rows[0][1], strict=False)).get(schema.text or "")
    if schema.is_pair or schema.is_turn or turns.parse_template(first_text, context):
        context.is_sheet = schema.is_pair and not schema.history and not schema.earlier_turns
        plurals = [name for name in (schema.question, schema.answer) if name and name.lower().endswith("s")]
        yield from read_records(context.track(_make_records(names, rows, {*plurals, schema.history}, context)), context)
        return
    context.is_sheet = True
    question, answer = indices or _find_pair_columns(names, rows, context)
    for context.position, row in rows:
        cells = dict(enumerate(row))
        yield ("user", cells.pop(question, "")), ("assistant", cells.pop(answer, ""))
        for index, cell in cells.items():
            context.count_unused(cell, (names[index] if index < len(names) and names[index] else index + 1,))


def _make_records(names: list[str], rows: Rows, list_names: set[Any], context: ReadContext) -> Iterator[dict[str, Any]]:
    last_indices = {name: index for index, name in enumerate(names)}
    keys = [name if name and last_indices[name] == index else str(index + 1) for index, name in enumerate(names)]
    for context.position, row in rows:
        if any(row[len(names) :]):
            raise _make_width_error(len(names))
        record = dict(zip_longest(keys, row[: len(keys)], fillvalue=""))
        for name in filter(None, list_names):
            record[name] = _parse_list_cell(record[name])
        yield record


def _parse_list_cell(cell: str) -> Any:
    """Return the list that JSON or Python wrote into `cell`, or else `cell`."""
    if re.match(r"""\[\s*[\]\[({'"]""", cell) and len(cell) <= MAX_MESSAGE_LENGTH:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings(action="ignore"):
                return parse(cell)
    return cell


def _make_width_error(width: int) -> ChatlingError:
    return ChatlingError(f"this row has more than {width} cells. Put double quotes around a text with the separator.")


def _find_pair_columns(names: list[str], rows: Rows, context: ReadContext) -> list[int]:
    """Return the question and answer columns of a table with no known headings. May remove empty cells from `rows`."""
    context.position = 0
    indices = sorted({index for _, row in rows for index, cell in enumerate(row) if cell})
    if len(indices) > 2 and all(re.fullmatch(r"\d*\.?", cell) for cell in _get_column(rows, indices[0])):
        del indices[0]  # row numbers
    if len(indices) > 2 and _count_cells(names) <= 2:
        wide_rows = [number for number, row in rows if _count_cells(row[indices[0] :]) > 2]
        if not wide_rows and all(_get_column(rows, indices[0])):  # aligned with several tabs
            rows[:] = [(number, list(filter(None, row[indices[0] :]))) for number, row in rows]
            indices = [0, 1]
        elif 0 < len(wide_rows) <= len(rows) / 2 and not context.in_memory:
            context.position = wide_rows[0]
            raise _make_width_error(2)
    if any("__eou__" in cell for cell in rows[-1][1]):
        raise NotDialoguesError("a column has whole conversations, with __eou__. Save it by itself as a .txt file.")
    if len(indices) < 2:
        raise NotDialoguesError(f"it has one column, so no replies. {unsupported.AS_TABLE} {unsupported.AS_TEXT}")
    headings = [names[index] for index in indices if index < len(names)]
    if len(indices) == 2 and not any(map(is_heading, headings)) and not (context.columns and names):
        _check_pair_columns(rows, indices, context)
        return indices
    are_usable = len({name for name in headings if name and "," not in name and not name.isdecimal()}) == len(indices)
    keys = headings if are_usable else [str(index + 1) for index in indices]
    columns = {key: _get_column(rows[:500], index) for key, index in zip(keys[:100], indices, strict=False)}
    raise unsupported.make_columns_error(list(filter(None, names or rows[0][1])), columns)


def _check_pair_columns(rows: Rows, indices: list[int], context: ReadContext) -> None:
    """Refuse two columns without headings if they hold ids, speakers, labels or settings."""
    questions, answers = (_get_column(rows, index) for index in indices)
    question_fraction = compute_fraction(is_question, questions)
    has_utterances = question_fraction > 0 or any(map(heuristics.is_greeting, questions))
    problem = "its two columns have no headings, and do not look like questions and answers."
    change_count = sum(first != second for first, second in pairwise(questions))
    are_speakers = len(set(questions)) * 2 <= min(change_count + 1, 20) and not has_utterances
    if are_speakers or compute_fraction(lambda text: is_identifier(text) or text == "#", questions) > 0.5:
        raise NotDialoguesError(f'{problem} Head them "question" and "answer", or "speaker" and "text".')
    are_sums = question_fraction > 0.5 and compute_fraction(str.isdecimal, answers) == 1
    if context.in_memory or are_sums:  # in memory, a program chose the two columns
        return
    answers_repeat = len(set(answers)) * 2 <= len(answers)
    are_words = context.in_directory and compute_fraction(heuristics.is_phrase, answers) < 0.5
    are_labels = are_words or heuristics.are_labels(answers)
    if are_labels and (answers_repeat or compute_fraction(lambda text: "_" in text, answers) > 0.5):
        raise NotDialoguesError(f"{unsupported.NO_REPLIES} If these are replies, give the table those two headings.")
    are_names = all(compute_fraction(str.istitle, texts) > 0.7 for texts in (questions, answers))
    are_categories = answers_repeat and compute_fraction(str.isalpha, answers) == 1
    are_values = (are_names and not any(map(is_utterance, answers))) or are_categories
    if (are_values and not has_utterances) or (are_labels and question_fraction <= 0.5):
        raise NotDialoguesError(f'{problem} If they are, head them "question" and "answer".')
    if len(rows) > 1 and compute_fraction(is_question, answers) > 0.8 and not has_utterances:
        problem = 'its second column asks the questions. If they are the replies, head the two "user" and "bot".'
        raise MissingOptionError(problem, [{"columns": (str(indices[1] + 1), str(indices[0] + 1))}])
