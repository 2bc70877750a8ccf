"""A row's position within its winner's cell, by projection on the map's tangent plane."""

import numpy as np

from somatlas._core.search.prescaling import GAIN, Prescaler
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import LANES, fma, load, load_some, store, to_float64, total, where, zeros_like
from somatlas.grid import Grid

# A row stays this share of the way to its cell's border, so that its position still tells its unit.
_INSIDE = 0.98


def locate_rows(
    rows: np.ndarray, winners: np.ndarray, codebook: np.ndarray, prescaler: Prescaler, grid: Grid, n_threads: int
) -> np.ndarray:
    """Return each row's (x, y), of shape (n_rows, 2); NaN where its winner is -1."""
    result = np.empty((len(rows), 2))
    positions, neighbors, directions = grid.positions, grid.neighbors, grid.directions

    def task(start: int, stop: int) -> None:
        span, plane = slice(start, stop), np.empty((2, prescaler.features.shape[1]))
        _locate(rows[span], winners[span], codebook, prescaler, positions, neighbors, directions, plane, result[span])

    run_spans(task, len(rows), n_threads, cost=200 * rows.shape[1])
    return result


@kernel
def _locate(
    rows: np.ndarray,
    winners: np.ndarray,
    codebook: np.ndarray,
    prescaler: Prescaler,
    positions: np.ndarray,
    neighbors: np.ndarray,
    directions: np.ndarray,
    plane: np.ndarray,
    out: np.ndarray,
) -> None:
    n_features = rows.shape[1]
    for row in range(len(rows)):
        winner = winners[row]
        if winner < 0:
            out[row] = np.nan
            continue
        gram = fit_plane(codebook, winner, neighbors, directions, plane)
        uu = uv = vv = ur = vr = zeros_like(load(plane, 0))
        for start in range(0, n_features, LANES):
            values = to_float64(load_some(rows, (row, start), n_features - start))
            offsets = values - to_float64(load_some(codebook, (winner, start), n_features - start))
            gains = where(values == values, load(prescaler.features, (GAIN, start)), 0.0)
            u, v = load(plane, (0, start)) * gains, load(plane, (1, start)) * gains
            r = where(values == values, offsets * gains, 0.0)
            uu, uv, vv, ur, vr = fma(u, u, uu), fma(u, v, uv), fma(v, v, vv), fma(u, r, ur), fma(v, r, vr)
        x, y = solve_within_cell(gram, total(uu), total(uv), total(vv), total(ur), total(vr), directions)
        out[row, 0], out[row, 1] = positions[winner, 0] + x, positions[winner, 1] + y


@inlined
def fit_plane(
    codebook: np.ndarray, unit: int, neighbors: np.ndarray, directions: np.ndarray, plane: np.ndarray
) -> tuple[float, float, float]:
    """Regress the neighbours' offsets from a unit on their directions.

    With u and v the two rows of `plane`, which is padded, and A the directions' own products, which are returned, the
    map changes by (u, v) A^-1 per step.
    """
    n_features, axx, axy, ayy = codebook.shape[1], 0.0, 0.0, 0.0
    for side in range(len(directions)):
        if neighbors[unit, side] >= 0:
            dx, dy = directions[side, 0], directions[side, 1]
            axx, axy, ayy = axx + dx * dx, axy + dx * dy, ayy + dy * dy
    for start in range(0, n_features, LANES):
        centre = to_float64(load_some(codebook, (unit, start), n_features - start))
        u = v = zeros_like(centre)
        for side in range(len(directions)):
            other = neighbors[unit, side] if neighbors[unit, side] >= 0 else unit
            offsets = to_float64(load_some(codebook, (other, start), n_features - start)) - centre
            u, v = fma(offsets, directions[side, 0], u), fma(offsets, directions[side, 1], v)
        store(plane, (0, start), u)
        store(plane, (1, start), v)
    return axx, axy, ayy


@inlined
def solve_within_cell(
    gram: tuple[float, float, float], uu: float, uv: float, vv: float, ur: float, vr: float, directions: np.ndarray
) -> tuple[float, float]:
    """Return a row's least-squares (x, y) from its winner, given the dot products of the plane and its offset r."""
    axx, axy, ayy = gram
    ridge = 1e-9 * (uu + vv)  # on a line of units, or where the map has collapsed to one
    determinant = (uu + ridge) * (vv + ridge) - uv * uv
    a, b = ((vv + ridge) * ur - uv * vr) / determinant, ((uu + ridge) * vr - uv * ur) / determinant
    x, y = axx * a + axy * b, axy * a + ayy * b
    if not np.isfinite(x + y):
        x = y = 0.0
    excess = 1.0
    for side in range(len(directions)):
        dx, dy = directions[side, 0], directions[side, 1]
        excess = max(excess, 2 * (x * dx + y * dy) / (dx * dx + dy * dy) / _INSIDE)
    return x / excess, y / excess
