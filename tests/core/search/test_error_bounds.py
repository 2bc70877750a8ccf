"""The bounds that docs/search.md derives hold on points whose roundings all push the same way."""

import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from somatlas._core.devices.sparse import search_kernels
from somatlas._core.devices.sparse.byte_codebook import summarize_codebook
from somatlas._core.devices.sparse.columns import TransposedCodebook
from somatlas._core.point_index import PointIndex
from somatlas._core.search import brute_force
from somatlas._core.search.box_tree import build_box_tree
from somatlas._core.search.dispatch import NormSearch, _ProjectedTree, read_only
from somatlas._core.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from somatlas._core.search.int16_quantization import ABSENT, MAX_FEATURES, quantize_codebook, quantize_rows
from somatlas._core.search.int16_search import search_int16
from somatlas._core.search.metrics import Metric
from somatlas._core.search.pca_bound import PCA_WIDTH, PcaBound
from somatlas._core.search.prescaling import ROUNDING, InfiniteValueError, fit_prescaler, prescale, rounding_growth

NAMES = {EUCLIDEAN: "euclidean", MANHATTAN: "cityblock", CHEBYSHEV: "chebyshev"}


def frozen(array, dtype=np.float64):
    return read_only(array, dtype)


@pytest.mark.parametrize("norm", NAMES)
@pytest.mark.parametrize("n_features", [1, 7, 300])
def test_prescaling(norm, n_features):
    """A row and a unit just either side of a float32 midpoint, where its relative spacing is widest."""
    row, unit = (np.full((1, n_features), 1 + ROUNDING + side * 2.0**-45) for side in (-1, 1))
    codebook = frozen(np.r_[np.zeros((9, n_features)), unit])
    prescaler = fit_prescaler(codebook, None, norm)
    rows, units = prescale(frozen(row), prescaler), prescale(codebook, prescaler)
    error = cdist(rows.points, units.points[-1:], NAMES[norm]) - cdist(row, unit, NAMES[norm]) * prescaler.scale
    assert error.item() <= rows.error_bounds[0]
    if norm != CHEBYSHEV:
        assert error.item() > 0.79 * rows.error_bounds[0]  # 2 of the 2.5


@pytest.mark.parametrize("n_terms", [1, 100, 100_000])
def test_the_growth_covers_a_float32_sum_that_drops_every_term(n_terms):
    terms = np.r_[1, np.full(n_terms - 1, ROUNDING)].astype(np.float32)
    assert np.cumsum(terms)[-1] == 1
    assert terms.sum(dtype=np.float64) <= (1 + ROUNDING) ** (n_terms + 3) <= rounding_growth.py_func(n_terms)


@pytest.mark.parametrize("norm", [EUCLIDEAN, MANHATTAN])
def test_the_float32_filters_keep_a_winner_whose_sum_rounds_the_wrong_way(norm):
    """Every small term of the winner's sum rounds up, and every one of its rival's is dropped."""
    terms = np.zeros((2, 1600))
    terms[0, 0], terms[0, 16::16] = 1, 1.01 * ROUNDING
    terms[1, 0], terms[1, 16::16] = 1 + 8 * ROUNDING, 0.99 * ROUNDING
    codebook = frozen(np.sqrt(terms) if norm == EUCLIDEAN else terms, np.float32)
    row = frozen(np.zeros((1, 1600)), np.float32)
    assert cdist(row, codebook, NAMES[norm]).argmin() == 0
    assert brute_force.search_brute_force(row, codebook, norm, 1, 1)[0].item() == 0
    units = np.empty((1, 1), np.intp)
    NormSearch(codebook, (1, 2), None, 1, norm)._search_float32(row, units, None)
    assert units.item() == 0


@pytest.mark.parametrize("norm", [EUCLIDEAN, MANHATTAN])
@pytest.mark.parametrize("n_features", [1, 2, 33])
def test_int16_quantization(norm, n_features):
    """Rounding takes the winner a whole step away along every axis, and brings its rival a step closer."""

    def make(steps):
        codebook = frozen(np.r_[np.zeros((14, 1)), steps].repeat(n_features, 1))
        prescaler = fit_prescaler(codebook, None, norm)
        return codebook, prescaler, quantize_codebook(codebook, (4, 4), prescaler, frozen(np.ones((32, n_features))))

    step = 1 / make([[0.5], [0.5]])[2].quantizer[1, 0]
    codebook, prescaler, tree = make(np.array([[520.501], [480.492]]) * step)
    row = frozen(np.full((1, n_features), 500.499 * step))
    rounded = [quantize_rows(points, tree.quantizer, False).words.view(np.int16) for points in (row, codebook[-2:])]
    distances = cdist(*(points[:, :n_features] for points in rounded), NAMES[norm])
    truth = cdist(row, codebook[-2:], NAMES[norm]) / step
    assert truth.argmin() != distances.argmin()
    assert 0.85 * tree.error_bound < np.abs(distances - truth).max() <= tree.error_bound
    units = np.empty((1, 1), np.intp)
    assert search_int16(row, codebook, prescaler, tree, units, None) == 0
    assert units.item() == 14 + truth.argmin()


