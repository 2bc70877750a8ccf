"""The batch map."""

from contextlib import closing
from typing import Any, Self

import numpy as np

from somatlas._engines.choice import device_named, engine_for
from somatlas._kernels.cpu import Cpu
from somatlas._kernels.threads import serial_blas
from somatlas._limits import require_memory
from somatlas._training.batch import resample, train
from somatlas._training.plan import Pass, planned_passes, sample_size, textbook_passes
from somatlas._training.profile import Profile
from somatlas._training.starts import STARTS, default_units, start, suitable_shape
from somatlas.estimators import _checks as checks
from somatlas.estimators._base import BaseMap
from somatlas.estimators._progress import with_progress
from somatlas.grid import Grid
from somatlas.io.archive import State
from somatlas.schedules import NEIGHBORHOODS


class SOM(BaseMap):
    """A self-organizing map, trained by Kohonen's batch rule.

    Each pass finds every row's nearest unit, then sets each unit to the mean of all rows, weighted by how close their
    winners lie to it on the grid. The input is not scaled. NaN is a gap.

    Parameters
    ----------
    shape : (int, int), optional
        Rows and columns. By default about 5√n units for n rows (at most 10,000), in the data's proportions.
    topology : {"hexagonal", "rectangular"}, default="hexagonal"
    wrap : {None, "cylinder", "torus"}, default=None
        A cylinder joins the left and right edges; a torus joins the top and bottom too.
    metric : str or callable, default="euclidean"
        "euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis", or a function that takes some
        (n, n_features) rows and the (n_units, n_features) codebook and returns their (n, n_units) distances. It picks
        the winners, in training and in every query; units move to means whatever it is.
    metric_params : dict, optional
        For "mahalanobis", ``{"VI": inverse_covariance}``. By default that of the training rows.
    neighborhood : {"gaussian", "cut_gaussian", "bubble"}, default="gaussian"
        The weight of a winner t grid steps away: ``exp(-t**2 / (2 * sigma**2))``; that within sigma and 0 beyond;
        or 1 within sigma.
    sigma_start : float, optional
        The first radius, in grid steps. By default a quarter of the longer side from a PCA start with the
        Gaussian, and half of it otherwise.
    sigma_end : float, optional
        The last radius. By default 0.7, or 1 for "cut_gaussian" and "bubble".
    n_epochs : int, optional
        That many full passes, the radius falling geometrically from `sigma_start` to `sigma_end`. By default the
        passes are planned for speed: wide ones use a sample, a coarse grid and a few principal components, and the
        last uses every row and feature.
    init : {"pca", "sample", "uniform"} or array, default="pca"
        The first codebook: a plane on the top two principal components, random rows, random points within the
        data's range, or the given (n_units, n_features) or (n_rows, n_cols, n_features) array.
    feature_weights : array of shape (n_features,), optional
        Each feature's factor on its term of the distance: on its squared difference, for the Euclidean.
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
        Float32 if the rows were, and float64 otherwise.
    grid_ : Grid
        The `shape`, and the units' `positions` and `adjacency`.
    labels_ : ndarray of shape (n,)
        The unit of each training row.
    history_ : list of dict
        For each pass, its `sigma`, the `shape`, `rows` and `features` that it used, and their `quantization_error`
        before its update.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> som = SOM(shape=(6, 10), random_state=0).fit(X)
    >>> som.transform(X).shape
    (150, 2)
    """

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        topology: str = "hexagonal",
        wrap: str | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        neighborhood: str = "gaussian",
        sigma_start: float | None = None,
        sigma_end: float | None = None,
        n_epochs: int | None = None,
        init: Any = "pca",
        feature_weights: Any = None,
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: Any = None,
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
        self.init = init
        self.feature_weights = feature_weights
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Train the map. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, DataFrame or tensor of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
            A row of weight 2 counts as two rows.
        """
        before = dict(vars(self))
        try:
            device = self._device()
            with checks.infinity_named(self), serial_blas(), device.in_use():
                self._fit(checks.check_rows(self, X, reset=True), sample_weight, device)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _fit(self, rows: Any, sample_weight: Any, device: Cpu) -> None:
        n_rows, n_features = rows.shape
        checks.check_choice(self.neighborhood, NEIGHBORHOODS, "neighborhood")
        weights = checks.check_sample_weight(sample_weight, n_rows)
        metric = checks.check_metric(self.metric, self.metric_params, self.feature_weights, n_features)
        rng, dtype = checks.check_generator(self.random_state), checks.float_type(rows)

        grid, given = self._given_grid(n_features)
        n_units = grid.n_units if grid else round(default_units(n_rows))
        what = f"A map of {n_units:,} units by {n_features:,} features"
        require_memory(n_units * (n_features * (24 + 3 * dtype.itemsize) + 100), what, "Choose a smaller shape.")

        engine = engine_for(rows, weights, dtype, device, passes=True)
        n_sampled = sample_size(n_rows, n_units) if self.n_epochs is None else None
        profile = Profile(engine, metric, n_sampled, int(rng.integers(2**63)))
        if not profile.observed.any():
            raise ValueError("X holds no values: every row that has a weight is all gaps.")
        if given is None and not profile.observed.all():
            raise ValueError(f"{checks.column_name(self, profile.observed.argmin())} holds only gaps. Leave it out.")
        if grid is None:
            grid = Grid(suitable_shape(profile, self.topology, self.wrap), self.topology, self.wrap)

        passes = self._passes(grid, profile, device)
        first = passes[0].grid if passes else grid
        if given is None:
            codebook = start(self.init, first, profile, rng)
        else:
            codebook = (given if first == grid else resample(given, grid, first)).astype(dtype)
        steps = with_progress(passes, [step.n_rows or n_rows for step in passes], self.verbose)
        with closing(steps):
            trained = train(engine, profile, first, codebook, steps, reduced=bool(passes) and passes[0].reduced)
        self.codebook_, self.labels_, self.history_ = trained
        self.grid_, self._metric = grid, profile.metric

    def _device(self) -> Cpu:
        return device_named(self.device, self._threads())

    def _to_state(self) -> State:
        state = super()._to_state()
        state["params"]["device"] = "cpu"  # so that it opens on any machine
        return state

    def _given_grid(self, n_features: int) -> tuple[Grid | None, np.ndarray | None]:
        """The grid and the first codebook, as far as the parameters settle them."""
        if isinstance(self.init, str):
            checks.check_choice(self.init, STARTS, "init")
            grid = Grid((1, 1) if self.shape is None else self.shape, self.topology, self.wrap)
            return None if self.shape is None else grid, None
        if self.shape is None and np.ndim(self.init) != 3:
            raise ValueError("An init array needs a shape beside it, unless it is (n_rows, n_cols, n_features).")
        grid = Grid(np.shape(self.init)[:2] if self.shape is None else self.shape, self.topology, self.wrap)
        given = checks.check_codebook(self.init, grid.shape, "init")
        if given.shape[1] != n_features:
            raise ValueError(f"init has {given.shape[1]} features, but X has {n_features}.")
        return grid, given

    def _passes(self, grid: Grid, profile: Profile, device: Cpu) -> list[Pass]:
        neighborhood = NEIGHBORHOODS[self.neighborhood]
        first = None if self.sigma_start is None else checks.check_positive(self.sigma_start, "sigma_start")
        if self.sigma_end is None:
            last = min(neighborhood.last_sigma, first or np.inf)
        else:
            last = checks.check_positive(self.sigma_end, "sigma_end")
        if first is None:
            ordered = isinstance(self.init, str) and self.init == "pca" and not neighborhood.cut
            first = max(last, max(grid.shape) / (4 if ordered else 2))
        if first < last:
            raise ValueError(f"The radius must fall, but sigma_start={first} is below sigma_end={last}.")
        if self.n_epochs is None:
            return planned_passes(grid, neighborhood, first, last, profile, device.pace)
        return textbook_passes(grid, neighborhood, first, last, checks.check_count(self.n_epochs, 0, "n_epochs"))
