"""Identify an architecture by its output on a tiny probe model with fixed pseudo-random weights.

A fingerprint is the probe's parameter count and its logits after the last token. It tells whether transformer.py still
computes a Llama, whether it is the architecture that trained a saved bot, and whether numpy can run it.
"""

import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np

from chatling.common.arrays import Floats
from chatling.model.config import Config
from chatling.model.decoding import KVCache
from chatling.model.llama import get_stock_shapes

type Fingerprint = Sequence[float]

# Enough layers and tokens to expose an edit such as a sliding window in every fourth layer. No size is a default, so a
# constant that replaces one is exposed too.
PROBE_CONFIG = Config(vocab_size=11, context=144, width=32, layers=4, heads=4, hidden=37, rope_theta=500.0)
PROBE_IDS = [zlib.crc32(b"%d" % position) % PROBE_CONFIG.vocab_size for position in range(PROBE_CONFIG.context)]
# From transformers' LlamaForCausalLM. tests/model/test_transformer.py recomputes it.
LLAMA_FINGERPRINT = (31296, 0.5616, 2.3061, 2.3306, -1.1496, -1.0141, -0.6452, -1.4524, -0.8692, -2.9325, 1.557, 1.266)
TOLERANCE = 1e-3


def generate_probe_parameter(name: str, shape: tuple[int, ...]) -> Floats:
    """Values that depend only on `name` and `shape`. RandomState's stream is the same in every numpy version."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return np.array(0.3 * values, np.float32)


def is_same_architecture(fingerprint: Fingerprint, other: Fingerprint) -> bool:
    return len(fingerprint) == len(other) and np.allclose(fingerprint, other, rtol=0, atol=TOLERANCE)


@cache
def compute_numpy_fingerprint() -> Fingerprint:
    """The fingerprint of transformer.py as KVCache runs it, with the stock parameters. Empty if it cannot run so."""
    arrays = {name: generate_probe_parameter(name, shape) for name, shape in get_stock_shapes(PROBE_CONFIG).items()}
    try:
        decoder = KVCache(PROBE_CONFIG, arrays)
        decoder.compute_logits(PROBE_IDS[:-1])
        (logits,) = decoder.compute_logits(PROBE_IDS[-1:])
    except Exception:  # edited code can raise anything on numpy arrays; if it is wrong, it raises again under torch
        return ()
    return (PROBE_CONFIG.parameters, *logits.tolist())
