"""The clusters at each level of a hierarchy, and what a model file holds of them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from somatlas._core.data.kmeans import kmeans
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import serial_blas
from somatlas.errors import InputError
from somatlas.estimators.clustering.hierarchy import Hierarchy
from somatlas.estimators.clustering.patches import Patches, centres_of, components, cut, touching
from somatlas.estimators.storage import read_array
from somatlas.grid import Grid
from somatlas.io.archive import State

_MOST_ROUNDS = 100
_MOST_STORED_LEVELS = 32
_MOST_SEGMENTS = 16  # a continuum's levels up to here are k-means clusters


@dataclass
class Levels:
    """Cuts a `hierarchy`. Under some methods, k-means on the patches' points then adjusts the borders.

    A patch's point is the mean of its rows, and so for a patch of one row is that row. A model file therefore holds no
    points, but the adjusted levels themselves, up to a count. Beyond that a loaded model's levels are plain cuts.
    """

    hierarchy: Hierarchy
    method: str
    sizes: np.ndarray  # (n_patches,): the weight of each patch's rows
    known: dict[int, np.ndarray] = field(default_factory=dict)  # by count, each patch's cluster

    @classmethod
    def of(cls, hierarchy: Hierarchy, method: str, structure: str | None, hits: np.ndarray) -> Self:
        """Return the levels of a hierarchy whose units have these `hits`, shape (n_units,)."""
        if method not in ("ward", "kmeans") and structure != "continuum":
            hierarchy = hierarchy._replace(patches=hierarchy.patches._replace(points=hierarchy.patches.points[:, :0]))
        return cls(hierarchy, method, np.bincount(hierarchy.patches.of_unit, hits))

    def label_units(self, n_clusters: int) -> np.ndarray:
        """Return each unit's cluster, shape (n_units,). The clusters are numbered by falling weight."""
        labels = self._label_patches(n_clusters)
        ranks = np.argsort(np.argsort(-np.bincount(labels, self.sizes), kind="stable"))
        return ranks[labels][self.hierarchy.patches.of_unit]

    def _label_patches(self, n_clusters: int) -> np.ndarray:
        if n_clusters in self.known:
            return self.known[n_clusters]
        patches, merges, groups, suggested = self.hierarchy
        labels = cut(merges, len(groups), n_clusters)
        if not patches.points.shape[1]:
            return labels
        with serial_blas():
            if self.method == "ward":
                patch, other = patches.graph.nonzero()
                # A distinct group's border is empty space, which halfway between two centres need not be.
                movable = (groups[patch] == groups[other]) | (labels[patch] == labels[other])
                labels = _adjust_borders(labels, patches, (patch[movable], other[movable]))
            elif self.method == "kmeans":
                labels = _adjust_borders(labels, patches, None)
            elif self.method == "consensus" and n_clusters != suggested and 1 < n_clusters <= _MOST_SEGMENTS:
                best = kmeans(patches.points, n_clusters, patches.weights, np.random.default_rng(0), n_init=4).labels
                _, firsts, best = np.unique(best, return_index=True, return_inverse=True)
                labels = np.argsort(np.argsort(firsts))[best] if len(firsts) == n_clusters else labels
            else:
                return labels
        self.known[n_clusters] = labels
        return labels

    def to_state(self) -> State:
        """Return the entries of a model file."""
        patches, merges, groups, suggested = self.hierarchy
        if patches.points.shape[1]:
            for count in range(2, min(_MOST_STORED_LEVELS, len(groups)) + 1):
                self._label_patches(count)
        levels = np.array([self.known[count] for count in sorted(self.known)], np.int16).reshape(-1, len(groups))
        own = {"method": self.method, "suggested": suggested, "levels": levels, "sizes": self.sizes}
        return own | {"patches": patches.of_unit.astype(np.int32), "merges": merges, "groups": groups}

    @classmethod
    def from_state(cls, state: State, grid: Grid) -> Self:
        """Check and return the levels in a model file. The first release stored points in place of levels."""
        sizes = read_array(state, "sizes", (None,))
        n = len(sizes)
        if "levels" in state:
            points, weights, levels = np.empty((n, 0)), np.ones(n), read_array(state, "levels", (None, n), n)
        else:
            points, weights = read_array(state, "points", (n, None)), read_array(state, "weights", (n,))
            levels = np.empty((0, n), np.intp)
        of_unit, groups = read_array(state, "patches", (grid.n_units,), n), read_array(state, "groups", (n,), n)
        merges, graph = read_array(state, "merges", (n - 1, 2), n), touching(of_unit, grid.adjacency)
        if graph.shape != (n, n) or connected_components(graph)[0] > 1 or components(n, *merges.T).any():
            raise InputError("its hierarchy does not match its map")
        if weights.min() <= 0 or not all(np.bincount(level).all() for level in levels):
            raise InputError("a part of its hierarchy has no weight")
        hierarchy = Hierarchy(Patches(of_unit, points, weights, graph), merges, groups, int(state["suggested"]))
        return cls(hierarchy, state["method"], sizes, {int(level.max()) + 1: level for level in levels})


