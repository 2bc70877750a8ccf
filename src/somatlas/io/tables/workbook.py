"""A spreadsheet's sheet to a grid of text cells."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable
from itertools import chain

import fastexcel
import polars as pl

from somatlas._limits import require_memory
from somatlas.io.tables.batches import end_to_end, split
from somatlas.io.tables.limits import check_cells, check_unpacked
from somatlas.io.tables.table import named_frame
from somatlas.io.words import listed, match_key, quoted

_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')


def read_sheet(content: bytes, wanted: str | None) -> tuple[pl.DataFrame, list[str]]:
    """Return the grid of the sheet `wanted` (a name, or a number from 1), and notes on the choice of sheet."""
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                _check_size(archive)
        book = fastexcel.read_excel(content)
        name = _first_table(book) if wanted is None else _named_sheet(book.sheet_names, wanted)
        grid = _text_cells(book, name)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"It is damaged, locked with a password, or not a workbook ({cause}).") from error
    others = [quoted(other) for other in book.sheet_names if other != name]
    if wanted is None and others:
        return grid, [f"Read the sheet {quoted(name)}. --sheet chooses another: {listed(others)}."]
    return grid, []


def _check_size(archive: zipfile.ZipFile) -> None:
    """fastexcel lays out every cell up to the farthest, and ends the process if that does not fit."""
    check_unpacked(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as sheet:
                stated = _STATED_CORNER.findall(sheet.read(4096))
            if _area(stated) > 10**8:  # formatting alone can stretch the stated corner, so look at the cells
                area = _area(match.groups() for match in _FILLED_CELL.finditer(archive.read(name)))
                require_memory(32 * area, f"A sheet of {area:,} cells", "Delete any stray cell far from the table.")


def _area(cells: Iterable[tuple[bytes, ...]]) -> int:
    """Count the cells from A1 to the last of these columns, given as letters, and rows."""
    last_letters, n_rows = b"", 0
    for letters, row in cells:
        last_letters, n_rows = max(last_letters, letters, key=lambda text: (len(text), text)), max(n_rows, int(row))
    return n_rows * sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last_letters)))


def _named_sheet(names: list[str], wanted: str) -> str:
    by_number = {str(number): name for number, name in enumerate(names, start=1)}
    known = by_number | {match_key(name): name for name in names}
    if match_key(wanted) not in known:
        raise ValueError(f"It has no sheet {quoted(wanted)}. Its sheets are {listed([*map(quoted, names)], 20)}.")
    return known[match_key(wanted)]


def _first_table(book: fastexcel.ExcelReader) -> str:
    """Take the first sheet, passing over hidden ones, and covers and notes that are small beside the data."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
    sizes = {sheet.name: sheet.height * max(sheet.width - 1, 0) for sheet in sheets if sheet.visible == "visible"}
    return next((name for name, size in sizes.items() if 4 * size >= max(sizes.values())), book.sheet_names[0])


def _text_cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    check_cells(sheet.height, sheet.width)
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    pairs = zip(end_to_end(sheet.to_polars().get_columns()), end_to_end(numbers.get_columns()), strict=True)
    columns = [split(_exact(text, values), batch.stop - batch.start) for (batch, text), (_, values) in pairs]
    return named_frame([*chain(*columns)])


def _exact(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, fastexcel rounds a number to nine decimals, which makes 1e-12 a zero, and gives every date a time."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    exact = numbers.cast(pl.String).zip_with(rounded, text)
    return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace(r"^1899-12-3[01] (\d\d:)", "$1")
