"""The numbers behind the field's figures, which the page and `somatlas.plot` both draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import pdist, squareform

from somatlas.atlas.describe.medians import find_medians
from somatlas.atlas.describe.partition import Partition, RowBatch
from somatlas.estimators.base import BaseMap

MOST_STARS = 900
_ROUNDS = 300


class Tree(NamedTuple):
    """A minimum spanning tree: its `units`, their `positions`, shape (n, 2), and its `edges` as pairs of indices."""

    units: np.ndarray
    positions: np.ndarray
    edges: np.ndarray


@dataclass
class MarkerFigures:
    """The markers by cluster and by unit. Those that are trained on come first.

    Attributes
    ----------
    cells : RowBatch
        The markers and the units of up to some tens of thousands of cells, drawn alike from all samples.
    medians : ndarray of shape (n_clusters, n_markers)
        Of all cells.
    thresholds : ndarray of shape (n_markers,)
        Above which a cell is positive, or NaN.
    """

    markers: list[str]
    n_trained: int
    cells: RowBatch
    medians: np.ndarray
    thresholds: np.ndarray
    som: BaseMap
    hits: np.ndarray

    @cached_property
    def unit_medians(self) -> np.ndarray:
        """The medians of the `cells`, shape (n_units, n_markers)."""
        return find_medians(Partition(self.markers, len(self.hits), self.cells)).T  # type: ignore[arg-type]

    @cached_property
    def limits(self) -> np.ndarray:
        """Each marker's 1st and 99th percentile, widened to take in the clusters' medians, shape (2, n_markers)."""
        low, high = np.quantile(np.nan_to_num(self.cells.values), [0.01, 0.99], axis=1)
        low, high = np.fmin(low, np.fmin.reduce(self.medians)), np.fmax(high, np.fmax.reduce(self.medians))
        return np.array([low, np.where(high > low, high, low + 1)])

    @cached_property
    def tree(self) -> Tree:
        """The tree of the units that have cells, or of the `MOST_STARS` fullest."""
        units = np.sort(np.argsort(-self.hits, kind="stable")[: min(np.count_nonzero(self.hits), MOST_STARS)])
        return Tree(units, *lay_out_tree(self.som.codebook_[units], self.som.grid_.positions[units]))

    def scale(self, medians: np.ndarray) -> np.ndarray:
        """Put (n, n_markers) values on a scale from 0 to 1."""
        return np.clip((medians - self.limits[0]) / np.ptp(self.limits, axis=0), 0, 1)


def lay_out_tree(points: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return positions for the minimum spanning tree of some `points`, in which a short edge is 1 long, and its edges.

    Stress majorization fits the positions' distances to those along the tree, as Kamada and Kawai's layout does.
    """
    if len(points) < 2:
        return np.zeros((len(points), 2)), np.empty((0, 2), np.intp)
    tree = minimum_spanning_tree(squareform(pdist(points) + 1e-6)).tocoo()
    tree.data = np.clip(tree.data / np.median(tree.data), 1, 2.5)
    lengths = shortest_path(tree, directed=False)
    weights = np.divide(1, np.square(lengths), out=np.zeros_like(lengths), where=lengths > 0)
    solver = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    squares = np.square(lengths)
    _, axes = np.linalg.eigh(squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean())
    positions = axes[:, :2] * lengths.max() + 1e-3 * start  # classical scaling puts two leaves of one node on one spot
    for _ in range(_ROUNDS if len(points) <= 300 else _ROUNDS // 5):
        pulls = weights * lengths / np.maximum(squareform(pdist(positions)), 1e-9)
        positions = solver @ (pulls.sum(axis=1)[:, None] * positions - pulls @ positions)
    positions = positions @ np.linalg.svd(positions, full_matrices=False)[2].T  # the long way across
    return positions - positions.min(axis=0), np.c_[tree.row, tree.col]
