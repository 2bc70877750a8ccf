"""What training and queries ask of the place where the rows live."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from somatlas._core.devices.protocol import Block, Device, DeviceArray, SumsT

BlockMap = Callable[[Block], tuple[DeviceArray, ...]]  # returns arrays whose first axes can be joined
BlockSum = Callable[[Block, SumsT | None], SumsT]  # adds a block to the sums so far, which are None at first


class Engine(Protocol):
    """Holds rows, and serves them to `device` in blocks of type `dtype`. It computes nothing itself.

    Functions and sums may have to be sent to other processes. Sums are numbers, arrays or tuples of those.
    """

    n_rows: int
    n_features: int
    dtype: np.dtype
    in_memory: bool  # there is room for a few numbers for each row
    max_sample_size: int

    @property
    def device(self) -> Device: ...

    def map_blocks(self, function: BlockMap) -> tuple[DeviceArray, ...]:
        """Return each of the arrays that `function` returns, joined over the blocks."""

    def sum_blocks(self, function: BlockSum[SumsT]) -> SumsT:
        """Have `function` add up the blocks, in an order that is always the same."""

    def sample(self, n_samples: int, seed: int, score: BlockMap) -> "ResidentEngine":
        """Return an importance sample by the rows' `score` (see `sampling`). Any slice of it is a fair sample too."""

    def load(self) -> "ResidentEngine":
        """Return all the rows in memory."""


class ResidentEngine(Engine, Protocol):
    """An engine whose rows are in this process, so that any slice of them is at hand."""

    weights: DeviceArray | None

    def block(self, start: int, stop: int) -> Block: ...

    def part(self, start: int, stop: int) -> Self: ...

    def like(self, rows: DeviceArray, weights: DeviceArray | None) -> "ResidentEngine":
        """Return an engine for other rows, with the same type and device."""
