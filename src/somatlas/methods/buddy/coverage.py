"""What moving the units has done for the points that they serve."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from somatlas.methods.buddy.space import Space


class Coverage(NamedTuple):
    """How some units serve the points."""

    units: np.ndarray  # each point's nearest, or -1 if it has only gaps
    distances: np.ndarray
    loads: np.ndarray  # each unit's weight of points
    unit_means: np.ndarray  # their weighted mean distance; NaN for a dead unit
    mean: float
    longest: float

    @classmethod
    def of(
        cls, space: Space, points: np.ndarray, weights: np.ndarray | None, coordinates: np.ndarray, n_threads: int
    ) -> "Coverage":
        """Of units at `coordinates`, for `points` that are places already."""
        units, lengths = (found[:, 0] for found in space.nearest(points, space.places(coordinates), 1, n_threads))
        counted = (units >= 0) if weights is None else (units >= 0) & (weights > 0)
        own, amounts = units[counted], np.ones(counted.sum()) if weights is None else weights[counted]
        shares = amounts / amounts.max()
        loads, masses, costs = (
            np.bincount(own, w, len(coordinates)) for w in (amounts, shares, shares * lengths[counted])
        )
        means = np.divide(costs, masses, out=np.full(len(masses), np.nan), where=masses > 0) * space.unit
        mean, longest = costs.sum() / masses.sum() * space.unit, lengths[counted].max() * space.unit
        return cls(units, lengths * space.unit, loads, means, float(mean), float(longest))


def relocation(space: Space, starts: np.ndarray, ends: np.ndarray, before: Coverage, after: Coverage) -> Bunch:
    """The report on units that went from the coordinates `starts` to `ends`. `BuddySOM` lists its fields."""
    moved = space.between(space.places(starts), space.places(ends)) * space.unit
    return Bunch(
        start=starts,
        end=ends,
        displacement=space.displacements(starts, ends),
        moved=moved,
        load_before=before.loads,
        load_after=after.loads,
        distance_before=before.unit_means,
        distance_after=after.unit_means,
        dead=after.loads == 0,
        mean_before=before.mean,
        mean_after=after.mean,
        max_before=before.longest,
        max_after=after.longest,
        travel=float(moved.sum()),
    )
