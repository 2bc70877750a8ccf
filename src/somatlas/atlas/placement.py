"""The tables of a map: each row's place, and each unit's place and prototype."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from somatlas.atlas.describe.partition import share_series
from somatlas.atlas.encode.columns import Category
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.encode.options import NAME_COLUMN, PLACE_COLUMNS
from somatlas.estimators.base import BaseMap, Location
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.grid import Grid
from somatlas.io.tables.table import Table, named_frame
from somatlas.io.words import Listing, counted, distinct_names, listed, quoted

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas

# The metrics that sum a power of each feature's difference.
METRIC_POWERS = {"euclidean": 2, "manhattan": 1}


def located(som: BaseMap, preparation: TableEncoder, features: np.ndarray, found: Location | None = None) -> Location:
    """Return what the map finds for the rows, or has `found`, with distances in which a gap counts as one column."""
    if not len(features):
        return Location(np.empty(0, np.intp), np.empty(0), np.empty((0, 2)), np.empty(0, np.intp))
    location = som.locate(features) if found is None else found
    if som.metric not in METRIC_POWERS or som.feature_weights is not None:
        return location
    factors = preparation.gap_factors(features) ** (1 / METRIC_POWERS[som.metric])
    return location._replace(distances=location.distances * factors)


def placed(atlas: "Atlas", table: Table, location: Location) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows with their places on the map, and notes on those that have none."""
    places = place_columns(atlas.som_.grid_, atlas.clustering_.unit_labels_, location)
    return append_places(table, with_names(places, atlas.cluster_names_), atlas.preparation_.lacking)


def place_columns(grid: Grid, unit_clusters: np.ndarray, location: Location) -> pl.DataFrame:
    """Return `PLACE_COLUMNS`. A row that was not placed has -1 for the whole numbers and null for the others."""
    units = location.units.astype(np.int64)
    whole = *divmod(units, grid.shape[1]), unit_clusters[units].astype(np.int64)
    row, col, cluster = (np.where(units < 0, -1, part) for part in whole)
    arrays = units, row, col, *location.positions.T, cluster, location.distances
    return pl.DataFrame(dict(zip(PLACE_COLUMNS, arrays, strict=True)), nan_to_null=True)


def unit_table(
    clustering: SOMClustering, hits: np.ndarray, preparation: TableEncoder, more: Sequence[pl.Series] = ()
) -> pl.DataFrame:
    """Return each unit's place, hits, cluster and prototype. Of a column of categories, that is the likeliest one."""
    grid = clustering.som_.grid_
    centres = Location(np.arange(grid.n_units), np.zeros(grid.n_units), grid.positions, np.arange(grid.n_units))
    *place, cluster, _ = place_columns(grid, clustering.unit_labels_, centres)
    columns = [*place, pl.Series("som_hits", hits.astype(np.int64)), cluster]
    for column, values in zip(preparation.columns, preparation.decode(clustering.som_.codebook_), strict=True):
        if isinstance(column, Category):
            columns += [column.series(values.argmax(axis=1)), share_series(column, values.max(axis=1))]
        else:
            columns.append(column.series(values))
    return named_frame([*columns, *more])


def with_names(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Add the name of each row's ``som_cluster`` as a last column, if any cluster has one."""
    if not any(names):
        return frame
    known = pl.Series([name or None for name in (*names, "")], dtype=pl.String)
    return named_frame([*frame, known.gather(frame["som_cluster"]).alias(NAME_COLUMN)])


def append_places(
    table: Table, places: pl.DataFrame, lacking: str | None = TableEncoder.lacking
) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows with their places, and notes on renamed columns and, with `lacking`, on rows of unit -1."""
    own, notes = table.frame, []
    if clashes := [*filter({*places.columns, NAME_COLUMN}.__contains__, table.names)]:
        renamed = distinct_names([*own.columns, *(f"input_{name}" for name in clashes)])[own.width :]
        own = own.rename(dict(zip(clashes, renamed, strict=True)))
        notes.append(f"The input's columns from an earlier map are kept as {listed([*map(quoted, renamed)], 2)}.")
    if lacking is not None:
        notes += unplaced_note(table, places["som_unit"].to_numpy(), lacking)
    return own.hstack(places), notes


def unplaced_note(table: Table, units: np.ndarray, lacking: str = TableEncoder.lacking) -> list[str]:
    def wording(where: str, total: int) -> str:
        return f"Unit -1 marks {counted(total, 'row')} {lacking}: {where}."

    lost = np.flatnonzero(units < 0)
    return [Listing.of(wording, [table.place(row) for row in lost[:3]], table.count(lost))] if len(lost) else []
