"""Incremental decoding: the logits that follow a growing sequence of tokens."""

from abc import ABC, abstractmethod
from types import SimpleNamespace

import numpy as np

from chatling.common.arrays import Floats
from chatling.common.text import count_common_prefix
from chatling.model.config import Config
from chatling.model.transformer import compute_features, compute_rope_tables

CHUNK_TOKENS = 128  # a prompt is processed in chunks, since attention's memory grows with T × S


class Decoder(ABC):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.ids: list[int] = []  # the tokens processed so far

    def reuse_prefix(self, ids: list[int]) -> list[int]:
        """Keep the prefix shared with `ids`, and return the rest of `ids`: at least one token."""
        prefix_length = count_common_prefix([self.ids, ids[:-1]])
        del self.ids[prefix_length:]
        return ids[prefix_length:]

    @abstractmethod
    def compute_logits(self, ids: list[int], last: int = 1) -> Floats:
        """Append `ids`, and return the logits after each of the `last` ones: (last, vocabulary)."""


class KVCache(Decoder):
    """Decodes in numpy. It stores every token's keys and values, so a new token costs one step and not a full pass."""

    def __init__(self, config: Config, arrays: dict[str, Floats]) -> None:
        super().__init__(config)
        cos, sin = compute_rope_tables(config)
        blocks = [SimpleNamespace() for _ in range(config.layers)]
        self.model = SimpleNamespace(blocks=blocks, cos=cos, sin=sin)
        for name, array in arrays.items():  # named as "head" or "blocks.0.qkv"
            *path, attribute = name.split(".")
            setattr(blocks[int(path[1])] if path else self.model, attribute, array)
        shape = (config.layers, 2, 1, config.heads, config.positions, config.head_dim)
        self.keys_and_values = np.empty(shape, np.float32)

    def compute_logits(self, ids: list[int], last: int = 1) -> Floats:
        features = []
        for start in range(0, len(ids), CHUNK_TOKENS):
            chunk = ids[start : start + CHUNK_TOKENS]
            kv_cache = self.keys_and_values[..., : len(self.ids) + len(chunk), :]
            features.append(compute_features(self.model, np.array([chunk]), self.config, kv_cache)[0])
            self.ids += chunk
        logits: Floats = np.concatenate(features)[-last:] @ self.model.head.T
        return logits
