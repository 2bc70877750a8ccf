import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import reference
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

from somatlas import SOM, quality
from somatlas._core.search.kd_order import sort_by_kd_tree
from somatlas._core.search.metrics import Metric


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[:600], y[:600]


def faults(X, **params):
    result = quality.summary(SOM(random_state=0, **params).fit(X), X)
    return result.verdict, {finding.topic: finding.advice for finding in result.findings if finding.verdict != "good"}


def test_the_figures_are_those_of_the_single_measures(digits):
    X, y = digits
    som = SOM(random_state=0).fit(X)
    result = quality.summary(som, X, y)
    expected = {
        "quantization_error": som.quantization_error(X),
        "topographic_error": som.topographic_error(X),
        "purity": quality.purity(som, X, y),
    }
    for name in ("explained_variance", "distortion", "trustworthiness", "continuity", "dead_units"):
        expected[name] = getattr(quality, name)(som, X)
    assert {name: measure.value for name, measure in result.measures.items()} == pytest.approx(expected, rel=1e-3)
    assert result.verdict == "good"
    assert quality.summary(som, X, y, location=som.locate(X)) == result
    assert "The map is good." in str(result)
    assert f"{expected['explained_variance']:.1%}" in str(result)


@pytest.mark.parametrize("n_rows", [1000, 12_000, 40_000])
def test_the_k_means_baseline_is_as_good_as_one_of_all_rows(rng, n_rows):
    X = rng.standard_t(4, (n_rows, 6))
    found = quality.summary(SOM(shape=(20, 20), random_state=0).fit(X), X).measures["quantization_error"]
    assert found.k_means == pytest.approx(KMeans(400, random_state=0).fit(X).transform(X).min(1).mean(), rel=0.03)


def test_the_baselines_are_what_they_claim(digits, rng):
    X, y = digits
    som = SOM(shape=(6, 7), random_state=0).fit(X)
    found = quality.summary(som, X, y).measures
    rival = KMeans(42, random_state=0).fit(X)
    assert found["quantization_error"].k_means == pytest.approx(rival.transform(X).min(1).mean(), rel=0.04)
    assert found["quantization_error"].chance == pytest.approx(np.linalg.norm(X - X.mean(0), axis=1).mean())
    assert found["explained_variance"].k_means == pytest.approx(1 - rival.inertia_ / 600 / X.var(0).sum(), abs=0.03)
    flat = PCA(2).fit_transform(X)
    assert found["trustworthiness"].linear == pytest.approx(trustworthiness(X, flat, n_neighbors=10), abs=0.002)
    assert found["continuity"].linear == pytest.approx(trustworthiness(flat, X, n_neighbors=10), abs=0.002)
    assert found["purity"].chance == pytest.approx(quality.purity(som, X, rng.permutation(y)), abs=0.03)

    shuffled = [SOM.from_codebook(rng.permutation(som.codebook_), (6, 7)) for _ in range(20)]
    assert found["topographic_error"].chance == pytest.approx(
        np.mean([other.topographic_error(X) for other in shuffled]), abs=0.03
    )
    squares = reference.distances(X, som.codebook_) ** 2
    pull = reference.neighborhood((6, 7), "hexagonal", None, "gaussian", 1)[squares.argmin(1)]
    others = rng.permuted(np.sort(squares)[:, 1:], axis=1)
    dealt = squares.min(1) + (np.sort(pull)[:, :-1] * others).sum(1)
    assert found["distortion"].chance == pytest.approx(dealt.mean(), rel=0.02)
    assert [found[name].chance for name in ("trustworthiness", "continuity")] == pytest.approx([0.5, 0.5], abs=0.03)


def test_default_maps_of_plain_data_are_good(rng):
    for X in (load_iris().data, rng.random((600, 2)), rng.normal(size=(300, 1))):
        assert faults(X) == ("good", {})


def test_each_fault_is_named_with_its_remedy(digits, rng):
    X, square = digits[0], rng.random((600, 2))
    verdict, advice = faults(X, init="sample", sigma_start=0.3)
    assert verdict == "poor"
    assert "Raise the final radius" in advice["order"]
    assert "Lower the final radius" in faults(X, sigma_end=3)[1]["fit"]
    assert "without wrap" in faults(square, wrap="torus")[1]["neighbors"]
    assert "too narrow" in faults(square, shape=(1, 60))[1]["neighbors"]
    assert "too many dimensions" in faults(rng.normal(size=(600, 40)))[1]["neighbors"]
    assert "smaller map" in faults(rng.integers(2, size=(600, 2)), shape=(8, 8))[1]["use"]


