"""Ward's hierarchy among neighbouring units."""

import heapq

import numpy as np

from somatlas._kernels.jit import allocating_kernel


def ward_merges(means: np.ndarray, weights: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Join neighbouring groups of units, always the two that add least to the weighted sum of squares.

    Units without weight come first: each joins the neighbouring group whose mean is nearest. Returns, for each of the
    n - 1 merges in order, a unit of either group.
    """
    return _ward(np.array(means, np.float64), np.array(weights, np.float64), neighbors)


@allocating_kernel
def _ward(means: np.ndarray, weights: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    n_units, n_sides = neighbors.shape
    merges = np.empty((n_units - 1, 2), np.intp)
    parent, changed, listed = np.arange(n_units), np.zeros(n_units, np.intp), np.full(n_units, -1)
    # Each group's links to its neighbours form a chain, which begins with those of the unit that names it.
    target, following = neighbors.copy().reshape(-1), np.arange(1, n_units * n_sides + 1)
    following[n_sides - 1 :: n_sides] = -1
    last = np.arange(n_sides - 1, n_units * n_sides, n_sides)
    heap = [(np.inf, 0, 0, -1)]

    for step in range(1, 2 * n_units):
        group = step - 1
        if step > n_units:
            _, group, other, offered = heapq.heappop(heap)
            while offered < max(changed[group], changed[other]):
                _, group, other, offered = heapq.heappop(heap)
            merges[step - n_units - 1, 0], merges[step - n_units - 1, 1] = group, other
            share = weights[other] / (weights[group] + weights[other])
            for feature in range(means.shape[1]):
                means[group, feature] += share * (means[other, feature] - means[group, feature])
            weights[group] += weights[other]
            parent[other], changed[other], changed[group] = group, 2 * n_units, step
            following[last[group]], last[group] = other * n_sides, last[other]
        if weights[group] == 0:
            continue

        # Offer the group to each of its neighbours, and drop the links that no longer lead to a new one.
        link = previous = group * n_sides
        listed[group] = step
        while link >= 0:
            other = target[link] if target[link] >= 0 else group
            while parent[other] != other:
                parent[other] = parent[parent[other]]
                other = parent[other]
            if listed[other] != step:
                listed[other], previous, square = step, link, 0.0
                for feature in range(means.shape[1]):
                    square += (means[group, feature] - means[other, feature]) ** 2
                reduced = weights[other] * (weights[group] / (weights[group] + weights[other]))
                heapq.heappush(
                    heap, (reduced * square if weights[other] else -1 / (1e-300 + square), group, other, step)
                )
            elif link != previous:
                following[previous] = following[link]
            link = following[link]
        last[group] = previous
    return merges
