"""Clusters that are regions of a map."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas._kernels.threads import serial_blas
from somatlas._kernels.ward import ward_merges
from somatlas._training import clusters
from somatlas.estimators import _checks as checks
from somatlas.estimators._base import BaseMap
from somatlas.estimators._storage import Storable
from somatlas.estimators.som import SOM
from somatlas.io.archive import State

METHODS = ("ward",)


class SOMClustering(Storable, ClusterMixin, BaseEstimator):
    """Clusters of rows, found as connected regions of a map.

    Neighbouring units are merged by Ward's rule on the means of their rows, and k-means then adjusts the borders.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted; by default ``SOM()``. Wrap a fitted map in ``sklearn.frozen.FrozenEstimator`` to
        use it as it is.
    n_clusters : int or "auto", default="auto"
        "auto" takes the number from 2 to 20 with the best mean silhouette.
    method : {"ward"}, default="ward"
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map.
    n_clusters_ : int
    unit_labels_ : ndarray of shape (n_units,)
        Each unit's cluster. Cluster 0 is the largest.
    labels_ : ndarray of shape (n,)
        Each training row's cluster, or -1 if it could not be placed.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> SOMClustering(random_state=0).fit(X).n_clusters_
    3
    """

    def __init__(
        self, som: Any = None, *, n_clusters: int | str = "auto", method: str = "ward", random_state: Any = None
    ) -> None:
        self.som = som
        self.n_clusters = n_clusters
        self.method = method
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Fit the map, unless it is frozen, and cluster its units."""
        checks.check_choice(self.method, METHODS, "method")
        wanted = None if self.n_clusters == "auto" else checks.check_count(self.n_clusters, 1, 'n_clusters (or "auto")')
        som, units = self._fitted_map(X, sample_weight)

        weights = checks.check_sample_weight(sample_weight, len(units))
        means, points, scatter = som._unit_means(X, weights)
        hits = np.bincount(units + 1, weights, som.grid_.n_units + 1)[1:].astype(np.float64)
        occupied = np.count_nonzero(hits)
        if (wanted or 1) > occupied:
            raise ValueError(
                f"n_clusters={self.n_clusters!r}, but the rows (n_samples={len(units)}) fall on only {occupied} of the "
                f"map's {len(hits)} units. Ask for fewer clusters, or use a larger map."
            )

        merges = ward_merges(points, hits, som.grid_.neighbors)
        with serial_blas():
            count = wanted or clusters.best_count(merges, points, hits, scatter)
            labels = clusters.largest_first(clusters.refine(clusters.cut(merges, count), points, hits, som.grid_), hits)
        self._adopt(som, labels, clusters.centres_of(labels, means, hits, count))
        self.labels_ = self._clusters_of(units)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest unit, or -1 if it cannot be placed."""
        check_is_fitted(self)
        return self._clusters_of(self.som_.predict(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted_map(self, X: Any, sample_weight: Any) -> tuple[BaseMap, np.ndarray]:
        """The map, and the units of the rows on it."""
        frozen = isinstance(self.som, FrozenEstimator)
        som = self.som.estimator if frozen else SOM() if self.som is None else self.som
        if not isinstance(som, BaseMap):
            raise ValueError(f"som must be a somatlas map, such as SOM(), or a FrozenEstimator of one; got {som!r}.")
        if frozen:
            return som, som.predict(X)
        som = clone(som)
        if self.random_state is not None:
            som.set_params(random_state=self.random_state)
        return som, som.fit_predict(X, sample_weight=sample_weight)

    def _adopt(self, som: BaseMap, unit_labels: np.ndarray, centres: np.ndarray) -> None:
        self.som_, self.unit_labels_, self.cluster_centers_ = som, unit_labels, centres
        self.n_clusters_, self.n_features_in_ = len(centres), som.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(som, "feature_names_in_"):
            self.feature_names_in_ = som.feature_names_in_

    def _clusters_of(self, units: np.ndarray) -> np.ndarray:
        return np.append(self.unit_labels_, -1)[units]

    def _to_state(self) -> State:
        check_is_fitted(self)
        fitted = {"som": self.som_._to_state(), "unit_labels": self.unit_labels_, "centres": self.cluster_centers_}
        return super()._to_state() | fitted

    @classmethod
    def _from_state(cls, state: State) -> Self:
        clustering, som = super()._from_state(state), SOM._from_state(state["som"])
        labels, centres = state["unit_labels"], state["centres"]
        if (
            labels.shape != (som.grid_.n_units,)
            or labels.dtype.kind != "i"
            or centres.shape[1:] != som.codebook_.shape[1:]
        ):
            raise ValueError("its clusters do not match its map")
        if labels.min() < 0 or labels.max() >= len(centres):
            raise ValueError("a unit belongs to a cluster that does not exist")
        clustering.som = clone(som)
        clustering._adopt(som, labels, centres)
        return clustering
