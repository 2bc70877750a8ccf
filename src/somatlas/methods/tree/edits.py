"""What `NeuralNTree`'s edits are made of: their report, the versions kept for `undo`, splitting and teaching."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from somatlas._core.simd.threads import serial_blas
from somatlas.errors import InputError
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.io.words import counted
from somatlas.methods.tree import nearest_leaf
from somatlas.methods.tree.rows import MetricRows
from somatlas.methods.tree.structure import FORK, BinaryTree

_TEACHING_STEPS, _TEACHING_ROUNDS = 20, 60  # the page's tree-model.js teaches by the same steps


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


class TreeVersion(NamedTuple):
    """A tree as it is after an edit."""

    tree: BinaryTree
    examples: np.ndarray  # (n_examples, n_features): those taught, which further training keeps in their clusters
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
        labels = read_array(state, "labels", (None,), n_labels + 1) - 1
        clusters = labels[labels != FORK]
        open_subtrees = np.cumsum(np.where(labels == FORK, -1, 1))
        if open_subtrees.min() < 1 or open_subtrees[-1] != 1 or len(set(clusters)) < len(clusters):
            raise InputError("its nodes do not form a tree")
        n = len(labels)
        vectors = read_array(state, "vectors", (n, None)).astype(checks.choose_float_type(state["vectors"]))
        masses = read_array(state, "masses", (n,))
        examples = state["examples"].astype(np.float64)
        if masses.min() < 0 or not vectors.size or examples.shape[1:] != vectors.shape[1:] or np.isinf(examples).any():
            raise InputError("its sizes or examples do not match its tree")
        tree = BinaryTree(labels, vectors, masses, read_array(state, "pinned", (n,), 2) > 0)
        return cls(tree, examples, n_labels, str(state["edit"]))


def bisect_cluster(members: MetricRows) -> np.ndarray | None:
    """Return the centroids of 2-means, (2, n_features), the heavier first; or None without two distinct rows."""
    if len(members.values) < 2:
        return None
    with serial_blas():
        halves = nearest_leaf.find_centroids(members, 2, nearest_leaf.DEFAULT_SCHEDULE, np.random.default_rng(0))
    masses = members.compute_masses(members.find_nearest(halves).leaves, 2)
    return halves[np.argsort(-masses, kind="stable")] if masses.all() else None


def pull_leaf(tree: BinaryTree, leaf: int, example: np.ndarray, share: float, by_descent: bool) -> BinaryTree:
    """Move `leaf` a `share` of the way to `example`. A descent reaches it through its ancestors, so they move too."""
    nodes = tree.find_path(leaf) if by_descent else np.array([leaf])
    return tree.with_vectors(nodes, tree.vectors[nodes] + share * np.nan_to_num(example - tree.vectors[nodes]))


def pull_until_won(tree: BinaryTree, leaf: int, examples: MetricRows) -> BinaryTree | None:
    """Return a tree in which `leaf` wins all `examples`, or failing that the last; None if it cannot win even that.

    By cyclic projections: the leaf goes just far enough to win the last example, then one that it has lost, and so on.
    """
    cluster = tree.labels[leaf]

    def win(start: BinaryTree, index: int) -> BinaryTree | None:
        example = examples.take(np.array([index]))
        target = example.values[0].astype(np.float64)
        shares = np.arange(_TEACHING_STEPS + 1) / _TEACHING_STEPS
        trials = (pull_leaf(start, leaf, target, share, examples.by_descent) for share in shares)
        return next((trial for trial in trials if example.predict(trial)[0] == cluster), None)

    current = fallback = win(tree, -1)
    for _ in range(_TEACHING_ROUNDS):
        if current is None:
            break
        (lost,) = np.nonzero(examples.predict(current) != cluster)
        if not len(lost):
            return current
        current = win(current, lost[0])
    return fallback


def transfer_masses(
    old: BinaryTree, new: BinaryTree, heirs: np.ndarray, rows: MetricRows, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Return the masses of the `new` leaves, (n_leaves,), given each row's leaf `before` and `after` an edit.

    The rows may be only the last batch of a stream, so they are not counted afresh. An old leaf's mass goes where its
    rows go, or if it has none among them to the label ``heirs[label]``.
    """
    masses = old.masses[old.leaves]
    present = rows.compute_masses(before, len(old.leaves))
    factors = np.append(np.divide(masses, present, out=np.zeros(len(masses)), where=present > 0), 0)[before]
    reweighted = replace(rows, weights=factors if rows.weights is None else factors * rows.weights)
    inherited = np.bincount(heirs[old.labels[old.leaves]], np.where(present == 0, masses, 0), len(heirs))
    return reweighted.compute_masses(after, len(new.leaves)) + inherited[new.labels[new.leaves]]
