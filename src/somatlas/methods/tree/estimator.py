"""The Neural N-Tree: clusters as the leaves of a binary tree that its user can read and change."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.dense import refuse_large, thread_count
from somatlas.estimators.storage import Storable
from somatlas.io.archive import State
from somatlas.methods.tree import descent, nearest_leaf
from somatlas.methods.tree.descent_kernels import KINDS
from somatlas.methods.tree.edits import Editable, Version
from somatlas.methods.tree.explanation import Explanation, explain_row
from somatlas.methods.tree.rows import Placement, Rows
from somatlas.methods.tree.structure import Branches, side_by_side

RULES = ("nearest", "original")


class _Plan(NamedTuple):
    n_starts: int
    n_epochs: int
    rate: float
    rng: np.random.Generator


class NeuralNTree(ClusterMixin, Editable, Storable, BaseEstimator):
    """Clusters as the leaves of a binary tree with a vector in every node, which can be read and edited.

    Nodes are numbered in post-order, so the root is the last. Clusters are labelled from 0, left to right. The edits
    `move`, `pin`, `merge`, `split` and `teach` may renumber the nodes, but never relabel another cluster.

    Parameters
    ----------
    n_clusters : int, default=8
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
    leaves_, clusters_ : ndarray of shape (n_clusters_,)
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

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        rule: str = "nearest",
        metric: str | Callable[[np.ndarray, np.ndarray], Any] = "euclidean",
        n_init: int | None = None,
        n_epochs: int | None = None,
        learning_rate: float | None = None,
        init: Any = None,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Any = None,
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

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Train the tree. `X` is an array or a data frame, in which NaN is a gap."""
        if self.warm_start and hasattr(self, "_version"):
            return self._train_on(self._rows(X, sample_weight), one_pass=False)
        earlier = vars(self).copy()
        try:
            self._fit(X, sample_weight)
        except BaseException:
            self.__dict__ = earlier  # a fitted tree and its edits outlive a refused or interrupted fit
            raise
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Go on training with one pass over `X`. Edits stay. A tree that is not yet fitted is fitted on `X`.

        Under the default rule, each leaf becomes the mean of the rows that it has had and those that it now gets.
        """
        if not hasattr(self, "_version"):
            return self.fit(X, sample_weight=sample_weight)
        return self._train_on(self._rows(X, sample_weight), one_pass=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's cluster, or -1 if it cannot be placed."""
        return self._branches.clusters_at(self._winners(X))

    def apply(self, X: Any) -> np.ndarray:
        """The node number of each row's leaf, which names its cluster in the published method, or -1."""
        winners = self._winners(X)
        return np.append(self.leaves_, -1)[winners]

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        rows = self._rows(X, sample_weight, to_sum=False)
        with checks.infinity_named(self):
            return -rows.inertia(rows.placed(self._version.tree, self._by_descent))

    def explain(self, x: Any) -> Explanation:
        """The path to a row's leaf, with the features that decide each fork.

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
        check_is_fitted(self)
        row = Rows(read_only(self._vector(x, "x")[None], np.dtype(float)), None, self._metric, 1)
        names = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        return explain_row(self._version.tree, row, self._by_descent, names)

    @property
    def nodes_(self) -> np.ndarray:
        return self._branches.vectors.copy()

    @property
    def children_(self) -> np.ndarray:
        return self._branches.children.copy()

    @property
    def node_sizes_(self) -> np.ndarray:
        return self._branches.masses.copy()

    @property
    def leaves_(self) -> np.ndarray:
        return self._branches.leaves.copy()

    @property
    def clusters_(self) -> np.ndarray:
        return self._branches.labels[self.leaves_]

    @property
    def n_clusters_(self) -> int:
        return len(self.leaves_)

    @property
    def cluster_centers_(self) -> np.ndarray:
        tree = self._branches
        centres = np.full((self._version.n_labels, self.n_features_in_), np.nan, tree.vectors.dtype)
        centres[self.clusters_] = tree.vectors[tree.leaves]
        return centres

    @property
    def pinned_(self) -> np.ndarray:
        return np.sort(self._branches.labels[self._branches.pinned])

    @property
    def edits_(self) -> list[str]:
        check_is_fitted(self)
        return [version.edit for version in (*self._earlier, self._version)[1:]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any, sample_weight: Any) -> None:
        n_leaves = checks.check_count(self.n_clusters, 1, "n_clusters")
        self._take_rule(self.rule, self.metric)
        plan, rows = self._plan(), self._rows(X, sample_weight, reset=True)
        n_rows, n_features = rows.values.shape
        if n_rows < n_leaves and self.init is None:
            raise ValueError(f"n_samples={n_rows} is fewer than n_clusters={n_leaves}. Ask for fewer clusters.")
        require_memory(64 * n_leaves * n_features, f"A tree of {n_leaves:,} clusters", "Ask for fewer.")
        if callable(self.metric):
            _refuse_similarity(rows)
        with serial_blas():
            tree, placement = (self._grow_by_descent if self._by_descent else self._grow)(rows, n_leaves, plan)
        if not tree.masses[-1]:
            raise ValueError(nearest_leaf.NO_ROWS)
        if (n_empty := np.count_nonzero(tree.masses[tree.leaves] == 0)) and not self._by_descent:
            message = f"{n_empty} of the {n_leaves} clusters stay empty: X has too few different rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._earlier = ()
        self._adopt(Version(tree, np.empty((0, n_features)), n_leaves), rows, placement)

    def _grow(self, rows: Rows, n_leaves: int, plan: _Plan) -> tuple[Branches, Placement]:
        given = self._given_tree(rows, n_leaves)
        start = nearest_leaf.find_leaves(rows, n_leaves, *plan) if given is None else given.vectors[given.leaves]
        found, placement = nearest_leaf.settle(rows, start)
        if given is None:
            found = found[side_by_side(rows.images(found))]
            placement = rows.nearest(found)  # again, since a tie goes to the left
        return Branches.over(found, rows.masses(placement, n_leaves)), placement

    def _grow_by_descent(self, rows: Rows, n_leaves: int, plan: _Plan) -> tuple[Branches, Placement]:
        given = self._given_tree(rows, n_leaves)

        def start() -> tuple[Branches, Placement]:
            tree = given or descent.random_tree(rows, n_leaves, plan.rng)
            tree = descent.train_by_descent(tree, rows, plan.n_epochs, plan.rate, plan.rng)
            placement = rows.placed(tree, True)
            return tree.weighed(rows.masses(placement, n_leaves)), placement

        return min((start() for _ in range(plan.n_starts)), key=lambda result: rows.inertia(result[1]))

    def _given_tree(self, rows: Rows, n_leaves: int) -> Branches | None:
        if self.init is None:
            return None
        shapes = (n_leaves, rows.values.shape[1]), (2 * n_leaves - 1, rows.values.shape[1])
        if np.shape(self.init) not in shapes:
            raise ValueError(f"init must be an array of shape {shapes[0]} or {shapes[1]}; got {np.shape(self.init)}.")
        given = checks.check_codebook(self.init, (1, len(self.init)), "init").astype(rows.values.dtype)
        return (
            Branches.over(given, np.zeros(n_leaves)) if len(given) == n_leaves else Branches.balanced(n_leaves, given)
        )

    def _train_on(self, rows: Rows, one_pass: bool) -> Self:
        tree, taught, by_descent = self._branches, rows.others(self._version.examples), self._by_descent
        held, plan = tree.pinned.copy(), self._plan()
        while True:
            with serial_blas():
                trained = replace(self._trained(replace(tree, pinned=held), rows, plan, one_pass), pinned=tree.pinned)
            if not len(taught.values):
                break
            # A taught example must stay in its cluster. Where one would not, train again with the two leaves held.
            was, now = (taught.placed(own, by_descent).leaves for own in (tree, trained))
            if not len(rivals := tree.leaves[np.r_[was[was != now], now[was != now]]]):
                break
            held[np.concatenate([tree.path(leaf) for leaf in rivals])] = True
        placement = rows.placed(trained, by_descent)
        trained = trained.weighed(rows.masses(placement, len(tree.leaves)) + one_pass * tree.masses[tree.leaves])
        if not trained.masses[-1]:
            raise ValueError(nearest_leaf.NO_ROWS)
        self._adopt(self._version._replace(tree=trained if by_descent else trained.averaged()), rows, placement)
        return self

    def _trained(self, tree: Branches, rows: Rows, plan: _Plan, one_pass: bool) -> Branches:
        if self._by_descent:
            return descent.train_by_descent(tree, rows, 1 if one_pass else plan.n_epochs, plan.rate, plan.rng)
        vectors, pinned = tree.vectors[tree.leaves], tree.pinned[tree.leaves]
        if not one_pass:
            return tree.with_vectors(tree.leaves, nearest_leaf.settle(rows, vectors, pinned)[0])
        placement = rows.nearest(vectors)
        new = rows.masses(placement, len(vectors)) * ~pinned
        shares = np.divide(new, new + tree.masses[tree.leaves], out=np.zeros(len(new)), where=new > 0)
        return tree.with_vectors(
            tree.leaves, vectors + shares[:, None] * (rows.means(placement.leaves, vectors) - vectors)
        )

    def _take_rule(self, rule: Any, metric: Any) -> None:
        checks.check_choice(rule, RULES, "rule")
        if not callable(metric):
            checks.check_choice(metric, KINDS, "metric")
        self._by_descent, self._metric = rule == "original", Metric(metric)

    def _plan(self) -> _Plan:
        usual = descent if self._by_descent else nearest_leaf
        rate = usual.RATE if self.learning_rate is None else checks.check_positive(self.learning_rate, "learning_rate")
        if rate > 1:
            raise ValueError(f"learning_rate must be at most 1; got {rate!r}.")
        return _Plan(
            usual.STARTS if self.n_init is None else checks.check_count(self.n_init, 1, "n_init"),
            usual.EPOCHS if self.n_epochs is None else checks.check_count(self.n_epochs, 1, "n_epochs"),
            rate,
            checks.check_generator(self.random_state),
        )

    def _rows(self, X: Any, sample_weight: Any = None, reset: bool = False, to_sum: bool = True) -> Rows:
        """A search finds infinity by itself. Only rows `to_sum` are looked through for values that are too large."""
        if not reset:
            check_is_fitted(self)
        if issparse(X):
            raise ValueError("X is sparse, and a tree takes only dense rows. Pass X.toarray().")
        values = checks.check_rows(self, X, reset=reset)
        if hasattr(self, "row_shape_"):
            raise ValueError("The rows of X are matrices, and a tree takes vectors. Pass X.reshape(len(X), -1).")
        values = read_only(values, checks.float_type(values, *([] if reset else [self._version.tree.vectors])))
        if to_sum:
            with checks.infinity_named(self):
                refuse_large(values)
        weights = checks.check_weights(sample_weight, len(values), "sample_weight")
        if weights is not None and weights.max() > LARGEST_VALUE:
            raise ValueError(f"sample_weight must be at most {LARGEST_VALUE:g}, or the nodes' sizes would overflow.")
        return Rows(values, weights, self._metric, thread_count(self.n_threads))

    def _winners(self, X: Any) -> np.ndarray:
        rows = self._rows(X, to_sum=False)
        with checks.infinity_named(self):
            return rows.winners(self._version.tree, self._by_descent)

    def _to_state(self) -> State:
        check_is_fitted(self)
        if callable(self._metric.kind):
            raise ValueError(
                "metric is your own function, and a model file holds only data. Store the tree's nodes_ and "
                "children_ with numpy.savez, or the whole tree with pickle."
            )
        return super()._to_state() | {
            "rule": RULES[self._by_descent],
            "metric": self._metric.kind,
            "inertia": self.inertia_,
            "versions": [version.to_state() for version in (*self._earlier, self._version)],
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        tree = super()._from_state(state)
        tree._take_rule(state["rule"], state["metric"])
        *earlier, tree._version = versions = [Version.from_state(own) for own in state["versions"]]
        tree._earlier, tree._seen, tree.inertia_ = tuple(earlier), None, float(state["inertia"])
        n_first = len(versions[0].tree.leaves)
        if any(version.n_labels > n_first + n_edits for n_edits, version in enumerate(versions)):
            raise ValueError("it has more labels than its edits can have made")
        widths = {version.tree.vectors.shape[1] for version in versions}
        tree._adopt_width(widths.pop())
        if widths:
            raise ValueError("its nodes do not match its features")
        return tree


def _refuse_similarity(rows: Rows) -> None:
    """A similarity in the place of a distance would send each row to the leaf that is least like it."""
    some = rows.others(np.nan_to_num(rows.values[:: -(-len(rows.values) // 16)]))
    distances = np.nan_to_num(some.distances(some.values))
    if distances.diagonal().mean() > distances.mean() + 1e-6 * np.abs(distances).mean():
        raise ValueError(
            "metric(rows, units) puts rows farther from themselves than from others. For a similarity s, return 1 - s."
        )
