"""Save and load a response selector: topics.json, and the classifier's tensors in guide.safetensors."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from chatling.common.text import WORD, hash_text, split_words
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.policy import DialoguePolicy, ResponseRule
from chatling.inference.intents.selector import ResponseSelector
from chatling.inference.intents.slots import SlotExtractor, SlotPattern
from chatling.inference.intents.templates import Template
from chatling.inference.intents.tracker import StateTracker
from chatling.model.weights import read_tensors, write_tensors
from chatling.pretrained.manifest import CLASSIFIER, INTENTS, translate_read_errors
from chatling.tokenizer import Tokenizer

type Key = int | str  # a hash or, in format 2, the text itself
type Keys = Annotated[tuple[Key, ...], msgspec.Meta(min_length=1)]
type SlotParts = Annotated[tuple[str, ...], msgspec.Meta(min_length=3)]


class _Response(msgspec.Struct):
    parts: tuple[str, ...]
    asks: bool = False
    echoes: list[str] = []


class _Intent(msgspec.Struct):
    title: str = msgspec.field(name="question")
    rules: list[ResponseRule] = msgspec.field(name="places")
    needs_history: bool = msgspec.field(name="follows_up")


class _Slots(msgspec.Struct):
    patterns: list[tuple[Keys, Keys, SlotParts, int, int | None, int]] = msgspec.field(name="frames", default=[])
    known_values: dict[str, list[Key]] = msgspec.field(name="examples", default={})
    known_words: list[Key] = []


class _SelectorFile(msgspec.Struct):
    """The schema of topics.json."""

    classifier: dict[str, Any] = msgspec.field(name="guide")
    responses: list[_Response] = msgspec.field(name="lines")
    intents: list[_Intent] = msgspec.field(name="topics")
    slots: _Slots = msgspec.field(name="values")
    declined: list[int] = []


def save_selector(selector: ResponseSelector, directory: Path) -> None:
    policy, extractor = selector.policy, selector.tracker.extractor
    utterance_intents = np.array(list(selector.tracker.utterance_intents.items()), np.int64).reshape(-1, 2)
    write_tensors(directory / CLASSIFIER, selector.classifier.to_tensors() | {"wordings": utterance_intents})
    # A response that was replaced keeps its index, which rules may name as their context, but not its text.
    reachable = {rule.response for rules in policy.rules for rule in rules}
    responses = [
        _Response(template if index in reachable else ("",), index in policy.questions, sorted(echoed_slots))
        for index, (template, echoed_slots) in enumerate(zip(policy.responses, policy.echoed_slots, strict=True))
    ]
    intents = [
        _Intent(title, rules, intent in selector.history_intents)
        for intent, (title, rules) in enumerate(zip(selector.titles, policy.rules, strict=True))
    ]
    known_values: dict[str, list[Key]] = {name: sorted(keys) for name, keys in extractor.known_values.items()}
    slots = _Slots(list(extractor.patterns), known_values, sorted(extractor.known_words))
    saved = _SelectorFile(selector.classifier.to_settings(), responses, intents, slots, sorted(selector.declined))
    (directory / INTENTS).write_bytes(msgspec.json.encode(saved))


def load_selector(
    directory: Path, format_version: int, tokenizer: Tokenizer, is_open: bool
) -> tuple[ResponseSelector, Tokenizer]:
    """Return the selector and the tokenizer, both without the user text that format 2 stored."""
    tensors = read_tensors(directory / CLASSIFIER)
    path = directory / (CLASSIFIER if format_version == 1 else INTENTS)
    with translate_read_errors(path):
        if format_version == 1:
            saved = _convert_format_1(tensors, tokenizer)
        else:
            saved = msgspec.json.decode(path.read_bytes(), type=_SelectorFile)
        policy, extractor = _build_policy(saved), _build_extractor(saved)
    with translate_read_errors(directory / CLASSIFIER):
        utterance_intents = {} if format_version == 1 else dict(tensors["wordings"].tolist())
        _check_indices(utterance_intents.values(), len(saved.intents))
        classifier = IntentClassifier.load(tensors, saved.classifier, len(saved.intents))
    selector = ResponseSelector(
        classifier,
        policy,
        StateTracker(policy, extractor, utterance_intents),
        titles=["" if is_open else intent.title for intent in saved.intents],
        declined=frozenset(saved.declined),
        history_intents=frozenset(index for index, intent in enumerate(saved.intents) if intent.needs_history),
    )
    return selector, tokenizer.remove_words(_find_private_words(saved))


def _find_private_words(saved: _SelectorFile) -> set[str]:
    """Return the words that occur only in mined slot values. Format 2 has tokens for some of them."""
    values = [key for keys in saved.slots.known_values.values() for key in keys if isinstance(key, str)]
    if not values:
        return set()
    public_words = {word for response in saved.responses for word in split_words(" ".join(response.parts[::2]))}
    public_words.update(map(str, saved.slots.known_words))
    return {word for word in WORD.findall(" ".join(values)) if not public_words.issuperset(split_words(word))}


def _build_policy(saved: _SelectorFile) -> DialoguePolicy:
    for rule in (rule for intent in saved.intents for rule in intent.rules):
        _check_indices([rule.response, rule.context, rule.precondition], len(saved.responses))
    return DialoguePolicy(
        responses=[_build_template(response.parts) for response in saved.responses],
        rules=[intent.rules for intent in saved.intents],
        questions=frozenset(index for index, response in enumerate(saved.responses) if response.asks),
        echoed_slots=[frozenset(response.echoes) for response in saved.responses],
    )


def _build_extractor(saved: _SelectorFile) -> SlotExtractor:
    patterns = []
    for before, after, parts, intent, context, conflict_count in saved.slots.patterns:
        _check_indices([intent], len(saved.intents))
        template = _build_template(parts)
        patterns.append(SlotPattern(_hash_keys(before), _hash_keys(after), template, intent, context, conflict_count))
    known_values = {name: frozenset(_hash_keys(keys)) for name, keys in saved.slots.known_values.items()}
    return SlotExtractor(patterns, known_values, frozenset(_hash_keys(saved.slots.known_words)))


def _convert_format_1(tensors: Mapping[str, NDArray[Any]], tokenizer: Tokenizer) -> _SelectorFile:
    """Format 1 has the responses as tokens, and no rules: every response of an intent is a default."""
    tokens, offsets = tensors["reply_tokens"].tolist(), tensors["reply_starts"].tolist()
    intents = [_Intent("", [], bool(needs_history)) for needs_history in tensors["follows_up"].tolist()]
    _check_indices(tokens, tokenizer.vocab_size)
    _check_indices(tensors["reply_topics"].tolist(), len(intents))
    responses: list[_Response] = []
    for intent, (start, end) in zip(tensors["reply_topics"].tolist(), pairwise(offsets), strict=True):
        intents[intent].rules.append(ResponseRule(len(responses)))
        responses.append(_Response((tokenizer.decode(tokens[start:end]),)))
    return _SelectorFile({}, responses, intents, _Slots())


def _hash_keys(keys: Iterable[Key]) -> tuple[int, ...]:
    return tuple(hash_text(key) if isinstance(key, str) else key for key in keys)


def _check_indices(indices: Iterable[int | None], count: int) -> None:
    for index in indices:
        if index is not None and index not in range(count):
            raise ValueError(f"its parts do not fit each other: index {index} is not below {count}")


def _build_template(parts: tuple[str, ...]) -> Template:
    if len(parts) % 2 == 0:
        raise ValueError(f"a template has {len(parts)} parts, and needs an odd number")
    return Template(parts)
