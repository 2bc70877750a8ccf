"""Lowering the weighted mean distance from points to their nearest sites.

Weiszfeld's steps take each site to the median of its points. A site that is of little use where it stands, or of
none, is reseated where it gains more. No step makes the sites worse.
"""

import math

import numpy as np

from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.k_median import Leash, Service
from somatlas.methods.buddy.space import Demand, differ, grouped

_MOST_ROUNDS, _MOST_SWEEPS = 200, 30
# The shares of the mean distance that are not worth another round of steps, or another sweep of exchanges.
_ROUGH, _FINE, _SWEEP_GAIN = 1e-4, 1e-11, 2e-4
_MOST_SHAKES, _SHAKEN_POINTS = 40, 60_000  # a small problem is shaken often, and a large one not at all
_FEWEST_PLACES, _PLACES_A_SITE = 128, 8  # that a sweep tries
_MOST_GREEDY = 32  # moves that are chosen one at a time


class Polisher:
    """Improves sites for a `demand`, within a `leash`."""

    def __init__(self, demand: Demand, leash: Leash, rng: np.random.Generator) -> None:
        self._demand, self._leash, self._rng = demand, leash, rng

    def polish(self, *starts: np.ndarray) -> np.ndarray:
        """The best sites that it finds from any of the `starts`, which are within the leash."""
        rough = Polisher(self._demand.thinned, self._leash, self._rng)
        tried_starts = starts if rough._n_shakes() else [min(starts, key=rough._demand.cost)]
        sites, cost = min(map(rough._descend, tried_starts), key=lambda found: found[1])
        for _ in range(rough._n_shakes() * bool(self._leash.free.any())):
            tried, tried_cost = rough._descend(rough._shaken(sites))
            if tried_cost < cost * (1 - _ROUGH):
                sites, cost = tried, tried_cost
        if rough._demand is not self._demand:  # what is best for the sample need not be so for all
            sites = min([sites, *starts], key=self._demand.cost)
        return self._finish(sites)

    def polish_few(self, start: np.ndarray, count: int) -> np.ndarray:
        """Like `polish`, where no more than `count` sites may be away from home, as in `start`."""
        rough, homes = Polisher(self._demand.thinned, self._leash, self._rng), self._leash.homes
        found = [rough._fill(sites, count) for sites in ([start, homes] if count <= _MOST_GREEDY else [start])]
        sites, cost = min(found, key=lambda found: found[1])
        for _ in range(rough._n_shakes() * bool(differ(sites, homes).any())):
            # Send some home, and see whether their moves are better spent on others.
            tried, back = sites.copy(), self._rng.choice(np.flatnonzero(differ(sites, homes)), self._rng.integers(1, 4))
            tried[back] = homes[back]
            tried, tried_cost = rough._fill(tried, count, barred=back[: self._rng.integers(2)])
            if tried_cost < cost * (1 - _ROUGH):
                sites, cost = tried, tried_cost
        sites = min([sites, start], key=self._demand.cost)
        return self._only(differ(sites, homes))._finish(sites)

    def _only(self, chosen: np.ndarray) -> "Polisher":
        return Polisher(self._demand, self._leash._replace(free=self._leash.free & chosen), self._rng)

    def _n_shakes(self) -> int:
        return min(_MOST_SHAKES, _SHAKEN_POINTS // self._demand.points.size * 2)

    def _descend(self, sites: np.ndarray) -> tuple[np.ndarray, float]:
        """Steps and exchanges in turn, while they gain. Returns the sites and their cost."""
        sites, cost = self._settle(sites, 10 * _ROUGH)
        for _ in range(_MOST_SWEEPS if cost and self._leash.free.any() else 0):
            state = self._demand.served_by(sites)
            places = self._candidates(state, max(_FEWEST_PLACES, _PLACES_A_SITE * int(self._leash.free.sum())))
            self._try(state, places, worthwhile=1e-9 * cost)
            tried, tried_cost = self._settle(state.sites, _ROUGH)
            gain = cost - tried_cost
            if gain > 0:
                sites, cost = tried, tried_cost
            if gain <= _SWEEP_GAIN * cost or not cost:
                break
        return sites, cost

    def _fill(self, sites: np.ndarray, count: int, barred: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """Make the best move of a site that is at home and not `barred`, until `count` are away. Then descend."""
        state, homes = self._demand.served_by(sites), self._leash.homes
        places = homes[:0]
        while (away := differ(state.sites, homes)).sum() < count and state.lengths[:, 0].any():
            away[[] if barred is None else barred] = True
            others = self._only(~away)
            places = np.r_[places, others._candidates(state, 2 * _FEWEST_PLACES)]
            gains = others._try(state, places, worthwhile=math.inf)
            if gains.max() <= 0:
                break
            places = places[_least(-gains, _FEWEST_PLACES)]  # the next move is likely among the best for this one
            others._try(state, places[:1], worthwhile=0.0)
        return self._only(differ(state.sites, homes))._descend(state.sites)

    def _finish(self, sites: np.ndarray) -> np.ndarray:
        """Settle the sites closely, and leave none dead that could serve a point."""
        demand, leash = self._demand, self._leash
        tolerance = min(max((len(demand.points) / 1e8) ** 2, _FINE), _ROUGH)  # the more points, the dearer a round
        for _ in range(len(sites) + 1):
            sites, _ = self._settle(sites, tolerance)
            near, lengths = demand.nearest(sites)
            dead = np.flatnonzero(leash.free & (np.bincount(near, minlength=len(sites)) == 0))
            seated, costs = sites.copy(), demand.weights * lengths
            for site in dead:
                # What the site could save each point, by going as far towards it as it may.
                short = np.maximum(demand.space.between(demand.points, leash.homes[site]) - leash.length, 0)
                savings = costs - demand.weights * short * (1 + 1e-6)
                if savings[point := savings.argmax()] > 0:
                    seated[site], costs[point] = self._within(demand.points[[point]], np.array([site]))[0], 0
            if not differ(seated, sites).any():
                break
            sites = seated
        return sites

    def _settle(self, sites: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
        """Move each site towards the median of its points, and share the points out again, while that gains."""
        demand, work = self._demand, np.empty((4, sites.shape[1]))
        near, lengths = demand.nearest(sites)
        cost = demand.mean(lengths)
        for _ in range(_MOST_ROUNDS):
            tried, (listed, bounds) = sites.copy(), grouped(near, len(sites))
            movers = np.flatnonzero(self._leash.free & (bounds[1:] > bounds[:-1]))
            for run in np.array_split(movers, 1 + demand.points.size // 10**6):
                k_median.step_to_medians(demand.blocks, listed, bounds, run, self._leash, tolerance / 10, tried, work)
            near, lengths = demand.nearest(tried)
            gain = cost - demand.mean(lengths)
            if gain > 0:
                sites, cost = tried, demand.mean(lengths)
            if gain <= tolerance * cost:
                break
        return sites, cost

    def _candidates(self, state: Service, count: int) -> np.ndarray:
        """Places to try: points drawn by their share of the cost, and on a leash, places at its end."""
        demand, leash, rng = self._demand, self._leash, self._rng
        costs = demand.weights * state.lengths[:, 0]
        (unserved,) = np.nonzero(costs)
        if not len(unserved):
            return demand.points[:1]
        keys = np.log(rng.exponential(size=len(unserved))) - np.log(costs[unserved])
        places = demand.points[unserved[_least(keys, count)]]
        if leash.length == math.inf or not leash.free.any():
            return places
        # Each place draws the homes that are nearest to it, and one at random.
        (free,) = np.nonzero(leash.free)
        near = demand.space.nearest(places, leash.homes[free], min(2, len(free)), demand.n_threads)[0]
        drawn = free[np.c_[near, rng.integers(len(free), size=len(places))]]
        return self._within(places.repeat(drawn.shape[1], 0), drawn.ravel())

    def _shaken(self, sites: np.ndarray) -> np.ndarray:
        """The sites, with a few of them on points drawn at random."""
        chosen = self._rng.choice(np.flatnonzero(self._leash.free), self._rng.integers(1, 4))
        result, points = sites.copy(), self._rng.integers(len(self._demand.points), size=len(chosen))
        result[chosen] = self._within(self._demand.points[points], chosen)
        return result

    def _within(self, places: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Draw `places` back to where their `sites` may go."""
        k_median.rein_in(places, self._leash.homes[sites], self._leash.length, self._demand.space.spherical)
        return places

    def _try(self, state: Service, places: np.ndarray, worthwhile: float) -> np.ndarray:
        """What the best move to each of `places` gains. One after the other, those that are `worthwhile` are made."""
        gains = np.empty(len(places))
        for run in self._demand.runs(len(places)):
            k_median.try_places(self._demand.blocks, state, self._leash, places[run], worthwhile, gains[run])
        return gains


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` least values, in their order."""
    some = np.argpartition(values, min(count, len(values) - 1))[:count]
    return some[np.argsort(values[some], kind="stable")]
