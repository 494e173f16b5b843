"""Initialize two attention heads as an induction circuit, which otherwise takes thousands of steps to form.

The circuit continues a repeated sequence. After "San Jose ... San" it predicts "Jose":

1. In the first block, a previous-token head writes each token's predecessor into reserved features: "Jose" gets "San".
2. In the second, an induction head attends to a token whose predecessor is the current token, and copies it.

These are only initial values. Training updates them like any others, and the architecture is unchanged.
"""

import torch
from torch import Tensor

from chatling.model.module import TinyGPT

ROPE_THETA = 1e6  # so that most of a head's features barely rotate, and can match tokens at any distance
MIN_LOCAL_FREQUENCY = 0.15  # radians per token. RoPE frequencies above this distinguish adjacent positions.
PREVIOUS_TOKEN_GAIN = 4.2  # scales the previous-token head's queries and keys
MATCH_GAIN = 1.7  # scales the induction head's
COPY_LOGIT = 7.0  # a token's logit when the head's input is that token's embedding
RANDOM_GAIN = 0.3  # scales the random queries and keys of the two heads


@torch.no_grad()
def initialize_induction(model: TinyGPT) -> None:
    """An embedding becomes [a constant, the token's features ..., reserved features], and the head a scaled copy."""
    W, D = model.config.width, model.config.head_dim
    reserved_count = 2 * min(5 * D // 16, W // 6)  # even, since RoPE rotates features in pairs
    model.embedding[:, W - reserved_count :] = 0
    model.embedding[:, 0] = 0
    model.head.copy_(model.embedding * COPY_LOGIT / W)
    model.embedding[:, 0] = W**0.5  # the model has no biases, but each matrix can read one from a constant feature

    # The circuit needs two blocks with the stock attention parameters, which an edited architecture may lack.
    state = model.state_dict()
    matrices = [state.get(f"blocks.{layer}.{name}") for layer in (0, 1) for name in ("qkv", "out")]
    if reserved_count == 0 or [getattr(matrix, "shape", None) for matrix in matrices] != [(3 * W, W), (W, W)] * 2:
        return
    identity = torch.eye(W)  # row n reads or writes feature n
    token_features, reserved_features = identity[1 : 1 + reserved_count], identity[W - reserved_count :]

    # The previous-token head.
    state["blocks.0.qkv"][:, 0] = 0
    query, key, value = _claim_first_head(state["blocks.0.qkv"], D)
    _attend_to_previous_token(query, key, model.config.rope_theta)
    value[:reserved_count] = token_features
    state["blocks.0.out"][:, :reserved_count] = reserved_features.T

    # The induction head. It matches in the lowest RoPE frequencies, which are the last features of each half.
    query, key, value = _claim_first_head(state["blocks.1.qkv"], D)
    low_frequency_indices = torch.arange(D).view(2, -1)[:, -reserved_count // 2 :].flatten()
    query[low_frequency_indices] = MATCH_GAIN * token_features
    key[low_frequency_indices] = MATCH_GAIN * reserved_features
    copied_features = identity[1 : W - reserved_count][-D:]
    value[: len(copied_features)] = copied_features
    state["blocks.1.out"][:, : len(copied_features)] = copied_features.T


def _claim_first_head(qkv: Tensor, head_dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """Scale down the first head's random queries and keys, and return views of its three (D, W) matrices."""
    query, key, value = (matrix[:head_dim] for matrix in qkv.chunk(3))
    return query.mul_(RANDOM_GAIN), key.mul_(RANDOM_GAIN), value


def _attend_to_previous_token(query: Tensor, key: Tensor, rope_theta: float) -> None:
    """Both read the constant feature. The key is pre-rotated by one position, to align with the next token's query."""
    D, W = query.shape
    frequencies = rope_theta ** -(torch.arange(0, D, 2) / D)
    indices = torch.nonzero(frequencies > MIN_LOCAL_FREQUENCY).flatten()
    gain = PREVIOUS_TOKEN_GAIN * (D**0.5 / len(indices) * 2 / W) ** 0.5  # for the same attention logits at any size
    query[indices, 0] = gain
    key[indices, 0] = gain * frequencies[indices].cos()
    key[indices + D // 2, 0] = gain * frequencies[indices].sin()
