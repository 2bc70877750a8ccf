"""Hierarchies of random halves of some points, and how well they agree at each number of clusters."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.threads import map_in_threads
from somatlas.estimators.clustering.consensus.agreement import adjusted_rand, draw_halves, measure_entropy
from somatlas.estimators.clustering.consensus.graph import (
    Dendrogram,
    cut_dendrogram,
    link_points,
    merge_by_paris,
)
from somatlas.estimators.clustering.consensus.neighbors import Neighbors

COUNTS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 32, 42, 55, 72, 95, 125, 170, 240, 340, 500])
_N_TOP_CUTS = 24
# This over the number of points is added to a cut's affinity, as chance alone can take its last link or two away.
CHANCE_LINKS = 8
# A cut that sets fewer nodes apart is one of outliers, and does not count. Nor, among the top cuts, a smaller share.
_LEAST_NODES, _LEAST_SHARE = 3, 0.01


class Votes(NamedTuple):
    """The levels are the first few of `COUNTS`: as many as the points allow."""

    labels: np.ndarray  # (n_votes, n_levels, n_points)
    counts: np.ndarray  # (n_levels,): the clusters, which are more than the level asks for if no link joins them
    entropies: np.ndarray  # (n_levels,): the entropy of the clusters' sizes
    agreement: np.ndarray  # (n_levels,): the mean adjusted Rand index between two votes


def collect_votes(neighbors: Neighbors, n_votes: int, rng: np.random.Generator, n_threads: int) -> Votes:
    """Cluster `n_votes` halves of the points. Each point that a half lacks goes with its nearest neighbour in it."""
    n_points = len(neighbors.indices)
    counts = COUNTS[: max(1, COUNTS.searchsorted(n_points / 7))]

    def vote(kept: np.ndarray) -> list[np.ndarray]:
        graph, nodes = link_points(neighbors, kept)
        dendrogram, n_nodes = merge_by_paris(graph), len(graph.degrees)
        ends = np.r_[_find_cuts(dendrogram, n_nodes, _LEAST_NODES / n_nodes), 0].take(counts - 2, mode="clip")
        return [cut_dendrogram(dendrogram.merges[:end], n_nodes)[nodes] for end in ends]

    labels = np.array(map_in_threads(vote, draw_halves(n_points, n_votes, rng), n_threads, cost=3e4 * n_points))
    found = [np.count_nonzero(np.bincount(level) >= 2 * _LEAST_NODES) for level in labels[0]]
    return Votes(labels, np.maximum(counts, found), *compare_votes(labels, n_threads))


def compare_votes(labels: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's entropy and agreement, from the votes' `labels`, shape (n_votes, n_levels, n_points)."""
    levels = labels.swapaxes(0, 1)
    entropies = [np.mean([*map(measure_entropy, level[:2])]) for level in levels]

    def compare(level: np.ndarray) -> float:
        return float(np.mean([adjusted_rand(*pair) for pair in combinations(level, 2)]))

    return np.array(entropies), np.array(map_in_threads(compare, list(levels), n_threads, cost=500 * labels.shape[2]))


def measure_cuts(neighbors: Neighbors, n_votes: int, rng: np.random.Generator, n_threads: int) -> np.ndarray:
    """Return the mean log affinities at which halves of the points fall into 2, 3, ... parts; NaN if they do not."""
    n_points = len(neighbors.indices)

    def measure(kept: np.ndarray) -> np.ndarray:
        graph = link_points(neighbors, kept)[0]
        dendrogram, n_nodes = merge_by_paris(graph), len(graph.degrees)
        cuts = _find_cuts(dendrogram, n_nodes, min(max(_LEAST_SHARE, (_LEAST_NODES + 1) / n_nodes), 0.2))
        affinities = np.r_[np.append(dendrogram.affinities, 0)[cuts[:_N_TOP_CUTS]], np.full(_N_TOP_CUTS, np.nan)]
        return np.log(affinities[:_N_TOP_CUTS] + CHANCE_LINKS / n_points)

    return np.mean(map_in_threads(measure, draw_halves(n_points, n_votes, rng), n_threads, cost=3e4 * n_points), axis=0)


def _find_cuts(dendrogram: Dendrogram, n_nodes: int, least_share: float) -> np.ndarray:
    """Return the positions of the merges whose groups both have this share, weakest first.

    The cuts between components come first, at the position after the last merge.
    """
    components = np.bincount(cut_dendrogram(dendrogram.merges, n_nodes)) / n_nodes
    n_unlinked = max(int(np.count_nonzero(components >= least_share)) - 1, 0)
    (linked,) = np.nonzero(dendrogram.lesser_shares >= least_share)
    return np.r_[np.full(n_unlinked, len(dendrogram.merges)), linked[::-1]]
