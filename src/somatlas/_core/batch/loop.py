"""The one batch loop."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.batch.plan import Pass
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.profile import Profile
from somatlas._core.devices.cpu import Cpu, CpuRule
from somatlas.grid import Axis, Grid


class Progress(NamedTuple):
    """Where training stands between two passes."""

    codebook: np.ndarray
    grid: Grid  # that the codebook lies on
    reduced: bool  # whether it holds principal components
    taken: int  # where in the sample the next pass begins
    history: list[dict[str, Any]]


def train(
    engine: MemoryEngine,
    profile: Profile,
    start: Progress,
    passes: Iterable[Pass],
    keep: Callable[[Progress], None] | None = None,
    labelled: bool = True,
) -> tuple[Progress, np.ndarray | None]:
    """Make the `passes`, and hand `keep` the progress after each. Returns the last, and any rows' `labels`."""
    device, (given, grid, reduced, taken, history) = engine.device, start
    codebook, rule, errors = device.from_host(given), device.rule(profile.space(reduced), given), _Errors(device)
    for step in passes:
        if step.grid != grid:
            codebook, grid = device.from_host(resample(device.to_host(codebook), grid, step.grid)), step.grid
        if step.reduced != reduced:
            given, reduced = (
                (profile.restore_for_pass if reduced else profile.reduce)(device.to_host(codebook)),
                step.reduced,
            )
            codebook, rule = device.from_host(given), device.rule(profile.space(reduced), given)
        rows = engine
        if step.n_rows is not None:  # each pass takes the next rows of the sample
            sample = profile.reduced_sample if reduced else profile.sample
            first = min(taken % sample.n_rows, sample.n_rows - step.n_rows)
            taken = first + step.n_rows
            rows = sample.part(first, taken)

        before = None if step.tol is None else device.to_host(codebook)
        sums = rows.sum_blocks(partial(rule.add, rule.search(codebook, grid.shape)))
        codebook = rule.update(codebook, sums, grid, step.neighborhood, step.sigma, step.overshoot)
        history.append({"sigma": step.sigma, "shape": grid.shape, "rows": rows.n_rows, "features": rows.n_features})
        errors.note(history[-1], sums.errors, profile.scale if reduced else 1.0)
        del sums  # before the next pass makes its own
        if before is not None:
            history[-1]["movement"] = profile.movement(before, device.to_host(codebook))
            if history[-1]["movement"] < step.tol:
                break
        if keep:
            errors.fetch()
            keep(Progress(device.to_host(codebook), grid, reduced, taken, history))

    found = labels(engine, rule, codebook, grid) if labelled else None
    errors.fetch()
    return Progress(device.to_host(codebook), grid, reduced, taken, history), found


def labels(engine: MemoryEngine, rule: CpuRule, codebook: Any, grid: Grid) -> np.ndarray | None:
    """Each row's unit, if the rows are in memory."""
    if not engine.in_memory:
        return None
    return engine.map_blocks(partial(rule.winners, rule.search(codebook, grid.shape)))[0]


class _Errors:
    """The passes' quantization errors, which stay on the device until they are needed: fetching waits for a GPU."""

    def __init__(self, device: Cpu) -> None:
        self._device = device
        self._waiting: list[tuple[dict[str, Any], Any, float]] = []

    def note(self, record: dict[str, Any], errors: Any, scale: float) -> None:
        self._waiting.append((record, errors, scale))

    def fetch(self) -> None:
        fetched = self._device.errors([errors for _, errors, _ in self._waiting]).tolist() if self._waiting else []
        for (record, _, scale), (error, weight) in zip(self._waiting, fetched, strict=True):
            record["quantization_error"] = error / weight / scale if weight else np.nan
        self._waiting.clear()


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
