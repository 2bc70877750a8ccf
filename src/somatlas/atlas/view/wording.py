"""The sentences that the pages of maps and trees share with the terminal."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from somatlas.atlas.describe.outcome import OutcomeFigures
from somatlas.atlas.encode.features import ColumnStatus
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view.pooling import MIN_ROWS
from somatlas.errors import Message, Parameter
from somatlas.io.words import counted, listed
from somatlas.page.content import Contents, Recipe

_MAX_TREATMENTS, _MAX_NAME_LENGTH, _LINE_LENGTH = 10, 40, 140


def list_names(names: Sequence[str]) -> str:
    """Join as many names as fit on about a line, and count the rest."""
    short = [name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…" for name in names[:20]]
    count = max(n for n in range(len(short) + 1) if len(", ".join(short[:n])) <= _LINE_LENGTH)
    return listed(short, count, len(names))


def list_treatments(statuses: Sequence[ColumnStatus]) -> list[tuple[str, str]]:
    """Name the columns for each way in which they were treated, in at most a screenful however wide the table is."""
    # If there are too many ways, they lose their figures, and then all but their first part.
    for detail in (r"(?!)", r"\d[\d,.]* ", r"\d[\d,.]* |( in |[,:(]).*"):
        names = defaultdict(list)
        for name, used, how in sorted(statuses, key=lambda status: not status.used):
            how = re.sub(detail, "", how).strip() if re.search(detail, how) else how
            names[Message("Used (" if used else "Not trained on (", how, ")")].append(name)
        if len(names) <= _MAX_TREATMENTS:
            break
    return [(treatment, list_names(columns)) for treatment, columns in names.items()]


def describe_size(summary: Mapping[str, Any]) -> str:
    """Say how large the table of a map or a tree is."""
    if "words" in summary:
        return counted(summary["rows"], "document")
    return f"{counted(summary['rows'], 'row')} and {counted(len(summary['features']), 'column')}"


def name_cluster(summary: Mapping[str, Any]) -> str:
    """Return the word for one of the clusters. The parts of a continuum, and those of a target, are segments."""
    is_steered = "shape" in summary and (summary.get("target") or {}).get("drivers")
    return "segment" if is_steered or summary.get("structure") == "continuum" else "cluster"


def describe_structure(summary: Mapping[str, Any]) -> list[str]:
    """Say whether the rows fall into natural groups, and how steady the clusters are, if the method tells."""
    if summary.get("structure") is None:
        return []
    rows, stability = "documents" if "words" in summary else "rows", summary["stability"]
    kind = {
        "groups": f"The {rows} fall into natural groups.",
        "mixed": f"Some {rows} form natural groups. The rest are a cloud without borders, which is cut into segments.",
        "continuum": f"The {rows} are one continuum, with no natural groups. The segments are a handy way to cut it.",
    }[summary["structure"]]
    if summary["clusters"] == 1:
        return [kind]
    word = "steady" if stability >= 0.75 else "only fairly steady" if stability >= 0.5 else "unsteady"
    measure = f"clustering half of the {rows} again gives them back with {stability:.0%} overlap"
    return [kind, f"The {name_cluster(summary)}s are {word}: {measure}."]


def describe_agreement(summary: Mapping[str, Any]) -> list[str]:
    """Say how well the clusters agree with the label or foretell the target, if there is one."""
    if target := summary.get("target"):
        return _describe_target(target, name_cluster(summary))
    if not (label := summary["label"]) or label["score"] is None:
        return []
    scores = []
    if "rates" not in label or label["score"] > (1 + label["baseline"]) / 2:  # purity is blind to rates below a half
        other = "one cluster" if label["measure"] == "purity" else "random clusters"
        measure = label["measure"].replace("_", " ")
        scores.append(f"{measure} {label['score']:.3f}, against {label['baseline']:.3f} for {other}")
    if (information := label.get("adjusted_mutual_information")) is not None:
        scores.append(f"adjusted mutual information {information:z.3f}, against 0 by chance")
    return [f"Agreement with {label['column']}: {'; '.join(scores)}."]


def name_outcome_columns(figures: OutcomeFigures, is_held_out: bool) -> list[str]:
    """Return the headings for each cluster's counted rows, and for `OutcomeFigures.spell_row`."""
    figure = "Commonest class" if figures.outcome.has_many_classes else figures.outcome.measure.capitalize()
    return ["Held-out rows" if is_held_out else "Rows", figure, "95% interval", "Lift"]


def _describe_target(target: Mapping[str, Any], noun: str) -> list[str]:
    name = target["column"]
    lines = [f"The drivers of {name} are {list_names(target['drivers'])}."]
    if not target["drivers"]:
        lines = [f"No column predicts {name} better than chance, so the {noun}s are the usual ones, and have no lift."]
    if target["score"] is not None:
        measure = {"auc": "AUC", "r2": "R²"}.get(target["measure"], target["measure"])
        scores = f"{measure} {target['score']:z.3f}, against {target['constant']:z.3f} for a constant"
        lines.append(f"On held-out rows the {noun}s have {scores} and {target['boosted']:z.3f} for gradient boosting.")
    return lines


def describe_held_rows(
    report: FitReport, recipe: Recipe, n_held: int, n_total: int, columns: Sequence[str], noun: str = "row"
) -> Contents:
    """Say which rows and columns a page holds."""
    rows = f"all {counted(n_held, noun)}" if n_held == n_total else f"a sample of {counted(n_held, noun)}"
    summary = f"The page holds {rows}, with {counted(len(columns), 'column')}: {list_names(columns)}."
    if report.ignored:
        summary += f" It leaves out {list_names(report.ignored)}."
    advice = Message(
        "Whoever gets the file can read them. ",
        Parameter("ignore"),
        " keeps a column out, and ",
        Parameter("rows", False),
        f" writes a page without {noun}s.",
    )
    return Contents(f"Holds {rows}", summary, recipe.spell(advice))


def describe_aggregates(report: FitReport, details: str, noun: str = "row") -> Contents:
    """Say that a page holds no rows, and which columns it sums."""
    columns = report.profile.rows.columns
    shown = [*range(report.profile.n_features), report.page_label, report.page_groups]
    names = list(dict.fromkeys(columns[i].source for i in shown if i is not None))
    summary = f"The page holds no {noun}s, only figures of at least {MIN_ROWS} together"
    summary += f", for {counted(len(names), 'column')}: {list_names(names)}." if noun == "row" else "."
    return Contents(f"Holds no {noun}s", summary, details)


def describe_saved_model(noun: str = "row", details: str = "") -> Contents:
    """Say what the page of a loaded model holds."""
    return Contents(f"Holds no {noun}s", f"This page was made from a saved model, which has no {noun}s.", details)


def spell_notes(report: FitReport, recipe: Recipe) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the treatments and the notes that a page lists."""
    treatments = [(recipe.spell(how), names) for how, names in list_treatments(report.statuses)]
    return treatments, [recipe.spell(note) for note in report.page_notes]
