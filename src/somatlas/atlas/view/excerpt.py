"""The rows that go into the page: all of them or a sample, and the most unusual with their reasons."""

import numpy as np
import polars as pl

from somatlas.atlas.encode.columns import Category, Column, ColumnData
from somatlas.atlas.encode.encoder import EncodedTable
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import end_to_end, split
from somatlas.page.content import Rows, Unusual, Values

MOST_ROWS, MOST_BYTES = 50_000, 5_000_000
MOST_UNUSUAL, _MOST_REASONS = 25, 3
_LEAST_SHARE = 0.15  # of the squared distance, for a column after the first to count as a reason


def most_unusual(distances: np.ndarray) -> np.ndarray:
    """Return the rows that lie farthest from their units, farthest first. They are at most a tenth of all."""
    count = min(MOST_UNUSUAL, len(distances) // 10 + 1)
    distances = np.nan_to_num(distances)
    (far,) = np.nonzero((distances >= np.partition(distances, -count)[-count]) & (distances > 0))
    return far[np.argsort(-distances[far], kind="stable")[:count]]


def excerpt(
    placed: pl.DataFrame, numbers: np.ndarray, prepared: EncodedTable, wanted: np.ndarray
) -> tuple[Rows, np.ndarray]:
    """Return as many of the `placed` rows as the limits allow, in the table's order, and their indices.

    The `wanted` rows have the first claim, then one of each unit, and then others at random.
    """
    names = placed.columns[: placed.columns.index("som_unit")]
    units, distances, total = placed["som_unit"].to_numpy(), placed["som_distance"].to_numpy(), placed.height
    most = min(total, MOST_ROWS, max(1, MOST_BYTES // (2 * len(names))))  # a cell and its separator take two bytes
    one_each = np.full(units.max() + 2, -1)
    one_each[units] = np.arange(total)
    claims = np.concatenate([wanted, one_each[one_each >= 0], np.random.default_rng(0).choice(total, most, False)])
    kept = claims[np.sort(np.unique(claims, return_index=True)[1])][:most]
    drawn, lengths, texts = placed[kept].get_columns()[: len(names)], np.zeros(len(kept), np.int64), []
    for batch, text in end_to_end([*map(as_text, drawn)]):
        text = text.fill_null("")
        lengths += (text.str.len_bytes().to_numpy().reshape(-1, len(kept)) + 1).sum(axis=0, dtype=np.int64)
        texts.append((names[batch], text))
    alone = lengths <= MOST_BYTES  # one enormous row must not keep out those after it
    (fitting,) = np.nonzero(alone & (np.cumsum(lengths * alone) <= MOST_BYTES))
    order = fitting[np.argsort(kept[fitting])]
    read = {found.column.name: found for found in [*prepared.features, prepared.label] if found is not None}
    cells, values, n_drawn, kept = [], [], len(kept), kept[order]
    for own, text in texts:
        text = text.gather((n_drawn * np.arange(len(own))[:, None] + order).ravel())
        cells += split(text, len(own))
        plain = text.cast(pl.Float64, strict=False).to_numpy().reshape(len(own), -1)
        values += [_values(read.get(name), shown, kept) for name, shown in zip(own, plain, strict=True)]
    return Rows(names, cells, values, numbers[kept], units[kept], distances[kept].astype(np.float32), total), kept


def explain(
    prepared: EncodedTable, codebook: np.ndarray, rows: Rows, kept: np.ndarray, far: np.ndarray
) -> list[Unusual]:
    """Name the columns that account for most of the distance of each `far` row that the page holds."""
    far = far[np.isin(far, kept)]
    places, preparation = np.searchsorted(kept, far), prepared.preparation
    values, prototypes = [own[far] for own in prepared.values], codebook[rows.units[places]]
    offsets = np.abs(np.nan_to_num(preparation.encode(values).astype(np.float64) - prototypes))
    squares = np.square(offsets / np.maximum(offsets.max(axis=1, keepdims=True), np.finfo(float).tiny))
    parts = preparation.by_column(np.add, squares)
    cells, unusual = dict(zip(rows.names, rows.cells, strict=True)), []
    for place, prototype, own in zip(places.tolist(), prototypes, parts, strict=True):
        reasons: list[tuple[str, str, str]] = []
        for i in np.argsort(-own, kind="stable")[:_MOST_REASONS]:
            if not reasons or own[i] >= _LEAST_SHARE * own.sum():
                column = preparation.columns[i]
                cell = cells.get(column.name, cells.get(f"input_{column.name}"))
                typical = spell_prototype(column, prototype[preparation.spans[i]])
                reasons.append((column.name, "" if cell is None else cell[place], typical))
        unusual.append(Unusual(place, f"{rows.distances[place]:#.3g}".rstrip("."), reasons))
    return unusual


def spell_prototype(column: Column, features: np.ndarray) -> str:
    (value,) = column.decode(features[None])
    return f"{value.max():.0%} {column.levels[value.argmax()]}" if isinstance(column, Category) else column.spell(value)


def _values(found: ColumnData | None, plain: np.ndarray, kept: np.ndarray) -> Values | None:
    """Return the values of a quantity, unless they are what its cells say as `plain` numbers."""
    if found is None or isinstance(found.column, Category):
        return None
    values = found.values[kept]
    return (
        None if ((plain == values) | (np.isnan(plain) & np.isnan(values))).all() else Values(found.column.kind, values)
    )
