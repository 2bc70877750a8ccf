"""The demand points of a k-median problem, prepared for many evaluations of different sites."""

import math
from functools import cached_property

import numpy as np

from somatlas._core.data.sampling import systematic_sample
from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.geometry import Geometry, differ
from somatlas.methods.buddy.k_median import Assignment, PointBlocks


class Demand:
    """The distinct `points`, (n_points, n_axes), with positive `weights` that sum to 1, in an order of their own.

    Duplicates are merged, so no result depends on the order of the user's rows.
    """

    def __init__(
        self, geometry: Geometry, points: np.ndarray, weights: np.ndarray | None, n_sites: int, n_threads: int
    ) -> None:
        self.geometry = geometry
        self.n_sites = n_sites
        self.n_threads = n_threads
        weights = np.ones(len(points)) if weights is None else weights / weights.max()
        (kept,) = np.nonzero(weights)
        kept = kept[_sort_points(points[kept], weights[kept])]
        points = points[kept]
        (firsts,) = np.nonzero(np.r_[True, differ(points[1:], points[:-1])])
        points, weights = points[firsts], np.add.reduceat(weights[kept], firsts)

        # The kernels prune whole blocks. A block is the Voronoi cell of a point that is drawn at random.
        n_blocks = min(max(256, 2 * n_sites), -(-len(points) // 16))
        centres = points[np.random.default_rng(0).choice(len(points), n_blocks, replace=False)]
        cells, chords = (column[:, 0] for column in Geometry(False).find_nearest(points, centres, 1, n_threads))
        order, bounds = group_by_label(cells, n_blocks)
        radii = np.zeros(n_blocks)
        np.maximum.at(radii, cells, chords)
        self.points, self.weights = points[order], weights[order] / weights.sum()
        self.blocks = PointBlocks(geometry.spherical, self.points, self.weights, bounds, centres, radii)

    @cached_property
    def coreset(self) -> "Demand":
        """A weighted sample that is enough to tell good sites from bad, or the demand itself if that is small."""
        count = max(20_000, 100 * self.n_sites)
        return self if len(self.points) <= 2 * count else self.sample(count)

    def sample(self, count: int) -> "Demand":
        """Return a systematic sample of at most `count` points, with inverse-probability weights."""
        # The points are in blocks, so each block gets its share. The root keeps some light points, which may be far.
        chances = self.weights + np.sqrt(self.weights) / np.sqrt(self.weights).sum()
        picks = systematic_sample(chances, count)
        return Demand(self.geometry, self.points[picks], (self.weights / chances)[picks], self.n_sites, self.n_threads)

    def allocate(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return each point's nearest site and the distance to it, both (n_points,), and the cost."""
        nearest, distances = self.geometry.find_nearest(self.points, sites, 1, self.n_threads)
        return nearest[:, 0], distances[:, 0], float((self.weights * distances[:, 0]).sum())

    def compute_cost(self, sites: np.ndarray) -> float:
        """Return the k-median objective: the weighted mean distance from the points to their nearest sites."""
        return self.allocate(sites)[2]

    def build_assignment(self, sites: np.ndarray) -> Assignment:
        """Return the state in which the kernels move a copy of `sites`."""
        ceiling = 4.0 if self.geometry.spherical else 4 * math.sqrt(sites.shape[1])
        nearest, distances = self.geometry.find_nearest(self.points, sites, min(2, len(sites)), self.n_threads)
        if len(sites) == 1:
            nearest, distances = nearest.repeat(2, 1), np.c_[distances, np.full(len(nearest), ceiling)]
        per_site, per_block = np.zeros((4, len(sites))), np.empty((2, len(self.blocks.radii)))
        affected = np.empty(len(self.blocks.radii), bool)
        state = Assignment(sites.copy(), nearest, distances, ceiling, affected, *per_site, *per_block)
        k_median.fill_totals(self.blocks, state)
        return state


def group_by_label(labels: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `order` and `bounds`, such that ``order[bounds[i] : bounds[i + 1]]`` are the indices with the label i."""
    order = np.argsort(labels.astype(np.min_scalar_type(n_labels)), kind="stable")  # a radix sort, for short integers
    return order, np.r_[0, np.bincount(labels, minlength=n_labels).cumsum()]


def _sort_points(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the lexicographic order by position and weight. Only ties in the first axis need the slow `lexsort`."""
    order = np.argsort(points[:, 0])
    same = np.diff(points[order, 0]) == 0
    is_tied = np.r_[same, False] | np.r_[False, same]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort([weights[tied], *points[tied].T[::-1]])]
    return order
