"""The default clusters of documents: communities of the neighbour graph, at the resolution that halves agree on.

Topics are many, shade into each other, and differ in directions that no few principal components hold. So the graph
links neighbours in all dimensions, and no cloud is left whole for lack of a gap.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.simd.threads import map_in_threads
from somatlas.estimators.clustering.consensus.agreement import Resamples, draw_halves
from somatlas.estimators.clustering.consensus.groups import Groups
from somatlas.estimators.clustering.consensus.louvain import find_communities
from somatlas.estimators.clustering.consensus.neighbors import Neighbors, find_neighbors
from somatlas.estimators.clustering.consensus.votes import compare_votes
from somatlas.estimators.clustering.patches import centres_of

_N_NEIGHBORS, _N_VOTES = 40, 4
_POINTS_AT_RESOLUTION_1, _RESOLUTION_FACTORS = 100, 1.6 ** np.arange(-4, 3)
_CHANCE_AGREEMENT, _CLEAR_AGREEMENT = 0.2, 0.75  # between two votes, as an adjusted Rand index
_TOLERANCE = 0.05  # of the resolutions that score within this share of the best, the finest is taken
_LEAST_SUPPORT = 0.05  # for a link that every vote cuts
_LEAST_COHERENCE = 0.15  # of the usual community's
_SHARPENING = 1.4  # the votes weaken the links between clusters, so a lower resolution gives as many

# Returns the TF-IDF rows of the documents with these indices, or None if their vectors are made of those.
WordWeigher: TypeAlias = Callable[[np.ndarray], csr_array | None]


class Communities:
    """The topics of `points` of length 1, shape (n_points, n_dims), which are in a random order.

    `words`, shape (n_points, n_terms), has a say in which neighbours are the nearest. The attributes are those of
    `SampleClusters`.
    """

    groups: Groups | None = None

    def __init__(self, points: np.ndarray, words: csr_array | None, rng: np.random.Generator, n_threads: int) -> None:
        from sklearn.preprocessing import normalize  # slow to import, and a table's map does without

        n_points = len(points)
        k, directions = min(_N_NEIGHBORS, n_points // 3), normalize(points - points.mean(axis=0))
        if words is None:
            neighbors = find_neighbors(directions, n_threads, k).indices
        else:
            neighbors = rerank_by_words(find_neighbors(directions, n_threads, 3 * k // 2), words)[:, :k]
        usual = (n_points / _POINTS_AT_RESOLUTION_1) ** 0.25
        resolutions = usual * _RESOLUTION_FACTORS

        def vote(kept: np.ndarray) -> list[np.ndarray]:
            links, nodes = link_by_rank(neighbors, kept)
            return [find_communities(links, resolution)[nodes] for resolution in resolutions]

        votes = np.array(map_in_threads(vote, draw_halves(n_points, _N_VOTES, rng), n_threads, cost=1e5 * n_points))
        entropies, agreement = compare_votes(votes, n_threads)
        scores = entropies * (agreement - _CHANCE_AGREEMENT)
        # Very fine clusters agree because they are little more than a point's neighbours.
        scores[(resolutions > usual) & (agreement < _CLEAR_AGREEMENT)] = -np.inf
        level = np.flatnonzero(scores >= scores.max() - _TOLERANCE * abs(scores.max()))[-1]

        # As in ensemble clustering for graphs (Poulin and Théberge), a link counts as often as the votes keep it.
        links = link_by_rank(neighbors, np.ones(n_points, bool))[0]
        sources, ballots = links.tocoo().row, votes[:, max(level - 1, 0) : level + 2].reshape(-1, n_points)
        support = sum(labels[sources] == labels[links.indices] for labels in ballots) / len(ballots)
        links.data *= _LEAST_SUPPORT + support
        self.labels = _dissolve_leftovers(find_communities(links, resolutions[level] / _SHARPENING), points)
        self.structure = "groups" if scores.max() > 0 else "continuum"
        self.leaves, self.stand_ins = np.full(n_points, -1), np.arange(n_points)
        self.parents = self.hosts = list(range(self.labels.max() + 1))
        self.resamples: list[tuple[np.ndarray, Resamples]] = [(np.arange(n_points), votes)]


def _dissolve_leftovers(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the `labels` with -1 for a community of strays, which share only their distance from the rest.

    Its coherence, the mean cosine inside it less that with the rest, is far below the usual one and within chance.
    """
    sizes = np.bincount(labels)
    centres = centres_of(labels, points, np.ones(len(labels)), len(sizes))
    own = sizes * np.square(centres).sum(axis=1)  # a point's summed cosines with its community, itself included
    outside = (centres @ (sizes @ centres) - own) / np.maximum(len(labels) - sizes, 1)
    coherence = (own - 1) / np.maximum(sizes - 1, 1) - outside
    usual = np.median(coherence[labels])
    is_kept = coherence >= min(usual, _LEAST_COHERENCE * usual, points.shape[1] ** -0.5)
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1)[labels]


def rerank_by_words(neighbors: Neighbors, words: csr_array) -> np.ndarray:
    """Return each point's neighbours by the sum of two cosines, that of the points and that of their `words`.

    This is hybrid search: an embedding blurs the very terms that tell two like topics apart. Both cosines are scaled to
    the same spread among a point's neighbours.
    """
    of_words = np.column_stack([words.multiply(words[others]).sum(axis=1) for others in neighbors.indices.T])
    scores = sum(
        cosines / (cosines.std(axis=1).mean() or 1) for cosines in (1 - np.square(neighbors.distances) / 2, of_words)
    )
    return np.take_along_axis(neighbors.indices, np.argsort(-scores, axis=1, kind="stable"), axis=1)


def link_by_rank(neighbors: np.ndarray, kept: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Return the graph of the `kept` points, and each point's node: its own, or its nearest kept neighbour's.

    A link weighs 1 over the rank among the `neighbors`, shape (n_points, k). Unlike distances, ranks mean the same for
    any embedding model.
    """
    nodes, is_listed = np.cumsum(kept) - 1, kept[neighbors]
    listed = is_listed[kept]
    ranks, n_nodes = listed.cumsum(axis=1)[listed], len(listed)
    starts = np.append(0, listed.sum(axis=1).cumsum())
    links = csr_array((1 / ranks.astype(np.float32), nodes[neighbors[kept][listed]], starts), shape=(n_nodes, n_nodes))
    nearest = neighbors[np.arange(len(kept)), is_listed.argmax(axis=1)]
    links = (links + links.T).tocsr()
    factors = np.maximum(links.sum(axis=1), 1) ** -0.5  # a hub, which is many points' neighbour, binds them less
    links.data *= factors[links.indices] * factors.repeat(np.diff(links.indptr))
    return links, np.where(kept, nodes, nodes[nearest])
