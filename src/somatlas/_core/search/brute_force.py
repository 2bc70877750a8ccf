"""The brute-force search for a few rows, which reads the codebook as it lies and so has nothing to set up.

Distances are summed in the rows' own type. They are sums of differences, so their error is relative, and they rule
out every unit beyond that error of the k-th best; `rerank` decides among the rest. Nothing is scaled, so a result near
the ends of float64 is not trusted: such rows, and those with infinity or no values, are left to `box_search`.
"""

import numpy as np

from somatlas._core.search.distances import DistanceKind, accumulate, reduce_lanes
from somatlas._core.search.prescaling import Prescaler, rounding_growth
from somatlas._core.search.rerank import Ranking, finish_distances, measure_exactly, rank_unit
from somatlas._core.search.top_k import MAX_K_BY_LANES, bound_kth_smallest, find_lane_minima, mask_first_lanes
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import (
    LANES,
    Vector,
    bits,
    count_bits,
    first_bit,
    load,
    load_some,
    padded,
    where,
    zeros_like,
)

_SETUP_COST, _ROW_COST = 2**20, 1500  # of starting a tree search, and of re-ranking a row here, in values measured
FEW_ROWS = 4  # for more, `pairwise` gives all the distances sooner
_UNITS_AT_ONCE = 4  # they share each load of a row
_UNDERFLOW_ERROR = 1e-30
_TRUSTED_SQUARES = 1e-280, 1e280


def suits(n_rows: int, codebook: np.ndarray, k: int) -> bool:
    """Tell whether brute force is the fastest way to the `k` nearest units of so many rows."""
    n_units, n_features = codebook.shape
    n_rows -= 12 + min(n_features // 4, 60)  # building a tree takes as long as measuring these
    return k <= MAX_K_BY_LANES and n_rows * (n_units * (n_features + 2 * LANES) + _ROW_COST) < _SETUP_COST


def search_brute_force(
    rows: np.ndarray, codebook: np.ndarray, norm: DistanceKind, k: int, n_threads: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each row's `k` nearest units, nearest first, and their distances; or None, if any row is left."""
    units, distances = np.empty((len(rows), k), np.intp), np.empty((len(rows), k))
    prescaler = _make_identity(codebook.shape[1], norm)
    finished: list[bool] = []

    def task(start: int, stop: int) -> None:
        ranking = Ranking(rows[start:stop], codebook, prescaler, units[start:stop], distances[start:stop], False)
        finished.append(_search(ranking, np.empty((stop - start, len(codebook) + LANES), rows.dtype)))

    run_spans(task, len(rows), n_threads, cost=codebook.size)
    return (units, distances) if all(finished) else None


def measure_few_rows(rows: np.ndarray, codebook: np.ndarray, norm: DistanceKind, out: np.ndarray) -> bool:
    """Write the distance of every row to every unit into `out`, if the rows suit this way. Returns whether they did."""
    if len(rows) > FEW_ROWS:
        return False
    return _measure_all(Ranking(rows, codebook, _make_identity(rows.shape[1], norm), out, out, False))


def _make_identity(n_features: int, norm: DistanceKind) -> Prescaler:
    """Return a prescaler with which `rerank` neither scales nor weighs."""
    return Prescaler(1.0, np.ones((3, padded(n_features))), norm)


@inlined
def _count_observed(rows: np.ndarray, row: int) -> int:
    count = rows.shape[1]
    for start in range(0, rows.shape[1], LANES):
        values = load_some(rows, (row, start), rows.shape[1] - start)
        count -= LANES - count_bits(bits(values == values))
    return count


@inlined
def _is_trusted(ranking: Ranking, square: float) -> bool:
    """Tell whether a float64 square has neither overflowed nor underflowed. One of float32 values cannot underflow."""
    all_float32 = ranking.rows.itemsize == ranking.codebook.itemsize == 4
    return square < _TRUSTED_SQUARES[1] and (square > _TRUSTED_SQUARES[0] or all_float32)


@inlined
def _add_features(ranking: Ranking, sums: Vector, values: Vector, unit: int, start: int) -> Vector:
    """Add the differences between a row's 16 `values` and those of a unit, from the feature `start` on."""
    units = load_some(ranking.codebook, (unit, start), ranking.rows.shape[1] - start)
    offsets = where(values == values, values - units, 0.0)
    return accumulate(ranking.prescaler.norm, sums, offsets, offsets)


@inlined
def _sum_differences(ranking: Ranking, sums: np.ndarray) -> None:
    """Fill `sums`, of shape (n_rows, n_units + 16), with distances in the rows' type; Euclidean ones squared."""
    rows, norm, last = ranking.rows, ranking.prescaler.norm, len(ranking.codebook) - 1
    for a in range(0, last + 1, _UNITS_AT_ONCE):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for row in range(len(rows)):
            to_a = to_b = to_c = to_d = zeros_like(load(sums, 0))
            for start in range(0, rows.shape[1], LANES):
                values = load_some(rows, (row, start), rows.shape[1] - start)
                to_a = _add_features(ranking, to_a, values, a, start)
                to_b = _add_features(ranking, to_b, values, b, start)
                to_c = _add_features(ranking, to_c, values, c, start)
                to_d = _add_features(ranking, to_d, values, d, start)
            out = sums[row, a:]
            out[0], out[1] = reduce_lanes(norm, to_a), reduce_lanes(norm, to_b)
            out[2], out[3] = reduce_lanes(norm, to_c), reduce_lanes(norm, to_d)


@kernel
def _search(ranking: Ranking, sums: np.ndarray) -> bool:
    n_units, n_features = ranking.codebook.shape
    k, squares = ranking.units.shape[1], ranking.distances
    # A sum is rounded at most n_features / 16 + 19 times, and two sums are compared.
    growth = rounding_growth(n_features // 8 + 32)
    _sum_differences(ranking, sums)
    for row in range(len(ranking.rows)):
        n_observed = _count_observed(ranking.rows, row)
        if not n_observed:
            return False
        radius = bound_kth_smallest(find_lane_minima(sums[row], n_units), k) * growth + _UNDERFLOW_ERROR
        n_ranked = 0
        for start in range(0, n_units, LANES):
            lanes = bits(load(sums, (row, start)) <= radius) & mask_first_lanes(n_units - start)
            while lanes:
                rank_unit(ranking, row, start + first_bit(lanes), min(n_ranked, k))
                lanes &= lanes - 1
                n_ranked += 1
        if n_ranked < k or not (_is_trusted(ranking, squares[row, 0]) and _is_trusted(ranking, squares[row, k - 1])):
            return False
        finish_distances(ranking, row, n_observed)
    return True


@kernel
def _measure_all(ranking: Ranking) -> bool:
    for row in range(len(ranking.rows)):
        if _count_observed(ranking.rows, row) < ranking.rows.shape[1]:
            return False
        for unit in range(len(ranking.codebook)):
            square = measure_exactly(ranking, row, unit)
            if not _is_trusted(ranking, square):
                return False
            ranking.distances[row, unit] = np.sqrt(square)
    return True
