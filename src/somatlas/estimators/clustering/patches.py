"""A map in at most a few thousand connected patches, which is what clustering works on.

On most maps a patch is one occupied unit and the empty ones around it. It is represented by the mean of its rows,
not by a prototype, which the neighbourhood has blurred.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array
from scipy.sparse.csgraph import connected_components

from somatlas.estimators.clustering.ward import ward_merges

MOST_PATCHES = 2048


class Patches(NamedTuple):
    of_unit: np.ndarray  # each unit's patch
    points: np.ndarray  # (patches, features): Euclidean distance between them is the map's own, up to a factor
    weights: np.ndarray  # all positive
    graph: csr_array  # which patches touch on the map


def patches_of(points: np.ndarray, weights: np.ndarray, graph: csr_array) -> Patches:
    """The patches of the units that have these `points` and `weights` and this adjacency."""
    count = min(MOST_PATCHES, int(np.count_nonzero(weights)))
    return joined(components(len(points), *ward_merges(points, weights, graph, count).T), points, weights, graph)


def joined(labels: np.ndarray, points: np.ndarray, weights: np.ndarray, graph: csr_array) -> Patches:
    """The nodes of `graph` that share a label, as one patch."""
    centres = centres_of(labels, points, weights, labels.max() + 1)
    return Patches(labels, centres, np.bincount(labels, weights), touching(labels, graph))


def touching(labels: np.ndarray, graph: csr_array) -> csr_array:
    """Which labels have neighbouring nodes in `graph`."""
    first, second = np.repeat(labels, np.diff(graph.indptr)), labels[graph.indices]
    border = first != second
    return graph_of(labels.max() + 1, first[border], second[border])


def cut(merges: np.ndarray, n_nodes: int, n_groups: int) -> np.ndarray:
    """Each node's group after as many of the `merges` as leave `n_groups`, or after all if they are too few."""
    return components(n_nodes, *merges[: n_nodes - n_groups].T)


def centres_of(labels: np.ndarray, points: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
    shares = weights / np.bincount(labels, weights, n_groups)[labels]
    return csc_array((shares, labels, np.arange(len(labels) + 1)), shape=(n_groups, len(labels))) @ points


def graph_of(n_nodes: int, first: np.ndarray, second: np.ndarray) -> csr_array:
    return coo_array((np.ones(len(first), bool), (first, second)), shape=(n_nodes, n_nodes)).tocsr()


def components(n_nodes: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each node's connected component, when each of `first` is linked to its own one of `second`."""
    return connected_components(graph_of(n_nodes, first, second), directed=False)[1].astype(np.intp)
