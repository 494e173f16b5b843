"""`PlainText`: running text from files, directories or the Hub, read lazily in passages."""

import csv
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from chatling.common.errors import ChatlingError
from chatling.common.progress import SILENT, ProgressReporter
from chatling.common.reservoir import Reservoir
from chatling.dialogues.context import MAX_LINE_LENGTH, NotDialoguesError, ReadContext
from chatling.dialogues.files import DataFiles
from chatling.dialogues.formats.chat_logs import DISCORD_SIGNATURE, WHATSAPP_SIGNATURE
from chatling.dialogues.formats.json_files import parse_json_lines, parse_parquet
from chatling.dialogues.formats.unsupported import check_text_suffix
from chatling.dialogues.hub_data import Announce

type TextSource = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

PASSAGE_LENGTH = 2000  # characters; a longer document is split at line ends
SAMPLE_SIZE = 1000  # passages
SEPARATOR = "<|endoftext|>"  # many public corpora put this on a line between two documents


class Passage(NamedTuple):
    text: str
    starts_document: bool


class PlainText(DataFiles):
    """Iterate for the passages, as often as needed. A text file is one document, and so is a table's record."""

    def __init__(self, source: TextSource, announce: Announce | None = None) -> None:
        names = [source] if isinstance(source, str | os.PathLike) else list(source)
        if not names or not all(isinstance(name, str | os.PathLike) and name != "" for name in names):
            raise ChatlingError("Give plain text as the names of files or directories.")
        super().__init__(names, announce)
        # These describe the last complete pass.
        self.files: list[Path] = []
        self.left_out: Counter[str] = Counter()
        self.documents = self.characters = 0

    def __iter__(self) -> Iterator[Passage]:
        files, left_out, named = [], Counter[str](), set(self._named)
        documents = characters = 0
        for path in self._files.values():
            context, previous_count = ReadContext(path, in_directory=path not in named), documents
            try:
                for passage in _read_passages(context):
                    documents += passage.starts_document
                    characters += len(passage.text)
                    yield passage
                if documents == previous_count:
                    context.position = 0
                    raise NotDialoguesError("there is no text in it.")
            except (ChatlingError, OSError, RecursionError, csv.Error) as error:
                context.report_error(error, left_out, has_output=documents > previous_count)
            else:
                files.append(path)
                left_out.update(context.collect_left_out())
        if not files:
            reasons = "".join(f"\n  {reason}" for reason in list(left_out)[:10])
            raise ChatlingError(f"{self._title}: there are no text files in it.{reasons}")
        self.files, self.left_out, self.documents, self.characters = files, left_out, documents, characters


@dataclass(frozen=True)
class TextData:
    passages: PlainText
    sample: list[str]
    characters: int
    fingerprint: str  # a hash of all the text


def scan_text(text: PlainText, reporter: ProgressReporter = SILENT) -> TextData:
    """Make one pass over `text`, to count, sample and hash it."""
    reservoir: Reservoir[str] = Reservoir(SAMPLE_SIZE)
    digest = hashlib.sha256()
    for passage in reporter.track(text, "Reading passages"):
        digest.update(f"{passage.starts_document}{passage.text}".encode(errors="replace"))
        reservoir.add(passage.text)
    return TextData(text, reservoir.sample, text.characters, digest.hexdigest())


def _read_passages(context: ReadContext) -> Iterator[Passage]:
    if context.suffix in (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv"):
        for record in context.track(_parse_records(context)):
            text = context.consume_text(_get_document(record))
            context.count_skipped("record with no text", not text.strip())
            yield from _split_passages(text.replace("\r\n", "\n").splitlines(keepends=True))
        return
    check_text_suffix(context, (".txt", ".text", ".md", ".rst", ""))
    head = "".join(line[:1000] for line in islice(context.read_lines(), 50))
    # As text, a chat's private details would be learnt. A diary has timestamps too, but no speaker after them.
    signatures = {"Discord": DISCORD_SIGNATURE, "WhatsApp": rf"(?>{WHATSAPP_SIGNATURE})[^:\n]{{1,40}}:(?!\d)"}
    for app, signature in signatures.items():
        if re.search(signature, head, re.MULTILINE):
            raise NotDialoguesError(f"this is a {app} chat. Give it without --text, and with --bot NAME.")
    yield from _split_passages(context.read_lines())


def _parse_records(context: ReadContext) -> Iterator[Any]:
    if context.suffix == ".parquet":
        yield from parse_parquet(context)
    elif context.suffix in (".csv", ".tsv"):
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        delimiter = "," if context.suffix == ".csv" else "\t"
        for row in csv.DictReader(context.read_lines(), delimiter=delimiter, strict=True):
            if None in row:  # DictReader's key for the cells that have no heading
                raise ChatlingError("this row has more cells than there are headings. Put its text in quotes.")
            yield row
    else:
        for value in parse_json_lines(context):
            yield from value if isinstance(value, list) else [value]


def _get_document(record: Any) -> str:
    """A record is a string, or has its text in a field called "text" or in its only field."""
    if isinstance(record, dict) and len(keys := [key for key in record if key.lower() == "text"] or list(record)) == 1:
        record = record[keys[0]] or ""
    if not isinstance(record, str):
        raise NotDialoguesError('a record needs its text in a field called "text". Give dialogues without --text.')
    return record


def _split_passages(lines: Iterable[str]) -> Iterator[Passage]:
    """Join a document's lines into passages. Leading blank lines are dropped."""
    text, starts = "", True
    for line in lines:
        if line.strip() == SEPARATOR:
            if text:
                yield Passage(text, starts)
            text, starts = "", True
        elif len(text) >= PASSAGE_LENGTH and line.strip():  # not at a blank line: a token can span line ends
            yield Passage(text, starts)
            text, starts = line, False
        elif text or line.strip():
            text += line
        while len(text) > 5 * PASSAGE_LENGTH:  # one very long line: cut it before a space, if it has any
            cut = max(text.rfind(" ", 0, 2 * PASSAGE_LENGTH), 0) or 2 * PASSAGE_LENGTH
            yield Passage(text[:cut], starts)
            text, starts = text[cut:], False
    if text:
        yield Passage(text, starts)
