"""Tables to CSV that is safe to open in a spreadsheet, and to Parquet that keeps every value."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from somatlas.io.tables.batches import concat_batches, split
from somatlas.io.tables.table import make_frame
from somatlas.io.words import FORMULA_START, MISSING

FORMATS = ("csv", "parquet")
# A signed number starts like a formula, but a spreadsheet reads it as the number. So it does a lone sign.
_DIGITS = r"(?:[0-9]{1,3}(?:[.,' \u00a0\u202f][0-9]{3})+|[0-9]+|[.,][0-9]+)(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?"
HARMLESS = rf"^ *[-+](?:\p{{Sc}}?{_DIGITS} ?[%\p{{Sc}}]?)? *$"
_NUMBER_TYPES = None, pl.Int64, pl.Float64, None  # for only missing values, whole numbers, any numbers, and words
_GROUP_CELLS, _MIN_GROUP_ROWS = 2**20, 2**11
_BLOCK_ROWS, _MOVED_BYTES = 100_000, 2**24
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"


def write_frame(frame: pl.DataFrame, target: Path, file_format: str, typed: bool = True) -> None:
    """Write `frame` in one of `FORMATS`. Unless it is `typed`, its text columns may be numbers read from text."""
    if file_format == "csv":
        write_csv(encode_csv(frame), target)
        return
    with _convert_polars_errors():
        restore_types(frame, typed).write_parquet(target)


def restore_types(frame: pl.DataFrame, typed: bool) -> pl.DataFrame:
    """Return `frame` with numbers as numbers, unless it is `typed` already."""
    return frame if typed else with_types(frame, rank_number_types(frame))


def encode_csv(frame: pl.DataFrame, header: bool = True) -> Iterator[bytes]:
    """Yield a frame as UTF-8 CSV, in blocks of whole lines."""
    cells = make_csv_cells(frame)
    for start in range(0, max(1, cells.height), _BLOCK_ROWS):
        content = io.BytesIO()
        cells.slice(start, _BLOCK_ROWS).write_csv(content, include_header=header and not start)
        yield content.getvalue()


def write_csv(blocks: Iterable[bytes], target: Path) -> None:
    """Write a CSV file as its blocks are made, with a byte-order mark if Excel needs one to open it right.

    Without the mark, Excel reads accents in the system's code page, and takes a file that starts with ID for SYLK.
    Plain ASCII gets none, since some programs would make it part of the first column's name.
    """
    has_mark = False
    with target.open("w+b") as file:
        for block in blocks:
            if not has_mark and (not block.isascii() or (not file.tell() and block.startswith(b"ID"))):
                _prepend(file, codecs.BOM_UTF8)
                has_mark = True
            file.write(block)


def _prepend(file: BinaryIO, prefix: bytes) -> None:
    """Move what has been written back to make room for `prefix`, and go on at the end."""
    for start in reversed(range(0, file.tell(), _MOVED_BYTES)):
        file.seek(start)
        content = file.read(_MOVED_BYTES)
        file.seek(start + len(prefix))
        file.write(content)
    file.seek(0)
    file.write(prefix)
    file.seek(0, os.SEEK_END)


def write_parquet(frames: Iterator[pl.DataFrame], target: Path) -> None:
    """Write frames with the same columns as one table, as they are made."""
    first, faults = next(frames), []
    n_rows = max(_MIN_GROUP_ROWS, _GROUP_CELLS // first.width)  # a few groups wait in memory

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([first], frames)
        except Exception as error:  # Polars would report it as one of its own
            faults.append(error)

    with _convert_polars_errors():
        register_io_source(source, schema=first.schema).sink_parquet(target, row_group_size=n_rows)
    if faults:
        raise faults[0]


@contextmanager
def _convert_polars_errors() -> Iterator[None]:
    """Polars reports a full disk as either kind of error, with the system's number only in its text."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        number = re.search(r"os error (\d+)", str(error))
        if number and os.name == "posix":
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        raise OSError(None, str(error).splitlines()[0]) from error


def make_csv_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with only what CSV can hold, and an apostrophe before any text that would run as a formula."""
    names = _guard_formulas(pl.Series(frame.columns, dtype=pl.String)).to_list()
    columns = frame.get_columns()
    texts = [j for j, dtype in enumerate(frame.dtypes) if not _is_plain(dtype)]
    for batch, cells in concat_batches([as_text(columns[j]) for j in texts]):
        for j, column in zip(texts[batch], split(_guard_formulas(cells), len(texts[batch])), strict=True):
            columns[j] = column
    return make_frame(columns, names)


def as_text(column: pl.Series) -> pl.Series:
    """Spell out a column of any type. The result has a name that Polars cannot take for a pattern."""
    column = column.alias("text")
    if isinstance(dtype := column.dtype, pl.String):
        return column
    if isinstance(dtype, pl.Duration):
        return column.dt.to_string("iso")
    if isinstance(dtype, pl.Binary):
        return column.bin.encode("hex")
    if dtype.is_nested() or dtype.is_object():
        cells = [None if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in column.to_list()]
        return pl.Series(column.name, cells, dtype=pl.String)
    return column.cast(pl.String)


def rank_number_types(frame: pl.DataFrame) -> list[int]:
    """Rank what each column's text needs, as in `_NUMBER_TYPES`. A table needs the highest rank of its pieces."""
    columns, ranks = frame.get_columns(), np.zeros(frame.width, int)
    texts = [j for j, dtype in enumerate(frame.dtypes) if dtype == pl.String]
    for batch, cells in concat_batches([columns[j] for j in texts]):
        ranks[texts[batch]] = _rank_cells(cells).reshape(len(texts[batch]), frame.height).max(axis=1, initial=0)
    return ranks.tolist()


def with_types(frame: pl.DataFrame, ranks: Iterable[int]) -> pl.DataFrame:
    """Turn the text columns that hold only plainly written numbers into numbers. Codes like 007 stay text."""
    columns = frame.get_columns()
    for j, rank in enumerate(ranks):
        if kind := _NUMBER_TYPES[rank]:
            columns[j] = as_text(columns[j]).cast(kind, strict=False)
    return make_frame(columns, frame.columns)


def _rank_cells(text: pl.Series) -> np.ndarray:
    cells = pl.first()
    plain = cells.str.contains(_PLAIN_NUMBER)
    ranks = text.to_frame().select((plain.cast(pl.Int8) * (1 + cells.str.contains("[.eE]"))).fill_null(0)).to_series()
    others = ((ranks == 0) & text.is_not_null()).arg_true()
    words = others.filter(~text.gather(others).str.to_lowercase().is_in(list(MISSING)))
    return ranks.scatter(words, 3).to_numpy()


def _is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Date | pl.Datetime)


def _guard_formulas(text: pl.Series) -> pl.Series:
    # Each test sees only the cells that the one before has left, and the quickest comes first.
    rows = (~text.cast(pl.Float64, strict=False).is_finite().fill_null(False)).arg_true()
    rows = rows.filter(text.gather(rows).str.contains(f"^(?:{FORMULA_START})"))
    rows = rows.filter(~text.gather(rows).str.contains(HARMLESS))
    return text.clone().scatter(rows, "'" + text.gather(rows)) if len(rows) else text
