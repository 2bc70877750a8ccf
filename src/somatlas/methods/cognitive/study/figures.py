"""The study's figures. An error bar is one standard deviation over the runs, to either side."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from somatlas import plot, schedules
from somatlas.methods.cognitive.estimator import CognitiveMap
from somatlas.methods.cognitive.study.design import CONFIGURATIONS, DISTANCES, KERNELS, RATES, format_choice
from somatlas.methods.cognitive.study.results import StudyResults
from somatlas.methods.cognitive.tableau import score_tableau

_COLORS = ("#0072b2", "#d55e00", "#009e73")  # told apart with any colour vision
_MARKERS = ("o", "s", "^")
_GREY = "#626977"
_RATE_COLORS = dict(zip(RATES, _COLORS, strict=True))
_HAMMING_COLORS = {1: "#009e73", 2: "#c9ccd3", 3: "#e69f00", 4: "#d55e00"}
_WIDTH = 11.0
_MAX_LETTERS = 200  # of all the classes' names on one map
SHARES = ("accuracy", "top_two_accuracy", "training_accuracy", "chance", "topological_error", "topographic_error")
_TITLES = {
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


def draw_configurations(table: pl.DataFrame, measures: Sequence[str], chance: float | None = None) -> Figure:
    """Draw a panel for each measure across the 36 configurations, in a band for each distance."""
    figure, axes = _make_panels(len(measures), 1, (_WIDTH, 0.7 + 2.3 * len(measures)))
    numbers = np.array(list(CONFIGURATIONS))
    x = numbers + (numbers - 1) // 9  # with a space after each distance's nine
    colors = np.array([_RATE_COLORS[rate] for rate in table["rate"]])
    for ax, measure in zip(axes, measures, strict=True):
        means, deviations = _get_error_bars(table, measure)
        ax.vlines(x, means - deviations, means + deviations, colors=colors.tolist(), linewidth=1.2)
        for kernel, marker in zip(KERNELS, _MARKERS, strict=True):
            mask = (table["kernel"] == kernel).to_numpy()
            ax.scatter(x[mask], means[mask], s=26, c=colors[mask], marker=marker, linewidths=0, zorder=3)
        for empty in x[np.isnan(means)]:
            text = ax.text(empty, 0.04, "not converged" if measure == "epochs" else "none", size=8, color=_GREY)
            text.set(transform=ax.get_xaxis_transform(), rotation=90, ha="center", va="bottom")
        ax.set(xlim=(0, 40), xticks=[])
        for first in (10, 30):
            ax.axvspan(first, first + 10, color="#f3f2ee", zorder=0, linewidth=0)
        if measure == "accuracy":
            ax.plot(x, table["chance"], color=_GREY, linestyle="--", linewidth=1, drawstyle="steps-mid")
        elif chance is not None:
            ax.axhline(chance, color=_GREY, linestyle="--", linewidth=1)
        _style_axes(ax, measure, from_zero=measure not in ("topological_error", "cross_entropy", "tableau_score"))
    axes[-1].set_xticks(x, map(str, numbers))
    for band, distance in enumerate(DISTANCES):
        label = axes[-1].annotate(distance, ((band + 0.5) / 4, 0), (0, -30), "axes fraction", "offset points")
        label.set(ha="center", size=10, weight="bold")
    keys = [Line2D([], [], color=color, linewidth=3, label=format_choice(rate)) for rate, color in _RATE_COLORS.items()]
    for kernel, marker in zip(KERNELS, _MARKERS, strict=True):
        keys.append(Line2D([], [], color=_GREY, marker=marker, linestyle="", label=format_choice(kernel)))
    if chance is not None:
        keys.append(Line2D([], [], color=_GREY, linestyle="--", linewidth=1, label="chance"))
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False, fontsize=9)
    return figure


def draw_training(results: StudyResults, n_epochs: int, tol: float | None) -> Figure:
    """Draw the three learning rates, and how far the units move under them with the Gaussian kernel."""
    figure, axes = _make_panels(1, 3, (_WIDTH, 3.1))
    epochs = np.arange(1, n_epochs + 1)
    for rate, color in _RATE_COLORS.items():
        rates = [schedules.RATES[rate](epoch, n_epochs) for epoch in range(n_epochs)]
        axes[0].plot(epochs, rates, color=color, label=format_choice(rate))
        for ax, distance in zip(axes[1:], ("L2", "tensor"), strict=True):
            number = next(n for n, each in CONFIGURATIONS.items() if each[1:] == (distance, rate, "gaussian"))
            runs = results.get_runs(number)["movements"].to_list()
            n_common = min(map(len, runs))  # the epochs that every run made
            common = np.array([run[:n_common] for run in runs])
            mean, deviation = common.mean(0), common.std(0, ddof=min(1, len(runs) - 1))
            ax.plot(epochs[: len(mean)], mean, color=color)
            ax.fill_between(epochs[: len(mean)], mean - deviation, mean + deviation, color=color, alpha=0.2, lw=0)
    for ax, title in zip(axes, ["Learning rate", "Movement under L2", "Movement under the tensor"], strict=True):
        ax.set_xlabel("Epoch", size=9)
        _style_axes(ax, title)
        if tol and ax is not axes[0]:
            ax.axhline(tol, color=_GREY, linestyle="--", linewidth=1)
    axes[0].legend(frameon=False, fontsize=9)
    return figure


def draw_sweep(table: pl.DataFrame) -> Figure:
    figure, axes = _make_panels(2, 3, (_WIDTH, 5.4))
    measures = ("topological_error", "topographic_error", "accuracy", "density", "kl_divergence", "cross_entropy")
    for ax, measure in zip(axes, measures, strict=True):
        for i, ((distance,), rows) in enumerate(table.group_by("distance", maintain_order=True)):
            x = rows["side_factor"] + (i - 0.5) / 8
            y, deviations = _get_error_bars(rows, measure)
            ax.errorbar(x, y, deviations, label=distance, c=_COLORS[i], marker=_MARKERS[i], ms=4, capsize=2, lw=1)
        if measure == "accuracy":
            ax.axhline(table["chance"][0], color=_GREY, linestyle="--", linewidth=1)
        ax.set_xticks(rows["side_factor"], map(str, rows["side"]))
        _style_axes(ax, measure, from_zero=measure != "cross_entropy")
    for ax in axes[3:]:
        ax.set_xlabel("Units along a side", size=9)
    axes[0].legend(frameon=False, fontsize=9)
    return figure


def draw_tableau(cells: list[list[str]]) -> Figure:
    """Draw Myers-Briggs types, joined by lines whose colour is the number of letters in which they differ."""
    figure, (ax,) = _make_panels(1, 1, (5.2, 3.9))
    box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": _GREY}
    names = {(row, col): name for row, line in enumerate(cells) for col, name in enumerate(line) if name}
    for (row, col), name in names.items():
        for other in [(row + 1, col), (row, col + 1)]:
            if other in names:
                color = _HAMMING_COLORS[int(score_tableau([[name, names[other]]]))]
                ax.plot([col, other[1]], [row, other[0]], color=color, linewidth=5, zorder=1)
        ax.text(col, row, name, ha="center", va="center", size=11, family="monospace", bbox=box)
    ax.set(xlim=(-0.4, len(cells) - 0.6), ylim=(len(cells) - 0.7, -0.3))
    ax.set_axis_off()
    keys = [Line2D([], [], color=color, linewidth=4, label=str(count)) for count, color in _HAMMING_COLORS.items()]
    legend = figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    legend.set_title("Letters that differ")
    legend.get_title().set_fontsize(9)
    return figure


def draw_regions(som: CognitiveMap) -> Figure:
    """Draw each unit's nearest centre: by its class if the names fit and the font has their letters, else by number."""
    figure, (ax,) = _make_panels(1, 1, (5.6, 5.6))
    classes = som.cluster_classes_.tolist()
    letters = "".join(classes)
    names = classes if len(letters) <= _MAX_LETTERS and max(letters) < "\u0500" else None
    plot.clusters(som, som.predict_cluster(som.codebook_), names=names, title="", ax=ax)
    return figure


def _make_panels(n_rows: int, n_cols: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(size, layout="constrained")
    return figure, list(figure.subplots(n_rows, n_cols, squeeze=False, sharex=n_cols > 1).flat)


def _get_error_bars(table: pl.DataFrame, measure: str) -> tuple[np.ndarray, np.ndarray]:
    means = table[measure].to_numpy()
    deviations = table["epochs_variance"].sqrt() if measure == "epochs" else table[f"{measure}_sd"]
    unit = max(means.min(), 1e-9) if measure in ("operations", "seconds") else 1
    return means / unit, deviations.fill_null(0).to_numpy() / unit


def _style_axes(ax: Axes, measure: str, from_zero: bool = True) -> None:
    ax.set_title(_TITLES.get(measure, measure), loc="left", size=11, weight="bold")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8.5)
    ax.grid(axis="y", color="#e4e2db", linewidth=0.6)
    ax.set_axisbelow(True)
    if from_zero:
        ax.set_ylim(0, 1.04 * ax.get_ylim()[1])
    if measure in SHARES:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
