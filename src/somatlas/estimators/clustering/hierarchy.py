"""The order in which a map's patches merge, under each method, and the number of clusters that it suggests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist

from somatlas.estimators.base import BaseMap, Matches
from somatlas.estimators.checks import MatrixLike
from somatlas.estimators.clustering import small_clusters
from somatlas.estimators.clustering.patches import Patches, cut, graph_of, joined, patches_of
from somatlas.estimators.clustering.ward import ward_merges

MOST_AUTOMATIC_CLUSTERS = 20
_COST_OF_FEW = 1.5
_MOST_JUDGED_PATCHES = 600
_ELBOW = 4  # a split that gains this many times as much as any later one ends the real clusters
_TELLING_SPLITS = 8  # later ones are so fine that gaps between patches can pass for gaps between rows
_BETWEEN, _BRIDGED_LENGTH = 1.3, 0.6  # a row is between two units if its distances are within the first factor
_NEGLIGIBLE = 1e-100  # a factor on a weight that leaves a patch a place in the hierarchy and no say in it


class Hierarchy(NamedTuple):
    patches: Patches
    merges: np.ndarray  # (patches - 1, 2): for each merge in order, a patch of either group
    groups: np.ndarray  # for each patch the number, from 1, of its small and distinct group, or 0
    suggested: int  # a number of clusters


def build_hierarchy(
    method: str,
    som: BaseMap,
    X: MatrixLike,
    weights: np.ndarray | None,
    matches: Matches | None = None,
    embedded: Sequence[Any] = (),
) -> Hierarchy:
    """Return the hierarchy of the means of a fitted map's units, by "ward", "kmeans", "average" or "single".

    If they are at hand, the rows' `matches` and the last two results of `som._unit_means` save passes over `X`.
    """
    matches = matches or som._match(X, 2 if method == "single" else 1)
    units, n_units, adjacency = matches.units[:, 0], som.grid_.n_units, som.grid_.adjacency
    points, scatter = embedded or som._unit_means(X, weights, units)[1:]
    weights = (units >= 0) * (1.0 if weights is None else weights)
    if method in ("average", "single"):
        hits, bridging = np.bincount(units + 1, weights, n_units + 1)[1:], (weights > 0) & (method == "single")
        bridged = bridged_units(matches.distances[bridging], matches.units[bridging], hits > 0)
        return linkage_hierarchy(patches_of(points, hits, adjacency), method, scatter, bridged)
    distances = np.where(units >= 0, matches.distances[:, 0], 0)
    trusted = weights * small_clusters.trust(units, distances, weights)
    if (trusted != weights).any():
        _, points, scatter = som._unit_means(X, trusted, units)
    patches = patches_of(points, np.bincount(units + 1, trusted, n_units + 1)[1:], adjacency)
    return ward_hierarchy(
        patches, small_clusters.rows_in_brief(patches, points, units, distances, weights, trusted, scatter)
    )


def ward_hierarchy(patches: Patches, rows: small_clusters.PatchRows) -> Hierarchy:
    """Ward's rule among neighbours, but outliers join first, and distinct groups only once the rest is clear-cut."""
    n_patches = len(patches.weights)
    merges = ward_merges(patches.points, patches.weights, patches.graph)
    if (strays := small_clusters.strays(merges, rows, MOST_AUTOMATIC_CLUSTERS)).any():
        patches = patches._replace(weights=patches.weights * np.where(strays, _NEGLIGIBLE, 1))
        merges = ward_merges(patches.points, patches.weights, patches.graph)
    groups = small_clusters.distinct_groups(merges, patches, rows)
    n_groups = int(groups.max())
    if not n_groups:
        return Hierarchy(patches, merges, groups, _large_clusters(merges, patches, rows, groups)[0])

    first, second = patches.graph.nonzero()
    inside = groups[first] == groups[second]
    merges = ward_merges(patches.points, patches.weights, graph_of(n_patches, first[inside], second[inside]))
    merges = merges[np.argsort(groups[merges[:, 0]] == 0, kind="stable")]
    n_large, divided = _large_clusters(merges, patches, rows, groups)
    if not any(divided[:_TELLING_SPLITS]) and 2 * sum(divided) < len(divided):  # the rest is one cloud
        n_large = 1
    n_clear = 1 + [*divided[: n_large - 1], False].index(False)

    merges = merges[: n_patches - n_clear - n_groups]
    top = joined(cut(merges, n_patches, 1), patches.points, patches.weights, patches.graph)
    some_patch = np.unique(top.of_unit, return_index=True)[1]
    merges = np.r_[merges, some_patch[ward_merges(top.points, top.weights, top.graph)]]
    return Hierarchy(patches, merges, groups, min(n_groups + n_large, MOST_AUTOMATIC_CLUSTERS))


def bridged_units(distances: np.ndarray, units: np.ndarray, occupied: np.ndarray) -> np.ndarray:
    """The pairs of occupied units, shape (n, 2), that a row lies between, given the rows' two nearest."""
    return units[occupied[units].all(1) & (distances[:, -1] / _BETWEEN < distances[:, 0])][:, [0, -1]]


