"""The batch update: unit sums, spread over the grid by the neighbourhood, become the new codebook.

Every term is added, none subtracted, so the far tails of a neighbourhood keep their relative precision. An FFT or a
difference of prefix sums would drown them in rounding noise and throw empty units out of the data's range.
"""

import numpy as np

from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import LANES, fma, load, load_some, store
from somatlas.grid import Grid
from somatlas.schedules import Stencil


def update(
    codebook: np.ndarray,
    totals: np.ndarray,
    grid: Grid,
    stencil: Stencil,
    limits: np.ndarray,
    overshoot: float,
    n_threads: int,
) -> np.ndarray:
    """Return the neighbourhood-weighted means of `totals` (see `UnitSums`), within `limits`, (2, n_features).

    A feature of a unit that no row reaches keeps its value from `codebook`. The others move on past their means by
    `overshoot` times the way that they came.
    """
    result = np.array(codebook)
    n_rows, n_cols = grid.shape
    channels = totals.shape[1]
    margin, n_steps = min(n_cols, int(np.abs(stencil.steps).max())) * channels, len(stencil.weights)

    def task(start: int, stop: int) -> None:
        line, sums = np.zeros(2 * margin + n_cols * channels + LANES), np.empty(n_cols * channels + LANES)
        _update_rows(
            totals.reshape(-1), n_rows, grid.axes[0].wraps, grid.axes[1].wraps, stencil, limits, overshoot, start, stop,
            line, sums, np.empty(n_steps, np.intp), np.empty(n_steps), result,
        )  # fmt: skip

    run_spans(task, n_rows, n_threads, cost=4 * n_cols * channels * (n_steps + 8))
    return result


@inner
def _add_shifted(
    target: np.ndarray, source: np.ndarray, width: int, offsets: np.ndarray, weights: np.ndarray, count: int
) -> None:
    """``target[:width] += weights[i] * source[offsets[i]:][:width]`` for the first `count` values of i."""
    whole = width - width % (2 * LANES)
    for start in range(0, whole, 2 * LANES):
        left, right = load(target, start), load(target, start + LANES)
        for i in range(np.uintp(count)):
            left = fma(load(source, offsets[i] + start), weights[i], left)
            right = fma(load(source, offsets[i] + start + LANES), weights[i], right)
        store(target, start, left)
        store(target, start + LANES, right)
    for start in range(whole, width, LANES):
        rest = load(target, start)
        for i in range(np.uintp(count)):
            rest = fma(load_some(source, offsets[i] + start, width - start), weights[i], rest)
        store(target, start, rest)


@inlined
def move_past_mean(old: float, mean: float, overshoot: float, low: float, high: float) -> float:
    return min(max(mean + overshoot * (mean - old), low), high)


@kernel
def _update_rows(
    totals: np.ndarray,
    n_rows: int,
    rows_wrap: bool,
    cols_wrap: bool,
    stencil: Stencil,
    limits: np.ndarray,
    overshoot: float,
    start: int,
    stop: int,
    line: np.ndarray,
    sums: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    codebook: np.ndarray,
) -> None:
    """Update the grid's rows `start` to `stop` by a separable convolution of the flattened `totals`.

    Each band of the stencil adds rows of the grid into `line`, which has a margin at either end, and then adds shifted
    copies of `line` into `sums`. `offsets` and `weights` are scratch space for one band's taps.
    """
    n_units, n_features = codebook.shape
    n_cols, channels, width = n_units // n_rows, len(totals) // n_units, len(totals) // n_rows
    margin = (len(line) - LANES - width) // 2
    middle = line[margin:]
    for row in range(start, stop):
        sums[:] = 0.0
        for number in range(len(stencil.bands)):
            band = stencil.bands[number]
            first_down, end_down, first_across, end_across = band[0], band[1], band[2], band[3]
            if band[4]:  # it does not build on the last band's line
                middle[:width] = 0.0
            count = 0
            for tap in range(first_down, end_down):
                source = row + stencil.steps[0, tap]
                if rows_wrap or 0 <= source < n_rows:
                    offsets[count], weights[count] = source % n_rows * width, stencil.weights[tap]
                    count += 1
            _add_shifted(middle, totals, width, offsets, weights, count)
            if cols_wrap:
                before, last, after = line[:margin], middle[width - margin :], middle[width:]
                for i in range(np.uintp(margin)):
                    before[i], after[i] = last[i], middle[i]
            for tap in range(first_across, end_across):
                offsets[tap - first_across] = margin + stencil.steps[row % 2, tap] * channels
            _add_shifted(sums, line, width, offsets, stencil.weights[first_across:], end_across - first_across)

        for col in range(n_cols):
            unit, values = codebook[row * n_cols + col], sums[col * channels :]
            weight_sums = values[n_features:]
            if channels > n_features + 1:
                for j in range(np.uintp(n_features)):
                    if weight_sums[j] > 0:
                        unit[j] = move_past_mean(
                            unit[j], values[j] / weight_sums[j], overshoot, limits[0, j], limits[1, j]
                        )
            elif weight_sums[0] > 0:
                weight = weight_sums[0]
                for j in range(np.uintp(n_features)):
                    unit[j] = move_past_mean(unit[j], values[j] / weight, overshoot, limits[0, j], limits[1, j])
