"""A tree's rows, nodes and clusters as tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.atlas.describe.descriptions import Trait, find_traits, put_in_words
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.describe.partition import share_series
from somatlas.atlas.encode.columns import Category
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.placement import METRIC_POWERS
from somatlas.io.tables.table import named_frame
from somatlas.methods.tree.rows import Placement
from somatlas.methods.tree.structure import FORK, Branches


def gap_factors(preparation: TableEncoder, features: np.ndarray, metric: str) -> np.ndarray:
    """What to multiply the rows' distances by, so that a gap counts as one column, as it does on a map."""
    return preparation.gap_factors(features) ** (1 / METRIC_POWERS[metric] if metric in METRIC_POWERS else 0)


def place_columns(tree: Branches, placement: Placement, factors: np.ndarray) -> pl.DataFrame:
    """Each row's leaf, cluster and distance. One that was not placed has -1, -1 and null."""
    leaves = np.append(tree.leaves, -1)[placement.leaves]
    arrays = leaves, np.append(tree.labels, -1)[leaves], placement.distances * factors
    return pl.DataFrame(dict(zip(("som_unit", "som_cluster", "som_distance"), arrays, strict=True)), nan_to_null=True)


def node_traits(tree: Branches, tallies: Sequence[UnitHistogram]) -> list[list[Trait]]:
    """What sets each node apart. Leaves that would read alike are also told from each other."""
    order = np.argsort(tree.labels == FORK, kind="stable")
    under = [tree.leaves_under(node) for node in order]
    starts = np.cumsum([0, *map(len, under)])
    members = csr_array((np.ones(starts[-1]), np.concatenate(under), starts), shape=(len(order),) * 2)
    traits = find_traits(members, tallies, [len(tree.leaves), *[1] * len(tree.forks)])
    return [traits[place] for place in np.argsort(order)]


def node_words(traits: list[list[Trait]], sizes: np.ndarray, least: int = 1) -> tuple[list[str], list[str]]:
    """Each node's description, and the figures behind it."""
    wordings = [
        put_in_words([own, []], np.array([size, sizes[-1] - size]), least)
        for own, size in zip(traits, sizes, strict=True)
    ]
    return [wording.descriptions[0] for wording in wordings], [wording.evidence[0] for wording in wordings]


def leaf_captions(tree: Branches, traits: list[list[Trait]]) -> list[str]:
    """For each leaf, its traits with those first that the fewest other leaves have, since a long line is cut short."""
    uses = Counter(trait.words for leaf in tree.leaves for trait in traits[leaf])
    words = ([trait.words for trait in own if label != FORK] for own, label in zip(traits, tree.labels, strict=True))
    return [", ".join(sorted(own, key=uses.__getitem__)) for own in words]


def node_table(
    tree: Branches, sizes: np.ndarray, descriptions: Sequence[str], evidence: Sequence[str], preparation: TableEncoder
) -> pl.DataFrame:
    """Each node's place in the tree, its size, its description and its vector in the columns' own units."""
    links = {"parent": tree.parents, "left": tree.children[:, 0], "right": tree.children[:, 1]}
    columns = [
        pl.Series("som_unit", np.arange(len(sizes))),
        *(pl.Series(name, nodes).replace(-1, None) for name, nodes in (links | {"som_cluster": tree.labels}).items()),
        pl.Series("size", sizes.astype(np.int64)),
        pl.Series("share", tree.masses / tree.masses[-1]),
        pl.Series("description", descriptions, pl.String),
        pl.Series("evidence", evidence, pl.String),
    ]
    for column, values in zip(preparation.columns, preparation.decode(tree.vectors), strict=True):
        if isinstance(column, Category):
            columns += [column.series(values.argmax(axis=1)), share_series(column, values.max(axis=1))]
        else:
            columns.append(column.series(values))
    return named_frame(columns)
