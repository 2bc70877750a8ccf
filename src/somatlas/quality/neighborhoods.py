"""Whether rows that are neighbours in the data are neighbours on a display, and the other way round."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import eigsh

from somatlas._core.search.top_k import select_top_k
from somatlas.grid import FittedMap
from somatlas.quality.kernels import count_nearer
from somatlas.quality.metric import index_points
from somatlas.quality.rows import Sample, to_dense


def compute_pairwise_distances(som: FittedMap, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' distances in the data, up to a factor, and their squared distances on the map, both (n, n)."""
    (positions,) = som._query_blocks(sample.values, lambda query, rows: (query.locate(rows, query.units(rows)),))
    return _measure_in_data(som, sample), som.grid_.squared_distances(positions, positions)


def embed_linearly(distances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return classical scaling of the (n, n) `distances`, of shape (n, 2). For Euclidean ones, that is PCA."""
    squares = np.nan_to_num(distances).astype(np.float64)
    squares = np.square((squares + squares.T) / (squares.max() or 1))
    if not squares.any():
        return np.zeros((len(squares), 2))
    squares -= squares.mean(axis=0)
    gram = squares.mean(axis=1, keepdims=True) - squares
    variances, axes = eigsh(gram, 2, which="LA", v0=rng.normal(size=len(gram)), tol=1e-6)
    return axes * np.sqrt(np.maximum(variances, 0))


def _measure_in_data(som: FittedMap, sample: Sample) -> np.ndarray:
    if issparse(sample.values) and som.metric in ("euclidean", "cosine") and som.feature_weights is None:
        return _measure_sparse(sample.values, som.metric == "cosine")  # as indexed points, they would be dense
    rows = points = to_dense(sample.values)
    if np.isnan(rows).any():
        # Indexed points must be complete, so the row at the far end of each distance gets the column means. Imputing
        # from the map would make the rows resemble their neighbours on it, and flatter it.
        points = np.where(np.isnan(rows), sample.centre(som.codebook_[0]), rows)
    return index_points(som, points).distances(rows)


def _measure_sparse(rows: csr_array, cosine: bool) -> np.ndarray:
    """Return distances from the Gram matrix, of shape (n, n), rounded so that equal ones stay tied."""
    from sklearn.metrics.pairwise import euclidean_distances  # slow to import, and a table's map does without
    from sklearn.preprocessing import normalize

    rows = rows.astype(np.float64)
    rows = normalize(normalize(rows, "max")) if cosine else rows / (abs(rows).max() or 1)
    squares = euclidean_distances(rows, squared=True)
    squares[squares < 1e-13 * rows.power(2).sum(axis=1)[:, None]] = 0
    mantissas, exponents = np.frexp(squares)
    squares = np.ldexp(np.rint(mantissas * 2**26), exponents - 26)
    return squares / 2 if cosine else np.sqrt(squares)


class NeighborRanks:
    """For each row, the other rows by their distance. Rows at one distance share the best of their ranks.

    It takes over the matrix of `distances`.
    """

    def __init__(self, distances: np.ndarray, k: int) -> None:
        self._distances = np.ascontiguousarray(distances)
        self._k = k
        self._distances[np.isnan(distances)] = np.inf
        np.fill_diagonal(self._distances, np.nan)

    @cached_property
    def nearest(self) -> np.ndarray:
        """Each row's k nearest rows, of shape (n, k)."""
        nearest = np.empty((len(self._distances), self._k), np.intp)
        select_top_k(self._distances, nearest, np.empty(nearest.shape))
        return nearest

    def agreement(self, nearest: np.ndarray, sample: Sample) -> float:
        """1 less the amount by which the rows `nearest` rank beyond k here, as a share of the most that they could."""
        n, k = nearest.shape
        nearer = np.empty_like(nearest)
        count_nearer(self._distances, nearest, nearer)
        return 1 - sample.mean(np.maximum(0, nearer + 1 - k).sum(axis=1)) * 2 / (k * (2 * n - 3 * k - 1))
