"""What training and queries ask of a device. `Cpu`, `SparseCpu` and `Gpu` provide it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from somatlas._core.search.metrics import Metric
from somatlas._core.search.prescaling import Prescaler
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood

# A NumPy array, a CSR array or a PyTorch tensor. Only the device that it belongs to looks inside.
DeviceArray: TypeAlias = Any
SearchT = TypeVar("SearchT")
SumsT = TypeVar("SumsT")


class Block(NamedTuple):
    """Some rows on a device."""

    rows: DeviceArray  # (n_rows, n_features), floats in C order
    weights: DeviceArray | None  # (n_rows,), none above 1


class RowSpace(NamedTuple):
    """What a batch rule knows about the rows before it sees them."""

    limits: np.ndarray  # (2, n_features): no value lies beyond them
    metric: Metric
    has_missing: bool
    reduced: bool = False  # the rows are scores on principal components, and so dense


class Pass(NamedTuple):
    """One pass of batch training, as `somatlas._core.batch.plan` lays it out."""

    grid: Grid
    neighborhood: Neighborhood
    sigma: float
    n_rows: int | None = None  # how many rows of the sample, or None for all the rows
    reduced: bool = False  # on principal components, in place of the features
    overshoot: float = 0.0  # units move past their means by this share of the way that they came
    tol: float | None = None  # training ends here if the units move less than this


class PassSize(NamedTuple):
    n_rows: int
    n_units: int


class DeviceSearch(Protocol):
    """The part of a `Search` that a device takes over. Results are NumPy arrays of shape (n_rows, k)."""

    def units(self, rows: DeviceArray, k: int = 1) -> np.ndarray: ...

    def nearest(self, rows: DeviceArray, k: int = 1) -> tuple[np.ndarray, np.ndarray]: ...


class BatchRule(Protocol[SearchT, SumsT]):
    """The steps of one batch pass. Each device has its own form of a prepared codebook, and of the units' sums."""

    def prepare(self, codebook: DeviceArray, shape: tuple[int, int]) -> SearchT:
        """Make a codebook, on a grid of this `shape`, ready to be searched."""

    def find_winners(self, search: SearchT, block: Block) -> tuple[np.ndarray]:
        """Return each row's best-matching unit, shape (n_rows,)."""

    def accumulate(self, search: SearchT, block: Block, sums: SumsT | None) -> SumsT:
        """Add each row to the sums of its best-matching unit, and its distance to their `errors`."""

    def update(self, codebook: DeviceArray, sums: SumsT, step: Pass) -> DeviceArray:
        """Return the next codebook: the sums' means, weighted by the neighbourhood."""


class Device(Protocol):
    """Where blocks of rows are worked on. Methods on a block return tuples, as `Engine.map_blocks` takes them."""

    n_threads: int
    least_pass: PassSize  # a planned pass that is smaller than this gets no faster

    def activate(self) -> AbstractContextManager[None]:
        """Return the context in which to work on the device."""

    def from_host(self, array: np.ndarray) -> DeviceArray: ...

    def to_host(self, array: DeviceArray) -> np.ndarray: ...

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> DeviceSearch: ...

    def make_rule(self, space: RowSpace, start: np.ndarray) -> BatchRule:
        """Return the batch rule for training from the codebook `start`."""

    def fetch_errors(self, errors: Sequence[DeviceArray]) -> np.ndarray:
        """Return, for the `errors` of several passes' sums, the weighted sum of distances and the weight: (n, 2)."""

    def summarize(self, block: Block) -> tuple[np.ndarray]:
        """Return the `statistics.summarize` of the rows."""

    def measure_sq_offsets(self, scaler: Prescaler, block: Block) -> tuple[DeviceArray]:
        """Return each row's squared distance from the scaler's centre, on its scale: shape (n_rows,)."""

    def sample(
        self, scores: DeviceArray, weights: DeviceArray | None, n_samples: int, seed: int
    ) -> tuple[DeviceArray, DeviceArray]:
        """Return the indices and weights of a `sampling.importance_sample`."""

    def project(self, scaler: Prescaler, axes: np.ndarray, block: Block) -> tuple[DeviceArray]:
        """Return the scaled rows' coordinates along `axes`, (n_features, n_axes). A missing value is the centre."""
