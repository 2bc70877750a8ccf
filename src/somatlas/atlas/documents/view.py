"""An Atlas of documents as the plain data of its page."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.atlas.describe.descriptions import put_in_words
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.describe.partition import Partition, membership_matrix, ratio
from somatlas.atlas.describe.profile import TableProfile
from somatlas.atlas.documents.corpus import Corpus
from somatlas.atlas.documents.encoder import TextEncoder, as_prose, fill_titles
from somatlas.atlas.documents.facets import Facet
from somatlas.atlas.documents.neighbors import find_most_alike
from somatlas.atlas.documents.regions import Regions, find_word_traits, make_caption, name_regions
from somatlas.atlas.documents.topics import measure_typicality
from somatlas.atlas.encode.columns import Category
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view import layers, wording
from somatlas.atlas.view.page import MapResults, add_stored_clusters, summarize_map
from somatlas.atlas.view.pooling import MIN_ROWS
from somatlas.io.words import counted
from somatlas.page.content import ClassLayer, Cut, Layer, Page, Recipe
from somatlas.page.documents import Collection, DocumentPage, Filter, Texts, WordIndex
from somatlas.text.embeddings import Embedder
from somatlas.text.languages import stem_words
from somatlas.text.latent import LatentSpace
from somatlas.text.naming import NAME_SEPARATOR, KeywordRanker
from somatlas.text.tokens import INVISIBLE, RUNS, WORD

_MAX_SHOWN_COLUMNS = 60
_TITLE_WEIGHT = 3  # in the ranking, a word of the title counts as so many of the body


def make_document_page(
    start: Page,
    fitted: MapResults,
    encoder: TextEncoder,
    regions: Regions,
    corpus: Corpus | None,
    rows: bool,
    recipe: Recipe,
) -> DocumentPage:
    """Collect what the page shows. Without `rows`, it gets no word that rests on fewer than `MIN_ROWS` documents."""
    page = DocumentPage(**vars(start), regions=regions, method=_describe_method(encoder))
    if fitted.report is None or corpus is None:
        _add_model(page, fitted, rows)
        return page
    page.fit = summarize_map(fitted.summary)[1:]
    sample = fitted.report.profile.rows.sample
    page.data.hits = fitted.report.profile.sizes.astype(np.int64)  # without the documents that fit no topic
    facet_rows = Partition.of([facet.data for facet in corpus.facets], sample.groups, len(fitted.hits), sample.weights)
    facets = TableProfile(facet_rows, has_label=False, has_groups=False)
    if rows:
        _add_figures(page, fitted, fitted.report, corpus, facets)
        _add_documents(page, fitted, fitted.report, corpus, regions, recipe)
    else:
        _add_aggregates(page, fitted, fitted.report, corpus, facets)
    return page


def _describe_method(encoder: TextEncoder) -> str:
    space = encoder.space
    if isinstance(space, LatentSpace):
        source = f"the TF-IDF weights of {counted(len(space.vocabulary.stems), 'word')}, reduced by a truncated SVD to"
    else:
        model = space.name.replace("\\", "/").rpartition("/")[2] if isinstance(space, Embedder) else ""
        source = f"the model {model}, in" if model else "vectors that came with them, in"
    return f"Documents are compared by cosine distance, from {source} {counted(space.width, 'dimension')}."


def _add_model(page: DocumentPage, fitted: MapResults, is_named: bool) -> None:
    add_stored_clusters(page, fitted, 1)
    (cut,) = page.data.cuts
    warning = "Its names are words of the documents, and a unit with few of them may be named by a rare one."
    page.contents = wording.describe_saved_model("document", warning if is_named else "")
    if "name" not in fitted.clusters:  # a model of the first release
        cut.captions = [NAME_SEPARATOR.join(words.split(", ")[:2]) for words in cut.descriptions]
    if not is_named:  # the model does not know how many documents a word rests on
        names = [f"Cluster {k}" for k in range(len(cut.descriptions))]
        page.data.cuts = [replace(cut, traits=[[name] for name in names], descriptions=names, captions=names)]
        page.regions = Regions([], [], [""] * len(cut.labels), [""] * len(cut.labels))


def _make_cuts(fitted: MapResults, ranker: KeywordRanker, min_documents: int) -> list[Cut]:
    cuts = []
    for labels, key, members in fitted.cut_for_slider():
        traits = find_word_traits(ranker, members)
        words = put_in_words(traits, members @ fitted.hits, min_documents)
        pairs = zip(traits, words.captions, strict=True)
        captions = [make_caption(cluster) or fallback for cluster, fallback in pairs]
        cuts.append(Cut(labels, key, *words._replace(captions=captions)))
    return cuts


def _add_aggregates(
    page: DocumentPage, fitted: MapResults, report: FitReport, corpus: Corpus, facets: TableProfile
) -> None:
    # Ten copies of one document must not vouch for its words.
    is_first_copy = corpus.join_texts().is_first_distinct().to_numpy()
    ranker = corpus.make_ranker(np.where(is_first_copy, facets.rows.sample.groups, -1), len(fitted.hits), MIN_ROWS)
    page.regions, page.notes = name_regions(ranker, fitted.clustering), []
    page.data.cuts = _make_cuts(fitted, ranker, MIN_ROWS)
    pooled = fitted.pool(facets)
    page.data.weights = pooled.weights
    page.data.columns = [layers.make_mean_layer(pooled.repeat(i)) for i in pooled.features]
    page.contents = wording.describe_aggregates(
        report,
        "It has no text or title of any document, and no word index. It counts the documents in each unit. "
        f"A word names a part of the map only if {MIN_ROWS} different documents there have it, and the other "
        f"columns are summed over patches of at least {MIN_ROWS}.",
        "document",
    )


def _add_figures(
    page: DocumentPage, fitted: MapResults, report: FitReport, corpus: Corpus, facets: TableProfile
) -> None:
    page.data.cuts = _make_cuts(fitted, corpus.ranker, 1)
    pairs = zip(corpus.facets, facets.histograms, strict=True)
    page.data.columns = [_make_facet_layer(facet, histogram, facets) for facet, histogram in pairs]
    if report.page_label is not None:
        page.data.label = layers.make_distribution(report.profile.histograms[report.page_label])


def _add_documents(
    page: DocumentPage, fitted: MapResults, report: FitReport, corpus: Corpus, regions: Regions, recipe: Recipe
) -> None:
    # Neighbours on the map become neighbours in the page, so that one file of texts serves many clicks.
    units = report.profile.rows.sample.groups
    distances = np.nan_to_num(report.rows["som_distance"].to_numpy())
    levels = [np.where(units < 0, 0, level.labels[units]) for level in reversed(regions.levels)]
    order = np.lexsort((distances, units, *levels, units < 0))

    titles, bodies = (part.gather(order) for part in corpus.encoder.get_parts(corpus.table))
    vectors = corpus.vectors[order]
    shown = corpus.shown[:_MAX_SHOWN_COLUMNS]
    page.collection = Collection(
        titles=fill_titles(titles, bodies),
        titled=(titles.str.strip_chars() != "").to_numpy().astype(np.uint8),
        numbers=report.row_numbers[order],
        units=units[order],
        typicality=_rank_typicality(vectors, report.rows["som_cluster"].to_numpy()[order]),
        facets=[_make_filter(facet, order) for facet in corpus.facets],
        fields=shown,
        title_name=corpus.encoder.title or "title",
        text_name=corpus.encoder.text[0] if len(corpus.encoder.text) == 1 else "text",
        word=WORD,
        invisible=INVISIBLE,
        runs=RUNS,
    )
    cells = [as_prose(corpus.table.cells(name)).fill_null("").gather(order) for name in shown]
    alike, cosines = find_most_alike(vectors, units[order], fitted.clustering.som_.codebook_)
    page.texts = Texts(bodies, cells, alike, np.round(100 * cosines).astype(np.uint8))
    words, _, matrices = corpus.counts
    forms = stem_words(words, corpus.vocabulary.languages).rank("dense").to_numpy()
    counts = sum(matrices[2:], matrices[0] + _TITLE_WEIGHT * matrices[1])
    page.index = WordIndex(words, forms, csr_array(counts)[order])
    columns = [*corpus.encoder.names, *corpus.shown]
    page.contents = wording.describe_held_rows(report, recipe, len(order), len(order), columns, "document")


def _rank_typicality(vectors: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Rank each document from 0 to 255 by its cosine with the centre of its cluster."""
    cosines = pl.DataFrame({"cluster": clusters, "cosine": measure_typicality(vectors, clusters)[0]})
    ranks = 255 * pl.col("cosine").rank("ordinal").cast(pl.Int64) // pl.len()
    return cosines.select(ranks.over("cluster")).to_series().to_numpy().astype(np.uint8)


def _make_facet_layer(facet: Facet, histogram: UnitHistogram, facets: TableProfile) -> Layer:
    if facet.tags is None:
        return layers.make_mean_layer(histogram)
    _, units, weights = facets.rows.sample
    counts = (membership_matrix(units, len(facets.sizes), weights) @ facet.tags).tocsr()
    counts.resize(histogram.counts.shape)
    note = "Each unit's commonest value. A filter shows where any one of them lies."
    layer = layers.make_mean_layer(replace(histogram, counts=counts), note)
    assert isinstance(layer, ClassLayer)
    # The share of the documents, not of their tags.
    layer.shares = ratio(counts.max(axis=1).toarray().ravel(), facets.weights).astype(np.float32)
    return layer


def _make_filter(facet: Facet, order: np.ndarray) -> Filter:
    column, values = facet.data.column, facet.data.values[order]
    if not isinstance(column, Category):
        return Filter(column.name, values, **layers.get_format(column))
    tags = membership_matrix(values, len(column.levels)).T.tocsr() if facet.tags is None else facet.tags[order]
    return Filter(column.name, tags.indices, column.levels, np.diff(tags.indptr))
