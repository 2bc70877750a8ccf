"""Why a row lies in its cluster: the forks on the way to its leaf, and the features that decide each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from somatlas._core.search.dispatch import read_only
from somatlas.io.words import listed
from somatlas.methods.tree.rows import Rows
from somatlas.methods.tree.structure import Branches

_MOST_REASONS, _LEAST_SHARE = 3, 0.1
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
    value, own, rival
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
        nearer the rival would be if it agreed with `own` in that feature. A gap has 0.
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


def explain_row(tree: Branches, row: Rows, by_descent: bool, names: Sequence[str | int]) -> Explanation:
    (place,), (distance,) = row.placed(tree, by_descent)
    if place < 0:
        raise ValueError("The row cannot be placed: it is all gaps, or has no direction.")
    leaf, distances, values = int(tree.leaves[place]), row.distances(tree.vectors)[0], row.values[0]
    path, forks = tree.path(leaf).tolist(), []
    for node, child in pairwise(path):
        own, rival = child, int(tree.children[node].sum() - child)
        if not by_descent:
            others = tree.leaves_under(rival)
            own, rival = leaf, int(others[distances[others].argmin()])
        ours, theirs = tree.vectors[[own, rival]]
        parts = _contributions(row, ours, theirs)
        reasons = [
            Reason(names[j], share, float(values[j]), float(ours[j]), float(theirs[j])) for j, share in strongest(parts)
        ]
        side = "right" if child == node - 1 else "left"
        forks.append(Fork(node, side, own, rival, float(distances[own]), float(distances[rival]), parts, reasons))
    return Explanation(int(tree.labels[leaf]), path, forks, float(distance))


def strongest(contributions: np.ndarray) -> list[tuple[int, float]]:
    """The largest of the positive contributions, each with its share of them all."""
    positive = contributions.clip(0)
    shares = positive / (positive.sum() or 1)
    order = np.argsort(-shares, kind="stable")[:_MOST_REASONS].tolist()
    return [(j, float(shares[j])) for j in order if shares[j] > (0 if j == order[0] else _LEAST_SHARE)]


def _contributions(row: Rows, own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    kind, n_features = row.metric.kind, len(own)
    (seen,) = np.nonzero(~np.isnan(row.values[0]))
    parts = np.zeros(n_features)
    if kind in ("euclidean", "manhattan", "cosine"):
        point, ours, theirs = row.images(np.stack([row.values[0], own, rival])[:, seen])
        power, factor = 1 if kind == "manhattan" else 2, 0.5 if kind == "cosine" else n_features / len(seen)
        parts[seen] = factor * (np.abs(point - theirs) ** power - np.abs(point - ours) ** power)
        return parts
    precise = replace(row, values=read_only(row.values, np.dtype(float)))
    for some in np.array_split(seen, 1 + len(seen) * n_features // _BLOCK_VALUES):
        changed = np.tile(rival, (len(some) + 1, 1))
        changed[np.arange(len(some)), some] = own[some]
        distances = precise.distances(changed)[0]
        parts[some] = distances[-1] - distances[:-1]
    return parts
