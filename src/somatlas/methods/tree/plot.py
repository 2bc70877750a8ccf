"""A Neural N-Tree, in which similar nodes have similar colours."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas.errors import InputTypeError
from somatlas.io.words import counted
from somatlas.methods.tree.estimator import NeuralNTree
from somatlas.methods.tree.structure import BinaryTree
from somatlas.plot import canvas
from somatlas.plot.canvas import Drawing

_FAINT = "#626977"
_INCHES_PER_LEAF, _INCHES_PER_LEVEL, _MAX_INCHES = 0.42, 1.6, 24


def tree(model: BaseEstimator, x: object = None, *, title: str = "Neural N-Tree", ax: Axes | None = None) -> Drawing:
    """Draw a tree from its root on the left to its clusters on the right. Similar nodes have similar colours.

    A branch is as thick as it has rows, and names the feature in which it differs most from its sibling. Forks are
    squares with their node numbers, and leaves are discs with their labels. The drawing's `values` are the nodes'
    colours, shape (n_nodes, 3).

    Parameters
    ----------
    model : fitted NeuralNTree or TreeAtlas
    x : row, optional
        Its path is marked. It is what the model's `explain` takes.
    title : str, default="Neural N-Tree"
    ax : Axes, optional

    Examples
    --------
    >>> from somatlas import plot
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> plot.tree(NeuralNTree(5).fit(X), X[0]).values.shape
    (9, 3)
    """
    fitted = getattr(model, "tree_", model)
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if not isinstance(fitted, NeuralNTree):
        raise InputTypeError(f"plot.tree draws a NeuralNTree or a TreeAtlas, not {type(model).__name__}.")
    nodes = fitted._tree
    path = [] if x is None else model.explain(x).path
    n_leaves = len(nodes.leaves)
    depth = max(1, int(nodes.depths.max()))
    colours = nodes.compute_colours()
    if ax is None:
        height = min(_MAX_INCHES, 1.2 + _INCHES_PER_LEAF * n_leaves)
        ax = canvas.new_figure(min(_MAX_INCHES, 2.6 + _INCHES_PER_LEVEL * depth), height).add_subplot()
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    names = getattr(model, "cluster_names_", None) or [""] * len(fitted.cluster_centers_)
    text_share = min(0.5, (130 if any(names) else 75) / width)  # of the width, for the leaves' texts
    ax.set(xlim=(-0.15, depth / (1 - text_share)), ylim=(n_leaves - 0.4, -0.6))
    ax.set_axis_off()
    canvas.set_title(ax, title)

    leaf_height = height / n_leaves  # in points, like the next three
    level_width = width * (1 - text_share) / depth
    diameter, font = min(19, 0.8 * leaf_height), min(9, 0.42 * leaf_height)
    positions = _lay_out(nodes, depth)
    below = np.flatnonzero(nodes.parents >= 0)
    above = nodes.parents[below]
    elbows = np.stack([positions[above], np.c_[positions[above, 0], positions[below, 1]], positions[below]], axis=1)
    widths = 0.9 + 5.7 * np.sqrt(nodes.masses[below] / (nodes.masses[-1] or 1))
    drawing = Drawing(ax, colours, path=LineCollection(list(elbows), colors=colours[below], linewidths=widths))
    ax.add_collection(drawing.path, autolim=False)  # type: ignore[arg-type]
    if len(path) > 1:
        drawing.lines = ax.plot(*elbows[path[1:]].reshape(-1, 2).T, color=canvas.INK, linewidth=1.2)
    rims = np.where(np.isin(np.arange(len(positions)), path), canvas.INK, "white")
    for chosen, marker, side in ((nodes.labels >= 0, "o", diameter), (nodes.labels < 0, "s", 0.7 * diameter)):
        look = {"edgecolors": rims[chosen], "linewidths": diameter / 16, "zorder": 3, "clip_on": False}
        ax.scatter(positions[chosen, 0], positions[chosen, 1], side**2, colours[chosen], marker=marker, **look)  # type: ignore[arg-type]
    if font < 4:
        return drawing

    def write(text: str, position: tuple[float, float], offset: tuple[float, float] = (0, 0), **style: Any) -> None:
        style = {"size": font, "color": canvas.INK, "va": "center_baseline", "ha": "left", **canvas.LITERAL} | style
        drawing.texts.append(ax.annotate(text, position, offset, textcoords="offset points", in_layout=False, **style))

    for node, label in enumerate(nodes.labels.tolist()):
        if label < 0:
            write(str(node), positions[node], ha="center", size=0.75 * font)
            continue
        write(str(label), positions[node], ha="center", weight="bold")
        size = nodes.masses[node]
        facts = [canvas.shorten_label(names[label], 18), counted(int(size), "row") if size % 1 == 0 else f"{size:,.4g}"]
        facts += ["pinned"] if nodes.pinned[node] else []
        write(", ".join(filter(None, facts)), positions[node], (0.75 * diameter, 0))
    letters = int((level_width - 1.2 * diameter) / (0.5 * font))
    if letters < 8:
        return drawing
    for fork, left, right in nodes.forks:
        for child, caption in zip((left, right), _make_captions(model, nodes, left, right), strict=True):
            name, value = (canvas.shorten_label(part, letters) for part in caption)
            start = (positions[fork, 0], positions[child, 1])
            lift = widths[child] / 2 + 1
            small = 0.85 * font
            write(name, start, (0.55 * diameter, lift), va="bottom", size=small, color=_FAINT)
            write(value, start, (0.55 * diameter, -lift - 1), va="top", size=small)
    return drawing


def _lay_out(nodes: BinaryTree, depth: int) -> np.ndarray:
    """Return each node's (x, y): leaves in one column, and a fork halfway between its children."""
    positions = np.c_[np.where(nodes.labels < 0, nodes.depths, depth), np.zeros(len(nodes.labels))]
    positions[nodes.leaves, 1] = np.arange(len(nodes.leaves))
    for node, left, right in nodes.forks:
        positions[node, 1] = (positions[left, 1] + positions[right, 1]) / 2
    return positions


def _make_captions(model: BaseEstimator, nodes: BinaryTree, left: int, right: int) -> list[tuple[str, str]]:
    """Return for either child the feature in which the two differ most, and its mean in a TreeAtlas's own units."""
    pair = nodes.vectors[[left, right]].astype(np.float64)
    j = int(np.abs(pair[0] - pair[1]).argmax())
    if not hasattr(model, "encoder_"):
        name = model.feature_names_in_[j] if hasattr(model, "feature_names_in_") else f"feature {j}"
        return [(name, f"mean {value:,.4g}") for value in pair[:, j]]
    parts = zip(model.encoder_.columns, model.encoder_.spans, strict=True)
    column, span = next((column, span) for column, span in parts if span.start <= j < span.stop)
    values = column.decode(pair[:, span])
    if column.kind == "category":
        leads = (values - values[::-1]).argmax(axis=1)  # the category in which each is farthest ahead of the other
        return [(column.name, f"{values[side, lead]:.0%} {column.levels[lead]}") for side, lead in enumerate(leads)]
    return [(column.name, f"mean {column.spell(value, other)}") for value, other in (values, values[::-1])]
