"""The terms that texts are compared by: words without their endings, and without those that every topic has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.errors import InputError
from somatlas.text.languages import (
    LANGUAGES,
    STEMMERS,
    UNSPACED_LANGUAGES,
    detect_languages,
    function_words,
    stem_words,
)
from somatlas.text.tokens import Counts, column_sums, count_words, find_indices, make_group_matrix

MOST_TERMS = 60_000
_SAMPLED_TEXTS, _SAMPLED_LENGTH = 5000, 1000
_LETTER, _CONNECTOR = r"(?-u:\b)[A-Za-z](?-u:\b)", "[.'&/-]"
_FEW_TEXTS = 1000  # among fewer, a word that only one text has is a term too
# A term has two letters, or one of Chinese. Hiragana alone is mostly grammar, and so are these Chinese
# signs and these endings of Korean verbs.
_TERM = r"\p{L}.*\p{L}|\p{sc=Han}"
_GRAMMAR = r"^\p{sc=Hiragana}+$|^[的了是]|[的了是]$|(?:니다|[했있었없한된는]다|[세어해]요)$"


@dataclass(frozen=True)
class Vocabulary:
    """The `stems` that are terms, sorted. `skipped` are the words that never count, whatever their stem."""

    stems: pl.Series
    languages: tuple[str, ...]
    skipped: tuple[str, ...]
    stemmer: str = "snowball"

    def terms_of(self, words: pl.Series) -> np.ndarray:
        """Return the term of each word, or -1."""
        known, skipped = self._lookup
        words = words.str.to_lowercase()
        pairs = zip(words.to_list(), stem_words(words, self.languages, self.stemmer).to_list(), strict=True)
        return np.array([-1 if word in skipped else known.get(stem, -1) for word, stem in pairs], np.int32)

    def count(self, counts: Counts) -> list[csr_array]:
        """Return how often each term stands in each text, for each of the counted columns."""
        joined = make_group_matrix(self.terms_of(counts.words), len(self.stems))
        return [matrix @ joined for matrix in counts.matrices]

    @cached_property
    def _lookup(self) -> tuple[dict[str, int], frozenset[str]]:
        return {stem: term for term, stem in enumerate(self.stems.to_list())}, frozenset(self.skipped)

    def to_state(self) -> dict[str, Any]:
        lists = {"stems": " ".join(self.stems), "languages": list(self.languages), "skipped": " ".join(self.skipped)}
        return lists | {"stemmer": self.stemmer}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Vocabulary":
        stems = pl.Series(state["stems"].split(" "), dtype=pl.String)
        stemmer = state.get("stemmer", "rules")
        if stems.n_unique() < len(stems) or not {*state["languages"]} <= {*LANGUAGES} or stemmer not in STEMMERS:
            raise InputError("its vocabulary is not valid")
        skipped = tuple(pl.Series(state["skipped"].split(), dtype=pl.String))
        return cls(stems, tuple(state["languages"]), skipped, stemmer)


def find_letter_words(texts: pl.Series) -> list[str]:
    """Return the letters that mostly stand alone as a capital, as in "R" and "vitamin D" but not in "U.S."."""
    sample = texts.filter(texts.str.len_bytes() > 0)
    sample = sample.gather_every(1 + len(sample) // _SAMPLED_TEXTS).str.head(_SAMPLED_LENGTH)
    uses, alone = (
        Counter(sample.str.extract_all(pattern).explode(empty_as_null=False))
        for pattern in (_LETTER, rf"(?:[A-Za-z]{_CONNECTOR})?{_LETTER}(?:{_CONNECTOR}[A-Za-z]+)*")
    )
    return [small for small in ascii_lowercase if 2 * alone[small.upper()] > uses[small] + uses[small.upper()]]


def choose_vocabulary(
    words: pl.Series,
    counts: csr_array,
    stop_words: Iterable[str] = (),
    letters: Sequence[str] = (),
    stemmer: str = "snowball",
) -> Vocabulary:
    """Choose the terms of texts that hold `words` so many times each. A stop word takes its other forms with it.

    Of the single letters, only `letters` are terms.
    """
    languages = detect_languages(words, column_sums(counts), stemmer)
    skipped = sorted(
        {word for language in (*languages, *UNSPACED_LANGUAGES) for word in function_words(stemmer)[language]}
    )
    stems = stem_words(words, languages, stemmer)
    unwanted = stem_words(count_words([pl.Series([" ".join(stop_words)])]).words, languages, stemmer)
    is_symbol = words.is_in(list(letters)) | (words.str.contains("[+#]$") & (stemmer != "rules"))  # "R" and "C++"
    usable = (stems.str.contains(_TERM) | is_symbol) & ~words.str.contains(_GRAMMAR) & ~words.is_in(skipped)
    usable &= ~stems.is_in(unwanted.implode())
    distinct = stems.filter(usable).unique().sort()
    terms = np.where(usable.to_numpy(), find_indices(stems, distinct), -1)
    text_counts = document_frequencies(counts @ make_group_matrix(terms, len(distinct)))
    least = 1 if count_nonempty_texts(counts) < _FEW_TEXTS or text_counts.max(initial=0) < 2 else 2
    kept = np.argsort(-text_counts, kind="stable")[: min(MOST_TERMS, np.count_nonzero(text_counts >= least))]
    return Vocabulary(distinct.gather(np.sort(kept)), tuple(languages), tuple(skipped), stemmer)


def count_nonempty_texts(counts: csr_array) -> int:
    """Return the number of texts that hold anything. Empty rows in a file must not change any weight."""
    return int(np.count_nonzero(np.diff(counts.indptr)))


def document_frequencies(counts: csr_array) -> np.ndarray:
    """Return the number of texts that hold each word or term."""
    return np.bincount(counts.indices, minlength=counts.shape[1])
