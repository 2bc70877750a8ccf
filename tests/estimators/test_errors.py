"""Rows whose values have standard errors."""

import numpy as np
import pandas as pd
import pytest
import reference
from scipy.sparse import csr_array

from somatlas import SOM, OnlineSOM, SOMClustering
from somatlas.errors import InputError


def measure(n_rows=300, n_features=5, dtype=np.float64):
    rng = np.random.default_rng(0)
    errors = np.exp(rng.normal(-1, 1, (n_rows, n_features)))
    rows = rng.normal(0, 1, errors.shape) + errors * rng.normal(0, 1, errors.shape)
    rows[rng.random(errors.shape) < 0.05] = errors[rng.random(errors.shape) < 0.05] = np.nan
    rows[7] = np.nan
    return rows.astype(dtype), errors.astype(dtype)


@pytest.mark.parametrize("feature_weights", [None, [1, 4, 0.5, 2, 1]])
def test_queries_are_by_chi_squared(feature_weights):
    rows, errors = measure()
    som = SOM((5, 7), feature_weights=feature_weights, random_state=0).fit(rows)
    expected = reference.chi_distances(rows, errors, som.codebook_, np.array(feature_weights or 1.0))
    winners = np.where(np.isnan(expected[:, 0]), -1, np.nan_to_num(expected).argmin(1))
    np.testing.assert_allclose(som.distances(rows, errors=errors), expected)
    np.testing.assert_allclose(som.kneighbors(rows, 3, errors=errors)[0], np.sort(expected)[:, :3])
    np.testing.assert_allclose(som.score_samples(rows, errors=errors), -expected.min(1))
    assert som.score(rows, errors=errors) == pytest.approx(-np.nanmean(expected.min(1)))
    assert (som.predict(rows, errors=errors) == winners).all()
    assert (som.locate(rows, errors=errors).units == winners).all()
    assert (som.predict(rows) != winners).mean() > 0.2
    assert (som.hits(rows, errors=errors).ravel() == np.bincount(winners + 1, minlength=36)[1:]).all()
    is_filled = np.isnan(rows + errors) & (winners >= 0)[:, None]
    assert (som.impute(rows, errors=errors)[is_filled] == som.codebook_[winners][is_filled]).all()


def test_a_pass_takes_means_by_inverse_variance():
    (rows, errors), rng = measure(), np.random.default_rng(1)
    start, weights = rng.normal(0, 1, (12, 5)), rng.random(len(rows))
    som = SOM((3, 4), init=start, n_epochs=1, sigma_end=0.9).fit(rows, sample_weight=weights, errors=errors)
    winners = np.nan_to_num(reference.chi_distances(rows, errors, start)).argmin(1)
    pulls = reference.neighborhood((3, 4), "hexagonal", None, "gaussian", 0.9)[winners].T * weights
    precisions = np.where(np.isnan(rows + errors), 0, errors**-2)
    np.testing.assert_allclose(som.codebook_, pulls @ np.nan_to_num(rows * precisions) / (pulls @ precisions))
    assert (som.labels_ == som.predict(rows, errors=errors)).all()


def test_equal_errors_only_scale_the_distance():
    rows = measure(2000)[0]
    plain, measured = (
        SOM((6, 6), sigma_end=0.3, random_state=0).fit(rows),
        SOM((6, 6), random_state=0).fit(rows, errors=0.5),
    )
    assert measured.quantization_error(rows, errors=0.5) == pytest.approx(2 * plain.quantization_error(rows), rel=0.01)


def test_wild_values_with_huge_errors_count_as_missing():
    rows, errors = measure(3000)
    is_wild = np.random.default_rng(1).random(rows.shape) < [0.3, 0, 0, 0, 0]
    wild, blank = (
        SOM((8, 8), random_state=0).fit(np.where(is_wild, value, rows), errors=np.where(is_wild, 1e9, errors))
        for value in (99, np.nan)
    )
    np.testing.assert_allclose(wild.codebook_, blank.codebook_, atol=1e-6)


def test_tiny_fluxes_and_threads_change_nothing():
    rows, errors = measure(3000, dtype=np.float32)
    scale = np.float32(2.0**-90)
    one = SOM((8, 8), n_threads=1, random_state=0).fit(rows, errors=errors)
    two = SOM((8, 8), n_threads=2, random_state=0).fit(rows * scale, errors=errors * scale)
    assert (one.labels_ == two.labels_).all()


def test_the_errors_of_a_frame_match_by_name():
    rows, errors = (pd.DataFrame(each, columns=list("abcde")) for each in measure())
    som = SOM((4, 4), random_state=0)
    positions = som.fit_transform(rows, errors=errors)
    np.testing.assert_array_equal(som.transform(rows, errors=errors[list("edcba")]), positions)


@pytest.mark.parametrize("method", ["consensus", "ward"])
def test_clusters_follow_the_precise_values(method):
    rng = np.random.default_rng(0)
    groups, errors = rng.integers(2, size=600), np.where(rng.random((600, 4)) < 0.2, 100, 0.3)
    rows = 4 * groups[:, None] + errors * rng.normal(0, 1, errors.shape)
    clustering = SOMClustering(n_clusters=2, method=method, random_state=0).fit(rows, errors=errors)
    assert abs(np.corrcoef(clustering.labels_, groups)[0, 1]) > 0.98
    assert (clustering.predict(rows, errors=errors) == clustering.labels_).all()


@pytest.mark.parametrize(
    ("som", "rows", "errors", "message"),
    [
        (SOM(), np.eye(3), np.eye(3), "positive.*Column 1 has 0 in row 0"),
        (SOM(), np.eye(3), -1, "must be positive"),
        (SOM(), np.eye(3), np.ones((2, 3)), "must have the shape of X"),
        (SOM(), np.eye(3), "a", "must hold numbers"),
        (SOM(), [[1, np.inf], [0, 1]], 1, "Column 1 contains infinity"),
        (SOM(), csr_array(np.eye(3)), 1, "dense rows"),
        (SOM(metric="cosine"), np.eye(3), 1, "rules out metric='cosine'"),
        (OnlineSOM(), np.eye(3), 1, "Only the batch map"),
    ],
)
def test_mistakes_are_named(som, rows, errors, message):
    with pytest.raises(InputError, match=message):
        som.fit_predict(rows, errors=errors)
