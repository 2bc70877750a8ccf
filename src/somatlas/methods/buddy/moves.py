"""From new positions to a plan: which site goes where, in what order, and within which limits.

`origins` and `targets` are the sites' old and new positions, of shape (n_sites, n_axes).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.demand import Demand
from somatlas.methods.buddy.geometry import DEGREE_DECIMALS, Geometry, differ
from somatlas.methods.buddy.k_median import MoveLimits
from somatlas.methods.buddy.polish import Polisher

_MAX_MATCHED = 1000  # sites in one assignment problem, whose time grows with their cube
# A move gains next to nothing below both of the next two shares.
_NEGLIGIBLE_GAIN = 1e-3  # of the cost
_NEGLIGIBLE_GAIN_PER_SITE = 0.02  # of an average site's cost
_MAX_FORGONE_GAIN = 4e-3  # of the cost, by all such moves together


class RankedMoves(NamedTuple):
    """Moves in greedy order: each gains most, given those before it."""

    sites: np.ndarray  # (n_moves,)
    costs: np.ndarray  # (n_moves + 1,): the mean distance before the first move, and after each
    max_distances: np.ndarray  # (n_moves + 1,)
    # For each move, the n sites whose points it changes, and their new loads and costs, of shape (2, n).
    changes: list[tuple[np.ndarray, np.ndarray]]

    def head(self, count: int) -> "RankedMoves":
        figures = self.costs[: count + 1], self.max_distances[: count + 1]
        return RankedMoves(self.sites[:count], *figures, self.changes[:count])

    def drop_useless(self) -> "RankedMoves":
        """Return the shortest prefix, perhaps empty, that reaches the lowest cost."""
        return self.head(int(self.costs.argmin()))

    def apply(self, origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the positions after these moves, and no others."""
        return np.where(np.isin(np.arange(len(origins)), self.sites)[:, None], targets, origins)


def make_limits(geometry: Geometry, origins: np.ndarray, movable: np.ndarray, max_move: float = math.inf) -> MoveLimits:
    """Return limits just short of `max_move`, in the user's unit, so that rounded coordinates are within it too."""
    rounding = 2 * math.radians(10.0**-DEGREE_DECIMALS) if geometry.spherical else 1e-15
    return MoveLimits(origins, movable, max(0.0, max_move / geometry.scale * (1 - 1e-9) - rounding))


