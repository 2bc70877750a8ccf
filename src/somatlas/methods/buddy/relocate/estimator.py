"""Everything that `somatlas relocate` does, as an estimator."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import assigned
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.placement import append_places
from somatlas.atlas.workflow import Workflow
from somatlas.estimators import checks
from somatlas.estimators.dense import thread_count
from somatlas.estimators.storage import stored_array
from somatlas.io.archive import State
from somatlas.io.tables.read import load_table
from somatlas.io.tables.table import Table
from somatlas.io.words import counted
from somatlas.methods.buddy import moves
from somatlas.methods.buddy.coverage import Coverage, relocation
from somatlas.methods.buddy.estimator import BuddySOM
from somatlas.methods.buddy.relocate import geojson, tables
from somatlas.methods.buddy.relocate.coordinates import common_unit, read_coordinates, recognized
from somatlas.methods.buddy.relocate.inputs import Inputs, forget_placeholders, read_inputs, unplaced_note
from somatlas.methods.buddy.relocate.view import render_plan
from somatlas.methods.buddy.space import Demand, Space, degree_fault


class Relocation(Workflow):
    """A plan that moves sites, such as depots or towers, to shorten the demand's weighted mean distance to the nearest.

    The Buddy System moves the sites to the demand, and a polish improves on that. The new places are shared out so
    that the sites travel least, and the moves are ranked by what they gain. No plan is worse than moving nothing.

    Parameters
    ----------
    weight : str, optional
        A column of the demand: how much each row counts.
    max_move : float, optional
        How far a site may move: in kilometres, or in the unit of x and y.
    max_sites : int, optional
        How many sites may move.
    fixed : str, optional
        A column of the sites that says yes, true, 1 or x for those that must stay.
    label : str, optional
        The column that names the sites. By default one called "name", or the like.
    latlon, xy : str or pair of str, or a list of two of those, optional
        The columns of latitude and longitude, or of x and y, if their names do not say so. One pair serves each table
        that has it; of two, the first is for the sites.
    polish : bool, default=True
        Without it, the plan is those of the rule's own moves that help.
    rule : {"buddy", "block", "winner"}, default="buddy"
    n_buddies : int, default=1
        As for `BuddySOM`.
    decimal : {".", ","}, optional
        The decimal mark, for text in which it cannot be told.
    n_threads : int, optional
    random_state : int, default=0

    Attributes
    ----------
    sites_, moves_, demand_ : polars.DataFrame
        The content of sites.csv, moves.csv and demand.csv.
    places_ : ndarray of shape (n_sites, 2)
        The new places, as (latitude, longitude) or (x, y).
    summary_ : dict
        What ``somatlas relocate --json`` prints.
    notes_ : list of str
        What was skipped or guessed.

    One from `somatlas.load` has `places_` and `summary_`, and can `assign`.

    Examples
    --------
    >>> plan = Relocation(weight="population", max_sites=1).fit("examples/italy/sites.csv", "examples/italy/cities.csv")
    >>> plan.summary_["after"]["sites_moved"], plan.moves_.columns[:5]
    (1, ['rank', 'som_unit', 'site', 'near', 'moved'])
    """

    _REPORT = "_outcome"

    def __init__(
        self,
        weight: str | None = None,
        *,
        max_move: float | None = None,
        max_sites: int | None = None,
        fixed: str | None = None,
        label: str | None = None,
        latlon: str | Sequence[Any] | None = None,
        xy: str | Sequence[Any] | None = None,
        polish: bool = True,
        rule: str = "buddy",
        n_buddies: int = 1,
        decimal: str | None = None,
        n_threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.weight = weight
        self.max_move = max_move
        self.max_sites = max_sites
        self.fixed = fixed
        self.label = label
        self.latlon = latlon
        self.xy = xy
        self.polish = polish
        self.rule = rule
        self.n_buddies = n_buddies
        self.decimal = decimal
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, sites: Any, demand: Any) -> Self:
        """Make the plan. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        sites, demand : data frame, dict of columns, path or list of paths
            For a file that needs options such as its sheet, pass what `somatlas.io.read.read_table` returns.
        """
        fitted = copy.copy(self)
        fitted._fit(load_table(sites), load_table(demand))
        self.__dict__ = fitted.__dict__
        return self

    def assign(self, X: Any, *, decimal: str | None = None) -> Any:
        """Return the rows of `X` with the site that serves each under the plan, and the distance to it."""
        return assigned(X, *self._assign(load_table(X), decimal, None))

    def to_geojson(self, what: str = "sites") -> dict[str, Any]:
        """Return a feature collection of the "sites" at their new places, or of the "moves" as lines."""
        checks.check_choice(what, ("sites", "moves"), "what")
        outcome = self._require_outcome()
        if not self._spherical:
            raise ValueError("GeoJSON takes latitude and longitude, and this plan has x and y.")
        plan, typed = outcome.plan, outcome.inputs.sites.table.typed
        if what == "sites":
            return geojson.site_points(self.sites_, plan.end, typed)
        return geojson.move_lines(self.sites_, plan.start, plan.end, outcome.moves.sites, typed)

    def _page(self, title: str | None, command: str = "") -> str:
        return render_plan(self._require_outcome(), self.summary_, self.notes_, title or "Relocation plan", command)

    def _require_outcome(self) -> tables.Outcome:
        check_is_fitted(self)
        if not hasattr(self, "_outcome"):
            raise ValueError("A plan from a model file holds only the new places. Fit it again for its report.")
        return self._outcome

    def _fit(self, site_table: Table, demand_table: Table) -> None:
        for name in ("weight", "fixed", "label"):
            if not isinstance(column := getattr(self, name), str | None):
                raise ValueError(f"{name} takes the name of a column; got a value of type {type(column).__name__}.")
        max_move = None if self.max_move in (None, np.inf) else checks.check_positive(self.max_move, "--max-move")
        max_sites = None if self.max_sites is None else checks.check_count(self.max_sites, 0, "--max-sites")
        n_threads, rng = thread_count(self.n_threads), checks.check_generator(self.random_state)
        inputs = read_inputs(site_table, demand_table, self)
        space, starts, weights = inputs.space, inputs.sites.coordinates, inputs.weights
        points, homes = space.places(inputs.demand.coordinates), space.places(starts)
        demand = Demand(space, points, weights, len(starts), n_threads)
        if len(demand.points) < len(starts):
            raise ValueError(
                f"There are more sites than points: {counted(len(starts), 'site')}, but demand at only "
                f"{counted(len(demand.points), 'place')}. Are the tables the right way round? The sites come first."
            )

        som = self._follow_rule(inputs, demand.thinned, rng)
        leash = moves.leash_of(space, homes, inputs.free, max_move)
        found = moves.make_plan(demand, leash, space.places(som.codebook_), max_sites, rng if self.polish else None)
        ends, by_rule = (space.moved_coordinates(starts, places) for places in (found.ends, found.plain))
        before, after, alone = (Coverage.of(space, points, weights, at, n_threads) for at in (starts, ends, by_rule))
        plan, plain = relocation(space, starts, ends, before, after), relocation(space, starts, by_rule, before, alone)
        plain.adopter = som.relocation_.adopter
        self._outcome = tables.Outcome(inputs, demand, found.moves, plan, plain, _names_near(inputs, found.ends))
        self.places_, self._spherical, self._unit = ends, space.spherical, inputs.unit
        self._names, self._columns = inputs.sites.names, inputs.demand.columns

        self.sites_, site_notes = append_places(site_table, tables.site_columns(self._outcome), lacking=None)
        self.demand_, notes = append_places(
            demand_table, tables.demand_columns(before, after, self._names), lacking=None
        )
        self.moves_ = tables.move_table(self._outcome)
        self.notes_ = [*inputs.notes, *site_notes, *notes, *self._dead_note(site_table, plan.dead)]
        self.summary_: dict[str, Any] = {
            "sites": len(starts),
            "points": len(points),
            "unplaced_points": int((after.units < 0).sum()),
            "weight": None if self.weight is None else demand_table.require(self.weight, ""),
            "unit": "km" if space.spherical else None,
            "max_move": max_move,
            "max_sites": max_sites,
            "rule": self.rule,
            "polish": bool(self.polish),
            "before": tables.figures(plan, "before"),
            "plain_rule": tables.figures(plain, "after") | {"epochs": len(som.history_), "converged": som.converged_},
            "after": tables.figures(plan, "after"),
            "improvement": 1 - after.mean / before.mean if before.mean else 0.0,
        }

    def _follow_rule(self, inputs: Inputs, demand: Demand, rng: np.random.Generator) -> BuddySOM:
        """The rule's own result. The points are shuffled once, since a table is often sorted by place."""
        som = BuddySOM(
            rule=self.rule,
            init=inputs.sites.coordinates,
            n_buddies=self.n_buddies,
            fixed=~inputs.free,
            metric="haversine" if inputs.space.spherical else "euclidean",
            n_threads=self.n_threads,
            random_state=0,
        )
        order = rng.permutation(len(demand.points))
        return som.fit(inputs.space.coordinates(demand.points[order]), sample_weight=demand.weights[order])

    def _dead_note(self, sites: Table, dead: np.ndarray) -> list[str]:
        if not len(rows := np.flatnonzero(dead)):
            return []
        reason = "The limits keep" if self.polish else "The plan leaves"
        return [f"{reason} {counted(len(rows), 'site')} where no demand is served: {sites.places(rows)}."]

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> tuple[pl.DataFrame, list[str]]:
        check_is_fitted(self)
        first, second = map(table.find, self._columns)
        pair = (first, second) if first and second else recognized(table, self._spherical, "new")
        reader = CellReader(table, decimal, usual_decimal=self.decimal)
        coordinates, unit = read_coordinates(reader, pair, self._spherical)
        common_unit({"the plan": self._unit, "the new table": unit})
        if self._spherical:
            forget_placeholders(reader, coordinates, self.places_)
        space = Space.of(self._spherical, self.places_, coordinates)
        n_threads = thread_count(self.n_threads)
        units, lengths = space.nearest(space.places(coordinates), space.places(self.places_), 1, n_threads)
        rows, notes = append_places(
            table, tables.served_columns(units[:, 0], lengths[:, 0] * space.unit, self._names), lacking=None
        )
        return rows, [*table.notes, *reader.notes, *unplaced_note(table, coordinates), *notes]

    def _to_state(self) -> State:
        check_is_fitted(self)
        names = None if self._names is None else self._names.to_list()
        fitted = {"places": self.places_, "spherical": self._spherical, "names": names, "columns": list(self._columns)}
        return super()._to_state() | fitted | {"unit": self._unit, "summary": self.summary_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        plan = super()._from_state(state)
        plan.places_, plan._spherical = stored_array(state, "places", (None, 2)), bool(state["spherical"])
        plan._names = None if state["names"] is None else pl.Series(state["names"], dtype=pl.String)
        (first, second), plan.summary_ = map(str, state["columns"]), dict(state["summary"])
        plan._columns, plan._unit = (first, second), None if state["unit"] is None else str(state["unit"])
        if not len(plan.places_) or (plan._spherical and degree_fault(plan.places_)):
            raise ValueError("its places are impossible")
        if plan._names is not None and len(plan._names) != len(plan.places_):
            raise ValueError("its names do not match its places")
        return plan


def _names_near(inputs: Inputs, places: np.ndarray) -> pl.Series | None:
    """The name of the row of demand that is nearest to each of `places`."""
    if inputs.demand.names is None:
        return None
    (rows,) = np.nonzero(inputs.weights)
    near = KDTree(inputs.space.places(inputs.demand.coordinates[rows]), balanced_tree=False).query(places)[1]
    return inputs.demand.names.gather(rows[near])
