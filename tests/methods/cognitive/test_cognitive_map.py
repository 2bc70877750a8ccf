"""The cognitive map and its measures, against their worked numbers."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import CognitiveMap, load
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas.errors import InputError
from somatlas.methods.cognitive import measures, tableau
from somatlas.methods.cognitive.estimator import compute_grid_side, match_classes

TYPES = ["".join(letters) for letters in product("EI", "NS", "FT", "JP")]
PAPERS_BEST = [[row[0] + column + row[1] for column in ("ST", "SF", "NF", "NT")] for row in ("IJ", "IP", "EP", "EJ")]


def blobs(rng, n=160, classes="abcd"):
    y = np.arange(n) % len(classes)
    return rng.normal(size=(n, 2, 3)) + 12 * np.eye(6).reshape(6, 2, 3)[y], np.array(list(classes))[y]


@pytest.mark.parametrize(("kernel", "cover"), [("circular", 49), ("rectangular", 25), ("gaussian", 37)])
def test_the_papers_kernels_and_the_count_of_operations(kernel, cover):
    start = np.ones((11, 11, 2, 6))
    start[5, 5] = 0.5
    som = CognitiveMap(neighborhood=kernel, init=start, n_epochs=1, learning_rate=0.5).fit(np.zeros((1, 2, 6)))
    moved = 2 * (1 - som.codebook_[:, 0] / start[..., 0, 0].ravel()).reshape(11, 11)
    assert np.count_nonzero(moved) == cover
    assert moved[6, 7] == pytest.approx(np.exp(-5 / 16) if kernel == "gaussian" else 1)
    assert som.operations_ == 121 * 35 + 36 * cover


def test_covers_end_at_the_border():
    som = CognitiveMap((7, 12), n_epochs=1, n_clusters=1, init=np.arange(84.0)[:, None], learning_rate=1e-9)
    sizes = (reference.neighborhood((7, 12), "rectangular", None, "gaussian", 8**0.5) >= 0.5).sum(1)
    for unit in (0, 13, 47, 83):
        assert som.fit([[unit]]).operations_ == 84 * 2 + 3 * sizes[unit]


def test_training_follows_the_naive_map(rng):
    rows, start = rng.random((50, 2, 3)), rng.random((63, 6))
    som = CognitiveMap((7, 9), init=start, n_epochs=4).fit(rows)
    kernel = reference.neighborhood((7, 9), "rectangular", None, "gaussian", 8**0.5)
    epochs = [(rows.reshape(50, 6), 1, np.cos(np.pi * epoch / 8) * kernel * (kernel >= 0.5)) for epoch in range(4)]
    assert_allclose(som.codebook_, reference.train_online(epochs, start))


def test_the_side_of_the_grid(rng):
    assert compute_grid_side(4096) == 45
    assert CognitiveMap(n_epochs=1, side_factor=2, side_offset=1).fit(rng.random((100, 2))).grid_.shape == (11, 11)


def test_the_worked_measures():
    assert measures.count_distance_flops("tensor", (2, 6)) == 599
    assert measures.count_distance_flops("manhattan", (2, 6)) == 35
    winners = np.array([12, 13, 18, 0])  # (2, 2), (2, 3), (3, 3) and (0, 0)
    errors = [
        measures.compute_topological_error((5, 5), winners, [12], adjacency) for adjacency in measures.ADJACENCIES
    ]
    assert errors == [0.5, 0.25, 0.5]
    near = [
        25 * (1 - measures.compute_topological_error((5, 5), np.arange(25), [12], kind))
        for kind in measures.ADJACENCIES
    ]
    assert near == pytest.approx([5, 9, 7])
    assert measures.compute_cross_entropy(np.eye(2)[[0, 0, 0, 1]], np.array([0, 0, 1, 1])) == pytest.approx(
        0.4774, abs=5e-5
    )
    fuzzy = np.array([[1, 0], [0.5, 0.5], [0, 1]])  # the clusters hold A, A/2 and A/2, B
    assert measures.compute_cross_entropy(fuzzy, np.array([0, 0, 1])) == pytest.approx(-np.log(2 / 3) / 3)
    assert measures.compute_kl_from_uniform(np.array([0.75, 0.25])) == pytest.approx(0.1308, abs=5e-5)
    assert measures.compute_kl_from_uniform(np.array([3, 0])) == pytest.approx(np.log(2))
    points = np.array([[0.0], [2], [5]])
    assert measures.compute_inter_cluster_distance(PointIndex(points, Metric()), points, np.eye(3)[[0, 0, 2]]) == 4


def test_the_papers_best_tableau_is_perfect():
    assert tableau.score_tableau(PAPERS_BEST) == 1
    assert tableau.score_random_tableau(TYPES) == pytest.approx(32 / 15)
    assert np.isnan(tableau.score_tableau([["a", "b"], ["c", "d"]]))


def test_types_that_touch_only_at_corners_have_a_score():
    assert tableau.score_tableau([["", "INTJ"], ["ENFP", ""]]) == 3
    assert tableau.score_tableau([["INTP", "", "ENTJ"], ["", "INTJ", ""], ["ISTJ", "", "ESFP"]]) == 7 / 4


def test_there_are_384_perfect_tableaux_in_48_classes():
    def perfect(cells):
        if len(cells) == 16:
            yield np.reshape(cells, (4, 4)).tolist()
        before = [cells[len(cells) - step] for step, has in [(1, len(cells) % 4), (4, len(cells) > 3)] if has]
        for name in set(TYPES) - set(cells):
            if all(sum(map(str.__ne__, name, other)) == 1 for other in before):
                yield from perfect([*cells, name])

    found = list(perfect([]))
    assert len(found) == 384
    assert {tableau.score_tableau(each) for each in found} == {1}
    assert len(set(map(tableau.canonicalize, found))) == 48


def test_a_tableau_keeps_the_order_of_the_centres(rng):
    order = rng.permutation(16)
    places = (reference.positions((4, 4), "rectangular") + rng.uniform(-0.3, 0.3, (16, 2))) * [9, 2] + 5
    assert_array_equal(tableau.make_tableau(places[order], np.ravel(PAPERS_BEST)[order]), PAPERS_BEST)
    assert tableau.make_tableau(np.array([[0, 0], [7, 0], [0, 7]]), "abc") == (("a", "b"), ("c", ""))


def test_clusters_are_matched_to_classes_for_the_most_agreement(rng):
    table = rng.integers(20, size=(5, 5))
    best = max(table[list(order), range(5)].sum() for order in permutations(range(5)))
    assert table[match_classes(table), range(5)].sum() == best
    assert_array_equal(match_classes(np.array([[9, 8, 7], [0, 1, 3]])), [0, 0, 1])


@pytest.mark.parametrize("params", [{}, {"metric": "tensor"}, {"metric": "learned", "centers": "classes"}])
def test_rows_join_their_nearest_centres(rng, params, tmp_path):
    X, y = blobs(rng)
    som = CognitiveMap((14, 14), n_epochs=10, random_state=0, **params).fit(X, y)
    distances = som.distances(X)[:, som.center_units_]
    assert_array_equal(som.predict_cluster(X), distances.argmin(1))
    assert_array_equal(som.membership(X), np.eye(4)[distances.argmin(1)])
    assert som.accuracy(X, y) == (som.predict_class(X) == y).mean() > 0.95
    two, nearest = np.eye(4)[distances.argsort(1)[:, :2]].mean(1), np.sort(distances)
    assert_array_equal(som.set_params(fuzzy=True).membership(X), two)
    ratio = np.median(nearest[:, 1] / nearest[:, 0])
    assert_array_equal(som.set_params(ratio=ratio).membership(X).max(1) == 0.5, nearest[:, 1] <= ratio * nearest[:, 0])

    som.save(tmp_path / "m.somatlas")
    loaded = load(tmp_path / "m.somatlas")
    assert_array_equal(loaded.class_membership(X), som.class_membership(X))
    assert loaded.measures(X, y) == pytest.approx(som.measures(X, y) | {"seconds": np.nan}, nan_ok=True)


def test_the_measures_of_a_map(rng):
    X, y = blobs(rng)
    som = CognitiveMap((10, 10), tol=0.05, learning_rate="exponential", random_state=0).fit(X, y)
    found, clusters, flat = som.measures(X, y), som.predict_cluster(X), X.reshape(160, 6)
    apart = [cdist(flat[clusters == a], flat[clusters == b]).mean() for a, b in permutations(range(4), 2)]
    steps = cdist(som.grid_.positions[som.labels_], som.grid_.positions[som.center_units_], "cityblock").min(1)
    movements = [record["movement"] for record in som.history_]
    assert found["inter_cluster_distance"] == pytest.approx(np.mean(apart))
    assert found["topological_error"] == som.topological_error(X) == pytest.approx((steps > 1).mean())
    assert (found["density"], found["accuracy"], found["cross_entropy"], found["kl_divergence"]) == (1.6, 1, 0, 0)
    assert found["epochs"] == len(movements) < 40
    assert movements[-1] < 0.05 <= min(movements[:-1])
    assert np.isnan(som.set_params(learning_rate="inverse_linear").fit(X).measures(X)["epochs"])


def test_a_target_error_ends_training(rng):
    X, _ = blobs(rng)
    som = CognitiveMap((9, 9), n_clusters=8, target_error=0.4, random_state=0).fit(X)
    errors = [record["topological_error"] for record in som.history_]
    assert som.converged_
    assert som.topological_error(X) == errors[-1] <= 0.4 < min(errors[:-1], default=1)


def test_missing_values_named_columns_sparse_rows_and_missing_labels(rng):
    X, y = blobs(rng)
    flat, partly = X.reshape(160, 6), [label if place < 80 else None for place, label in enumerate(y)]
    incomplete = pd.DataFrame(flat, columns=list("uvwxyz"), copy=True)
    incomplete.iloc[::3, 5] = incomplete.iloc[0] = np.nan
    for given in (csr_array(flat), incomplete):
        for centers in ("kmeans", "classes"):
            som = CognitiveMap((10, 10), centers=centers, n_epochs=8, random_state=0).fit(given, partly)
            assert som.measures(given, y)["accuracy"] > 0.99
    assert som.predict_cluster(incomplete)[0] == -1
    assert not som.membership(incomplete)[0].any()


@pytest.mark.parametrize("params", [{}, {"metric": "learned", "centers": "classes"}])
def test_minus_one_is_a_class_unless_it_marks_unlabelled_rows(rng, params):
    X, y = blobs(rng, classes=(-1, 0, 1))
    som = CognitiveMap((10, 10), n_epochs=8, random_state=0, **params)
    assert_array_equal(som.fit(X, y).predict_class(X), y)
    assert som.accuracy(X, np.where(y < 0, y, -1)) == pytest.approx((y < 0).mean())
    assert som.set_params(unlabeled=-1).fit(X, y).classes_.tolist() == [0, 1]


def test_a_dask_array_is_read_in(rng):
    X, y = blobs(rng)
    lazy = pytest.importorskip("dask.array").from_array(X, chunks=(50, 1, 3))
    ours, plain = (CognitiveMap((6, 6), n_epochs=2, random_state=0).fit(given, y) for given in (lazy, X))
    assert_array_equal(ours.codebook_, plain.codebook_)
    assert ours.measures(lazy, y) == pytest.approx(ours.measures(X, y), nan_ok=True)


def test_centres_are_different_units_even_for_equal_rows():
    assert len(set(CognitiveMap((5, 5), n_epochs=2).fit(np.ones((9, 3))).center_units_)) == 16
    assert_array_equal(CognitiveMap.from_codebook([[0], [1], [2], [9]], (2, 2), n_clusters=2).center_units_, [1, 3])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"shape": (2, 2), "n_clusters": 5}, "5 clusters need as many units"),
        ({"centers": "classes"}, r"Call fit\(X, y\)"),
        ({"ratio": 0.5}, "ratio must be 1 or more"),
        ({"adjacency": "star"}, "adjacency must be one of"),
        ({"target_error": 3}, "target_error must be a number from 0 to 1"),
        ({"learning_rate": 0}, "must be a positive number"),
        ({}, "fitted without labels"),
    ],
)
def test_mistakes_are_named(rng, params, message):
    X = rng.random((20, 3))
    with pytest.raises(InputError, match=message):
        CognitiveMap(n_epochs=1, **params).fit(X).predict_class(X)


def not_in_order(estimator):
    reason = "the online rule depends on the order of the rows"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks([CognitiveMap((5, 5), n_clusters=3, n_epochs=2)], expected_failed_checks=not_in_order)
def test_estimator_checks(estimator, check):
    check(estimator)
