"""A tree's rows and nodes as tables, and its nodes in words."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.atlas.describe.descriptions import Trait, find_traits, put_in_words
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.placement import tabulate_prototypes
from somatlas.io.tables.table import make_frame
from somatlas.methods.tree.atlas.edits import find_clusters
from somatlas.methods.tree.rows import LeafAssignment
from somatlas.methods.tree.structure import FORK, BinaryTree


def tabulate_assignment(
    tree: BinaryTree, assignment: LeafAssignment, factors: np.ndarray, owners: np.ndarray
) -> pl.DataFrame:
    """Return each row's leaf, cluster and distance. One that was not placed has -1, -1 and null."""
    columns = {
        "som_unit": np.append(tree.leaves, -1)[assignment.leaves],
        "som_cluster": find_clusters(owners, tree.get_labels(assignment.leaves)),
        "som_distance": assignment.distances * factors,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def find_node_traits(tree: BinaryTree, histograms: Sequence[UnitHistogram]) -> list[list[Trait]]:
    """Return what sets each node apart. Leaves that would read alike are also told from each other."""
    leaves_first = np.argsort(tree.labels == FORK, kind="stable")
    leaves = [tree.find_leaves(node) for node in leaves_first]
    starts = np.cumsum([0, *map(len, leaves)])
    members = csr_array((np.ones(starts[-1]), np.concatenate(leaves), starts), shape=(len(leaves),) * 2)
    traits = find_traits(members, histograms, [len(tree.leaves), *[1] * len(tree.forks)])
    return [traits[i] for i in np.argsort(leaves_first)]


def find_cluster_traits(
    tree: BinaryTree, owners: np.ndarray, node_traits: list[list[Trait]], histograms: Sequence[UnitHistogram]
) -> list[list[Trait]]:
    """Return what sets the cluster of each label apart: the traits of its leaf, or those of all its leaves' rows."""
    by_label = dict(zip(tree.labels, node_traits, strict=True))
    clusters = find_clusters(owners, tree.labels)
    for cluster in np.flatnonzero(np.bincount(clusters[tree.leaves]) > 1):
        (by_label[cluster],) = find_traits(csr_array((clusters == cluster)[None].astype(float)), histograms, [1])
    return [by_label.get(label, []) for label in range(len(owners))]


def summarize_clusters(nodes: pl.DataFrame) -> pl.DataFrame:
    """Return a loaded tree's clusters, from its table of nodes. One of several leaves is described by each."""
    leaves = nodes.drop_nulls("som_cluster").group_by("som_cluster")
    clusters = leaves.agg(pl.col("size", "share").sum(), pl.col("description", "evidence").str.join("; or "))
    return clusters.sort("som_cluster")


def describe_nodes(traits: list[list[Trait]], sizes: np.ndarray, min_rows: int = 1) -> tuple[list[str], list[str]]:
    """Return each node's description, and the figures behind it."""
    nodes = [
        put_in_words([node, []], np.array([size, sizes[-1] - size]), min_rows)
        for node, size in zip(traits, sizes, strict=True)
    ]
    return [node.descriptions[0] for node in nodes], [node.evidence[0] for node in nodes]


def make_captions(tree: BinaryTree, traits: list[list[Trait]], sizes: np.ndarray, min_rows: int = 1) -> list[str]:
    """Return each leaf's short name, and an empty one for a fork."""
    leaves = tree.leaves[np.argsort(tree.labels[tree.leaves])].tolist()
    captions = put_in_words([traits[leaf] for leaf in leaves], sizes[leaves], min_rows).captions
    names = dict(zip(leaves, captions, strict=True))
    return [names.get(node, "") for node in range(len(traits))]


def tabulate_nodes(
    tree: BinaryTree,
    sizes: np.ndarray,
    descriptions: Sequence[str],
    evidence: Sequence[str],
    encoder: TableEncoder,
    owners: np.ndarray,
) -> pl.DataFrame:
    """Return each node's links, its size, its description and its vector in the columns' units."""
    clusters = find_clusters(owners, tree.labels)
    links = {"parent": tree.parents, "left": tree.children[:, 0], "right": tree.children[:, 1]}
    columns = [
        pl.Series("som_unit", np.arange(len(sizes))),
        *(pl.Series(name, nodes).replace(-1, None) for name, nodes in (links | {"som_cluster": clusters}).items()),
        pl.Series("size", sizes.astype(np.int64)),
        pl.Series("share", tree.masses / tree.masses[-1]),
        pl.Series("description", descriptions, pl.String),
        pl.Series("evidence", evidence, pl.String),
    ]
    return make_frame([*columns, *tabulate_prototypes(encoder, tree.vectors)])
