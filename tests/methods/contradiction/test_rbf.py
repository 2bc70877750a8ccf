"""The RBF layer against Orr's formulas, written out with matrices."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes, load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM, ContradictionSOM, RBFClassifier, RBFRegressor, load
from somatlas.errors import InputError
from somatlas.io.archive import read_archive, write_archive
from somatlas.methods.contradiction.rbf import estimators, layer


def design(rows, centres, spread):
    return np.exp(-np.square((rows[:, None] - centres) / (spread * np.ptp(rows, axis=0))).sum(2))


def solved(H, y, penalty):
    """The weights and their GCV."""
    solver = np.linalg.pinv(np.vstack([H, np.sqrt(penalty) * np.eye(H.shape[1])]))[:, : len(y)]
    P = np.eye(len(y)) - H @ solver
    return solver @ y, len(y) * np.square(P @ y).sum() / P.trace() ** 2


@pytest.fixture
def problem(rng):
    rows = rng.random((80, 2)) * [1, 50]
    return rows, np.sin(5 * rows[:, 0]) + rows[:, 1] / 50 + 0.2 * rng.normal(size=80)


def test_worked_numbers():
    model = RBFRegressor("all").fit([[0], [0], [0]], [1, 2, 3])
    assert (model.penalty_, model.coef_[0], model.gcv_) == pytest.approx((3 / 11, 11 / 6, 1.44), rel=1e-3)


@pytest.mark.parametrize("centers", [SOM((3, 4)), "all"])
def test_the_search_is_no_worse_than_a_grid(problem, centers):
    rows, y = problem
    model = RBFRegressor(centers).fit(rows, y)
    H = design(rows, model.centers_, model.spread_)
    weights, gcv = solved(H, y, model.penalty_)
    assert model.gcv_ == pytest.approx(gcv, rel=1e-4)
    assert_allclose(model.predict(rows), H @ weights, atol=1e-4)
    grid = [(spread, penalty) for spread in (0.1, 0.3, 0.5, 1, 3) for penalty in np.logspace(-7, 1, 17)]
    assert model.gcv_ <= 1.0001 * min(solved(design(rows, model.centers_, s), y, penalty)[1] for s, penalty in grid)
    fixed = RBFRegressor(centers, spread=0.4, penalty=0.5).fit(rows, y)
    assert_allclose(fixed.coef_, solved(design(rows, fixed.centers_, 0.4), y, 0.5)[0], atol=1e-9)


@pytest.mark.parametrize("centers", ["all", "forward"])
def test_caution_counts_each_degree_of_freedom_more(problem, centers):
    rows, y = problem
    model = RBFRegressor(centers, spread=0.2, caution=2).fit(rows, y)
    H = design(rows, model.centers_, 0.2)
    used = np.trace(H @ np.linalg.solve(H.T @ H + model.penalty_ * np.eye(H.shape[1]), H.T))
    assert model.gcv_ == pytest.approx(80 * np.square(model.predict(rows) - y).sum() / (80 - 2 * used) ** 2)
    assert model.score(rows, y) < RBFRegressor(centers, spread=0.2, caution=1).fit(rows, y).score(rows, y)


def test_forward_selection_is_greedy_least_squares(problem):
    rows, y = problem
    H, chosen, scores = design(rows, rows, 0.3), [], []
    while len(scores) - 1 - np.argmin(scores or [0]) < 3:
        errors = [np.linalg.lstsq(H[:, [*chosen, j]], y)[1].sum() or np.inf for j in range(80)]
        chosen.append(np.argmin(errors))
        scores.append(80 * min(errors) / (80 - len(chosen)) ** 2)
    kept, model = chosen[: np.argmin(scores) + 1], RBFRegressor("forward", spread=0.3, caution=1).fit(rows, y)
    assert_array_equal(model.centers_, rows[kept])
    assert model.gcv_ == pytest.approx(min(scores))
    assert_allclose(model.coef_, np.linalg.lstsq(H[:, kept], y)[0], rtol=1e-6)


@pytest.mark.parametrize(("centers", "shift"), [(None, 1e9), ("forward", 0)])
def test_the_defaults_cope_with_noise_and_with_targets_far_from_zero(centers, shift):
    X, y = load_diabetes(return_X_y=True)
    assert RBFRegressor(centers).fit(X[:250], y[:250] + shift).score(X[250:], y[250:] + shift) > 0.4


def test_each_target_has_its_own_penalty_and_its_unit_does_not_matter(problem):
    rows, y = problem
    targets = np.c_[y, rows[:, 0] ** 2]
    som = SOM((3, 4), sigma_end=0.7)
    both, scaled = (RBFRegressor(som).fit(rows, targets * factors) for factors in (1, [1e-30, 1e30]))
    assert both.penalty_[1] < both.penalty_[0]
    assert_allclose(scaled.predict(rows) / [1e-30, 1e30], both.predict(rows), atol=1e-6)
    assert_allclose(RBFRegressor(som, spread=both.spread_).fit(rows, y).predict(rows), both.predict(rows)[:, 0])


def test_pieces_samples_and_threads(problem, monkeypatch):
    rows, y = problem
    whole = RBFRegressor(SOM((3, 4)), n_threads=1).fit(rows, y)
    monkeypatch.setattr(estimators, "_BLOCK_VALUES", 100)
    assert_allclose(RBFRegressor(SOM((3, 4))).fit(rows, y).predict(rows), whole.predict(rows), atol=1e-6)
    sampled = RBFRegressor("all", max_rows=50, max_centers=20, random_state=0).fit(rows, y)
    assert len(sampled.centers_) == 20
    H = design(rows, sampled.centers_, sampled.spread_)
    assert sampled.gcv_ == pytest.approx(solved(H, y, sampled.penalty_)[1], rel=1e-3)
    assert_array_equal(*(RBFRegressor("all", n_threads=n).fit(rows, y).coef_ for n in (1, 3)))


def test_closing_in_finds_any_single_minimum():
    for wanted in layer.SPREADS:

        def fit_best(spreads, wanted=wanted):
            distance, spread = min((abs(np.log(spread / wanted)), spread) for spread in spreads)
            return layer.OutputLayer(spread, None, None, None, 1 + distance)

        assert layer.bisect_spreads(fit_best).spread == wanted


@pytest.mark.parametrize("centers", [None, "all", "forward"])
def test_missing_values_constants_and_far_rows(problem, centers):
    rows, y = np.c_[problem[0], np.full(80, 3.0)], problem[1]
    rows[::9, 1] = rows[5] = np.nan
    model = RBFRegressor(centers, center_targets=True).fit(rows, y)
    assert model.score(rows, y) > 0.8
    assert_allclose(model.predict([[np.nan] * 3, [1e200, 0, 3]]), np.delete(y, 5).mean())
    assert model.predict([[0.5, 20, 3]]) == model.predict([[0.5, 20, 9]])
    with pytest.raises(ValueError, match="Column 2 contains infinity"):
        model.predict([[0, 0, np.inf]])
    assert_allclose(RBFRegressor(centers).fit(rows, 0 * y).predict(rows), 0)


def test_sparse_rows_and_small_weights(problem):
    rows, y = problem
    expected = RBFRegressor("all").fit(rows, y).predict(rows)
    assert_allclose(RBFRegressor("all").fit(csr_array(rows), y).predict(csr_array(rows)), expected, atol=1e-6)
    assert_allclose(RBFRegressor("all").fit(rows, y, np.full(80, 1 / 80)).predict(rows), expected, atol=1e-6)


@pytest.mark.parametrize("model", [RBFRegressor(spread=0.5), RBFClassifier("forward", spread=0.5)])
def test_rows_that_are_not_in_memory_are_read_in(problem, model, tmp_path):
    rows, y = problem[0], (problem[1] > 0.5).astype(int)
    expected = model.fit(rows, y).predict(rows)
    pd.DataFrame(rows, columns=["a", "b"]).to_parquet(path := str(tmp_path / "rows.parquet"))
    for X in (da.from_array(rows, (30, 2)), path):
        assert_allclose(model.fit(X, da.from_array(y, 50)).predict(X), expected, atol=1e-6)
        with pytest.raises(ValueError, match=r"\[80, 79\]"):
            model.fit(X, y[1:])


def test_the_classifier_and_a_search_over_beta():
    X, y = load_iris(return_X_y=True)
    names = np.array(["a", "b", "c"], object)[y]
    model = RBFClassifier(caution=1.4).fit(X, np.where(np.arange(150) % 2, None, names))
    assert model.score(X[1::2], names[1::2]) > 0.93
    assert_allclose(model.predict_proba([[np.nan] * 4, [99] * 4]), 1 / 3)
    search = GridSearchCV(RBFClassifier(ContradictionSOM((3, 3)), spread=1), {"centers__beta": [1, 15]}, cv=3)
    assert search.fit(X, y).best_estimator_.som_.beta == search.best_params_["centers__beta"]
    assert search.best_score_ > 0.9


def test_minus_one_is_a_class_unless_it_marks_unlabelled_rows(rng):
    y = np.repeat([-1, 0, 1], 30)
    X = 10 * np.eye(3)[y] + rng.normal(size=(90, 3))
    assert_array_equal(RBFClassifier(SOM((3, 3))).fit(X, y).predict(X), y)
    assert RBFClassifier(SOM((3, 3)), unlabeled=-1).fit(X, y).classes_.tolist() == [0, 1]


@pytest.mark.parametrize("model", [RBFRegressor(), RBFRegressor("forward", spread=[1, 2]), RBFClassifier("all")])
def test_model_files(problem, model, tmp_path):
    frame, y = pd.DataFrame(problem[0], columns=["a", "b"]), (problem[1] > 0.5).astype(int)
    model.fit(frame, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    assert (loaded.penalty_, loaded.gcv_) == (model.penalty_, model.gcv_)
    state = read_archive(tmp_path / "model")
    write_archive(tmp_path / "model", state | {"gains": state["gains"][:1]})
    with pytest.raises(ValueError, match="does not match"):
        load(tmp_path / "model")


def test_a_frozen_map_is_used_as_it_is(problem):
    frame = pd.DataFrame(problem[0], columns=["a", "b"])
    som = SOM((3, 4)).fit(frame[:40])
    model = RBFRegressor(FrozenEstimator(som)).fit(frame, problem[1])
    assert_array_equal(model.centers_, som.codebook_)
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame[["b", "a"]], problem[1])
    assert list(model.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="not fitted"):
        RBFRegressor(FrozenEstimator(SOM())).fit(*problem)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"centers": "ridge"}, "centers must be"),
        ({"centers": np.zeros((2, 2))}, "centers must be"),
        ({"spread": []}, "spread must be"),
        ({"spread": [1, 0]}, "spread must be"),
        ({"spread": [[1, 2], [3]]}, "spread must be"),
        ({"caution": 0.5}, "caution must be"),
        ({"penalty": 0}, "penalty must be"),
        ({"centers": "forward", "penalty": 1}, "no penalty"),
        ({"centers": "all", "max_centers": 0}, "max_centers must be"),
    ],
)
def test_bad_parameters(problem, params, cause):
    with pytest.raises(InputError, match=cause):
        RBFRegressor(**params).fit(*problem)


@parametrize_with_checks([RBFRegressor(spread=[0.5, 2]), RBFClassifier("forward", spread=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("centres", ["all", "forward"])
def test_rows_in_parts_give_the_same_layer(centres, rng, monkeypatch):
    X, weights = rng.normal(size=(900, 3)), rng.integers(3, size=900)

    def fitted(n_threads):
        model = RBFRegressor(centres, spread=0.3, max_centers=20, n_threads=n_threads, random_state=0)
        return model.fit(X, np.sin(X[:, :2]), sample_weight=weights)

    whole = fitted(1)
    monkeypatch.setattr(estimators, "_PART_VALUES", 1)
    np.testing.assert_allclose(fitted(1).predict(X), whole.predict(X), atol=1e-9)
    np.testing.assert_allclose(fitted(1).gcv_, whole.gcv_)
    np.testing.assert_array_equal(fitted(3).coef_, fitted(1).coef_)
