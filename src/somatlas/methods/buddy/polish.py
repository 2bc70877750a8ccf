"""The polish: iterated local search for the weighted k-median problem, with sites that may stand anywhere.

The cost is the weighted mean distance from the demand points to their nearest sites. Three kinds of step lower it:

1. *Locate-allocate*: allocate each point to its nearest site, move each site towards the geometric median of its points
   by Weiszfeld steps, and repeat. This is Lloyd's algorithm for distances that are not squared.
2. *Swap*: close the site that is missed least, and reopen it at a badly served point, where that gains. This leaves the
   local minima of step 1, and puts dead sites to work.
3. *Perturb*: put up to three sites on random points, repeat steps 1 and 2, and keep the result if it is better. Only a
   small problem gets this.

The search runs on a sample of a large demand, and ends with step 1 on all of it. The result never costs more than the
start, and keeps to the `MoveLimits`. All arrays of sites have the shape (n_sites, n_axes).
"""

import math
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.demand import Demand, group_by_label
from somatlas.methods.buddy.geometry import differ
from somatlas.methods.buddy.k_median import Assignment, MoveLimits

_MAX_ALLOCATIONS, _MAX_SWEEPS = 200, 30
# A gain below these shares of the cost ends locate-allocate, in the search and at its end, or the sweeps of swaps.
_COARSE_TOLERANCE, _FINE_TOLERANCE, _SWEEP_TOLERANCE = 1e-4, 1e-11, 2e-4
_MAX_PERTURBATIONS = 40
_MAX_PERTURBED_SIZE = 60_000  # points times axes; the larger a problem, the fewer perturbations it gets
_MIN_CANDIDATES, _CANDIDATES_PER_SITE = 128, 8  # in a sweep
_MAX_GREEDY_MOVES = 32  # up to this budget, moves are also chosen one by one from the origins
_VISITS_PER_CALL = 20_000_000  # pairs of a point and a candidate in one call of a kernel, so that Ctrl-C is answered


@dataclass(frozen=True)
class Polisher:
    """Lowers the cost of sites for a `demand`, within `limits`."""

    demand: Demand
    limits: MoveLimits
    rng: np.random.Generator

    def polish(self, *starts: np.ndarray) -> np.ndarray:
        """Return the best sites that it finds from any of the `starts`, which must be within the limits."""
        coarse = replace(self, demand=self.demand.coreset)
        n_perturbations = coarse._count_perturbations()
        searched = starts if n_perturbations else [min(starts, key=coarse.demand.compute_cost)]
        sites, cost = min(map(coarse._search_locally, searched), key=itemgetter(1))
        for _ in range(n_perturbations if self.limits.movable.any() else 0):
            trial, trial_cost = coarse._search_locally(coarse._perturb(sites))
            if trial_cost < cost * (1 - _COARSE_TOLERANCE):
                sites, cost = trial, trial_cost
        if coarse.demand is not self.demand:  # what is best for the sample need not be best for all
            sites = min([sites, *starts], key=self.demand.compute_cost)
        return self._finish(sites)

    def polish_with_budget(self, start: np.ndarray, max_sites: int) -> np.ndarray:
        """Like `polish`, where at most `max_sites` may be away from their origins, as they are in `start`.

        Here a perturbation takes back up to three moves, and spends them again greedily.
        """
        coarse, origins = replace(self, demand=self.demand.coreset), self.limits.origins
        starts = [start, origins] if max_sites <= _MAX_GREEDY_MOVES else [start]
        sites, cost = min((coarse._move_greedily(sites, max_sites) for sites in starts), key=itemgetter(1))
        for _ in range(coarse._count_perturbations() if differ(sites, origins).any() else 0):
            undone = self.rng.choice(np.flatnonzero(differ(sites, origins)), self.rng.integers(1, 4))
            trial = sites.copy()
            trial[undone] = origins[undone]
            trial, trial_cost = coarse._move_greedily(trial, max_sites, barred=undone[: self.rng.integers(2)])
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
        demand, work = self.demand, np.empty((3, sites.shape[1]))
        nearest, _, cost = demand.allocate(sites)
        for _ in range(_MAX_ALLOCATIONS):
            order, bounds = group_by_label(nearest, len(sites))
            movers = np.flatnonzero(self.limits.movable & (np.diff(bounds) > 0))
            trial = sites.copy()
            for part in np.array_split(movers, 1 + demand.points.size // 10**6):  # short calls, for Ctrl-C
                k_median.move_to_medians(demand.blocks, order, bounds, part, self.limits, tolerance / 10, trial, work)
            nearest, _, trial_cost = demand.allocate(trial)
            gain = cost - trial_cost
            if gain > 0:
                sites, cost = trial, trial_cost
            if gain <= tolerance * cost:
                break
        return sites, cost

    def _draw_candidates(self, state: Assignment, count: int) -> np.ndarray:
        """Return positions to swap in: `count` points, drawn without replacement by their share of the cost."""
        demand, limits = self.demand, self.limits
        costs = demand.weights * state.distances[:, 0]
        (costly,) = np.nonzero(costs)
        if not len(costly):
            return demand.points[:1]
        keys = np.log(self.rng.exponential(size=len(costly))) - np.log(costs[costly])
        candidates = demand.points[costly[_select_smallest(keys, count)]]
        if limits.max_move == math.inf or not limits.movable.any():
            return candidates
        # A point may be beyond every site's limit, so offer how near its two nearest sites and a random one can get.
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
        return min(_MAX_PERTURBATIONS, _MAX_PERTURBED_SIZE // self.demand.points.size * 2)

    def _move_greedily(
        self, sites: np.ndarray, max_sites: int, barred: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Make the best swap of an unmoved site that is not `barred`, until `max_sites` have moved; then search."""
        state, origins = self.demand.build_assignment(sites), self.limits.origins
        candidates = origins[:0]
        while differ(state.sites, origins).sum() < max_sites and state.distances[:, 0].any():
            eligible = ~differ(state.sites, origins)
            eligible[[] if barred is None else barred] = False
            restricted = self._restrict(eligible)
            candidates = np.r_[candidates, restricted._draw_candidates(state, 2 * _MIN_CANDIDATES)]
            gains = restricted._try_swaps(state, candidates, min_gain=math.inf)
            if gains.max() <= 0:
                break
            candidates = candidates[_select_smallest(-gains, _MIN_CANDIDATES)]  # the next move is likely among these
            restricted._try_swaps(state, candidates[:1], min_gain=0.0)
        return self._restrict(differ(state.sites, origins))._search_locally(state.sites)

    def _finish(self, sites: np.ndarray) -> np.ndarray:
        """Run locate-allocate to a fine tolerance, and send each dead site to the point that it would save most."""
        demand, limits = self.demand, self.limits
        tolerance = min(max((len(demand.points) / 1e8) ** 2, _FINE_TOLERANCE), _COARSE_TOLERANCE)  # looser if large
        for _ in range(len(sites) + 1):
            sites, _ = self._locate_allocate(sites, tolerance)
            nearest, distances, _ = demand.allocate(sites)
            revived, costs = sites.copy(), demand.weights * distances
            for dead in np.flatnonzero(limits.movable & (np.bincount(nearest, minlength=len(sites)) == 0)):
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
        """Bring each of `positions`, in place, to where its own one of the sites `movers` may go."""
        k_median.clip_moves(positions, self.limits.origins[movers], self.limits.max_move, self.demand.blocks.spherical)
        return positions


def _select_smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` smallest values, in ascending order of value."""
    smallest = np.argpartition(values, min(count, len(values) - 1))[:count]
    return smallest[np.argsort(values[smallest], kind="stable")]
