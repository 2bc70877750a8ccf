"""The rows that go into the page: all of them or a sample, and the most unusual with their reasons."""

import numpy as np
import polars as pl

from somatlas.atlas.encode.columns import Category, Column, Quantity
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view.layers import get_format
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import concat_batches, split
from somatlas.page.content import PageRows, ParsedCells, UnusualRow

MAX_ROWS, MAX_BYTES = 50_000, 5_000_000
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
        fits_alone = lengths <= MAX_BYTES  # one enormous row must not keep out those after it
        (fitting,) = np.nonzero(fits_alone & (np.cumsum(lengths * fits_alone) <= MAX_BYTES))
        order = fitting[np.argsort(drawn[fitting])]
        self.indices = held = drawn[order]
        self.unusual = np.searchsorted(held, farthest[np.isin(farthest, held)])

        parsed = {data.column.name: data for data in report.profile.rows.sample_columns()}
        cells: list[pl.Series] = []
        values: list[ParsedCells | None] = []
        for block_names, text in blocks:
            text = text.gather((n_drawn * np.arange(len(block_names))[:, None] + order).ravel())
            cells += split(text, len(block_names))
            plain = text.cast(pl.Float64, strict=False).to_numpy().reshape(len(block_names), -1)
            for name, numbers in zip(block_names, plain, strict=True):
                data = parsed.get(name)
                values.append(_compare_with_cells(data.column, data.values[held], numbers) if data else None)
        numbers, distances = report.row_numbers[held], distances[held].astype(np.float32)
        self.rows = PageRows(names, cells, values, numbers, units[held], distances, n_total)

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


def _compare_with_cells(column: Column, values: np.ndarray, plain: np.ndarray) -> ParsedCells | None:
    """Return a numeric column's values, unless they are what its cells say as `plain` numbers."""
    if not isinstance(column, Quantity) or np.array_equal(plain, values, equal_nan=True):
        return None
    return ParsedCells(get_format(column)["kind"], values)
