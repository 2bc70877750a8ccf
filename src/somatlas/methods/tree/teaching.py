"""Pulling a leaf towards examples until it wins them. The page's tree-model.js takes the same steps."""

import numpy as np

from somatlas.methods.tree.rows import Rows
from somatlas.methods.tree.structure import Branches

_STEPS, _ROUNDS = 20, 60


def pulled(tree: Branches, leaf: int, point: np.ndarray, share: float, by_descent: bool) -> Branches:
    """A descent reaches a leaf only through its ancestors, so there they go as far."""
    nodes = tree.path(leaf) if by_descent else np.array([leaf])
    return tree.with_vectors(nodes, tree.vectors[nodes] + share * np.nan_to_num(point - tree.vectors[nodes]))


def winning_all(tree: Branches, leaf: int, examples: Rows, by_descent: bool) -> Branches | None:
    """The tree in which `leaf` wins all the examples, or if no such place is found, the last. None if it cannot."""
    cluster = tree.labels[leaf]

    def winning(start: Branches, which: int) -> Branches | None:
        row = examples.take(np.array([which]))
        point = row.values[0].astype(np.float64)
        tries = (pulled(start, leaf, point, step / _STEPS, by_descent) for step in range(_STEPS + 1))
        return next((own for own in tries if row.clusters(own, by_descent)[0] == cluster), None)

    latest = for_the_last = winning(tree, -1)
    for _ in range(_ROUNDS):
        if latest is None:
            break
        (lost,) = np.nonzero(examples.clusters(latest, by_descent) != cluster)
        if not len(lost):
            return latest
        latest = winning(latest, lost[0])
    return for_the_last
