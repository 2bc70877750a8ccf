"""A fitted map's metric, between rows and any points: its units, k-means centres or other rows."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.point_index import PointIndex
from somatlas.errors import InputError, InputTypeError
from somatlas.grid import FittedMap

_BLOCK_DISTANCES = 2**20


def check_map(som: object) -> None:
    """Raise unless `som` is a fitted map."""
    if hasattr(som, "codebook_") and hasattr(som, "grid_"):
        return
    if hasattr(som, "u_matrix"):
        raise InputError(f"This {type(som).__name__} is not fitted yet. Call fit first.")
    hint = " Pass its map, som_." if hasattr(som, "som_") else ""
    raise InputTypeError(f"Expected a fitted map such as SOM().fit(X), not {type(som).__name__}.{hint}")


def index_points(som: FittedMap, points: np.ndarray | None = None) -> PointIndex:
    """Return a nearest-neighbour index of `points`, by default the map's units, under the map's metric."""
    if points is None:
        return PointIndex(som.codebook_, som._metric, som._threads(), som.grid_.shape)
    return PointIndex(np.ascontiguousarray(points), som._metric, som._threads())


def iter_distances(
    index: PointIndex, rows: np.ndarray | csr_array, n_points: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of `rows`, each with its distances to the indexed points, of shape (n_in_slice, n_points)."""
    step = max(16, _BLOCK_DISTANCES // n_points)
    for start in range(0, rows.shape[0], step):
        yield slice(start, start + step), index.distances(rows[start : start + step])
