"""Maps without a grid: where the units start, who follows whom, and the epochs of the online rule."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.online import loop
from somatlas._core.online.dense_steps import DenseUpdater
from somatlas._core.online.steps import Setting, followers_of
from somatlas._core.search.metrics import Metric
from somatlas.grid import Grid
from somatlas.methods.buddy.space import Space, grouped

RULES = ("buddy", "block", "winner")
STARTS = ("auto", "uniform", "grid", "sample")
MARGIN = 1e-4  # of the diagonal of the points' bounding box


class Rule(NamedTuple):
    rate: float  # the winner's, in the first epoch
    decay: float
    share: float  # of that rate, for those who follow
    adoption: bool
    margin: float
    order: str


class Points(NamedTuple):
    space: Space
    places: np.ndarray
    weights: np.ndarray | None  # in their mean, and none is 0
    limits: np.ndarray  # (2, features): the bounding box


def block_shape(n_units: int) -> tuple[int, int]:
    """The squarest block that holds the units. Its last row may be short."""
    n_rows = round(math.sqrt(n_units))
    return n_rows, -(-n_units // n_rows)


def start(kind: str, n_units: int, points: Points, rng: np.random.Generator) -> np.ndarray:
    """Places of one of the kinds in `STARTS`. A grid spans the two widest features, and is centred in the others."""
    low, high = points.limits
    if kind == "sample":
        chances = None if points.weights is None else points.weights / points.weights.sum()
        picks = points.places[rng.choice(len(points.places), n_units, n_units > len(points.places), chances)]
        places = np.where(np.isnan(picks), (low + high) / 2, picks)
    elif kind == "uniform":
        places = rng.uniform(low, high, (n_units, len(low)))
    else:
        n_rows, n_cols = block_shape(n_units) if len(low) > 1 else (1, n_units)
        row, col = np.divmod(np.arange(n_units), n_cols)
        shares, axes = np.full((n_units, len(low)), 0.5), np.sort(np.argsort(low - high, kind="stable")[:2])
        shares[:, axes[-1]], shares[:, axes[0]] = (row + 0.5) / n_rows, (col + 0.5) / n_cols
        places = low + shares * (high - low)
    return _on_surface(places, points.places[0]) if points.space.spherical else places


def block_pairs(n_units: int, n_features: int) -> np.ndarray:
    """(leader, follower) for each unit and those around it in the block."""
    neighbors = Grid(block_shape(n_units) if n_features > 1 else (1, n_units), "rectangular").neighbors[:n_units]
    leaders, sides = np.nonzero((neighbors >= 0) & (neighbors < n_units))
    return np.c_[leaders, neighbors[leaders, sides]]


def buddy_pairs(space: Space, starts: np.ndarray, free: np.ndarray, count: int, n_threads: int) -> np.ndarray:
    """(leader, follower) for each unit and the `count` others that are nearest to it, of those that are `free`."""
    (others,) = np.nonzero(free)
    if not count or not len(others):
        return np.empty((0, 2), np.intp)
    near = others[space.nearest(starts, starts[others], min(count + 1, len(others)), n_threads)[0]]
    another = near != np.arange(len(starts))[:, None]
    leaders, ranks = np.nonzero(another & (another.cumsum(1) <= count))
    return np.c_[leaders, near[leaders, ranks]]


class Team:
    """Units that follow the points, and each other.

    Attributes
    ----------
    places : ndarray
    pairs : ndarray of shape (n, 2)
        Each leader with a follower.
    adopters : ndarray
        The unit that last adopted each, or -1.
    history : list of dict
    """

    def __init__(self, starts: np.ndarray, free: np.ndarray, pairs: np.ndarray, n_threads: int) -> None:
        self.places, self.pairs, self._free, self._n_threads = starts.copy(), pairs, free, n_threads
        self.adopters, self.converged = np.full(len(starts), -1), False
        self.history: list[dict[str, Any]] = []

    def train(self, points: Points, rule: Rule, epochs: Iterable[int], seed: int) -> None:
        """Make `epochs` until one adopts nobody and moves no unit by the margin."""
        space, n_units = points.space, len(self.places)
        setting = Setting((1, n_units), Metric(), points.limits, None)
        picks = loop.presentation(np.arange(len(points.places)), rule.order, seed, 1)
        for epoch in epochs:
            rate, walk = rule.rate * rule.decay**epoch, DenseUpdater(self.places, setting)
            order, bounds = grouped(self.pairs[:, 0], n_units)
            followers = followers_of(bounds, self.pairs[order, 1], self._free, (rate, rate * rule.share))
            error, won = loop.present(walk, points.places, points.weights, picks(epoch), followers), followers.won
            updated = won.copy()
            updated[self.pairs[won[self.pairs[:, 0]], 1]] = True
            moved = _on_surface(walk.codebook(), self.places) if space.spherical else walk.codebook()
            # The others are exactly where they were, and not just to rounding.
            moved = np.where((updated & self._free)[:, None], moved, self.places)
            movement, self.places = float(space.between(self.places, moved).max()) * space.unit, moved
            lost = np.flatnonzero(self._free & ~updated & rule.adoption)
            self._adopt(space, lost, np.flatnonzero(won))
            self.history.append(
                {
                    "learning_rate": rate,
                    "quantization_error": error * space.unit,
                    "movement": movement,
                    "adopted": len(lost),
                }
            )
            self.converged = not len(lost) and (movement < rule.margin or movement == 0)
            if self.converged:
                break

    def _adopt(self, space: Space, lost: np.ndarray, winners: np.ndarray) -> None:
        """Each of the `lost` follows the nearest winner from now on. Only a winner pulls anybody."""
        if len(lost):
            nearest = space.nearest(self.places[lost], self.places[winners], 1, self._n_threads)[0]
            self.adopters[lost] = winners[nearest[:, 0]]
            self.pairs = np.r_[self.pairs, np.c_[self.adopters[lost], lost]]


def _on_surface(places: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The nearest places on the sphere, or `otherwise` for its very centre."""
    sizes = np.linalg.norm(places, axis=1, keepdims=True)
    return np.where(sizes > 1e-100, places / np.maximum(sizes, 1e-100), otherwise)
