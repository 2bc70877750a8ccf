"""The polish: iterated local search for the weighted k-median problem, with sites that may stand anywhere.

The cost is the weighted mean distance from the demand points to their nearest sites. Three kinds of step lower it:

1. *Locate-allocate*: allocate each point to its nearest site, move each site towards the geometric median of its points
   by Weiszfeld steps, and repeat. This is Lloyd's algorithm for distances that are not squared.
2. *Swap*: take a badly served point as a *candidate*, find the site that is best moved there, and move it if that
   lowers the cost. A *sweep* tries many candidates in turn. This escapes the local minima of step 1, and puts *dead*
   sites, which serve no point, to work.
3. *Perturb*: put up to three sites on random points, repeat steps 1 and 2, and keep the result if it is better. Only a
   small problem gets this.

The search runs on `Demand.coreset`, a sample of a large demand, and ends with step 1 on all the points. The result
never costs more than the start, and keeps to the `MoveLimits`. The kernels of steps 1 and 2 are in `k_median`. All
arrays of sites have the shape (n_sites, n_axes).
"""

import math
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.demand import Demand, group_by_label
from somatlas.methods.buddy.geometry import differ
from somatlas.methods.buddy.k_median import Assignment, MoveLimits

_MAX_ALLOCATIONS = 200
_MAX_SWEEPS = 30
# A loop ends when a round gains less than its tolerance, which is a share of the cost.
_COARSE_TOLERANCE = 1e-4  # locate-allocate during the search; a perturbation must gain this much too
_FINE_TOLERANCE = 1e-11  # the last locate-allocate, on a small demand
_SWEEP_TOLERANCE = 2e-4
_MAX_PERTURBATIONS = 40
_MAX_PERTURBED_SIZE = 60_000  # points times axes: a problem of this size gets two perturbations, a larger one none
_MIN_CANDIDATES, _CANDIDATES_PER_SITE = 128, 8  # in a sweep
_MAX_GREEDY_MOVES = 32  # if no more sites may move, the search also starts from the origins, one move at a time
_VISITS_PER_CALL = 20_000_000  # pairs of a point and a candidate in one call of a kernel, so that Ctrl-C is answered


