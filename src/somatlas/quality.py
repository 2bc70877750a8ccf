"""Measures of a map's quality, on arrays."""

import numpy as np

from somatlas.grid import Grid


def quantization_error(distances: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean distance of rows to their winners. Rows that could not be placed (NaN) are left out.

    Examples
    --------
    >>> quantization_error(np.array([8.0, 2.0, np.nan]))
    5.0
    """
    return _mean(distances, ~np.isnan(distances), weights)


def topographic_error(grid: Grid, first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The share of rows whose two best units are not neighbours. Rows that could not be placed (-1) are left out.

    Examples
    --------
    >>> topographic_error(Grid((1, 3)), np.array([0, 0]), np.array([1, 2]))
    0.5
    """
    return _mean(grid.apart(first, second), first >= 0, weights)


def _mean(values: np.ndarray, placed: np.ndarray, weights: np.ndarray | None) -> float:
    if not placed.all():
        values, weights = values[placed], None if weights is None else weights[placed]
    if not len(values) or (weights is not None and not weights.any()):
        return float("nan")
    return float(np.average(values, weights=weights))
