"""The page of a plan."""

import numpy as np
import polars as pl

from somatlas._core.simd.threads import map_in_threads
from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.buddy.coverage import Coverage
from somatlas.methods.buddy.moves import rank_moves
from somatlas.methods.buddy.relocate import wording
from somatlas.methods.buddy.relocate.basemap import select_outlines
from somatlas.methods.buddy.relocate.inputs import LocatedTable
from somatlas.methods.buddy.relocate.planning import FreePlanner, Plan, sample_rows
from somatlas.methods.buddy.relocate.tables import AXES, RelocationResult, list_unserved, name_ends
from somatlas.page.html_file import render_document
from somatlas.page.report import Section, Sheet

_STYLES = ("report.css", "relocate.css")
_SCRIPTS = (
    *("outlines.js", "relocate-plan.js", "relocate-projection.js", "relocate-basemap.js", "relocate-map.js"),
    *("relocate-charts.js", "relocate-table.js", "relocate-export.js", "relocate.js"),
)
_MAX_DOTS = 40_000
_MAX_UNSERVED_ROWS = 50
# Each smaller plan is a search of its own, so the page has only the first few of these numbers of changes.
_ROUND_COUNTS = (1, 2, 3, 5, 10, 4, 20, 50, 100, 200, 500, 1000)
_MAX_SMALLER_PLANS = 20
_MAX_WITH_CAPACITIES = 5
_MAX_IF_LARGE = 8
_LARGE_DEMAND = 2000  # points
_MAX_SEARCHES_AT_ONCE = 4  # each holds its own matrix of distances


def render_plan(result: RelocationResult, summary: State, notes: list[str], title: str, command: str) -> str:
    """Return the page as one HTML document. `command` is the one that makes it again."""
    subtitle = f"{counted(summary['sites'], 'site')} and {counted(summary['points'], 'point')} of demand"
    if summary["weight"] is not None:
        subtitle += f", weighted by {summary['weight']}"
    data = _collect_data(result) | {"weight": summary["weight"], "measure": summary["measure"]}
    if data["sampled"]:
        n_dots = len(data["dots"]["weights"])
        notes = [*notes, f"The map and the chart of shares rest on a sample of {n_dots:,} points."]
    header, *rows = wording.format_comparison(summary)
    comparison = Sheet(["The sites", *header[1:]], rows, numbers=range(1, len(header)), marked=[len(rows) - 1])
    if result.plain is None:
        sections = [Section("Before and after", [comparison])]
    else:
        sections = [Section("Beside the plain rule", [_describe_method(summary), comparison])]
    unserved, n_unserved = list_unserved(result, _MAX_UNSERVED_ROWS)
    if unserved:
        rows = [[name, *map(wording.format_amount, amounts)] for name, *amounts in unserved]
        text = f"The plan falls short at {counted(n_unserved, 'place')}. The worst come first, and demand.csv has all."
        sections.append(Section("Unserved demand", [text, Sheet(["Place", "Unserved", "Of"], rows, numbers=[1, 2])]))
    sections.append(Section("What the plan assumes", [_describe_assumptions(summary), *notes]))
    context: State = {"subtitle": subtitle, "sections": sections, "command": command}
    context["headline"] = wording.format_headline(summary)
    return render_document("relocate.html", title, _STYLES, _SCRIPTS, data, package=__package__, **context)


