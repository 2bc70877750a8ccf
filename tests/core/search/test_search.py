"""The winner is the true nearest unit, on every path through the kernel and wherever the data lies."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from somatlas import SOM
from somatlas._core.point_index import PointIndex
from somatlas._core.search import brute_force
from somatlas._core.search.dispatch import NormSearch, read_only
from somatlas._core.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from somatlas._core.search.int16_quantization import MAX_FEATURES, quantize_codebook
from somatlas._core.search.int16_search import search_int16
from somatlas._core.search.metrics import Metric
from somatlas._core.search.top_k import MAX_K_BY_LANES, select_top_k

DTYPES = [np.float32, np.float64]


def assert_exact(codebook, shape, rows, k=3, feature_weights=None):
    som = SOM.from_codebook(codebook, shape, feature_weights=feature_weights)
    pieces = np.array_split(rows, 1 + rows.size * len(codebook) // 10**7)
    weights = 1.0 if feature_weights is None else feature_weights
    truth = np.concatenate([reference.distances(piece, codebook, weights) for piece in pieces])
    k, placed = min(k, len(codebook)), ~np.isnan(truth[:, 0])
    distances, units = som.kneighbors(rows, k)
    assert_allclose(distances, np.sort(truth, 1)[:, :k], rtol=1e-12)
    assert_allclose(np.take_along_axis(truth, units, 1), distances, rtol=1e-12)
    assert (np.diff(np.sort(units[placed], 1)) > 0).all()
    assert_array_equal(units[~placed], -1)
    assert_array_equal(som.predict(rows), units[:, 0])
    assert_array_equal(
        np.sort(PointIndex(codebook, Metric("euclidean", feature_weights), shape=shape).units(rows, k)), np.sort(units)
    )
    assert_int16_agrees(codebook, shape, rows, feature_weights)
    assert_allclose(som.distances(rows), truth, rtol=1e-12 if rows.dtype == np.float64 else 1e-6, atol=1e-44)
    scanned, lengths = np.empty_like(units), np.empty_like(distances)
    NormSearch(codebook, shape, feature_weights, 1)._search_float32(read_only(rows, rows.dtype), scanned, lengths)
    assert_allclose(lengths, distances, rtol=1e-12 if k > MAX_K_BY_LANES else 0)
    assert_array_equal(scanned, units)
    for first in range(0, len(rows), 1 + len(rows) // 8):  # so few rows are searched by brute force
        few = slice(first, first + 3)
        assert_allclose(
            som.distances(rows[few]), truth[few], rtol=1e-12 if rows.dtype == np.float64 else 1e-6, atol=1e-44
        )
        found = som.kneighbors(rows[few], k)
        assert_allclose(found[0], distances[few], rtol=1e-12 if k > MAX_K_BY_LANES else 0)
        assert_array_equal(found[1], units[few])


def assert_int16_agrees(codebook, shape, rows, feature_weights=None, norm=EUCLIDEAN):
    """The rows that the int16 search finishes get the float32 search's results, bit for bit. Returns their share."""
    search, rows = NormSearch(codebook, shape, feature_weights, 1, norm), read_only(rows, codebook.dtype)
    quantized = quantize_codebook(search.codebook, shape, search.prescaler, rows[:32])
    if quantized is None or codebook.shape[1] > MAX_FEATURES:
        return 0
    for k in range(min(2, len(codebook)), 0, -1):
        truth, units, unsorted = np.empty((3, len(rows), k), np.intp)
        lengths, distances = np.empty((2, len(rows), k))
        search._search_float32(rows, truth, lengths)
        n_undone = search_int16(rows, search.codebook, search.prescaler, quantized, units, distances)
        assert n_undone == search_int16(rows, search.codebook, search.prescaler, quantized, unsorted, None)
        done = units[:, 0] >= 0
        assert n_undone == (~done).sum()
        assert_array_equal(units[done], truth[done])
        assert_array_equal(distances[done], lengths[done])
        assert_array_equal(np.sort(unsorted[done]), np.sort(truth[done]))
    return done.mean()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(24))
