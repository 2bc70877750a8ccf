"""The tables of a plan: its sites, its moves in their order, and who serves the demand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import cosdg, sindg
from sklearn.utils import Bunch

from somatlas.methods.buddy.coverage import Coverage
from somatlas.methods.buddy.moves import Moves
from somatlas.methods.buddy.relocate.inputs import Inputs
from somatlas.methods.buddy.space import Demand

AXES = {True: ("latitude", "longitude"), False: ("x", "y")}


@dataclass
class Outcome:
    """All that a fit found."""

    inputs: Inputs
    demand: Demand
    moves: Moves
    plan: Bunch  # as `BuddySOM.relocation_`
    plain: Bunch  # the same for the rule alone
    near: pl.Series | None  # the name of the demand that is nearest to each site's new place


def figures(report: Bunch, side: str) -> dict[str, Any]:
    """How the sites serve the demand "before" or "after" the moves of a `report`."""
    return {
        "mean_distance": report[f"mean_{side}"],
        "max_distance": report[f"max_{side}"],
        "dead_sites": int((report[f"load_{side}"] == 0).sum()),
        "sites_moved": int(np.count_nonzero(report.moved)) if side == "after" else 0,
        "travel": report.travel if side == "after" else 0.0,
    }


def site_columns(outcome: Outcome) -> pl.DataFrame:
    plan, moves, space = outcome.plan, outcome.moves, outcome.inputs.space
    ranks, gains = np.full((2, len(plan.moved)), np.nan)
    ranks[moves.sites], gains[moves.sites] = np.arange(len(moves.sites)) + 1, -np.diff(moves.costs) * space.unit
    if space.spherical:
        direction = {"bearing": np.where(plan.moved > 0, _bearings(plan.start, plan.end), np.nan)}
    else:
        direction = dict(zip(("dx", "dy"), plan.displacement.T, strict=True))
    columns = {
        "unit": np.arange(len(ranks)),
        **dict(zip(AXES[space.spherical], plan.end.T, strict=True)),
        **({} if outcome.near is None else {"near": outcome.near}),
        "moved": plan.moved,
        **direction,
        "rank": _whole(ranks),
        "gain": gains,
        **{name: plan[name] for name in ("load_before", "load_after", "distance_before", "distance_after", "dead")},
        **{f"rule_{axis}": values for axis, values in zip(AXES[space.spherical], outcome.plain.end.T, strict=True)},
        "rule_adopter": _whole(np.where(outcome.plain.adopter < 0, np.nan, outcome.plain.adopter)),
    }
    return _frame(columns)


def move_table(outcome: Outcome) -> pl.DataFrame:
    moves, unit, names = outcome.moves, outcome.inputs.space.unit, outcome.inputs.sites.names
    moved, gained = outcome.plan.moved[moves.sites], moves.costs[0] - moves.costs[1:]
    return pl.DataFrame(
        {
            "rank": np.arange(len(moved)) + 1,
            "som_unit": moves.sites,
            **({} if names is None else {"site": names.gather(moves.sites)}),
            **({} if outcome.near is None else {"near": outcome.near.gather(moves.sites)}),
            "moved": moved,
            "gain": -np.diff(moves.costs) * unit,
            "total_moved": moved.cumsum(),
            "total_gain": gained * unit,
            "mean_distance": moves.costs[1:] * unit,
            "max_distance": moves.longest[1:] * unit,
        }
    )


def served_columns(units: np.ndarray, distances: np.ndarray, names: pl.Series | None) -> pl.DataFrame:
    named = {} if names is None else {"site": names.clone().extend_constant(None, 1).gather(units)}
    return _frame({"unit": units, **named, "distance": distances})


def demand_columns(before: Coverage, after: Coverage, names: pl.Series | None) -> pl.DataFrame:
    earlier = served_columns(before.units, before.distances, names).select(pl.all().name.suffix("_before"))
    return served_columns(after.units, after.distances, names).hstack(earlier)


def _frame(columns: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame({f"som_{name}": values for name, values in columns.items()}, nan_to_null=True)


def _whole(values: np.ndarray) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def _bearings(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The direction in which each move sets out, in degrees clockwise from north."""
    first, last, across = starts[:, 0], ends[:, 0], ends[:, 1] - starts[:, 1]
    north = cosdg(first) * sindg(last) - sindg(first) * cosdg(last) * cosdg(across)
    return np.degrees(np.arctan2(sindg(across) * cosdg(last), north)).round(6) % 360
