"""The batch update from sparse sums, one feature's line at a time and in place.

Each non-zero is spread along its winner's row of the grid, and then each row that got any is spread over the others.
So beside one sweep over the codebook, the cost follows the non-zeros. No term is subtracted, so none cancels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.batch.smoothing import move_past_mean
from somatlas._core.devices.sparse.columns import TransposedCodebook
from somatlas._core.devices.sparse.search import get_csr_arrays
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import LANES, aligned_empty, fma, load, padded, store
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood, make_stencil


class ScatterStencil(NamedTuple):
    """A `Stencil` as the winner sees it: each row of the grid that it reaches gets one of a few profiles, weighted."""

    profiles: np.ndarray  # (2, profiles, width): from an even and an odd row; the winner's column is at n_cols - 1
    cells_of_units: np.ndarray  # (units, 2): each one's row and column
    firsts: np.ndarray  # (rows + 1): where each row's taps start
    taps: np.ndarray  # (taps, 2): the row reached, and its profile
    weights: np.ndarray


class _ScatterScratch(NamedTuple):
    """One thread's scratch space. All but `line` are zero between features."""

    along: np.ndarray  # (rows, profiles, padded columns)
    reached: np.ndarray  # (rows): whether `along` holds anything
    cells: np.ndarray  # (rows, padded columns)
    line: np.ndarray  # the result, by unit


@lru_cache(maxsize=32)
def make_scatter_stencil(grid: Grid, neighborhood: Neighborhood, sigma: float) -> ScatterStencil:
    """Return the neighbourhood in the form that scatters a winner's value over the grid."""
    bands, steps, weights = make_stencil(grid, neighborhood, sigma)
    n_rows, n_cols = grid.shape
    rows_wrap, cols_wrap = (axis.wraps for axis in grid.axes)
    profiles: list[np.ndarray] = []
    taps, running = [], np.zeros((2, n_cols + padded(n_cols)))
    # A band's rows stay in the stencil's running line, so they also get the columns of the bands after it.
    for first_row, last_row, first_col, last_col, fresh in bands[::-1]:
        for parity in range(2):
            cols = n_cols - 1 - steps[parity, first_col:last_col]
            for turn in (cols - n_cols, cols, cols + n_cols) if cols_wrap else (cols,):
                within = (turn >= 0) & (turn < 2 * n_cols - 1)
                running[parity, turn[within]] += weights[first_col:last_col][within]
        if first_row < last_row:
            taps += [(tap, len(profiles)) for tap in range(first_row, last_row)]
            profiles.append(running[[1, 0] if steps[0, first_row] % 2 else [0, 1]])
        if fresh:
            running[:] = 0

    numbers, shapes = np.array(taps).T
    targets = np.arange(n_rows)[:, None] - steps[0, numbers]
    inside = rows_wrap | ((targets >= 0) & (targets < n_rows))
    kept = np.nonzero(inside)[1]
    return ScatterStencil(
        np.stack(profiles, 1),
        np.stack(np.divmod(np.arange(grid.n_units, dtype=np.uint32), np.uint32(n_cols)), 1),
        np.append(0, inside.sum(1).cumsum()),
        np.stack([targets[inside] % n_rows, shapes[kept]], 1).astype(np.uint32),
        weights[numbers[kept]],
    )


def update(
    columns: TransposedCodebook,
    totals: csr_array,
    masses: np.ndarray,
    stencil: ScatterStencil,
    limits: np.ndarray,
    overshoot: float,
    n_threads: int,
) -> None:
    """Move the units as `smoothing` does. `totals` is (features, units), and may have duplicates in any order."""
    lines, n_rows = columns.lines, len(stencil.firsts) - 1
    n_cols = columns.n_units // n_rows

    def make_scratch() -> _ScatterScratch:
        along = aligned_empty((n_rows, stencil.profiles.shape[1], padded(n_cols)), np.float64)
        cells = aligned_empty((n_rows, padded(n_cols)), np.float64)
        line = aligned_empty((lines.shape[1] + LANES,), np.float64)
        along[:] = cells[:] = line[:] = 0
        return _ScatterScratch(along, np.zeros(n_rows, np.bool_), cells, line)

    scratch = make_scratch()
    _, units, weights = get_csr_arrays(csr_array(masses[None]))
    _scatter(units, weights, stencil, scratch)
    divisors = scratch.line
    divisors[columns.n_units :] = 0
    starts, units, values = get_csr_arrays(totals)

    def task(start: int, stop: int) -> None:
        _update_lines(starts, units, values, stencil, divisors, limits, overshoot, start, stop, make_scratch(), lines)

    run_spans(task, len(lines), n_threads, cost=32 * lines.shape[1], longest=max(16, 2**20 // lines.shape[1]))


@kernel
def _scatter(units: np.ndarray, values: np.ndarray, stencil: ScatterStencil, scratch: _ScatterScratch) -> None:
    """Write into ``scratch.line`` the neighbourhood-weighted sum of some `values` that lie at some `units`."""
    along, reached, cells, line = scratch
    n_rows, n_profiles, width = along.shape
    n_cols = len(stencil.cells_of_units) // n_rows
    for i in range(np.uintp(len(units))):
        row, col = stencil.cells_of_units[np.uintp(units[i]), 0], stencil.cells_of_units[np.uintp(units[i]), 1]
        reached[row] = True
        value, shift = values[i], n_cols - 1 - col
        for profile in range(n_profiles):
            for start in range(0, width, LANES):
                shape = load(stencil.profiles, (row & 1, profile, shift + start))
                store(along, (row, profile, start), fma(shape, value, load(along, (row, profile, start))))
    for row in range(np.uintp(n_rows)):
        if reached[row]:
            reached[row] = False
            for start in range(0, width, LANES):
                for tap in range(np.uintp(stencil.firsts[row]), np.uintp(stencil.firsts[row + np.uintp(1)])):
                    target, source = stencil.taps[tap, 0], load(along, (row, stencil.taps[tap, 1], start))
                    store(cells, (target, start), fma(source, stencil.weights[tap], load(cells, (target, start))))
                for profile in range(n_profiles):
                    store(along, (row, profile, start), 0.0)
    for row in range(n_rows):  # each row overwrites the padding of the one before
        for start in range(0, width, LANES):
            store(line, row * n_cols + start, load(cells, (row, start)))
            store(cells, (row, start), 0.0)


@kernel
def _update_lines(
    starts: np.ndarray,
    units: np.ndarray,
    values: np.ndarray,
    stencil: ScatterStencil,
    divisors: np.ndarray,
    limits: np.ndarray,
    overshoot: float,
    start: int,
    stop: int,
    scratch: _ScatterScratch,
    lines: np.ndarray,
) -> None:
    sums = scratch.line
    for feature in range(start, stop):
        first, last, line = starts[feature], starts[feature + 1], lines[feature]
        _scatter(units[first:last], values[first:last], stencil, scratch)
        low, high = limits[0, feature], limits[1, feature]
        for unit in range(np.uintp(len(line))):
            old = np.float64(line[unit])
            new = move_past_mean(old, sums[unit] / divisors[unit], overshoot, low, high)
            line[unit] = new if divisors[unit] > 0 else old
