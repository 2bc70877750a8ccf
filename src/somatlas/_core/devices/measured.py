"""The processor as a `Device` for `MeasuredRows`: winners by chi-squared, and means by inverse variance."""

from typing import Any

import numpy as np

from somatlas._core.batch.smoothing import update
from somatlas._core.batch.unit_sums import UnitSums, add_rows
from somatlas._core.devices.cpu import Cpu, CpuRule
from somatlas._core.devices.protocol import BatchRule, Block, Pass, RowSpace
from somatlas._core.search.chi_squared import LARGEST_ERROR, MeasuredRows
from somatlas._core.search.dispatch import Search, read_only
from somatlas._core.search.prescaling import Prescaler
from somatlas.schedules import make_stencil

_PROBED_ROWS = 1024
_VAGUE_SPREADS = 3  # a value whose error is more than so many times its feature's spread does not shape the start


def add_measured_rows(sums: UnitSums, block: Block, winners: np.ndarray, distances: np.ndarray, n_threads: int) -> None:
    """Add to `sums`, which have a weight for each feature, the values weighted by their inverse variances."""
    values, gains = block.rows.standardize()
    precisions = np.square(gains, out=gains)
    terms = read_only(np.hstack([values * precisions, precisions]), np.float64)
    own = UnitSums(np.zeros((len(sums.totals), terms.shape[1] + 1)), sums.errors)
    add_rows(own, terms, block.weights, winners, distances, False, n_threads)
    sums.totals[:] += own.totals[:, :-1]


class MeasuredRule(CpuRule):
    """The `BatchRule` for `MeasuredRows`."""

    def prepare(self, codebook: np.ndarray, shape: tuple[int, int]) -> Search:
        return self._space.metric.search(codebook, shape, self._n_threads, measured=True)

    def accumulate(self, search: Search, block: Block, sums: UnitSums | None) -> UnitSums:
        sums = sums or UnitSums.zeros(search.codebook, has_missing=True)
        add_measured_rows(sums, block, *search.nearest(block.rows), self._n_threads)
        return sums

    def update(self, codebook: np.ndarray, sums: UnitSums, step: Pass) -> np.ndarray:
        limits = np.full_like(self._space.limits, np.inf) * [[-1], [1]]  # the profile's leave out the vague values
        stencil = make_stencil(step.grid, step.neighborhood, step.sigma)
        return update(codebook, sums.totals, step.grid, stencil, limits, step.overshoot, self._n_threads)


class MeasuredCpu(Cpu):
    """Statistics, and so the first codebook, are of the `rows`' values without those that say next to nothing.

    Catalogues mark a value that was not measured by a wild number with a huge error, which would otherwise decide the
    principal components.
    """

    def __init__(self, n_threads: int, rows: MeasuredRows) -> None:
        super().__init__(n_threads)
        self._largest_errors = _find_largest_useful_errors(rows)

    def to_host(self, array: Any) -> np.ndarray:
        if not isinstance(array, MeasuredRows):
            return array
        return read_only(array.drop_unmeasured(self._largest_errors), array.dtype)

    def make_rule(self, space: RowSpace, start: np.ndarray) -> BatchRule:
        return MeasuredRule(space, self.n_threads)

    def summarize(self, block: Block) -> tuple[np.ndarray]:
        return super().summarize(block._replace(rows=self.to_host(block.rows)))

    def measure_sq_offsets(self, scaler: Prescaler, block: Block) -> tuple[np.ndarray]:
        return super().measure_sq_offsets(scaler, block._replace(rows=self.to_host(block.rows)))


def _find_largest_useful_errors(rows: MeasuredRows) -> np.ndarray:
    """Return a bound for each feature, from the median error and the spread of the better measured half."""
    probe = rows[:: max(1, len(rows) // _PROBED_ROWS)]
    values = np.ma.masked_invalid(probe.drop_unmeasured().astype(np.float64))
    errors = np.ma.array(probe.errors, np.float64, mask=values.mask)
    typical = np.ma.median(errors, axis=0)
    spreads = np.ma.masked_where(errors > typical, values).ptp(axis=0) / 2
    return np.ma.filled(_VAGUE_SPREADS * (spreads + typical), LARGEST_ERROR)