def test_the_int16_search_finishes_ordinary_rows(seed, dtype):
    rng = np.random.default_rng(seed)
    shape = [(1, 1), (3, 5), (16, 16), (21, 19), (33, 50), (1, 400), (250, 2), (90, 101)][seed % 8]
    codebook, rows = (a.astype(dtype) for a in reference.sheet(rng, shape, rng.choice([3, 16, 17, 33]), 1501, 0.1))
    if seed % 3 == 0:
        rows[:, 2:][rng.random(rows[:, 2:].shape) < 0.2] = np.nan
    weights = rng.uniform(0.5, 2, rows.shape[1]) if seed % 5 == 0 else None
    assert assert_int16_agrees(codebook, shape, rows, weights, MANHATTAN if seed // 8 == 1 else EUCLIDEAN) > 0.9


@pytest.mark.parametrize("norm", [EUCLIDEAN, MANHATTAN])
@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("seed", range(5))
def test_the_int16_search_leaves_far_rows_and_those_near_far_units(seed, missing, norm):
    rng = np.random.default_rng(seed)
    codebook, rows = (rng.standard_cauchy((count, 3)).astype(np.float32) for count in (600, 4000))
    rows[rng.random(rows.shape) < missing] = np.nan
    assert 0.5 < assert_int16_agrees(codebook, (20, 30), rows, norm=norm) < 1
    if norm == EUCLIDEAN:
        assert_exact(codebook, (20, 30), rows, k=2)


def test_the_int16_search_gives_up_where_its_rounding_is_too_coarse(rng):
    codebook, rows = (rng.random((count, 2)) * 1e-6 + rng.integers(2, size=(count, 1)) for count in (400, 3000))
    assert assert_int16_agrees(codebook, (20, 20), rows) < 0.1
    assert_exact(codebook, (20, 20), rows, k=2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(40))
def test_random_maps(seed, dtype):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 7, 16, 33, 50], 2))
    n_features = rng.choice([1, 2, 5, 16, 17, 40])
    codebook, rows = reference.sheet(rng, shape, n_features, rng.choice([1, 7, 65, 300]), rng.choice([0.01, 1]))
    if seed % 3 == 0:
        codebook = rng.permutation(codebook)
    if seed % 2:
        rows[rng.random(rows.shape) < 0.3] = np.nan
    feature_weights = rng.uniform(0.1, 5, n_features) if seed % 5 == 0 else None
    assert_exact(codebook.astype(dtype), shape, rows.astype(dtype), rng.choice([1, 2, 5, 12, 40]), feature_weights)


@pytest.mark.parametrize("norm", [EUCLIDEAN, MANHATTAN, CHEBYSHEV])
@pytest.mark.parametrize("seed", range(30))
def test_brute_force_gives_what_the_float32_search_gives(seed, norm):
    rng = np.random.default_rng(seed)
    shape, n_features = tuple(rng.choice([1, 3, 7, 16], 2)), rng.choice([1, 3, 16, 17, 700])
    codebook, rows = reference.sheet(rng, shape, n_features, 40, 0.3)
    if seed % 3 == 0:  # ties, and distances that differ by less than float32's rounding
        codebook, rows = codebook.round() + 1e-7 * rng.integers(2, size=codebook.shape), rows.round() + 0.5
    rows[:, 1:][rng.random(rows[:, 1:].shape) < 0.2 * (seed % 2)] = np.nan
    factor, dtype = rng.choice([1, 1e-25, 1e-42, 1e25]), np.dtype(np.float32 if seed % 5 else np.float64)
    codebook, rows = read_only(codebook * factor, dtype), read_only(rows * factor, dtype)
    k = rng.integers(min(MAX_K_BY_LANES, len(codebook))) + 1
    units, distances = np.empty((40, k), np.intp), np.empty((40, k))
    NormSearch(codebook, shape, None, 1, norm)._search_float32(rows, units, distances)
    assert_array_equal(brute_force.search_brute_force(rows, codebook, norm, k, n_threads=2), (units, distances))


