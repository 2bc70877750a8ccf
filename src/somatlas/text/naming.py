"""Names for sets of texts: keywords ranked by their frequency in the set times their log-lift over the other texts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.text.collocations import Collocations
from somatlas.text.tokens import UNSPACED, column_sums, find_indices
from somatlas.text.unspaced import WordCompleter

NAME_SEPARATOR = " · "
_CANDIDATES, _MOST_PHRASES = 24, 12
_DISCOUNT = 0.7  # of one text's weight, taken off every term: what only one text has may be chance
_LEAST_LEAD = 0.25  # of the best score, for a keyword that most of the texts have to come first
_VAGUE_PENALTY = 0.4
_COLLOCATION_SHARE = 0.5  # of the texts with a keyword must have it in a collocation, for that to take its place
_LEAST_COLLOCATED = 3
_SHORT_PENALTIES = {1: 0.3, 2: 0.4, 3: 0.8}  # abbreviations make poor names
_NO_VOWEL = "(?i)^[b-df-hj-np-tv-xz]{3,}$"


class Phrase(NamedTuple):
    """A keyword as shown, how telling it is, and the shares of a set's texts and of all texts that hold it."""

    text: str
    score: float
    share: float = 0.0
    overall: float = 0.0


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
        self._total = float(self.sizes.sum())
        # A term weighs more in a text that repeats it, up to a point, and in one that has it in its title. The real
        # part is that weight, and the imaginary part counts the texts, so that one sparse product sums both.
        self._tallies = members @ _replace_data(counts, np.minimum(0.5 + counts.data / 4, 1.5) + np.complex64(1j))
        self._tallies += members @ _replace_data(titled, np.ones_like(titled.data))
        totals = np.ones(len(self.sizes)) @ self._tallies
        self._total_weights, self._total_holders = totals.real, totals.imag
        self._collocations, self._collocation_counts = collocations, members @ collocations.holds
        self._total_collocated = column_sums(self._collocation_counts)
        self._known: dict[bytes, list[Phrase]] = {}
        self._spellings: list[str] = spellings.to_list()
        self._families: list[int] = _group_word_forms(spellings).tolist()
        self._unspaced = spellings.str.contains(UNSPACED).to_numpy()
        if self._unspaced.any():
            self._completer = WordCompleter(texts(), least)
        lengths = spellings.str.len_chars().replace_strict(_SHORT_PENALTIES, default=1.0).to_numpy()
        is_whole = spellings.str.contains(r"^(?:\p{Lu}+[+#]*|\p{Lo}.+)$").to_numpy()
        lengths = np.where(spellings.str.contains(_NO_VOWEL).to_numpy(), _SHORT_PENALTIES[2], lengths)
        self._is_vague = is_vague & ~is_whole
        self._factors = np.where(is_whole, 1.0, lengths * np.where(is_vague, _VAGUE_PENALTY, 1))

    def rank(self, sets: csr_array) -> list[list[Phrase]]:
        """Return the phrases of each of the (sets, units), the most telling first.

        The levels of a hierarchy share most of their sets, so each is ranked only once.
        """
        keys = [units.tobytes() for units in np.split(sets.indices, sets.indptr[1:-1])]
        new = [k for k, key in enumerate(keys) if key not in self._known]
        if new:
            sums = (sets[new].astype("f4") @ own for own in (self._tallies, self._collocation_counts, self.sizes))
            self._known.update(zip([keys[k] for k in new], self._rank_rows(*sums), strict=True))
        return [self._known[key] for key in keys]

    def rank_units(self) -> list[list[Phrase]]:
        """Return the phrases of each unit."""
        return list(self._rank_rows(self._tallies, self._collocation_counts, self.sizes))

    def _rank_rows(self, tallies: csr_array, collocated: csr_array, sizes: np.ndarray) -> Iterator[list[Phrase]]:
        for k, size in enumerate(sizes.tolist()):
            if not size:
                yield []
                continue
            span = slice(*tallies.indptr[k : k + 2])
            terms, scores, holders = self._score_terms(tallies.indices[span], tallies.data[span], size)
            span = slice(*collocated.indptr[k : k + 2])
            found, uses = self._collocate(terms, holders, size, collocated.indices[span], collocated.data[span])
            is_vague = self._is_vague[terms]
            scores[is_vague & (found >= 0)] /= _VAGUE_PENALTY  # "top" is vague, but "top up" is not
            best = scores.max(initial=0)
            may_lead = (2 * holders > size) & (scores >= np.where(is_vague & (found < 0), best, _LEAST_LEAD * best))
            lead = np.argmax(np.where(may_lead, scores, 0)) if may_lead.any() else -1
            order = np.lexsort((-scores, np.arange(len(terms)) != lead))
            columns = terms, scores, holders / size, found, uses / size
            yield self._spell(zip(*(column[order].tolist() for column in columns), strict=True))

    def _score_terms(self, terms: np.ndarray, tallies: np.ndarray, size: float) -> tuple[np.ndarray, ...]:
        """Return the best of the `terms` of a set of `size` texts, their scores, and how many texts hold each."""
        if self.least > 1:
            terms, tallies = (own[tallies.imag >= self.least] for own in (terms, tallies))
        weight, holders = tallies.real.astype(np.float64), tallies.imag
        total = self._total
        scores = np.maximum(weight - _DISCOUNT, 0.01) / size * self._factors[terms]
        if size < total:
            rest = (self._total_weights[terms] - weight + 1 + total / 2000) / (total - size + 1)
            scores *= np.log(np.maximum(weight / size / rest, 1 + 1e-6))
            scores *= np.minimum(2 * holders / size, 1) ** 2  # a name is to be true of most of the texts
        else:  # the whole has nothing to stand out from, so it gets the terms that many have and not all
            scores *= np.log((1 + total) / self._total_holders[terms])
        threshold = np.partition(scores, -_CANDIDATES)[-_CANDIDATES] if len(terms) > _CANDIDATES else 0
        (best,) = np.nonzero(scores >= threshold)
        best = best[np.lexsort((terms[best], -scores[best]))[:_CANDIDATES]]
        return terms[best], scores[best], holders[best]

    def _collocate(
        self, terms: np.ndarray, holders: np.ndarray, size: float, present: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the commonest collocation that most `holders` of each term have, or -1, and the texts that have it.

        Of the set's `size` texts, `counts` have each of the collocations that are `present`. A term that most of the
        texts have is not replaced by a collocation that most have not.
        """
        needed = np.where(2 * holders > size, size / 2, _COLLOCATION_SHARE * holders)
        is_frequent = (counts > needed.min(initial=size)) & (counts >= max(self.least, _LEAST_COLLOCATED))
        if not is_frequent.any():
            return np.full(len(terms), -1), holders
        present, counts = present[is_frequent], counts[is_frequent]
        order = np.lexsort((present, -counts))
        present, counts = present[order], counts[order]
        fits = (self._collocations.terms[present] == terms[:, None, None]).any(axis=2) & (counts > needed[:, None])
        return np.where(fits.any(axis=1), present[fits.argmax(axis=1)], -1), counts[fits.argmax(axis=1)]

    def _spell(self, keywords: Iterable[tuple[int, float, float, int, float]]) -> list[Phrase]:
        """Return the first few keywords as they are shown. No word comes twice.

        Each is a term, its score and its share, and then its collocation or -1, and that one's share.
        """
        shown: list[Phrase] = []
        said: set[int] = set()
        for term, score, share, collocation, collocated_share in keywords:
            text, overall = self._spellings[term], self._total_holders[term]
            if self._unspaced[term]:  # the other groups of letters in a word lead to that word again
                text = self._completer.complete(text)
                if any(text in earlier.text or earlier.text in text for earlier in shown):
                    continue
            else:
                parts = self._collocations.terms[collocation].tolist() if collocation >= 0 else ()
                if parts and said.isdisjoint(families := {self._families[part] for part in parts if part >= 0}):
                    said |= families
                    text, share = self._collocations.spellings[collocation], collocated_share
                    overall = self._total_collocated[collocation]
                elif self._families[term] in said:
                    continue
                said.add(self._families[term])
            shown.append(Phrase(text, score, share, overall / self._total))
            if len(shown) == _MOST_PHRASES:
                break
        return shown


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
        claims = [(-own.score, k, own.text) for k in range(count) for own in phrases[k]]
        for negated_score, k, text in sorted(claims):
            if len(words[k]) == turn and text not in barred[k] and -negated_score > phrases[k][0].score / 8:
                words[k].append(text)
                for other in (k, *around[k]):
                    barred[other].add(text)
    for k in (k for k in range(count) if not words[k]):
        texts = [phrase.text for phrase in phrases[k]]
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
