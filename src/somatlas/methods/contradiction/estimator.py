"""`ContradictionSOM`: the map that is trained by contradiction resolution."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from somatlas import quality
from somatlas._core.batch.loop import History, find_labels
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.profile import Profile
from somatlas._core.data.robust_scale import clip_outliers, estimate_metric_ratio, robust_range
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checkpoint import PathLike, read_resumed_codebook
from somatlas.estimators.checks import MatrixLike, MetricLike, RandomState
from somatlas.estimators.progress import track_progress
from somatlas.estimators.storage import read_history
from somatlas.estimators.trained import Setup, TrainedMap
from somatlas.grid import Grid
from somatlas.io.archive import State, report_damage
from somatlas.methods.contradiction import training
from somatlas.methods.contradiction.firing import make_outer_kernel
from somatlas.methods.contradiction.training import FiringModel, LogFiring

_FIRING_FIELDS = {"optimal": "optimal", "self": "p", "outer": "q"}
_RANGES_PER_SPREAD = 5  # at a beta of 1
_MAX_BETA = 1e50  # beyond it, and below its inverse, the firing no longer changes
_DECAY_EPOCHS = 5  # in which the radius' excess over the last radius falls by a factor of e
_MAX_EPOCHS = 50
_SETTLED_RADIUS = 1.05  # of the last. Above it, units that stand still are only waiting for the radius to fall
_QUARTILE_ROWS = 4096
_MAX_UNSAMPLED_ROWS = 20_000
_N_FULL_EPOCHS = 2  # the last ones, which take all rows of a larger table
_HISTORY_KEYS = ("sigma", "rows", "movement")  # what queries and a resumed fit read


class ContradictionSOM(TrainedMap):
    """A map trained by Kamimura's contradiction resolution, which sharpens the borders between groups.

    Each unit responds to a row twice: by its own distance to it (self-evaluation), and by the responses of the row's
    nearest units, smoothed over the grid (outer-evaluation). It then moves to the mean of all rows, weighted by the
    product of the two. The input is not scaled. NaN is a missing value. A trained map has the methods of `SOM`.

    Parameters
    ----------
    shape : (int, int), optional
        Rows and columns. By default as for `SOM`.
    beta : float, default=10
        How sharply a unit responds. At distance d it does so by ``exp(-d**2 / (2 * spread**2))``, and the spread is
        5 / beta times the features' mean range, without far outliers. A higher beta fits the rows more closely.
    n_winners : int, optional
        How many of a row's nearest units take part in the outer-evaluation. Fewer fit more closely, and keep less
        order. By default a quarter of the units, from 3 to 40. More than the map has means all.
    include_self : bool, default=False
        Whether a unit takes part in its own outer-evaluation. With all units as winners, that is Kamimura's earlier
        method.
    spread : float, optional
        The spread itself, in the rows' units, in place of `beta`.
    topology, wrap, metric, metric_params
        As for `SOM`.
    sigma_start, sigma_end : float, optional
        The radius of the Gaussian on the grid, in steps. It decays from half of the longer side towards 1.
    n_epochs : int, optional
        At most that many iterations, each over all rows. By default at most 50, and of more than 20,000 rows all but
        the last two take a sample.
    tol : float or None, default=5e-4
        Stop once the radius has settled and the units' root-mean-square movement is below `tol` times the rows' root
        total variance. None never stops early.
    init, feature_weights, checkpoint, n_threads, random_state, verbose
        As for `SOM`.

    Attributes
    ----------
    codebook_, grid_, labels_
        As for `SOM`.
    spread_, n_winners_
        The values that were used.
    history_ : list of dict
        For each iteration, its ``sigma`` and ``rows``, their ``quantization_error`` and ``free_energy`` before its
        update, and its ``movement``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> som = ContradictionSOM((6, 10), beta=15, n_winners=8).fit(X)
    >>> som.firing(X).shape
    (150, 60)
    """

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        beta: float = 10.0,
        n_winners: int | None = None,
        include_self: bool = False,
        spread: float | None = None,
        topology: str = "hexagonal",
        wrap: str | None = None,
        metric: MetricLike = "euclidean",
        metric_params: dict[str, Any] | None = None,
        sigma_start: float | None = None,
        sigma_end: float | None = None,
        n_epochs: int | None = None,
        tol: float | None = 5e-4,
        init: str | ArrayLike = "pca",
        feature_weights: ArrayLike | None = None,
        checkpoint: PathLike | None = None,
        n_threads: int | None = None,
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.beta = beta
        self.n_winners = n_winners
        self.include_self = include_self
        self.spread = spread
        self.topology = topology
        self.wrap = wrap
        self.metric = metric
        self.metric_params = metric_params
        self.sigma_start = sigma_start
        self.sigma_end = sigma_end
        self.n_epochs = n_epochs
        self.tol = tol
        self.init = init
        self.feature_weights = feature_weights
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the map. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `SOM.fit`.
        """
        with self._fitting():
            rows = checks.check_rows(self, X, reset=True, chunks=True)
            n_epochs = _MAX_EPOCHS if self.n_epochs is None else checks.check_count(self.n_epochs, 0, "n_epochs")
            if self.tol is not None:
                checks.check_positive(self.tol, "tol")
            sampled = self.n_epochs is None and rows.shape[0] > _MAX_UNSAMPLED_ROWS
            setup = self._prepare_fit(rows, y, sample_weight, sampled=sampled)
            profile, grid = setup.profile, setup.grid
            self._resolve_params(grid, profile.metric, *profile.take_sample(_QUARTILE_ROWS), profile.limits)
            n_sampled = n_epochs - _N_FULL_EPOCHS if sampled else 0
            codebook, history = self._train(setup, n_epochs, n_sampled, issparse(rows))
            labels = find_labels(setup.engine, profile, codebook, grid)
            self._set_fitted(codebook, grid, profile.metric, history, labels)
            if setup.checkpoint:
                setup.checkpoint.remove()
        return self

    @classmethod
    def from_codebook(cls, codebook: ArrayLike, shape: tuple[int, int], **params: Any) -> Self:
        """Return a fitted map with the given units. Unless `spread` is given, `beta` refers to the units' own range.

        Parameters
        ----------
        codebook, shape, **params
            As for `SOM.from_codebook`.
        """
        som = super().from_codebook(codebook, shape, **params)
        units = som.codebook_
        limits = np.array([units.min(0), units.max(0)], np.float64)
        som._resolve_params(som.grid_, som._metric, units, np.ones(len(units)), limits)
        return som

    def firing(self, X: MatrixLike, kind: str = "optimal") -> np.ndarray:
        """Return the probability that each unit fires for each row, of shape (n, n_units); NaN if it cannot be placed.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
        kind : {"optimal", "self", "outer"}, default="optimal"
            By the unit's own distance ("self"), by the winners around it ("outer"), or by the product of the two,
            which is what training uses.
        """
        checks.check_choice(kind, _FIRING_FIELDS, "kind")
        rows = self._check_rows(X)
        n_units = self.grid_.n_units
        if not getattr(rows, "lazy", False):
            what = f"A matrix of {rows.shape[0]:,} rows by {n_units:,} units"
            require_memory(16 * rows.shape[0] * n_units, what, "Pass fewer rows at a time.")
        measure = self._bind_measure(lambda logs: np.exp(getattr(logs, _FIRING_FIELDS[kind])))
        return self._query_blocks(rows, lambda query, block: (measure(block),))[0]

    def contradiction(self, X: MatrixLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean Kullback-Leibler divergence of the self-evaluation from the outer-evaluation, in nats.

        A single winner that does not count itself has no outer-evaluation, which makes that infinite. The divergence
        is then that of the optimal firing.

        Parameters
        ----------
        X, sample_weight
            As for `fit`.
        """

        def compute_divergence(logs: LogFiring) -> np.ndarray:
            log_p = logs.optimal if self.n_winners_ == 1 and not self.include_self else logs.p
            log_ratios = np.subtract(log_p, logs.q, out=np.zeros_like(log_p), where=log_p > -np.inf)
            return np.einsum("ij,ij->i", np.exp(log_p), log_ratios)

        return self._average_measure(X, compute_divergence, sample_weight)

    def free_energy(self, X: MatrixLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean squared distance under the optimal firing, plus ``2 * spread_**2`` times its contradiction.

        An iteration lowers it for the outer-evaluation that it began with. That changes too, so it may still rise.

        Parameters
        ----------
        X, sample_weight
            As for `fit`.
        """
        return self._average_measure(X, lambda logs: logs.free_energy, sample_weight) * self.spread_ * self.spread_

    def mutual_information(
        self, X: MatrixLike, sample_weight: ArrayLike | None = None, *, spread: float | None = None
    ) -> float:
        """Return the mutual information between rows and units, on at most 100,000 rows.

        Parameters
        ----------
        X, sample_weight, spread
            As for `somatlas.quality.mutual_information`.
        """
        return quality.mutual_information(self, X, spread=spread, sample_weight=sample_weight)

    @property
    def converged_(self) -> bool:
        """Whether `tol` was reached."""
        return self._has_converged(self.history_)

    def _train(self, setup: Setup, n_epochs: int, n_sampled: int, sparse: bool) -> tuple[np.ndarray, History]:
        """Iterate from the start or the checkpoint. The first `n_sampled` epochs take a sample of the rows."""
        profile, grid = setup.profile, setup.grid
        history: History = []
        if setup.resumed is None:
            codebook = _clip_outliers_for_start(setup).initial_codebook(grid)
        else:
            with report_damage(str(self.checkpoint)):
                codebook = read_resumed_codebook(setup.resumed, grid, setup.engine.n_features)
                history = read_history(setup.resumed, *_HISTORY_KEYS)
        first, last = self._radii(grid, 1.0, cut=True)
        plan = {epoch: profile.sample if epoch < n_sampled else setup.engine for epoch in range(len(history), n_epochs)}
        with closing(track_progress(plan.items(), [each.n_rows for each in plan.values()], self.verbose)) as epochs:
            for epoch, engine in epochs:
                # A map that has converged on the sample still gets an epoch on all rows.
                if self._has_converged(history) and history[-1]["rows"] >= engine.n_rows:
                    continue
                radius = last + (first - last) * math.exp(-epoch / _DECAY_EPOCHS)
                model = self._make_model(codebook, profile.metric, grid, radius)
                # The mean will not do as a centre: one outlier would take it far from all the other rows.
                center = np.zeros(engine.n_features) if sparse else np.median(codebook, 0).astype(np.float64)
                add_block = partial(training.accumulate_firing, model, center, profile.has_missing, self._threads())
                sums = engine.sum_blocks(add_block)
                codebook = training.update_codebook(codebook, sums, center, profile.limits)
                error, energy, weight = sums.errors.tolist()
                scale = self.spread_ / weight if weight else math.nan
                history.append(
                    {"sigma": radius, "shape": grid.shape, "rows": engine.n_rows, "features": engine.n_features}
                    | {"quantization_error": error * scale, "free_energy": energy * scale * self.spread_}
                    | {"movement": profile.movement(model.codebook, codebook)}
                )
                if setup.checkpoint:
                    setup.checkpoint.write({"codebook": codebook, "history": history})
        return codebook, history

    def _has_converged(self, history: History) -> bool:
        if self.tol is None or not history:
            return False
        return history[-1]["movement"] < self.tol and history[-1]["sigma"] <= _SETTLED_RADIUS * (self.sigma_end or 1.0)

    def _resolve_params(
        self, grid: Grid, metric: Metric, sample: np.ndarray | csr_array, weights: np.ndarray, limits: np.ndarray
    ) -> None:
        """Check the method's own parameters, and set `n_winners_` and `spread_`. `limits` is (2, n_features)."""
        beta = min(max(checks.check_positive(self.beta, "beta"), 1 / _MAX_BETA), _MAX_BETA)
        if not isinstance(self.include_self, bool | np.bool_):
            raise InputError(Parameter("include_self"), f" must be True or False; got {self.include_self!r}.")
        n_winners = count_default_winners(grid.n_units) if self.n_winners is None else self.n_winners
        self.n_winners_ = min(grid.n_units, checks.check_count(n_winners, 1, "n_winners"))
        if self.spread is not None:
            self.spread_ = checks.check_positive(self.spread, "spread")
            return
        scales = metric.sqrt_weights(sample.shape[1])
        ratio = 1.0
        if metric.kind != "euclidean":
            ratio = estimate_metric_ratio(sample, scales, lambda points: PointIndex(points, metric).distances(points))
        spread = _RANGES_PER_SPREAD * ratio * robust_range(sample, weights, limits, scales) / beta
        self.spread_ = min(max(spread, 1e-300), 1e300)

    def _make_model(self, codebook: np.ndarray, metric: Metric, grid: Grid, radius: float) -> FiringModel:
        if not 1 <= self.n_winners_ <= grid.n_units:  # the kernels check no bounds
            raise InputError(f"n_winners_ must be from 1 to {grid.n_units:,}; got {self.n_winners_!r}.")
        outer = make_outer_kernel(grid, radius, self.n_winners_, bool(self.include_self))
        return FiringModel(codebook, metric, self.spread_, outer)

    def _bind_measure(self, measure: Callable[[LogFiring], np.ndarray]) -> Callable[..., np.ndarray]:
        """Return `measure` as a function of rows, at the last radius. It keeps the map as it is now, for Dask."""
        self._require_fitted()
        radius = self.history_[-1]["sigma"] if self.history_ else self._radii(self.grid_, 1.0, cut=True)[1]
        model = self._make_model(self.codebook_, self._metric, self.grid_, radius)
        return partial(training.measure_firing, model, measure, self._threads())

    def _average_measure(
        self, X: MatrixLike, measure: Callable[[LogFiring], np.ndarray], sample_weight: ArrayLike | None
    ) -> float:
        """Return the weighted mean of a `measure` that only rounding makes negative."""
        measure_rows = self._bind_measure(measure)
        return self._average_over_rows(X, sample_weight, lambda query, block: np.maximum(measure_rows(block), 0))

    def _to_state(self) -> State:
        return super()._to_state() | {"spread": self.spread_, "n_winners": self.n_winners_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.spread_ = checks.check_positive(state["spread"], "its spread")
        som.n_winners_ = checks.check_count(state["n_winners"], 1, "its number of winners")
        if som.n_winners_ > som.grid_.n_units:
            raise InputError("it has more winners than units")
        for record in read_history(state, *_HISTORY_KEYS)[-1:]:
            checks.check_positive(record["sigma"], "its radius")
        return som


def count_default_winners(n_units: int) -> int:
    return min(40, max(3, n_units // 4))


def _clip_outliers_for_start(setup: Setup) -> Setup:
    """Return a setup whose rows are winsorized. One outlier would stretch the start to where no unit ever fires."""
    sample, weights = setup.profile.take_sample(_QUARTILE_ROWS)
    if not isinstance(setup.init, str) or issparse(sample):
        return setup
    metric = setup.profile.metric
    clipped = clip_outliers(sample, weights, metric.sqrt_weights(sample.shape[1]))
    if clipped is None:
        return setup
    engine = MemoryEngine(clipped, weights, setup.engine.dtype, setup.engine.device)
    return setup._replace(profile=Profile(engine, metric, None, setup.seed))
