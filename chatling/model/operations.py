"""The architecture's operations, each for numpy arrays (chat) and for torch tensors (training).

Decoding a token takes dozens of tiny operations. Their dispatch overhead dominates, and numpy's is several times lower.
"""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from chatling.common.imports import LazyModule

if TYPE_CHECKING:
    import torch as torch
    from torch import nn as nn
    from torch.nn import functional

    from chatling.model import cpu_rms_norm

    F = functional
else:  # chat must start without torch
    torch, nn, F = LazyModule("torch"), LazyModule("torch.nn"), LazyModule("torch.nn.functional")
    cpu_rms_norm = LazyModule("chatling.model.cpu_rms_norm")

type Array = Any  # a torch.Tensor or a numpy array

# While this holds a list, `attend` appends its attention probabilities (B, H, T, S) to it.
attention_log: ContextVar[list[Array] | None] = ContextVar("attention_log", default=None)


def embed(table: Array, ids: Array) -> Array:
    """Look up rows: (rows, W) and (B, T) -> (B, T, W)"""
    if isinstance(table, np.ndarray):
        return table.take(ids, 0)
    return table.index_select(0, ids.flatten()).unflatten(0, ids.shape)


def rms_norm(x: Array, eps: float) -> Array:
    """RMSNorm (Zhang and Sennrich 2019): scale each token's features to a mean square of 1. (..., W)"""
    width = x.shape[-1]
    if isinstance(x, np.ndarray):
        # For a single token, arithmetic on a Python float is faster than on an array.
        sum_of_squares = float(np.vdot(x, x)) if x.size == width else np.vecdot(x, x)[..., None]
        return x * (sum_of_squares / width + eps) ** -0.5
    return cpu_rms_norm.RMSNorm.apply(x, eps) if x.is_cpu else F.rms_norm(x, (width,), eps=eps)


def attend(q: Array, k: Array, v: Array) -> Array:
    """Causal scaled dot-product attention: softmax(q kᵀ / √D) v, with later positions masked.

    The queries (B, H, T, D) belong to the last T of the S tokens that have keys and values (B, H, S, D).
    """
    T, S = q.shape[2], k.shape[2]
    scale = q.shape[3] ** -0.5
    if isinstance(q, np.ndarray):
        scores = q @ k.swapaxes(2, 3)  # (B, H, T, S)
        if T > 1:
            np.copyto(scores, -np.inf, where=np.arange(S) > np.arange(S - T, S)[:, None])
        probabilities = np.exp((scores - scores.max(3, keepdims=True)) * scale)
        probabilities /= probabilities.sum(3, keepdims=True)
    elif q.is_cpu:  # on a CPU, the fused kernel below is several times slower than these steps
        causal_mask = q.new_full((T, S), -torch.inf).triu_(1)
        scores = torch.baddbmm(causal_mask, q.flatten(0, 1), k.flatten(0, 1).mT, alpha=scale)  # (B × H, T, S)
        probabilities = scores.softmax(2).unflatten(0, q.shape[:2])
    else:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)
    if (log := attention_log.get()) is not None:
        log.append(probabilities)
    return probabilities @ v


def silu(x: Array) -> Array:
    """x × sigmoid(x)"""
    if isinstance(x, np.ndarray):
        half = 0.5 * x
        return half + half * np.tanh(half)  # equivalent, and it cannot overflow
    return F.silu(x)


def apply_rope(x: Array, cos: Array, sin: Array) -> Array:
    """Rotate each pair of features (n, n + D/2) by its angle at the token's position. (..., T, D)"""
    half = x.shape[-1] // 2
    if isinstance(x, np.ndarray):
        return x * cos + np.concatenate((x[..., half:], x[..., :half]), -1) * sin
    return torch.addcmul(x * cos, x.roll(half, -1), sin)


def split_features(x: Array) -> Array:
    """(..., 2 × N) -> two of (..., N)"""
    half = x.shape[-1] // 2
    return (x[..., :half], x[..., half:]) if isinstance(x, np.ndarray) else x.chunk(2, -1)


def split_heads(x: Array, head_count: int) -> tuple[Array, Array]:
    """(B, T, 3 × W) -> the queries and keys (2, B, H, T, D), and the values (B, H, T, D)"""
    x = x.reshape(*x.shape[:2], 3, head_count, -1)
    if isinstance(x, np.ndarray):
        qkv = x.transpose(2, 0, 3, 1, 4)
        return qkv[:2], qkv[2]
    qk, v = x.permute(2, 0, 3, 1, 4).split(2)
    return qk.contiguous(), v.squeeze(0)  # one copy here avoids several later
