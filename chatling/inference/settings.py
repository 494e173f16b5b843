"""The settings in chatling.json that the owner may edit. Training keeps each one that differs from its default."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec

from chatling.common.errors import ChatlingError
from chatling.common.options import Sampling, override_options
from chatling.common.text import FALLBACK
from chatling.pretrained.manifest import (
    CLASSIFIER,
    GENERATION,
    INTENTS,
    MANIFEST,
    encode_json,
    read_json,
    read_manifest,
    translate_read_errors,
)
from chatling.pretrained.private import CORRECTIONS, read_private_file

type Settings = dict[str, Any]  # by name: "fallback", "threshold" and the fields of Sampling


class _DeclineSettings(msgspec.Struct):
    fallback: str
    threshold: float


def join_settings(sampling: Sampling, fallback: str, threshold: float) -> Settings:
    return asdict(sampling) | {"fallback": fallback, "threshold": float(threshold)}


def split_settings(settings: Settings) -> tuple[Sampling, str, float]:
    decline = msgspec.convert(settings, _DeclineSettings)
    sampling = {name: value for name, value in settings.items() if name not in decline.__struct_fields__}
    return override_options(Sampling(), sampling), decline.fallback, decline.threshold


def read_settings(directory: Path) -> tuple[Settings, Settings]:
    """The defaults that training chose, and the owner's overrides. A deleted setting returns to its default."""
    manifest = read_manifest(directory)
    with translate_read_errors(directory / MANIFEST):
        encode_json(manifest)  # rejects NaN, infinity and lone surrogates, which Python's JSON decoder accepts
        settings = msgspec.convert(manifest.get("sampling", {}), dict[str, Any])
        settings |= {name: manifest[name] for name in ("fallback", "threshold") if name in manifest}
        saved_defaults = (
            manifest["defaults"] if manifest["format_version"] >= 3 else _infer_defaults(directory, manifest)
        )
        try:
            defaults = join_settings(*split_settings(saved_defaults))
            settings = join_settings(*split_settings(defaults | settings))
        except ChatlingError as error:
            raise ValueError(str(error)) from error
    return defaults, {name: value for name, value in settings.items() if value != defaults[name]}


def _infer_defaults(directory: Path, manifest: dict[str, Any]) -> Settings:
    """Formats 1 and 2 record no defaults. These are the values that their releases used."""
    sampling = Sampling(temperature=0.7, top_p=0.9, repetition_penalty=1.1)
    if CLASSIFIER in manifest["files"]:
        sampling = Sampling(temperature=0.5)
    sampling = replace(sampling, max_tokens=read_json(directory / GENERATION)["max_new_tokens"])
    threshold = msgspec.convert(manifest.get("threshold", 0.5), float)
    return join_settings(sampling, FALLBACK, threshold if _is_calibrated(threshold, directory) else 0.0)


def _is_calibrated(threshold: float, directory: Path) -> bool:
    """A calibrated threshold has many digits, unless format 2's formula clipped it or had no data."""
    if threshold != round(threshold, 3):
        return True
    intent_count = len(read_json(directory / INTENTS)["topics"]) if (directory / INTENTS).exists() else 0
    correction_count = read_private_file(directory, CORRECTIONS).count(b"\n")  # /teach adds intents and keeps the value
    counts = range(max(0, intent_count - correction_count), intent_count + 1)
    return any(threshold == (count * limit + 5) / (count + 10) for count in counts for limit in (0.3, 0.5, 0.6))
