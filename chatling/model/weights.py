"""A model as config.json and model.safetensors: a stock LlamaForCausalLM, unless the architecture is modified."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, field
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from chatling.common.arrays import Floats
from chatling.common.atomic import replace_files
from chatling.common.errors import ChatlingError
from chatling.model.config import Config
from chatling.model.fingerprint import LLAMA_FINGERPRINT, Fingerprint, compute_numpy_fingerprint, is_same_architecture
from chatling.model.llama import convert_from_llama, convert_to_llama, get_llama_shapes, get_stock_shapes
from chatling.pretrained.atomic import get_committed_directory, read_consistently, translate_write_errors
from chatling.pretrained.locate import locate_directory
from chatling.pretrained.manifest import (
    CONFIG,
    MANIFEST,
    WEIGHTS,
    encode_json,
    read_json,
    translate_read_errors,
    verify_checksums,
)

# No saved tensor has the context as a dimension, so the file size limit does not bound the KV cache.
MAX_CACHE_BYTES = 2**32


@dataclass(frozen=True, eq=False)
class Weights:
    """A trained model without torch."""

    config: Config
    arrays: dict[str, Floats]  # named as in `TinyGPT.state_dict()`
    fingerprint: Fingerprint  # of the architecture that they were trained with

    @property
    def has_stock_shapes(self) -> bool:
        return {name: array.shape for name, array in self.arrays.items()} == get_stock_shapes(self.config)

    @property
    def is_llama(self) -> bool:
        return self.has_stock_shapes and is_same_architecture(self.fingerprint, LLAMA_FINGERPRINT)

    @property
    def runs_on_numpy(self) -> bool:
        return self.has_stock_shapes and is_same_architecture(self.fingerprint, compute_numpy_fingerprint())


class _Dimensions(msgspec.Struct):
    """Config's fields in config.json, with transformers' names and the accepted ranges."""

    vocab_size: Annotated[int, Meta(ge=1, le=2**20)]
    context: Annotated[int, Meta(ge=1, le=2**15)] = field(name="max_position_embeddings")
    width: Annotated[int, Meta(ge=1, le=2**13)] = field(name="hidden_size")
    layers: Annotated[int, Meta(ge=1, le=2**7)] = field(name="num_hidden_layers")
    heads: Annotated[int, Meta(ge=1, le=2**7)] = field(name="num_attention_heads")
    hidden: Annotated[int, Meta(ge=1, le=2**15)] = field(name="intermediate_size")
    rope_theta: Annotated[float, Meta(gt=0, le=1e30)]
    norm_eps: Annotated[float, Meta(gt=0, le=1e30)] = field(name="rms_norm_eps")


class _ModifiedArchitecture(msgspec.Struct):
    """Its own `model_type` makes transformers refuse the model."""

    model_type: Literal["chatling"]
    architecture_fingerprint: list[float]


def save_weights(weights: Weights, directory: str | os.PathLike[str]) -> None:
    """Write only config.json and model.safetensors. `directory` may hold other files, such as a tokenizer's."""
    directory = Path(directory).expanduser()
    with translate_write_errors(directory):
        if (get_committed_directory(directory) / MANIFEST).exists():
            raise ChatlingError(f"{directory} holds a whole bot, whose files must match. Choose another directory.")
        existing_paths = [path for path in (directory / CONFIG, directory / WEIGHTS) if path.exists()]
        if existing_paths and not has_chatling_config(directory):
            raise ChatlingError(f"chatling did not write {existing_paths[0]}. Choose another directory.")
        directory.mkdir(parents=True, exist_ok=True)
        write_weights(weights, directory)


def load_weights(directory_or_repo: str | os.PathLike[str], revision: str | None = None) -> Weights:
    """Load the model in a directory or a Hub repository, with or without the rest of a bot."""

    def read_verified_weights(directory: Path) -> Weights:
        if (directory / MANIFEST).exists():
            verify_checksums(directory)
        return read_weights(directory)

    return read_consistently(locate_directory(directory_or_repo, revision), read_verified_weights)


def has_chatling_config(directory: Path) -> bool:
    return (directory / CONFIG).exists() and read_json(directory / CONFIG).get("library_name") == "chatling"


