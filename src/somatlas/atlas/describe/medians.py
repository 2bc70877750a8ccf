"""Exact weighted medians by group: by sorting for rows in memory, and by selection in bounded memory for a stream.

A row of weight 2 counts as two rows. So where exactly half of the weight lies at or below a value, the median is
midway between that value and the next.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from somatlas.atlas.describe.partition import Partition, RowBatch, membership_matrix
from somatlas.io.streaming.spool import map_in_order
from somatlas.io.tables.batches import batches

MAX_CANDIDATES = 2**20  # the distinct values that a pass over a stream keeps
_TOLERANCE = 1e-10  # of the total weight, for the rounding of its sums
_RADIX_BITS = 4


def find_medians(rows: Partition) -> np.ndarray:
    """Return the median of each numeric column's known values in each group, shape (n_columns, n_groups), or NaN."""
    if rows.read_all is None or not rows.columns:
        low, high = _bracket_medians(rows.sample, rows.n_groups, n_sigmas=0)
        return low / 2 + high / 2
    low, high = _bracket_medians(rows.sample, rows.n_groups, n_sigmas=4)
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    is_exact = False
    while not is_exact:  # usually once, as in Floyd and Rivest's selection
        low, high, is_exact = _narrow_brackets(rows, low, high)
    return low / 2 + high / 2


def _bracket_medians(batch: RowBatch, n_groups: int, n_sigmas: float) -> np.ndarray:
    """Return the quantiles `n_sigmas` standard errors below and above each median, shape (2, n_columns, n_groups)."""
    order = np.argsort(batch.groups.astype(np.int16 if n_groups < 2**15 else np.intp), kind="stable")
    starts = np.searchsorted(batch.groups[order], np.arange(n_groups + 1)).tolist()
    weights = None if batch.weights is None else batch.weights[order]
    brackets = np.full((2, len(batch.values), n_groups), np.nan)

    def bracket(columns: slice) -> None:
        block = np.array(batch.values[columns], float).take(order, axis=1)
        for group, (start, stop) in enumerate(pairwise(starts)):
            if start < stop:
                margin = min(n_sigmas / 2 / np.sqrt(stop - start), 0.499) + _TOLERANCE
                group_weights = None if weights is None else weights[start:stop]
                brackets[:, columns, group] = _find_middle_quantiles(block[:, start:stop], group_weights, margin).T

    list(map_in_order(bracket, batches(len(batch.values), len(order))))
    return brackets


def _find_middle_quantiles(block: np.ndarray, weights: np.ndarray | None, margin: float) -> np.ndarray:
    """Return the first values that reach the shares ``0.5 - margin`` and ``0.5 + margin``, shape (n_columns, 2)."""
    shares = np.array([0.5 - margin, 0.5 + margin])
    if weights is None:
        ranked = np.sort(block)
        totals = np.count_nonzero(~np.isnan(ranked), axis=1, keepdims=True)
        ranks = (totals * shares).astype(np.intp)
    else:
        order = np.argsort(block)
        ranked = np.take_along_axis(block, order, 1)
        cumulative = np.where(np.isnan(ranked), 0, weights[order]).cumsum(axis=1)
        totals = cumulative[:, -1:]
        ranks = np.stack([np.count_nonzero(cumulative < share * totals, axis=1) for share in shares], axis=1)
    return np.where(totals > 0, np.take_along_axis(ranked, ranks, 1), np.nan)