def test_one_twist_in_a_flat_map_is_found(rng):
    square = rng.random((1000, 2))
    codebook = SOM(shape=(14, 14), random_state=0).fit(square).codebook_.reshape(14, 14, 2)
    codebook[7:] = codebook[7:, ::-1]
    assert "folded" in faults(square, init=codebook, sigma_start=1)[1]["neighbors"]


def test_an_unscaled_column_is_named_unless_the_metric_makes_up_for_it():
    wine = load_wine()
    X = pd.DataFrame(wine.data, columns=wine.feature_names)
    assert "Column 'proline'" in quality.summary(SOM(random_state=0).fit(X), X).findings[0].text
    assert faults(X, feature_weights=1 / wine.data.var(0)) == ("good", {})


@pytest.mark.parametrize("factor", [1e-25, 1e20])
def test_the_scale_of_the_data_does_not_matter(rng, factor):
    X = rng.random((200, 3)).astype(np.float32)
    som = SOM(shape=(5, 5), random_state=0).fit(X)
    plain = quality.summary(som, X).measures
    scaled = quality.summary(SOM.from_codebook(som.codebook_ * factor, (5, 5)), X * factor).measures
    for name, power in (("explained_variance", 0), ("continuity", 0), ("quantization_error", 1), ("distortion", 2)):
        expected = np.array(plain[name], float) * factor**power
        assert np.array(scaled[name], float) == pytest.approx(expected, rel=1e-3, abs=0, nan_ok=True)


@pytest.mark.parametrize(
    ("X", "shape"),
    [
        ([[1.0, 2.0]], (2, 2)),
        ([[1.0], [2.0], [4.0], [8.0]], (1, 1)),
        ([[0.1, 0.3]] * 30, (3, 3)),
        (np.arange(40, dtype=np.uint8).reshape(20, 2), (9, 9)),
        ([[1, np.nan], [np.nan, 2], [3, np.nan], [np.nan, 5], [np.nan, np.nan]], (2, 2)),
    ],
)
def test_odd_input_gives_valid_json(X, shape):
    result = quality.summary(SOM(shape, random_state=0).fit(X), X, [None] * len(X))
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (plain["rows"], plain["unplaced_rows"]) == (len(X), np.isnan(X).all(1).sum())
    assert plain["measures"]["purity"]["value"] is None
    assert "nan" not in str(result)


def test_large_input_is_sampled_without_missing_its_outliers(rng):
    X = rng.normal(size=(200_000, 4))
    X[:8] *= 150
    som = SOM(shape=(50, 50), random_state=0).fit(X)
    location = som.locate(X)
    tracemalloc.start()
    found = quality.summary(som, X, location=location).measures
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    exact = 1 - np.mean(location.distances**2) / X.var(0).sum()
    assert found["explained_variance"].value == pytest.approx(exact, abs=0.02)
    assert found["explained_variance"].k_means > exact


def test_weights_count_as_repeats(rng):
    X, counts = rng.normal(size=(80, 3)), rng.integers(4, size=80)
    som, y = SOM(shape=(4, 4), random_state=0).fit(X), X[:, 0] > 0
    weighted = quality.summary(som, X, y, sample_weight=counts).measures
    repeated = quality.summary(som, X.repeat(counts, 0), y.repeat(counts)).measures
    for name in set(weighted) - {"trustworthiness", "continuity"}:
        assert weighted[name].value == pytest.approx(repeated[name].value)


@pytest.mark.parametrize(("n_points", "n_features"), [(1, 2), (17, 1), (1000, 3), (1024, 3), (3, 60), (700, 60)])
def test_points_without_a_grid_are_all_kept_and_put_in_small_tiles(rng, n_points, n_features):
    points = rng.random((n_points, 2)) @ rng.normal(size=(2, n_features))
    ordered = sort_by_kd_tree(points, Metric())
    assert sorted(ordered.tolist()) == sorted(points.tolist())
    if n_points > 500:
        assert ordered[:496].reshape(31, 16, -1).var(axis=1).sum(axis=1).mean() < 0.1 * points.var(axis=0).sum()
