"""The field's figures as pictures: the heatmap of medians, the tree of star charts, and a scatter plot."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, Wedge
from numpy.typing import ArrayLike

from somatlas.atlas.encode.options import Names
from somatlas.errors import InputError, Parameter
from somatlas.fields.cytometry import panel
from somatlas.fields.cytometry.estimator import CytometryAtlas
from somatlas.fields.cytometry.figures import MarkerFigures
from somatlas.plot import canvas
from somatlas.plot.canvas import LITERAL, Drawing

_MOST_DOTS, _MOST_WRITTEN, _MOST_IN_LEGEND = 30_000, 900, 24


def marker_heatmap(atlas: CytometryAtlas, *, title: str = "Median of each marker", ax: Axes | None = None) -> Drawing:
    """Draw each cluster's median of each marker, coloured from the marker's 1st percentile to its 99th.

    A line parts the markers that were trained on from the others. The drawing's `values` are the medians, shape
    (n_clusters, n_markers).

    Parameters
    ----------
    atlas : fitted CytometryAtlas
    title : str, default="Median of each marker"
    ax : Axes, optional
    """
    figures = _require_figures(atlas)
    medians, shades = figures.medians, figures.scale(figures.medians)
    if ax is None:
        ax = canvas.new_figure(4.6 + 0.36 * medians.shape[1], 1.7 + 0.3 * len(medians)).add_subplot()
    image = ax.imshow(shades, cmap="viridis", vmin=0, vmax=1, aspect="auto")
    drawing = Drawing(ax, medians)
    for k, j in zip(*np.nonzero(~np.isnan(medians) & (medians.size <= _MOST_WRITTEN)), strict=True):
        colour = canvas.INK if shades[k, j] > 0.6 else "white"
        text = f"{medians[k, j].round(1) + 0:.1f}"  # adding 0 turns -0.0 into 0.0
        drawing.texts.append(canvas.write(ax, np.array([j, k]), text, color=colour, size="x-small"))
    if 0 < figures.n_trained < medians.shape[1]:
        drawing.lines.append(ax.axvline(figures.n_trained - 0.5, color="white", linewidth=3))
    names = [
        f"{name} ({share:.1%})" for name, share in zip(_label_clusters(atlas), atlas.clusters_["share"], strict=True)
    ]
    markers = [canvas.shorten_label(marker, 20) for marker in figures.markers]
    ax.set_xticks(range(len(markers)), markers, rotation=90, size="small", **LITERAL)
    ax.set_yticks(range(len(names)), names, size="small", **LITERAL)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    canvas.set_title(ax, title)
    drawing.colorbar = ax.figure.colorbar(image, ax=ax, fraction=0.03, label="Share of the marker's range")
    return drawing


def star_tree(
    atlas: CytometryAtlas,
    markers: Names | None = None,
    *,
    title: str = "Units by their medians",
    ax: Axes | None = None,
) -> Drawing:
    """Draw the minimum spanning tree of the units, each as a star chart of its medians, as FlowSOM does.

    A star grows with its number of cells, and its halo has its cluster's colour. The drawing's `values` are the
    medians, shape (n_stars, n_markers).

    Parameters
    ----------
    atlas : fitted CytometryAtlas
    markers : str or list of str, optional
        By default those that were trained on.
    title : str, default="Units by their medians"
    ax : Axes, optional
    """
    figures = _require_figures(atlas)
    chosen = (
        [*range(figures.n_trained or len(figures.markers))]
        if markers is None
        else _find_marker_indices(atlas, markers, "markers")
    )
    units, positions, edges = figures.tree
    if ax is None:
        ax = canvas.new_figure(13, 8.5).add_subplot()
    medians, labels = figures.unit_medians[units], atlas.clustering_.unit_labels_[units]
    radii = 0.3 + 0.3 * np.sqrt(figures.hits[units] / figures.hits.max())
    lengths = np.nan_to_num(figures.scale(medians)[:, chosen]) * radii[:, None]
    step = 360 / len(chosen)  # degrees
    colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(chosen)))
    drawing = Drawing(
        ax, medians[:, chosen], lines=[canvas.draw_segments(ax, positions[edges], color="#8a8f98", zorder=0)]
    )
    halos = [Circle(centre, 1.35 * radius) for centre, radius in zip(positions, radii, strict=True)]
    ax.add_collection(PatchCollection(halos, facecolors=_colour_clusters(labels), alpha=0.6))
    discs = [Circle(centre, radius) for centre, radius in zip(positions, radii, strict=True)]
    ax.add_collection(PatchCollection(discs, facecolors="white"))
    wedges = [
        Wedge(positions[i], lengths[i, j], 90 - (j + 1) * step, 90 - j * step) for i, j in np.ndindex(lengths.shape)
    ]
    ax.add_collection(PatchCollection(wedges, facecolors=np.tile(colours, (len(units), 1))))
    ax.set(xlim=(-1, positions[:, 0].max() + 1), ylim=(-1, positions[:, 1].max() + 1), aspect="equal")
    ax.set_axis_off()
    canvas.set_title(ax, title)
    names = _label_clusters(atlas)[:_MOST_IN_LEGEND]
    halo_keys = [Line2D([], [], color=own, marker="o", linestyle="") for own in _colour_clusters(np.arange(len(names)))]
    keys = [*(Patch(color=colour) for colour in colours), *halo_keys]
    drawing.legend = canvas.add_legend(ax, keys, [*(figures.markers[j] for j in chosen), *names])
    return drawing


def marker_scatter(
    atlas: CytometryAtlas,
    x: str,
    y: str,
    clusters: ArrayLike | None = None,
    *,
    units: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Drawing:
    """Draw cells by two channels, in their clusters' colours. With a selection, all other cells are grey.

    It draws at most 30,000 cells of the selection, and as many of the rest. Dashed lines are the thresholds of the
    markers. The drawing's `values` are the selected cells that it drew, shape (n, 2).

    Parameters
    ----------
    atlas : fitted CytometryAtlas
    x, y : str
        The channels.
    clusters, units : int or list of int, optional
        The selection, by either.
    ax : Axes, optional
    """
    _require_figures(atlas)
    assert atlas._report is not None
    cells, rows = atlas._require_cells(), atlas._report.rows
    channels = [min(panel.select(cells.channels, [name], own)) for name, own in ((x, "x"), (y, "y"))]
    is_chosen = np.full(rows.height, clusters is None and units is None)
    if not is_chosen.all():
        is_chosen[atlas._select_rows(rows, clusters, units)] = True
    rng = np.random.default_rng(0)
    rest, own = (rows[rng.permutation(np.flatnonzero(mask))[:_MOST_DOTS]] for mask in (~is_chosen, is_chosen))
    background, points = (np.column_stack([part[:, j] for j in channels]) for part in (rest, own))
    if ax is None:
        ax = canvas.new_figure(8, 5.2).add_subplot()
    style = {"s": np.clip(3000 / np.sqrt(rest.height + own.height) / 8, 1.5, 12), "linewidths": 0, "rasterized": True}
    labels = own["som_cluster"].to_numpy()
    ax.scatter(*background.T, color="#d5d7db", **style)
    ax.scatter(*points.T, color=_colour_clusters(labels), **style)
    drawing = Drawing(ax, points)
    for j, draw_line, axis in zip(channels, (ax.axvline, ax.axhline), (ax.xaxis, ax.yaxis), strict=True):
        axis.set_label_text(canvas.shorten_label(cells.names[j]), **LITERAL)
        if (threshold := atlas.channels_["threshold"][j]) is not None:
            drawing.lines.append(draw_line(threshold, color="#8a8f98", linewidth=0.8, linestyle="--"))
    ax.spines[["top", "right"]].set_visible(False)
    shown = np.unique(labels[labels >= 0])[:_MOST_IN_LEGEND]
    names = _label_clusters(atlas)
    keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in _colour_clusters(shown)]
    drawing.legend = canvas.add_legend(ax, keys, [names[k] for k in shown])
    return drawing


def _require_figures(atlas: CytometryAtlas) -> MarkerFigures:
    if (figures := getattr(atlas, "_figures", None)) is None:
        raise InputError("This picture needs a CytometryAtlas that was fitted, and not loaded.")
    return figures


def _find_marker_indices(atlas: CytometryAtlas, names: Names, parameter: str) -> list[int]:
    """Return the indices of these markers among those of the figures."""
    channels = atlas._require_cells().channels
    if not (chosen := panel.select([channels[j] for j in atlas._find_markers()], names, parameter)):
        raise InputError(Parameter(parameter), " names no marker.")
    return sorted(chosen)


def _label_clusters(atlas: CytometryAtlas) -> list[str]:
    return [canvas.shorten_label(f"{k} {name}", 44) for k, name in enumerate(atlas._name_clusters())]


def _colour_clusters(labels: np.ndarray) -> np.ndarray:
    return colormaps["tab20"](2 * labels % 20 + labels // 10 % 2)
