"""A tokenizer's files, in the form that stock transformers loads."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
from tokenizers import Tokenizer as Backend

from chatling.common.atomic import replace_files
from chatling.common.errors import ChatlingError
from chatling.pretrained.atomic import translate_write_errors
from chatling.pretrained.manifest import encode_json, read_json, translate_read_errors
from chatling.tokenizer import classic
from chatling.tokenizer.codec import Codec, translate_backend_errors
from chatling.tokenizer.kinds import FILE_KINDS, KINDS, is_of_kind


class TokenizerConfig(msgspec.Struct):
    """What chatling reads from tokenizer_config.json. The kind determines the chat format, so no template is read."""

    kind: str | None = msgspec.field(default=None, name="chatling_kind")  # None beside a plain vocab.json
    reads_system: bool = msgspec.field(default=True, name="chatling_reads_system")
    continues: bool = msgspec.field(default=False, name="chatling_continues")
    model_sha256: str | None = msgspec.field(default=None, name="chatling_model_sha256")
    lowercase: bool = False


def write_tokenizer(tokenizer: Codec, directory: Path) -> None:
    kind, chat_format, model_file = tokenizer.kind, tokenizer.format, tokenizer.model_file
    checksum = None if model_file is None else hashlib.sha256(model_file).hexdigest()
    own_config = TokenizerConfig(kind, chat_format.reads_system, chat_format.continues, checksum, kind == "classic")
    roles = {"pad": tokenizer.pad_id, "unk": tokenizer.unk_id, "bos": tokenizer.bos_id, "eos": tokenizer.eos_id}
    config: dict[str, Any] = {
        # Without the first two, transformers may pick another class, or pass the model inputs that it rejects.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        "padding_side": "right",
        "truncation_side": "left",
        **{f"{role}_token": tokenizer.backend.id_to_token(n) for role, n in roles.items() if n is not None},
        **msgspec.to_builtins(own_config),
    }
    if tokenizer.default_context:
        config["model_max_length"] = tokenizer.default_context
    contents = {
        "tokenizer.json": tokenizer.backend.to_str().encode(),
        "tokenizer_config.json": encode_json(config),
        "chat_template.jinja": chat_format.render_template().encode(),
        "vocab.json": json.dumps(tokenizer.token_to_id, ensure_ascii=False, indent=0).encode() + b"\n",
        "tokenizer.model": model_file,
    }
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        replace_files({directory / name: data for name, data in contents.items() if data is not None})


def read_config(directory: Path) -> TokenizerConfig:
    with translate_read_errors(path := directory / "tokenizer_config.json"):
        config = msgspec.convert(read_json(path), TokenizerConfig)
        is_plain_vocabulary = config.kind is None and config.lowercase and not (directory / "tokenizer.json").exists()
        if config.kind not in KINDS and not is_plain_vocabulary:
            raise ValueError(f'it needs "chatling_kind" ({", ".join(KINDS)}), or "lowercase": true beside a vocab.json')
    return config


def read_backend(directory: Path, config: TokenizerConfig) -> tuple[Backend, bytes | None]:
    """Returns the backend, and the model file if the kind has one."""
    if config.kind is None:
        vocabulary = read_json(path := directory / "vocab.json")
        try:
            return classic.convert_vocabulary(vocabulary), None
        except (ChatlingError, UnicodeError, TypeError) as error:
            raise ChatlingError(f"Cannot use {path}. {error}") from error
    with translate_read_errors(path := directory / "tokenizer.json"):
        definition = path.read_bytes()
        with translate_backend_errors(path):
            backend = Backend.from_buffer(definition)
        if not is_of_kind(backend, config.kind):
            raise ValueError(f"it is not the {config.kind} tokenizer that tokenizer_config.json describes")
    if config.kind not in FILE_KINDS:
        return backend, None
    with translate_read_errors(path := directory / "tokenizer.model"):
        model_file = path.read_bytes()
        if hashlib.sha256(model_file).hexdigest() != config.model_sha256:
            raise ValueError("it is damaged, or belongs to another tokenizer")
    return backend, model_file
