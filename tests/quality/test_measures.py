import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from scipy.sparse import csr_array
from scipy.special import softmax
from scipy.stats import entropy
from sklearn import manifold
from sklearn.metrics import r2_score

from somatlas import SOM, SOMClustering, quality
from somatlas.grid import Grid
from somatlas.quality.neighborhoods import compute_pairwise_distances
from somatlas.quality.rows import Sample


@pytest.fixture
def sheet(rng):
    codebook, rows = reference.sheet(rng, (6, 8), 5, 200, noise=0.2)
    return SOM.from_codebook(codebook, (6, 8)), rows


def naive_agreement(ranked_by, chosen_by, k):
    n, penalty = len(ranked_by), 0
    for i in range(n):
        others = [j for j in range(n) if j != i]
        ranking = sorted(others, key=lambda j: ranked_by[i, j])
        penalty += sum(max(0, ranking.index(j) + 1 - k) for j in sorted(others, key=lambda j: chosen_by[i, j])[:k])
    return 1 - penalty * 2 / (n * k * (2 * n - 3 * k - 1))


def test_explained_variance_is_r_squared_of_the_winners(sheet, rng):
    som, rows = sheet
    weights = rng.random(len(rows))
    expected = r2_score(rows, som.codebook_[som.predict(rows)], sample_weight=weights, multioutput="variance_weighted")
    assert quality.explained_variance(som, rows, sample_weight=weights) == pytest.approx(expected)


def test_explained_variance_with_gaps_and_feature_weights(sheet, rng):
    som, rows = sheet
    factors = np.array([1, 9, 0.1, 2, 1])
    som = SOM.from_codebook(som.codebook_, (6, 8), feature_weights=factors)
    rows[:, 1:][rng.random((200, 4)) < 0.3] = np.nan
    left = reference.distances(rows, som.codebook_, factors).min(1)
    total = reference.distances(rows, np.nanmean(rows, 0)[None], factors)
    assert quality.explained_variance(som, rows) == pytest.approx(1 - (left**2).sum() / (total**2).sum())


def test_identical_rows_have_no_variance_to_explain():
    rows = np.full((37, 3), 0.1)
    assert np.isnan(quality.explained_variance(SOM(shape=(2, 2)).fit(rows), rows))


@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
def test_distortion_follows_its_definition(rng, shape, topology, wrap):
    codebook, rows = reference.sheet(rng, shape, 3, 30)
    rows[::4, 1] = np.nan
    som = SOM.from_codebook(codebook, shape, topology=topology, wrap=wrap)
    distances = reference.distances(rows, codebook)
    pull = reference.neighborhood(shape, topology, wrap, "gaussian", 1.5)[distances.argmin(1)]
    assert quality.distortion(som, rows, sigma=1.5) == pytest.approx((pull * distances**2).sum(1).mean())


@pytest.mark.parametrize("k", [1, 5, 12])
def test_trustworthiness_and_continuity_match_scikit_learn(sheet, k):
    som, rows = sheet
    places = som.transform(rows)
    assert quality.trustworthiness(som, rows, k=k) == pytest.approx(
        manifold.trustworthiness(rows, places, n_neighbors=k)
    )
    assert quality.continuity(som, rows, k=k) == pytest.approx(manifold.trustworthiness(places, rows, n_neighbors=k))


def test_neighbourhoods_follow_the_wrap_the_feature_weights_and_the_gaps(rng):
    codebook, rows = reference.sheet(rng, (4, 6), 4, 60, noise=0.3)
    rows[::3, 2], factors = np.nan, np.array([5, 1, 0.2, 1])
    som = SOM.from_codebook(codebook, (4, 6), wrap="torus", feature_weights=factors)
    filled = np.where(np.isnan(rows), np.nanmean(rows, 0), rows)
    in_data, places = reference.distances(rows, filled, factors), som.transform(rows)
    copies = [(x * 6, y * 4 * 0.75**0.5) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    on_map = np.min([reference.distances(places, places + shift) for shift in copies], axis=0)
    assert quality.trustworthiness(som, rows, k=4) == pytest.approx(naive_agreement(in_data, on_map, 4))
    assert quality.continuity(som, rows, k=4) == pytest.approx(naive_agreement(on_map, in_data, 4))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 7, 7, 9, 3], np.int32),
        ["3", "7", "7", "9", "3"],
        pl.Series(["c", "g", "g", "i", "c"], dtype=pl.Categorical),
        pd.Series(["c", "g", "g", "i", "c"], dtype="category"),
    ],
)
def test_purity(labels):
    som = SOM.from_codebook([[0.0], [10.0]], (1, 2))
    assert quality.purity(som, [[0], [1], [2], [3], [9]], labels) == pytest.approx(3 / 5)
    assert quality.purity(som, [[0], [1], [2], [3], [9]], labels, sample_weight=[5, 1, 1, 1, 2]) == pytest.approx(0.7)


