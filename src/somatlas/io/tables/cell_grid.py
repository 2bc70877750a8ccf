"""A grid of text cells, as a text file or a sheet holds it, and what its first rows show of each column."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from somatlas.io.tables.batches import concat_batches
from somatlas.io.tables.limits import check_cells
from somatlas.io.words import MISSING, tidy

HEAD_ROWS = 200
_HEAD_CELLS = 200_000
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d{2,4}\b.*|\d{4}-\d\d(-\d\dT.*)?")
_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥]? ?-?[.,]?\d[\d.,' ]*([eE][-+]?\d+)? ?[-)%$€£¥]?")
_DIGITS = re.compile(r"\d+")

Row = Sequence[str]


class CellGrid(NamedTuple):
    """Consecutive rows of a file, before it is known which of them are data.

    Attributes
    ----------
    cells : polars.DataFrame of shape (n_rows, width)
    filled : ndarray of shape (n_rows, width)
        Whether each cell holds more than spaces.
    lengths : ndarray of shape (n_rows,) or None
        How many cells each line had before the short ones were padded. The rows of a sheet have no length.
    start : int
        The number of rows above these.
    """

    cells: pl.DataFrame
    filled: np.ndarray
    lengths: np.ndarray | None
    start: int = 0

    @classmethod
    def from_cells(cls, cells: pl.DataFrame, lengths: np.ndarray | None = None) -> Self:
        filled = np.empty(cells.shape[::-1], bool)
        for batch, text in concat_batches(cells.get_columns()):
            # Most cells start with a visible ASCII character, which is four times as quick to see.
            visible = ((text >= "!") & (text < "\x7f")).fill_null(False).to_numpy(writable=True)
            if len(others := np.flatnonzero(~visible)):
                visible[others] = text.gather(others).str.contains(r"\S").fill_null(False).to_numpy()
            filled[batch] = visible.reshape(filled[batch].shape)
        return cls(cells, filled.T, lengths)

    def widen(self, width: int) -> Self:
        """Add empty columns on the right, up to `width`."""
        if self.cells.width >= width:
            return self
        check_cells(self.cells.height, width)
        extra = [pl.lit(None, pl.String).alias(f"field_{j}") for j in range(self.cells.width, width)]
        filled = np.pad(self.filled, ((0, 0), (0, len(extra))))
        return self._replace(cells=self.cells.with_columns(extra), filled=filled)

    def tidy_rows(self, indices: np.ndarray) -> list[Row]:
        return [[tidy(cell or "") for cell in row] for row in self.cells[indices].rows()]

    def head(self, first: int) -> "Head":
        """Return the first rows that are not empty, from the index `first` on."""
        indices = first + np.flatnonzero(self.filled[first:].any(axis=1))
        indices = indices[: min(HEAD_ROWS, max(20, _HEAD_CELLS // self.cells.width))]
        rows = self.tidy_rows(indices)
        return Head(rows, indices, _column_kinds(rows))


def merge_short(grids: Iterable[CellGrid], n_top_rows: int) -> Iterator[CellGrid]:
    """Join grids until the first shows the header, which is not below `n_top_rows`, and the last has all footnotes."""
    ready: list[CellGrid] = []
    short: list[CellGrid] = []
    n_filled = n_rows = 0
    for grid in grids:
        short.append(grid._replace(start=n_rows))
        n_filled += int(grid.filled.any(axis=1).sum())
        n_rows += grid.cells.height
        if n_filled >= 2 * HEAD_ROWS and n_rows >= n_top_rows + 2 * HEAD_ROWS:
            yield from ready
            ready, short, n_filled = [_concat(short)], [], 0
    yield _concat(ready + short)


def _concat(grids: list[CellGrid]) -> CellGrid:
    if len(grids) == 1:
        return grids[0]
    width = max(grid.cells.width for grid in grids)
    cells, filled, lengths, starts = zip(*(grid.widen(width) for grid in grids), strict=True)
    return CellGrid(pl.concat(cells, rechunk=True), np.concatenate(filled), np.concatenate(lengths), starts[0])


def kind_of(cell: str) -> str | None:
    """Return "number", "date" or "word", or None for a missing value. It is rough, and serves only to find rows."""
    if cell.lower() in MISSING:
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "word"


def _column_kinds(rows: list[Row]) -> dict[int, str]:
    """Find the columns of numbers and of dates, from rows low enough to be data. A tie goes to the last row."""
    kinds = {}
    for j, cells in enumerate(zip(*rows[max(len(rows) // 2, len(rows) - 20) :], strict=True)):
        common = Counter(filter(None, map(kind_of, reversed(cells)))).most_common(1)
        if common and common[0][0] != "word":
            kinds[j] = common[0][0]
    return kinds


def _digit_pattern(cell: str) -> str:
    return _DIGITS.sub("9", cell)


class Head:
    """A row that may belong to the header, and the evidence of the rows below it.

    Attributes
    ----------
    rows : list of list of str
        The row in question, and then the others.
    indices : ndarray of shape (len(rows),)
        Their indices in the grid.
    kinds : dict
        "number" or "date" for each column that holds such values. These are the typed columns.
    above : list of str or None
        The row above, if that belongs to the header.
    """

    def __init__(self, rows: list[Row], indices: np.ndarray, kinds: dict[int, str], above: Row | None = None) -> None:
        self.rows, self.indices, self.kinds, self.above = rows, indices, kinds, above

    @property
    def row(self) -> Row:
        return self.rows[0]

    def below(self, n_rows: int, in_header: bool = False) -> "Head":
        """Move down by `n_rows`, which may be `in_header`."""
        return Head(self.rows[n_rows:], self.indices[n_rows:], self.kinds, self.rows[n_rows - 1] if in_header else None)

    @cached_property
    def columns(self) -> list[list[str]]:
        """The filled cells below the row, in each column. A repeat of the header is left out."""
        pairs = zip(self.rows, self.rows[1:], strict=False)
        rows = [row for previous, row in pairs if row != self.row or self.above not in (None, previous)]
        return [[row[j] for row in rows if row[j]] for j in range(len(self.row))]

    @cached_property
    def values(self) -> list[int]:
        """The typed columns in which the row has a value of that type."""
        return [j for j, kind in self.kinds.items() if kind_of(self.row[j]) == kind]

    @cached_property
    def misfits(self) -> list[int]:
        """The typed columns in which the row has something else, and no cell below has the like of it."""
        others = (j for j, kind in self.kinds.items() if kind_of(self.row[j]) not in (kind, None))
        return [j for j in others if not self._pattern_recurs(j)]

    @cached_property
    def familiar(self) -> list[int]:
        """The columns of words in which the row's cell recurs below, or is built like most cells there."""
        return [j for j in self._word_columns if self._is_familiar(self.row[j], self.columns[j])]

    @cached_property
    def foreign(self) -> list[int]:
        """The columns of words in which a new word is a surprise, or in which only the row's cell has no digit."""
        found = []
        for j in self._word_columns:
            cell, counts = self.row[j], Counter(self.columns[j])
            # The share of words that were seen once estimates the chance of a new one (Good-Turing).
            is_closed = 6 * sum(count == 1 for count in counts.values()) < counts.total()
            lacks_digit = not _DIGITS.search(cell) and len(counts) > 1 and all(map(_DIGITS.search, counts))
            if cell not in counts and (is_closed or lacks_digit):
                found.append(j)
        return found

    @property
    def _word_columns(self) -> list[int]:
        return [j for j, cell in enumerate(self.row) if j not in self.kinds and kind_of(cell)]

    def _pattern_recurs(self, j: int) -> bool:
        cell = self.row[j]
        if cell[0].isalpha() or not _DIGITS.search(cell):
            return cell in self.columns[j]
        return _digit_pattern(cell) in map(_digit_pattern, self.columns[j])

    @staticmethod
    def _is_familiar(cell: str, column: list[str]) -> bool:
        if cell in column:
            return len(set(column)) > 1  # a tick box has only one word, which may well be its name
        first_word, space, _ = cell.partition(" ")
        has_digit, pattern = bool(_DIGITS.search(cell)), _digit_pattern(cell)

        def is_alike(other: str) -> bool:
            if (has_digit and _digit_pattern(other) == pattern) or ("@" in cell and "@" in other):
                return True
            is_code = has_digit and not space and len(cell) >= 6
            return len(other) == len(cell) and (is_code or (bool(space) and other.startswith(first_word + space)))

        return 2 * sum(map(is_alike, column)) > len(column)
