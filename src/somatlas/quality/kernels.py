"""What the measures of quality need from each row of a matrix of distances."""

import math

import numpy as np

from somatlas._core.search.top_k import find_minimum
from somatlas._core.simd.exponential import exp
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, fma, load, maximum, store, total, zeros_like


@kernel
def count_nearer(distances: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """For each of a line's `columns`, write how many of its distances are less than that one."""
    for row in range(len(distances)):
        line = distances[row]
        for index in range(columns.shape[1]):
            limit, count = line[columns[row, index]], 0
            for other in range(np.uintp(len(line))):
                count += line[other] < limit
            out[row, index] = count


@kernel
def add_firing(distances: np.ndarray, factor: float, weights: np.ndarray, work: np.ndarray, usage: np.ndarray) -> float:
    """Add each line's ``exp(-(factor * distances)**2 / 2)``, normalized to its weight, to `usage`.

    Returns the weighted sum of the lines' entropies. `work` and `usage` are one vector longer than a line.
    """
    n_units, entropy = distances.shape[1], 0.0
    for row in range(len(distances)):
        line = distances[row]
        for unit in range(np.uintp(n_units)):
            steps = line[unit] * factor
            work[unit] = 0.5 * steps * steps if steps < 1e100 else 1e200
        least = find_minimum(work, n_units)  # relative to the nearest unit, not all can underflow
        masses = moments = zeros_like(load(work, 0))
        for start in range(0, n_units, LANES):
            logs = maximum(fma(load(work, start), -1.0, least), -1e3)
            firing = exp(logs)
            store(work, start, firing)
            masses, moments = masses + firing, fma(firing, logs, moments)
        mass = total(masses)
        for start in range(0, n_units, LANES):
            store(usage, start, fma(load(work, start), weights[row] / mass, load(usage, start)))
        entropy += weights[row] * (math.log(mass) - total(moments) / mass)
    return entropy
