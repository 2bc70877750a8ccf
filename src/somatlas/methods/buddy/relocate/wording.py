"""A plan's figures in words, for the terminal and the page."""

import math

from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted

_RULE_NAMES = {"buddy": "Buddy System", "block": "Block Party", "winner": "Winner-take-all"}


def format_distance(length: float, spherical: bool) -> str:
    """Write three significant digits, or more before the point."""
    digits = 2 - math.floor(math.log10(length)) if length > 0 else 0
    return (f"{length:,.{max(0, digits)}f}" if -10 < digits < 8 else f"{length:.2e}") + (" km" if spherical else "")


def format_service(length: float, summary: State) -> str:
    """Write a distance or a travel time between the demand and its site, or a gain in one, which may be negative."""
    in_km = summary["unit"] == "km" and summary["measure"] == "distance"
    return ("-" if length < 0 else "") + format_distance(abs(length), in_km)


def format_amount(weight: float) -> str:
    return f"{weight:,.0f}" if weight == round(weight) and weight < 1e15 else format_distance(weight, False)


def format_headline(summary: State) -> str:
    before, after = summary["before"], summary["after"]
    old, new = (format_service(side["mean_distance"], summary) for side in (before, after))
    mean = f"the mean {summary['measure']} to a site"
    changes = [
        f"{verb} {counted(after[key], 'site')}"
        for verb, key in [("adding", "sites_added"), ("closing", "sites_closed")]
        if after[key]
    ]
    if after["sites_moved"]:
        travel = format_distance(after["travel"], summary["unit"] == "km")
        changes.append(f"moving {after['sites_moved']:,} of {counted(summary['sites'], 'site')} by {travel} in all")
    if not changes:
        text = f"No move was found that shortens {mean}, which is {old}."
    elif old == new and summary["improvement"] == 0:
        text = f"{' and '.join(changes).capitalize()} leaves {mean} at {old}."
    else:
        verb = "cuts" if after["mean_distance"] < before["mean_distance"] else "raises"
        share = f", by {abs(summary['improvement']):.1%}" if before["mean_distance"] else ""
        text = f"{' and '.join(changes).capitalize()} {verb} {mean} from {old} to {new}{share}."
    if not before["unserved"] and not after["unserved"]:
        return text
    was, now = (_format_served(side["unserved"] / summary["total_demand"]) for side in (before, after))
    comparison = ""
    if changes:
        comparison = ", as before" if was == now else f", against {was} before"
    return f"{text} That is for the demand that is served: {now} of it{comparison}."


def _format_served(unserved_share: float) -> str:
    if not unserved_share:
        return "all"
    return "over 99.9%" if unserved_share < 1e-3 else f"{1 - unserved_share:.1%}"


def format_unserved(unserved: list[tuple[str, float, float]], count: int, summary: State) -> str:
    """Name the demand that is left unserved, from `tables.list_unserved`."""
    causes = []
    if summary["capacity"] is not None:
        causes.append("capacity")
    if summary["measure"] != "distance":
        causes.append("a route")
    places = [f"{quoted(name)} ({format_amount(amount)})" for name, amount, _ in unserved]
    total = f"{format_amount(summary['after']['unserved'])} of {format_amount(summary['total_demand'])}"
    return (
        f"For lack of {' or '.join(causes)}, {total} cannot be served, at {counted(count, 'place')}: "
        f"{listed(places, total=count)}. The demand's column som_unserved has them all."
    )


def format_comparison(summary: State) -> list[list[str]]:
    """Return a header, and a row each for the sites as they are, any plain rule and the plan."""
    titles = {"before": "As they are", "after": "The plan"}
    if summary["plain_rule"] is not None:
        limited = summary["max_move"] is not None or summary["max_sites"] is not None
        titles = {
            "before": "As they are",
            "plain_rule": f"{_RULE_NAMES[summary['rule']]} alone" + (", within the limits" if limited else ""),
            "after": "The plan, polished" if summary["polish"] else "The plan: its moves that help",
        }
    sides = [summary[key] for key in titles]
    columns = {
        "": [*titles.values()],
        f"Mean {summary['measure']}": [format_service(side["mean_distance"], summary) for side in sides],
        "Longest": [format_service(side["max_distance"], summary) for side in sides],
        "Dead sites": [f"{side['dead_sites']:,}" for side in sides],
        "Sites moved": [f"{side['sites_moved']:,}" for side in sides],
        "Total moved": [format_distance(side["travel"], summary["unit"] == "km") for side in sides],
    }
    if summary["max_sites"] == 0:
        del columns["Sites moved"], columns["Total moved"]
    for title, key in [("Added", "sites_added"), ("Closed", "sites_closed"), ("Unserved", "unserved")]:
        if any(side.get(key) for side in sides):
            columns[title] = [format_amount(side[key]) for side in sides]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]
