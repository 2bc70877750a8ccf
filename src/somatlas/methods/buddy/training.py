"""The published online rules: where the units start, who follows a best-matching unit, and the epochs.

Who follows whom is an array `pairs` of shape (n_pairs, 2): a leader, and a unit that moves along when the leader wins.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from somatlas._core.online import loop
from somatlas._core.online.dense_steps import DenseUpdater
from somatlas._core.online.steps import StepSettings, make_followers
from somatlas._core.search.metrics import Metric
from somatlas.grid import Grid
from somatlas.methods.buddy.demand import group_by_label
from somatlas.methods.buddy.geometry import Geometry


class TrainingPoints(NamedTuple):
    geometry: Geometry
    positions: np.ndarray  # (n_points, n_axes)
    weights: np.ndarray | None  # (n_points,): positive, with a mean of 1
    box: np.ndarray  # (2, n_axes): the bounding box


class BuddyRule(NamedTuple):
    """The checked parameters of `BuddySOM` that steer the epochs."""

    learning_rate: float
    decay: float
    buddy_rate: float
    adoption: bool
    margin: float
    order: str


class TrainedUnits(NamedTuple):
    positions: np.ndarray  # (n_units, n_axes)
    pairs: np.ndarray  # with the adoptions at the end
    adopters: np.ndarray  # (n_units,): the unit that last adopted each, or -1
    history: list[dict[str, float]]
    converged: bool


def make_starts(init: str, n_units: int, points: TrainingPoints, rng: np.random.Generator) -> np.ndarray:
    """Return positions, (n_units, n_axes). A grid spans the two widest axes, and is centred in the others."""
    low, high = points.box
    if init == "sample":
        chances = None if points.weights is None else points.weights / points.weights.sum()
        n_points = len(points.positions)
        drawn = points.positions[rng.choice(n_points, n_units, replace=n_units > n_points, p=chances)]
        starts = np.where(np.isnan(drawn), (low + high) / 2, drawn)
    elif init == "uniform":
        starts = rng.uniform(low, high, (n_units, len(low)))
    else:
        n_rows, n_cols = _choose_block_shape(n_units, len(low))
        row, col = np.divmod(np.arange(n_units), n_cols)
        widest = np.sort(np.argsort(low - high, kind="stable")[:2])
        shares = np.full((n_units, len(low)), 0.5)
        shares[:, widest[-1]], shares[:, widest[0]] = (row + 0.5) / n_rows, (col + 0.5) / n_cols
        starts = low + shares * (high - low)
    return _project_on_sphere(starts, points.positions[0]) if points.geometry.spherical else starts


def pair_block_neighbors(n_units: int, n_axes: int, movable: np.ndarray) -> np.ndarray:
    """Return the pairs of Block Party: each unit leads the `movable` ones among the eight around it."""
    neighbors = Grid(_choose_block_shape(n_units, n_axes), "rectangular").neighbors[:n_units]
    leaders, sides = np.nonzero(np.isin(neighbors, np.flatnonzero(movable)))
    return np.c_[leaders, neighbors[leaders, sides]]


def pair_buddies(geometry: Geometry, starts: np.ndarray, movable: np.ndarray, count: int, n_threads: int) -> np.ndarray:
    """Return the pairs of the Buddy System: each unit leads the `count` nearest others that are `movable`."""
    (followers,) = np.nonzero(movable)
    if not count or not len(followers):
        return np.empty((0, 2), np.intp)
    nearest = followers[geometry.find_nearest(starts, starts[followers], min(count + 1, len(followers)), n_threads)[0]]
    is_other = nearest != np.arange(len(starts))[:, None]
    leaders, ranks = np.nonzero(is_other & (is_other.cumsum(1) <= count))
    return np.c_[leaders, nearest[leaders, ranks]]


def train_units(
    points: TrainingPoints,
    units: np.ndarray,
    movable: np.ndarray,
    pairs: np.ndarray,
    rule: BuddyRule,
    epochs: Iterable[int],
    seed: int,
    n_threads: int,
) -> TrainedUnits:
    """Train from the positions `units`, until an epoch adopts no unit and moves none by the margin."""
    geometry = points.geometry
    n_units = len(units)
    setting = StepSettings((1, n_units), Metric(), points.box, None)
    order_of = loop.make_row_order(np.arange(len(points.positions)), rule.order, seed, 1)
    adopters = np.full(n_units, -1)
    history = []
    for epoch in epochs:
        rate = rule.learning_rate * rule.decay**epoch
        by_leader, bounds = group_by_label(pairs[:, 0], n_units)
        followers = make_followers(bounds, pairs[by_leader, 1], movable, (rate, rate * rule.buddy_rate))
        updater = DenseUpdater(units, setting)
        error = loop.run_steps(updater, points.positions, points.weights, order_of(epoch), followers) * geometry.scale
        updated = followers.won.copy()
        updated[pairs[followers.won[pairs[:, 0]], 1]] = True
        moved = _project_on_sphere(updater.codebook(), units) if geometry.spherical else updater.codebook()
        moved = np.where((updated & movable)[:, None], moved, units)  # the others stay to the last bit
        movement = float(geometry.measure(units, moved).max()) * geometry.scale
        units = moved

        orphans = np.flatnonzero(movable & ~updated) if rule.adoption else np.empty(0, np.intp)
        if len(orphans):  # only a unit that has won can adopt, since a mere follower pulls nobody
            (winners,) = np.nonzero(followers.won)
            adopters[orphans] = winners[geometry.find_nearest(units[orphans], units[winners], 1, n_threads)[0][:, 0]]
            pairs = np.r_[pairs, np.c_[adopters[orphans], orphans]]
        record = {"learning_rate": rate, "quantization_error": error, "movement": movement, "adopted": len(orphans)}
        history.append(record)
        if not len(orphans) and (movement < rule.margin or movement == 0):
            return TrainedUnits(units, pairs, adopters, history, converged=True)
    return TrainedUnits(units, pairs, adopters, history, converged=False)


def _choose_block_shape(n_units: int, n_axes: int) -> tuple[int, int]:
    """Return the squarest grid that holds the units, whose last row may be short, or on one axis a single row."""
    n_rows = round(math.sqrt(n_units)) if n_axes > 1 else 1
    return n_rows, -(-n_units // n_rows)


def _project_on_sphere(positions: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Return the nearest positions on the unit sphere, or `fallback` for its very centre."""
    norms = np.linalg.norm(positions, axis=1, keepdims=True)
    return np.where(norms > 1e-100, positions / np.maximum(norms, 1e-100), fallback)
