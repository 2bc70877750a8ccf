"""Online k-means in SIMD: a start is seeded by greedy k-means++ and trained row by row at a falling rate.

The rows are prescaled to float32, and the centroids lie in *tiles* of shape (n_tiles, n_features, LANES), one to a
lane. Lloyd's iterations refine the result, so rounding does no harm.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somatlas._core.data.kmeans import kmeans_plusplus
from somatlas._core.data.sampling import systematic_sample
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.prescaling import fit_prescaler, prescale
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    LANES,
    Vector,
    aligned_empty,
    bits,
    first_bit,
    fma,
    least,
    load,
    minimum,
    padded,
    store,
    where,
    zeros_like,
)
from somatlas.methods.tree.rows import MetricRows

BATCH = 8  # rows find their centroids this many at a time, so that no search waits for the update before it
_MAX_STEPS_PER_CENTROID = 192  # in an epoch
_PADDING = 2.0**50  # in the spare lanes: beyond every prescaled row, and with a square that float32 holds
_LANE_INDICES = np.arange(LANES, dtype=np.float32)

# One run of k-means. It takes the seeding's random numbers, (n_centroids, LANES), and a function that raises after
# Ctrl-C. It returns the inertia and the centroids.
Start = Callable[[np.ndarray, Callable[[], None]], tuple[float, np.ndarray]]


class Schedule(NamedTuple):
    n_init: int
    n_epochs: int
    learning_rate: float


def shuffle_by_weight(rows: MetricRows, rng: np.random.Generator) -> np.ndarray:
    """Return an epoch's row indices, (n_rows,), in random order. Each row has its share of them by weight."""
    n_rows = len(rows.values)
    return rng.permutation(np.arange(n_rows) if rows.weights is None else systematic_sample(rows.weights, n_rows, rng))


