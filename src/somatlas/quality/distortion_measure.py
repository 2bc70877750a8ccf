"""The distortion of rows: their squared distances to the units, each by the pull that their winner has on it."""

from typing import Any

import numpy as np

from somatlas.grid import Grid
from somatlas.quality.metric import distance_blocks, unnamed, with_units

_LEAST_EXPONENT = -40  # a weaker pull counts as none
_PATCH = 16  # rows whose winners share a patch of this many units a side are measured together


@np.errstate(over="ignore", invalid="ignore")  # the squares of values beyond 1e154 have no finite mean
def distortions(som: Any, rows: Any, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distortion, and the sum of its pulls. Only the units within reach of its winner are measured."""
    grid, winners = som.grid_, unnamed(som).predict(rows)
    row, col = np.divmod(winners, grid.shape[1])
    patches = row // _PATCH * grid.shape[1] + col // _PATCH
    order = np.argsort(patches, kind="stable")
    totals, pulls = np.empty(len(winners)), np.empty(len(winners))
    for members in np.split(order, np.flatnonzero(np.diff(patches[order])) + 1):
        homes, home_of = np.unique(winners[members], return_inverse=True)
        near = _units_around(grid, homes, sigma * np.sqrt(-2 * _LEAST_EXPONENT))
        exponents = grid.squared_distances(grid.positions[homes], grid.positions[near]) * (-0.5 / sigma**2)
        pull = np.exp(exponents, out=np.zeros_like(exponents), where=exponents > _LEAST_EXPONENT)
        pulls[members] = pull.sum(axis=1)[home_of]
        for block, distances in distance_blocks(with_units(som, som.codebook_[near]), rows[members]):
            totals[members[block]] = np.einsum("ij,ij->i", pull[home_of[block]], np.square(distances, dtype=np.float64))
    return totals, pulls


@np.errstate(over="ignore", invalid="ignore")
def shuffled_distortions(som: Any, rows: Any, pulls: np.ndarray) -> np.ndarray:
    """What to expect of each row's distortion if all units but its winner were shuffled."""
    own, every = np.empty(len(pulls)), np.empty(len(pulls))
    for block, distances in distance_blocks(som, rows):
        squares = np.square(distances, dtype=np.float64)
        own[block], every[block] = squares.min(axis=1), squares.sum(axis=1)
    return own + (pulls - 1) * (every - own) / max(1, som.grid_.n_units - 1)


def _units_around(grid: Grid, homes: np.ndarray, reach: float) -> np.ndarray:
    """The units in the rows and columns that come within `reach` of one of the `homes`."""
    lines = []
    for axis, own in zip(grid.axes, np.divmod(homes, grid.shape[1]), strict=True):
        steps = int(min(axis.size, reach / axis.pitch + 1))
        found = np.arange(own.min() - steps, own.max() + steps + 1)
        lines.append(np.unique(found % axis.size if axis.wraps else found.clip(0, axis.size - 1)))
    return (lines[0][:, None] * grid.shape[1] + lines[1]).ravel()
