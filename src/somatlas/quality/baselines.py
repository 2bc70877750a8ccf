"""What a map is compared with: k-means, which ignores order, and a flat projection, which cannot bend."""

from typing import Any

import numpy as np

from somatlas._core.search.kd_order import in_tiles
from somatlas.quality.metric import unnamed, with_units
from somatlas.quality.rows import Sample, dense

_SEEDING_ROUNDS, _LLOYD_STEPS, _POWER_STEPS = 4, 4, 8
_SETTLED = 0.03  # once a smaller share of the rows changes its centre, further steps gain next to nothing


def k_means(som: Any, sample: Sample, rng: np.random.Generator) -> Any:
    """A map of as many units as `som`, or as there are distinct rows, placed by k-means under the map's metric."""
    som = unnamed(som)
    pool = sample.head(max(2000, 4 * som.grid_.n_units))
    centres = _seeds(som, pool, rng)
    centres, groups = in_tiles(som, centres), np.full(len(sample.weights), -2)
    for _ in range(_LLOYD_STEPS):
        before, groups = groups, with_units(som, centres).predict(sample.values)
        centres = sample.group_means(groups, centres)
        if np.mean(groups != before) < _SETTLED:
            break
    return with_units(som, centres)


def _seeds(som: Any, pool: Sample, rng: np.random.Generator) -> np.ndarray:
    """Seeds as in k-means++, but many at a time: rows far from the earlier seeds are the likeliest."""
    seeds, nearest = np.empty((0, pool.values.shape[1]), pool.values.dtype), np.full(len(pool.weights), np.inf)
    odds = pool.weights
    for rounds_left in range(_SEEDING_ROUNDS, 0, -1):
        wanted = -(-(som.grid_.n_units - len(seeds)) // rounds_left)
        (open_rows,) = np.nonzero(odds > 0)
        if not wanted or not len(open_rows):
            break
        # The rows whose exponential clocks ring first are a draw without replacement in proportion to `odds`.
        order = open_rows[np.argsort(np.log(rng.exponential(size=len(open_rows))) - np.log(odds[open_rows]))]
        drawn = som.impute(dense(pool.values[order[: 2 * wanted]]))
        fresh = drawn[list({row.tobytes(): i for i, row in enumerate(drawn)}.values())[:wanted]]
        seeds = np.concatenate([seeds, fresh])
        if rounds_left > 1:
            nearest = np.fmin(nearest, with_units(som, in_tiles(som, fresh)).kneighbors(pool.values, 1)[0][:, 0])
            relative = np.nan_to_num(nearest, posinf=0)
            odds = pool.weights * np.square(relative / (relative.max() or 1))
    return seeds


def linear_places(distances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows on a plane, by classical scaling of their distances. For Euclidean ones, that is PCA."""
    squares = np.nan_to_num(distances).astype(np.float64)
    squares = np.square((squares + squares.T) / (squares.max() or 1))
    squares -= squares.mean(axis=0)
    products = squares.mean(axis=1, keepdims=True) - squares
    basis = rng.normal(size=(len(products), min(len(products), 10)))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(products @ basis).Q
    spreads, turn = np.linalg.eigh(basis.T @ products @ basis)
    return basis @ turn[:, -2:] * np.sqrt(np.maximum(spreads[-2:], 0))
