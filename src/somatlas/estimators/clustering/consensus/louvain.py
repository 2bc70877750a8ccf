"""Communities of a graph by the Louvain method (Blondel et al., 2008), with a refinement on each level."""

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.simd.jit import allocating_kernel

_MOST_SWEEPS = 12


def find_communities(links: csr_array, resolution: float) -> np.ndarray:
    """Return each node's community in a graph with symmetric `links`, whose nodes are in a random order.

    It maximizes the modularity, whose penalty on large communities is multiplied by the `resolution`.
    """
    starts, targets = (array.astype(np.int32, copy=False) for array in (links.indptr, links.indices))
    weights, degrees = links.data.astype(np.float32, copy=False), links.sum(axis=1, dtype=np.float64)
    penalty = resolution / (degrees.sum() or 1)

    def improve(labels: np.ndarray) -> np.ndarray:
        return np.unique(_move_nodes(starts, targets, weights, degrees, penalty, labels), return_inverse=True)[1]

    labels = improve(np.arange(len(degrees)))
    if labels.max() + 1 == len(labels):
        return labels
    groups = csr_array((np.ones(len(labels), np.float32), labels, np.arange(len(labels) + 1)))
    return improve(find_communities(groups.T.tocsr() @ (links @ groups), resolution)[labels])


@allocating_kernel
def _move_nodes(
    starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    penalty: float,
    labels: np.ndarray,
) -> np.ndarray:
    """Move each node to the neighbouring community that gains most. Only a neighbour's move makes it look again."""
    n_nodes = len(labels)
    volumes, towards, is_stale = np.zeros(n_nodes), np.zeros(n_nodes), np.ones(n_nodes, np.bool_)
    for node in range(n_nodes):
        volumes[labels[node]] += degrees[node]
    for _ in range(_MOST_SWEEPS):
        for node in range(n_nodes):
            if not is_stale[node]:
                continue
            old, links, rate = labels[node], range(starts[node], starts[node + 1]), penalty * degrees[node]
            volumes[old] -= degrees[node]
            for link in links:
                if targets[link] != node:
                    towards[labels[targets[link]]] += weights[link]
            new, most = old, towards[old] - rate * volumes[old] + 1e-9
            for link in links:
                other = labels[targets[link]]
                if towards[other] - rate * volumes[other] > most:
                    new, most = other, towards[other] - rate * volumes[other]
            for link in links:
                towards[labels[targets[link]]] = 0
                is_stale[targets[link]] |= new != old and labels[targets[link]] != new
            volumes[new] += degrees[node]
            labels[node], is_stale[node] = new, False
    return labels
