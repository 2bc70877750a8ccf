"""The study's page. It holds measures and the classes' names, and none of the texts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from somatlas.io.words import counted
from somatlas.methods.cognitive.study import figures
from somatlas.methods.cognitive.study.design import ALTERNATIVES, CRISP, describe
from somatlas.methods.cognitive.study.findings import CAUTION
from somatlas.methods.cognitive.study.results import Results
from somatlas.methods.cognitive.study.trials import Record
from somatlas.methods.cognitive.tableau import are_types, random_score
from somatlas.page.report import Picture, Section, Sheet, render_report

if TYPE_CHECKING:
    from somatlas.methods.cognitive.study.estimator import Study

_BARS = "Means over the runs, with one standard deviation to either side."
_HEADINGS = {
    "accuracy": "Accuracy",
    "top_two_accuracy": "Top two",
    "training_accuracy": "In training",
    "topological_error": "Topological error",
    "topographic_error": "Topographic error",
    "cross_entropy": "Cross-entropy",
    "inter_cluster_distance": "Inter-cluster",
    "kl_divergence": "KL",
    "tableau_score": "Tableau",
    "density": "Density",
    "chance": "Chance",
    "epochs": "Epochs",
    "epochs_variance": "Variance",
    "converged_runs": "Converged",
    "relative_operations": "Operations",
    "relative_seconds": "Time",
}


def render_study(study: "Study", results: Results, title: str, command: str) -> str:
    summary, table = study.summary_, study.results_
    side = summary["shape"][0]
    subtitle = (
        f"36 cognitive maps of {side} x {side} units, in {counted(results.n_runs, 'run')} on {len(results.classes)} "
        f"classes. A run trains on {results.n_training:,} texts and holds {results.n_held_out:,} out."
    )
    accuracy = Picture.of(
        figures.by_configuration(table, ["accuracy"], results.chance),
        f"The share of held-out texts whose nearest centre has their class. A fuzzy map has two guesses. {_BARS}",
    )
    intervals = (
        "Each comparison is over the nine configurations of a distance, on the same texts. Its ± is a 95% interval, "
        "widened because the runs share texts."
    )
    sections = [
        Section("Findings", [*study.findings_, intervals, CAUTION, accuracy]),
        _order(table),
        _clusters(table),
        _cost(study, results),
        *([] if study.sweep_ is None else [_sweep(study.sweep_)]),
        _tableaux(results, table),
        _alternatives(study.alternatives_, results),
        _kept(study),
        _tables(table, summary["best"]["number"]),
        *([Section("Left out", study.notes_)] if study.notes_ else []),
    ]
    return render_report(title, subtitle, sections, command)


def _order(table: pl.DataFrame) -> Section:
    words = (
        "The paper's topological error is the share of texts whose winner is neither a centre nor one of its four "
        "neighbours. It mostly follows the size of the grid. The topographic error is the usual measure of order: the "
        "share of texts whose two nearest units are not neighbours. Lower is better for all three."
    )
    measures = ["topological_error", "topographic_error", "quantization_error"]
    return Section(
        "Order", [words, Picture.of(figures.by_configuration(table, measures), f"Of the training texts. {_BARS}")]
    )


def _clusters(table: pl.DataFrame) -> Section:
    words = (
        "Cross-entropy is low where each cluster holds one class. A fuzzy map is scored by the better of a text's two "
        "clusters, so it is lower without being better. The inter-cluster distance is in each distance's own unit, and "
        "can be compared only within a band. The KL divergence is 0 for clusters of equal size."
    )
    figure = figures.by_configuration(table, ["cross_entropy", "inter_cluster_distance", "kl_divergence"])
    return Section("Clusters", [words, Picture.of(figure, f"Of the training texts. {_BARS}")])


def _cost(study: "Study", results: Results) -> Section:
    rule = (
        f"A map has converged, and stops, once its units move less than {study.tol:g} times the texts' spread in an "
        f"epoch. It gets at most {study.n_epochs}."
        if study.tol
        else f"Every map makes {counted(study.n_epochs, 'epoch')}."
    )
    words = f"{rule} Operations are counted as the textbook would make them. Time is that of one core, as measured."
    moved = "The units' root-mean-square movement, with the Gaussian kernel, for as long as every run went on."
    costs = figures.by_configuration(study.results_, ["epochs", "operations", "seconds"])
    curves = figures.training(results, study.n_epochs, study.tol)
    return Section("Convergence", [words, Picture.of(curves, f"{moved} {_BARS}"), Picture.of(costs, _BARS)])


def _sweep(table: pl.DataFrame) -> Section:
    words = "Sides of 2 to 8 times the logarithm of the number of texts, with the cosine rate and the Gaussian kernel."
    measures = ["density", "topological_error", "topographic_error", "accuracy", "epochs"]
    sheet = _sheet(
        table, {"Distance": table["distance"], "Factor": table["side_factor"], "Side": table["side"]}, measures
    )
    return Section("Grid size", [words, Picture.of(figures.sweep(table), _BARS), sheet])


def _tableaux(results: Results, table: pl.DataFrame) -> Section:
    words = (
        "A tableau sets out a map's labelled centres in a square, in the order in which they lie. "
        f"These are the best and the worst of the study's {len(CRISP) * results.n_runs:,}"
    )
    best, worst = results.extreme_tableaux()
    if not are_types(results.classes):
        pair = tuple(
            Sheet(
                [""] * len(each["tableau"]),
                each["tableau"],
                caption=_origin(name, each, f"accuracy {each['accuracy']:.1%}"),
            )
            for name, each in [("Best", best), ("Worst", worst)]
        )
        # Wide tableaux do not fit side by side.
        return Section(
            "Tableaux", [f"{words}, by held-out accuracy.", *([pair] if len(best["tableau"]) <= 4 else pair)]
        )
    chance = random_score(results.classes)
    words += (
        f". The score is the mean number of letters in which neighbours differ: 1 is perfect, and a random tableau has "
        f"{chance:.2f}. The best of so many random ones would have about {results.best_random_tableau():.2f}."
    )
    pictures = tuple(
        Picture.of(figures.tableau(each["tableau"]), _origin(name, each, f"score {each['tableau_score']:.2f}"))
        for name, each in [("Best", best), ("Worst", worst)]
    )
    scores = Picture.of(figures.by_configuration(table, ["tableau_score"], chance), f"Lower is better. {_BARS}")
    return Section("Tableaux", [words, pictures, scores])


def _origin(name: str, record: Record, figure: str) -> str:
    return f"{name}, {figure}: {describe(record['map'])}, run {record['run'] + 1}."


def _alternatives(table: pl.DataFrame, results: Results) -> Section:
    words = (
        "Maps that the paper does not have, on the same texts, with the cosine rate and the Gaussian kernel. What is "
        "learned is learned from each run's training texts alone. Save one with --keep and its name."
    )
    first = {"Name": table["map"], "Distance": [ALTERNATIVES[name].description for name in table["map"]]}
    measures = ["accuracy", "chance", "top_two_accuracy", "training_accuracy", "topographic_error", "tableau_score"]
    return Section(
        "Other distances", [words, _sheet(table, first, measures, marked=[table["accuracy"].arg_max() or 0])]
    )


def _kept(study: "Study") -> Section:
    som = study.som_
    second = (
        "two classes" if som.ratio is None else f"a second class if its centre is within {som.ratio:g} times as far"
    )
    words = (
        f"The model file holds {describe(study.summary_['kept'])}, trained once more with no text held out. "
        f"somatlas assign gives a new text the class of its nearest centre, and {second}."
    )
    places = [divmod(int(unit), som.grid_.shape[1]) for unit in som.center_units_]
    rows = [[str(k), name, *map(str, places[k])] for k, name in enumerate(som.cluster_classes_)]
    picture = Picture.of(figures.regions(som), "Each unit's nearest centre. A class may have several regions.")
    return Section("Saved map", [words, (picture, Sheet(["Cluster", "Class", "Row", "Column"], rows, numbers=(2, 3)))])


def _tables(table: pl.DataFrame, best: int) -> Section:
    first = {"No.": table["configuration"], "Distance": table["distance"]}
    first |= {
        name.title(): table[name].str.replace("_", " ").replace("gaussian", "Gaussian") for name in ("rate", "kernel")
    }
    parts = [
        _sheet(table, first, measures, marked=[best - 1], caption=caption)
        for measures, caption in [
            (
                ["accuracy", "chance", "top_two_accuracy", "cross_entropy", "inter_cluster_distance", "kl_divergence"],
                "Classes and clusters: means ± standard deviations. The best configuration is marked.",
            ),
            (
                [
                    "topological_error",
                    "converged_runs",
                    "epochs",
                    "epochs_variance",
                    "relative_operations",
                    "relative_seconds",
                ],
                "Epochs are those of the runs that converged. Operations and time are multiples of the least.",
            ),
        ]
    ]
    return Section("All 36", parts)


def _sheet(table: pl.DataFrame, first: dict[str, Any], measures: Sequence[str], **style: Any) -> Sheet:
    """Some columns as they are, and then those of the `measures` that the table has."""
    measures = [name for name in measures if name in table.columns]
    rows = [
        [*map(str, start), *(_cell(row, name) for name in measures)]
        for start, row in zip(zip(*first.values(), strict=True), table.iter_rows(named=True), strict=True)
    ]
    header = [*first, *(_HEADINGS[name] for name in measures)]
    return Sheet(header, rows, numbers=range(len(first), len(header)), **style)


def _cell(row: dict[str, Any], name: str) -> str:
    mean, spread = row[name], None if name == "density" else row.get(f"{name}_sd")
    if mean is None:
        return "not converged" if name == "epochs" else ""
    if name == "converged_runs":
        return f"{mean} of {row['runs']}"
    if name in (*figures.SHARES, "training_accuracy", "chance"):
        return f"{mean:.1%}" + ("" if spread is None else f" ± {100 * spread:.1f}")
    digits = 1 if name.startswith(("epochs", "relative")) else 3
    return f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")
