"""What a batch pass needs from the rows: for each unit, the sum and the weight of the rows that it wins."""

from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import AHEAD, LANES, prefetch

NO_WEIGHTS = np.empty(0)


class UnitSums(NamedTuple):
    # Each unit's weighted sum of rows, then their weight: shape (n_units, n_features + 1). If values are missing,
    # each feature has a weight of its own: shape (n_units, 2 * n_features).
    totals: np.ndarray
    errors: np.ndarray  # the weighted sum of the rows' distances to their winners, and the weight of those rows

    @classmethod
    def zeros(cls, codebook: np.ndarray, has_missing: bool) -> "UnitSums":
        n_units, n_features = codebook.shape
        return cls(np.zeros((n_units, n_features + (n_features if has_missing else 1))), np.zeros(2))


def add_rows(
    sums: UnitSums,
    rows: np.ndarray,
    weights: np.ndarray | None,
    winners: np.ndarray,
    distances: np.ndarray,
    has_missing: bool,
    n_threads: int,
) -> None:
    """Add rows to their winners' sums.

    Threads share out the units, not the rows, so every sum adds its rows in order whatever their number.
    """
    row_weights, n_units = NO_WEIGHTS if weights is None else weights, len(sums.totals)

    def task(start: int, stop: int) -> None:
        selected = np.empty(1024, np.uintp)
        _add_rows(rows, row_weights, winners.reshape(-1), has_missing, start, stop, selected, sums.totals)

    run_spans(task, n_units, min(n_threads, 8), cost=12 * rows.size / n_units)
    add_distances(sums.errors, distances, weights)


def add_distances(errors: np.ndarray, distances: np.ndarray, weights: np.ndarray | None) -> None:
    """Add to the `errors` of `UnitSums`. A row whose distance is NaN is left out."""
    _add_distances(distances.reshape(-1), NO_WEIGHTS if weights is None else weights, errors)


@kernel
def _add_distances(distances: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    error, total_weight = sums[0], sums[1]
    for row in range(np.uintp(len(distances))):
        weight = weights[row] if len(weights) else 1.0
        if weight > 0 and distances[row] >= 0:
            error += weight * distances[row]
            total_weight += weight
    sums[0], sums[1] = error, total_weight


@kernel
def _add_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    winners: np.ndarray,
    has_missing: bool,
    start: int,
    stop: int,
    selected: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add the rows that units `start` to `stop` win. They are listed first, so that their values can be prefetched."""
    n_rows, n_features = rows.shape
    lookahead = np.uintp(1 + AHEAD // max(n_features, 2 * LANES))
    for first in range(0, n_rows, len(selected)):
        count = np.uintp(0)
        for row in range(np.uintp(first), np.uintp(min(first + len(selected), n_rows))):
            selected[count] = row
            count += np.uintp((start <= winners[row]) & (winners[row] < stop))
        for position in range(count):
            row, later = selected[position], selected[min(position + lookahead, count - np.uintp(1))]
            for start_of_line in range(0, n_features, LANES):
                prefetch(rows, (later, start_of_line))
            weight, values = weights[row] if len(weights) else 1.0, rows[row]
            sums = totals[np.uintp(winners[row])]
            weight_sums = sums[n_features:]
            if has_missing:
                for j in range(np.uintp(n_features)):
                    present = values[j] == values[j]
                    sums[j] += weight * values[j] if present else 0.0
                    weight_sums[j] += weight if present else 0.0
            else:
                for j in range(np.uintp(n_features)):
                    sums[j] += weight * values[j]
                weight_sums[0] += weight
