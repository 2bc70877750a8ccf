"""Whole words for names, in scripts whose terms are only character n-grams of two or three letters."""

import unicodedata
from collections import Counter

import numpy as np
import polars as pl

_SAMPLE_LENGTH, _LONGEST_TEXT = 2_000_000, 5000  # characters
_MOST_OCCURRENCES, _AGREEMENT, _LONGEST_WORD = 40, 0.7, 20


class WordCompleter:
    """Extends a character n-gram for as long as most of the `texts` that hold it go on with the same letter.

    A letter is added only if at least `least` texts have it there.
    """

    def __init__(self, texts: pl.Series, least: int) -> None:
        texts = texts.str.slice(0, _LONGEST_TEXT)
        length = int(texts.str.len_chars().cast(pl.Int64).sum())
        texts = texts.gather_every(1 + length // _SAMPLE_LENGTH).str.normalize("NFKC")
        self._text = f" {' '.join(texts)} "
        self._least = max(2, least)
        self._words: dict[str, str] = {}
        self._ends = np.cumsum(texts.str.len_chars().to_numpy() + 1)
        # Every offset in the text, sorted by its first two letters.
        letters = np.frombuffer(self._text.encode("utf-32-le"), "<u4").astype(np.int64)
        keys = letters[:-1] << 21 | letters[1:]
        self._offsets = np.argsort(keys, kind="stable")
        self._keys = keys[self._offsets]

    def complete(self, ngram: str) -> str:
        """Return the word or phrase that the n-gram is usually a part of."""
        if ngram not in self._words:
            self._words[ngram] = self._extend(ngram, self._find_occurrences(ngram))
        return self._words[ngram]

    def _find_occurrences(self, ngram: str) -> list[int]:
        """Return some offsets of the n-gram, each in another text."""
        key = ord(ngram[0]) << 21 | (ord(ngram[1]) if len(ngram) > 1 else 0)
        first, last = np.searchsorted(self._keys, [key, key + (1 if len(ngram) > 1 else 1 << 21)])
        offsets = self._offsets[first : last : 1 + (last - first) // (50 * _MOST_OCCURRENCES)].tolist()
        offsets = [at for at in offsets if self._text.startswith(ngram, at)]
        apart = np.unique(np.searchsorted(self._ends, offsets), return_index=True)[1]
        return [offsets[i] for i in apart[:: 1 + len(apart) // _MOST_OCCURRENCES]]

    def _extend(self, word: str, starts: list[int]) -> str:
        needed = max(self._least, _AGREEMENT * len(starts))
        for before in (False, True):
            while len(starts) >= needed and len(word) < _LONGEST_WORD:
                offset = -1 if before else len(word)
                ((letter, count),) = Counter(self._text[start + offset] for start in starts).most_common(1)
                if count < needed or unicodedata.category(letter) not in ("Lo", "Lm", "Mn", "Mc"):
                    break
                starts = [start for start in starts if self._text[start + offset] == letter]
                if before:
                    starts = [start - 1 for start in starts]
                word = letter + word if before else word + letter
        while unicodedata.category(word[0])[0] == "M":  # it belongs to the letter before
            word = word[1:]
        # NFKC has split the Thai and Lao vowel am, which nobody types as two signs.
        return word.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
