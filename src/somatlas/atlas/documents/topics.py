"""From a corpus to its topics: the map, its clusters, the documents that fit none, and the names."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas._core.simd.threads import serial_blas
from somatlas.atlas.describe.descriptions import Trait
from somatlas.atlas.describe.partition import Partition, membership_matrix, ratio, sum_by_group
from somatlas.atlas.describe.profile import TableProfile, list_columns
from somatlas.atlas.documents.corpus import Corpus
from somatlas.atlas.documents.encoder import fill_titles
from somatlas.atlas.documents.regions import Regions, find_word_traits, make_caption, name_regions
from somatlas.atlas.documents.timeline import tabulate_timeline
from somatlas.estimators.base import Location
from somatlas.estimators.clustering.consensus.partition import LEAST_POINTS
from somatlas.estimators.clustering.cut import Levels
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.io.tables.table import make_frame
from somatlas.text.latent import normalize_rows

_LEAST_FIT = 0.35  # of the way from an outsider's likeness to a topic to that of its usual document
_CHANCE_DEVIATIONS, _SAMPLED_OUTSIDERS = 3.5, 4000
_LEAST_JUDGED = 200  # fewer documents do not show what is usual
_N_TYPICAL = 3
_FARTHEST = 3.0  # beyond any cosine distance


class Topics(NamedTuple):
    """What a fit finds. `hits` counts all the documents of each unit, and `profile` only those that fit a topic."""

    location: Location
    hits: np.ndarray
    profile: TableProfile
    traits: list[list[Trait]]
    regions: Regions
    timeline: pl.DataFrame | None
    typical: pl.Series

    def add_columns(self, clusters: pl.DataFrame) -> pl.DataFrame:
        """Return clusters.csv with the names that the map shows, and each topic's most typical documents."""
        names = [make_caption(own) or other for own, other in zip(self.traits, clusters["name"], strict=True)]
        clusters = clusters.with_columns(name=pl.Series(names))
        return make_frame([*clusters, self.typical])


def fit_topics(clustering: SOMClustering, corpus: Corpus, relabel: Callable[[Levels], np.ndarray] | None) -> Topics:
    """Fit the `clustering` on the corpus, and name its parts. `relabel` applies a user's edits."""
    if clustering.method == "consensus" and np.count_nonzero(corpus.has_words) < LEAST_POINTS:
        clustering.set_params(method="ward")
    location = clustering._fit(
        corpus.vectors, corpus.make_training_weights(), locate=True, relabel=relabel, weigh_words=corpus.weigh_words
    )
    assert location is not None
    n_units, n_clusters = clustering.som_.grid_.n_units, clustering.n_clusters_
    reach = _measure_reach(clustering, corpus.vectors, location) if clustering.method == "consensus" else None
    units = location.units
    if reach is not None:
        units = np.where(location.distances > reach[units], -1, units)
    clusters = np.append(clustering.unit_labels_, -1)[units]
    rows = Partition.of(list_columns([], corpus.label, corpus.groups), units, n_units, corpus.weights)
    corpus.ranker = corpus.make_ranker(units, n_units)
    return Topics(
        location,
        sum_by_group(location.units, n_units),
        TableProfile(rows, corpus.label is not None, corpus.groups is not None),
        find_word_traits(corpus.ranker, membership_matrix(clustering.unit_labels_, n_clusters)),
        replace(name_regions(corpus.ranker, clustering), reach=reach),
        tabulate_timeline(corpus.facets, clusters, n_clusters),
        _list_typical(corpus, clusters, n_clusters),
    )


def measure_typicality(vectors: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each document's cosine with the centre of its cluster, or 0 for cluster -1, and the centres."""
    centres = normalize_rows(membership_matrix(clusters, clusters.max() + 2).astype(np.float32) @ vectors)
    blocks = (slice(start, start + 4096) for start in range(0, len(vectors), 4096))
    return np.concatenate([np.einsum("ij,ij->i", vectors[own], centres[clusters[own]]) for own in blocks]), centres[:-1]


def _measure_reach(clustering: SOMClustering, vectors: np.ndarray, location: Location) -> np.ndarray | None:
    """Return the distance from each unit beyond which a document fits no topic, shape (n_units,).

    A document is an outlier if its cosine with the centre of its default topic is below all of three limits:
    `_CHANCE_DEVIATIONS` standard deviations above the mean cosine of the documents outside the topic, `_LEAST_FIT` of
    the way from that mean to the median inside, and 90% of that median. Within one unit, that cosine is about
    proportional to the cosine with the unit. So the limit becomes a distance, and new documents need only theirs.
    """
    (placed,) = np.nonzero(location.units >= 0)
    if len(placed) < _LEAST_JUDGED:
        return None
    unit_topics = clustering.unit_labels_for(clustering._levels.hierarchy.suggested)
    units, n_units = location.units, len(unit_topics)
    topics = np.append(unit_topics, -1)[units]
    cosines, centres = measure_typicality(vectors, topics)
    by_topic = pl.DataFrame({"topic": topics[placed], "cosine": cosines[placed]}).group_by("topic").median()
    medians = by_topic.sort("topic")["cosine"].to_numpy()
    sampled = placed[:: 1 + len(placed) // _SAMPLED_OUTSIDERS]
    with serial_blas():
        outside = vectors[sampled] @ centres.T
    outside[np.arange(len(sampled)), topics[sampled]] = np.nan
    if np.isnan(outside).all(axis=0).any():  # there is only one topic
        return None
    background = np.nanmean(outside, axis=0)
    # A topic of leftovers is judged by how well documents usually fit theirs.
    usual = np.maximum(medians - background, np.median(cosines[placed] - background[topics[placed]]))
    chance = background + _CHANCE_DEVIATIONS * np.nanstd(outside, axis=0)
    limits = background + _LEAST_FIT * usual, chance, 0.9 * medians
    least = np.min(limits, axis=0)[unit_topics]
    slopes = ratio(
        sum_by_group(units, n_units, 1 - location.distances), sum_by_group(units, n_units, cosines.clip(1e-3))
    )
    return np.clip(1 - least * np.nan_to_num(slopes, nan=1), -1, _FARTHEST)


def _list_typical(corpus: Corpus, clusters: np.ndarray, n_clusters: int) -> pl.Series:
    """Return the titles, or else the first words, of the documents nearest each cluster's centre. Copies count once."""
    cosines, _ = measure_typicality(corpus.vectors, clusters)
    ranked = pl.DataFrame({"cluster": clusters, "cosine": cosines}).with_row_index("row").filter(clusters >= 0)
    best = ranked.sort("cosine", descending=True, maintain_order=True).unique(
        ["cluster", "cosine"], keep="first", maintain_order=True
    )
    best = best.group_by("cluster", maintain_order=True).head(_N_TYPICAL)
    some = replace(corpus.table, frame=corpus.table.frame[best["row"]])
    titles = best.with_columns(title=fill_titles(*corpus.encoder.get_parts(some)))
    listed = dict(titles.group_by("cluster").agg(pl.col("title").str.join(" | ")).iter_rows())
    return pl.Series("typical", [listed.get(k) for k in range(n_clusters)], pl.String)
