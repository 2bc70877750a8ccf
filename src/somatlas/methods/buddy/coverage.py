"""The report on a relocation: each unit's load and distances, before and after. All are in the user's unit."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from somatlas.methods.buddy.geometry import Geometry
from somatlas.methods.buddy.transport import Flows


class Coverage(NamedTuple):
    """How units at some `coordinates` serve the points."""

    coordinates: np.ndarray  # (n_units, n_features)
    nearest: np.ndarray  # (n_points,): each point's unit, or -1 if all its values are missing
    distances: np.ndarray  # (n_points,)
    loads: np.ndarray  # (n_units,): the weight of each unit's points
    unit_means: np.ndarray  # (n_units,): their weighted mean distance; NaN for a dead unit
    mean_distance: float
    max_distance: float
    # Where capacities or a lack of routes may keep demand from its nearest unit:
    unserved: np.ndarray | None = None  # (n_points,): the weight that no unit takes
    flows: Flows | None = None
    flow_distances: np.ndarray | None = None  # (n_flows,)

    @property
    def total_unserved(self) -> float:
        return 0.0 if self.unserved is None else float(self.unserved.sum())


def measure_coverage(
    geometry: Geometry, points: np.ndarray, weights: np.ndarray | None, coordinates: np.ndarray, n_threads: int
) -> Coverage:
    """Allocate the `points`, which are positions, to units at `coordinates`."""
    units = geometry.to_positions(coordinates)
    nearest, distances = (column[:, 0] for column in geometry.find_nearest(points, units, 1, n_threads))
    weights = np.ones(len(points)) if weights is None else weights
    served = (nearest >= 0) & (weights > 0)
    shares = weights[served] / weights[served].max()  # so that the costs cannot overflow
    loads, masses, costs = (
        np.bincount(nearest[served], amounts, len(units))
        for amounts in (weights[served], shares, shares * distances[served])
    )
    unit_means = np.divide(costs, masses, out=np.full(len(units), np.nan), where=masses > 0) * geometry.scale
    distances = distances * geometry.scale
    mean = float(costs.sum() / masses.sum() * geometry.scale)
    return Coverage(coordinates, nearest, distances, loads, unit_means, mean, float(distances[served].max()))


def summarize_flows(coordinates: np.ndarray, weights: np.ndarray, flows: Flows, lengths: np.ndarray) -> Coverage:
    """Report on `flows` of these `lengths`. A split point has the unit that takes most of it, and its mean distance."""
    points, units, amounts = flows
    shares = amounts / weights.max()  # so that the costs cannot overflow

    def average(labels: np.ndarray, count: int) -> np.ndarray:
        masses, costs = np.bincount(labels, shares, count), np.bincount(labels, shares * lengths, count)
        return np.divide(costs, masses, out=np.full(count, np.nan), where=masses > 0)

    order = np.arange(len(points)) if (np.diff(points) > 0).all() else np.lexsort([units, -amounts, points])
    largest = order[np.diff(points[order], prepend=-1) > 0]
    nearest = np.full(len(weights), -1)
    nearest[points[largest]] = units[largest]
    unserved = weights - np.bincount(points, amounts, len(weights))
    unserved[unserved < 1e-9 * weights] = 0
    loads = np.bincount(units, amounts, len(coordinates)).astype(np.float64)
    mean = float(np.average(lengths, weights=shares)) if len(lengths) else 0.0
    return Coverage(
        coordinates=coordinates,
        nearest=nearest,
        distances=average(points, len(weights)),
        loads=loads,
        unit_means=average(units, len(coordinates)),
        mean_distance=mean,
        max_distance=float(lengths.max(initial=0)),
        unserved=unserved,
        flows=Flows(points[order], units[order], amounts[order]),
        flow_distances=lengths[order],
    )


def report_relocation(geometry: Geometry, before: Coverage, after: Coverage) -> Bunch:
    """Return the fields of `BuddySOM.relocation_` that do not depend on how the units were trained."""
    starts, ends = before.coordinates, after.coordinates
    moved = geometry.measure(geometry.to_positions(starts), geometry.to_positions(ends)) * geometry.scale
    displacement = ends - starts
    if geometry.spherical:  # the shorter way round
        displacement[:, 1] -= 360 * np.round(displacement[:, 1] / 360)
    return Bunch(
        start=starts,
        end=ends,
        displacement=displacement,
        moved=moved,
        load_before=before.loads,
        load_after=after.loads,
        distance_before=before.unit_means,
        distance_after=after.unit_means,
        dead=after.loads == 0,
        mean_before=before.mean_distance,
        mean_after=after.mean_distance,
        max_before=before.max_distance,
        max_after=after.max_distance,
        travel=float(moved.sum()),
    )
