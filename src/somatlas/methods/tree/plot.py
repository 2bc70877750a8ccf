"""A Neural N-Tree, in which similar nodes have similar colours."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from somatlas.io.words import counted
from somatlas.methods.tree.estimator import NeuralNTree
from somatlas.methods.tree.structure import Branches
from somatlas.plot import canvas
from somatlas.plot.canvas import Drawing

_FAINT = "#626977"
_INCHES_PER_LEAF, _INCHES_PER_LEVEL, _MOST_INCHES = 0.42, 1.6, 24


def tree(model: Any, x: Any = None, *, title: str = "Neural N-Tree", ax: Axes | None = None) -> Drawing:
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
    >>> plot.tree(NeuralNTree(5).fit(X), X[0])  # doctest: +SKIP
    """
    fitted = getattr(model, "tree_", model)
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if not isinstance(fitted, NeuralNTree):
        raise TypeError(f"plot.tree draws a NeuralNTree or a TreeAtlas, not {type(model).__name__}.")
    branches, path = fitted._version.tree, [] if x is None else model.explain(x).path
    n_leaves, depth, colours = len(branches.leaves), max(1, int(branches.depths.max())), branches.colours()
    if ax is None:
        height = min(_MOST_INCHES, 1.2 + _INCHES_PER_LEAF * n_leaves)
        ax = canvas.new_figure(min(_MOST_INCHES, 2.6 + _INCHES_PER_LEVEL * depth), height).add_subplot()
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    names = getattr(model, "cluster_names_", None) or [""] * len(fitted.cluster_centers_)
    room = min(0.5, (130 if any(names) else 75) / width)  # the share that the leaves' texts take
    ax.set(xlim=(-0.15, depth / (1 - room)), ylim=(n_leaves - 0.4, -0.6))
    ax.set_axis_off()
    canvas.set_title(ax, title)

    line, level = height / n_leaves, width * (1 - room) / depth  # in points
    across, font = min(19, 0.8 * line), min(9, 0.42 * line)
    places, below = _places(branches, depth), np.flatnonzero(branches.parents >= 0)
    above = branches.parents[below]
    elbows = np.stack([places[above], np.c_[places[above, 0], places[below, 1]], places[below]], axis=1)
    widths = 0.9 + 5.7 * np.sqrt(branches.masses[below] / (branches.masses[-1] or 1))
    drawing = Drawing(ax, colours, path=LineCollection(list(elbows), colors=colours[below], linewidths=widths))
    ax.add_collection(drawing.path, autolim=False)  # type: ignore[arg-type]
    if len(path) > 1:
        drawing.lines = ax.plot(*elbows[path[1:]].reshape(-1, 2).T, color=canvas.INK, linewidth=1.2)
    rims = np.where(np.isin(np.arange(len(places)), path), canvas.INK, "white")
    for own, marker, side in ((branches.labels >= 0, "o", across), (branches.labels < 0, "s", 0.7 * across)):
        look = {"edgecolors": rims[own], "linewidths": across / 16, "zorder": 3, "clip_on": False}
        ax.scatter(places[own, 0], places[own, 1], side**2, colours[own], marker=marker, **look)  # type: ignore[arg-type]
    if font < 4:
        return drawing

    def write(text: str, place: Any, offset: tuple[float, float] = (0, 0), **style: Any) -> None:
        style = {"size": font, "color": canvas.INK, "va": "center_baseline", "ha": "left", **canvas.LITERAL} | style
        drawing.texts.append(ax.annotate(text, place, offset, textcoords="offset points", in_layout=False, **style))

    for node, label in enumerate(branches.labels.tolist()):
        if label < 0:
            write(str(node), places[node], ha="center", size=0.75 * font)
            continue
        write(str(label), places[node], ha="center", weight="bold")
        size = branches.masses[node]
        facts = [canvas.printable(names[label], 18), counted(int(size), "row") if size % 1 == 0 else f"{size:,.4g}"]
        write(
            ", ".join(filter(None, [*facts, "pinned" * bool(branches.pinned[node])])), places[node], (0.75 * across, 0)
        )
    letters = int((level - 1.2 * across) / (0.5 * font))
    for fork, left, right in branches.forks if letters >= 8 else []:
        for child, caption in zip((left, right), _captions(model, branches, left, right), strict=True):
            name, value = (canvas.printable(part, letters) for part in caption)
            start, lift, small = (places[fork, 0], places[child, 1]), widths[child] / 2 + 1, 0.85 * font
            write(name, start, (0.55 * across, lift), va="bottom", size=small, color=_FAINT)
            write(value, start, (0.55 * across, -lift - 1), va="top", size=small)
    return drawing


def _places(branches: Branches, depth: int) -> np.ndarray:
    """Each node's (x, y): leaves in one column, and a fork halfway between its children."""
    places = np.c_[np.where(branches.labels < 0, branches.depths, depth), np.zeros(len(branches.labels))]
    places[branches.leaves, 1] = np.arange(len(branches.leaves))
    for node, left, right in branches.forks:
        places[node, 1] = (places[left, 1] + places[right, 1]) / 2
    return places


def _captions(model: Any, branches: Branches, left: int, right: int) -> list[tuple[str, str]]:
    """For either child, the feature in which the two differ most and its value. A TreeAtlas gives its own units."""
    pair = branches.vectors[[left, right]].astype(np.float64)
    j = int(np.abs(pair[0] - pair[1]).argmax())
    if not hasattr(model, "preparation_"):
        name = model.feature_names_in_[j] if hasattr(model, "feature_names_in_") else f"feature {j}"
        return [(name, f"{value:,.4g}") for value in pair[:, j]]
    parts = zip(model.preparation_.columns, model.preparation_.spans, strict=True)
    column, span = next((column, span) for column, span in parts if span.start <= j < span.stop)
    values = column.decode(pair[:, span])
    if column.kind == "category":
        leads = (values - values[::-1]).argmax(axis=1)  # the category in which each is farthest ahead of the other
        return [
            (column.name, f"{own[lead]:.0%} {column.levels[lead]}") for own, lead in zip(values, leads, strict=True)
        ]
    return [(column.name, column.spell(value, other)) for value, other in (values, values[::-1])]
