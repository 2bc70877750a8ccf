"""Neighbourhood shapes, and how their radius falls."""

import math
from functools import lru_cache
from itertools import groupby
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

    Each band first adds some more rows, nearest first, to a running line; then it adds that line to the result at
    some steps along it, farthest first. A Gaussian is one band, and a disc is traced by several. On a hexagonal grid
    the rows that line up with the unit's own and those that do not have a line each.
    """

    bands: np.ndarray  # (bands, 5): where its row taps start and stop, its column taps too, and if its line is fresh
    steps: np.ndarray  # (2, taps): for a unit in an even row, and in an odd one
    weights: np.ndarray


@lru_cache(maxsize=128)
def stencil_of(grid: Grid, neighborhood: Neighborhood, sigma: float) -> Stencil:
    rows, cols = grid.axes
    squared_radius = sigma**2 + _TOLERANCE if neighborhood.cut else np.inf
    reach = math.sqrt(squared_radius) if neighborhood.cut else 6 * sigma
    row_steps = rows.offsets(reach)
    bands, steps, squares, first = [], [], [], 0
    for odd in range(1 + grid.staggered):
        down = row_steps[row_steps % 2 == odd] if grid.staggered else row_steps
        across = cols.offsets(reach, odd / 2)[::-1]
        dy2, dx2 = (down * rows.pitch) ** 2, ((across + odd / 2) * cols.pitch) ** 2
        last_row, last_col = first, first + len(down)
        for taken, taps in groupby(np.searchsorted(dy2, squared_radius - dx2, side="right").tolist()):
            count = len(list(taps))
            bands.append((last_row, first + taken, last_col, last_col + count, last_col == first + len(down)))
            last_row, last_col = first + taken, last_col + count
        steps += [(down, down), (across, -across)]  # odd rows mirror even ones
        squares += [dy2, dx2]
        first = last_col
    weights = np.exp(-0.5 * neighborhood.bell * (np.concatenate(squares) / sigma / sigma))
    return Stencil(np.array(bands), np.concatenate(steps, axis=1), weights)
