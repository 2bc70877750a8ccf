"""Documents that are ready for training, and what a fit keeps of them."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from somatlas._core.data.initialization import choose_n_units
from somatlas._limits import require_memory
from somatlas.atlas.base import PathLike, TableSource
from somatlas.atlas.base_atlas import RandomState
from somatlas.atlas.describe.partition import membership_matrix
from somatlas.atlas.documents.encoder import TextEncoder, TextSpace, as_prose, clean_parts, extract_cells, join_parts
from somatlas.atlas.documents.facets import Facet, read_facet
from somatlas.atlas.documents.search import Searcher
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import ColumnData
from somatlas.atlas.encode.encoder import label_and_groups, row_weights
from somatlas.atlas.encode.features import ColumnStatus
from somatlas.atlas.encode.options import EVERY_COLUMN, ColumnOptions, ResolvedOptions
from somatlas.errors import InputError, Parameter
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import check_generator
from somatlas.estimators.som import SOM
from somatlas.estimators.trained import TrainedMap
from somatlas.grid import Grid, default_shape
from somatlas.io.documents import FILE, TEXT, TITLE, Documents, column_names, load_documents
from somatlas.io.tables.table import Table
from somatlas.io.word_lists import read_stop_words
from somatlas.io.words import counted, listed, quoted
from somatlas.text.cleaning import TextCleaner
from somatlas.text.collocations import Collocations, find_collocations
from somatlas.text.embeddings import Embedder, GivenVectors, read_vectors
from somatlas.text.languages import list_vague_words, strip_particles
from somatlas.text.latent import (
    MOST_DIMENSIONS,
    TOPIC_IDF_POWER,
    LatentSpace,
    compute_idf,
    compute_tf_idf,
    fit_latent_space,
    normalize_rows,
)
from somatlas.text.naming import KeywordRanker
from somatlas.text.tokens import ADDRESS, Counts, count_words, make_group_matrix
from somatlas.text.vocabulary import Vocabulary, choose_vocabulary, find_letter_words

_DOCUMENTS_PER_UNIT, _MAX_UNITS, _PROPORTION = 10, 12_000, 1.25
# Topics are many and small. At the usual last radius of 0.7, a unit takes too much from its neighbours.
_LAST_SIGMA = 0.5
_MAX_FACETS = 30


class DocumentOptions(NamedTuple):
    """The parameters of `Atlas` that apply to documents."""

    text: str | Sequence[str] | None
    title: str | None
    stop_words: PathLike | Sequence[PathLike] | None
    embed: PathLike | None
    vectors: ArrayLike | PathLike | None


@dataclass(kw_only=True)
class Corpus:
    """The documents of a fit, with their vectors, their words and their other columns.

    `counts` has three matrices: of the bodies, of the titles, and of what can only be searched (addresses and columns).
    """

    encoder: TextEncoder
    weights: np.ndarray | None
    label: ColumnData | None
    groups: ColumnData | None
    uses: list[ColumnStatus]
    notes: list[str]
    table: Table
    vectors: np.ndarray  # of length 1, or zeros for a document that cannot be placed
    counts: Counts
    vocabulary: Vocabulary
    collocations: Collocations
    stop_words: list[str]
    facets: list[Facet]
    shown: list[str]  # the columns beside the text that the page may hold
    ranker: KeywordRanker = field(init=False)  # once the documents have their units

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.encoder, self.vectors, self.counts)

    @cached_property
    def has_words(self) -> np.ndarray:
        return np.any(self.vectors, axis=1)

    def make_training_weights(self) -> np.ndarray | None:
        """Return the weights with 0 for an empty document, which would otherwise shift the initial codebook."""
        if self.has_words.all():
            return self.weights
        return np.where(self.has_words, 1.0 if self.weights is None else self.weights, 0.0)

    def adapt_map(self, som: BaseMap | FrozenEstimator | None) -> BaseMap | FrozenEstimator:
        """Return the map with cosine distance, and with a shape and last radius for documents where it has none."""
        som = SOM() if som is None else som
        if not isinstance(som, TrainedMap):
            return som
        changes: dict[str, object] = {"metric": "cosine"}
        if som.shape is None and isinstance(som.init, str):
            count = int(np.count_nonzero(self.has_words))
            n_units = min(max(choose_n_units(count), count / _DOCUMENTS_PER_UNIT), _MAX_UNITS, max(4, count / 2))
            changes["shape"] = default_shape(n_units, _PROPORTION, som.topology, som.wrap)
        if isinstance(som, SOM) and som.sigma_end is None and som.neighborhood == "gaussian":
            changes["sigma_end"] = min(_LAST_SIGMA, som.sigma_start or np.inf)
        return clone(som).set_params(**changes)

    def weigh_words(self, rows: np.ndarray) -> csr_array | None:
        """Return the TF-IDF weights of some documents, unless the vectors are made of those."""
        if isinstance(self.encoder.space, LatentSpace):
            return None
        bodies, titles, _ = self.counts.matrices
        (terms,) = self.vocabulary.count(self.counts._replace(matrices=[bodies[rows] + titles[rows]]))
        return compute_tf_idf(terms, compute_idf(terms) ** TOPIC_IDF_POWER)

    def make_ranker(self, units: np.ndarray, n_units: int, min_documents: int = 1) -> KeywordRanker:
        """Return a ranker of keywords for documents with these `units`, shape (n_documents,). Unit -1 is left out."""
        words, spellings, (bodies, titles, _) = self.counts
        terms = self.vocabulary.terms_of(words)
        by_term = make_group_matrix(terms, len(self.vocabulary.stems))
        in_titles = titles @ by_term
        commonest = np.zeros(len(self.vocabulary.stems) + 1, np.intp)
        rarest_first = np.argsort(self.counts.uses(), kind="stable")
        commonest[terms[rarest_first]] = rarest_first
        shown = strip_particles(spellings.gather(commonest[:-1]))
        members = membership_matrix(units, n_units)
        return KeywordRanker(
            bodies @ by_term + in_titles,
            in_titles,
            members,
            shown,
            words.gather(commonest[:-1]).is_in(list_vague_words(self.vocabulary.languages)).to_numpy(),
            self.collocations,
            lambda: self.join_texts().filter(units >= 0),
            min_documents,
        )

    def join_texts(self) -> pl.Series:
        """Return each document's title and body as one text."""
        return join_parts(self.encoder.get_content(self.table))


