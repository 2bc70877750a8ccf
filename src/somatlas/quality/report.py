"""The result of `summary`, as data and as text."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

_SHARES = ("explained_variance", "topographic_error", "dead_units", "purity")


class Measure(NamedTuple):
    """A map's score and those of its baselines.

    Attributes
    ----------
    value : float
    k_means, linear, chance : float or None
        A baseline that does not apply is None.
    """

    value: float
    k_means: float | None = None
    linear: float | None = None
    chance: float | None = None


class Finding(NamedTuple):
    """One thing that the measures say.

    Attributes
    ----------
    topic, verdict, text : str
    advice : str
        What to change, unless the verdict is "good".
    """

    topic: str
    verdict: str
    text: str
    advice: str = ""


@dataclass(frozen=True, repr=False)
class Summary:
    """A map's quality in figures and in words. It prints as a table and a few sentences.

    Attributes
    ----------
    verdict : {"good", "fair", "poor"}
        The worst of the findings'.
    findings : list of Finding
        Each has a `topic`, a `verdict`, a `text` and, unless it is good, `advice`. The worst come first.
    measures : dict of Measure
        By name: the map's `value`, and the `k_means`, `linear` and `chance` baselines.
    rows, unplaced_rows : int
    """

    verdict: str
    findings: list[Finding]
    measures: dict[str, Measure]
    rows: int
    unplaced_rows: int

    def sentences(self) -> list[str]:
        """The verdict and the findings, in words."""
        lines = [f"The map is {self.verdict}.", *(f"{one.text} {one.advice}".strip() for one in self.findings)]
        if self.unplaced_rows:
            lines.append(f"Left out, as they cannot be placed: {self.unplaced_rows:,} of the {self.rows:,} rows.")
        return lines

    def table(self) -> list[tuple[str, ...]]:
        """The figures as text: a row of headings, then a row for each measure."""
        rows = [
            (name.replace("_", " ").capitalize(), *(_format_score(name, score) for score in measure))
            for name, measure in self.measures.items()
        ]
        return [("", "Map", "K-means", "Linear", "Chance"), *rows]

    def to_dict(self) -> dict[str, Any]:
        """All of it as plain data that is valid JSON: a score that is not defined is None."""
        measures = {
            name: {key: float(score) if _is_defined(score) else None for key, score in measure._asdict().items()}
            for name, measure in self.measures.items()
        }
        return vars(self) | {"findings": [finding._asdict() for finding in self.findings], "measures": measures}

    def __repr__(self) -> str:
        table = [(f"{name:<18}" + "".join(f"{cell:>11}" for cell in cells)).rstrip() for name, *cells in self.table()]
        verdict, *rest = self.sentences()
        points = [textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ") for line in rest]
        return "\n".join([*table, "", verdict, *points])


def _is_defined(score: float | None) -> bool:
    return score is not None and math.isfinite(score)


def _format_score(name: str, score: float | None) -> str:
    if not _is_defined(score):
        return "" if score is None else "n/a"
    return format(score, ".1%" if name in _SHARES else ".3f" if name in ("trustworthiness", "continuity") else ".3g")
