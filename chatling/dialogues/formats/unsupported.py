"""Errors for data that is not read. Each says what to convert the file to, or which option may make it readable."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

from chatling.dialogues.context import MissingOptionError, NotDialoguesError, ReadContext, format_names
from chatling.dialogues.heuristics import are_labels, compute_fraction, is_phrase, is_question
from chatling.dialogues.schema import LABEL_NAMES, REJECTED_NAMES, infer_schema, normalize_key, split_key

AS_TABLE = 'Convert it to a CSV file with the columns "question" and "answer".'
AS_TEXT = "If it is running text, such as a book, train on it with --text FILE."
NO_REPLIES = 'it has utterances but no replies. Put each with its reply in a CSV file, as "question" and "answer".'
_AS_INTENTS = 'Convert it to intents.json: {"intents": [{"tag": "hi", "patterns": ["Hi"], "responses": ["Hello!"]}]}'
_AS_TRANSCRIPT = 'Convert it to a text file whose lines start with "User:" and "Bot:".'

# These formats resemble supported ones, and would be misread. Those with no advice here convert to a transcript.
_ADVICE = {
    **dict.fromkeys(("AIML", "QnA Maker", "Multiple-choice"), AS_TABLE),
    "XML or HTML": "Export a chat as JSON, and save an FAQ as Markdown or CSV.",
    **dict.fromkeys(("RiveScript", "Dialogflow"), _AS_INTENTS),
    "Rasa 1": "Convert the project to YAML with Rasa 2's `rasa data convert`.",
}
SUFFIXES = {".aiml": "AIML", ".rive": "RiveScript", ".qna": "QnA Maker", ".yarn": "Yarn", ".srt": "Subtitle"}
SIGNATURES = {
    r"\A(?:\s*<\?xml.*\n)?\s*<aiml\b|^[ \t]*<category>\s*<pattern>": "AIML",
    r"\A\s*<(?:\?xml|(?i:!doctype|html))\b": "XML or HTML",
    r"^! version *=|^\+ [^\nA-Z]+\n[ \t]*- ": "RiveScript",
    r"^#{1,6} \? ": "QnA Maker",
    r"^## intent:|^\* \S+ *\n[ \t]+- (?:utter|action)_": "Rasa 1",
    r"\A\[LINE\]|^[^\t\n]{0,12}\d{4}[^\t\n]{0,16}\n.{0,3}\d\d?:\d\d(?: ?[AP]M)?\t.{1,40}\t": "LINE",
    r"^title: ?\S+ *\n(?:\w+:.*\n){0,9}--- *\n(?s:.{0,5000}?)^===": "Yarn",
    r"\A\s*<\|im_start\|>": "ChatML text",
    r"^\{\{char\}\}:": "Character card",
    r"\A1 (?:your persona:|.*\t.*\n2 (?=.*\t))|\Atext:.*\tlabels:": "ParlAI or bAbI",
    r"^\S+ \+\+\+\$\+\+\+ ": "Cornell movie corpus",
    r"^[\d:]{5,8}[.,]\d{3} --> ": "Subtitle",
}
_KEY_SETS = {  # a record with all the keys of one set belongs to the format
    "Dialogflow": [{"fallbackIntent"}, {"isTemplate"}, {"userSays"}, {"trainingPhrases"}, {"auto", "contexts"}],
    "Rasa 1": [{"rasa_nlu_data"}],
    "Slack": [{"ts", "type", "text"}],
    "Character card": [{"first_mes"}, {"char_name", "char_persona"}, {"spec", "spec_version", "data"}],
    "SillyTavern chat": [{"is_user", "mes"}, {"user_name", "character_name"}],
    "PersonaChat": [{"personality", "utterances"}, {"candidates", "history"}],
    "Yarn": [{"title", "tags", "body", "position"}],
    "Multiple-choice": [{"question", "answers", "correct"}],
}
_BINARY_SUFFIXES = {
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "Save it as .xlsx or as CSV. Only CSV is read with --text."),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".pdf", ".pages", ".epub"), "Save it as plain text."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), "Unpack it first."),
}


def refuse_format(name: str, context: ReadContext | None = None) -> NoReturn:
    raise NotDialoguesError(f"{name} files are not read. {_ADVICE.get(name, _AS_TRANSCRIPT)}")


def check_text_suffix(context: ReadContext, text_suffixes: Collection[str]) -> None:
    """In a directory, a text file needs one of `text_suffixes`. A named file may have any that is not binary."""
    if context.suffix in _BINARY_SUFFIXES or (context.in_directory and context.suffix not in text_suffixes):
        advice = _BINARY_SUFFIXES.get(context.suffix, "")
        raise NotDialoguesError(f"{context.suffix} files are not read as text. {advice}".strip())


def check_keys(keys: Collection[object]) -> None:
    for name, key_sets in _KEY_SETS.items():
        if any(key_set.issubset(keys) for key_set in key_sets):
            refuse_format(name)
    if "declined" in keys and "chosen_for" in keys:  # what `serve --log` writes: visitors' text and unchecked replies
        raise NotDialoguesError("this is a log of questions. Go through it with `chatling review MODEL FILE`.")


def make_unlabelled_error(lines: Sequence[str]) -> NotDialoguesError:
    """Suggest --alternate only if the lines read as a conversation: questions are followed by answers."""
    problem = "its lines do not say who is speaking."
    lines = [line.strip() for line in lines[:500] if line.strip()]
    pairs = list(zip(lines[::2], lines[1::2], strict=False))
    answer_count = sum(is_question(question) and not is_question(reply) for question, reply in pairs)
    is_prose = compute_fraction(re.compile(r"[^\W_]|[¿¡]").match, lines) > 0.8
    if is_prose and answer_count >= (max(2, len(pairs) / 8) if len(pairs) > 4 else 1):
        return MissingOptionError(problem, [{"alternate": True}], _AS_TRANSCRIPT)
    if compute_fraction(is_question, lines) > 0.6:
        return NotDialoguesError(NO_REPLIES)
    if compute_fraction(re.compile("[,;]").search, lines) == 1:
        return NotDialoguesError(f"{problem} If it is a table, give it a name that ends in .csv. {AS_TEXT}")
    return NotDialoguesError(f"{problem} {_AS_TRANSCRIPT} {AS_TEXT}")


def make_columns_error(first_row: Sequence[str], columns: Mapping[str, Sequence[str]]) -> NotDialoguesError:
    """Suggest --columns only if two of `columns`, keyed as that option names them, read as questions and answers."""
    problem = f"no question and answer were found among {format_names(first_row)}."
    schema = infer_schema(tuple(columns))
    label_names = [name for name in first_row if normalize_key(name).removesuffix("s") in LABEL_NAMES]
    question_fractions = {
        name: compute_fraction(is_question, texts)
        for name, texts in columns.items()
        if compute_fraction(is_phrase, texts) >= 0.5 and not are_labels(texts)
        if name not in label_names and REJECTED_NAMES.isdisjoint(split_key(name))
    }
    questions = [name for name in question_fractions if name != schema.answer]
    question = max(questions, key=lambda name: (name == schema.question, question_fractions[name]), default=None)
    answers = [name for name, fraction in question_fractions.items() if name != question and fraction <= 0.5]
    answer = max(answers, key=lambda name: (name == schema.answer, sum(map(len, columns[name]))), default=None)
    if question and answer and (schema.question or schema.answer or question_fractions[question] > 0.1):
        return MissingOptionError(problem, [{"columns": (question, answer)}], AS_TABLE)
    if question and not answer and label_names:
        return NotDialoguesError(NO_REPLIES)
    return NotDialoguesError(f"{problem} {AS_TABLE}" + (f" {AS_TEXT}" if questions == ["text"] else ""))
