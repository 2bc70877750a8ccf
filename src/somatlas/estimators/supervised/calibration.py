"""A value for every unit of a map, from the rows that it wins or, failing those, from its neighbours."""

import numpy as np
from scipy.sparse import csr_array

from somatlas.estimators.clustering.ward import ward_merges

_SWEEPS = 8


def unit_values(
    totals: np.ndarray, weights: np.ndarray, points: np.ndarray, graph: csr_array, borrowed: float = 0.0
) -> np.ndarray:
    """Each unit's mean, given its rows' (units, values) `totals` and their `weights`, of which some are positive.

    An empty unit starts with the mean of the occupied unit near it whose point is nearest, and then moves towards the
    mean of its neighbours on `graph`. For an occupied unit, that mean counts as rows of the weight `borrowed`.
    """
    source, (occupied, empty) = np.arange(len(weights)), ward_merges(points, weights, graph, len(weights)).T
    source[empty] = occupied
    own = totals[source] / weights[source, None]
    pull = np.divide(borrowed, weights + borrowed, out=np.ones(len(weights)), where=weights > 0)[:, None]
    values, n_neighbors = own, np.diff(graph.indptr)[:, None]
    for _ in range(_SWEEPS if n_neighbors.all() else 0):
        values = (1 - pull) * own + pull * (graph @ values / n_neighbors)
    return values
