"""The default clustering's compiled loops, against plain references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from somatlas.estimators.clustering.consensus.agreement import adjusted_rand, measure_stability
from somatlas.estimators.clustering.consensus.graph import cut_dendrogram, link_points, merge_by_paris, refine_borders
from somatlas.estimators.clustering.consensus.neighbors import find_neighbors
from somatlas.estimators.clustering.consensus.segments import FewMeans


def to_matrix(graph):
    return csr_array((graph.weights, graph.targets, graph.starts), shape=(len(graph.degrees),) * 2).toarray()


@pytest.mark.parametrize("shape", [(2, 1), (31, 3), (64, 64), (333, 7)])
def test_the_neighbours_are_the_nearest(rng, shape):
    points = rng.normal(size=shape).astype(np.float32)
    distances = cdist(points, points) + np.diag(np.full(len(points), np.inf))
    found = find_neighbors(points, 2)
    assert_array_equal(found.indices, distances.argsort(1)[:, : min(30, len(points) - 1)])
    assert_allclose(found.distances, np.take_along_axis(distances, found.indices, 1), rtol=1e-5)


def test_a_resamples_graph_links_each_kept_point_to_its_kept_neighbours(rng):
    neighbors, kept = find_neighbors(rng.normal(size=(90, 3)).astype(np.float32), 1), rng.random(90) < 0.5
    graph, nodes = link_points(neighbors, kept)
    lists = [[(j, d) for j, d in zip(*pair, strict=True) if kept[j]] for pair in zip(*neighbors[:2], strict=True)]
    truth = np.zeros((90, 90))
    for i in np.flatnonzero(kept):
        for j, distance in lists[i]:
            truth[i, j] = np.exp(-min(1.3 * distance**2 / (lists[i][2][1] * lists[j][2][1]), 20))
        truth[i] *= neighbors.densities[i] * neighbors.densities / truth[i].sum()
    assert_allclose(to_matrix(graph), (truth + truth.T)[np.ix_(kept, kept)], rtol=1e-4)
    assert_array_equal(nodes, np.cumsum(kept)[[i if kept[i] else lists[i][0][0] for i in range(90)]] - 1)


@pytest.mark.parametrize("balance", [1.0, 1.2])
@pytest.mark.parametrize("gap", [0, 1000])
def test_paris_merges_the_most_strongly_linked_groups(rng, balance, gap):
    points = rng.normal(size=(80, 2)) + gap * (np.arange(80) < 40)[:, None]
    graph = link_points(find_neighbors(points.astype(np.float32), 1))[0]
    merges, affinities, _ = merge_by_paris(graph, balance)
    assert len(merges) == (78 if gap else 79)
    links, labels = to_matrix(graph) / graph.degrees.sum(), np.arange(80)
    for step, affinity in enumerate(affinities):
        members = np.eye(labels.max() + 1)[labels]
        between = members.T @ links @ members
        strengths = np.triu(between / np.outer(between.sum(1), between.sum(1)) ** balance, 1)
        first, second = np.unravel_index(strengths.argmax(), strengths.shape)
        labels = np.unique(np.where(labels == second, first, labels), return_inverse=True)[1]
        assert affinity == pytest.approx(strengths.max(), rel=1e-6)
        assert_array_equal(cut_dendrogram(merges[: step + 1], 80), labels)


def test_refinement_lowers_the_normalized_cut_and_empties_no_cluster(rng):
    graph = link_points(find_neighbors(rng.normal(size=(200, 3)).astype(np.float32), 1))[0]
    links, before = to_matrix(graph), rng.integers(6, size=200)
    after = refine_borders(graph, before)
    cuts = [
        sum(links[own == k][:, own != k].sum() / links[own == k].sum() for k in range(6)) for own in (before, after)
    ]
    assert cuts[1] < cuts[0] / 2


def test_the_measures_of_agreement(rng):
    first = rng.integers(5, size=500)
    second = np.where(rng.random(500) < 0.7, first, rng.integers(7, size=500))
    assert adjusted_rand(first, second) == pytest.approx(adjusted_rand_score(first, second))
    best = [
        max(((first == a) & (second == b)).sum() / ((first == a) | (second == b)).sum() for b in range(7))
        for a in range(5)
    ]
    assert_allclose(measure_stability(first, [second, first], np.ones(500), 5), np.add(best, 1) / 2)


def test_few_means_is_lloyds_algorithm(rng):
    points, weights = rng.normal(size=(500, 5)).astype(np.float32), rng.uniform(0.5, 2, 500)
    ours = FewMeans(points, weights).fit(points[:6], 0)
    theirs = KMeans(6, init=points[:6], n_init=1, tol=0).fit(points, sample_weight=weights)
    assert_array_equal(ours.labels, theirs.labels_)
    assert ours.inertia == pytest.approx(theirs.inertia_, rel=1e-4)
