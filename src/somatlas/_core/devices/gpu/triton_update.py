"""The batch update in one launch: the stencil's two sweeps over the unit sums, then the division."""

import triton
import triton.language as tl

from somatlas._core.devices.gpu import layout

LOW, HIGH = tl.constexpr(layout.LOW), tl.constexpr(layout.HIGH)
TO_FIXED = tl.constexpr(layout.TO_FIXED)
WORDS, WORD_FACTOR = tl.constexpr(layout.WORDS), tl.constexpr(layout.WORD_FACTOR)
FEATURES = tl.constexpr(8)  # that one program updates; it smooths their sums and, beside them, their weights


@triton.jit
def _from_fixed(words, mask):
    word = tl.arange(0, WORDS)[None, None, :]
    worth = tl.full([1, 1, WORDS], 1.0, tl.float64)
    for finer in tl.static_range(1, WORDS):
        worth = tl.where(word >= finer, worth * (1 / WORD_FACTOR), worth)
    return tl.sum(tl.load(words[:, :, None] + word, mask[:, :, None], 0).to(tl.float64) * worth, 2)


@triton.jit(
    do_not_specialize=["n_rows", "n_cols", "n_bands", "n_steps", "rows_wrap", "cols_wrap"],
    do_not_specialize_on_alignment=["table"],
)
def update(
    words, codebook, table, steps, weights, scratch, result, n_rows, n_cols, n_bands, n_steps, rows_wrap, cols_wrap,
    overshoot, D: tl.constexpr, MISSING: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    """Update some features of one row of the grid.

    `steps` holds the stencil's steps for even rows, those for odd rows, and its bands. `scratch` has two lines for
    each program: the running sum down the columns, and the sum across them.
    """
    CHANNELS: tl.constexpr = 2 * D if MISSING else D + 1
    row, slot = tl.program_id(0), tl.arange(0, 2 * FEATURES)[None, :]
    feature = tl.program_id(1) * FEATURES + slot % FEATURES
    channel = tl.where(slot < FEATURES, feature, D + feature * MISSING)
    line = scratch + (row.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * n_cols * (4 * FEATURES)
    sums, row_steps = line + n_cols * (2 * FEATURES), steps + row % 2 * n_steps

    for band in range(n_bands):
        at = steps + 2 * n_steps + 5 * band
        for start in range(0, n_cols, COLS):
            col = start + tl.arange(0, COLS)[:, None]
            cells = col * (2 * FEATURES) + slot
            total = tl.load(line + cells, col < tl.where(tl.load(at + 4) == 0, n_cols, 0), 0.0)
            for tap in tl.range(tl.load(at), tl.load(at + 1), loop_unroll_factor=4):
                source = row + tl.load(row_steps + tap)
                source = tl.where(rows_wrap != 0, (source + n_rows) % n_rows, source)
                mask = (col < tl.where((source >= 0) & (source < n_rows), n_cols, 0)) & (feature < D)
                units = source.to(tl.int64) * n_cols + col
                total += tl.load(weights + tap) * _from_fixed(words + (units * CHANNELS + channel) * WORDS, mask)
            tl.store(line + cells, total, col < n_cols)
        tl.debug_barrier()
        for start in range(0, n_cols, COLS):
            col = start + tl.arange(0, COLS)[:, None]
            cells = col * (2 * FEATURES) + slot
            total = tl.load(sums + cells, col < tl.where(band > 0, n_cols, 0), 0.0)
            for tap in tl.range(tl.load(at + 2), tl.load(at + 3), loop_unroll_factor=4):
                other = col + tl.load(row_steps + tap)
                other += cols_wrap * tl.where(other < 0, n_cols, tl.where(other < n_cols, 0, -n_cols))
                mask = (other >= 0) & (other < n_cols)
                total += tl.load(weights + tap) * tl.load(line + other * (2 * FEATURES) + slot, mask, 0.0)
            tl.store(sums + cells, total, col < n_cols)
        tl.debug_barrier()

    lane = tl.arange(0, FEATURES)[None, :]
    j = tl.program_id(1) * FEATURES + lane
    low, high = tl.load(table + LOW * D + j, j < D, 0.0), tl.load(table + HIGH * D + j, j < D, 0.0)
    for start in range(0, n_cols, COLS):
        cols = start + tl.arange(0, COLS)[:, None]
        inside, offsets = (cols < n_cols) & (j < D), (row.to(tl.int64) * n_cols + cols) * D + j
        share = tl.load(sums + cols * (2 * FEATURES) + FEATURES + lane, inside, 0.0)
        mean = tl.load(sums + cols * (2 * FEATURES) + lane, inside, 0.0) / tl.where(share > 0, share, 1.0)
        mean /= tl.load(table + TO_FIXED * D + j, j < D, 1.0)
        old = tl.load(codebook + offsets, inside, 0.0).to(tl.float64)
        moved = tl.minimum(tl.maximum(mean + overshoot * (mean - old), low), high)
        tl.store(result + offsets, tl.where(share > 0, moved, old).to(result.dtype.element_ty), inside)
