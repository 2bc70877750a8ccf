"""Training, prediction and explanations, against plain NumPy."""

import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from somatlas import NeuralNTree, TreeAtlas, plot
from somatlas._core.data.kmeans import kmeans_plusplus
from somatlas.errors import InputError
from somatlas.methods.tree import nearest_leaf, online_kmeans
from somatlas.methods.tree.structure import order_leaves


def tanimoto(a, b):
    products = a @ b.T
    return 1 - products / (np.square(a).sum(1)[:, None] + np.square(b).sum(1) - products)


DISTANCES = {
    "euclidean": cdist,
    "manhattan": lambda a, b: cdist(a, b, "cityblock"),
    "chebyshev": lambda a, b: cdist(a, b, "chebyshev"),
    "cosine": lambda a, b: cdist(a, b, "cosine"),
    "tanimoto": tanimoto,
}


def blobs(n=300, k=5, width=4):
    return datasets.make_blobs(n, width, centers=k, cluster_std=0.4, random_state=1)


def published(children, nodes, x, rate, distance):
    """One step of the published rule, on `nodes` in place. Returns the leaf."""

    def levels(node):
        return 1 if children[node][0] < 0 else 1 + max(map(levels, children[node]))

    def pull(node, top_levels, depth):
        nodes[node] += min(1, rate * (top_levels + 1) / (depth + 1)) * (x - nodes[node])
        for child in children[node][children[node] >= 0]:
            pull(child, top_levels, depth + 1)

    node = len(nodes) - 1
    while True:
        pull(node, levels(node), 0)
        if children[node][0] < 0:
            return node
        node = children[node][distance(x[None], nodes[children[node]]).argmin()]


def test_the_worked_step():
    tree = NeuralNTree(2, rule="original", init=[[0], [10], [5]], learning_rate=0.1, n_epochs=1).fit([[2]])
    np.testing.assert_allclose(tree.nodes_[:, 0], [0.64, 8.8, 4.1])


