"""A spreadsheet's sheet to a grid of text cells."""

import datetime as dt
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence

import polars as pl
import python_calamine as calamine

from somatlas._limits import require_memory
from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables.limits import check_cells, check_unpacked
from somatlas.io.words import listed, match_key, quoted

_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
_DAY_ZERO = {1900: dt.datetime(1899, 12, 31), 1904: dt.datetime(1904, 1, 1)}  # in each of Excel's date systems


def read_sheet(content: bytes, wanted: str | int | None, usual: str | None) -> tuple[pl.DataFrame, str, list[str]]:
    """Return the cells and the name of a sheet, and notes on the choice.

    It is the one `wanted`, by name or by number from 1, or else the `usual` one if there is such, or the first table.
    """
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                _check_is_workbook(archive.namelist())
                _check_size(archive)
        book = calamine.load_workbook(io.BytesIO(content))
        name = usual if wanted is None else _find_sheet(book.sheet_names, str(wanted))
        sheet = _load_sheet(book, name) if name in book.sheet_names else _first_table(book)
        cells = _text_cells(sheet)
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"It is damaged, locked with a password, or not a workbook ({cause}).") from error
    others = listed([quoted(other) for other in book.sheet_names if other != sheet.name])
    note = Message(f"Read the sheet {quoted(sheet.name)}. ", Parameter("sheet"), f" chooses another: {others}.")
    return cells, sheet.name, [note] if wanted is None and others else []


def _check_is_workbook(members: list[str]) -> None:
    if not any(name.lower().startswith("xl") or name == "content.xml" for name in members):
        raise InputError(
            f"It is a zip archive of {listed([*map(quoted, members)], 3)}, not a workbook. Unpack the table in it."
        )


def _check_size(archive: zipfile.ZipFile) -> None:
    """Calamine lays out every cell up to the farthest, and ends the process if that does not fit."""
    check_unpacked(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as sheet:
                stated = _STATED_CORNER.findall(sheet.read(4096))
            if _count_cells(stated) > 10**8:  # formatting alone can stretch the stated corner, so look at the cells
                area = _count_cells(match.groups() for match in _FILLED_CELL.finditer(archive.read(name)))
                require_memory(32 * area, f"A sheet of {area:,} cells", "Delete any stray cell far from the table.")


def _count_cells(cells: Iterable[tuple[bytes, ...]]) -> int:
    """Count the cells from A1 to the last of these columns, given as letters, and rows."""
    last_letters, n_rows = b"", 0
    for letters, row in cells:
        last_letters, n_rows = max(last_letters, letters, key=lambda text: (len(text), text)), max(n_rows, int(row))
    return n_rows * sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last_letters)))


def _find_sheet(names: list[str], wanted: str) -> str:
    by_number = {str(number): name for number, name in enumerate(names, start=1)}
    known = by_number | {match_key(name): name for name in names}
    if match_key(wanted) not in known:
        raise InputError(f"It has no sheet {quoted(wanted)}. Its sheets are {listed([*map(quoted, names)], 20)}.")
    return known[match_key(wanted)]


def _load_sheet(book: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _first_table(book: calamine.CalamineWorkbook) -> calamine.CalamineSheet:
    """Take the first sheet, passing over hidden ones, and covers and notes that are small beside the data."""
    visible = [
        _load_sheet(book, sheet.name)
        for sheet in book.sheets_metadata
        if sheet.visible == calamine.SheetVisibleEnum.Visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    sizes = [sheet.height * max(sheet.width - 1, 0) for sheet in visible]
    tables = (sheet for sheet, size in zip(visible, sizes, strict=True) if 4 * size >= max(sizes))
    return next(tables, None) or _load_sheet(book, book.sheet_names[0])


def _text_cells(sheet: calamine.CalamineSheet) -> pl.DataFrame:
    """Return the rows from the sheet's first on, so that they keep their numbers. An error cell is empty."""
    if sheet.start is None:
        raise InputError("It is empty.")
    above = [None] * sheet.start[0]
    check_cells(len(above) + sheet.height, sheet.width)
    columns = zip(*sheet.to_python(), strict=True)
    return pl.DataFrame([pl.Series(f"field_{j}", above + _spell(cells), pl.String) for j, cells in enumerate(columns)])


def _spell(cells: Sequence[object]) -> list[str | None]:
    """Write a column's values as text, exactly."""
    types = set(map(type, cells))
    if dt.time in types:  # under the format h:mm, a duration of a day or more arrives as a date
        cells = [_as_duration(cell) if isinstance(cell, dt.date) else cell for cell in cells]
    return [
        repr(cell).removesuffix(".0")
        if type(cell) is float
        else (cell or None)
        if type(cell) is str
        else _spell_one(cell)
        for cell in cells
    ]


def _as_duration(cell: dt.date) -> dt.date | dt.timedelta:
    if cell.month > 1 or cell.year not in _DAY_ZERO:
        return cell
    return dt.datetime.fromisoformat(cell.isoformat()) - _DAY_ZERO[cell.year]


def _spell_one(cell: object) -> str:
    if isinstance(cell, dt.timedelta):
        minutes, seconds = divmod(round(abs(cell).total_seconds(), 3), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return "-" + clock if cell.days < 0 else clock
    if isinstance(cell, dt.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).lower()
