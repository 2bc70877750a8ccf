"""Clusters that are regions of a map."""

from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas._core.data.engines.chunks import ChunkEngine, Chunks
from somatlas._core.search.kd_order import in_tiles
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap, Location
from somatlas.estimators.clustering import small_clusters
from somatlas.estimators.clustering.cut import largest_first, patch_labels
from somatlas.estimators.clustering.hierarchy import Hierarchy, bridged_units, linkage_hierarchy, ward_hierarchy
from somatlas.estimators.clustering.patches import MOST_PATCHES, Patches, centres_of, components, patches_of, touching
from somatlas.estimators.on_map import OnMap
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import stored_array
from somatlas.io.archive import State
from somatlas.quality.metric import unnamed, with_units

METHODS = ("ward", "kmeans", "average", "single")
_SAMPLED_ROWS, _COPIED_VALUES = 2**20, 2**22
_WORTH_TILING = 2000  # units


class SOMClustering(ClusterMixin, OnMap):
    """Clusters of rows, found by clustering the units of a map. Each unit stands for the mean of its rows.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted; by default ``SOM()``. Wrap a fitted map in ``sklearn.frozen.FrozenEstimator`` to
        use it as it is.
    n_clusters : int or "auto", default="auto"
        At most 2,048. "auto" chooses from 2 to 20: by the best mean silhouette, plus the small, distinct groups; for
        "single", where the links lengthen most.
    method : {"ward", "kmeans", "average", "single"}, default="ward"
        "ward" merges neighbouring units by Ward's rule and adjusts the borders by k-means, so each cluster is one
        region of the map. A small, well-separated group keeps a cluster; outliers and long tails get none.
        "kmeans" starts from there and lets a cluster lie anywhere on the map. "average" and "single" are the linkages,
        with every occupied unit counted once; "single" shortens the links that a row bridges, and follows shapes such
        as rings and shells.
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map.
    n_clusters_ : int
    max_clusters_ : int
        The largest count that `unit_labels_for` takes: the occupied units, up to 2,048.
    unit_labels_ : ndarray of shape (n_units,)
        Each unit's cluster. Cluster 0 is the largest.
    labels_ : ndarray of shape (n,)
        Each training row's cluster, or -1 if it could not be placed. It is kept only for rows in memory.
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the map, unless it is frozen, and cluster its units. `y` is for a map that learns its metric."""
        self._fit(X, sample_weight, locate=False, y=y)
        return self

    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> np.ndarray:
        """Fit, and return each row's cluster."""
        self.fit(X, y, **params)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def _fit(self, X: Any, sample_weight: Any, *, locate: bool, y: Any = None) -> Location | None:
        """With `locate`, also return the rows' places on the map, from the search that the fit needs anyway."""
        checks.check_choice(self.method, METHODS, "method")
        wanted = None if self.n_clusters == "auto" else checks.check_count(self.n_clusters, 1, 'n_clusters (or "auto")')
        if (wanted or 1) > MOST_PATCHES:
            raise ValueError(f"n_clusters={wanted} is above the limit of {MOST_PATCHES:,}. Use a map's units instead.")
        som = self._fitted_map(X, sample_weight, SOM(), y, labels=False)
        rows = checks.chunks_or_none(som, X)
        if rows is None:
            location = self._cluster(som, X, sample_weight, wanted, locate)
        else:
            location = None
            self._cluster_chunks(som, checks.weighted(rows, sample_weight)[0], wanted)
        self._adopt_map(som)
        return location

    def _cluster_chunks(self, som: BaseMap, rows: Chunks, wanted: int | None) -> None:
        """The borders come from a sample, since they rest on single rows too. Sizes and centres come from all."""
        sample = ChunkEngine(rows, checks.float_type(rows), som._device()).plain_sample(_SAMPLED_ROWS)
        self._cluster(unnamed(som), *sample, wanted, locate=False)
        del self.labels_
        if len(sample.rows) < rows.shape[0]:
            hits = som.hits(rows).ravel().astype(np.float64)
            self._cut(self._hierarchy, hits, som._unit_means(rows, None)[0], self.n_clusters_)

    def _cluster(self, som: BaseMap, X: Any, sample_weight: Any, wanted: int | None, locate: bool) -> Location | None:
        location = som.locate(X) if locate else None
        if location is None or self.method == "single":
            near, nearest = som.kneighbors(X, 2 if self.method == "single" and som.grid_.n_units > 1 else 1)
        else:
            near, nearest = location.distances[:, None], location.units[:, None]
        distances, units = near[:, 0], nearest[:, 0]
        if not isinstance(self.som, FrozenEstimator):
            som.labels_ = units.copy()
        given = checks.check_sample_weight(sample_weight, len(units))
        weights, distances = (units >= 0) * (1.0 if given is None else given), np.where(units >= 0, distances, 0)
        hits = np.bincount(units + 1, weights, som.grid_.n_units + 1)[1:]
        occupied = np.count_nonzero(hits)
        if (wanted or 1) > occupied:
            raise ValueError(
                f"n_clusters={self.n_clusters!r}, but the rows (n_samples={len(units)}) fall on only {occupied} of the "
                f"map's {len(hits)} units. Ask for fewer clusters, or use a larger map."
            )

        means, points, scatter = som._unit_means(X, given, units)
        with serial_blas():
            if self.method in ("average", "single"):
                bridging = (weights > 0) & (self.method == "single")
                bridged = bridged_units(near[bridging], nearest[bridging], hits > 0)
                patches = patches_of(points, hits, som.grid_.adjacency)
                hierarchy = linkage_hierarchy(patches, self.method, scatter, bridged)
            else:
                trusted = weights * small_clusters.trust(units, distances, weights)
                if (trusted != weights).any():
                    _, points, scatter = som._unit_means(X, trusted, units)
                masses = np.bincount(units + 1, trusted, len(hits) + 1)[1:]
                patches = patches_of(points, masses, som.grid_.adjacency)
                rows = small_clusters.rows_in_brief(patches, points, units, distances, weights, trusted, scatter)
                hierarchy = ward_hierarchy(patches, rows)
        self._cut(hierarchy, hits, means, wanted or hierarchy.suggested)
        self.labels_ = self._clusters_of(units)
        return location

    def _cut(self, hierarchy: Hierarchy, hits: np.ndarray, means: np.ndarray, count: int) -> None:
        sizes = np.bincount(hierarchy.patches.of_unit, hits)
        labels = _unit_labels(hierarchy, self.method, sizes, count)
        self._adopt(hierarchy, self.method, sizes, hits > 0, labels, centres_of(labels, means, hits, count))

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest unit, or -1 if it cannot be placed."""
        units = self._require_map().predict(X)
        labels = np.append(self.unit_labels_, -1)
        return labels[units] if isinstance(units, np.ndarray) else units.map_blocks(labels.take, dtype=labels.dtype)

    def membership(self, X: Any) -> np.ndarray:
        """Each row's shares in its own cluster and in the nearest other one, shape (n, n_clusters).

        The two shares add up to 1, and are inversely proportional to the squared distances to the row's winner and to
        the nearest occupied unit of another cluster: a half each on a border. A row that cannot be placed has none.

        Examples
        --------
        >>> from sklearn.frozen import FrozenEstimator
        >>> som = FrozenEstimator(SOM.from_codebook([[0.0], [3.0], [9.0]], (1, 3)))
        >>> SOMClustering(som, n_clusters=3).fit([[0.0], [3.0], [9.0]]).membership([[1.0]])
        array([[0.8, 0.2, 0. ]])
        """
        rows = self._require_map()._rows(X)
        if isinstance(rows, Chunks):
            return rows.answers(lambda rows: (self._shares(rows),), self.som_.codebook_[:1])[0]
        return self._shares(rows)

    def _shares(self, rows: Any) -> np.ndarray:
        n_rows, labels = rows.shape[0], self.unit_labels_
        what = f"The shares of {n_rows:,} rows in {self.n_clusters_:,} clusters"
        require_memory(8 * n_rows * self.n_clusters_, what, "Pass fewer rows at a time.")
        units, near = self.som_._ask_rows(rows, lambda query, rows: query.nearest(rows))
        own, shares = self._clusters_of(units[:, 0]), np.zeros((n_rows, self.n_clusters_))
        # Empty units bridge the gaps between clusters, and would make every row seem close to a border.
        occupied = np.flatnonzero(self._occupied)[np.argsort(labels[self._occupied].astype(np.int16), kind="stable")]
        points, labels = self.som_.codebook_.take(occupied, axis=0), labels[occupied]
        if n_rows > len(points) > _WORTH_TILING:
            parts = np.split(points, np.flatnonzero(np.diff(labels)) + 1)
            points = np.concatenate([in_tiles(self.som_, part) for part in parts])
        for cluster in np.unique(own[own >= 0]):
            (members,), (others,) = np.nonzero(own == cluster), np.nonzero(labels != cluster)
            if not len(others):
                shares[members, cluster] = 1
                continue
            rivals = with_units(self.som_, points.take(others, axis=0))
            for start in range(0, len(members), step := max(1, _COPIED_VALUES // rows.shape[1])):
                some = members[start : start + step]
                far, rival = rivals.kneighbors(rows[some], 1)
                odds = np.square(np.divide(near[some], far, out=np.ones(far.shape), where=far > near[some]))[:, 0]
                shares[some, labels[others[rival[:, 0]]]], shares[some, cluster] = odds / (1 + odds), 1 / (1 + odds)
        return shares

    def unit_labels_for(self, n_clusters: int) -> np.ndarray:
        """The `unit_labels_` that a fit with another `n_clusters` would give, in milliseconds and without the rows.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> clustering = SOMClustering(random_state=0).fit(load_iris().data)
        >>> np.unique(clustering.unit_labels_for(4))
        array([0, 1, 2, 3])
        """
        check_is_fitted(self)
        if checks.check_count(n_clusters, 1, "n_clusters") > self.max_clusters_:
            raise ValueError(f"n_clusters={n_clusters}, but this clustering has at most {self.max_clusters_}.")
        return _unit_labels(self._hierarchy, self._method, self._sizes, n_clusters)

    def _adopt(
        self,
        hierarchy: Hierarchy,
        method: str,
        sizes: np.ndarray,
        occupied: np.ndarray,
        unit_labels: np.ndarray,
        centres: np.ndarray,
    ) -> None:
        self._hierarchy, self._method, self._sizes, self._occupied = hierarchy, method, sizes, occupied
        self.unit_labels_, self.cluster_centers_ = unit_labels, centres
        self.n_clusters_, self.max_clusters_ = len(centres), len(sizes)

    def _clusters_of(self, units: np.ndarray) -> np.ndarray:
        return np.append(self.unit_labels_, -1)[units]

    def _to_state(self) -> State:
        state, (patches, merges, groups, suggested) = super()._to_state(), self._hierarchy
        return state | {
            "unit_labels": self.unit_labels_,
            "centres": self.cluster_centers_,
            "occupied": self._occupied.astype(np.int8),
            "method": self._method,
            "suggested": suggested,
            "patches": patches.of_unit.astype(np.int32),
            "points": patches.points,
            "weights": patches.weights,
            "sizes": self._sizes,
            "merges": merges,
            "groups": groups,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        clustering = super()._from_state(state)
        grid, centres = clustering.som_.grid_, stored_array(state, "centres", (None, clustering.n_features_in_))
        labels = stored_array(state, "unit_labels", (grid.n_units,), len(centres))
        occupied = stored_array(state, "occupied", (grid.n_units,), 2) > 0
        if not np.bincount(labels[occupied], minlength=len(centres)).all():
            raise ValueError("one of its clusters is empty")

        points = stored_array(state, "points", (None, None))
        n = len(points)
        weights, sizes = stored_array(state, "weights", (n,)), stored_array(state, "sizes", (n,))
        of_unit, groups = stored_array(state, "patches", (grid.n_units,), n), stored_array(state, "groups", (n,), n)
        merges, graph = stored_array(state, "merges", (n - 1, 2), n), touching(of_unit, grid.adjacency)
        if graph.shape != (n, n) or connected_components(graph)[0] > 1 or components(n, *merges.T).any():
            raise ValueError("its hierarchy does not match its map")
        if weights.min() <= 0:
            raise ValueError("a part of its hierarchy has no weight")
        checks.check_choice(state["method"], METHODS, "its method")
        hierarchy = Hierarchy(Patches(of_unit, points, weights, graph), merges, groups, int(state["suggested"]))
        clustering._adopt(hierarchy, state["method"], sizes, occupied, labels, centres)
        return clustering


def _unit_labels(hierarchy: Hierarchy, method: str, sizes: np.ndarray, n_clusters: int) -> np.ndarray:
    with serial_blas():
        return largest_first(patch_labels(hierarchy, method, n_clusters), sizes)[hierarchy.patches.of_unit]
