"""Names for sets of texts: keywords ranked by their frequency in the set times their log-lift over the other texts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack

from somatlas.text.collocations import Collocations
from somatlas.text.tokens import UNSPACED, column_sums, find_indices
from somatlas.text.unspaced import Completer

NAME_SEPARATOR = " · "
_CANDIDATES = 24
_DISCOUNT = 0.7  # of one text's weight, taken off every term: what only one text has may be chance
_LEAST_LEAD = 0.25  # of the best score, for a keyword that most of the texts have to come first
_VAGUE_PENALTY = 0.4
_COLLOCATION_SHARE = 0.5  # of the texts with a keyword must have it in a collocation, for that to take its place
_LEAST_COLLOCATED = 3
_SHORT_PENALTIES = {1: 0.3, 2: 0.4, 3: 0.8}  # abbreviations make poor names
_NO_VOWEL = "(?i)^[b-df-hj-np-tv-xz]{3,}$"


class Keywords(NamedTuple):
    """For each set of texts, terms with the most telling first and -1 after the last, and how telling each is.

    `collocations` has the one in which each term usually stands in the set's texts, or -1.
    """

    terms: np.ndarray
    scores: np.ndarray
    collocations: np.ndarray


class Phrase(NamedTuple):
    """A keyword as shown. `term` counts on into the collocations. Without spaces, it may reach beyond that."""

    text: str
    term: int
    score: float


class KeywordRanker:
    """The weight of each term in each unit's texts, from which the keywords of any set of units are ranked.

    Parameters
    ----------
    counts, titled : sparse arrays of shape (texts, terms)
        The terms in the whole of each text, and in its title.
    members : sparse array of shape (units, texts)
    spellings : Series
        How to show each term.
    is_vague : ndarray of shape (terms,)
        The terms that make poor names in any collection.
    collocations : Collocations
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
        is_vague: np.ndarray,
        collocations: Collocations,
        texts: Callable[[], pl.Series],
        least: int = 1,
    ) -> None:
        self.least = least
        members = members.astype(np.float32)
        self.sizes = members.sum(axis=1, dtype=np.float64)
        self._text_counts = members @ _replace_data(counts, np.ones_like(counts.data))
        self._collocations, self._collocation_counts = collocations, members @ collocations.holds
        # A term weighs more in a text that repeats it, up to a point, and in one that has it in its title.
        weights = members @ _replace_data(counts, np.minimum(0.5 + counts.data / 4, 1.5))
        self._weights = weights + members @ _replace_data(titled, np.ones_like(titled.data))
        self._total_weights, self._total_text_counts = column_sums(self._weights), column_sums(self._text_counts)
        self._spellings: list[str] = spellings.to_list()
        self._families: list[int] = _group_word_forms(spellings).tolist()
        self._unspaced = spellings.str.contains(UNSPACED).to_numpy()
        if self._unspaced.any():
            self._completer = Completer(texts(), least)
        lengths = spellings.str.len_chars().replace_strict(_SHORT_PENALTIES, default=1.0).to_numpy()
        is_whole = spellings.str.contains(r"^(?:\p{Lu}+[+#]*|\p{Lo}.+)$").to_numpy()
        lengths = np.where(spellings.str.contains(_NO_VOWEL).to_numpy(), _SHORT_PENALTIES[2], lengths)
        self._is_vague = is_vague & ~is_whole
        self._factors = np.where(is_whole, 1.0, lengths * np.where(is_vague, _VAGUE_PENALTY, 1))

    def keywords(self, sets: csr_array | None = None) -> Keywords:
        """Rank the terms of each of the (sets, units), or of each unit."""
        tables = self._weights, self._text_counts, self._collocation_counts, self.sizes
        weights, text_counts, collocated, sizes = (
            tables if sets is None else (sets.astype("f4") @ own for own in tables)
        )
        weights, text_counts = weights.sorted_indices(), text_counts.sorted_indices()  # they have the same entries
        total, shape = self.sizes.sum(), (len(sizes), _CANDIDATES)
        ranked = Keywords(np.full(shape, -1), np.zeros(shape), np.full(shape, -1))
        for k in np.flatnonzero(sizes):
            span = slice(weights.indptr[k], weights.indptr[k + 1])
            terms, weight, holders = weights.indices[span], weights.data[span], text_counts.data[span]
            if self.least > 1:
                terms, weight, holders = (own[holders >= self.least] for own in (terms, weight, holders))
            share = np.maximum(weight - _DISCOUNT, 0.01) / sizes[k]
            if sizes[k] < total:
                rest = (self._total_weights[terms] - weight + 1 + total / 2000) / (total - sizes[k] + 1)
                scores = share * np.log(np.maximum(weight / sizes[k] / rest, 1 + 1e-6))
                scores *= np.minimum(2 * holders / sizes[k], 1) ** 2  # a name is to be true of most of the texts
            else:  # the whole has nothing to stand out from, so it gets the terms that many have and not all
                scores = share * np.log((1 + total) / self._total_text_counts[terms])
            scores *= self._factors[terms]
            threshold = np.partition(scores, -_CANDIDATES)[-_CANDIDATES] if len(terms) > _CANDIDATES else 0
            (best,) = np.nonzero(scores >= threshold)
            best = best[np.lexsort((terms[best], -scores[best]))[:_CANDIDATES]]
            terms, scores, holders = terms[best], scores[best], holders[best]
            span = slice(collocated.indptr[k], collocated.indptr[k + 1])
            found = self._collocate(terms, holders, sizes[k], collocated.indices[span], collocated.data[span])
            scores[self._is_vague[terms] & (found >= 0)] /= _VAGUE_PENALTY  # "top" is vague, but "top up" is not
            is_fit_to_lead = (2 * holders > sizes[k]) & (scores >= _LEAST_LEAD * scores.max(initial=0))
            is_fit_to_lead &= ~self._is_vague[terms] | (found >= 0) | (scores == scores.max(initial=0))
            lead = np.argmax(scores * is_fit_to_lead) if is_fit_to_lead.any() else -1
            order = np.lexsort((-scores, np.arange(len(terms)) != lead))
            for table, values in zip(ranked, (terms, scores, found), strict=True):
                table[k, : len(order)] = values[order]
        return ranked

    def _collocate(
        self, terms: np.ndarray, holders: np.ndarray, size: float, present: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Return the commonest collocation that most `holders` of each term have, or -1.

        Of the set's `size` texts, `counts` have each of the collocations that are `present`. A term that most of the
        texts have is not replaced by a collocation that most have not.
        """
        needed = np.where(2 * holders > size, size / 2, _COLLOCATION_SHARE * holders)
        is_frequent = (counts > needed.min(initial=size)) & (counts >= max(self.least, _LEAST_COLLOCATED))
        if not is_frequent.any():
            return np.full(len(terms), -1)
        present, counts = present[is_frequent], counts[is_frequent]
        order = np.lexsort((present, -counts))
        present, counts = present[order], counts[order]
        fits = (self._collocations.terms[present] == terms[:, None, None]).any(axis=2) & (counts > needed[:, None])
        return np.where(fits.any(axis=1), present[fits.argmax(axis=1)], -1)

    def shares(self, sets: csr_array, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of each set's texts that hold each of its phrases' `terms`, and that among all texts."""
        sets = sets.astype(np.float32)
        counts = hstack([sets @ self._text_counts, sets @ self._collocation_counts], format="csr")
        overall = np.r_[self._total_text_counts, column_sums(self._collocation_counts)]
        inside = counts[np.arange(len(terms))[:, None], terms].toarray()
        return inside / np.maximum(sets @ self.sizes, 1)[:, None], overall[terms] / self.sizes.sum()

    def phrases(self, keywords: Keywords) -> list[list[Phrase]]:
        """Return each set's keywords as they are shown. No word comes twice."""
        phrases = []
        for own in zip(*(array.tolist() for array in keywords), strict=True):
            shown: list[Phrase] = []
            said: set[int] = set()
            for term, score, collocation in zip(*own, strict=True):
                if term >= 0 and not self._unspaced[term]:
                    parts = self._collocations.terms[collocation].tolist() if collocation >= 0 else ()
                    if parts and said.isdisjoint(families := {self._families[part] for part in parts if part >= 0}):
                        said |= families
                        text = self._collocations.spellings[collocation]
                        shown.append(Phrase(text, len(self._spellings) + collocation, score))
                    elif self._families[term] not in said:
                        said.add(self._families[term])
                        shown.append(Phrase(self._spellings[term], term, score))
                elif term >= 0:  # the other groups of letters in a word lead to that word again
                    word = self._completer.word(self._spellings[term])
                    if not any(word in earlier.text or earlier.text in word for earlier in shown):
                        shown.append(Phrase(word, term, score))
            phrases.append(shown)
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
    barred = [set(name.split(NAME_SEPARATOR)) for name in above] or [set() for _ in range(count)]
    for turn in range(n_words):  # every set gets a first word before any gets a second
        claims = [(-score, k, text) for k in range(count) for text, _, score in phrases[k]]
        for negated_score, k, text in sorted(claims):
            if len(words[k]) == turn and text not in barred[k] and -negated_score > phrases[k][0].score / 8:
                words[k].append(text)
                for other in (k, *around[k]):
                    barred[other].add(text)
    for k in (k for k in range(count) if not words[k]):
        texts = [text for text, _, _ in phrases[k]]
        pairs = (texts[:1] + texts[i : i + 1] for i in range(1, max(2, len(texts))))
        words[k] = next((pair for pair in pairs if all({*pair} != {*words[other]} for other in around[k])), [])
    return [NAME_SEPARATOR.join(name) for name in words]


def name_distinctly(phrases: Sequence[Sequence[Phrase]]) -> list[list[Phrase]]:
    """Return each set's `phrases` with the two of its name first. Sets may share one of the two, but not both.

    Each keeps its first, which is the truest. A pair goes to the set that it suits best.
    """
    ordered, taken = [list(own) for own in phrases], set()
    for own in sorted(ordered, key=lambda own: -sum(phrase.score for phrase in own[:2])):
        pairs = (frozenset((own[0].text, other.text)) for other in own[1:])
        if second := next((i for i, pair in enumerate(pairs, 1) if pair not in taken), None):
            own.insert(1, own.pop(second))
            taken.add(frozenset((own[0].text, own[1].text)))
    return ordered


def _group_word_forms(spellings: pl.Series) -> np.ndarray:
    """Give one number to words that differ by a short ending, which few languages have rules for here."""
    words = spellings.str.to_lowercase()
    distinct = words.unique(maintain_order=True)
    families = find_indices(words, distinct)
    for ending in (1, 2, 3):
        start = words.str.head(-ending)
        shorter = find_indices(start, distinct)
        families = np.where((shorter >= 0) & (start.str.len_chars() >= 4).to_numpy(), shorter, families)
    return families


def _replace_data(matrix: csr_array, values: np.ndarray) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
