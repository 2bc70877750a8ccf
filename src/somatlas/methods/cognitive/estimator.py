"""`CognitiveMap`: an online map with a fixed kernel, cluster centres, and membership in at most two clusters."""

import math
import time
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from somatlas._core.data.kmeans import kmeans
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checkpoint import PathLike
from somatlas.estimators.checks import MatrixLike, MetricLike, RandomState
from somatlas.estimators.labels import classes_from_state, classes_to_state, codes_as_labels, encode_labels
from somatlas.estimators.online import OnlineSOM
from somatlas.estimators.online_rule import check_cover
from somatlas.estimators.storage import read_array
from somatlas.grid import Grid
from somatlas.io.archive import State
from somatlas.methods.cognitive import measures
from somatlas.methods.cognitive.tableau import Tableau, canonicalize, make_tableau, score_tableau
from somatlas.quality.metric import index_points
from somatlas.quality.rows import Sample, to_dense
from somatlas.schedules import NEIGHBORHOOD_FUNCTIONS, make_footprint

# The paper's kernels: exp(-t**2 / 16), a square of side 4, and otherwise a radius of 4.
_SIGMAS = {"gaussian": math.sqrt(8), "cut_gaussian": math.sqrt(8), "rectangular": 2.0}
_DEFAULT_SIGMA = 4.0
_DEFAULT_CLUSTERS = 16
_KMEANS_STARTS = 3


