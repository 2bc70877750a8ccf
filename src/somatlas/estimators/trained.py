"""What every trained map does before its first pass: check its parameters, profile the rows, and lay out its grid."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.batch.loop import History, resample
from somatlas._core.batch.plan import sample_size
from somatlas._core.data.engines.choice import make_engine, make_profile
from somatlas._core.data.engines.protocol import Engine
from somatlas._core.data.initialization import INITS, choose_n_units, choose_shape, initialize_codebook
from somatlas._core.data.profile import Profile
from somatlas._core.search.chi_squared import MeasuredRows
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checkpoint import Checkpoint, PathLike
from somatlas.estimators.checks import CheckedRows
from somatlas.estimators.metric import learn_metric
from somatlas.grid import Grid
from somatlas.io.archive import State

_SMALL_UNITS, _SMALL_FACTOR = (20, 49), 3 / 7  # the last radius is 0.3 up to 4x5, and rises to 0.7 at 7x7


class Setup(NamedTuple):
    """All that a training loop needs, checked."""

    engine: Engine
    profile: Profile
    grid: Grid
    init: str | np.ndarray  # one of INITS, or the first codebook
    seed: int  # all that is random in the fit follows from it
    checkpoint: Checkpoint | None
    resumed: State | None  # what was last written to the checkpoint

    def initial_codebook(self, grid: Grid) -> np.ndarray:
        """Return the first codebook, on the map's `grid` or on a coarse one."""
        if isinstance(self.init, str):
            return initialize_codebook(self.init, grid, self.profile, self.seed + 1)
        codebook = self.init if grid == self.grid else resample(self.init, self.grid, grid)
        return codebook.astype(self.engine.dtype)


