import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM, RBFClassifier, RBFRegressor, SOMClassifier, SOMRegressor, load
from somatlas.io.archive import read_archive, write_archive


def line(*values):
    return FrozenEstimator(SOM.from_codebook(np.c_[list(values)], (1, len(values))))


@parametrize_with_checks([SOMClassifier(), SOMRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [SOMClassifier, SOMRegressor, RBFClassifier, RBFRegressor])
@pytest.mark.parametrize("form", ["query", "rows.parquet", "rows.npy"])
def test_rows_may_be_a_query_or_a_file(kind, form, rng, tmp_path):
    frame, y = pl.DataFrame(rng.normal(size=(60, 2))), np.arange(60) % 2
    frame.write_parquet(tmp_path / "rows.parquet")
    np.save(tmp_path / "rows.npy", frame.to_numpy())
    X, som = frame.lazy() if form == "query" else str(tmp_path / form), SOM((3, 3), n_epochs=2)
    assert_allclose(kind(som).fit(X, y).predict(X), kind(som).fit(frame, y).predict(frame), atol=1e-6)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        kind(som).fit(X, y[1:])


@pytest.mark.parametrize("kind", [np.int32, np.uint8, float, str, object])
def test_a_unit_takes_its_most_frequent_label(kind):
    y = np.array([3, 7, 7, 9]).astype(kind)
    classifier = SOMClassifier(SOM((1, 1))).fit(np.zeros((4, 2)), y)
    assert_array_equal(classifier.predict([[0, 0]]), y[[1]], strict=kind is not object)
    assert_array_equal(classifier.predict_proba([[0, 0]]), [[0.25, 0.5, 0.25]])


def test_occupied_units_equal_the_reference(rng):
    rows, labels, targets = rng.normal(size=(300, 3)), rng.integers(4, size=300), rng.normal(size=(300, 2))
    som, weights = FrozenEstimator(SOM((9, 9), random_state=0).fit(rows)), rng.uniform(0.1, 5, 300)
    winners = reference.distances(rows, som.codebook_).argmin(1)
    shares = (winners[:, None] == winners) * weights
    shares /= shares.sum(1, keepdims=True)
    assert_allclose(
        SOMClassifier(som, n_neighbors=1).fit(rows, labels, weights).predict_proba(rows), shares @ np.eye(4)[labels]
    )
    assert_allclose(SOMRegressor(som, n_neighbors=1).fit(rows, targets, weights).predict(rows), shares @ targets)


def test_empty_units_borrow_from_their_neighbours():
    som, rows = line(0, 1, 2, 3, 4, 5), [[0], [0], [0], [3]]
    assert_allclose(SOMRegressor(som).fit(rows, [0, 0, 0, 6]).unit_values_, [0, 2, 4, 6, 6, 6], atol=0.02)
    assert "".join(SOMClassifier(som, n_neighbors=1).fit(rows, list("aaab")).predict(np.c_[0:6])) == "aabbbb"


def test_borrowing_reaches_every_unit_and_crosses_a_seam():
    assert_allclose(SOMRegressor(line(*range(500))).fit([[0]], [7]).unit_values_, 7)
    ring = FrozenEstimator(SOM.from_codebook(np.c_[0:6], (1, 6), wrap="cylinder"))
    assert_allclose(SOMRegressor(ring, n_neighbors=1).fit([[0], [4]], [0, 8]).predict([[5]]), 4)


def test_a_row_that_cannot_be_placed_gets_the_prior():
    rows, nowhere = [[0], [1], [1], [1]], [[np.nan]]
    classifier = SOMClassifier(line(0, 1)).fit(rows, list("abbb"))
    assert_allclose(classifier.predict_proba(nowhere), [[0.25, 0.75]])
    assert classifier.predict(nowhere) == "b"
    assert_allclose(classifier.set_params(class_weight="balanced").fit(rows, list("abbb")).predict_proba(nowhere), 0.5)
    assert_allclose(SOMRegressor(line(0, 1)).fit(rows, [0, 4, 4, 4]).predict(nowhere), [3])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([0, None, 1, 1], [0, 1]),
        ([0, np.nan, 1, 1], [0, 1]),
        (["a", np.nan, "b", "b"], ["a", "b"]),
        (pd.Series(["a", None, "b", "b"], dtype="string"), ["a", "b"]),
        (pd.Series(["a", None, "b", "b"], dtype="category"), ["a", "b"]),
        (pd.Series([0, None, 1, 1], dtype="Int64"), [0, 1]),
        (pl.Series(["a", None, "b", "b"]), ["a", "b"]),
        (pl.Series([False, None, True, True]), [False, True]),
    ],
)
def test_unlabelled_rows_do_not_vote(y, classes):
    classifier = SOMClassifier(line(0, 1)).fit([[0], [0], [1], [1]], y)
    assert classifier.classes_.tolist() == classes
    assert_array_equal(classifier.unit_proba_, np.eye(2))