def prepare_start(
    rows: MetricRows, filled: np.ndarray, n_centroids: int, schedule: Schedule, rng: np.random.Generator
) -> Start:
    """Return a start under the Euclidean or cosine distance. `filled` is the rows' values with missing ones imputed."""
    assert rows.weights is not None
    (n_rows, n_features), missing, weights = filled.shape, rows.has_missing, rows.weights
    embedded = read_only(rows.embed(filled) if rows.metric.kind == "cosine" else filled, filled.dtype)
    prescaler = fit_prescaler(embedded, None)
    points = seed_points = prescale(embedded, prescaler).points
    if missing:  # a distance over the observed features is scaled up to all of them
        with_missing = np.where(np.isnan(rows.values), np.nan, embedded)
        points, _, n_observed = prescale(read_only(with_missing, filled.dtype), prescaler)
        weights = weights * (n_features / n_observed)
    orders = [shuffle_by_weight(rows, rng)[: _MAX_STEPS_PER_CENTROID * n_centroids] for _ in range(schedule.n_epochs)]
    rates = [schedule.learning_rate * (1 - epoch / schedule.n_epochs) for epoch in range(schedule.n_epochs)]

    def run_start(draws: np.ndarray, check_interrupt: Callable[[], None]) -> tuple[float, np.ndarray]:
        def write_costs(candidates: np.ndarray, out: np.ndarray) -> None:
            check_interrupt()
            _write_sq_distances(points, missing, make_tiles(seed_points[candidates], n_features), out)

        seeds = kmeans_plusplus(write_costs, weights, draws, np.float32)
        tiles = make_tiles(seed_points[seeds], n_features)
        winners, sq_distances = np.empty(n_rows, np.intp), np.empty(n_rows, np.float32)
        outputs = winners, sq_distances, np.empty(LANES, np.float32)
        length = max(1, 2**31 // tiles.size)  # about a tenth of a second
        for order, rate in zip([*orders, np.arange(n_rows)], [*rates, 0.0], strict=True):  # the last only assigns
            for start in range(0, len(order), length):
                check_interrupt()
                run_steps(points, missing, order[start : start + length], rate, tiles, *outputs)
        return float((sq_distances * weights).sum()), rows.compute_centroids(winners, filled[seeds])

    return run_start


def make_tiles(centroids: np.ndarray, n_features: int) -> np.ndarray:
    """Return prescaled `centroids`, which have no missing values, as tiles. Features are padded to a multiple of 4."""
    width = -(-n_features // 4) * 4
    lanes = np.full((padded(len(centroids)), width), _PADDING, np.float32)
    lanes[: len(centroids)] = centroids[:, :width]
    tiles = aligned_empty((len(lanes) // LANES, width, LANES))
    tiles[:] = lanes.reshape(-1, LANES, width).swapaxes(1, 2)
    return tiles


@kernel
def run_steps(
    points: np.ndarray,
    missing: bool,
    order: np.ndarray,
    rate: float,
    tiles: np.ndarray,
    winners: np.ndarray,
    sq_distances: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Move the nearest centroid towards each of ``points[order]``. Write it and its distance at the point's index.

    `scratch` is float32, (LANES,).
    """
    lanes = load(_LANE_INDICES, 0)
    for first in range(0, len(order), BATCH):
        last = min(first + BATCH, len(order))
        for step in range(first, last):
            row = np.uintp(order[step])
            best, indices = zeros_like(lanes) + np.inf, lanes
            for tile in range(len(tiles)):
                squares = _sq_distances(points, row, missing, tiles, tile)
                best, indices = minimum(squares, best), where(best <= squares, indices, lanes + LANES * tile)
            store(scratch, 0, indices)
            sq_distances[row] = lowest = least(best)
            winners[row] = scratch[first_bit(bits(best == lowest))]
        for step in range(first, last if rate else first):
            row = np.uintp(order[step])
            won, lane = np.uintp(winners[row] // LANES), np.float32(winners[row] % LANES)
            rates = where(lanes == lane, zeros_like(lanes) - np.float32(rate), 0.0)
            for j in range(np.uintp(tiles.shape[1])):
                differences = _differences(points, row, missing, tiles, won, j)
                store(tiles, (won, j), fma(differences, rates, load(tiles, (won, j))))


@kernel
def _write_sq_distances(points: np.ndarray, missing: bool, tiles: np.ndarray, out: np.ndarray) -> None:
    """Write each point's squared distances to the centroids of one tile into `out`, (n_points, LANES)."""
    for row in range(np.uintp(len(points))):
        store(out, row, _sq_distances(points, row, missing, tiles, 0))


@inlined
def _sq_distances(points: np.ndarray, row: int, missing: bool, tiles: np.ndarray, tile: int) -> Vector:
    """The branch stands outside the loop, which is thus compiled once with the test for NaN and once without."""
    return _sum_squares(points, row, True, tiles, tile) if missing else _sum_squares(points, row, False, tiles, tile)


@inlined
def _sum_squares(points: np.ndarray, row: int, missing: bool, tiles: np.ndarray, tile: int) -> Vector:
    a = b = c = d = zeros_like(load(tiles, 0))  # four sums, so that none waits for the one before
    for quarter in range(np.uintp(tiles.shape[1] // 4)):
        j = np.uintp(4) * quarter
        p = _differences(points, row, missing, tiles, tile, j)
        q = _differences(points, row, missing, tiles, tile, j + np.uintp(1))
        r = _differences(points, row, missing, tiles, tile, j + np.uintp(2))
        s = _differences(points, row, missing, tiles, tile, j + np.uintp(3))
        a, b, c, d = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, d)
    return (a + b) + (c + d)


@inlined
def _differences(points: np.ndarray, row: int, missing: bool, tiles: np.ndarray, tile: int, feature: int) -> Vector:
    differences = load(tiles, (tile, feature)) - points[row, feature]
    return where(differences == differences, differences, 0.0) if missing else differences  # 0 for NaN
