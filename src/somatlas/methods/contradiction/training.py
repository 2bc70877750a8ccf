"""One iteration of contradiction resolution, and the firing probabilities of a trained map.

Rows go through in batches that stay in the cache, so there is never a matrix of all rows by all units. Distances are
in units of the spread, so that log v = -distance**2 / 2.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from somatlas._core.devices.protocol import Block
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import map_in_threads, serial_blas
from somatlas._core.simd.vectors import aligned_empty, padded
from somatlas.methods.contradiction import firing

_BATCH_VALUES, _MIN_BATCH_ROWS = 2**16, 32
_MAX_TASK_BATCHES, _MAX_TASK_TERMS = 8, 2**20
_MIN_TASKS = 4  # so that threads can share a few thousand rows
_MAX_PENDING_VALUES = 2**24  # in the tasks' sums that wait to be added
_MAX_FUSED_TERMS = 160  # for wider rows, the fused kernel is no faster than the metric's own distances
_MAX_FUSED_NORM = 1e3  # of a unit from the centre: an expanded square rounds by 1e-16 of that norm's square
_MAX_DISTANCE = 1e100


class FiringModel(NamedTuple):
    """All that decides how a map's units fire."""

    codebook: np.ndarray  # (n_units, n_features)
    metric: Metric
    spread: float
    outer: firing.OuterKernel

    def make_index(self) -> PointIndex:
        return PointIndex(self.codebook.astype(np.float64), self.metric, 1, (self.outer.n_rows, self.outer.n_cols))

    def estimate_row_cost(self) -> int:
        """Return about the multiply-adds that one row takes."""
        n_units, n_features = self.codebook.shape
        return n_units * (100 + 4 * min(n_features, 100) + self.outer.n_winners)


class FiringSums(NamedTuple):
    """What an iteration needs from the rows. Those of two blocks add up field by field."""

    totals: np.ndarray  # (n_terms, n_padded): the sum of the rows' `_expand_rows`, weighted by each unit's firing
    errors: np.ndarray  # (3,): the weighted sums of the distance to the winner and of the free energy; the weight


class LogFiring(NamedTuple):
    """The logarithms of some rows' firing probabilities, each of shape (n_rows, n_units)."""

    p: np.ndarray  # by self-evaluation
    q: np.ndarray  # by outer-evaluation
    optimal: np.ndarray
    free_energy: np.ndarray  # (n_rows,), in squared spreads


