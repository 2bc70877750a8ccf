"""Per-row questions beyond the search: all distances, and the place within the winning cell."""

import numpy as np

from somatlas._kernels.jit import kernel
from somatlas._kernels.sketch import GAIN, WEIGHT, Frame, sketch
from somatlas._kernels.threads import run_spans
from somatlas.grid import Grid

# A row stays this share of the way to its cell's border, so that its place still tells its unit.
_INSIDE = 0.98


def all_distances(rows: np.ndarray, codebook: np.ndarray, frame: Frame, out: np.ndarray, n_threads: int) -> None:
    """Write the distance of every row to every unit into `out`."""
    columns = np.ascontiguousarray(codebook.T, np.float64)

    def task(start: int, stop: int) -> None:
        sketch(rows[start:stop], frame)  # refuses infinity
        _distances(rows[start:stop], columns, frame, np.empty(512), out[start:stop])

    run_spans(task, len(rows), n_threads, cost=8 * (codebook.size + 8 * len(codebook)), longest=4096)


def places(
    rows: np.ndarray, winners: np.ndarray, codebook: np.ndarray, frame: Frame, grid: Grid, n_threads: int
) -> np.ndarray:
    """Each row's (x, y): its projection on the plane that touches the map at its winner, kept within that cell."""
    result = np.empty((len(rows), 2))
    positions, neighbors, directions = grid.positions, grid.neighbors, grid.directions

    def task(start: int, stop: int) -> None:
        span, plane = slice(start, stop), np.empty((2, rows.shape[1]))
        _places(rows[span], winners[span], codebook, frame, positions, neighbors, directions, plane, result[span])

    run_spans(task, len(rows), n_threads, cost=200 * rows.shape[1])
    return result


@kernel
def _distances(rows: np.ndarray, columns: np.ndarray, frame: Frame, sums: np.ndarray, out: np.ndarray) -> None:
    n_features, n_units = columns.shape
    for first in range(0, n_units, len(sums)):
        count = np.uintp(min(len(sums), n_units - first))
        for row in range(len(rows)):
            sums[:] = 0.0
            observed, seen = 0, 0.0
            for feature in range(n_features):
                value, weight, units = rows[row, feature], frame.features[WEIGHT, feature], columns[feature, first:]
                if value == value:
                    observed += 1
                    seen += weight
                    for unit in range(count):
                        offset = (value - units[unit]) * frame.scale
                        sums[unit] += offset * weight * offset
            share, line = n_features / observed if seen > 0 else np.nan, out[row, first:]
            for unit in range(count):
                line[unit] = np.sqrt(sums[unit] * share) * (1 / frame.scale)


@kernel
def _places(
    rows: np.ndarray,
    winners: np.ndarray,
    codebook: np.ndarray,
    frame: Frame,
    positions: np.ndarray,
    neighbors: np.ndarray,
    directions: np.ndarray,
    plane: np.ndarray,
    out: np.ndarray,
) -> None:
    n_features, gains = np.uintp(rows.shape[1]), frame.features[GAIN]
    for row in range(len(rows)):
        winner = winners[row]
        if winner < 0:
            out[row] = np.nan
            continue
        # Regress the neighbours' offsets from the winner on their directions. With u and v the two rows of `plane`
        # and A the directions' own products, the map changes by (u, v) A^-1 per step.
        values, centre = rows[row], codebook[winner]
        plane[:] = 0.0
        axx = axy = ayy = 0.0
        for side in range(len(directions)):
            if neighbors[winner, side] >= 0:
                dx, dy, other = directions[side, 0], directions[side, 1], codebook[neighbors[winner, side]]
                axx, axy, ayy = axx + dx * dx, axy + dx * dy, ayy + dy * dy
                for j in range(n_features):
                    offset = np.float64(other[j]) - centre[j]
                    plane[0, j] += dx * offset
                    plane[1, j] += dy * offset
        uu = uv = vv = ur = vr = 0.0
        for j in range(n_features):
            if values[j] == values[j]:
                u, v, r = plane[0, j] * gains[j], plane[1, j] * gains[j], (np.float64(values[j]) - centre[j]) * gains[j]
                uu, uv, vv, ur, vr = uu + u * u, uv + u * v, vv + v * v, ur + u * r, vr + v * r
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
        out[row, 0], out[row, 1] = positions[winner, 0] + x / excess, positions[winner, 1] + y / excess
