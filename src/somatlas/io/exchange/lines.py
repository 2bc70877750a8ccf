"""Lines of blank-separated fields, of which the files of SOM_PAK and ESOM consist."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np
import polars as pl

from somatlas.errors import InputError
from somatlas.io.exchange.regular import read_regular_rows
from somatlas.io.tables.decoding import decode, read_bytes, split_lines
from somatlas.io.words import counted, quoted

StrPath = str | os.PathLike[str]
Parsed = TypeVar("Parsed")
_FIELD = r"[^ \t]+"
_SPREADSHEET_ERROR = r"^#(N/A|NV|DIV/0!|[A-Z]{3,}[!?])([ \t]+[-+.\d#]|$)"


class Line(NamedTuple):
    text: str
    number: int

    def error(self, cause: str) -> InputError:
        return InputError(f"Line {self.number} {cause}.")

    def fields(self) -> list[str]:
        return re.findall(_FIELD, self.text)

    def parse_count(self, what: str) -> int:
        """Return the one positive number that the line holds."""
        if len(self.fields()) != 1:
            raise self.error(f"has {counted(len(self.fields()), 'field')} where one number must be")
        return self.parse_integer(self.text, what)

    def parse_integer(self, field: str, what: str, least: int = 1) -> int:
        if not re.fullmatch(r"[0-9]{1,15}", field) or int(field) < least:
            cause = (
                "is too large" if field.isdigit() and len(field) > 15 else f"must be a whole number, {least} or more"
            )
            raise self.error(f"has {quoted(field)} for {what}, which {cause}")
        return int(field)


class Lines:
    """Lines of a file, with their numbers in it."""

    def __init__(self, texts: pl.Series, numbers: np.ndarray) -> None:
        self.texts, self.numbers = texts, numbers

    @classmethod
    def from_text(cls, text: str) -> Self:
        """The lines that are not blank, without the blanks around them."""
        texts = split_lines(text).str.strip_chars()
        (kept,) = np.nonzero((texts != "").to_numpy())
        return cls(texts.gather(kept), kept + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int | np.integer) -> Line:
        return Line(self.texts[int(index)], int(self.numbers[index]))

    def where(self, keep: np.ndarray) -> "Lines":
        return Lines(self.texts.filter(keep), self.numbers[keep])

    def after(self, count: int) -> "Lines":
        return Lines(self.texts[count:], self.numbers[count:])

    def start_with(self, mark: str) -> np.ndarray:
        return self.texts.str.starts_with(mark).to_numpy()

    def is_comment(self) -> np.ndarray:
        """Which lines are comments. One that starts with a spreadsheet's error is a row, and may not be lost."""
        return self.start_with("#") & ~self.texts.str.contains(_SPREADSHEET_ERROR).to_numpy()

    def without_comments(self) -> "Lines":
        return self.where(~self.is_comment())

    def fields(self) -> pl.Series:
        """A list of fields for each line."""
        spaced = self.texts.str.replace_all("\t", " ", literal=True)  # splitting is five times as fast as a pattern
        fields = spaced.str.split(" ")
        return fields.list.filter(pl.element() != "") if spaced.str.contains("  ", literal=True).any() else fields

    def require_count(self, count: int, header: Line, noun: str) -> None:
        """Raise unless there are as many lines as `header` promises."""
        if len(self) > count:
            raise self[count].error(f"is one too many: line {header.number} promises {counted(count, noun)}")
        if len(self) < count:
            raise header.error(f"promises {counted(count, noun)}, but the file ends after {len(self):,}")

    def require_width(self, fields: pl.Series, width: int, reason: Line | str, or_more: bool = False) -> None:
        """Raise unless each line has `width` fields, as a header line or the format itself says.

        Nothing of a size that a header states is made before this has passed.
        """
        lengths = fields.list.len().to_numpy().astype(np.int64)
        wrong = lengths < width if or_more else lengths != width
        if wrong.any():
            n_fields = counted(int(lengths[wrong.argmax()]), "field")
            reason = reason if isinstance(reason, str) else f"line {reason.number} calls for"
            raise self[wrong.argmax()].error(f"has {n_fields}, but {reason} {width:,}")

    def parse_floats(self, fields: pl.Series, width: int, missing: Collection[str] | None) -> np.ndarray:
        """The `width` fields of each line as a matrix. `missing` lists the codes beside NaN; None allows no NaN."""
        cells = fields.explode(empty_as_null=False)
        parsed = cells.cast(pl.Float64, strict=False)
        values = parsed.to_numpy(writable=True)
        wrong = ~np.isfinite(values)
        if missing is not None:
            is_missing = (parsed.is_nan().fill_null(False) | cells.is_in(list(missing))).to_numpy()
            values[is_missing] = np.nan
            wrong &= ~is_missing
        if wrong.any():
            cell = cells[int(wrong.argmax())]
            has_comma = re.fullmatch(r"[-+.\d]+,[-+.,\dEe]+", cell)
            hint = ". Write numbers with a decimal point and no commas" if has_comma else ""
            raise self[wrong.argmax() // width].error(f"has {quoted(cell)} where a finite number must be{hint}")
        return values.reshape(len(self), width)

    def parse_integers(self, cells: pl.Series, what: str) -> np.ndarray:
        """One field of each line as integers. Some programs write them as 3.0 or 3.000000e+00."""
        floats = cells.cast(pl.Float64, strict=False)
        is_whole_float = ((floats == floats.round()) & (floats.abs() < 2**53)).fill_null(False)
        whole = cells.cast(pl.Int64, strict=False)
        whole = floats.cast(pl.Int64, strict=False).zip_with(is_whole_float, whole)
        if whole.has_nulls():
            row = whole.is_null().arg_max() or 0
            raise self[row].error(f"has {quoted(cells[row])} for its {what}, which must be a whole number")
        return whole.to_numpy(writable=True)


def parse_file(
    parse: Callable[[Lines], Parsed],
    path: StrPath,
    encoding: str | None,
    parse_regular: Callable[[Lines, np.ndarray], Parsed | None] | None = None,
) -> Parsed:
    """Parse a file, and name it in any complaint.

    If its rows are regular, `parse_regular` is tried first, with the lines up to the first row and all the values.
    """
    try:
        text, _ = decode(read_bytes(Path(path)), encoding)
        if parse_regular and (regular := read_regular_rows(text)):
            start, values = regular
            if (parsed := parse_regular(Lines.from_text(start), values)) is not None:
                return parsed
        return parse(Lines.from_text(text))
    except InputError as error:
        raise InputError(f"Cannot read {path}. ", error.message) from error
