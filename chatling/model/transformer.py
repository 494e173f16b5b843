"""The architecture: a decoder-only transformer, laid out as Llama is (RMSNorm, RoPE, SwiGLU, no biases).

This is its only definition, so edit it to experiment. Any PyTorch code works here: `F.gelu(x)`, `x.view(...)`,
`block.fc = nn.Linear(...)`. Take every size from `config`, and keep `embedding` and `head` as (vocabulary, W) matrices.

Training runs these functions on torch tensors. Chat runs them on numpy arrays, which is faster and needs no torch, or
on tensors if an edit requires it. operations.py has both versions of each operation.

Dimensions: B (batch size), T (new tokens), S (all tokens so far), W (width), H (heads), D (head size).
"""

from typing import Any

import numpy as np

from chatling.common.arrays import Floats
from chatling.model.config import Config
from chatling.model.operations import (
    Array,
    F,  # noqa: F401 (torch.nn.functional, for experiments)
    apply_rope,
    attend,
    embed,
    nn,
    rms_norm,
    silu,
    split_features,
    split_heads,
    torch,
)

type Module = Any  # holds parameters as attributes: an nn.Module, or a namespace of numpy arrays


def initialize_model(model: Module, config: Config) -> None:
    """Create the model's parameters."""
    model.embedding = nn.Parameter(torch.randn(config.vocab_size, config.width))
    model.blocks = nn.ModuleList(create_block(config) for _ in range(config.layers))
    # The head starts as a scaled-down embedding, so each input token's own logit starts slightly above the others.
    model.head = nn.Parameter(model.embedding.detach() * 2 / config.width)


def create_block(config: Config) -> Module:
    """Create one block's parameters. Projections of the same input are stacked, so one matrix product computes all."""
    width, hidden = config.width, config.hidden
    block = nn.Module()
    query, key, value = torch.randn(3, width, width) / width**0.5
    # Queries start correlated with keys, so a token attends to its earlier occurrences and learns to copy sooner.
    block.qkv = nn.Parameter(torch.cat([0.5 * query + 0.7 * key, key, value]))
    block.gate_up = nn.Parameter(torch.randn(2 * hidden, width) / width**0.5)
    # The output projections start at zero, which makes a new block the identity function.
    block.out = nn.Parameter(torch.zeros(width, width))
    block.down = nn.Parameter(torch.zeros(width, hidden))
    return block


def compute_features(
    model: Module, ids: Array, config: Config, kv_cache: Array | None = None, output_indices: Array | None = None
) -> Array:
    """The forward pass: ids (B, T) -> features (B, T, W). The next-token logits are `features @ model.head.T`.

    `kv_cache` is (layers, 2, B, H, S, D), and its last T positions are written here. With N `output_indices` into the
    flattened batch, only those tokens' features are returned: (1, N, W).
    """
    T = ids.shape[1]
    S = T if kv_cache is None else kv_cache.shape[-2]
    positions = slice(S - T, S)
    cos, sin = model.cos[positions], model.sin[positions]  # each (T, D)

    x = embed(model.embedding, ids)  # (B, T, W)
    for layer, block in enumerate(model.blocks):
        layer_cache = None if kv_cache is None else kv_cache[layer]
        x = x + attention(block, rms_norm(x, config.norm_eps), cos, sin, layer_cache, config)
        if output_indices is not None and layer == config.layers - 1:  # the remaining steps treat each token alone
            x = embed(x.reshape(-1, config.width), output_indices[None])
        x = x + feed_forward(block, rms_norm(x, config.norm_eps))
    return rms_norm(x, config.norm_eps)  # the norms have no gain, since the matrix after each can learn one


def attention(block: Module, x: Array, cos: Array, sin: Array, layer_cache: Array | None, config: Config) -> Array:
    """Causal multi-head self-attention (Vaswani et al. 2017). (B, T, W) -> (B, T, W)"""
    B, T, W = x.shape
    qk, v = split_heads(x @ block.qkv.T, config.heads)  # (2, B, H, T, D) and (B, H, T, D)
    qk = apply_rope(qk, cos, sin)
    q, k = qk
    if layer_cache is not None:
        layer_cache[0, :, :, -T:] = k
        layer_cache[1, :, :, -T:] = v
        k, v = layer_cache[0], layer_cache[1]  # each (B, H, S, D)
    y = attend(q, k, v)  # (B, H, T, D)
    y = y.swapaxes(1, 2).reshape(B, T, W)  # concatenate the heads
    return y @ block.out.T


def feed_forward(block: Module, x: Array) -> Array:
    """The MLP, a SwiGLU (Shazeer 2020). (B, T, W) -> (B, T, W)"""
    gate, up = split_features(x @ block.gate_up.T)  # each (B, T, hidden)
    return (silu(gate) * up) @ block.down.T


def compute_rope_tables(config: Config) -> tuple[Floats, Floats]:
    """`model.cos` and `model.sin`, each (positions, D), for rotary position embeddings (RoPE; Su et al. 2021)."""
    frequencies = config.rope_theta ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
    angles = np.outer(np.arange(config.positions), frequencies).astype(np.float32)
    cos, sin = np.cos(angles), np.sin(angles)
    # A pair of features (a, b) rotates to (a cos − b sin, b cos + a sin), hence the minus sign in the first half.
    return np.hstack([cos, cos]), np.hstack([-sin, sin])