def read_corpus(
    source: TableSource,
    options: DocumentOptions,
    columns: ColumnOptions,
    random_state: RandomState,
    verbose: bool | Literal["auto"],
) -> Corpus:
    """Turn the documents in `source` into vectors, and their other columns into facets."""
    _check_options(options, columns)
    table = load_documents(source, column_names(options.text, options.title))
    if not table.frame.height:
        raise InputError("There are no documents.")
    if isinstance(table, Documents) and FILE in table.frame.columns and table.frame.height == 1:
        if not table.frame[FILE][0].lower().endswith((".txt", ".md")):
            raise InputError(f"{table.place(0)} is one document, and a map needs more. Name a folder of them.")
        raise InputError(
            "A text file is one document, and a map needs more. If each line is one, put a name such as text in a "
            "first line above them, and pass it to ",
            Parameter("text"),
            ".",
        )
    choices = ResolvedOptions(columns, table)
    reader = CellReader(table, columns.decimal, columns.dates, missing=choices.missing)
    title, text = _find_text_columns(table, options, choices)
    weights = row_weights(reader, choices)
    label, groups = label_and_groups(reader, choices)
    stop_words = read_stop_words(options.stop_words)
    is_first_release = columns.version == 1  # edits of the first release fit only the map that its rules give
    given = None if options.vectors is None else read_vectors(options.vectors, table.frame.height)
    embedder = None if options.embed is None else Embedder.named(options.embed, in_passages=not is_first_release)
    facets, searched, uses = _read_other_columns(reader, choices, title, text)

    titles, cells = extract_cells(table, title, text)
    size = sum(int(np.sum(part.str.len_bytes().to_numpy(), dtype=np.int64)) for part in (titles, *cells))
    advice = "Map a sample, and place the others with somatlas assign."
    require_memory(8 * size + 8 * MOST_DIMENSIONS * len(titles), f"A map of {counted(len(titles), 'document')}", advice)
    cleaner = None if is_first_release else TextCleaner.learn(cells)
    titles, bodies = clean_parts(cleaner, titles, cells)
    addresses = [part.str.extract_all(ADDRESS).list.join(" ") for part in (titles, bodies)]
    extra = join_parts([*addresses, *(as_prose(table.cells(name)) for name in searched)])
    # Without its slashes, an address counts as its words.
    counts = count_words([bodies, titles, extra.str.replace_all("://", " ", literal=True)])
    words = counts.matrices[0] + counts.matrices[1]
    letters = [] if is_first_release else find_letter_words(pl.concat([bodies, titles]))
    vocabulary = choose_vocabulary(
        counts.words, words, stop_words, letters, "rules" if is_first_release else "snowball"
    )
    if not len(vocabulary.stems):
        raise InputError(
            f"There are no words to map in {listed([*map(quoted, text)])}, other than stop words and numbers."
        )

    space: TextSpace
    with ThreadPoolExecutor(1) as aside:  # the SVD leaves the other cores idle
        collocations = aside.submit(find_collocations, [bodies, titles], vocabulary.terms_of, counts.spell)
        if given is not None:
            space, vectors = GivenVectors(given.shape[1]), given
        elif embedder is not None:
            space, vectors = embedder, embedder.encode(join_parts([titles, bodies]), verbose)
        else:
            (terms,) = vocabulary.count(counts._replace(matrices=[words]))
            del words
            seed = int(check_generator(random_state).integers(2**63))
            space = fit_latent_space(vocabulary, terms, seed, 1 if is_first_release else TOPIC_IDF_POWER)
            vectors = space.project(terms)
    placeable = normalize_rows(vectors)[vectors.any(axis=1)]
    if not len(placeable) or not np.ptp(placeable, axis=0).any():
        raise InputError("A map needs at least two documents that differ.")
    return Corpus(
        encoder=TextEncoder(title, text, space, cleaner),
        weights=weights,
        label=label,
        groups=groups,
        uses=uses,
        notes=list(dict.fromkeys([*table.notes, *reader.notes])),
        table=table,
        vectors=vectors,
        counts=counts,
        vocabulary=vocabulary,
        collocations=collocations.result(),
        stop_words=stop_words,
        facets=facets,
        shown=[use.name for use in uses if not use.used and _is_shown(use.name, choices)],
    )


