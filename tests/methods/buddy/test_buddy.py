"""BuddySOM: its three rules, its polish and its report."""

import numpy as np
import pandas as pd
import pytest
from methods.buddy import naive
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.sparse import csr_array
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import BuddySOM, load
from somatlas.errors import InputError

ORDER_MATTERS = {"check_sample_weight_equivalence_on_dense_data": "order matters"}


@parametrize_with_checks([BuddySOM()], expected_failed_checks=lambda estimator: ORDER_MATTERS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n_epochs", "units"), [(1, [0.5, 3.85, 10]), (2, [0.725, 3.72175, 9.595])])
def test_worked_numbers(n_epochs, units):
    som = BuddySOM(init=[[0], [4], [10]], buddy_rate=0.1, margin=1e-4, max_epochs=n_epochs).fit([[1]])
    assert_allclose(som.codebook_.ravel(), units, rtol=1e-14)
    assert som.relocation_.adopter.tolist() == [-1, -1, 0]
    assert [buddies.tolist() for buddies in som.buddies_] == [[1, 2], [0], [1]]
    assert not som.converged_


@pytest.mark.parametrize(
    ("rule", "k", "n_units", "n_features", "weighted", "fixed"),
    [
        ("buddy", 1, 16, 2, False, ()),
        ("buddy", 3, 150, 5, True, (0, 70, 149)),
        ("buddy", 2, 200, 48, True, ()),  # enough values for the float32 copy
        ("buddy", 50, 4, 1, False, ()),
        ("block", 1, 16, 2, True, (5,)),
        ("winner", 1, 9, 3, False, ()),
    ],
)
def test_equals_the_naive_rule(rng, rule, k, n_units, n_features, weighted, fixed):
    points, starts = rng.normal(size=(80, n_features)), rng.uniform(-4, 4, (n_units, n_features))
    weights = rng.integers(0, 6, 80) * 1.0 if weighted else None
    units, adopters, n_epochs = naive.train(points, starts, rule, k, weights=weights, fixed=fixed)
    som = BuddySOM(rule=rule, init=starts, n_buddies=k, fixed=list(fixed)).fit(points, sample_weight=weights)
    assert_allclose(som.codebook_, units, atol=1e-9)
    assert_array_equal(som.relocation_.adopter, adopters)
    assert_array_equal(som.codebook_[list(fixed)], starts[list(fixed)])
    assert (som.relocation_.epochs, som.relocation_.converged) == (n_epochs, True)


def test_dead_units_fall_from_winner_to_block_to_buddy():
    # With the maps' own seeds, the starts would be the centres.
    tables = [naive.clustered(seed) for seed in range(100, 150)]
    dead = [
        np.mean([BuddySOM(rule=rule, random_state=i).fit(X).relocation_.dead.sum() for i, X in enumerate(tables)])
        for rule in ("buddy", "block", "winner")
    ]
    assert dead[0] + 2 < dead[1] < dead[2] - 2
    assert dead[0] < 1.5


def test_starts():
    box = [[0, 5, 0], [40, 5.5, 8]]
    block = BuddySOM(4, rule="block", max_epochs=0).fit(box)
    assert_allclose(block.codebook_, [[10, 5.25, 2], [30, 5.25, 2], [10, 5.25, 6], [30, 5.25, 6]])
    assert [len(buddies) for buddies in BuddySOM(7, rule="block").fit(box).buddies_] == [3, 5, 3, 4, 6, 3, 2]
    uniform = BuddySOM(50, max_epochs=0).fit(box).codebook_
    assert ((uniform >= box[0]) & (uniform <= box[1])).all()
    assert_array_equal(BuddySOM(3, init="sample", max_epochs=0).fit(box, sample_weight=[0, 2]).codebook_, [box[1]] * 3)


def test_report_and_queries(rng):
    X, weights, starts = naive.clustered(1), rng.exponential(size=500), rng.uniform(0, 100, (9, 2))
    X[0], weights[0] = 1e4, 0
    som = BuddySOM(init=starts, rule="winner").fit(X, sample_weight=weights)
    report = som.relocation_
    for side, units in [("before", starts), ("after", som.codebook_)]:
        apart = naive.straight(X, units)
        own, lengths = apart.argmin(1), apart.min(1)
        assert_allclose(report[f"load_{side}"], np.bincount(own, weights, 9))
        assert_allclose(report[f"mean_{side}"], np.average(lengths, weights=weights))
        assert_allclose(report[f"max_{side}"], lengths[1:].max())
        costs = np.nan_to_num(report[f"distance_{side}"]) * report[f"load_{side}"]
        assert_allclose(costs, np.bincount(own, weights * lengths, 9))
    assert report.dead.any()
    assert_array_equal(report.dead, np.isnan(report.distance_after))
    assert_allclose(report.start + report.displacement, report.end)
    assert_allclose(report.travel, np.linalg.norm(som.codebook_ - starts, axis=1).sum())
    assert_allclose(som.transform(X), apart)
    assert_allclose(som.kneighbors(X)[0], np.sort(apart)[:, :2])
    assert_allclose(som.hits(X, weights), report.load_after)
    assert_allclose(som.score(X, sample_weight=weights), -report.mean_after)
    assert_array_equal([som.labels_, som.predict(X)], [own, own])


def test_missing_values_move_nothing():
    som = BuddySOM(init=[[0, 0], [9, 9]], rule="winner").fit([[1, np.nan], [np.nan, np.nan], [8, 7]])
    assert_allclose(som.codebook_, [[1, 0], [8, 7]], atol=0.02)
    assert som.labels_.tolist() == [0, -1, 1]


def test_rematching_keeps_the_places_and_shortens_the_way():
    plain, matched = (BuddySOM(random_state=0, rematch=r, fixed=[3]).fit(naive.clustered(2)) for r in (False, True))
    assert sorted(map(tuple, plain.codebook_)) == sorted(map(tuple, matched.codebook_))
    assert matched.relocation_.travel < plain.relocation_.travel
    assert matched.relocation_.moved[3] == 0


@pytest.mark.parametrize("n_features", [1, 2, 6])
def test_polish_finds_the_median(rng, n_features):
    X, weights = rng.exponential(size=(40, n_features)), rng.exponential(size=40)
    best = minimize(lambda site: naive.mean_distance(X, [site], weights), X.mean(0), method="Powell", tol=1e-12).fun
    som = BuddySOM(1, polish=True, random_state=0).fit(X, sample_weight=weights)
    assert som.relocation_.mean_after <= best * (1 + 1e-7)
    weights[7] = weights.sum()  # a point with half the weight is the median
    assert_array_equal(som.fit(X, sample_weight=weights).codebook_, X[[7]])


@pytest.mark.parametrize("scale", [1e-200, 1e-25, 1e20, 1e200])
def test_any_scale_and_thread_count(scale):
    X = naive.clustered(3, 100)
    usual = BuddySOM(6, polish=True, random_state=0, n_threads=1).fit(X).relocation_
    scaled = BuddySOM(6, polish=True, random_state=0, n_threads=2).fit(X * 2.0 ** round(np.log2(scale))).relocation_
    assert_array_equal(scaled.end / 2.0 ** round(np.log2(scale)), usual.end)
    assert not usual.dead.any()


@pytest.mark.parametrize("X", [[[3.0, 4.0]], [[3, 4]] * 5, [[0.0, 0.0]], np.float32([[1, 2], [3, 4]])])
def test_fewer_places_than_units(X):
    assert BuddySOM(5, polish=True, rematch=True).fit(X).relocation_.mean_after == 0


@pytest.mark.parametrize("polish", [False, True])
def test_the_pole_and_the_date_line(polish):
    ring, line = [[89, -180], [89, -90], [89, 0], [89, 90]], [[-1, 179], [1, -179], [1, 179], [-1, -179]]
    som = BuddySOM(init=[[60, 10], [5, 170]], metric="haversine", polish=polish, n_buddies=0).fit(ring + line)
    assert naive.kilometres(som.codebook_, [[90, 0], [0, 180]]).diagonal().max() < 12
    assert_allclose(som.transform(ring + line), naive.kilometres(ring + line, som.codebook_), rtol=1e-9)
    assert_allclose(som.relocation_.moved, naive.kilometres(som.init, som.codebook_).diagonal())
    assert abs(som.relocation_.displacement[1, 1] - 10) < 0.2


def test_saved_and_loaded(tmp_path):
    X = pd.DataFrame(naive.clustered(4) / 2, columns=["lat", "lon"])
    som = BuddySOM(init=X[:5], fixed=np.arange(5) < 2, metric="haversine").fit(X)
    som.save(tmp_path / "m.somatlas")
    loaded = load(tmp_path / "m.somatlas")
    assert_array_equal(loaded.transform(X), som.transform(X))
    np.testing.assert_equal(dict(loaded.relocation_), dict(som.relocation_))
    np.testing.assert_equal(loaded.buddies_, som.buddies_)


@pytest.mark.parametrize(
    ("params", "X", "cause"),
    [
        ({"rule": "party"}, [[1, 2]], "rule must be one of"),
        ({"init": [[1, 2, 3]]}, [[1, 2]], "row of 2 features"),
        ({"init": [[1, 2]], "n_units": 2}, [[1, 2]], "init has 1 units"),
        ({"init": [[1, np.nan]]}, [[1, 2]], "init contains NaN"),
        ({"fixed": [16]}, [[1, 2]], "indices from 0 to 15"),
        ({"fixed": [1, 0, 0], "n_units": 3}, [[1, 2]], "Pass booleans"),
        ({"buddy_rate": 2}, [[1, 2]], "buddy_rate must be a number from 0 to 1"),
        ({"n_units": 10**12}, [[1, 2]], "GB"),
        ({}, [[1, np.inf]], "Column 1 contains infinity"),
        ({}, [[1, np.nan]], "Column 1 holds only missing values"),
        ({}, csr_array([[1, 2]]), "sparse"),
        ({"polish": True}, [[1, np.nan], [1, 2]], "missing values"),
        ({"metric": "haversine"}, [[1, 2, 3]], "2 columns"),
        ({"metric": "haversine"}, [[139.7, 35.7]], r"X\[0, 0\] is 139.7, .* may be swapped"),
        ({"metric": "haversine"}, [[10, 200]], "subtract 360"),
        ({"metric": "haversine"}, pd.DataFrame({"Lng": [10], "Lat": [60]}), "X needs the latitude first"),
        ({"metric": "haversine", "init": pd.DataFrame({"lon": [1], "lat": [6]})}, [[1, 2]], "init needs the latitude"),
    ],
)
def test_mistakes_leave_it_unfitted(params, X, cause):
    som = BuddySOM(**params)
    with pytest.raises(InputError, match=cause):
        som.fit(X)
    assert not hasattr(som, "n_features_in_")