@dataclass(frozen=True)
class Polisher:
    """Lowers the cost of sites for a `demand`, within `limits`."""

    demand: Demand
    limits: MoveLimits
    rng: np.random.Generator

    def polish(self, *starts: np.ndarray) -> np.ndarray:
        """Return the best sites that it finds from any of the `starts`, which must be within the limits."""
        sampled = replace(self, demand=self.demand.coreset)
        n_perturbations = sampled._count_perturbations()
        searched = starts if n_perturbations else [min(starts, key=sampled.demand.compute_cost)]
        sites, cost = min(map(sampled._search_locally, searched), key=itemgetter(1))
        for _ in range(n_perturbations if self.limits.movable.any() else 0):
            trial, trial_cost = sampled._search_locally(sampled._perturb(sites))
            if trial_cost < cost * (1 - _COARSE_TOLERANCE):
                sites, cost = trial, trial_cost
        if sampled.demand is not self.demand:  # what is best for the sample need not be best for all
            sites = min([sites, *starts], key=self.demand.compute_cost)
        return self._finish(sites)

    def polish_with_budget(self, start: np.ndarray, max_sites: int) -> np.ndarray:
        """Like `polish`, with a budget: at most `max_sites` may leave their origins. `start` must keep to it too.

        Here a perturbation sends up to three sites back to their origins, and spends those moves again greedily.
        """
        sampled = replace(self, demand=self.demand.coreset)
        origins = self.limits.origins
        starts = [start, origins] if max_sites <= _MAX_GREEDY_MOVES else [start]
        sites, cost = min((sampled._move_greedily(sites, max_sites) for sites in starts), key=itemgetter(1))
        for _ in range(sampled._count_perturbations() if differ(sites, origins).any() else 0):
            undone = self.rng.choice(np.flatnonzero(differ(sites, origins)), self.rng.integers(1, 4))
            trial = sites.copy()
            trial[undone] = origins[undone]
            barred = undone[: self.rng.integers(2)]  # half the time one stays home, so that another site is tried
            trial, trial_cost = sampled._move_greedily(trial, max_sites, barred)
            if trial_cost < cost * (1 - _COARSE_TOLERANCE):
                sites, cost = trial, trial_cost
        sites = min([sites, start], key=self.demand.compute_cost)
        return self._restrict(differ(sites, origins))._finish(sites)

    def _search_locally(self, sites: np.ndarray) -> tuple[np.ndarray, float]:
        """Alternate locate-allocate and sweeps of swaps, while they gain. Return the sites and their cost."""
        sites, cost = self._locate_allocate(sites, 10 * _COARSE_TOLERANCE)
        n_movable = int(self.limits.movable.sum())
        for _ in range(_MAX_SWEEPS if cost and n_movable else 0):
            state = self.demand.build_assignment(sites)
            candidates = self._draw_candidates(state, max(_MIN_CANDIDATES, _CANDIDATES_PER_SITE * n_movable))
            self._try_swaps(state, candidates, min_gain=1e-9 * cost)
            trial, trial_cost = self._locate_allocate(state.sites, _COARSE_TOLERANCE)
            gain = cost - trial_cost
            if gain > 0:
                sites, cost = trial, trial_cost
            if gain <= _SWEEP_TOLERANCE * cost or not cost:
                break
        return sites, cost

    def _locate_allocate(self, sites: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
        """Repeat step 1 until it gains less than the share `tolerance`. Return the sites and their cost."""
        demand, limits = self.demand, self.limits
        scratch = np.empty((3, sites.shape[1]))
        nearest, _, cost = demand.allocate(sites)
        for _ in range(_MAX_ALLOCATIONS):
            order, bounds = group_by_label(nearest, len(sites))
            movers = np.flatnonzero(limits.movable & (np.diff(bounds) > 0))
            trial = sites.copy()
            for part in np.array_split(movers, 1 + demand.points.size // 10**6):  # short calls, for Ctrl-C
                k_median.move_to_medians(demand.blocks, order, bounds, part, limits, tolerance / 10, trial, scratch)
            nearest, _, trial_cost = demand.allocate(trial)
            gain = cost - trial_cost
            if gain > 0:
                sites, cost = trial, trial_cost
            if gain <= tolerance * cost:
                break
        return sites, cost

    def _draw_candidates(self, state: Assignment, count: int) -> np.ndarray:
        """Return candidates, (n, n_axes), from `count` points drawn without replacement by their share of the cost."""
        demand, limits = self.demand, self.limits
        costs = demand.weights * state.distances[:, 0]
        (costly,) = np.nonzero(costs)
        if not len(costly):
            return demand.points[:1]
        # Efraimidis-Spirakis sampling: the smallest exponential draws, each divided by its point's cost.
        keys = np.log(self.rng.exponential(size=len(costly))) - np.log(costs[costly])
        candidates = demand.points[costly[_select_smallest(keys, count)]]
        if limits.max_move == math.inf or not limits.movable.any():
            return candidates
        # A point may be too far for every site to move to. So three candidates replace it: the positions closest to it
        # that are allowed to the two sites with the nearest origins, and to a random site.
        (movable,) = np.nonzero(limits.movable)
        origins = limits.origins[movable]
        nearest, _ = demand.geometry.find_nearest(candidates, origins, min(2, len(movable)), demand.n_threads)
        movers = movable[np.c_[nearest, self.rng.integers(len(movable), size=len(candidates))]]
        return self._clip(candidates.repeat(movers.shape[1], 0), movers.ravel())

    def _try_swaps(self, state: Assignment, candidates: np.ndarray, min_gain: float) -> np.ndarray:
        """Return each candidate's best swap gain. Swaps above `min_gain` are made in `state`, one after the other."""
        gains, losses = np.empty(len(candidates)), np.empty(len(state.sites))
        length = max(1, _VISITS_PER_CALL // len(self.demand.points))
        for start in range(0, len(candidates), length):
            part = slice(start, start + length)
            k_median.try_swaps(self.demand.blocks, state, self.limits, candidates[part], min_gain, losses, gains[part])
        return gains

    def _perturb(self, sites: np.ndarray) -> np.ndarray:
        """Return the sites with up to three of them on random points."""
        movers = self.rng.choice(np.flatnonzero(self.limits.movable), self.rng.integers(1, 4))
        points = self.rng.integers(len(self.demand.points), size=len(movers))
        perturbed = sites.copy()
        perturbed[movers] = self._clip(self.demand.points[points], movers)
        return perturbed

    def _count_perturbations(self) -> int:
        """Return how many perturbations the demand gets: fewer for a larger one, so that the time is bounded."""
        return min(_MAX_PERTURBATIONS, _MAX_PERTURBED_SIZE // self.demand.points.size * 2)

    def _move_greedily(
        self, sites: np.ndarray, max_sites: int, barred: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Make the best swap of an unmoved site, until `max_sites` have moved. Then search locally with the moved ones.

        The sites whose indices are in `barred` stay where they are. Return the sites and their cost.
        """
        state = self.demand.build_assignment(sites)
        origins = self.limits.origins
        candidates = origins[:0]
        while differ(state.sites, origins).sum() < max_sites and state.distances[:, 0].any():
            eligible = ~differ(state.sites, origins)
            if barred is not None:
                eligible[barred] = False
            restricted = self._restrict(eligible)
            candidates = np.r_[candidates, restricted._draw_candidates(state, 2 * _MIN_CANDIDATES)]
            gains = restricted._try_swaps(state, candidates, min_gain=math.inf)
            if gains.max() <= 0:
                break
            candidates = candidates[_select_smallest(-gains, _MIN_CANDIDATES)]  # the next move is likely among these
            restricted._try_swaps(state, candidates[:1], min_gain=0.0)
        return self._restrict(differ(state.sites, origins))._search_locally(state.sites)

    def _finish(self, sites: np.ndarray) -> np.ndarray:
        """Run locate-allocate to a fine tolerance, and send each dead site to the point whose cost it lowers most."""
        demand, limits = self.demand, self.limits
        tolerance = min(max((len(demand.points) / 1e8) ** 2, _FINE_TOLERANCE), _COARSE_TOLERANCE)  # looser if large
        for _ in range(len(sites) + 1):
            sites, _ = self._locate_allocate(sites, tolerance)
            nearest, distances, _ = demand.allocate(sites)
            revived = sites.copy()
            costs = demand.weights * distances
            for dead in np.flatnonzero(limits.movable & (np.bincount(nearest, minlength=len(sites)) == 0)):
                # How far from each point the site must stop, because of `max_move`.
                shortfalls = (demand.geometry.measure(demand.points, limits.origins[dead]) - limits.max_move).clip(0)
                savings = costs - demand.weights * shortfalls * (1 + 1e-6)
                point = savings.argmax()
                if savings[point] > 0:
                    revived[dead] = self._clip(demand.points[[point]], np.array([dead]))[0]
                    costs[point] = 0
            if not differ(revived, sites).any():
                break
            sites = revived
        return sites

    def _restrict(self, movable: np.ndarray) -> "Polisher":
        """Return a polisher that moves only the sites in this mask."""
        return replace(self, limits=self.limits._replace(movable=self.limits.movable & movable))

    def _clip(self, positions: np.ndarray, movers: np.ndarray) -> np.ndarray:
        """Pull ``positions[i]``, in place, within `max_move` of the origin of site ``movers[i]``, and return them."""
        k_median.clip_moves(positions, self.limits.origins[movers], self.limits.max_move, self.demand.blocks.spherical)
        return positions


def _select_smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` smallest values, in ascending order of value."""
    smallest = np.argpartition(values, min(count, len(values) - 1))[:count]
    return smallest[np.argsort(values[smallest], kind="stable")]
