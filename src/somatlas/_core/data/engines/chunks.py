"""Rows that are never all in memory: they come in chunks, and nothing is kept for each row."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.engines.protocol import BlockMap, BlockSum
from somatlas._core.data.sampling import ImportanceSampler, sum_weights_and_scores
from somatlas._core.devices.protocol import Block, Device, SumsT
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter

ResultT = TypeVar("ResultT")
RowsMap = Callable[[np.ndarray], tuple[np.ndarray, ...]]  # returns arrays that have an entry for each row
_Serve = Callable[[Block], MemoryEngine]
_SAMPLE_VALUES = 2**26  # the most that a sample holds


class Chunks:
    """A source of chunks. Each is a `Block` of any numeric type and order, and may be empty.

    Attributes
    ----------
    heading : array or data frame
        No rows, but the columns' types, and their names if they have any.
    shape : (int, int)
        Asking for it may take a pass over the rows.
    lazy : bool
        Whether `map_rows` works out its results only on demand.
    """

    heading: Any
    shape: tuple[int, int]
    dtype: np.dtype
    weight_factor = 1.0  # on the weights that were given
    lazy = False

    def with_weights(self, weights: ArrayLike) -> Self:
        """Return the same rows with these weights, which are checked, and scaled so that none is above 1."""
        raise NotImplementedError

    def map_chunks(self, work: Callable[[Block, Any], ResultT], extras: Sequence[Any] | None = None) -> list[ResultT]:
        """Return ``work(chunk, extra)`` for each chunk, in order."""
        raise NotImplementedError

    def sum_chunks(self, work: Callable[[Block, SumsT | None], SumsT | None]) -> SumsT:
        """Return the total of what `work` adds up, in an order that is always the same. Tuples add part by part."""
        raise NotImplementedError

    def map_rows(self, work: RowsMap, example: np.ndarray) -> tuple[Any, ...]:
        """Return the arrays that `work` makes of each chunk's rows, joined. `example` is a row that it can take."""
        raise NotImplementedError


def compute_weight_scale(weights: np.ndarray, n_rows: int) -> float:
    """Check `weights`, which may be lazy or lie on disk. Return the power of two that brings the largest near 1."""
    name = Parameter("sample_weight")
    if weights.shape != (n_rows,) or weights.dtype.kind not in "biuf":
        raise InputError(name, f" must be {n_rows:,} numbers; got {weights.dtype} of shape {weights.shape}.")
    low, high = np.asarray(np.stack([weights.min(), weights.max()]), np.float64)
    if not 0 <= low <= high < math.inf:
        raise InputError(name, f" must be finite and not negative; got {high if low >= 0 else low}.")
    if not high:
        raise InputError(name, " is zero everywhere; at least one weight must be positive.")
    return math.ldexp(1.0, min(-math.frexp(high)[1], 1000))


class ChunkEngine:
    """The `Engine` of some `Chunks`. It serves each by a `MemoryEngine` where it lies, and gathers the results here."""

    in_memory = False

    def __init__(self, chunks: Chunks, dtype: np.dtype, device: Device) -> None:
        self._chunks, self.dtype, self.device = chunks, dtype, device
        self._serve = partial(_serve_chunk, dtype, device)
        self.n_rows, self.n_features = chunks.shape
        self.max_sample_size = max(4096, _SAMPLE_VALUES // self.n_features)

    def map_blocks(self, function: BlockMap) -> tuple[np.ndarray, ...]:
        results = filter(None, self._chunks.map_chunks(partial(_map_chunk, self._serve, function)))
        return tuple(map(np.concatenate, zip(*results, strict=True)))

    def sum_blocks(self, function: BlockSum[SumsT]) -> SumsT:
        return self._chunks.sum_chunks(partial(_sum_chunk, self._serve, function))

    def sample(self, n_samples: int, seed: int, score: BlockMap) -> MemoryEngine:
        """Draw the rows that the same seed would draw in memory: one pass adds up the scores, and a second samples."""
        totals = np.array(self._chunks.map_chunks(partial(_total_chunk, self._serve, score)))
        sampler = ImportanceSampler.from_totals(totals.sum(0), n_samples, seed)
        drawn = self._chunks.map_chunks(partial(_sample_chunk, self._serve, score), sampler.split(totals))
        rows, weights = (np.concatenate(parts) for parts in zip(*filter(None, drawn), strict=True))
        return MemoryEngine(rows.take(sampler.interleaving, 0), weights[sampler.interleaving], self.dtype, self.device)

    def plain_sample(self, n_samples: int) -> Block:
        """Return all the rows, or if they are more than `n_samples` or too large, a sample by weight alone."""
        n_samples = min(n_samples, self.max_sample_size)
        engine = self.load() if self.n_rows <= n_samples else self.sample(n_samples, 0, _score_zero)
        return engine.block(0, n_samples)

    def load(self) -> MemoryEngine:
        what = f"Bringing {self.n_rows:,} rows by {self.n_features:,} features into memory"
        require_memory(2 * self.n_rows * self.n_features * self.dtype.itemsize, what, "Pass a sample of them.")
        rows, weights = self.map_blocks(_unpack_block)
        return MemoryEngine(rows, weights if len(weights) else None, self.dtype, self.device)


def _serve_chunk(dtype: np.dtype, device: Device, chunk: Block) -> MemoryEngine:
    return MemoryEngine(chunk.rows, chunk.weights, dtype, device)


def _score_zero(block: Block) -> tuple[np.ndarray]:
    return (np.zeros(len(block.rows)),)


def _unpack_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return block.rows, np.empty(0) if block.weights is None else block.weights


def _map_chunk(serve: _Serve, function: BlockMap, chunk: Block, _: None) -> tuple[np.ndarray, ...]:
    return serve(chunk).map_blocks(function) if len(chunk.rows) else ()


def _sum_chunk(serve: _Serve, function: BlockSum[SumsT], chunk: Block, sums: SumsT | None) -> SumsT | None:
    return serve(chunk).sum_blocks(function, sums) if len(chunk.rows) else sums


def _total_chunk(serve: _Serve, score: BlockMap, chunk: Block, _: None) -> tuple[float, float]:
    return sum_weights_and_scores(serve(chunk).map_blocks(score)[0], chunk.weights) if len(chunk.rows) else (0.0, 0.0)


def _sample_chunk(serve: _Serve, score: BlockMap, chunk: Block, sampler: ImportanceSampler) -> tuple[np.ndarray, ...]:
    if not len(sampler.points):
        return ()
    engine = serve(chunk)
    indices, weights = sampler.sample(engine.map_blocks(score)[0], chunk.weights)
    return np.asarray(chunk.rows[indices], engine.dtype), weights
