"""A pretrained sentence encoder in the layout of sentence-transformers. No file that is read can hold code."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from chatling.common.arrays import Floats
from chatling.common.errors import ChatlingError, import_extra
from chatling.pretrained.hub import REPO_ID, translate_hub_errors

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")
MODEL_TYPES = ("albert", "bert", "camembert", "distilbert", "electra", "modernbert", "mpnet", "roberta", "xlm-roberta")
LEGACY_CONFIG_KEYS = {"global_attn_every_n_layers", "global_rope_theta", "local_rope_theta"}  # of ModernBERT
MAX_TOKENS = 128  # of a text; the rest is ignored
BATCH_TOKENS = 2048


class EncoderSettings(msgspec.Struct, frozen=True):
    name: str  # a Hub id, or the name of a directory
    revision: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{40}$")] | None  # the commit of a Hub id
    pooling: Literal["cls", "max", "mean", "lasttoken"]
    prompt: str = ""  # prepended to every text
    include_prompt: bool = True  # in the pooling


@dataclass(frozen=True, eq=False)
class Encoder:
    settings: EncoderSettings
    files: Mapping[str, bytes]  # those of a directory, which are saved with the bot. Empty for a Hub id.
    model: Any
    tokenizer: Any

    @property
    def width(self) -> int:
        return int(self.model.config.hidden_size)

    @torch.inference_mode()
    def encode(self, texts: Sequence[str]) -> Floats:
        """(texts, width), L2-normalized."""
        prompt = self.settings.prompt
        token_ids = [self.tokenizer.encode(prompt + text[: 20 * MAX_TOKENS]).ids or [0] for text in texts]
        # The prompt's length counts the start token, and not the end token.
        start = len(self.tokenizer.encode(prompt).ids) - 1 if prompt and not self.settings.include_prompt else 0
        embeddings = torch.empty(len(texts), self.width)
        lengths = np.array([len(ids) for ids in token_ids])
        for length in np.unique(lengths).tolist():  # texts of one length make a batch, so none needs padding
            for rows in torch.from_numpy(np.flatnonzero(lengths == length)).split(BATCH_TOKENS // length):
                states = self.model(torch.tensor([token_ids[row] for row in rows])).last_hidden_state
                states = states[:, min(start, length - 1) :]  # (B, T, width)
                pooled = {
                    "cls": states[:, 0],
                    "lasttoken": states[:, -1],
                    "max": states.amax(1),
                    "mean": states.mean(1),
                }
                embeddings[rows] = pooled[self.settings.pooling]
        return torch.nn.functional.normalize(embeddings).numpy()

    def to_settings(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self.settings)

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        return {f"encoder/{name}": np.frombuffer(content, np.uint8) for name, content in self.files.items()}


def open_encoder(name: str) -> Encoder:
    """Open the encoder in the directory `name`, or the newest revision of the Hub id `name`."""
    import_extra("transformers", "encoder")
    directory = Path(name).expanduser()
    if directory.is_dir():
        settings = _read_settings(directory.resolve().name, None, directory)
        if missing := [file for file in MODEL_FILES if not (directory / file).is_file()]:
            raise ChatlingError(f"{directory / missing[0]} is missing. An encoder needs {', '.join(MODEL_FILES)}.")
        return _build_encoder(settings, {file: (directory / file).read_bytes() for file in MODEL_FILES})
    if directory.is_file() or not REPO_ID.fullmatch(name):
        raise ChatlingError(f"The encoder {name} is neither a directory nor a Hub id such as {ENGLISH_ENCODER}.")
    directory = _download_file(name, "modules.json", None).parent
    revision = directory.name  # the cache names a snapshot after its commit
    _download_file(name, "1_Pooling/config.json", revision)
    _download_file(name, "config_sentence_transformers.json", revision, optional=True)
    return _download_encoder(_read_settings(name, revision, directory))


def load_encoder(saved_settings: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> Encoder:
    """Load the exact encoder that a saved classifier was fitted with."""
    import_extra("transformers", "encoder")
    settings = msgspec.convert(saved_settings, EncoderSettings)
    if settings.revision is None:
        return _build_encoder(settings, {file: tensors[f"encoder/{file}"].tobytes() for file in MODEL_FILES})
    if not REPO_ID.fullmatch(settings.name):
        raise ValueError("the name of its encoder is not a Hub id")
    return _download_encoder(settings)


@lru_cache(maxsize=1)
def _download_encoder(settings: EncoderSettings) -> Encoder:
    paths = {file: _download_file(settings.name, file, settings.revision) for file in MODEL_FILES}
    return _build_encoder(settings, {file: path.read_bytes() for file, path in paths.items()})


def _download_file(name: str, file: str, revision: str | None, optional: bool = False) -> Path:
    """Given a commit, or without a network, this takes the file from the Hub's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

    try:
        with translate_hub_errors(name, revision):
            try:
                return Path(hf_hub_download(name, file, revision=revision))
            except EntryNotFoundError as error:  # offline, a file that never existed is just not in the cache
                if optional:
                    return Path(file)
                if isinstance(error, RemoteEntryNotFoundError):
                    raise ChatlingError(
                        f"It has no {file}. Use a sentence encoder such as {ENGLISH_ENCODER}."
                    ) from None
                raise
    except ChatlingError as error:
        raise ChatlingError(f"Cannot get the encoder {name}. {error}") from error


