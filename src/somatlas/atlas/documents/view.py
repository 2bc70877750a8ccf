"""An Atlas of documents as the plain data of its page."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.atlas.describe.descriptions import put_in_words, ratio
from somatlas.atlas.describe.histograms import UnitHistogram, membership, tally
from somatlas.atlas.documents.corpus import Corpus
from somatlas.atlas.documents.encoder import TextEncoder, prose
from somatlas.atlas.documents.facets import Facet
from somatlas.atlas.documents.neighbors import most_alike
from somatlas.atlas.documents.regions import Regions, caption, cluster_traits, name_regions
from somatlas.atlas.edits import cut_key
from somatlas.atlas.encode.columns import Category, ColumnData
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view import layers
from somatlas.atlas.view import page as view
from somatlas.atlas.view.pooling import LEAST_ROWS, Patches
from somatlas.io.words import counted
from somatlas.page import documents as content
from somatlas.page.content import ClassLayer, Cut, Layer
from somatlas.text.embeddings import Embedder
from somatlas.text.languages import stems_of
from somatlas.text.latent import LatentSpace
from somatlas.text.naming import JOINT, Namer
from somatlas.text.tokens import INVISIBLE, RUNS, WORD

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas

_OPENING, _MOST_SHOWN_COLUMNS = 80, 60  # the characters that stand for a missing title


def page_of(atlas: "Atlas", title: str, rows: bool, recipe: view.Recipe) -> content.DocumentPage:
    """Collect what the page shows. Without `rows`, it gets no word that rests on fewer than `LEAST_ROWS` documents."""
    assert atlas.regions_ is not None
    page = content.DocumentPage(**vars(view.outline(atlas, title, recipe)), regions=atlas.regions_)
    page.method = _method(atlas)
    if (survey := atlas.survey_) is None:
        _add_model(page, atlas, rows)
    else:
        corpus = survey.prepared
        assert isinstance(corpus, Corpus)
        page.data.edits, page.findings = survey.edits.to_dict(), view.summary_lines(atlas.summary_)[1:]
        (_add_everything if rows else _add_aggregates)(page, atlas, survey, corpus)
    page.clusters = view.opening_clusters(page.data)
    return page


def _method(atlas: "Atlas") -> str:
    assert isinstance(atlas.preparation_, TextEncoder)
    space = atlas.preparation_.space
    if isinstance(space, LatentSpace):
        source = f"the TF-IDF weights of {counted(len(space.vocabulary.stems), 'word')}, reduced by a truncated SVD to"
    else:
        model = space.name.replace("\\", "/").rpartition("/")[2] if isinstance(space, Embedder) else ""
        source = f"the model {model}, in" if model else "vectors that came with them, in"
    return f"Documents are compared by cosine distance, from {source} {counted(space.width, 'dimension')}."


def _add_model(page: content.DocumentPage, atlas: "Atlas", named: bool) -> None:
    view.add_model(page, atlas, [], 1)
    (cut,) = page.data.cuts
    if named:
        cut.captions = [JOINT.join(words.split(", ")[:2]) for words in cut.descriptions]
    else:  # the model does not know how many documents a word rests on
        words = [f"Cluster {k}" for k in range(len(cut.descriptions))]
        page.data.cuts = [replace(cut, traits=[[own] for own in words], descriptions=words, captions=words)]
        page.regions = Regions([], [], *[[""] * len(cut.labels)] * 2)
    names = " Its names are words of the documents, and a unit with few of them may be named by a rare one." * named
    page.holds = "Holds no documents", f"This page was made from a saved model, which has no documents.{names}"


def _add_cuts(page: content.DocumentPage, atlas: "Atlas", survey: FitReport, namer: Namer) -> None:
    hits, cuts = page.data.hits, []
    for count in view.slider_counts(atlas, survey):
        labels = atlas.clustering_.unit_labels_for(count)
        members = membership(labels, count)
        traits = cluster_traits(namer, members)
        wording = put_in_words(traits, members @ hits, namer.least)
        captions = [JOINT.join(caption(own)) or plain for own, plain in zip(traits, wording.captions, strict=True)]
        cuts.append(
            Cut(labels, cut_key(atlas.summary_["features"], hits, labels), *wording._replace(captions=captions))
        )
    page.data.cuts = cuts


def _add_aggregates(page: content.DocumentPage, atlas: "Atlas", survey: FitReport, corpus: Corpus) -> None:
    # Ten copies of one document must not vouch for its words.
    first = corpus.texts().is_first_distinct().to_numpy()
    namer = corpus.namer_for(np.where(first, survey.units.index, -1), survey.units.size, LEAST_ROWS)
    page.regions = name_regions(namer, atlas.clustering_)
    _add_cuts(page, atlas, survey, namer)
    patches = Patches(atlas.som_, atlas.clustering_.unit_labels_for(survey.edits.count), survey.units)
    page.data.weights = patches.weights
    page.data.columns = [*map(layers.mean_layer, patches.tallies(*(facet.found for facet in corpus.facets))[1])]
    page.holds = (
        "Holds no documents",
        "This page holds no text or title of any document, and no word index. It counts the documents in each "
        f"unit. A word names a part of the map only if {LEAST_ROWS} different documents there have it, and the other "
        f"columns are summed over patches of at least {LEAST_ROWS}.",
    )


def _add_everything(page: content.DocumentPage, atlas: "Atlas", survey: FitReport, corpus: Corpus) -> None:
    units, data = survey.units, page.data
    data.weights, page.notes = units.totals(), atlas.notes_
    _add_cuts(page, atlas, survey, corpus.namer)
    tallies = [_tally(facet, survey) for facet in corpus.facets]
    data.columns = [_layer(facet, own, data.weights) for facet, own in zip(corpus.facets, tallies, strict=True)]
    if corpus.label is not None:
        data.label = layers.distribution(tally(corpus.label, units.index, units.size, units.weights))

    # Neighbours on the map become neighbours in the page, so that one file of texts serves many clicks.
    distances = np.nan_to_num(atlas.rows_["som_distance"].to_numpy())
    levels = [level.labels[units.index] for level in reversed(page.regions.levels)]
    order = np.lexsort(
        (distances, units.index, *(np.where(units.index < 0, 0, own) for own in levels), units.index < 0)
    )
    titles, bodies = (part.gather(order) for part in corpus.preparation.parts(corpus.table))
    vectors, (words, _, matrices) = corpus.vectors[order], corpus.counts
    alike, cosines = most_alike(vectors, units.index[order], atlas.som_.codebook_)
    shown = corpus.shown[:_MOST_SHOWN_COLUMNS]
    page.collection = content.Collection(
        titles=_titles(titles, bodies),
        titled=(titles.str.strip_chars() != "").to_numpy().astype(np.uint8),
        numbers=survey.row_numbers[order],
        units=units.index[order],
        typicality=_typicality(vectors, atlas.labels_[order]),
        facets=[_page_facet(facet, order) for facet in corpus.facets],
        fields=shown,
        word=WORD,
        invisible=INVISIBLE,
        runs=RUNS,
    )
    cells = [prose(corpus.table.cells(name)).fill_null("").gather(order) for name in shown]
    page.texts = content.Texts(bodies, cells, alike, np.round(100 * cosines).astype(np.uint8))
    forms = stems_of(words, corpus.vocabulary.languages).rank("dense").to_numpy()
    page.index = content.WordIndex(words, forms, csr_array(sum(matrices[1:], matrices[0]), dtype=bool)[order])
    page.holds = (
        f"Holds all {counted(len(order), 'document')}",
        "This page holds every document's title and words, and whoever gets the file can read them. "
        "--no-rows writes a page without documents.",
    )


def _titles(titles: pl.Series, bodies: pl.Series) -> pl.Series:
    """A document without a title goes by its first words."""
    titles, opening = (
        own.str.replace_all(r"\s+", " ").str.strip_chars() for own in (titles, bodies.str.slice(0, 10 * _OPENING))
    )
    cut = opening.str.slice(0, _OPENING).str.replace(r" \S{0,15}$", "") + "…"
    return titles.zip_with(titles != "", opening.zip_with(opening.str.len_chars() <= _OPENING, cut))


def _typicality(vectors: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Rank each document from 0 to 255 by its likeness to the others of its cluster."""
    sums, ranks = (
        membership(clusters, clusters.max() + 1).astype(np.float32) @ vectors,
        np.zeros(len(clusters), np.uint8),
    )
    for k, total in enumerate(sums):
        (own,) = np.nonzero(clusters == k)
        ranks[own[np.argsort(np.einsum("ij,j->i", vectors[own], total), kind="stable")]] = np.linspace(0, 255, len(own))
    return ranks


def _tally(facet: Facet, survey: FitReport) -> UnitHistogram:
    units = survey.units
    if facet.tags is None:
        return tally(facet.found, units.index, units.size, units.weights)
    rows, tags = facet.tags.nonzero()
    weights = None if units.weights is None else units.weights[rows]
    return tally(ColumnData(facet.found.column, tags), units.index[rows], units.size, weights)


def _layer(facet: Facet, summed: UnitHistogram, weights: np.ndarray) -> Layer:
    layer = layers.mean_layer(summed)
    if facet.tags is not None and isinstance(layer, ClassLayer):  # the share of the documents, not of their tags
        layer.shares = ratio(summed.counts.max(axis=1).toarray().ravel(), weights).round(2).astype(np.float32)
        layer.note = "Each unit's commonest value. A filter shows where any one of them lies."
    return layer


def _page_facet(facet: Facet, order: np.ndarray) -> content.Facet:
    column, values = facet.found.column, facet.found.values[order]
    if not isinstance(column, Category):
        return content.Facet(column.name, values, kind=column.kind, unit=column.unit)
    tags = membership(values, len(column.levels)).T.tocsr() if facet.tags is None else facet.tags[order]
    return content.Facet(column.name, tags.indices, column.levels, np.diff(tags.indptr))
