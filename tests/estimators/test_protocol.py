"""scikit-learn's protocol, and the errors for bad input."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM, SOMClustering
from somatlas.errors import InputError

QUERIES = ["predict", "transform", "locate", "kneighbors", "distances", "hits", "impute", "score", "topographic_error"]


@parametrize_with_checks([SOM(), SOM((3, 4), n_epochs=3), SOMClustering()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), SOM(), KNeighborsClassifier()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"som__shape": [(1, 1), (6, 10)]}).fit(X, y)
    assert search.best_params_ == {"som__shape": (6, 10)}
    assert search.best_score_ > 0.85
    assert list(search.best_estimator_[:-1].transform(X).columns) == ["som_x", "som_y"]
    assert GridSearchCV(SOM((5, 5)), {"sigma_end": [3, 0.7]}).fit(X).best_params_ == {"sigma_end": 0.7}


def test_frames_with_nulls_equal_arrays():
    columns = {"a": [1, None, 3, 4], "b": [0.5, 1.5, None, 2.0], "c": [True, False, True, True]}
    truth = SOM((2, 2)).fit(np.array(list(columns.values()), float).T).codebook_
    for frame in [pl.DataFrame(columns), pd.DataFrame(columns), pd.DataFrame(columns).convert_dtypes()]:
        assert_array_equal(SOM((2, 2)).fit(frame).codebook_, truth)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.empty((0, 3)), "0 sample"),
        (np.empty((3, 0)), "0 feature"),
        ([1.0, 2.0], "2D array"),
        ([["1", "a"]], "strings"),
        (np.array([[1, "a"]], object), "'a'"),
        (pd.DataFrame({"size": [1, 2], "kind": ["x", "y"]}), "Column 'kind' holds String"),
        (pl.DataFrame({"day": [pd.Timestamp("2020-01-01")]}), "Column 'day' holds Datetime"),
        ([[1, 2], [3, np.inf]], "Column 1 contains infinity"),
        (pd.DataFrame({"a": [1, 2], "b": [-np.inf, 1]}), "Column 'b' contains infinity"),
        ([[1, 1e308], [2, -1e308]], "Column 1 contains infinity or a value beyond"),
        (np.full((3, 2), np.nan), "all missing"),
    ],
)
def test_bad_rows(rows, cause):
    with pytest.raises(ValueError, match=cause):
        SOM().fit(rows)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"shape": (0, 3)}, "shape must be"),
        ({"shape": (10**6, 10**6)}, r"1,000,000,000,000 units .* needs about [\d,.]+ GB"),
        ({"topology": "hex"}, "topology must be"),
        ({"wrap": "sphere"}, "wrap must be"),
        ({"metric": "nearest"}, "metric must be"),
        ({"neighborhood": "box"}, "neighborhood must be"),
        ({"sigma_start": 0}, "sigma_start must be"),
        ({"sigma_end": np.nan}, "sigma_end must be"),
        ({"sigma_start": 1, "sigma_end": 2}, "must fall"),
        ({"n_epochs": 2.5}, "n_epochs must be"),
        ({"init": "random"}, "init must be"),
        ({"init": np.zeros((4, 2))}, "needs a shape"),
        ({"init": np.zeros((5, 2)), "shape": (2, 2)}, "a 2x2 map needs"),
        ({"init": np.zeros((4, 3)), "shape": (2, 2)}, "init has 3 features"),
        ({"init": np.full((2, 2, 2), np.nan)}, "init contains NaN"),
        ({"feature_weights": [1]}, r"feature_weights must have shape \(2,\)"),
        ({"feature_weights": [1, -1]}, "not negative"),
        ({"n_threads": 0}, "n_threads must be"),
        ({"random_state": "a"}, "random_state must be"),
        ({"device": "abacus"}, "device"),
    ],
)
def test_bad_parameters(rng, params, cause):
    with pytest.raises(ValueError, match=cause):
        SOM(**params).fit(rng.random((10, 2)))


@pytest.mark.parametrize("query", QUERIES)
def test_bad_rows_in_queries(rng, query):
    frame = pd.DataFrame(rng.random((20, 3)), columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="not fitted"):
        getattr(SOM(), query)(frame)
    ask = getattr(SOM().fit(frame), query)
    with pytest.raises(ValueError, match="same order"):
        ask(frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="Column 'c' contains infinity"):
        ask(frame.assign(a=np.nan, c=np.inf))
    with pytest.raises(ValueError, match="X has 2 features, but SOM is expecting 3"):
        getattr(SOM().fit(frame.to_numpy()), query)(np.zeros((4, 2)))


def test_feature_weights_in_another_order_are_refused(rng):
    frame = pd.DataFrame(rng.random((20, 2)), columns=["a", "b"])
    SOM(feature_weights=pd.Series({"a": 1, "b": 2})).fit(frame)
    with pytest.raises(ValueError, match=r"for the columns \['b', 'a'\]"):
        SOM(feature_weights=pd.Series({"b": 2, "a": 1})).fit(frame)


def test_a_matrix_that_cannot_fit_is_refused():
    som = SOM.from_codebook(np.zeros((10**6, 1)), (1000, 1000))
    with pytest.raises(MemoryError, match=r"8,000\.0 GB"):
        som.distances(np.zeros((10**6, 1)))


def test_a_failed_fit_changes_nothing(rng):
    rows = rng.random((20, 3))
    som, fresh = SOM().fit(rows), SOM()
    for estimator in (som, fresh):
        with pytest.raises(ValueError, match="infinity"):
            estimator.fit([[1, np.inf]])
    assert_array_equal(som.predict(rows), som.labels_)
    assert not hasattr(fresh, "n_features_in_")


@pytest.mark.parametrize("library", [pd, pl])
def test_a_row_of_a_frame_is_checked_as_many_are(library):
    som = SOM((1, 3), init=[[0, 0], [1, 5], [2, 9]], n_epochs=0).fit(library.DataFrame({"a": [0.0, 2], "b": [0, 9]}))
    assert som.predict(library.DataFrame({"a": [1.0], "b": [6]})).tolist() == [1]
    assert som.predict(library.DataFrame({"a": [None, 1.0], "b": [8.0, 0]})).tolist() == [2, 0]
    with pytest.raises(ValueError, match="same order"):
        som.predict(library.DataFrame({"b": [6], "a": [1.0]}))
    categories = pd.Categorical([6]) if library is pd else pl.Series(["6"], dtype=pl.Categorical)
    for column in ([datetime(2020, 1, 1)], [timedelta(1)], ["6"], categories):
        with pytest.raises(ValueError, match="Column 'b' holds"):
            som.predict(library.DataFrame({"a": [1.0], "b": column}))


def test_a_row_alone_in_any_layout(rng):
    codebook, rows = rng.normal(size=(12, 6)), rng.normal(size=(4, 12))
    truth = np.linalg.norm(rows[:, None, ::2] - codebook, axis=2).argmin(1)
    som = SOM.from_codebook(codebook, (3, 4))
    for given in (rows[:, ::2], np.asfortranarray(rows[:, ::2]), rows[:, ::2].astype(">f8"), rows[:, ::2].copy()):
        assert som.predict(given).tolist() == truth.tolist()
    som.codebook_ = np.asfortranarray(codebook)
    assert som.predict(rows[:, ::2].copy()).tolist() == truth.tolist()
    som.codebook_[truth[0]] = 99  # nothing is kept from the calls before
    assert som.predict(rows[:1, ::2].copy()) != truth[0]


@pytest.mark.parametrize(
    "params",
    [{"n_epochs": -1}, {"checkpoint": 3}, {"feature_weights": "a"}, {"sigma_end": 0}, {"device": "x"}, {"init": "x"}],
)
def test_a_mistake_carries_its_parameter(params):
    with pytest.raises(InputError) as raised:
        SOM(**params).fit(np.eye(3))
    assert [raised.value.parameter] == list(params)
