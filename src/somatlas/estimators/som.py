"""The batch map."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.batch.loop import TrainingState, train
from somatlas._core.batch.plan import make_full_passes, plan_passes
from somatlas._core.data.engines.choice import make_device
from somatlas._core.data.engines.measured import MeasuredEngine
from somatlas._core.devices.protocol import Device, Pass
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap, Matches
from somatlas.estimators.checkpoint import Checkpoint, PathLike, read_resumed_codebook
from somatlas.estimators.checks import MatrixLike, MetricLike, RandomState
from somatlas.estimators.progress import track_progress
from somatlas.estimators.storage import read_history
from somatlas.estimators.trained import Setup, TrainedMap
from somatlas.io.archive import report_damage
from somatlas.schedules import NEIGHBORHOODS

_MOST_PASSES, _FALLING_PASSES = 200, 20  # with `tol`
_MEASURED_LAST_SIGMA = 0.3  # with errors: at a wider radius, a neighbour's precise rows outweigh a unit's own


class SOM(TrainedMap):
    """A self-organizing map, trained by Kohonen's batch rule.

    Each pass finds every row's nearest unit, then sets each unit to the mean of all rows, weighted by how close their
    winners lie to it on the grid. The input is not scaled. NaN is a missing value.

    Parameters
    ----------
    shape : (int, int), optional
        Rows and columns. By default about 5√n units for n rows (at most 10,000), in the data's proportions.
    topology : {"hexagonal", "rectangular"}, default="hexagonal"
        The shape of a unit's cell.
    wrap : {None, "cylinder", "torus"}, default=None
        A cylinder joins the left and right edges; a torus joins the top and bottom too.
    metric : str or callable, default="euclidean"
        "euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis", "correlation" (the quadratic form
        of the features' correlations), or "learned" (one fitted to the labels `y`). For rows that are matrices, also
        "tensor", "kronecker" and "proximity". Or a function that takes some (n, n_features) rows and the
        (n_units, n_features) codebook and returns their (n, n_units) distances. It picks the winners, in training and
        in every query; units move to means whatever it is.
    metric_params : dict, optional
        For "mahalanobis", ``{"VI": inverse_covariance}``. By default that of the training rows. For "tensor", "N";
        for "proximity", "sigma"; for "learned", "shrinkage" and "floor", which are otherwise cross-validated,
        and "unlabeled", a label such as -1 that marks a row without one.
    neighborhood : {"gaussian", "cut_gaussian", "bubble"}, default="gaussian"
        The weight of a winner t grid steps away: ``exp(-t**2 / (2 * sigma**2))``; that within sigma and 0 beyond;
        or 1 within sigma.
    sigma_start : float, optional
        The first radius, in grid steps. By default a quarter of the longer side from a PCA start with the
        Gaussian (less on a small map), and half of it otherwise.
    sigma_end : float, optional
        The last radius. By default 0.7, or 1 for "cut_gaussian" and "bubble". For a given shape of fewer than 49
        units, the Gaussian's is smaller: 0.3 up to 20 units. It is 0.3 with `errors` too.
    n_epochs : int, optional
        That many full passes, the radius falling geometrically from `sigma_start` to `sigma_end`. By default the
        passes are planned for speed: wide ones use a sample, a coarse grid and a few principal components, and the
        last uses every row and feature.
    tol : float, optional
        Train to convergence: repeat the last pass until the units' root-mean-square movement is below `tol` times
        the rows' root total variance. `n_epochs` (by default 200) is then the most passes, and the radius falls
        over the first 20.
    init : {"pca", "sample", "uniform"} or array, default="pca"
        The first codebook: a plane on the top two principal components, random rows, random points within the
        data's range, or the given (n_units, n_features) or (n_rows, n_cols, n_features) array.
    feature_weights : array of shape (n_features,), optional
        Each feature's factor on its term of the distance: on its squared difference, for the Euclidean.
    checkpoint : str or path, optional
        A file that holds the progress after each pass, and is removed at the end. After an interruption, a fit with
        the same rows and parameters goes on from it, and gives the uninterrupted result bit for bit.
    device : str, default="cpu"
        "cuda", "cuda:N" or "mps" trains and searches on that GPU, with the extra ``gpu``. The rows may then be a
        tensor or another DLPack array. Results are NumPy arrays, and a saved map opens on the CPU.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        One seed gives one map, bit for bit, on one machine.
    verbose : bool or "auto", default="auto"
        Show a progress bar on stderr: always, never, or when a fit in a terminal or notebook takes over a second.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_units, n_features)
        Float32 if the rows were, and float64 otherwise. Matrices are flattened, row by row. A feature that is missing
        in every row is NaN, and counts in no distance.
    row_shape_ : (int, int)
        Only if the rows are matrices: their shape.
    metric_matrix_ : ndarray
        Only for a quadratic metric or "tensor": its matrix or tensor.
    grid_ : Grid
        The `shape`, and the units' `positions` and `adjacency`.
    labels_ : ndarray of shape (n,)
        The unit of each training row, if they were in memory.
    history_ : list of dict
        For each pass, its `sigma`, the `shape`, `rows` and `features` that it used, and their `quantization_error`
        before its update. Passes that `tol` may end add their `movement`.
    converged_ : bool
        Whether `tol` was reached.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> som = SOM(shape=(6, 10), random_state=0).fit(X)
    >>> som.transform(X).shape
    (150, 2)
    """

    _CARRIES_ABSENT_FEATURES = _TAKES_ERRORS = True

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
        tol: float | None = None,
        init: str | ArrayLike = "pca",
        feature_weights: ArrayLike | None = None,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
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
        self.tol = tol
        self.init = init
        self.feature_weights = feature_weights
        self.checkpoint = checkpoint
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        errors: MatrixLike | None = None,
    ) -> Self:
        """Train the map. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or tensor of shape (n, n_features)
            Or of shape (n, p, q), for rows that are matrices. These are read in chunks, never whole: a Dask array or
            DataFrame, a Polars LazyFrame, a memory-mapped array, and the path of a .npy file, a Parquet file or a
            folder of those. An index that pandas or Dask stored in a file is no feature. The rows of an xarray
            DataArray lie along its time or its dimension "sample", and queries align its other dimensions by their
            coordinates.
        y : array of shape (n,), optional
            The rows' classes, for ``metric="learned"``; None or NaN where one is not known. Otherwise ignored.
        sample_weight : array of shape (n,), optional
            A row of weight 2 counts as two rows.
        errors : array-like of the shape of `X` or of one row, or float, optional
            Each value's standard error. Winners are then by chi-squared, and units move to means weighted by inverse
            variance. A value whose error is NaN or infinite is missing. The rows are read into memory.
        """
        return self._fit(checks.with_errors(X, errors), y, sample_weight, with_labels=True)

    def fit_transform(self, X: MatrixLike, y: ArrayLike | None = None, **params: Any) -> np.ndarray:
        """Fit the map and return each row's position, as `transform` does.

        Parameters
        ----------
        X, y, **params
            As for `fit`.
        """
        return self.fit(X, y, **params).transform(X, errors=params.get("errors"))

    def _fit(self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None, with_labels: bool) -> Self:
        with self._fitting():
            rows = checks.check_rows(self, X, reset=True, chunks=True)
            setup = self._prepare_fit(rows, y, sample_weight, sampled=self.n_epochs is None)
            passes = self._plan(setup)
            start = _start(setup, passes) if setup.resumed is None else _resume(setup, passes, self.checkpoint)

            remaining = passes[len(start.history) :]
            sizes = [step.n_rows or setup.engine.n_rows for step in remaining]
            on_pass = partial(_write_state, setup.checkpoint) if setup.checkpoint else None
            with closing(track_progress(remaining, sizes, self.verbose)) as steps:
                end, labels = train(setup.engine, setup.profile, start, steps, on_pass, with_labels)

            self._set_fitted(end.codebook, setup.grid, setup.profile.metric, end.history, labels)
            if setup.checkpoint:
                setup.checkpoint.remove()
        return self

    def _fit_and_match(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        match: Callable[[BaseMap], Matches | None],
    ) -> Matches | None:
        matches = match(self._fit(X, y, sample_weight, with_labels=False))
        if matches is not None:
            self.labels_ = matches.units[:, 0].copy()
        return matches

    def _plan(self, setup: Setup) -> list[Pass]:
        checks.check_choice(self.neighborhood, NEIGHBORHOODS, "neighborhood")
        tol = None if self.tol is None else checks.check_positive(self.tol, "tol")
        neighborhood = NEIGHBORHOODS[self.neighborhood]
        factor = 1.0 if neighborhood.cut or self.sigma_end is not None else self._shrink_radii(setup.grid)
        is_measured = isinstance(setup.engine, MeasuredEngine) and not neighborhood.cut
        default_last = _MEASURED_LAST_SIGMA if is_measured else neighborhood.last_sigma * factor
        first, last = self._radii(setup.grid, default_last, cut=neighborhood.cut)
        if self.sigma_start is None and isinstance(self.init, str) and self.init == "pca":
            first = max(last, first * factor)  # a wider one would pull the plane's inner units off their rows
        if self.n_epochs is None:
            most = _MOST_PASSES
            passes = plan_passes(setup.grid, neighborhood, first, last, setup.profile, setup.engine.device.least_pass)
        else:
            most = checks.check_count(self.n_epochs, 0, "n_epochs")
            n_falling = most if tol is None else min(most, _FALLING_PASSES)
            passes = make_full_passes(setup.grid, neighborhood, first, last, n_falling)
        if tol is None or not passes:
            return passes
        return passes[:-1] + [passes[-1]._replace(tol=tol)] * (most - len(passes) + 1)

    def _device(self) -> Device:
        return make_device(self.device, self._threads())

    @property
    def converged_(self) -> bool:
        last = self.history_[-1] if self.history_ else {}
        return self.tol is not None and last.get("movement", self.tol) < self.tol


def _start(setup: Setup, passes: list[Pass]) -> TrainingState:
    grid = passes[0].grid if passes else setup.grid
    return TrainingState(setup.initial_codebook(grid), grid, reduced=False, sample_offset=0, history=[])


def _write_state(checkpoint: Checkpoint, state: TrainingState) -> None:
    checkpoint.write({"codebook": state.codebook, "taken": state.sample_offset, "history": state.history})


def _resume(setup: Setup, passes: list[Pass], path: PathLike | None) -> TrainingState:
    assert setup.resumed is not None
    with report_damage(str(path)):
        history = read_history(setup.resumed)
        last = passes[len(history) - 1]
        n_features = len(setup.profile.components.spreads) if last.reduced else setup.engine.n_features
        codebook = read_resumed_codebook(setup.resumed, last.grid, n_features).astype(setup.engine.dtype)
        sample_offset = checks.check_count(setup.resumed["taken"], 0, "its offset in the sample")
    return TrainingState(codebook, last.grid, last.reduced, sample_offset, history)
