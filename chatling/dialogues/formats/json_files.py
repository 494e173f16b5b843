"""JSON, JSON Lines and Parquet files, parsed into records. A number in JSON stays text, as it was typed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Literal

import msgspec

from chatling.common.errors import ChatlingError, import_extra
from chatling.common.messages import Turns
from chatling.dialogues.context import MAX_FILE_SIZE, ReadContext
from chatling.dialogues.formats.records import build_map, read_records, read_value


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    role: Literal["system", "user", "assistant"]
    content: str


class _Chat(msgspec.Struct, forbid_unknown_fields=True):
    messages: list[_Message]


_decode_chat = msgspec.json.Decoder(_Chat).decode
_make_decoder = partial(json.JSONDecoder, parse_int=str, parse_float=str, parse_constant=lambda name: None)
_VALUE_START = re.compile(r"[^\s,\ufeff]")


def read_json(context: ReadContext) -> Iterator[Turns]:
    """Read one JSON document, or several values in a row."""
    text = context.read_text()
    values = list(_decode_values(text, 1, _make_decoder(object_pairs_hook=partial(build_map, context)), context))
    context.position = 0
    try:
        for document in context.track([values]):
            yield from read_value(document[0], context) if len(document) == 1 else read_records(document, context)
    except ChatlingError:
        context.position = _find_record_line(context.record, text)
        raise


def read_json_lines(context: ReadContext) -> Iterator[Turns]:
    """Decode standard chats directly, which is twice as fast. From the first other line on, read general records."""
    skip_count = 0
    if not (context.bot or context.columns):
        with suppress(msgspec.DecodeError):
            for line in filter(str.strip, context.read_lines()):
                turns = list(map(msgspec.structs.astuple, _decode_chat(line).messages))
                if not turns or turns[-1][0] == "system" or line.count('"content"') > len(turns):  # a repeated key
                    break
                context.format, skip_count = "messages", context.position
                yield turns
            else:
                return
    yield from read_records(context.track(parse_json_lines(context, skip_count)), context)


def parse_json_lines(context: ReadContext, skip_count: int = 0) -> Iterator[Any]:
    """Stream one record a line. If the first line is no complete value, the file is pretty-printed and read whole."""
    decoder = _make_decoder(object_pairs_hook=partial(build_map, context))
    try:
        json.loads(next(filter(str.strip, context.read_lines()), "").rstrip(", \n"))
    except ValueError:
        yield from _decode_values(context.read_text(), 1, decoder, context)
        return
    for line in islice(context.read_lines(), skip_count, None):
        yield from _decode_values(line, context.position, decoder, context)


def _decode_values(text: str, first_line: int, decoder: json.JSONDecoder, context: ReadContext) -> Iterator[Any]:
    context.position, start, end = first_line, 0, 0
    while match := _VALUE_START.search(text, end):
        context.position += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            context.position = first_line + text[: error.pos + 1].rstrip().count("\n")
            raise ChatlingError(
                f"this is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}. "
                'Look for a missing or extra comma, bracket or quote, or for a comment. In text, write a quote as \\".'
            ) from None
        yield value


def _find_record_line(record: Any, text: str) -> int:
    """Search for the line on which `record` starts, which the parser does not report. Return 0 if there is none."""
    bracket = "{" if isinstance(record, dict) else "[" if isinstance(record, list) else None
    for token in re.finditer(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[{]', text) if bracket else ():
        if token[0] == bracket and _make_decoder().raw_decode(text, token.start())[0] == record:
            return text.count("\n", 0, token.start()) + 1
    return 0


def read_parquet(context: ReadContext) -> Iterator[Turns]:
    return read_records(context.track(parse_parquet(context)), context)


def parse_parquet(context: ReadContext) -> Iterator[Any]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    context.unit = "row"
    try:
        with parquet.ParquetFile(context.path) as file:
            if any(file.metadata.row_group(i).total_byte_size > MAX_FILE_SIZE for i in range(file.num_row_groups)):
                raise ChatlingError(f"a row group unpacks to over the limit of {MAX_FILE_SIZE // 10**6} MB. Split it.")
            rows = (row for batch in file.iter_batches(batch_size=64) for row in batch.to_pylist())
            yield from (row for context.position, row in enumerate(rows, 1))
    except (arrow.ArrowException, ValueError, OverflowError) as error:
        raise ChatlingError(f"this is not a readable Parquet file ({error}).") from None
