"""What Ward's rule gets wrong by itself: it gives clusters to outliers and tails, and none to a small, distinct group.

Its cost is weight times squared distance, so one far row outbids a hundred near ones, and halving any large cloud
outbids both. Far rows therefore lose weight here, and small groups are judged by the emptiness around them.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.csgraph import dijkstra

from somatlas.estimators.clustering.patches import Patches, patches_of
from somatlas.estimators.clustering.ward import ward_merges
from somatlas.grid import Grid

_USUAL_SHARE = 0.95  # a row is far at twice the distance from its winner that this share of the rows keep within
_QUANTILE_ROWS = 2**14
# Rows that are fewer than this, in number and as a share of the weight, are outliers wherever they lie.
_STRAY_ROWS, _STRAY_SHARE = 5, 0.02
# A distinct group has at least this many rows and a share of the weight in this range. Larger ones Ward's rule sees.
_GROUP_ROWS, _LEAST_SHARE, _MOST_SHARE = 10, 0.0005, 0.05
# Within this many standard deviations of it, other rows weigh less than these shares of the group and of all rows.
_MOAT, _INTRUSION, _MOST_INTRUSION = 3.4, 0.2, 0.001
# The shares of the weight, nearest first, that may intrude on a group, and whose spread it is compared with.
_SURROUNDINGS, _BESIDE = 0.1, 0.03
_JUDGED_MERGES = 256


class PatchRows(NamedTuple):
    """The rows of each patch in brief, on the scale of the patches' points."""

    counts: np.ndarray
    shares: np.ndarray  # of the weight, far rows in full
    # The variance of their distances to their winners. It is about their variance along one direction, the widest,
    # whereas the distances themselves grow with the number of features.
    variances: np.ndarray
    scatter: float  # the mean distance of all rows to their winners


