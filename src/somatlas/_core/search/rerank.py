"""Exact re-ranking: float64 distances to the candidates that a low-precision filter kept.

Every filter under a norm ends here, which is why they all give the same winners and distances, bit for bit.
"""

from typing import NamedTuple

import numpy as np

from somatlas._core.search.distances import accumulate, is_euclidean, missing_value_factor, reduce_lanes
from somatlas._core.search.prescaling import WEIGHT, Prescaler
from somatlas._core.search.top_k import insert_sorted
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import LANES, load, load_some, to_float64, where, zeros_like


class Ranking(NamedTuple):
    """Some rows, and the k nearest units of each so far."""

    rows: np.ndarray  # (n_rows, n_features), as given
    codebook: np.ndarray  # (n_units, n_features), as given
    prescaler: Prescaler
    units: np.ndarray  # (n_rows, k)
    distances: np.ndarray  # (n_rows, k): squared and prescaled, until `finish_distances`
    lazy: bool | np.bool_  # a row's first k candidates are not measured unless another turns up


def measure_unit_pairs(codebook: np.ndarray, others: np.ndarray, prescaler: Prescaler) -> np.ndarray:
    """Return the distance from each unit i to the unit ``others[i]``, of shape (n_units,)."""
    squares = np.empty((len(others), 1))
    units = (others.astype(np.intp) % len(codebook))[:, None]
    _measure_pairs(Ranking(codebook, codebook, prescaler, units, squares, False))
    return np.sqrt(squares[:, 0]) / prescaler.scale


@inlined
def measure_exactly(ranking: Ranking, row: int, unit: int) -> float:
    """Return the squared, prescaled distance over the row's observed features, from float64 differences."""
    n_features, prescaler = ranking.rows.shape[1], ranking.prescaler
    sums = zeros_like(load(prescaler.features, 0))
    for start in range(0, n_features, LANES):
        values = to_float64(load_some(ranking.rows, (row, start), n_features - start))
        offsets = values - to_float64(load_some(ranking.codebook, (unit, start), n_features - start))
        offsets = offsets * prescaler.scale
        weighted = offsets * load(prescaler.features, (WEIGHT, start))
        sums = where(values == values, accumulate(prescaler.norm, sums, offsets, weighted), sums)
    result = reduce_lanes(prescaler.norm, sums)
    return result if is_euclidean(prescaler.norm) else result**2


@inlined
def rank_unit(ranking: Ranking, row: int, unit: int, n_ranked: int) -> None:
    """Measure `unit`, and sort it in among the `n_ranked` units that the row holds."""
    insert_sorted(ranking.units, ranking.distances, row, n_ranked, unit, measure_exactly(ranking, row, unit))


@inlined
def push_candidate(ranking: Ranking, row: int, unit: int, n_pushed: int) -> None:
    """Take in a candidate for a row that has had `n_pushed` before."""
    k = ranking.units.shape[1]
    if ranking.lazy and n_pushed < k:
        ranking.units[row, n_pushed] = unit
        return
    n_held = min(n_pushed, k)
    n_measured = 0 if ranking.lazy and n_pushed == k else n_held
    for rank in range(n_measured, n_held + 1):  # first those that were put off, then the new one
        rank_unit(ranking, row, ranking.units[row, rank] if rank < n_held else unit, rank)


@inlined
def finish_distances(ranking: Ranking, row: int, n_observed: int) -> None:
    """Turn a row's squares into distances in the data's own unit, scaled up for its missing values."""
    n_features, prescaler = ranking.rows.shape[1], ranking.prescaler
    factor = 1.0 if n_observed == n_features else missing_value_factor(prescaler.norm, n_features, n_observed)
    for rank in range(ranking.units.shape[1]):
        ranking.distances[row, rank] = np.sqrt(ranking.distances[row, rank] * factor) * (1 / prescaler.scale)


@kernel
def _measure_pairs(ranking: Ranking) -> None:
    for unit in range(len(ranking.units)):
        ranking.distances[unit, 0] = measure_exactly(ranking, unit, ranking.units[unit, 0])
