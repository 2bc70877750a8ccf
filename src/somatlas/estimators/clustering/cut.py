"""A given number of clusters, from a hierarchy of a map's patches."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from somatlas._core.search.dispatch import Search, read_only
from somatlas.estimators.clustering.hierarchy import Hierarchy
from somatlas.estimators.clustering.patches import Patches, centres_of, cut

_MOST_ROUNDS = 100


def patch_labels(hierarchy: Hierarchy, method: str, n_clusters: int) -> np.ndarray:
    """Each patch's cluster."""
    patches, groups = hierarchy.patches, hierarchy.groups
    labels = cut(hierarchy.merges, len(groups), n_clusters)
    if method == "ward":
        unit, other = patches.graph.nonzero()
        # The border of a distinct group is a gap in the data, which halfway between two centres need not be.
        movable = (groups[unit] == groups[other]) | (labels[unit] == labels[other])
        return _refine(labels, patches, (unit[movable], other[movable]))
    return _refine(labels, patches, None) if method == "kmeans" else labels


def largest_first(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The same clusters, numbered by falling weight."""
    return np.argsort(np.argsort(-np.bincount(labels, weights), kind="stable"))[labels]


def _refine(labels: np.ndarray, patches: Patches, links: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    """Run k-means for as long as that makes the clusters more compact. With `links`, each stays in one piece."""
    n_clusters, points, weights = labels.max() + 1, read_only(patches.points, np.dtype(float)), patches.weights
    best, least = labels, np.inf
    for _ in range(_MOST_ROUNDS):
        centres = centres_of(labels, points, weights, n_clusters)
        error = weights @ np.square(points - centres[labels]).sum(1)
        if not error < least:
            break
        best, least = labels, error
        if links is None:
            labels = Search(centres, (1, n_clusters), None, 1).units(points)[:, 0]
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
