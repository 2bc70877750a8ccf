"""Ward's hierarchy among the neighbouring nodes of a graph."""

import heapq
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.simd.jit import allocating_kernel, inner

_BRIEF_VALUES = 2**18  # means of at most this many values are merged in a fraction of a second


def ward_merges(means: np.ndarray, weights: np.ndarray, graph: csr_array, n_groups: int = 1) -> np.ndarray:
    """Join neighbouring groups of nodes, always the two that add least to the weighted sum of squares.

    Nodes without weight come first: each joins the neighbouring group whose mean is nearest. The others are joined
    until `n_groups` remain or none are neighbours. Returns, for each merge in order, the two nodes that name the
    groups; the first goes on to name both.
    """
    stop = np.zeros(1, bool)
    starts, targets = graph.indptr.astype(np.intp), graph.indices.astype(np.intp)
    means, weights = np.array(means, np.float64, order="C"), np.array(weights, np.float64)
    run = partial(_ward, means, weights, starts, targets, n_groups, stop)
    if means.size <= _BRIEF_VALUES:
        return run()
    with ThreadPoolExecutor(1) as pool:  # this thread only waits, and wakes often enough to answer Ctrl-C
        try:
            job = pool.submit(run)
            while not job.done():
                wait([job], 0.1)
            return job.result()
        finally:
            stop[0] = True


@inner
def _square(means: np.ndarray, first: int, second: int) -> float:
    square = 0.0
    for feature in range(means.shape[1]):
        square += (means[first, feature] - means[second, feature]) ** 2
    return square


@allocating_kernel
def _ward(
    means: np.ndarray, weights: np.ndarray, starts: np.ndarray, targets: np.ndarray, n_groups: int, stop: np.ndarray
) -> np.ndarray:
    n_nodes, n_merges = len(means), 0
    merges = np.empty((n_nodes - 1, 2), np.intp)
    parent, changed, listed = np.arange(n_nodes), np.zeros(n_nodes, np.intp), np.full(n_nodes, -1)
    # Each group's links to its neighbours form a chain. Its head is a blank, numbered after all the links.
    heads = np.arange(len(targets), len(targets) + n_nodes)
    following, last = np.arange(1, len(targets) + n_nodes + 1), heads.copy()
    for node in range(n_nodes):
        if starts[node] < starts[node + 1]:
            following[heads[node]], last[node] = starts[node], starts[node + 1] - 1
        following[last[node]] = -1

    # Groups spread over the weightless nodes. That moves no mean, so only the newest node's neighbours need an offer.
    heap = [(-1.0, node, node, 0) for node in range(n_nodes) if weights[node] > 0]
    best_offer = np.full(n_nodes, np.inf)
    while heap and not stop[0]:
        _, group, other, _ = heapq.heappop(heap)
        if parent[other] != other:
            continue
        if other != group:
            merges[n_merges, 0], merges[n_merges, 1], parent[other] = group, other, group
            following[last[group]], last[group] = following[heads[other]], last[other]
            n_merges += 1
        for node in targets[starts[other] : starts[other + 1]]:
            if weights[node] == 0 and parent[node] == node:
                square = _square(means, group, node)
                if square < best_offer[node]:
                    best_offer[node] = square
                    heapq.heappush(heap, (square, group, node, 0))

    # The heap holds each group's cheapest merge as it was when the group last looked, which it does on any change to
    # itself, and again if the neighbour that it chose has changed by the time that its turn comes.
    looked = 0
    while n_nodes - n_merges > n_groups and not stop[0]:
        if looked < n_nodes:
            group = looked
            if weights[group] == 0:
                looked += 1
                continue
        elif not heap:
            break
        else:
            _, group, other, offered = heapq.heappop(heap)
            if offered < changed[group]:
                continue
            if offered >= changed[other]:
                merges[n_merges, 0], merges[n_merges, 1], parent[other] = group, other, group
                following[last[group]], last[group] = following[heads[other]], last[other]
                n_merges += 1
                share = weights[other] / (weights[group] + weights[other])
                for feature in range(means.shape[1]):
                    means[group, feature] += share * (means[other, feature] - means[group, feature])
                weights[group] += weights[other]
                changed[other] = changed[group] = looked

        # Look at each neighbour, and drop the links that no longer lead to a new one.
        previous, listed[group], least, cheapest = heads[group], looked, np.inf, -1
        while following[previous] >= 0:
            link = following[previous]
            other = targets[link]
            while parent[other] != other:
                parent[other] = parent[parent[other]]
                other = parent[other]
            if listed[other] == looked:
                following[previous] = following[link]
                continue
            listed[other], previous = looked, link
            cost = weights[other] * (weights[group] / (weights[group] + weights[other])) * _square(means, group, other)
            if cheapest < 0 or cost < least:
                least, cheapest = cost, other
        last[group] = previous
        if cheapest >= 0:
            heapq.heappush(heap, (least, group, cheapest, looked))
        looked += 1
    return merges[:n_merges]
