"""Autoregressive generation: compute the logits, sample a token and append it, until a stop token."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from chatling.common.arrays import Floats
from chatling.common.options import Sampling
from chatling.model.decoding import Decoder

# Maps the logits and the reply so far to the logits to sample from. It must not mutate its arguments.
type LogitsHook = Callable[[Floats, list[int]], Floats]


def generate_tokens(
    decoder: Decoder,
    prompt: list[int],
    sampling: Sampling,
    rng: np.random.Generator,
    stop_ids: Sequence[int],
    banned: Sequence[int],
    hook: LogitsHook | None = None,
) -> Iterator[tuple[int, Floats]]:
    """Yield each token of the reply with its logits, up to a stop token or `sampling.max_tokens`."""
    config = decoder.config
    banned_ids = np.array(banned, np.int64)
    reply: list[int] = []
    pending_ids = decoder.reuse_prefix(prompt)
    for _ in range(sampling.max_tokens):
        if len(decoder.ids) + len(pending_ids) > config.positions:  # restart from the last `context` tokens
            pending_ids = decoder.reuse_prefix((decoder.ids + pending_ids)[-config.context :])
        logits = decoder.compute_logits(pending_ids)[0]
        logits[banned_ids] = -np.inf
        token = sample_token(hook(logits, reply) if hook else logits, reply, sampling, rng)
        yield token, logits
        if token in stop_ids:
            return
        reply.append(token)
        pending_ids = [token]


def sample_token(logits: Floats, reply: list[int], sampling: Sampling, rng: np.random.Generator) -> int:
    """Sample the token that follows `reply`."""
    if reply and sampling.repetition_penalty != 1:
        logits = logits.copy()
        logits[reply] *= np.where(logits[reply] > 0, 1 / sampling.repetition_penalty, sampling.repetition_penalty)
    if sampling.temperature < 1e-4:
        return int(logits.argmax())  # greedy
    # Dropping tokens below e⁻¹⁴ (a millionth) of the highest probability avoids sorting the whole vocabulary.
    tokens = np.flatnonzero(logits >= logits.max() - 14 * sampling.temperature)
    tokens = tokens[np.argsort(-logits[tokens])]  # by descending probability
    if sampling.top_k:
        tokens = tokens[: sampling.top_k]
    cumulative = softmax(logits[tokens] / sampling.temperature).cumsum()
    cumulative = cumulative[: cumulative.searchsorted(sampling.top_p) + 1]  # the shortest prefix that reaches top_p
    return int(tokens[cumulative.searchsorted(rng.random() * cumulative[-1])])


def softmax(logits: Floats) -> Floats:
    exponentials: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    exponentials /= exponentials.sum(-1, keepdims=True)
    return exponentials


def restrict_to_replies(allowed: list[list[int]]) -> LogitsHook:
    """Constrained decoding: a single-use hook that keeps the reply a prefix of one of the `allowed` sequences."""

    def mask_logits(logits: Floats, reply: list[int]) -> Floats:
        nonlocal allowed
        if reply:
            allowed = [ids for ids in allowed if ids[len(reply) - 1] == reply[-1]]
        next_tokens = [ids[len(reply)] for ids in allowed]
        masked = np.full_like(logits, -np.inf)
        masked[next_tokens] = logits[next_tokens]
        return masked

    return mask_logits
