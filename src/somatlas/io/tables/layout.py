"""Where the table lies in a grid of text cells: below titles and units, above totals and footnotes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from somatlas.io.tables.batches import end_to_end
from somatlas.io.tables.table import Table, named_frame
from somatlas.io.words import (
    MISSING,
    Listing,
    counted,
    distinct_names,
    listed,
    match_key,
    name_key,
    name_keys,
    quoted,
    tidy,
)

HEAD_ROWS = 200
_HEAD_CELLS = 200_000
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d{2,4}\b.*|\d{4}-\d\d")
_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥]? ?-?[.,]?\d[\d.,' ]*([eE][-+]?\d+)? ?[-)%$€£¥]?")
_TOTAL = re.compile(r"((grand |sub)?totals?|totaal|totale|sum|summe|gesamt|итого|合計|合计|average|mean):?")
_UNIT_FILLER = re.compile(r"|-+|units?:?|[(\[].*[)\]]")
_REPEATED = "the header again"

Row = Sequence[str]


class Cells(NamedTuple):
    """Rows of text cells, below `start` others.

    `filled` marks the cells that hold more than spaces, and `lengths` has the number of cells that each row had before
    the short ones were padded.
    """

    grid: pl.DataFrame
    filled: np.ndarray
    lengths: np.ndarray | None
    start: int = 0

    @classmethod
    def of(cls, grid: pl.DataFrame, lengths: np.ndarray | None) -> Self:
        filled = np.empty(grid.shape[::-1], bool)
        for batch, cells in end_to_end(grid.get_columns()):
            # Most cells start with a visible ASCII character, which is four times as quick to see.
            plain = ((cells >= "!") & (cells < "\x7f")).fill_null(False).to_numpy(writable=True)
            if len(others := np.flatnonzero(~plain)):
                plain[others] = cells.gather(others).str.contains(r"\S").fill_null(False).to_numpy()
            filled[batch] = plain.reshape(filled[batch].shape)
        return cls(grid, filled.T, lengths)


def find_table(
    grid: pl.DataFrame, header_row: int | None = None, lengths: np.ndarray | None = None, prose: Sequence[str] = ()
) -> Table:
    """Name the columns of `grid` and keep its data rows, with a note on everything that is skipped.

    `header_row` counts from 1, and 0 says that there is none. The columns named in `prose` hold documents, which may be
    empty and may look like anything.
    """
    cells = Cells.of(grid, lengths)
    layout = Layout(cells, header_row, prose)
    body, notes = layout.body(cells, last=True)
    names, renamed = layout.names()
    columns = rows_of(grid, body).get_columns()
    frame = named_frame([columns[j] for j in names], names.values())
    return Table(frame, body + 1, typed=False, notes=[*layout.notes, *notes, *renamed])


def rows_of(grid: pl.DataFrame, body: np.ndarray) -> pl.DataFrame:
    """Return the rows at these rising indices, without a copy if none is skipped between them."""
    return grid.slice(int(body[0]), len(body)) if len(body) and body[-1] - body[0] < len(body) else grid[body]


class Layout:
    """The header, as the `top` rows of a file show it. It then finds the data in those, and in the rows below."""

    def __init__(self, top: Cells, header_row: int | None = None, prose: Sequence[str] = ()) -> None:
        grid, rows = top.grid, np.flatnonzero(top.filled.any(axis=1))
        if not len(rows):
            raise ValueError("It is empty.")
        numbers = rows[: min(HEAD_ROWS, max(20, _HEAD_CELLS // grid.width))]
        head = _tidy_rows(grid, numbers)
        self._kinds, self._keys = _column_kinds(head), name_keys(prose)
        if header_row is None and self._keys:
            naming = [i for i, row in enumerate(head) if self._keys & {*map(name_key, row)}]
            header_row = int(numbers[max(naming[:2], key=lambda i: sum(map(bool, head[i])))]) + 1 if naming else None
        at, named = _find_header(head, numbers, self._kinds) if header_row is None else _given_header(rows, header_row)
        self.notes = []
        if at:
            self.notes.append(f"Skipped {counted(at, 'row')} above the table, which starts in row {rows[at] + 1}.")
        if not named and header_row is None:
            self.notes.append(
                f"Row {rows[at] + 1} looks like data, so the columns are called column_1, column_2 and so on. "
                f"If it holds their names, pass --header-row {rows[at] + 1}."
            )
        self._header = _tidy_rows(grid, rows[at : at + 1])[0] if named else [""] * grid.width
        self._first, self._named, self.width = int(rows[at]), named, grid.width
        self._length = grid.width if top.lengths is None else int(top.lengths[self._first])
        self._last_name = np.flatnonzero(top.filled[self._first])[-1]
        self._used = np.array([bool(name) for name in self._header])
        below = top.filled[rows[at + named :][:HEAD_ROWS]].sum(axis=1)
        self._may_have_footnotes = bool(len(below) and np.median(below) >= 2)
        self._n_rows = 0

    def body(
        self, cells: Cells, last: bool, stands_above: Callable[[int, str], bool] = lambda column, cell: False
    ) -> tuple[np.ndarray, list[str]]:
        """Return the indices of the data rows among the file's next `cells`, and notes on the others.

        `stands_above` says whether a cell is found in a column of the data before them.
        """
        (grid, filled, lengths, start), keys = cells, self._keys
        begin, has_cells = 0 if start else self._first, np.asarray(filled.any(axis=1))
        rows = np.flatnonzero(has_cells[begin:]) + begin
        body = rows if start else rows[self._named :]
        # Blank lines at the very end are not worth a word, but rows of bare separators are.
        end = rows[-1] if lengths is None else np.flatnonzero(lengths > 1).max(initial=rows[-1])
        end = grid.height - 1 if not last or (keys and grid.width == 1) else end
        empty = np.flatnonzero(~has_cells[begin : end + 1]) + begin
        # Among several columns, a blank line is no record.
        kept = (
            empty[: len(empty) * bool(keys)]
            if lengths is None or grid.width == 1 or not keys
            else empty[lengths[empty] > 1]
        )
        notes = _row_note("Skipped {}: empty.", np.setdiff1d(empty, kept, assume_unique=True) + start)
        texts = filled[:, [j for j, name in enumerate(self._header) if keys and name_key(name) in keys]]
        for reason, skipped in self._rows_without_data(cells, body, last, stands_above).items():
            if len(skipped := skipped if reason == _REPEATED else skipped[~texts[skipped].any(axis=1)]):
                body = np.setdiff1d(body, skipped, assume_unique=True)
                notes += _row_note(f"Skipped {{}}: {reason}.", skipped + start)
        body = np.union1d(body, kept) if len(kept) else body
        self._n_rows += len(body)
        if last and not self._n_rows:
            raise ValueError("It has a header but no rows of data.")
        if lengths is not None:
            notes += self._check_lengths(lengths, filled, body, start)
        if len(unused := np.flatnonzero(~self._used)):
            self._used[unused] = filled[:, unused][body].any(axis=0)
        return body, notes

    def names(self) -> tuple[dict[int, str], list[str]]:
        """Name the columns that have a heading or have held data, by their places, with a note if any is renamed."""
        used, stem = np.flatnonzero(self._used).tolist(), "unnamed" if self._named else "column"
        wanted = [self._header[j] or f"{stem}_{number}" for number, j in enumerate(used, start=1)]
        names = distinct_names(wanted)
        renamed = [quoted(name) for name, old in zip(names, wanted, strict=True) if name != old]
        notes = [f"Some columns share a name. The later ones are called {listed(renamed)}."] * bool(renamed)
        return dict(zip(used, names, strict=True)), notes

    def _rows_without_data(
        self, cells: Cells, body: np.ndarray, last: bool, stands_above: Callable[[int, str], bool]
    ) -> dict[str, np.ndarray]:
        """Find the rows of `body` that describe the table instead of belonging to it, under the reason for each."""
        if len(body) < 2:
            return {}
        grid, filled, header, kinds = cells.grid, cells.filled, self._header, self._kinds
        has_units = not cells.start and any(header) and _are_units(_tidy_rows(grid, body[:2]), kinds)

        end = len(body) - (_count_footnotes(grid, filled, body) if last and self._may_have_footnotes else 0)
        totals = []
        for row in body[max(1, end - 3) : end * last][::-1]:
            j = int(filled[row].argmax())
            label = grid.item(int(row), j)
            if not kinds or not _TOTAL.fullmatch(match_key(label)):
                break
            if (grid.to_series(j).gather(body) == label).sum() > 1 or stands_above(j, label):
                break
            totals.append(row)

        repeats = body if sum(map(bool, header)) > 1 else body[:0]
        for j, name in enumerate(header):
            if name and len(repeats):
                same = grid.to_series(j).gather(repeats).str.strip_chars() == name
                repeats = repeats[same.fill_null(False).to_numpy()]
        return {
            "units below the header": body[: int(has_units)],
            _REPEATED: repeats,
            "totals": np.array(totals[::-1], dtype=int),
            "notes below the table": body[end:],
        }

    def _check_lengths(self, lengths: np.ndarray, filled: np.ndarray, body: np.ndarray, start: int) -> list[str]:
        """Refuse a row with cells beyond the header's, since all may be shifted. Point out rows that stop short."""
        if len(long := body[filled[body, self._length :].any(axis=1)]):
            raise ValueError(
                f"Row {start + long[0] + 1} has {lengths[long[0]]} cells, and row {self._first + 1}, where the table "
                f"starts, has {self._length}. Put quotes around a cell that holds the separator, or pass --separator "
                "or --header-row."
            )
        short = body[lengths[body] <= self._last_name]
        return _row_note("Too few cells in {}. The last ones count as gaps.", short + start)


