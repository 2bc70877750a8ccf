"""A few labelled prototypes whose nearest-neighbour rule imitates a partition.

They are learned by robust soft learning vector quantization: a row chooses among the prototypes by a softmax of their
squared distances, and L-BFGS maximizes the likelihood that it chooses one of its own cluster. The work is small, and
is left to NumPy, since the map's kernels would have to be compiled once more for its types and sizes.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from somatlas.io.tables.batches import batches

_ITERATIONS, _LLOYD_STEPS = 30, 3
_SHARPNESS = 8.0  # the softmax's inverse temperature, times the rows' mean squared distance to their prototypes


class Prototypes(NamedTuple):
    """Some `points` of shape (n_prototypes, n_features), and the cluster of each."""

    points: np.ndarray
    clusters: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the cluster of each row's nearest point, or -1 for a row without a value."""
        is_missing = np.isnan(rows)
        is_incomplete = is_missing.any(axis=0)
        # One matrix product gives x . p - |p|^2 / 2, both over the features that the row has.
        squares = np.square(self.points).T / 2
        factors = np.vstack([self.points.T, -squares[is_incomplete], -squares[~is_incomplete].sum(axis=0)])
        values = np.c_[np.where(is_missing, 0, rows), ~is_missing[:, is_incomplete], np.ones(len(rows))]
        nearest = np.empty(len(rows), np.intp)
        for batch in batches(len(rows), len(self.points), 4):
            nearest[batch] = (values[batch] @ factors).argmax(axis=1)
        return np.where(is_missing.all(axis=1), -1, self.clusters[nearest])


def learn_prototypes(rows: np.ndarray, clusters: np.ndarray, per_cluster: int) -> Prototypes:
    """Fit up to so many prototypes for each of the `clusters` of shuffled `rows`, shape (n_rows, n_features)."""
    is_known = ~np.isnan(rows)
    values, known = np.where(is_known, rows, 0).astype(np.float32), is_known.astype(np.float32)
    starts, inertia = [], 0.0
    present = np.unique(clusters)
    for cluster in present:
        members = values[clusters == cluster]
        centres = members[:per_cluster]
        for _ in range(_LLOYD_STEPS):
            nearest = Prototypes(centres, np.arange(len(centres))).predict(members)
            is_member = np.unique(nearest)[:, None] == nearest
            centres = is_member @ members / is_member.sum(axis=1, keepdims=True)
        starts.append(centres)
        inertia += np.square(members - is_member.T @ centres).sum()
    start, labels = np.vstack(starts), present.repeat([*map(len, starts)])
    sharpness = np.float32(_SHARPNESS * len(rows) / max(inertia, 1e-3 * len(rows)))
    is_own = (labels[:, None] == clusters).astype(np.float32)

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(start.shape).astype(np.float32)
        scores = (2 * sharpness * points) @ values.T - (sharpness * np.square(points)) @ known.T
        scores -= scores.max(axis=0)
        odds = np.exp(scores.clip(-30))
        own_odds = odds * is_own
        totals, own_totals = odds.sum(axis=0), own_odds.sum(axis=0)
        slopes = odds / totals - own_odds / own_totals
        gradient = 2 * sharpness * (slopes @ values - (slopes @ known) * points)
        return float(np.log(totals / own_totals).mean()), gradient.ravel().astype(np.float64) / len(rows)

    found = minimize(compute_loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    return Prototypes(found.x.reshape(start.shape), labels)
