"""Compiled kernels for the firing probabilities of contradiction resolution.

They work on `log_v`, of shape (n_rows, n_padded): the logarithm of each unit's self-evaluation v, up to a constant for
each row, with the units padded to whole SIMD vectors. The outer-evaluation z smooths the v of a row's few winners with
a Gaussian on the grid. The optimal firing is z * v, normalized to add up to 1.

Every v is divided by the largest one that matters, so that no spread makes them all underflow. Where the grid's
Gaussian underflows too, z is computed again by log-sum-exp.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.simd import vectors as simd
from somatlas._core.simd.exponential import LEAST_EXPONENT, exp
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import LANES, fma, load, load_bundle, store, zeros_like
from somatlas.grid import Grid

_MIN_SAFE_SUM = 1e-150  # terms that underflowed cannot matter beside a sum above this
_MIN_PROBABILITY = 1e-290  # smaller ones become 0, as their products would be subnormal, and slow
# How a grid row lies to a winner's row. On a hexagonal grid, the odd rows are shifted by half a step.
_SAME_ROW, _SAME_PARITY, _EVEN_TO_ODD, _ODD_TO_EVEN = range(4)
_STRIDE = 2 * LANES
_UNROLL = 4 if simd.HAS_AVX512 else 2  # as many vector sums as the registers hold


class OuterKernel(NamedTuple):
    """The grid's Gaussian as a vertical times a horizontal factor, tabulated for offsets from 1 - size to size - 1."""

    vertical: np.ndarray  # (2 * n_rows - 1,)
    horizontal: np.ndarray  # (4, 2 * n_cols - 1 + padding): a line for each way in which two grid rows lie
    log_vertical: np.ndarray
    log_horizontal: np.ndarray
    n_rows: int
    n_cols: int
    n_winners: int
    include_self: bool


def make_outer_kernel(grid: Grid, radius: float, n_winners: int, include_self: bool) -> OuterKernel:
    include_self = include_self or grid.n_units == 1  # a lone unit has no other to evaluate it
    dy, (dx_same, dx_shifted) = grid.separations
    factor = -0.5 / min(max(radius, 1e-100), 1e100) ** 2
    logs = [factor * dy**2, np.full((4, len(dx_same) + _STRIDE), -np.inf)]
    logs[1][:, : len(dx_same)] = factor * np.stack([dx_same, dx_same, dx_shifted, dx_shifted[::-1]]) ** 2
    if not include_self:
        logs[1][_SAME_ROW, grid.shape[1] - 1] = -np.inf
    vertical, horizontal = (np.where(log > LEAST_EXPONENT, np.exp(log), 0) for log in logs)
    return OuterKernel(vertical, horizontal, logs[0], logs[1], *grid.shape, n_winners, include_self)


class FiringScratch(NamedTuple):
    """One thread's buffers. The first seven have an entry for each unit, and padding."""

    units: np.ndarray  # 0, 1, 2, ...
    grid_rows: np.ndarray  # each unit's grid row
    candidates: np.ndarray  # the units that may be among the winners
    candidate_log_v: np.ndarray
    winners: np.ndarray  # best first; the second best is there even if only one counts
    v: np.ndarray
    z: np.ndarray
    slots: np.ndarray  # (n_rows,): the index in `source_rows` of each grid row that holds a winner, and otherwise -1
    source_rows: np.ndarray  # (n_sources,)
    smoothed: np.ndarray  # (n_sources + 1, 3, padded n_cols): each source row after the horizontal pass; then zeros


def make_scratch(outer: OuterKernel) -> FiringScratch:
    length = simd.padded(outer.n_rows * outer.n_cols) + _STRIDE
    n_sources = min(outer.n_rows, outer.n_winners)
    units = np.arange(length, dtype=np.uint32)
    scratch = FiringScratch(
        units=units,
        grid_rows=units // np.uint32(outer.n_cols),
        candidates=np.empty(length, np.uint32),
        candidate_log_v=simd.aligned_empty((length,), np.float64),
        winners=np.empty(length, np.uint32),
        v=simd.aligned_empty((length,), np.float64),
        z=simd.aligned_empty((length,), np.float64),
        slots=np.full(outer.n_rows, -1),
        source_rows=np.empty(n_sources, np.intp),
        smoothed=simd.aligned_empty((n_sources + 1, 3, math.ceil(outer.n_cols / _STRIDE) * _STRIDE), np.float64),
    )
    scratch.z[:] = scratch.smoothed[-1] = 0
    return scratch


