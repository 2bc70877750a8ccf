"""Rows that are never all in memory: they come in chunks, and nothing is kept for each row."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from somatlas._core.data.engines.memory import MemoryEngine, Sums
from somatlas._core.data.sampling import ImportanceSampler, sum_weights_and_scores
from somatlas._core.devices.cpu import Block, Cpu
from somatlas._limits import require_memory

Result = TypeVar("Result")
_SAMPLE_VALUES = 2**26  # the most that a sample holds


class Chunks:
    """Where the chunks come from. Each is a `Block` of any numeric type and order, and may be empty.

    Attributes
    ----------
    heading : array or data frame
        No rows, but the columns' types, and their names if they have any.
    shape : (int, int)
        Asking for it may take a pass over the rows.
    lazy : bool
        Whether `answers` are worked out only on demand.
    """

    heading: Any
    shape: tuple[int, int]
    dtype: np.dtype
    weight_factor = 1.0  # on the weights that were given
    lazy = False

    def weighted(self, weights: Any) -> Self:
        """The same rows with these weights, which are checked, and scaled so that none is above 1."""
        raise NotImplementedError

    def each(self, work: Callable[[Block, Any], Result], extras: Sequence[Any] | None = None) -> list[Result]:
        """``work(chunk, extra)`` for each chunk, in order."""
        raise NotImplementedError

    def fold(self, work: Callable[[Block, Sums | None], Sums | None]) -> Sums:
        """The total of what `work` adds up, in an order that is always the same. Sums add part by part."""
        raise NotImplementedError

    def answers(self, work: Callable[[Any], tuple[np.ndarray, ...]], example: np.ndarray) -> tuple[Any, ...]:
        """The arrays that `work` makes of each chunk's rows, joined. `example` is a row that it can take."""
        raise NotImplementedError


def scale_for(weights: Any, n_rows: int) -> float:
    """The power of two that brings the largest of some `weights` near 1. They may be lazy, or lie on disk."""
    if weights.shape != (n_rows,) or weights.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must be {n_rows:,} numbers; got {weights.dtype} of shape {weights.shape}.")
    low, high = np.asarray(np.stack([weights.min(), weights.max()]), np.float64)
    if not 0 <= low <= high < math.inf:
        raise ValueError(f"sample_weight must be finite and not negative; got {high if low >= 0 else low}.")
    if not high:
        raise ValueError("sample_weight is zero everywhere; at least one weight must be positive.")
    return math.ldexp(1.0, min(-math.frexp(high)[1], 1000))


class ChunkEngine(MemoryEngine):
    """Serves each chunk as rows in memory, wherever it lies. What it brings together is in this process."""

    in_memory = False

    def __init__(self, chunks: Chunks, dtype: np.dtype, device: Cpu) -> None:
        self._chunks, self.dtype, self.device = chunks, dtype, device
        self._serve = partial(_served, dtype, device)
        self.n_rows, self.n_features = chunks.shape

    @property
    def largest_sample(self) -> int:
        return max(4096, _SAMPLE_VALUES // self.n_features)

    def sample(self, count: int, seed: int, score: Callable[[Block], tuple[Any]]) -> Any:
        """The rows that the same seed would draw if they were in memory."""
        masses = np.array(self._chunks.each(partial(_masses, self._serve, score)))
        sampler = ImportanceSampler.from_totals(masses.sum(0), count, seed)
        drawn = self._chunks.each(partial(_drawn, self._serve, score), sampler.split(masses))
        rows, weights = (np.concatenate(parts) for parts in zip(*filter(None, drawn), strict=True))
        return MemoryEngine(rows.take(sampler.interleaving, 0), weights[sampler.interleaving], self.dtype, self.device)

    def plain_sample(self, count: int) -> Block:
        """All the rows, or if they are more than `count` or too large, as many as may be, drawn by weight alone."""
        count = min(count, self.largest_sample)
        return (self.whole() if self.n_rows <= count else self.sample(count, 0, _no_scores)).block(0, count)

    def whole(self) -> Any:
        what = f"Bringing {self.n_rows:,} rows by {self.n_features:,} features into memory"
        require_memory(2 * self.n_rows * self.n_features * self.dtype.itemsize, what, "Pass a sample of them.")
        rows, weights = self.map_blocks(_with_weights)
        return MemoryEngine(rows, weights if len(weights) else None, self.dtype, self.device)

    def map_blocks(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        results = filter(None, self._chunks.each(partial(_mapped, self._serve, function)))
        return tuple(map(np.concatenate, zip(*results, strict=True)))

    def sum_blocks(self, function: Callable[[Block, Sums | None], Sums], sums: None = None) -> Sums:
        return self._chunks.fold(partial(_summed, self._serve, function))


def _served(dtype: np.dtype, device: Cpu, chunk: Block) -> MemoryEngine:
    return MemoryEngine(chunk.rows, chunk.weights, dtype, device)


def _no_scores(block: Block) -> tuple[np.ndarray]:
    return (np.zeros(len(block.rows)),)


def _with_weights(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return block.rows, np.empty(0) if block.weights is None else block.weights


def _mapped(serve: Any, function: Any, chunk: Block, _: None) -> tuple[Any, ...]:
    return serve(chunk).map_blocks(function) if len(chunk.rows) else ()


def _summed(serve: Any, function: Any, chunk: Block, sums: Any) -> Any:
    return serve(chunk).sum_blocks(function, sums) if len(chunk.rows) else sums


def _masses(serve: Any, score: Any, chunk: Block, _: None) -> tuple[float, float]:
    return sum_weights_and_scores(serve(chunk).map_blocks(score)[0], chunk.weights) if len(chunk.rows) else (0.0, 0.0)


def _drawn(serve: Any, score: Any, chunk: Block, sampler: ImportanceSampler) -> tuple[np.ndarray, ...]:
    if not len(sampler.points):
        return ()
    picks, weights = sampler.sample(serve(chunk).map_blocks(score)[0], chunk.weights)
    return np.asarray(chunk.rows[picks], serve(chunk).dtype), weights
