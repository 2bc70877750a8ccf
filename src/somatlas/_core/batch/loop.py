"""The one batch loop: each pass sums the rows by best-matching unit, then smooths the sums over the grid."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.data.engines.protocol import Engine
from somatlas._core.data.profile import Profile
from somatlas._core.devices.protocol import BatchRule, Device, DeviceArray, Pass
from somatlas.grid import Axis, Grid

Record = dict[str, Any]  # the figures of one pass or epoch
History = list[Record]


class TrainingState(NamedTuple):
    """Where training stands between two passes."""

    codebook: np.ndarray
    grid: Grid  # that the codebook lies on, which in early passes is coarser than the map's
    reduced: bool  # whether the codebook holds principal components
    sample_offset: int  # where in the sample the next pass begins
    history: History


def train(
    engine: Engine,
    profile: Profile,
    start: TrainingState,
    passes: Iterable[Pass],
    on_pass: Callable[[TrainingState], None] | None = None,
    with_labels: bool = True,
) -> tuple[TrainingState, np.ndarray | None]:
    """Make the `passes`, calling `on_pass` after each. Return the final state and, if wanted, `find_labels`."""
    device = engine.device
    host_codebook, grid, reduced, sample_offset, history = start
    codebook = device.from_host(host_codebook)
    rule = device.make_rule(profile.get_space(reduced), host_codebook)
    errors = _PendingErrors(device)
    for step in passes:
        if step.grid != grid:
            codebook = device.from_host(resample(device.to_host(codebook), grid, step.grid))
            grid = step.grid
        if step.reduced != reduced:
            reduced = step.reduced
            host_codebook = (profile.reduce if reduced else profile.restore_for_pass)(device.to_host(codebook))
            codebook = device.from_host(host_codebook)
            rule = device.make_rule(profile.get_space(reduced), host_codebook)
        rows = engine
        if step.n_rows is not None:  # each pass takes the next slice of the importance sample
            sample = profile.reduced_sample if reduced else profile.sample
            first = min(sample_offset % sample.n_rows, sample.n_rows - step.n_rows)
            sample_offset = first + step.n_rows
            rows = sample.part(first, sample_offset)

        before = None if step.tol is None else device.to_host(codebook)
        sums = rows.sum_blocks(partial(rule.accumulate, rule.prepare(codebook, grid.shape)))
        codebook = rule.update(codebook, sums, step)
        record = {"sigma": step.sigma, "shape": grid.shape, "rows": rows.n_rows, "features": rows.n_features}
        history.append(record)
        errors.add(record, sums.errors, profile.scale if reduced else 1.0)
        del sums  # before the next pass makes its own
        if before is not None and step.tol is not None:
            record["movement"] = movement = profile.movement(before, device.to_host(codebook))
            if movement < step.tol:
                break
        if on_pass:
            errors.fetch()
            on_pass(TrainingState(device.to_host(codebook), grid, reduced, sample_offset, history))

    winners = _find_winners(engine, rule, codebook, grid) if with_labels else None
    errors.fetch()
    return TrainingState(device.to_host(codebook), grid, reduced, sample_offset, history), winners


def find_labels(engine: Engine, profile: Profile, codebook: np.ndarray, grid: Grid) -> np.ndarray | None:
    """Return each row's best-matching unit, shape (n_rows,), if the rows are in memory."""
    rule = engine.device.make_rule(profile.get_space(reduced=False), codebook)
    return _find_winners(engine, rule, engine.device.from_host(codebook), grid)


def _find_winners(engine: Engine, rule: BatchRule, codebook: DeviceArray, grid: Grid) -> np.ndarray | None:
    if not engine.in_memory:
        return None
    return engine.map_blocks(partial(rule.find_winners, rule.prepare(codebook, grid.shape)))[0]


class _PendingErrors:
    """The passes' quantization errors, which stay on the device until they are needed: fetching waits for a GPU."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pending: list[tuple[Record, DeviceArray, float]] = []

    def add(self, record: Record, errors: DeviceArray, scale: float) -> None:
        self._pending.append((record, errors, scale))

    def fetch(self) -> None:
        """Write the errors into their records."""
        if not self._pending:
            return
        fetched = self._device.fetch_errors([errors for _, errors, _ in self._pending]).tolist()
        for (record, _, scale), (error, weight) in zip(self._pending, fetched, strict=True):
            record["quantization_error"] = error / weight / scale if weight else np.nan
        self._pending.clear()


def resample(codebook: np.ndarray, grid: Grid, other: Grid) -> np.ndarray:
    """Interpolate `codebook`, which lies on `grid`, bilinearly at the units of another grid with the same extent."""
    down, across = other.coordinates_on(grid)
    lines = _interpolate(codebook.reshape(*grid.shape, -1), down, grid.axes[0], 0)
    result = np.empty((*other.shape, codebook.shape[1]), codebook.dtype)
    for odd in range(2):
        result[odd::2] = _interpolate(lines[odd::2], across[odd], grid.axes[1], 1)
    return result.reshape(other.n_units, -1)


def _interpolate(cells: np.ndarray, positions: np.ndarray, axis: Axis, along: int) -> np.ndarray:
    """Interpolate `cells`, shape (n_rows, n_cols, n_features), linearly at `positions` on the axis `along`."""
    if not axis.wraps:
        positions = np.minimum(np.maximum(positions, 0), axis.size - 1)
    before = np.floor(positions).astype(np.intp)
    first, second = cells.take(before, along, mode="wrap"), cells.take(before + 1, along, mode="wrap")
    second -= first
    second *= (positions - before).astype(cells.dtype).reshape((-1, 1) if along else (-1, 1, 1))
    return first + second
