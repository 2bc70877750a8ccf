"""What a batch pass needs from the rows: the sum and the weight of each unit's own."""

import numpy as np

from somatlas._kernels.jit import kernel
from somatlas._kernels.threads import run_spans

_NO_WEIGHTS = np.empty(0)


def unit_sums(
    rows: np.ndarray,
    weights: np.ndarray | None,
    winners: np.ndarray,
    distances: np.ndarray,
    n_units: int,
    gaps: bool,
    n_threads: int,
) -> tuple[np.ndarray, float, float]:
    """Each unit's weighted sum of rows, then its weight: one number, or with `gaps` one for each feature.

    Also returns the weighted sum of the placed rows' `distances`, and their weight. Threads share out the units, not
    the rows, so every sum adds its rows in order whatever their number.
    """
    n_features = rows.shape[1]
    totals = np.zeros((n_units, n_features + (n_features if gaps else 1)))
    given = _NO_WEIGHTS if weights is None else weights

    def task(start: int, stop: int) -> None:
        _add_rows(rows, given, winners.reshape(-1), gaps, start, stop, np.empty(1024, np.uintp), totals)

    run_spans(task, n_units, min(n_threads, 8), cost=12 * rows.size / n_units)
    return totals, *_add_distances(distances.reshape(-1), given)


@kernel
def _add_distances(distances: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    error = mass = 0.0
    for row in range(np.uintp(len(distances))):
        weight = weights[row] if len(weights) else 1.0
        if weight > 0 and distances[row] >= 0:
            error += weight * distances[row]
            mass += weight
    return error, mass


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
    for first in range(0, n_rows, len(listed)):
        count = np.uintp(0)
        for row in range(np.uintp(first), np.uintp(min(first + len(listed), n_rows))):
            listed[count] = row
            count += np.uintp((start <= winners[row]) & (winners[row] < stop))
        for place in range(count):
            row = listed[place]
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
