"""The columns that say where rows and units lie on a map, and the tables that are made of them."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from somatlas.atlas.base import Assignment
from somatlas.atlas.describe.profile import tabulate_modes
from somatlas.atlas.encode.columns import Category
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.encode.options import NAME_COLUMN, PLACE_COLUMNS
from somatlas.estimators.base import BaseMap, Location
from somatlas.grid import Grid
from somatlas.io.tables.table import Table, make_frame
from somatlas.io.words import Listing, counted, distinct_names, listed, quoted

# Why a row cannot be placed.
NO_VALUES = "with no value in any column of the map"
NO_WORDS = "with no text, or no word that the map knows"
_METRIC_POWERS = {"euclidean": 2, "manhattan": 1}  # the metrics that sum a power of each feature's difference


def find_distance_factors(encoder: TableEncoder, features: np.ndarray, metric: object) -> np.ndarray:
    """Return what to multiply each row's distance by, so that a missing category counts as one missing column."""
    if not isinstance(metric, str) or metric not in _METRIC_POWERS:
        return np.ones(len(features))
    return encoder.compute_missing_factors(features) ** (1 / _METRIC_POWERS[metric])


def correct_distances(location: Location, som: BaseMap, encoder: TableEncoder, features: np.ndarray) -> Location:
    """Apply `find_distance_factors` to the distances that the map has found."""
    if som.metric not in _METRIC_POWERS or som.feature_weights is not None:
        return location
    return location._replace(distances=location.distances * find_distance_factors(encoder, features, som.metric))


def tabulate_location(grid: Grid, unit_clusters: np.ndarray, location: Location) -> pl.DataFrame:
    """Return `PLACE_COLUMNS`. A row that was not placed has -1 for the whole numbers and null for the others."""
    units = location.units.astype(np.int64)
    integers = *divmod(units, grid.shape[1]), unit_clusters[units].astype(np.int64)
    row, col, cluster = (np.where(units < 0, -1, array) for array in integers)
    arrays = units, row, col, *location.positions.T, cluster, location.distances
    return pl.DataFrame(dict(zip(PLACE_COLUMNS, arrays, strict=True)), nan_to_null=True)


def tabulate_units(grid: Grid, unit_clusters: np.ndarray, hits: np.ndarray) -> list[pl.Series]:
    """Return each unit's position, hits and cluster."""
    units = np.arange(grid.n_units)
    *position, cluster, _ = tabulate_location(grid, unit_clusters, Location(units, units * 0.0, grid.positions, units))
    return [*position, pl.Series("som_hits", hits.astype(np.int64)), cluster]


def tabulate_prototypes(encoder: TableEncoder, codebook: np.ndarray) -> Iterator[pl.Series]:
    """Yield the prototypes in the columns' units. A categorical column gives its likeliest category, with its share."""
    for column, values in zip(encoder.columns, encoder.decode(codebook), strict=True):
        if isinstance(column, Category):
            yield from tabulate_modes(column, values.argmax(axis=1), values.max(axis=1))
        else:
            yield column.series(values)


def with_names(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Add the name of each row's ``som_cluster`` as a last column, if any cluster has one."""
    if not any(names):
        return frame
    lookup = pl.Series([name or None for name in (*names, "")], dtype=pl.String)
    return make_frame([*frame, lookup.gather(frame["som_cluster"]).alias(NAME_COLUMN)])


def with_index(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Put the index of the pandas frame that `table` was made of in front of its `rows`, if it had one."""
    if table.index is None:
        return rows
    names = distinct_names([*rows.columns, *table.index.columns])[rows.width :]
    return make_frame(table.index.get_columns(), names).hstack(rows)


def append_results(table: Table, places: pl.DataFrame, lacking: str | None = NO_VALUES) -> Assignment:
    """Return the rows followed by `places`, and notes on renamed columns and, with `lacking`, on rows of unit -1."""
    frame, notes = table.frame, []
    taken = {*places.columns, NAME_COLUMN}
    if clashes := [name for name in table.names if name in taken]:
        renamed = distinct_names([*frame.columns, *(f"input_{name}" for name in clashes)])[frame.width :]
        frame = frame.rename(dict(zip(clashes, renamed, strict=True)))
        notes.append(f"The input's columns from an earlier map are kept as {listed([*map(quoted, renamed)], 2)}.")
    if lacking is not None:
        notes += note_unplaced(table, places["som_unit"].to_numpy() < 0, lacking)
    return frame.hstack(places), notes


def note_unplaced(table: Table, is_unplaced: np.ndarray, lacking: str = NO_VALUES) -> list[str]:
    """Return a note that names the rows without a unit, if there are any."""

    def word(where: str, total: int) -> str:
        return f"Unit -1 marks {counted(total, 'row')} {lacking}: {where}."

    rows = np.flatnonzero(is_unplaced)
    return [Listing.of(word, [table.place(row) for row in rows[:3]], table.count(rows))] if len(rows) else []
