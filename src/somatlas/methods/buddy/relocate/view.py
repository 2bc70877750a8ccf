"""The page of a plan."""

import numpy as np

from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.buddy.moves import RankedMoves, rank_moves
from somatlas.methods.buddy.relocate import wording
from somatlas.methods.buddy.relocate.tables import AXES, RelocationResult
from somatlas.page.html_file import render_document
from somatlas.page.report import Section, Sheet

_STYLES = ("report.css", "relocate.css")
_SCRIPTS = (
    *("relocate-plan.js", "relocate-projection.js", "relocate-map.js"),
    *("relocate-charts.js", "relocate-table.js", "relocate.js"),
)
_MAX_DOTS = 40_000


def render_plan(result: RelocationResult, summary: State, notes: list[str], title: str, command: str) -> str:
    """Return the page as one HTML document. `command` is the one that makes it again."""
    subtitle = f"{counted(summary['sites'], 'site')} and {counted(summary['points'], 'point')} of demand"
    if summary["weight"] is not None:
        subtitle += f", weighted by {summary['weight']}"
    data = _collect_data(result) | {"weight": summary["weight"]}
    if data["sampled"]:
        n_dots = len(data["dots"]["weights"])
        notes = [*notes, f"The map and the chart of shares rest on a sample of {n_dots:,} points."]
    rows = wording.format_comparison(summary)
    comparison = Sheet(["The sites", *wording.COMPARED], rows, numbers=range(1, 6), marked=[2])
    sections = [
        Section("Beside the plain rule", [_describe_method(summary), comparison]),
        Section("What the plan assumes", [_describe_assumptions(summary), *notes]),
    ]
    context: State = {"subtitle": subtitle, "sections": sections, "command": command}
    context["headline"] = wording.format_headline(summary)
    return render_document("relocate.html", title, _STYLES, _SCRIPTS, data, package=__package__, **context)


def describe_contents(result: RelocationResult, weight: str | None) -> str:
    """Say which rows and columns of the inputs the page holds."""
    sites, demand, n_points = result.inputs.sites, result.inputs.demand, np.count_nonzero(result.inputs.weights)
    site_columns = [*([] if sites.names is None else [sites.names.name]), *sites.columns]
    demand_columns = [*([] if demand.names is None else [demand.names.name]), *demand.columns, *filter(None, [weight])]
    points = f"up to {_MAX_DOTS:,} of {n_points:,} points" if n_points > _MAX_DOTS else counted(int(n_points), "point")
    fixed = "" if result.inputs.movable.all() else "; which of them are fixed"
    return (
        f"The page holds {counted(len(sites.coordinates), 'site')} ({listed([*map(quoted, site_columns)])}{fixed}) "
        f"and {points} of demand ({listed([*map(quoted, demand_columns)])}), and no other column."
    )


def _describe_method(summary: State) -> str:
    rule = summary["plain_rule"]
    followers = {"buddy": "its nearest neighbours follow", "block": "the block around it follows"}
    text = f"Under the plain rule each point draws its nearest site, and {followers.get(summary['rule'], 'no other')}. "
    text += f"It {'came to rest after' if rule['converged'] else 'was stopped at'} {counted(rule['epochs'], 'epoch')}. "
    if not summary["polish"]:
        return text + "The plan takes its best moves, as far as they shorten the mean distance."
    return text + (
        "The polish then takes each site to the median of its demand, and moves those that are missed least to badly "
        "served points. It shortens the mean distance, which may lengthen the longest."
    )


def _describe_assumptions(summary: State) -> str:
    text = (
        "Demand goes to the nearest site as the crow flies. Any site can stand anywhere, take any load and replace any "
        "other. The plan is a good one, but no proof that there is none better."
    )
    if summary["max_move"] is not None:
        text += f" No site may move more than {wording.format_distance(summary['max_move'], summary['unit'] == 'km')}."
    if summary["max_sites"] is not None:
        text += f" At most {counted(summary['max_sites'], 'site')} may move."
    return text


def _collect_data(result: RelocationResult) -> State:
    """Return what relocate-plan.js reads. Distances are in the user's unit."""
    inputs, plan, plain, geometry = result.inputs, result.plan, result.plain, result.inputs.geometry
    (rows,) = np.nonzero(inputs.weights)
    coordinates, weights, names = inputs.demand.coordinates[rows], inputs.weights[rows], inputs.demand.names
    total, sampled = float(weights.sum()), len(rows) > _MAX_DOTS
    if sampled:
        sample = result.demand if len(result.demand.points) <= _MAX_DOTS else result.demand.sample(_MAX_DOTS)
        coordinates, weights, names = geometry.to_coordinates(sample.points), sample.weights * total, None
    origins, targets = geometry.to_positions(plan.start), geometry.to_positions(plan.end)
    per_distance = rank_moves(result.demand, origins, targets, per_distance=True)
    return {
        "spherical": geometry.spherical,
        "axes": AXES[geometry.spherical],
        "sampled": sampled,
        "total": total,
        "dots": {"places": coordinates, "weights": weights, "names": None if names is None else names.gather(rows)},
        "sites": {
            "names": inputs.sites.names,
            "near": result.near,
            "free": inputs.movable.astype(np.uint8),
            "starts": plan.start,
            "ends": plan.end,
            "plain": plain.end,
            "moved": plan.moved,
            "loads": plan.load_before,
            "means": np.nan_to_num(plan.distance_before),
        },
        "orders": [_collect_order(moves, geometry.scale, total) for moves in (result.moves, per_distance)],
        "plain": {
            "mean": plain.mean_after,
            "longest": plain.max_after,
            "travel": plain.travel,
            "moved": plain.moved,
            "loads": plain.load_after,
            "means": np.nan_to_num(plain.distance_after),
        },
    }


def _collect_order(moves: RankedMoves, scale: float, total: float) -> dict[str, np.ndarray]:
    """Return the moves in one order. The first `bounds[n]` changes of sites are those of the first n moves."""
    changed = [np.empty(0, int), *(sites for sites, _ in moves.changes)]
    loads, costs = np.hstack([np.empty((2, 0)), *(totals for _, totals in moves.changes)])
    return {
        "sites": moves.sites,
        "means": moves.costs * scale,
        "longest": moves.max_distances * scale,
        "bounds": np.cumsum([len(sites) for sites in changed]),
        "changed": np.concatenate(changed),
        "loads": loads * total,
        "siteMeans": np.divide(costs, loads, out=np.zeros(len(loads)), where=loads > 0) * scale,
    }
