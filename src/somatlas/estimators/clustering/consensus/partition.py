"""The default clusters of a sample: groups where there are any, and segments of what is one large cloud."""

from collections.abc import Callable

import numpy as np

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import map_in_threads
from somatlas.estimators.clustering.consensus.agreement import Resamples, draw_halves, measure_stability
from somatlas.estimators.clustering.consensus.cells import Cells
from somatlas.estimators.clustering.consensus.groups import MOST_POINTS, Groups, find_groups
from somatlas.estimators.clustering.consensus.reference import count_compact_groups
from somatlas.estimators.clustering.consensus.sample import DistinctRows
from somatlas.estimators.clustering.consensus.segments import MOST_SEGMENTS, divide_few_points, find_segments
from somatlas.estimators.clustering.consensus.space import Space
from somatlas.estimators.clustering.patches import centres_of
from somatlas.estimators.clustering.small_clusters import label_distinct_groups
from somatlas.grid import Grid

STRUCTURES = ("groups", "mixed", "continuum")
_TESTED_POINTS = 1000
LEAST_POINTS = 24  # fewer make no graph worth the name
_LARGE_SHARE, _GIANT_RATIO = 0.37, 8
_N_HALVES, _LEAST_STABILITY = 4, 0.7  # for small distinct groups


class SampleClusters:
    """The clusters of a `sample` of `n_rows`, with these best-matching `units`, shape (n_points,), on a map's `grid`.

    Attributes
    ----------
    structure : {"groups", "mixed", "continuum"}
    labels, leaves : ndarrays of shape (n_points,)
        Each point's cluster, and its leaf in the hierarchy of `groups`. Either is -1 where it is not known.
    parents : list of int
        For each cluster, the group that it is, or is a segment of.
    hosts : list of int
        The same, but for a small distinct group the large one that it would be part of.
    groups : Groups or None
    resamples : list of (indices, Resamples)
        For each step that made clusters, the points that it looked at and what it made of halves of them.
    stand_ins : ndarray of shape (n_points,)
        The point whose cell is judged in each one's place. The map is tuned to the points in the graph, so as large a
        share of them as of all rows is replaced by a neighbour from outside it.
    """

    def __init__(
        self,
        sample: DistinctRows,
        n_rows: int,
        space: Space,
        units: np.ndarray,
        grid: Grid,
        rng: np.random.Generator,
        n_threads: int,
    ) -> None:
        self._rng, self._n_threads = rng, n_threads
        self._rng_of_small = np.random.default_rng(1)  # whether it is used depends on the map, and `rng` must not
        self.stand_ins = np.arange(len(units))
        weights = sample.weights * space.influence
        (usable,) = np.nonzero(weights)
        self.labels, self.leaves = np.where(weights > 0, 0, -1), np.full(len(weights), -1)
        self.parents, self.hosts = [0], [0]
        self.groups: Groups | None = None
        self.resamples: list[tuple[np.ndarray, Resamples]] = []
        if len(usable) < LEAST_POINTS:
            labels, are_apart = divide_few_points(space.points[usable], weights[usable], sample.counts[usable], rng)
            self.labels[usable], self.structure = labels, "groups" if are_apart else "continuum"
            self.parents = self.hosts = [0] * (labels.max() + 1)
            return

        blurred, categorical = space.blur_categories(rng)
        if blurred.shape[1]:

            def find_small(rows: np.ndarray) -> np.ndarray:
                """Return the number of each point's small distinct group, or 0, as some of the `rows` show them."""
                counts = sample.counts[rows] * len(usable) / len(rows)
                of_unit = label_distinct_groups(blurred[rows], units[rows], sample.weights[rows], counts, grid)
                return of_unit[units] * (space.influence > 0)

            small = find_small(usable)
            # Weighted sampling without replacement: sort by exponential keys, each divided by its point's weight.
            drawn = usable[np.argsort(rng.exponential(size=len(usable)) / sample.weights[usable])]
            linked, unseen = drawn[:MOST_POINTS], drawn[MOST_POINTS : 2 * MOST_POINTS]
            unseen_share = 1 - sample.counts[linked].sum() / max(sample.counts.sum(), n_rows) if len(unseen) else 0
            if np.count_nonzero(small[linked] == 0) >= LEAST_POINTS:
                cells = Cells(space.points[linked], grid.n_units, unseen_share)
                self.groups = find_groups(blurred[linked], categorical, small[linked] == 0, cells, rng, n_threads)
            if self.groups is not None:
                self.labels[:] = -1
                self.labels[linked], self.leaves[linked] = self.groups.labels, self.groups.leaves
                self.resamples.append((linked, self.groups.votes))
                if len(replaced := linked[: int(unseen_share * len(linked))]):
                    outside = PointIndex(blurred[unseen] @ self.groups.whitening, Metric(), n_threads)
                    self.stand_ins[replaced] = unseen[outside.units(blurred[replaced] @ self.groups.whitening)[:, 0]]
            else:
                rest = linked[(small[linked] == 0) & (space.influence[linked] == 1)][:_TESTED_POINTS]
                if len(rest) >= LEAST_POINTS and (count := count_compact_groups(blurred[rest], categorical, rng)) > 1:
                    members = usable[small[usable] == 0]
                    compact = find_segments(blurred[members], weights[members] / weights.sum(), [count], rng, n_threads)
                    self.labels[members] = compact.labels
                    self.resamples.append((members, compact.resamples))
            self.parents, self.hosts = (list(range(self.labels.max() + 1)) for _ in range(2))
            self._add_small_groups(small, find_small, usable, sample.weights)
            if self.groups is not None and len(linked) < len(usable):  # a draw by weight must not be weighted again
                weights = np.zeros(len(weights))
                weights[linked] = space.influence[linked]

        n_groups = len(np.unique(self.labels[self.labels >= 0]))
        is_divided = self._divide_large_groups(space.points, np.where(self.labels >= 0, weights, 0))
        self.structure = "continuum" if n_groups == 1 else "mixed" if is_divided else "groups"
        if is_divided:
            self.leaves[:] = -1

    def _add_small_groups(
        self, small: np.ndarray, find_small: Callable[[np.ndarray], np.ndarray], usable: np.ndarray, weights: np.ndarray
    ) -> None:
        """Give each of the `small` groups a cluster, unless it is most of one already, or halves do not find it too."""
        hosts = {}
        for number in np.unique(small[small > 0]):
            known = self.labels[(small == number) & (self.labels >= 0)]
            host = int(np.bincount(known, minlength=1).argmax())
            if self.groups is None or 2 * np.count_nonzero(known == host) < np.count_nonzero(self.labels == host):
                hosts[number] = host
        if not hosts:
            return
        halves = [usable[half] for half in draw_halves(len(usable), _N_HALVES, self._rng_of_small)]
        of_halves = [labels[usable] for labels in map_in_threads(find_small, halves, self._n_threads, cost=1e7)]
        self.resamples.append((usable, of_halves))
        stability = measure_stability(small[usable], of_halves, weights[usable], small.max() + 1)
        for number, host in hosts.items():
            if stability[number] >= _LEAST_STABILITY:
                self.labels[small == number], self.leaves[small == number] = len(self.parents), -1
                self.parents.append(len(self.parents))
                self.hosts.append(host)

    def _divide_large_groups(self, points: np.ndarray, weights: np.ndarray) -> bool:
        """Divide each group that is too large to leave whole into segments, and return whether there was one."""
        (known,) = np.nonzero(weights)
        shares, n_clusters = weights / weights.sum(), len(self.parents)
        sizes = np.bincount(self.labels[known], shares[known], n_clusters)
        centres = centres_of(self.labels[known], points[known], shares[known], n_clusters)
        between = sizes @ np.square(centres - sizes @ centres).sum(1)
        for group in np.flatnonzero(sizes > _LARGE_SHARE).tolist():
            members = known[self.labels[known] == group]
            offsets = (points[members] - centres[group]) * np.sqrt(shares[members])[:, None]
            widest = np.linalg.eigvalsh(offsets.T @ offsets)[-1]
            is_giant = sizes[group] > _GIANT_RATIO * np.sort(np.append(sizes, 0))[-2]
            # Variance says nothing of rings and chains, which show in three dimensions or fewer. In more, a group is
            # diffuse if its widest axis holds more of it than a border between groups, or if those explain little.
            is_wide = widest > between / (1 if n_clusters == 2 else 3)
            is_unexplained = sizes[group] > 2 / 3 and between < np.square(offsets).sum() / 6
            is_diffuse = points.shape[1] > 3 and (is_wide or is_unexplained)
            if (is_giant or is_diffuse) and len(members) >= LEAST_POINTS // 2:
                self._divide(group, members, points[members], shares[members])
        return len(self.parents) > n_clusters

    def _divide(self, group: int, members: np.ndarray, points: np.ndarray, shares: np.ndarray) -> None:
        fewest = int(shares.sum() / _LARGE_SHARE) + 1
        most = max(fewest, min(round(MOST_SEGMENTS * shares.sum()), int(len(members) ** 0.5)))
        segments = find_segments(points, shares, range(fewest, most + 1), self._rng, self._n_threads)
        n_added = int(segments.labels.max())
        self.labels[members] = np.append(group, len(self.parents) + np.arange(n_added))[segments.labels]
        self.parents += [group] * n_added
        self.hosts += [self.hosts[group]] * n_added
        self.resamples.append((members, segments.resamples))
