"""A label or a target in each cluster, and a target's drivers, as findings.html shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from somatlas.atlas.describe.descriptions import spell_share
from somatlas.atlas.describe.outcome import OutcomeFigures
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view import wording
from somatlas.atlas.view.pooling import MIN_ROWS

_MAX_DRIVERS = 12


class OutcomeRow(NamedTuple):
    """One cluster's line. A `position` is where its bar ends, from 0 to 100."""

    number: int
    name: str
    cells: list[str]
    position: float


class DriverCard(NamedTuple):
    """A driver, with the label, share of the rows, figure and position of each of its ranges or categories."""

    title: str
    importance: str
    length: float
    effects: list[tuple[str, str, str, float]]


@dataclass
class Findings:
    """The outcome's table and the drivers. Bars start at a `mark`, the figure of all rows, or without one at 0."""

    title: str
    lines: list[str]
    overall: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[OutcomeRow] = ()
    mark: float | None = None
    drivers: Sequence[DriverCard] = ()
    drivers_note: str = ""
    effect_mark: float | None = None


def make_findings(
    report: FitReport, summary: Mapping[str, Any], names: Mapping[int, str], holds_rows: bool
) -> Findings | None:
    """Return what a page says of the label or the target, for the clusters with these `names`.

    A page without rows gets only rates of two classes, and only if every group is large. A mean or a rare class could
    give a row away, and so could the difference between the whole and the large groups.
    """
    if report.page_label is None or (figures := report.outcome) is None:
        return None
    outcome = figures.outcome
    findings = Findings(f"{outcome.title} by {wording.name_cluster(summary)}", wording.describe_agreement(summary))

    def may_show(figures: OutcomeFigures) -> bool:
        is_small = (figures.counts > 0) & (figures.counts < MIN_ROWS)
        return holds_rows or (outcome.event is not None and not is_small.any())

    if may_show(figures):
        positions, findings.mark = _place_bars([figures])
        if not outcome.has_many_classes:
            rows = "rows" if report.steering is None else "held-out rows"
            findings.overall = f"Over all {rows} the {outcome.measure} is {outcome.spell(figures.wholes[0])}."
        findings.lines += [findings.overall, "The table is for the clusters that the page opens with."]
        findings.headings = wording.name_outcome_columns(figures, report.steering is not None)
        findings.rows = [
            OutcomeRow(k, names[k], [f"{figures.counts[k]:,.0f}", *figures.spell_row(k)], positions[0][k])
            for k in sorted(names, key=lambda k: 0 if outcome.has_many_classes else -positions[0][k])
        ]
    elif report.steering is None:
        return None
    if report.steering is not None and (drivers := report.steering.drivers[:_MAX_DRIVERS]):
        effects = [effect if may_show(effect.figures) else effect._replace(shown=[]) for *_, effect in drivers]
        positions, findings.effect_mark = _place_bars([e.figures for e in effects], [e.shown for e in effects])
        cards = []
        for driver, (title, labels, own, shown), places in zip(drivers, effects, positions, strict=True):
            lines = [
                (labels[i], spell_share(own.counts[i] / own.counts.sum()), own.spell_mean(i), places[i]) for i in shown
            ]
            length = round(100 * driver.importance / drivers[0].importance, 1)
            cards.append(DriverCard(title, spell_share(driver.importance), length, lines))
        findings.drivers = cards
        figure = "commonest class" if outcome.has_many_classes else f"{outcome.measure} of {outcome.title}"
        findings.drivers_note = (
            "The columns without which predictions get worse, each with its share of that loss. Below it are its "
            f"ranges or categories, with their share of the held-out rows and the {figure} there. "
            "A driver goes with the outcome, and need not cause it."
        )
    return findings


def _place_bars(
    figures: Sequence[OutcomeFigures], shown: Sequence[list[int]] | None = None
) -> tuple[list[list[float]], float | None]:
    """Return each mean's position on one scale from 0 to 100, and that of the whole's if all share one."""
    if figures[0].outcome.has_many_classes:
        return [np.nan_to_num(100 * own.means).round(1).tolist() for own in figures], None
    whole = figures[0].wholes[0]
    parts = [own.means if shown is None else own.means[shown[i]] for i, own in enumerate(figures)]
    values = np.concatenate([*parts, [whole]])
    values = values[np.isfinite(values)]
    low, width = (values.min(), np.ptp(values) or 1) if len(values) else (0, 1)

    def place(means: np.ndarray) -> list[float]:
        return (
            np.nan_to_num(100 * (np.where(np.isnan(means), whole, means) - low) / width).clip(0, 100).round(1).tolist()
        )

    return [place(own.means) for own in figures], place(np.array([whole]))[0]
