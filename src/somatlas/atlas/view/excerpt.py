"""The rows that go into the page: all of them or a sample, and the most unusual with their reasons."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Category, Column, ColumnData, Ordered, Quantity
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.encode.inference import as_quantity
from somatlas.atlas.fit_report import FitReport
from somatlas.errors import InputError
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import concat_batches, split
from somatlas.page.content import CodedColumn, PageRows, ParsedCells, UnusualRow

MAX_ROWS, MAX_BYTES = 50_000, 5_000_000
MAX_ROWS_BESIDE, MAX_CELLS_BESIDE = 2_000_000, 100_000_000  # in the files beside the page
MAX_STREAMED_BESIDE, _CELLS_PER_PASS = 2**20, 2**23  # rows and cells, which bound what that costs a stream
_MAX_SAMPLED_ROWS, _SAMPLE_SHARE = 40_000, 0.92  # rows, and a share of MAX_BYTES, for a table that does not fit whole
MAX_UNUSUAL, _MAX_REASONS = 25, 3
_MIN_REASON_SHARE = 0.15  # of the squared distance, for a column after the first to count as a reason


class Excerpt:
    """As many of a fit's rows as the limits allow, and at most `max_rows`, in the table's order.

    The most unusual rows have the first claim, then one of each unit, and then others at random.

    Attributes
    ----------
    indices : ndarray of shape (n_held,)
        Their indices among the report's rows.
    unusual : ndarray
        The indices among the held rows of those that lie farthest from their units, farthest first.
    rows : PageRows
        What the page gets of them. The table has `n_total` rows.
    """

    def __init__(self, report: FitReport, n_total: int, max_rows: int = MAX_ROWS) -> None:
        self._report = report
        names, n_rows = report.cells.columns, report.rows.height
        units, distances = report.rows["som_unit"].to_numpy(), report.rows["som_distance"].to_numpy()
        farthest = _find_farthest(distances)
        n_drawn = min(n_rows, MAX_ROWS, max(1, MAX_BYTES // (2 * len(names))))  # a cell and a separator take 2 bytes
        n_drawn = n_drawn if n_drawn == n_total else min(n_drawn, _MAX_SAMPLED_ROWS)
        one_each = np.full(units.max() + 2, -1)
        one_each[units] = np.arange(n_rows)
        required = np.concatenate([farthest, one_each[one_each >= 0]])
        n_drawn = min(n_drawn, max(max_rows, len(required)))
        claims = np.concatenate([required, np.random.default_rng(0).choice(n_rows, n_drawn, replace=False)])
        drawn = claims[np.sort(np.unique(claims, return_index=True)[1])][:n_drawn]

        blocks = [
            (names[batch], text.fill_null(""))
            for batch, text in concat_batches([as_text(column) for column in report.cells[drawn]])
        ]
        lengths = np.zeros(n_drawn, np.int64)
        for _, text in blocks:
            lengths += (text.str.len_bytes().to_numpy().reshape(-1, n_drawn) + 1).sum(axis=0, dtype=np.int64)
        budget = MAX_BYTES if n_drawn == n_total and lengths.sum() <= MAX_BYTES else _SAMPLE_SHARE * MAX_BYTES
        fits_alone = lengths <= budget  # one enormous row must not keep out those after it
        (fitting,) = np.nonzero(fits_alone & (np.cumsum(lengths * fits_alone) <= budget))
        order = fitting[np.argsort(drawn[fitting])]
        self.indices = held = drawn[order]
        self.unusual = np.searchsorted(held, farthest[np.isin(farthest, held)])

        known = {data.column.name: data for data in report.profile.rows.sample_columns()}
        reader = CellReader(replace(report.table, frame=report.cells))
        cells: list[pl.Series] = []
        parsed: list[ParsedCells | None] = []
        blanks: list[list[str]] = []
        for block_names, text in blocks:
            text = text.gather((n_drawn * np.arange(len(block_names))[:, None] + order).ravel())
            cells += split(text, len(block_names))
            plain = text.cast(pl.Float64, strict=False).to_numpy().reshape(len(block_names), -1)
            is_worded = np.isnan(plain) & (text != "").to_numpy().reshape(plain.shape)
            for name, numbers, has_words in zip(block_names, plain, is_worded.any(axis=1), strict=True):
                data = known.get(name) or (_read_quantity(reader, name) if has_words else None)
                if data is not None:
                    known[name] = data
                blanks.append(_list_blanks(data, report.cells[name]) if data else [])
                parsed.append(_describe_values(data, held, numbers) if data else None)
        values = [column and replace(column, numbers=column.numbers[held]) for column in parsed]
        numbers, distances = report.row_numbers[held], distances[held].astype(np.float32)
        self.rows = PageRows(names, cells, values, numbers, units[held], distances, n_total, blanks)
        most_beside = MAX_STREAMED_BESIDE if report.stream else MAX_ROWS_BESIDE if n_rows == n_total else 0
        if len(held) < n_total <= min(most_beside, MAX_CELLS_BESIDE // len(names)):
            self.rows.whole = _AllRows(report, known)

    def encode(self, encoder: TableEncoder, held: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the features of the held rows, or of some of them."""
        columns = self._report.profile.rows.sample.values[: len(encoder.columns)]
        return encoder.encode([values[self.indices[held]] for values in columns])

    def explain_unusual(self, encoder: TableEncoder, codebook: np.ndarray) -> list[UnusualRow]:
        """Name the columns that account for most of each unusual row's distance from its unit."""
        prototypes = codebook[self.rows.units[self.unusual]]
        offsets = np.abs(np.nan_to_num(self.encode(encoder, self.unusual).astype(np.float64) - prototypes))
        squares = np.square(offsets / np.maximum(offsets.max(axis=1, keepdims=True), np.finfo(float).tiny))
        cells = dict(zip(self.rows.names, self.rows.cells, strict=True))
        explained = []
        for row, prototype, parts in zip(
            self.unusual.tolist(), prototypes, encoder.by_column(np.add, squares), strict=True
        ):
            reasons: list[tuple[str, str, str]] = []
            for i in np.argsort(-parts, kind="stable")[:_MAX_REASONS]:
                if not reasons or parts[i] >= _MIN_REASON_SHARE * parts.sum():
                    column = encoder.columns[i]
                    cell = cells.get(column.source, cells.get(f"input_{column.source}"))
                    typical = spell_prototype(column, prototype[encoder.spans[i]])
                    reasons.append((column.name, "" if cell is None else cell[row], typical))
            explained.append(UnusualRow(row, f"{self.rows.distances[row]:#.3g}".rstrip("."), reasons))
        return explained