def _tidy_rows(grid: pl.DataFrame, rows: np.ndarray) -> list[Row]:
    return [[tidy(cell or "") for cell in row] for row in grid[rows].rows()]


def _row_note(template: str, rows: np.ndarray) -> list[str]:
    def wording(numbers: str, total: int) -> str:
        return template.format(f"row{'s' * (total != 1)} {numbers}")

    return [Listing.of(wording, [str(row + 1) for row in rows[:5]], len(rows), most=5)] if len(rows) else []


def _kind(cell: str) -> str | None:
    if cell.lower() in MISSING:
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "word"


def _column_kinds(head: list[Row]) -> dict[int, str]:
    """Find the columns of numbers and of dates, from rows low enough to be data."""
    kinds = {}
    for j, cells in enumerate(zip(*head[max(len(head) // 2, len(head) - 20) :], strict=True)):
        common = Counter(filter(None, map(_kind, cells))).most_common(1)
        if common and common[0][0] != "word":
            kinds[j] = common[0][0]
    return kinds


def _breaks_kinds(row: Row, kinds: dict[int, str]) -> list[bool]:
    """For each cell of `row` that stands in a column of numbers or dates, whether it is something else."""
    return [found != kind for j, kind in kinds.items() if (found := _kind(row[j]))]


def _given_header(rows: np.ndarray, header_row: int) -> tuple[int, bool]:
    if header_row and header_row - 1 not in rows:
        raise ValueError(f"--header-row {header_row} names a row that is empty or lies outside the table.")
    return int(np.searchsorted(rows, header_row - 1)), header_row > 0


def _find_header(head: list[Row], numbers: np.ndarray, kinds: dict[int, str]) -> tuple[int, bool]:
    """Return the index in `head` of the table's first row, and whether that row holds names."""
    used = [j for j, cells in enumerate(zip(*head[len(head) // 2 :], strict=True)) if any(cells)]
    width = len(used)
    wide = [i for i, row in enumerate(head) if 2 * sum(map(bool, row)) > width] or [0]
    best = wide[0]
    for i in range(best + 1, len(head) - 1):
        apart = numbers[i] > numbers[i - 1] + 1
        wordy = 2 * sum(_breaks_kinds(head[i], kinds)) > len(kinds)
        gain = _count_names(head[i], used) - _count_names(head[best], used)
        remark = head[best][0].startswith("#") or not _is_all_words(head[best])
        # A fuller row of words lower down is the header, and what came before was a title or names of groups.
        if (wordy and gain + apart + (remark and _is_all_words(head[i])) > 0) or (not kinds and gain + apart > 1):
            best = i
        elif sum(map(bool, head[i])) >= width and not head[i][0].startswith("#"):
            break
    return best, _holds_names(head[best], head[best + 1 :], kinds)


def _is_all_words(row: Row) -> bool:
    return all(_kind(cell) in ("word", None) for cell in row)


def _count_names(row: Row, used: list[int]) -> int:
    """The first column counts even without a name, since pandas and R leave that of their index empty."""
    return len({row[j] for j in used[1:]} - {""}) + 1


def _holds_names(row: Row, below: list[Row], kinds: dict[int, str]) -> bool:
    if not below or any(_breaks_kinds(row, kinds)):
        return True
    recurs = [any(other[j] == cell for other in below) for j, cell in enumerate(row) if cell and j not in kinds]
    if not kinds:
        return 2 * sum(recurs) <= len(recurs)
    # Numbers can be names: years, wavelengths, or the 0, 1, 2 of pandas.
    try:
        values = [float(row[j].replace(",", ".")) for j in kinds if row[j]]
    except ValueError:
        return False
    steps = {round(b - a, 6) for a, b in pairwise(values)}
    if not steps or any(recurs) or min(steps) * max(steps) <= 0:
        return False
    years = all(1800 <= value <= 2100 and value.is_integer() for value in values)
    return years or len(values) >= 10 or (steps == {1} and (values[0] == 0 or (bool(recurs) and len(values) > 2)))


def _are_units(rows: list[Row], kinds: dict[int, str]) -> bool:
    """Whether the first of two rows gives the units of the second."""
    first, second = rows
    odd = _breaks_kinds(first, kinds)
    fillers = all(_UNIT_FILLER.fullmatch(cell.lower()) for j, cell in enumerate(first) if j not in kinds)
    return bool(odd) and all(odd) and fillers and not any(_breaks_kinds(second, kinds))


def _count_footnotes(grid: pl.DataFrame, filled: np.ndarray, body: np.ndarray) -> int:
    """Count the last rows that hold one piece of text each, and are set apart by an empty row or marked as remarks."""
    count = 0
    for back in range(1, min(20, len(body) - 1)):
        row = int(body[-back])
        text = grid.item(row, int(filled[row].argmax()))
        if filled[row].sum() > 1 or _kind(text.strip()) != "word":
            break
        if body[-back - 1] < row - 1 or text.lower().startswith(("#", "*", "```", "source:", "note:", "notes:")):
            count = back
    return count
