"""The study's page. It holds measures and the classes' names, and none of the texts."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from somatlas.io.words import counted
from somatlas.methods.cognitive.estimator import CognitiveMap
from somatlas.methods.cognitive.study import figures
from somatlas.methods.cognitive.study.design import ALTERNATIVES, CRISP, Record, describe_map, format_choice
from somatlas.methods.cognitive.study.results import CAUTION, StudyResults
from somatlas.methods.cognitive.tableau import score_random_tableau
from somatlas.page.report import Picture, Section, Sheet, render_report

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
_ACCURACY = "The share of held-out texts whose nearest centre has their class. A fuzzy map has two guesses."
_INTERVALS = (
    "Each comparison is over the nine configurations of a distance, on the same texts. Its ± is a 95% interval, "
    "widened because the runs share texts."
)
_ORDER = (
    "The paper's topological error is the share of texts whose winner is neither a centre nor one of its four "
    "neighbours. It mostly follows the size of the grid. The topographic error is the usual measure of order: the "
    "share of texts whose two nearest units are not neighbours. Lower is better for all three."
)
_CLUSTERS = (
    "Cross-entropy is low where each cluster holds one class. A fuzzy map is scored by the better of a text's two "
    "clusters, so it is lower without being better. The inter-cluster distance is in each distance's own unit, and "
    "can be compared only within a band. The KL divergence is 0 for clusters of equal size."
)


def render_study(
    results: StudyResults, som: CognitiveMap, kept: str, notes: list[str], title: str, command: str
) -> str:
    """Return the page. `som` is the map that was kept, under the name `kept`."""
    table = results.tabulate_configurations()
    sweep = results.tabulate_sweep()
    side = table["side"][0]
    subtitle = (
        f"36 cognitive maps of {side} x {side} units, in {counted(results.n_runs, 'run')} on {len(results.classes)} "
        f"classes. A run trains on {results.n_train:,} texts and holds {results.n_test:,} out."
    )

    def draw(*measures: str) -> Picture:
        return Picture.of(figures.draw_configurations(table, measures), f"Of the training texts. {_BARS}")

    accuracy = Picture.of(figures.draw_configurations(table, ["accuracy"], results.chance), f"{_ACCURACY} {_BARS}")
    sections = [
        Section("Findings", [*results.describe_findings(), _INTERVALS, CAUTION, accuracy]),
        Section("Order", [_ORDER, draw("topological_error", "topographic_error", "quantization_error")]),
        Section("Clusters", [_CLUSTERS, draw("cross_entropy", "inter_cluster_distance", "kl_divergence")]),
        _report_convergence(results, table, som.n_epochs, som.tol),
        *([] if sweep is None else [_report_sweep(sweep)]),
        _report_tableaux(results, table),
        _report_alternatives(results.tabulate_alternatives()),
        _report_kept_map(som, kept),
        _report_configurations(table, results.find_best()),
        *([Section("Left out", notes)] if notes else []),
    ]
    return render_report(title, subtitle, sections, command)


def _report_convergence(results: StudyResults, table: pl.DataFrame, n_epochs: int, tol: float | None) -> Section:
    rule = f"Every map makes {counted(n_epochs, 'epoch')}."
    if tol:
        rule = f"A map has converged, and stops, once its units move less than {tol:g} times the texts' spread in an "
        rule += f"epoch. It gets at most {n_epochs}."
    text = f"{rule} Operations are counted as the textbook would make them. Time is that of one core, as measured."
    caption = "The units' root-mean-square movement, with the Gaussian kernel, for as long as every run went on."
    curves = Picture.of(figures.draw_training(results, n_epochs, tol), f"{caption} {_BARS}")
    costs = Picture.of(figures.draw_configurations(table, ["epochs", "operations", "seconds"]), _BARS)
    return Section("Convergence", [text, curves, costs])


def _report_sweep(table: pl.DataFrame) -> Section:
    text = "Sides of 2 to 8 times the logarithm of the number of texts, with the cosine rate and the Gaussian kernel."
    keys = {"Distance": table["distance"], "Factor": table["side_factor"], "Side": table["side"]}
    sheet = _make_sheet(table, keys, ["density", "topological_error", "topographic_error", "accuracy", "epochs"])
    return Section("Grid size", [text, Picture.of(figures.draw_sweep(table), _BARS), sheet])


def _report_tableaux(results: StudyResults, table: pl.DataFrame) -> Section:
    text = (
        "A tableau sets out a map's labelled centres in a square, in the order in which they lie. "
        f"These are the best and the worst of the study's {len(CRISP) * results.n_runs:,}"
    )

    def show(rank: str, record: Record) -> Picture | Sheet:
        cells = record["tableau"]
        origin = f"{describe_map(record['map'])}, run {record['run'] + 1}."
        if results.has_types:
            return Picture.of(figures.draw_tableau(cells), f"{rank}, score {record['tableau_score']:.2f}: {origin}")
        return Sheet([""] * len(cells), cells, caption=f"{rank}, accuracy {record['accuracy']:.1%}: {origin}")

    best, worst = results.find_extreme_tableaux()
    pair = show("Best", best), show("Worst", worst)
    if not results.has_types:
        side_by_side = len(best["tableau"]) <= 4
        return Section("Tableaux", [f"{text}, by held-out accuracy.", *([pair] if side_by_side else pair)])
    chance = score_random_tableau(results.classes)
    text += (
        f". The score is the mean number of letters in which neighbours differ: 1 is perfect, and a random tableau has "
        f"{chance:.2f}. The best of so many random ones would have about {results.simulate_best_tableau():.2f}."
    )
    scores = Picture.of(figures.draw_configurations(table, ["tableau_score"], chance), f"Lower is better. {_BARS}")
    return Section("Tableaux", [text, pair, scores])


def _report_alternatives(table: pl.DataFrame) -> Section:
    text = (
        "Maps that the paper does not have, on the same texts, with the cosine rate and the Gaussian kernel. What is "
        'learned is learned from each run\'s training texts alone. To save one, give its name as the "keep" option.'
    )
    keys = {"Name": table["map"], "Distance": table["map"].replace(ALTERNATIVES)}
    measures = ["accuracy", "chance", "top_two_accuracy", "training_accuracy", "topographic_error", "tableau_score"]
    return Section("Other distances", [text, _make_sheet(table, keys, measures, [table["accuracy"].arg_max() or 0])])


def _report_kept_map(som: CognitiveMap, name: str) -> Section:
    second = f"a second class if its centre is within {som.ratio:g} times as far" if som.ratio else "two classes"
    text = (
        f"The model file holds {describe_map(name)}, trained once more with no text held out. "
        f"somatlas assign gives a new text the class of its nearest centre, and {second}."
    )
    rows = [
        [str(cluster), som.cluster_classes_[cluster], *map(str, divmod(unit, som.grid_.shape[1]))]
        for cluster, unit in enumerate(som.center_units_)
    ]
    picture = Picture.of(figures.draw_regions(som), "Each unit's nearest centre. A class may have several regions.")
    return Section("Saved map", [text, (picture, Sheet(["Cluster", "Class", "Row", "Column"], rows, numbers=(2, 3)))])


def _report_configurations(table: pl.DataFrame, best: int) -> Section:
    keys: dict[str, Iterable[object]] = {"No.": table["configuration"], "Distance": table["distance"]}
    keys |= {name.title(): list(map(format_choice, table[name])) for name in ("rate", "kernel")}
    quality = ["accuracy", "chance", "top_two_accuracy", "cross_entropy", "inter_cluster_distance", "kl_divergence"]
    cost = [
        "topological_error",
        "converged_runs",
        "epochs",
        "epochs_variance",
        "relative_operations",
        "relative_seconds",
    ]
    captions = {
        "Classes and clusters: means ± standard deviations. The best configuration is marked.": quality,
        "Epochs are those of the runs that converged. Operations and time are multiples of the least.": cost,
    }
    return Section("All 36", [_make_sheet(table, keys, names, [best - 1], text) for text, names in captions.items()])


def _make_sheet(
    table: pl.DataFrame,
    keys: Mapping[str, Iterable[object]],
    measures: Sequence[str],
    marked: Sequence[int] = (),
    caption: str = "",
) -> Sheet:
    """Return the columns `keys` as they are, and then those of the `measures` that the table has."""
    measures = [name for name in measures if name in table.columns]
    rows = [
        [*map(str, key), *(_format_cell(row, name) for name in measures)]
        for *key, row in zip(*keys.values(), table.iter_rows(named=True), strict=True)
    ]
    header = [*keys, *(_HEADINGS[name] for name in measures)]
    return Sheet(header, rows, range(len(keys), len(header)), marked, caption)


def _format_cell(row: Record, name: str) -> str:
    mean = row[name]
    deviation = None if name == "density" else row.get(f"{name}_sd")
    if mean is None:
        return "not converged" if name == "epochs" else ""
    if name == "converged_runs":
        return f"{mean} of {row['runs']}"
    if name in figures.SHARES:
        return f"{mean:.1%}" + ("" if deviation is None else f" ± {100 * deviation:.1f}")
    digits = 1 if name.startswith(("epochs", "relative")) else 3
    return f"{mean:.{digits}f}" + ("" if deviation is None else f" ± {deviation:.{digits}f}")
