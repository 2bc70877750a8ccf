"""What a batch pass needs from the rows: the sum and the weight of each unit's own."""

from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import AHEAD, LANES, prefetch

NO_WEIGHTS = np.empty(0)


class UnitSums(NamedTuple):
    totals: np.ndarray  # each unit's weighted sum of rows, then its weight: one number, or with gaps one a feature
    errors: np.ndarray  # the weighted sum of the rows' distances to their winners, and the weight of those rows

    @classmethod
    def zeros(cls, codebook: np.ndarray, gaps: bool) -> "UnitSums":
        n_units, n_features = codebook.shape
        return cls(np.zeros((n_units, n_features + (n_features if gaps else 1))), np.zeros(2))


def add_rows(
    sums: UnitSums,
    rows: np.ndarray,
    weights: np.ndarray | None,
    winners: np.ndarray,
    distances: np.ndarray,
    gaps: bool,
    n_threads: int,
) -> None:
    """Add rows to their winners' sums.

    Threads share out the units, not the rows, so every sum adds its rows in order whatever their number.
    """
    given, n_units = NO_WEIGHTS if weights is None else weights, len(sums.totals)

    def task(start: int, stop: int) -> None:
        _add_rows(rows, given, winners.reshape(-1), gaps, start, stop, np.empty(1024, np.uintp), sums.totals)

    run_spans(task, n_units, min(n_threads, 8), cost=12 * rows.size / n_units)
    add_distances(sums.errors, distances, weights)


def add_distances(errors: np.ndarray, distances: np.ndarray, weights: np.ndarray | None) -> None:
    """Add to the `errors` of `UnitSums`. A row whose distance is NaN is left out."""
    _add_distances(distances.reshape(-1), NO_WEIGHTS if weights is None else weights, errors)


@kernel
def _add_distances(distances: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    error, mass = sums[0], sums[1]
    for row in range(np.uintp(len(distances))):
        weight = weights[row] if len(weights) else 1.0
        if weight > 0 and distances[row] >= 0:
            error += weight * distances[row]
            mass += weight
    sums[0], sums[1] = error, mass


@kernel
def _add_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    winners: np.ndarray,
    gaps: bool,
    start: int,
    stop: int,
    listed: np.ndarray,
    totals: np.ndarray,
) -> None:
    n_rows, n_features = rows.shape
    lead = np.uintp(1 + AHEAD // max(n_features, 2 * LANES))
    for first in range(0, n_rows, len(listed)):
        count = np.uintp(0)
        for row in range(np.uintp(first), np.uintp(min(first + len(listed), n_rows))):
            listed[count] = row
            count += np.uintp((start <= winners[row]) & (winners[row] < stop))
        for place in range(count):
            row, later = listed[place], listed[min(place + lead, count - np.uintp(1))]
            for start_of_line in range(0, n_features, LANES):
                prefetch(rows, (later, start_of_line))
            weight, values = weights[row] if len(weights) else 1.0, rows[row]
            sums = totals[np.uintp(winners[row])]
            shares = sums[n_features:]
            if gaps:
                for j in range(np.uintp(n_features)):
                    present = values[j] == values[j]
                    sums[j] += weight * values[j] if present else 0.0
                    shares[j] += weight if present else 0.0
            else:
                for j in range(np.uintp(n_features)):
                    sums[j] += weight * values[j]
                shares[0] += weight
