"""Tables to one formatted Excel workbook, in which text is never a formula and a long code keeps its digits."""

import datetime
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from somatlas.errors import InputError, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import make_frame
from somatlas.io.words import quoted

MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT = 2**20 - 1, 2**14, 32_767  # Excel's limits, less the heading
_FIRST_DAY = datetime.date(1900, 3, 1)  # Excel's calendar is wrong before it
_MAX_WIDTH, _MEASURED_ROWS = 60, 200
_LINE_HEIGHT, _MAX_HEIGHT = 15, 409  # points
_SHARE = re.compile(r"(.*_)?(share|rate|precision|recall|stability|importance)|cluster_\d+")
_TIME_FORMATS = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
_HEADING = {"bold": True, "font_color": "#FFFFFF", "bg_color": "#2B4A7A", "valign": "top"}


def write_workbook(tables: Mapping[str, Iterable[pl.DataFrame]], target: Path) -> None:
    """Write a sheet for each table, which comes as frames with the same columns. A long one goes on in more sheets.

    The table ``rows`` holds the user's own cells, and shows all their digits. The others are rounded for display.
    """
    options = {"constant_memory": True, "tmpdir": str(target.parent), "use_zip64": True}
    try:
        with Workbook(target, options) as book:
            book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # so that one run gives one file
            for name, frames in tables.items():
                _write_table(book, name, iter(frames))
    except FileCreateError as error:
        raise error.args[0] from error


def check_sheet_width(name: str, n_columns: int) -> None:
    """Refuse a table that is too wide for a sheet."""
    if n_columns > _MAX_COLUMNS:
        raise _make_limit_error(f"{_MAX_COLUMNS:,} columns, and the table of {name} has {n_columns:,}")


def _write_table(book: Workbook, name: str, frames: Iterator[pl.DataFrame]) -> None:
    frames = map(_spell_nested, frames)
    first = next(frames)
    check_sheet_width(name, first.width)
    head = first.head(_MEASURED_ROWS).get_columns()
    widths = [_measure_width(column) for column in head]
    names = first.columns
    styles = [_choose_format(*pair, name != "rows", names) for pair in zip(head, widths, strict=True)]
    formats, wrapped = [*map(book.add_format, styles)], [j for j, style in enumerate(styles) if style["text_wrap"]]
    heading = book.add_format(_HEADING)

    def start_sheet(title: str) -> Worksheet:
        sheet = book.add_worksheet(title)
        sheet.freeze_panes(1, 0)
        for j, (column, width) in enumerate(zip(first.columns, widths, strict=True)):
            sheet.set_column(j, j, width)
            _write_cell(sheet, 0, j, column, heading)
        return sheet

    sheet, n_sheets, row = start_sheet(name), 1, 0
    for cells in chain.from_iterable(frame.iter_rows() for frame in chain([first], frames)):
        if row == MAX_ROWS:
            sheet.autofilter(0, 0, row, first.width - 1)
            n_sheets += 1
            sheet, row = start_sheet(f"{name} {n_sheets}"), 0
        row += 1
        if wrapped:  # not every spreadsheet fits a row to its text
            n_lines = max(len(textwrap.wrap(str(cells[j]), _MAX_WIDTH - 2)) for j in wrapped)
            sheet.set_row(row, min(_LINE_HEIGHT * max(n_lines, 1), _MAX_HEIGHT))
        for j, cell in enumerate(cells):
            if cell is not None:
                _write_cell(sheet, row, j, cell, formats[j])
    sheet.autofilter(0, 0, row, first.width - 1)


def _spell_nested(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn lists, bytes and durations into the text that they have in CSV."""
    is_plain = [
        not (dtype.is_nested() or dtype.is_object() or dtype in (pl.Binary, pl.Duration)) for dtype in frame.dtypes
    ]
    return make_frame(
        [column if plain else as_text(column) for column, plain in zip(frame, is_plain, strict=True)], frame.columns
    )


def _write_cell(sheet: Worksheet, row: int, column: int, cell: object, style: Format) -> None:
    """Write a number, a date or a truth value as such if Excel can hold it exactly, and all else as text."""
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell, style)
    elif (isinstance(cell, float) and math.isfinite(cell)) or (isinstance(cell, int) and abs(cell) < 10**15):
        sheet.write_number(row, column, cell, style)
    elif isinstance(cell, Decimal) and Decimal(f"{cell:.15g}") == cell:
        sheet.write_number(row, column, float(cell), style)
    elif isinstance(cell, datetime.time) or (isinstance(cell, datetime.date) and _is_excel_date(cell)):
        sheet.write_datetime(row, column, cell, style)
    elif len(text := str(cell)) > _MAX_TEXT:
        raise _make_limit_error(f"{_MAX_TEXT:,} characters in a cell, and {quoted(text[:30])} goes on to {len(text):,}")
    elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def _is_excel_date(moment: datetime.date) -> bool:
    return moment.toordinal() >= _FIRST_DAY.toordinal() and getattr(moment, "tzinfo", None) is None


def _measure_width(column: pl.Series) -> int:
    lengths = [9] if column.dtype.is_float() else [len(str(cell)) for cell in column]
    return min(max([len(column.name) + 2, *lengths]) + 2, _MAX_WIDTH)  # a heading has the filter's button


def _choose_format(column: pl.Series, width: int, is_summary: bool, names: Sequence[str]) -> dict[str, object]:
    style: dict[str, object] = {"valign": "top", "text_wrap": is_summary and width == _MAX_WIDTH}
    if (base := column.dtype.base_type()) in _TIME_FORMATS:
        style["num_format"] = _TIME_FORMATS[base]
    elif is_summary and column.dtype == pl.String:
        style["indent"] = 1  # or it would touch the number before it
    elif is_summary and column.dtype.is_integer() and re.fullmatch(r"size|.*_(rows|hits)", column.name):
        style["num_format"] = "#,##0"
    elif is_summary and column.dtype.is_float():
        largest = max((abs(cell) for cell in column if cell is not None and math.isfinite(cell)), default=0)
        bounds_rate = column.name.endswith(("_low", "_high")) and f"{column.name.rpartition('_')[0]}_rate" in names
        if largest <= 1 and (bounds_rate or _SHARE.fullmatch(column.name)):
            style["num_format"] = "0.0%"
        elif 1e-3 <= largest < 1e12:
            decimals = max(3 - math.floor(math.log10(largest)), 1)
            style["num_format"] = f"{'#,##0' if largest >= 10_000 else '0'}.{'0' * decimals}"
    return style


def _make_limit_error(limit: str) -> InputError:
    return InputError(f"A workbook holds at most {limit}. Use ", Parameter("file_format", "csv"), ".")
