"""The study's figures. An error bar is one standard deviation over the runs, to either side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from somatlas import plot
from somatlas.methods.cognitive.estimator import CognitiveMap
from somatlas.methods.cognitive.study.design import CONFIGURATIONS, DISTANCES, KERNELS, RATES
from somatlas.methods.cognitive.study.results import Results
from somatlas.methods.cognitive.tableau import tableau_score
from somatlas.schedules import RATES as SCHEDULES

_COLOURS = ("#0072b2", "#d55e00", "#009e73")  # told apart with any colour vision
_MARKERS, _GREY = ("o", "s", "^"), "#626977"
_WIDTH = 11.0
_MOST_LETTERS = 200  # of all the classes' names on one map
_LETTER_COLOURS = {1: "#009e73", 2: "#c9ccd3", 3: "#e69f00", 4: "#d55e00"}
_MISSING = {"epochs": "not converged"}
SHARES = ("accuracy", "top_two_accuracy", "topological_error", "topographic_error")
TITLES = {
    "accuracy": "Held-out accuracy",
    "topological_error": "The paper's topological error",
    "topographic_error": "Topographic error",
    "quantization_error": "Quantization error, in L2",
    "cross_entropy": "Cross-entropy",
    "inter_cluster_distance": "Inter-cluster distance",
    "kl_divergence": "KL divergence from equal clusters",
    "tableau_score": "Tableau score",
    "density": "Texts for each unit",
    "epochs": "Epochs to convergence",
    "operations": "Operations, over the least",
    "seconds": "Time, over the least",
}


def by_configuration(table: pl.DataFrame, measures: Sequence[str], level: float | None = None) -> Figure:
    """A panel for each measure, across the 36 configurations. `level` is the measure's value by chance."""
    figure, axes = _panels(len(measures), 1, (_WIDTH, 0.7 + 2.3 * len(measures)))
    numbers = np.array(list(CONFIGURATIONS))
    places = numbers + (numbers - 1) // 9
    colours = np.array([_COLOURS[RATES.index(rate)] for rate in table["rate"]])
    for ax, measure in zip(axes, measures, strict=True):
        means, spreads = _mean_and_spread(table, measure)
        ax.vlines(places, means - spreads, means + spreads, colors=colours.tolist(), linewidth=1.2)
        for kernel, marker in zip(KERNELS, _MARKERS, strict=True):
            own = (table["kernel"] == kernel).to_numpy()
            ax.scatter(places[own], means[own], s=26, c=colours[own], marker=marker, linewidths=0, zorder=3)
        for place in places[np.isnan(means)]:
            style: Any = {"rotation": 90, "ha": "center", "va": "bottom", "size": 8, "color": _GREY}
            ax.text(place, 0.04, _MISSING.get(measure, "none"), transform=ax.get_xaxis_transform(), **style)
        ax.set(xlim=(0, 40), xticks=[])
        for first in (10, 30):
            ax.axvspan(first, first + 10, color="#f3f2ee", zorder=0, linewidth=0)
        if measure == "accuracy":
            ax.plot(places, table["chance"], color=_GREY, linestyle="--", linewidth=1, drawstyle="steps-mid")
        elif level is not None:
            ax.axhline(level, color=_GREY, linestyle="--", linewidth=1)
        _finish(ax, measure, from_zero=measure not in ("topological_error", "cross_entropy", "tableau_score"))
    axes[-1].set_xticks(places, map(str, numbers))
    for group, distance in enumerate(DISTANCES):
        below: Any = {"xycoords": axes[-1].get_xaxis_transform(), "textcoords": "offset points", "xytext": (0, -30)}
        axes[-1].annotate(distance, (5 + 10 * group, 0), ha="center", size=10, weight="bold", **below)
    keys = [
        Line2D([], [], color=colour, linewidth=3, label=_words(rate))
        for rate, colour in zip(RATES, _COLOURS, strict=True)
    ]
    keys += [
        Line2D([], [], color=_GREY, marker=m, linestyle="", label=_words(k))
        for k, m in zip(KERNELS, _MARKERS, strict=True)
    ]
    if level is not None:
        keys.append(Line2D([], [], color=_GREY, linestyle="--", linewidth=1, label="chance"))
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False, fontsize=9)
    return figure


