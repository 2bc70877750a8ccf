"""From measures to words. The thresholds are rules of thumb, and docs/quality.md lists them."""

import math
from typing import NamedTuple

from somatlas.grid import Grid
from somatlas.quality.report import Finding, Measure

VERDICTS = ("poor", "fair", "good")


class MapFacts(NamedTuple):
    measures: dict[str, Measure]
    grid: Grid
    n_rows: int
    dominant_feature: tuple[str, float] | None  # its name, and its share of the squared distances


def judge(facts: MapFacts) -> tuple[str, list[Finding]]:
    """The verdict on the whole, and the findings with the worst first."""
    rules = (_judge_scales, _judge_fit, _judge_order, _judge_neighbors, _judge_use, _judge_labels)
    findings = [finding for rule in rules if (finding := rule(facts))]
    findings.sort(key=lambda finding: VERDICTS.index(finding.verdict))
    return findings[0].verdict, findings


def _judge_fit(facts: MapFacts) -> Finding:
    share, baseline = facts.measures["explained_variance"][:2]
    if baseline is None or math.isnan(share):
        return Finding("fit", "poor", "The rows are all the same.", "Map columns that vary.")
    text = (
        f"The units explain {max(share, 0):.0%} of the variance; k-means with as many centres explains {baseline:.0%}."
    )
    if share < 0.7 * baseline:
        advice = "Lower the final radius (sigma_end) or enlarge the map. If the rows are new, train on some like them."
        return Finding("fit", "poor" if share < 0.4 * baseline else "fair", text, advice)
    if share < 0.5:
        advice = "Most of what sets rows apart is not on the map. Enlarge it, or leave out columns that are noise."
        return Finding("fit", "poor" if share < 0.25 else "fair", text, advice)
    return Finding("fit", "good", text)


def _judge_order(facts: MapFacts) -> Finding | None:
    if facts.grid.n_units == 1:
        return None
    error = facts.measures["topographic_error"].value
    text = f"For {1 - error:.0%} of the rows, the two nearest units are neighbours."
    if error <= 0.2:
        return Finding("order", "good", text)
    advice = "The map is crumpled. Raise the final radius (sigma_end), or train for more passes from a wider one."
    return Finding("order", "poor" if error > 0.5 else "fair", text, advice)


def _judge_neighbors(facts: MapFacts) -> Finding | None:
    trust, continuity = facts.measures["trustworthiness"], facts.measures["continuity"]
    if trust.linear is None or continuity.linear is None:
        return None
    figures = (
        f"(trustworthiness {trust.value:.2f} and continuity {continuity.value:.2f}; "
        f"a linear projection has {trust.linear:.2f} and {continuity.linear:.2f})."
    )
    worst = min(trust.value, continuity.value)
    # A map gives up a little continuity for a lot of trustworthiness, so only their sum says that it is worse.
    behind = trust.linear + continuity.linear - trust.value - continuity.value > 0.04
    # On data that is flat, one fold parts few rows, but it shows in continuity alone.
    behind |= min(trust.linear, continuity.linear) > 0.995 and continuity.value < trust.value - 0.01
    if worst >= 0.8 and not behind:
        return Finding("neighbors", "good", f"Rows that lie together on the map are alike {figures}")
    torn = continuity.value < trust.value
    text = "Some like rows lie far apart on the map" if torn else "Some unlike rows lie together on the map"
    if not behind:
        advice = "The data has too many dimensions for a sheet. Use fewer columns, or a few principal components."
    elif facts.grid.wrap:
        advice = "The data may not close on itself as the map does. Try it without wrap."
    elif min(facts.grid.shape) < 3:
        advice = "The map is too narrow for the data. Give it more rows and columns."
    else:
        advice = 'The map is folded or too coarse. Train from init="pca" with a wider sigma_start, or enlarge it.'
    return Finding("neighbors", "poor" if worst < 0.7 else "fair", f"{text} {figures}", advice)


def _judge_use(facts: MapFacts) -> Finding | None:
    dead, n_units = facts.measures["dead_units"].value, facts.grid.n_units
    if dead <= 0.5:
        return None
    text = f"{dead:.0%} of the {n_units:,} units win no row."
    if n_units > facts.n_rows:
        return Finding("use", "good", f"{text} With more units than rows, that is to be expected.")
    advice = "The rows lie in tight groups or repeat each other. A smaller map would show the same."
    return Finding("use", "fair", text, advice)


def _judge_scales(facts: MapFacts) -> Finding | None:
    if facts.dominant_feature is None or facts.dominant_feature[1] < 0.9:
        return None
    name, share = facts.dominant_feature
    text = f"Column {name} makes up {share:.0%} of the squared distances, so the map shows little else."
    return Finding("scales", "fair", text, "Unless that is intended, standardize the columns.")


def _judge_labels(facts: MapFacts) -> Finding | None:
    purity = facts.measures.get("purity")
    if purity is None or math.isnan(purity.value):
        return None
    # The map never saw the labels, so they tell about the columns and are no fault of its own.
    text = f"{purity.value:.0%} of the rows have their unit's commonest label, against {purity.chance:.0%} by chance."
    return Finding("labels", "good", text)
