"""A sample of the rows that misses no far group."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.batch.unit_sums import NO_WEIGHTS
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, load_some, total, where, zeros_like

# The part of a sample that is drawn by distance from the mean, rather than by weight alone.
FAR_SHARE = 0.25


def masses_of(scores: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """The rows' weight, and the weighted sum of their `scores`."""
    return _masses(scores, NO_WEIGHTS if weights is None else weights)


class ImportanceSampler(NamedTuple):
    """A draw of rows by weight, and partly by weight times score.

    The rows' chances are laid end to end, and there is one ticket in each stretch of length 1, so sorted rows are
    covered evenly. The winners are dealt out in steps of the golden ratio, which makes every run of them even too.
    """

    by_weight: float
    by_score: float
    tickets: np.ndarray

    @classmethod
    def of(cls, masses: Any, count: int, seed: int) -> "ImportanceSampler":
        """The draw of `count` rows that have these `masses`."""
        mass, far_mass = map(float, masses)
        by_score = FAR_SHARE * count / far_mass if far_mass > 0 else 0.0
        tickets = np.random.default_rng(seed).random(count)
        tickets += np.arange(count)
        return cls((count - by_score * far_mass) / mass, by_score, tickets)

    @property
    def order(self) -> np.ndarray:
        """The tickets in the order in which they are dealt out."""
        return _golden_order(len(self.tickets))

    def split(self, masses: np.ndarray) -> list["ImportanceSampler"]:
        """The part that falls to each run of the rows, given their `masses`."""
        ends = np.cumsum(masses @ [self.by_weight, self.by_score])
        cuts = np.searchsorted(self.tickets, np.where(ends < ends[-1], ends, np.inf)[:-1])
        parts = zip(np.split(self.tickets, cuts), [0.0, *ends], strict=False)
        return [self._replace(tickets=tickets - start) for tickets, start in parts]

    def winners(self, scores: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The row of each ticket, and the weight that undoes its bias."""
        picks, undone = np.empty(len(self.tickets), np.intp), np.empty(len(self.tickets))
        _draw(scores, NO_WEIGHTS if weights is None else weights, *self, picks, undone)
        return picks, undone


@lru_cache(maxsize=1)
def _golden_order(count: int) -> np.ndarray:
    step = max(1, round(count * 0.6180339887))
    while math.gcd(step, count) > 1:
        step += 1
    return np.arange(0, count * step, step) % count


def draw(scores: np.ndarray, weights: np.ndarray | None, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` winners of a `ImportanceSampler`, dealt out, and their weights."""
    lottery = ImportanceSampler.of(masses_of(scores, weights), count, seed)
    picks, undone = lottery.winners(scores, weights)
    return picks.take(lottery.order), undone.take(lottery.order)


@kernel
def _masses(scores: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mass = far_mass = zeros_like(load_some(scores, 0, 0))
    for start in range(0, len(scores), LANES):
        values = load_some(scores, start, len(scores) - start)
        if len(weights):
            shares = load_some(weights, start, len(scores) - start)
            mass, values = mass + shares, where(shares == 0.0, 0.0, values * shares)
        far_mass = far_mass + values
    return total(mass) if len(weights) else float(len(scores)), total(far_mass)


@kernel
def _draw(
    scores: np.ndarray,
    weights: np.ndarray,
    by_weight: float,
    by_score: float,
    tickets: np.ndarray,
    picks: np.ndarray,
    undone: np.ndarray,
) -> None:
    drawn, reached, last = np.uintp(0), 0.0, np.uintp(0)
    for row in range(np.uintp(len(scores))):
        weight = weights[row] if len(weights) else 1.0
        if weight > 0:
            last = np.uintp(row)
            reached += weight * (by_weight + by_score * scores[row])
        # Rounding may leave the chances a little short of the last ticket.
        while drawn < len(picks) and (tickets[drawn] < reached or row == len(scores) - 1):
            picks[drawn], undone[drawn] = last, by_weight / (by_weight + by_score * scores[last])
            drawn += np.uintp(1)
