"""`NeuralNTree`: its training, its queries and its edits."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checks import MatrixLike
from somatlas.estimators.storage import Storable
from somatlas.io.archive import State
from somatlas.io.words import listed, quoted
from somatlas.methods.tree import descent, edits, nearest_leaf
from somatlas.methods.tree.edits import Change, TreeVersion
from somatlas.methods.tree.explanation import Explanation, explain_row
from somatlas.methods.tree.online_kmeans import Schedule
from somatlas.methods.tree.rows import NO_ROWS, LeafAssignment, MetricRows
from somatlas.methods.tree.structure import BinaryTree


class NeuralNTree(ClusterMixin, Storable, BaseEstimator):
    """Clusters as the leaves of a binary tree with a vector in every node, which can be read and edited.

    Nodes are numbered in post-order, so the root is the last. Clusters are labelled from 0, left to right. The edits
    `move`, `pin`, `merge`, `split` and `teach` may renumber the nodes, but never relabel another cluster.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of leaves.
    rule : {"nearest", "original"}, default="nearest"
        With "nearest", a row belongs to its nearest leaf and moves only that one, and a fork is the mean of the rows
        below it. It clusters as well as k-means. "original" is Toivonen and Jormanainen's rule: a row steps from the
        root to the nearer child, and moves the whole subtree of each node on its way. It clusters far worse.
    metric : {"euclidean", "manhattan", "chebyshev", "cosine", "tanimoto"} or function, default="euclidean"
        The last two are similarities, and their distance is 1 minus that. A function takes ``(rows, vectors)`` and
        returns the matrix of their distances: for a similarity s of your own, ``1 - s``.
    n_init : int, optional
        The starts, of which the one with the least inertia is kept. By default 5, or 1 for "original".
    n_epochs : int, optional
        By default 15, or 30 for "original". Under "nearest", an epoch draws up to 192 rows for each cluster.
    learning_rate : float, optional
        By default 0.05, which falls evenly over the epochs, or a constant 0.01 for "original".
    init : array, optional
        The leaves from left to right, or all ``2 * n_clusters - 1`` nodes. By default "nearest" is seeded by greedy
        k-means++, and "original" at random.
    warm_start : bool, default=False
        Whether `fit` goes on training a fitted tree, edits included, instead of starting afresh. It then keeps its
        clusters, rule and metric.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        The seed.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Each row's cluster, or -1 if it cannot be placed. The tree keeps a reference to these rows for its edits.
    inertia_ : float
        The weighted sum of their squared distances to their leaves. For a similarity, the distances are not squared.
    cluster_centers_ : ndarray of shape (n_labels, n_features)
        Each label's leaf. A label that a merge has put out of use has NaN.
    n_clusters_ : int
        The number of leaves.
    leaves_, clusters_ : ndarray of shape (n_leaves,)
        The leaves' node numbers and their labels, from left to right.
    nodes_ : ndarray of shape (n_nodes, n_features)
    children_ : ndarray of shape (n_nodes, 2)
        Each node's left and right child, or -1 twice for a leaf.
    node_sizes_ : ndarray of shape (n_nodes,)
        The rows below each node, or their weight, of all that the tree was trained on.
    pinned_ : ndarray
        The labels of the leaves that training does not move.
    edits_ : list of str
        The edits that `undo` can take back, in words.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> tree = NeuralNTree(3, random_state=0).fit(X)
    >>> tree.leaves_, float(tree.node_sizes_[-1])
    (array([0, 1, 3]), 150.0)
    >>> change = tree.merge(2)
    >>> tree.clusters_, change.inertia_change > 0
    (array([0, 2]), True)
    """

    inertia_: float
    _version: TreeVersion
    _undo_stack: tuple[TreeVersion, ...]
    _fitted_rows: tuple[MetricRows, LeafAssignment] | None  # the last that the tree was given

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        rule: str = "nearest",
        metric: checks.MetricLike = "euclidean",
        n_init: int | None = None,
        n_epochs: int | None = None,
        learning_rate: float | None = None,
        init: ArrayLike | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: checks.RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.rule = rule
        self.metric = metric
        self.n_init = n_init
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the tree. If that fails or is interrupted, a fitted tree and its edits stay as they were.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
            NaN is a missing value.
        y : ignored
        sample_weight : array of shape (n,), optional
        """
        if self.warm_start and hasattr(self, "_version"):
            return self._continue_training(self._check_rows(X, sample_weight), one_pass=False)
        with checks.restore_on_failure(self):
            self._fit(X, sample_weight)
        return self

    def partial_fit(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Go on training with one pass over `X`. Edits stay. A tree that is not yet fitted is fitted on `X`.

        Under the default rule, each leaf becomes the mean of the rows that it has had and those that it now gets.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
        """
        if not hasattr(self, "_version"):
            return self.fit(X, sample_weight=sample_weight)
        return self._continue_training(self._check_rows(X, sample_weight), one_pass=True)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's cluster, or -1 if it cannot be placed.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        """
        with checks.name_infinite_column(self):
            return self._check_rows(X, query=True).predict(self._tree)

    def apply(self, X: MatrixLike) -> np.ndarray:
        """Return the node number of each row's leaf, which names its cluster in the published method, or -1.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        """
        return np.append(self.leaves_, -1)[self._assign_leaves(X).leaves]

    def score(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of `X`.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
        """
        rows = self._check_rows(X, sample_weight, query=True)
        with checks.name_infinite_column(self):
            return -rows.compute_inertia(rows.assign(self._tree))

    def explain(self, x: MatrixLike) -> Explanation:
        """Return the path to a row's leaf, with the features that decide each fork.

        Parameters
        ----------
        x : array of shape (n_features,), dict, pandas Series, or data frame of one row

        Examples
        --------
        >>> tree = NeuralNTree(2, random_state=0).fit([[0, 0], [0, 2], [8, 0], [8, 2]])
        >>> tree.explain([1, 2])
        Cluster 0, by the nodes 2, 0
        At node 2 go left: 1.41 from node 0, 7.07 from node 1
          feature 0 is 1: 0 on this side, 8 on the other (100%)
        """
        values = read_only(self._check_vector(x, Parameter("x"))[None], np.dtype(float))
        names = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        return explain_row(self._tree, MetricRows(values, None, self._metric, self._by_descent, 1), names)

    def move(
        self,
        cluster: int,
        to: MatrixLike,
        X: MatrixLike = None,
        *,
        sample_weight: ArrayLike | None = None,
        pin: bool = True,
    ) -> Change:
        """Put a cluster's leaf somewhere else.

        Parameters
        ----------
        cluster : int
            Its label.
        to : array of shape (n_features,) or dict
            The new vector, or new values for some features, by name or by index. NaN keeps a value.
        X, sample_weight : optional
            The rows to report on, which `labels_` and `inertia_` describe from then on. By default, the last rows that
            the tree was given. A tree from `somatlas.load` has none.
        pin : bool, default=True
            Whether the leaf stays there through further training.

        Returns
        -------
        Change

        Examples
        --------
        >>> tree = NeuralNTree(2, random_state=0).fit([[0], [2], [8], [10]])
        >>> tree.move(0, [7.5])
        Moved cluster 0: 1 row changed cluster, and the inertia went from 4 to 87.75 (+2093.8%).
        """
        leaf = self._find_leaf(cluster)
        target = self._check_vector(to, Parameter("to"))
        tree = self._tree.move_leaf(leaf, np.where(np.isnan(target), self._tree.vectors[leaf], target))
        version = self._version._replace(tree=tree.with_pin(leaf, bool(pin)), edit=f"Moved cluster {cluster}")
        return self._commit(version, self._get_report_rows(X, sample_weight))

    def pin(self, cluster: int, pinned: bool = True) -> Change:
        """Keep a cluster's leaf where it is through further training.

        Parameters
        ----------
        cluster : int
        pinned : bool, default=True
            False lets it move again.
        """
        tree = self._tree.with_pin(self._find_leaf(cluster), bool(pinned))
        edit = f"{'Pinned' if pinned else 'Unpinned'} cluster {cluster}"
        no_rows = np.empty(0, np.intp)
        self._undo_stack += (self._version,)
        self._version = self._version._replace(tree=tree, edit=edit)
        return Change(edit, no_rows, no_rows, no_rows, self.inertia_, self.inertia_)

    def merge(
        self, what: int | Sequence[int], X: MatrixLike = None, *, sample_weight: ArrayLike | None = None
    ) -> Change:
        """Replace several leaves by one at their mean. It takes the lowest label, and the others fall out of use.

        Rows then go to their nearest leaf as ever, so the new cluster need not hold exactly those of its parts.

        Parameters
        ----------
        what : int or list of int
            The number of a fork, for all the clusters below it, or a list of the labels of any clusters. Under the
            original rule, these must be all that lie below one fork.
        X, sample_weight : optional
            As in `move`.

        Examples
        --------
        >>> tree = NeuralNTree(3, random_state=0).fit([[0], [2], [10]])
        >>> tree.merge([0, 1]).rows, tree.labels_
        (array([1]), array([0, 0, 2]))
        """
        tree = self._tree
        if _is_integer(X):
            raise InputError(f"To merge clusters, pass their labels as one list: merge([{what}, {X!s}]).")
        if np.iterable(what):
            leaves = np.unique([self._find_leaf(cluster) for cluster in what])
        else:
            leaves = tree.find_leaves(self._check_fork(what))
        if len(leaves) < 2:
            raise InputError(f"It takes two different clusters to merge; got {what!r}.")
        labels = np.sort(tree.labels[leaves])
        names = listed([*map(str, labels)])
        if self._by_descent and not any(np.array_equal(tree.find_leaves(fork), leaves) for fork, _, _ in tree.forks):
            raise InputError(
                f"Clusters {names} are not the leaves of one fork. Under the original rule only those can be merged, "
                "since a row never leaves the branch that it has taken."
            )
        version = self._version._replace(tree=tree.merge_leaves(leaves), edit=f"Merged clusters {names}")
        return self._commit(version, self._get_report_rows(X, sample_weight), merged=labels.tolist())

    def split(
        self,
        cluster: int,
        X: MatrixLike = None,
        *,
        sample_weight: ArrayLike | None = None,
        into: ArrayLike | None = None,
    ) -> Change:
        """Divide a cluster by 2-means on its rows. The larger half keeps the label, and the other gets a new one.

        Parameters
        ----------
        cluster : int
        X, sample_weight : optional
            As in `move`.
        into : array of shape (2, n_features), optional
            The two new leaves, in the place of those that 2-means finds. The first keeps the label.

        Examples
        --------
        >>> tree = NeuralNTree(2, random_state=0).fit([[0], [1], [5], [20]])
        >>> tree.split(0).after, tree.labels_
        (array([2]), array([0, 0, 2, 1]))
        """
        leaf = self._find_leaf(cluster)
        rows = self._get_report_rows(X, sample_weight)
        if into is None:
            inside = (rows.predict(self._tree) == cluster) & (rows.weights is None or rows.weights > 0)
            halves = edits.bisect_cluster(rows.take(np.flatnonzero(inside)))
            if halves is None:
                raise InputError(f"Cluster {cluster} cannot be split: it does not hold two different rows.")
        else:
            name = Message("Each half of ", Parameter("into"))
            halves = np.array([self._check_vector(half, name) for half in into] if np.iterable(into) else [])
            if len(halves) != 2 or np.isnan(halves).any():
                raise InputError(Parameter("into"), f" must have shape (2, {self.n_features_in_}) and no NaN.")
        label = self._version.n_labels
        tree = self._tree.split_leaf(leaf, halves, label)
        edit = f"Split cluster {cluster} into {cluster} and {label}"
        return self._commit(self._version._replace(tree=tree, n_labels=label + 1, edit=edit), rows)

    def teach(
        self,
        cluster: int,
        example: MatrixLike,
        X: MatrixLike = None,
        *,
        sample_weight: ArrayLike | None = None,
        rate: float | None = None,
    ) -> Change:
        """Pull a cluster's leaf towards an example, and pin it. Further training keeps the example in its cluster.

        Parameters
        ----------
        cluster : int
        example : array of shape (n_features,) or dict
            A row that belongs in it. The model, and so its file, holds this row from then on.
        X, sample_weight : optional
            As in `move`.
        rate : float, optional
            The share of the way to go. By default, the fewest twentieths that bring the example into the cluster.
            If that costs it earlier examples, it is pulled to each in turn, to find a place that wins them all.

        Examples
        --------
        >>> tree = NeuralNTree(2, random_state=0).fit([[0], [2], [6], [8]])
        >>> _ = tree.teach(0, [5])
        >>> tree.predict([[5]])
        array([0])
        """
        leaf = self._find_leaf(cluster)
        vector = self._check_vector(example, Parameter("example"))
        rows = self._get_report_rows(X, sample_weight)
        row = rows.with_values(vector[None])
        earlier = self._version.examples
        if row.predict(self._tree)[0] < 0:
            raise InputError("The example cannot be placed: all its values are missing, or it has no direction.")
        if rate is None:
            earlier = earlier[rows.with_values(earlier).predict(self._tree) == cluster]
            tree = edits.pull_until_won(self._tree, leaf, rows.with_values(np.vstack([earlier, vector])))
        else:
            tree = edits.pull_leaf(self._tree, leaf, vector, _check_rate(rate, "rate"), self._by_descent)
        if tree is None:
            raise InputError(f"Cluster {cluster} cannot win the example, on which another cluster lies. Move that one.")
        version = self._version._replace(tree=tree.with_pin(leaf, True), edit=f"Taught cluster {cluster} an example")
        change = self._commit(version, rows)
        if row.predict(tree)[0] == cluster:  # or training would hold it in the wrong cluster
            self._version = self._version._replace(examples=np.vstack([self._version.examples, row.values]))
        return change

    def undo(self, X: MatrixLike = None, *, sample_weight: ArrayLike | None = None) -> Change:
        """Go back to the tree as it was before the last edit. That also takes back any training since.

        Parameters
        ----------
        X, sample_weight : optional
            As in `move`.
        """
        check_is_fitted(self)
        if not self._undo_stack:
            raise InputError("There is no edit to undo.")
        rows = self._get_report_rows(X, sample_weight)
        previous = self._undo_stack[-1]
        before, after = rows.assign(self._tree), rows.assign(previous.tree)
        self._undo_stack = self._undo_stack[:-1]
        return self._switch(previous, rows, before, after, f"Undid {self._version.edit!r}")

    @property
    def nodes_(self) -> np.ndarray:
        return self._tree.vectors.copy()

    @property
    def children_(self) -> np.ndarray:
        return self._tree.children.copy()

    @property
    def node_sizes_(self) -> np.ndarray:
        return self._tree.masses.copy()

    @property
    def leaves_(self) -> np.ndarray:
        return self._tree.leaves.copy()

    @property
    def clusters_(self) -> np.ndarray:
        return self._tree.labels[self.leaves_]

    @property
    def n_clusters_(self) -> int:
        return len(self.leaves_)

    @property
    def cluster_centers_(self) -> np.ndarray:
        tree = self._tree
        centres = np.full((self._version.n_labels, self.n_features_in_), np.nan, tree.vectors.dtype)
        centres[self.clusters_] = tree.vectors[tree.leaves]
        return centres

    @property
    def pinned_(self) -> np.ndarray:
        return np.sort(self._tree.labels[self._tree.pinned])

    @property
    def edits_(self) -> list[str]:
        check_is_fitted(self)
        return [version.edit for version in (*self._undo_stack, self._version)[1:]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _tree(self) -> BinaryTree:
        check_is_fitted(self)
        return self._version.tree

    def _fit(self, X: MatrixLike, sample_weight: ArrayLike | None) -> None:
        n_leaves = checks.check_count(self.n_clusters, 1, "n_clusters")
        self._set_rule(self.rule, self.metric)
        schedule = self._check_schedule()
        rng = checks.check_generator(self.random_state)
        rows = self._check_rows(X, sample_weight, reset=True)
        n_rows, n_features = rows.values.shape
        if n_rows < n_leaves and self.init is None:
            too_many = Parameter("n_clusters", n_leaves)
            raise InputError(f"n_samples={n_rows} is fewer than ", too_many, ". Ask for fewer clusters.")
        require_memory(64 * n_leaves * n_features, f"A tree of {n_leaves:,} clusters", "Ask for fewer.")
        if callable(self.metric):
            _refuse_similarity(rows)
        start = self._check_init(rows, n_leaves)
        with serial_blas():
            tree = (descent if self._by_descent else nearest_leaf).grow_tree(rows, n_leaves, start, schedule, rng)
        self._undo_stack = ()
        self._finish_training(TreeVersion(tree, np.empty((0, n_features)), n_leaves), rows)
        n_empty = np.count_nonzero(self._tree.masses[tree.leaves] == 0)
        if n_empty and not self._by_descent:
            message = f"{n_empty} of the {n_leaves} clusters stay empty: X has too few different rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _continue_training(self, rows: MetricRows, one_pass: bool) -> Self:
        """Train the fitted tree. Where a taught example would change cluster, freeze both leaves and try again."""
        tree = self._tree
        examples = rows.with_values(self._version.examples)
        schedule = self._check_schedule()
        rng = checks.check_generator(self.random_state)
        rule = descent if self._by_descent else nearest_leaf
        frozen = tree.pinned.copy()
        while True:
            with serial_blas():
                trained = rule.train(replace(tree, pinned=frozen), rows, schedule, rng, one_pass)
            before, after = examples.assign(tree).leaves, examples.assign(trained).leaves
            if np.array_equal(before, after):
                break
            for leaf in tree.leaves[np.r_[before[before != after], after[before != after]]]:
                frozen[tree.find_path(leaf)] = True
        trained = replace(trained, pinned=tree.pinned, masses=tree.masses if one_pass else np.zeros_like(tree.masses))
        self._finish_training(self._version._replace(tree=trained), rows)
        return self

    def _finish_training(self, version: TreeVersion, rows: MetricRows) -> None:
        """Add the rows to the masses of a trained tree, and take it on."""
        tree = version.tree
        assignment = rows.assign(version.tree)
        masses = tree.masses[tree.leaves] + rows.compute_masses(assignment.leaves, len(tree.leaves))
        if not masses.any():
            raise InputError(NO_ROWS)
        self._set_version(version._replace(tree=self._update_forks(tree, masses)), rows, assignment)

    def _update_forks(self, tree: BinaryTree, leaf_masses: np.ndarray) -> BinaryTree:
        """Under the original rule a fork keeps its own vector, and under the default it is the mean of its leaves."""
        tree = tree.with_masses(leaf_masses)
        return tree if self._by_descent else tree.with_fork_means()

    def _commit(self, version: TreeVersion, rows: MetricRows, merged: Sequence[int] = ()) -> Change:
        """Take on an edited tree, and keep the old one for `undo`. The first `merged` label now stands for them all."""
        old = self._tree
        new = version.tree
        examples = rows.with_values(version.examples)
        heirs = np.arange(version.n_labels)
        heirs[list(merged)] = merged[:1]
        before, after = rows.assign(old), rows.assign(new)
        masses = edits.transfer_masses(old, new, heirs, rows, before.leaves, after.leaves)
        kept = heirs[examples.predict(old)] == examples.predict(new)
        version = version._replace(tree=self._update_forks(new, masses), examples=version.examples[kept])
        self._undo_stack += (self._version,)
        return replace(self._switch(version, rows, before, after, version.edit), forgotten=int((~kept).sum()))

    def _switch(
        self, version: TreeVersion, rows: MetricRows, before: LeafAssignment, after: LeafAssignment, edit: str
    ) -> Change:
        """Take on another version, and report how the rows' assignment changes."""
        labels = self._tree.get_labels(before.leaves)
        self._set_version(version, rows, after)
        (moved,) = np.nonzero(labels != self.labels_)
        return Change(edit, moved, labels[moved], self.labels_[moved], rows.compute_inertia(before), self.inertia_)

    def _set_version(self, version: TreeVersion, rows: MetricRows, assignment: LeafAssignment) -> None:
        self._version = version
        self._fitted_rows = (rows, assignment)
        self.labels_ = version.tree.get_labels(assignment.leaves)
        self.inertia_ = rows.compute_inertia(assignment)

    def _set_rule(self, rule: str, metric: checks.MetricLike) -> None:
        checks.check_choice(rule, ("nearest", "original"), "rule")
        if not callable(metric):
            checks.check_choice(metric, descent.METRICS, "metric")
        self._by_descent = rule == "original"
        self._metric = Metric(metric)

    def _assign_leaves(self, X: MatrixLike) -> LeafAssignment:
        with checks.name_infinite_column(self):
            return self._check_rows(X, query=True).assign(self._tree)

    def _get_report_rows(self, X: MatrixLike, sample_weight: ArrayLike | None) -> MetricRows:
        """Return the rows on which an edit reports."""
        if X is not None:
            return self._check_rows(X, sample_weight)
        if self._fitted_rows is None:
            raise InputError("Pass the rows as X. A loaded tree has none, and an edit reports on them.")
        if sample_weight is not None:
            raise InputError("Pass the rows as X. ", Parameter("sample_weight"), " needs them.")
        return replace(self._fitted_rows[0])  # without its cached figures, since the caller may have changed the array

    def _find_leaf(self, cluster: int) -> int:
        if not _is_integer(cluster) or cluster not in self.clusters_.tolist():
            known = listed([*map(str, np.sort(self.clusters_))], 20)
            raise InputError(f"There is no cluster {_format_key(cluster)}. The clusters are {known}.")
        return self._tree.labels.tolist().index(cluster)

    def _check_fork(self, node: object) -> int:
        forks = [fork for fork, _, _ in self._tree.forks]
        if not _is_integer(node) or node not in forks:
            known = f"The forks are {listed([*map(str, forks)], 20)}" if forks else "The tree has none"
            raise InputError(
                f"There is no fork {_format_key(node)}. {known}. To merge clusters, pass a list of labels."
            )
        return int(node)

    def _check_schedule(self) -> Schedule:
        default = (descent if self._by_descent else nearest_leaf).DEFAULT_SCHEDULE
        return Schedule(
            default.n_init if self.n_init is None else checks.check_count(self.n_init, 1, "n_init"),
            default.n_epochs if self.n_epochs is None else checks.check_count(self.n_epochs, 1, "n_epochs"),
            default.learning_rate if self.learning_rate is None else _check_rate(self.learning_rate, "learning_rate"),
        )

    def _check_init(self, rows: MetricRows, n_leaves: int) -> BinaryTree | None:
        if self.init is None:
            return None
        with checks.as_input_error():
            shape = np.shape(self.init)
        allowed = [(count, self.n_features_in_) for count in (n_leaves, 2 * n_leaves - 1)]
        if shape not in allowed:
            raise InputError(Parameter("init"), f" must have the shape {allowed[0]} or {allowed[1]}; got {shape}.")
        vectors = checks.check_codebook(self.init, (1, shape[0]), "init").astype(rows.values.dtype)
        return BinaryTree.from_leaves(vectors) if len(vectors) == n_leaves else BinaryTree.from_nodes(vectors)

    def _check_rows(
        self, X: MatrixLike, sample_weight: ArrayLike | None = None, *, reset: bool = False, query: bool = False
    ) -> MetricRows:
        """Rows that are summed are scanned for huge values. Those of a `query` are not: the search finds infinity."""
        vectors = [] if reset else [self._tree.vectors]
        if issparse(X):
            raise InputError("X is sparse, and a tree takes only dense rows. Pass X.toarray().")
        values = checks.check_rows(self, X, reset=reset)
        if hasattr(self, "row_shape_"):
            raise InputError("The rows of X are matrices, and a tree takes vectors. Pass X.reshape(len(X), -1).")
        values = read_only(values, checks.choose_float_type(values, *vectors))
        if not query:
            with checks.name_infinite_column(self):
                checks.refuse_large(values)
        weights = checks.check_weights(sample_weight, len(values), "sample_weight")
        if weights is not None and weights.max() > LARGEST_VALUE:
            raise InputError(Parameter("sample_weight"), f" must be at most {LARGEST_VALUE:g}, or sums would overflow.")
        return MetricRows(values, weights, self._metric, self._by_descent, checks.check_n_threads(self.n_threads))

    def _check_vector(self, row: MatrixLike, name: Parameter | Message) -> np.ndarray:
        """Return one row as float64, (n_features,). The features that a dict or a pandas Series omits are NaN."""
        largest = min(LARGEST_VALUE, float(np.finfo(self._tree.vectors.dtype).max))
        n_features = self.n_features_in_
        names = list(getattr(self, "feature_names_in_", ()))
        if hasattr(row, "columns"):
            row = self._check_rows(row).values
        elif hasattr(row, "items") and (names or isinstance(row, Mapping)):
            indices = {key: j for keys in (range(n_features), names) for j, key in enumerate(keys)}
            if unknown := [key for key, _ in row.items() if key not in indices]:
                known = listed([*map(quoted, names)]) or f"0 to {n_features - 1}"
                raise InputError(f"There is no feature {_format_key(unknown[0])}. The features are {known}.")
            values = {indices[key]: value for key, value in row.items()}
            row = [values.get(j, np.nan) for j in range(n_features)]
        try:
            vector = np.array(row, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(name, f" must hold numbers: {error}.") from None
        if vector.shape not in ((n_features,), (1, n_features)):
            raise InputError(name, f" must be one row of shape ({n_features},); got {vector.shape}.")
        if (np.abs(vector) > largest).any():
            raise InputError(name, f" contains infinity or a value beyond {largest:.3g}.")
        return vector.ravel()

    def _to_state(self) -> State:
        check_is_fitted(self)
        if callable(self._metric.kind):
            raise InputError(
                Parameter("metric"),
                " is your own function, and a model file holds only data. Store the tree's nodes_ and children_ with "
                "numpy.savez, or the whole tree with pickle.",
            )
        return super()._to_state() | {
            "rule": "original" if self._by_descent else "nearest",
            "metric": self._metric.kind,
            "inertia": self.inertia_,
            "versions": [version.to_state() for version in (*self._undo_stack, self._version)],
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        tree = super()._from_state(state)
        tree._set_rule(state["rule"], state["metric"])
        versions = [TreeVersion.from_state(stored) for stored in state["versions"]]
        tree._undo_stack = tuple(versions[:-1])
        tree._version = versions[-1]
        tree._fitted_rows = None
        tree.inertia_ = float(state["inertia"])
        n_first = len(versions[0].tree.leaves)
        if any(version.n_labels > n_first + n_edits for n_edits, version in enumerate(versions)):
            raise InputError("it has more labels than its edits can have made")
        if len({version.tree.vectors.shape[1] for version in versions}) > 1:
            raise InputError("its nodes do not match its features")
        tree._adopt_width(tree._version.tree.vectors.shape[1])
        return tree


def _refuse_similarity(rows: MetricRows) -> None:
    """Try the user's metric on 16 rows. A similarity would send each row to the leaf that is least like it."""
    probes = rows.with_values(np.nan_to_num(rows.values[:: -(-len(rows.values) // 16)]))
    distances = np.nan_to_num(probes.compute_distances(probes.values))
    tolerance = 1e-6 * np.abs(distances).mean()
    advice = " For a similarity s, return 1 - s."
    if distances.diagonal().mean() > distances.mean() + tolerance:
        raise InputError(Parameter("metric"), " puts rows farther from themselves than from others.", advice)
    if distances.min() < -tolerance and not rows.by_descent:
        raise InputError(Parameter("metric"), " gave a negative distance.", advice)


def _check_rate(rate: float, name: str) -> float:
    if checks.check_positive(rate, name) > 1:
        raise InputError(Parameter(name), f" is a share of the way, so must be at most 1; got {rate!r}.")
    return float(rate)


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _format_key(value: object) -> str:
    """Write a label, a node or a feature for a message. Only text gets quotes."""
    return quoted(value) if isinstance(value, str) else quoted(value)[1:-1]
