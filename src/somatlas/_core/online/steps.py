"""What every step of the online rule shares: the choice of the winner, and the rate at which each unit follows it.

Arrays with a number for each unit are padded by `make_unit_arrays`, since whole vectors are written past the last unit.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.search.top_k import find_argmin
from somatlas._core.simd.jit import inlined
from somatlas._core.simd.vectors import (
    LANES,
    Vector,
    absolute,
    aligned_empty,
    bits,
    fma,
    load,
    load_some,
    maximum,
    padded,
    store,
    zeros_like,
)
from somatlas.schedules import Footprint

BUNDLE = 4  # vectors of units that are measured and moved together
TILE = BUNDLE * LANES


class RateTable(NamedTuple):
    """One epoch's neighbourhood on a grid: each unit's learning rate, by its offset from the winner."""

    lines: np.ndarray  # the offsets of the grid's rows that move
    rates: np.ndarray  # as in a `Footprint`; if `weighted`, the logarithms of 1 less each
    weighted: bool

    def estimate_moving_share(self, shape: tuple[int, int]) -> float:
        """Return about the share of the units that a step moves."""
        return len(self.lines) / shape[0]


class Followers(NamedTuple):
    """One epoch's neighbourhood on a map without a grid, where each unit has a list of those that follow it."""

    bounds: np.ndarray  # (units + 1,): where each unit's list begins
    listed: np.ndarray  # the lists, one after the other
    free: np.ndarray  # whether a unit follows the rows that it wins itself
    rates: tuple[float, float]  # the winner's, and the others'
    logs: tuple[float, float]  # of 1 less each
    won: np.ndarray  # set for each unit that wins a row

    def estimate_moving_share(self, shape: tuple[int, int]) -> float:
        return (1 + len(self.listed) / len(self.free)) * LANES / len(self.free)


class Conscience(NamedTuple):
    """DeSieno's conscience: a bias against units that win often."""

    wins: np.ndarray  # each unit's running share of the wins
    rate: float  # how fast the shares follow
    strength: float  # a unit's squared distance grows by its share times the square of this


class StepSettings(NamedTuple):
    shape: tuple[int, int]
    metric: Metric
    limits: np.ndarray  # (2, features): no value of a row lies beyond them
    conscience: Conscience | None


class StepBuffers(NamedTuple):
    """The units' numbers within a step, in padded arrays."""

    shape: tuple[int, int]
    scores: np.ndarray  # they rise with the distance from the row
    biased_scores: np.ndarray  # the squared distances plus the conscience's bias
    rates: np.ndarray  # 0 between steps
    wins: np.ndarray  # empty without a conscience
    conscience: tuple[float, float]  # the conscience's rate, and its factor on the shares
    errors: np.ndarray  # the weighted sum of the winners' distances, and their weight


StepRates = RateTable | Followers


class Updater(Protocol):
    """A codebook in a layout of its own, which rows move one after the other."""

    dtype: np.dtype  # of its arithmetic
    distance_scale: float  # what a distance of 1 measures in the buffers
    buffers: StepBuffers

    def estimate_step_cost(self, rows: np.ndarray | csr_array) -> float:
        """Return about the nanoseconds that a step takes."""

    def run(self, rows: np.ndarray | csr_array, weights: np.ndarray, neighborhood: StepRates) -> None:
        """Take a step for each row."""

    def codebook(self) -> np.ndarray:
        """Return a copy of the units, of shape (n_units, n_features)."""


def make_unit_arrays(n_units: int, dtype: DTypeLike, count: int) -> np.ndarray:
    """Return `count` arrays of zeros, with an entry for each unit and padding."""
    result = aligned_empty((count, padded(n_units) + TILE), np.dtype(dtype).type)
    result[:] = 0
    return result


def make_buffers(
    shape: tuple[int, int], dtype: DTypeLike, conscience: Conscience | None, distance_scale: float
) -> StepBuffers:
    """Return the buffers for distances that are `distance_scale` times the metric's own."""
    n_units = shape[0] * shape[1]
    scores, biased_scores, rates, wins = make_unit_arrays(n_units, dtype, 4)
    if conscience is None:
        return StepBuffers(shape, scores, biased_scores, rates, wins[:0], (0.0, 0.0), np.zeros(2))
    wins[:n_units] = conscience.wins
    bias = min(conscience.strength * distance_scale, 1e153) ** 2
    return StepBuffers(shape, scores, biased_scores, rates, wins, (conscience.rate, bias), np.zeros(2))


def make_rate_table(footprint: Footprint, rate: float, weighted: bool, dtype: DTypeLike) -> RateTable:
    """Return the rates. A row of weight w counts as w steps, so `weighted` rows move a unit by 1 - (1 - rate)**w."""
    rates = rate * footprint.weights
    if weighted:
        with np.errstate(divide="ignore"):
            rates = np.log1p(-rates)
    return RateTable(footprint.lines, read_only(rates, dtype), weighted)