def describe_contents(result: RelocationResult, summary: State) -> str:
    """Say which rows and columns of the inputs the page holds."""
    inputs = result.inputs
    n_points = int(np.count_nonzero(result.inputs.weights))

    def list_columns(table: LocatedTable, *more: str | None) -> str:
        names = [None if table.names is None else table.names.name, *table.columns, *more]
        return listed([quoted(name) for name in names if name is not None])

    fixed = "" if inputs.movable.all() else "; which of them are fixed"
    sites = f"{counted(summary['sites'], 'site')} ({list_columns(inputs.sites, summary['capacity'])}{fixed})"
    if inputs.candidates is not None:
        sites += f", {counted(summary['candidates'], 'candidate')} ({list_columns(inputs.candidates)})"
    points = f"up to {_MAX_DOTS:,} of {n_points:,} points" if n_points > _MAX_DOTS else counted(n_points, "point")
    times = "" if inputs.times is None else " with their travel times to the sites that serve them"
    demand = f"{points} of demand ({list_columns(inputs.demand, summary['weight'])}){times}"
    return f"The page holds {sites} and {demand}, and no other column."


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
    way = "as the crow flies" if summary["measure"] == "distance" else "by the travel times"
    if summary["capacity"] is None:
        text = f"Demand goes to the nearest site {way}. Any site can take any load and replace any other."
    else:
        text = (
            f"As much demand is served as the capacities allow, at the least total {summary['measure']} {way}. A place "
            "may be split among sites, or sent past a full one."
        )
    if summary["max_sites"] != 0 or summary["after"]["sites_added"]:
        text += " A site can go anywhere." if summary["candidates"] is None else " A site can go only to a candidate."
    text += " The plan is a good one, but no proof that there is none better."
    if summary["max_move"] is not None:
        text += f" No site may move more than {wording.format_distance(summary['max_move'], summary['unit'] == 'km')}."
    if summary["max_sites"] is not None:
        limit = summary["max_sites"]
        text += f" At most {counted(limit, 'site')} may move." if limit else " No site may move."
    return text


def make_smaller_plans(result: RelocationResult) -> list[Plan]:
    """Return the plans for fewer moves; or if it has none, for fewer added sites; or else for fewer closed ones."""
    counts = result.plan.count_changes()
    field = next((name for name, count in counts._asdict().items() if count), "max_sites")
    total = getattr(counts, field)
    is_large = len(result.inputs.weights) > _LARGE_DEMAND
    most = _MAX_IF_LARGE if is_large else _MAX_SMALLER_PLANS
    if result.inputs.capacities is not None:
        most = _MAX_WITH_CAPACITIES
    sizes = range(1, total) if total <= most + 1 else sorted([size for size in _ROUND_COUNTS if size < total][:most])
    if field == "max_sites" and (counts.add or counts.close):
        sizes = [0, *sizes]
    budgets = [result.budget._replace(**{field: size}) for size in sizes]
    n_existing = len(result.inputs.movable)
    budgets = [budget for budget in budgets if budget.close < n_existing + budget.add]
    # On a small demand, a search spends its time in Python, where threads only hinder each other.
    n_threads = min(result.planner.n_threads, _MAX_SEARCHES_AT_ONCE) if is_large else 1
    plans = map_in_threads(result.planner.make_plan, budgets, n_threads, cost=1e9)
    # One that does not use up its moves is no better than a smaller one.
    pairs = zip(budgets, plans, strict=True)
    return [plan for budget, plan in pairs if getattr(plan.count_changes(), field) == getattr(budget, field)]


