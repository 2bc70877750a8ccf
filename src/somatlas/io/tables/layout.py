"""Applying a header to the rest of a grid: the data rows are kept, and repeats, totals and footnotes are skipped."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.errors import InputError, Parameter
from somatlas.io.tables.cell_grid import HEAD_ROWS, CellGrid, kind_of, merge_short
from somatlas.io.tables.header import Header, checksum, infer_header
from somatlas.io.tables.pieces import Buffering, Piece, Rows, TableFile
from somatlas.io.tables.schema import Layout, ReadOptions
from somatlas.io.tables.table import Table, make_frame
from somatlas.io.words import Listing, distinct_names, listed, match_key, merged, name_key, name_keys, quoted

_TOTAL = re.compile(r"((grand |sub)?totals?|totaal|totale|sum|summe|gesamt|итого|合計|合计|average|mean):?")
_STATISTIC = re.compile(r"median|min(imum)?|max(imum)?|count|n|s\.?d\.?|sem?|cv|st(d|andard)?\.? ?(dev(iation)?\.?)?")
_MOST_TOTALS = 8
_REMARK = re.compile(r"(?is)(?:[#*]|```|source:|notes?:).*|\(\d+ rows?(?: affected)?\)")


def count_top_rows(options: ReadOptions) -> int:
    """Return how many rows the options say may stand above the data."""
    stored = options.get("layout") or Layout()
    return max(options.get("header_row") or 0, options.get("skip_rows") or 0, stored.skip_rows + stored.header_rows)


def read_grids(
    grids: Iterable[CellGrid],
    options: ReadOptions,
    text_columns: Sequence[str],
    buffering: Buffering,
    is_split_safely: bool = True,
) -> TableFile:
    """Infer the header from the first of a file's `grids`, and apply it to them all. See `infer_header`."""
    grids = merge_short(grids, count_top_rows(options))
    grid = next(grids)
    header = infer_header(grid, options, text_columns, is_split_safely)
    header_checksum = checksum(grid, header.end)
    body, no_rows = _Body(header, grid, text_columns), grid.widen(len(header.names)).cells.clear()

    def all_but_the_last() -> Iterator[Rows]:
        nonlocal grid
        for following in grids:
            yield body.select_rows(grid, is_last=False)
            grid = following

    body.pieces += buffering.map(buffering.keep, all_but_the_last())
    body.pieces.append(buffering.keep(body.select_rows(grid, is_last=True)))
    if not any(piece.height for piece in body.pieces):
        raise InputError("It has a header but no rows of data.")

    names, notes = _name_columns(header, body.is_used, options.get("layout") or Layout())

    def name_cells(cells: pl.DataFrame) -> pl.DataFrame:
        columns = cells.get_columns()
        return make_frame([columns[j] for j in names], names.values())

    heading = Table(
        name_cells(no_rows),
        typed=False,
        notes=[*header.notes, *body.notes, *notes],
        set_aside={names[j]: reason for j, reason in header.set_aside.items() if j in names},
        declared={names[j]: info for j, info in header.declared.items() if j in names},
        layout=Layout(tuple(names.values()), header.first, header.end - header.first, header_checksum),
    )

    return TableFile.from_pieces(heading, body.pieces, name_cells)


def _name_columns(header: Header, is_used: np.ndarray, stored: Layout) -> tuple[dict[int, str], list[str]]:
    """Name the columns that have a name or data, or that a model knows, by index. Add a note if any is renamed."""
    stem, known = "unnamed" if header.rows else "column", set(stored.names)
    wanted = {j: name or f"{stem}_{j + 1}" for j, name in enumerate(header.names)}
    wanted = {j: name for j, name in wanted.items() if is_used[j] or name in known}
    names = dict(zip(wanted, distinct_names(wanted.values()), strict=True))
    renamed = [quoted(name) for j, name in names.items() if name != wanted[j]]
    return names, [f"Some columns share a name. The later ones are called {listed(renamed)}."] if renamed else []


