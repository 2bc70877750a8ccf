import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

from somatlas import SOM, LayeredSOM, load
from somatlas.errors import InputError


@pytest.fixture
def blocks(rng):
    x = rng.uniform(-1, 1, 400)
    wide = 1000 * (np.outer(x, np.ones(12)) + rng.normal(0, 0.1, (400, 12)))
    return {"wide": wide, "square": x**2, "sign": np.where(x > 0, "plus", "minus")}


def test_a_winner_is_nearest_by_the_layers_weighted_distances(blocks):
    model = LayeredSOM(layer_weights={"sign": 2}, random_state=0).fit(blocks)
    values = blocks | {"square": blocks["square"][:, None], "sign": blocks["sign"][:, None] == ["minus", "plus"]}
    squares = {
        name: np.square(x[:, None] - model.codebooks_[name]).sum(2) / x.var(0).sum() for name, x in values.items()
    }
    total = squares["wide"] + squares["square"] + 2 * squares["sign"]
    assert_allclose(total[np.arange(400), model.labels_], total.min(1))
    assert_array_equal(model.predict({"wide": blocks["wide"]}), squares["wide"].argmin(1))
    assert set(LayeredSOM(balance=False).fit(blocks).layer_weights_.values()) == {1}


def test_any_layer_is_predicted_from_the_others_and_never_from_itself(blocks):
    model = LayeredSOM(random_state=0).fit(blocks)
    assert np.mean(model.predict_layer(blocks, "sign") == blocks["sign"]) > 0.95
    assert np.abs(model.predict_layer(blocks, "square") - blocks["square"]).mean() < 0.05
    assert np.abs(model.predict_layer(blocks, "wide") - blocks["wide"]).mean() < 130
    shares = model.predict_layer_proba(blocks, "sign")
    assert_allclose(shares.sum(1), 1)
    assert_array_equal(model.predict_layer_proba(blocks | {"sign": blocks["sign"][::-1]}, "sign"), shares)
    assert model.transform(blocks).shape == (400, 2)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_tables_columns_are_found_by_name_and_a_model_comes_back_whole(blocks, library, tmp_path):
    signs = [None, *blocks["sign"][1:].tolist()]
    columns = {f"w{j}": x for j, x in enumerate(blocks["wide"].T)} | {"square": blocks["square"], "sign": signs}
    layers = {"wide": "w*", "square": slice(12, 13), "sign": [-1]}
    model = LayeredSOM(layers=layers, random_state=0).fit(table := library.DataFrame(columns))
    wanted = LayeredSOM(random_state=0).fit(blocks | {"sign": signs}).predict_layer({"wide": blocks["wide"]}, "square")
    model.save(tmp_path / "m")
    for each in (model, load(tmp_path / "m"), clone(load(tmp_path / "m")).fit(table)):
        assert_allclose(each.predict_layer(table[[f"w{j}" for j in range(12)][::-1]], "square"), wanted)
    with pytest.raises(InputError, match=r"lacks 'w1'.* of the layer 'wide'"):
        model.predict(table[["w0", "square"]])


def test_missing_values_unseen_classes_and_weights(blocks):
    blocks["wide"][::3] = np.nan
    weights = np.arange(400) % 3 + 1
    model = LayeredSOM(SOM((4, 4)), layer_weights={"square": 0}).fit(blocks, sample_weight=weights)
    assert model.layer_weights_["wide"] == pytest.approx(1 / np.nanvar(blocks["wide"].repeat(weights, 0), 0).sum())
    assert model.predict({"sign": ["plus", "other", None]}).tolist()[1:] == [-1, -1]
    assert model.predict_layer({"sign": ["other"]}, "square") == pytest.approx(model.codebooks_["square"].mean())


@pytest.mark.parametrize(
    ("params", "X", "cause"),
    [
        ({}, np.eye(3), "must be a dict"),
        ({}, {"a": [1, 2], "b": [1, 2, 3]}, "'a' has 2, 'b' has 3"),
        ({}, {"a": [["x", "y"], ["z", "w"]]}, "'a' must be numbers, or one column of classes"),
        ({}, {"a": [1, np.inf]}, "'a' must be numbers"),
        ({}, {"a": [1, 2], "b": [np.nan, np.nan]}, "of the layer 'b' has only missing values"),
        ({"layer_weights": {"b": 1}}, {"a": [1, 2]}, "some of the keys 'a'"),
        ({"layer_weights": {"a": -1}}, {"a": [1, 2]}, "layer_weights must be finite"),
        ({"layers": {"a": [0, 1], "b": 1}}, np.eye(3), "in two layers"),
        ({"layers": {"a": "x*"}}, np.eye(3), r"no column 'x\*' for the layer 'a'"),
        ({"som": SOM(metric="cosine")}, {"a": [1, 2]}, "Euclidean"),
    ],
)
def test_bad_input(params, X, cause):
    with pytest.raises(InputError, match=cause):
        LayeredSOM(**params).fit(X)


def test_bad_questions(blocks):
    model = LayeredSOM().fit(blocks)
    for ask, cause in [
        (lambda: model.predict({"wid": blocks["wide"]}), "no layer 'wid'"),
        (lambda: model.predict({"wide": blocks["wide"][:, :2]}), "has 2 columns, and had 12"),
        (lambda: model.predict_layer({"sign": ["plus"]}, "sign"), "none of the layers"),
        (lambda: model.predict_layer_proba(blocks, "square"), "holds numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            ask()


def test_the_class_of_yeast_genes_is_predicted_from_four_time_courses(data_dir):
    table = pd.read_csv(data_dir / "tables/yeast_layers.csv.gz")
    model = LayeredSOM(
        layers={name: f"{name}*" for name in ("alpha", "cdc15", "cdc28", "elu", "class")}, random_state=0
    )
    hits = [
        model.fit(table.iloc[train]).predict_layer(table.iloc[test], "class") == table["class"].iloc[test]
        for train, test in KFold(5, shuffle=True, random_state=30).split(table)
    ]
    assert np.concatenate(hits).mean() >= 0.76
