"""The nearest-neighbour graph of some points, and its hierarchy by the Paris algorithm of Bonald et al. (2018)."""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import allocating_kernel, inlined
from somatlas.estimators.clustering.consensus.neighbors import Neighbors

# A link's weight is exp(-_SHARPNESS * d**2 / (s_i * s_j)), where s is a point's distance to its third or fourth
# neighbour (Zelnik-Manor and Perona's local scaling). So few neighbours count along a curve, and many in many
# dimensions.
_SHARPNESS = 1.3
_LARGEST_EXPONENT = 20.0  # an outlier keeps a link to each of its neighbours
_REFINING_SWEEPS, _SETTLED = 8, 0.9  # a node with this share of its weight inside its cluster stays there


class Graph(NamedTuple):
    """An undirected graph in CSR layout. Each link stands under both of its ends, perhaps more than once."""

    starts: np.ndarray  # (n_nodes + 1,)
    targets: np.ndarray
    weights: np.ndarray
    degrees: np.ndarray  # (n_nodes,): the volume of each node


def make_complete_graph(links: np.ndarray, volumes: np.ndarray) -> Graph:
    """Return the graph with these symmetric `links`, shape (n_nodes, n_nodes)."""
    n_nodes = len(volumes)
    return Graph(
        np.arange(n_nodes + 1) * n_nodes, np.tile(np.arange(n_nodes, dtype=np.int32), n_nodes), links.ravel(), volumes
    )


class Dendrogram(NamedTuple):
    """Merges, strongest first. They join no two components of the graph."""

    merges: np.ndarray  # (n_merges, 2): the lowest node of either group, lowest first
    affinities: np.ndarray  # (n_merges,): the weight between the groups, over what random links would give them
    lesser_shares: np.ndarray  # (n_merges,): the smaller group's share of the graph's volume


def link_points(neighbors: Neighbors, kept: np.ndarray | None = None) -> tuple[Graph, np.ndarray]:
    """Return the graph of the points that the mask `kept` picks, or of all, and each point's node.

    The neighbour lists are only filtered, so a resample needs no search. A point that is left out gets the node of its
    nearest kept neighbour. Each node spreads a weight of 1 over its links, which is then
    multiplied by the densities at both ends: thin noise between two groups hardly joins them.
    """
    kept, scale_rank = (np.ones(len(neighbors.indices), bool), 4) if kept is None else (kept, 3)
    *graph, nodes = _link_points(neighbors.indices, neighbors.distances, neighbors.densities, kept, scale_rank)
    return Graph(*graph), nodes