def _read_settings(name: str, revision: str | None, directory: Path) -> EncoderSettings:
    """Read the pooling and the prompt from the configuration files of sentence-transformers."""
    try:
        modules = {
            module["type"].rpartition(".")[2] for module in json.loads((directory / "modules.json").read_bytes())
        }
        pooling = json.loads((directory / "1_Pooling/config.json").read_bytes())
        modes = pooling.get("pooling_mode") or [key for key in pooling if key.startswith("pooling_") and pooling[key]]
        mode = re.sub("pooling_mode_|_tokens?|_sqrt_len", "", modes if isinstance(modes, str) else "+".join(modes))
        config_path = directory / "config_sentence_transformers.json"
        config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
        prompts = config.get("prompts") or {}
        prompt = prompts.get(config.get("default_prompt_name") or "query")
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ChatlingError(
            f"{name} is not a sentence encoder: it lacks a readable modules.json or 1_Pooling/config.json. "
            f"Use one such as {ENGLISH_ENCODER}. If it is the data, put --encoder after it."
        ) from error
    if not prompt:  # the e5 models need one for classification, but only their model cards say so
        prompt = "query: " if re.search(r"\be5-(small|base|large)", name) else ""
    fields = {"name": name, "revision": revision, "pooling": mode or "mean", "prompt": prompt}
    try:
        if unsupported := modules - {"Transformer", "Pooling", "Normalize"}:
            raise ValueError(f"it has a module of type {min(unsupported)}")
        return msgspec.convert(fields | {"include_prompt": pooling.get("include_prompt", True)}, EncoderSettings)
    except ValueError as error:
        raise ChatlingError(
            f"The encoder {name} is not supported: {error}. Use one such as {ENGLISH_ENCODER}."
        ) from error


def _build_encoder(settings: EncoderSettings, files: Mapping[str, bytes]) -> Encoder:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_buffer(files["tokenizer.json"])
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
        model = _build_model(json.loads(files["config.json"]), files["model.safetensors"])
        encoder = Encoder(settings, {} if settings.revision else files, model, tokenizer)
        encoder.encode(["Does it work?"])
    except Exception as error:  # the three libraries share no base class of errors
        cause = " ".join(str(error).split()).rstrip(".")
        raise ChatlingError(f"Cannot use the encoder {settings.name}: {cause}.") from error
    return encoder


def _build_model(saved_config: dict[str, Any], weights: bytes) -> Any:
    from safetensors.torch import load
    from transformers import AutoConfig, AutoModel

    model_type = saved_config.pop("model_type", None)
    if model_type not in MODEL_TYPES:
        raise ValueError(f"it is a model of type {model_type}, and chatling reads only {', '.join(MODEL_TYPES)}")
    # Only the keys that this type declares are passed on: some others make transformers download and run code.
    allowed_keys = AutoConfig.for_model(model_type).to_dict().keys() | LEGACY_CONFIG_KEYS
    values = {key: value for key, value in saved_config.items() if key in allowed_keys and not key.startswith("_")}
    with torch.random.fork_rng([]):  # a new model draws random weights
        config = AutoConfig.for_model(model_type, **values)
        model = AutoModel.from_config(config, dtype=torch.float32, attn_implementation="eager")
    tensors = {key.removeprefix(f"{model.base_model_prefix}."): tensor for key, tensor in load(weights).items()}
    missing_keys = model.load_state_dict(tensors, strict=False).missing_keys
    if required_keys := [key for key in missing_keys if not key.startswith("pooler.")]:
        raise ValueError(f"its weights lack {required_keys[0]}")
    return model.eval()
