"""A map's own metric, between points that are not its units.

A map measures only from rows to its units. So other points become the units of a copy, which keeps whatever else the
metric rests on, and the copy is asked the usual questions.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from somatlas.grid import Grid

# Each question prepares the units anew, which takes about as long as measuring some dozens of rows.
_BLOCK_DISTANCES, _LEAST_BLOCK_ROWS = 2**20, 64


def check_map(som: Any) -> None:
    """Raise unless `som` is a fitted map."""
    if hasattr(som, "codebook_") and hasattr(som, "grid_"):
        return
    if hasattr(som, "u_matrix"):
        raise ValueError(f"This {type(som).__name__} is not fitted yet. Call fit first.")
    hint = " Pass its map, som_." if hasattr(som, "som_") else ""
    raise TypeError(f"Expected a fitted map such as SOM().fit(X), not {type(som).__name__}.{hint}")


def winners(som: Any, X: Any) -> np.ndarray:
    """Each row's unit on a fitted map, in memory wherever the rows lie."""
    check_map(som)
    return np.asarray(som.predict(X))


def placeable(som: Any, X: Any) -> np.ndarray:
    """Which rows a fitted map can place. A map of one of its units tells that as well, and sooner."""
    check_map(som)
    single = copy.copy(som)
    single.codebook_, single.grid_ = som.codebook_[:1], Grid((1, 1))
    return winners(single, X) >= 0


def unnamed(som: Any) -> Any:
    """The same map, for arrays that were made of the user's rows."""
    return with_units(som, som.codebook_, som.grid_)


def threads_of(som: Any) -> int:
    return som._threads() if hasattr(som, "_threads") else 1


def distance_blocks(som: Any, rows: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Some of the `rows` at a time, with their distances to all units."""
    som, step = unnamed(som), max(_LEAST_BLOCK_ROWS, _BLOCK_DISTANCES // som.grid_.n_units)
    for start in range(0, rows.shape[0], step):
        yield slice(start, start + step), som.distances(rows[start : start + step])


def with_units(som: Any, points: np.ndarray, grid: Grid | None = None) -> Any:
    """A map with the metric of `som` whose units are `points`, by default in a line. It takes unnamed columns."""
    other = copy.copy(som)
    other.codebook_, other.grid_ = np.ascontiguousarray(points), grid or Grid((1, len(points)))
    vars(other).pop("feature_names_in_", None)
    return other