def accumulate_firing(
    model: FiringModel, center: np.ndarray, has_missing: bool, n_threads: int, block: Block, sums: FiringSums | None
) -> FiringSums:
    """Add a block's rows to `sums`. They count as offsets from `center`, which must be zero for sparse rows.

    The rows are cut into tasks by size alone, whose sums are added in order, so no thread count changes the result.
    """
    n_units, n_features = model.codebook.shape
    n_rows = block.rows.shape[0]
    sparse = issparse(block.rows)
    shape = (n_features + (n_features if has_missing else 1), padded(n_units))
    sums = sums or FiringSums(np.zeros(shape), np.zeros(3))
    unit_terms = None if sparse or shape[0] > _MAX_FUSED_TERMS else _expand_units(model, center, has_missing)
    index = model.make_index()
    batch_rows, task_rows = _choose_batch_sizes(n_rows, *shape, sparse)

    def sum_task(first: int) -> FiringSums:
        rows = block.rows[first : first + task_rows]
        terms = _expand_rows(rows, center, has_missing)
        weights = np.ones(rows.shape[0])
        if block.weights is not None:
            weights[:] = block.weights[first : first + task_rows]
        scratch = firing.make_scratch(model.outer)
        totals = aligned_empty(shape, np.float64)
        totals[:] = 0
        logs = np.empty((len(weights), 2))
        if unit_terms is not None:
            scaled, sq_norms = _scale_terms(model, terms, weights, has_missing)
            buffer = aligned_empty((_MIN_BATCH_ROWS, shape[1]), np.float64)
            firing.fire_and_sum(terms, scaled, unit_terms, weights, model.outer, scratch, buffer, logs, totals)
            logs[:, 0] -= sq_norms / 2
        else:
            for start in range(0, len(weights), batch_rows):
                batch = slice(start, start + batch_rows)
                log_v, placed = _compute_log_v(index, model.spread, rows[batch])
                weights[batch][~placed] = 0
                firing.fire(log_v, weights[batch], model.outer, scratch, logs[batch])
                totals += terms[batch].T @ log_v
        sq_distances = np.where(weights > 0, np.maximum(-2 * logs[:, 0], 0), 0)
        energies = sq_distances - 2 * logs[:, 1]
        return FiringSums(totals, np.array([weights @ np.sqrt(sq_distances), weights @ energies, weights.sum()]))

    n_threads = 1 if callable(model.metric.kind) else n_threads
    round_rows = task_rows * max(n_threads, _MAX_PENDING_VALUES // sums.totals.size)
    with serial_blas():
        for begin in range(0, n_rows, round_rows):
            firsts = range(begin, min(begin + round_rows, n_rows), task_rows)
            for part in map_in_threads(sum_task, firsts, n_threads, task_rows * model.estimate_row_cost()):
                sums.totals[:] += part.totals
                sums.errors[:] += part.errors
    return sums


def update_codebook(codebook: np.ndarray, sums: FiringSums, center: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return each unit's weighted mean of the rows. Where it never fired for a feature, it keeps its value."""
    n_units, n_features = codebook.shape
    totals, weights = np.hsplit(sums.totals[:, :n_units].T, [n_features])
    means = np.divide(totals, weights, out=np.zeros(codebook.shape), where=weights > 0) + center
    return np.where(weights > 0, means.clip(*limits), codebook).astype(codebook.dtype, order="C")


def measure_firing(
    model: FiringModel, measure: Callable[[LogFiring], np.ndarray], n_threads: int, rows: np.ndarray | csr_array
) -> np.ndarray:
    """Return the `measure` of each row's firing, of shape (n_rows, ...). It is NaN for a row that cannot be placed."""
    n_units = len(model.codebook)
    index = model.make_index()
    batch_rows = max(_MIN_BATCH_ROWS, _BATCH_VALUES // n_units)

    def measure_batch(start: int) -> np.ndarray:
        log_v, placed = _compute_log_v(index, model.spread, rows[start : start + batch_rows])
        log_z = np.empty((len(log_v), n_units))
        firing.compute_log_z(log_v, model.outer, firing.make_scratch(model.outer), log_z)
        best = log_v[:, :n_units].max(1)
        log_v = log_v[:, :n_units] - best[:, None]
        log_q = _normalize_logs(log_z)[0]
        log_optimal, log_mean = _normalize_logs(log_v + log_q)
        values = measure(LogFiring(_normalize_logs(log_v)[0], log_q, log_optimal, -2 * (best + log_mean)))
        values[~placed] = np.nan
        return values

    n_threads = 1 if callable(model.metric.kind) else n_threads
    cost = batch_rows * (model.estimate_row_cost() + 400 * n_units)
    return np.concatenate(map_in_threads(measure_batch, range(0, rows.shape[0] or 1, batch_rows), n_threads, cost))


def _normalize_logs(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log-softmax and its log-sum-exp, from one exponential."""
    largest = logs.max(1, keepdims=True)
    logs = logs - largest
    log_sums = np.log(np.exp(logs).sum(1, keepdims=True))
    return logs - log_sums, (largest + log_sums)[:, 0]


def _choose_batch_sizes(n_rows: int, n_terms: int, n_padded: int, sparse: bool) -> tuple[int, int]:
    """Return the rows in a batch, and in a thread's task."""
    # A batch adds to all the totals, however few its rows, and a sparse one costs little else.
    batch_rows = max(_BATCH_VALUES // n_padded, min(1024 if sparse else 128, n_terms // 8), _MIN_BATCH_ROWS)
    max_task_rows = _MAX_TASK_BATCHES * batch_rows
    if not sparse:
        max_task_rows = min(max_task_rows, max(_MAX_TASK_TERMS // n_terms, _MIN_BATCH_ROWS))
    return batch_rows, min(max_task_rows, max(math.ceil(n_rows / _MIN_TASKS), batch_rows // 2))


def _compute_log_v(index: PointIndex, spread: float, rows: np.ndarray | csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return log v under any metric, of shape (n_rows, n_padded), and a mask of the rows that can be placed."""
    distances = index.distances(rows)
    placed = ~np.isnan(np.fmin.reduce(distances, axis=1))
    with np.errstate(over="ignore"):
        distances /= spread
    np.square(np.fmin(distances, _MAX_DISTANCE, out=distances), out=distances)
    log_v = aligned_empty((len(distances), padded(distances.shape[1])), np.float64)
    np.multiply(distances, -0.5, out=log_v[:, : distances.shape[1]])
    return log_v, placed


def _expand_rows(rows: np.ndarray | csr_array, center: np.ndarray, has_missing: bool) -> np.ndarray | csr_array:
    """Return the rows' terms, of shape (n_rows, n_terms): the offsets from `center`, and then a 1.

    With missing values there is a 1 for each feature. Both it and the offset are 0 where the value is missing.
    """
    n_rows, n_features = rows.shape
    if issparse(rows):
        return hstack([rows, csr_array(np.ones((n_rows, 1)))], "csr", np.float64)
    terms = np.ones((n_rows, n_features + (n_features if has_missing else 1)))
    offsets = np.subtract(rows, center, out=terms[:, :n_features])
    if has_missing:
        missing = np.isnan(rows)
        offsets[missing] = terms[:, n_features:][missing] = 0
    return terms


def _expand_units(model: FiringModel, center: np.ndarray, has_missing: bool) -> np.ndarray | None:
    """Return the (n_terms, n_padded) matrix whose product with a row's terms is ``x . w - |w|**2 / 2``.

    That is the Euclidean log v plus ``|x|**2 / 2``. None for another metric, or if it would round too much.
    """
    n_units, n_features = model.codebook.shape
    if model.metric.kind != "euclidean" or not 1 / _MAX_DISTANCE < model.spread < _MAX_DISTANCE:
        return None
    scales = model.metric.sqrt_weights(n_features) / model.spread
    with np.errstate(over="ignore", invalid="ignore"):
        units = ((model.codebook - center) * scales).T
        half_squares = np.square(units) / 2
    if not half_squares.sum(0).max() < _MAX_FUSED_NORM**2:
        return None
    terms = np.vstack([units * scales[:, None], -half_squares if has_missing else -half_squares.sum(0)])
    result = aligned_empty((len(terms), padded(n_units)), np.float64)
    result[:, :n_units] = terms
    result[:, n_units:] = 0
    return result


def _scale_terms(
    model: FiringModel, terms: np.ndarray, weights: np.ndarray, has_missing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms and each row's ``|x|**2``, both times n_features / n_observed, as distances are.

    A row that cannot be placed gets 0 in `weights`.
    """
    n_features = model.codebook.shape[1]
    scales = model.metric.sqrt_weights(n_features) / model.spread
    offsets, observed = terms[:, :n_features], terms[:, n_features:]
    with np.errstate(over="ignore", invalid="ignore"):
        sq_norms = (offsets * offsets) @ np.square(scales)
    weights[~(sq_norms < _MAX_DISTANCE**2)] = 0
    if not has_missing:
        return terms, sq_norms
    weights[observed @ scales == 0] = 0
    factors = n_features / np.maximum(1, observed.sum(1))
    return terms * factors[:, None], np.fmin(sq_norms, _MAX_DISTANCE**2) * factors
