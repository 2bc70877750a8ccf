"""Everything that `somatlas relocate` does, as an estimator."""

from itertools import chain
from typing import Self

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import Assignment, TableSource, return_assigned
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.missing import Fill
from somatlas.atlas.encode.options import Missing, Names, match_columns, resolve_missing
from somatlas.atlas.placement import append_results, with_index
from somatlas.atlas.workflow import Workflow
from somatlas.errors import InputError, InputTypeError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.io.read import load_table
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, name_key, quoted
from somatlas.methods.buddy.coverage import measure_coverage, report_relocation
from somatlas.methods.buddy.demand import Demand
from somatlas.methods.buddy.estimator import BuddySOM
from somatlas.methods.buddy.geometry import Geometry, find_invalid_degrees
from somatlas.methods.buddy.moves import make_limits, make_plan
from somatlas.methods.buddy.relocate import geojson, tables, view
from somatlas.methods.buddy.relocate.coordinates import (
    PairOption,
    check_same_unit,
    drop_null_island,
    find_columns,
    read_coordinates,
    recognize_pair,
)
from somatlas.methods.buddy.relocate.inputs import LACKING, RelocationInputs, read_inputs


class Relocation(Workflow):
    """A plan that moves sites, such as depots or towers, to shorten the demand's weighted mean distance to the nearest.

    The Buddy System moves the sites to the demand, and a polish improves on that. Sites are matched to the new places
    so that they travel least, and the moves are ranked by what they gain. No plan is worse than moving nothing.
    One from `somatlas.load` has `places_` and `summary_`, and can `assign`.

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
    ignore : str or list of str, optional
        Columns of either table that are not to name its rows, and so are not in the page.
    missing : code, list or dict, optional
        Codes that stand for a missing value, as for `Atlas`. Usual ones such as -999 are found without it.
    latlon, xy : str or pair of str, or a list of two of those, optional
        The columns of latitude and longitude, or of x and y, if their names do not say so. One pair serves each table
        that has it; of two, the first is for the sites.
    polish : bool, default=True
        Without it, the plan is those of the rule's own moves that help.
    rule : {"buddy", "block", "winner"}, default="buddy"
        As for `BuddySOM`.
    n_buddies : int, default=1
        As for `BuddySOM`.
    decimal : {".", ","}, optional
        The decimal mark, for text in which it cannot be told.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, default=0
        The seed.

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

    Examples
    --------
    >>> plan = Relocation(weight="population", max_sites=1).fit("examples/italy/sites.csv", "examples/italy/cities.csv")
    >>> plan.summary_["after"]["sites_moved"], plan.moves_.columns[:5]
    (1, ['rank', 'som_unit', 'site', 'near', 'moved'])
    """

    _REPORT = "_result"

    def __init__(
        self,
        weight: str | None = None,
        *,
        max_move: float | None = None,
        max_sites: int | None = None,
        fixed: str | None = None,
        label: str | None = None,
        ignore: Names | None = None,
        missing: Missing | None = None,
        latlon: PairOption = None,
        xy: PairOption = None,
        polish: bool = True,
        rule: str = "buddy",
        n_buddies: int = 1,
        decimal: str | None = None,
        n_threads: int | None = None,
        random_state: checks.RandomState = 0,
    ) -> None:
        self.weight = weight
        self.max_move = max_move
        self.max_sites = max_sites
        self.fixed = fixed
        self.label = label
        self.ignore = ignore
        self.missing = missing
        self.latlon = latlon
        self.xy = xy
        self.polish = polish
        self.rule = rule
        self.n_buddies = n_buddies
        self.decimal = decimal
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, sites: TableSource, demand: TableSource) -> Self:
        """Make the plan. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        sites, demand : data frame, dict of columns, path or list of paths
            For a file that needs options such as its sheet, pass what `somatlas.io.read_table` returns.
        """
        with checks.restore_on_failure(self):
            self._fit(load_table(sites), load_table(demand))
        return self

    def assign(self, X: TableSource, *, decimal: str | None = None) -> TableSource:
        """Return the rows of `X` with the site that serves each under the plan, and the distance to it.

        Parameters
        ----------
        X : data frame, dict of columns, path or list of paths
        decimal : {".", ","}, optional
            The decimal mark of its text.
        """
        return return_assigned(X, *self._assign(self._read_rows(X), decimal, None))

    def to_geojson(self, what: str = "sites") -> State:
        """Return a GeoJSON feature collection.

        Parameters
        ----------
        what : {"sites", "moves"}, default="sites"
            The sites as points at their new places, or the moves as lines.
        """
        checks.check_choice(what, ("sites", "moves"), "what")
        result = self._get_result()
        if not self._spherical:
            raise InputError("GeoJSON takes latitude and longitude, and this plan has x and y.")
        plan, typed = result.plan, result.inputs.sites.table.typed
        if what == "sites":
            return geojson.make_points(self.sites_, plan.end, typed)
        return geojson.make_lines(self.sites_, plan.start, plan.end, result.moves.sites, typed)

    def _page(self, title: str | None, command: str = "") -> str:
        return view.render_plan(self._get_result(), self.summary_, self.notes_, title or "Relocation plan", command)

    def _describe_page(self) -> str:
        return view.describe_contents(self._get_result(), self.summary_["weight"])

    def _get_result(self) -> tables.RelocationResult:
        check_is_fitted(self)
        if not hasattr(self, "_result"):
            raise InputError("A plan from a model file holds only the new places. Fit it again for its report.")
        return self._result

    def _fit(self, site_table: Table, demand_table: Table) -> None:
        max_move = None if self.max_move in (None, np.inf) else checks.check_positive(self.max_move, "max_move")
        max_sites = None if self.max_sites is None else checks.check_count(self.max_sites, 0, "max_sites")
        n_threads, rng = checks.check_n_threads(self.n_threads), checks.check_generator(self.random_state)
        inputs = self._read_inputs(site_table, demand_table)
        geometry, starts = inputs.geometry, inputs.sites.coordinates
        points = geometry.to_positions(inputs.demand.coordinates)
        demand = Demand(geometry, points, inputs.weights, len(starts), n_threads)
        if len(demand.points) < len(starts):
            raise InputError(
                f"There are more sites than points: {counted(len(starts), 'site')}, but demand at only "
                f"{counted(len(demand.points), 'place')}. Are the tables the right way round? The sites come first."
            )

        som = self._run_online_rule(inputs, demand.coreset, rng)
        limits = make_limits(geometry, geometry.to_positions(starts), inputs.movable, max_move or np.inf)
        trained = geometry.to_positions(som.codebook_)
        targets, moves, plain_targets = make_plan(demand, limits, trained, max_sites, rng if self.polish else None)
        before, after, after_plain = (
            measure_coverage(geometry, points, inputs.weights, geometry.update_coordinates(starts, sites), n_threads)
            for sites in (limits.origins, targets, plain_targets)
        )
        plan, plain = report_relocation(geometry, before, after), report_relocation(geometry, before, after_plain)
        plain.adopter = som.relocation_.adopter
        self._result = tables.RelocationResult(inputs, demand, moves, plan, plain, _find_names_near(inputs, targets))
        self.places_, self._spherical, self._unit, self._fills = plan.end, geometry.spherical, inputs.unit, inputs.fills
        self._names, self._columns, self._layout = inputs.sites.names, inputs.demand.columns, demand_table.layout

        site_rows, site_notes = append_results(site_table, tables.make_site_columns(self._result), lacking=None)
        served = tables.make_demand_columns(before, after, self._names)
        demand_rows, demand_notes = append_results(demand_table, served, lacking=None)
        self.sites_, self.demand_ = with_index(site_rows, site_table), with_index(demand_rows, demand_table)
        self.moves_ = tables.make_move_table(self._result)
        self.notes_ = [*inputs.notes, *site_notes, *demand_notes]
        if len(dead := np.flatnonzero(plan.dead)):
            reason, rows = "The limits keep" if self.polish else "The plan leaves", site_table.places(dead)
            self.notes_.append(f"{reason} {counted(len(dead), 'site')} where no demand is served: {rows}.")
        self.summary_ = {
            "sites": len(starts),
            "points": len(points),
            "unplaced_points": int((after.nearest < 0).sum()),
            "weight": None if self.weight is None else demand_table.find(self.weight),
            "unit": "km" if geometry.spherical else None,
            "max_move": max_move,
            "max_sites": max_sites,
            "rule": self.rule,
            "polish": bool(self.polish),
            "before": tables.summarize(plan, "before"),
            "plain_rule": tables.summarize(plain, "after") | {"epochs": len(som.history_), "converged": som.converged_},
            "after": tables.summarize(plan, "after"),
            "improvement": 1 - after.mean_distance / before.mean_distance if before.mean_distance else 0.0,
        }

    def _read_inputs(self, sites: Table, demand: Table) -> RelocationInputs:
        named = {"weight": self.weight, "fixed": self.fixed, "label": self.label}
        for name, column in named.items():
            if not isinstance(column, str | None):
                kind = type(column).__name__
                raise InputTypeError(Parameter(name), f" takes the name of a column; got a value of type {kind}.")
        by_role = {"sites": sites, "demand": demand}
        for role, table in by_role.items():
            if not table.frame.height:
                raise InputError(f"The {role} table has no rows.")
        columns = find_columns(by_role, self.latlon, self.xy)
        headers = Table(pl.DataFrame(schema=dict.fromkeys([*sites.names, *demand.names], pl.String)))
        ignored = {name_key(name) for name in match_columns(headers, self.ignore or (), "ignore")}
        if used := [name for name in chain(named.values(), *columns.pairs) if name and name_key(name) in ignored]:
            raise InputError(f"The plan needs the column {quoted(used[0])}, which is in ", Parameter("ignore"), ".")
        resolve_missing(self.missing, headers)  # each column that it names must be in one of the tables
        site_reader, demand_reader = (
            CellReader(table, self.decimal, missing=resolve_missing(self.missing, table, required=False))
            for table in (sites, demand)
        )
        return read_inputs(site_reader, demand_reader, columns, self.weight, self.fixed, self.label, ignored)

    def _run_online_rule(self, inputs: RelocationInputs, demand: Demand, rng: np.random.Generator) -> BuddySOM:
        """Train from the sites as they are. The points are shuffled once, since a table is often sorted by place."""
        som = BuddySOM(
            rule=self.rule,
            init=inputs.sites.coordinates,
            n_buddies=self.n_buddies,
            fixed=~inputs.movable,
            metric="haversine" if inputs.geometry.spherical else "euclidean",
            n_threads=self.n_threads,
            random_state=0,
        )
        order = rng.permutation(len(demand.points))
        return som.fit(inputs.geometry.to_coordinates(demand.points[order]), sample_weight=demand.weights[order])

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        check_is_fitted(self)
        first, second = map(table.find, self._columns)
        pair = (first, second) if first and second else recognize_pair(table, self._spherical, "new")
        missing = resolve_missing(self.missing, table, required=False)
        reader = CellReader(table, decimal, usual_decimal=self.decimal, missing=missing)
        coordinates, _, unit = read_coordinates(reader, pair, self._spherical, self._fills)
        check_same_unit({"the plan": self._unit, "the new table": unit})
        if self._spherical:
            drop_null_island(reader, coordinates, self.places_)
        geometry = Geometry.fit(self._spherical, self.places_, coordinates)
        points, sites = geometry.to_positions(coordinates), geometry.to_positions(self.places_)
        nearest, distances = geometry.find_nearest(points, sites, 1, checks.check_n_threads(self.n_threads))
        served = tables.make_assignment_columns(nearest[:, 0], distances[:, 0] * geometry.scale, self._names)
        rows, notes = append_results(table, served, LACKING)
        return rows, [*table.notes, *reader.notes, *notes]

    def _to_state(self) -> State:
        check_is_fitted(self)
        names = None if self._names is None else self._names.to_list()
        fitted = {"places": self.places_, "spherical": self._spherical, "names": names, "columns": list(self._columns)}
        fills = [[list(fill.values), list(fill.bounds)] for fill in self._fills]
        return super()._to_state() | fitted | {"fills": fills, "unit": self._unit, "summary": self.summary_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        plan = super()._from_state(state)
        plan.places_, plan._spherical = read_array(state, "places", (None, 2)), bool(state["spherical"])
        plan._names = None if state["names"] is None else pl.Series(state["names"], dtype=pl.String)
        first, second = map(str, state["columns"])
        plan._columns, plan.summary_ = (first, second), dict(state["summary"])
        plan._unit = None if state["unit"] is None else str(state["unit"])
        x_fill, y_fill = state.get("fills", (Fill(), Fill()))
        plan._fills = [
            Fill(tuple(map(float, codes)), (float(low), float(high))) for codes, (low, high) in (x_fill, y_fill)
        ]
        if not len(plan.places_) or (plan._spherical and find_invalid_degrees(plan.places_)):
            raise InputError("its places are impossible")
        if plan._names is not None and len(plan._names) != len(plan.places_):
            raise InputError("its names do not match its places")
        return plan


def _find_names_near(inputs: RelocationInputs, positions: np.ndarray) -> pl.Series | None:
    """Return the name of the row of demand that is nearest to each of `positions`."""
    if inputs.demand.names is None:
        return None
    (rows,) = np.nonzero(inputs.weights)
    index = KDTree(inputs.geometry.to_positions(inputs.demand.coordinates[rows]), balanced_tree=False)
    return inputs.demand.names.gather(rows[index.query(positions)[1]])
