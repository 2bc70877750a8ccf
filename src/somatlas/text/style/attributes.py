"""Twelve attributes of a text's style, as a 2x6 matrix."""

import unicodedata
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted
from somatlas.text.inputs import check_texts
from somatlas.text.style.cleaning import clean_texts
from somatlas.text.style.counts import build_lexicon, count_attributes, find_uncountable
from somatlas.text.style.words import LISTS, default_words

NAMES = (
    *("words", "characters", "punctuation", "question_marks", "exclamation_marks", "ellipses"),
    *("positive", "negative", "self_references", "other_references", "emotion", "reason"),
)
MOST_MASKED_CHARACTERS = 20_000  # they make one pattern, whose size is limited
_ANY_TEXT = "A check of the parameters."


class StyleAttributes(TransformerMixin, BaseEstimator):
    """Turns each text into a 2x6 matrix of counts.

    Its first row counts words, characters, ASCII punctuation marks, question marks, exclamation marks and runs of two
    or more dots. Its second counts positive words, negative words, self-references, references to others, emotion
    words and reason words. A word is a run of letters, with inner apostrophes, in any case. URLs are removed first.

    Parameters
    ----------
    positive, negative, emotion, reason : collection of str, optional
        The words to count. The defaults are English: extracts of VADER and WordNet, with a model-made supplement.
        An entry that is not one word is never counted, and `fit` warns of it.
    self_words, other_words : collection of str, optional
        By default the first-person singular pronouns, and those of the second and third person but for "it".
        Contractions such as "I'm" count too.
    per_word : bool, default=False
        Divide every count but the first by the number of words.
    scale : bool, default=False
        Scale each attribute by ``(x - min) / (max - min)`` over the texts of `fit`. A constant one becomes 0.
    mask : collection of str, optional
        Words or phrases that give a label away. They are removed in any case, with their plurals and possessives.
        Together they may have 20,000 characters.
    mask_types : bool, default=True
        Remove the names of the Myers-Briggs types, and words that begin or end with one.
    separator : str or None, default="|||"
        What joins several posts in one text. It is removed, and so is a quotation mark around such a text.
    truncated_at : int or None, default=200
        Joined posts of about this many characters were cut, and the "..." at their end is removed.
    on_empty : {"error", "zeros", "nan"}, default="error"
        What a text gets that is missing, or has nothing left after cleaning.
    flatten : bool, default=False
        Return (n, 12), for estimators that take no matrices. If scikit-learn is set to return data frames, they have
        those columns in any case.

    Attributes
    ----------
    data_min_, data_max_ : ndarray of shape (2, 6)
        Only with `scale`.

    Examples
    --------
    >>> lists = {"positive": {"love"}, "negative": {"no"}, "emotion": {"love"}, "reason": {"why", "think"}}
    >>> StyleAttributes(**lists).fit_transform(["I love you!! Why think... no?"]).astype(int)
    array([[[ 6, 29,  6,  1,  2,  1],
            [ 1,  1,  1,  1,  1,  2]]])
    """

    def __init__(
        self,
        *,
        positive: Collection[str] | None = None,
        negative: Collection[str] | None = None,
        self_words: Collection[str] | None = None,
        other_words: Collection[str] | None = None,
        emotion: Collection[str] | None = None,
        reason: Collection[str] | None = None,
        per_word: bool = False,
        scale: bool = False,
        mask: Collection[str] | None = None,
        mask_types: bool = True,
        separator: str | None = "|||",
        truncated_at: int | None = 200,
        on_empty: str = "error",
        flatten: bool = False,
    ) -> None:
        self.positive = positive
        self.negative = negative
        self.self_words = self_words
        self.other_words = other_words
        self.emotion = emotion
        self.reason = reason
        self.per_word = per_word
        self.scale = scale
        self.mask = mask
        self.mask_types = mask_types
        self.separator = separator
        self.truncated_at = truncated_at
        self.on_empty = on_empty
        self.flatten = flatten

    def fit(self, X: Iterable[str | None], y: None = None) -> Self:
        """Learn each attribute's range, if they are to be scaled.

        Parameters
        ----------
        X : list, array or Series of str
        y : ignored
        """
        self.fit_transform(X if self.scale else [_ANY_TEXT])
        return self

    def fit_transform(self, X: Iterable[str | None], y: None = None) -> np.ndarray:
        """Fit, and return the texts' matrices, of shape (n, 2, 6).

        Parameters
        ----------
        X : list, array or Series of str
        y : ignored
        """
        values = self._attributes(self.clean(X))
        for note in self._notes():
            warnings.warn(note, stacklevel=2)
        if self.scale:
            self._fit_range(values)
        return self._shape_output(values)

    def transform(self, X: Iterable[str | None]) -> np.ndarray:
        """Return the texts' matrices, of shape (n, 2, 6). Scaled values of new texts may lie outside 0 to 1.

        Parameters
        ----------
        X : list, array or Series of str
        """
        if self.scale:
            check_is_fitted(self)
        return self._shape_output(self._attributes(self.clean(X)))

    def clean(self, X: Iterable[str | None]) -> pl.Series:
        """The texts as they are counted, for other features that must not see the masked words either.

        Parameters
        ----------
        X : list, array or Series of str

        Examples
        --------
        >>> StyleAttributes(mask=["cat"]).clean(["As an INTJ, I like cats|||See https://example.org/ now"])[0]
        'As an , I like See now'
        """
        if not isinstance(self.separator, str | None):
            raise InputError(Parameter("separator"), f" must be a text or None; got {self.separator!r}.")
        limit = None if self.truncated_at is None else checks.check_count(self.truncated_at, 1, "truncated_at")
        return clean_texts(check_texts(X), self.separator, limit, self._masked(), bool(self.mask_types))

    def get_feature_names_out(self, input_features: Collection[str] | None = None) -> np.ndarray:
        """Return the names of the twelve attributes, row by row.

        Parameters
        ----------
        input_features : ignored
        """
        return np.array(NAMES, object)

    def __sklearn_is_fitted__(self) -> bool:
        return not self.scale or hasattr(self, "data_min_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.requires_fit = True, False, bool(self.scale)
        return tags

    def _collect_word_lists(self) -> tuple[frozenset[str], ...]:
        given = {name: getattr(self, name) for name in LISTS}
        return tuple(
            default_words(name) if words is None else _check_words(words, name) for name, words in given.items()
        )

    def _masked(self) -> frozenset[str]:
        words = frozenset() if self.mask is None else _check_words(self.mask, "mask")
        if words and (size := sum(map(len, words))) > MOST_MASKED_CHARACTERS:
            raise InputError(f"The words to mask have {size:,} characters; the limit is {MOST_MASKED_CHARACTERS:,}.")
        return words

    def _notes(self) -> list[str]:
        """Return a note for each of the user's lists that has entries which can never be counted."""
        return [
            f"Only single words are counted, so the list {name} has these in vain: {listed([*map(quoted, lost)], 3)}."
            for name, words in zip(LISTS, self._collect_word_lists(), strict=True)
            if getattr(self, name) is not None and (lost := find_uncountable(words))
        ]

    def _attributes(self, texts: pl.Series) -> np.ndarray:
        """The matrices of cleaned texts, not scaled."""
        checks.check_choice(self.on_empty, ("error", "zeros", "nan"), "on_empty")
        values = count_attributes(texts, build_lexicon(self._collect_word_lists()))
        empty = np.flatnonzero(values[:, 1] == 0)
        if len(empty):
            if self.on_empty == "error":
                indices = listed([*map(str, empty[:5])], total=len(empty))
                raise InputError(
                    f"X has {counted(len(empty), 'empty text')}, at index {indices}: missing, blank, or nothing but "
                    "URLs and masked words. Leave them out, or set ",
                    Parameter("on_empty", "zeros"),
                    " or 'nan'.",
                )
            values[empty] = np.nan if self.on_empty == "nan" else 0
        if self.per_word:
            values[:, 1:] /= np.maximum(values[:, :1], 1)
        return values.reshape(-1, 2, 6)

    def _fit_range(self, values: np.ndarray) -> Self:
        if np.isnan(values).all():
            raise InputError("Every text is empty, so the attributes have no range to be scaled by.")
        self.data_min_, self.data_max_ = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        return self

    def _scale_and_shape(self, values: np.ndarray) -> np.ndarray:
        if self.scale:
            extents = self.data_max_ - self.data_min_
            values = (values - self.data_min_) / np.where(extents > 0, extents, np.inf)
        return values.reshape(len(values), 12) if self.flatten else values

    def _shape_output(self, values: np.ndarray) -> np.ndarray:
        """Like `_scale_and_shape`, but flat if scikit-learn is to make a data frame of it."""
        scaled = self._scale_and_shape(values)
        return scaled.reshape(len(values), 12) if checks.wants_frames(self) else scaled

    def _to_state(self) -> State:
        """With the word lists spelled out, so that a later release counts the same."""
        lists = {name: sorted(words) for name, words in zip(LISTS, self._collect_word_lists(), strict=True)}
        params = self.get_params() | lists | {"mask": sorted(self._masked())}
        return {"params": params, "low": getattr(self, "data_min_", None), "high": getattr(self, "data_max_", None)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        attributes = cls(**state["params"])
        if attributes.scale:
            attributes.data_min_, attributes.data_max_ = (read_array(state, end, (2, 6)) for end in ("low", "high"))
        attributes.transform([_ANY_TEXT])
        return attributes


def _check_words(given: Collection[str], name: str) -> frozenset[str]:
    with suppress(TypeError):
        if not isinstance(given, str):
            return _normalize_words(tuple(given))
    raise InputError(Parameter(name), f" must be a collection of words, such as ['love', 'hope']; got {given!r:.60}.")


@lru_cache(maxsize=32)
def _normalize_words(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(unicodedata.normalize("NFC", word).strip().lower().replace("\u2019", "'") for word in words) - {""}
