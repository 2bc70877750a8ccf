import numpy as np
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from somatlas import SOM, SOMClassifier, SOMRegressor, load
from somatlas.estimators.supervised.blending import count_observations, find_blend, fit_coefficients
from somatlas.io.archive import read_archive, write_archive


def naive_blend(rows, codebook, k):
    squares = np.square(reference.distances(rows, codebook))
    ranked = np.sort(squares)
    weights = ((ranked[:, [k]] - squares) / (ranked[:, [k]] - ranked[:, :1])).clip(0) ** {2: 1, 7: 1, 31: 3}[k]
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("k", [2, 7, 31])
def test_an_answer_is_the_blend_of_the_reference(rng, k):
    rows, new = rng.normal(size=(2, 300, 3))
    model = SOMRegressor(n_neighbors=k, random_state=0).fit(rows, rows[:, :2] ** 2)
    assert_allclose(model.predict(new), naive_blend(new, model.som_.codebook_, k) @ model.coef_)


def test_clean_targets_are_sharpened_to_least_squares_and_noise_is_only_averaged(rng):
    som = SOM((5, 5), random_state=0).fit(rows := rng.normal(size=(2000, 2)))
    blend, truth, ones = find_blend(som, rows, 8)[0], rng.normal(size=(25, 1)), np.ones(2000)
    assert_allclose(blend @ fit_coefficients(blend, blend @ truth, ones, 0 * truth), blend @ truth, atol=0.1)
    noise = rng.normal(size=(2000, 3))
    assert_allclose(fit_coefficients(blend, noise, ones, np.zeros((25, 3))), (blend.T @ noise) / blend.sum(0)[:, None])


def test_weights_count_as_repeats_in_any_unit(rng):
    rows, counts = rng.normal(size=(200, 2)), rng.integers(0, 4, 200)
    som, y = FrozenEstimator(SOM((6, 6), random_state=0).fit(rows)), (rows[:, 0] > rng.normal(size=200)).astype(int)
    repeated = SOMClassifier(som).fit(rows.repeat(counts, 0), y.repeat(counts)).predict_proba(rows)
    for factor in (1, 1e-9, 1e9):
        assert_allclose(SOMClassifier(som).fit(rows, y, counts * factor).predict_proba(rows), repeated, atol=1e-9)
    assert repeated.min() >= 0
    assert count_observations(np.array([0, 2, 3.0])) == pytest.approx(25 / 13)


@pytest.mark.parametrize("factor", [1e-150, 1e150])
def test_the_units_of_rows_and_targets_do_not_matter(rng, factor):
    rows, codebook = rng.normal(size=(200, 2)), rng.normal(size=(16, 2))
    answers = [
        SOMRegressor(FrozenEstimator(SOM.from_codebook(codebook * f, (4, 4)))).fit(rows * f, rows[:, 0] * f).coef_ / f
        for f in (1, factor)
    ]
    assert_allclose(*answers)


def test_a_file_without_coefficients_answers_from_one_unit(rng, tmp_path):
    model = SOMRegressor(random_state=0).fit(rows := rng.normal(size=(100, 2)), rows[:, 0])
    model.save(path := tmp_path / "m")
    state = read_archive(path)
    del state["coefficients"], state["n_blended"], state["params"]["n_neighbors"]
    write_archive(path, state)
    assert_array_equal(load(path).predict(rows), model.unit_values_[model.som_.predict(rows)])
    assert load(path).n_neighbors == 1


@pytest.mark.parametrize(
    "data", [load_diabetes(return_X_y=True), *(make_friedman1(2000, d, noise=1, random_state=0) for d in (5, 10))]
)
def test_regression_is_as_good_as_nearest_neighbours(data):
    models, folds = (SOMRegressor(random_state=0), KNeighborsRegressor()), KFold(shuffle=True, random_state=0)
    ours, theirs = (cross_val_score(model, *data, cv=folds).mean() for model in models)
    assert ours > theirs - 0.03


def test_classification_is_as_good_as_nearest_neighbours(data_dir):
    leads = []
    names = [f"clusters/{name}" for name in ("letter", "satimage", "texture", "pendigits")]
    for name in [*names, "tables/fashion_mnist_test"]:
        table = pl.read_parquet(data_dir / f"{name}.parquet")
        rows, y = table[:, :-1].to_numpy().astype(np.float32), table[:, -1].to_numpy()
        train, test, known, truth = train_test_split(rows, y, stratify=y, random_state=30)
        models = SOMClassifier(random_state=0), KNeighborsClassifier()
        ours, theirs = (model.fit(train, known).score(test, truth) for model in models)
        leads.append(ours - theirs)
    assert min(leads) > -0.02
    assert np.mean(leads) >= 0
