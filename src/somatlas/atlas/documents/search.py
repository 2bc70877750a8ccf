"""The documents that are most like a query."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from somatlas.atlas.documents.encoder import TextEncoder
from somatlas.atlas.placement import placed
from somatlas.io.documents import printable
from somatlas.io.words import counted
from somatlas.text.embeddings import Embedder, GivenVectors, read_vectors
from somatlas.text.languages import function_words, languages_of, stems_of
from somatlas.text.latent import directions, rarity_of, weighted
from somatlas.text.tokens import RUNS, Counts, count_groups, count_words
from somatlas.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from somatlas.atlas.documents.corpus import Corpus
    from somatlas.atlas.estimator import Atlas


class Searcher:
    """Ranks documents, given as their `vectors` and the `counts` of their bodies and titles, by likeness to a query."""

    def __init__(self, preparation: TextEncoder, vectors: np.ndarray, counts: Counts) -> None:
        self._space, self._vectors = preparation.space, vectors
        languages = languages_of(counts.words, counts.uses())
        skipped = tuple(word for language in languages for word in function_words()[language])
        # Every word counts here, also one that is too rare to be a term of the map.
        self._words = Vocabulary(stems_of(counts.words, languages).unique().sort(), tuple(languages), skipped)
        (held,) = self._words.count(counts._replace(matrices=[counts.matrices[0] + counts.matrices[1]]))
        self._rarity = rarity_of(held)
        self._rows = weighted(held, self._rarity).tocsc()

    def nearest(self, query: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return at most `k` documents that have something in common with a text or a vector, and their similarity."""
        similarity = self._similarity(query)
        bar = np.partition(similarity, -k)[-k] if k < len(similarity) else 0
        (best,) = np.nonzero((similarity >= bar) & (similarity > 1e-4))
        best = best[np.argsort(-similarity[best], kind="stable")[:k]]
        return best, np.minimum(similarity[best].astype(np.float64), 1)

    def _similarity(self, query: Any) -> np.ndarray:
        space = self._space
        if not isinstance(query, str):
            if (given := np.asarray(query)).dtype.kind not in "iuf" or np.squeeze(given).shape != (space.width,):
                raise ValueError(f"A query is one string, or one vector of {counted(space.width, 'number')}.")
            return self._vectors @ directions(read_vectors(given.reshape(1, -1), 1, space.width))[0]
        text = pl.Series([query := printable(query)])
        if isinstance(space, Embedder):
            return self._vectors @ space.encode(text, verbose=False)[0]
        asked = count_groups(
            text if query.isascii() else self._with_groups(query), self._words.terms_of, len(self._rarity)
        )
        asked = weighted(asked, self._rarity)
        by_words = self._rows[:, asked.indices] @ asked.data
        if isinstance(space, GivenVectors):
            return by_words
        # The projection finds a topic under other words. It has lost the rare word that singles a document out.
        vector = directions(space.encode(text))[0]
        return (np.maximum(self._vectors @ vector, 0) + by_words) / 2 if vector.any() else by_words

    def _with_groups(self, query: str) -> pl.Series:
        """In a script without spaces, a word may be shorter than the groups of letters. Add those that hold it."""
        words, groups = pl.Series(query.split(), dtype=pl.String).str.normalize("NFKC"), list[str]()
        stems = self._words.stems
        for script, letter, size in RUNS:
            for word in words.filter(words.str.contains(script) & (words.str.count_matches(letter) < size)):
                groups.extend(stems.filter(stems.str.contains(word, literal=True)))
        return pl.Series([" ".join([query, *groups])])


def searched(atlas: "Atlas", among: Any, vectors: Any) -> tuple[pl.DataFrame, Searcher]:
    """Return the documents with their places on the map, and what ranks them."""
    if among is None:
        if vectors is not None:
            raise ValueError("vectors are those of the documents in among, and there are none.")
        if atlas.survey_ is None:
            raise ValueError(
                'A saved model holds no documents. Name those to search, as in search(query, among="rows.csv").'
            )
        return atlas.rows_, cast("Corpus", atlas.survey_.prepared).searcher
    preparation = atlas.preparation_
    assert isinstance(preparation, TextEncoder)
    table = preparation.read(among)
    features = preparation.apply(table, vectors=vectors)[0]
    searcher = Searcher(preparation, features, count_words(preparation.parts(table)[::-1]))
    return placed(atlas, table, atlas.som_.locate(features))[0], searcher
