"""Saving and loading a bot directory."""

import dataclasses
import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from chatling.common.errors import ChatlingError
from chatling.common.imports import LazyModule
from chatling.common.options import Sampling
from chatling.common.text import FALLBACK
from chatling.inference.intents.selector import ResponseSelector
from chatling.inference.intents.storage import load_selector, save_selector
from chatling.inference.model_card import render_model_card
from chatling.inference.settings import Settings, join_settings, read_settings, split_settings
from chatling.model.decoding import Decoder, KVCache
from chatling.model.weights import Weights, has_chatling_config, read_weights, write_weights
from chatling.pretrained.atomic import read_consistently, stage_save
from chatling.pretrained.locate import locate_directory
from chatling.pretrained.manifest import (
    CARD,
    CLASSIFIER,
    CONFIG,
    GENERATION,
    MANIFEST,
    encode_json,
    translate_read_errors,
    verify_checksums,
)
from chatling.pretrained.private import CORRECTIONS, DATA, read_private_file
from chatling.tokenizer import Tokenizer

if TYPE_CHECKING:
    from chatling.model import module as torch_model
else:
    torch_model = LazyModule("chatling.model.module")


@dataclasses.dataclass(frozen=True)
class BotFiles:
    """The contents of a bot directory."""

    weights: Weights
    tokenizer: Tokenizer
    sampling: Sampling
    selector: ResponseSelector | None  # only an FAQ bot has one
    fallback: str  # the reply when it declines
    threshold: float  # it declines below this confidence
    about: dict[str, Any]  # training statistics for the model card: never paths or dialogue
    overridden_defaults: Settings = dataclasses.field(default_factory=dict)  # training's values of edited settings

    @cached_property
    def model(self) -> torch_model.TinyGPT:
        """A torch module that shares memory with `weights`. The first access imports torch."""
        return torch_model.TinyGPT.from_weights(self.weights)

    def create_decoder(self) -> Decoder:
        """Raises ChatlingError if the weights were trained with another architecture than transformer.py's."""
        if self.weights.runs_on_numpy:
            return KVCache(self.weights.config, self.weights.arrays)
        return torch_model.TorchDecoder(self.model)

    @property
    def settings(self) -> Settings:
        return join_settings(self.sampling, self.fallback, self.threshold)

    @property
    def defaults(self) -> Settings:
        return self.settings | self.overridden_defaults

    @property
    def overrides(self) -> Settings:
        """The settings that the owner has changed."""
        return {name: value for name, value in self.settings.items() if value != self.defaults[name]}

    def apply_overrides(self, overrides: Settings) -> BotFiles:
        sampling, fallback, threshold = split_settings(self.defaults | overrides)
        return dataclasses.replace(
            self, sampling=sampling, fallback=fallback, threshold=threshold, overridden_defaults=self.defaults
        )


def save_bot(directory: str | os.PathLike[str], files: BotFiles, private_files: Mapping[str, bytes] = {}) -> None:
    """Replace the bot in `directory` atomically. `private_files` go to its private directory."""
    # A `model` that was moved to another device or dtype no longer shares memory with `weights`.
    weights = files.model.to_weights() if "model" in vars(files) else files.weights
    if files.tokenizer.vocab_size != weights.config.vocab_size:
        raise ChatlingError("Cannot save this bot: its model and its tokenizer have vocabularies of different sizes.")
    settings = {
        "sampling": dataclasses.asdict(files.sampling),
        "fallback": files.fallback,
        "threshold": float(files.threshold),
        "defaults": files.defaults,
        # A NaN score becomes null, so that it does not prevent the save.
        "about": json.loads(json.dumps(files.about, default=float), parse_constant=lambda _: None),
    }
    try:
        encode_json(settings)
    except ValueError as error:
        raise ChatlingError(f"Cannot save this bot's settings: {error}.") from error
    with stage_save(directory, settings, private_files) as stage:
        write_weights(weights, stage, files.tokenizer.pad_id, files.tokenizer.eos_id)
        files.tokenizer.save_pretrained(stage)
        if files.selector is not None:
            save_selector(files.selector, stage)
        (stage / GENERATION).write_bytes(encode_json(_build_generation_config(files)))
        (stage / CARD).write_bytes(render_model_card(weights, files.tokenizer, files.selector, files.about).encode())


def load_bot(directory_or_repo: str | os.PathLike[str], revision: str | None = None) -> BotFiles:
    """Load a bot from a directory or a Hub repository. The error for a missing or damaged file names it."""
    return read_consistently(locate_directory(directory_or_repo, revision), read_bot)


def read_bot(directory: Path) -> BotFiles:
    # A bot that has lost its manifest still has generation_config.json, and must not load without its classifier.
    if not (directory / MANIFEST).exists() and not (directory / GENERATION).exists() and has_chatling_config(directory):
        return _read_model_and_tokenizer(directory)
    manifest = verify_checksums(directory)
    defaults, overrides = read_settings(directory)
    sampling, fallback, threshold = split_settings(defaults | overrides)
    with translate_read_errors(directory / MANIFEST):
        about = msgspec.convert(manifest["about"], dict[str, Any])
    files = _read_model_and_tokenizer(directory)
    selector, tokenizer = None, files.tokenizer
    if CLASSIFIER in manifest["files"]:
        is_open = about.get("kind") == "open"
        selector, tokenizer = load_selector(directory, manifest["format_version"], tokenizer, is_open)
        if manifest["format_version"] < 3:
            selector = _hide_private_titles(selector, directory)
    return BotFiles(files.weights, tokenizer, sampling, selector, fallback, threshold, about, defaults)


def _hide_private_titles(selector: ResponseSelector, directory: Path) -> ResponseSelector:
    """Format 2 suggests the questions of corrections, which may be visitors', and the messages of a chat export."""
    corrections = read_private_file(directory, CORRECTIONS).decode(errors="replace")
    is_chat_export = b'"bot": "' in read_private_file(directory, DATA)  # the reading option that names a speaker
    titles = [
        "" if is_chat_export or json.dumps(title, ensure_ascii=False) in corrections else title
        for title in selector.titles
    ]
    return dataclasses.replace(selector, titles=titles)


def _read_model_and_tokenizer(directory: Path) -> BotFiles:
    """A bot with default settings, from the files that `save_pretrained` of a TinyGPT and a Tokenizer write."""
    weights, tokenizer = read_weights(directory), Tokenizer.from_pretrained(directory)
    if tokenizer.vocab_size != weights.config.vocab_size:
        raise ChatlingError(
            f"In {directory}, tokenizer.json has {tokenizer.vocab_size:,} tokens, but {CONFIG} says "
            f"{weights.config.vocab_size:,}. They belong to different bots."
        )
    return BotFiles(weights, tokenizer, Sampling(), selector=None, fallback=FALLBACK, threshold=0.0, about={})


def _build_generation_config(files: BotFiles) -> dict[str, Any]:
    """The bot's defaults for transformers, without the repetition penalty, which it would also apply to the prompt."""
    sampling, tokenizer = files.sampling, files.tokenizer
    config: dict[str, Any] = {
        "pad_token_id": tokenizer.pad_id,
        "eos_token_id": sorted(tokenizer.stop_ids),
        "max_new_tokens": sampling.max_tokens,
        "do_sample": sampling.temperature > 0,
    }
    if tokenizer.banned_ids:
        config["suppress_tokens"] = sorted(tokenizer.banned_ids)
    if config["do_sample"]:  # transformers warns about these when it does not sample
        config |= {"temperature": float(sampling.temperature), "top_k": sampling.top_k, "top_p": float(sampling.top_p)}
    return config
