"""Rows in one array in this process."""

from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import numpy as np

from somatlas._core.data.statistics import PIECE_VALUES, piece_rows
from somatlas._core.devices.cpu import Block, Cpu
from somatlas._core.search.dispatch import read_only

Sums = TypeVar("Sums")
_BLOCK_ROWS = 2**20
# Rows that are scattered, or of another type or order, are copied this many values at a time, never whole.
COPIED_VALUES = 2**21


def gathered(rows: Any, picks: Any) -> Any:
    """The dense or sparse `rows` that `picks` lists."""
    # `take` is the faster, but would first copy an array in any other order whole.
    return rows.take(picks, 0) if isinstance(rows, np.ndarray) and rows.flags.c_contiguous else rows[picks]


class MemoryEngine:
    """The `rows`, or those of them that `picks` lists, and their `weights`, served to `device` as `dtype`."""

    in_memory = True  # there is room for a few numbers for each row

    def __init__(self, rows: Any, weights: Any, dtype: np.dtype, device: Cpu, picks: Any = None) -> None:
        self._rows, self._picks, self.weights, self.dtype, self.device = rows, picks, weights, dtype, device
        self.n_rows, self.n_features = (rows if picks is None else picks).shape[0], rows.shape[1]

    @property
    def largest_sample(self) -> int:
        return self.n_rows

    def sample(self, count: int, seed: int, score: Callable[[Block], tuple[Any]]) -> Self:
        """Draw `count` rows, by weight and in part by `score`, and weight them so that any run stands for the whole."""
        picks, weights = self.device.draw(self.map_blocks(score)[0], self.weights, count, seed)
        sample = self.like(self._rows, weights, picks)
        return self.like(*sample.block(0, count)) if self._may_copy(count) else sample

    def whole(self) -> Self:
        """An engine that has all the rows at hand, as a sample has."""
        return self

    def like(self, rows: Any, weights: Any, picks: Any = None) -> Self:
        """An engine of the same kind for other rows."""
        return type(self)(rows, weights, self.dtype, self.device, picks)

    def part(self, start: int, stop: int) -> Self:
        weights = None if self.weights is None else self.weights[start:stop]
        if self._picks is None:
            return self.like(self._rows[start:stop], weights)
        return self.like(self._rows, weights, self._picks[start:stop])

    def block(self, start: int, stop: int) -> Block:
        rows = self._ready(self._rows[start:stop] if self._picks is None else self._gather(self._picks[start:stop]))
        return Block(rows, None if self.weights is None else self.weights[start:stop])

    def map_blocks(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Each of the arrays that `function` returns, joined over the blocks."""
        results = list(map(function, self._blocks()))
        return results[0] if len(results) == 1 else tuple(map(self._join, zip(*results, strict=True)))

    def sum_blocks(self, function: Callable[[Block, Sums | None], Sums], sums: Any = None) -> Sums:
        """Have `function` add each block, in order, to the sums so far, which are None at first.

        Sums are numbers, arrays or tuples of those. Both they and the function may have to be sent to other processes.
        """
        for block in self._blocks():
            sums = function(block, sums)
        return sums

    def _blocks(self) -> Iterator[Block]:
        length = self._block_rows()
        if self._picks is None and self.n_rows <= length:  # slicing a tensor is slow beside a small pass
            return iter([Block(self._ready(self._rows), self.weights)])
        return (self.block(start, start + length) for start in range(0, self.n_rows, length))

    def _block_rows(self) -> int:
        ready = self._picks is None and self._rows.dtype == self.dtype and self._rows.flags.c_contiguous
        piece = piece_rows(self.n_features)  # with whole pieces, the same values give the same sums in any layout
        return piece * (_BLOCK_ROWS // piece if ready else COPIED_VALUES // PIECE_VALUES)

    def _may_copy(self, n_rows: int) -> bool:
        return n_rows * self.n_features <= COPIED_VALUES

    def _gather(self, picks: Any) -> Any:
        return gathered(self._rows, picks)

    def _ready(self, rows: Any) -> Any:
        return read_only(rows, self.dtype)

    def _join(self, arrays: tuple[Any, ...]) -> Any:
        return np.concatenate(arrays)