def test_int16_distances_cannot_overflow():
    longest = 16_000 + np.sqrt(MAX_FEATURES) / 2 + 1
    assert 2 * longest < 2**15
    assert (2 * longest) ** 2 < ABSENT - 64
    assert ABSENT + longest**2 < 2**31


@pytest.mark.parametrize("n_features", [97, 2000])
@pytest.mark.parametrize("noise", [0, 1e-7, 1e-3, 1])
def test_the_pca_bound(rng, n_features, noise):
    """Rows in or near the subspace, where their residual cancels; at the centre; and far out."""
    codebook, rows = reference.sheet(rng, (10, 12), n_features, 30, noise)
    prescaler = fit_prescaler(frozen(codebook), None)
    rows = np.r_[rows, codebook[:5], prescaler.features[:1, :n_features], rows[:5] * 100]
    units, points = prescale(frozen(codebook), prescaler).points, prescale(frozen(rows), prescaler)
    bound = PcaBound(units)
    projected = bound.project(points)
    excess = cdist(projected.points, bound.units) - cdist(rows, codebook) * prescaler.scale * (1 + ROUNDING)
    assert (excess <= projected.error_bounds[:, None]).all()


def test_the_pca_bound_for_a_row_at_the_centre_of_identical_units():
    codebook, shape = frozen(np.ones((120, 100))), (10, 12)
    search = NormSearch(codebook, shape, None, 1)
    bound = PcaBound(search._prescaled_units)
    search._projected = _ProjectedTree(bound, build_box_tree(bound.units, PCA_WIDTH, shape))
    units = np.empty((1, 8), np.intp)
    search._search_projected(codebook[:1], units, np.empty((1, 8)))
    assert_array_equal(units[0], range(8))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "tanimoto"])
def test_the_sparse_bytes(metric):
    """Every value of the winner is rounded half a step away from the row, and every one of its rival's toward it."""
    codebook = np.zeros((128, 40))
    codebook[1], codebook[2], codebook[3] = 255, 100.499, 100.501
    codebook[1, ::2], codebook[4, ::2], codebook[2:4, -1] = 0, 255, (100.499, 90)
    rows = csr_array(np.full((1, 40), 100.0))
    lines = TransposedCodebook.of(codebook, 1).lines
    summary = summarize_codebook(lines, 128, np.ones(40), True, True, 1)
    lows, steps = summary.quantizers.T[:, :, None]
    assert 0.498 < np.abs(lows + steps * summary.levels - lines).max() <= 0.5

    inverses = np.divide(1, np.sqrt(summary.sizes), out=np.zeros(128), where=summary.sizes > 0)
    units = search_kernels.SparseUnits(Metric(metric).distance_kind, 128, lines, summary, inverses, 2.0**-52, 5e-324)
    scratch, winner, distance = search_kernels.make_scratch(lines, 40), np.empty((1, 1), np.intp), np.empty((1, 1))
    arrays = frozen(rows.indptr, np.intp), frozen(rows.indices, np.int32), frozen(rows.data)
    search_kernels.find_nearest(*arrays, units, scratch, winner, distance, lazy=False)
    truth = reference.metric_distances(metric, rows.toarray(), codebook)[0] ** (2 if metric == "euclidean" else 1)
    assert (scratch.upper - scratch.lower)[2] > 1e-3  # these are the bounds of the bytes, not of the floats
    assert (scratch.lower <= truth).all()
    assert (truth <= scratch.upper).all()
    assert winner.item() == truth.argmin()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "tanimoto"])
@pytest.mark.parametrize("form", [np.asfortranarray, csr_array])
def test_a_point_index_takes_rows_of_any_form(rng, metric, form):
    points, rows = rng.random((50, 6), np.float32), rng.integers(1, 5, (20, 6))
    index, truth = PointIndex(points, Metric(metric)), reference.metric_distances(metric, rows, points)
    assert_allclose(index.distances(form(rows)), truth)
    assert_array_equal(index.nearest(form(rows), 3)[0], np.argsort(truth)[:, :3])


def test_the_error_for_infinity_can_come_back_from_a_worker():
    assert pickle.loads(pickle.dumps(InfiniteValueError(3))).feature == 3
