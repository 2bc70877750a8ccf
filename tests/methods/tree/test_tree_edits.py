"""The edits of a NeuralNTree: what they report, and what they outlast."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from somatlas import NeuralNTree, load
from somatlas.errors import InputError
from somatlas.io.archive import ModelFileError, read_archive, write_archive

X = np.random.default_rng(0).normal(size=(400, 3))
EDITS = {
    "move": lambda tree, *rows: tree.move(2, {0: 1.5}, *rows),
    "pin": lambda tree, *rows: tree.pin(2),
    "merge": lambda tree, *rows: tree.merge([4, 3] if tree.rule == "original" else [4, 1], *rows),
    "merge a fork": lambda tree, *rows: tree.merge(4, *rows),
    "split": lambda tree, *rows: tree.split(3, *rows),
    "teach": lambda tree, *rows: tree.teach(0, X[np.flatnonzero(tree.predict(X) == 5)[0]], *rows),
}


@pytest.fixture(params=["nearest", "original"])
def tree(request):
    return NeuralNTree(6, rule=request.param, n_epochs=5, random_state=0).fit(X)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reports_its_effect_and_can_be_undone(tree, edit):
    labels, inertia, nodes, centres = tree.labels_.copy(), tree.inertia_, tree.nodes_, tree.cluster_centers_
    change = EDITS[edit](tree)
    after = tree.predict(X)
    np.testing.assert_array_equal(tree.labels_, after)
    np.testing.assert_array_equal(change.rows, np.flatnonzero(after != labels))
    np.testing.assert_array_equal([change.before, change.after], [labels[change.rows], after[change.rows]])
    assert (len(change.rows) == 0) == (edit == "pin")
    assert change.inertia_change == pytest.approx(np.square(X - tree.cluster_centers_[after]).sum() - inertia)
    merged = [3, 4] if tree.rule == "original" else [1, 4]
    touched = {"move": [2], "merge": merged, "merge a fork": [0, 1, 2], "split": [3], "teach": [0]}.get(edit, [])
    np.testing.assert_array_equal(np.delete(tree.cluster_centers_[:6], touched, 0), np.delete(centres, touched, 0))

    assert tree.edits_ == [change.edit]
    np.testing.assert_array_equal(tree.undo().rows, change.rows)
    np.testing.assert_array_equal(tree.nodes_, nodes)
    np.testing.assert_array_equal(tree.labels_, labels)
    assert (tree.edits_, tree.pinned_.tolist(), tree.inertia_) == ([], [], inertia)


def test_the_edits_by_hand():
    tree = NeuralNTree(3, init=[[0], [4], [20]]).fit([[0], [0], [0], [4], [20], [20], [26]])
    assert tree.nodes_[:, 0].tolist() == [0, 4, 1, 22, 10]
    tree.move(1, [5])
    assert tree.nodes_[:, 0] == pytest.approx([0, 5, 1.25, 22, 71 / 7])
    tree.merge(2)
    assert (tree.clusters_.tolist(), tree.nodes_[0, 0], tree.pinned_.tolist()) == ([0, 2], 1.25, [0])
    tree.split(2)
    np.testing.assert_array_equal(tree.cluster_centers_[:, 0], [1.25, np.nan, 20, 26])
    assert tree.children_.tolist() == [[-1, -1], [-1, -1], [-1, -1], [1, 2], [0, 3]]
    tree.teach(3, [22])  # the first twentieth of the way that comes nearer than 2
    assert tree.cluster_centers_[3, 0] == pytest.approx(23.8)
    tree.teach(2, [10], rate=0.1)
    assert tree.cluster_centers_[2, 0] == pytest.approx(19)


def test_edits_survive_further_training_and_a_file(tree, tmp_path):
    first = tree.nodes_
    example = X[np.flatnonzero(tree.labels_ == 5)[0]]
    tree.merge([3, 4]), tree.split(3), tree.move(2, [1.5, 0, 0]), tree.pin(6), tree.teach(0, example)
    clusters, centres = tree.clusters_, tree.cluster_centers_
    tree.save(tmp_path / "tree.somatlas")
    tree = load(tmp_path / "tree.somatlas")
    np.testing.assert_array_equal(tree.cluster_centers_, centres)
    for shift in (0.3, -0.5):
        tree.partial_fit(X + shift).set_params(warm_start=True).fit(X * 1.2 + shift)
        np.testing.assert_array_equal(tree.clusters_, clusters)
        np.testing.assert_array_equal(tree.cluster_centers_[[0, 2, 6]], centres[[0, 2, 6]])
        assert (tree.pinned_.tolist(), tree.predict([example])[0]) == ([0, 2, 6], 0)
    assert (tree.cluster_centers_[[1, 3, 5]] != centres[[1, 3, 5]]).any()
    for _ in range(5):
        tree.undo()
    np.testing.assert_array_equal(tree.nodes_, first)
    assert tree.set_params(warm_start=False).fit(X).edits_ == []


def test_training_does_not_take_a_taught_example_away():
    tree = NeuralNTree(3, random_state=0).fit([[0], [10], [50]])
    tree.teach(0, [6])
    tree.partial_fit([[7.5]] * 50 + [[60]])
    assert (tree.predict([[6]])[0], tree.cluster_centers_[2, 0]) == (0, 55)


def test_a_lesson_keeps_the_earlier_ones_or_says_that_it_cannot():
    tree = NeuralNTree(3, init=[[0, 0], [10, 10], [10, -10]]).fit([[0, 0], [10, 10], [10, -10]])
    examples = [[9, 2], [9, -2], [2, 9]]
    assert [tree.teach(0, example).forgotten for example in examples] == [0, 0, 0]
    assert tree.predict(examples).tolist() == [0, 0, 0]
    change = tree.teach(0, [10, -11])  # beyond another leaf, so that no place wins all four
    lost = np.count_nonzero(tree.predict(examples))
    assert (tree.predict([[10, -11]])[0], change.forgotten) == (0, lost)
    assert f"It took away {lost} taught example" in repr(change)


@pytest.mark.parametrize(
    "edit", [lambda tree: tree.teach(0, [6], rate=0.1), lambda tree: (tree.teach(0, [6]), tree.move(0, [0]))]
)
def test_training_does_not_hold_an_example_in_the_wrong_cluster(edit):
    tree = NeuralNTree(2, warm_start=True, random_state=0).fit([[0], [10]])
    edit(tree)
    assert tree.fit([[0], [30]]).cluster_centers_[1, 0] == 30


def test_a_merge_keeps_the_taught_examples():
    tree = NeuralNTree(3, random_state=0).fit([[0], [10], [50]])
    tree.teach(1, [4])
    assert tree.merge([0, 1]).forgotten == 0


def test_a_descent_merges_only_the_leaves_of_a_fork():
    tree = NeuralNTree(6, rule="original", n_epochs=5, random_state=0).fit(X)
    with pytest.raises(InputError, match="Clusters 1, 4 are not the leaves of one fork"):
        tree.merge([4, 1])
    tree.merge([2, 0, 1])
    assert tree.clusters_.tolist() == [0, 3, 4, 5]


def test_an_edit_keeps_what_a_stream_has_learned():
    tree = NeuralNTree(3, random_state=0).partial_fit([[0]] * 6 + [[4]] * 2 + [[20]] * 8).partial_fit([[19], [21]])
    sizes = tree.node_sizes_
    tree.merge([0, 1])
    tree.split(2)
    assert (tree.cluster_centers_[0, 0], tree.node_sizes_[tree.leaves_].tolist()) == (1, [8, 5, 5])
    assert tree.partial_fit([[10]]).cluster_centers_[0, 0] == 2
    tree.undo(), tree.undo()
    np.testing.assert_array_equal(tree.node_sizes_, sizes)


def test_training_on_rows_without_values_is_refused(tree):
    with pytest.raises(InputError, match="No row"):
        tree.set_params(warm_start=True).fit(X * np.nan)
    assert tree.node_sizes_[-1] == len(X)


def test_a_stream_gives_running_means():
    tree = NeuralNTree(2, random_state=0).partial_fit([[0], [0], [10]]).partial_fit([[3], [12]]).partial_fit([[14]])
    assert (tree.cluster_centers_[:, 0].tolist(), tree.node_sizes_.tolist()) == ([1, 12], [3, 3, 6])


def test_a_loaded_tree_asks_for_rows(tree, tmp_path):
    tree.save(tmp_path / "tree.somatlas")
    loaded = load(tmp_path / "tree.somatlas")
    with pytest.raises(InputError, match="Pass the rows as X"):
        loaded.split(0)
    for edit in ("merge", "split", "move"):
        np.testing.assert_array_equal(EDITS[edit](loaded, X).rows, EDITS[edit](tree).rows)


@pytest.mark.parametrize("seed", range(4))
def test_any_run_of_edits_leaves_a_sound_tree(seed):
    rng, tree = np.random.default_rng(seed), NeuralNTree(9, random_state=seed).fit(X)
    for _ in range(25):
        own, kind = tree.clusters_, rng.integers(3)
        if kind == 0 and len(own) > 2:
            tree.merge(rng.choice(own, rng.integers(2, 4), replace=False))
        elif kind == 1:
            tree.split(np.bincount(tree.labels_).argmax())
        else:
            tree.move(rng.choice(own), rng.normal(size=3))
        assert len(tree.nodes_) == 2 * len(set(tree.clusters_)) - 1
        assert sorted(tree.children_[tree.children_ >= 0]) == list(range(len(tree.nodes_) - 1))
        np.testing.assert_array_equal(tree.labels_, np.nanargmin(cdist(X, tree.cluster_centers_), 1))
        assert tree.node_sizes_[tree.leaves_].tolist() == [(tree.labels_ == k).sum() for k in tree.clusters_]
        np.testing.assert_allclose(tree.nodes_[-1], tree.cluster_centers_[tree.labels_].mean(0), atol=1e-12)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tree: tree.move(6, [0, 0, 0]), "no cluster 6. The clusters are 0, 1, 2, 3, 4, 5"),
        (lambda tree: tree.move(-1, [0, 0, 0]), "no cluster -1"),
        (lambda tree: tree.pin(True), "no cluster True"),
        (lambda tree: tree.move(0, [0, 0]), r"shape \(3,\)"),
        (lambda tree: tree.move(0, [0, np.inf, 0]), "infinity"),
        (lambda tree: tree.move(0, {"age": 1}), "no feature 'age'"),
        (lambda tree: tree.merge(11), "no fork 11"),
        (lambda tree: tree.merge(0), "no fork 0. The forks are 2, 4, 7, 9, 10"),
        (lambda tree: tree.merge([1, 1]), "two different"),
        (lambda tree: tree.merge(2, 1), r"merge\(\[2, 1\]\)"),
        (lambda tree: tree.split(0, into=3), "into must have shape"),
        (lambda tree: tree.merge([1, 9]), "no cluster 9"),
        (lambda tree: tree.split(0, np.ones((5, 3))), "cannot be split"),
        (lambda tree: tree.split(0, into=[[0, 0, 0]]), "into must have shape"),
        (lambda tree: tree.teach(0, [np.nan] * 3), "cannot be placed"),
        (lambda tree: tree.teach(0, X[0], rate=2), "at most 1"),
        (lambda tree: tree.undo(), "no edit"),
    ],
)
def test_a_refused_edit_changes_nothing(tree, edit, message):
    nodes, labels = tree.nodes_, tree.labels_.copy()
    with pytest.raises(InputError, match=message):
        edit(tree)
    np.testing.assert_array_equal(tree.nodes_, nodes)
    np.testing.assert_array_equal(tree.labels_, labels)
    assert tree.edits_ == []


@pytest.mark.parametrize(
    "damage",
    [
        {"labels": np.array([0, 1, 2])},
        {"labels": np.array([1, 1, 0])},
        {"labels": np.array([1, 2, 3])},
        {"vectors": np.zeros((2, 3))},
        {"masses": -np.ones(3)},
        {"examples": np.zeros((1, 2))},
        {"n_labels": 10**12},
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    NeuralNTree(2).fit(X).save(path := tmp_path / "tree.somatlas")
    state = read_archive(path)
    state["versions"][0] |= damage
    write_archive(path, state)
    with pytest.raises(ModelFileError):
        load(path)
