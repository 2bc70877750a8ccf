"""The tables of a plan: its sites, its changes in their order, and who serves the demand."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from scipy.special import cosdg, sindg
from sklearn.utils import Bunch

from somatlas.io.tables.table import Table
from somatlas.methods.buddy.coverage import Coverage
from somatlas.methods.buddy.relocate.inputs import RelocationInputs
from somatlas.methods.buddy.relocate.planning import Budget, FreePlanner, PlacePlanner, Plan

AXES = {True: ("latitude", "longitude"), False: ("x", "y")}


class RelocationResult(NamedTuple):
    """All that a fit found, from which the tables and the page are made."""

    inputs: RelocationInputs
    planner: FreePlanner | PlacePlanner
    budget: Budget
    plan: Plan
    plain: Bunch | None  # the online rule alone, as `BuddySOM.relocation_`, if the plan rests on it
    names: pl.Series | None  # of the sites, with the added ones
    near: pl.Series | None  # as from `name_ends`


def name_ends(inputs: RelocationInputs, plans: list[Plan]) -> list[pl.Series | None]:
    """Name where each site ends, in each plan: after its candidate, or else after the nearest row of the demand."""
    if inputs.candidates is not None and inputs.candidates.names is not None:
        return [gather_names(inputs.candidates.names, plan.candidates) for plan in plans]
    (rows,) = np.nonzero((inputs.weights > 0) & ~np.isnan(inputs.demand.coordinates[:, 0]))
    if inputs.demand.names is None:
        return [None] * len(plans)
    index = KDTree(inputs.geometry.to_positions(inputs.demand.coordinates[rows]), balanced_tree=False)
    ends = [inputs.geometry.to_positions(plan.after.coordinates) for plan in plans]
    nearest = [np.where(np.isnan(end[:, 0]), -1, rows[index.query(np.nan_to_num(end))[1]]) for end in ends]
    return [gather_names(inputs.demand.names, own) for own in nearest]


def name_sites(inputs: RelocationInputs, n_added: int) -> pl.Series | None:
    if inputs.sites.names is None:
        return None
    added = pl.Series([f"New site {number + 1}" for number in range(n_added)], dtype=pl.String)
    return pl.concat([inputs.sites.names, added])


def gather_names(names: pl.Series, indices: np.ndarray) -> pl.Series:
    """Return the names at `indices`, and null for -1."""
    return names.clone().extend_constant(None, 1).gather(indices)


def summarize(coverage: Coverage, moved: np.ndarray, counts: Budget) -> dict[str, float]:
    """Return how some sites serve the demand, and what it took to put them there."""
    return {
        "mean_distance": coverage.mean_distance,
        "max_distance": coverage.max_distance,
        "dead_sites": int(_find_dead(coverage).sum()),
        "sites_moved": counts.max_sites or 0,
        "travel": float(moved.sum()),
        "sites_added": counts.add,
        "sites_closed": counts.close,
        "unserved": coverage.total_unserved,
    }


def summarize_plain_rule(report: Bunch) -> dict[str, float]:
    return {
        "mean_distance": report.mean_after,
        "max_distance": report.max_after,
        "dead_sites": int(report.dead.sum()),
        "sites_moved": int(np.count_nonzero(report.moved)),
        "travel": report.travel,
        "epochs": report.epochs,
        "converged": report.converged,
    }


def pad_sites(result: RelocationResult) -> Table:
    """Return the table of sites with a row for each added one, which is empty but for its name."""
    table, n_added = result.inputs.sites.table, result.budget.add
    frame = pl.concat([table.frame, table.frame.clear(n_added)])
    if n_added and result.names is not None and frame.schema[result.names.name] == pl.String:
        given = table.frame.get_column(result.names.name)
        frame = frame.with_columns(pl.concat([given, result.names.tail(n_added)]))
    index = None if table.index is None else pl.concat([table.index, table.index.clear(n_added)])
    return Table(frame, index=index)


def make_site_columns(result: RelocationResult) -> pl.DataFrame:
    plan, plain, spherical = result.plan, result.plain, result.inputs.geometry.spherical
    starts, ends = plan.before.coordinates, plan.after.coordinates
    ranks, gains = np.full((2, len(plan.moved)), np.nan)
    ranks[plan.order] = np.arange(len(plan.order)) + 1
    gains[plan.order] = -np.diff(plan.figures[0])
    if spherical:
        direction = {"bearing": np.where(plan.moved > 0, _compute_bearings(starts, ends), np.nan)}
    else:
        direction = dict(zip(("dx", "dy"), (ends - starts).T, strict=True))
    columns = {
        "unit": np.arange(len(ranks)),
        **dict(zip(AXES[spherical], ends.T, strict=True)),
        **({} if result.near is None else {"near": result.near}),
        "moved": plan.moved,
        **direction,
        "rank": _to_integers(ranks),
        "gain": gains,
        "load_before": plan.before.loads,
        "load_after": plan.after.loads,
        "distance_before": plan.before.unit_means,
        "distance_after": plan.after.unit_means,
        "dead": _find_dead(plan.after),
    }
    if plain is not None:
        columns |= {f"rule_{axis}": values for axis, values in zip(AXES[spherical], plain.end.T, strict=True)}
        columns["rule_adopter"] = _to_integers(np.where(plain.adopter < 0, np.nan, plain.adopter))
    columns["action"] = plan.actions
    if result.inputs.candidates is not None:
        columns["candidate"] = _to_integers(np.where(plan.candidates < 0, np.nan, plan.candidates))
    if plan.capacities is not None:
        columns["capacity"] = plan.capacities
    return _make_som_columns(columns)


def make_move_table(result: RelocationResult) -> pl.DataFrame:
    plan, names = result.plan, result.names
    moved = plan.moved[plan.order]
    means, max_distances, unserved = plan.figures
    return pl.DataFrame(
        {
            "rank": np.arange(len(moved)) + 1,
            "som_unit": plan.order,
            **({} if names is None else {"site": names.gather(plan.order)}),
            **({} if result.near is None else {"near": result.near.gather(plan.order)}),
            "moved": moved,
            "gain": -np.diff(means),
            "total_moved": moved.cumsum(),
            "total_gain": means[0] - means[1:],
            "mean_distance": means[1:],
            "max_distance": max_distances[1:],
            "action": pl.Series(plan.actions[plan.order].tolist(), dtype=pl.String),
            **({"unserved": unserved[1:]} if result.inputs.may_leave_unserved else {}),
        }
    )


def make_flow_table(result: RelocationResult) -> pl.DataFrame | None:
    """Return how much of each row of the demand goes to which site, if capacities can split one."""
    after, names = result.plan.after, result.inputs.demand.names
    if after.flows is None or result.plan.capacities is None:
        return None
    points, sites, amounts = after.flows
    return pl.DataFrame(
        {
            "point": points,
            **({} if names is None else {"name": names.gather(points)}),
            "som_unit": sites,
            **({} if result.names is None else {"site": result.names.gather(sites)}),
            "amount": amounts,
            "distance": after.flow_distances,
        }
    )


def make_assignment_columns(units: np.ndarray, distances: np.ndarray, names: pl.Series | None) -> pl.DataFrame:
    named = {} if names is None else {"site": gather_names(names, units)}
    return _make_som_columns({"unit": units, **named, "distance": distances})


def make_demand_columns(result: RelocationResult) -> pl.DataFrame:
    def tabulate(side: Coverage) -> pl.DataFrame:
        served = make_assignment_columns(side.nearest, side.distances, result.names)
        return served.with_columns(som_unserved=side.unserved) if result.inputs.may_leave_unserved else served

    return tabulate(result.plan.after).hstack(tabulate(result.plan.before).select(pl.all().name.suffix("_before")))


def list_unserved(result: RelocationResult, most: int) -> tuple[list[tuple[str, float, float]], int]:
    """Return the name, unserved weight and whole weight of the `most` rows that lack most, and how many lack any."""
    unserved, demand = result.plan.after.unserved, result.inputs.demand
    if unserved is None:
        return [], 0
    count = int(np.count_nonzero(unserved))
    rows = np.argsort(-unserved, kind="stable")[: min(most, count)]
    names = [None] * len(rows) if demand.names is None else demand.names.gather(rows).to_list()
    titles = [name or demand.table.place(row) for name, row in zip(names, rows, strict=True)]
    return list(zip(titles, unserved[rows], result.inputs.weights[rows], strict=True)), count


def _find_dead(coverage: Coverage) -> np.ndarray:
    return (coverage.loads == 0) & ~np.isnan(coverage.coordinates[:, 0])


def _make_som_columns(columns: dict[str, np.ndarray | pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({f"som_{name}": values for name, values in columns.items()}, nan_to_null=True)


def _to_integers(values: np.ndarray) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def _compute_bearings(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the direction in which each move sets out, in degrees clockwise from north."""
    first, last, across = starts[:, 0], ends[:, 0], ends[:, 1] - starts[:, 1]
    north = cosdg(first) * sindg(last) - sindg(first) * cosdg(last) * cosdg(across)
    return np.degrees(np.arctan2(sindg(across) * cosdg(last), north)).round(6) % 360
