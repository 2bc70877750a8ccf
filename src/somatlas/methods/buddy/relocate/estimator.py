"""Everything that `somatlas relocate` does, as an estimator."""

import math
from dataclasses import replace
from itertools import chain
from typing import Self

import numpy as np
import polars as pl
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
from somatlas.methods.buddy.estimator import BuddySOM
from somatlas.methods.buddy.geometry import Geometry, find_invalid_degrees
from somatlas.methods.buddy.relocate import geojson, tables, view, wording
from somatlas.methods.buddy.relocate.coordinates import (
    PairOption,
    check_same_unit,
    drop_null_island,
    find_columns,
    read_coordinates,
    recognize_pair,
)
from somatlas.methods.buddy.relocate.inputs import LACKING, Readers, RelocationInputs, Roles, read_inputs
from somatlas.methods.buddy.relocate.planning import Budget, FreePlanner, PlacePlanner

_MAX_UNSERVED_NAMES = 5


class Relocation(Workflow):
    """A plan that moves, adds or closes sites, such as depots, to shorten the demand's weighted mean distance to them.

    The Buddy System moves the sites to the demand, and a polish improves on that. To add or close sites, and with
    candidates, capacities or travel times, a local search chooses among places instead. Sites are matched to the new
    places so that they travel least, and the changes are ranked by what they gain. One from `somatlas.load` has
    `places_` and `summary_`, and can `assign`.

    Parameters
    ----------
    weight : str, optional
        A column of the demand: how much each row counts.
    max_move : float, optional
        How far a site may move: in kilometres, or in the unit of x and y.
    max_sites : int, optional
        How many sites may move. By default all; but none with `add` or `close`, unless there is a `max_move`.
    add, close : int, default=0
        How many sites to open, and how many of the existing ones to close.
    capacity : str, optional
        A column of the sites: how much weight each can serve. A row of the demand may then be split among sites, or
        be left unserved. If the candidates have this column too, it is the capacity of a site that goes there.
    new_capacity : float, optional
        That of an added site, where its candidate has none. By default the median of the sites'.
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
    flows_ : polars.DataFrame or None
        With capacities, that of flows.csv: how much of each row of the demand goes to which site.
    places_ : ndarray of shape (n_sites, 2)
        The new places, as (latitude, longitude) or (x, y). Added sites come last, and a closed one has NaN.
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
        add: int = 0,
        close: int = 0,
        capacity: str | None = None,
        new_capacity: float | None = None,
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
        self.add = add
        self.close = close
        self.capacity = capacity
        self.new_capacity = new_capacity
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

    def fit(
        self,
        sites: TableSource,
        demand: TableSource,
        candidates: TableSource | None = None,
        travel_times: TableSource | None = None,
    ) -> Self:
        """Make the plan. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        sites, demand : data frame, dict of columns, path or list of paths
            For a file that needs options such as its sheet, pass what `somatlas.io.read_table` returns.
        candidates : data frame, dict of columns, path or list of paths, optional
            The only places where a site may go or open.
        travel_times : data frame, dict of columns, path, list of paths or ndarray, optional
            Times or other costs, in place of distances, with a missing value where there is no route. A table names
            the demand in its first column and has a column for each site and candidate; or it is the transpose of
            that; or it has a row for each pair. An array has the shape (n_points, n_sites + n_candidates).
        """
        with checks.restore_on_failure(self):
            candidate_table = None if candidates is None else load_table(candidates)
            times = travel_times if isinstance(travel_times, np.ndarray | None) else load_table(travel_times)
            self._fit(load_table(sites), load_table(demand), candidate_table, times)
        return self

    def assign(self, X: TableSource, *, decimal: str | None = None) -> TableSource:
        """Return the rows of `X` with the nearest site under the plan, and the distance to it.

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
            The sites as points at their new places, a closed one at its old, or the moves as lines.
        """
        checks.check_choice(what, ("sites", "moves"), "what")
        result = self._get_result()
        if not self._spherical:
            raise InputError("GeoJSON takes latitude and longitude, and this plan has x and y.")
        plan, typed = result.plan, result.inputs.sites.table.typed
        starts, ends = plan.before.coordinates, plan.after.coordinates
        if what == "sites":
            return geojson.make_points(self.sites_, np.where(np.isnan(ends), starts, ends), typed)
        return geojson.make_lines(self.sites_, starts, ends, plan.order[plan.actions[plan.order] == "move"], typed)

    def _page(self, title: str | None, command: str = "") -> str:
        return view.render_plan(self._get_result(), self.summary_, self.notes_, title or "Relocation plan", command)

    def _describe_page(self) -> str:
        return view.describe_contents(self._get_result(), self.summary_)

    def _get_result(self) -> tables.RelocationResult:
        check_is_fitted(self)
        if not hasattr(self, "_result"):
            raise InputError("A plan from a model file holds only the new places. Fit it again for its report.")
        return self._result

    def _fit(self, sites: Table, demand: Table, candidates: Table | None, times: Table | np.ndarray | None) -> None:
        max_move = None if self.max_move in (None, np.inf) else checks.check_positive(self.max_move, "max_move")
        budget = self._check_budget(max_move)
        if times is not None and candidates is None and (budget.add or budget.max_sites != 0):
            advice = ", or only ", Parameter("close"), " sites."
            raise InputError("Travel times say nothing of other places. Pass ", Parameter("candidates"), *advice)
        inputs = self._read_inputs(sites, demand, candidates, times)
        planner = self._make_planner(inputs, budget, max_move or math.inf)
        plan = planner.make_plan(budget)
        plain = planner.report_plain_rule(budget) if isinstance(planner, FreePlanner) else None
        self._names = tables.name_sites(inputs, budget.add)
        (near,) = tables.name_ends(inputs, [plan])
        self._result = result = tables.RelocationResult(inputs, planner, budget, plan, plain, self._names, near)
        self.places_ = plan.after.coordinates
        self._spherical = inputs.geometry.spherical
        self._unit = inputs.unit
        self._fills = inputs.fills
        self._columns = inputs.demand.columns
        self._layout = demand.layout

        all_sites = tables.pad_sites(result)
        site_rows, site_notes = append_results(all_sites, tables.make_site_columns(result), lacking=None)
        demand_rows, demand_notes = append_results(demand, tables.make_demand_columns(result), lacking=None)
        self.sites_ = with_index(site_rows, all_sites)
        self.demand_ = with_index(demand_rows, demand)
        self.moves_ = tables.make_move_table(result)
        self.flows_ = tables.make_flow_table(result)
        before, after = plan.before.mean_distance, plan.after.mean_distance
        self.summary_ = {
            "sites": sites.frame.height,
            "points": demand.frame.height,
            "unplaced_points": int(inputs.is_unplaced.sum()),
            "candidates": None if candidates is None else candidates.frame.height,
            "weight": None if self.weight is None else demand.find(self.weight),
            "total_demand": float(inputs.weights.sum()),
            "capacity": None if self.capacity is None else sites.find(self.capacity),
            "unit": "km" if self._spherical else None,
            "measure": "distance" if times is None else "travel time",
            "max_move": max_move,
            "max_sites": budget.max_sites,
            "rule": self.rule,
            "polish": bool(self.polish),
            "before": tables.summarize(plan.before, np.zeros(0), Budget(0, 0, 0)),
            "plain_rule": None if plain is None else tables.summarize_plain_rule(plain),
            "after": tables.summarize(plan.after, plan.moved, plan.count_changes()),
            "improvement": 1 - after / before if before else 0.0,
        }
        self.notes_ = [*inputs.notes, *site_notes, *demand_notes, *self._note_outcome(result)]

    def _check_budget(self, max_move: float | None) -> Budget:
        add, close = checks.check_count(self.add, 0, "add"), checks.check_count(self.close, 0, "close")
        if self.max_sites is not None:
            return Budget(checks.check_count(self.max_sites, 0, "max_sites"), add, close)
        return Budget(0 if (add or close) and max_move is None else None, add, close)

    def _read_inputs(
        self, sites: Table, demand: Table, candidates: Table | None, times: Table | np.ndarray | None
    ) -> RelocationInputs:
        roles = Roles(self.weight, self.fixed, self.label, self.capacity)
        for name, column in roles._asdict().items():
            if not isinstance(column, str | None):
                kind = type(column).__name__
                raise InputTypeError(Parameter(name), f" takes the name of a column; got a value of type {kind}.")
        new_capacity = None if self.new_capacity is None else checks.check_positive(self.new_capacity, "new_capacity")
        if new_capacity and not (self.capacity and self.add):
            raise InputError(
                Parameter("new_capacity"), " needs ", Parameter("capacity"), " and ", Parameter("add"), "."
            )
        if isinstance(times, Table):  # a pandas index holds the names
            times = replace(times, frame=with_index(times.frame, times))
        by_role = {"sites": sites, "demand": demand, "candidates": candidates, "travel times": times}
        given = {role: table for role, table in by_role.items() if isinstance(table, Table)}
        for role, table in given.items():
            if not table.frame.height:
                advice = " To place sites afresh, list that many at any places, and let all move."
                raise InputError(f"The {role} table has no rows.", advice if role == "sites" and self.add else "")
        columns = find_columns({"sites": sites, "demand": demand}, self.latlon, self.xy)
        all_names = chain.from_iterable(table.names for table in given.values())
        headers = Table(pl.DataFrame(schema=dict.fromkeys(all_names, pl.String)))
        ignored = {name_key(name) for name in match_columns(headers, self.ignore or (), "ignore")}
        if used := [name for name in chain(roles, *columns.pairs) if name and name_key(name) in ignored]:
            raise InputError(f"The plan needs the column {quoted(used[0])}, which is in ", Parameter("ignore"), ".")
        resolve_missing(self.missing, headers)  # each column that it names must be in one of the tables
        readers = {
            role: CellReader(table, self.decimal, missing=resolve_missing(self.missing, table, required=False))
            for role, table in given.items()
        }
        timing = times if isinstance(times, np.ndarray) else readers.get("travel times")
        sources = Readers(readers["sites"], readers["demand"], readers.get("candidates"), timing)
        return read_inputs(sources, columns, roles, new_capacity, ignored)

    def _make_planner(self, inputs: RelocationInputs, budget: Budget, max_move: float) -> FreePlanner | PlacePlanner:
        n_threads = checks.check_n_threads(self.n_threads)
        rng = checks.check_generator(self.random_state)
        if budget.add or budget.close or inputs.eligible is not None or inputs.capacities is not None:
            is_set = {"polish": not self.polish, "rule": self.rule != "buddy", "n_buddies": self.n_buddies != 1}
            if unused := [name for name in is_set if is_set[name]]:
                raise InputError(
                    Parameter(unused[0]),
                    " is for the Buddy System, which only moves sites freely. It has no part in adding or closing "
                    "them, or in a plan with candidates, capacities or travel times.",
                )
            return PlacePlanner(inputs, max_move, int(rng.integers(2**63)), n_threads)
        som = BuddySOM(
            rule=self.rule,
            init=inputs.sites.coordinates,
            n_buddies=self.n_buddies,
            fixed=~inputs.movable,
            metric="haversine" if inputs.geometry.spherical else "euclidean",
            n_threads=n_threads,
            random_state=0,
        )
        return FreePlanner(inputs, som, max_move, rng, bool(self.polish))

    def _note_outcome(self, result: tables.RelocationResult) -> list[str]:
        notes = []
        sites = result.inputs.sites.table
        is_dead = self.sites_["som_dead"].to_numpy()
        if len(dead := np.flatnonzero(is_dead[: sites.frame.height])):
            is_limited = self.polish and (
                self.fixed or self.summary_["max_move"] or result.budget.max_sites is not None
            )
            reason = "The limits keep" if is_limited else "The plan leaves"
            notes.append(f"{reason} {counted(len(dead), 'site')} where no demand is served: {sites.places(dead)}.")
        if n_idle := int(is_dead[sites.frame.height :].sum()):
            notes.append(f"Of the added sites, {n_idle:,} would serve no demand.")
        unserved, n_unserved = tables.list_unserved(result, _MAX_UNSERVED_NAMES)
        if unserved:
            notes.append(wording.format_unserved(unserved, n_unserved, self.summary_))
        capacities = result.plan.capacities
        total = self.summary_["total_demand"]
        if unserved and capacities is not None and (room := np.nansum(capacities)) < total:
            notes.append(
                f"The capacities come to only {wording.format_amount(room)}. The remotest demand is left out, and the "
                "plan makes no effort to be near it."
            )
        return notes

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        check_is_fitted(self)
        if self.summary_.get("measure", "distance") != "distance":
            raise InputError("This plan goes by travel times, and has none for new rows. Plan again with those rows.")
        (opened,) = np.nonzero(~np.isnan(self.places_[:, 0]))
        places = self.places_[opened]
        first, second = map(table.find, self._columns)
        pair = (first, second) if first and second else recognize_pair(table, self._spherical, "new")
        missing = resolve_missing(self.missing, table, required=False)
        reader = CellReader(table, decimal, usual_decimal=self.decimal, missing=missing)
        coordinates, _, unit = read_coordinates(reader, pair, self._spherical, self._fills)
        check_same_unit({"the plan": self._unit, "the new table": unit})
        if self._spherical:
            drop_null_island(reader, coordinates, places)
        geometry = Geometry.fit(self._spherical, places, coordinates)
        points, sites = geometry.to_positions(coordinates), geometry.to_positions(places)
        nearest, distances = geometry.find_nearest(points, sites, 1, checks.check_n_threads(self.n_threads))
        units = np.append(opened, -1)[nearest[:, 0]]
        served = tables.make_assignment_columns(units, distances[:, 0] * geometry.scale, self._names)
        rows, notes = append_results(table, served, LACKING)
        if self.capacity is not None:
            notes.append("Each row gets its nearest site, whether or not that has capacity to spare.")
        return rows, [*table.notes, *reader.notes, *notes]

    def _to_state(self) -> State:
        check_is_fitted(self)
        names = None if self._names is None else self._names.to_list()
        fitted: State = {"spherical": self._spherical, "names": names, "columns": list(self._columns)}
        fitted |= {"places": np.nan_to_num(self.places_), "closed": np.flatnonzero(np.isnan(self.places_[:, 0]))}
        fills = [[list(fill.values), list(fill.bounds)] for fill in self._fills]
        return super()._to_state() | fitted | {"fills": fills, "unit": self._unit, "summary": self.summary_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        plan = super()._from_state(state)
        plan.places_ = read_array(state, "places", (None, 2))
        plan._spherical = bool(state["spherical"])
        plan._names = None if state["names"] is None else pl.Series(state["names"], dtype=pl.String)
        first, second = map(str, state["columns"])
        plan._columns = (first, second)
        plan.summary_ = dict(state["summary"])
        plan._unit = None if state["unit"] is None else str(state["unit"])
        x_fill, y_fill = state.get("fills", (Fill(), Fill()))
        plan._fills = [
            Fill(tuple(map(float, codes)), (float(low), float(high))) for codes, (low, high) in (x_fill, y_fill)
        ]
        if not len(plan.places_) or (plan._spherical and find_invalid_degrees(plan.places_)):
            raise InputError("its places are impossible")
        if plan._names is not None and len(plan._names) != len(plan.places_):
            raise InputError("its names do not match its places")
        if "closed" in state:
            plan.places_[read_array(state, "closed", (None,), below=len(plan.places_))] = np.nan
        if np.isnan(plan.places_).all():
            raise InputError("all its sites are closed")
        return plan
