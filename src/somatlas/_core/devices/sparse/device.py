"""The processor as a `Device` for CSR rows."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.batch.unit_sums import add_distances
from somatlas._core.data import statistics
from somatlas._core.devices.cpu import Cpu, CpuRule
from somatlas._core.devices.protocol import BatchRule, Block, Pass, RowSpace
from somatlas._core.devices.sparse.columns import TransposedCodebook
from somatlas._core.devices.sparse.search import SparseSearch
from somatlas._core.devices.sparse.update import make_scatter_stencil, update
from somatlas._core.search.metrics import Metric
from somatlas._core.search.prescaling import CENTRE, GAIN, Prescaler


class SparseSums(NamedTuple):
    columns: TransposedCodebook  # the codebook that was searched
    totals: csr_array  # (n_features, n_units), with duplicates
    weights: np.ndarray  # (n_units,)
    errors: np.ndarray  # as in `UnitSums`


def sum_by_winner(block: Block, winners: np.ndarray, n_units: int) -> tuple[csr_array, np.ndarray]:
    """Return the rows' weighted non-zeros by winner, (n_features, n_units) with duplicates, and each unit's weight."""
    weights = (winners >= 0) * (1.0 if block.weights is None else block.weights)
    by_feature, units = block.rows.tocsc(), np.maximum(winners, 0)
    rows = by_feature.indices
    listed = by_feature.data * weights.take(rows), units.astype(rows.dtype).take(rows), by_feature.indptr
    return csr_array(listed, (by_feature.shape[1], n_units)), np.bincount(units, weights, n_units)


def centre_sparse(rows: csr_array, scaler: Prescaler) -> tuple[csr_array, np.ndarray]:
    """Return sparse points and an offset, whose difference is ``(row - centre) * gains`` for rows with a weight.

    `scaler` must scale those rows' extent to at most 1. A feature whose centre then lies beyond 1 is never zero, and is
    centred here, as it would cancel later.
    """
    centre, gains = scaler.features[[CENTRE, GAIN], : rows.shape[1]]
    shift = np.where(np.abs(centre) * gains > 1, centre, 0)
    values = (rows.data - shift.take(rows.indices)) * gains.take(rows.indices)
    # Only a row without weight can lie farther out.
    return csr_array((values.clip(-4, 4), rows.indices, rows.indptr), rows.shape), (centre - shift) * gains


class SparseRule:
    """The `BatchRule` for CSR rows. It keeps the codebook as `TransposedCodebook`, and updates those in place."""

    def __init__(self, space: RowSpace, n_threads: int) -> None:
        self._space, self._n_threads = space, n_threads

    def prepare(self, codebook: np.ndarray | TransposedCodebook, shape: tuple[int, int]) -> SparseSearch:
        columns = (
            codebook if isinstance(codebook, TransposedCodebook) else TransposedCodebook.of(codebook, self._n_threads)
        )
        return SparseSearch(columns, self._space.metric, self._n_threads)

    def find_winners(self, search: SparseSearch, block: Block) -> tuple[np.ndarray]:
        return (search.units(block.rows).reshape(-1),)

    def accumulate(self, search: SparseSearch, block: Block, sums: SparseSums | None) -> SparseSums:
        winners, distances = search.nearest(block.rows)
        totals, weights = sum_by_winner(block, winners[:, 0], search.columns.n_units)
        errors = np.zeros(2) if sums is None else sums.errors
        add_distances(errors, distances, block.weights)
        if sums is None:
            return SparseSums(search.columns, totals, weights, errors)
        # Adding merges the duplicates, so the totals never outgrow the codebook.
        return SparseSums(search.columns, sums.totals + totals, sums.weights + weights, errors)

    def update(self, codebook: object, sums: SparseSums, step: Pass) -> TransposedCodebook:
        stencil = make_scatter_stencil(step.grid, step.neighborhood, step.sigma)
        update(sums.columns, sums.totals, sums.weights, stencil, self._space.limits, step.overshoot, self._n_threads)
        return sums.columns


class SparseCpu(Cpu):
    """The processor, for blocks of CSR rows."""

    def to_host(self, array: np.ndarray | TransposedCodebook) -> np.ndarray:
        return array.codebook(self.n_threads) if isinstance(array, TransposedCodebook) else array

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> SparseSearch:
        return SparseSearch(TransposedCodebook.of(codebook, self.n_threads), metric, self.n_threads)

    def make_rule(self, space: RowSpace, start: np.ndarray) -> BatchRule:
        return CpuRule(space, self.n_threads) if space.reduced else SparseRule(space, self.n_threads)

    def summarize(self, block: Block) -> tuple[np.ndarray]:
        rows, weights = block
        if weights is not None and not weights.all():
            rows, weights = rows[weights > 0], weights[weights > 0]
        weights = np.ones(rows.shape[0]) if weights is None else weights
        summary = np.zeros((5, rows.shape[1]))
        features, values = rows.indices.astype(np.intp), rows.data.astype(np.float64)
        never_zero = np.bincount(features, minlength=rows.shape[1]) == rows.shape[0]
        summary[statistics.LOW, never_zero], summary[statistics.HIGH, never_zero] = np.inf, -np.inf
        np.minimum.at(summary[statistics.LOW], features, values)
        np.maximum.at(summary[statistics.HIGH], features, values)
        summary[statistics.SUM], summary[statistics.WEIGHT] = rows.T @ weights, weights.sum()
        return (summary[None],)

    def measure_sq_offsets(self, scaler: Prescaler, block: Block) -> tuple[np.ndarray]:
        points, offset = centre_sparse(block.rows, scaler)
        points.data *= points.data - 2 * offset.take(points.indices)
        return (np.maximum(points @ np.ones(len(offset)) + offset @ offset, 0),)

    def project(self, scaler: Prescaler, axes: np.ndarray, block: Block) -> tuple[np.ndarray]:
        points, offset = centre_sparse(block.rows, scaler)
        scores = points.astype(axes.dtype) @ axes - offset.astype(axes.dtype) @ axes
        return (scores.astype(block.rows.dtype, copy=False),)
