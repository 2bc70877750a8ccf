"""Maps coloured by a category: labels, class pies and clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.patches import Patch
from matplotlib.path import Path
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csr_array

from somatlas.errors import InputError
from somatlas.grid import FittedMap, Grid
from somatlas.plot import canvas, lettering
from somatlas.plot.canvas import Drawing
from somatlas.plot.shading import shade
from somatlas.quality.metric import check_map
from somatlas.quality.placement import class_table, commonest_classes
from somatlas.quality.rows import MapInput, check_weights, factorize_labels

# Petroff's ten colours, chosen to stay apart under colour blindness. The greys come last.
_PALETTE = to_rgba_array(color_sequences["petroff10"])[[0, 1, 2, 4, 9, 5, 6, 7, 8, 3]]
_OTHER = "#c5c7ca"


def labels(
    som: FittedMap,
    labels: ArrayLike,
    X: MapInput = None,
    *,
    text: bool | None = None,
    sample_weight: ArrayLike | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Drawing:
    """Show which labels lie where: each unit in the colour of its commonest one, or with their names written in it.

    Up to ten classes get a legend. More share colours, so their regions get borders and names. The drawing's `values`
    hold each unit's commonest label, or None.

    Parameters
    ----------
    som : fitted map
    labels : array or Series of shape (n,)
        None and NaN mark rows without a label.
    X : array or DataFrame, optional
        The rows. By default the training rows.
    text : bool, optional
        Write each unit's commonest labels over a pale U-matrix. By default that is done if most labels occur just
        once, as the rows' own names do.
    sample_weight : array of shape (n,), optional
    title : str, optional
    ax : Axes, optional
    """
    table, names = _count_classes(som, labels, X, sample_weight)
    title, grid = canvas.name_of(labels, "Labels") if title is None else title, som.grid_
    commonest = commonest_classes(table)
    if text is None:
        units_held = np.bincount(table.indices, minlength=len(names))
        text = len(names) > len(_PALETTE) and np.mean(units_held == 1) > 0.8
    ax = canvas.map_axes(grid, ax, title, roomy=text or len(names) > len(_PALETTE))
    if text:
        drawing = shade(grid, som.u_matrix(), ax, title=title, cmap=canvas.PALE, colorbar=False)
        drawing.texts = lettering.label_units(drawing.ax, grid, table, names)
    else:
        drawing = _draw_regions(grid, commonest, names, ax, outlined=False)
    drawing.values = np.fromiter([*names, None], object)[commonest].reshape(grid.shape)
    return drawing


def pies(
    som: FittedMap,
    labels: ArrayLike,
    X: MapInput = None,
    *,
    sample_weight: ArrayLike | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Drawing:
    """Draw a pie of classes in each unit. Its area follows the unit's number of rows, down to a least size.

    Of more than ten classes, all but the nine largest are drawn as "other". The drawing's `values` hold the counts, as
    (n_rows, n_cols, classes in the legend's order).

    Parameters
    ----------
    som, labels, X, sample_weight, title, ax
        As for `labels`.
    """
    table, names = _count_classes(som, labels, X, sample_weight)
    grid, shown = som.grid_, np.arange(len(names))
    if len(names) > len(_PALETTE):
        shown = np.sort(np.argsort(-table.sum(axis=0), kind="stable")[: len(_PALETTE) - 1])
    counts, legend = table[:, shown].toarray(), [names[number] for number in shown]
    colors = _PALETTE[: len(shown)]
    if len(shown) < len(names):
        colors = np.vstack([colors, to_rgba(_OTHER)])
        counts = np.c_[counts, table[:, np.setdiff1d(np.arange(len(names)), shown)].sum(axis=1)]
        legend.append(f"other ({len(names) - len(shown):,} classes)")

    ax = canvas.map_axes(grid, ax, canvas.name_of(labels, "Classes") if title is None else title, roomy=True)
    drawing = Drawing(ax, counts.reshape(*grid.shape, -1), canvas.draw_cells(ax, grid, facecolors=canvas.BLANK))
    (unit, kind), totals = np.nonzero(counts), counts.sum(axis=1)
    arc = np.linspace(1, 0, int(np.clip(2 * canvas.points_per_step(ax), 7, 48)))
    turns = (counts.cumsum(axis=1)[unit, kind, None] - counts[unit, kind, None] * arc) / totals[unit, None]
    radii = 0.48 * np.sqrt(np.maximum(totals[unit] / totals.max(), 0.12))
    rims = radii[:, None, None] * np.stack([np.sin(2 * np.pi * turns), -np.cos(2 * np.pi * turns)], axis=2)
    outlines = grid.positions[unit, None] + np.concatenate([np.zeros((len(unit), 1, 2)), rims], axis=1)
    paths = [Path.make_compound_path_from_polys(outlines[kind == number]) for number in range(len(colors))]
    many = len(unit) > canvas.MOST_VECTOR_SHAPES
    drawing.wedges = PathCollection(paths, facecolors=colors, linewidths=0, rasterized=many, snap=False)
    ax.add_collection(drawing.wedges, autolim=False)
    drawing.legend = canvas.add_legend(ax, [Patch(color=color) for color in colors], legend)
    return drawing


def clusters(
    clustering: Any,
    unit_labels: ArrayLike | None = None,
    *,
    names: Sequence[str] | dict[int, str] | None = None,
    title: str = "Clusters",
    ax: Axes | None = None,
) -> Drawing:
    """Draw each cluster's region with a border and its number or name.

    Parameters
    ----------
    clustering : fitted SOMClustering, or a fitted map
    unit_labels : array of shape (n_units,) or (n_rows, n_cols), optional
        With a map: each unit's cluster, numbered from 0. -1 leaves a unit blank.
    names : list or dict, optional
        The clusters' names by number.
    title : str, default="Clusters"
    ax : Axes, optional
    """
    som = getattr(clustering, "som_", clustering)
    if unit_labels is None and not hasattr(clustering, "unit_labels_"):
        raise InputError("Pass a fitted SOMClustering, or a fitted map and each unit's cluster as unit_labels.")
    check_map(som)
    numbers = canvas.check_unit_values(
        som.grid_, clustering.unit_labels_ if unit_labels is None else unit_labels, "unit_labels"
    )
    if numbers.dtype.kind not in "iu" or numbers.min() < -1:
        raise InputError("unit_labels must be whole numbers from 0, or -1 for a unit in no cluster.")
    used = np.unique(numbers[numbers >= 0])
    given = {} if names is None else names if isinstance(names, dict) else dict(enumerate(names))
    titles = [given.get(number, number) for number in used.tolist()]
    groups = np.where(numbers >= 0, np.searchsorted(used, numbers), -1)
    drawing = _draw_regions(som.grid_, groups, titles, canvas.map_axes(som.grid_, ax, title), outlined=True)
    drawing.values = numbers.reshape(som.grid_.shape)
    return drawing


def _count_classes(
    som: FittedMap, labels: ArrayLike, X: MapInput, sample_weight: ArrayLike | None
) -> tuple[csr_array, list[Any]]:
    check_map(som)
    units = canvas.find_units(som, X)
    codes, names = factorize_labels(labels, len(units))
    table = class_table(units, codes, check_weights(sample_weight, len(units)), som.grid_.n_units)
    table.eliminate_zeros()
    if not table.nnz:
        raise InputError("No row has both a label and a place on the map.")
    return table, names


def _draw_regions(grid: Grid, groups: np.ndarray, names: list[Any], ax: Axes, outlined: bool) -> Drawing:
    """Colour units by their group. Regions get borders and names if asked, or if a legend could not tell them apart."""
    few = len(names) <= len(_PALETTE)
    colors = _PALETTE[: len(names)] if few else _PALETTE[_color_graph(grid, groups, len(names))]
    if outlined or not few:
        colors = 0.35 + 0.65 * colors  # lighter, for the text and the borders on them
    cells = canvas.draw_cells(ax, grid, facecolors=np.vstack([colors, to_rgba(canvas.BLANK)])[groups])
    drawing = Drawing(ax, groups, cells)
    if outlined or not few:
        drawing.lines = [canvas.draw_borders(ax, grid, groups)]
        drawing.texts = lettering.label_regions(ax, grid, groups, names)
    # A name that found no room on the map can still be looked up.
    if few and len({text.get_text() for text in drawing.texts}) < len(names):
        drawing.legend = canvas.add_legend(ax, [Patch(color=color) for color in colors], names)
    return drawing


def _color_graph(grid: Grid, groups: np.ndarray, count: int) -> np.ndarray:
    """Greedy graph colouring: each group gets the colour that its neighbours have least of, then the least used."""
    first, second = (groups[units] for units in grid.adjacency.nonzero())
    border = (first >= 0) & (second >= 0) & (first != second)
    shared = coo_array((np.ones(border.sum()), (first[border], second[border])), shape=(count, count)).tocsr()
    colors, uses = np.full(count, -1), np.zeros(len(_PALETTE))
    for group in np.argsort(-np.diff(shared.indptr), kind="stable"):
        around = slice(shared.indptr[group], shared.indptr[group + 1])
        clashes = np.bincount(colors[shared.indices[around]] + 1, shared.data[around], len(_PALETTE) + 1)[1:]
        colors[group] = np.lexsort((uses, clashes))[0]
        uses[colors[group]] += 1
    return colors
