"""Clusters of a map's units.

Units are represented by the means of their rows, not by their prototypes, which the neighbourhood has blurred. An
empty unit has weight 0 and its prototype for a mean.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from somatlas.grid import Grid

MOST_AUTOMATIC_CLUSTERS = 20
_MOST_JUDGED_UNITS = 600
_MOST_ROUNDS = 30


def cut(merges: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each unit's cluster once all but the last ``n_clusters - 1`` merges are made."""
    return _components(len(merges) + 1, *merges[: len(merges) + 1 - n_clusters].T)


def best_count(merges: np.ndarray, means: np.ndarray, weights: np.ndarray, scatter: float) -> int:
    """The number of clusters with the best mean silhouette. `scatter` is how far rows lie from their units."""
    (judged,) = np.nonzero(weights)
    most = min(MOST_AUTOMATIC_CLUSTERS, len(judged))
    if most <= 2:
        return most
    shares = weights[judged]
    if len(judged) > _MOST_JUDGED_UNITS:  # an even sample by weight
        places = (np.arange(_MOST_JUDGED_UNITS) + 0.5) * (weights.sum() / _MOST_JUDGED_UNITS)
        judged, shares = np.unique(np.searchsorted(weights.cumsum(), places), return_counts=True)
    distances = np.sqrt(cdist(means[judged], means[judged], "sqeuclidean") + scatter**2)

    finest = cut(merges, most)
    labels, scores = finest[judged], {}
    for count, (first, second) in zip(range(most, 1, -1), finest[merges[1 - most :]], strict=True):
        scores[count] = _silhouette(distances, np.unique(labels, return_inverse=True)[1], shares)
        labels = np.where(labels == second, first, labels)
    return max(sorted(scores), key=scores.__getitem__)


def refine(labels: np.ndarray, means: np.ndarray, weights: np.ndarray, grid: Grid) -> np.ndarray:
    """Move the borders by k-means, keeping each cluster in one piece, as long as that makes them more compact."""
    n_clusters, (unit, other) = labels.max() + 1, grid.adjacency.nonzero()
    best, least = labels, np.inf
    for _ in range(_MOST_ROUNDS):
        centres = centres_of(labels, means, weights, n_clusters)
        error = weights @ np.square(means - centres[labels]).sum(1)
        if not error < least:
            break
        best, least = labels, error

        # A unit may join a neighbour's cluster. A piece that this cuts off from its cluster joins one, too.
        labels = _nearest_offered(
            labels, np.r_[: len(labels), unit], labels[np.r_[: len(labels), other]], means, centres
        )
        same = labels[unit] == labels[other]
        pieces = _components(len(labels), unit[same], other[same])
        heaviest_first = np.argsort(-np.bincount(pieces, weights)[pieces], kind="stable")
        kept = pieces[heaviest_first[np.unique(labels[heaviest_first], return_index=True)[1]]]
        labels = np.where(np.isin(pieces, kept), labels, -1)
        while (labels < 0).any():
            offered = (labels[unit] < 0) & (labels[other] >= 0)
            labels = _nearest_offered(labels, unit[offered], labels[other[offered]], means, centres)
        if not np.bincount(labels, weights, n_clusters).all():
            break
    return best


def largest_first(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The same clusters, numbered by falling weight."""
    return np.argsort(np.argsort(-np.bincount(labels, weights), kind="stable"))[labels]


def centres_of(labels: np.ndarray, means: np.ndarray, weights: np.ndarray, n_clusters: int) -> np.ndarray:
    members = coo_array((weights, (labels, np.arange(len(labels)))), shape=(n_clusters, len(labels)))
    return members @ means / np.bincount(labels, weights, n_clusters)[:, None]


def _components(n_units: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(n_units, n_units))
    return connected_components(links, directed=False)[1].astype(np.intp)


def _nearest_offered(
    labels: np.ndarray, units: np.ndarray, offers: np.ndarray, means: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """`labels`, with each of `units` in the nearest of the clusters that `offers` lists for it."""
    units, offers = np.divmod(np.unique(units.astype(np.intp) * len(centres) + offers), len(centres))
    nearest_first = np.argsort(np.square(means[units] - centres[offers]).sum(1), kind="stable")
    moved, first = np.unique(units[nearest_first], return_index=True)
    labels = labels.copy()
    labels[moved] = offers[nearest_first[first]]
    return labels


def _silhouette(distances: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    if labels.max() == 0:
        return 0.0
    members = np.eye(labels.max() + 1)[labels] * weights[:, None]
    to_clusters, own = distances @ (members / members.sum(0)), (np.arange(len(labels)), labels)
    within = to_clusters[own]
    to_clusters[own] = np.inf
    between = to_clusters.min(1)
    return float(np.average((between - within) / np.maximum(np.maximum(between, within), 1e-300), weights=weights))