class _Body:
    """Finds the data in each of a file's grids in turn, and gathers the pieces, the notes and the columns in use."""

    def __init__(self, header: Header, top: CellGrid, text_columns: Sequence[str]) -> None:
        self.header = header
        self.pieces: list[Piece] = []
        self.notes: list[str] = []
        self.last_labels = pl.Series([None, None], dtype=pl.String)  # the first cells of the last two rows so far
        self.is_used = np.array([bool(name) for name in header.names])
        keys = name_keys(text_columns)
        self._holds_documents = bool(keys)
        self._text_columns = [j for j, name in enumerate(header.names) if keys and name_key(name) in keys]
        self._n_expected = np.flatnonzero(self.is_used if header.rows else top.filled[header.first])[-1] + 1
        n_filled = top.filled[header.end :][:HEAD_ROWS].sum(axis=1)
        self.is_wide = bool(n_filled.any() and np.median(n_filled[n_filled > 0]) >= 2)

    def select_rows(self, grid: CellGrid, is_last: bool) -> Rows:
        """Return the data in the file's next `grid`."""
        width = len(self.header.names)
        grid = grid.widen(width)
        begin = 0 if grid.start else self.header.end
        is_filled = grid.filled[begin:].any(axis=1)
        rows = begin + np.flatnonzero(is_filled)
        empty_documents = self._skip_empty(grid, begin + np.flatnonzero(~is_filled), rows, is_last)
        for rule in ROW_RULES:
            if len(rows) > 1 and (is_last or not rule.only_at_end) and len(skipped := rule.find(self, grid, rows)):
                if rule.only_at_end:  # a document may look like anything
                    skipped = skipped[~grid.filled[skipped][:, self._text_columns].any(axis=1)]
                rows = np.setdiff1d(rows, skipped, assume_unique=True)
                self._note_rows(f"Skipped {{}}: {rule.name}.", grid.start + skipped)
        if len(empty_documents):
            rows = np.union1d(rows, empty_documents)
        self._check_lengths(grid, rows)
        if len(unused := np.flatnonzero(~self.is_used)):
            self.is_used[unused] = grid.filled[:, unused][rows].any(axis=0)
        cells = grid.cells if grid.cells.width == width else grid.cells[:, :width]
        is_contiguous = len(rows) and rows[-1] - rows[0] < len(rows)
        return cells.slice(int(rows[0]), len(rows)) if is_contiguous else cells[rows], grid.start + rows + 1

    def _skip_empty(self, grid: CellGrid, empty: np.ndarray, filled: np.ndarray, is_last: bool) -> np.ndarray:
        """Note the `empty` rows that are skipped, and return those that stay as empty documents."""
        if self._holds_documents and grid.cells.width == 1:
            return empty
        has_separators = np.zeros(len(empty), bool) if grid.lengths is None else grid.lengths[empty] > 1
        # Blank lines at the very end are not worth a note, but rows of bare separators are.
        end = max(filled.max(initial=-1), empty[has_separators].max(initial=-1)) if is_last else grid.cells.height
        is_document = (has_separators | (grid.lengths is None)) & self._holds_documents
        self._note_rows("Skipped {}: empty.", grid.start + empty[(empty <= end) & ~is_document])
        return empty[(empty <= end) & is_document]

    def _check_lengths(self, grid: CellGrid, rows: np.ndarray) -> None:
        """Refuse a row with cells beyond the header's, since all may be shifted. Point out rows that stop short."""
        if grid.lengths is None:
            return
        if len(long := rows[grid.filled[rows, self.header.length :].any(axis=1)]):
            raise InputError(
                f"Row {grid.start + long[0] + 1} has {grid.lengths[long[0]]} cells, and row {self.header.first + 1}, "
                f"where the table starts, has {self.header.length}. Put quotes around a cell that holds the "
                "separator, or pass ",
                *(Parameter("separator"), ", ", Parameter("header_row"), " or ", Parameter("skip_rows"), "."),
            )
        short = rows[grid.lengths[rows] < self._n_expected]
        self._note_rows("Too few cells in {}. The last ones count as missing.", grid.start + short)

    def _note_rows(self, template: str, rows: np.ndarray) -> None:
        def wording(numbers: str, total: int) -> str:
            return template.format(f"row{'s' * (total != 1)} {numbers}")

        if len(rows):
            note = Listing.of(wording, [str(row + 1) for row in rows[:5]], len(rows), most=5)
            self.notes = merged([*self.notes, note])