def rematch(geometry: Geometry, limits: MoveLimits, targets: np.ndarray) -> np.ndarray:
    """Permute the movable sites' `targets` for the least total travel, by minimum-cost assignment.

    Too many sites for one assignment are matched in strips, four times over, which comes close to the optimum.
    """
    targets = targets.copy()
    origins = limits.origins
    (movable,) = np.nonzero(limits.movable)
    n_strips = max(1, -(-len(movable) // _MAX_MATCHED))
    axes = np.argsort(-np.ptp(origins, axis=0))[:2]
    passes = [(origins, axes[0]), (targets, axes[-1]), (origins, axes[-1]), (targets, axes[0])]
    for positions, axis in passes if n_strips > 1 else passes[:1]:
        for strip in np.array_split(movable[np.argsort(positions[movable, axis], kind="stable")], n_strips):
            travel = geometry.measure_pairs(origins[strip], targets[strip])
            travel[travel > np.maximum(limits.max_move * (1 + 1e-10), travel.diagonal()[:, None])] = np.inf
            # Along a line, one long move is as long as a chain of short ones, and disturbs fewer sites.
            travel[travel > 0] += 1e-12
            targets[strip] = targets[strip[linear_sum_assignment(travel)[1]]]
    return targets


def rank_moves(
    demand: Demand, origins: np.ndarray, targets: np.ndarray, count: int | None = None, *, per_distance: bool = False
) -> RankedMoves:
    """Order the moves greedily by their gain, or by their gain per distance moved. Stop after `count` of them."""
    state = demand.build_assignment(origins)
    pending = differ(origins, targets)
    gains = np.where(pending, 0.0, -np.inf)
    travel = np.maximum(demand.geometry.measure(origins, targets), 1e-100) if per_distance else 1.0
    k_median.add_move_gains(demand.blocks, state, np.ones_like(state.affected), targets, 1.0, gains)

    def summarize() -> tuple[float, float]:
        return max(0.0, state.costs.sum()), state.max_distances.max()

    sites = []
    changes = []
    figures = [summarize()]
    for _ in range(min(int(pending.sum()), len(origins) if count is None else count)):
        site = int((gains / travel).argmax())
        gains[site] = -np.inf
        before = np.stack([state.loads, state.costs])
        k_median.make_move(demand.blocks, state, site, targets, gains)
        state.loads[state.counts == 0] = state.costs[state.counts == 0] = 0  # and not what rounding has left
        after = np.stack([state.loads, state.costs])
        (changed,) = np.nonzero((after != before).any(0))
        sites.append(site)
        changes.append((changed, after[:, changed].clip(0)))
        figures.append(summarize())
    costs, max_distances = np.array(figures).T
    return RankedMoves(np.array(sites, np.intp), costs, max_distances, changes)


def find_negligible_gain(cost: float, n_sites: int) -> tuple[float, float]:
    """Return the gain below which a move is not proposed, and how much of `cost` all such moves may forgo."""
    return cost * min(_NEGLIGIBLE_GAIN, _NEGLIGIBLE_GAIN_PER_SITE / n_sites), cost * _MAX_FORGONE_GAIN


def drop_negligible(demand: Demand, limits: MoveLimits, targets: np.ndarray) -> np.ndarray:
    """Take back the moves that gain next to nothing, the least first. Return the remaining targets, rematched.

    A target may also lie beside the origin of another site that moves on. That one can then stay instead.
    """
    geometry, origins = demand.geometry, limits.origins
    (moved,) = np.nonzero(differ(origins, targets))
    if not len(moved):
        return targets
    state = demand.build_assignment(targets)
    negligible, allowance = find_negligible_gain(state.costs.sum(), len(origins))
    retreats = [origins]
    if limits.max_move == math.inf:
        retreats.append(origins[moved[geometry.find_nearest(targets, origins[moved], 1, demand.n_threads)[0][:, 0]]])
    for retreat in retreats:
        gains = np.where(differ(origins, state.sites), 0.0, -np.inf)
        k_median.add_move_gains(demand.blocks, state, np.ones_like(state.affected), retreat, 1.0, gains)
        while gains.max() >= -min(negligible, allowance):
            site = int(gains.argmax())
            allowance += gains[site]
            gains[site] = -np.inf
            k_median.make_move(demand.blocks, state, site, retreat, gains)
    if not differ(state.sites, targets).any():
        return targets
    return rematch(geometry, limits._replace(movable=differ(origins, state.sites)), state.sites)


class MovePlanner:
    """Plans for sites that may stand anywhere, from the positions that the online rule has `trained`.

    With an `rng` the plans are polished. The plan for a number of moves is the same whichever others were made before.
    """

    def __init__(
        self, demand: Demand, limits: MoveLimits, trained: np.ndarray, rng: np.random.Generator | None
    ) -> None:
        self.demand = demand
        self.limits = limits
        geometry, origins = demand.geometry, limits.origins
        self._clipped = rematch(geometry, limits._replace(max_move=math.inf), trained)
        k_median.clip_moves(self._clipped, origins, limits.max_move, geometry.spherical)
        targets = self._clipped
        if rng is not None:
            targets = rematch(geometry, limits, Polisher(demand, limits, rng).polish(origins, self._clipped))
        self.seed = None if rng is None else int(rng.integers(2**63))
        self._unlimited = self._finish(targets)

    def make_plain(self, max_sites: int | None) -> np.ndarray:
        """Return the rule's own positions, held to the limits."""
        origins = self.limits.origins
        if max_sites is None or max_sites >= self.limits.movable.sum():
            return self._clipped
        return rank_moves(self.demand, origins, self._clipped, max_sites).apply(origins, self._clipped)

    def make_plan(self, max_sites: int | None) -> tuple[np.ndarray, RankedMoves]:
        """Return positions that never cost more than the origins, and the moves to them."""
        (targets, moves), origins = self._unlimited, self.limits.origins
        if max_sites is None or len(moves.sites) <= max_sites:
            return targets, moves
        best = moves.head(max_sites).drop_useless().apply(origins, targets)
        targets = min([best, self.make_plain(max_sites)], key=self.demand.compute_cost)
        if self.seed is not None:
            polisher = Polisher(self.demand, self.limits, np.random.default_rng([self.seed, max_sites]))
            targets = polisher.polish_with_budget(targets, max_sites)
            targets = rematch(self.demand.geometry, self.limits._replace(movable=differ(origins, targets)), targets)
        return self._finish(targets)

    def _finish(self, targets: np.ndarray) -> tuple[np.ndarray, RankedMoves]:
        origins = self.limits.origins
        targets = drop_negligible(self.demand, self.limits, targets)
        moves = rank_moves(self.demand, origins, targets).drop_useless()
        return moves.apply(origins, targets), moves