@pytest.mark.parametrize(
    ("y", "unlabeled", "classes"),
    [
        ([-1, 1, 1], "auto", [-1, 1]),
        ([-2, -1, 0], "auto", [-2, -1, 0]),
        ([-1, 0, 1], None, [-1, 0, 1]),
        ([-1, 1, 1], -1, [1]),
        ([-1, 0, 1], "auto", [0, 1]),
        (["a", -1, "b"], -1, ["a", "b"]),
        (["a", "?", "b"], "?", ["a", "b"]),
    ],
)
def test_the_mark_of_an_unlabelled_row(y, unlabeled, classes):
    assert SOMClassifier(unlabeled=unlabeled).fit([[0], [1], [2]], y).classes_.tolist() == classes


@pytest.mark.parametrize("som", [None, SOM(metric="learned")])
def test_minus_one_is_a_class_by_default(som):
    rows, y = make_blobs(300, 5, centers=3, random_state=1)
    classifier = SOMClassifier(som, random_state=0).fit(rows, y - 1)
    assert classifier.classes_.tolist() == [-1, 0, 1]
    assert classifier.score(rows, y - 1) == 1


def test_one_label_for_each_group_is_enough():
    rows, truth = make_blobs(3000, 5, centers=4, random_state=1)
    y, known = np.full(3000, -1), np.unique(truth, return_index=True)[1]
    y[known] = truth[known]
    assert SOMClassifier(unlabeled=-1, random_state=0).fit(rows, y).score(rows, truth) > 0.98


def test_class_weights_scale_the_votes():
    for class_weight, shares in [("balanced", [0.5, 0.5]), ({"b": 6}, [1 / 3, 2 / 3])]:
        classifier = SOMClassifier(SOM((1, 1)), class_weight=class_weight).fit(np.zeros((4, 1)), list("aaab"))
        assert_allclose(classifier.unit_proba_, [shares])


def test_each_target_has_its_own_gaps():
    y = [[1, np.nan], [3, 10], [np.nan, np.nan], [np.nan, 20]]
    assert_allclose(SOMRegressor(line(0, 1)).fit([[0], [0], [1], [1]], y).unit_values_, [[2, 10], [2, 20]])


def test_regression_is_close_to_nearest_neighbours(rng):
    rows = rng.uniform(-2, 2, (6000, 3))
    y = np.c_[np.sin(2 * rows[:, 0]) + rows[:, 1], rows[:, 1] * rows[:, 2]] + rng.normal(0, 0.2, (6000, 2))
    train, test, known, truth = train_test_split(rows, y, random_state=0)
    baseline = KNeighborsRegressor().fit(train, known).score(test, truth)
    assert SOMRegressor(random_state=0).fit(train, known).score(test, truth) > baseline - 0.04


