"""Whether rows that are neighbours in the data are neighbours on a display, and the other way round."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.sparse.linalg import eigsh
from sklearn.preprocessing import normalize

from somatlas._core.search.normalization import directions
from somatlas._core.search.top_k import least
from somatlas.grid import FittedMap
from somatlas.quality.kernels import count_nearer
from somatlas.quality.metric import index_points
from somatlas.quality.rows import Sample, dense

_WIDE = 100  # features: from here on, one matrix product is much faster than all the differences
_CANCELLED = 1e-6  # a squared distance below this share of a squared length has lost too many digits in the product


def compute_pairwise_distances(som: FittedMap, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' distances in the data, up to a factor, and their squared distances on the map, both (n, n)."""
    rows = sample.values.astype(np.result_type(sample.values.dtype, som.codebook_.dtype), copy=False)
    positions = som._query(rows.dtype, issparse(rows)).places(rows, index_points(som).units(rows))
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
    rows = sample.values
    cosine = som.metric == "cosine"
    by_products = (cosine or som.metric == "euclidean") and som.feature_weights is None
    if by_products and issparse(rows):  # as the points of an index, they would be dense
        return _measure_by_products(rows, cosine)[0]
    rows = dense(rows)
    missing = np.isnan(rows)
    if missing.any():
        # Indexed points must be complete, so the row at the far end of each distance gets the column means. Imputing
        # from the map would make the rows resemble their neighbours on it, and flatter it.
        return index_points(som, np.where(missing, sample.centre(som.codebook_[0]), rows)).distances(rows)
    if not by_products or rows.shape[1] < _WIDE:
        return index_points(som, rows).distances(rows)
    distances, inexact = _measure_by_products(rows, cosine)
    if inexact.any():
        distances[inexact] = index_points(som, rows).distances(rows[inexact])
    return distances


@np.errstate(over="ignore", invalid="ignore")
def _measure_by_products(rows: np.ndarray | csr_array, cosine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return distances from the Gram matrix, (n, n), and the rows where cancellation or overflow may spoil them."""
    if issparse(rows):
        rows = rows.astype(np.float64)
        rows = normalize(normalize(rows, "max")) if cosine else rows / (abs(rows).max() or 1)
    else:
        rows = directions(rows, np.ones(rows.shape[1]), spare=False) if cosine else rows
        # Centred on values that they hold, whole numbers stay whole.
        rows = np.subtract(rows, np.quantile(rows[:9], 0.5, axis=0, method="lower"), dtype=np.float64)
    squares = dense(rows @ rows.T)
    lengths = squares.diagonal()[:, None].copy()
    squares *= -2
    squares += lengths
    squares += lengths.T
    clear = np.count_nonzero(squares > _CANCELLED * lengths + 1e-280, axis=1) == len(squares) - 1
    squares[squares < 1e-13 * lengths] = 0
    digits = squares.view(np.int64)  # rounded to 26 binary digits, equal distances stay tied
    digits += 1 << 25
    digits &= -1 << 26
    distances = np.divide(squares, 2, out=squares) if cosine else np.sqrt(squares, out=squares)
    return distances, ~clear | (lengths.max() > 1e300)


class Ranking:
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
        least(self._distances, nearest, np.empty(nearest.shape))
        return nearest

    def agreement(self, nearest: np.ndarray, sample: Sample) -> float:
        """1 less the amount by which the rows `nearest` rank beyond k here, as a share of the most that they could."""
        n, k = nearest.shape
        nearer = np.empty_like(nearest)
        count_nearer(self._distances, nearest, nearer)
        return 1 - sample.mean(np.maximum(0, nearer + 1 - k).sum(axis=1)) * 2 / (k * (2 * n - 3 * k - 1))