def write_weights(weights: Weights, directory: Path, pad_id: int | None = None, eos_id: int | None = None) -> None:
    config, arrays = weights.config, weights.arrays
    record = {field.encode_name: getattr(config, field.name) for field in msgspec.structs.fields(_Dimensions)}
    try:
        _parse_config(record)  # never save what would not load
    except ValueError as error:
        raise ChatlingError(f"Cannot save this model: {error}.") from error
    if weights.is_llama:
        record = {"architectures": ["LlamaForCausalLM"], **_get_llama_settings(config), **record}
        arrays = convert_to_llama(config, arrays)
    else:
        record |= msgspec.to_builtins(_ModifiedArchitecture("chatling", list(weights.fingerprint)))
    record |= {"bos_token_id": None, "pad_token_id": pad_id, "eos_token_id": eos_id}
    record |= {"torch_dtype": "float32", "library_name": "chatling"}
    replace_files({directory / WEIGHTS: _encode_tensors(arrays), directory / CONFIG: encode_json(record)})


def read_weights(directory: Path) -> Weights:
    record = read_json(directory / CONFIG)
    with translate_read_errors(directory / CONFIG):
        config = _parse_config(record)
        if record.get("model_type") == "chatling":
            fingerprint = msgspec.convert(record, _ModifiedArchitecture).architecture_fingerprint
            if not is_same_architecture(fingerprint, LLAMA_FINGERPRINT):
                return Weights(config, read_tensors(directory / WEIGHTS), fingerprint)
        for key, value in _get_llama_settings(config).items():
            if record.get(key, value) != value:
                raise ValueError(f'"{key}" is {record[key]!r:.40}, but this architecture requires {value!r}')
    llama_arrays = read_tensors(directory / WEIGHTS)
    actual = {name: f"{array.dtype} {array.shape}" for name, array in llama_arrays.items()}
    expected = {name: f"float32 {shape}" for name, shape in get_llama_shapes(config).items()}
    if mismatches := actual.items() ^ expected.items():
        name, _ = min(mismatches)
        raise ChatlingError(
            f"Cannot use {directory / WEIGHTS}: {name} is {actual.get(name, 'missing')}, "
            f"but {CONFIG} specifies {expected.get(name, 'no such tensor')}."
        )
    return Weights(config, convert_from_llama(config, llama_arrays), LLAMA_FINGERPRINT)


def _parse_config(record: dict[str, Any]) -> Config:
    try:
        config = Config(**msgspec.structs.asdict(msgspec.convert(record, _Dimensions)))
    except ChatlingError as error:
        raise ValueError(str(error)) from error
    if config.cache_bytes > MAX_CACHE_BYTES:
        raise ValueError(f"a context of {config.context:,} tokens is too long for a model of this size")
    return config


def _get_llama_settings(config: Config) -> dict[str, Any]:
    """The LlamaConfig values under which transformers computes the stock architecture."""
    return {
        "model_type": "llama",
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "tie_word_embeddings": False,
        "rope_scaling": None,
        "num_key_value_heads": config.heads,
        "head_dim": config.head_dim,
    }


def write_tensors(path: Path, tensors: dict[str, NDArray[Any]]) -> None:
    path.write_bytes(_encode_tensors(tensors))


def read_tensors(path: Path) -> dict[str, NDArray[Any]]:
    with translate_read_errors(path):
        try:
            tensors = load_file(path)
        except SafetensorError as error:
            raise ValueError(f"it is damaged or truncated ({error})") from error
        except (AttributeError, TypeError) as error:
            raise ValueError(f"it has a dtype that numpy lacks ({error})") from error
        if name := _find_non_finite(tensors):
            raise ValueError(f"{name} holds NaN or infinity")
        return tensors


def _encode_tensors(tensors: dict[str, NDArray[Any]]) -> bytes:
    if name := _find_non_finite(tensors):
        raise ChatlingError(f"Nothing was saved, because {name} holds NaN or infinity.")
    # safetensors writes an array's buffer and ignores its strides.
    return save({name: np.asarray(value, order="C") for name, value in tensors.items()}, {"format": "pt"})


def _find_non_finite(tensors: dict[str, NDArray[Any]]) -> str | None:
    return next((name for name, value in tensors.items() if not np.isfinite(value).all()), None)
