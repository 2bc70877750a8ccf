"""The one batch loop."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from somatlas._engines.memory import Block, MemoryEngine
from somatlas._kernels.search import Search
from somatlas._kernels.smooth import update
from somatlas._kernels.sums import UnitSums, add_rows
from somatlas._training.plan import Pass
from somatlas._training.profile import Profile
from somatlas.grid import Axis, Grid
from somatlas.schedules import stencil_of


def run_passes(
    engine: MemoryEngine,
    profile: Profile,
    passes: list[Pass],
    codebook: np.ndarray,
    feature_weights: np.ndarray | None,
    n_threads: int,
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Train from `codebook`, which lies on the first pass's grid. Yields the codebook and a record after each pass."""
    grid, reduced, taken = passes[0].grid, passes[0].reduced, 0
    if reduced:
        codebook = profile.reduce(codebook)
        (scores,) = profile.sample.map_blocks(lambda block: (profile.reduce(block.rows),))
    for step in passes:
        if step.grid != grid:
            codebook, grid = resample(codebook, grid, step.grid), step.grid
        if reduced and not step.reduced:
            codebook, reduced = profile.restore(codebook), False

        rows = engine
        if step.n_rows is not None:  # each pass takes the next rows of the sample
            rows = MemoryEngine(scores, profile.sample.weights, engine.dtype) if reduced else profile.sample
            first = min(taken % rows.n_rows, rows.n_rows - step.n_rows)
            taken = first + step.n_rows
            rows = rows.part(first, taken)

        search = Search(codebook, grid.shape, None if reduced else feature_weights, n_threads)
        sums = rows.sum_blocks(partial(add_block, search, profile.gaps and not reduced))
        del search
        limits = np.repeat([[-np.inf], [np.inf]], codebook.shape[1], 1) if reduced else profile.limits
        stencil = stencil_of(grid, step.neighborhood, step.sigma)
        codebook = update(codebook, sums.totals, grid, stencil, limits, step.overshoot, n_threads)
        record = {"sigma": step.sigma, "shape": grid.shape, "rows": rows.n_rows, "features": codebook.shape[1]}
        record["quantization_error"] = sums.mean_distance / (profile.scale if reduced else 1)
        del sums  # before the next pass makes its own
        yield codebook, record


def add_block(search: Search, gaps: bool, block: Block, sums: UnitSums | None) -> UnitSums:
    """Find the winners of a block's rows, and add the rows to their sums."""
    sums = sums or UnitSums.zeros(search.codebook, gaps)
    add_rows(sums, block.rows, block.weights, *search.nearest(block.rows), gaps, search.n_threads)
    return sums


def resample(codebook: np.ndarray, grid: Grid, other: Grid) -> np.ndarray:
    """`codebook`, which lies on `grid`, interpolated at the units of another grid with the same extent."""
    down, across = other.places_on(grid)
    lines = _interpolate(codebook.reshape(*grid.shape, -1), down, grid.axes[0], 0)
    result = np.empty((*other.shape, codebook.shape[1]), codebook.dtype)
    for odd in range(2):
        result[odd::2] = _interpolate(lines[odd::2], across[odd], grid.axes[1], 1)
    return result.reshape(other.n_units, -1)


def _interpolate(cells: np.ndarray, places: np.ndarray, axis: Axis, along: int) -> np.ndarray:
    if not axis.wraps:
        places = np.minimum(np.maximum(places, 0), axis.size - 1)
    before = np.floor(places).astype(np.intp)
    first, second = cells.take(before, along, mode="wrap"), cells.take(before + 1, along, mode="wrap")
    second -= first
    second *= (places - before).astype(cells.dtype).reshape((-1, 1) if along else (-1, 1, 1))
    return first + second
