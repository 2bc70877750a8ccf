"""Chunks that this process reads one after the other: from a memory-mapped array, Parquet files or a Polars query."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.data.engines.chunks import Chunks, ResultT, RowsMap, compute_weight_scale
from somatlas._core.devices.protocol import Block, SumsT
from somatlas.errors import InputError

_CHUNK_VALUES = 2**22


@dataclass
class Stream(Chunks):
    read: Callable[[], Iterable[Block]]  # gives the same chunks each time
    shape: tuple[int, int]
    dtype: np.dtype
    heading: Any
    weight_factor: float = 1.0

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        def read() -> Iterator[Block]:
            length = 4 * _count_chunk_rows(array.shape[1])  # a slice takes no memory
            return (Block(np.asarray(array[start : start + length]), None) for start in range(0, len(array), length))

        return cls(read, (len(array), array.shape[1]), array.dtype, np.asarray(array[:0]))

    @classmethod
    def from_query(cls, query: Any) -> Self:
        """Return the rows of a Polars LazyFrame, with NaN for a null."""
        import polars as pl

        def run_query(run: Callable[[], ResultT]) -> ResultT:
            try:
                return run()
            except pl.exceptions.PolarsError as error:
                raise InputError(f"Cannot read the rows: {str(error).splitlines()[0]}") from error

        def read() -> Iterator[Block]:
            batches = iter(numbers.collect_batches(chunk_size=_count_chunk_rows(heading.width)))
            while (batch := run_query(partial(next, batches, None))) is not None:
                yield Block(batch.to_numpy(order="c"), None)

        heading = pl.DataFrame(schema=run_query(query.collect_schema))
        is_float32 = set(heading.dtypes) <= {pl.Float16, pl.Float32}
        numbers = query.cast(pl.Float32 if is_float32 else pl.Float64)
        shape = run_query(query.select(pl.len()).collect).item(), heading.width
        return cls(read, shape, np.dtype(np.float32 if is_float32 else np.float64), heading)

    def with_weights(self, weights: ArrayLike) -> Self:
        given = np.broadcast_to(weights, self.shape[0]) if np.ndim(weights) == 0 else np.asarray(weights)
        factor = compute_weight_scale(given, self.shape[0])

        def read() -> Iterator[Block]:
            for span, chunk in self._iterate_chunks():
                yield Block(chunk.rows, np.multiply(given[span], factor, dtype=np.float64))

        return replace(self, read=read, weight_factor=factor)

    def map_chunks(self, work: Callable[[Block, Any], ResultT], extras: Sequence[Any] | None = None) -> list[ResultT]:
        chunks = (chunk for _, chunk in self._iterate_chunks())
        return list(map(work, chunks, extras or repeat(None)))

    def sum_chunks(self, work: Callable[[Block, SumsT | None], SumsT | None]) -> Any:
        sums = None
        for _, chunk in self._iterate_chunks():
            sums = work(chunk, sums)
        return sums

    def map_rows(self, work: RowsMap, example: np.ndarray) -> tuple[Any, ...]:
        results = tuple(np.empty((self.shape[0], *part.shape[1:]), part.dtype) for part in work(example))
        for span, chunk in self._iterate_chunks():
            for result, part in zip(results, work(chunk.rows), strict=True):
                result[span] = part
        return results

    def _iterate_chunks(self) -> Iterator[tuple[slice, Block]]:
        """Yield the chunks that have rows, each with its slice of all the rows."""
        done = 0
        for chunk in self.read():
            span = slice(done, done + len(chunk.rows))
            done = span.stop
            if done > self.shape[0]:
                break
            if len(chunk.rows):
                yield span, chunk
        if done != self.shape[0]:
            raise InputError(f"The rows changed while they were read: there were {self.shape[0]:,} at first.")


def _count_chunk_rows(n_features: int) -> int:
    return max(1, min(2**18, _CHUNK_VALUES // n_features))