@pytest.mark.parametrize(
    ("estimator", "y", "cause"),
    [
        (SOMClassifier(unlabeled=-1), [None, -1, np.nan], "No row has a label"),
        (SOMClassifier(), [0.5, 1.5, 2], "Unknown label type: continuous"),
        (SOMClassifier(), [0, np.inf, 1], "y contains infinity"),
        (SOMClassifier(), ["a", 1, 2], "mixes text and other labels, such as 1 and 'a'"),
        (SOMClassifier(), [0, 1], "inconsistent numbers of samples"),
        (SOMClassifier(), [None, None, 1], "No labelled row can be placed"),
        (SOMClassifier(class_weight="even"), [0, 1, 1], "class_weight must be"),
        (SOMClassifier(class_weight={0: -1}), [0, 1, 1], "class_weight must be finite and not negative"),
        (SOMClassifier(class_weight={"0": 2}), [0, 1, 1], "not in class_weight"),
        (SOMClassifier("map"), [0, 1, 1], "som must be a somatlas map"),
        (SOMRegressor(), [[1, np.nan], [2, np.nan], [3, 4]], "Target 1 of y has no value"),
        (SOMRegressor(), [1, np.inf, 2], "y contains infinity"),
        (SOMRegressor(), ["a", "b", "c"], "could not convert string"),
    ],
)
def test_bad_input(estimator, y, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit([[0], [1], [np.nan]], y)
    assert not hasattr(estimator, "som_")


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (SOMClassifier(class_weight={np.int32(3): 2.0}), np.array([3, 7, 9], np.int32)),
        (SOMClassifier(class_weight="balanced"), np.array(["a", "é", "$array"])),
        (SOMClassifier(), np.array(["a", None, "b"])),
        (SOMClassifier(), np.array([True, False, True])),
        (SOMRegressor(), np.array([1.5, 2, 3])),
        (SOMRegressor(SOM((3, 4))), np.array([[1.5, 0], [2, 1], [3, np.nan]])),
    ],
)
def test_a_model_comes_back_whole(tmp_path, rng, estimator, y):
    frame = pd.DataFrame(np.r_[rng.normal(size=(59, 2)), [[np.nan, np.nan]]], columns=["a", "b"])
    estimator.fit(frame, np.repeat(y, 20, 0)).save(tmp_path / "m")
    again = load(tmp_path / "m")
    assert_array_equal(again.predict(frame), estimator.predict(frame), strict=True)
    assert again.get_params().get("class_weight") == estimator.get_params().get("class_weight")
    assert list(again.feature_names_in_) == ["a", "b"]

    state = read_archive(tmp_path / "m")
    write_archive(tmp_path / "m", state | {"prior": np.zeros(9)})
    with pytest.raises(ValueError, match="'prior' has the shape"):
        load(tmp_path / "m")


def test_grid_search_reaches_the_map():
    search = GridSearchCV(SOMClassifier(SOM()), {"som__shape": [(1, 1), (4, 4)]}, cv=2).fit(*make_blobs(random_state=1))
    assert search.best_params_ == {"som__shape": (4, 4)}


def splits(path, scaled):
    table = pl.read_parquet(path)
    rows, y = table[:, :-1].to_numpy().astype(float), table[:, -1].rank("dense").to_numpy()
    return (
        train_test_split(scale(rows) if scaled else rows, y, stratify=y, random_state=seed) for seed in (20, 21, 22)
    )


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(("name", "margin"), [("pendigits", 0.03), ("shuttle", 0.01)])
def test_accuracy_is_close_to_nearest_neighbours(data_dir, name, margin, scaled):
    for train, test, known, truth in splits(data_dir / f"tables/{name}.parquet", scaled):
        baseline = KNeighborsClassifier().fit(train, known).score(test[:3000], truth[:3000])
        assert SOMClassifier(random_state=0).fit(train, known).score(test[:3000], truth[:3000]) >= baseline - margin


@pytest.mark.parametrize("scaled", [False, True])
def test_balancing_finds_the_rare_classes_of_shuttle(data_dir, scaled):
    for train, test, known, truth in splits(data_dir / "tables/shuttle.parquet", scaled):
        classifier = SOMClassifier(class_weight="balanced", random_state=0).fit(train, known)
        assert balanced_accuracy_score(truth, classifier.predict(test)) >= 0.9


def test_masked_targets_are_unknown():
    rows, y = np.arange(6.0)[:, None], np.ma.masked_equal([1, 1, 99, 3, 99, 3], 99)
    assert SOMClassifier().fit(rows, y).classes_.tolist() == [1, 3]
    assert SOMRegressor().fit(rows, y).prior_ == 2
