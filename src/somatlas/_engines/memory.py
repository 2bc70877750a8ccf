"""Rows in one array in this process."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from somatlas._kernels.search import read_only
from somatlas._kernels.survey import PIECE_VALUES, draw, piece_rows

Sums = TypeVar("Sums")
_BLOCK_ROWS = 2**20
# Rows that are scattered, or of another type or order, are copied this many values at a time, never whole.
_COPIED_VALUES = 2**21


class Block(NamedTuple):
    rows: np.ndarray  # C-ordered floats
    weights: np.ndarray | None


class MemoryEngine:
    """The `rows`, or those of them that `picks` lists, with their `weights`."""

    def __init__(
        self, rows: np.ndarray, weights: np.ndarray | None, dtype: np.dtype, picks: np.ndarray | None = None
    ) -> None:
        self._rows, self._picks, self.weights, self.dtype = rows, picks, weights, dtype
        self.n_rows, self.n_features = len(rows if picks is None else picks), rows.shape[1]

    def sample(self, count: int, seed: int, score: Callable[[Block], tuple[np.ndarray]]) -> "MemoryEngine":
        """Draw `count` rows, by weight and in part by `score`, and weight them so that any run stands for the whole."""
        picks, weights = draw(self.map_blocks(score)[0], self.weights, count, seed)
        sample = MemoryEngine(self._rows, weights, self.dtype, picks)
        return sample if count * self.n_features > _COPIED_VALUES else MemoryEngine(*sample.block(0, count), self.dtype)

    def part(self, start: int, stop: int) -> "MemoryEngine":
        weights = None if self.weights is None else self.weights[start:stop]
        if self._picks is None:
            return MemoryEngine(self._rows[start:stop], weights, self.dtype)
        return MemoryEngine(self._rows, weights, self.dtype, self._picks[start:stop])

    def block(self, start: int, stop: int) -> Block:
        if self._picks is None:
            rows = self._rows[start:stop]
        elif self._rows.flags.c_contiguous:  # `take` is the faster, but would copy any other array whole
            rows = self._rows.take(self._picks[start:stop], 0)
        else:
            rows = self._rows[self._picks[start:stop]]
        return Block(read_only(rows, self.dtype), None if self.weights is None else self.weights[start:stop])

    def map_blocks(self, function: Callable[[Block], tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        """Each of the arrays that `function` returns, joined over the blocks."""
        results = list(map(function, self._blocks()))
        return results[0] if len(results) == 1 else tuple(map(np.concatenate, zip(*results, strict=True)))

    def sum_blocks(self, function: Callable[[Block, Sums | None], Sums]) -> Sums:
        """Have `function` add each block, in order, to the sums so far, which are None at first."""
        blocks = self._blocks()
        sums = function(next(blocks), None)
        for block in blocks:
            sums = function(block, sums)
        return sums

    def _blocks(self) -> Iterator[Block]:
        ready = self._picks is None and self._rows.dtype == self.dtype and self._rows.flags.c_contiguous
        piece = piece_rows(self.n_features)  # with whole pieces, the same values give the same sums in any layout
        length = piece * (_BLOCK_ROWS // piece if ready else _COPIED_VALUES // PIECE_VALUES)
        return (self.block(start, start + length) for start in range(0, self.n_rows, length))
