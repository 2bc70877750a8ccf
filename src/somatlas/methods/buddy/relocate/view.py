"""The page of a plan."""

from typing import Any

import numpy as np

from somatlas.io.words import counted
from somatlas.methods.buddy.moves import Moves, ranked
from somatlas.methods.buddy.relocate import wording
from somatlas.methods.buddy.relocate.tables import AXES, Outcome
from somatlas.page.document import render_document
from somatlas.page.report import Section, Sheet

_STYLES = ("report.css", "relocate.css")
_SCRIPTS = (
    *("relocate-plan.js", "relocate-projection.js", "relocate-map.js"),
    *("relocate-charts.js", "relocate-table.js", "relocate.js"),
)
_MOST_DOTS = 40_000


def render_plan(outcome: Outcome, summary: dict[str, Any], notes: list[str], title: str, command: str) -> str:
    """Return the page as one HTML document. `command` is the one that makes it again."""
    subtitle = f"{counted(summary['sites'], 'site')} and {counted(summary['points'], 'point')} of demand"
    if summary["weight"] is not None:
        subtitle += f", weighted by {summary['weight']}"
    data = _data(outcome) | {"weight": summary["weight"]}
    if data["sampled"]:
        notes = [
            *notes,
            f"The map and the chart of shares rest on a sample of {len(data['dots']['weights']):,} points.",
        ]
    sections = [
        Section("Beside the plain rule", [_method(summary), _comparison(summary)]),
        Section("What the plan assumes", [_assumptions(summary), *notes]),
    ]
    context = {"subtitle": subtitle, "sections": sections, "command": command, "headline": wording.headline(summary)}
    return render_document("relocate.html", title, _STYLES, _SCRIPTS, data, package=__package__, **context)


def _comparison(summary: dict[str, Any]) -> Sheet:
    return Sheet(["The sites", *wording.COMPARED], wording.comparison(summary), numbers=range(1, 6), marked=[2])


def _method(summary: dict[str, Any]) -> str:
    rule = summary["plain_rule"]
    followers = {"buddy": "its nearest neighbours follow", "block": "the block around it follows"}
    text = f"Under the plain rule each point draws its nearest site, and {followers.get(summary['rule'], 'no other')}. "
    text += f"It {'came to rest after' if rule['converged'] else 'was stopped at'} {counted(rule['epochs'], 'epoch')}. "
    if not summary["polish"]:
        return text + "The plan takes its best moves, as far as they shorten the mean distance."
    return text + (
        "The polish then takes each site to the median of its demand, and reseats those of least use. "
        "It shortens the mean distance, which may lengthen the longest."
    )


def _assumptions(summary: dict[str, Any]) -> str:
    text = (
        "Demand goes to the nearest site as the crow flies. Any site can stand anywhere, take any load and replace any "
        "other. The plan is a good one, but no proof that there is none better."
    )
    if summary["max_move"] is not None:
        text += f" No site may move more than {wording.distance(summary['max_move'], summary['unit'] == 'km')}."
    if summary["max_sites"] is not None:
        text += f" At most {counted(summary['max_sites'], 'site')} may move."
    return text


def _data(outcome: Outcome) -> dict[str, Any]:
    """What relocate-plan.js reads. Distances are in the user's unit."""
    inputs, plan, plain, space = outcome.inputs, outcome.plan, outcome.plain, outcome.inputs.space
    (rows,) = np.nonzero(inputs.weights)
    coordinates, weights, names = inputs.demand.coordinates[rows], inputs.weights[rows], inputs.demand.names
    total, sampled = float(weights.sum()), len(rows) > _MOST_DOTS
    if sampled:
        sample = outcome.demand if len(outcome.demand.points) <= _MOST_DOTS else outcome.demand.sample(_MOST_DOTS)
        coordinates, weights, names = space.coordinates(sample.points), sample.weights * total, None
    by_length = ranked(outcome.demand, space.places(plan.start), space.places(plan.end), by_length=True)
    return {
        "spherical": space.spherical,
        "axes": AXES[space.spherical],
        "sampled": sampled,
        "total": total,
        "dots": {"places": coordinates, "weights": weights, "names": None if names is None else names.gather(rows)},
        "sites": {
            "names": inputs.sites.names,
            "near": outcome.near,
            "free": inputs.free.astype(np.uint8),
            "starts": plan.start,
            "ends": plan.end,
            "plain": plain.end,
            "moved": plan.moved,
            "loads": plan.load_before,
            "means": np.nan_to_num(plan.distance_before),
        },
        "orders": [_order(moves, space.unit, total) for moves in (outcome.moves, by_length)],
        "plain": {
            "mean": plain.mean_after,
            "longest": plain.max_after,
            "travel": plain.travel,
            "moved": plain.moved,
            "loads": plain.load_after,
            "means": np.nan_to_num(plain.distance_after),
        },
    }


def _order(moves: Moves, unit: float, total: float) -> dict[str, np.ndarray]:
    """The moves in one order. The first `bounds[n]` changes of sites are those of the first n moves."""
    changed = [np.empty(0, int), *(sites for sites, _ in moves.changes)]
    loads, costs = np.hstack([np.empty((2, 0)), *(tallies for _, tallies in moves.changes)])
    return {
        "sites": moves.sites,
        "means": moves.costs * unit,
        "longest": moves.longest * unit,
        "bounds": np.cumsum([len(sites) for sites in changed]),
        "changed": np.concatenate(changed),
        "loads": loads * total,
        "siteMeans": np.divide(costs, loads, out=np.zeros(len(loads)), where=loads > 0) * unit,
    }
