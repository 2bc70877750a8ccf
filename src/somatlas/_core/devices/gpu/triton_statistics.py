"""The kernels of `statistics` in Triton, each with one read of the rows."""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


@triton.jit(do_not_specialize=["n_rows"], do_not_specialize_on_alignment=["rows", "weights"])
def summarize(rows, weights, pieces, n_rows, D: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr):
    """Each feature's least and greatest value, weighted sum, observed weight and missing values, in a piece."""
    j = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    low = tl.full([BLOCK, CHUNK], INFINITY, rows.dtype.element_ty)
    high = tl.full([BLOCK, CHUNK], -INFINITY, rows.dtype.element_ty)
    sums, weight_sums = tl.zeros([BLOCK, CHUNK], tl.float64), tl.zeros([BLOCK, CHUNK], tl.float64)
    n_missing = tl.zeros([BLOCK, CHUNK], tl.int32)
    for start in range(tl.program_id(0) * BLOCK, n_rows, tl.num_programs(0) * BLOCK):
        index = start + tl.arange(0, BLOCK)[:, None].to(tl.int64)
        values = tl.load(rows + index * D + j[None, :], (index < n_rows) & (j[None, :] < D), 0.0)
        weight = (index < n_rows).to(tl.float64)
        if weights is not None:
            weight = tl.load(weights + index, index < n_rows, 0.0)
        counted = (values == values) & (weight > 0)
        low, high = tl.where(counted, tl.minimum(low, values), low), tl.where(counted, tl.maximum(high, values), high)
        sums += tl.where(counted, values.to(tl.float64) * weight, 0.0)
        weight_sums += tl.where(counted, weight, 0.0)
        n_missing += (values != values).to(tl.int32)
    out = pieces + tl.program_id(0) * (5 * D) + j
    tl.store(out, tl.min(low, 0).to(tl.float64), j < D)
    tl.store(out + D, tl.max(high, 0).to(tl.float64), j < D)
    tl.store(out + 2 * D, tl.sum(sums, 0), j < D)
    tl.store(out + 3 * D, tl.sum(weight_sums, 0), j < D)
    tl.store(out + 4 * D, tl.sum(n_missing, 0).to(tl.float64), j < D)


@triton.jit(do_not_specialize=["n_rows"], do_not_specialize_on_alignment=["rows"])
def measure_sq_offsets(rows, table, out, n_rows, D: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr):
    """The squared length of ``(row - table[0]) * table[1]`` for each row, without missing values."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros([BLOCK, CHUNK], tl.float64)
    for start in range(0, D, CHUNK):
        j = start + tl.arange(0, CHUNK)[None, :]
        values = tl.load(rows + index[:, None] * D + j, (index[:, None] < n_rows) & (j < D), 0.0).to(tl.float64)
        offsets = (values - tl.load(table + j, j < D, 0.0)) * tl.load(table + D + j, j < D, 0.0)
        sums += tl.where(offsets == offsets, offsets * offsets, 0.0)
    tl.store(out + index, tl.sum(sums, 1), index < n_rows)