class TrainedMap(BaseMap):
    """A map that is trained from a start, with a falling radius. Each subclass writes its own `fit`."""

    init: str | ArrayLike
    sigma_start: float | None
    sigma_end: float | None
    checkpoint: PathLike | None
    random_state: checks.RandomState

    _CARRIES_ABSENT_FEATURES: ClassVar[bool] = False  # whether a feature that no row has gets NaN prototypes
    _TAKES_ERRORS: ClassVar[bool] = False

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """The context of training, which leaves the estimator as it was if it fails."""
        with (
            checks.restore_on_failure(self),
            checks.name_infinite_column(self),
            serial_blas(),
            self._device().activate(),
        ):
            yield

    def _prepare_fit(
        self,
        rows: CheckedRows,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        *,
        sampled: bool,
        shape: tuple[int, int] | None = None,
        resumable: bool = True,
    ) -> Setup:
        """Check the shared parameters and profile the rows, for passes that are `sampled` or take every row.

        `shape` stands in for the parameter. Unless the fit is `resumable`, it ignores `checkpoint`.
        """
        if isinstance(rows, MeasuredRows) and not self._TAKES_ERRORS:
            raise InputError(
                "Only the batch map trains on ", Parameter("errors"), f", and this is {type(self).__name__}."
            )
        n_rows, n_features = rows.shape
        rows, weights = checks.attach_weights(rows, sample_weight)
        dtype = checks.choose_float_type(rows)
        metric = self._check_metric(rows, y, weights)
        grid, init = self._check_grid_and_init(self.shape if shape is None else shape, n_features)
        n_units = grid.n_units if grid else round(choose_n_units(n_rows))
        n_bytes = n_units * (n_features * (24 + 3 * dtype.itemsize) + 100)
        advice = Message("Choose a smaller ", Parameter("shape"), ".")
        require_memory(n_bytes, f"A map of {n_units:,} units by {n_features:,} features", advice)

        seed, checkpoint = checks.draw_seed(self.random_state), None
        if resumable and self.checkpoint is not None:
            checkpoint = Checkpoint(self.checkpoint, self.get_params(deep=False), seed)
            seed = checkpoint.seed

        engine = make_engine(rows, weights, dtype, self._device(), passes=True)
        profile = make_profile(engine, metric, sample_size(n_rows, n_units) if sampled else None, seed)
        if not profile.observed.any():
            raise InputError("X holds no values: every row that has a weight is all missing.")
        is_absent = ~profile.observed
        if not isinstance(init, str):  # it keeps its own values for a feature that the rows lack
            is_absent &= np.isnan(init[0])
            init = np.where(np.isnan(init), profile.mean.astype(init.dtype), init) if np.isnan(init[0]).any() else init
        if is_absent.any():
            if not self._CARRIES_ABSENT_FEATURES:
                column = checks.describe_column(self, int(is_absent.argmax()))
                raise InputError(f"{column} holds only missing values. Leave it out.")
            profile.metric = profile.metric._replace(kept=np.flatnonzero(~is_absent))
        if grid is None:
            grid = Grid(choose_shape(profile, self.topology, self.wrap), self.topology, self.wrap)
        return Setup(engine, profile, grid, init, seed, checkpoint, checkpoint.resume(profile) if checkpoint else None)

    def _set_fitted(
        self, codebook: np.ndarray, grid: Grid, metric: Metric, history: History, labels: np.ndarray | None
    ) -> None:
        self._adopt(metric.blank_absent(codebook), grid, metric)
        self.history_ = history
        self.__dict__.pop("labels_", None)
        if labels is not None:
            self.labels_ = labels

    def _shrink_radii(self, grid: Grid) -> float:
        """Return the factor on a Gaussian's default radius.

        On a small map, a radius of 0.7 spans a good part of the data, and the prototypes fall short of their rows. A
        default shape is that small only with about a unit for each row, which needs the smoothing.
        """
        if self.shape is None and isinstance(self.init, str):
            return 1.0
        return float(np.interp(grid.n_units, _SMALL_UNITS, (_SMALL_FACTOR, 1.0)))

    def _radii(self, grid: Grid, default_last: float, *, cut: bool) -> tuple[float, float]:
        """Return the first and the last radius. A `cut` neighbourhood is narrower than a Gaussian, and starts wider."""
        first = None if self.sigma_start is None else checks.check_positive(self.sigma_start, "sigma_start")
        if self.sigma_end is None:
            last = min(default_last, first or np.inf)
        else:
            last = checks.check_positive(self.sigma_end, "sigma_end")
        if first is None:
            ordered = isinstance(self.init, str) and self.init == "pca" and not cut
            first = max(last, max(grid.shape) / (4 if ordered else 2))
        if first < last:
            start, end = Parameter("sigma_start", first), Parameter("sigma_end", last)
            raise InputError("The radius must fall, but ", start, " is below ", end, ".")
        return first, last

    def _check_metric(self, rows: CheckedRows, y: ArrayLike | None, weights: np.ndarray | None) -> Metric:
        # Feature weights go by position, so a Series of them must be in the order of the columns.
        keys, names = list(getattr(self.feature_weights, "keys", list)()), getattr(self, "feature_names_in_", None)
        if names is not None and any(isinstance(key, str) for key in keys) and keys != list(names):
            fault = f" is for the columns {keys}, but X has {list(names)}, in that order."
            raise InputError(Parameter("feature_weights"), fault)
        row_shape = getattr(self, "row_shape_", rows.shape[1])
        metric = checks.check_metric(self.metric, self.metric_params, self.feature_weights, row_shape)
        if metric.kind == "learned":
            return learn_metric(metric, self.metric_params or {}, rows, y, weights)
        if len(metric.row_shape) == 2:
            self.row_shape_ = metric.row_shape
        return metric

    def _check_grid_and_init(
        self, shape: tuple[int, int] | None, n_features: int
    ) -> tuple[Grid | None, str | np.ndarray]:
        """Return the grid, unless the rows must settle its shape, and the checked `init`."""
        if isinstance(self.init, str):
            checks.check_choice(self.init, INITS, "init")
            grid = Grid((1, 1) if shape is None else shape, self.topology, self.wrap)
            return None if shape is None else grid, self.init
        init, row_shape = Parameter("init"), getattr(self, "row_shape_", (n_features,))
        with checks.as_input_error():
            given = np.asarray(self.init)
        if shape is None and given.ndim != 2 + len(row_shape):
            raise InputError("An ", init, " array needs a shape beside it, unless it is (n_rows, n_cols, n_features).")
        grid = Grid(given.shape[:2] if shape is None else shape, self.topology, self.wrap)
        units, unit_shape = checks.flatten_units(given, grid.shape)
        codebook = checks.check_codebook(units, grid.shape, "init", gaps=True)
        if len(unit_shape) == 2 and unit_shape != row_shape:
            raise InputError(
                "The units of ", init, f" have the shape {unit_shape}, but the rows of X have {row_shape}."
            )
        if codebook.shape[1] != n_features:
            raise InputError(init, f" has {codebook.shape[1]} features, but X has {n_features}.")
        return grid, codebook
