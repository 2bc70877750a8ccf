"""The cognitive map: an online map with a fixed kernel, cluster centres, and membership in at most two of them."""

import copy
import math
import time
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from somatlas._core.devices.cpu import Cpu
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.labels import classes_from_state, classes_to_state, labels_of_rows
from somatlas.estimators.online import OnlineSOM
from somatlas.estimators.storage import stored_array
from somatlas.estimators.trained import Setup
from somatlas.io.archive import State
from somatlas.methods.cognitive import measures
from somatlas.methods.cognitive.centres import centre_units, matched_classes
from somatlas.methods.cognitive.scoring import Measured
from somatlas.quality.metric import unnamed, with_units
from somatlas.quality.rows import Sample

# The paper's kernels: exp(-t**2 / 16), a square of side 4, and otherwise a radius of 4.
_SIGMAS = {"gaussian": math.sqrt(8), "cut_gaussian": math.sqrt(8), "rectangular": 2.0}
_RADIUS, _CLUSTERS = 4.0, 16


def grid_side(n_rows: int, factor: int = 5, offset: int = 0) -> int:
    """The paper's rule for the side of the grid: 45 for 4,096 rows."""
    return max(1, factor * math.ceil(math.log(n_rows)) + offset)


class CognitiveMap(Measured, OnlineSOM):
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
    neighborhood : str, default="gaussian"
        The kernel, as for `OnlineSOM`.
    sigma : float, optional
        Its radius. By default the paper's: √8 for the Gaussian, 2 for "rectangular", and otherwise 4.
    learning_rate : float, str or callable, default="cosine"
    n_epochs : int, default=40
    order : {"fixed", "shuffled", "reversed"}, default="fixed"
    cover : float, default=0.5
    init : {"uniform", "sample", "pca"} or array, default="uniform"
    target_error : float, optional
        Stop after an epoch that brings the paper's topological error down to this.
    adjacency : {"cross", "square", "hexagon"}, default="cross"
        The 4, 8 or 6 neighbours of a centre, in that error.
    side_factor, side_offset : int, default=5 and 0
    metric_params, learning_rate_params, cover_kernel, cover_sigma, conscience, tol, stop, feature_weights, checkpoint
        As for `OnlineSOM`, and so are `n_threads`, `random_state` and `verbose`.

    Attributes
    ----------
    center_units_ : ndarray of shape (n_clusters,)
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Those units' rows of `codebook_`.
    classes_, cluster_classes_ : ndarray
        Only with labels: the classes, and that of each cluster.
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

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_clusters: int | None = None,
        centers: str = "kmeans",
        fuzzy: bool = False,
        ratio: float | None = None,
        neighborhood: str = "gaussian",
        sigma: float | None = None,
        learning_rate: Any = "cosine",
        learning_rate_params: dict[str, Any] | None = None,
        n_epochs: int = 40,
        order: str = "fixed",
        cover: float | None = 0.5,
        cover_kernel: str | None = None,
        cover_sigma: float | None = None,
        conscience: Any = False,
        tol: float | None = None,
        target_error: float | None = None,
        adjacency: str = "cross",
        stop: Any = None,
        side_factor: int = 5,
        side_offset: int = 0,
        init: Any = "uniform",
        feature_weights: Any = None,
        checkpoint: Any = None,
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.metric = metric
        self.metric_params = metric_params
        self.n_clusters = n_clusters
        self.centers = centers
        self.fuzzy = fuzzy
        self.ratio = ratio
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

    @classmethod
    def from_codebook(cls, codebook: Any, shape: tuple[int, int], **params: Any) -> Self:
        """A fitted map with the given units, which all count alike in the choice of its centres."""
        som = super().from_codebook(codebook, shape, **params)
        count = som._cluster_count(None, som.grid_.n_units)
        som.center_units_ = som._k_means_centres(np.ones(som.grid_.n_units), count, som._settled_position().seed)
        return som

    @property
    def partial_fit(self) -> Any:
        raise AttributeError("A CognitiveMap's centres need all the rows. Use OnlineSOM for a stream.")

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self.codebook_[self.center_units_]

    @property
    def cluster_classes_(self) -> np.ndarray:
        return self.classes_[self._matched]

    def predict_cluster(self, X: Any) -> np.ndarray:
        """Each row's nearest centre, or -1 if it cannot be placed."""
        return self._nearest_centres(X, 1)[1][:, 0]

    def predict_class(self, X: Any) -> np.ndarray:
        """The class of each row's nearest centre. A row that cannot be placed gets that of the first."""
        self._require_classes()
        return self.cluster_classes_[np.maximum(self.predict_cluster(X), 0)]

    def membership(self, X: Any) -> np.ndarray:
        """Each row's shares in the clusters, shape (n, n_clusters): 1 in one, or if `fuzzy` a half in each of two."""
        pairs = self._cluster_pairs(X)
        return measures.halves(pairs, len(self.center_units_))

    def class_membership(self, X: Any) -> np.ndarray:
        """Each row's shares in the `classes_`, shape (n, n_classes), by those of its clusters."""
        self._require_classes()
        return measures.halves(np.append(self._matched, -1)[self._cluster_pairs(X)], len(self.classes_))

    def _nearest_centres(self, X: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        self._require_fitted()
        rows = checks.check_rows(self, X, reset=False)
        return with_units(self, self.cluster_centers_).kneighbors(rows, min(k, len(self.center_units_)))

    def _cluster_pairs(self, X: Any) -> np.ndarray:
        """Each row's two clusters, which are the same where it has one."""
        (distances, clusters), ratio = self._nearest_centres(X, 2 if self.fuzzy else 1), self._checked_ratio()
        both = ratio is None or distances[:, -1] <= ratio * distances[:, 0]
        return np.stack([clusters[:, 0], np.where(both, clusters[:, -1], clusters[:, 0])], 1)

    def _checked_ratio(self) -> float | None:
        if self.ratio is not None and checks.check_positive(self.ratio, "ratio") < 1:
            raise ValueError(f"ratio must be 1 or more, as the second centre is never nearer; got {self.ratio!r}.")
        return self.ratio

    def _fit(self, rows: Any, sample_weight: Any, device: Cpu) -> None:
        checks.check_choice(self.centers, ("kmeans", "classes"), "centers")
        checks.check_choice(self.adjacency, measures.ADJACENCIES, "adjacency")
        self._checked_ratio()
        if self.target_error is not None and not (isinstance(self.target_error, Real) and 0 <= self.target_error <= 1):
            raise ValueError(f"target_error must be a number from 0 to 1; got {self.target_error!r}.")
        classes, codes = (None, None) if self._y is None else labels_of_rows(self._y, rows.shape[0])
        weights = checks.check_sample_weight(sample_weight, rows.shape[0])
        given = Sample(rows, np.ones(rows.shape[0]) if weights is None else weights)
        self._training = given, codes, None if classes is None else len(classes)

        started = time.thread_time()
        super()._fit(rows, sample_weight, device)
        self.fit_seconds_, self.n_epochs_ = time.thread_time() - started, len(self.history_)
        self._place_centres(self.labels_)
        self.operations_ = self._operations(given.weights)
        del self._training
        self.__dict__.pop("classes_", None)
        if classes is not None and codes is not None:
            self.classes_, self._matched = classes, np.arange(len(classes))
            if self.centers == "kmeans":
                nearest = with_units(self, self.cluster_centers_).predict(rows)
                table = np.zeros((len(classes) + 1, len(self.center_units_) + 1))  # -1 falls in the last of each
                np.add.at(table, (codes, nearest), given.weights)
                self._matched = matched_classes(table[:-1, :-1])

    def _set_up(self, rows: Any, sample_weight: Any, device: Cpu, *, sampled: bool) -> Setup:
        sized, n_classes = copy.copy(self), self._training[2]
        if self.shape is None and isinstance(self.init, str):
            factor = checks.check_count(self.side_factor, 1, "side_factor")
            side = grid_side(rows.shape[0], factor, checks.check_count(self.side_offset, 0, "side_offset"))
            sized.shape = (max(side, math.isqrt(self._cluster_count(n_classes, math.inf) - 1) + 1),) * 2
        setup = OnlineSOM._set_up(sized, rows, sample_weight, device, sampled=sampled)
        self._cluster_count(n_classes, setup.grid.n_units)
        return setup

    def _radii(self, grid: Any, default_last: float, *, cut: bool) -> tuple[float, float]:
        sigma = _SIGMAS.get(self.neighborhood, _RADIUS) if self.sigma is None else self.sigma
        return (checks.check_positive(sigma, "sigma"),) * 2

    def _stops(self, epoch: int) -> bool:
        if self.target_error is None:
            return super()._stops(epoch)
        given = self._training[0]
        self._place_centres(winners := self._winners(given.values))
        error = measures.centre_error(self.grid_.shape, winners, self.center_units_, self.adjacency, given.weights)
        self.history_[-1]["topological_error"] = error
        return error <= self.target_error or super()._stops(epoch)

    def _cluster_count(self, n_classes: int | None, n_units: float) -> int:
        if self.centers == "classes" and (n_classes is None or self.n_clusters not in (None, n_classes)):
            raise ValueError("centers='classes' makes one cluster for each class. Call fit(X, y), without n_clusters.")
        count = (n_classes or int(min(_CLUSTERS, n_units))) if self.n_clusters is None else self.n_clusters
        if checks.check_count(count, 1, "n_clusters") > n_units:
            raise ValueError(f"{count:,} clusters need as many units, and the map has {n_units:,}. Use a larger shape.")
        return count

    def _place_centres(self, winners: np.ndarray) -> None:
        given, codes, n_classes = self._training
        if self.centers == "classes" and codes is not None:
            fallback = np.tile(self.codebook_.mean(0), (n_classes or 0, 1))
            means = Sample(given.values.astype(fallback.dtype, copy=False), given.weights).group_means(codes, fallback)
            distances = unnamed(self).distances(means)
            self.center_units_ = linear_sum_assignment(np.nan_to_num(distances))[1]
        else:
            hits = np.bincount(winners + 1, given.weights, self.grid_.n_units + 1)[1:]
            count = self._cluster_count(n_classes, self.grid_.n_units)
            self.center_units_ = self._k_means_centres(hits, count, self._position.seed)

    def _k_means_centres(self, hits: np.ndarray, count: int, seed: int) -> np.ndarray:
        what = f"Matching {count:,} centres to {len(hits):,} units"
        require_memory(24 * count * len(hits), what, "Ask for fewer clusters.")
        points = self._query(self.codebook_.dtype).search.embed(self.codebook_.astype(np.float64), 0.0)[0]
        return centre_units(points, hits if hits.any() else hits + 1, count, seed)

    def _to_state(self) -> State:
        state = super()._to_state() | {"centres": self.center_units_, "operations": getattr(self, "operations_", None)}
        if hasattr(self, "classes_"):
            state |= {"classes": classes_to_state(self.classes_), "matched": self._matched}
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.center_units_, som.n_epochs_ = stored_array(state, "centres", (None,), som.grid_.n_units), len(som.history_)
        if not 0 < len(som.center_units_) == len(set(som.center_units_)):
            raise ValueError("its centres are not different units")
        if state["operations"] is not None:
            som.operations_ = float(state["operations"])
        if "classes" in state:
            som.classes_ = classes_from_state(state["classes"])
            som._matched = stored_array(state, "matched", som.center_units_.shape, len(som.classes_))
        return som