@pytest.mark.parametrize(
    "labels",
    [["a", "a", "b", None], ["a", "a", "b", np.nan], [1, 1, 2, np.nan], pd.array(["a", "a", "b", None], "string")],
)
def test_rows_without_a_label_are_left_out(labels):
    assert quality.purity(SOM.from_codebook([[0.0]], (1, 1)), np.zeros((4, 1)), labels) == pytest.approx(2 / 3)


def test_dead_units():
    som = SOM.from_codebook([[0.0], [5.0], [10.0], [15.0]], (2, 2))
    assert quality.dead_units(som, [[0.0], [1.0], [9.0], [np.nan]]) == 0.5
    assert quality.dead_units(som, [[0.0], [1.0], [9.0], [np.nan]], sample_weight=[1, 1, 0, 1]) == 0.75


@pytest.mark.parametrize("name", ["explained_variance", "distortion", "trustworthiness", "continuity", "dead_units"])
def test_unplaced_rows_and_frames_change_nothing(sheet, name, recwarn):
    (som, rows), measure = sheet, getattr(quality, name)
    expected = pytest.approx(measure(som, rows))
    assert measure(som, np.r_[np.full((9, 5), np.nan), rows]) == expected
    for frame in (pd.DataFrame(rows, columns=list("abcde")), pl.DataFrame(rows, schema=list("abcde"))):
        named = SOM((6, 8), init=som.codebook_, n_epochs=0).fit(frame)
        assert measure(named, frame) == expected
        assert list(named.feature_names_in_) == list("abcde")
    assert not recwarn


def test_mistakes_are_named(sheet):
    som, rows = sheet
    with pytest.raises(ValueError, match="not fitted"):
        quality.distortion(SOM(), rows)
    with pytest.raises(TypeError, match="Pass its map, som_"):
        quality.summary(SOMClustering(n_clusters=2).fit(rows), rows)
    with pytest.raises(ValueError, match="below half of the 200 rows"):
        quality.continuity(som, rows, k=100)
    with pytest.raises(ValueError, match="each of the 200 rows"):
        quality.purity(som, rows, [1, 2])
    with pytest.raises(ValueError, match="sample_weight"):
        quality.dead_units(som, rows, sample_weight=-np.ones(200))
    with pytest.raises(ValueError, match="No row can be measured"):
        quality.summary(som, rows * np.nan)


@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
def test_distances_on_the_grid(shape, topology, wrap):
    grid = Grid(shape, topology, wrap)
    offsets = reference.grid_offsets(shape, topology, wrap)
    assert grid.squared_distances(grid.positions, grid.positions) == pytest.approx(np.square(offsets).sum(2))
    assert np.abs(grid.displacement(grid.positions[:, None], grid.positions)) == pytest.approx(offsets)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["plain", "repeated", "huge", "tiny", "whole"])
def test_sparse_rows_get_from_a_product_the_distances_that_differences_give(rng, metric, kind):
    rows = rng.normal(size=(60, 130)) * (rng.random((60, 130)) < 0.3) * {"huge": 1e200, "tiny": 1e-200}.get(kind, 1)
    if kind == "repeated":
        rows[:20] = rows[20:40]
    elif kind == "whole":
        rows = (3 * rows).round()
    som = SOM.from_codebook(rows, (6, 10), metric=metric)
    found, expected = compute_pairwise_distances(som, Sample(csr_array(rows), np.ones(60)))[0], som.distances(rows)
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), rtol=2e-7, atol=1e-15)
    if kind == "whole" and metric == "euclidean":
        assert len(np.unique(found)) == len(np.unique(expected))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (4, 8), (90, 91)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mutual_information_follows_its_definition_on_any_number_of_threads(rng, shape, dtype):
    codebook, rows = (rng.normal(size=(n, 3)).astype(dtype) for n in (shape[0] * shape[1], 150))
    rows[::7, 1], weights = np.nan, rng.random(150)
    for spread in (1e-3, 0.7):
        firing = softmax(-0.5 * (reference.distances(rows, codebook) / spread) ** 2, axis=1)
        expected = entropy(weights @ firing) - np.average(entropy(firing, axis=1), weights=weights)
        maps = (SOM.from_codebook(codebook, shape, n_threads=n_threads) for n_threads in (1, 3))
        one, three = (quality.mutual_information(som, rows, spread=spread, sample_weight=weights) for som in maps)
        assert one == three == pytest.approx(expected, rel=1e-5 if dtype == np.float32 else 1e-9, abs=1e-12)


@pytest.mark.parametrize("name", ["quantization_error", "topographic_error"])
def test_the_two_errors_are_called_as_the_other_measures_are(sheet, name):
    (som, rows), weights = sheet, np.arange(len(sheet[1]))
    assert getattr(quality, name)(som, rows, sample_weight=weights) == getattr(som, name)(rows, weights)
