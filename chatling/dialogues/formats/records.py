"""Conversations from lists and maps, whether JSON, YAML, Parquet, a table or Python supplied them.

The parameter `key` says where a value is: "" at the top, None in a list, or else the normalized key above it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, product
from typing import Any

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, Turns
from chatling.dialogues import heuristics
from chatling.dialogues.context import MissingOptionError, NotDialoguesError, ReadContext, format_names
from chatling.dialogues.formats import intents, turns, unsupported
from chatling.dialogues.formats.chat_exports import read_export
from chatling.dialogues.formats.turns import are_messages, are_texts, is_nested, read_messages, read_texts
from chatling.dialogues.heuristics import compute_fraction, is_identifier, is_phrase, is_question
from chatling.dialogues.schema import QA_LABELS, ROLES, Schema, infer_schema, is_heading, normalize_key
from chatling.dialogues.speakers import Post, split_conversations

type Record = dict[Any, Any]

_STANDARD_ROLES = {name: ROLES[name] for name in ("system", "user", "assistant", "human", "gpt")}
_CHAT_KEY = re.compile(r"(chat)?messages|conversations?|dialog(ue)?s?|turns|chat|utterances|contents")
_DATA_KEY = re.compile(r"|faqs?|q(n|and)?as?|questions|intents|data|items|pairs|records|rows|examples|train|entries")
_METADATA_KEY = re.compile(
    r"meta(data)?|info|schema|config|settings|categor(y|ies)|tags?|title|name|version|description|id"
)
_PROFILE_KEYS = ("name", "author", "greeting", "context", "persona", "personality", "scenario")


def build_map(context: ReadContext, pairs: list[tuple[str, Any]]) -> Any:
    """Build a parsed map. If its keys are roles that repeat, return a list of its messages or exchanges."""
    record = dict(pairs)
    if len(record) < len(pairs):
        if len(record) > 1 and all(normalize_key(key) in ROLES for key in record):
            size = len(record) if normalize_key(pairs[0][0]) in QA_LABELS else 1  # exchanges, or messages
            return list(map(dict, batched(pairs, size, strict=False)))
        context.count_skipped("earlier value of a key that appears twice", len(pairs) - len(record))
    return record


def read_value(value: Any, context: ReadContext, key: str = "") -> Iterator[Turns]:
    """Read a whole document, or the part of one that is under `key`."""
    if isinstance(value, dict):
        return _read_map(value, context, key)
    if not isinstance(value, list | tuple):
        return _read_list(value, context)
    if are_messages(value, context) and (isinstance(value[0], Message) or len(value[0]) == 1):
        return read_messages(value, context)
    if value and not is_nested(value):
        if not context.alternate:
            raise unsupported.make_unlabelled_error(context.consume_texts(list(value)))
        return iter([read_texts(value, context)])
    if not context.in_memory:
        _check_text_lists(value, key)
    return read_records(value, context)


def read_records(records: Iterable[Any], context: ReadContext) -> Iterator[Turns]:
    """Read a sequence of records. Each is a conversation, an exchange or a single turn."""
    posts: list[Post] = []
    keys: tuple[str, ...] = ()
    schema, chat_keys, is_exchange = Schema(), [], False
    for record in records:
        context.record = record
        if not isinstance(record, dict):
            yield from _read_list(record, context)
        elif ("messages" in record or "conversations" in record) and (chat := _read_standard_chat(record, context)):
            yield chat
        else:
            if keys != tuple(record):
                keys, schema = tuple(record), _infer_record_schema(record, context)
                chat_keys = [key for key in keys if _CHAT_KEY.fullmatch(normalize_key(key))]
                is_exchange = schema.is_pair and not chat_keys and not intents.has_context_keys(record)
            if is_exchange and type(record[schema.question]) is type(record[schema.answer]) is str:
                yield _make_exchange(record[schema.question], record[schema.answer], record, schema, context)
            elif schema.is_turn and not any(isinstance(record[key], list) for key in chat_keys):
                posts.append(turns.make_post(record, schema, context))
            else:
                yield from _read_map(record, context, None)
    if posts:
        context.position, context.record = 0, None
        context.format = "Discord" if "authorid" in map(normalize_key, keys) else context.format or "messages"
        yield from split_conversations(posts, context)


def _infer_record_schema(record: Record, context: ReadContext) -> Schema:
    unsupported.check_keys(record)
    schema = infer_schema(tuple(record), context.columns)
    context.used_columns |= schema.is_explicit
    return schema


def _read_standard_chat(record: Record, context: ReadContext) -> Turns | None:
    """The fast path for large files: messages in exactly OpenAI's or ShareGPT's format. Return None for others."""
    key, role, content = ("messages", "role", "content") if "messages" in record else ("conversations", "from", "value")
    try:
        chat = [
            (_STANDARD_ROLES[message[role]], text)
            for message in record[key]
            if len(message) == 2 and type(text := message[content]) is str
        ]
    except KeyError, TypeError:
        return None
    has_overrides = "system" in record or context.bot in _STANDARD_ROLES or context.columns
    if not chat or len(chat) < len(record[key]) or chat[-1][0] == "system" or has_overrides:
        return None
    context.format = "messages" if key == "messages" else "ShareGPT"
    context.consumed.add(id(record[key]))
    return chat


def _read_list(record: Any, context: ReadContext) -> Iterator[Turns]:
    """Read a record that is no map: a conversation, or more records."""
    if are_messages(record, context):
        return read_messages(record, context)
    if are_texts(record, context):
        return iter([read_texts(record, context)])
    if not isinstance(record, list | tuple) or isinstance(record, Message):
        problem = f"{format_names([record])} is not a conversation, nor a question with its answer."
        if context.suffix in (".yml", ".yaml"):
            problem += ' The first line of a conversation starts with two dashes: "- - ".'
        raise NotDialoguesError(problem)
    if record and isinstance(record[0], str):
        context.record = next(item for item in record if isinstance(item, dict | list | tuple))
        raise NotDialoguesError(f"{format_names([context.record])} is inside a conversation, where a text should be.")
    return read_records(record, context)


def _read_map(record: Record, context: ReadContext, key: str | None) -> Iterator[Turns]:
    context.record = record
    if (exported := read_export(record, context)) is not None:
        yield from exported
        return
    try:
        schema = _infer_record_schema(record, context)
    except MissingOptionError:  # several keys match, so this map is not one exchange
        schema = Schema()
    fields = {normalize_key(name): value for name, value in record.items()}
    tag = next((fields[name] for name in ("tag", "intent", "name") if name in fields), None)
    chats = [value for name, value in fields.items() if _CHAT_KEY.fullmatch(name)]
    chats += [fields["chosen"]] if "chosen" in fields and not schema.is_pair else []
    messages = next((chat for chat in chats if are_messages(chat, context)), None)
    texts = next((chat for chat in chats if are_texts(chat, context)), None)
    system = [("system", text)] if (messages or texts) and (text := context.consume_text(fields.get("system"))) else []
    has_label = bool(fields.keys() & {"intent", "tag", "label"})  # then `texts` are one intent's utterances, not turns
    has_label |= "utterances" in fields and (tag is not None or context.suffix in (".yml", ".yaml"))

    if messages and not schema.is_explicit:
        yield from ([*system, *chat] for chat in read_messages(messages, context))
    elif _is_pair(record, schema, context, key):
        yield from _read_pairs(record, schema, tag, context, key)
    elif isinstance(fields.get("responses"), list) and not schema.question and (tag or intents.is_fallback(key or "")):
        intents.add_intent(record, schema, tag or key, context)
    elif texts and (key is None or context.in_memory) and not has_label:
        yield [*system, *read_texts(texts, context)]
    elif isinstance(record.get("columns"), list) and isinstance(record.get("data"), list):  # pandas' orient="split"
        names = context.consume_texts(record["columns"])
        rows = (dict(zip(names, row if isinstance(row, list) else [], strict=False)) for row in record["data"])
        yield from read_records(rows, context)
    elif any(map(is_nested, record.values())) and (names := _find_data_keys(record, key)):
        for name in names:
            found = read_value(record[name], context, normalize_key(name) or "_")
            is_one_chat = key is None and _CHAT_KEY.fullmatch(normalize_key(name))  # written as a list of exchanges
            yield from [[turn for chat in found for turn in chat]] if is_one_chat else found
    elif texts and key is not None:
        yield from read_value(texts, context)
    elif chat := turns.parse_template(fields.get("text") or next(iter(chats), None), context):
        yield chat
    elif _is_question_map(record, context, key, context.in_directory):
        context.format, context.is_sheet = "map from question to answer", True
        for question, answers in record.items():
            for answer in context.consume_texts(answers) or [""]:
                yield ("user", str(question)), ("assistant", answer)
    elif not record or (key is None and any(chat in ([], None, "") for chat in [*chats, fields.get("text", "-")])):
        yield []
    else:
        raise _make_map_error(record, context, key)


def _make_map_error(record: Record, context: ReadContext, key: str | None) -> NotDialoguesError:
    if key is None:
        columns = {str(name): context.consume_texts(value) for name, value in record.items() if not is_nested(value)}
        return unsupported.make_columns_error(list(map(str, record)), columns)
    problem = f"its keys, {format_names(list(record), max_count=4)}, do not look like questions."
    if context.in_directory and _is_question_map(record, context, key, in_directory=False):
        return NotDialoguesError(f"{problem} If they are, name this file too.")
    return NotDialoguesError(problem if context.in_directory else f"{problem} {unsupported.AS_TABLE}")


def _find_data_keys(record: Record, key: str | None) -> list[Any]:
    """Return the keys that hold dialogues: those with the usual names, or else the lists, or else the maps."""
    lists = [name for name, value in record.items() if isinstance(value, list) and is_nested(value)]
    nested = {name: normalize_key(name) for name, value in record.items() if is_nested(value)}
    usual = [name for name, word in nested.items() if word and (_DATA_KEY.fullmatch(word) or _CHAT_KEY.fullmatch(word))]
    maps = [name for name, word in nested.items() if key is not None and not _METADATA_KEY.fullmatch(word)]
    return usual or lists or maps


def _read_pairs(record: Record, schema: Schema, tag: Any, context: ReadContext, key: str | None) -> Iterator[Turns]:
    """Pair each question with each answer, as in an intent; or row by row, if the two are whole columns."""
    questions, answers = record[schema.question], record[schema.answer]
    has_lists = [isinstance(questions, list), isinstance(answers, list)]
    has_intent_key = normalize_key(schema.question) in ("patterns", "utterances", "examples", "keywords")
    are_unnamed_lists = all(has_lists) and tag is None and not intents.has_context_keys(record)
    is_data = key is not None and _DATA_KEY.fullmatch(key)
    are_columns = are_unnamed_lists and is_data and len(answers) > 1
    are_parallel = are_unnamed_lists and len(questions) == len(answers)
    if are_messages(questions, context) or are_messages(answers, context):
        prompt, completion = (
            side if are_messages(side, context) else [Message(role, context.consume_text(side))]
            for role, side in (("user", questions), ("assistant", answers))
        )
        repeats_prompt = len(completion) > 1 and not has_lists[0]  # as the "chosen" list of a preference set does
        yield from read_messages(completion if repeats_prompt else [*prompt, *completion], context)
    elif are_parallel and (are_columns or (len(answers) > 2 and not has_intent_key)):
        columns = {name: dict(enumerate(column)) for name, column in record.items() if isinstance(column, list)}
        yield from _read_pairs(columns, schema, tag, context, "")
    elif intents.has_context_keys(record) or (any(has_lists) and (tag is not None or has_intent_key)):
        intents.add_intent(record, schema, tag or key, context)
    elif are_columns:
        raise ChatlingError(f"there are {len(questions):,} questions but {len(answers):,} answers.")
    elif key is not None and isinstance(questions, dict) and isinstance(answers, dict):  # pandas' default orient
        columns = {name: column for name, column in record.items() if isinstance(column, dict)}
        rows = ({name: column.get(index) for name, column in columns.items()} for index in questions | answers)
        yield from read_records(rows, context)
    else:
        questions, answers = context.consume_texts(questions), context.consume_texts(answers)
        intents.check_pair_count(len(questions) * len(answers))
        for question, answer in product(questions or [""], answers or [""]):
            yield _make_exchange(question, answer, record, schema, context)


def _make_exchange(question: str, answer: str, record: Record, schema: Schema, context: ReadContext) -> Turns:
    if not context.format:
        context.format = "Alpaca" if normalize_key(schema.question) == "instruction" else "questions and answers"
    context.has_legacy_markers = normalize_key(schema.answer) == "completion" and answer.startswith(" ")
    context.consumed.update((question, answer))
    if record.get("label") is False:  # how a preference set marks a rejected completion
        context.count_skipped("reply with the label false")
        return []
    if schema.extra_input and (extra_input := context.consume_text(record[schema.extra_input]).strip()):
        question = f"{question.strip()}\n\n{extra_input}"
    chat = [("user", question), ("assistant", answer)]
    for name in schema.earlier_turns:
        if text := context.consume_text(record[name]):
            chat.insert(0, ("assistant" if chat[0][0] == "user" else "user", text))
    if schema.history and isinstance(record[schema.history], list):
        chat[:0] = [turn for earlier in _read_list(record[schema.history], context) for turn in earlier]
    if schema.system and (system := context.consume_text(record[schema.system])):
        chat.insert(0, ("system", system))
    return chat


# A settings file, which may hold secrets, can have any of these shapes. So its text must read as conversation.


def _is_pair(record: Record, schema: Schema, context: ReadContext, key: str | None) -> bool:
    """In a list, the keys are enough. A single map may be settings, such as {"input": ..., "output": ...}."""
    if not schema.is_pair or schema.is_explicit or key is None:
        return schema.is_pair
    question, answer = record[schema.question], record[schema.answer]
    if not isinstance(question, str) or not isinstance(answer, str):
        are_columns = isinstance(question, list) and isinstance(answer, list) and len(question) == len(answer)
        has_phrases = are_columns and compute_fraction(is_phrase, list(map(str, question))) > 0.5
        return schema.is_exact or context.in_memory or has_phrases or are_messages(question, context)
    if any(is_question(str(name)) for name in record):
        return False
    if context.in_directory and not key:
        return is_question(question)
    return schema.is_exact or context.in_memory or (is_phrase(answer) and not is_identifier(question))


def _is_question_map(record: Record, context: ReadContext, key: str | None, in_directory: bool) -> bool:
    if any(map(is_nested, record.values())):
        return False
    names = list(map(str, record))
    texts = [text for value in record.values() for text in context.consume_texts(value)]
    if compute_fraction(is_question, names) > 0.5:
        return True
    if compute_fraction(is_question, texts) > 0.5 or (in_directory and key not in ("faq", "faqs", "qa", "qna")):
        return False
    if compute_fraction(is_phrase, names) > 0.5:
        return True
    field_fraction = compute_fraction(lambda name: is_heading(name) or normalize_key(name) in _PROFILE_KEYS, names)
    if field_fraction > 0.3 or (key is None and len(names) > 1) or not record:  # a record with unknown fields
        return False
    has_lists = any(isinstance(value, list) for value in record.values())
    has_sentences = compute_fraction(heuristics.is_sentence, texts) > 0.5 and not has_lists
    has_utterance = any(heuristics.is_greeting(name) or is_question(name) for name in names)
    return context.in_memory or (compute_fraction(is_identifier, names) < 0.2 and (has_utterance or has_sentences))


def _check_text_lists(records: Sequence[Any], key: str) -> None:
    lists = [list(map(str, record)) for record in records[:100] if isinstance(record, list) and not is_nested(record)]
    fractions = [compute_fraction(is_question, texts) for texts in lists]
    if len(records) == len(lists) == 2 and len(lists[0]) == len(lists[1]) > 2 and fractions[0] - fractions[1] > 0.6:
        raise NotDialoguesError('it has parallel lists. Name them: {"questions": [...], "answers": [...]}.')
    if not lists or _CHAT_KEY.fullmatch(key):
        return
    texts = [text for record in lists for text in record]
    are_labels = heuristics.are_labels([record[1] for record in lists if len(record) > 1])
    has_evidence = _DATA_KEY.fullmatch(key) or compute_fraction(is_phrase, texts) >= 0.5
    if are_labels or compute_fraction(is_identifier, texts) > 0.25 or not has_evidence:
        example = format_names(lists[0], max_count=3)
        raise NotDialoguesError(f"its lists, such as [{example}], are not conversations. {unsupported.AS_TABLE}")
