"""The processor as a `Device` for dense rows, on the Numba kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from somatlas._core.batch.smoothing import update
from somatlas._core.batch.unit_sums import UnitSums, add_rows
from somatlas._core.data import sampling, statistics
from somatlas._core.devices.protocol import BatchRule, Block, DeviceSearch, Pass, PassSize, RowSpace
from somatlas._core.search.dispatch import Search, read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.search.prescaling import CENTRE, GAIN, Prescaler, prescale
from somatlas._core.simd.threads import run_spans
from somatlas.schedules import make_stencil


class CpuRule:
    """The `BatchRule` for dense rows."""

    def __init__(self, space: RowSpace, n_threads: int) -> None:
        self._space, self._n_threads = space, n_threads

    def prepare(self, codebook: np.ndarray, shape: tuple[int, int]) -> Search:
        return self._space.metric.search(codebook, shape, self._n_threads)

    def find_winners(self, search: Search, block: Block) -> tuple[np.ndarray]:
        return (search.units(block.rows).reshape(-1),)

    def accumulate(self, search: Search, block: Block, sums: UnitSums | None) -> UnitSums:
        sums = sums or UnitSums.zeros(search.codebook, self._space.has_missing)
        winners, distances = search.nearest(block.rows)
        add_rows(sums, block.rows, block.weights, winners, distances, self._space.has_missing, self._n_threads)
        return sums

    def update(self, codebook: np.ndarray, sums: UnitSums, step: Pass) -> np.ndarray:
        stencil = make_stencil(step.grid, step.neighborhood, step.sigma)
        return update(codebook, sums.totals, step.grid, stencil, self._space.limits, step.overshoot, self._n_threads)


class Cpu:
    """The processor, with `n_threads` threads. `Device` describes the methods."""

    least_pass = PassSize(n_rows=512, n_units=0)

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def activate(self) -> AbstractContextManager[None]:
        return nullcontext()

    def from_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> DeviceSearch:
        return metric.search(codebook, shape, self.n_threads)

    def make_rule(self, space: RowSpace, start: np.ndarray) -> BatchRule:
        return CpuRule(space, self.n_threads)

    def fetch_errors(self, errors: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(errors)

    def summarize(self, block: Block) -> tuple[np.ndarray]:
        return (statistics.summarize(block.rows, block.weights, self.n_threads),)

    def measure_sq_offsets(self, scaler: Prescaler, block: Block) -> tuple[np.ndarray]:
        centre, gains = scaler.features[[CENTRE, GAIN], : block.rows.shape[1]]
        return (statistics.measure_sq_offsets(block.rows, centre, gains, self.n_threads),)

    def sample(
        self, scores: np.ndarray, weights: np.ndarray | None, n_samples: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return sampling.importance_sample(scores, weights, n_samples, seed)

    def project(self, scaler: Prescaler, axes: np.ndarray, block: Block) -> tuple[np.ndarray]:
        rows, length = block.rows, statistics.piece_rows(len(axes))
        scores = np.empty((len(rows), axes.shape[1]), rows.dtype)

        def task(start: int, stop: int) -> None:
            for first in range(start * length, stop * length, length):
                scores[first : first + length] = prescale_and_fill(rows[first : first + length], scaler) @ axes

        run_spans(task, -(-len(rows) // length), self.n_threads, cost=length * axes.size)
        return (scores,)


def prescale_and_fill(rows: np.ndarray, scaler: Prescaler) -> np.ndarray:
    """Return the centred and scaled rows as float32, with 0 for a missing value."""
    points, _, n_observed = prescale(read_only(rows, rows.dtype), scaler)
    if n_observed.min() < rows.shape[1]:
        points[np.isnan(points)] = 0
    return points[:, : rows.shape[1]]
