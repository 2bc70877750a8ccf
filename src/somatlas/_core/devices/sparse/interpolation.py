"""Where sparse rows lie within their winners' cells."""

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.devices.sparse.search import get_csr_arrays
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.distances import EUCLIDEAN, MANHATTAN
from somatlas._core.search.interpolation import fit_plane, solve_within_cell
from somatlas._core.search.metrics import Metric
from somatlas._core.search.normalization import normalize_units
from somatlas._core.search.prescaling import GAIN, fit_prescaler
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import run_spans
from somatlas.grid import Grid


class SparseLocator:
    """Gives what `Search.locate` does. Each winner's plane is fitted once for all its rows."""

    def __init__(self, codebook: np.ndarray, grid: Grid, metric: Metric, n_threads: int) -> None:
        codebook, weights = read_only(codebook, codebook.dtype), metric.feature_weights
        self._roots = None  # the gains under which cosine rows are normalized
        if metric.kind == "cosine":
            self._roots, weights = metric.sqrt_weights(codebook.shape[1]), None
            codebook = normalize_units(codebook, self._roots)
        self._codebook = read_only(codebook, codebook.dtype)
        self._grid = grid
        self._n_threads = n_threads
        norm = MANHATTAN if metric.kind == "manhattan" else EUCLIDEAN
        self._gains = fit_prescaler(self._codebook, weights, norm).features[GAIN]

    def locate(self, rows: csr_array, winners: np.ndarray) -> np.ndarray:
        grid, codebook, result = self._grid, self._codebook, np.full((len(winners), 2), np.nan)
        arrays = get_csr_arrays(rows if self._roots is None else _normalize(rows, self._roots))
        order = np.argsort(winners, kind="stable")
        firsts = np.searchsorted(winners[order], np.arange(grid.n_units + 1))
        lattice = grid.positions, grid.neighbors, grid.directions

        def task(start: int, stop: int) -> None:
            plane = np.empty((2, len(self._gains)))
            _locate(*arrays, order, firsts, start, stop, codebook, self._gains, *lattice, plane, result)

        run_spans(task, grid.n_units, self._n_threads, cost=200 * (codebook.shape[1] + rows.nnz / grid.n_units))
        return result


def _normalize(rows: csr_array, gains: np.ndarray) -> csr_array:
    """Return ``rows * gains``, each scaled to length 1 if it has any."""
    owners, values = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr)), rows.data * gains[rows.indices]
    largest = np.full(rows.shape[0], 1e-300)
    np.maximum.at(largest, owners, np.abs(values))
    values /= largest[owners]
    values /= np.sqrt(np.maximum(np.bincount(owners, values * values), 1e-300))[owners]
    return csr_array((values, rows.indices, rows.indptr), rows.shape)


@kernel
def _locate(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
    start: int,
    stop: int,
    codebook: np.ndarray,
    gains: np.ndarray,
    positions: np.ndarray,
    neighbors: np.ndarray,
    directions: np.ndarray,
    plane: np.ndarray,
    out: np.ndarray,
) -> None:
    for unit in range(start, stop):
        if firsts[unit] == firsts[unit + 1]:
            continue
        gram = fit_plane(codebook, unit, neighbors, directions, plane)
        uu = uv = vv = uc = vc = 0.0
        for j in range(np.uintp(codebook.shape[1])):
            u, v, c = plane[0, j] * gains[j], plane[1, j] * gains[j], codebook[unit, j] * gains[j]
            uu, uv, vv, uc, vc = uu + u * u, uv + u * v, vv + v * v, uc + u * c, vc + v * c
        for index in range(firsts[unit], firsts[unit + 1]):
            row, ux, vx = order[index], 0.0, 0.0
            for i in range(starts[row], starts[row + 1]):
                gain = gains[features[i]]
                ux += plane[0, features[i]] * gain * (values[i] * gain)
                vx += plane[1, features[i]] * gain * (values[i] * gain)
            x, y = solve_within_cell(gram, uu, uv, vv, ux - uc, vx - vc, directions)
            out[row, 0], out[row, 1] = positions[unit, 0] + x, positions[unit, 1] + y
