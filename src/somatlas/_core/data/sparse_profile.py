"""The profile of sparse rows, which are centred only in effect and so never made dense."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, sparray

from somatlas._core.data.engines.sparse import SparseEngine
from somatlas._core.data.profile import FEW_FEATURES, Components, Profile, count_components, find_principal_axes
from somatlas._core.devices.sparse.columns import TransposedCodebook
from somatlas._core.devices.sparse.device import centre_sparse
from somatlas._core.search.pca_bound import find_leading_subspace
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import aligned_empty, padded

_PIECE_VALUES = 2**18
_UPDATE_COST = 25  # updating a feature takes as long as searching with this many non-zeros


class _MinusRankOne:
    """``matrix - outer(left, right)``, as far as `find_leading_subspace` needs it."""

    def __init__(self, matrix: sparray, left: np.ndarray, right: np.ndarray) -> None:
        self._matrix, self._left, self._right = matrix, left, right

    def __len__(self) -> int:
        return len(self._left)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._matrix[rows].toarray() - np.outer(self._left[rows], self._right)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        product = self._matrix @ other
        factors, length = self._right @ other, _PIECE_VALUES // FEW_FEATURES
        for start in range(0, len(product), length):
            product[start : start + length] -= np.outer(self._left[start : start + length], factors)
        return product

    @property
    def T(self) -> "_MinusRankOne":
        return _MinusRankOne(self._matrix.T, self._right, self._left)


class SparseProfile(Profile):
    """Its sampled rows are a CSR array. Its components are those of the same rows dense."""

    _engine: SparseEngine

    @property
    def update_rows(self) -> float:
        return _UPDATE_COST * len(self.mean) * self.n_rows / max(self._engine.n_values, 1)

    @cached_property
    def components(self) -> Components:
        """Randomized PCA of some rows, whose centring is applied as a rank-one correction to each product."""
        rows, weights = self.take_sample(self._component_rows)
        if not self.wide:
            return self._compute_components(rows.toarray(), weights)

        # Along the features that none of these rows has, they all lie at one point: a single feature stands for those.
        points, offset = centre_sparse(rows, self._scaler)
        roots = np.sqrt(weights)
        unused = np.bincount(rows.indices, minlength=len(offset)) == 0
        rest, used = np.linalg.norm(offset[unused]), np.flatnonzero(~unused)
        columns = np.where(unused, len(used), np.cumsum(~unused) - 1)
        values, shape = points.data * np.repeat(roots, np.diff(rows.indptr)), (len(roots), len(used) + 1)
        matrix = csr_array((values, columns[rows.indices], rows.indptr), shape)
        centre = np.append(offset[used], rest)
        narrow: Any = _MinusRankOne(matrix, roots, centre)
        narrow_basis = find_leading_subspace(narrow, count_components(len(offset), self.metric))
        basis = narrow_basis.astype(np.float32)[columns]
        basis *= np.where(unused, offset / (rest or 1.0), 1)[:, None]
        axes, spreads, standardized, variance = find_principal_axes(narrow @ narrow_basis, basis)
        del basis

        # A feature's loading is its covariance with the standardized scores.
        shift = np.where(np.bincount(rows.indices, minlength=len(offset)) == len(roots), self.mean, 0)
        shifted = csr_array((rows.data - shift[rows.indices], rows.indices, rows.indptr), rows.shape)
        dtype, standardized = self._engine.dtype, standardized.T * roots[:, None]
        offsets = _MinusRankOne(shifted.astype(dtype), np.ones(len(roots), dtype), (self.mean - shift).astype(dtype))
        total = values @ values - 2 * roots @ (matrix @ centre) + centre @ centre
        return Components(axes, spreads, (offsets.T @ standardized.astype(dtype)).T, variance / max(total, 1e-300))

    def restore(self, scores: np.ndarray) -> np.ndarray:
        return self.restore_for_pass(scores).codebook(self._engine.device.n_threads)

    def restore_for_pass(self, scores: np.ndarray) -> TransposedCodebook:
        """Restore a few features at a time and without a float64 copy, as there may be millions."""
        spreads, loadings = self.components.spreads, self.components.loadings
        n_units, count = scores.shape
        lines = aligned_empty((len(self.mean), padded(n_units)), self._engine.dtype.type)
        factors, length = np.zeros((count + 1, lines.shape[1]), loadings.dtype), max(16, _PIECE_VALUES // n_units)
        factors[:count, :n_units], factors[count, :n_units] = (scores / spreads[:count]).T, 1

        def task(start: int, stop: int) -> None:
            for first in range(start * length, stop * length, length):
                span = slice(first, first + length)
                terms = np.column_stack([loadings[:count, span].T, self.mean[span].astype(loadings.dtype)])
                np.matmul(terms, factors, out=lines[span])

        run_spans(task, -(-len(lines) // length), self._engine.device.n_threads, cost=_PIECE_VALUES * (count + 8))
        return TransposedCodebook(lines, n_units)
