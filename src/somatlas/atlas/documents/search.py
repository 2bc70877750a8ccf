"""The documents that are most like a query."""

from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from somatlas.atlas.documents.encoder import TextEncoder
from somatlas.errors import InputError
from somatlas.io.documents import printable
from somatlas.io.tables.table import Table
from somatlas.io.words import counted
from somatlas.text.embeddings import Embedder, GivenVectors, read_vectors
from somatlas.text.latent import compute_idf, compute_tf_idf, normalize_rows
from somatlas.text.tokens import RUNS, Counts, count_groups, count_words


class Searcher:
    """Ranks documents, given as their `vectors` and the `counts` of their bodies and titles, by likeness to a query."""

    def __init__(self, encoder: TextEncoder, vectors: np.ndarray, counts: Counts) -> None:
        self._space, self._vectors = encoder.space, vectors
        self._words = encoder.choose_search_terms(counts)
        (term_counts,) = self._words.count(counts._replace(matrices=[counts.matrices[0] + counts.matrices[1]]))
        self._idf = compute_idf(term_counts)
        self._tf_idf = compute_tf_idf(term_counts, self._idf).tocsc()

    @classmethod
    def of_table(cls, encoder: TextEncoder, table: Table, vectors: np.ndarray) -> Self:
        """Return the searcher of new documents, whose `vectors` are known."""
        titles, bodies = encoder.get_content(table)
        return cls(encoder, vectors, count_words([bodies, titles]))

    def nearest(self, query: str | ArrayLike, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return at most `k` documents that have something in common with a text or a vector, and their similarity."""
        similarity = self._measure_similarity(query)
        threshold = np.partition(similarity, -k)[-k] if k < len(similarity) else 0
        (best,) = np.nonzero((similarity >= threshold) & (similarity > 1e-4))
        best = best[np.argsort(-similarity[best], kind="stable")[:k]]
        return best, np.minimum(similarity[best].astype(np.float64), 1)

    def _measure_similarity(self, query: str | ArrayLike) -> np.ndarray:
        space = self._space
        if not isinstance(query, str):
            if (given := np.asarray(query)).dtype.kind not in "iuf" or np.squeeze(given).shape != (space.width,):
                raise InputError(f"A query is one string, or one vector of {counted(space.width, 'number')}.")
            return self._vectors @ normalize_rows(read_vectors(given.reshape(1, -1), 1, space.width))[0]
        query = printable(query)
        text = pl.Series([query])
        if isinstance(space, Embedder):
            return self._vectors @ space.encode_query(query)
        query_terms = count_groups(
            text if query.isascii() else self._add_ngrams(query), self._words.terms_of, len(self._idf)
        )
        query_terms = compute_tf_idf(query_terms, self._idf)
        by_words = self._tf_idf[:, query_terms.indices] @ query_terms.data
        if isinstance(space, GivenVectors):
            return by_words
        # The projection finds a topic under other words. It has lost the rare word that singles a document out.
        vector = normalize_rows(space.encode(text))[0]
        return (np.maximum(self._vectors @ vector, 0) + by_words) / 2 if vector.any() else by_words

    def _add_ngrams(self, query: str) -> pl.Series:
        """In a script without spaces, a word may be shorter than the n-grams. Add those that contain it."""
        words = pl.Series(query.split(), dtype=pl.String).str.normalize("NFKC")
        ngrams: list[str] = []
        stems = self._words.stems
        for script, letter, size in RUNS:
            for word in words.filter(words.str.contains(script) & (words.str.count_matches(letter) < size)):
                ngrams.extend(stems.filter(stems.str.contains(word, literal=True)))
        return pl.Series([" ".join([query, *ngrams])])
