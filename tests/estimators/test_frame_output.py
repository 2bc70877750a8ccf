"""scikit-learn's global `transform_output` changes what `transform` returns, and nothing else."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from stored.kinds import KINDS, X, texts
from stored.questions import answers

import somatlas as sa
from somatlas.text import StyleAttributes, TextVectorizer

TEXTS = texts(30, 0)["body"].to_list()


@pytest.fixture(params=["pandas", "polars"])
def library(request):
    return request.param


def library_of(value):
    return type(value).__module__.partition(".")[0]


@pytest.mark.parametrize("name", [name for name, (given, _) in KINDS.items() if given is not None])
def test_every_kind_of_model_learns_and_answers_the_same(name, tmp_path):
    given, fit = KINDS[name]

    def fit_and_ask():
        fit().save(tmp_path / "model.somatlas")
        found = answers(sa.load(tmp_path / "model.somatlas"), given)
        found.pop("transform", None)
        return found

    plain = fit_and_ask()
    for library in ("pandas", "polars"):
        with config_context(transform_output=library):
            assert fit_and_ask() == plain


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (sa.SOM((3, 4)), X),
        (sa.SOM((3, 4), metric="tensor"), X.reshape(-1, 2, 2)),
        (sa.SOM((3, 4)), da.from_array(X, (40, 4))),
        (sa.OnlineSOM((3, 4)), X),
        (sa.ContradictionSOM((3, 4), n_epochs=2), X),
        (sa.CognitiveMap((3, 4), n_clusters=3, n_epochs=2), X),
        (sa.BuddySOM(5, max_epochs=2), X),
        (sa.LayeredSOM(sa.SOM((3, 4)), layers={"a": [0, 1, 2], "b": 3}), X),
        (TextVectorizer(), TEXTS),
        (StyleAttributes(flatten=True), TEXTS),
        (StyleAttributes(scale=True), TEXTS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_transform_gives_a_frame_of_the_same_values(estimator, rows, library):
    with config_context(transform_output=library):
        frame = estimator.fit(rows).transform(rows)
    assert library_of(frame) == library
    assert frame.columns[0] in ("som_x", "som_distance_0", "textvectorizer0", "words")
    assert_array_equal(frame, np.asarray(estimator.transform(rows)).reshape(len(rows), -1))


def test_only_transform_of_a_buddy_map_gives_a_frame(library):
    with config_context(transform_output=library):
        assert isinstance(sa.BuddySOM(5, max_epochs=2).fit(X).distances(X), np.ndarray)