def _adjust_borders(labels: np.ndarray, patches: Patches, links: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    """Run k-means for as long as that makes the clusters more compact. With `links`, each stays in one piece."""
    n_clusters, points, weights = labels.max() + 1, patches.points, patches.weights
    best, least = labels, np.inf
    for _ in range(_MOST_ROUNDS):
        centres = centres_of(labels, points, weights, n_clusters)
        inertia = weights @ np.square(points - centres[labels]).sum(1)
        if not inertia < least:
            break
        best, least = labels, inertia
        if links is None:
            labels = PointIndex(centres, Metric()).units(points)[:, 0]
        else:
            labels = _move_borders(labels, patches, centres, *links)
        if not np.bincount(labels, minlength=n_clusters).all():
            break
    return best


def _move_borders(
    labels: np.ndarray, patches: Patches, centres: np.ndarray, patch: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """A patch may join a neighbour's cluster. A piece that this cuts off from its cluster joins one, too."""
    border = labels[patch] != labels[other]
    offered, offers = np.r_[patch[border], patch[border]], labels[np.r_[patch[border], other[border]]]
    labels = _nearest_offered(labels, offered, offers, patches.points, centres)
    same = labels[patch] == labels[other]
    pieces = _pieces(len(labels), patch[same], other[same])
    heaviest_first = np.argsort(-np.bincount(pieces, patches.weights)[pieces], kind="stable")
    kept = pieces[heaviest_first[np.unique(labels[heaviest_first], return_index=True)[1]]]
    labels = np.where(np.isin(pieces, kept), labels, -1)
    while (labels < 0).any():
        reached = (labels[patch] < 0) & (labels[other] >= 0)
        labels = _nearest_offered(labels, patch[reached], labels[other[reached]], patches.points, centres)
    return labels


def _pieces(n_patches: int, patch: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each patch's connected piece. The links are sorted and lead both ways, which spares SciPy three conversions."""
    starts = np.searchsorted(patch, np.arange(n_patches + 1)).astype(np.int32)
    graph = csr_array((np.ones(len(other)), other.astype(np.int32), starts), shape=(n_patches, n_patches))
    return connected_components(graph, connection="strong")[1]


def _nearest_offered(
    labels: np.ndarray, offered: np.ndarray, offers: np.ndarray, points: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """`labels`, with each `offered` patch in the nearest of the clusters that `offers` lists for it."""
    offered, offers = np.divmod(np.unique(offered.astype(np.intp) * len(centres) + offers), len(centres))
    nearest_first = np.argsort(np.square(points[offered] - centres[offers]).sum(1), kind="stable")
    moved, first = np.unique(offered[nearest_first], return_index=True)
    labels = labels.copy()
    labels[moved] = offers[nearest_first[first]]
    return labels
