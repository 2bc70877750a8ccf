"""Names written on a map, each where it belongs and none over another."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from somatlas.grid import Grid
from somatlas.io.words import counted
from somatlas.plot import canvas

_MOST_TEXTS, _NAMES_IN_A_UNIT = 400, 3
_LETTER_WIDTH, _LINE_HEIGHT = 0.6, 1.15  # of the font size


def label_regions(ax: Axes, grid: Grid, groups: np.ndarray, names: Sequence[object]) -> list[Text]:
    """Write each group's name deep inside each of its connected parts."""
    flat = Grid(grid.shape, grid.topology)  # a region that a seam cuts is seen, and named, as two
    first, second = flat.adjacency.nonzero()
    alike = groups[first] == groups[second]
    inside = csr_array((np.ones(alike.sum()), (first[alike], second[alike])), shape=flat.adjacency.shape)
    regions = connected_components(inside, directed=False)[1]
    rim = np.flatnonzero(np.diff(inside.indptr) < flat.neighbors.shape[1])
    depth, sizes = dijkstra(inside, indices=rim, min_only=True), np.bincount(regions)
    centres = np.stack([np.bincount(regions, axis) / sizes for axis in flat.positions.T], axis=1)
    best = np.lexsort((np.square(flat.positions - centres[regions]).sum(axis=1), -depth, regions))
    anchors = best[np.cumsum(sizes) - sizes]
    anchors = anchors[np.argsort(-sizes, kind="stable")]
    anchors = anchors[groups[anchors] >= 0]
    # Each group's largest part has the first claim to room.
    is_largest = np.isin(np.arange(len(anchors)), np.unique(groups[anchors], return_index=True)[1])
    anchors = anchors[np.argsort(~is_largest, kind="stable")][:_MOST_TEXTS]
    font_sizes = np.clip(0.55 * canvas.points_per_step(ax) * np.sqrt(sizes[regions[anchors]]), 7, 12)
    texts = [canvas.shorten_label(names[group], 24) for group in groups[anchors]]
    return _write_apart(ax, flat.positions[anchors], texts, font_sizes)


def label_units(ax: Axes, grid: Grid, table: csr_array, names: Sequence[object]) -> list[Text]:
    """Write the commonest names in each unit, the fullest units first."""
    units = np.argsort(-table.sum(axis=1), kind="stable")[: min(_MOST_TEXTS, np.count_nonzero(np.diff(table.indptr)))]
    texts, step = [], canvas.points_per_step(ax)
    size = float(np.clip(step / 4, 6.5, 10))
    most = int(np.clip(step * grid.axes[0].pitch / size / _LINE_HEIGHT, 1, _NAMES_IN_A_UNIT))
    for unit in units:
        held = slice(table.indptr[unit], table.indptr[unit + 1])
        classes = table.indices[held][np.argsort(-table.data[held], kind="stable")]
        more = f" +{len(classes) - most}" if len(classes) > most else ""
        texts.append("\n".join(canvas.shorten_label(names[number], 18) for number in classes[:most]) + more)
    written = _write_apart(ax, grid.positions[units], texts, np.full(len(units), size))
    if left_out := int(np.count_nonzero(np.diff(table.indptr))) - len(written):
        note = f"There is no room for the labels of {counted(left_out, 'more unit')}."
        ax.annotate(note, (0, 0), (0, -4), "axes fraction", "offset points", va="top", size="small", color="0.35")
    return written


def _write_apart(ax: Axes, positions: np.ndarray, texts: list[str], sizes: np.ndarray) -> list[Text]:
    """Write the texts in their order, but for those that would cover an earlier one."""
    step, taken, written = canvas.points_per_step(ax), np.empty((0, 2, 2)), []
    low, high = np.sort([ax.get_xlim(), ax.get_ylim()]).T
    for position, text, size in zip(positions, texts, sizes, strict=True):
        lines = text.split("\n")
        half = np.array([_LETTER_WIDTH * max(map(len, lines)), _LINE_HEIGHT * len(lines)]) * size / step / 2
        position = np.where(2 * half < high - low, np.clip(position, low + half, high - half), position)
        if not (np.abs(taken[:, 0] - position) < taken[:, 1] + half).all(axis=1).any():
            taken = np.concatenate([taken, [[position, half]]])
            options = {"size": size, "va": "center", "linespacing": 1.05, "in_layout": False}
            written.append(canvas.write(ax, position, text, **options))
    return written
