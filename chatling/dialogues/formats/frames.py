"""Data in memory. Data frames and numpy arrays are recognized by their attributes, so neither library is imported."""

import os
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, Turns
from chatling.dialogues.context import ReadContext
from chatling.dialogues.formats.records import read_records, read_value
from chatling.dialogues.formats.tables import read_rows, strip_rows


class Frame(NamedTuple):
    names: list[str]  # empty if the columns have no names
    rows: list[list[Any]]


def convert_python_data(source: Any) -> Frame | dict[Any, Any] | list[Any]:
    """Return a `Frame` if `source` is a table. Otherwise return its items as built-in values."""
    if isinstance(source, dict | str | os.PathLike):
        return source if isinstance(source, dict) else [source]
    if not isinstance(source, Iterable):
        raise ChatlingError(f"The data must be files, conversations or a table, not {type(source).__name__}.")
    table: Any = source
    if hasattr(table, "itertuples"):  # pandas
        if all(table.index.names) and not set(table.index.names) & set(table.columns):
            table = table.reset_index()  # a named index was a column
        has_names = all(isinstance(name, str) for name in table.columns)
        return _make_frame(table.columns if has_names else [], table.itertuples(index=False, name=None))
    if hasattr(table, "iter_rows"):  # polars
        return _make_frame(table.columns, table.iter_rows())
    if getattr(table, "ndim", 1) == 2 or getattr(getattr(table, "dtype", None), "names", None):
        return _make_frame(table.dtype.names or [], table.tolist())
    items = list(source)
    if items and hasattr(items[0], "_fields") and not isinstance(items[0], Message):
        # `itertuples()` puts the index first, and names a column `_1` if its name has a space.
        start = items[0]._fields[0] == "Index" and (len(items[0]) > 2 or not isinstance(items[0][0], str))
        names = items[0]._fields[start:]
        is_unnamed_pair = len(names) == 2 and any(name == "Index" or name.startswith("_") for name in names)
        return _make_frame([] if is_unnamed_pair else names, (item[start:] for item in items))
    if items and all(isinstance(item, tuple) and len(item) > 2 and isinstance(item[0], Integral) for item in items):
        return _make_frame([], (item[1:] for item in items))  # `itertuples(name=None)`
    return [_convert_to_builtin(item) if hasattr(item, "tolist") else item for item in items]


def _make_frame(names: Iterable[str], rows: Iterable[Any]) -> Frame:
    return Frame(list(names), [_convert_to_builtin(list(row)) for row in rows])


def _convert_to_builtin(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_convert_to_builtin(item) for item in value]
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def read_python_data(data: Any, context: ReadContext) -> Iterator[Turns]:
    context.unit = "row" if isinstance(data, Frame) else "item"
    if isinstance(data, Frame):
        if not any(isinstance(cell, list | dict) for row in data.rows for cell in row):
            rows = strip_rows(enumerate(map(context.consume_texts, data.rows), 1))
            context.consumed.clear()  # converting a cell to text does not use it
            return read_rows(data.names, rows, context)
        data = [dict(zip(data.names, row, strict=False)) if data.names else row for row in data.rows]
    elif isinstance(data, dict) or (data and isinstance(data[0], Message)):
        return (turns for value in context.track([data]) for turns in read_value(value, context))
    return read_records(context.track(item for context.position, item in enumerate(data, 1)), context)