def trust(units: np.ndarray, distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's factor on its weight: 1, but for a far row so little that it costs no more for being farther."""
    (judged,) = np.nonzero(weights)
    judged = judged[:: -(-len(judged) // _QUANTILE_ROWS)]
    far = 2 * np.quantile(distances[judged], _USUAL_SHARE, weights=weights[judged], method="inverted_cdf")
    if far == 0:
        return np.ones(len(distances))
    # A unit is judged by its usual row. Those much farther or much nearer are not of that kind, and lose more.
    slots, excess = units + 1, np.maximum(2 * distances / far, 1)
    totals = np.bincount(slots, weights)
    usual = np.exp(np.bincount(slots, weights * np.log(excess)) / np.where(totals > 0, totals, 1))[slots]
    likeness = np.minimum(2 * np.minimum(usual / excess, excess / usual), 1)
    return np.square(np.maximum(np.minimum(2 / usual, 1) * likeness, 1e-40))


def rows_in_brief(
    patches: Patches,
    points: np.ndarray,
    units: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    trusted: np.ndarray,
    scatter: float,
) -> PatchRows:
    """Sum up rows, given their winning `units`, whose `points` made the patches, and their `distances` to them."""
    patch, mean = patches.of_unit[units], np.average(distances, weights=trusted)
    distances = distances / mean * scatter if mean > 0 else distances
    offsets = points - patches.points[patches.of_unit]
    distances = np.sqrt(np.square(distances) + np.einsum("ij,ij->i", offsets, offsets)[units])
    deviations = distances - (np.bincount(patch, trusted * distances) / patches.weights)[patch]
    # From absolute deviations, as for a normal distribution: a few outliers among a group's rows then matter little.
    variances = np.pi / 2 * np.square(np.bincount(patch, trusted * np.abs(deviations)) / patches.weights)
    return PatchRows(np.bincount(patch, weights > 0), np.bincount(patch, weights) / weights.sum(), variances, scatter)


def late_groups(merges: np.ndarray, n_nodes: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The groups that the last `count` merges join, latest first.

    Returns an order of the nodes in which every group is a run, and for each merge the start of the first group's
    run, the start of the second's, and the end of that.
    """
    members, sizes = [[node] for node in range(n_nodes)], []
    for first, second in merges.tolist():
        sizes.append((0, len(members[first]), len(members[first]) + len(members[second])))
        members[first] += members[second]
        members[second] = []
    order = np.array([node for group in members for node in group])
    bounds = np.argsort(order)[merges[:, :1]] + np.array(sizes, np.intp).reshape(-1, 3)
    return order, bounds[::-1][:count]


def strays(merges: np.ndarray, rows: PatchRows, count: int) -> np.ndarray:
    """Which patches belong to a mere handful of rows that one of the last `count` merges joins to the rest."""
    order, bounds = late_groups(merges, len(rows.counts), count)
    runs = np.r_[bounds[:, :2], bounds[:, 1:]]
    few = (_sums(rows.counts[order], runs) < _STRAY_ROWS) & (_sums(rows.shares[order], runs) < _STRAY_SHARE)
    found = np.zeros(len(order), bool)
    for start, stop in runs[few]:
        found[order[start:stop]] = True
    return found


def distinct_groups(merges: np.ndarray, patches: Patches, rows: PatchRows) -> np.ndarray:
    """For each patch the number, from 1, of the small and well-separated group that it belongs to, or 0."""
    order, bounds = late_groups(merges, len(rows.counts), _JUDGED_MERGES)
    runs = np.r_[bounds[:, :2], bounds[:, 1:]]
    counts, shares = _sums(rows.counts[order], runs), _sums(rows.shares[order], runs)
    (small,) = np.nonzero((counts >= _GROUP_ROWS) & (shares >= _LEAST_SHARE) & (shares <= _MOST_SHARE))
    groups = np.zeros(len(order), np.intp)
    if not len(small):
        return groups
    small = small[np.argsort(shares[small], kind="stable")]  # so that two groups which lie apart together are two
    candidates, shares = [order[start:stop] for start, stop in runs[small]], shares[small]
    # A few rows clump by chance, and the far end of a tail is cut into few and coarse units: they must show more.
    moats = _MOAT * (1 + _STRAY_ROWS / counts[small] + 0.4 * _LEAST_SHARE / shares)
    tolerated = np.minimum(_INTRUSION * shares, _MOST_INTRUSION)
    # Nothing is finer than the map resolves: few rows in many features leave gaps between all patches.
    first, second = (ends[:: 1 + len(ends) // 512] for ends in patches.graph.nonzero())
    spacing = np.median(np.linalg.norm(patches.points[first] - patches.points[second], axis=1))
    least_variance = max(spacing / 2, rows.scatter / 5, 1e-150) ** 2

    for i in np.flatnonzero(_least_intrusions(candidates, moats, patches, rows, least_variance) <= tolerated):
        members = candidates[i]
        inner = groups[members].max()
        added = members[groups[members] != inner]
        # A group gains its fringe, and parts that only the map's coarseness had set apart from it.
        fringe = not groups[added].any() and rows.shares[added].sum() <= _INTRUSION * shares[i]
        if not fringe and judge_split(members[groups[members] == inner], added, patches, rows)[1]:
            continue
        if _separation(members, patches, rows, least_variance, tolerated[i]) > moats[i]:
            groups[members] = inner or groups.max() + 1
    return np.unique(np.append(groups, 0), return_inverse=True)[1][:-1]


def label_distinct_groups(
    points: np.ndarray, units: np.ndarray, weights: np.ndarray, counts: np.ndarray, grid: Grid
) -> np.ndarray:
    """Return `distinct_groups` for each unit, from `points` that have these `units` and stand for `counts` of rows."""

    def average_by_unit(weights: np.ndarray) -> np.ndarray:
        members = csc_array(
            (weights.astype(points.dtype), units, np.arange(len(units) + 1)), (grid.n_units, len(units))
        )
        return (members @ points) / np.maximum(members.sum(1), 1e-37)[:, None]

    offsets = points - average_by_unit(weights)[units]
    distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets), dtype=np.float64)
    trusted = weights * trust(units, distances, weights)
    # An empty unit takes the mean of the nearest that has rows, and so joins that one's patch.
    unit_weights = np.bincount(units, trusted, grid.n_units)
    *_, nearest = dijkstra(
        grid.adjacency, indices=np.flatnonzero(unit_weights), min_only=True, return_predecessors=True
    )
    means = average_by_unit(trusted).astype(np.float64)[nearest]
    patches = patches_of(means, unit_weights, grid.adjacency)
    rows = rows_in_brief(patches, means, units, distances, weights, trusted, np.average(distances, weights=trusted))
    rows = rows._replace(counts=np.bincount(patches.of_unit[units], counts))
    merges = ward_merges(patches.points, patches.weights, patches.graph)
    return distinct_groups(merges, patches, rows)[patches.of_unit]


def judge_split(first: np.ndarray, second: np.ndarray, patches: Patches, rows: PatchRows) -> tuple[float, bool]:
    """Ward's cost of joining two groups, and whether rows thin out between their centres, unlike within one cloud."""
    masses = [patches.weights[group].sum() for group in (first, second)]
    start, end = (
        patches.weights[g] / mass @ patches.points[g] for g, mass in zip((first, second), masses, strict=True)
    )
    both, square = np.r_[first, second], max(np.square(end - start).sum(), 1e-150)
    places = (patches.points[both] - start) @ (end - start) / square
    widths = 0.15**2 + 2 * rows.variances[both] / square
    bells = np.exp(-np.square(np.linspace(0, 1, 11)[:, None] - places) / (2 * widths)) / np.sqrt(widths)
    density = bells @ rows.shares[both]
    return square * masses[0] * (masses[1] / sum(masses)), bool(density.min() < 0.6 * min(density[0], density[-1]))


def _least_intrusions(
    candidates: list[np.ndarray], moats: np.ndarray, patches: Patches, rows: PatchRows, least_variance: float
) -> np.ndarray:
    """For all candidates at once, the share of other rows within the narrowest moat that `_separation` could allow."""
    members, starts = np.concatenate(candidates), np.cumsum([0, *map(len, candidates)])
    means = csr_array((patches.weights[members], members, starts), shape=(len(candidates), len(patches.weights)))
    means.data /= np.repeat(means.sum(1), np.diff(starts))
    points = patches.points - np.average(patches.points, 0, patches.weights)
    radii = np.square(moats) * np.maximum(means @ rows.variances, least_variance)
    centres = means @ points
    inside = np.square(points).sum(1) - 2 * centres @ points.T < (radii - np.square(centres).sum(1))[:, None]
    inside[means.nonzero()] = False
    return inside @ rows.shares


def _separation(
    members: np.ndarray, patches: Patches, rows: PatchRows, least_variance: float, tolerated: float
) -> float:
    """How far a group's centre lies from all but a `tolerated` share of other rows.

    The measure is the group's standard deviation towards them, or that of the rows beside it if it is larger.
    """
    weights = patches.weights[members] / patches.weights[members].sum()
    offsets = patches.points - weights @ patches.points[members]
    lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    lengths[members] = np.inf
    near = np.argsort(lengths, kind="stable")[: len(lengths) - len(members)]
    near = near[: 1 + np.searchsorted(rows.shares[near].cumsum(), _SURROUNDINGS)]
    lengths, shares = np.maximum(lengths[near], 1e-300), rows.shares[near]

    along = offsets[members] @ (offsets[near] / lengths[:, None]).T
    own = weights @ np.square(along) + weights @ rows.variances[members]
    edge = lengths[np.searchsorted(shares.cumsum()[:-1], tolerated)]
    beside = patches.weights[near] * ((lengths <= 2 * edge) & (shares.cumsum() - shares <= _BESIDE))
    beside /= beside.sum()
    around = beside @ np.square(lengths - beside @ lengths) + beside @ rows.variances[near]
    steps = lengths / np.sqrt(np.maximum(own, max(around, least_variance)))
    nearest_first = np.argsort(steps, kind="stable")
    return float(steps[nearest_first[np.searchsorted(shares[nearest_first].cumsum()[:-1], tolerated)]])


def _sums(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    totals = np.r_[0, values.cumsum()]
    return totals[runs[:, 1]] - totals[runs[:, 0]]
