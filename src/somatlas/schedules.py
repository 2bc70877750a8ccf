"""Neighbourhood shapes, and how their radius falls."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somatlas.grid import Grid


class Neighborhood(NamedTuple):
    bell: bool  # weights fall as a Gaussian, rather than stay at 1
    cut: bool  # weights end at a distance of sigma, rather than at 6 sigma along either axis

    @property
    def last_sigma(self) -> float:
        """The default final radius. Below 1, a cut neighbourhood would hold the winner alone."""
        return 1.0 if self.cut else 0.7

    def spread(self, sigma: float) -> float:
        """The sigma of the Gaussian that is about as wide."""
        return math.sqrt(sigma**2 / 4 + min(sigma, 1) ** 2 / 6) if self.cut else sigma


NEIGHBORHOODS = {
    "gaussian": Neighborhood(bell=True, cut=False),
    "cut_gaussian": Neighborhood(bell=True, cut=True),
    "bubble": Neighborhood(bell=False, cut=True),
}
# Added to a cut neighbourhood's squared radius, so that rounding loses no hexagonal neighbour.
_TOLERANCE = 1e-9


def radii(start: float, end: float, count: int) -> list[float]:
    """`count` radii that fall geometrically from `start` to `end`. The last is always `end`."""
    return [end * (start / end) ** (left / max(1, count - 1)) for left in range(count - 1, -1, -1)]


class Stencil(NamedTuple):
    """A neighbourhood on a grid, as sums along its two axes.

    A unit draws on the rows `row_steps` away and, in them, on the columns `col_steps` away, with the product of their
    weights. Rows come nearest first and columns farthest first, and a column takes only the first `n_rows_taken` rows:
    that traces a disc with one running sum. On a hexagonal grid there are two parts, the rows that line up with the
    unit's own and those that do not; each array lists them one after the other.
    """

    parts: np.ndarray  # (parts + 1, 2): where each part starts among the rows and among the columns
    row_steps: np.ndarray
    row_weights: np.ndarray
    col_steps: np.ndarray  # (2, columns): for a unit in an even row, and in an odd one
    col_weights: np.ndarray
    n_rows_taken: np.ndarray


@lru_cache(maxsize=128)
def stencil_of(grid: Grid, neighborhood: Neighborhood, sigma: float) -> Stencil:
    rows, cols = grid.axes
    squared_radius = sigma**2 + _TOLERANCE if neighborhood.cut else np.inf
    reach = math.sqrt(squared_radius) if neighborhood.cut else 6 * sigma
    steps = rows.offsets(reach)
    parts = []
    for stagger, down in (
        [(0.0, steps[steps % 2 == 0]), (0.5, steps[steps % 2 == 1])] if grid.staggered else [(0, steps)]
    ):
        across = cols.offsets(reach, stagger)[::-1]
        dy2, dx2 = (down * rows.pitch) ** 2, ((across + stagger) * cols.pitch) ** 2
        row_weights, col_weights = (np.exp(-0.5 * neighborhood.bell * (d2 / sigma / sigma)) for d2 in (dy2, dx2))
        taken = np.searchsorted(dy2, squared_radius - dx2, side="right")
        parts.append((down, row_weights, np.stack([across, -across]), col_weights, taken))  # odd rows mirror even ones
    starts = np.cumsum([(0, 0)] + [(len(part[1]), len(part[3])) for part in parts], axis=0)
    return Stencil(starts, *(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
