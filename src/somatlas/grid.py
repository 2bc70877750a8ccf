"""The lattice on which a map's units lie. All geometry lives here."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from somatlas.errors import InputError, Parameter

TOPOLOGIES = ("hexagonal", "rectangular")
WRAPS = (None, "cylinder", "torus")


class Axis(NamedTuple):
    """The rows of a grid, or the columns."""

    size: int
    pitch: float  # the distance from one to the next
    wraps: bool

    def offsets(self, radius: float, stagger: float = 0.0) -> np.ndarray:
        """The steps along the axis that lead no farther than `radius`, nearest first.

        A step of k leads ``(k + stagger) * pitch`` away. Where the axis wraps, each line is reached once, by the
        shorter way round.
        """
        most = int(min(self.size - 1, radius / self.pitch + 1))
        steps = np.arange(-most, most + 1)
        lengths = np.abs(steps + stagger) * self.pitch
        nearest_first = np.argsort(lengths, kind="stable")[: self.size if self.wraps else None]
        return steps[nearest_first[lengths[nearest_first] <= radius]]


@dataclass(frozen=True)
class Grid:
    """A hexagonal or rectangular lattice, flat or wrapped.

    Unit ``row * n_cols + col`` lies at ``x = col``, ``y = row``. On a hexagonal grid, odd rows are shifted right by
    half a step and rows are √3/2 apart, so that all six neighbours lie one step away.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns.
    topology : {"hexagonal", "rectangular"}
    wrap : {None, "cylinder", "torus"}
        A cylinder joins the left and right edges; a torus joins the top and bottom too.
    stretch : (float, float)
        The distances between rows and between columns, relative to the usual ones. Only `coarse` sets it.

    Examples
    --------
    >>> Grid((4, 4)).adjacency.nnz // 2
    33
    """

    shape: tuple[int, int]
    topology: str = "hexagonal"
    wrap: str | None = None
    stretch: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        sides = list(self.shape) if isinstance(self.shape, tuple | list | np.ndarray) else []
        if len(sides) != 2 or not all(isinstance(n, Integral) and not isinstance(n, bool) and n > 0 for n in sides):
            raise InputError(
                Parameter("shape"), f" must be two positive whole numbers, (rows, columns); got {self.shape!r}."
            )
        object.__setattr__(self, "shape", (int(sides[0]), int(sides[1])))
        if self.topology not in TOPOLOGIES:
            raise InputError(Parameter("topology"), f" must be one of {TOPOLOGIES}; got {self.topology!r}.")
        if self.wrap not in WRAPS:
            raise InputError(Parameter("wrap"), f" must be one of {WRAPS}; got {self.wrap!r}.")
        if self.staggered and self.wrap == "torus" and self.shape[0] % 2:
            raise InputError(
                "A hexagonal torus needs an even number of rows for its top and bottom to interlock; "
                f"shape {self.shape} has an odd number."
            )

    @property
    def n_units(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def staggered(self) -> bool:
        """Whether there are odd rows, shifted against the even ones."""
        return self.topology == "hexagonal" and self.shape[0] > 1

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        """The rows and the columns."""
        row_pitch = math.sqrt(0.75) if self.topology == "hexagonal" else 1.0
        return (
            Axis(self.shape[0], row_pitch * self.stretch[0], self.wrap == "torus"),
            Axis(self.shape[1], self.stretch[1], self.wrap is not None),
        )

    @cached_property
    def positions(self) -> np.ndarray:
        """Each unit's (x, y), shape (n_units, 2)."""
        row, col = np.divmod(np.arange(self.n_units), self.shape[1])
        return np.stack([(col + self.staggered * (row % 2) / 2) * self.axes[1].pitch, row * self.axes[0].pitch], 1)

    @cached_property
    def directions(self) -> np.ndarray:
        """The (x, y) from a unit to each of its `neighbors`, shape (6, 2) or (8, 2)."""
        down, across = self._steps[0].T
        shift = (down % 2) / 2 if self.topology == "hexagonal" else 0
        return np.stack([(across + shift) * self.axes[1].pitch, down * self.axes[0].pitch], 1)

    @cached_property
    def _steps(self) -> np.ndarray:
        """The (rows, columns) to each neighbour, from a unit in an even row and from one in an odd row."""
        if self.topology == "rectangular":
            return np.array([[(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)]] * 2)
        return np.array([[(0, 1), (0, -1), (1, odd), (1, odd - 1), (-1, odd), (-1, odd - 1)] for odd in (0, 1)])

    @cached_property
    def neighbors(self) -> np.ndarray:
        """Each unit's neighbours in the order of `directions`, shape (n_units, 6) or (n_units, 8).

        -1 stands beyond an edge, and where a small wrapped grid leads to the unit itself or to one already listed.
        """
        n_rows, n_cols = self.shape
        units = np.arange(self.n_units, dtype=np.int32)
        table = np.empty((self.n_units, self._steps.shape[1]), np.int32)
        for side in range(table.shape[1]):
            down, across = self._steps[np.arange(n_rows) % 2, side].T
            row, col = (np.arange(n_rows) + down)[:, None], np.arange(n_cols) + across[:, None]
            inside = (self.axes[0].wraps | (row % n_rows == row)) & (self.axes[1].wraps | (col % n_cols == col))
            neighbor = np.where(inside, row % n_rows * n_cols + col % n_cols, -1).ravel()
            if min(self.shape) <= 2:
                neighbor[(neighbor == units) | (table[:, :side] == neighbor[:, None]).any(1)] = -1
            table[:, side] = neighbor
        return table

    @cached_property
    def adjacency(self) -> csr_array:
        """Which units are neighbours, as a sparse, symmetric, boolean (n_units, n_units) matrix."""
        unit, side = np.nonzero(self.neighbors >= 0)
        pairs = (unit.astype(np.int32), self.neighbors[unit, side])
        return csr_array((np.ones(len(unit), bool), pairs), shape=(self.n_units, self.n_units))

    def apart(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each pair of units is neither one unit nor two neighbours."""
        return ~self._touching[self._lattice_keys[first] - self._lattice_keys[second]]

    @cached_property
    def _lattice_keys(self) -> np.ndarray:
        """A number for each unit such that the difference of two tells how they lie to each other."""
        row, col = np.divmod(np.arange(self.n_units, dtype=np.int32), self.shape[1])
        return row * (4 * self.shape[1] + 1) + 2 * col + self.staggered * (row % 2)

    @cached_property
    def _touching(self) -> np.ndarray:
        """For each difference of `_lattice_keys`, whether it is that of neighbours, or 0."""
        keys = self._lattice_keys
        unit, side = np.nonzero(self.neighbors >= 0)
        touching = np.zeros(2 * keys.max() + 1, bool)
        touching[0] = touching[keys[unit] - keys[self.neighbors[unit, side]]] = True
        return touching

    @cached_property
    def periods(self) -> np.ndarray:
        """The (x, y) after which the map repeats itself; 0 along an axis that does not wrap."""
        return np.array([axis.wraps * axis.size * axis.pitch for axis in self.axes[::-1]])

    def displacement(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The (x, y) from the points `start` to the points `end`, by the shorter way round. They broadcast."""
        steps = end - start
        for axis in np.flatnonzero(self.periods):
            steps[..., axis] -= self.periods[axis] * np.round(steps[..., axis] / self.periods[axis])
        return steps

    def squared_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The squared distance from each of the points `first` to each of `second`, by the shorter way round."""
        squares = np.zeros((len(first), len(second)))
        for axis, period in enumerate(self.periods):
            steps = np.subtract.outer(first[:, axis], second[:, axis])
            if period:
                steps -= period * np.round(steps / period)
            squares += np.square(steps, out=steps)
        return squares

    @cached_property
    def separations(self) -> tuple[np.ndarray, np.ndarray]:
        """How far it is from a unit in an even row to one k rows or columns on, for k from 1 - size to size - 1.

        Returns the distances down, and those across to an even and to an odd row, each by the shorter way round.
        """

        def lengths(axis: Axis, stagger: float) -> np.ndarray:
            steps = np.abs(np.arange(1 - axis.size, axis.size) + stagger)
            return (np.minimum(steps, axis.size - steps) if axis.wraps else steps) * axis.pitch

        rows, cols = self.axes
        return lengths(rows, 0), np.stack([lengths(cols, 0), lengths(cols, self.staggered / 2)])

    @cached_property
    def cell_sides(self) -> np.ndarray:
        """The two ends of each side of a cell, from its centre, shape (6, 2, 2) or (4, 2, 2).

        Side i faces ``neighbors[:, i]``. A square only touches its diagonal neighbours, which come last there.
        """
        facing, length = (self.directions, 3**-0.5) if self.topology == "hexagonal" else (self.directions[:4], 1.0)
        along = facing[:, ::-1] * [-length, length]
        return np.stack([facing - along, facing + along], 1) / 2

    @cached_property
    def cell_corners(self) -> np.ndarray:
        """The corners of a cell, from its centre, in their order around it, shape (6, 2) or (4, 2)."""
        corners = self.cell_sides[:, 0]
        return corners[np.argsort(np.arctan2(corners[:, 1], corners[:, 0]))]

    def coarse(self, pitch: float) -> "Grid":
        """A rectangular grid with the same extent, whose units lie about `pitch` apart."""
        sizes, pitches = [], []
        for axis in self.axes:
            intervals = axis.size - (not axis.wraps)
            fewer = min(intervals, max(2 + axis.wraps, math.ceil(intervals * axis.pitch / pitch)))
            sizes.append(fewer + (not axis.wraps))
            pitches.append(axis.pitch * intervals / fewer if fewer else axis.pitch)
        return Grid((sizes[0], sizes[1]), "rectangular", self.wrap, (pitches[0], pitches[1]))

    def coordinates_on(self, other: "Grid") -> tuple[np.ndarray, np.ndarray]:
        """Where this grid lies on another with the same extent, in that one's rows and columns.

        Returns the coordinate of each row, and those of the columns in even and in odd rows, shape (2, n_cols).
        """
        rows, cols = self.axes
        shifts = np.array([[-0.25], [0.25]]) if self.staggered else np.zeros((2, 1))
        down, across = rows.pitch / other.axes[0].pitch, cols.pitch / other.axes[1].pitch
        return np.arange(rows.size) * down, (np.arange(cols.size) + shifts) * across


class FittedMap(Protocol):
    """What plots, measures and file writers read of a fitted map. The estimators, which they may not import, fit it."""

    codebook_: np.ndarray
    grid_: Grid

    def __getattr__(self, name: str) -> Any: ...  # its parameters and queries


def default_shape(n_units: float, proportion: float, topology: str, wrap: str | None) -> tuple[int, int]:
    """A shape of about `n_units` units that is `proportion` times as wide as it is high."""
    pitch = Grid((1, 1), topology).axes[0].pitch
    n_rows = max(1, round(math.sqrt(n_units / (proportion * pitch))))
    if topology == "hexagonal" and wrap == "torus" and n_rows > 1:
        n_rows += n_rows % 2
    return n_rows, max(1, round(n_units / n_rows))
