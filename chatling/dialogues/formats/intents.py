"""Intents: patterns that share their responses. An intent with a context is taught after the reply that sets it."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import cycle, product
from typing import Any, NamedTuple

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns
from chatling.dialogues.context import MAX_DEPTH, ReadContext
from chatling.dialogues.schema import Schema, normalize_key

MAX_PAIR_COUNT = 1_000_000  # conversations from one intent

_FALLBACK_TAG = re.compile(r"(default)?fallback(intent)?|noanswer|unknown|default|nomatch|none|notunderstood")


class Intent(NamedTuple):
    patterns: list[str]
    responses: list[str]
    input_contexts: list[str]  # the intent is answered only in one of these
    output_contexts: list[str]  # these hold after its response


def is_fallback(tag: object) -> bool:
    return tag is not None and bool(_FALLBACK_TAG.fullmatch(normalize_key(str(tag))))


def has_context_keys(record: dict[Any, Any]) -> bool:
    return any(normalize_key(key) in ("contextset", "contextfilter") for key in record)


def check_pair_count(count: int) -> None:
    if count > MAX_PAIR_COUNT:
        raise ChatlingError(f"an intent's patterns times its responses are over the limit of {MAX_PAIR_COUNT:,}.")


def add_intent(record: dict[Any, Any], schema: Schema, tag: object, context: ReadContext) -> None:
    """Defer an intent to the end of the file, since a later one may set its context."""
    context.format, context.is_sheet = "intents", True
    context.consume_text(str(tag))
    patterns, responses = (context.consume_texts(record.get(key)) for key in (schema.question, schema.answer))
    check_pair_count(len(patterns) * len(responses))
    has_patterns = any(map(str.strip, patterns))
    if is_fallback(tag) or not has_patterns:
        context.add_fallback(responses, is_named=is_fallback(tag))
    if not has_patterns:
        context.count_skipped("intent with no patterns")
        return
    fields = {normalize_key(key): value for key, value in record.items()}
    nested = fields["context"] if isinstance(fields.get("context"), dict) else {}
    values = (fields.get("contextfilter", nested.get("in")), fields.get("contextset", nested.get("out")))
    inputs, outputs = ([name.strip() for name in context.consume_texts(value) if name.strip()] for value in values)
    context.intents.append(Intent(patterns, responses or [""], inputs, outputs))


def expand_intents(context: ReadContext) -> Iterator[Turns]:
    """Yield each pattern with each response, after each reply that sets the intent's context."""
    prefixes_by_context = _find_prefixes(context.intents)
    for patterns, responses, inputs, _ in context.intents:
        prefixes = [prefix for name in inputs for prefix in prefixes_by_context[name]] if inputs else [[]]
        check_pair_count(len(prefixes) * len(patterns) * len(responses))
        if not prefixes:
            context.count_skipped(f'intent whose context "{inputs[0][:60]}" is never set')
        for prefix, pattern, response in product(prefixes, patterns, responses):
            yield [*prefix, ("user", pattern), ("assistant", response)]


def _find_prefixes(intents: list[Intent]) -> dict[str, list[Turns]]:
    """For each context, search breadth-first for a shortest conversation that ends in each reply that sets it."""
    waiting: dict[str, list[Intent]] = defaultdict(list)
    for intent in intents:
        for name in intent.input_contexts:
            waiting[name].append(intent)
    prefixes: dict[str, list[Turns]] = defaultdict(list)
    queue: deque[tuple[Turns, Intent]] = deque(([], intent) for intent in intents if not intent.input_contexts)
    while queue:
        prefix, intent = queue.popleft()
        if len(prefix) > 2 * MAX_DEPTH:  # each intent repeats the chain before it, so the output grows quadratically
            raise ChatlingError(f"a chain of contexts is longer than the limit of {MAX_DEPTH} intents.")
        pairs = zip(cycle(filter(str.strip, intent.patterns)), filter(str.strip, intent.responses))
        extended = [[*prefix, ("user", pattern), ("assistant", response)] for pattern, response in pairs]
        for name in intent.output_contexts if extended else ():
            prefixes[name] += extended
            queue.extend((extended[0], follower) for follower in waiting.pop(name, []))
    return prefixes