@pytest.mark.parametrize("rule", ["nearest", "original"])
def test_nodes_are_numbered_in_post_order(rule):
    X, _ = blobs()
    assert NeuralNTree(3, rule=rule).fit(X).leaves_.tolist() == [0, 1, 3]
    assert NeuralNTree(4, rule=rule).fit(X).leaves_.tolist() == [0, 1, 3, 4]
    for k in (1, 2, 7, 21):
        tree = NeuralNTree(k, rule=rule, n_epochs=2, random_state=k).fit(X)
        assert (tree.nodes_.shape, tree.clusters_.tolist()) == ((2 * k - 1, 4), list(range(k)))
        below = tree._tree.sum_subtrees(np.ones(k))
        assert all(below[left] == -(-below[fork] // 2) for fork, left, _ in tree._tree.forks)
        np.testing.assert_array_equal(tree.apply(X), tree.leaves_[tree.labels_])


@pytest.mark.parametrize("metric", [*DISTANCES, "function"])
def test_the_original_rule_is_the_published_one(metric, rng):
    X, nodes, distance = rng.normal(1, 1, (30, 3)), rng.normal(1, 1, (13, 3)), DISTANCES.get(metric, cdist)
    options = {"metric": cdist if metric == "function" else metric, "learning_rate": 0.25, "n_epochs": 1}
    tree = NeuralNTree(7, rule="original", init=nodes, **options).fit(X[:1])
    for x in X[1:]:
        tree.partial_fit(x[None])
    for x in X:
        published(tree.children_, nodes, x, 0.25, distance)
    np.testing.assert_allclose(tree.nodes_, nodes)
    assert tree.apply(X).tolist() == [published(tree.children_, nodes, x, 0, distance) for x in X]


@pytest.mark.parametrize(("k", "width", "missing"), [(3, 1, False), (16, 4, True), (37, 19, False), (37, 19, True)])
def test_a_row_moves_only_its_nearest_leaf(k, width, missing, rng):
    points, leaves = np.zeros((200, 32), np.float32), np.zeros((k, 32), np.float32)
    points[:, :width], leaves[:, :width] = rng.normal(size=(200, width)), rng.normal(size=(k, width))
    points[::3, 0] = np.nan if missing else 0.5
    tiles, order, expected = online_kmeans.make_tiles(leaves, width), rng.permutation(200), []
    winners = np.empty(200, np.intp)
    online_kmeans.run_steps(points, missing, order, 0.1, tiles, winners, *np.empty((2, 200), np.float32))
    for group in points[order].reshape(-1, online_kmeans.BATCH, 32):
        expected += np.nansum(np.square(group[:, None] - leaves), axis=2).argmin(1).tolist()
        for x, winner in zip(group, expected[-online_kmeans.BATCH :], strict=True):
            leaves[winner] += 0.1 * np.nan_to_num(x - leaves[winner])
    assert winners[order].tolist() == expected
    np.testing.assert_allclose(tiles, online_kmeans.make_tiles(leaves, width), atol=1e-5)


@pytest.mark.parametrize("metric", [*DISTANCES, "function"])
def test_every_answer_uses_the_metric(metric):
    (X, truth), distance = blobs(), DISTANCES.get(metric, lambda a, b: cdist(a[:, :3], b[:, :3]))
    if metric == "function":
        X[:, 3] = np.arange(len(X))  # which would decide all Euclidean distances
    tree = NeuralNTree(5, metric=distance if metric == "function" else metric, random_state=0).fit(X)
    distances = distance(X, tree.cluster_centers_)
    np.testing.assert_array_equal(tree.labels_, distances.argmin(1))
    assert tree.inertia_ == pytest.approx((distances.min(1) ** (1 if metric in ("cosine", "tanimoto") else 2)).sum())
    assert tree.score(X) == -tree.inertia_
    assert adjusted_rand_score(truth, tree.labels_) > 0.98


def test_the_cosine_ignores_the_rows_lengths(rng):
    X = rng.normal(size=(400, 5))
    plain, stretched = (NeuralNTree(6, metric="cosine", random_state=0) for _ in range(2))
    plain.fit(X)
    stretched.set_params(init=plain.cluster_centers_).fit(X * 10 ** rng.uniform(-6, 6, (400, 1)))
    np.testing.assert_array_equal(plain.labels_, stretched.labels_)


def test_each_node_is_the_mean_of_its_rows(rng):
    (X, _), weights = blobs(), rng.uniform(0, 3, 300)
    tree = NeuralNTree(7, random_state=0).fit(X, sample_weight=weights)
    for node in range(13):
        inside = np.isin(tree.apply(X), tree._tree.find_leaves(node))
        np.testing.assert_allclose(tree.nodes_[node], np.average(X[inside], 0, weights[inside]))
        assert tree.node_sizes_[node] == pytest.approx(weights[inside].sum())


def test_alike_leaves_share_a_fork():
    assert order_leaves(np.array([[10.0], [0.0], [9.0]])).tolist() == [2, 0, 1]
    assert order_leaves(np.array([[10.0], [0.0], [1.0]])).tolist() == [1, 2, 0]


@pytest.mark.parametrize("name", ["iris", "wine", "digits", "pendigits", "letter"])
def test_the_inertia_is_that_of_ten_start_k_means(name, request):
    if name in ("pendigits", "letter"):
        table = pl.read_parquet(request.getfixturevalue("data_dir") / "tables" / f"{name}.parquet")
        X = scale(table.drop("label", "target", strict=False).select(pl.selectors.numeric()).to_numpy())
    else:
        X = getattr(datasets, f"load_{name}")().data
    X, k = scale(X) if name == "wine" else X, {"iris": 3, "wine": 3, "letter": 26}.get(name, 10)
    ours = np.median([NeuralNTree(k, random_state=seed).fit(X).inertia_ for seed in range(5)])
    with threadpool_limits(1):
        assert ours < 1.02 * KMeans(k, n_init=10, random_state=0).fit(X).inertia_


def test_a_small_far_group_is_not_lost_in_the_sample(rng):
    X = np.r_[rng.normal(size=(100_000, 2)), rng.normal(300, 1, (3, 2))]
    for seed in range(3):
        assert 3 in np.bincount(NeuralNTree(3, random_state=seed).fit(X).labels_)


@pytest.mark.parametrize("rule", ["nearest", "original"])
def test_missing_values_are_left_out_of_distances(rule, rng):
    X, truth = blobs(k=2, width=6)
    X[rng.random(X.shape) < 0.2], X[7], X[:, 2] = np.nan, np.nan, np.nan
    tree = NeuralNTree(2, rule=rule, random_state=0).fit(X)
    assert tree.labels_[7] == tree.apply(X)[7] == -1
    assert np.isfinite(tree.nodes_).all()
    assert adjusted_rand_score(np.delete(truth, 7), np.delete(tree.labels_, 7)) > 0.95


@pytest.mark.parametrize(("factor", "shift"), [(1e-25, 0), (1e20, 0), (1e-150, 0), (1e150, 0), (1, 1.7e9)])
def test_the_clusters_do_not_depend_on_where_the_rows_lie(factor, shift):
    X, truth = blobs()
    assert adjusted_rand_score(truth, NeuralNTree(5, random_state=0).fit(X * factor + shift).labels_) == 1


def test_one_seed_gives_one_tree(rng):
    X = rng.normal(size=(9000, 12)).astype(np.float32)
    one, two = (NeuralNTree(20, n_threads=n, random_state=3).fit(X) for n in (1, 2))
    np.testing.assert_array_equal(one.nodes_, two.nodes_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Skipping check")
def test_scikit_learns_checks():
    check_estimator(NeuralNTree())
    online = {"check_sample_weight_equivalence_on_dense_data": "the order of the rows is random"}
    check_estimator(NeuralNTree(rule="original"), expected_failed_checks=online)


@pytest.mark.parametrize("name", ["nodes_", "leaves_", "cluster_centers_", "pinned_", "edits_"])
def test_an_unfitted_tree_says_so(name):
    with pytest.raises(NotFittedError):
        getattr(NeuralNTree(), name)


def test_too_few_different_rows_leave_clusters_empty():
    with pytest.warns(ConvergenceWarning, match="2 of the 4 clusters stay empty"):
        tree = NeuralNTree(4).fit([[1], [1], [5], [5]])
    assert tree.inertia_ == 0


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_clusters": 0}, np.eye(3), "n_clusters must be"),
        ({"n_clusters": 4}, np.eye(3), "n_samples=3"),
        ({"rule": "best"}, np.eye(3), "rule must be"),
        ({"metric": "hamming"}, np.eye(3), "metric must be"),
        ({"metric": lambda a, b: -cdist(a, b)}, np.eye(3), "return 1 - s"),
        ({"metric": lambda a, b: cdist(a, b) - 1}, np.eye(3), "negative distance"),
        ({"metric": lambda a, b: a @ b.T}, np.eye(3), "return 1 - s"),
        ({"metric": lambda a, b: np.exp(-cdist(a, b)), "rule": "original"}, np.eye(3), "return 1 - s"),
        ({"learning_rate": 2}, np.eye(3), "at most 1"),
        ({"init": np.eye(4)}, np.eye(3), r"\(2, 3\) or \(3, 3\)"),
        ({}, np.ones((3, 2, 2)), "matrices"),
        ({}, csr_array(np.eye(3)), "sparse"),
        ({}, np.full((3, 2), np.nan), "No row"),
        ({"rule": "original"}, np.full((3, 2), np.nan), "No row"),
        ({}, pd.DataFrame({"a": [1, 2], "b": [0, np.inf]}), "Column 'b' contains infinity"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_tree(options, X, message):
    tree = NeuralNTree(2).fit([[0], [9]])
    with pytest.raises(InputError, match=message):
        tree.set_params(**options).fit(X)
    assert tree.predict([[1], [8]]).tolist() == [0, 1]


@pytest.mark.parametrize("rule", ["nearest", "original"])
@pytest.mark.parametrize("metric", DISTANCES)
def test_an_explanation_leads_to_the_rows_leaf(rule, metric):
    X, _ = blobs()
    tree = NeuralNTree(7, rule=rule, metric=metric, n_epochs=3, random_state=0).fit(X)
    X[::20, 1] = np.nan
    for x, leaf in zip(X[::10], tree.apply(X[::10]), strict=True):
        found = tree.explain(x)
        assert (found.path[0], found.path[-1], tree.leaves_[found.cluster]) == (12, leaf, leaf)
        for fork, child in zip(found.forks, found.path[1:], strict=True):
            assert tree.children_[fork.node, int(fork.side == "right")] == child
            assert fork.own_distance <= fork.rival_distance
            assert not fork.contributions[np.isnan(x)].any()
            if power := {"euclidean": 2, "manhattan": 1, "cosine": 1}.get(metric):
                margin = fork.rival_distance**power - fork.own_distance**power
                assert fork.contributions.sum() == pytest.approx(margin, abs=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_an_explanation_names_the_feature_that_decides(metric):
    X = pd.DataFrame([[0, 0], [0, 4], [20, 0], [20, 4]], columns=["age", "debt"])
    tree = NeuralNTree(4, metric=metric, random_state=0).fit(X)
    for row in (X.iloc[[1]], X.iloc[1][::-1], {"debt": 4, "age": 0}, [0, 4]):
        assert [fork.reasons[0].feature for fork in tree.explain(row).forks] == ["age", "debt"]
    assert "debt is 4: 4 on this side, 0 on the other" in str(tree.explain([0, 4]))
    with pytest.raises(InputError, match="cannot be placed"):
        tree.explain({})


def test_similar_nodes_have_similar_colours():
    from matplotlib import pyplot as plt
    from scipy.spatial.distance import pdist

    plt.switch_backend("agg")
    X, _ = blobs(k=9, width=3)
    tree = NeuralNTree(9, random_state=0).fit(pd.DataFrame(X, columns=["$a$", "b", "c"]))
    drawing = plot.tree(tree, X[0])
    drawing.figure.canvas.draw()
    assert np.corrcoef(pdist(tree.nodes_), pdist(drawing.values))[0, 1] > 0.85
    assert len(drawing.lines[0].get_xdata()) == 3 * len(tree.explain(X[0]).forks)
    assert {"8", "$a$"} <= {text.get_text() for text in drawing.texts}
    assert plot.tree(NeuralNTree(1).fit(X), X[0]).values.shape == (1, 3)
    pets = plot.tree(TreeAtlas(2).fit({"pet": ["cat", "dog"] * 3}))
    assert {"100% cat", "100% dog"} <= {text.get_text() for text in pets.texts}
    plt.close("all")


@pytest.mark.parametrize("params", [{}, {"metric": "cosine"}, {"rule": "original"}])
def test_the_unit_of_the_weights_does_not_matter(params, rng):
    X, weights = 1e30 * rng.normal(size=(60, 3)), rng.integers(1, 4, 60)
    tree = NeuralNTree(3, random_state=0, **params)
    usual = tree.fit(X, sample_weight=weights).nodes_
    with np.errstate(over="ignore"):  # of the inertia
        for unit in (2.0**-1000, 2.0**800):
            np.testing.assert_allclose(tree.fit(X, sample_weight=weights * unit).nodes_, usual)
    with pytest.raises(InputError, match="sample_weight must be at most"):
        tree.fit(X, sample_weight=weights * 1e307)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("fill", [9.97e36, -1e100])
def test_a_fill_value_costs_one_cluster_and_spoils_no_other(fill, metric, rng):
    groups = np.arange(400) % 8
    X = 20 * np.eye(8)[groups] + rng.normal(size=(400, 8))
    X[5:60:8, 1], groups[5:60:8] = fill, 8
    labels = NeuralNTree(9, metric=metric, random_state=0).fit(X).labels_
    assert len(set(zip(groups, labels, strict=True))) == len(set(labels)) == 9


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_an_interrupted_fit_stops_the_other_starts_and_keeps_the_tree(metric, monkeypatch, rng):
    X, tree, seed = rng.normal(size=(3000, 40)), NeuralNTree(2).fit([[0], [9]]), kmeans_plusplus
    module, finished = online_kmeans if metric == "euclidean" else nearest_leaf, []
    pressed = threading.Event()

    def interrupt(*arguments):
        if threading.current_thread() is threading.main_thread():
            pressed.set()
            raise KeyboardInterrupt
        pressed.wait(5)
        time.sleep(0.05)
        finished.append(seed(*arguments))
        return finished[-1]

    monkeypatch.setattr(module, "kmeans_plusplus", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tree.set_params(n_clusters=30, metric=metric, n_threads=2).fit(X)
    assert not finished
    assert tree.predict([[1], [8]]).tolist() == [0, 1]
