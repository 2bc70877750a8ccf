"""Coordinates and distances, in a flat space or on the Earth.

*Coordinates* are what the user gives. *Positions* are what the algorithms work on: unit vectors in 3-D for latitude and
longitude, or else the coordinates divided by a power of two. In both, the nearest by chord is the nearest by distance,
so the Euclidean search serves.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import cosdg, sindg

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
DEGREE_DECIMALS = 9  # a tenth of a millimetre


class Geometry(NamedTuple):
    """Converts between coordinates and positions, each of shape (n, n_axes), and measures among positions."""

    spherical: bool
    scale: float = 1.0  # a distance of 1 between positions, in the user's unit

    @classmethod
    def fit(cls, spherical: bool, *coordinates: np.ndarray) -> Self:
        """Choose the scale at which squared distances among `coordinates` neither overflow nor underflow."""
        if spherical:
            return cls(True, EARTH_RADIUS)
        largest = max(abs(float(end.reduce(array, None))) for array in coordinates for end in (np.fmin, np.fmax))
        return cls(False, math.ldexp(1.0, max(math.frexp(largest)[1], -1000)))

    def to_positions(self, coordinates: np.ndarray) -> np.ndarray:
        if not self.spherical:
            return np.divide(coordinates, self.scale, dtype=np.float64, order="C")
        latitude, longitude = np.asarray(coordinates, np.float64).T
        radius = cosdg(latitude)  # exactly 0 at a pole, which is then one position whatever its longitude
        return np.stack([radius * cosdg(longitude), radius * sindg(longitude), sindg(latitude)], 1)

    def to_coordinates(self, positions: np.ndarray) -> np.ndarray:
        if not self.spherical:
            return positions * self.scale
        x, y, z = positions.T
        return np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T.round(DEGREE_DECIMALS) + 0.0

    def update_coordinates(self, old: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Like `to_coordinates`, but what has not moved keeps its `old` coordinates to the last bit."""
        return np.where(differ(self.to_positions(old), positions)[:, None], self.to_coordinates(positions), old)

    def chords_to_distances(self, chords: np.ndarray) -> np.ndarray:
        return 2 * np.arcsin(np.minimum(chords / 2, 1)) if self.spherical else chords

    def measure(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the distance from each position in `first` to the matching one in `second`, with broadcasting."""
        return self.chords_to_distances(np.linalg.norm(first - second, axis=-1))

    def measure_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the distance from each position in `first` to each in `second`, (n_first, n_second)."""
        return self.chords_to_distances(cdist(first, second))

    def find_nearest(
        self, points: np.ndarray, sites: np.ndarray, k: int, n_threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's `k` nearest sites, nearest first, and the distances to them, both (n_points, k)."""
        nearest, chords = PointIndex(sites, Metric(), n_threads).nearest(points, k)
        return nearest, self.chords_to_distances(chords)


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which two arrays of positions are not the same."""
    return (first != second).any(1)


def find_invalid_degrees(coordinates: np.ndarray) -> tuple[int, int, str] | None:
    """Return the row and axis of the first (latitude, longitude) that is out of range, and the end of a message."""
    outside = np.abs(coordinates, dtype=np.float64) > [90, 180]
    if not outside.any():
        return None
    row, axis = divmod(int(outside.argmax()), 2)
    largest = np.nanmax(np.abs(coordinates, dtype=np.float64), axis=0)
    problem = f"and a {('latitude is from -90 to 90', 'longitude is from -180 to 180')[axis]} degrees."
    if largest[0] <= 180 and largest[1] <= 90:
        problem += " Latitude and longitude may be swapped."
    elif axis and largest[1] <= 360 and np.nanmin(coordinates[:, 1]) >= 0:
        problem += " If longitudes run from 0 to 360, subtract 360 from those above 180."
    return row, axis, problem
