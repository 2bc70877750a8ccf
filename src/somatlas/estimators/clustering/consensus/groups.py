"""The groups that votes agree on: one hierarchy that sums up all votes, and its steadiest clusters."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from somatlas.estimators.clustering.consensus.agreement import cross_tabulate, measure_entropy, measure_jaccard
from somatlas.estimators.clustering.consensus.cells import Cells
from somatlas.estimators.clustering.consensus.graph import (
    cut_dendrogram,
    link_points,
    make_complete_graph,
    merge_by_paris,
    refine_borders,
)
from somatlas.estimators.clustering.consensus.neighbors import Neighbors, find_neighbors
from somatlas.estimators.clustering.consensus.reference import weigh_evidence
from somatlas.estimators.clustering.consensus.votes import COUNTS, Votes, collect_votes
from somatlas.estimators.clustering.patches import centres_of

MOST_POINTS, _TESTED_POINTS = 10_000, 2000
_N_VOTES = 8
_N_ATOMS = 400  # the consensus merges these clusters of the whole graph, which are finer than any group
_BALANCE = 1.2
_NO_LINK = 0.003  # an affinity
_GEOMETRIC_SHARE = 0.05  # of the links' weight goes by distance, which orders the groups that no link joins
_LEAST_GROUP, _SLIVER_RATIO = 5, 20  # a group has this many points, and is at most so many times smaller than usual
# Votes agree by chance, and more so in few dimensions, where chance leaves real gaps between the points. These are
# somewhat above what clouds without groups reach: a base, plus a term that is divided by the intrinsic dimension.
_CHANCE_AGREEMENT = 0.33, 0.52  # between two votes, as an adjusted Rand index
_CHANCE_STABILITY = 0.5, 0.6  # of one cluster, as a Jaccard index


class Groups(NamedTuple):
    """A hierarchy of some points, in which the groups are a level."""

    labels: np.ndarray  # (n_points,): each point's group
    leaves: np.ndarray  # (n_points,): each point's leaf, or -1 if the refinement moved it out of that leaf's group
    merges: np.ndarray  # (n_leaves - 1, 2): those within groups come first
    n_unlinked: int  # the large parts that no link joins, and whose merges the graph therefore cannot order
    votes: np.ndarray  # (n_votes, n_levels, n_points)
    whitening: np.ndarray  # (n_dims, n_dims): the graph links the points times this


def find_groups(
    points: np.ndarray,
    categorical: np.ndarray,
    tested: np.ndarray,
    cells: Cells,
    rng: np.random.Generator,
    n_threads: int,
) -> Groups | None:
    """Return the groups among `points`, shape (n_points, n_dims), in a random order, that a map's `cells` can hold.

    There are none if those that the mask `tested` picks are one cloud, or if the votes agree on nothing.
    """
    n_points = len(points)
    some = points[np.flatnonzero(tested)[:_TESTED_POINTS]]
    most = 4 * cells.n_units // 5
    neighbors = find_neighbors(some, n_threads)
    evidence = weigh_evidence(some, neighbors, categorical, rng, n_threads)
    if not evidence.has_groups:
        return None
    if not tested[:_TESTED_POINTS].all():  # the mask depends on the map, and the groups must not
        some = points[:_TESTED_POINTS]
        neighbors = find_neighbors(some, n_threads)
    whitening = _learn_whitening(some, neighbors)
    whitening = _learn_whitening(some, find_neighbors(some @ whitening, n_threads))
    neighbors = find_neighbors(points @ whitening, n_threads)
    votes = collect_votes(neighbors, _N_VOTES, rng, n_threads)
    graph = link_points(neighbors)[0]
    dendrogram = merge_by_paris(graph)

    chance_agreement, chance_stability = np.dot(
        [_CHANCE_AGREEMENT, _CHANCE_STABILITY], [1, 1 / neighbors.estimate_dimension()]
    )
    # The steadiest level is the one that holds the most information on which the votes agree.
    scores = (votes.entropies * (votes.agreement - chance_agreement))[: max(1, COUNTS.searchsorted(most))]
    level = int(scores.argmax())
    n_atoms = max(min(n_points // 4, max(_N_ATOMS, 2 * votes.counts[level])), n_points - len(dendrogram.merges))
    atoms = refine_borders(graph, cut_dendrogram(dendrogram.merges[: n_points - n_atoms], n_points))
    volumes, sources = np.bincount(atoms, graph.degrees), np.repeat(atoms, np.diff(graph.starts))
    plain_links = cross_tabulate(sources, atoms[graph.targets], graph.weights, (n_atoms, n_atoms))
    links = _weigh_links(plain_links, atoms, points, votes)
    merges = _merge_atoms(links, volumes)

    # Halving breaks a thin curve into pieces. So in few points, parts that are all but unlinked count as steady.
    parts = cut_dendrogram(dendrogram.merges[dendrogram.affinities > evidence.weakest_cut / 7], n_points)
    are_telling = n_points <= _TESTED_POINTS and evidence.weakest_cut > 2 * _NO_LINK
    chance_of_parts = (chance_agreement + _CHANCE_AGREEMENT[0]) / 2
    if are_telling and measure_entropy(parts) * (1 - chance_of_parts) > max(scores[level], 0):
        group_of_atom = cross_tabulate(atoms, parts).argmax(1)
    elif scores[level] > 0:
        finest = min(round(1.15 * votes.counts[level]), n_atoms)
        group_of_atom = _select_steady(merges, finest, atoms, votes.labels[:, : level + 3], min(chance_stability, 0.88))
        group_of_atom = _follow_votes(group_of_atom, atoms, votes.labels[:, : level + 2][:, -1])
    else:
        return None
    group_of_atom = _dissolve_slivers(group_of_atom, np.bincount(atoms), links / np.outer(volumes, volumes))
    group_of_atom = refine_borders(make_complete_graph(plain_links, volumes), group_of_atom)
    group_of_atom = cells.merge_inseparable(group_of_atom[atoms], n_threads)[group_of_atom]
    n_groups = int(group_of_atom.max()) + 1
    if n_groups == 1:
        return None

    merges = _merge_atoms(links * np.where(group_of_atom[:, None] == group_of_atom, 1e30, 1), volumes)
    n_leaves = min(max(n_groups, min(3 * n_groups + 4, most // 2)), n_atoms)
    leaf_of_atom = cut_dendrogram(merges[: n_atoms - n_leaves], n_atoms)
    merges = leaf_of_atom[merges[n_atoms - n_leaves :]]
    group_of_leaf = cut_dendrogram(merges[: n_leaves - n_groups], n_leaves)
    leaves = refine_borders(graph, leaf_of_atom[atoms])
    labels = refine_borders(graph, group_of_leaf[leaves])
    islands = np.bincount(cut_dendrogram(dendrogram.merges[dendrogram.affinities > _NO_LINK], n_points)) / n_points
    leaves = np.where(labels == group_of_leaf[leaves], leaves, -1)
    return Groups(labels, leaves, merges, int(np.count_nonzero(islands > 0.02)), votes.labels, whitening)


def _learn_whitening(points: np.ndarray, neighbors: Neighbors) -> np.ndarray:
    """Return the matrix, shape (n_dims, n_dims), that evens out the scatter within small clusters of the `points`.

    As in discriminant analysis, directions that vary much within clusters then count less. The covariance is shrunk,
    the more so the fewer points there are for each dimension.
    """
    n_points, n_dims = points.shape
    graph = link_points(neighbors)[0]
    merges = merge_by_paris(graph).merges[: n_points - max(3, int(n_points**0.5 / 3))]
    labels = refine_borders(graph, cut_dendrogram(merges, n_points))
    residuals = points - centres_of(labels, points, np.ones(n_points), labels.max() + 1)[labels]
    lengths = np.linalg.norm(residuals, axis=1)
    residuals = residuals[lengths <= 3 * np.quantile(lengths, 0.9)]
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    variances = variances.clip(0) / (variances.mean() or 1) + 0.1 + n_dims / n_points
    return (axes / np.sqrt(variances)).astype(np.float32)


def _weigh_links(links: np.ndarray, atoms: np.ndarray, points: np.ndarray, votes: Votes) -> np.ndarray:
    """Return the consensus's weights in place of the graph's `links` between the atoms, shape (n_atoms, n_atoms).

    A link is multiplied by the square of how often the votes put its atoms together at any level, and divided by the
    squared distance between their centres.
    """
    n_atoms, sizes, volumes = len(links), np.bincount(atoms), links.sum(1) + 1e-9
    centres = centres_of(atoms, points, np.ones(len(points)), n_atoms)
    squares = cdist(centres, centres, "sqeuclidean")
    squares = np.minimum(squares / (np.median(squares) or 1), 1e4) + 0.01
    closeness = np.outer(volumes, volumes) / np.square(squares)
    links = links + _GEOMETRIC_SHARE * links.sum() / closeness.sum() * closeness

    together, n_partitions = np.zeros((n_atoms, n_atoms), np.float32), 0
    for number, vote in enumerate(votes.labels):
        levels = vote[number % 2 % len(vote) :: 2]  # every other level of each serves as well as all
        counts = np.hstack([cross_tabulate(atoms, labels) for labels in levels], dtype=np.float32)
        together += counts @ counts.T
        n_partitions += len(levels)
    return links * np.square(together / np.outer(sizes, sizes) / n_partitions + 0.02) / squares


def _merge_atoms(links: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    return merge_by_paris(make_complete_graph(links, volumes), _BALANCE).merges


def _select_steady(merges: np.ndarray, finest: int, atoms: np.ndarray, votes: np.ndarray, chance: float) -> np.ndarray:
    """Return each atom's group: one of the `finest` clusters of the `merges`, or a cluster above those.

    A cluster scores its term of the entropy, times its stability beyond `chance`. As in HDBSCAN, it replaces the
    clusters inside it if it scores more than they do together.
    """
    n_atoms = len(merges) + 1
    finest_of_atom = cut_dendrogram(merges[: n_atoms - finest], n_atoms)
    labels = finest_of_atom[atoms]
    tables = [np.hstack([cross_tabulate(labels, level) for level in vote]) for vote in votes]
    starts = np.cumsum([0, *(table.shape[1] for table in tables[:-1])])
    overlaps, sizes = np.hstack(tables), np.bincount(labels)
    vote_sizes = overlaps.sum(0)

    def score(cluster: int) -> float:
        stability = np.maximum.reduceat(measure_jaccard(overlaps[cluster], sizes[cluster], vote_sizes), starts).mean()
        share = sizes[cluster] / len(atoms)
        return float(-share * np.log(share) * (stability - chance))

    best, branches, groups = [*map(score, range(finest))], np.arange(finest), np.arange(finest)
    for first, second in finest_of_atom[merges[n_atoms - finest : -1]]:
        overlaps[first] += overlaps[second]
        sizes[first] += sizes[second]
        branches[branches == second] = first
        best[first] += best[second]
        if (joint := score(first)) >= best[first]:
            best[first], groups[branches == first] = joint, first
    return groups[finest_of_atom]


def _follow_votes(groups: np.ndarray, atoms: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Reassign atoms by majority: each cluster of the finer `votes` backs the group that has most of its points."""
    ballots = np.eye(groups.max() + 1)[groups] * np.bincount(atoms)[:, None] * len(votes) / 4  # staying has a lead
    for labels in votes:
        majorities = cross_tabulate(labels, groups[atoms]).argmax(1)
        ballots += cross_tabulate(atoms, majorities[labels], shape=ballots.shape)
    return ballots.argmax(1)


def _dissolve_slivers(groups: np.ndarray, sizes: np.ndarray, affinities: np.ndarray) -> np.ndarray:
    """Return the atoms' `groups`, numbered from 0, with each atom of a very small one in that of its closest other."""
    group_sizes = np.bincount(groups, sizes)[groups]
    usual = np.exp(np.average(np.log(group_sizes), weights=sizes))
    kept = group_sizes >= min(max(_LEAST_GROUP, usual / _SLIVER_RATIO), group_sizes.max())
    groups = np.where(kept, groups, groups[kept][affinities[:, kept].argmax(1)])
    return np.unique(groups, return_inverse=True)[1]
