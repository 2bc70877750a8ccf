"""The tables of a plan: its sites, its moves in their order, and who serves the demand."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import cosdg, sindg
from sklearn.utils import Bunch

from somatlas.methods.buddy.coverage import Coverage
from somatlas.methods.buddy.demand import Demand
from somatlas.methods.buddy.moves import RankedMoves
from somatlas.methods.buddy.relocate.inputs import RelocationInputs

AXES = {True: ("latitude", "longitude"), False: ("x", "y")}


class RelocationResult(NamedTuple):
    """All that a fit found, from which the tables and the page are made."""

    inputs: RelocationInputs
    demand: Demand
    moves: RankedMoves
    plan: Bunch  # as `BuddySOM.relocation_`
    plain: Bunch  # the same for the online rule alone
    near: pl.Series | None  # the name of the demand point that is nearest to each site's end


def summarize(report: Bunch, side: str) -> dict[str, float]:
    """Return how the sites serve the demand "before" or "after" the moves of a `report`."""
    return {
        "mean_distance": report[f"mean_{side}"],
        "max_distance": report[f"max_{side}"],
        "dead_sites": int((report[f"load_{side}"] == 0).sum()),
        "sites_moved": int(np.count_nonzero(report.moved)) if side == "after" else 0,
        "travel": report.travel if side == "after" else 0.0,
    }


def make_site_columns(result: RelocationResult) -> pl.DataFrame:
    plan, moves, geometry = result.plan, result.moves, result.inputs.geometry
    ranks, gains = np.full((2, len(plan.moved)), np.nan)
    ranks[moves.sites] = np.arange(len(moves.sites)) + 1
    gains[moves.sites] = -np.diff(moves.costs) * geometry.scale
    if geometry.spherical:
        direction = {"bearing": np.where(plan.moved > 0, _compute_bearings(plan.start, plan.end), np.nan)}
    else:
        direction = dict(zip(("dx", "dy"), plan.displacement.T, strict=True))
    columns = {
        "unit": np.arange(len(ranks)),
        **dict(zip(AXES[geometry.spherical], plan.end.T, strict=True)),
        **({} if result.near is None else {"near": result.near}),
        "moved": plan.moved,
        **direction,
        "rank": _to_integers(ranks),
        "gain": gains,
        **{name: plan[name] for name in ("load_before", "load_after", "distance_before", "distance_after", "dead")},
        **{f"rule_{axis}": values for axis, values in zip(AXES[geometry.spherical], result.plain.end.T, strict=True)},
        "rule_adopter": _to_integers(np.where(result.plain.adopter < 0, np.nan, result.plain.adopter)),
    }
    return _make_som_columns(columns)


def make_move_table(result: RelocationResult) -> pl.DataFrame:
    moves, scale, names = result.moves, result.inputs.geometry.scale, result.inputs.sites.names
    moved = result.plan.moved[moves.sites]
    return pl.DataFrame(
        {
            "rank": np.arange(len(moved)) + 1,
            "som_unit": moves.sites,
            **({} if names is None else {"site": names.gather(moves.sites)}),
            **({} if result.near is None else {"near": result.near.gather(moves.sites)}),
            "moved": moved,
            "gain": -np.diff(moves.costs) * scale,
            "total_moved": moved.cumsum(),
            "total_gain": (moves.costs[0] - moves.costs[1:]) * scale,
            "mean_distance": moves.costs[1:] * scale,
            "max_distance": moves.max_distances[1:] * scale,
        }
    )


def make_assignment_columns(units: np.ndarray, distances: np.ndarray, names: pl.Series | None) -> pl.DataFrame:
    named = {} if names is None else {"site": names.clone().extend_constant(None, 1).gather(units)}
    return _make_som_columns({"unit": units, **named, "distance": distances})


def make_demand_columns(before: Coverage, after: Coverage, names: pl.Series | None) -> pl.DataFrame:
    earlier = make_assignment_columns(before.nearest, before.distances, names).select(pl.all().name.suffix("_before"))
    return make_assignment_columns(after.nearest, after.distances, names).hstack(earlier)


def _make_som_columns(columns: dict[str, np.ndarray | pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({f"som_{name}": values for name, values in columns.items()}, nan_to_null=True)


def _to_integers(values: np.ndarray) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def _compute_bearings(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the direction in which each move sets out, in degrees clockwise from north."""
    first, last, across = starts[:, 0], ends[:, 0], ends[:, 1] - starts[:, 1]
    north = cosdg(first) * sindg(last) - sindg(first) * cosdg(last) * cosdg(across)
    return np.degrees(np.arctan2(sindg(across) * cosdg(last), north)).round(6) % 360