def check_map(som: BaseMap | FrozenEstimator | None) -> None:
    """Refuse a map that will not do before the vectors are made, which can take a long time."""
    if isinstance(som, TrainedMap):
        Grid((2, 2) if som.shape is None else som.shape, som.topology, som.wrap)
    metric = getattr(som, "metric", "cosine")
    # An unfitted map may still have the default metric, which `Corpus.adapt_map` replaces.
    allowed = ("cosine",) if isinstance(som, FrozenEstimator) else ("cosine", "euclidean")
    if metric not in allowed:
        raise InputError(f"Documents are compared by cosine distance, so the metric cannot be {quoted(metric)}.")


def _check_options(options: DocumentOptions, columns: ColumnOptions) -> None:
    if options.embed is not None and options.vectors is not None:
        raise InputError(Parameter("embed"), " makes vectors and ", Parameter("vectors"), " brings them. Choose one.")
    is_given = {
        "column_weights": columns.column_weights,
        "transforms": columns.transforms,
        "scale": columns.scale != "standard",
    }
    if name := next((name for name in is_given if is_given[name]), None):
        raise InputError(
            Parameter(name), " applies to a map of columns. A map of documents is trained on their text alone."
        )


def _find_text_columns(
    table: Table, options: DocumentOptions, choices: ResolvedOptions
) -> tuple[str | None, tuple[str, ...]]:
    """Return the column of the titles, if there is one, and those of the bodies."""
    is_plain = isinstance(table, Documents)
    title = choices.one(options.title, "title") or (table.find(TITLE) if is_plain else None)
    text = choices.several(column_names(options.text) or ([TEXT] if is_plain else []), "text")
    if not text and title is None:
        given = next((name for name in options._fields if getattr(options, name) is not None), "text")
        raise InputError(Parameter(given), " is for documents. Name their column with ", Parameter("text"), ".")
    untrained: dict[str, Collection[str | None]] = {
        "label": {choices.label},
        "weight": {choices.weight},
        "ignore": choices.ignored,
        "show": choices.shown,
    }
    for parameter, names in untrained.items():
        if both := [name for name in (title, *text) if name is not None and name in names]:
            start = f"The column {quoted(both[0])} is trained on, so it cannot be in "
            raise InputError(start, Parameter(parameter), ".")
    if bodies := tuple(name for name in text if name != title):
        return title, bodies
    return None, (str(title),)


def _read_other_columns(
    reader: CellReader, choices: ResolvedOptions, title: str | None, text: Sequence[str]
) -> tuple[list[Facet], list[str], list[ColumnStatus]]:
    """Return the facets, the names of the columns that can only be searched, and what became of each column."""
    facets: list[Facet] = []
    searched, uses = [], []
    for name in reader.table.frame.columns:
        if name == title or name in text:
            uses.append(ColumnStatus(name, True, "title" if name == title else "text"))
            continue
        wanted = name in (choices.label, choices.by) or name in choices.shown or name in (choices.only or ())
        outcome: Facet | str
        if not _is_shown(name, choices):
            outcome = f"{choices.reason_to_skip(name)}, and not in the page"
        elif len(facets) >= _MAX_FACETS and not wanted:
            outcome = f"beyond the {_MAX_FACETS} colours and filters"
        else:
            outcome = read_facet(reader, name, choices.types.get(name, choices.types.get(EVERY_COLUMN)), wanted)
            if isinstance(outcome, Facet):
                facets.append(outcome)
                outcome = outcome.treatment
            elif outcome not in ("empty", "constant", "lists or other objects"):
                searched.append(name)
                outcome += ", can be searched"
        uses.append(ColumnStatus(name, False, outcome))
    return facets, searched, uses


def _is_shown(name: str, choices: ResolvedOptions) -> bool:
    if name in (choices.label, choices.by, choices.weight) or name in choices.shown:
        return name not in choices.ignored
    return choices.reason_to_skip(name) is None
