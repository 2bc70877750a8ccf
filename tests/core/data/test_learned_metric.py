"""The distance that is learned from labels, and units labelled by the classes' means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from somatlas import SOM, OnlineSOM, SOMClassifier, SOMRegressor
from somatlas.estimators import metric as _metric


def hidden_classes(rng, n):
    """Three classes along one narrow feature, among wide ones that say nothing."""
    y = np.arange(n) % 3
    return np.c_[y + rng.normal(0, 0.2, n), rng.normal(0, 20, (n, 7))], y


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits"])
def test_it_beats_euclidean_on_held_out_rows(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = RepeatedStratifiedKFold(n_splits=3, n_repeats=1 + 3 * (len(X) < 1000), random_state=0)
    plain, learned = (
        cross_val_score(
            make_pipeline(StandardScaler(), SOMClassifier(SOM(metric=metric), random_state=0)), X, y, cv=folds
        )
        for metric in ("euclidean", "learned")
    )
    assert learned.mean() > plain.mean() + 0.005


def test_it_is_the_stated_discriminant(rng):
    X, y = rng.normal(size=(90, 4)) @ rng.normal(size=(4, 4)), np.arange(90) % 3
    X += rng.normal(size=(3, 4))[y]
    som = SOM((3, 3), metric="learned", metric_params={"shrinkage": 0.3, "floor": 0.25}).fit(X, y)
    means = np.array([X[y == code].mean(0) for code in range(3)])
    within = np.cov((X - means[y]).T, ddof=0)
    values, axes = np.linalg.eigh(0.7 * within + np.diag(0.3 * within.diagonal() + 0.01 * X.var(0)))
    white = axes / np.sqrt(values)
    apart, turn = np.linalg.eigh(np.cov((means @ white).T))
    apart = np.sqrt(apart * (apart > 1e-9))
    form = white @ turn @ np.diag(0.75 * apart / apart.mean() + 0.25) @ turn.T @ white.T
    assert_allclose(som.metric_matrix_, form, atol=1e-9)
    assert_allclose(som.distances(X), cdist(X, som.codebook_, "mahalanobis", VI=form))


@pytest.mark.parametrize("kind", [SOM, OnlineSOM])
def test_it_finds_classes_whatever_the_units_of_the_features(rng, kind):
    (X, y), (new, truth) = hidden_classes(rng, 300), hidden_classes(rng, 300)
    partly = np.where(np.arange(300) < 150, y, np.nan)
    for factor, shift in [(1, 0), (1e-25, 0), (1e20, 0), (1, 1.7e9)]:
        model = SOMClassifier(kind((6, 6), metric="learned"), random_state=0).fit(X * factor + shift, partly)
        assert model.score(new * factor + shift, truth) > 0.93
    assert SOMClassifier(kind((6, 6)), random_state=0).fit(X, partly).score(new, truth) < 0.5


def test_minus_one_is_a_class_unless_it_is_named_as_the_mark(rng):
    def learn(y, **params):
        return SOM((2, 2), metric="learned", metric_params=params).fit(X, y).metric_matrix_

    X, y = hidden_classes(rng, 90)
    assert_array_equal(learn(y - 1), learn(y))
    without_first = learn(np.where(y == 0, np.nan, y))
    assert_array_equal(learn(y - 1, unlabeled=-1), without_first)
    classifier = SOMClassifier(SOM((2, 2), metric="learned"), unlabeled=-1).fit(X, y - 1)
    assert_array_equal(classifier.som_.metric_matrix_, without_first)


def test_a_stream_learns_it_from_the_first_batch(rng):
    X, y = hidden_classes(rng, 300)
    som = OnlineSOM((4, 4), metric="learned", random_state=0).partial_fit(X[:200], y[:200])
    before = som.metric_matrix_
    assert_array_equal(som.partial_fit(X[200:]).metric_matrix_, before)


def test_many_rows_are_thinned_but_not_those_of_a_rare_class(rng, monkeypatch):
    X, y = hidden_classes(rng, 6000)
    kept = (y < 2) | (np.arange(6000) < 30)
    monkeypatch.setattr(_metric, "_MOST_LEARNED_VALUES", 8 * 600)
    model = SOMClassifier(SOM(metric="learned"), class_weight="balanced", random_state=0).fit(X[kept], y[kept])
    assert model.score(X[~kept], y[~kept]) > 0.8


def test_odd_tables_give_a_finite_metric(rng):
    y = np.arange(8) % 2
    for X in (np.zeros((8, 3)), np.c_[y, np.ones(8)], rng.normal(size=(8, 100)), y[:, None]):
        assert np.isfinite(SOM((2, 2), metric="learned").fit(X, y).distances(X)).all()


def test_what_cannot_be_learned_is_named(rng):
    X, y = hidden_classes(rng, 30)
    for labels, message in [(None, "requires y"), (0 * y, "two classes"), (y[1:], "30 rows, but y has 29")]:
        with pytest.raises(ValueError, match=message):
            SOM(metric="learned").fit(X, labels)
    with pytest.raises(ValueError, match="floor of metric_params must be a number from 0 to 1"):
        SOM(metric="learned", metric_params={"floor": 2}).fit(X, y)
    with pytest.raises(ValueError, match="from one target"):
        SOMRegressor(SOM(metric="learned")).fit(X, X[:, :2])


def test_means_are_steadier_than_votes_on_overlapping_classes(rng):
    y = np.arange(6200) % 2
    X = rng.normal(size=(6200, 2)) + y[:, None]
    votes, means = (
        SOMClassifier(SOM((10, 10)), labeling=labeling, n_neighbors=1, random_state=0).fit(X[:200], y[:200])
        for labeling in ("votes", "means")
    )
    assert means.score(X[200:], y[200:]) > max(0.74, votes.score(X[200:], y[200:]) + 0.02)  # 0.76 is the best possible
    assert_allclose(means.predict_proba(X)[y == 1, 1].mean(), 0.68, atol=0.06)
