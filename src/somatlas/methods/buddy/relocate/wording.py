"""A plan's figures in words, for the terminal and the page."""

import math

from somatlas.io.archive import State
from somatlas.io.words import counted

_RULE_NAMES = {"buddy": "Buddy System", "block": "Block Party", "winner": "Winner-take-all"}
COMPARED = ("Mean distance", "Longest", "Dead sites", "Sites moved", "Total moved")


def format_distance(length: float, spherical: bool) -> str:
    """Write three significant digits, or more before the point."""
    digits = 2 - math.floor(math.log10(length)) if length > 0 else 0
    return (f"{length:,.{max(0, digits)}f}" if -10 < digits < 8 else f"{length:.2e}") + (" km" if spherical else "")


def format_headline(summary: State) -> str:
    before, after, spherical = summary["before"], summary["after"], summary["unit"] == "km"
    old, new = (format_distance(side["mean_distance"], spherical) for side in (before, after))
    if not after["sites_moved"]:
        return f"No move was found that shortens the mean distance to a site, which is {old}."
    sites, travel = counted(summary["sites"], "site"), format_distance(after["travel"], spherical)
    return (
        f"Moving {after['sites_moved']:,} of {sites} by {travel} in all cuts the mean distance to a site "
        f"from {old} to {new}, by {summary['improvement']:.1%}."
    )


def format_comparison(summary: State) -> list[list[str]]:
    """Return a row of `COMPARED` for the sites as they are, the plain rule and the plan, each after its title."""
    spherical = summary["unit"] == "km"
    limited = summary["max_move"] is not None or summary["max_sites"] is not None
    titles = {
        "before": "As they are",
        "plain_rule": f"{_RULE_NAMES[summary['rule']]} alone" + (", within the limits" if limited else ""),
        "after": "The plan, polished" if summary["polish"] else "The plan: its moves that help",
    }
    return [
        [
            title,
            *(format_distance(summary[key][name], spherical) for name in ("mean_distance", "max_distance")),
            *(f"{summary[key][name]:,}" for name in ("dead_sites", "sites_moved")),
            format_distance(summary[key]["travel"], spherical),
        ]
        for key, title in titles.items()
    ]
