"""One pass over the dialogues, for the statistics that select the recipe and its hyperparameters."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from chatling.common.messages import Conversation, split_exchanges
from chatling.common.progress import SILENT, ProgressReporter
from chatling.common.reservoir import Reservoir

MAX_CACHED_CHARACTERS = 30_000_000  # larger data is read from disk again
SAMPLE_SIZE = 2000  # conversations
MAX_UNIQUE_REPLIES = 5000  # counting stops once this is exceeded


@dataclass(frozen=True)
class Data:
    conversations: Iterable[Conversation]  # can be iterated repeatedly
    sample: list[Conversation]
    conversation_count: int
    exchange_count: int
    character_count: int
    unique_reply_count: int
    unique_reply_characters: int
    fingerprint: str  # a hash of all the text. Checkpoints store it, so its definition must not change.


def scan_conversations(conversations: Iterable[Conversation], reporter: ProgressReporter = SILENT) -> Data:
    cache: list[Conversation] = []
    reservoir: Reservoir[Conversation] = Reservoir(SAMPLE_SIZE)
    unique_replies: set[str] = set()
    conversation_count = exchange_count = character_count = 0
    digest = hashlib.sha256()
    for conversation in reporter.track(conversations, "Reading conversations"):
        text = "\0".join([message.content for message in conversation])
        digest.update(f"{len(conversation)}\0{text}\0".encode())
        conversation_count += 1
        exchange_count += len(conversation) // 2
        character_count += len(text)
        if character_count <= MAX_CACHED_CHARACTERS:
            cache.append(conversation)
        else:
            cache.clear()
        if len(unique_replies) <= MAX_UNIQUE_REPLIES:
            unique_replies.update(message.content for message in conversation if message.role == "assistant")
        reservoir.add(conversation)
    return Data(
        conversations=cache if character_count <= MAX_CACHED_CHARACTERS else conversations,
        sample=reservoir.sample,
        conversation_count=conversation_count,
        exchange_count=exchange_count,
        character_count=character_count,
        unique_reply_count=len(unique_replies),
        unique_reply_characters=sum(map(len, unique_replies)),
        fingerprint=digest.hexdigest(),
    )


def collect_pairs(conversations: Iterable[Conversation]) -> list[tuple[str, str]]:
    """Return every (question, reply)."""
    return [pair for conversation in conversations for pair in split_exchanges(conversation)]
