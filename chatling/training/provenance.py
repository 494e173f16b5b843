"""What a bot was trained on: its data's sources, a copy of the data, and its corrections. All of it is private."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from chatling.common.errors import ChatlingError
from chatling.common.messages import Conversation
from chatling.dialogues import Dialogues
from chatling.dialogues.plain_text import PlainText
from chatling.pretrained.private import CORRECTIONS, DATA, get_private_directory, read_private_file
from chatling.training.corrections import Correction, encode_corrections, parse_corrections

HUB_PREFIX = "hf://"


@dataclass(frozen=True)
class Dataset:
    sources: list[str]  # absolute paths and hf:// names; none for conversations in memory
    options: dict[str, Any] = field(default_factory=dict)  # how they were read
    conversations: list[Conversation] | None = None  # all of them, or a sample of many. Format 1 kept none.
    from_chat_app: bool = False

    @classmethod
    def from_source(cls, source: Dialogues | PlainText) -> Dataset:
        if isinstance(source, PlainText):
            return cls(source.sources, conversations=[])
        return cls(source.sources, source.options)

    def reopen_sources(self) -> Dialogues | None:
        """The sources as they are now, if they all still exist."""
        if self.sources and all(name.startswith(HUB_PREFIX) or Path(name).exists() for name in self.sources):
            return Dialogues(self.sources, **self.options)
        return None

    def load_conversations(self) -> Dataset | None:
        """This dataset with its saved conversations or, in format 1, with those that its sources hold now."""
        if self.conversations is not None:
            return self
        dialogues = self.reopen_sources()
        return replace(self, conversations=list(dialogues)) if dialogues else None

    def includes_sources(self, other: Dataset) -> bool:
        """Whether this dataset reads all the sources of `other`, and the same speaker and columns of them."""
        if not other.sources or any(self.options.get(name) != other.options.get(name) for name in ("bot", "columns")):
            return False
        return all(any(Path(name).is_relative_to(own) for own in self.sources) for name in other.sources)


def list_conversations(datasets: Iterable[Dataset]) -> list[Conversation]:
    """The conversations of all the datasets, the oldest dataset's last."""
    return [conversation for dataset in datasets for conversation in dataset.conversations or []]


class _SavedDataset(msgspec.Struct):
    source: list[str]
    conversations: list[Conversation] | None = None
    from_chat_app: bool = False


class _SavedData(msgspec.Struct):
    parts: list[dict[str, Any]] = []  # each has the fields of _SavedDataset, and the reading options
    directory: str | None = None  # where the bot was saved; formats 1 and 2 did not record it
    inherited_corrections: list[Conversation] = []  # format 2 only


@dataclass(frozen=True)
class Provenance:
    datasets: list[Dataset] = field(default_factory=list)  # the bot's own, then those inherited through --from
    corrections: list[Correction] = field(default_factory=list)

    def to_files(self, directory: Path | None) -> dict[str, bytes]:
        parts = [
            msgspec.structs.asdict(_SavedDataset(dataset.sources, dataset.conversations, dataset.from_chat_app))
            | dataset.options
            for dataset in self.datasets
        ]
        saved = _SavedData(parts, None if directory is None else str(directory.resolve()))
        return {DATA: msgspec.json.encode(saved), CORRECTIONS: encode_corrections(self.corrections)}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], directory: Path | None = None) -> Provenance:
        private = get_private_directory(directory) if directory else Path()
        try:
            saved = msgspec.json.decode(files.get(DATA) or b"{}", type=_SavedData)
            datasets = [_parse_dataset(part, saved.directory, directory) for part in saved.parts]
        except ValueError as error:
            raise ChatlingError(f"{private / DATA} is damaged. Repair it, or delete it and train again.") from error
        corrections = parse_corrections(files.get(CORRECTIONS, b""), private / CORRECTIONS)
        for correction in corrections:
            correction.inherited |= correction.conversation in saved.inherited_corrections
        return cls(datasets, corrections)

    @classmethod
    def from_directory(cls, directory: Path) -> Provenance:
        return cls.from_files({name: read_private_file(directory, name) for name in (DATA, CORRECTIONS)}, directory)


def _parse_dataset(part: dict[str, Any], saved_directory: str | None, directory: Path | None) -> Dataset:
    saved = msgspec.convert(part, _SavedDataset)
    options = {name: value for name, value in part.items() if name not in (*saved.__struct_fields__, "fingerprint")}
    sources = [_relocate_source(source, saved_directory, directory) for source in saved.source]
    # Formats 1 and 2 did not record a chat export, but only a chat between people needs the option `bot`.
    from_chat_app = saved.from_chat_app if "from_chat_app" in part else options.get("bot") is not None
    return Dataset(sources, options, saved.conversations, from_chat_app)


def _relocate_source(source: str, saved_directory: str | None, directory: Path | None) -> str:
    """Where a source is now, if the project that holds both it and the bot has been renamed, moved or copied."""
    if directory is None or source.startswith(HUB_PREFIX):
        return source
    path, directory = Path(source), directory.resolve()
    if saved_directory is None:
        # Assume that the project is the parent of checkpoints/, and try each suffix of the path in it.
        candidates = (
            [] if path.exists() else [directory.parent.parent / path.relative_to(root) for root in path.parents]
        )
        candidates.reverse()
    elif path.anchor == Path(saved_directory).anchor:
        candidates = [(directory / os.path.relpath(path, saved_directory)).resolve()]
    else:
        candidates = []
    return str(next((candidate for candidate in candidates if candidate.exists()), path))
