"""What every step of the online rule shares: the choice of the winner, and the rate at which each unit follows it.

Arrays with a number for each unit are padded by `lanes`, since whole vectors are written past the last unit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.search.top_k import lowest
from somatlas._core.simd.jit import inlined
from somatlas._core.simd.vectors import (
    LANES,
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

GIVEN = (0,) * 6  # a kind of distance, told to the kernels as the norms are: that of a user's function
BUNDLE = 4  # vectors of units that are measured and moved together
TILE = BUNDLE * LANES


class RateTable(NamedTuple):
    """One epoch's rates, by the steps from the winner."""

    lines: np.ndarray
    rates: np.ndarray  # as in a `Footprint`; if `weighted`, the logarithms of 1 less each
    weighted: bool

    def moving(self, shape: tuple[int, int]) -> float:
        """About the share of the units that a step moves."""
        return len(self.lines) / shape[0]


class Followers(NamedTuple):
    """One epoch's rates on a map without a grid, where each unit has a list of those that follow it."""

    bounds: np.ndarray  # (units + 1,): where each unit's list begins
    listed: np.ndarray
    free: np.ndarray  # whether a unit follows the rows that it wins itself
    rates: tuple[float, float]  # the winner's, and the others'
    logs: tuple[float, float]  # of 1 less each
    won: np.ndarray  # set for each unit that wins a row

    def moving(self, shape: tuple[int, int]) -> float:
        return (1 + len(self.listed) / len(self.free)) * LANES / len(self.free)


class Conscience(NamedTuple):
    """DeSieno's handicap on units that win often."""

    wins: np.ndarray  # each unit's running share of the wins
    rate: float  # how fast the shares follow
    reach: float  # a unit's squared distance grows by its share times the square of this


class Setting(NamedTuple):
    shape: tuple[int, int]
    metric: Metric
    limits: np.ndarray  # (2, features): no value of a row lies beyond them
    conscience: Conscience | None


class StepBuffers(NamedTuple):
    """The units' numbers within a step."""

    shape: tuple[int, int]
    scores: np.ndarray  # they rise with the distance from the row
    keys: np.ndarray  # the scores after the conscience
    rates: np.ndarray  # 0 between steps
    wins: np.ndarray  # empty without a conscience
    constants: tuple[float, float]  # the conscience's rate, and its factor on the shares
    errors: np.ndarray  # the weighted sum of the winners' distances, and their weight


def lanes(n_units: int, dtype: Any, count: int) -> np.ndarray:
    """`count` padded lines of zeros."""
    result = aligned_empty((count, padded(n_units) + TILE), dtype)
    result[:] = 0
    return result


def new_board(shape: tuple[int, int], dtype: Any, conscience: Conscience | None, length: float) -> StepBuffers:
    """A board for distances in which the metric's own 1 has this `length`."""
    n_units = shape[0] * shape[1]
    scores, keys, rates, wins = lanes(n_units, dtype, 4)
    if conscience is None:
        return StepBuffers(shape, scores, keys, rates, wins[:0], (0.0, 0.0), np.zeros(2))
    wins[:n_units] = conscience.wins
    constants = (conscience.rate, min(conscience.reach * length, 1e153) ** 2)
    return StepBuffers(shape, scores, keys, rates, wins, constants, np.zeros(2))


def pull_of(footprint: Footprint, rate: float, weighted: bool, dtype: Any) -> RateTable:
    rates = rate * footprint.weights
    if weighted:
        with np.errstate(divide="ignore"):
            rates = np.log1p(-rates)
    return RateTable(footprint.lines, read_only(rates, dtype), weighted)


def followers_of(bounds: np.ndarray, listed: np.ndarray, free: np.ndarray, rates: tuple[float, float]) -> Followers:
    first, second = (math.log1p(-rate) if rate < 1 else -1e300 for rate in rates)
    return Followers(bounds, listed, free, rates, (first, second), np.zeros(len(free), bool))