@kernel
def fire(log_v: np.ndarray, weights: np.ndarray, outer: OuterKernel, scratch: FiringScratch, out: np.ndarray) -> None:
    """Overwrite the finite `log_v` with the optimal firing times each row's weight.

    `out`, of shape (n_rows, 2), gets each row's largest log v, and log(sum(q * v) / largest v), where q = z / sum(z).
    """
    n_units = outer.n_rows * outer.n_cols
    v, z = scratch.v, scratch.z
    for row in range(len(log_v)):
        line = log_v[row]
        if not weights[row] > 0:
            line[:], out[row] = 0.0, 0.0
            continue
        best, scale = _evaluate_row(line, outer, scratch)
        z_sums = zeros_like(load(z, 0))
        for start in range(0, n_units, LANES):
            z_sums = z_sums + load(z, start)
        if not outer.include_self:
            # The best unit's v was capped at the second's. Its z, summed on the second's scale, makes up for that.
            first = scratch.winners[0]
            z[first] = 0.0
            for rank in range(1, outer.n_winners):
                dy, dx = _index_kernel(outer, scratch, first, scratch.winners[rank])
                z[first] += outer.vertical[dy] * outer.horizontal[dx] * v[scratch.winners[rank]]
        product_sums = zeros_like(z_sums)
        for start in range(0, n_units, LANES):
            products = load(v, start) * load(z, start)
            store(v, start, products)
            product_sums = product_sums + products
        normalizer = simd.total(product_sums)
        if normalizer > _MIN_SAFE_SUM:
            log_mean = math.log(normalizer / simd.total(z_sums))
        else:
            normalizer, log_mean = _multiply_in_logs(line, best, scale, outer, scratch)
        factor = weights[row] / normalizer
        for start in range(0, n_units, LANES):
            firing = load(v, start) * factor
            store(line, start, simd.where(firing <= _MIN_PROBABILITY, 0.0, firing))
        out[row, 0], out[row, 1] = best, log_mean + scale - best


