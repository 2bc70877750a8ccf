"""What training asks of a device, done on sparse rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.batch.unit_sums import add_distances
from somatlas._core.data import statistics
from somatlas._core.devices.cpu import Block, Cpu, CpuRule, Space
from somatlas._core.devices.sparse.columns import Columns
from somatlas._core.devices.sparse.search import SparseSearch, arrays_of
from somatlas._core.devices.sparse.update import spread_of, update
from somatlas._core.search.metrics import Metric
from somatlas._core.search.prescaling import CENTRE, GAIN, Prescaler
from somatlas._core.simd.jit import kernel
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood


class SparseSums(NamedTuple):
    columns: Columns  # the codebook that was searched
    totals: csr_array  # (features, units), with duplicates
    masses: np.ndarray
    errors: np.ndarray  # as in `UnitSums`


def unit_totals(block: Block, winners: np.ndarray, n_units: int) -> tuple[csr_array, np.ndarray]:
    """The weighted non-zeros of the rows, listed by feature under their winners, and each unit's weight."""
    weights = (winners >= 0) * (1.0 if block.weights is None else block.weights)
    rows, units = block.rows, np.maximum(winners, 0)
    index = np.int32 if max(rows.nnz, rows.shape[1], n_units) < 2**31 else np.int64
    listed = np.empty(rows.nnz), np.empty(rows.nnz, index), np.zeros(rows.shape[1] + 1, index)
    _list_by_feature(*arrays_of(rows), units, weights, *listed)
    return csr_array(listed, (rows.shape[1], n_units)), np.bincount(units, weights, n_units)


@kernel
def _list_by_feature(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    winners: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    units: np.ndarray,
    firsts: np.ndarray,
) -> None:
    nexts, total = firsts[1:], 0
    for i in range(np.uintp(len(features))):
        nexts[np.uintp(features[i])] += 1
    for feature in range(len(nexts)):
        nexts[feature], total = total, total + nexts[feature]
    for row in range(len(winners)):
        for i in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            place = np.uintp(nexts[np.uintp(features[i])])
            terms[place], units[place] = values[i] * weights[row], winners[row]
            nexts[np.uintp(features[i])] += 1


def centred(rows: csr_array, frame: Prescaler) -> tuple[csr_array, np.ndarray]:
    """Sparse points and an offset, whose difference is ``(row - centre) * gains`` for every row that has a weight.

    `frame` must scale those rows' extent to at most 1. A feature whose centre then lies beyond 1 is never zero, and is
    centred here, as it would cancel later.
    """
    centre, gains = frame.features[[CENTRE, GAIN], : rows.shape[1]]
    shift = np.where(np.abs(centre) * gains > 1, centre, 0)
    values = (rows.data - shift.take(rows.indices)) * gains.take(rows.indices)
    # Only a row without weight can lie farther out.
    return csr_array((values.clip(-4, 4), rows.indices, rows.indptr), rows.shape), (centre - shift) * gains


class SparseRule(CpuRule):
    """Keeps the codebook as `Columns` from the first search on, and updates those in place."""

    def search(self, codebook: Any, shape: tuple[int, int]) -> SparseSearch:
        columns = codebook if isinstance(codebook, Columns) else Columns.of(codebook, self._n_threads)
        return SparseSearch(columns, self._space.metric, self._n_threads)

    def add(self, search: SparseSearch, block: Block, sums: SparseSums | None) -> SparseSums:
        (winners, distances), errors = search.nearest(block.rows), np.zeros(2) if sums is None else sums.errors
        totals, masses = unit_totals(block, winners[:, 0], search.columns.n_units)
        add_distances(errors, distances, block.weights)
        if sums is None:
            return SparseSums(search.columns, totals, masses, errors)
        # Adding merges the duplicates, so the totals never outgrow the codebook.
        return SparseSums(search.columns, sums.totals + totals, sums.masses + masses, errors)

    def update(self, codebook: Any, sums: Any, grid: Grid, kind: Neighborhood, sigma: float, overshoot: float) -> Any:
        spread = spread_of(grid, kind, sigma)
        update(sums.columns, sums.totals, sums.masses, spread, self._space.limits, overshoot, self._n_threads)
        return sums.columns


class SparseCpu(Cpu):
    """The processor, for blocks of CSR rows."""

    def to_host(self, array: Any) -> Any:
        return array.codebook(self.n_threads) if isinstance(array, Columns) else array

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> SparseSearch:
        return SparseSearch(Columns.of(codebook, self.n_threads), metric, self.n_threads)

    def rule(self, space: Space, start: np.ndarray) -> CpuRule:
        return (CpuRule if space.reduced else SparseRule)(space, self.n_threads)

    def survey(self, block: Block) -> tuple[np.ndarray]:
        rows, weights = block
        if weights is not None and not weights.all():
            rows, weights = rows[weights > 0], weights[weights > 0]
        weights, found = np.ones(rows.shape[0]) if weights is None else weights, np.zeros((5, rows.shape[1]))
        features, values = rows.indices.astype(np.intp), rows.data.astype(np.float64)
        never_zero = np.bincount(features, minlength=rows.shape[1]) == rows.shape[0]
        found[statistics.LOW, never_zero], found[statistics.HIGH, never_zero] = np.inf, -np.inf
        np.minimum.at(found[statistics.LOW], features, values)
        np.maximum.at(found[statistics.HIGH], features, values)
        found[statistics.SUM], found[statistics.WEIGHT] = rows.T @ weights, weights.sum()
        return (found[None],)

    def squared_offsets(self, frame: Prescaler, block: Block) -> tuple[Any]:
        points, offset = centred(block.rows, frame)
        points.data *= points.data - 2 * offset.take(points.indices)
        return (np.maximum(points @ np.ones(len(offset)) + offset @ offset, 0),)

    def project(self, frame: Prescaler, axes: np.ndarray, block: Block) -> tuple[Any]:
        points, offset = centred(block.rows, frame)
        scores = points.astype(axes.dtype) @ axes - offset.astype(axes.dtype) @ axes
        return (scores.astype(block.rows.dtype, copy=False),)
