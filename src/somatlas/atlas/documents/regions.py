"""A map of documents divided ever more finely, with a name for each part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.atlas.describe.descriptions import Trait
from somatlas.atlas.describe.partition import membership_matrix
from somatlas.errors import InputError
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.estimators.clustering.patches import touching
from somatlas.estimators.storage import read_array
from somatlas.text.naming import NAME_SEPARATOR, KeywordRanker, Phrase, name_apart, name_distinctly

_WORDS = 6  # in a description
_NAME_WORDS = 2
_LEAST_SECOND_SHARE = 0.4  # of a cluster's documents, for the second phrase of its name
_FINER, _FIRST_COUNT = 4, 10  # each level has four times the regions of the last


@dataclass
class RegionLevel:
    """Each unit's region, and each region's name, which is empty where no word sets it apart."""

    labels: np.ndarray
    names: list[str]


@dataclass
class Regions:
    """Words for the `whole` map, the `levels` below its clusters, and each unit's name and words.

    A document fits no topic if it lies beyond the `reach` of its unit, a cosine distance, shape (n_units,).
    """

    whole: list[str]
    levels: list[RegionLevel]
    unit_names: list[str]
    unit_words: list[str]
    reach: np.ndarray | None = None

    def set_apart(self, places: pl.DataFrame) -> pl.DataFrame:
        """Return the documents' `places` with a ``som_cluster`` of -1 for those that fit no topic."""
        if self.reach is None:
            return places
        is_outlier = places["som_distance"].to_numpy() > self.reach[places["som_unit"].to_numpy()]
        return places.with_columns(som_cluster=np.where(is_outlier, -1, places["som_cluster"].to_numpy()))

    def tabulate_units(self) -> list[pl.Series]:
        """Return the columns that units.csv gains."""
        pairs = ("name", self.unit_names), ("words", self.unit_words)
        return [pl.Series(name, [text or None for text in texts], pl.String) for name, texts in pairs]

    def to_state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any], n_units: int) -> Self:
        levels = [
            RegionLevel(read_array(level, "labels", (n_units,), len(level["names"])), level["names"])
            for level in state["levels"]
        ]
        reach = None if state.get("reach") is None else read_array(state, "reach", (n_units,))
        regions = cls(state["whole"], levels, state["unit_names"], state["unit_words"], reach)
        lists = [regions.whole, regions.unit_names, regions.unit_words, *(level.names for level in levels)]
        texts = all(isinstance(names, list) and all(isinstance(text, str) for text in names) for names in lists)
        complete = all(len(np.unique(level.labels)) == len(level.names) for level in levels)
        if not (texts and complete and len(regions.unit_names) == len(regions.unit_words) == n_units):
            raise InputError("its names do not match its map")
        return regions


def name_regions(ranker: KeywordRanker, clustering: SOMClustering) -> Regions:
    """Name all levels of a map."""
    grid, above = clustering.som_.grid_, clustering.unit_labels_
    clusters = find_word_traits(ranker, membership_matrix(above, clustering.n_clusters_))
    # For each unit, the names of the larger parts that it lies in. A part's name adds to those.
    taken = np.array([make_caption(traits) for traits in clusters], object)[above]
    levels = []
    count = _FINER * max(_FIRST_COUNT, clustering.n_clusters_)
    while count <= min(clustering.max_clusters_, int(np.count_nonzero(ranker.sizes)) // 3):
        labels = clustering.unit_labels_for(count)
        fullest = np.lexsort((ranker.sizes, labels))[np.cumsum(np.bincount(labels)) - 1]
        phrases = ranker.rank(membership_matrix(labels, count))
        names = name_apart(phrases, touching(labels, grid.adjacency), _NAME_WORDS, taken[fullest].tolist())
        levels.append(RegionLevel(labels, names))
        taken = taken + NAME_SEPARATOR + np.array(names, object)[labels]
        count *= _FINER
    phrases = ranker.rank_units()
    (whole,) = ranker.rank(csr_array(np.ones((1, grid.n_units))))
    return Regions(
        [phrase.text for phrase in whole[:_WORDS]],
        levels,
        name_apart(phrases, grid.adjacency, 1),
        [", ".join(phrase.text for phrase in unit[:_WORDS]) for unit in phrases],
    )


def find_word_traits(ranker: KeywordRanker, members: csr_array) -> list[list[Trait]]:
    """Return the words that set each row of (n_clusters, n_units) `members` apart. No two share their first two."""
    phrases = [own[:_WORDS] for own in name_distinctly(ranker.rank(members))]
    firsts = Counter(own[0].text for own in phrases if own)

    def describe(own: list[Phrase]) -> list[Trait]:
        needs_second = len(own) > 1 and (own[1].share >= _LEAST_SECOND_SHARE or firsts[own[0].text] > 1)
        name = own[: 2 if needs_second else 1]
        return [
            Trait(
                one.text,
                f"{one.text} in {one.share:.0%} against {one.overall:.0%}",
                tag=one.text if one in name else "",
            )
            for one in own
        ]

    return [*map(describe, phrases)]


def make_caption(traits: Sequence[Trait]) -> str:
    """Return a cluster's name: its first phrase, and its second if that is common or tells it from another."""
    return NAME_SEPARATOR.join(trait.tag for trait in traits if trait.tag)
