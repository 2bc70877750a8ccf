"""Rows in one array in this process."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from somatlas._core.data.engines.protocol import BlockMap, BlockSum
from somatlas._core.data.statistics import PIECE_VALUES, piece_rows
from somatlas._core.devices.protocol import Block, Device, DeviceArray, SumsT
from somatlas._core.search.dispatch import read_only

_BLOCK_ROWS = 2**20
# Rows that are scattered, or of another type or order, are copied this many values at a time, never whole.
COPIED_VALUES = 2**21


def take_rows(rows: DeviceArray, indices: np.ndarray) -> DeviceArray:
    """Return ``rows[indices]``, for dense or sparse rows."""
    # `take` is the faster, but would first copy an array in any other order whole.
    return rows.take(indices, 0) if isinstance(rows, np.ndarray) and rows.flags.c_contiguous else rows[indices]


class MemoryEngine:
    """The `ResidentEngine` of some `rows`, or of those that `indices` lists. `weights` go with the rows served."""

    in_memory = True

    def __init__(
        self,
        rows: DeviceArray,
        weights: DeviceArray | None,
        dtype: np.dtype,
        device: Device,
        indices: DeviceArray | None = None,
    ) -> None:
        self._rows, self._indices, self.weights = rows, indices, weights
        self.dtype, self.device = dtype, device
        self.n_rows = self.max_sample_size = (rows if indices is None else indices).shape[0]
        self.n_features = rows.shape[1]

    def map_blocks(self, function: BlockMap) -> tuple[DeviceArray, ...]:
        results = list(map(function, self._iterate_blocks()))
        return results[0] if len(results) == 1 else tuple(map(self._join, zip(*results, strict=True)))

    def sum_blocks(self, function: BlockSum[SumsT], sums: SumsT | None = None) -> SumsT:
        for block in self._iterate_blocks():
            sums = function(block, sums)
        assert sums is not None  # there is always a row
        return sums

    def sample(self, n_samples: int, seed: int, score: BlockMap) -> Self:
        indices, weights = self.device.sample(self.map_blocks(score)[0], self.weights, n_samples, seed)
        sample = self.like(self._rows, weights, indices)
        return self.like(*sample.block(0, n_samples)) if self._may_copy(n_samples) else sample

    def load(self) -> Self:
        return self

    def like(self, rows: DeviceArray, weights: DeviceArray | None, indices: DeviceArray | None = None) -> Self:
        return type(self)(rows, weights, self.dtype, self.device, indices)

    def part(self, start: int, stop: int) -> Self:
        weights = None if self.weights is None else self.weights[start:stop]
        if self._indices is None:
            return self.like(self._slice(start, stop), weights)
        return self.like(self._rows, weights, self._indices[start:stop])

    def block(self, start: int, stop: int) -> Block:
        rows = self._slice(start, stop) if self._indices is None else self._gather(self._indices[start:stop])
        return Block(self._convert(rows), None if self.weights is None else self.weights[start:stop])

    def _iterate_blocks(self) -> Iterator[Block]:
        length = self._count_block_rows()
        if self._indices is None and self.n_rows <= length:  # slicing a tensor is slow beside a small pass
            return iter([Block(self._convert(self._rows), self.weights)])
        return (self.block(start, start + length) for start in range(0, self.n_rows, length))

    def _count_block_rows(self) -> int:
        needs_no_copy = self._indices is None and self._rows.dtype == self.dtype and self._rows.flags.c_contiguous
        piece = piece_rows(self.n_features)  # with whole pieces, the same values give the same sums in any layout
        return piece * (_BLOCK_ROWS // piece if needs_no_copy else COPIED_VALUES // PIECE_VALUES)

    def _may_copy(self, n_rows: int) -> bool:
        return n_rows * self.n_features <= COPIED_VALUES

    def _slice(self, start: int, stop: int) -> DeviceArray:
        return self._rows[start:stop]

    def _gather(self, indices: DeviceArray) -> DeviceArray:
        return take_rows(self._rows, indices)

    def _convert(self, rows: DeviceArray) -> DeviceArray:
        """Return the rows as the device takes them."""
        return read_only(rows, self.dtype)

    def _join(self, arrays: tuple[DeviceArray, ...]) -> DeviceArray:
        return np.concatenate(arrays)
