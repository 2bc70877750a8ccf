"""Choosing among given places: iterated local search for the k-median problem over a matrix, with capacities or not.

A *layout* is the place of each site, (n_sites,), or `CLOSED`. The existing sites come first, and the home of site s is
the place s. The sites to be added follow. A layout costs the weighted distance of the demand that it serves, plus a
penalty for the rest, so that serving more comes first. Three kinds of swap change it:

1. A site goes to a vacant place.
2. A site that had moved or closed returns home, and another takes over its new place, or closes instead.
3. Two sites of different capacity trade places.

Without capacities, one pass gives the exact gain of every swap. With them, the same pass over costs that include the
sites' prices gives a Lagrangian upper bound on it, and the most promising swaps are tried by solving for the flows.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from somatlas.methods.buddy.moves import find_negligible_gain
from somatlas.methods.buddy.swap_kernels import add_opening_gains, update_two_nearest
from somatlas.methods.buddy.transport import Flows, solve_transport

CLOSED = -1
_GO, _TAKE_OVER, _TRADE = range(3)  # the kinds of swap, in the order of `_mask_swaps`
_PENALTY = 1e4  # times the longest distance
_MAX_STALE_ROUNDS = 100  # perturbations in a row that gain nothing
_MAX_RANDOM_SWAPS = 4  # in a perturbation
_MAX_FAILURES, _MAX_FAILURES_WITH_CAPACITIES = 3, 30  # the swaps that are tried in vain before a sweep ends
# The search counts its work in visits to a cost, and not in seconds, so that one seed gives one result.
_MAX_WORK, _MAX_WORK_WITH_CAPACITIES = 6e8, 3e9
_WORK_PER_CALL, _WORK_PER_ARC = 1e5, 200


class SitingProblem(NamedTuple):
    costs: np.ndarray  # (n_places, n_points); infinite where there is no route
    weights: np.ndarray  # (n_points,), positive
    allowed: np.ndarray  # (n_sites, n_places + 1): where a site may stand, and in the last column whether it may close
    travel: np.ndarray  # (n_existing, n_places): the length of each move
    capacities: np.ndarray | None  # (n_sites, n_places): of each site at each place
    max_moves: int
    n_closed: int


class Siting(NamedTuple):
    """A layout, and how it serves the demand."""

    layout: np.ndarray
    cost: float
    served_cost: float  # without the penalty
    prices: np.ndarray  # (n_sites,)
    nearest: np.ndarray  # (n_points, 2), as in swap_kernels.py
    distances: np.ndarray
    flows: Flows | None  # with capacities


def choose_penalty(costs: np.ndarray) -> float:
    """Return what a unit of unserved demand costs: far more than any route."""
    return _PENALTY * (float(costs.max(where=np.isfinite(costs), initial=0)) or 1.0)


class SitingSearch:
    """Finds, tidies and ranks the changes to the existing sites of one `problem`."""

    def __init__(self, problem: SitingProblem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng
        self.penalty = choose_penalty(problem.costs)
        self.n_sites, self.n_existing = len(problem.allowed), len(problem.travel)
        self.sites = np.arange(self.n_sites)
        self.homes = np.where(self.sites < self.n_existing, self.sites, CLOSED)
        self._work = 0.0
        self._known_costs: dict[bytes, float] = {}
        self._local_minima: set[bytes] = set()

    def search(self) -> np.ndarray:
        """Return the best layout that it finds."""
        best = self._descend(self._construct())
        max_work = _MAX_WORK if self.problem.capacities is None else _MAX_WORK_WITH_CAPACITIES
        n_stale = 0
        while n_stale < _MAX_STALE_ROUNDS and self._work < max_work and best.cost > 0:
            trial = self._descend(self._evaluate(self._perturb(best.layout), best))
            n_stale += 1
            if _is_better(trial.cost, best):
                best, n_stale = trial, 0
        return best.layout

    def tidy(self, layout: np.ndarray) -> np.ndarray:
        """Take back the moves that gain next to nothing, the least first. Match sites to places for little travel."""
        siting = self._evaluate(self._rematch(layout))
        negligible, allowance = find_negligible_gain(siting.served_cost, self.n_sites)
        max_cost = siting.cost + allowance
        while True:
            start = siting
            undoable = [site for site in self._find_moved(start.layout) if site not in start.layout]  # home is vacant
            losses = {site: self._send_home(site, start).cost - start.cost for site in undoable}
            for site in sorted((site for site in losses if losses[site] <= negligible), key=losses.__getitem__):
                trial = self._send_home(site, siting)
                if trial.cost <= min(siting.cost + negligible, max_cost):
                    siting = trial
            if siting is start:
                return self._rematch(siting.layout)

    def rank_changes(self, layout: np.ndarray) -> np.ndarray:
        """Return the sites that `layout` changes, by lazy greedy selection: about the greatest gain first."""
        siting = self._evaluate(self.homes)
        order = []
        queue = [(-np.inf, int(site)) for site in np.flatnonzero(layout != self.homes)]
        tried: dict[int, Siting] = {}  # since the last change
        while queue:
            _, site = heapq.heappop(queue)
            if site in tried:
                siting, tried = tried[site], {}
                order.append(site)
            else:
                tried[site] = self._evaluate(np.where(self.sites == site, layout, siting.layout), siting)
                heapq.heappush(queue, (tried[site].cost - siting.cost, site))
        return np.array(order, np.intp)

    def _evaluate(self, layout: np.ndarray, similar: Siting | None = None) -> Siting:
        """Serve the demand from `layout`, which is quicker from a `similar` one."""
        costs, weights = self.problem.costs, self.problem.weights
        prices = np.zeros(self.n_sites)
        flows = None
        self._work += _WORK_PER_CALL + 10 * len(weights)
        if self.problem.capacities is not None:
            (opened,) = np.nonzero(layout != CLOSED)
            guess = None if similar is None else similar.prices[opened]
            capacities = self.problem.capacities[opened, layout[opened]]
            flows, prices[opened] = solve_transport(costs[layout[opened]].T, weights, capacities, self.penalty, guess)
            flows = flows._replace(sites=opened[flows.sites])
            self._work += 3 * _WORK_PER_CALL + _WORK_PER_ARC * len(weights) * len(opened)
        if similar is None or flows is not None:
            is_changed = np.ones(self.n_sites + 1, bool)
            nearest, distances = np.zeros((len(weights), 2), np.intp), np.empty((len(weights), 2))
        else:
            is_changed = np.append(layout != similar.layout, False)
            nearest, distances = similar.nearest.copy(), similar.distances.copy()
        changed = np.flatnonzero(is_changed[:-1])
        update_two_nearest(costs, layout, prices, changed, is_changed, self.penalty, nearest, distances)
        if flows is None:
            amounts, lengths = np.where(nearest[:, 0] < self.n_sites, weights, 0), distances[:, 0]
        else:
            amounts, lengths = flows.amounts, costs[layout[flows.sites], flows.points]
        served_cost = float((amounts * lengths).sum())
        cost = served_cost + self.penalty * float(weights.sum() - amounts.sum())
        return Siting(layout, cost, served_cost, prices, nearest, distances, flows)

    def _send_home(self, site: int, siting: Siting) -> Siting:
        return self._evaluate(np.where(self.sites == site, site, siting.layout), siting)

    def _construct(self) -> Siting:
        """Open the new sites one by one where each gains most, and then close those that are missed least."""
        siting = self._evaluate(self.homes)
        allowed = self.problem.allowed
        for site in range(self.n_existing, self.n_sites):
            vacant = self._find_vacant(siting.layout)
            gains = np.where(allowed[site, vacant], self._bound_gains(siting, vacant)[site], -np.inf)
            siting = self._evaluate(np.where(self.sites == site, vacant[gains.argmax()], siting.layout), siting)
        for _ in range(self.problem.n_closed):
            is_closable = allowed[:, CLOSED] & (siting.layout != CLOSED)
            site = int(np.where(is_closable, self._compute_removal_losses(siting), np.inf).argmin())
            siting = self._evaluate(np.where(self.sites == site, CLOSED, siting.layout), siting)
        return siting

    def _descend(self, siting: Siting) -> Siting:
        """Make swaps that gain, sweep after sweep, until there are none."""
        max_failures = _MAX_FAILURES if self.problem.capacities is None else _MAX_FAILURES_WITH_CAPACITIES
        while siting.layout.tobytes() not in self._local_minima:
            start = siting
            n_failures = 0
            for swap in self._propose_swaps(start):
                if (siting.layout[swap[::2]] != start.layout[swap[::2]]).any():
                    continue
                layout = _apply_swap(siting.layout, swap)
                key = self._make_key(layout)
                if not _is_better(self._known_costs.get(key, -np.inf), siting) or not self._is_allowed(layout):
                    continue
                trial = self._evaluate(layout, siting)
                self._known_costs[key] = trial.cost
                if _is_better(trial.cost, siting):
                    siting = trial
                    continue
                n_failures += 1
                if n_failures >= (max_failures if siting is start else _MAX_FAILURES):
                    break
            if siting is start:
                self._local_minima.add(siting.layout.tobytes())
        return siting

    def _perturb(self, layout: np.ndarray) -> np.ndarray:
        """Make a few swaps at random, each of a random kind."""
        for _ in range(self.rng.integers(_MAX_RANDOM_SWAPS) + 1):
            vacant = self._find_vacant(layout)
            kinds = [np.argwhere(mask) for mask in self._mask_swaps(layout, vacant)]
            possible = [kind for kind, pairs in enumerate(kinds) if len(pairs)]
            if not possible:
                break
            kind = possible[self.rng.integers(len(possible))]
            pair = kinds[kind][self.rng.integers(len(kinds[kind]))]
            trial = _apply_swap(layout, _expand_swaps(layout, vacant, kind, pair[None])[0])
            if self._is_allowed(trial):
                layout = trial
        return layout

    def _mask_swaps(self, layout: np.ndarray, vacant: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the allowed swaps of each kind: two masks (n_sites, n_vacant), and one (n_sites, n_sites)."""
        allowed = self.problem.allowed
        is_open = layout != CLOSED
        has_moves_left = len(self._find_moved(layout)) < self.problem.max_moves
        goes = allowed[:, vacant] & (is_open & (has_moves_left | (layout != self.homes)))[:, None]
        takes_over = np.zeros_like(goes)
        owners = vacant[vacant < self.n_existing]
        takes_over[:, : len(owners)] = allowed[:, layout[owners]] & is_open[:, None] & (self.sites[:, None] != owners)
        trades = allowed[:, layout]
        return goes, takes_over, np.triu(trades & trades.T & (layout[:, None] != layout), 1)

    def _propose_swaps(self, siting: Siting) -> np.ndarray:
        """Return swaps that may gain, the most promising first, as for `_apply_swap`: (n_swaps, 4)."""
        layout, capacities = siting.layout, self.problem.capacities
        vacant = self._find_vacant(layout)
        goes, takes_over, trades = self._mask_swaps(layout, vacant)
        gains = self._bound_gains(siting, vacant)
        if capacities is None:  # the gains are exact, so each site's best will do
            gains = np.where(goes | takes_over, gains, -np.inf)
            pairs = np.argwhere((gains > 0) & (gains == gains.max(1, initial=0)[:, None]))
            pairs = pairs[np.argsort(-gains[*pairs.T], kind="stable")]
            direct, indirect = (_expand_swaps(layout, vacant, kind, pairs) for kind in (_GO, _TAKE_OVER))
            return np.where(takes_over[*pairs.T][:, None], indirect, direct)

        # The upper bound favours long moves, and the gain at fixed flows short ones, so two rankings are interleaved.
        sure_gains = self._measure_sure_gains(siting, vacant)
        own = self._get_capacities(layout)
        trade_gains = np.subtract.outer(siting.prices, siting.prices) * (own - own[:, None])
        no_gains = np.zeros_like(trade_gains)
        kinds = [(goes, gains, sure_gains), (takes_over, gains, sure_gains), (trades, trade_gains, no_gains)]
        swaps, uppers, lowers = [], [], []
        for kind, (mask, upper, lower) in enumerate(kinds):
            pairs = np.argwhere(mask & (upper > 0))
            swaps.append(_expand_swaps(layout, vacant, kind, pairs))
            uppers.append(upper[*pairs.T])
            lowers.append(lower[*pairs.T])
        upper, lower = np.concatenate(uppers), np.concatenate(lowers)
        ranks = [np.argsort(np.argsort(-scores, kind="stable")) for scores in (upper, upper + lower)]
        return np.concatenate(swaps)[np.argsort(np.minimum(*ranks), kind="stable")]

    def _compute_removal_losses(self, siting: Siting) -> np.ndarray:
        """Return a lower bound on what closing each site costs, (n_sites,). It is exact without capacities."""
        detours = self.problem.weights * (siting.distances[:, 1] - siting.distances[:, 0])
        losses = np.bincount(siting.nearest[:, 0], detours, self.n_sites + 1)[:-1]
        return losses + siting.prices * self._get_capacities(siting.layout)

    def _bound_gains(self, siting: Siting, vacant: np.ndarray) -> np.ndarray:
        """Return an upper bound on what each site gains at each `vacant` place, (n_sites, n_vacant).

        Any price for the site at its new place gives a bound, so this takes the least over a few.
        """
        costs, weights, capacities = self.problem.costs, self.problem.weights, self.problem.capacities
        prices = np.zeros(1)
        if capacities is not None:
            known = np.quantile(siting.prices[siting.layout != CLOSED], [0, 0.35, 0.7, 1])
            steps = siting.served_cost / weights.sum() * np.array([-1, 0.4, 1, 2.5])
            prices = np.unique(np.r_[0, known, known[0] + steps].clip(0))
        bounds = np.full((self.n_sites, len(vacant)), np.inf)
        for price in prices:
            gains = np.zeros((len(vacant), self.n_sites + 1))
            add_opening_gains(costs, weights, siting.nearest, siting.distances, vacant, price, gains)
            bounds = np.minimum(bounds, gains.T[:-1] + (0 if capacities is None else price * capacities[:, vacant]))
            self._work += 2 * _WORK_PER_CALL + len(vacant) * (len(weights) + 10 * self.n_sites)
        return bounds - self._compute_removal_losses(siting)[:, None]

    def _measure_sure_gains(self, siting: Siting, vacant: np.ndarray) -> np.ndarray:
        """Return what each site gains at each `vacant` place if it keeps its flows, (n_sites, n_vacant)."""
        assert siting.flows is not None
        (points, sites, amounts), costs = siting.flows, self.problem.costs
        served = csr_array((amounts, (sites, points)), shape=(self.n_sites, costs.shape[1]))
        totals = served @ costs.T
        return totals[self.sites, siting.layout][:, None] - totals[:, vacant]

    def _rematch(self, layout: np.ndarray) -> np.ndarray:
        """Deal the places out again among the sites that changed, for the fewest moves and then the least travel."""
        (changed,) = np.nonzero(layout != self.homes)
        places = layout[changed]
        existing = changed[changed < self.n_existing]
        is_move = (places != CLOSED) & (places != existing[:, None])
        travel = np.zeros((len(changed), len(changed)))
        travel[: len(existing)] = np.where(is_move, self.problem.travel[existing][:, places], 0)
        travel[: len(existing)] += np.where(is_move, travel.sum(), 0)  # one more move outweighs any length
        travel[~self.problem.allowed[changed][:, places]] = np.inf
        if self.problem.capacities is not None:
            differs = self.problem.capacities[changed][:, places] != self._get_capacities(layout)[changed]
            travel[differs & (places != CLOSED)] = np.inf
        matched = layout.copy()
        matched[changed] = places[linear_sum_assignment(travel)[1]]
        return matched

    def _get_capacities(self, layout: np.ndarray) -> np.ndarray:
        """Return each site's capacity in `layout`, or 0 if it has none or is closed, (n_sites,)."""
        capacities = self.problem.capacities
        return np.where(layout == CLOSED, 0.0, 0.0 if capacities is None else capacities[self.sites, layout])

    def _make_key(self, layout: np.ndarray) -> bytes:
        """Return what is equal for layouts that differ only in which of two like sites stands where."""
        order = np.argsort(layout)
        return layout[order].tobytes() + self._get_capacities(layout)[order].tobytes()

    def _find_vacant(self, layout: np.ndarray) -> np.ndarray:
        is_vacant = np.ones(len(self.problem.costs) + 1, bool)
        is_vacant[layout] = False
        return np.flatnonzero(is_vacant[:-1])

    def _find_moved(self, layout: np.ndarray) -> np.ndarray:
        return np.flatnonzero((layout != self.homes) & (layout != CLOSED) & (self.homes != CLOSED))

    def _is_allowed(self, layout: np.ndarray) -> bool:
        is_distinct = np.bincount(layout[layout != CLOSED]).max() == 1
        is_within_budget = len(self._find_moved(layout)) <= self.problem.max_moves
        return bool(is_distinct and is_within_budget and self.problem.allowed[self.sites, layout].all())


def _is_better(cost: float, siting: Siting) -> bool:
    """Whether `cost` is below that of `siting` by more than rounding."""
    return cost < siting.cost - 1e-7 * siting.served_cost - 1e-13 * abs(siting.cost)


def _expand_swaps(layout: np.ndarray, vacant: np.ndarray, kind: int, pairs: np.ndarray) -> np.ndarray:
    """Turn indices into one of the masks of `_mask_swaps`, (n, 2), into swaps, (n, 4)."""
    sites, others = pairs.T
    if kind == _GO:
        return np.stack([sites, vacant[others], sites, vacant[others]], 1)
    if kind == _TAKE_OVER:
        owners = np.minimum(vacant[others], len(layout) - 1)
        return np.stack([sites, layout[owners], owners, owners], 1)
    return np.stack([sites, layout[others], others, layout[sites]], 1)


def _apply_swap(layout: np.ndarray, swap: np.ndarray) -> np.ndarray:
    """Return the layout after a `swap`: a site and its new place, and then a second site, or the same, and its own."""
    swapped = layout.copy()
    swapped[swap[0]], swapped[swap[2]] = swap[1], swap[3]
    return swapped
