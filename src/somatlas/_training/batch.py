"""The one batch loop."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from somatlas._engines.memory import Block, MemoryEngine
from somatlas._kernels.search import Search
from somatlas._kernels.smooth import update
from somatlas._kernels.sums import unit_sums
from somatlas._training.plan import Pass
from somatlas._training.profile import Profile
from somatlas.grid import Axis, Grid
from somatlas.schedules import Neighborhood, stencil_of


def run_passes(
    engine: MemoryEngine,
    profile: Profile,
    passes: list[Pass],
    codebook: np.ndarray,
    neighborhood: Neighborhood,
    feature_weights: np.ndarray | None,
    n_threads: int,
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Train from `codebook`, which lies on the first pass's grid. Yields the codebook and a record after each pass."""
    grid, reduced, taken = passes[0].grid, passes[0].reduced, 0
    if reduced:
        codebook, scores = profile.reduce(codebook), profile.reduce(profile.sample.rows)
    for step in passes:
        if step.grid != grid:
            codebook, grid = resample(codebook, grid, step.grid), step.grid
        if reduced and not step.reduced:
            codebook, reduced = profile.restore(codebook), False

        source = engine
        if step.n_rows is not None:  # each pass takes the next rows of the sample
            rows, weights = profile.sample
            first = taken if taken + step.n_rows <= len(rows) else 0 if taken == len(rows) else len(rows) - step.n_rows
            taken = first + step.n_rows
            source = MemoryEngine((scores if reduced else rows)[first:taken], weights[first:taken], engine.dtype)

        search = Search(codebook, grid.shape, None if reduced else feature_weights, n_threads)
        gaps = profile.gaps and not reduced
        totals, error, weight = source.sum_blocks(partial(block_sums, search, gaps))
        limits = np.tile([[-np.inf], [np.inf]], codebook.shape[1]) if reduced else profile.limits
        codebook = update(codebook, totals, grid, stencil_of(grid, neighborhood, step.sigma), limits, n_threads)
        del totals, search  # before the next pass makes its own
        record = {"sigma": step.sigma, "shape": grid.shape, "rows": source.n_rows, "features": codebook.shape[1]}
        yield codebook, record | {"quantization_error": error / weight if weight else np.nan}


def block_sums(search: Search, gaps: bool, block: Block) -> tuple[np.ndarray, float, float]:
    """Find the winners of a block's rows, and return their `unit_sums`."""
    winners, distances = search.nearest(block.rows)
    return unit_sums(block.rows, block.weights, winners, distances, len(search.codebook), gaps, search.n_threads)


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
