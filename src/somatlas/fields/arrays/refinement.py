"""Hartigan's moves for a map of few rows, with a price on the topographic error.

With few rows and many features, each row pulls its own unit so close that the batch rule never moves it again. Trying
one row at a time in another unit, with both prototypes following, finds better maps. Everything is worked out from the
rows' inner products, so the number of features costs nothing.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from somatlas.atlas.describe.partition import ratio
from somatlas.grid import Grid

MOST_ROWS, _MOST_UNITS = 512, 64  # with more rows for each unit the gain fades, and with more units the time grows
_ORDER_PRICE = 0.25  # 4% of the rows out of order cost as much as 1% of the quantization error
_TRIED_MOVES, _MOST_SWEEPS, _MOST_PASSES = 128, 12, 50
_LEAST_GAIN = 5e-4  # of a sweep, for another to follow
_WIDER_RADII = 1.5, 2.2, 3.3  # in last radii
_BLOCK_FEATURES = 4096


def can_refine(n_rows: int, grid: Grid) -> bool:
    return n_rows <= MOST_ROWS and 2 <= grid.n_units <= min(_MOST_UNITS, n_rows)


def compute_gram(rows: np.ndarray, mean: np.ndarray, feature_weights: np.ndarray) -> np.ndarray:
    """Return the weighted inner products of the centred rows, (n_rows, n_rows). A missing value counts as the mean."""
    gram = np.zeros((len(rows), len(rows)))
    for start in range(0, rows.shape[1], _BLOCK_FEATURES):
        span = slice(start, start + _BLOCK_FEATURES)
        points = np.nan_to_num((rows[:, span] - mean[span]) * np.sqrt(feature_weights[span]), copy=False)
        gram += points @ points.T
    return gram


class _Sums(NamedTuple):
    """Each unit's neighbourhood-weighted sum of rows, as its products with every row and with itself."""

    products: np.ndarray  # (n_rows, n_units)
    squares: np.ndarray  # (n_units,)
    weights: np.ndarray  # (n_units,)

    @classmethod
    def of(cls, gram: np.ndarray, influence: np.ndarray) -> Self:
        products = gram @ influence
        return cls(products, (influence * products).sum(0), influence.sum(0))

    def measure_distances(self) -> np.ndarray:
        """Return the squared distances from the rows to the prototypes, less the rows' own squared lengths."""
        return self.squares / self.weights**2 - self.products * (2 / self.weights)

    def move(self, gram: np.ndarray, row: int, change: np.ndarray) -> Self:
        """Return the sums after the `change`, (n_units,), in a row's neighbourhood weights."""
        squares = self.squares + change * (2 * self.products[row] + change * gram[row, row])
        return type(self)(self.products + np.outer(gram[row], change), squares, self.weights + change)


def refine(gram: np.ndarray, winners: np.ndarray, grid: Grid, sigma: float) -> np.ndarray:
    """Return better units for the rows than their `winners`, as neighbourhood weights: (n_rows, n_units).

    The moves start from those winners, and from what wider radii make of them. The best result is kept.
    """
    units = np.arange(grid.n_units)
    steps = grid.squared_distances(grid.positions, grid.positions)
    # The floor keeps a unit far from all rows at their mean, and its weight clear of the rounding of the moves.
    kernel, *wider = (np.exp(-0.5 * steps / (factor * sigma) ** 2).clip(1e-6) for factor in (1, *_WIDER_RADII))
    results = []
    for n_wider in range(len(wider) + 1):
        start = winners.copy()
        for each in wider[:n_wider][::-1]:
            _run_batch_passes(gram, each, start)
        results.append((_descend(gram, kernel, grid.apart(units[:, None], units), start), start))
    return kernel[min(results, key=lambda result: result[0])[1]]


def _descend(gram: np.ndarray, kernel: np.ndarray, is_apart: np.ndarray, winners: np.ndarray) -> float:
    """Change the `winners` in place while a move lowers their cost, and return that."""
    rows, norms = np.arange(len(gram)), gram.diagonal()

    def measure_cost(sums: _Sums) -> float:
        squares = sums.measure_distances()
        best = squares.argmin(1)
        error = np.sqrt((squares[rows, best] + norms).clip(0)).sum()
        squares[rows, best] = np.inf
        # A row must also be nearest to its unit among the `winners`, or the prototypes would not be their rows' means.
        n_faults = np.count_nonzero(is_apart[best, squares.argmin(1)]) + np.count_nonzero(best != winners)
        return error * math.exp(_ORDER_PRICE * n_faults / len(rows))

    for _ in range(_MOST_SWEEPS):
        sums = _run_batch_passes(gram, kernel, winners)
        cost = start = measure_cost(sums)
        for row, unit in _list_promising_moves(sums, kernel, winners, norms):
            former, winners[row] = winners[row], unit
            moved = sums.move(gram, row, kernel[unit] - kernel[former])
            if (new_cost := measure_cost(moved)) < cost * (1 - 1e-6):
                sums, cost = moved, new_cost
            else:
                winners[row] = former
        if cost > start * (1 - _LEAST_GAIN):
            break
    return measure_cost(_run_batch_passes(gram, kernel, winners))


def _run_batch_passes(gram: np.ndarray, kernel: np.ndarray, winners: np.ndarray) -> _Sums:
    """Make batch passes until the `winners`, which change in place, are the nearest units. Returns their sums."""
    sums = _Sums.of(gram, kernel[winners])
    for _ in range(_MOST_PASSES):
        if ((nearest := sums.measure_distances().argmin(1)) == winners).all():
            break
        winners[:] = nearest
        sums = _Sums.of(gram, kernel[nearest])
    return sums


def _list_promising_moves(sums: _Sums, kernel: np.ndarray, winners: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Return the pairs of a row and a unit that lower the map's squared error most, or raise it least."""
    changes = kernel - kernel[winners][:, None]
    squares = sums.squares + changes * (2 * sums.products[:, None] + changes * norms[:, None, None])
    gains = (squares / (sums.weights + changes)).sum(2)
    gains[np.arange(len(winners)), winners] = -np.inf
    return np.c_[np.unravel_index(np.argsort(-gains, axis=None, kind="stable")[:_TRIED_MOVES], gains.shape)]


def average_rows(rows: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """Return each unit's mean of the observed values, weighted by `influence`, (n_rows, n_units); or else NaN."""
    means = np.empty((influence.shape[1], rows.shape[1]), np.result_type(rows.dtype, np.float32))
    for start in range(0, rows.shape[1], _BLOCK_FEATURES):
        block = rows[:, start : start + _BLOCK_FEATURES]
        means[:, start : start + _BLOCK_FEATURES] = ratio(
            influence.T @ np.nan_to_num(block), influence.T @ ~np.isnan(block)
        )
    return means