def _find_repeated_headers(body: _Body, grid: CellGrid, rows: np.ndarray) -> np.ndarray:
    """Find the header's rows where files were joined end to end. Those below the names must follow them directly."""
    if not body.header.rows or sum(map(bool, body.header.rows[0])) < 2:
        return rows[:0]
    names, *subheaders = body.header.rows
    repeats = rows
    for j, name in enumerate(names):
        if name and len(repeats):
            is_same = grid.cells.to_series(j).gather(repeats).str.strip_chars('\ufeff" \t') == name
            repeats = repeats[is_same.fill_null(False).to_numpy()]
    skipped = repeats
    for subheader in subheaders:
        below = np.intersect1d(rows, repeats + 1)
        repeats = below[[row[: len(subheader)] == subheader for row in grid.tidy_rows(below)]] if len(below) else below
        skipped = np.union1d(skipped, repeats)
    return skipped


def _first_cell(grid: CellGrid, row: int) -> tuple[int, str]:
    column = int(grid.filled[row].argmax())
    return column, grid.cells.item(int(row), column)


def _find_footnotes(body: _Body, grid: CellGrid, rows: np.ndarray) -> np.ndarray:
    """Find the last rows that hold one piece of text each, and follow an empty row or are marked as remarks."""
    count = 0
    for back in range(1, min(20, len(rows) - 1) * body.is_wide):
        row = rows[-back]
        _, text = _first_cell(grid, row)
        if grid.filled[row].sum() > 1 or kind_of(text.strip()) != "word":
            break
        if not grid.filled[row - 1].any() or _REMARK.fullmatch(text):
            count = back
    return rows[len(rows) - count :]


def _find_totals(body: _Body, grid: CellGrid, rows: np.ndarray) -> np.ndarray:
    """Find the last rows that start with a word such as "Total", which no other row has there.

    "Max" may be a name, so such a statistic counts only below a total or a mean, or among three of its kind.
    """
    count = 0
    for back, row in enumerate(rows[1:][-_MOST_TOTALS:][::-1] if body.header.is_typed else (), 1):
        column, label = _first_cell(grid, row)
        is_total, is_statistic = (pattern.fullmatch(match_key(label)) for pattern in (_TOTAL, _STATISTIC))
        if not (is_total or is_statistic) or (grid.cells.to_series(column).gather(rows) == label).sum() > 1:
            break
        if column >= len(body.is_used) or any(label in piece.load()[0].to_series(column) for piece in body.pieces):
            break
        count = back if is_total or back - count >= 3 else count
    return rows[len(rows) - count :]


def _find_subtotals(body: _Body, grid: CellGrid, rows: np.ndarray) -> np.ndarray:
    """Find the rows that say "Subtotal", or "North Total" right below two rows of "North", in the first column."""
    labels = pl.concat([body.last_labels, grid.cells.to_series(0).gather(rows)])
    body.last_labels, found = labels.tail(2), []
    for i in labels.str.ends_with("otal").fill_null(False).arg_true() if body.header.is_typed else ():
        if i >= 2 and (labels[i] == "Subtotal" or labels[i] == f"{labels[i - 1]} Total" == f"{labels[i - 2]} Total"):
            found.append(i - 2)
    return rows[found]


class RowRule(NamedTuple):
    """`find` returns the indices of the rows to skip, among those that are left. Examples have three rows of data."""

    name: str
    only_at_end: bool
    example: str
    find: Callable[[_Body, CellGrid, np.ndarray], np.ndarray]


ROW_RULES = [
    RowRule("the header again", False, "site,rain\nA,1\nB,2\nsite,rain\nC,3", _find_repeated_headers),
    RowRule("subtotals", False, "site,rain\nA,1\nB,2\nSubtotal,3\nC,3", _find_subtotals),
    RowRule("notes below the table", True, "site,rain\nA,1\nB,2\nC,3\n\nFigures are provisional", _find_footnotes),
    RowRule("totals", True, "site,rain\nA,1\nB,2\nC,3\nTotal,6", _find_totals),
]
