"""Where the units start, and how large a map the rows call for."""

import math
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array, issparse

from somatlas._core.data.profile import FEW_ROWS, Profile
from somatlas.grid import Grid, default_shape

INITS = ("pca", "sample", "uniform")
MOST_DEFAULT_UNITS = 10_000


def choose_n_units(n_rows: float) -> float:
    return min(5 * math.sqrt(n_rows), MOST_DEFAULT_UNITS)


def choose_shape(profile: Profile, topology: str, wrap: str | None) -> tuple[int, int]:
    """Return about 5√n units, with sides in the proportion of the top two principal components, but at most 3 to 1.

    Where the rows are few or mostly repeats, n counts the distinct ones. Rows along a line get a single row of units.
    """
    n_rows, seen = profile.n_rows, profile.take_sample(FEW_ROWS)[0]
    distinct = _count_distinct(seen)
    n_units = choose_n_units(distinct if n_rows <= FEW_ROWS or 8 * distinct < seen.shape[0] else n_rows)
    spreads = profile.components.spreads
    if len(spreads) == 1 and _lie_on_a_line(seen):
        return 1, round(n_units)
    return default_shape(n_units, 3.0 if len(spreads) == 1 else min(3.0, spreads[0] / spreads[1]), topology, wrap)


def _lie_on_a_line(rows: np.ndarray | csr_array) -> bool:
    """Return whether they do with each feature on its own scale, so that one outlier does not make it seem so."""
    if not isinstance(rows, np.ndarray):
        return len(np.unique(rows.indices)) <= 1
    offsets = np.nan_to_num(rows.astype(np.float64) - rows[0])
    return bool(np.linalg.matrix_rank(offsets / np.maximum(np.abs(offsets).max(0), 1e-300), rtol=1e-5) <= 1)


def _count_distinct(rows: np.ndarray | csr_array) -> int:
    if isinstance(rows, np.ndarray):
        return len({row.tobytes() for row in rows})
    cuts = rows.indptr[1:-1]
    pairs = zip(np.split(rows.indices, cuts), np.split(rows.data, cuts), strict=True)
    return len({(features[values != 0].tobytes(), values[values != 0].tobytes()) for features, values in pairs})


def initialize_codebook(kind: str, grid: Grid, profile: Profile, seed: int) -> np.ndarray:
    """Return a first codebook, of one of the kinds in `INITS`."""
    if kind == "pca":
        return profile.restore(make_plane(grid, profile.components.spreads))
    rng = np.random.default_rng(seed)
    if kind == "uniform":
        low, high = np.where(profile.observed, profile.limits, 0)
        return rng.uniform(low, high, (grid.n_units, len(low))).astype(profile.sample.dtype)
    rows, weights = profile.take_sample(max(FEW_ROWS, 2 * grid.n_units))
    drawn = rows[rng.choice(len(weights), grid.n_units, replace=grid.n_units > len(weights), p=weights)]
    if issparse(drawn):
        return drawn.toarray()
    return np.where(np.isnan(drawn), profile.mean.astype(rows.dtype), drawn)


def make_plane(grid: Grid, spreads: np.ndarray) -> np.ndarray:
    """Return scores, (n_units, 2), over ±1 standard deviation of two components, the first along the longer side."""
    scores = _make_unit_plane(grid)
    if len(spreads) > 1:
        return scores * spreads[:2]
    # The rows lie on a line. Units that started alike would stay alike, so the shorter side gets a slant along it.
    extent = 1 + 1 / max(grid.shape) if min(grid.shape) > 1 else 1
    return (scores[:, :1] + scores[:, 1:] / max(grid.shape)) / extent * spreads


@lru_cache(maxsize=4)
def _make_unit_plane(grid: Grid) -> np.ndarray:
    offsets = grid.positions - grid.positions.mean(0)
    half_sides = np.abs(offsets).max(0)
    longer = 0 if half_sides[0] >= half_sides[1] else 1
    scores = (offsets / np.where(half_sides > 0, half_sides, 1))[:, [longer, 1 - longer]]
    if min(grid.shape) == 1:  # a single column of hexagons zigzags, but is no plane
        scores[:, 1] = 0
    return scores
