"""The online map."""

import copy
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.data.engines.choice import make_engine, make_profile
from somatlas._core.data.engines.protocol import Engine
from somatlas._core.data.profile import Profile
from somatlas._core.online import loop
from somatlas._core.online.loop import OnlineProgress, OnlineRule, OnlineTrainer
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators import online_rule as rules
from somatlas.estimators.checkpoint import PathLike, read_resumed_codebook
from somatlas.estimators.checks import CheckedRows, MatrixLike, MetricLike, RandomState
from somatlas.estimators.progress import track_progress
from somatlas.estimators.storage import read_history
from somatlas.estimators.trained import Setup, TrainedMap
from somatlas.io.archive import State, report_damage
from somatlas.schedules import NEIGHBORHOOD_FUNCTIONS

_FALLING_EPOCHS = 20  # with `tol`, as in the batch map
_RECORDED = ("rows", "quantization_error")  # what a stream adds to in the record of an unfinished epoch
_SETTLED = 16  # epochs past the schedule, by which the automatic rate is at its floor


class OnlineSOM(TrainedMap):
    """A self-organizing map, trained row by row by Kohonen's online rule, from a table or a stream.

    Each step finds one row's nearest unit and moves every unit by ``rate * h * (row - unit)``, where h falls with its
    distance from that winner on the grid. The radius and the rate change from epoch to epoch. The input is not scaled.
    A missing value (NaN) moves nothing. A row of weight w moves a unit by ``1 - (1 - rate * h) ** (w / mean weight)``.

    Parameters
    ----------
    shape, topology, wrap, metric, metric_params, init, feature_weights, checkpoint, random_state, verbose
        As for `SOM`.
    neighborhood : str, default="gaussian"
        h at t grid steps: "gaussian", ``exp(-t**2 / (2 * sigma**2))``; "cut_gaussian", that within sigma; "bubble" or
        "circular", 1 within sigma; "rectangular", 1 within sigma along both axes; "triangular", ``1 - t / sigma``;
        "dome", ``sqrt(1 - t**2 / sigma**2)``; "constant", 1 everywhere.
    sigma_start, sigma_end : float, optional
        The first and the last radius; it falls geometrically. The defaults are those of `SOM`, but the last is 2 for
        "triangular" and 1.5 for "dome", and grows until the winner's neighbours are in the `cover`. A stream starts at
        half the longer side.
    n_epochs : int, optional
        That many full passes. By default 40 epochs, among which many shuffled rows are shared out: the
        wider the radius, the fewer.
    learning_rate : float, str or callable, default="auto"
        A number, a function of the epoch (from 0), or a schedule: "auto", "geometric", "linear", "cosine",
        "exponential", "inverse_linear", "inverse_polynomial", "inverse_logarithmic" or "constant". It is capped at 1.
        "auto" falls geometrically from 0.3, the further the more rows each unit has, to no less than 0.01.
    learning_rate_params : dict, optional
        The schedule's constants, such as ``{"gamma1": 0.2}`` for "exponential".
    order : {"shuffled", "fixed", "reversed"}, default="shuffled"
        The rows' order: new in each epoch, as given, or turned round after each epoch.
    cover : float, optional
        Only units whose h is at least this move. By default all do, or with a `cover_kernel` those at 0.5 or more.
    cover_kernel : str, optional
        The neighbourhood that `cover` applies to, if not the one that weights the update.
    cover_sigma : float, optional
        A fixed radius for `cover_kernel`. By default it is the epoch's.
    conscience : bool or (float, float), default=False
        DeSieno's conscience, in training only: a unit's squared distance grows by its running share of the wins, times
        a strength, times the rows' total variance. True is a running rate of 1e-4 and a strength of 10.
    tol : float, optional
        Stop after an epoch at the last radius in which the units' root-mean-square movement is below `tol` times the
        rows' root total variance. The radius then falls over the first 20 epochs.
    stop : callable, optional
        Called as ``stop(som, epoch)`` after each epoch of `fit`, with the map so far. Training ends if it returns True.
    epoch_size : int, optional
        The rows of a stream that count as one epoch; see `partial_fit`.
    n_threads : int, optional
        For queries; by default all cores. The steps follow each other on one.

    Attributes
    ----------
    codebook_, grid_
        As for `SOM`.
    labels_ : ndarray of shape (n,)
        The unit of each training row; after `partial_fit`, of each row of that batch.
    history_ : list of dict
        For each epoch, its `sigma`, `learning_rate`, `rows`, and `quantization_error` as the rows met the map. Those
        of `fit` add their `movement`.
    converged_ : bool
        Whether `tol` or `stop` ended the fit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> som = OnlineSOM(shape=(6, 10), random_state=0).fit(X[::2])
    >>> som.partial_fit(X[1::2]).transform(X).shape
    (150, 2)
    """

    _progress: OnlineProgress

    _CARRIES_ABSENT_FEATURES = True

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        topology: str = "hexagonal",
        wrap: str | None = None,
        metric: MetricLike = "euclidean",
        metric_params: dict[str, Any] | None = None,
        neighborhood: str = "gaussian",
        sigma_start: float | None = None,
        sigma_end: float | None = None,
        n_epochs: int | None = None,
        learning_rate: float | str | Callable[[int], float] = "auto",
        learning_rate_params: dict[str, Any] | None = None,
        order: str = "shuffled",
        cover: float | None = None,
        cover_kernel: str | None = None,
        cover_sigma: float | None = None,
        conscience: bool | tuple[float, float] = False,
        tol: float | None = None,
        stop: Callable[["OnlineSOM", int], object] | None = None,
        epoch_size: int | None = None,
        init: str | ArrayLike = "pca",
        feature_weights: ArrayLike | None = None,
        checkpoint: PathLike | None = None,
        n_threads: int | None = None,
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.wrap = wrap
        self.metric = metric
        self.metric_params = metric_params
        self.neighborhood = neighborhood
        self.sigma_start = sigma_start
        self.sigma_end = sigma_end
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.learning_rate_params = learning_rate_params
        self.order = order
        self.cover = cover
        self.cover_kernel = cover_kernel
        self.cover_sigma = cover_sigma
        self.conscience = conscience
        self.tol = tol
        self.stop = stop
        self.epoch_size = epoch_size
        self.init = init
        self.feature_weights = feature_weights
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the map afresh. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `SOM.fit`, but all the rows are read into memory.
        """
        with self._fitting():
            rows = checks.check_rows(self, X, reset=True)
            self._run_epochs(rows, sample_weight, self._prepare_fit(rows, y, sample_weight, sampled=False))
        return self

    def partial_fit(self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one step for each row of a batch. If that fails or is interrupted, the estimator stays as it was.

        The radius and the rate follow the number of rows seen, however they are cut into batches: `epoch_size` rows
        (by default half as many as the units, and at least 50) count as an epoch. After `n_epochs` of them the radius
        and the rate stay at their last values, and the map keeps following the stream; "auto" falls on to 0.01. A
        fitted or loaded map goes on from where it stopped, and one from `from_codebook` at the end of the schedule.

        The first batch of a new map settles its start and, if they are not given, its shape and its metric's matrix.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
            Shuffled within the batch if `order` is "shuffled".
        y : array of shape (n,), optional
            The rows' classes, for ``metric="learned"``. Only those of a new map's first batch are used.
        sample_weight : array of shape (n,), optional
            Relative to the mean weight of all the rows so far.
        """
        with self._fitting():
            rows = checks.check_rows(self, X, reset=not self.__sklearn_is_fitted__())
            self._stream(rows, y, sample_weight)
        return self

    def _run_epochs(
        self,
        rows: CheckedRows,
        sample_weight: ArrayLike | None,
        setup: Setup,
        stop: Callable[[int], bool] | None = None,
    ) -> None:
        """Train from the start. A subclass's ``stop(epoch)`` is asked after each epoch, before the user's."""
        tol = None if self.tol is None else checks.check_positive(self.tol, "tol")
        if self.stop is not None and not callable(self.stop):
            raise InputError(Parameter("stop"), f" must be a function of the map and the epoch; got {self.stop!r}.")
        self._begin(setup)
        progress = self._progress
        weights = progress.weigh(checks.check_weights(sample_weight, rows.shape[0], "sample_weight"), rows.shape[0])
        shared_out = self.n_epochs is None and self.order == "shuffled"
        n_parts = loop.plan_epochs_per_lap(progress.n_seen, setup.grid.n_units) if shared_out else 1
        progress.epoch_size = progress.n_seen // n_parts
        if setup.resumed is not None:
            self._resume(setup.resumed)
        rule, trainer = self._make_trainer(rows, weights, setup.engine, setup.profile, setup.profile.mean)
        get_indices = loop.make_row_order(trainer.listed, self.order, setup.seed, n_parts)

        remaining = range(self._progress.epoch, self._n_epochs())
        with closing(track_progress(remaining, [1] * len(remaining), self.verbose)) as epochs:
            for epoch in epochs:
                indices = get_indices(epoch)
                if shared_out:
                    n_taken = loop.plan_epoch_rows(rule.sigmas, epoch, len(indices), n_parts, self.grid_.n_units)
                    indices = indices[:n_taken]
                codebook, record = trainer.run_epoch(self._fill_absent(), indices)
                self.codebook_ = self._metric.blank_absent(codebook)
                self.history_.append(record)
                settled = tol is not None and record["sigma"] == rule.sigmas[-1] and record["movement"] < tol
                self.converged_ = settled or (stop is not None and bool(stop(epoch)))
                if self.stop is not None and not self.converged_:
                    self.converged_ = bool(self.stop(self._snapshot(), epoch))
                if self.converged_:
                    break
                if setup.checkpoint:
                    state = {"codebook": codebook, "history": self.history_, "position": vars(self._progress)}
                    setup.checkpoint.write(state)
        self.labels_ = self._winners(rows)
        if setup.checkpoint:
            setup.checkpoint.remove()

    def _stream(self, rows: CheckedRows, y: ArrayLike | None, sample_weight: ArrayLike | None) -> None:
        n_rows = rows.shape[0]
        if self.__sklearn_is_fitted__():
            self._query(self.codebook_.dtype)  # the kernels check no bounds
            self.codebook_ = self.codebook_.astype(checks.choose_float_type(rows, self.codebook_), copy=False)
            self._progress = copy.copy(self._progress) if hasattr(self, "_progress") else self._settled_progress()
            weights = checks.check_sample_weight(sample_weight, n_rows)
            engine = make_engine(rows, weights, self.codebook_.dtype, self._device(), passes=False)
            profile = make_profile(engine, self._metric, None, self._progress.seed)
            if self._metric.kept is not None:  # a feature that turns up only now starts at its mean
                history, means = self.history_, np.where(profile.observed, profile.mean, np.nan).astype(engine.dtype)
                self._adopt(np.where(np.isnan(self.codebook_), means, self.codebook_), self.grid_, self._metric)
                self.history_, profile.metric = history, self._metric
        else:
            setup = self._prepare_fit(rows, y, sample_weight, sampled=False, resumable=False)
            self._begin(setup)
            self._progress.streamed = True
            engine, profile = setup.engine, setup.profile
        progress = self._progress
        if self.epoch_size is not None:
            progress.epoch_size = checks.check_count(self.epoch_size, 1, "epoch_size")
        weights = progress.weigh(checks.check_weights(sample_weight, n_rows, "sample_weight"), n_rows)
        _, trainer = self._make_trainer(rows, weights, engine, profile, None)
        indices = trainer.listed
        if self.order == "shuffled" and len(indices) > 1:
            indices = np.random.default_rng([progress.seed, progress.n_seen, 1]).permutation(indices)
        self.history_ = list(self.history_)
        self.codebook_ = self._metric.blank_absent(trainer.run_stream(self._fill_absent(), indices, self.history_))
        self.labels_ = self._winners(rows)

    def _fill_absent(self) -> np.ndarray:
        """Return the codebook as the kernels take it, without NaN. No row moves the features that had it."""
        return self.codebook_ if self._metric.kept is None else np.nan_to_num(self.codebook_)

    def _begin(self, setup: Setup) -> None:
        """Become the untrained map."""
        self._set_fitted(setup.initial_codebook(setup.grid), setup.grid, setup.profile.metric, [], None)
        self._progress = OnlineProgress(loop.plan_stream_epoch_size(setup.grid.n_units), setup.seed)
        self.converged_ = False

    def _settled_progress(self) -> OnlineProgress:
        seed = checks.draw_seed(self.random_state)
        return OnlineProgress(loop.plan_stream_epoch_size(self.grid_.n_units), seed, epoch=self._n_epochs() + _SETTLED)

    def _resume(self, stored: State) -> None:
        with report_damage(str(self.checkpoint)):
            self.codebook_ = self._metric.blank_absent(read_resumed_codebook(stored, self.grid_, self.n_features_in_))
            self._progress = rules.read_progress(stored["position"], self.grid_.n_units)
            self.history_ = read_history(stored, *_RECORDED)

    def _make_trainer(
        self, rows: CheckedRows, weights: np.ndarray | None, engine: Engine, profile: Profile, mean: np.ndarray | None
    ) -> tuple[OnlineRule, OnlineTrainer]:
        """Return the rule and a trainer. A stream's `mean` is not known, and the units' stands in for it."""
        checks.check_choice(self.neighborhood, NEIGHBORHOOD_FUNCTIONS, "neighborhood")
        checks.check_choice(self.order, loop.ORDERS, "order")
        kernel, cover = (
            NEIGHBORHOOD_FUNCTIONS[self.neighborhood],
            rules.check_cover(self.cover, self.cover_kernel, self.cover_sigma),
        )
        n_epochs, progress = max(1, self._n_epochs()), self._progress
        starts_wide = kernel.cut or cover.level > 0 or progress.streamed
        factor = 1.0 if kernel.cut or cover.level > 0 else self._shrink_radii(self.grid_)
        first, last = self._radii(self.grid_, rules.choose_last_sigma(kernel, cover) * factor, cut=starts_wide)
        n_falling = n_epochs if self.tol is None else min(n_epochs, _FALLING_EPOCHS)
        if isinstance(self.learning_rate, str) and self.learning_rate == "constant" and progress.constant_rate is None:
            progress.constant_rate = loop.compute_constant_rate(rows, weights, profile.limits)
        rule = OnlineRule(
            kernel,
            cover,
            rules.schedule_sigmas(first, last, n_falling, n_epochs),
            rules.check_rate(self.learning_rate, self.learning_rate_params, n_epochs, progress.constant_rate),
            rules.check_conscience(self.conscience),
        )
        if rule.conscience and mean is not None:
            progress.spread = loop.measure_spread(mean, engine.load(), self._metric)
        elif rule.conscience:
            spread = loop.measure_spread(self.codebook_.mean(0, np.float64), engine.load(), self._metric)
            progress.note_spread(spread, rows.shape[0])
        return rule, OnlineTrainer(rows, weights, profile, self.grid_, rule, progress)

    def _n_epochs(self) -> int:
        return loop.EPOCHS if self.n_epochs is None else checks.check_count(self.n_epochs, 0, "n_epochs")

    def _snapshot(self) -> Self:
        """Return the map so far, which the user may keep or change without disturbing the fit."""
        som = copy.copy(self)
        som.codebook_, som.history_ = self.codebook_.copy(), list(self.history_)
        som._progress = replace(self._progress)
        return som

    def _to_state(self) -> State:
        progress = vars(self._progress) if hasattr(self, "_progress") else None
        return super()._to_state() | {"position": progress, "converged": getattr(self, "converged_", False)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.converged_, som.history_ = bool(state["converged"]), read_history(state, *_RECORDED)
        if state["position"] is not None:
            som._progress = rules.read_progress(state["position"], som.grid_.n_units)
        return som
