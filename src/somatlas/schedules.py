"""Neighbourhood shapes, and how their radius and the learning rate fall."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from somatlas.grid import Grid


class Neighborhood(NamedTuple):
    is_gaussian: bool  # weights fall as a Gaussian, rather than stay at 1
    cut: bool  # weights end at a distance of sigma, rather than at 6 sigma along either axis

    @property
    def last_sigma(self) -> float:
        """The default final radius. Below 1, a cut neighbourhood would hold the best-matching unit alone."""
        return 1.0 if self.cut else 0.7

    def spread(self, sigma: float) -> float:
        """The sigma of the Gaussian that is about as wide."""
        return math.hypot(sigma / 2, min(sigma, 1) / 6**0.5) if self.cut else sigma


NEIGHBORHOODS = {
    "gaussian": Neighborhood(is_gaussian=True, cut=False),
    "cut_gaussian": Neighborhood(is_gaussian=True, cut=True),
    "bubble": Neighborhood(is_gaussian=False, cut=True),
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
def make_stencil(grid: Grid, neighborhood: Neighborhood, sigma: float) -> Stencil:
    """Return the separable form of a neighbourhood of radius `sigma`, for the batch rule's smoothing."""
    rows, cols = grid.axes
    sigma = min(sigma, 1e100)  # its square must not overflow
    squared_radius = sigma**2 + _TOLERANCE if neighborhood.cut else np.inf
    radius = math.sqrt(squared_radius) if neighborhood.cut else 6 * sigma
    row_steps = rows.offsets(radius)
    bands, steps, squares, first = [], [], [], 0
    for odd in range(1 + grid.staggered):
        down = row_steps[row_steps % 2 == odd] if grid.staggered else row_steps
        across = cols.offsets(radius, odd / 2)[::-1]
        dy2, dx2 = (down * rows.pitch) ** 2, ((across + odd / 2) * cols.pitch) ** 2
        last_row, last_col = first, first + len(down)
        for taken, taps in groupby(np.searchsorted(dy2, squared_radius - dx2, side="right").tolist()):
            count = len(list(taps))
            bands.append((last_row, first + taken, last_col, last_col + count, last_col == first + len(down)))
            last_row, last_col = first + taken, last_col + count
        steps += [(down, down), (across, -across)]  # odd rows mirror even ones
        squares += [dy2, dx2]
        first = last_col
    weights = np.exp(-0.5 * neighborhood.is_gaussian * (np.concatenate(squares) / sigma / sigma))
    return Stencil(np.array(bands), np.concatenate(steps, axis=1), weights)


class NeighborhoodFunction(NamedTuple):
    """A neighbourhood of the online rule, which unlike the batch rule's need not separate along the grid's axes."""

    weigh: Callable[[np.ndarray, np.ndarray, float], np.ndarray]  # of the distances across and down, and sigma
    last_sigma: float  # the default final radius, at which a unit's neighbours still move with it
    cut: bool = True


def _gaussian(dx: np.ndarray, dy: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * _scaled_square(dx, dy, sigma)) * (np.maximum(dx, dy) <= 6 * sigma)


def _disc(dx: np.ndarray, dy: np.ndarray, sigma: float) -> np.ndarray:
    return 1.0 * (dx**2 + dy**2 <= sigma * sigma + _TOLERANCE)


def _scaled_square(dx: np.ndarray, dy: np.ndarray, sigma: float) -> np.ndarray:
    """The squared grid distance, in units of sigma."""
    return (dx**2 + dy**2) / max(sigma * sigma, 1e-100)


def _dome(dx: np.ndarray, dy: np.ndarray, sigma: float) -> np.ndarray:
    heights = 1 - _scaled_square(dx, dy, sigma)
    return np.sqrt(heights * (heights > _TOLERANCE))  # the root would magnify the rounding on the rim


