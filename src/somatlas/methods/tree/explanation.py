"""Why a row lies in its cluster: the forks on the way to its leaf, and the features that decide each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from somatlas.errors import InputError
from somatlas.io.words import listed
from somatlas.methods.tree.rows import MetricRows
from somatlas.methods.tree.structure import BinaryTree

_MAX_REASONS = 3
_MIN_SHARE = 0.1
_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class Reason:
    """A feature that speaks for the side that a row takes.

    Attributes
    ----------
    feature : str or int
        Its name, or its index if the features have no names.
    share : float
        Its part of all that speaks for that side.
    value, own, rival : float or str
        What the row has there, and what the two nodes have that are compared.
    """

    feature: str | int
    share: float
    value: float | str
    own: float | str
    rival: float | str

    def __str__(self) -> str:
        value, own, rival = (x if isinstance(x, str) else f"{x:.4g}" for x in (self.value, self.own, self.rival))
        name = self.feature if isinstance(self.feature, str) else f"feature {self.feature}"
        return f"{name} is {value}: {own} on this side, {rival} on the other ({self.share:.0%})"


@dataclass(frozen=True, eq=False)
class Fork:
    """One step of a row's path.

    Attributes
    ----------
    node : int
    side : {"left", "right"}
    own, rival : int
        The nodes that are compared: the nearest leaf on either side, or under the original rule the two children.
    own_distance, rival_distance : float
    contributions : ndarray of shape (n_features,)
        How much each feature speaks for the side taken, or if negative against it. They add up to the difference of
        the squared Euclidean distances, or of the Manhattan or cosine distances. Under other metrics, each is how much
        nearer the rival would be if it agreed with `own` in that feature. A missing value has 0.
    reasons : list of Reason
        The features that speak most for it, up to three.
    """

    node: int
    side: str
    own: int
    rival: int
    own_distance: float
    rival_distance: float
    contributions: np.ndarray
    reasons: list[Reason]

    def __str__(self) -> str:
        distances = f"{self.own_distance:.3g} from node {self.own}, {self.rival_distance:.3g} from node {self.rival}"
        return "\n  ".join([f"At node {self.node} go {self.side}: {distances}", *map(str, self.reasons)])


@dataclass(frozen=True, repr=False)
class Explanation:
    """A row's way to its cluster. Printed, it is a few lines of text.

    Attributes
    ----------
    cluster : int
    path : list of int
        The nodes from the root to the leaf.
    forks : list of Fork
    distance : float
        From the row to its leaf.
    """

    cluster: int
    path: list[int]
    forks: list[Fork]
    distance: float

    def __repr__(self) -> str:
        heading = f"Cluster {self.cluster}, by the nodes {listed([*map(str, self.path)], len(self.path))}"
        return "\n".join([heading, *map(str, self.forks)])


def explain_row(tree: BinaryTree, row: MetricRows, names: Sequence[str | int]) -> Explanation:
    """Explain a single `row` of float64 values, whose features have these `names`."""
    (position,), (distance,) = row.assign(tree)
    if position < 0:
        raise InputError("The row cannot be placed: all its values are missing, or it has no direction.")
    leaf = int(tree.leaves[position])
    distances = row.compute_distances(tree.vectors)[0]
    path = tree.find_path(leaf).tolist()
    forks = []
    for node, child in pairwise(path):
        own, rival = child, int(tree.children[node].sum() - child)
        if not row.by_descent:
            others = tree.find_leaves(rival)
            own, rival = leaf, int(others[distances[others].argmin()])
        compared = np.stack([row.values[0], tree.vectors[own], tree.vectors[rival]])
        parts = _compute_contributions(row, compared)
        reasons = [Reason(names[j], share, *compared[:, j].tolist()) for j, share in rank_contributions(parts)]
        side = "right" if child == node - 1 else "left"
        forks.append(Fork(node, side, own, rival, float(distances[own]), float(distances[rival]), parts, reasons))
    return Explanation(int(tree.labels[leaf]), path, forks, float(distance))


def rank_contributions(contributions: np.ndarray) -> list[tuple[int, float]]:
    """Return the indices of the largest positive `contributions`, each with its share of all positive ones."""
    positive = contributions.clip(0)
    shares = positive / (positive.sum() or 1)
    order = np.argsort(-shares, kind="stable")[:_MAX_REASONS].tolist()
    return [(j, float(shares[j])) for j in order if shares[j] > (0 if j == order[0] else _MIN_SHARE)]


def _compute_contributions(row: MetricRows, compared: np.ndarray) -> np.ndarray:
    """Return `Fork.contributions`. `compared`, (3, n_features), holds the row, its own node and the rival."""
    kind, (values, own, rival) = row.metric.kind, compared
    (observed,) = np.nonzero(~np.isnan(values))
    contributions = np.zeros(len(values))
    if kind in ("euclidean", "manhattan", "cosine"):  # sums over the features
        values, own, rival = row.embed(compared[:, observed])
        power = 1 if kind == "manhattan" else 2
        factor = 0.5 if kind == "cosine" else len(contributions) / len(observed)
        contributions[observed] = factor * (np.abs(values - rival) ** power - np.abs(values - own) ** power)
        return contributions
    for features in np.array_split(observed, 1 + len(observed) * len(values) // _BLOCK_VALUES):
        variants = np.tile(rival, (len(features) + 1, 1))  # each has one feature of `own`, and the last none
        variants[np.arange(len(features)), features] = own[features]
        distances = row.compute_distances(variants)[0]
        contributions[features] = distances[-1] - distances[:-1]
    return contributions
