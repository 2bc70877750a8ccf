"""Clusters that are sets of a map's units."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.point_index import PointIndex
from somatlas._core.search.chi_squared import MeasuredRows
from somatlas._core.search.kd_order import sort_by_kd_tree
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap, Location
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.clustering.consensus.communities import WordWeigher
from somatlas.estimators.clustering.consensus.fit import Consensus
from somatlas.estimators.clustering.consensus.partition import STRUCTURES
from somatlas.estimators.clustering.consensus.sample import choose_sample_size
from somatlas.estimators.clustering.consensus.space import Rows
from somatlas.estimators.clustering.cut import Levels
from somatlas.estimators.clustering.hierarchy import build_hierarchy
from somatlas.estimators.clustering.patches import MOST_PATCHES, centres_of
from somatlas.estimators.on_map import OnMap
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State

METHODS = ("consensus", "ward", "kmeans", "average", "single")
_SAMPLED_ROWS = 2**20  # for the methods that need single rows, where those are not in memory
_COPIED_VALUES = 2**22
_WORTH_SORTING = 2000  # units


class SOMClustering(ClusterMixin, OnMap):
    """Clusters of rows, each of which is a set of a map's units.

    By default it finds the groups that resamples of the rows agree on, and their number. Rows that are one cloud get a
    handful of segments instead, and `structure_` says which kind of answer it is. The input is not scaled.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted; by default ``SOM()``. Under "consensus", the units of a `SOM` then move a little, so
        that their cells follow the clusters' borders. Wrap a fitted map in ``sklearn.frozen.FrozenEstimator`` to use it
        as it is.
    n_clusters : int or "auto", default="auto"
        A level of the hierarchy, of at most 2,048 clusters. "auto" takes the steadiest. Under the other methods than
        "consensus" it chooses from 2 to 20: by the best mean silhouette, plus the small, distinct groups; for "single",
        where the links lengthen most.
    method : {"consensus", "ward", "kmeans", "average", "single"}, default="consensus"
        "consensus" clusters the graph of the rows' nearest neighbours, and finds groups of any shape. The others
        cluster the means of the units' rows, and are faster. "ward" merges neighbouring units by Ward's rule and
        adjusts the borders by k-means, so each cluster is one region of the map. "kmeans" starts from there and lets a
        cluster lie anywhere on the map. "average" and "single" are the linkages, with every occupied unit counted once.
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map.
    n_clusters_ : int
    max_clusters_ : int
        The largest count that `unit_labels_for` takes: the occupied units, up to 2,048.
    structure_ : {"groups", "mixed", "continuum"} or None
        Whether the default clusters are natural groups, groups beside the segments of a large one, or segments of a
        single cloud. It does not depend on `n_clusters`. Only "consensus" tells.
    stability_ : ndarray of shape (n_clusters,) or None
        How well each cluster comes back when half of the rows are clustered: the mean Jaccard index with its best
        match, from 0 to 1. Above 0.75 a cluster is steady, and below 0.5 it is arbitrary. Only "consensus" tells.
    unit_labels_ : ndarray of shape (n_units,)
        Each unit's cluster. Cluster 0 is the largest.
    labels_ : ndarray of shape (n,)
        Each training row's cluster, or -1 if it could not be placed. It is kept only for rows in memory.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The weighted means of the clusters' rows.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> clustering = SOMClustering(random_state=0).fit(X)
    >>> clustering.n_clusters_, clustering.structure_
    (3, 'groups')
    """

    def __init__(
        self,
        som: BaseMap | FrozenEstimator | None = None,
        *,
        n_clusters: int | str = "auto",
        method: str = "consensus",
        random_state: RandomState = None,
    ) -> None:
        self.som = som
        self.n_clusters = n_clusters
        self.method = method
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        errors: MatrixLike | None = None,
    ) -> Self:
        """Fit the map, unless it is frozen, and cluster its units.

        Parameters
        ----------
        X : array, data frame, sparse matrix, Dask collection or path
            The rows, as `SOM.fit` takes them.
        y : array of shape (n,), optional
            Classes, for a map that learns its metric from them.
        sample_weight : array of shape (n,), optional
            A row of weight 2 counts as two rows.
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`. The units then stay as they were trained.
        """
        self._fit(checks.with_errors(X, errors), sample_weight, locate=False, y=y)
        return self

    def fit_predict(self, X: MatrixLike, y: ArrayLike | None = None, **params: ArrayLike | None) -> np.ndarray:
        """Fit, and return each row's cluster.

        Parameters
        ----------
        X, y, **params
            As for `fit`.
        """
        self.fit(X, y, **params)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def _fit(
        self,
        X: MatrixLike,
        sample_weight: ArrayLike | None,
        *,
        locate: bool,
        y: ArrayLike | None = None,
        relabel: Callable[[Levels], np.ndarray] | None = None,
        consensus: Consensus | None = None,
        weigh_words: WordWeigher | None = None,
    ) -> Location | None:
        """With `locate`, also return the rows' places on the map, from the search that the fit needs anyway.

        `relabel` returns the units' clusters in place of `n_clusters`. A `consensus` is one that `_find_consensus` has
        returned for the same map, which is then frozen. `weigh_words` is for documents, as in `Consensus`.
        """
        checks.check_choice(self.method, METHODS, "method")
        wanted = self._check_count()

        def before_search(som: BaseMap) -> None:
            nonlocal consensus
            consensus = consensus or self._find_consensus(som, X, sample_weight, weigh_words)

        k = 2 if locate or self.method == "single" else 1
        som, matches = self._fit_map_and_search(X, sample_weight, SOM(), y, k, locate, before_search)
        if matches is None:
            hits: np.ndarray = som.hits(X, sample_weight).ravel().astype(np.float64)
            means = som._unit_means(checks.attach_weights(som._check_rows(X), sample_weight)[0], None)[0]
            counts = hits
        else:
            units = matches.units[:, 0]
            weights = checks.check_sample_weight(sample_weight, len(units))
            hits, counts = (np.bincount(units + 1, each, len(som.codebook_) + 1)[1:] for each in (weights, None))
            means, *embedded = som._unit_means(X, weights, units)
        self._require_enough_units(wanted, hits, None if matches is None else len(matches.units))

        with serial_blas():
            if consensus is not None:
                hierarchy = consensus.nest(hits)
            elif matches is None or isinstance(
                X, MeasuredRows
            ):  # the borders rest on single rows too, and so come from a sample
                rows, weights = som._sample_rows(X, sample_weight, _SAMPLED_ROWS)
                hierarchy = build_hierarchy(self.method, som, rows, weights)
            else:
                hierarchy = build_hierarchy(self.method, som, X, weights, matches, embedded)
        self.structure_ = None if consensus is None else consensus.structure
        self._levels = Levels.of(hierarchy, self.method, self.structure_, hits)
        labels = relabel(self._levels) if relabel else self._levels.label_units(wanted or hierarchy.suggested)
        self._adopt(labels, centres_of(labels, means, hits, labels.max() + 1), hits > 0)
        self._is_one_row = np.bincount(labels, counts) <= 1
        with serial_blas():
            self.stability_ = None if consensus is None else consensus.measure_stability(labels)
        self._adopt_map(som)
        self.__dict__.pop("labels_", None)
        if matches is None:
            return None
        self.labels_ = self._clusters_of(matches.units[:, 0])
        return matches.location() if locate else None

    def _find_consensus(
        self, som: BaseMap, X: MatrixLike, sample_weight: ArrayLike | None, weigh_words: WordWeigher | None = None
    ) -> Consensus | None:
        """Under "consensus", cluster the rows, and fine-tune the fitted map unless it is to stay as it is."""
        if self.method != "consensus":
            return None
        may_move = type(som) is SOM and som.n_epochs != 0 and not isinstance(self.som, FrozenEstimator)
        rows, weights = som._sample_rows(X, sample_weight, choose_sample_size(som.n_features_in_))
        narrow, rows = som._narrow(rows)
        with serial_blas():
            consensus = Consensus(
                narrow, rows, weights, may_move and not isinstance(X, MeasuredRows), weigh_words=weigh_words
            )
        som._set_kept_features(consensus.codebook)
        return consensus

    def _check_count(self) -> int | None:
        """Return the number of clusters that was asked for, or None for "auto"."""
        if self.n_clusters == "auto":
            return None
        if isinstance(self.n_clusters, str):
            raise InputError(Parameter("n_clusters"), f' must be a whole number or "auto"; got {self.n_clusters!r}.')
        if checks.check_count(self.n_clusters, 1, "n_clusters") > MOST_PATCHES:
            fault = f" is above the limit of {MOST_PATCHES:,}. Use a map's units instead."
            raise InputError(Parameter("n_clusters", self.n_clusters), fault)
        return int(self.n_clusters)

    def _require_enough_units(self, wanted: int | None, hits: np.ndarray, n_rows: int | None) -> None:
        if (wanted or 1) > np.count_nonzero(hits):
            raise InputError(
                Parameter("n_clusters", self.n_clusters),
                f", but the rows{'' if n_rows is None else f' (n_samples={n_rows})'} fall on only ",
                f"{np.count_nonzero(hits)} of the map's {len(hits)} units. ",
                "Ask for fewer clusters, or use a larger map.",
            )

    def predict(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> np.ndarray:
        """Return the cluster of each row's nearest unit, or -1 if it cannot be placed.

        Parameters
        ----------
        X : array, data frame, sparse matrix, Dask collection or path
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        units = self._require_map().predict(X, errors=errors)
        labels = np.append(self.unit_labels_, -1)
        return labels[units] if isinstance(units, np.ndarray) else units.map_blocks(labels.take, dtype=labels.dtype)

    def membership(self, X: MatrixLike) -> np.ndarray:
        """Return each row's shares in its own cluster and in the nearest other one, shape (n, n_clusters).

        The two shares add up to 1, and are inversely proportional to the squared distances to the row's winner and to
        the nearest occupied unit of another cluster: a half each on a border. A row that cannot be placed has none.

        Parameters
        ----------
        X : array, data frame, sparse matrix, Dask collection or path

        Examples
        --------
        >>> from sklearn.frozen import FrozenEstimator
        >>> som = FrozenEstimator(SOM.from_codebook([[0.0], [3.0], [9.0]], (1, 3)))
        >>> SOMClustering(som, n_clusters=3).fit([[0.0], [3.0], [9.0]]).membership([[1.0]])
        array([[0.8, 0.2, 0. ]])
        """
        rows = self._require_map()._check_rows(X)
        if isinstance(rows, Chunks):
            return rows.map_rows(lambda rows: (self._divide_rows(rows),), self.som_.codebook_[:1])[0]
        return self._divide_rows(rows)

    def _divide_rows(self, rows: Rows) -> np.ndarray:
        som, n_rows, labels = self.som_, rows.shape[0], self.unit_labels_
        what = f"The shares of {n_rows:,} rows in {self.n_clusters_:,} clusters"
        require_memory(8 * n_rows * self.n_clusters_, what, "Pass fewer rows at a time.")
        units, near = som._query_blocks(rows, lambda query, rows: query.nearest(rows))
        winning, shares = self._clusters_of(units[:, 0]), np.zeros((n_rows, self.n_clusters_))
        # Empty units bridge the space between clusters, and would make every row seem close to a border.
        occupied = np.flatnonzero(self._occupied)[np.argsort(labels[self._occupied].astype(np.int16), kind="stable")]
        points, labels = som.codebook_.take(occupied, axis=0), labels[occupied]
        if n_rows > len(points) > _WORTH_SORTING:
            parts = np.split(points, np.flatnonzero(np.diff(labels)) + 1)
            points = np.concatenate([sort_by_kd_tree(part, som._metric) for part in parts])
        step = max(1, _COPIED_VALUES // rows.shape[1])
        for cluster in np.unique(winning[winning >= 0]):
            members, others = np.flatnonzero(winning == cluster), np.flatnonzero(labels != cluster)
            if not len(others):
                shares[members, cluster] = 1
                continue
            rivals = PointIndex(points.take(others, axis=0), som._metric, som._threads())
            for some in np.split(members, range(step, len(members), step)):
                rival, far = rivals.nearest(rows[some] if isinstance(rows, Rows) else som._device().to_host(rows[some]))
                odds = np.square(np.divide(near[some], far, out=np.ones(far.shape), where=far > near[some]))[:, 0]
                shares[some, labels[others[rival[:, 0]]]] = odds / (1 + odds)
                shares[some, cluster] = 1 / (1 + odds)
        return shares

    def unit_labels_for(self, n_clusters: int) -> np.ndarray:
        """Return the `unit_labels_` that a fit with another `n_clusters` would give, without the rows.

        Parameters
        ----------
        n_clusters : int
            From 1 to `max_clusters_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> clustering = SOMClustering(random_state=0).fit(load_iris().data)
        >>> np.unique(clustering.unit_labels_for(4))
        array([0, 1, 2, 3])
        """
        check_is_fitted(self)
        if checks.check_count(n_clusters, 1, "n_clusters") > self.max_clusters_:
            raise InputError(
                Parameter("n_clusters", n_clusters), f", but this clustering has at most {self.max_clusters_}."
            )
        return self._levels.label_units(n_clusters)

    def _adopt(self, unit_labels: np.ndarray, centres: np.ndarray, occupied: np.ndarray) -> None:
        self.unit_labels_, self.cluster_centers_, self._occupied = unit_labels, centres, occupied
        self.n_clusters_, self.max_clusters_ = len(centres), len(self._levels.sizes)

    def _clusters_of(self, units: np.ndarray) -> np.ndarray:
        return np.append(self.unit_labels_, -1)[units]

    def _to_state(self) -> State:
        state = super()._to_state()
        centres = self.cluster_centers_
        if len(self._is_one_row) == len(centres) and self._is_one_row.any():  # the mean of one row is that row
            prototypes = centres_of(self.unit_labels_, self.som_.codebook_, self._occupied * 1.0, len(centres))
            centres = np.where(self._is_one_row[:, None], prototypes, centres)
        own = {"unit_labels": self.unit_labels_, "centres": centres, "occupied": self._occupied.astype(np.int8)}
        return state | own | {"structure": self.structure_, "stability": self.stability_} | self._levels.to_state()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        clustering = super()._from_state(state)
        grid, centres = (
            clustering.som_.grid_,
            read_array(state, "centres", (None, clustering.n_features_in_), gaps=True),
        )
        labels = read_array(state, "unit_labels", (grid.n_units,), len(centres))
        occupied = read_array(state, "occupied", (grid.n_units,), 2) > 0
        if not np.bincount(labels[occupied], minlength=len(centres)).all():
            raise InputError("one of its clusters is empty")
        checks.check_choice(state["method"], METHODS, "its method")
        clustering.structure_, clustering.stability_ = state.get("structure"), state.get("stability")
        if clustering.structure_ is not None:
            checks.check_choice(clustering.structure_, STRUCTURES, "its structure")
        if clustering.stability_ is not None:
            clustering.stability_ = read_array(state, "stability", (len(centres),))
        clustering._levels, clustering._is_one_row = Levels.from_state(state, grid), np.zeros(len(centres), bool)
        clustering._adopt(labels, centres, occupied)
        return clustering
