"""Places in a flat space or on the Earth, and the demand among them."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import cosdg, sindg

from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.k_median import Blocks, Service

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
DEGREE_DIGITS = 9  # a tenth of a millimetre
_RUN_VISITS = 2e7  # of a point by a place, in one call of a kernel, so that Ctrl-C is answered


class Space(NamedTuple):
    """Turns coordinates into places: latitude and longitude into vectors of length 1, and others by a power of two."""

    spherical: bool
    unit: float = 1.0  # what a length of 1 among the places is to the user

    @classmethod
    def of(cls, spherical: bool, *coordinates: np.ndarray) -> Self:
        """A space in which the squared distances among `coordinates` neither overflow nor vanish."""
        if spherical:
            return cls(True, EARTH_RADIUS)
        largest = max(abs(float(end.reduce(some, None))) for some in coordinates for end in (np.fmin, np.fmax))
        return cls(False, math.ldexp(1.0, max(math.frexp(largest)[1], -1000)))

    def places(self, coordinates: np.ndarray) -> np.ndarray:
        if not self.spherical:
            return np.divide(coordinates, self.unit, dtype=np.float64, order="C")
        latitude, longitude = np.asarray(coordinates, np.float64).T
        across = cosdg(latitude)  # exactly 0 at a pole, which is then one place whatever its longitude
        return np.stack([across * cosdg(longitude), across * sindg(longitude), sindg(latitude)], 1)

    def coordinates(self, places: np.ndarray) -> np.ndarray:
        if not self.spherical:
            return places * self.unit
        x, y, z = places.T
        return np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T.round(DEGREE_DIGITS) + 0.0

    def moved_coordinates(self, given: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Like `coordinates`, and exactly as `given` for the places that are still those."""
        return np.where(differ(self.places(given), places)[:, None], self.coordinates(places), given)

    def lengths(self, chords: np.ndarray) -> np.ndarray:
        return 2 * np.arcsin(np.minimum(chords / 2, 1)) if self.spherical else chords

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The length from each of the places `first` to its own one of `second`."""
        return self.lengths(np.linalg.norm(first - second, axis=-1))

    def nearest(self, points: np.ndarray, sites: np.ndarray, k: int, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Each point's `k` nearest sites, nearest first, and the lengths to them."""
        near, chords = Metric().search(sites, (1, len(sites)), n_threads).nearest(read_only(points, sites.dtype), k)
        return near, self.lengths(chords)

    def displacements(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """From coordinates to coordinates; in degrees, by the shorter way round."""
        steps = ends - starts
        if self.spherical:
            steps[:, 1] -= 360 * np.round(steps[:, 1] / 360)
        return steps


def degree_fault(coordinates: np.ndarray) -> tuple[int, int, str] | None:
    """The row and the axis of the first (latitude, longitude) that is out of range, and the rest of a message."""
    outside = (coordinates > [90, 180]) | (coordinates < [-90, -180])
    if not outside.any():
        return None
    row, axis = divmod(int(outside.argmax()), 2)
    largest = np.nanmax(np.abs(coordinates.astype(np.float64)), axis=0)
    if largest[0] <= 180 and largest[1] <= 90:
        hint = " Latitude and longitude may be swapped."
    elif axis and largest[1] <= 360 and np.nanmin(coordinates[:, 1]) >= 0:
        hint = " If longitudes run from 0 to 360, subtract 360 from those above 180."
    else:
        hint = ""
    return row, axis, f"and a {('latitude is from -90 to 90', 'longitude is from -180 to 180')[axis]} degrees.{hint}"


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which places are not the same in both."""
    return (first != second).any(1)


class Demand:
    """Points with weights, made ready for many questions about sites.

    It keeps each place that has a weight once, with weights that add up to 1, and forgets the order of the rows.
    """

    def __init__(self, space: Space, points: np.ndarray, weights: np.ndarray | None, n_sites: int, n_threads: int):
        self.space, self.n_sites, self.n_threads = space, n_sites, n_threads
        weights = np.ones(len(points)) if weights is None else weights / weights.max()
        (kept,) = np.nonzero(weights)
        kept = kept[_by_place(points[kept], weights[kept])]
        points = points[kept]
        (firsts,) = np.nonzero(np.r_[True, differ(points[1:], points[:-1])])
        points, weights = points[firsts], np.add.reduceat(weights[kept], firsts)

        # A block is the points nearest to one of them.
        n_blocks = min(max(256, 2 * n_sites), -(-len(points) // 16))
        centres = points[np.random.default_rng(0).choice(len(points), n_blocks, replace=False)]
        homes, chords = (found[:, 0] for found in Space(False).nearest(points, centres, 1, n_threads))
        order, bounds = grouped(homes, n_blocks)
        radii = np.zeros(n_blocks)
        np.maximum.at(radii, homes, chords)
        self.points, self.weights = points[order], weights[order] / weights.sum()
        self.blocks = Blocks(space.spherical, self.points, self.weights, bounds, centres, radii)

    @cached_property
    def thinned(self) -> "Demand":
        """Itself, or if it has far more points than it takes to tell good sites from bad, a sample."""
        count = max(20_000, 100 * self.n_sites)
        return self if len(self.points) <= 2 * count else self.sample(count)

    def sample(self, count: int) -> "Demand":
        """At most `count` points that stand for all."""
        # Even steps through the blocks give each its share. The root keeps some light points, which may be far.
        chances = self.weights + np.sqrt(self.weights) / np.sqrt(self.weights).sum()
        picks = np.searchsorted(chances.cumsum(), (np.arange(count) + 0.5) / count * chances.sum())
        return Demand(self.space, self.points[picks], (self.weights / chances)[picks], self.n_sites, self.n_threads)

    def nearest(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's site, and the length to it."""
        near, lengths = self.space.nearest(self.points, sites, 1, self.n_threads)
        return near[:, 0], lengths[:, 0]

    def mean(self, lengths: np.ndarray) -> float:
        return float((self.weights * lengths).sum())

    def cost(self, sites: np.ndarray) -> float:
        """The mean length from the points to their nearest sites."""
        return self.mean(self.nearest(sites)[1])

    def served_by(self, sites: np.ndarray) -> Service:
        """The state in which kernels move a copy of `sites`."""
        far = 4.0 if self.space.spherical else 4 * math.sqrt(sites.shape[1])
        near, lengths = self.space.nearest(self.points, sites, min(2, len(sites)), self.n_threads)
        if len(sites) == 1:
            near, lengths = near.repeat(2, 1), np.c_[lengths, np.full(len(near), far)]
        (reach, longest), marked = np.empty((2, len(self.blocks.radii))), np.empty(len(self.blocks.radii), bool)
        state = Service(sites.copy(), near, lengths, reach, longest, marked, np.zeros((5, len(sites))), far)
        k_median.tally(self.blocks, state)
        return state

    def runs(self, count: int) -> Iterator[slice]:
        """Cut `count` items, each of which may visit every point, into runs that take a moment."""
        length = max(1, int(_RUN_VISITS / len(self.points)))
        return (slice(start, start + length) for start in range(0, count, length))


def grouped(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices in the order of their `labels`, and where each of the `count` labels begins among them."""
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")  # short integers are sorted by radix
    return order, np.r_[0, np.bincount(labels, minlength=count).cumsum()]


def _by_place(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An order in which equal points follow each other, and that does not depend on the given one."""
    order = np.argsort(points[:, 0])
    same = np.diff(points[order, 0]) == 0
    tied = np.r_[same, False] | np.r_[False, same]
    some = order[tied]
    order[tied] = some[np.lexsort([weights[some], *points[some].T[::-1]])]
    return order