def linkage_hierarchy(patches: Patches, method: str, scatter: float, bridged: np.ndarray) -> Hierarchy:
    """Average or single linkage of the patches' points, whatever their weights and their places on the map.

    Means lie far apart where rows are sparse, as on a wide shell, although the rows leave no gap. So the link between
    two units that are `bridged` by a row is shortened.
    """
    points, n_patches = patches.points, len(patches.points)
    groups = np.zeros(n_patches, np.intp)
    if n_patches == 1:
        return Hierarchy(patches, np.empty((0, 2), np.intp), groups, 1)
    # Row by row, so that Ctrl-C is answered on wide data.
    links = np.concatenate([cdist(points[[i]], points[i + 1 :])[0] for i in range(n_patches - 1)])
    first, second = np.sort(patches.of_unit[bridged], axis=1).T
    places = first * n_patches - first * (first + 1) // 2 + second - first - 1
    links[places[first < second]] *= _BRIDGED_LENGTH
    tree = linkage(links, method)
    some_patch, children = list(range(n_patches)), tree[:, :2].astype(np.intp)
    for child in children[:, 0]:
        some_patch.append(some_patch[child])
    merges = np.array(some_patch)[children]
    if method == "average" or n_patches == 2:
        return Hierarchy(patches, merges, groups, _best_count(merges, points, patches.weights, scatter))
    # Silhouettes favour round clusters, and single linkage is for the others: cut where its links lengthen most.
    lengths = np.maximum(tree[::-1, 2][:MOST_AUTOMATIC_CLUSTERS], max(scatter, 1e-300))
    return Hierarchy(patches, merges, groups, 2 + int(np.argmax(lengths[:-1] / lengths[1:])))


def _large_clusters(
    merges: np.ndarray, patches: Patches, rows: small_clusters.PatchRows, groups: np.ndarray
) -> tuple[int, list[bool]]:
    """The number of clusters outside the distinct `groups`, and for the first splits whether rows thin out there."""
    count = _best_count(merges, patches.points, patches.weights * (groups == 0), rows.scatter, groups.max())
    n_merges = min(MOST_AUTOMATIC_CLUSTERS, int((groups[merges[:, 0]] == 0).sum()))
    order, bounds = small_clusters.late_groups(merges, len(groups), n_merges)
    splits = [
        small_clusters.judge_split(order[start:middle], order[middle:stop], patches, rows)
        for start, middle, stop in bounds
    ]
    costs, divided = [cost for cost, _ in splits], [thin for _, thin in splits]
    # Silhouettes lump clusters that lie in groups themselves. A clear split that gains far more than the next is kept.
    for split in range(count - 1, len(splits) - 1):
        if all(divided[count - 1 : split + 1]) and costs[split] > _ELBOW * max(costs[split + 1 :]):
            count = split + 2
    return count, divided


def _best_count(merges: np.ndarray, points: np.ndarray, weights: np.ndarray, scatter: float, n_apart: int = 0) -> int:
    """The number of clusters with the best mean silhouette, not counting `n_apart` weightless ones that never merge."""
    (judged,) = np.nonzero(weights)
    n_nodes, most = len(weights), min(MOST_AUTOMATIC_CLUSTERS, len(judged))
    if most <= 2:
        return most
    shares = weights[judged]
    if len(judged) > _MOST_JUDGED_PATCHES:  # an even sample by weight
        places = (np.arange(_MOST_JUDGED_PATCHES) + 0.5) * (weights.sum() / _MOST_JUDGED_PATCHES)
        judged, shares = np.unique(np.searchsorted(weights.cumsum(), places), return_counts=True)
    distances = np.sqrt(cdist(points[judged], points[judged], "sqeuclidean") + scatter**2)

    finest, scores = cut(merges, n_nodes, most + n_apart), {most: -1.0}
    labels = finest[judged]
    for count, (first, second) in zip(range(most, 1, -1), merges[n_nodes - most - n_apart :], strict=False):
        scores[count] = measure_silhouette(distances, np.unique(labels, return_inverse=True)[1], shares)
        finest = np.where(finest == finest[second], finest[first], finest)
        labels = finest[judged]
    # With few patches to a cluster, chance alone makes them look compact.
    cost = _COST_OF_FEW / np.count_nonzero(weights)
    return min(sorted(scores), key=lambda count: (1 - scores[count]) * (1 + cost * count))


def measure_silhouette(distances: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    if labels.max() == 0:
        return 0.0
    members = np.eye(labels.max() + 1)[labels] * weights[:, None]
    to_clusters, own = distances @ (members / members.sum(0)), (np.arange(len(labels)), labels)
    within = to_clusters[own]
    to_clusters[own] = np.inf
    between = to_clusters.min(1)
    return float(np.average((between - within) / np.maximum(np.maximum(between, within), 1e-300), weights=weights))