class CognitiveMap(OnlineSOM):
    """The map of Drakopoulos, Kanavos, Mylonas and Pintelas (2020), with cluster centres and fuzzy membership.

    It is an online map on a flat, square grid, whose kernel never shrinks. After training, some units become centres,
    and a row joins its nearest centre under the map's metric, or if `fuzzy` its two nearest, half each. Given labels,
    each cluster is matched to a class. Rows may be vectors or matrices, and are not scaled. As on every map, `predict`
    gives a row's unit; `predict_cluster` and `predict_class` give the others.

    Parameters
    ----------
    shape : (int, int), optional
        By default a square of side ``side_factor * ceil(ln(n)) + side_offset``, for n rows.
    metric : str or callable, default="euclidean"
        As for `SOM`. "tensor" is the paper's own, and "learned" the one that separates classes best.
    n_clusters : int, optional
        By default as many as there are classes, or 16 without labels.
    centers : {"kmeans", "classes"}, default="kmeans"
        The units nearest to the centroids of k-means on the codebook, weighted by hits; or to the classes' means.
    fuzzy : bool, default=False
        A row belongs to its two nearest centres. It changes no training, and may be set on a fitted map.
    ratio : float, optional
        If `fuzzy`, the second centre counts only within this many times the distance of the first.
    unlabeled : label, optional
        The label, such as -1, that marks a row without one, as None and NaN always do.
    neighborhood : str, default="gaussian"
        The kernel, as for `OnlineSOM`.
    sigma : float, optional
        Its radius. By default the paper's: √8 for the Gaussian, 2 for "rectangular", and otherwise 4.
    learning_rate, n_epochs, order, cover, init
        As for `OnlineSOM`, but by default the paper's: "cosine", 40, "fixed", 0.5 and "uniform".
    target_error : float, optional
        Stop after an epoch that brings the paper's topological error down to this.
    adjacency : {"cross", "square", "hexagon"}, default="cross"
        The 4, 8 or 6 neighbours of a centre, in that error.
    side_factor, side_offset : int, default=5 and 0
        See `shape`.
    metric_params, learning_rate_params, cover_kernel, cover_sigma, conscience, tol, stop
        As for `OnlineSOM`.
    feature_weights, checkpoint, n_threads, random_state, verbose
        As for `SOM`.

    Attributes
    ----------
    center_units_ : ndarray of shape (n_clusters,)
        The units that are centres.
    classes_ : ndarray of shape (n_classes,)
        Only with labels.
    n_epochs_ : int
        The epochs that were made. They are the epochs to convergence if `converged_`.
    operations_ : float
        The floating-point operations that training by the textbook takes.
    fit_seconds_ : float
        The processor time of the epochs.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> som = CognitiveMap((12, 12), metric="tensor", fuzzy=True, random_state=0).fit(X.reshape(150, 2, 2), y)
    >>> np.sort(som.membership(X.reshape(150, 2, 2))[0])
    array([0. , 0.5, 0.5])
    """

    topology, wrap, epoch_size = "rectangular", None, None
    n_epochs: int

    _CARRIES_ABSENT_FEATURES = False

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        metric: MetricLike = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_clusters: int | None = None,
        centers: str = "kmeans",
        fuzzy: bool = False,
        ratio: float | None = None,
        unlabeled: object = None,
        neighborhood: str = "gaussian",
        sigma: float | None = None,
        learning_rate: float | str | Callable[[int], float] = "cosine",
        learning_rate_params: dict[str, Any] | None = None,
        n_epochs: int = 40,
        order: str = "fixed",
        cover: float | None = 0.5,
        cover_kernel: str | None = None,
        cover_sigma: float | None = None,
        conscience: bool | tuple[float, float] = False,
        tol: float | None = None,
        target_error: float | None = None,
        adjacency: str = "cross",
        stop: Callable[[OnlineSOM, int], object] | None = None,
        side_factor: int = 5,
        side_offset: int = 0,
        init: str | ArrayLike = "uniform",
        feature_weights: ArrayLike | None = None,
        checkpoint: PathLike | None = None,
        n_threads: int | None = None,
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.metric = metric
        self.metric_params = metric_params
        self.n_clusters = n_clusters
        self.centers = centers
        self.fuzzy = fuzzy
        self.ratio = ratio
        self.unlabeled = unlabeled
        self.neighborhood = neighborhood
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.learning_rate_params = learning_rate_params
        self.n_epochs = n_epochs
        self.order = order
        self.cover = cover
        self.cover_kernel = cover_kernel
        self.cover_sigma = cover_sigma
        self.conscience = conscience
        self.tol = tol
        self.target_error = target_error
        self.adjacency = adjacency
        self.stop = stop
        self.side_factor = side_factor
        self.side_offset = side_offset
        self.init = init
        self.feature_weights = feature_weights
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the map, choose its centres, and match them to the classes. If that fails, nothing changes.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features), or array of shape (n, p, q)
        y : array of shape (n,), optional
            The rows' classes, with None or NaN where one is not known.
        sample_weight : array of shape (n,), optional
            As for `OnlineSOM.fit`.
        """
        with self._fitting():
            self._check_params()
            rows = checks.check_rows(self, X, reset=True)
            n_rows = rows.shape[0]
            classes, codes = (None, None) if y is None else encode_labels(y, self.unlabeled, n_rows=n_rows)
            weights = checks.check_sample_weight(sample_weight, n_rows)
            sample = Sample(rows, np.ones(n_rows) if weights is None else weights)
            shape = self._choose_shape(n_rows, classes)
            y = None if codes is None else codes_as_labels(codes)
            setup = self._prepare_fit(rows, y, sample_weight, sampled=False, shape=shape)
            n_clusters = self._count_clusters(classes, setup.grid.n_units)

            def reaches_target(epoch: int) -> bool:
                if self.target_error is None:
                    return False
                winners = self._winners(rows)
                self.center_units_ = self._choose_centers(sample, winners, codes, n_clusters)
                error = self.history_[-1]["topological_error"] = self._compute_topological_error(winners, weights)
                return error <= self.target_error

            started = time.thread_time()
            self._run_epochs(rows, sample_weight, setup, stop=reaches_target)
            self.fit_seconds_ = time.thread_time() - started
            self.n_epochs_ = len(self.history_)
            self.operations_ = self._count_operations(self.labels_[sample.weights > 0])
            self.center_units_ = self._choose_centers(sample, self.labels_, codes, n_clusters)
            self.__dict__.pop("classes_", None)
            if classes is not None and codes is not None:
                self.classes_ = classes
                self._cluster_codes = np.arange(len(classes))
                if self.centers == "kmeans":
                    clusters = index_points(self, self.cluster_centers_).units(rows)[:, 0]
                    contingency = np.zeros((len(classes) + 1, n_clusters + 1))  # -1 falls in the last row and column
                    np.add.at(contingency, (codes, clusters), sample.weights)
                    self._cluster_codes = match_classes(contingency[:-1, :-1])
        return self

    @classmethod
    def from_codebook(cls, codebook: ArrayLike, shape: tuple[int, int], **params: Any) -> Self:
        """Return a fitted map with the given units, which all count alike in the choice of its centres.

        Parameters
        ----------
        codebook, shape, **params
            As for `SOM.from_codebook`.
        """
        som = super().from_codebook(codebook, shape, **params)
        n_units = som.grid_.n_units
        seed = checks.draw_seed(som.random_state)
        som.center_units_ = som._find_kmeans_units(np.ones(n_units), som._count_clusters(None, n_units), seed)
        return som

    @property
    def partial_fit(self) -> NoReturn:
        """Not available: the centres need all the rows."""
        raise AttributeError("A CognitiveMap's centres need all the rows. Use OnlineSOM for a stream.")

    @property
    def cluster_centers_(self) -> np.ndarray:
        """The centres' rows of the codebook, of shape (n_clusters, n_features)."""
        return self.codebook_[self.center_units_]

    @property
    def cluster_classes_(self) -> np.ndarray:
        """Each cluster's class, if the map was fitted with labels."""
        return self.classes_[self._cluster_codes]

    def predict_cluster(self, X: MatrixLike) -> np.ndarray:
        """Return each row's nearest centre, or -1 if it cannot be placed.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        """
        return self._find_cluster_pairs(self._read_rows(X))[:, 0]

    def predict_class(self, X: MatrixLike) -> np.ndarray:
        """Return the class of each row's nearest centre. A row that cannot be placed gets that of the first.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        """
        self._require_classes()
        return self.cluster_classes_[np.maximum(self.predict_cluster(X), 0)]

    def membership(self, X: MatrixLike) -> np.ndarray:
        """Return each row's shares in the clusters, of shape (n, n_clusters): 1 in one, or if `fuzzy` a half in two.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        """
        return measures.make_membership(self._find_cluster_pairs(self._read_rows(X)), len(self.center_units_))

    def class_membership(self, X: MatrixLike) -> np.ndarray:
        """Return each row's shares in the `classes_`, of shape (n, n_classes), by those of its clusters.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        """
        self._require_classes()
        pairs = self._find_cluster_pairs(self._read_rows(X))
        return measures.make_membership(np.append(self._cluster_codes, -1)[pairs], len(self.classes_))

    def accuracy(self, X: MatrixLike, y: ArrayLike) -> float:
        """Return the share of the labelled rows whose class is that of their cluster, or if `fuzzy` of either of two.

        Two guesses are right twice as often by chance, so compare a fuzzy score only with other top-two scores.

        Parameters
        ----------
        X, y
            As for `fit`.
        """
        self._require_classes()
        pairs = self._find_cluster_pairs(self._read_rows(X))
        return self._compute_accuracy(pairs, *encode_labels(y, self.unlabeled, n_rows=len(pairs)))

    def topological_error(self, X: MatrixLike) -> float:
        """Return the paper's error: the share of rows whose best-matching unit is neither a centre nor next to one.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        """
        return self._compute_topological_error(np.asarray(self.predict(X)))

    def tableau(self) -> Tableau:
        """Return the centres' classes, or without labels their numbers, in a square as they lie on the map: 4x4 for 16.

        Of its eight rotations and reflections, it is the first in alphabetical order.
        """
        self._require_fitted()
        names = self.cluster_classes_ if hasattr(self, "classes_") else range(len(self.center_units_))
        return canonicalize(make_tableau(self.grid_.positions[self.center_units_], names))

    def measures(self, X: MatrixLike, y: ArrayLike | None = None, *, max_rows: int | None = 1024) -> dict[str, float]:
        """Return the paper's measures on these rows, and the usual two errors. One that does not apply is NaN.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        y : array of shape (n,), optional
            For the accuracy and the cross-entropy.
        max_rows : int or None, default=1024
            The inter-cluster distance takes every pair among at most this many rows, which are drawn at random.

        Returns
        -------
        dict
            ``quantization_error``, ``topographic_error``, ``topological_error``, ``inter_cluster_distance``,
            ``kl_divergence``, ``density`` (rows for each unit), ``cross_entropy``, ``accuracy``, ``tableau_score``,
            ``epochs`` (to convergence), ``operations`` and ``seconds``.
        """
        rows = self._read_rows(X)
        grid = self.grid_
        pairs = self._find_cluster_pairs(rows)
        membership = measures.make_membership(pairs, len(self.center_units_))
        labels = None if y is None else encode_labels(y, self.unlabeled, n_rows=len(pairs))
        units, distances = index_points(self).nearest(rows, min(2, grid.n_units))
        winners = units[:, 0]
        sample = placed = np.flatnonzero(winners >= 0)
        if not len(placed):
            raise InputError("No row can be measured: each has only missing values.")
        if max_rows is not None and len(placed) > checks.check_count(max_rows, 2, "max_rows"):
            sample = np.random.default_rng(0).choice(placed, max_rows, replace=False)
        points = to_dense(rows[sample])
        points = np.where(np.isnan(points), self.codebook_[winners[sample]], points)
        linkage = measures.compute_inter_cluster_distance(index_points(self, points), points, membership[sample])
        return {
            "quantization_error": float(distances[placed, 0].mean(dtype=np.float64)),
            "topographic_error": float(grid.apart(winners[placed], units[placed, -1]).mean()),
            "topological_error": self._compute_topological_error(winners),
            "inter_cluster_distance": linkage,
            "kl_divergence": measures.compute_kl_from_uniform(membership.sum(0)),
            "density": len(pairs) / grid.n_units,
            "cross_entropy": measures.compute_cross_entropy(membership, labels[1]) if labels else math.nan,
            "accuracy": self._compute_accuracy(pairs, *labels) if labels and hasattr(self, "classes_") else math.nan,
            "tableau_score": score_tableau(self.tableau()),
            "epochs": self.n_epochs_ if getattr(self, "converged_", False) else math.nan,
            "operations": getattr(self, "operations_", math.nan),
            "seconds": getattr(self, "fit_seconds_", math.nan),
        }

    def _read_rows(self, X: MatrixLike) -> np.ndarray | csr_array:
        """Return the checked rows in memory, wherever `X` lies."""
        self._require_fitted()
        return checks.check_rows(self, X, reset=False)

    def _require_classes(self) -> None:
        self._require_fitted()
        if not hasattr(self, "classes_"):
            raise InputError("This map was fitted without labels, so its clusters have no classes. Call fit(X, y).")

    def _check_params(self) -> None:
        checks.check_choice(self.centers, ("kmeans", "classes"), "centers")
        checks.check_choice(self.adjacency, measures.ADJACENCIES, "adjacency")
        if self.ratio is not None and checks.check_positive(self.ratio, "ratio") < 1:
            cause = f" must be 1 or more, as the second centre is never nearer; got {self.ratio!r}."
            raise InputError(Parameter("ratio"), cause)
        if self.target_error is not None and not (isinstance(self.target_error, Real) and 0 <= self.target_error <= 1):
            raise InputError(Parameter("target_error"), f" must be a number from 0 to 1; got {self.target_error!r}.")

    def _choose_shape(self, n_rows: int, classes: np.ndarray | None) -> tuple[int, int] | None:
        """Return the paper's square, with a unit for each cluster at least; None if the parameters give a shape."""
        if self.shape is not None or not isinstance(self.init, str):
            return None
        factor = checks.check_count(self.side_factor, 1, "side_factor")
        side = compute_grid_side(n_rows, factor, checks.check_count(self.side_offset, 0, "side_offset"))
        side = max(side, math.isqrt(self._count_clusters(classes, math.inf) - 1) + 1)
        return side, side

    def _radii(self, grid: Grid, default_last: float, *, cut: bool) -> tuple[float, float]:
        sigma = _SIGMAS.get(self.neighborhood, _DEFAULT_SIGMA) if self.sigma is None else self.sigma
        return (checks.check_positive(sigma, "sigma"),) * 2

    def _count_clusters(self, classes: np.ndarray | None, n_units: float) -> int:
        default = int(min(_DEFAULT_CLUSTERS, n_units)) if classes is None else len(classes)
        count = checks.check_count(default if self.n_clusters is None else self.n_clusters, 1, "n_clusters")
        if self.centers == "classes" and (classes is None or count != len(classes)):
            cause = " makes one cluster for each class. Call fit(X, y), without "
            raise InputError(Parameter("centers", "classes"), cause, Parameter("n_clusters"), ".")
        if count > n_units:
            cause = f"{count:,} clusters need as many units, and the map has {n_units:,}. Use a larger "
            raise InputError(cause, Parameter("shape"), ".")
        return count

    def _choose_centers(self, sample: Sample, winners: np.ndarray, codes: np.ndarray | None, count: int) -> np.ndarray:
        """Return `count` different units, matched by minimum-cost assignment to the classes' means or to k-means."""
        if self.centers == "classes" and codes is not None:
            fallback = np.tile(self.codebook_.mean(0), (count, 1))
            means = Sample(sample.values.astype(fallback.dtype), sample.weights).group_means(codes, fallback)
            return linear_sum_assignment(np.nan_to_num(index_points(self).distances(means)))[1]
        hits = np.bincount(winners + 1, sample.weights, self.grid_.n_units + 1)[1:]
        return self._find_kmeans_units(hits if hits.any() else hits + 1, count, self._progress.seed)

    def _find_kmeans_units(self, hits: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Run k-means on the units, weighted by `hits`, in a space where the map's metric is about Euclidean."""
        what = f"Matching {count:,} centres to {len(hits):,} units"
        require_memory(24 * count * len(hits), what, "Ask for fewer clusters.")
        points = self._query(self.codebook_.dtype).search.embed(self.codebook_.astype(np.float64), 0.0)[0]
        points = points - points.mean(0)
        points /= np.abs(points).max() or 1  # so that no square overflows
        rng = np.random.default_rng(seed)
        centroids = kmeans(points[hits > 0], count, hits[hits > 0], rng, n_init=_KMEANS_STARTS).centres
        return np.sort(linear_sum_assignment(cdist(centroids, points, "sqeuclidean"))[1])

    def _find_cluster_pairs(self, rows: np.ndarray | csr_array) -> np.ndarray:
        """Return each row's two clusters, of shape (n, 2). They are the same where it belongs to one."""
        self._check_params()
        k = min(2 if self.fuzzy else 1, len(self.center_units_))
        with checks.name_infinite_column(self):
            clusters, distances = index_points(self, self.cluster_centers_).nearest(rows, k)
        has_second = self.ratio is None or distances[:, -1] <= self.ratio * distances[:, 0]
        return np.stack([clusters[:, 0], np.where(has_second, clusters[:, -1], clusters[:, 0])], 1)

    def _compute_topological_error(self, winners: np.ndarray, weights: np.ndarray | None = None) -> float:
        shape = self.grid_.shape
        return measures.compute_topological_error(shape, winners, self.center_units_, self.adjacency, weights)

    def _compute_accuracy(self, pairs: np.ndarray, classes: np.ndarray, codes: np.ndarray) -> float:
        """`codes` index `classes`, which need not be those of the fit."""
        fitted = {label: code for code, label in enumerate(self.classes_.tolist())}
        true_codes = np.array([fitted.get(label, -1) for label in classes.tolist()])[codes]
        correct = (self._cluster_codes[pairs.T] == true_codes).any(0) & (pairs[:, 0] >= 0)
        return float(correct[codes >= 0].mean())

    def _count_operations(self, winners: np.ndarray) -> float:
        """Each step takes every unit's distance, and 3 operations for each value that the final `winners` move."""
        grid = self.grid_
        cover = check_cover(self.cover, self.cover_kernel, self.cover_sigma)
        footprint = make_footprint(
            grid, NEIGHBORHOOD_FUNCTIONS[self.neighborhood], self._radii(grid, 0, cut=False)[0], cover
        )
        n_moved = measures.count_covered_units(grid.shape, footprint)[winners].mean()
        per_distance = measures.count_distance_flops(self.metric, self._metric.row_shape)
        n_steps = sum(record["rows"] for record in self.history_)
        return float(n_steps * (grid.n_units * per_distance + 3 * self.n_features_in_ * n_moved))

    def _to_state(self) -> State:
        state = super()._to_state() | {"centres": self.center_units_, "operations": getattr(self, "operations_", None)}
        if hasattr(self, "classes_"):
            state |= {"classes": classes_to_state(self.classes_), "matched": self._cluster_codes}
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.n_epochs_ = len(som.history_)
        som.center_units_ = read_array(state, "centres", (None,), som.grid_.n_units)
        if not 0 < len(som.center_units_) == len(set(som.center_units_)):
            raise InputError("its centres are not different units")
        if state["operations"] is not None:
            som.operations_ = float(state["operations"])
        if "classes" in state:
            som.classes_ = classes_from_state(state["classes"])
            som._cluster_codes = read_array(state, "matched", som.center_units_.shape, len(som.classes_))
        return som


def compute_grid_side(n_rows: int, factor: int = 5, offset: int = 0) -> int:
    """The paper's rule for the side of the grid: 45 for 4,096 rows."""
    return max(1, factor * math.ceil(math.log(n_rows)) + offset)


def match_classes(contingency: np.ndarray) -> np.ndarray:
    """Return each cluster's class: by Hungarian matching on a (n_classes, n_clusters) table, or else its commonest."""
    matched = contingency.argmax(0)
    classes, clusters = linear_sum_assignment(contingency, maximize=True)
    matched[clusters] = classes
    return matched
