"""Names for sets of texts, from the terms that set each apart."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.text.tokens import UNSPACED, column_sums, places_in
from somatlas.text.unspaced import Completer

JOINT = " · "
_CANDIDATES = 24
_DOUBT = 0.7  # of one text's say, which is taken off every term: what only one text has may be chance
_SHORT_PENALTIES = {1: 0.3, 2: 0.4, 3: 0.8}  # abbreviations make poor names


class Keywords(NamedTuple):
    """For each set of texts, terms with the most telling first and -1 after the last, and how telling each is."""

    terms: np.ndarray
    scores: np.ndarray


class Phrase(NamedTuple):
    """A keyword as it is shown. In a script without spaces, it may reach beyond its `term`."""

    text: str
    term: int
    score: float


class Namer:
    """Knows how much the texts of each unit say about each term.

    Parameters
    ----------
    counts, titled : sparse arrays of shape (texts, terms)
        The terms in the whole of each text, and in its title.
    members : sparse array of shape (units, texts)
    spellings : Series
        How to show each term.
    texts : function
        Returns the texts that are members. It is called only if they are in a script without spaces.
    least : int
        A term is a keyword only of a set in which this many texts hold it.
    """

    def __init__(
        self,
        counts: csr_array,
        titled: csr_array,
        members: csr_array,
        spellings: pl.Series,
        texts: Callable[[], pl.Series],
        least: int = 1,
    ) -> None:
        self.least = least
        members = members.astype(np.float32)
        self.sizes = members.sum(axis=1, dtype=np.float64)
        self._holders = members @ _with(counts, np.ones_like(counts.data))
        # A text speaks more for a term that it repeats, up to a point, and for one that it has in its title.
        says = members @ _with(counts, np.minimum(0.5 + counts.data / 4, 1.5))
        self._says = says + members @ _with(titled, np.ones_like(titled.data))
        self._whole, self._all_holders = column_sums(self._says), column_sums(self._holders)
        self._spellings: list[str] = spellings.to_list()
        self._families: list[int] = _families(spellings).tolist()
        self._unspaced = spellings.str.contains(UNSPACED).to_numpy()
        if self._unspaced.any():
            self._completer = Completer(texts(), least)
        lengths = spellings.str.len_chars().replace_strict(_SHORT_PENALTIES, default=1.0).to_numpy()
        self._merits = np.where(spellings.str.contains(r"^(?:\p{Lu}+|\p{Lo}.+)$").to_numpy(), 1.0, lengths)

    def keywords(self, sets: csr_array | None = None) -> Keywords:
        """Rank the terms of each of the (sets, units), or of each unit."""
        sets = None if sets is None else sets.astype(np.float32)
        says, sizes = (self._says, self.sizes) if sets is None else (sets @ self._says, sets @ self.sizes)
        if self.least > 1:
            says = says.multiply((self._holders if sets is None else sets @ self._holders) >= self.least).tocsr()
        total = self.sizes.sum()
        found = Keywords(np.full((len(sizes), _CANDIDATES), -1), np.zeros((len(sizes), _CANDIDATES)))
        for k in np.flatnonzero(sizes):
            span = slice(says.indptr[k], says.indptr[k + 1])
            terms, own = says.indices[span], says.data[span]
            share = np.maximum(own - _DOUBT, 0.01) / sizes[k]
            if sizes[k] < total:
                rest = (self._whole[terms] - own + 1 + total / 2000) / (total - sizes[k] + 1)
                scores = share * np.log(np.maximum(own / sizes[k] / rest, 1 + 1e-6))
            else:  # the whole has nothing to stand out from, so it gets the terms that many have and not all
                scores = share * np.log((1 + total) / self._all_holders[terms])
            scores *= self._merits[terms]
            bar = np.partition(scores, -_CANDIDATES)[-_CANDIDATES] if len(terms) > _CANDIDATES else 0
            (best,) = np.nonzero(scores >= bar)
            best = best[np.lexsort((terms[best], -scores[best]))[:_CANDIDATES]]
            found.terms[k, : len(best)], found.scores[k, : len(best)] = terms[best], scores[best]
        return found

    def shares(self, sets: csr_array, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of each set's texts that hold each of its `terms`, and that share among all texts."""
        own = (sets.astype(np.float32) @ self._holders)[np.arange(len(terms))[:, None], terms].toarray()
        return own / np.maximum(sets @ self.sizes, 1)[:, None], self._all_holders[terms] / self.sizes.sum()

    def phrases(self, keywords: Keywords) -> list[list[Phrase]]:
        """Return each set's keywords as they are shown."""
        phrases = []
        for terms, scores in zip(keywords.terms.tolist(), keywords.scores.tolist(), strict=True):
            own, said = list[Phrase](), set[int]()
            for term, score in zip(terms, scores, strict=True):
                if term >= 0 and not self._unspaced[term]:
                    if self._families[term] not in said:
                        said.add(self._families[term])
                        own.append(Phrase(self._spellings[term], term, score))
                elif term >= 0:  # the other groups of letters in a word lead to that word again
                    word = self._completer.word(self._spellings[term])
                    if not any(word in earlier.text or earlier.text in word for earlier in own):
                        own.append(Phrase(word, term, score))
            phrases.append(own)
        return phrases


def name_apart(
    phrases: Sequence[Sequence[Phrase]],
    neighbours: csr_array | None,
    n_words: int,
    above: Sequence[str] = (),
) -> list[str]:
    """Name each set by `n_words` of its `phrases`, none of which is in a neighbour's name or in the name `above` it.

    A word goes to the set that it suits best. Without a matrix of `neighbours`, every set is every other's. A set
    whose words have all gone to others shares some, in a name that no neighbour has, or else stays without a name.
    """
    count = len(phrases)
    around = [range(count)] * count if neighbours is None else neighbours.tolil().rows
    words: list[list[str]] = [[] for _ in range(count)]
    barred = [set(name.split(JOINT)) for name in above] or [set() for _ in range(count)]
    for turn in range(n_words):  # every set gets a first word before any gets a second
        claims = [(-score, k, text) for k in range(count) for text, _, score in phrases[k]]
        for weakness, k, text in sorted(claims):
            if len(words[k]) == turn and text not in barred[k] and -weakness > phrases[k][0].score / 8:
                words[k].append(text)
                for other in (k, *around[k]):
                    barred[other].add(text)
    for k in (k for k in range(count) if not words[k]):
        own = [text for text, _, _ in phrases[k]]
        pairs = (own[:1] + own[i : i + 1] for i in range(1, max(2, len(own))))
        words[k] = next((pair for pair in pairs if all({*pair} != {*words[other]} for other in around[k])), [])
    return [JOINT.join(own) for own in words]


def _families(spellings: pl.Series) -> np.ndarray:
    """Give one number to words that differ by a short ending, which few languages have rules for here."""
    words = spellings.str.to_lowercase()
    distinct = words.unique(maintain_order=True)
    families = places_in(words, distinct)
    for ending in (1, 2, 3):
        start = words.str.head(-ending)
        shorter = places_in(start, distinct)
        families = np.where((shorter >= 0) & (start.str.len_chars() >= 4).to_numpy(), shorter, families)
    return families


def _with(matrix: csr_array, values: np.ndarray) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
