"""The SOM distortion: a row's squared distances to the units, weighted by the neighbourhood of its best match."""

import numpy as np
from scipy.sparse import csr_array

from somatlas.grid import FittedMap, Grid
from somatlas.quality.metric import index_points, iter_distances

_LEAST_EXPONENT = -40  # a neighbourhood weight below exp(-40) counts as 0
_PATCH = 16  # rows whose best-matching units share a patch of this many units a side are measured together


@np.errstate(over="ignore", invalid="ignore")  # the squares of values beyond 1e154 have no finite mean
def compute_distortions(som: FittedMap, rows: np.ndarray | csr_array, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's distortion and the sum of its neighbourhood weights, both of shape (n_rows,)."""
    grid = som.grid_
    bmus = index_points(som).units(rows)[:, 0]
    row, col = np.divmod(bmus, grid.shape[1])
    patches = row // _PATCH * grid.shape[1] + col // _PATCH
    order = np.argsort(patches, kind="stable")
    distortions, weight_sums = np.empty((2, len(bmus)))
    for members in np.split(order, np.flatnonzero(np.diff(patches[order])) + 1):
        centres, centre_of = np.unique(bmus[members], return_inverse=True)
        near = _find_units_around(grid, centres, sigma * np.sqrt(-2 * _LEAST_EXPONENT))
        exponents = grid.squared_distances(grid.positions[centres], grid.positions[near]) * (-0.5 / sigma**2)
        weights = np.exp(exponents, out=np.zeros_like(exponents), where=exponents > _LEAST_EXPONENT)
        weight_sums[members] = weights.sum(axis=1)[centre_of]
        for block, distances in iter_distances(index_points(som, som.codebook_[near]), rows[members], len(near)):
            squares = np.square(distances, dtype=np.float64)
            distortions[members[block]] = np.einsum("ij,ij->i", weights[centre_of[block]], squares)
    return distortions, weight_sums


@np.errstate(over="ignore", invalid="ignore")
def expect_shuffled_distortions(som: FittedMap, rows: np.ndarray | csr_array, weight_sums: np.ndarray) -> np.ndarray:
    """Return each row's expected distortion if all units but its best match were shuffled, of shape (n_rows,)."""
    least, total = np.empty((2, len(weight_sums)))
    for block, distances in iter_distances(index_points(som), rows, som.grid_.n_units):
        squares = np.square(distances, dtype=np.float64)
        least[block], total[block] = squares.min(axis=1), squares.sum(axis=1)
    return least + (weight_sums - 1) * (total - least) / max(1, som.grid_.n_units - 1)


def _find_units_around(grid: Grid, centres: np.ndarray, radius: float) -> np.ndarray:
    """Return the units in the grid's rows and columns that come within `radius` of one of the `centres`."""
    lines = []
    for axis, coordinates in zip(grid.axes, np.divmod(centres, grid.shape[1]), strict=True):
        steps = int(min(axis.size, radius / axis.pitch + 1))
        span = np.arange(coordinates.min() - steps, coordinates.max() + steps + 1)
        lines.append(np.unique(span % axis.size if axis.wraps else span.clip(0, axis.size - 1)))
    return (lines[0][:, None] * grid.shape[1] + lines[1]).ravel()
