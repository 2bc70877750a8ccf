"""Chunks that this process reads one after the other: from a memory-mapped array, Parquet files or a Polars query."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np

from somatlas._core.data.engines.chunks import Chunks, Result, scale_for
from somatlas._core.data.engines.memory import Sums
from somatlas._core.devices.cpu import Block

_CHUNK_VALUES = 2**22


@dataclass
class Stream(Chunks):
    read: Callable[[], Iterable[Block]]  # gives the same chunks each time
    shape: tuple[int, int]
    dtype: np.dtype
    heading: Any
    weight_factor: float = 1.0

    @classmethod
    def of_array(cls, array: np.ndarray) -> Self:
        def read() -> Iterator[Block]:
            length = 4 * _chunk_rows(array.shape[1])  # a slice takes no memory
            return (Block(np.asarray(array[start : start + length]), None) for start in range(0, len(array), length))

        return cls(read, (len(array), array.shape[1]), array.dtype, np.asarray(array[:0]))

    @classmethod
    def of_query(cls, query: Any) -> Self:
        """The rows of a Polars LazyFrame, with NaN for a null."""
        import polars as pl

        def reported(run: Callable[[], Any]) -> Any:
            try:
                return run()
            except pl.exceptions.PolarsError as error:
                raise ValueError(f"Cannot read the rows: {str(error).splitlines()[0]}") from error

        def read() -> Iterator[Block]:
            batches = iter(numbers.collect_batches(chunk_size=_chunk_rows(heading.width)))
            while (batch := reported(partial(next, batches, None))) is not None:
                yield Block(batch.to_numpy(order="c"), None)

        heading = pl.DataFrame(schema=reported(query.collect_schema))
        single = set(heading.dtypes) <= {pl.Float16, pl.Float32}
        numbers = query.cast(pl.Float32 if single else pl.Float64)
        shape = reported(query.select(pl.len()).collect).item(), heading.width
        return cls(read, shape, np.dtype(np.float32 if single else np.float64), heading)

    def weighted(self, weights: Any) -> Self:
        weights = np.broadcast_to(weights, self.shape[0]) if np.ndim(weights) == 0 else np.asarray(weights)
        factor = scale_for(weights, self.shape[0])

        def read() -> Iterator[Block]:
            for span, chunk in self._chunks():
                yield Block(chunk.rows, np.multiply(weights[span], factor, dtype=np.float64))

        return replace(self, read=read, weight_factor=factor)

    def each(self, work: Callable[[Block, Any], Result], extras: Sequence[Any] | None = None) -> list[Result]:
        return [work(chunk, extra) for (_, chunk), extra in zip(self._chunks(), extras or repeat(None), strict=False)]

    def fold(self, work: Callable[[Block, Sums | None], Sums | None]) -> Any:
        sums = None
        for _, chunk in self._chunks():
            sums = work(chunk, sums)
        return sums

    def answers(self, work: Callable[[Any], tuple[np.ndarray, ...]], example: np.ndarray) -> tuple[Any, ...]:
        results = tuple(np.empty((self.shape[0], *part.shape[1:]), part.dtype) for part in work(example))
        for span, chunk in self._chunks():
            for result, part in zip(results, work(chunk.rows), strict=True):
                result[span] = part
        return results

    def _chunks(self) -> Iterator[tuple[slice, Block]]:
        """The chunks that have rows, each with its place among all."""
        done = 0
        for chunk in self.read():
            span = slice(done, done := done + len(chunk.rows))
            if done > self.shape[0]:
                break
            if len(chunk.rows):
                yield span, chunk
        if done != self.shape[0]:
            raise ValueError(f"The rows changed while they were read: there were {self.shape[0]:,} at first.")


def _chunk_rows(n_features: int) -> int:
    return max(1, min(2**18, _CHUNK_VALUES // n_features))
