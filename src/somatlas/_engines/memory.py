"""Rows in one array in this process."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from somatlas._kernels.search import read_only
from somatlas._kernels.survey import draw

# Rows of another type or order are converted a block at a time, never whole. Blocks are cut alike whether they need
# that or not, so that the same values always give the same sums.
_BLOCK_VALUES = 2**22


class Block(NamedTuple):
    rows: np.ndarray  # C-ordered floats
    weights: np.ndarray | None


class Sample(NamedTuple):
    """Rows with weights, any run of which stands for all the rows."""

    rows: np.ndarray
    weights: np.ndarray


class MemoryEngine:
    def __init__(self, rows: np.ndarray, weights: np.ndarray | None, dtype: np.dtype, n_units: int = 0) -> None:
        self.rows, self.weights, self.dtype = rows, weights, dtype
        self.n_rows, self.n_features = rows.shape
        # Each block's sums are as large as a codebook, so a block has many more rows than that.
        self._block_rows = max(1, _BLOCK_VALUES // self.n_features, 4 * n_units)

    def sample(self, count: int, seed: int, score: Callable[[Block], tuple[np.ndarray]]) -> Sample:
        """Draw `count` rows, by their weight and in part by their `score`."""
        picks, weights = draw(self.map_blocks(score)[0], self.weights, count, seed)
        rows = self.rows.take(picks, 0) if self.rows.flags.c_contiguous else self.rows[picks]
        return Sample(read_only(rows, self.dtype), weights)

    def map_blocks(self, function: Callable[[Block], tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        """Each of the arrays that `function` returns, joined over the blocks."""
        results = [function(block) for block in self._blocks()]
        return results[0] if len(results) == 1 else tuple(map(np.concatenate, zip(*results, strict=True)))

    def sum_blocks(self, function: Callable[[Block], tuple[Any, ...]]) -> list[Any]:
        """Each of the values that `function` returns, added up over the blocks in order."""
        blocks = self._blocks()
        sums = list(function(next(blocks)))
        for block in blocks:
            for place, value in enumerate(function(block)):
                sums[place] += value
        return sums

    def _blocks(self) -> Iterator[Block]:
        for start in range(0, self.n_rows, self._block_rows):
            span = slice(start, start + self._block_rows)
            yield Block(read_only(self.rows[span], self.dtype), None if self.weights is None else self.weights[span])
