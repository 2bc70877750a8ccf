"""From the inputs to a `Plan`, by one of two planners.

`FreePlanner` moves sites that may stand anywhere and take any load, by the Buddy System and its polish.
`PlacePlanner` does all else: it adds and closes sites, and keeps to candidates, capacities and travel times.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils import Bunch

from somatlas._core.data.sampling import systematic_sample
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.io.words import counted
from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.coverage import Coverage, measure_coverage, report_relocation, summarize_flows
from somatlas.methods.buddy.demand import Demand, group_by_label
from somatlas.methods.buddy.estimator import BuddySOM
from somatlas.methods.buddy.moves import MovePlanner, make_limits
from somatlas.methods.buddy.relocate.inputs import RelocationInputs
from somatlas.methods.buddy.siting import CLOSED, SitingProblem, SitingSearch, choose_penalty
from somatlas.methods.buddy.transport import Flows, solve_transport

_MAX_COSTS = 30_000_000  # pairs of a place and a point in a search
_MIN_SAMPLE, _MAX_SAMPLE = 3000, 20_000  # points in a search
_MAX_SAMPLE_WITH_CAPACITIES = 6000  # the simplex slows down faster than a larger sample helps
_MIN_DRAWN, _DRAWN_PER_CHANGE = 300, 4  # points that serve as candidates, where a site may stand anywhere
_MAX_REFINEMENTS = 50
_REFINEMENT_TOLERANCE = 1e-5


class Budget(NamedTuple):
    """How many sites may move, and how many are to be added and closed."""

    max_sites: int | None
    add: int
    close: int


class Plan(NamedTuple):
    """The existing sites and then the added ones, n_sites in all. One that is not open has NaN for its coordinates."""

    before: Coverage
    after: Coverage
    moved: np.ndarray  # (n_sites,): the length of each move
    order: np.ndarray  # (n_changes,): the sites that move, open or close, with the greatest gain first
    figures: np.ndarray  # (3, n_changes + 1): the mean and longest distance and the unserved demand, change by change
    candidates: np.ndarray  # (n_sites,): the row of the candidate that each goes to, or -1
    capacities: np.ndarray | None  # (n_sites,): after the changes

    @property
    def actions(self) -> np.ndarray:
        is_new, is_closed = (np.isnan(side.coordinates[:, 0]) for side in (self.before, self.after))
        is_changed = np.isin(np.arange(len(self.moved)), self.order)
        return np.select([is_new, is_closed, is_changed], ["open", "close", "move"], "stay")

    def count_changes(self) -> Budget:
        """Return how many sites it moves, adds and closes."""
        return Budget(*(int((self.actions == action).sum()) for action in ("move", "open", "close")))


class FreePlanner:
    """Trains `som` from the sites as they are, and plans from its result."""

    def __init__(
        self, inputs: RelocationInputs, som: BuddySOM, max_move: float, rng: np.random.Generator, polish: bool
    ) -> None:
        geometry, starts = inputs.geometry, inputs.sites.coordinates
        self.inputs = inputs
        self.som = som
        self.n_threads = som.n_threads or 1
        self.points = geometry.to_positions(inputs.demand.coordinates)
        self.demand = Demand(geometry, self.points, inputs.weights, len(starts), self.n_threads)
        _check_enough_demand(len(starts), len(self.demand.points))
        coreset = self.demand.coreset
        order = rng.permutation(len(coreset.points))  # a table is often sorted by place
        som.fit(geometry.to_coordinates(coreset.points[order]), sample_weight=coreset.weights[order])
        limits = make_limits(geometry, geometry.to_positions(starts), inputs.movable, max_move)
        self.mover = MovePlanner(self.demand, limits, geometry.to_positions(som.codebook_), rng if polish else None)
        self.before = self._measure(limits.origins)

    def make_plan(self, budget: Budget) -> Plan:
        targets, moves = self.mover.make_plan(budget.max_sites)
        after = self._measure(targets)
        geometry = self.inputs.geometry
        figures = np.stack([moves.costs, moves.max_distances, np.zeros_like(moves.costs)]) * geometry.scale
        moved = report_relocation(geometry, self.before, after).moved
        return Plan(self.before, after, moved, moves.sites, figures, np.full(len(moved), -1), None)

    def report_plain_rule(self, budget: Budget) -> Bunch:
        """Return what the online rule alone achieves within the limits, as `BuddySOM.relocation_`."""
        plain = self._measure(self.mover.make_plain(budget.max_sites))
        report = report_relocation(self.inputs.geometry, self.before, plain)
        report.update({name: self.som.relocation_[name] for name in ("adopter", "epochs", "converged")})
        return report

    def _measure(self, positions: np.ndarray) -> Coverage:
        geometry = self.inputs.geometry
        coordinates = geometry.update_coordinates(self.inputs.sites.coordinates, positions)
        return measure_coverage(geometry, self.points, self.inputs.weights, coordinates, self.n_threads)


class PlacePlanner:
    """Plans by a search over places, as in siting.py. *Places* are coordinates, (n_places, 2), the sites' homes first.

    Without candidates, points of the demand stand in for them, and the chosen ones are then moved to the medians of
    their demand.
    """

    def __init__(self, inputs: RelocationInputs, max_move: float, seed: int, n_threads: int) -> None:
        self.inputs = inputs
        self.max_move = max_move
        self.seed = seed
        self.n_threads = n_threads
        self.geometry = inputs.geometry
        self.homes = inputs.sites.coordinates
        self.points = self.geometry.to_positions(inputs.demand.coordinates)
        n_places = 3 * _MIN_DRAWN + len(self.homes) if inputs.eligible is None else len(inputs.eligible.coordinates)
        most = _MAX_SAMPLE if inputs.capacities is None else _MAX_SAMPLE_WITH_CAPACITIES
        count = min(max(_MAX_COSTS // n_places, _MIN_SAMPLE), most)
        self.rows, self.weights = sample_rows(inputs.demand.coordinates, inputs.weights, count)

    def make_plan(self, budget: Budget) -> Plan:
        inputs = self.inputs
        rng = np.random.default_rng(self.seed)
        self._check_budget(budget)
        places = self._draw_places(budget, rng) if inputs.eligible is None else inputs.eligible.coordinates
        search = SitingSearch(self._pose_problem(places, budget), rng)
        layout = search.search()
        if inputs.eligible is None:
            places, layout = self._refine(places, layout, search.problem.capacities)
            search = SitingSearch(self._pose_problem(places, budget), rng)
        layout = search.tidy(layout)
        order = search.rank_changes(layout)
        current = search.homes.copy()
        is_added = order >= len(self.homes)  # these are alike, so they can be numbered by their rank
        layout[len(self.homes) :] = layout[order[is_added]]
        order[is_added] = len(self.homes) + np.arange(budget.add)
        before = after = self._measure(places, current, search.problem.capacities)
        figures = [(before.mean_distance, before.max_distance, before.total_unserved)]
        for site in order:
            current[site] = layout[site]
            after = self._measure(places, current, search.problem.capacities)
            figures.append((after.mean_distance, after.max_distance, after.total_unserved))

        moved = np.nan_to_num(report_relocation(self.geometry, before, after).moved)
        candidates = np.full(len(layout), -1)
        if inputs.eligible is not None:
            candidates[order] = np.append(inputs.eligible.candidates, -1)[layout[order]]
        capacities = _look_up_capacities(search.problem.capacities, layout)
        return Plan(before, after, moved, order, np.array(figures).T, candidates, capacities)

    def _check_budget(self, budget: Budget) -> None:
        n_sites = len(self.homes)
        n_movable = int(self.inputs.movable.sum())
        eligible = self.inputs.eligible
        if budget.close > n_movable or budget.close >= n_sites + budget.add:
            limit = f"only {counted(n_movable, 'site')} may close" if budget.close > n_movable else "one must stay open"
            raise InputError(Parameter("close", budget.close), f" is too many: {limit}.")
        n_vacant = math.inf if eligible is None else len(eligible.coordinates) - n_sites
        if budget.add > n_vacant:
            problem = f" is too many: there are {counted(int(n_vacant), 'candidate')} where no site stands."
            raise InputError(Parameter("add", budget.add), problem)
        if eligible is None and not budget.close and self.inputs.capacities is None:
            n_points = int(np.count_nonzero(self.inputs.weights))
            _check_enough_demand(n_sites, n_points)
            if n_sites + budget.add > n_points:
                problem = f" is too many: that makes more sites than the {counted(n_points, 'place')} with demand."
                raise InputError(Parameter("add", budget.add), problem)

    def _draw_places(self, budget: Budget, rng: np.random.Generator) -> np.ndarray:
        """Return stand-ins for candidates, (n_places, 2): the homes, and then a sample of the demand's points.

        Under a `max_move`, each point also adds the places closest to it that its two nearest movable sites can reach.
        """
        geometry = self.geometry
        points = self.points[self.rows]
        origins = geometry.to_positions(self.homes)
        n_moves = len(origins) if budget.max_sites is None else min(budget.max_sites, len(origins))
        if not n_moves + budget.add:
            return self.homes
        costs = self.weights * geometry.find_nearest(points, origins, 1, self.n_threads)[1][:, 0]
        chances = self.weights / self.weights.sum() + costs / (costs.sum() or 1)
        count = max(_MIN_DRAWN, _DRAWN_PER_CHANGE * (n_moves + budget.add))
        drawn = np.argsort(rng.exponential(size=len(points)) / chances)[:count]
        drawn = np.resize(drawn, max(len(drawn), budget.add))  # with capacities, several sites may share a point
        places = [self.homes, self.inputs.demand.coordinates[self.rows[drawn]]]
        movable = origins[self.inputs.movable]
        if self.max_move < math.inf and n_moves and len(movable):
            movers, _ = geometry.find_nearest(points[drawn], movable, min(2, len(movable)), self.n_threads)
            reached = points[drawn].repeat(movers.shape[1], 0)
            limit = make_limits(geometry, origins, self.inputs.movable, self.max_move).max_move
            k_median.clip_moves(reached, movable[movers.ravel()], limit, geometry.spherical)
            places.append(geometry.to_coordinates(reached))
        return np.concatenate(places)

    def _pose_problem(self, places: np.ndarray, budget: Budget) -> SitingProblem:
        inputs = self.inputs
        eligible = self.inputs.eligible
        n_existing = len(self.homes)
        positions = self.geometry.to_positions(places)
        existing = np.arange(n_existing)
        require_memory(40 * len(places) * (n_existing + budget.add), "The search", "Use fewer sites or candidates.")
        travel = self.geometry.measure_pairs(positions[:n_existing], positions) * self.geometry.scale
        allowed = np.zeros((n_existing + budget.add, len(places) + 1), bool)
        allowed[:, :-1] = np.arange(len(places)) >= n_existing if eligible is None else eligible.candidates >= 0
        allowed[existing, :-1] &= (travel <= self.max_move) & inputs.movable[:, None]
        allowed[existing, existing] = True
        allowed[existing, CLOSED] = inputs.movable & (budget.close > 0)
        capacities = None
        if inputs.capacities is not None:
            own = np.r_[inputs.capacities, np.full(budget.add, inputs.new_capacity)]
            capacities = np.repeat(own[:, None], len(places), 1)
            if eligible is not None:
                capacities = np.where(np.isnan(eligible.capacities), capacities, eligible.capacities)
                capacities[existing, existing] = inputs.capacities
        max_moves = n_existing if budget.max_sites is None else budget.max_sites
        costs = self._compute_costs(places, np.arange(len(places)), self.rows)
        return SitingProblem(costs, self.weights, allowed, travel, capacities, max_moves, budget.close)

    def _compute_costs(self, places: np.ndarray, chosen: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the distance or time from the `chosen` places to `rows` of the demand, (n_chosen, n_rows)."""
        require_memory(40 * len(chosen) * len(rows), "The matrix of distances", "Use fewer places of demand.")
        if self.inputs.times is not None:
            return np.ascontiguousarray(self.inputs.times[np.ix_(rows, chosen)].T, np.float64)
        positions = self.geometry.to_positions(places[chosen])
        return self.geometry.measure_pairs(positions, self.points[rows]) * self.geometry.scale

    def _assign(
        self,
        places: np.ndarray,
        layout: np.ndarray,
        capacities: np.ndarray | None,
        rows: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[Flows, np.ndarray]:
        """Return the flows from `rows` of the demand, as indices into `rows`, and their lengths, (n_flows,)."""
        (opened,) = np.nonzero(layout != CLOSED)
        if capacities is None and self.inputs.times is None:
            positions = self.geometry.to_positions(places[layout[opened]])
            nearest, lengths = self.geometry.find_nearest(self.points[rows], positions, 1, self.n_threads)
            return Flows(np.arange(len(rows)), opened[nearest[:, 0]], weights), lengths[:, 0] * self.geometry.scale
        costs = self._compute_costs(places, layout[opened], rows).T
        if capacities is None:
            (reached,) = np.nonzero(np.isfinite(costs.min(1)))
            flows = Flows(reached, costs.argmin(1)[reached], weights[reached])
        else:
            flows, _ = solve_transport(costs, weights, capacities[opened, layout[opened]], choose_penalty(costs))
        return flows._replace(sites=opened[flows.sites]), costs[flows.points, flows.sites]

    def _measure(self, places: np.ndarray, layout: np.ndarray, capacities: np.ndarray | None) -> Coverage:
        """Serve all of the demand from `layout`. A row of weight 0 takes no capacity, so it gets its nearest site."""
        weights = self.inputs.weights
        (rows,) = np.nonzero(weights)
        flows, lengths = self._assign(places, layout, capacities, rows, weights[rows])
        coordinates = np.where(layout[:, None] == CLOSED, np.nan, places[layout])
        coverage = summarize_flows(coordinates, weights, flows._replace(points=rows[flows.points]), lengths)
        (idle,) = np.nonzero((weights == 0) & ~self.inputs.is_unplaced)
        if len(idle):
            flows, lengths = self._assign(places, layout, None, idle, weights[idle])
            coverage.nearest[idle[flows.points]] = flows.sites
            coverage.distances[idle[flows.points]] = lengths
        return coverage

    def _refine(
        self, places: np.ndarray, layout: np.ndarray, capacities: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move the sites that left home to the medians of their flows, in turn with assigning those flows.

        Return only the homes and those sites' places, and the layout among them.
        """
        geometry = self.geometry
        n_existing = len(self.homes)
        (movers,) = np.nonzero(layout >= n_existing)
        places = np.r_[self.homes, places[layout[movers]]]
        capacities = None if capacities is None else np.repeat(capacities[:, :1], len(places), 1)
        layout = layout.copy()
        layout[movers] = n_existing + np.arange(len(movers))
        if not len(movers):
            return places, layout
        origins = geometry.to_positions(np.resize(self.homes, (len(layout), 2)))
        scratch = np.empty((3, origins.shape[1]))
        last_cost = math.inf
        for _ in range(_MAX_REFINEMENTS):
            flows, lengths = self._assign(places, layout, capacities, self.rows, self.weights)
            cost = (flows.amounts * lengths).sum()
            if cost >= last_cost * (1 - _REFINEMENT_TOLERANCE):
                break
            last_cost = cost
            points = self.points[self.rows[flows.points]]
            shares = flows.amounts / self.weights.sum()
            # Weiszfeld steps read only the points and their weights, so there are no blocks.
            blocks = k_median.PointBlocks(
                geometry.spherical, points, shares, np.zeros(1, np.intp), points[:0], np.empty(0)
            )
            order, bounds = group_by_label(flows.sites, len(layout))
            sites = geometry.to_positions(places[layout])
            busy = movers[np.diff(bounds)[movers] > 0]
            for group, max_move in [(busy[busy < n_existing], self.max_move), (busy[busy >= n_existing], math.inf)]:
                limits = make_limits(geometry, origins, np.ones(len(layout), bool), max_move)
                k_median.move_to_medians(blocks, order, bounds, group, limits, 1e-10, sites, scratch)
            places[n_existing:] = geometry.update_coordinates(places[n_existing:], sites[movers])
        return places, layout


def sample_rows(coordinates: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of positive weight, or a systematic sample of up to `count`, with weights of the same total."""
    (rows,) = np.nonzero(weights)
    if len(rows) <= count:
        return rows, weights[rows]
    # In the order of a k-d tree's leaves, each region gets its share, however the table is sorted.
    rows = rows[KDTree(np.nan_to_num(coordinates[rows]), leafsize=4, balanced_tree=False).indices]
    chances = weights[rows] / weights.sum() + 1 / len(rows)  # light rows too, since they may be far
    picks, copies = np.unique(systematic_sample(chances, count), return_counts=True)
    sampled = weights[rows[picks]] * copies / chances[picks]
    return rows[picks], sampled * (weights.sum() / sampled.sum())


def _look_up_capacities(capacities: np.ndarray | None, layout: np.ndarray) -> np.ndarray | None:
    if capacities is None:
        return None
    return np.where(layout == CLOSED, np.nan, capacities[np.arange(len(layout)), layout])


def _check_enough_demand(n_sites: int, n_places: int) -> None:
    if n_places < n_sites:
        raise InputError(
            f"There are more sites than points: {counted(n_sites, 'site')}, but demand at only "
            f"{counted(n_places, 'place')}. Are the tables the right way round? The sites come first."
        )
