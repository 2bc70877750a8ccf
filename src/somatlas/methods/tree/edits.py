"""The edits of a fitted tree. Each makes a new tree, so that a refused one changes nothing and any can be undone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas._core.simd.threads import serial_blas
from somatlas.estimators import checks
from somatlas.estimators.storage import stored_array
from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.tree import nearest_leaf
from somatlas.methods.tree.rows import Placement, Rows
from somatlas.methods.tree.structure import FORK, Branches
from somatlas.methods.tree.teaching import pulled, winning_all


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """What an edit did.

    Attributes
    ----------
    edit : str
        The edit, in words.
    rows : ndarray
        The indices of the rows that changed cluster.
    before, after : ndarray
        Their clusters.
    inertia_before, inertia_after, inertia_change : float
    forgotten : int
        How many taught examples it took out of their clusters. Training no longer holds on to them.
    """

    edit: str
    rows: np.ndarray
    before: np.ndarray
    after: np.ndarray
    inertia_before: float
    inertia_after: float
    forgotten: int = 0

    @property
    def inertia_change(self) -> float:
        return self.inertia_after - self.inertia_before

    def __repr__(self) -> str:
        share = f" ({self.inertia_change / self.inertia_before:+.1%})" if self.inertia_before else ""
        inertia = f"{self.inertia_before:,.6g} to {self.inertia_after:,.6g}{share}"
        effect = f"{counted(len(self.rows), 'row')} changed cluster, and the inertia went from {inertia}."
        lost = f" It took away {counted(self.forgotten, 'taught example')}." if self.forgotten else ""
        return f"{self.edit}: {effect}{lost}"


class Version(NamedTuple):
    """A tree, with what its edits have added to it."""

    tree: Branches
    examples: np.ndarray  # those that were taught, which further training keeps in their clusters
    n_labels: int  # ever given out
    edit: str = ""  # the one that made it

    def to_state(self) -> State:
        return {
            "examples": self.examples,
            "n_labels": self.n_labels,
            "edit": self.edit,
            "labels": self.tree.labels + 1,
            "vectors": self.tree.vectors,
            "masses": self.tree.masses,
            "pinned": self.tree.pinned.astype(np.int8),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        n_labels = checks.check_count(state["n_labels"], 1, "its number of labels")
        labels = stored_array(state, "labels", (None,), n_labels + 1) - 1
        own, open_subtrees = labels[labels != FORK], np.cumsum(np.where(labels == FORK, -1, 1))
        if open_subtrees.min() < 1 or open_subtrees[-1] != 1 or len(set(own)) < len(own):
            raise ValueError("its nodes do not form a tree")
        n = len(labels)
        vectors = stored_array(state, "vectors", (n, None)).astype(checks.float_type(state["vectors"]))
        masses, examples = stored_array(state, "masses", (n,)), state["examples"].astype(np.float64)
        if masses.min() < 0 or not vectors.size or examples.shape[1:] != vectors.shape[1:] or np.isinf(examples).any():
            raise ValueError("its sizes or examples do not match its tree")
        tree = Branches(labels, vectors, masses, stored_array(state, "pinned", (n,), 2) > 0)
        return cls(tree, examples, n_labels, str(state["edit"]))


class Editable:
    """The edits of `NeuralNTree`, which provides what is only named here."""

    n_features_in_: int
    inertia_: float
    labels_: np.ndarray
    _version: Version
    _earlier: tuple[Version, ...]
    _by_descent: bool
    _seen: tuple[Rows, Placement] | None

    @property
    def _branches(self) -> Branches:
        check_is_fitted(self)
        return self._version.tree

    def move(self, cluster: int, to: Any, X: Any = None, *, sample_weight: Any = None, pin: bool = True) -> Change:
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
        >>> from somatlas import NeuralNTree
        >>> tree = NeuralNTree(2, random_state=0).fit([[0], [2], [8], [10]])
        >>> tree.move(0, [7.5])
        Moved cluster 0: 1 row changed cluster, and the inertia went from 4 to 87.75 (+2093.8%).
        """
        leaf, target = self._leaf(cluster), self._vector(to, "to")
        tree, rows = self._branches, self._judging(X, sample_weight)
        tree = tree.moved(leaf, np.where(np.isnan(target), tree.vectors[leaf], target)).with_pin(leaf, bool(pin))
        return self._commit(self._version._replace(tree=tree, edit=f"Moved cluster {cluster}"), rows)

    def pin(self, cluster: int, pinned: bool = True) -> Change:
        """Keep a cluster's leaf where it is through further training, or with ``pinned=False`` let it go."""
        leaf, words = self._leaf(cluster), f"{'Pinned' if pinned else 'Unpinned'} cluster {cluster}"
        version = self._version._replace(tree=self._version.tree.with_pin(leaf, bool(pinned)), edit=words)
        self._earlier, self._version, none = (*self._earlier, self._version), version, np.empty(0, np.intp)
        return Change(words, none, none, none, self.inertia_, self.inertia_)

    def merge(self, what: int | Sequence[int], X: Any = None, *, sample_weight: Any = None) -> Change:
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
        >>> from somatlas import NeuralNTree
        >>> tree = NeuralNTree(3, random_state=0).fit([[0], [2], [10]])
        >>> tree.merge([0, 1]).rows, tree.labels_
        (array([1]), array([0, 0, 2]))
        """
        tree = self._branches
        if _is_whole(X):
            raise ValueError(f"To merge clusters, pass their labels as one list: merge([{what}, {X}]).")
        if np.iterable(what):
            chosen = np.unique([self._leaf(cluster) for cluster in what])
        else:
            chosen = tree.leaves_under(self._fork(what))
        if len(chosen) < 2:
            raise ValueError(f"It takes two different clusters to merge; got {what!r}.")
        labels = np.sort(tree.labels[chosen])
        if self._by_descent and not any(np.array_equal(tree.leaves_under(fork), chosen) for fork, _, _ in tree.forks):
            raise ValueError(
                f"Clusters {listed([*map(str, labels)])} are not the leaves of one fork. Under the original rule only "
                "those can be merged, since a row never leaves the branch that it has taken."
            )
        version = self._version._replace(
            tree=tree.merged(chosen), edit=f"Merged clusters {listed([*map(str, labels)])}"
        )
        return self._commit(version, self._judging(X, sample_weight), merged=labels)

    def split(self, cluster: int, X: Any = None, *, sample_weight: Any = None, into: Any = None) -> Change:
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
        >>> from somatlas import NeuralNTree
        >>> tree = NeuralNTree(2, random_state=0).fit([[0], [1], [5], [20]])
        >>> tree.split(0).after, tree.labels_
        (array([2]), array([0, 0, 2, 1]))
        """
        leaf, label = self._leaf(cluster), self._version.n_labels
        tree, rows = self._branches, self._judging(X, sample_weight)
        if into is None:
            halves = _halves(rows, rows.clusters(tree, self._by_descent) == cluster, cluster)
        else:
            halves = np.array([self._vector(half, "Each half of into") for half in into] if np.iterable(into) else [])
            if len(halves) != 2 or np.isnan(halves).any():
                raise ValueError(f"into must have shape (2, {self.n_features_in_}) and no gaps.")
        words = f"Split cluster {cluster} into {cluster} and {label}"
        version = self._version._replace(tree=tree.divided(leaf, halves, label), n_labels=label + 1, edit=words)
        return self._commit(version, rows)

    def teach(
        self, cluster: int, example: Any, X: Any = None, *, sample_weight: Any = None, rate: float | None = None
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
        >>> from somatlas import NeuralNTree
        >>> tree = NeuralNTree(2, random_state=0).fit([[0], [2], [6], [8]])
        >>> _ = tree.teach(0, [5])
        >>> tree.predict([[5]])
        array([0])
        """
        leaf, point = self._leaf(cluster), self._vector(example, "example")
        if rate is not None and checks.check_positive(rate, "rate") > 1:
            raise ValueError(f"rate is a share of the way, so at most 1; got {rate!r}.")
        tree, rows, examples = self._branches, self._judging(X, sample_weight), self._version.examples
        row, by_descent = rows.others(point[None]), self._by_descent
        if row.clusters(tree, by_descent)[0] < 0:
            raise ValueError("The example cannot be placed: it is all gaps, or has no direction.")
        own = rows.others(np.vstack([examples[rows.others(examples).clusters(tree, by_descent) == cluster], point]))
        new = winning_all(tree, leaf, own, by_descent) if rate is None else pulled(tree, leaf, point, rate, by_descent)
        if new is None:
            raise ValueError(f"Cluster {cluster} cannot win the example, on which another cluster lies. Move that one.")
        version = self._version._replace(tree=new.with_pin(leaf, True), edit=f"Taught cluster {cluster} an example")
        change = self._commit(version, rows)
        if row.clusters(new, by_descent)[0] == cluster:  # or training would hold it in the wrong cluster
            self._version = self._version._replace(examples=np.vstack([self._version.examples, row.values]))
        return change

    def undo(self, X: Any = None, *, sample_weight: Any = None) -> Change:
        """Go back to the tree as it was before the last edit. That also takes back any training since."""
        check_is_fitted(self)
        if not self._earlier:
            raise ValueError("There is no edit to undo.")
        rows, last, words = self._judging(X, sample_weight), self._earlier[-1], f"Undid {self._version.edit!r}"
        before, after = (rows.placed(tree, self._by_descent) for tree in (self._branches, last.tree))
        self._earlier = self._earlier[:-1]
        return self._switch(last, rows, before, after, words)

    def _rows(self, X: Any, sample_weight: Any = None) -> Rows:
        raise NotImplementedError

    def _adopt(self, version: Version, rows: Rows, placement: Placement) -> None:
        self._version, self._seen = version, (rows, placement)
        self.labels_, self.inertia_ = version.tree.clusters_at(placement.leaves), rows.inertia(placement)

    def _judging(self, X: Any, sample_weight: Any) -> Rows:
        """The rows on which an edit reports."""
        if X is not None:
            return self._rows(X, sample_weight)
        if self._seen is None or sample_weight is not None:
            why = "sample_weight needs them" if self._seen else "A loaded tree has none, and an edit reports on them"
            raise ValueError(f"Pass the rows as X. {why}.")
        return replace(self._seen[0])  # anew, since their owner may have changed them

    def _commit(self, version: Version, rows: Rows, merged: Any = ()) -> Change:
        """Take on an edited tree. Of the `merged` labels, the first stands for all from now on."""
        old, tree, examples = self._branches, version.tree, rows.others(version.examples)
        heirs = np.arange(version.n_labels)
        heirs[list(merged)] = merged[:1]
        before, after = (rows.placed(own, self._by_descent) for own in (old, tree))
        tree = tree.weighed(_masses_after(old, tree, heirs, rows, before, after))
        kept = heirs[examples.clusters(old, self._by_descent)] == examples.clusters(tree, self._by_descent)
        version = version._replace(tree=tree if self._by_descent else tree.averaged(), examples=version.examples[kept])
        self._earlier = (*self._earlier, self._version)
        return replace(self._switch(version, rows, before, after, version.edit), forgotten=int((~kept).sum()))

    def _switch(self, version: Version, rows: Rows, before: Placement, after: Placement, words: str) -> Change:
        old = self._branches.clusters_at(before.leaves)
        self._adopt(version, rows, after)
        (moved,) = np.nonzero(old != self.labels_)
        return Change(words, moved, old[moved], self.labels_[moved], rows.inertia(before), self.inertia_)

    def _leaf(self, cluster: Any) -> int:
        tree = self._branches
        if not _is_whole(cluster) or cluster not in tree.labels[tree.leaves].tolist():
            known = listed([*map(str, np.sort(tree.labels[tree.leaves]))], 20)
            raise ValueError(f"There is no cluster {_shown(cluster)}. The clusters are {known}.")
        return tree.labels.tolist().index(cluster)

    def _fork(self, node: Any) -> int:
        forks = [fork for fork, _, _ in self._version.tree.forks]
        if not _is_whole(node) or node not in forks:
            known = f"The forks are {listed([*map(str, forks)], 20)}" if forks else "The tree has none"
            raise ValueError(f"There is no fork {_shown(node)}. {known}. To merge clusters, pass a list of labels.")
        return int(node)

    def _vector(self, given: Any, name: str) -> np.ndarray:
        """One row as floats. Of a dict or a pandas Series, the features that it does not name are NaN."""
        n_features, names = self.n_features_in_, list(getattr(self, "feature_names_in_", ()))
        if isinstance(given, Mapping) or (names and hasattr(given, "items") and np.ndim(given) == 1):
            places = {key: j for j in range(n_features) for key in (j, *names[j : j + 1])}
            entries, given = dict(given.items()), [np.nan] * n_features
            for key, value in entries.items():
                if key not in places:
                    known = listed([*map(quoted, names)]) or f"0 to {n_features - 1}"
                    raise ValueError(f"There is no feature {_shown(key)}. The features are {known}.")
                given[places[key]] = value
        elif hasattr(given, "columns"):
            given = self._rows(given).values
        try:
            vector = np.array(given, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{name} must hold numbers: {error}.") from None
        if vector.shape not in ((n_features,), (1, n_features)):
            raise ValueError(f"{name} must be one row of shape ({n_features},); got {vector.shape}.")
        if (
            np.abs(vector) > (largest := min(LARGEST_VALUE, float(np.finfo(self._version.tree.vectors.dtype).max)))
        ).any():
            raise ValueError(f"{name} contains infinity or a value beyond {largest:.3g}.")
        return vector.ravel()


def _masses_after(
    old: Branches, new: Branches, heirs: np.ndarray, rows: Rows, before: Placement, after: Placement
) -> np.ndarray:
    """Each old leaf's mass goes where its rows go, or to its heir if it has none among them.

    The rows may be only the last batch of a stream, which must not take the place of all that the tree has learned.
    """
    had, present = old.masses[old.leaves], rows.masses(before, len(old.leaves))
    weights = np.append(np.divide(had, present, out=np.zeros(len(had)), where=present > 0), 0)[before.leaves]
    weighted = replace(rows, weights=weights if rows.weights is None else weights * rows.weights)
    inherited = np.bincount(heirs[old.labels[old.leaves]], had * (present == 0), len(heirs))
    return weighted.masses(after, len(new.leaves)) + inherited[new.labels[new.leaves]]


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else quoted(value)[1:-1]


def _halves(rows: Rows, inside: np.ndarray, cluster: int) -> np.ndarray:
    """The two means of the rows `inside`, the heavier first."""
    own = rows.take(np.flatnonzero(inside if rows.weights is None else inside & (rows.weights > 0)))
    masses = np.zeros(2)
    if len(own.values) > 1:
        with serial_blas():
            found = nearest_leaf.find_leaves(
                own, 2, nearest_leaf.STARTS, nearest_leaf.EPOCHS, nearest_leaf.RATE, np.random.default_rng(0)
            )
            halves, placement = nearest_leaf.settle(own, found)
        masses = own.masses(placement, 2)
    if not masses.all():
        raise ValueError(f"Cluster {cluster} cannot be split: it does not hold two different rows.")
    return halves[np.argsort(-masses, kind="stable")]
