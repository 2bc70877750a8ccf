"""A few labelled prototypes whose nearest-neighbour rule imitates a partition.

They are learned by robust soft learning vector quantization: a row chooses among the prototypes by a softmax of their
squared distances, and L-BFGS maximizes the likelihood that it chooses one of its own cluster.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from somatlas._core.data.kmeans import kmeans
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric

_ITERATIONS = 40
_SHARPNESS = 8.0  # the softmax's inverse temperature, times the rows' mean squared distance to their prototypes


class Prototypes(NamedTuple):
    """Some `points` of shape (n_prototypes, n_features), and the cluster of each."""

    points: np.ndarray
    clusters: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the cluster of each row's nearest point, or -1 for a row without a value."""
        nearest = PointIndex(self.points, Metric()).units(rows)[:, 0]
        return np.append(self.clusters, -1)[nearest]


def learn_prototypes(rows: np.ndarray, clusters: np.ndarray, per_cluster: int) -> Prototypes:
    """Fit up to so many prototypes for each of the `clusters` of `rows`, shape (n_rows, n_features), with NaN."""
    is_known = ~np.isnan(rows)
    values, known = np.where(is_known, rows, 0).astype(np.float32), is_known.astype(np.float32)
    starts, inertia, rng = [], 0.0, np.random.default_rng(0)
    for cluster in (present := np.unique(clusters)):
        members = values[clusters == cluster]
        result = kmeans(members, min(per_cluster, len(members)), None, rng, max_iter=10)
        starts.append(result.centres)
        inertia += result.inertia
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

    with threadpool_limits(1):  # so that no sum depends on the number of threads
        found = minimize(compute_loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    return Prototypes(found.x.reshape(start.shape), labels)