@kernel
def fire_and_sum(
    terms: np.ndarray,
    scaled_terms: np.ndarray,
    unit_terms: np.ndarray,
    weights: np.ndarray,
    outer: OuterKernel,
    scratch: FiringScratch,
    buffer: np.ndarray,
    out: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Run `fire` on ``log_v = scaled_terms @ unit_terms``, and add ``terms.T @ firing`` to `totals`.

    The rows' terms have the shape (n_rows, n_terms), and `unit_terms` and `totals` (n_terms, n_padded). As many rows
    as `buffer` holds go through all three steps while they are in the cache.
    """
    for start in range(0, len(terms), len(buffer)):
        stop = min(start + len(buffer), len(terms))
        log_v = buffer[: stop - start]
        _matmul(scaled_terms[start:stop], unit_terms, log_v, False)
        fire(log_v, weights[start:stop], outer, scratch, out[start:stop])
        _matmul(terms[start:stop].T, log_v, totals, True)


@kernel
def compute_log_z(log_v: np.ndarray, outer: OuterKernel, scratch: FiringScratch, out: np.ndarray) -> None:
    """Write log(z / largest v) into `out`, of shape (n_rows, n_units)."""
    for row in range(len(log_v)):
        best, _ = _evaluate_row(log_v[row], outer, scratch)
        for unit in range(out.shape[1]):
            z = scratch.z[unit]
            out[row, unit] = math.log(z) if z > 1e-280 else _log_sum_exp_z(log_v[row], best, outer, scratch, unit)


@inlined
def _evaluate_row(log_v: np.ndarray, outer: OuterKernel, scratch: FiringScratch) -> tuple[float, float]:
    """Fill in one row's `winners`, `v` and `z`. Return the largest log v, and the log v at which `v` is 1 and capped.

    Without `include_self` the best unit's z * v is only as large as the second's v, so that sets the scale.
    """
    n_units = outer.n_rows * outer.n_cols
    winners = scratch.winners
    log_v[n_units:] = -np.inf
    all_win = outer.n_winners == n_units
    _select_winners(log_v, n_units, min(n_units, 2 if all_win else max(2, outer.n_winners)), scratch)
    if all_win and n_units > 2:  # only the first two need to be in order
        n_listed = 2
        for unit in range(n_units):
            winners[n_listed] = unit
            n_listed += (unit != winners[0]) & (unit != winners[1])
    best = log_v[winners[0]]
    scale = best if outer.include_self else log_v[winners[1]]
    n_unrolled = n_units - n_units % (_UNROLL * LANES)  # the steps of a single exponential wait for each other
    for start in range(0, n_unrolled, _UNROLL * LANES):
        store(scratch.v, start, exp(simd.minimum(load_bundle(log_v, start, _UNROLL) - scale, 0.0)))
    for start in range(n_unrolled, n_units, LANES):
        store(scratch.v, start, exp(simd.minimum(load(log_v, start) - scale, 0.0)))
    _smooth_winners(outer, scratch, math.exp(scale - best))
    return best, scale


@inlined
def _select_winners(log_v: np.ndarray, n_units: int, k: int, scratch: FiringScratch) -> None:
    """Top-k selection without branches: write the `k` best units into `winners`, in order. Ties go to the lowest.

    The units are dealt into about 1.5 k groups. At least k units, and few more, reach the k-th largest of the groups'
    maxima. Each of these candidates is then ranked by counting those above it.
    """
    values, candidates, winners = scratch.candidate_log_v, scratch.candidates, scratch.winners
    n_groups = -(-(k + k // 2) // LANES) * LANES
    threshold = -np.inf
    if 2 * n_groups <= n_units:
        for first in range(0, n_groups, LANES):
            maxima = load(log_v, first)
            for start in range(first + n_groups, n_units, n_groups):
                maxima = simd.maximum(load(log_v, start), maxima)
            store(values, first, maxima)
        threshold = np.inf
        for group in range(np.uintp(n_groups)):
            threshold = min(threshold, values[group] if _count_above(values, n_groups, values[group]) < k else np.inf)
    n_candidates = 0
    for start in range(0, n_units, LANES):
        kept = load(log_v, start) * -1.0 <= -threshold
        store(candidates, n_candidates, simd.compress(kept, load(scratch.units, start)))
        n_candidates += simd.count_bits(simd.bits(kept))
    n_candidates = min(n_candidates, n_units)
    for i in range(np.uintp(n_candidates)):
        values[i] = log_v[candidates[i]]
        winners[i] = n_units  # marks the rank as free
    store(values, n_candidates, -np.inf)
    for i in range(np.uintp(n_candidates)):
        rank = np.uintp(_count_above(values, n_candidates, values[i]))
        while winners[rank] != n_units:
            rank += np.uintp(1)
        winners[rank] = candidates[i]


@inlined
def _count_above(values: np.ndarray, count: int, value: float) -> int:
    above = 0
    for start in range(0, count, LANES):
        above += LANES - simd.count_bits(simd.bits(load(values, start) <= value))
    return above


@inlined
def _smooth_winners(outer: OuterKernel, scratch: FiringScratch, factor: float) -> None:
    """Write `z` by a separable convolution, in which the best unit counts 1 and each other winner `factor` * `v`.

    The horizontal pass touches only the few grid rows that hold a winner. It smooths each three times: for that row,
    for rows of its parity, and for the others. The vertical pass adds these up for every grid row.
    """
    n_cols, smoothed = outer.n_cols, scratch.smoothed
    n_sources = 0
    for rank in range(outer.n_winners):
        unit = scratch.winners[rank]
        row = np.intp(scratch.grid_rows[unit])
        value = factor * scratch.v[unit] if rank else 1.0
        # A new row takes the next slot and starts from the zeros in the last. A branch on that would be mispredicted.
        known = scratch.slots[np.uintp(row)]
        is_new = known < 0
        slot = np.uintp(known + is_new * (n_sources + 1))
        before = known + is_new * len(smoothed)
        scratch.slots[np.uintp(row)], scratch.source_rows[slot] = slot, row
        n_sources += is_new
        offset = n_cols - 1 - (unit - row * n_cols)
        for start in range(0, n_cols, _STRIDE):
            for kind in range(3):
                gaussian = load_bundle(outer.horizontal, (kind + (row & 1) * (kind == _EVEN_TO_ODD), offset + start), 2)
                sums = fma(gaussian, value, load_bundle(smoothed, (before, kind, start), 2))
                store(smoothed, (slot, kind, start), sums)
    for source in range(np.uintp(n_sources)):
        scratch.slots[np.uintp(scratch.source_rows[source])] = -1

    for target in range(outer.n_rows):
        for start in range(0, n_cols, _STRIDE):
            sums = zeros_like(load_bundle(outer.horizontal, 0, 2))
            for source in range(np.uintp(n_sources)):
                dy = target - scratch.source_rows[source]
                line = load_bundle(smoothed, (source, (dy != 0) + (dy & 1), start), 2)
                sums = fma(line, outer.vertical[np.uintp(dy + outer.n_rows - 1)], sums)
            store(scratch.z, target * n_cols + start, sums)  # what runs over is replaced by the next grid row
    store(scratch.z, outer.n_rows * n_cols, 0.0)


@inlined
def _index_kernel(outer: OuterKernel, scratch: FiringScratch, to: int, source: int) -> tuple[np.uintp, tuple]:
    """Return the indices of the Gaussian between two units in the `vertical` and the `horizontal` table."""
    source_row = np.intp(scratch.grid_rows[source])
    dy = np.intp(scratch.grid_rows[to]) - source_row
    dx = np.intp(to) - np.intp(source) - dy * outer.n_cols
    kind = _EVEN_TO_ODD + (source_row & 1) if dy & 1 else _SAME_PARITY if dy else _SAME_ROW
    return np.uintp(dy + outer.n_rows - 1), (kind, np.uintp(dx + outer.n_cols - 1))


@inner
def _log_sum_exp_z(log_v: np.ndarray, scale: float, outer: OuterKernel, scratch: FiringScratch, unit: int) -> float:
    """Return one unit's log z minus `scale`, by a running log-sum-exp that drops terms below exp(-40)."""
    largest, total = -np.inf, 0.0
    for rank in range(outer.n_winners):
        dy, dx = _index_kernel(outer, scratch, unit, scratch.winners[rank])
        term = log_v[scratch.winners[rank]] - scale + outer.log_vertical[dy] + outer.log_horizontal[dx]
        if term > largest:
            total = 1 + (total * math.exp(largest - term) if largest > term - 40 else 0.0)
            largest = term
        elif term > largest - 40:
            total += math.exp(term - largest)
    return largest + math.log(total)


@inner
def _multiply_in_logs(
    log_v: np.ndarray, best: float, scale: float, outer: OuterKernel, scratch: FiringScratch
) -> tuple[float, float]:
    """Write z * v, up to a factor, into `v` without underflow. Return its sum, and log(sum(q * v)) minus `scale`."""
    n_units, first = outer.n_rows * outer.n_cols, scratch.winners[0]
    products, log_z = scratch.v, scratch.z
    max_product = max_z = -np.inf
    for unit in range(n_units):
        log_sum = _log_sum_exp_z(log_v, scale if unit == first else best, outer, scratch, unit)
        products[unit] = log_sum + (0.0 if unit == first else log_v[unit] - scale)
        log_z[unit] = log_sum + (scale - best if unit == first else 0.0)
        max_product, max_z = max(max_product, products[unit]), max(max_z, log_z[unit])
    product_sum = z_sum = 0.0
    for unit in range(n_units):
        products[unit] = math.exp(products[unit] - max_product)
        product_sum += products[unit]
        z_sum += math.exp(log_z[unit] - max_z)
    return product_sum, math.log(product_sum / z_sum) + max_product - max_z


@inlined
def _matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray, accumulate: bool) -> None:
    """Write ``left @ right`` into `out`, or add it. For such thin matrices, that is faster than a call to BLAS."""
    n_unrolled = out.shape[1] - out.shape[1] % (_UNROLL * LANES)
    for start in range(0, n_unrolled, _UNROLL * LANES):
        for row in range(np.uintp(len(left))):
            sums = load_bundle(out, (row, start), _UNROLL)
            sums = sums if accumulate else zeros_like(sums)
            for k in range(np.uintp(len(right))):
                sums = fma(load_bundle(right, (k, start), _UNROLL), left[row, k], sums)
            store(out, (row, start), sums)
    for start in range(n_unrolled, out.shape[1], LANES):
        for row in range(np.uintp(len(left))):
            rest = load(out, (row, start)) if accumulate else zeros_like(load(out, 0))
            for k in range(np.uintp(len(right))):
                rest = fma(load(right, (k, start)), left[row, k], rest)
            store(out, (row, start), rest)
