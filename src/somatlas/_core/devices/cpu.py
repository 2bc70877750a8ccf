"""What training asks of a device, done by the Numba kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from somatlas._core.batch.smoothing import update
from somatlas._core.batch.unit_sums import UnitSums, add_rows
from somatlas._core.data import sampling, statistics
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.search.prescaling import CENTRE, GAIN, Prescaler, sketch
from somatlas._core.simd.threads import run_spans
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood, stencil_of


class Block(NamedTuple):
    """Some rows, as C-ordered floats on the device, and their weights, none above 1."""

    rows: Any
    weights: Any


class Space(NamedTuple):
    """What a batch rule knows about the rows before it sees them."""

    limits: np.ndarray  # (2, features): no value lies beyond them
    metric: Metric
    gaps: bool
    reduced: bool = False  # the rows are scores on principal components, and so dense


class Pace(NamedTuple):
    """The size below which a planned pass gets no faster on a device."""

    rows: int
    units: int


class Finder(Protocol):
    """The part of a `Search` that a device takes over."""

    def units(self, rows: Any, k: int = 1) -> np.ndarray: ...

    def nearest(self, rows: Any, k: int = 1) -> tuple[np.ndarray, np.ndarray]: ...


class CpuRule:
    """The steps of a batch pass."""

    def __init__(self, space: Space, n_threads: int) -> None:
        self._space, self._n_threads = space, n_threads

    def search(self, codebook: Any, shape: tuple[int, int]) -> Any:
        return self._space.metric.search(codebook, shape, self._n_threads)

    def winners(self, search: Any, block: Block) -> tuple[np.ndarray]:
        return (search.units(block.rows).reshape(-1),)

    def add(self, search: Any, block: Block, sums: Any) -> Any:
        """Find the winners of a block's rows, and add the rows to their sums."""
        sums = sums or UnitSums.zeros(search.codebook, self._space.gaps)
        winners, distances = search.nearest(block.rows)
        add_rows(sums, block.rows, block.weights, winners, distances, self._space.gaps, self._n_threads)
        return sums

    def update(self, codebook: Any, sums: Any, grid: Grid, kind: Neighborhood, sigma: float, overshoot: float) -> Any:
        stencil = stencil_of(grid, kind, sigma)
        return update(codebook, sums.totals, grid, stencil, self._space.limits, overshoot, self._n_threads)


class Cpu:
    """The processor, with `n_threads` threads. Other devices offer the same methods, on arrays of their own."""

    pace = Pace(rows=512, units=0)

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def in_use(self) -> AbstractContextManager[None]:
        """The context in which to work on the device."""
        return nullcontext()

    def from_host(self, array: np.ndarray) -> Any:
        return array

    def to_host(self, array: Any) -> np.ndarray:
        return array

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> Finder:
        """A search of any rows on the device, with results in NumPy arrays."""
        return metric.search(codebook, shape, self.n_threads)

    def rule(self, space: Space, start: np.ndarray) -> CpuRule:
        """The batch rule for training from the codebook `start`."""
        return CpuRule(space, self.n_threads)

    def errors(self, errors: Sequence[Any]) -> np.ndarray:
        """The `errors` of several passes' sums: the weighted sum of their rows' distances, and their weight."""
        return np.array(errors)

    def survey(self, block: Block) -> tuple[np.ndarray]:
        return (statistics.survey(block.rows, block.weights, self.n_threads),)

    def squared_offsets(self, frame: Prescaler, block: Block) -> tuple[Any]:
        centre, gains = frame.features[[CENTRE, GAIN], : block.rows.shape[1]]
        return (statistics.squared_offsets(block.rows, centre, gains, self.n_threads),)

    def draw(self, scores: Any, weights: Any, count: int, seed: int) -> tuple[Any, Any]:
        return sampling.importance_sample(scores, weights, count, seed)

    def add_products(self, centre: np.ndarray, gains: np.ndarray, block: Block, sums: Any) -> tuple[Any, float]:
        """Add the weighted outer products of ``(row - centre) * gains``, and the rows' weight."""
        (products, weight), length = sums or (0.0, 0.0), statistics.piece_rows(len(centre))
        centre, gains = self.from_host(centre), self.from_host(gains)
        for start in range(0, len(block.rows), length):
            points = (block.rows[start : start + length] - centre) * gains
            weights = None if block.weights is None else block.weights[start : start + length]
            products = products + self.to_host((points.T if weights is None else points.T * weights) @ points)
            weight += len(points) if weights is None else float(weights.sum())
        return products, weight

    def project(self, frame: Prescaler, axes: np.ndarray, block: Block) -> tuple[Any]:
        """The rows' coordinates along `axes`, in `frame`. A gap counts as the frame's centre."""
        rows, length = block.rows, statistics.piece_rows(len(axes))
        scores = np.empty((len(rows), axes.shape[1]), rows.dtype)

        def task(start: int, stop: int) -> None:
            for first in range(start * length, stop * length, length):
                scores[first : first + length] = filled_sketch(rows[first : first + length], frame) @ axes

        run_spans(task, -(-len(rows) // length), self.n_threads, cost=length * axes.size)
        return (scores,)


def filled_sketch(rows: np.ndarray, frame: Prescaler) -> np.ndarray:
    """The rows in `frame`, as float32, with gaps at its centre."""
    points, _, observed = sketch(read_only(rows, rows.dtype), frame)
    if observed.min() < rows.shape[1]:
        points[np.isnan(points)] = 0
    return points[:, : rows.shape[1]]
