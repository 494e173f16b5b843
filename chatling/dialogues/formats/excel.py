"""Excel workbooks, read as they are shown: without hidden sheets and rows, and with each cell's number format."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from chatling.common.errors import ChatlingError, import_extra
from chatling.common.messages import Turns
from chatling.dialogues.context import MAX_UNPACKED_SIZE, ReadContext
from chatling.dialogues.formats.tables import Rows, find_known_header, read_table, strip_rows

_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row(?=[^<>]* hidden="(?:1|true)")[^<>]* r="(\d+)"')
_TOO_LARGE = f"it unpacks to over the limit of {MAX_UNPACKED_SIZE // 10**6} MB. Save the sheet as CSV."


def read_workbook(context: ReadContext) -> Iterator[Turns]:
    """Read every sheet that has a header or, if none has, every sheet."""
    context.format = "Excel workbook"
    openpyxl = import_extra("openpyxl", "xlsx")
    try:
        with zipfile.ZipFile(context.path) as archive, warnings.catch_warnings(action="ignore"):
            if sum(item.file_size for item in archive.infolist() if "/media/" not in item.filename) > MAX_UNPACKED_SIZE:
                raise ChatlingError(_TOO_LARGE)
            with closing(openpyxl.load_workbook(context.path, read_only=True, data_only=True)) as workbook:
                sheets = dict(_parse_sheets(workbook, archive, context))
    except ChatlingError, PermissionError:
        raise
    except Exception as error:  # openpyxl has no exception class for a damaged file
        raise ChatlingError(f"this is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from None
    titles = [title for title, rows in sheets.items() if find_known_header(rows, context) is not None]
    for title, rows in sheets.items():
        context.unit = f'sheet "{title}", row'
        if title in (titles or sheets):
            yield from read_table(rows, context)
        elif rows:
            context.count_skipped(f'sheet "{title}", which has no question and answer headings')


def _parse_sheets(workbook: Any, archive: zipfile.ZipFile, context: ReadContext) -> Iterator[tuple[str, Rows]]:
    size = 0
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            context.count_skipped(f'hidden sheet "{sheet.title}"')
            continue
        # In its streaming mode, openpyxl does not expose the attributes of rows.
        hidden_rows = set(map(int, _HIDDEN_ROW.findall(archive.read(sheet._worksheet_path))))
        sheet.reset_dimensions()  # some programs record them wrongly
        rows: Rows = []
        for number, cells in enumerate(sheet.iter_rows(), 1):
            row = [_format_cell(cell, context) for cell in cells]
            size += 20 + sum(len(text) + 5 for text in row)
            if size > MAX_UNPACKED_SIZE:
                raise ChatlingError(_TOO_LARGE)
            if number in hidden_rows:
                context.count_skipped("hidden or filtered row", any(row))
            else:
                rows += strip_rows([(number, row)])
        width = max((len(row) for _, row in rows), default=0)
        for _, row in rows[:20]:  # pad the header, so that a note beside the table does not make its row too wide
            row += [""] * (width - len(row))
        yield sheet.title, rows


def _format_cell(cell: Any, context: ReadContext) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        context.count_skipped(f"cell with the error {value}", value is not None)
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime | datetime.time):
        return str(value).removesuffix(" 00:00:00").removesuffix(":00")
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format.split(";")[0])
    return re.sub("(?:_x000D_|\r)\n?", "\n", str(value))


def _format_number(value: float, number_format: str) -> str:
    is_percentage = "%" in re.sub(r'"[^"]*"|\\.', "", number_format)  # a quoted % does not multiply
    pattern = re.sub(r'\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|["\\]', r"\1", number_format)
    if not (match := re.fullmatch(r"([^#0]*)(#,##|#*)(0+)(?:\.(0*)(#*))?([^#0]*)", pattern)):
        return f"{value:.15g}"
    prefix, grouping, digits, decimals, optional_decimals, suffix = match.groups("")
    width = f"0{len(digits)}" if len(digits) > 1 and not decimals else ""
    with localcontext(rounding=ROUND_HALF_UP):
        number = Decimal(f"{value:.15g}") * (100 if is_percentage else 1)
        text = f"{number:{width}{',' * (',' in grouping)}.{len(decimals + optional_decimals)}f}"
    if optional_decimals:
        text = re.sub(f"0{{1,{len(optional_decimals)}}}$", "", text).removesuffix(".")
    return f"{prefix}{text}{suffix}"
