"""Tables to CSV that is safe to open in a spreadsheet, and to Parquet that keeps every value."""

import json
from pathlib import Path

import polars as pl

from somatlas.io.table import named_frame
from somatlas.io.words import FORMULA_START, MISSING

FORMATS = ("csv", "parquet")
# A signed number starts like a formula, but a spreadsheet reads it as the number. So it does a lone sign.
_DIGITS = r"(?:[0-9]{1,3}(?:[.,' \u00a0\u202f][0-9]{3})+|[0-9]+|[.,][0-9]+)(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?"
HARMLESS = rf"^ *[-+](?:\p{{Sc}}?{_DIGITS} ?[%\p{{Sc}}]?)? *$"
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"


def write_frame(frame: pl.DataFrame, target: Path, file_format: str, typed: bool = True) -> None:
    """Write `frame` in one of `FORMATS`. Unless it is `typed`, its text columns may be numbers read from text."""
    try:
        if file_format == "parquet":
            (frame if typed else _with_number_types(frame)).write_parquet(target)
        else:
            csv_cells(frame).write_csv(target)
    except (OSError, pl.exceptions.PolarsError) as error:  # Polars reports a full disk as either
        raise OSError(f"Cannot write into {target.parent}: {str(error).splitlines()[0]}") from error


def csv_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with only what CSV can hold, and an apostrophe before any text that would run as a formula."""
    names = _guarded(pl.Series(frame.columns, dtype=pl.String)).to_list()
    cells = [column if _is_plain(column.dtype) else _guarded(as_text(column)) for column in frame]
    return named_frame(cells, names)


def as_text(column: pl.Series) -> pl.Series:
    """Spell out a column of any type. The result has a name that Polars cannot take for a pattern."""
    column = column.alias("text")
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string("iso")
    if isinstance(column.dtype, pl.Binary):
        return column.bin.encode("hex")
    if column.dtype.is_nested() or column.dtype.is_object():
        cells = [None if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in column.to_list()]
        return pl.Series(column.name, cells, dtype=pl.String)
    return column.cast(pl.String)


def _with_number_types(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn the text columns that hold only plainly written numbers into numbers. Codes like 007 stay text."""
    return named_frame([_as_numbers(as_text(c)) if c.dtype == pl.String else c for c in frame], frame.columns)


def _as_numbers(text: pl.Series) -> pl.Series:
    plain = text.str.contains(_PLAIN_NUMBER)
    if not plain.any() or not text.filter(~plain).str.to_lowercase().is_in(list(MISSING)).all():
        return text
    whole = not text.filter(plain).str.contains("[.eE]").any()
    return text.cast(pl.Int64 if whole else pl.Float64, strict=False)


def _is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Date | pl.Datetime)


def _guarded(text: pl.Series) -> pl.Series:
    suspect = text.str.contains(f"^(?:{FORMULA_START})")
    if not suspect.any():
        return text
    risky = (suspect & ~text.str.contains(HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(risky, text)