class _AllRows:
    """The `WholeTable` of a fit. A column is encoded only when its file is written.

    `read` has the values of the columns that have any, in the report's rows.
    """

    numbers: np.ndarray
    units: np.ndarray

    def __init__(self, report: FitReport, read: dict[str, ColumnData]) -> None:
        self._cells, self._read, self._stream = report.cells, read, report.stream
        self._loaded: dict[str, tuple[pl.Series, ColumnData | None]] = {}
        self._names, self.width = report.cells.columns, report.cells.width
        places = report.row_numbers, report.rows["som_unit"].to_numpy(), report.rows["som_distance"].to_numpy()
        self.numbers, self.units, distances = self._stream.read_places() if self._stream else places
        self.distances = distances.astype(np.float32)

    def encode_column(self, j: int) -> CodedColumn:
        column, data = self._load_column(j)
        text = as_text(column)
        text = text.fill_null("") if text.has_nulls() else text
        if self.width > len(text):  # the columns are too many and too short to repay looking for repeats
            first, cells = np.arange(len(text)), text
        else:
            first = text.arg_unique().to_numpy()
            cells = text.gather(first)
        values = _describe_values(data, first, cells.cast(pl.Float64, strict=False).to_numpy()) if data else None
        blanks = _list_blanks(data, text) if data else []
        if 2 * len(first) > len(text):
            return CodedColumn(text, None, values, blanks)
        codes = text.cast(pl.Enum(cells)).to_physical().to_numpy()
        return CodedColumn(cells, codes, values and replace(values, numbers=values.numbers[first]), blanks)

    def make_key(self) -> str:
        digest = hashlib.sha256(repr(self._names).encode() + self.units.tobytes() + self.distances.tobytes())
        for column in self._cells:
            digest.update(as_text(column).hash().to_numpy().tobytes())
        return digest.hexdigest()[:16]

    def _load_column(self, j: int) -> tuple[pl.Series, ColumnData | None]:
        names = self._names
        if self._stream is None:
            return self._cells.to_series(j), self._read.get(names[j])
        if names[j] not in self._loaded:  # a pass over a stream reads the next few columns too
            self._loaded.clear()
            some = names[j : j + max(1, _CELLS_PER_PASS // len(self.units))]
            self._loaded = self._stream.read_columns({name: self._read.get(name) for name in some})
        return self._loaded[names[j]]


def spell_prototype(column: Column, features: np.ndarray) -> str:
    """Write what one vector's `features` of a column stand for."""
    (value,) = column.decode(features[None])
    return f"{value.max():.0%} {column.levels[value.argmax()]}" if isinstance(column, Category) else column.spell(value)


def _find_farthest(distances: np.ndarray) -> np.ndarray:
    """Return the rows that lie farthest from their units, farthest first. They are at most a tenth of all."""
    count = min(MAX_UNUSUAL, len(distances) // 10 + 1)
    distances = np.nan_to_num(distances)
    (far,) = np.nonzero((distances >= np.partition(distances, -count)[-count]) & (distances > 0))
    return far[np.argsort(-distances[far], kind="stable")[:count]]


def _read_quantity(reader: CellReader, name: str) -> ColumnData | None:
    """Read a column that the map was not trained on, if it plainly holds numbers, dates, times or durations."""
    with suppress(InputError):
        if (parsed := as_quantity(reader, name)) is not None and not parsed.doubt:
            return ColumnData(parsed.column, parsed.values)
    return None


def _list_blanks(data: ColumnData, cells: pl.Series) -> list[str]:
    """Return the ways in which a column spells a missing value, other than by an empty cell."""
    is_missing = data.values < 0 if isinstance(data.column, Category) else np.isnan(data.values)
    if not is_missing.any():
        return []
    return sorted(filter(None, as_text(cells.filter(is_missing)).unique()))


def _describe_values(data: ColumnData, rows: np.ndarray, plain: np.ndarray) -> ParsedCells | None:
    """Return all of a numeric column's values, unless in these `rows` they are the cells' `plain` numbers."""
    column = data.column
    if not isinstance(column, Quantity) or np.array_equal(plain, data.values[rows], equal_nan=True):
        return None
    if isinstance(column, Ordered):
        return ParsedCells("number", data.values, levels=list(zip(column.levels, column.ranks, strict=True)))
    return ParsedCells(column.kind, data.values, column.unit)
