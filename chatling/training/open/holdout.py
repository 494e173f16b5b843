"""The validation split of conversations. It is chosen before the tokenizer is built, so it can score any tokenizer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from zlib import crc32

import numpy as np

from chatling.common.messages import Conversation, split_exchanges
from chatling.common.text import normalize_question
from chatling.tokenizer import Tokenizer
from chatling.tokenizer.chat import Exchange
from chatling.training.batches import Row
from chatling.training.data import Data
from chatling.training.recipe import Validation

type Pairs = list[tuple[str, str]]
MAX_SEGMENT_LENGTH = 50  # exchanges


@dataclass(frozen=True)
class Split:
    """Long conversations are cut into segments. Segments with the same opening questions are on the same side."""

    segment_length: int = MAX_SEGMENT_LENGTH
    key_length: int = 1  # the number of opening questions that are compared
    held_out: dict[int, list[Pairs]] = field(default_factory=dict)  # segments, by the hash of those questions

    @property
    def validation_segments(self) -> list[Pairs]:
        return [segment for segments in self.held_out.values() for segment in segments]

    def iterate_segments(self, conversations: Iterable[Conversation]) -> Iterator[tuple[int, Pairs]]:
        for pairs in map(split_exchanges, conversations):
            for start in range(0, len(pairs), self.segment_length):
                segment = pairs[start : start + self.segment_length]
                opening = " ".join(question for question, _ in segment[: self.key_length])
                yield crc32(normalize_question(opening).encode()), segment

    def iterate_training_segments(self, conversations: Iterable[Conversation]) -> Iterator[Pairs]:
        return (segment for key, segment in self.iterate_segments(conversations) if key not in self.held_out)


def split_data(data: Data, fraction: float) -> Split:
    """Hold out up to `fraction` of the characters. Too little data gives an empty validation split."""
    if not fraction:
        return Split()
    split = Split(segment_length=min(MAX_SEGMENT_LENGTH, max(8, data.exchange_count // 40)))
    split = _hold_out_segments(split, data, fraction)
    return (
        split if split.held_out else _hold_out_segments(replace(split, key_length=2), data, fraction)
    )  # all open with "hi"


def _hold_out_segments(split: Split, data: Data, fraction: float) -> Split:
    groups: dict[int, list[Pairs]] = defaultdict(list)
    for key, segment in split.iterate_segments(data.sample):
        groups[key].append(segment)
    sizes = {key: sum(map(count_characters, segments)) for key, segments in groups.items()}
    # The sample may be a small part of the data, and most of it is needed to build the vocabulary.
    budget = remaining = min(fraction * data.character_count, 0.15 * sum(sizes.values()))
    held_out = {}
    for key in sorted(groups):  # the keys are hashes, so this order is pseudorandom
        if sizes[key] <= min(remaining, budget / 2):
            held_out[key] = groups[key]
            remaining -= sizes[key]
    return replace(split, held_out=held_out)


def encode_validation_split(split: Split, tokenizer: Tokenizer, context: int) -> Validation | None:
    """Encode the held-out segments as rows that fit `context`, with only the replies as targets."""
    chat, rows = tokenizer.chat, []
    for segment in split.validation_segments:
        questions, replies = zip(*segment, strict=True)
        prompt_ids = map(chat.wrap_question, tokenizer.encode_questions(questions))
        reply_ids = map(chat.wrap_reply, tokenizer.encode_replies(replies))
        exchanges = list(map(Exchange, prompt_ids, reply_ids, strict=True))
        while exchanges:
            window = chat.truncate(exchanges, context)
            rows.append(Row(*chat.render_exchanges(window)))
            del exchanges[-len(window) :]
    return create_validation("replies", rows, tokenizer)


def create_validation(name: str, rows: list[Row], tokenizer: Tokenizer) -> Validation | None:
    """A special token, such as the end marker or <unk>, counts as one byte."""
    if not rows:
        return None
    targets = np.concatenate([row.ids[row.loss_mask > 0] for row in rows])
    special_count = int(np.isin(targets, list(tokenizer.special_ids)).sum())
    return Validation(name, rows, len(tokenizer.decode(targets.tolist()).encode()) + special_count)


def count_characters(pairs: Pairs) -> int:
    return sum(len(question) + len(reply) for question, reply in pairs)
