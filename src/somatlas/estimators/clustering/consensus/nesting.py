"""One hierarchy of a map's units, in which given partitions are levels."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from somatlas.estimators.clustering.hierarchy import Hierarchy
from somatlas.estimators.clustering.patches import MOST_PATCHES, Patches, components, graph_of, joined
from somatlas.estimators.clustering.ward import ward_merges


def nest_units(
    points: np.ndarray,
    weights: np.ndarray,
    adjacency: csr_array,
    leaves: np.ndarray,
    fine_merges: np.ndarray,
    stages: Sequence[np.ndarray],
    coarse_merges: np.ndarray,
) -> Hierarchy:
    """Merge the units, which have `points`, shape (n_units, n_dims), and `weights`. Those without one join a neighbour.

    Ward's rule joins the units of each of the `leaves`, and `fine_merges` join leaves. Then Ward's rule goes on within
    each label of the `stages`, ever coarser partitions of the units, the first of which is the suggested one. Last,
    `coarse_merges` join the labels of the last stage.
    """
    n_occupied = int(np.count_nonzero(weights))
    spread = components(len(points), *ward_merges(points, weights, adjacency, n_occupied).T)
    patches = joined(spread, points, weights, adjacency)
    unit_of_patch = np.flatnonzero(weights)[np.argsort(spread[weights > 0])]

    merges = _merge_within(np.empty((0, 2), np.intp), leaves[unit_of_patch], patches)
    merges = _merge_labels(merges, leaves[unit_of_patch], fine_merges)
    for stage in stages:
        merges = _merge_within(merges, stage[unit_of_patch], patches)
    merges = _merge_labels(merges, stages[-1][unit_of_patch], coarse_merges)
    merges = _merge_within(merges, np.zeros(n_occupied, np.intp), patches)

    suggested = len(np.unique(stages[0][unit_of_patch]))
    n_early = max(n_occupied - MOST_PATCHES, 0)
    kept = components(n_occupied, *merges[:n_early].T)
    patches = joined(kept[spread], points, weights, adjacency)
    return Hierarchy(patches, kept[merges[n_early:]], np.zeros(n_occupied - n_early, np.intp), suggested)


def _merge_within(merges: np.ndarray, labels: np.ndarray, patches: Patches) -> np.ndarray:
    """Return `merges`, followed by those of Ward's rule that join all patches with one label."""
    groups = components(len(labels), *merges.T)
    merged = joined(groups, patches.points, patches.weights, patches.graph)
    some_patch = np.unique(groups, return_index=True)[1]
    labels = labels[some_patch]
    if len(labels) <= 256:
        first, second = np.nonzero(~np.eye(len(labels), dtype=bool))
    else:  # neighbours on the map, and a chain through each label that joins its separate regions
        chain = np.argsort(labels, kind="stable")
        first, second = np.c_[merged.graph.nonzero(), [chain[:-1], chain[1:]], [chain[1:], chain[:-1]]]
    alike = labels[first] == labels[second]
    graph = graph_of(len(labels), first[alike], second[alike])
    return np.r_[merges, some_patch[ward_merges(merged.points, merged.weights, graph)]]


def _merge_labels(merges: np.ndarray, labels: np.ndarray, label_merges: np.ndarray) -> np.ndarray:
    """Return `merges`, followed by one for each pair of labels in `label_merges` if both groups hold a patch.

    The first label of a pair goes on to name both.
    """
    some_patch, added = dict(zip(labels.tolist(), range(len(labels)), strict=True)), []
    for first, second in label_merges.tolist():
        if second in some_patch:
            patch = some_patch.pop(second)
            if first in some_patch:
                added.append((some_patch[first], patch))
            some_patch[first] = patch
    return np.r_[merges, np.array(added, np.intp).reshape(-1, 2)]