def _narrow_brackets(rows: Partition, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Pass over the rows once, and return better bounds on each lower and upper median, and whether they are exact.

    A cell is one column in one group. The pass sums the weight below and above each cell's bracket, and counts the
    distinct values inside it. When those are too many it drops their last bits, as a radix selection does, and the
    next pass looks only into the buckets that hold the medians. A bracket that has missed is opened on that side.
    """
    outside = np.zeros((2, *low.shape))
    candidates = pl.DataFrame(schema={"cell": pl.Int64, "key": pl.Int64, "weight": pl.Float64})
    shift, limit = 0, max(MAX_CANDIDATES, 2 ** (_RADIX_BITS + 1) * low.size)
    scanned = (frame for batch in rows.batches() for frame in _scan(batch, low, high, outside))
    for found in _join(scanned, limit):  # summing after each batch would go over all candidates for a few new ones
        candidates = _sum_repeats(pl.concat([candidates, found.with_columns(pl.col("key") // 2**shift)]))
        while candidates.height > limit and shift < 60:
            candidates = _sum_repeats(candidates.with_columns(pl.col("key") // 2**_RADIX_BITS))
            shift += _RADIX_BITS

    cells, keys, weights = (column.to_numpy() for column in candidates.sort("cell", "key"))
    below, above = outside.reshape(2, -1)
    totals = below + above + np.bincount(cells, weights, low.size)
    starts = np.searchsorted(cells, np.arange(low.size + 1))
    cumulative = below[cells] + np.concatenate([part.cumsum() for part in np.split(weights, starts[1:-1])])
    lower, upper = (
        starts[:-1] + np.bincount(cells[cumulative < share * totals[cells]], minlength=low.size)
        for share in (0.5 - _TOLERANCE, 0.5 + _TOLERANCE)
    )
    is_empty = totals == 0
    too_high = (below >= (0.5 - _TOLERANCE) * totals) & ~is_empty
    too_low = (upper == starts[1:]) & ~is_empty
    has_missed = too_high | too_low
    keys = np.append(keys, 0) << shift  # with an entry for the cells that have none
    new_low = np.fmax(low.ravel(), _to_values(keys[lower]))
    new_high = np.fmin(high.ravel(), _to_values(keys[upper] + (2**shift - 1)))
    new_low = np.select([is_empty, too_high, has_missed], [np.nan, -np.inf, low.ravel()], new_low)
    new_high = np.select([is_empty, too_low, has_missed], [np.nan, np.inf, high.ravel()], new_high)
    return new_low.reshape(low.shape), new_high.reshape(low.shape), not (shift or has_missed.any())


def _scan(batch: RowBatch, low: np.ndarray, high: np.ndarray, outside: np.ndarray) -> Iterator[pl.DataFrame]:
    """Add the weights below and above the brackets to `outside`, and yield the values inside them."""
    weights = np.ones(len(batch.groups)) if batch.weights is None else batch.weights
    members = membership_matrix(batch.groups, low.shape[1], weights)

    def scan_block(columns: slice, counts: np.ndarray) -> pl.DataFrame:
        block = np.array(batch.values[columns], float)
        below = block < low[columns].take(batch.groups, axis=1)
        above = block > high[columns].take(batch.groups, axis=1)
        outside[:, columns] += (members @ below.T).T, (members @ above.T).T
        column, row = np.nonzero(counts & ~(below | above | np.isnan(block)))
        cells = (columns.start + column) * low.shape[1] + batch.groups[row]
        keys = _flip_negatives(block[column, row].view(np.int64))
        return pl.DataFrame({"cell": cells, "key": keys, "weight": weights[row].astype(float)})

    counts = (batch.groups >= 0) & (weights > 0)
    return map_in_order(partial(scan_block, counts=counts), batches(len(batch.values), len(weights)))


def _join(frames: Iterator[pl.DataFrame], height: int) -> Iterator[pl.DataFrame]:
    """Yield the `frames` joined to at least this `height`, and then the rest."""
    waiting, n_rows = [], 0
    for frame in frames:
        waiting.append(frame)
        if (n_rows := n_rows + frame.height) >= height:
            yield pl.concat(waiting)
            waiting, n_rows = [], 0
    if waiting:
        yield pl.concat(waiting)


def _sum_repeats(candidates: pl.DataFrame) -> pl.DataFrame:
    return candidates.group_by("cell", "key").sum()


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Convert between a float's bits and an integer key that sorts as the float does."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def _to_values(keys: np.ndarray) -> np.ndarray:
    return _flip_negatives(keys).view(np.float64)
