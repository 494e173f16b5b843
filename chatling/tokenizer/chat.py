"""A chat as tokens: its layout, its loss mask and its truncation, shared by training and inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chatling.common.arrays import Floats, Ints

type Tokens = Sequence[int] | NDArray[np.integer[Any]]


class Exchange(NamedTuple):
    prompt: Tokens  # the user's marker, the question and the bot's marker
    reply: Tokens  # the reply and the end marker; empty if the question is unanswered

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.reply)


@dataclass(frozen=True)
class ChatIds:
    """A chat is `begin`, then for each exchange: `user`, the question, `bot`, the reply, `end`."""

    begin: tuple[int, ...]  # empty, except for Llama-3's tokenizer
    user: tuple[int, ...]
    bot: tuple[int, ...]
    end: int

    def wrap_question(self, question: list[int]) -> list[int]:
        return [*self.user, *question, *self.bot]

    def wrap_reply(self, reply: list[int]) -> list[int]:
        return [*reply, self.end]

    def render_exchanges(self, exchanges: Sequence[Exchange], user_weight: float = 0.0) -> tuple[Ints, Floats]:
        """The chat's ids, and the loss mask: each token's weight in the loss, which is 1 in a reply."""
        parts: list[Tokens] = [self.begin]
        weights = [0.0]
        for prompt, reply in exchanges:
            parts += [prompt, reply]
            weights += [user_weight, 1.0]
        ids = np.concatenate(parts, dtype=np.int64, casting="unsafe")
        return ids, np.repeat(np.array(weights, np.float32), [len(part) for part in parts])

    def truncate(self, exchanges: Sequence[Exchange], limit: int) -> list[Exchange]:
        """The newest exchanges that fit in `limit` tokens. If none does, the last one is truncated."""
        budget = limit - len(self.begin)
        kept: list[Exchange] = []
        for exchange in reversed(exchanges):
            if exchange.size > budget:
                break
            kept.append(exchange)
            budget -= exchange.size
        return kept[::-1] or [self._truncate_exchange(exchanges[-1], budget)]

    def _truncate_exchange(self, exchange: Exchange, budget: int) -> Exchange:
        """Keep the end of the question and the start of the reply. Each may take half of `budget`."""
        prompt, reply = exchange
        prompt_budget = max(budget // 2, budget - len(reply), len(self.user) + len(self.bot) + 1)
        if len(prompt) > prompt_budget:
            kept_length = prompt_budget - len(self.user)
            prompt = [*self.user, *prompt[-kept_length:]]
        return Exchange(prompt, reply[: budget - len(prompt)])
