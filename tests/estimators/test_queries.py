import numpy as np
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM, SOMClassifier
from somatlas.grid import Grid


@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
def test_queries_equal_the_reference(rng, shape, topology, wrap):
    codebook, rows, weights = rng.normal(size=(shape[0] * shape[1], 4)), rng.normal(size=(90, 4)), rng.random(90)
    rows[:, 1:][rng.random((90, 3)) < 0.3] = np.nan
    feature_weights = rng.uniform(0.5, 2, 4)
    som = SOM.from_codebook(codebook, shape, topology=topology, wrap=wrap, feature_weights=feature_weights)
    truth, adjacent = reference.distances(rows, codebook, feature_weights), reference.adjacency(shape, topology, wrap)
    first, second = truth.argsort(1)[:, [0, min(1, len(codebook) - 1)]].T
    apart = ~adjacent[first, second] & (first != second)

    assert_allclose(som.distances(rows), truth)
    assert_allclose(som.score_samples(rows), -truth.min(1))
    assert som.score(rows) == pytest.approx(-truth.min(1).mean())
    assert som.quantization_error(rows, weights) == pytest.approx(np.average(truth.min(1), weights=weights))
    assert som.topographic_error(rows) == pytest.approx(apart.mean())
    assert som.topographic_error(rows, weights) == pytest.approx(np.average(apart, weights=weights))
    assert_allclose(som.hits(rows, weights), np.bincount(first, weights, len(codebook)).reshape(shape))
    assert_array_equal(som.impute(rows), np.where(np.isnan(rows), codebook[first], rows))
    between = reference.distances(codebook, codebook, feature_weights)
    assert_allclose(som.u_matrix().ravel(), (between * adjacent).sum(1) / np.maximum(1, adjacent.sum(1)))

    located = som.locate(rows)
    assert_array_equal([located.units, located.second], [first, second])
    assert_allclose(located.distances, truth.min(1))
    assert_array_equal(located.positions, som.transform(rows))
    assert_array_equal(reference.distances(located.positions, som.grid_.positions).argmin(1), first)


@pytest.mark.parametrize("shape", [(2, 5), (5, 2)])
def test_axes_are_not_swapped(rng, shape):
    codebook = rng.normal(size=(*shape, 3))
    som = SOM.from_codebook(codebook, shape)
    assert_array_equal(som.predict(codebook.reshape(10, 3)), range(10))
    assert_allclose(som.transform(codebook.reshape(10, 3)), som.grid_.positions)
    for row, col in np.ndindex(shape):
        assert som.hits([codebook[row, col]])[row, col] == 1


@pytest.mark.parametrize(("shape", "topology"), [((5, 6), "hexagonal"), ((5, 6), "rectangular"), ((1, 6), "hexagonal")])
def test_transform_inverts_a_linear_map(rng, shape, topology):
    positions, turn = Grid(shape, topology).positions, 3 * np.linalg.qr(rng.normal(size=(4, 2)))[0].T
    places = positions + rng.uniform(-0.3, 0.3, positions.shape) * [1, shape[0] > 1]
    assert_allclose(
        SOM.from_codebook(positions @ turn, shape, topology=topology).transform(places @ turn), places, atol=1e-6
    )


def test_topographic_error():
    assert SOM.from_codebook([[0], [10], [1]], (1, 3)).topographic_error([[0.4]]) == 1
    assert SOM.from_codebook([[0], [1], [10]], (1, 3)).topographic_error([[0.4]]) == 0
    diagonal = [[0], [10], [20], [1]]
    assert SOM.from_codebook(diagonal, (2, 2), topology="rectangular").topographic_error([[0.4]]) == 0
    assert SOM.from_codebook(diagonal, (2, 2), topology="hexagonal").topographic_error([[0.4]]) == 1


def test_quantization_error():
    assert SOM.from_codebook([[5, 6, 7, 8]], (1, 1)).quantization_error([[1, 2, 3, 4], [5, 6, 7, 10]]) == 5


def test_u_matrix_at_the_borders():
    assert_allclose(SOM.from_codebook(2 * Grid((5, 4)).positions, (5, 4)).u_matrix(), np.full((5, 4), 2))


def test_gaps():
    som, rows = SOM.from_codebook([[0, 0], [10, 10]], (1, 2)), np.array([[np.nan, 9], [np.nan, np.nan]])
    assert_array_equal(som.predict(rows), [1, -1])
    assert_array_equal(som.impute(rows), [[10, 9], [np.nan, np.nan]])
    assert_allclose(som.distances(rows), [[9 * 2**0.5, 2**0.5], [np.nan, np.nan]])
    assert np.isnan(som.transform(rows)[1]).all()
    assert_array_equal(som.hits(rows), [[0, 1]])
    assert som.quantization_error(rows) == pytest.approx(2**0.5)
    assert som.topographic_error(rows) == 0
    assert np.isnan(rows[0, 0])


def test_an_empty_row_keeps_its_place_in_training(rng):
    rows = rng.normal(size=(50, 3))
    som = SOM((3, 3)).fit(np.insert(rows, 7, np.nan, 0))
    assert som.labels_[7] == -1
    assert_allclose(som.codebook_, SOM((3, 3)).fit(rows).codebook_)
    assert som.hits().sum() == 50


def test_a_row_alone_is_placed_as_in_a_batch(rng):
    rows = rng.normal(size=(2000, 5)).astype(np.float32)
    som = SOM(random_state=0).fit(rows)
    together = som.locate(rows)
    for row in range(0, 2000, 100):
        for alone, among in zip(som.locate(rows[[row]]), together, strict=True):
            assert_array_equal(alone[0], among[row])


def test_an_owner_s_search_sees_its_change_to_the_map_and_gives_the_labels(rng):
    def reverse(som):
        som.codebook_ = som.codebook_[::-1].copy()

    rows = rng.normal(size=(200, 3))
    som, matches = SOMClassifier(random_state=0)._fit_map_and_search(rows, None, SOM((3, 3)), None, 2, True, reverse)
    assert_array_equal(som.labels_, 8 - SOM((3, 3), random_state=0).fit_predict(rows))
    for ours, truth in zip(matches.location(), som.locate(rows), strict=True):
        assert_array_equal(ours, truth)


def test_only_rows_in_chunks_are_sampled(rng):
    rows, weights = rng.normal(size=(200, 3)), 50 * rng.random(200) * (np.arange(200) < 100)
    som, query = SOM((2, 2)).fit(pl.DataFrame(rows)), pl.LazyFrame(rows)
    for X, n_samples in [(query.collect(), 10), (query, 200)]:
        block = som._sample_rows(X, weights, n_samples)
        assert_array_equal(block.rows, rows)
        assert_array_equal(block.weights, weights)
    sample = som._sample_rows(query, weights, 10)
    assert (len(sample.rows), sample.weights) == (10, None)
    assert np.isin(sample.rows, rows[:100]).all()
