"""Units that stand for clusters, and the classes that those stand for."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

_STARTS, _MOST_STEPS = 3, 100


def centre_units(points: np.ndarray, hits: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` different units, in rising order: those matched to the centroids of k-means, weighted by `hits`."""
    points = points - points.mean(0)
    points = points / (np.abs(points).max() or 1)
    (occupied,) = np.nonzero(hits)
    own, weights = points[occupied], hits[occupied] / hits.max()
    rng = np.random.default_rng(seed)
    tries = [_k_means(own, weights, count, rng) for _ in range(_STARTS)]
    centroids = min(tries, key=lambda found: weights @ cdist(own, found, "sqeuclidean").min(1))
    # With fewer different rows than clusters, the spare centres lie next to the others.
    centroids = centroids[np.arange(count) % len(centroids)]
    return np.sort(linear_sum_assignment(cdist(centroids, points, "sqeuclidean"))[1])


def _k_means(points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's steps from greedy k-means++ seeds. It is for a few hundred points, where a search's set-up would tell."""
    seeds: list[int] = []
    nearest = np.full(len(points), 4.0 * points.shape[1])  # no two points are farther apart
    while len(seeds) < count and (odds := (weights * nearest).cumsum())[-1] > 0:
        tried = odds.searchsorted(rng.random(2 + int(math.log(count))) * odds[-1], side="right")
        squares = np.minimum(nearest, cdist(points[tried], points, "sqeuclidean"))
        best = (squares @ weights).argmin()
        seeds.append(tried[best])
        nearest = squares[best]
    centroids, labels = points[seeds], np.empty(0)
    for _ in range(_MOST_STEPS):
        before, labels = labels, (np.square(centroids).sum(1) - 2 * points @ centroids.T).argmin(1)
        if np.array_equal(before, labels):
            break
        members = (labels == np.arange(len(seeds))[:, None]) * weights
        sizes = members.sum(1, keepdims=True)
        np.divide(members @ points, sizes, out=centroids, where=sizes > 0)
    return centroids


def matched_classes(table: np.ndarray) -> np.ndarray:
    """Each cluster's class, given the (classes, clusters) `table` of their rows.

    They are matched one to one for the most agreement. Clusters that are left over take their commonest class.
    """
    matched = table.argmax(0)
    classes, clusters = linear_sum_assignment(table, maximize=True)
    matched[clusters] = classes
    return matched
