"""From new positions to a plan: which site goes where, in what order, and within which limits.

`origins` and `targets` are the sites' old and new positions, of shape (n_sites, n_axes).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.demand import Demand
from somatlas.methods.buddy.geometry import DEGREE_DECIMALS, Geometry, differ
from somatlas.methods.buddy.k_median import MoveLimits
from somatlas.methods.buddy.polish import Polisher

_MAX_MATCHED = 1000  # sites in one assignment problem, whose time grows with their cube
_NEGLIGIBLE_GAIN = 1e-6  # of the cost: no site is moved for less, unless one would be dead


class RankedMoves(NamedTuple):
    """Moves in greedy order: each gains most, given those before it."""

    sites: np.ndarray  # (n_moves,)
    costs: np.ndarray  # (n_moves + 1,): the mean distance before the first move, and after each
    max_distances: np.ndarray  # (n_moves + 1,)
    n_dead: np.ndarray  # (n_moves + 1,)
    # For each move, the n sites whose points it changes, and their new loads and costs, of shape (2, n).
    changes: list[tuple[np.ndarray, np.ndarray]]

    def head(self, count: int) -> "RankedMoves":
        figures = self.costs[: count + 1], self.max_distances[: count + 1], self.n_dead[: count + 1]
        return RankedMoves(self.sites[:count], *figures, self.changes[:count])

    def drop_useless(self) -> "RankedMoves":
        """Return the shortest prefix, perhaps empty, that reaches the lowest cost with the fewest dead sites."""
        (good,) = np.nonzero(self.costs <= min(self.costs.min() * (1 + _NEGLIGIBLE_GAIN), self.costs[0]))
        return self.head(int(good[self.n_dead[good].argmin()]))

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
    targets, origins = targets.copy(), limits.origins
    (movable,) = np.nonzero(limits.movable)
    n_strips = max(1, -(-len(movable) // _MAX_MATCHED))
    axes = np.argsort(-np.ptp(origins, axis=0))[:2]
    passes = [(origins, axes[0]), (targets, axes[-1]), (origins, axes[-1]), (targets, axes[0])]
    for positions, axis in passes if n_strips > 1 else passes[:1]:
        for strip in np.array_split(movable[np.argsort(positions[movable, axis], kind="stable")], n_strips):
            travel = geometry.chords_to_distances(cdist(origins[strip], targets[strip]))
            travel[travel > np.maximum(limits.max_move * (1 + 1e-10), travel.diagonal()[:, None])] = np.inf
            # Along a line, one long move is as long as a chain of short ones, and disturbs fewer sites.
            travel[travel > 0] += 1e-12
            targets[strip] = targets[strip[linear_sum_assignment(travel)[1]]]
    return targets


def rank_moves(
    demand: Demand, origins: np.ndarray, targets: np.ndarray, count: int | None = None, *, per_distance: bool = False
) -> RankedMoves:
    """Order the moves greedily by their gain, or by their gain per distance moved. Stop after `count` of them."""
    state, pending = demand.build_assignment(origins), differ(origins, targets)
    gains = np.where(pending, 0.0, -np.inf)
    travel = np.maximum(demand.geometry.measure(origins, targets), 1e-100) if per_distance else 1.0
    k_median.add_move_gains(demand.blocks, state, np.ones_like(state.affected), targets, 1.0, gains)

    def summarize() -> tuple[float, float, int]:
        return max(0.0, state.costs.sum()), state.max_distances.max(), (state.counts == 0).sum()

    sites, changes, figures = [], [], [summarize()]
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
    costs, max_distances, n_dead = np.array(figures).T
    return RankedMoves(np.array(sites, np.intp), costs, max_distances, n_dead, changes)


def make_plan(
    demand: Demand, limits: MoveLimits, trained: np.ndarray, max_sites: int | None, rng: np.random.Generator | None
) -> tuple[np.ndarray, RankedMoves, np.ndarray]:
    """Plan moves from the positions that the online rule has `trained`, with the polish if there is an `rng`.

    Return the plan's positions, which never cost more than the origins; its moves; and the "plain" positions, which are
    the rule's own, held to the limits.
    """
    geometry, origins = demand.geometry, limits.origins
    budget = max_sites if max_sites is not None and max_sites < limits.movable.sum() else None
    clipped = rematch(geometry, limits._replace(max_move=math.inf), trained)
    k_median.clip_moves(clipped, origins, limits.max_move, geometry.spherical)
    plain = clipped if budget is None else rank_moves(demand, origins, clipped, budget).apply(origins, clipped)
    targets = plain
    if rng is not None:
        polisher = Polisher(demand, limits, rng)
        targets = rematch(geometry, limits, polisher.polish(origins, clipped))
        if budget is not None and differ(origins, targets).sum() > budget:
            best = rank_moves(demand, origins, targets).head(budget).drop_useless().apply(origins, targets)
            targets = polisher.polish_with_budget(min([best, plain], key=demand.compute_cost), budget)
            targets = rematch(geometry, limits._replace(movable=differ(origins, targets)), targets)
    moves = rank_moves(demand, origins, targets).drop_useless()
    return moves.apply(origins, targets), moves, plain
