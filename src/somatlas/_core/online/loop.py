"""The one online loop, for a table's epochs and for a stream."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import LinearOperator, eigsh

from somatlas._core.batch.loop import History, Record
from somatlas._core.data.engines.memory import take_rows
from somatlas._core.data.engines.protocol import ResidentEngine
from somatlas._core.data.profile import Profile
from somatlas._core.online.dense_steps import DenseUpdater, FunctionUpdater, WhitenedUpdater
from somatlas._core.online.sparse_steps import SparseUpdater
from somatlas._core.online.steps import Conscience, StepRates, StepSettings, Updater, make_rate_table
from somatlas._core.online.tensor_steps import TensorUpdater
from somatlas._core.search.metrics import Metric
from somatlas.grid import Grid
from somatlas.schedules import Cover, NeighborhoodFunction, make_footprint

ORDERS = ("shuffled", "fixed", "reversed")
EPOCHS = 40
_PLANNED_ROWS_PER_UNIT = 25  # in a planned epoch; more would not make the map better
_MIN_PLANNED_UNITS = 100  # a smaller map is planned for as one of so many
# Rows go to the kernel in runs that stay in the cache, and are short enough for Ctrl-C to be answered.
_RUN_VALUES, _RUN_NANOSECONDS = 2**16, 5e7
_FIRST_RATE, _MIN_RATE = 0.3, 0.01
_LAST_RATE = 0.2  # where an epoch has one row for each unit
_TAIL_SHRINK = 0.7

Rows: TypeAlias = np.ndarray | csr_array


class OnlineRule(NamedTuple):
    """How units follow a row, epoch by epoch. After the last epoch the radius stays as it is."""

    kernel: NeighborhoodFunction
    cover: Cover
    sigmas: Sequence[float]  # one for each epoch, and at least one
    rate: Callable[[int], float] | None  # None for `compute_automatic_rate`
    conscience: tuple[float, float] | None  # how fast it follows the wins, and its strength in total variances


@dataclass
class OnlineProgress:
    """How far training has come. With the codebook, it is all that resuming needs."""

    epoch_size: int
    seed: int
    streamed: bool = False  # the start came from a first batch, which may have been too small to order it
    epoch: int = 0
    taken: int = 0  # rows of the epoch that a stream is in
    n_seen: int = 0  # rows that had a weight, each counted once
    mean_weight: float = 1.0
    spread: float = 0.0  # the root of the rows' total variance under the metric, if there is a conscience
    constant_rate: float | None = None
    wins: np.ndarray | None = field(default=None, repr=False)

    def weigh(self, weights: np.ndarray | None, n_rows: int) -> np.ndarray | None:
        """Count some more rows. Returns their weights over the mean of all so far, or None if that gives all 1."""
        count, mean = n_rows, 1.0
        if weights is not None:
            count, top = int(np.count_nonzero(weights)), float(weights.max())
            mean = float((weights / top).sum()) / count * top
        self.n_seen += count
        self.mean_weight = mean if self.n_seen == count else _interpolate(self.mean_weight, mean, count / self.n_seen)
        if weights is None and self.mean_weight == 1:
            return None
        relative = (np.ones(n_rows) if weights is None else weights) / self.mean_weight
        return None if (relative == 1).all() else relative

    def note_spread(self, spread: float, n_rows: int) -> None:
        """Take in the `spread` of the `n_rows` that were last counted."""
        share = min(1.0, n_rows / self.n_seen) if self.spread else 1.0
        self.spread = math.hypot(self.spread * math.sqrt(1 - share), spread * math.sqrt(share))


def _interpolate(old: float, new: float, share: float) -> float:
    return old + share * (new - old)


def compute_automatic_rate(epoch: int, n_epochs: int, rows_per_unit: float) -> float:
    """Return a rate that falls geometrically to one at which units still settle in an epoch, and then to a floor.

    A lower rate leaves less noise in the map, but needs more rows for the units to keep up with the radius.
    """
    last = min(max(_LAST_RATE / math.sqrt(rows_per_unit), _MIN_RATE), _FIRST_RATE)
    if epoch >= n_epochs:
        return max(_MIN_RATE, last * _TAIL_SHRINK ** (epoch + 1 - n_epochs))
    return last * (_FIRST_RATE / last) ** ((n_epochs - 1 - epoch) / max(1, n_epochs - 1))


def compute_constant_rate(rows: Rows, weights: np.ndarray | None, limits: np.ndarray) -> float:
    """Return 2 over the largest eigenvalue of the rows' mean outer product, but at most 1. NaN counts as 0."""
    n_rows, n_features = rows.shape
    largest = float(np.abs(limits[np.isfinite(limits)]).max())
    if largest * largest * n_features <= 2:
        return 1.0
    shares = np.ones(n_rows) if weights is None else weights
    length = max(1, _RUN_VALUES // n_features)

    def product(vector: np.ndarray) -> np.ndarray:
        result = np.zeros(n_features)
        for start in range(0, n_rows, n_rows if issparse(rows) else length):
            piece = (rows if issparse(rows) else rows[start : start + length]).astype(np.float64) / largest
            piece = piece if issparse(rows) else np.nan_to_num(piece, copy=False)
            result += (shares[start : start + piece.shape[0]] * (piece @ vector.ravel())) @ piece
        return result / shares.sum()

    first = np.random.default_rng(0).random(n_features) + 1
    operator = LinearOperator((n_features, n_features), product, dtype=np.float64)
    top = product(np.ones(1))[0] if n_features == 1 else eigsh(operator, 1, v0=first, tol=1e-9)[0][0]
    return min(1.0, 2 / float(top) / largest / largest)


def measure_spread(centre: np.ndarray, engine: ResidentEngine, metric: Metric) -> float:
    """Return the root-mean-square distance of the rows from `centre`."""
    search = engine.device.search(centre[None].astype(engine.dtype), (1, 1), metric)
    distances = engine.map_blocks(lambda block: search.nearest(block.rows)[1:])[0][:, 0]
    weights = ~np.isnan(distances) * (1.0 if engine.weights is None else engine.weights)
    distances = np.where(weights > 0, np.abs(distances), 0)
    top = float(distances.max())
    return top and top * math.sqrt(np.average(np.square(distances / top), weights=weights))


def plan_epochs_per_lap(n_rows: int, n_units: int) -> int:
    """Return over how many planned epochs one pass through the rows, a *lap*, is shared out."""
    return min(max(1, n_rows // (_PLANNED_ROWS_PER_UNIT * max(n_units, _MIN_PLANNED_UNITS))), EPOCHS)


def plan_epoch_rows(sigmas: Sequence[float], epoch: int, n_rows: int, n_parts: int, n_units: int) -> int:
    """Return how many of its `n_rows` a planned epoch takes at most.

    The units within a radius move as one, so a wide radius leaves fewer to be told apart, and takes fewer rows.
    The last full lap is whole, so that every row is still seen.
    """
    if epoch >= (len(sigmas) // n_parts - 1) * n_parts:
        return n_rows
    at_last = max(n_rows, _PLANNED_ROWS_PER_UNIT * n_units)
    return max(_PLANNED_ROWS_PER_UNIT * _MIN_PLANNED_UNITS, int(at_last * sigmas[-1] / sigmas[epoch]))


def plan_stream_epoch_size(n_units: int) -> int:
    """Return few rows: a stream's length is unknown, and a map is of little use before its radius has fallen."""
    return max(50, n_units // 2)


def make_row_order(listed: np.ndarray, order: str, seed: int, n_parts: int) -> Callable[[int], np.ndarray]:
    """Return a function from an epoch to the rows that it takes, in their order: one of `n_parts` of those `listed`."""

    @lru_cache(maxsize=1)
    def order_lap(number: int) -> np.ndarray:
        if order == "shuffled":
            return np.random.default_rng([seed, number]).permutation(listed)
        return listed[::-1] if order == "reversed" and number % 2 else listed

    return lambda epoch: order_lap(epoch // n_parts)[epoch % n_parts :: n_parts]


def run_steps(
    updater: Updater, rows: Rows, weights: np.ndarray | None, indices: np.ndarray, neighborhood: StepRates
) -> float:
    """Take a step for each of the rows at `indices`. Returns their mean distance to their winners at the time."""
    width = 1 + rows.size // rows.shape[0]  # the size of sparse rows counts their non-zeros
    length = max(1, min(_RUN_VALUES // width, int(_RUN_NANOSECONDS / updater.estimate_step_cost(rows))))
    updater.buffers.errors[:] = 0
    for start in range(0, len(indices), length):
        run = indices[start : start + length]
        updater.run(take_rows(rows, run), np.ones(len(run)) if weights is None else weights[run], neighborhood)
    error, weight = updater.buffers.errors.tolist()
    return error / weight / updater.distance_scale if weight else math.nan


class OnlineTrainer:
    """Presents some of the `rows` to a codebook, and keeps `progress` up to date. `weights` have the mean 1."""

    def __init__(
        self,
        rows: Rows,
        weights: np.ndarray | None,
        profile: Profile,
        grid: Grid,
        rule: OnlineRule,
        progress: OnlineProgress,
    ) -> None:
        self._rows = rows
        self._weights = weights
        self._profile = profile
        self._grid = grid
        self._rule = rule
        self._progress = progress
        self.listed = np.arange(rows.shape[0]) if weights is None else np.flatnonzero(weights)

    def run_epoch(self, codebook: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, Record]:
        """Make the next epoch of a fit from the rows at `indices`. Returns the new codebook and the epoch's record."""
        updater = self._make_updater(codebook)
        record = self._run_part(updater, indices)
        moved = updater.codebook()
        self._progress.epoch += 1
        return moved, record | {"movement": self._profile.movement(codebook, moved)}

    def run_stream(self, codebook: np.ndarray, indices: np.ndarray, history: History) -> np.ndarray:
        """Go on with the rows at `indices`, wherever the epochs' ends fall among them. Returns the new codebook."""
        updater, progress = self._make_updater(codebook), self._progress
        while len(indices):
            # After the schedule each epoch is twice as long as the last, so that the history stays short.
            length = progress.epoch_size << min(max(0, progress.epoch + 1 - len(self._rule.sigmas)), 64)
            count = min(len(indices), max(1, length - progress.taken))
            record = self._run_part(updater, indices[:count])
            history.append(_merge_records(history.pop(), record) if progress.taken and history else record)
            indices, progress.taken = indices[count:], progress.taken + count
            if progress.taken >= length:
                progress.epoch, progress.taken = progress.epoch + 1, 0
        return updater.codebook()

    def _make_updater(self, codebook: np.ndarray) -> Updater:
        profile, progress, conscience = self._profile, self._progress, None
        if self._rule.conscience:
            rate, strength = self._rule.conscience
            wins = np.full(len(codebook), 1 / len(codebook)) if progress.wins is None else progress.wins
            conscience = Conscience(wins, rate, math.sqrt(strength) * progress.spread)
        make: Callable[[np.ndarray, StepSettings], Updater] = SparseUpdater if issparse(self._rows) else DenseUpdater
        if callable(profile.metric.kind):
            make = FunctionUpdater
        elif profile.metric.whitening is not None:
            make = WhitenedUpdater
        elif profile.metric.moments is not None:
            make = TensorUpdater
        return make(codebook, StepSettings(self._grid.shape, profile.metric, profile.limits, conscience))

    def _run_part(self, updater: Updater, indices: np.ndarray) -> Record:
        rule, progress, grid = self._rule, self._progress, self._grid
        within = min(progress.epoch, len(rule.sigmas) - 1)
        if rule.rate is None:
            rate = compute_automatic_rate(progress.epoch, len(rule.sigmas), progress.epoch_size / grid.n_units)
        else:
            rate = rule.rate(within)
        footprint = make_footprint(grid, rule.kernel, rule.sigmas[within], rule.cover)
        neighborhood = make_rate_table(footprint, rate, self._weights is not None, updater.dtype)
        error = run_steps(updater, self._rows, self._weights, indices, neighborhood)
        if rule.conscience:
            progress.wins = updater.buffers.wins[: grid.n_units].copy()
        return {
            "sigma": rule.sigmas[within],
            "learning_rate": rate,
            "shape": grid.shape,
            "rows": len(indices),
            "features": self._rows.shape[1],
            "quantization_error": error,
        }


def _merge_records(first: Record, second: Record) -> Record:
    """Return the record of an epoch that came in two pieces."""
    n_rows, errors = first["rows"] + second["rows"], (first["quantization_error"], second["quantization_error"])
    error = _interpolate(*errors, second["rows"] / n_rows)
    return second | {"rows": n_rows, "quantization_error": float(np.fmax(*errors)) if math.isnan(error) else error}
