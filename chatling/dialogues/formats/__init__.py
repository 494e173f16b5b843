"""One reader for each format. A file's suffix selects it or, for plain text, a signature in the file's first lines."""

import re
from collections.abc import Iterator
from functools import partial

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns
from chatling.dialogues.context import NotDialoguesError, ReadContext, Reader
from chatling.dialogues.formats import chat_logs, excel, json_files, markdown, tables, tagged, transcript, unsupported
from chatling.dialogues.formats.yaml_files import read_yaml
from chatling.dialogues.schema import QA_LABELS, ROLES

_READERS_BY_SUFFIX: dict[str, Reader] = {
    ".json": json_files.read_json,
    **dict.fromkeys((".jsonl", ".ndjson"), json_files.read_json_lines),
    **dict.fromkeys((".yml", ".yaml"), read_yaml),
    **dict.fromkeys((".csv", ".tsv"), tables.read_csv),
    **dict.fromkeys((".xlsx", ".xlsm"), excel.read_workbook),
    ".parquet": json_files.read_parquet,
}
_READERS_BY_SIGNATURE: dict[str, Reader] = {
    **{signature: partial(unsupported.refuse_format, name) for signature, name in unsupported.SIGNATURES.items()},
    r'\A\s*(?:\[\s*){0,2}\{\s*"|\A\s*\[\s*\[\s*"': json_files.read_json,
    r"(?i)^[ \t]*<(?:user|bot)>": tagged.read_tagged,
    r"(?i)__eou__": tagged.read_eou,
    chat_logs.DISCORD_SIGNATURE: chat_logs.read_discord_text,
    chat_logs.WHATSAPP_SIGNATURE: chat_logs.read_whatsapp,
}
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")


def read_file(context: ReadContext) -> Iterator[Turns]:
    return select_reader(context)(context)


def select_reader(context: ReadContext) -> Reader:
    if context.suffix in _READERS_BY_SUFFIX:
        return _READERS_BY_SUFFIX[context.suffix]
    if context.suffix in unsupported.SUFFIXES:
        unsupported.refuse_format(unsupported.SUFFIXES[context.suffix])
    unsupported.check_text_suffix(context, (".txt", ".text", "", *_MARKDOWN_SUFFIXES))
    head = ""
    try:
        for line in context.read_lines():
            head += line if len(line) <= 10_000 else f"{line[:10_000]}\n"
            if len(head) > 30_000:
                break
    except ChatlingError as error:  # nothing shows yet that the file holds dialogues
        raise NotDialoguesError(str(error)) from None
    context.position = 0
    if not head.strip():
        raise NotDialoguesError("the file is empty.")
    return _select_text_reader(head, context)


def _select_text_reader(head: str, context: ReadContext) -> Reader:
    lines = transcript.normalize_labels(head)
    labels = transcript.find_labels(lines)
    found = [  # (line index, reader)
        (head.count("\n", 0, match.start()), reader)
        for signature, reader in _READERS_BY_SIGNATURE.items()
        if (match := re.search(signature, head, re.MULTILINE))
    ]
    if (first_turn := transcript.find_first_turn(lines, labels)) is not None:
        found.append((first_turn, transcript.read_transcript))
    is_table = tables.find_separator(head, context)[1]
    is_markdown = context.suffix in _MARKDOWN_SUFFIXES
    if is_markdown and not (context.alternate or context.columns):
        has_other_format = bool(found) or is_table
        questions = markdown.find_question_lines(
            head if has_other_format else context.read_text(), allow_plain=not has_other_format
        )
        if len(questions) > has_other_format:  # one question may be the title of another format
            label = "".join(labels[questions[0] :][:1])
            is_speaker = label.casefold() in ROLES.keys() - QA_LABELS
            found.insert(len(found) if is_speaker else 0, (questions[0], markdown.read_markdown))
    if found:  # a message can quote any format, so the earliest signature decides
        return min(found, key=lambda pair: pair[0])[1]
    if is_table or context.columns:
        return tables.read_csv
    if transcript.has_named_speakers(lines, labels, context):
        return transcript.read_transcript
    if context.alternate:
        return tagged.read_alternating
    if is_markdown:
        raise NotDialoguesError(f"it is no FAQ: its headings and bold lines are not questions. {unsupported.AS_TABLE}")
    if re.search(r"^(?:#+ |\*\*)|\?\s*\n\n", head, re.MULTILINE) and len(markdown.find_question_lines(head)) > 1:
        return markdown.read_markdown
    raise unsupported.make_unlabelled_error(lines)
