"""What every map does before its first pass: check its parameters, look at the rows, and lay out its grid."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from somatlas._core.batch.loop import resample
from somatlas._core.batch.plan import sample_size
from somatlas._core.data.engines.choice import engine_for
from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.initialization import STARTS, default_units, start, suitable_shape
from somatlas._core.data.profile import Profile
from somatlas._core.data.sparse_profile import profile_of
from somatlas._core.devices.cpu import Cpu
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checkpoint import Checkpoint
from somatlas.estimators.metric import learn
from somatlas.grid import Grid
from somatlas.io.archive import State


class Setup(NamedTuple):
    engine: MemoryEngine
    profile: Profile
    grid: Grid
    given: np.ndarray | None  # the first codebook, if `init` is one
    seed: int  # all that is random in the fit follows from it
    checkpoint: Checkpoint | None
    resumed: State | None  # what was last written to the checkpoint


class TrainedMap(BaseMap):
    """A map that `_fit` trains from a start, with a falling radius."""

    init: Any
    sigma_start: float | None
    sigma_end: float | None
    checkpoint: Any
    random_state: Any
    _takes_chunks = False  # whether `_fit` can do without having the rows in memory

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the map. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or tensor of shape (n, n_features)
            Or of shape (n, p, q), for rows that are matrices. `SOM` does not load all of a Dask array or DataFrame, a
            Polars LazyFrame, a memory-mapped array, or the path of a .npy file, a Parquet file or a folder of those.
        y : array of shape (n,), optional
            The rows' classes, for ``metric="learned"``; None, NaN or -1 where one is not known. Otherwise ignored.
        sample_weight : array of shape (n,), optional
            A row of weight 2 counts as two rows.
        """
        with self._all_or_nothing(), self._labelled(y), serial_blas(), (device := self._device()).in_use():
            self._fit(checks.check_rows(self, X, reset=True, chunks=self._takes_chunks), sample_weight, device)
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """The context of training, which leaves the estimator as it was if it fails."""
        before = dict(vars(self))
        try:
            with checks.infinity_named(self):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _labelled(self, y: Any) -> Iterator[None]:
        """The context in which `_set_up` finds the rows' labels. The fitted map does not keep them."""
        self._y = y
        yield
        del self._y

    def _fit(self, rows: Any, sample_weight: Any, device: Cpu) -> None:
        raise NotImplementedError

    def _set_up(self, rows: Any, sample_weight: Any, device: Cpu, *, sampled: bool) -> Setup:
        """Prepare a fit whose passes are `sampled`, or take every row."""
        (n_rows, n_features), (rows, weights) = rows.shape, checks.weighted(rows, sample_weight)
        self._check_weight_names()
        row_shape = getattr(self, "row_shape_", n_features)
        metric = checks.check_metric(self.metric, self.metric_params, self.feature_weights, row_shape)
        if metric.kind == "learned":
            if isinstance(rows, Chunks):
                raise ValueError(
                    "metric='learned' needs rows in memory. Learn it from a sample, and pass that map's "
                    "metric_matrix_ as metric='mahalanobis', metric_params={'VI': ...}."
                )
            metric = learn(metric, self.metric_params, rows, getattr(self, "_y", None), weights)
        elif len(metric.row_shape) == 2:
            self.row_shape_ = metric.row_shape
        seed, dtype = int(checks.check_generator(self.random_state).integers(2**63)), checks.float_type(rows)
        grid, given = self._given_grid(n_features)
        n_units = grid.n_units if grid else round(default_units(n_rows))
        what = f"A map of {n_units:,} units by {n_features:,} features"
        require_memory(n_units * (n_features * (24 + 3 * dtype.itemsize) + 100), what, "Choose a smaller shape.")
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint, self.get_params(), seed)
        seed = checkpoint.seed if checkpoint else seed

        engine = engine_for(rows, weights, dtype, device, passes=True)
        profile = profile_of(engine, metric, sample_size(n_rows, n_units) if sampled else None, seed)
        if not profile.observed.any():
            raise ValueError("X holds no values: every row that has a weight is all gaps.")
        if given is None and not profile.observed.all():
            raise ValueError(f"{checks.column_name(self, profile.observed.argmin())} holds only gaps. Leave it out.")
        if grid is None:
            grid = Grid(suitable_shape(profile, self.topology, self.wrap), self.topology, self.wrap)
        return Setup(engine, profile, grid, given, seed, checkpoint, checkpoint.resume(profile) if checkpoint else None)

    def _keep_labels(self, labels: np.ndarray | None) -> None:
        self.__dict__.pop("labels_", None)
        if labels is not None:
            self.labels_ = labels

    def _start(self, setup: Setup, grid: Grid) -> np.ndarray:
        """The first codebook, on the map's own `grid` or on a coarse one."""
        if setup.given is None:
            return start(self.init, grid, setup.profile, setup.seed + 1)
        given = setup.given if grid == setup.grid else resample(setup.given, setup.grid, grid)
        return given.astype(setup.engine.dtype)

    def _radii(self, grid: Grid, default_last: float, *, cut: bool) -> tuple[float, float]:
        """The first and the last radius. A `cut` neighbourhood is narrower than a Gaussian, and starts wider."""
        first = None if self.sigma_start is None else checks.check_positive(self.sigma_start, "sigma_start")
        if self.sigma_end is None:
            last = min(default_last, first or np.inf)
        else:
            last = checks.check_positive(self.sigma_end, "sigma_end")
        if first is None:
            ordered = isinstance(self.init, str) and self.init == "pca" and not cut
            first = max(last, max(grid.shape) / (4 if ordered else 2))
        if first < last:
            raise ValueError(f"The radius must fall, but sigma_start={first} is below sigma_end={last}.")
        return first, last

    def _check_weight_names(self) -> None:
        """Feature weights go by position, so a Series of them must be in the order of the columns."""
        keys, names = list(getattr(self.feature_weights, "keys", list)()), getattr(self, "feature_names_in_", None)
        if names is not None and any(isinstance(key, str) for key in keys) and keys != list(names):
            raise ValueError(f"feature_weights is for the columns {keys}, but X has {list(names)}, in that order.")

    def _given_grid(self, n_features: int) -> tuple[Grid | None, np.ndarray | None]:
        """The grid and the first codebook, as far as the parameters settle them."""
        if isinstance(self.init, str):
            checks.check_choice(self.init, STARTS, "init")
            grid = Grid((1, 1) if self.shape is None else self.shape, self.topology, self.wrap)
            return None if self.shape is None else grid, None
        if self.shape is None and np.ndim(self.init) != 2 + len(getattr(self, "row_shape_", (n_features,))):
            raise ValueError("An init array needs a shape beside it, unless it is (n_rows, n_cols, n_features).")
        grid = Grid(np.shape(self.init)[:2] if self.shape is None else self.shape, self.topology, self.wrap)
        units, row_shape = checks.flat_units(self.init, grid.shape)
        given = checks.check_codebook(units, grid.shape, "init")
        if len(row_shape) == 2 and row_shape != (own := getattr(self, "row_shape_", (n_features,))):
            raise ValueError(f"The units of init have the shape {row_shape}, but the rows of X have {own}.")
        if given.shape[1] != n_features:
            raise ValueError(f"init has {given.shape[1]} features, but X has {n_features}.")
        return grid, given