def make_followers(bounds: np.ndarray, listed: np.ndarray, free: np.ndarray, rates: tuple[float, float]) -> Followers:
    first, second = (math.log1p(-rate) if rate < 1 else -1e300 for rate in rates)
    return Followers(bounds, listed, free, rates, (first, second), np.zeros(len(free), bool))


@inlined
def choose_winner(buffers: StepBuffers, squared: bool, factor: float) -> int:
    """Return the winner, or -1. The scores are distances, or `squared` ones; `factor` makes up for missing values."""
    n_units = buffers.shape[0] * buffers.shape[1]
    if not len(buffers.wins):
        return find_argmin(buffers.scores, n_units)
    for start in range(0, n_units, LANES):
        scores = load(buffers.scores, start)
        squares = scores if squared else scores * absolute(scores)
        store(buffers.biased_scores, start, fma(load(buffers.wins, start), buffers.conscience[1], squares * factor))
    return find_argmin(buffers.biased_scores, n_units)


@inlined
def record_win(buffers: StepBuffers, winner: int, weight: float, squared: bool, factor: float) -> None:
    """Count a row's win and its distance."""
    score = np.float64(buffers.scores[winner])
    buffers.errors[0] += weight * (math.sqrt(score * factor) if squared else score * math.sqrt(factor))
    buffers.errors[1] += weight
    if len(buffers.wins):
        rate = buffers.conscience[0] if weight == 1 else 1 - (1 - buffers.conscience[0]) ** weight
        for start in range(0, buffers.shape[0] * buffers.shape[1], LANES):
            store(buffers.wins, start, load(buffers.wins, start) * (1 - rate))
        buffers.wins[winner] += rate


_SERIES = tuple(1 / math.factorial(power) for power in range(10, 0, -1))


@inlined
def _expm1(x: Vector) -> Vector:
    """Return ``exp(x) - 1`` for x up to 0: the series at x / 256, and the doubling formula eight times."""
    x = maximum(x, -40.0) * 2.0**-8
    result = zeros_like(x)
    for coefficient in _SERIES:
        result = fma(result, x, coefficient)
    result = result * x
    for _ in range(8):
        result = result * (result + 2.0)
    return result


def write_rates(buffers: StepBuffers, neighborhood: StepRates, winner: int, weight: float) -> tuple[int, int]:
    """Write the rate of each unit that follows `winner`. Returns the span of whole vectors that holds them."""
    raise NotImplementedError("Only a kernel can call this.")


@overload(write_rates, jit_options={"forceinline": True}, strict=False)
def _choose_rate_writer(buffers: Any, neighborhood: Any, winner: Any, weight: Any) -> Any:
    chosen = _write_grid_rates if neighborhood.instance_class is RateTable else _write_follower_rates
    return lambda buffers, neighborhood, winner, weight: chosen(buffers, neighborhood, winner, weight)


@inlined
def _write_follower_rates(buffers: StepBuffers, neighborhood: Followers, winner: int, weight: float) -> tuple[int, int]:
    winner_rate, follower_rate = neighborhood.rates
    if weight != 1:
        winner_rate = -math.expm1(neighborhood.logs[0] * weight)
        follower_rate = -math.expm1(neighborhood.logs[1] * weight)
    neighborhood.won[winner] = True
    buffers.rates[winner] = winner_rate if neighborhood.free[winner] else 0.0
    first = last = winner
    for index in range(neighborhood.bounds[winner], neighborhood.bounds[winner + 1]):
        unit = neighborhood.listed[index]
        buffers.rates[unit] = follower_rate
        first, last = min(first, unit), max(last, unit)
    return first & -LANES, last + 1


@inlined
def _write_grid_rates(buffers: StepBuffers, neighborhood: RateTable, winner: int, weight: float) -> tuple[int, int]:
    n_rows, n_cols = buffers.shape
    rates = buffers.rates
    row = np.intp(np.uint32(winner) // np.uint32(n_cols))
    skip = n_cols - 1 - (winner - row * n_cols)  # the table's entry for the grid's first column
    first, stop = n_rows * n_cols, 0
    for line in range(len(neighborhood.lines)):
        start = (row + neighborhood.lines[line]) * n_cols
        if 0 <= start < n_rows * n_cols:
            first, stop = min(first, start), start + n_cols
            # The last vector of a line spills zeros into the next, which is written after it.
            for col in range(0, n_cols, LANES):
                store(rates, start + col, load_some(neighborhood.rates, (row & 1, line, skip + col), n_cols - col))
    first &= -LANES
    if neighborhood.weighted:
        for start in range(first, stop, LANES):
            store(rates, start, _expm1(load(rates, start) * weight) * -1.0)
    return first, stop


@inlined
def any_unit_moves(buffers: StepBuffers, start: int, count: int) -> bool:
    """Tell whether any of the `count` units from `start` on has a rate."""
    rates = load(buffers.rates, start)
    for offset in range(LANES, count, LANES):
        rates = rates + load(buffers.rates, start + offset)
    return bits(rates == 0.0) != 2**LANES - 1
