"""The heatmap of clusters by column, as a picture. The page draws its own in heatmap.js."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.sparse import csr_array

from somatlas.atlas.base_atlas import BaseAtlas
from somatlas.atlas.describe.contrasts import Contrasts, compute_cohens_h
from somatlas.atlas.describe.descriptions import name_answers, name_column, spell_share
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.describe.partition import membership_matrix, ratio
from somatlas.atlas.encode.columns import Category, Quantity, YesNo
from somatlas.errors import InputError
from somatlas.estimators.checks import check_count
from somatlas.plot import canvas
from somatlas.plot.canvas import LITERAL, Drawing

_MAX_LEVELS = 3  # of one column of categories
_RANGE = 2.0  # the effect size that gets the full colour
_MAX_WRITTEN_CLUSTERS = 24


class _Line(NamedTuple):
    """A column's mean or a category's share in each cluster, and last in all rows. `effects` lack that last."""

    title: str
    figures: np.ndarray
    texts: list[str]
    effects: np.ndarray


def heatmap(
    atlas: BaseAtlas, *, max_lines: int = 25, title: str = "Clusters by column", ax: Axes | None = None
) -> Drawing:
    """Draw each cluster's mean or share in each column, coloured by how far it lies from that of all rows.

    The columns in which the clusters differ most come first. The colour is in standard deviations, with outliers
    pulled in, and for a share it is Cohen's h. The drawing's `values` are the figures, shape (n_lines, n_clusters).

    Parameters
    ----------
    atlas : fitted Atlas or TreeAtlas
        That of a table. One that was loaded has no figures.
    max_lines : int, default=25
        The most lines to draw. A column of categories has up to three.
    title : str, default="Clusters by column"
    ax : Axes, optional

    Examples
    --------
    >>> from somatlas import Atlas
    >>> heatmap(Atlas(columns="bill_*", n_clusters=3).fit("examples/penguins.csv")).values.shape
    (2, 3)
    """
    report = atlas._report if isinstance(atlas, BaseAtlas) and hasattr(atlas, "_report") else None
    if report is None or not report.profile.features:
        raise InputError(
            "A heatmap needs an Atlas or a TreeAtlas that was fitted on a table's columns, and not loaded."
        )
    clusters, histograms = atlas.clusters_["som_cluster"].to_numpy(), report.profile.features
    members = membership_matrix(report.unit_labels, clusters.max() + 1)[clusters]
    contrasts, shares = Contrasts(members, histograms), atlas.clusters_["share"].to_numpy()

    def measure_spread(line: _Line) -> float:
        return -float(shares @ np.square(line.effects))

    columns = [
        sorted(_compare_shares(histogram, members), key=measure_spread)[:_MAX_LEVELS]
        if isinstance(histogram.column, Category)
        else [_compare_means(histogram.column, contrasts.means[:, i], contrasts.effects[:, i])]
        for i, histogram in enumerate(histograms)
    ]
    columns.sort(key=lambda lines: measure_spread(lines[0]))
    lines = [line for column in columns for line in column][: check_count(max_lines, 1, "max_lines")]
    names = [
        f"{k}  {atlas.cluster_names_[k] or name}" for k, name in atlas.clusters_.select("som_cluster", "name").rows()
    ]
    return _draw_lines(lines, names, title, ax)


def _compare_means(column: Quantity, means: np.ndarray, effects: np.ndarray) -> _Line:
    title = name_column(column) + (f": {name_answers(column)[1]}" if isinstance(column, YesNo) else "")
    spell = spell_share if isinstance(column, YesNo) else column.spell
    return _Line(title, means, [spell(mean) if np.isfinite(mean) else "" for mean in means.tolist()], effects)


def _compare_shares(histogram: UnitHistogram, members: csr_array) -> list[_Line]:
    """Return a line for each category, or for the second of two."""
    assert isinstance(histogram.column, Category)
    name, levels = name_column(histogram.column), histogram.column.levels
    weights = np.vstack([(members @ histogram.counts).toarray(), histogram.counts.sum(axis=0)])
    shares = np.nan_to_num(ratio(weights, weights.sum(axis=1, keepdims=True))).T
    return [
        _Line(
            f"{name}: {levels[j]}",
            shares[j],
            [*map(spell_share, shares[j])],
            compute_cohens_h(shares[j, :-1], shares[j, -1]),
        )
        for j in ([1] if len(levels) == 2 else range(len(levels)))
    ]


def _draw_lines(lines: list[_Line], names: list[str], title: str, ax: Axes | None) -> Drawing:
    if ax is None:
        width = 4 + 0.95 * min(len(names) + 1, _MAX_WRITTEN_CLUSTERS)
        ax = canvas.new_figure(width, 2.8 + 0.3 * len(lines)).add_subplot()
    effects = np.array([np.append(line.effects, 0) for line in lines])
    image = ax.imshow(effects, cmap="RdBu_r", vmin=-_RANGE, vmax=_RANGE, aspect="auto")
    drawing = Drawing(ax, np.array([line.figures[:-1] for line in lines]))
    for i, j in np.ndindex(effects.shape) if len(names) <= _MAX_WRITTEN_CLUSTERS else ():
        style = {"color": "white" if abs(effects[i, j]) > 0.6 * _RANGE else canvas.INK, "ha": "center", "size": "small"}
        drawing.texts.append(canvas.write(ax, np.array([j, i]), canvas.shorten_label(lines[i].texts[j], 14), **style))
    headings = [canvas.shorten_label(name, 48) for name in (*names, "All rows")]
    ax.set_xticks(
        range(len(headings)), headings, rotation=35, ha="right", rotation_mode="anchor", size="small", **LITERAL
    )
    ax.set_yticks(range(len(lines)), [canvas.shorten_label(line.title, 40) for line in lines], size="small", **LITERAL)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    canvas.set_title(ax, title)
    drawing.colorbar = ax.figure.colorbar(image, ax=ax, extend="both", fraction=0.04, label="Deviations from all rows")
    return drawing
