"""The names in a bot directory, and chatling.json, whose checksums tie them into one bot."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chatling.common.errors import ChatlingError

FORMAT_VERSION = 3

MANIFEST = "chatling.json"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
GENERATION = "generation_config.json"
CLASSIFIER = "guide.safetensors"
INTENTS = "topics.json"
CARD = "README.md"
REQUIRED = {CONFIG, WEIGHTS, GENERATION, "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "vocab.json"}
OWN_FILES = REQUIRED | {CLASSIFIER, INTENTS, CARD, "tokenizer.model"}

MAX_TENSOR_BYTES = 4 * 2**30
MAX_TOKENIZER_BYTES = 64 * 2**20  # Llama 3's tokenizer.json has 17 MB
MAX_SETTINGS_BYTES = 2**20


def check_size(name: str, size: int) -> None:
    limit = MAX_TENSOR_BYTES if name.endswith(".safetensors") else MAX_TOKENIZER_BYTES
    if name.endswith((MANIFEST, CONFIG)):
        limit = MAX_SETTINGS_BYTES
    if size > limit:
        raise ChatlingError(f"Cannot use {name}: it has {size:,} bytes, and the limit is {limit:,}.")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Check the size of `path`, and turn whatever goes wrong while it is read into one error that names it."""
    try:
        check_size(str(path), path.stat().st_size)
        if not path.is_file():
            raise ValueError("it is not a file")
        yield
    except FileNotFoundError as error:
        raise ChatlingError(f"{path} is missing. Copy or download the whole directory again.") from error
    except OSError as error:
        raise ChatlingError(f"Cannot read {path}: {error.strerror or error}.") from error
    except KeyError as error:
        raise ChatlingError(f"Cannot use {path}: it lacks {error}.") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ChatlingError(f"Cannot use {path}: {str(error).rstrip('.')}.") from error


def read_json(path: Path) -> dict[str, Any]:
    with translate_read_errors(path):
        try:
            value = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON (line {error.lineno}: {error.msg})") from error
        if not isinstance(value, dict):
            raise ValueError("it must hold a JSON object")
        return value


def encode_json(value: dict[str, Any]) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def _get_field(record: dict[str, Any], key: str, expected_type: type, type_name: str) -> Any:
    if type(record[key]) is not expected_type:
        raise ValueError(f'"{key}" must be {type_name}')
    return record[key]


def compute_text_checksum(data: bytes) -> str:
    # Git on Windows rewrites line ends on checkout, which changes nothing that matters.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def compute_checksum(path: Path) -> str:
    with translate_read_errors(path), path.open("rb") as file:
        if path.suffix not in (".safetensors", ".model"):
            return compute_text_checksum(file.read())
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(directory: Path, settings: dict[str, Any]) -> None:
    """Write chatling.json for the bot files that are in `directory`."""
    files = {name: compute_checksum(directory / name) for name in sorted(OWN_FILES) if (directory / name).exists()}
    (directory / MANIFEST).write_bytes(encode_json({"format_version": FORMAT_VERSION, **settings, "files": files}))


def read_manifest(directory: Path) -> dict[str, Any]:
    """The contents of chatling.json. Its "files" holds only names that a bot directory may have."""
    path = directory / MANIFEST
    if not path.exists():
        raise ChatlingError(f"{directory} is not a chatling bot: it has no {MANIFEST}.")
    manifest = read_json(path)
    with translate_read_errors(path):
        version = _get_field(manifest, "format_version", int, "a whole number")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"it has the newer format version {version}, and this chatling reads up to {FORMAT_VERSION}. "
                "Upgrade chatling"
            )
        if version < 1 or not REQUIRED <= _get_field(manifest, "files", dict, "an object").keys() <= OWN_FILES:
            raise ValueError("its format version or list of files is not one that chatling writes")
    return manifest


def verify_checksums(directory: Path) -> dict[str, Any]:
    """Check that the directory's files are the ones that were saved together, and return chatling.json."""
    manifest = read_manifest(directory)
    wrong = [
        name
        for name, saved in manifest["files"].items()
        if name != CARD and compute_checksum(directory / name) != saved
    ]
    if wrong:
        raise ChatlingError(
            f"In {directory}, {MANIFEST} does not match {', '.join(wrong)}: a file is cut short, edited, or belongs "
            f"to another bot. Copy or download the whole directory again. Only {MANIFEST} and {CARD} may be edited."
        )
    return manifest


def get_saved_checksums(directory: Path) -> dict[str, str]:
    """The files that chatling wrote in `directory`, with their checksums."""
    return read_manifest(directory)["files"] if (directory / MANIFEST).exists() else {}


def is_card_edited(directory: Path) -> bool:
    """Whether README.md holds the user's words."""
    return (directory / CARD).exists() and compute_checksum(directory / CARD) != get_saved_checksums(directory).get(
        CARD
    )
