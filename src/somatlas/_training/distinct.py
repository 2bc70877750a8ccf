"""What Ward's rule gets wrong by itself: it gives clusters to outliers and tails, and none to a small, distinct group.

Its cost is weight times squared distance, so one far row outbids a hundred near ones, and halving any large cloud
outbids both. Far rows therefore lose weight here, and small groups are judged by the emptiness around them.
"""

from typing import NamedTuple

import numpy as np

from somatlas._training.patches import Patches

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


class Rows(NamedTuple):
    """The rows of each patch in brief, on the scale of the patches' points."""

    counts: np.ndarray
    shares: np.ndarray  # of the weight, far rows in full
    # The variance of their distances to their winners. It is about their variance along one direction, the widest,
    # whereas the distances themselves grow with the number of features.
    variances: np.ndarray
    scatter: float  # the mean distance of all rows to their winners


def trust(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's factor on its weight: 1, but for a far row so little that it costs no more for being farther."""
    (judged,) = np.nonzero(weights)
    judged = judged[:: -(-len(judged) // _QUANTILE_ROWS)]
    far = 2 * np.quantile(distances[judged], _USUAL_SHARE, weights=weights[judged], method="inverted_cdf")
    if far == 0:
        return np.ones(len(distances))
    return np.square(np.maximum(far / np.maximum(distances, far), 1e-40))


def rows_in_brief(
    patches: Patches,
    points: np.ndarray,
    units: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    trusted: np.ndarray,
    scatter: float,
) -> Rows:
    """Sum up rows, given their winning `units`, whose `points` made the patches, and their `distances` to them."""
    patch, mean = patches.of_unit[units], np.average(distances, weights=trusted)
    distances = distances / mean * scatter if mean > 0 else distances
    offsets = points - patches.points[patches.of_unit]
    distances = np.sqrt(np.square(distances) + np.einsum("ij,ij->i", offsets, offsets)[units])
    deviations = distances - (np.bincount(patch, trusted * distances) / patches.weights)[patch]
    variances = np.bincount(patch, trusted * np.square(deviations)) / patches.weights
    return Rows(np.bincount(patch, weights > 0), np.bincount(patch, weights) / weights.sum(), variances, scatter)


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


def strays(merges: np.ndarray, rows: Rows, count: int) -> np.ndarray:
    """Which patches belong to a mere handful of rows that one of the last `count` merges joins to the rest."""
    order, bounds = late_groups(merges, len(rows.counts), count)
    runs = np.r_[bounds[:, :2], bounds[:, 1:]]
    few = (_sums(rows.counts[order], runs) < _STRAY_ROWS) & (_sums(rows.shares[order], runs) < _STRAY_SHARE)
    found = np.zeros(len(order), bool)
    for start, stop in runs[few]:
        found[order[start:stop]] = True
    return found


def distinct_groups(merges: np.ndarray, patches: Patches, rows: Rows) -> np.ndarray:
    """For each patch the number, from 1, of the small and well-separated group that it belongs to, or 0."""
    order, bounds = late_groups(merges, len(rows.counts), _JUDGED_MERGES)
    runs = np.r_[bounds[:, :2], bounds[:, 1:]]
    shares = _sums(rows.shares[order], runs)
    small = (_sums(rows.counts[order], runs) >= _GROUP_ROWS) & (shares >= _LEAST_SHARE) & (shares <= _MOST_SHARE)
    groups = np.zeros(len(order), np.intp)
    if not small.any():
        return groups
    # Nothing is finer than the map resolves: few rows in many features leave gaps between all patches.
    first, second = (ends[:: 1 + len(ends) // 512] for ends in patches.graph.nonzero())
    spacing = np.median(np.linalg.norm(patches.points[first] - patches.points[second], axis=1))
    least_variance = max(spacing / 2, rows.scatter / 5, 1e-150) ** 2
    # Smallest first, so that two groups which lie apart together are still two.
    for start, stop in runs[small][np.argsort(shares[small], kind="stable")]:
        members = order[start:stop]
        share, inner = rows.shares[members].sum(), groups[members].max()
        added = members[groups[members] != inner]
        if groups[added].any() or rows.shares[added].sum() > _INTRUSION * share:  # a group may gain only its fringe
            continue
        # A few rows clump by chance, and the far end of a tail is cut into few and coarse units: they must show more.
        moat = _MOAT * (1 + _STRAY_ROWS / rows.counts[members].sum() + 0.4 * _LEAST_SHARE / share)
        if _separation(members, patches, rows, least_variance) > moat:
            groups[members] = inner or groups.max() + 1
    return groups


def _separation(members: np.ndarray, patches: Patches, rows: Rows, least_variance: float) -> float:
    """How many standard deviations, its own or its surroundings', lie between a group's centre and other rows."""
    weights = patches.weights[members] / patches.weights[members].sum()
    offsets = patches.points - weights @ patches.points[members]
    lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    lengths[members] = np.inf
    near = np.argsort(lengths, kind="stable")[: len(lengths) - len(members)]
    near = near[: 1 + np.searchsorted(rows.shares[near].cumsum(), _SURROUNDINGS)]
    lengths, shares = np.maximum(lengths[near], 1e-300), rows.shares[near]

    along = offsets[members] @ (offsets[near] / lengths[:, None]).T
    own = weights @ np.square(along) + weights @ rows.variances[members]
    tolerated = min(_INTRUSION * rows.shares[members].sum(), _MOST_INTRUSION)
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
