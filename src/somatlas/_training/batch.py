"""The one batch loop."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from somatlas._engines.memory import MemoryEngine
from somatlas._kernels.cpu import Space
from somatlas._training.plan import Pass
from somatlas._training.profile import Profile
from somatlas.grid import Axis, Grid


class Trained(NamedTuple):
    codebook: np.ndarray
    labels: np.ndarray
    history: list[dict[str, Any]]


def train(
    engine: MemoryEngine, profile: Profile, grid: Grid, start: np.ndarray, passes: Iterable[Pass], reduced: bool
) -> Trained:
    """Make the `passes` from the codebook `start`, which lies on `grid`; at first on components, if `reduced`."""
    device, sample, taken = engine.device, profile.sample, 0
    space = Space(profile.limits, profile.metric, profile.gaps)
    if reduced:
        start, sample = profile.reduce(start), profile.reduced_sample()
    rule = device.rule(profile.reduced_space() if reduced else space, start)
    codebook, history, errors, scales = device.from_host(start), [], [], []

    for step in passes:
        if step.grid != grid:
            codebook, grid = device.from_host(resample(device.to_host(codebook), grid, step.grid)), step.grid
        if reduced and not step.reduced:
            start, sample, reduced = profile.restore(device.to_host(codebook)), profile.sample, False
            codebook, rule = device.from_host(start), device.rule(space, start)
        rows = engine
        if step.n_rows is not None:  # each pass takes the next rows of the sample
            first = min(taken % sample.n_rows, sample.n_rows - step.n_rows)
            taken = first + step.n_rows
            rows = sample.part(first, taken)

        sums = rows.sum_blocks(partial(rule.add, rule.search(codebook, grid.shape)))
        codebook = rule.update(codebook, sums, grid, step.neighborhood, step.sigma, step.overshoot)
        history.append({"sigma": step.sigma, "shape": grid.shape, "rows": rows.n_rows, "features": rows.n_features})
        errors.append(sums.errors)  # fetched at the end, as a GPU would have to be waited for
        scales.append(profile.scale if reduced else 1.0)
        del sums  # before the next pass makes its own

    (labels,) = engine.map_blocks(partial(rule.winners, rule.search(codebook, grid.shape)))
    for record, (error, weight), scale in zip(
        history, device.errors(errors).tolist() if errors else [], scales, strict=True
    ):
        record["quantization_error"] = error / weight / scale if weight else np.nan
    return Trained(device.to_host(codebook), labels, history)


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