@inlined
def choose(board: StepBuffers, squared: bool, factor: float) -> int:
    """The winner, or -1. The scores are distances, or `squared` ones; `factor` makes up for gaps."""
    n_units = board.shape[0] * board.shape[1]
    if not len(board.wins):
        return lowest(board.scores, n_units)
    for start in range(0, n_units, LANES):
        scores = load(board.scores, start)
        squares = scores if squared else scores * absolute(scores)
        store(board.keys, start, fma(load(board.wins, start), board.constants[1], squares * factor))
    return lowest(board.keys, n_units)


@inlined
def reward(board: StepBuffers, winner: int, weight: float, squared: bool, factor: float) -> None:
    """Count a row's win and its distance."""
    score = np.float64(board.scores[winner])
    board.errors[0] += weight * (math.sqrt(score * factor) if squared else score * math.sqrt(factor))
    board.errors[1] += weight
    if len(board.wins):
        rate = board.constants[0] if weight == 1 else 1 - (1 - board.constants[0]) ** weight
        for start in range(0, board.shape[0] * board.shape[1], LANES):
            store(board.wins, start, load(board.wins, start) * (1 - rate))
        board.wins[winner] += rate


_SERIES = tuple(1 / math.factorial(power) for power in range(10, 0, -1))


@inlined
def _expm1(x: Any) -> Any:
    """``exp(x) - 1`` for x up to 0: the series at x / 256, and the formula for twice the argument eight times."""
    x = maximum(x, -40.0) * 2.0**-8
    result = zeros_like(x)
    for coefficient in _SERIES:
        result = fma(result, x, coefficient)
    result = result * x
    for _ in range(8):
        result = result * (result + 2.0)
    return result


def spread(board: StepBuffers, pull: RateTable | Followers, winner: int, weight: float) -> tuple[int, int]:
    """Write the rate of each unit that follows `winner`. Returns the span of whole vectors that holds them."""
    raise NotImplementedError("Only a kernel can call this.")


@overload(spread, jit_options={"forceinline": True}, strict=False)
def _spread_for(board: Any, pull: Any, winner: Any, weight: Any) -> Any:
    chosen = _spread_on_grid if pull.instance_class is RateTable else _spread_by_list
    return lambda board, pull, winner, weight: chosen(board, pull, winner, weight)


@inlined
def _spread_by_list(board: StepBuffers, pull: Followers, winner: int, weight: float) -> tuple[int, int]:
    own, others = pull.rates
    if weight != 1:
        own, others = -math.expm1(pull.logs[0] * weight), -math.expm1(pull.logs[1] * weight)
    pull.won[winner], board.rates[winner] = True, own * pull.free[winner]
    first = last = winner
    for place in range(pull.bounds[winner], pull.bounds[winner + 1]):
        unit = pull.listed[place]
        board.rates[unit], first, last = others, min(first, unit), max(last, unit)
    return first & -LANES, last + 1


@inlined
def _spread_on_grid(board: StepBuffers, pull: RateTable, winner: int, weight: float) -> tuple[int, int]:
    (n_rows, n_cols), rates = board.shape, board.rates
    row = np.intp(np.uint32(winner) // np.uint32(n_cols))
    skip, first, stop = n_cols - 1 - (winner - row * n_cols), n_rows * n_cols, 0
    for line in range(len(pull.lines)):
        start = (row + pull.lines[line]) * n_cols
        if 0 <= start < n_rows * n_cols:
            first, stop = min(first, start), start + n_cols
            # The last vector of a line spills zeros into the next, which is written after it.
            for col in range(0, n_cols, LANES):
                store(rates, start + col, load_some(pull.rates, (row & 1, line, skip + col), n_cols - col))
    first &= -LANES
    if pull.weighted:
        for start in range(first, stop, LANES):
            store(rates, start, _expm1(load(rates, start) * weight) * -1.0)
    return first, stop


@inlined
def any_follows(board: StepBuffers, start: int, count: int) -> bool:
    """Whether any of the `count` units from `start` on has a rate."""
    rates = load(board.rates, start)
    for offset in range(LANES, count, LANES):
        rates = rates + load(board.rates, start + offset)
    return bits(rates == 0.0) != 2**LANES - 1