@allocating_kernel
def _link_points(
    indices: np.ndarray, distances: np.ndarray, densities: np.ndarray, kept: np.ndarray, scale_rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    n_points, k = indices.shape
    nodes, n_nodes = np.zeros(n_points, np.int32), 0
    for point in range(n_points):
        if kept[point]:
            nodes[point] = n_nodes
            n_nodes += 1

    listed, lengths = np.empty((n_nodes, k + 1), np.int32), np.empty((n_nodes, k + 1))
    counts, scales, starts = np.zeros(n_nodes, np.intp), np.empty(n_nodes), np.zeros(n_nodes + 1, np.intp)
    masses = np.empty(n_nodes)
    for point in range(n_points):
        if not kept[point]:
            for other in indices[point]:
                if kept[other]:
                    nodes[point] = nodes[other]
                    break
            continue
        node, count = nodes[point], 0
        for rank in range(k):  # without a branch, which would be mispredicted half of the time
            listed[node, count], lengths[node, count] = nodes[indices[point, rank]], distances[point, rank]
            count += kept[indices[point, rank]]
        counts[node], masses[node] = count, densities[point]
        scales[node] = 1e-12 + (lengths[node, min(count, scale_rank) - 1] if count else distances[point, k - 1])
        starts[node + 1] += count
        for rank in range(count):
            starts[listed[node, rank] + 1] += 1

    for node in range(n_nodes):
        starts[node + 1] += starts[node]
    targets, weights = np.empty(starts[n_nodes], np.int32), np.empty(starts[n_nodes])
    ends, degrees = starts.copy(), np.full(n_nodes, 1e-9)
    for node in range(n_nodes):
        shares, total = lengths[node], 0.0
        for rank in range(counts[node]):
            exponent = _SHARPNESS * shares[rank] ** 2 / (scales[node] * scales[listed[node, rank]])
            shares[rank] = math.exp(-min(exponent, _LARGEST_EXPONENT))
            total += shares[rank]
        for rank in range(counts[node]):
            weight = shares[rank] / total * masses[node] * masses[listed[node, rank]]
            for first, second in ((node, np.intp(listed[node, rank])), (np.intp(listed[node, rank]), node)):
                targets[ends[first]], weights[ends[first]] = second, weight
                degrees[first] += weight
                ends[first] += 1
    return starts, targets, weights, degrees, nodes


def merge_by_paris(graph: Graph, balance: float = 1.0) -> Dendrogram:
    """Merge groups of nodes, always the two with the most link weight for the product of their volumes.

    Cutting the result at an affinity gives clusters at that resolution, in the sense of modularity. A `balance` above 1
    is a power on the volumes, which makes small groups merge sooner.
    """
    merges, affinities, lesser_shares = _merge_by_paris(*graph, balance)
    order = np.argsort(-affinities, kind="stable")
    return Dendrogram(merges[order], affinities[order], lesser_shares[order])


@inlined
def _find_root(parents: np.ndarray, node: np.uintp) -> np.uintp:
    """Union-find with path halving. Unsigned indices spare Numba's checks for negative ones."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@allocating_kernel
def _merge_by_paris(
    starts: np.ndarray, targets: np.ndarray, weights: np.ndarray, degrees: np.ndarray, balance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nearest-neighbour chain algorithm, which finds the merges out of order.

    A group's links lie in the CSR runs of its members, which `following` chains together. Whenever they are read, they
    are packed into the first runs, with one link for each neighbouring group.
    """
    n_nodes, n_merges, total = len(degrees), 0, degrees.sum()
    targets, weights, ends, volumes = targets.copy(), weights.copy(), starts[1:].copy(), degrees / total
    parents, last, following = np.arange(n_nodes).astype(np.uintp), np.arange(n_nodes), np.full(n_nodes, -1)
    factors, ceilings = volumes**-balance, np.full(n_nodes, np.inf)
    sums, touched, chain = np.zeros(n_nodes), np.empty(n_nodes + 1, np.uintp), np.empty(n_nodes, np.intp)
    merges, affinities, lesser_shares = np.empty((n_nodes, 2), np.intp), np.empty(n_nodes), np.empty(n_nodes)
    for seed in range(n_nodes):
        length = 0
        while length or (np.intp(parents[seed]) == seed and ceilings[seed] > 0):
            if not length:
                chain[0], length = seed, 1
            group, count = chain[length - 1], 0
            run = group
            while run >= 0:
                for old_link in range(np.uintp(starts[run]), np.uintp(ends[run])):
                    other = _find_root(parents, np.uintp(targets[old_link]))
                    touched[count] = other
                    count += (sums[other] == 0) & (np.intp(other) != group)
                    sums[other] += weights[old_link]
                run = following[run]
            sums[group] = 0

            previous = chain[length - 2] if length > 1 else -1
            best, strongest = previous, sums[previous] * factors[previous] * (1 + 1e-9) if length > 1 else 0.0
            run, link = group, starts[group]
            for other in touched[:count]:
                while link == starts[run + 1]:
                    ends[run], run = link, following[run]
                    link = starts[run]
                targets[link], weights[link] = other, sums[other]
                link += 1
                if sums[other] * factors[other] > strongest:
                    best, strongest = np.intp(other), sums[other] * factors[other]
                sums[other] = 0
            ends[run], following[run], last[group] = link, -1, run

            if best < 0:  # a whole component
                ceilings[group], length = 0, 0
            elif best != previous:
                chain[length] = best
                length += 1
            else:
                length -= 2
                first, second = min(group, best), max(group, best)
                # Rounding must not rank a merge before those that made its groups.
                ceilings[first] = min(strongest * factors[group] / total, ceilings[first], ceilings[second])
                merges[n_merges, 0], merges[n_merges, 1], affinities[n_merges] = first, second, ceilings[first]
                lesser_shares[n_merges] = min(volumes[first], volumes[second])
                n_merges += 1
                parents[second], following[last[first]], last[first] = first, second, last[second]
                volumes[first] += volumes[second]
                factors[first] = volumes[first] ** -balance
    return merges[:n_merges], affinities[:n_merges], lesser_shares[:n_merges]


@allocating_kernel
def cut_dendrogram(merges: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return each node's group, shape (n_nodes,), after the first `merges` of a `Dendrogram`."""
    parents, labels, n_groups = np.arange(n_nodes), np.empty(n_nodes, np.intp), 0
    for merge in range(len(merges)):
        parents[merges[merge, 1]] = merges[merge, 0]
    for node in range(n_nodes):
        labels[node] = n_groups if parents[node] == node else labels[parents[node]]
        n_groups += parents[node] == node
    return labels


def refine_borders(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Return `labels` after moving single nodes for as long as that lowers the normalized cut. No cluster empties."""
    return _refine_borders(*graph, labels.copy(), int(labels.max()) + 1)


@allocating_kernel
def _refine_borders(
    starts: np.ndarray, targets: np.ndarray, weights: np.ndarray, degrees: np.ndarray, labels: np.ndarray, k: int
) -> np.ndarray:
    volumes, inside, sizes, towards = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    linked = np.empty(k + 1, np.uintp)  # the clusters that the node at hand has links to
    stale = np.zeros(len(labels), np.bool_)  # only a node on a border, or beside one that moved, is looked at
    for node in range(len(labels)):
        own = 0.0
        for link in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            own += weights[link] * (labels[np.uintp(targets[link])] == labels[node])
        volumes[labels[node]] += degrees[node]
        inside[labels[node]] += own
        sizes[labels[node]] += 1
        stale[node] = own < _SETTLED * degrees[node]

    for _ in range(_REFINING_SWEEPS):
        for node in range(len(labels)):
            old, degree = np.uintp(labels[node]), degrees[node]
            if not stale[node] or sizes[old] < 2:
                continue
            links = range(np.uintp(starts[node]), np.uintp(starts[node + 1]))
            own = loop = 0.0  # the weight to the rest of its cluster, and inside the node itself, which moves with it
            n_linked = 0
            for link in links:
                cluster = np.uintp(labels[np.uintp(targets[link])])
                if cluster != old:
                    linked[n_linked] = cluster
                    n_linked += towards[cluster] == 0
                    towards[cluster] += weights[link] + 1e-300
                elif targets[link] == node:
                    loop += weights[link]
                else:
                    own += weights[link]

            new, joining = old, 0.0
            most = 1e-12 + inside[old] / volumes[old] - (inside[old] - 2 * own - loop) / (volumes[old] - degree)
            for cluster in linked[:n_linked]:
                gain = (inside[cluster] + 2 * towards[cluster] + loop) / (volumes[cluster] + degree)
                if gain - inside[cluster] / volumes[cluster] > most:
                    new, joining, most = cluster, towards[cluster], gain - inside[cluster] / volumes[cluster]
                towards[cluster] = 0
            if new != old:
                for cluster, sign, weight in ((old, -1, own), (new, 1, joining)):
                    inside[cluster] += sign * (2 * weight + loop)
                    volumes[cluster] += sign * degree
                    sizes[cluster] += sign
                for link in links:
                    stale[np.uintp(targets[link])] = True
            labels[node], stale[node] = new, False
    return labels