def _collect_data(result: RelocationResult) -> State:
    """Return what relocate-plan.js reads. Distances are in the user's unit."""
    inputs, plan, geometry = result.inputs, result.plan, result.inputs.geometry
    weights = np.where(np.isnan(inputs.demand.coordinates[:, 0]), 0, inputs.weights)
    sampled = np.count_nonzero(weights) > _MAX_DOTS
    rows, weights = sample_rows(inputs.demand.coordinates, weights, _MAX_DOTS)
    names = None if sampled or inputs.demand.names is None else inputs.demand.names.gather(rows)
    dots = {"places": inputs.demand.coordinates[rows], "weights": weights, "names": names}
    plans = [*make_smaller_plans(result), plan] if len(plan.order) else []
    n_sites = len(plan.moved)
    served_rows = rows if inputs.may_leave_unserved else None
    stages = [
        _collect_service(each.after, n_sites, served_rows, inputs.weights) | _collect_changes(each, n_sites, near)
        for each, near in zip(plans, name_ends(inputs, plans), strict=True)
    ]
    shown = [dots["places"], inputs.sites.coordinates]
    candidates = None
    if inputs.candidates is not None:
        candidates = {"places": inputs.candidates.coordinates, "names": inputs.candidates.names}
    plain = None
    if (report := result.plain) is not None:
        plain = {"mean": report.mean_after, "longest": report.max_after, "travel": report.travel, "ends": report.end}
        plain |= {"moved": report.moved, "loads": report.load_after, "means": np.nan_to_num(report.distance_after)}
    return {
        "spherical": geometry.spherical,
        "axes": AXES[geometry.spherical],
        "sampled": bool(sampled),
        "total": float(inputs.weights.sum()),
        "dots": dots,
        "candidates": candidates,
        "atCandidates": inputs.names_candidates,
        "outlines": select_outlines(np.concatenate(shown)) if geometry.spherical else None,
        "sites": {"names": result.names, "free": inputs.movable.astype(np.uint8), "capacities": inputs.capacities},
        "start": _collect_service(plan.before, n_sites, served_rows, inputs.weights),
        "plans": stages,
        "thrifty": _collect_order_per_distance(result),
        "plain": plain,
    }


def _collect_service(coverage: Coverage, n_sites: int, rows: np.ndarray | None, weights: np.ndarray) -> State:
    """Return how some sites serve the demand, and how they serve any `rows`, where the page cannot tell."""
    service = {
        "ends": _pad(coverage.coordinates, n_sites, np.nan),
        "loads": _pad(coverage.loads, n_sites, 0),
        "means": _pad(np.nan_to_num(coverage.unit_means), n_sites, 0),
        "mean": coverage.mean_distance,
        "longest": coverage.max_distance,
        "unserved": coverage.total_unserved,
    }
    if rows is None or coverage.unserved is None:
        return service
    shortfalls = (coverage.unserved[rows] / weights[rows]).astype(np.float32)
    distances = np.nan_to_num(coverage.distances[rows])
    return service | {"nearest": coverage.nearest[rows], "distances": distances, "shortfalls": shortfalls}


def _collect_changes(plan: Plan, n_sites: int, near: pl.Series | None) -> State:
    return {
        "order": plan.order,
        "curve": plan.figures[0],
        "moved": _pad(plan.moved, n_sites, 0),
        "travel": float(plan.moved.sum()),
        "near": near,
        "capacities": plan.capacities,
    }


def _collect_order_per_distance(result: RelocationResult) -> dict[str, np.ndarray] | None:
    """Return free moves in the order of their gain per distance. The first n change the first `bounds[n]` loads."""
    if not isinstance(result.planner, FreePlanner):
        return None
    geometry, plan = result.inputs.geometry, result.plan
    origins, targets = (geometry.to_positions(side.coordinates) for side in (plan.before, plan.after))
    moves = rank_moves(result.planner.demand, origins, targets, per_distance=True)
    changed = [np.empty(0, int), *(sites for sites, _ in moves.changes)]
    loads, costs = np.hstack([np.empty((2, 0)), *(totals for _, totals in moves.changes)])
    return {
        "order": moves.sites,
        "curve": moves.costs * geometry.scale,
        "longest": moves.max_distances * geometry.scale,
        "bounds": np.cumsum([len(sites) for sites in changed]),
        "changed": np.concatenate(changed),
        "loads": loads * result.inputs.weights.sum(),
        "means": np.divide(costs, loads, out=np.zeros(len(loads)), where=loads > 0) * geometry.scale,
    }


def _pad(values: np.ndarray, n_sites: int, fill: float) -> np.ndarray:
    """Give a smaller plan a row for each site that only the whole one adds."""
    return np.concatenate([values, np.full((n_sites - len(values), *values.shape[1:]), fill)])