@pytest.mark.parametrize("kinds", [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_few_rows_of_another_type_than_the_codebook(rng, kinds):
    codebook, rows = (1 + 1e-6 * rng.random((count, 3)) for count in (30, 8))
    codebook, rows = codebook.astype(kinds[0]), rows.astype(kinds[1])
    truth = cdist(rows, codebook)
    distances, units = SOM.from_codebook(codebook, (5, 6)).kneighbors(rows, 3)
    assert_array_equal(units, np.argsort(truth, kind="stable")[:, :3])
    assert_allclose(distances, np.sort(truth)[:, :3], rtol=1e-12)


@pytest.mark.parametrize("factor", [1e-250, 1e-160, 1e160, 1e250])
def test_a_row_alone_near_the_ends_of_float64(factor):
    som = SOM.from_codebook(np.array([[0.0], [1], [3]]) * factor, (1, 3))
    assert_allclose(som.kneighbors(np.array([[2.5]]) * factor, 2), ([[0.5 * factor, 1.5 * factor]], [[2, 1]]))
    assert_allclose(som.distances(np.array([[3.0]]) * factor) / factor, [[3, 2, 0]])


@pytest.mark.parametrize("k", [1, 2, 9, 37, 200])
def test_the_least_of_a_line(rng, k):
    matrix = rng.choice([np.nan, np.inf, *range(60)], (50, 203))
    matrix[3], matrix[4, 1:] = np.nan, np.nan
    select_top_k(matrix, units := np.empty((50, k), np.intp), values := np.empty((50, k)))
    assert_array_equal(values, np.sort(matrix)[:, :k])
    assert_array_equal(units, np.where(np.isnan(values), -1, np.argsort(matrix, kind="stable")[:, :k]))


@pytest.mark.parametrize("shape", [(150, 140), (1, 20_000), (9000, 2)])
@pytest.mark.parametrize("noise", [0.01, 2])
def test_deep_trees(rng, shape, noise):
    codebook, rows = reference.sheet(rng, shape, 4, 200, noise)
    assert_exact(codebook, shape, rows)


def test_hundreds_of_neighbours(rng):
    codebook, rows = reference.sheet(rng, (20, 20), 4, 30)
    rows[3] = np.nan
    assert_exact(codebook, (20, 20), rows, k=400)


def test_a_large_untrained_codebook(rng):
    assert_exact(rng.normal(size=(10_000, 12)), (100, 100), rng.normal(size=(200, 12)))


def nodes_measured(codebook, shape, rows):
    search, rows = NormSearch(codebook, shape, None, 1), read_only(rows, rows.dtype)
    return search._search_float32(rows, np.empty((len(rows), 1), np.intp), None)[0] / len(rows)


def test_tiles_are_skipped_where_that_pays(rng):
    codebook, rows = reference.sheet(rng, (100, 100), 10, 640)
    assert nodes_measured(codebook, (100, 100), rows) < 30
    assert nodes_measured(rng.permutation(codebook), (100, 100), rows) == pytest.approx(625, rel=0.05)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("noise", [0, 1e-4, 0.3])
def test_wide_rows_are_searched_by_their_projections(rng, dtype, noise):
    codebook, rows = (a.astype(dtype) + 100 for a in reference.sheet(rng, (20, 23), 150, 1100, noise))
    rows[1], rows[600, 5], rows[601] = 1e30, np.nan, np.nan
    search = NormSearch(codebook, (20, 23), None, 1)
    search.units(read_only(rows, rows.dtype))
    assert search._projected is not None
    assert_exact(codebook, (20, 23), rows)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share_missing", [0, 0.001])
def test_one_hot_columns_beside_numbers(rng, dtype, share_missing):
    levels = [np.eye(count)[rng.zipf(1.5, 1500) % count] for count in (3, 60)]
    rows = np.column_stack([rng.normal(size=(1500, 2)), *levels]).astype(dtype)
    rows[:40] = 0  # whole packets without an active pair
    codebook = SOM((16, 16), random_state=0).fit(rows).codebook_
    rows[rng.random(rows.shape) < share_missing] = np.nan
    assert_exact(codebook, (16, 16), rows, k=2)


def test_very_wide_rows(rng):
    codebook = rng.random((4, 100_000), np.float32)
    assert_exact(codebook, (2, 2), (codebook[:3] + codebook[1:]) / 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 4), (30, 31)])
def test_ties_go_to_the_lowest_index(rng, dtype, shape):
    codebook, rows = rng.integers(3, size=(shape[0] * shape[1], 3)), rng.integers(6, size=(500, 3)) / 2
    som, truth = SOM.from_codebook(codebook.astype(dtype), shape), cdist(rows, codebook, "sqeuclidean")
    assert_array_equal(som.predict(rows.astype(dtype)), truth.argmin(1))
    assert_array_equal(som.kneighbors(rows.astype(dtype), 4)[1], np.argsort(truth, 1, kind="stable")[:, :4])


def test_cancellation():
    som = SOM.from_codebook(np.float32([[0], [10000], [10001]]), (1, 3))
    distances, units = som.kneighbors(np.float32([[10000.75]]), 1)
    assert (units.item(), distances.item()) == (2, 0.25)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("factor", "offset"), [(1e-25, 0), (1e20, 0), (1e-40, 0), (1e37, 0), (1000, 1.7e9)])
def test_extreme_values(rng, dtype, factor, offset):
    codebook, rows = ((a * factor + offset).astype(dtype) for a in reference.sheet(rng, (20, 20), 3, 200))
    assert_exact(codebook, (20, 20), rows)


@pytest.mark.parametrize("factor", [1e-250, 1e250])
def test_errors_scale_with_the_data(rng, factor):
    codebook, rows = reference.sheet(rng, (20, 20), 3, 200)
    plain, scaled = SOM.from_codebook(codebook, (20, 20)), SOM.from_codebook(codebook * factor, (20, 20))
    assert_array_equal(scaled.predict(rows * factor), plain.predict(rows))
    assert scaled.quantization_error(rows * factor) / factor == pytest.approx(plain.quantization_error(rows))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sentinel", [999999, 1e30])
def test_a_sentinel_among_the_rows_and_the_units(rng, dtype, sentinel):
    codebook, rows = (a.astype(dtype) for a in reference.sheet(rng, (20, 20), 3, 200))
    rows[7, 1] = sentinel
    assert_exact(codebook, (20, 20), rows)
    codebook[200, 1] = sentinel
    assert_exact(codebook, (20, 20), rows)


def test_differences_that_float32_cannot_hold(rng):
    codebook = np.repeat([[0.0], [1e12]], 200, 0) + rng.random((400, 1))
    assert_exact(codebook, (20, 20), codebook[::2] + 1e-3)
