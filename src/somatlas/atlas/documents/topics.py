"""From a corpus to its topics: the map, its clusters, the documents that fit none, and the names."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.describe.descriptions import Trait
from somatlas.atlas.describe.partition import Partition, membership_matrix, sum_by_group
from somatlas.atlas.describe.profile import TableProfile, list_columns
from somatlas.atlas.documents.corpus import Corpus
from somatlas.atlas.documents.regions import Regions, find_word_traits, name_regions
from somatlas.atlas.documents.timeline import tabulate_timeline
from somatlas.estimators.base import Location
from somatlas.estimators.clustering.cut import Levels
from somatlas.estimators.clustering.estimator import SOMClustering


class Topics(NamedTuple):
    """What a fit finds. `hits` counts all the documents of each unit, and `profile` only those that fit a topic."""

    location: Location
    hits: np.ndarray
    profile: TableProfile
    traits: list[list[Trait]]
    regions: Regions
    timeline: pl.DataFrame | None

    def add_columns(self, clusters: pl.DataFrame) -> pl.DataFrame:
        """Return clusters.csv with the columns that only topics have."""
        return clusters


def fit_topics(clustering: SOMClustering, corpus: Corpus, relabel: Callable[[Levels], np.ndarray] | None) -> Topics:
    """Fit the `clustering` on the corpus, and name its parts. `relabel` applies a user's edits."""

    def keep_enough_topics(levels: Levels) -> np.ndarray:
        return levels.label_units(max(levels.hierarchy.suggested, min(corpus.min_clusters, len(levels.sizes))))

    relabel = relabel or (keep_enough_topics if clustering.n_clusters == "auto" else None)
    location = clustering._fit(corpus.vectors, corpus.make_training_weights(), locate=True, relabel=relabel)
    assert location is not None
    n_units, units = clustering.som_.grid_.n_units, location.units
    rows = Partition.of(list_columns([], corpus.label, corpus.groups), units, n_units, corpus.weights)
    profile = TableProfile(rows, corpus.label is not None, corpus.groups is not None)
    corpus.namer = corpus.make_namer(units, n_units)
    traits = find_word_traits(corpus.namer, membership_matrix(clustering.unit_labels_, clustering.n_clusters_))
    timeline = tabulate_timeline(corpus.facets, np.append(clustering.unit_labels_, -1)[units], clustering.n_clusters_)
    regions = name_regions(corpus.namer, clustering)
    return Topics(location, sum_by_group(location.units, n_units), profile, traits, regions, timeline)
