"""A map on which each cluster is one region.

A map follows the directions in which the rows vary most. Clusters that differ in others, such as routes among the
flights of a whole year, lie on it as hundreds of islands, and each unit is a blend of several. Kohonen's supervised
map mends both: it is trained on the rows with a code of their cluster appended, and is then used without the codes.
"""

import numpy as np
from scipy.sparse import csc_array
from sklearn.base import clone

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas.estimators.clustering.patches import centres_of, components
from somatlas.estimators.som import SOM
from somatlas.grid import Grid

_CODE_DIMS, _RANDOM_LENGTH = 16, 0.5
_PURE = 0.9  # a unit whose code has less than this of its own cluster's is a blend
_ROWS_PER_UNIT = 3  # with fewer, the last radius is wider, so that no unit is a single row


def measure_scattering(unit_labels: np.ndarray, winners: np.ndarray, weights: np.ndarray, grid: Grid) -> float:
    """Return the share of the rows' `weights` that lies outside the largest connected region of each cluster."""
    first, second = grid.adjacency.nonzero()
    alike = unit_labels[first] == unit_labels[second]
    regions = components(grid.n_units, first[alike], second[alike])
    largest = np.zeros(unit_labels.max() + 1)
    np.maximum.at(largest, unit_labels, np.bincount(regions[winners], weights, grid.n_units)[regions])
    return float(1 - largest.sum() / weights.sum())


class SupervisedMap:
    """A map like the fitted `som`, of `points`, shape (n_points, n_dims), with a code for each of their `labels`.

    Attributes
    ----------
    codebook : ndarray of shape (n_units, n_dims + n_code_dims)
    candidates : ndarray of shape (n_points, k)
        Each point's nearest units, nearest first.
    """

    def __init__(self, som: SOM, points: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> None:
        self._points, self._weights, self._labels = points, weights / weights.mean(), labels
        self._centres = centres_of(labels, points, self._weights, labels.max() + 1)
        mean = np.average(points, 0, weights)
        variance = np.average(np.square(points - mean).sum(1), weights=weights)
        self._codes = np.sqrt(variance) * _make_codes(self._centres - mean)
        extended, grid = np.hstack([points, self._codes[labels]], dtype=np.float32), som.grid_

        last = som.history_[-1]["sigma"] * max(_ROWS_PER_UNIT * grid.n_units / len(points), 1) ** 0.5
        again = clone(som).set_params(metric="euclidean", metric_params=None, feature_weights=None, device="cpu")
        again.set_params(shape=grid.shape, sigma_start=None, sigma_end=last, checkpoint=None, verbose=False)
        self.codebook = again._fit(extended, None, weights, with_labels=False).codebook_
        index = PointIndex(self.codebook, Metric(), som._threads(), grid.shape)
        self.candidates = index.nearest(extended, min(k, grid.n_units))[0]

    def compute_prototypes(self, unit_labels: np.ndarray) -> np.ndarray:
        """Return the units' points, shape (n_units, n_dims), without the codes.

        A unit on a border is a blend of two clusters, which may lie in a third. It moves to its own cluster's rows.
        """
        (n_points, k), n_dims = self.candidates.shape, self._points.shape[1]
        prototypes, own_codes = self.codebook[:, :n_dims].copy(), self._codes[unit_labels]
        is_blend = (self.codebook[:, n_dims:] * own_codes).sum(1) < _PURE * np.square(own_codes).sum(1)
        votes = self._weights[:, None] * (unit_labels[self.candidates] == self._labels[:, None])
        entries = votes.astype(np.float32).ravel(), self.candidates.ravel(), np.arange(n_points + 1) * k
        members = csc_array(entries, (len(prototypes), n_points))
        means = (members @ self._points + self._centres[unit_labels]) / (members.sum(1)[:, None] + 1)  # never one row
        prototypes[is_blend] = means[is_blend]
        return prototypes


def _make_codes(offsets: np.ndarray) -> np.ndarray:
    """Return a code of about length 1 for each cluster, from its centre's `offsets`, shape (n_clusters, n_dims).

    One part is the centre's principal components, which keep like clusters side by side. The other is a random
    direction, which keeps two apart however close their centres are. By itself it would shuffle the regions.
    """
    left, lengths, _ = np.linalg.svd(offsets, full_matrices=False)
    components = (left * lengths)[:, :_CODE_DIMS]
    components /= np.sqrt(np.square(components).sum(1).mean()) or 1
    directions = np.random.default_rng(0).standard_normal((len(offsets), _CODE_DIMS))
    return np.hstack([components, _RANDOM_LENGTH * directions / np.linalg.norm(directions, axis=1, keepdims=True)])
