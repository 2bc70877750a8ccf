"""Measures that need only the rows' best-matching units and distances, as arrays."""

import numpy as np
from scipy.sparse import csr_array

from somatlas.grid import Grid


def mean_distance(distances: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean distance of rows to their units. Rows that could not be placed (NaN) are left out."""
    return _mean(distances, ~np.isnan(distances), weights)


def topographic_error_of_units(
    grid: Grid, first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The share of rows whose two best units are not neighbours. Rows that could not be placed (-1) are left out."""
    return _mean(grid.apart(first, second), first >= 0, weights)


def share_of_dead_units(grid: Grid, units: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The share of units that win no row, or none that has a weight."""
    return float(np.mean(np.bincount(units + 1, weights, grid.n_units + 1)[1:] == 0))


def commonest_classes(table: csr_array) -> np.ndarray:
    """From a `class_table`, each unit's commonest class, or -1. Ties go to the lowest class."""
    cells, commonest = table.tocoo(), np.full(table.shape[0], -1)
    order = np.lexsort((cells.col, -cells.data, cells.row))
    (held,) = np.nonzero(np.diff(table.indptr))
    commonest[held] = cells.col[order[table.indptr[held]]]
    return commonest


def class_table(units: np.ndarray, classes: np.ndarray, weights: np.ndarray | None, n_units: int) -> csr_array:
    """The weight of each class in each unit. Rows without a unit or a class (-1) are left out."""
    known = (units >= 0) & (classes >= 0)
    amounts = np.ones(np.count_nonzero(known)) if weights is None else weights[known]
    return csr_array((amounts, (units[known], classes[known])), shape=(n_units, max(1, classes.max(initial=0) + 1)))


def share_in_commonest_class(grid: Grid, units: np.ndarray, classes: np.ndarray, weights: np.ndarray | None) -> float:
    """The share of the placed, labelled rows that are of their unit's commonest class."""
    table = class_table(units, classes, weights, grid.n_units)
    return float(table.max(axis=1).sum() / table.sum()) if table.sum() else float("nan")


def _mean(values: np.ndarray, placed: np.ndarray, weights: np.ndarray | None) -> float:
    if not placed.all():
        values, weights = values[placed], None if weights is None else weights[placed]
    if not len(values) or (weights is not None and not weights.any()):
        return float("nan")
    return float(np.average(values, weights=weights))