NEIGHBORHOOD_FUNCTIONS = {
    "gaussian": NeighborhoodFunction(_gaussian, NEIGHBORHOODS["gaussian"].last_sigma, cut=False),
    "cut_gaussian": NeighborhoodFunction(
        lambda *args: _gaussian(*args) * _disc(*args), NEIGHBORHOODS["cut_gaussian"].last_sigma
    ),
    "bubble": NeighborhoodFunction(_disc, NEIGHBORHOODS["bubble"].last_sigma),
    "circular": NeighborhoodFunction(_disc, NEIGHBORHOODS["bubble"].last_sigma),
    "rectangular": NeighborhoodFunction(lambda dx, dy, sigma: _disc(np.maximum(dx, dy), np.zeros(1), sigma), 1.0),
    "constant": NeighborhoodFunction(lambda dx, dy, sigma: np.ones_like(dx + dy), 1.0),
    "triangular": NeighborhoodFunction(lambda *args: np.maximum(0, 1 - np.sqrt(_scaled_square(*args))), 2.0),
    "dome": NeighborhoodFunction(_dome, 1.5),
}


class Cover(NamedTuple):
    """The units that move with a best-matching unit: those where a kernel is positive, and at least `level`."""

    level: float = 0.0
    kernel: NeighborhoodFunction | None = None  # None for the one that weights the update
    sigma: float | None = None  # None for that one's radius


class Footprint(NamedTuple):
    """A neighbourhood on a grid, by the steps from the best-matching unit."""

    lines: np.ndarray  # the steps down, in rising order, at which any unit follows
    weights: np.ndarray  # (2, lines, 2 * n_cols - 1): from an even row and an odd one, its own column midmost


@lru_cache(maxsize=1)  # a stream asks for the same one with every batch
def make_footprint(grid: Grid, kernel: NeighborhoodFunction, sigma: float, cover: Cover) -> Footprint:
    """Return the online rule's table of neighbourhood weights, by the offset from the best-matching unit."""
    down, across = grid.separations
    (reached,) = np.nonzero(kernel.weigh(np.zeros(1), down, sigma))
    lines = reached - (grid.shape[0] - 1)
    dx, dy = across[lines % 2], down[reached, None]
    weights = kernel.weigh(dx, dy, sigma)
    if cover != Cover():
        heights = (cover.kernel or kernel).weigh(dx, dy, cover.sigma or sigma)
        weights *= (heights > 0) & (heights >= cover.level * (1 - _TOLERANCE))
    used = weights.any(1)
    return Footprint(lines[used], np.stack([weights[used], weights[used, ::-1]]))  # odd rows mirror even ones


# Each learning-rate schedule takes the epoch, counted from 0, and the number of epochs. Its constants are keywords.


def _geometric(epoch: int, n_epochs: int, *, start: float = 0.5, end: float = 0.01) -> float:
    return end * (start / end) ** ((n_epochs - 1 - epoch) / max(1, n_epochs - 1))


def _linear(epoch: int, n_epochs: int, *, start: float = 0.5) -> float:
    return start * (1 - epoch / n_epochs)


def _cosine(epoch: int, n_epochs: int, *, r0: float | None = None) -> float:
    period = n_epochs if r0 is None else r0
    return math.cos(math.pi * epoch / (2 * period)) if epoch < period else 0.0


def _exponential(epoch: int, n_epochs: int, *, gamma0: float = 1, gamma1: float = 0.125) -> float:
    return gamma0 * math.exp(-gamma1 * epoch)


def _inverse_linear(epoch: int, n_epochs: int, *, gamma0: float = 1, gamma1: float = 0.025, gamma2: float = 1) -> float:
    return gamma2 / (gamma1 * epoch + gamma0)


def _inverse_polynomial(epoch: int, n_epochs: int, *, gammas: Sequence[float] = (1, 0.025, 0.025, 1)) -> float:
    return gammas[-1] / sum(gamma * epoch**power for power, gamma in enumerate(gammas[:-1]))


def _inverse_log(epoch: int, n_epochs: int, *, gamma0: float = 1, gamma1: float = 5, gamma2: float = 1) -> float:
    return gamma2 / (gamma1 * math.log1p(epoch) + gamma0)


RATES: dict[str, Callable[..., float]] = {
    "geometric": _geometric,
    "linear": _linear,
    "cosine": _cosine,
    "exponential": _exponential,
    "inverse_linear": _inverse_linear,
    "inverse_polynomial": _inverse_polynomial,
    "inverse_logarithmic": _inverse_log,
}
