"""A value for every unit of a map, from the rows that it wins or, failing those, from its neighbours."""

import numpy as np
from scipy.sparse import csr_array

from somatlas.estimators.clustering.ward import ward_merges

_SWEEPS = 8


def compute_unit_values(
    totals: np.ndarray, weights: np.ndarray, points: np.ndarray, graph: csr_array, borrowed: float = 0.0
) -> np.ndarray:
    """Return each unit's mean, given its rows' `totals`, (n_units, n_values), and `weights`, some of them positive.

    An empty unit starts with the mean of the occupied unit near it whose point is nearest, and then moves towards the
    mean of its neighbours on `graph`. For an occupied unit, that mean counts as rows of the weight `borrowed`.
    """
    occupied, empty = ward_merges(points, weights, graph, len(weights)).T
    source = np.arange(len(weights))
    source[empty] = occupied
    means = totals[source] / weights[source, None]
    neighbor_share = np.divide(borrowed, weights + borrowed, out=np.ones(len(weights)), where=weights > 0)[:, None]
    values, n_neighbors = means, np.diff(graph.indptr)[:, None]
    for _ in range(_SWEEPS if n_neighbors.all() else 0):
        values = (1 - neighbor_share) * means + neighbor_share * (graph @ values / n_neighbors)
    return values