def training(results: Results, n_epochs: int, tol: float | None) -> Figure:
    """The three rates, and how far the units move under them with the Gaussian kernel."""
    figure, (first, *others) = _panels(1, 3, (_WIDTH, 3.1), sharex=True)
    epochs = np.arange(1, n_epochs + 1)
    for rate, colour in zip(RATES, _COLOURS, strict=True):
        first.plot(epochs, [SCHEDULES[rate](epoch - 1, n_epochs) for epoch in epochs], color=colour, label=_words(rate))
        for ax, distance in zip(others, ("L2", "tensor"), strict=True):
            number = next(n for n, each in CONFIGURATIONS.items() if each[1:] == (distance, rate, "gaussian"))
            runs = results.of(number)["movements"].to_list()
            common = np.array([run[: min(map(len, runs))] for run in runs])  # the epochs that every run made
            mean, spread = common.mean(0), common.std(0, ddof=min(1, len(runs) - 1))
            ax.plot(epochs[: len(mean)], mean, color=colour)
            ax.fill_between(epochs[: len(mean)], mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)
    for ax, title in zip(
        [first, *others], ["Learning rate", "Movement under L2", "Movement under the tensor"], strict=True
    ):
        ax.set_xlabel("Epoch", size=9)
        _finish(ax, title)
        if tol and ax is not first:
            ax.axhline(tol, color=_GREY, linestyle="--", linewidth=1)
    first.legend(frameon=False, fontsize=9)
    return figure


def sweep(table: pl.DataFrame) -> Figure:
    figure, axes = _panels(2, 3, (_WIDTH, 5.4), sharex=True)
    measures = ("topological_error", "topographic_error", "accuracy", "density", "kl_divergence", "cross_entropy")
    for ax, measure in zip(axes, measures, strict=True):
        for place, ((distance,), rows) in enumerate(table.group_by("distance", maintain_order=True)):
            style: Any = {"color": _COLOURS[place], "marker": _MARKERS[place], "ms": 4, "capsize": 2, "linewidth": 1}
            ax.errorbar(
                rows["side_factor"] + (place - 0.5) / 8, *_mean_and_spread(rows, measure), label=distance, **style
            )
        if measure == "accuracy":
            ax.axhline(table["chance"][0], color=_GREY, linestyle="--", linewidth=1)
        ax.set_xticks(rows["side_factor"], [str(side) for side in rows["side"]])
        _finish(ax, measure, from_zero=measure != "cross_entropy")
    for ax in axes[3:]:
        ax.set_xlabel("Units along a side", size=9)
    axes[0].legend(frameon=False, fontsize=9)
    return figure


def tableau(cells: list[list[str]]) -> Figure:
    """Myers-Briggs types, joined by the number of letters in which they differ."""
    figure, (ax,) = _panels(1, 1, (5.2, 3.9))
    box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": _GREY}
    names = {place: cells[place[0]][place[1]] for place in np.ndindex(len(cells), len(cells))}
    for (row, col), name in names.items():
        for other in [(row + 1, col), (row, col + 1)] if name else ():
            if names.get(other):
                letters = int(tableau_score([[name, names[other]]]))
                ax.plot([col, other[1]], [row, other[0]], color=_LETTER_COLOURS[letters], linewidth=5, zorder=1)
        ax.text(col, row, name, ha="center", va="center", size=11, family="monospace", bbox=box if name else None)
    ax.set(xlim=(-0.4, len(cells) - 0.6), ylim=(len(cells) - 0.7, -0.3))
    ax.set_axis_off()
    keys = [Line2D([], [], color=colour, linewidth=4, label=str(count)) for count, colour in _LETTER_COLOURS.items()]
    style = {"ncols": 4, "frameon": False, "fontsize": 9, "title_fontsize": 9}
    figure.legend(handles=keys, title="Letters that differ", loc="outside lower center", **style)
    return figure


def regions(som: CognitiveMap) -> Figure:
    """Each unit's nearest centre, by its class if the names fit and the font has their letters, or else by number."""
    figure = Figure(figsize=(5.6, 5.6), layout="constrained")
    ax, classes = figure.subplots(), som.cluster_classes_.tolist()
    letters = "".join(classes)
    names = classes if len(letters) <= _MOST_LETTERS and max(letters) < "\u0500" else None
    plot.clusters(som, som.predict_cluster(som.codebook_), names=names, title="", ax=ax)
    return figure


def _panels(n_rows: int, n_cols: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, list(figure.subplots(n_rows, n_cols, squeeze=False, **shared).flat)


def _mean_and_spread(table: pl.DataFrame, measure: str) -> tuple[np.ndarray, np.ndarray]:
    means = table[measure].to_numpy()
    spreads = table["epochs_variance"].sqrt() if measure == "epochs" else table[f"{measure}_sd"]
    unit = max(means.min(), 1e-9) if measure in ("operations", "seconds") else 1
    return means / unit, spreads.fill_null(0).to_numpy() / unit


def _finish(ax: Axes, measure: str, from_zero: bool = True) -> None:
    ax.set_title(TITLES.get(measure, measure), loc="left", size=11, weight="bold")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8.5)
    ax.grid(axis="y", color="#e4e2db", linewidth=0.6)
    ax.set_axisbelow(True)
    if from_zero:
        ax.set_ylim(0, 1.04 * ax.get_ylim()[1])
    if measure in SHARES:
        ax.yaxis.set_major_formatter(PercentFormatter(1))


def _words(name: str) -> str:
    return name.replace("_", " ").replace("gaussian", "Gaussian")
