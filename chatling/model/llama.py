"""Convert the stock architecture's parameters to and from those of transformers' LlamaForCausalLM."""

import numpy as np

from chatling.common.arrays import Floats
from chatling.model.config import Config

type Shapes = dict[str, tuple[int, ...]]


def get_stock_shapes(config: Config) -> Shapes:
    width, hidden = config.width, config.hidden
    shapes: Shapes = dict.fromkeys(["embedding", "head"], (config.vocab_size, width))
    block = {"qkv": (3 * width, width), "out": (width, width), "gate_up": (2 * hidden, width), "down": (width, hidden)}
    for layer in range(config.layers):
        shapes |= {f"blocks.{layer}.{name}": shape for name, shape in block.items()}
    return shapes


def get_llama_shapes(config: Config) -> Shapes:
    shapes: Shapes = {}
    stock_shapes = get_stock_shapes(config)
    for name, (parts, norm) in _map_names(config).items():
        row_count, column_count = stock_shapes[name]
        shapes |= dict.fromkeys(parts, (row_count // len(parts), column_count))
        if norm:
            shapes[norm] = (config.width,)
    return shapes


def convert_to_llama(config: Config, arrays: dict[str, Floats]) -> dict[str, Floats]:
    llama_arrays: dict[str, Floats] = {}
    for name, (parts, norm) in _map_names(config).items():
        llama_arrays |= zip(parts, np.split(arrays[name], len(parts)), strict=True)
        if norm:
            llama_arrays[norm] = np.ones(config.width, np.float32)
    return llama_arrays


def convert_from_llama(config: Config, llama_arrays: dict[str, Floats]) -> dict[str, Floats]:
    arrays = {}
    for name, (parts, norm) in _map_names(config).items():
        arrays[name] = np.concatenate([llama_arrays[part] for part in parts])
        if norm:
            arrays[name] *= llama_arrays[norm]
    return arrays


def _map_names(config: Config) -> dict[str, tuple[list[str], str | None]]:
    """For each stock parameter: the Llama matrices stacked in it, and the norm gain that is folded into it."""
    names: dict[str, tuple[list[str], str | None]] = {
        "embedding": (["model.embed_tokens.weight"], None),
        "head": (["lm_head.weight"], "model.norm.weight"),
    }
    for layer in range(config.layers):
        qualify_name = f"model.layers.{layer}.{{}}.weight".format
        for name, parts, norm in [
            ("qkv", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], "input_layernorm"),
            ("out", ["self_attn.o_proj"], None),
            ("gate_up", ["mlp.gate_proj", "mlp.up_proj"], "post_attention_layernorm"),
            ("down", ["mlp.down_proj"], None),
        ]:
            names[f"blocks.{layer}.{name}"] = (list(map(qualify_name, parts)), norm and qualify_name(norm))
    return names
