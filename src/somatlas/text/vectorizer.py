"""The vectors of a document map as a scikit-learn transformer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from somatlas.errors import InputError
from somatlas.estimators.checks import check_generator
from somatlas.io.word_lists import read_stop_words
from somatlas.text.cleaning import TextCleaner
from somatlas.text.inputs import check_texts
from somatlas.text.latent import TOPIC_IDF_POWER, fit_latent_space, normalize_rows
from somatlas.text.tokens import count_words
from somatlas.text.vocabulary import choose_vocabulary, find_letter_words


class TextVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn texts into the vectors that `Atlas` maps by default: TF-IDF in any script, reduced by a truncated SVD.

    Parameters
    ----------
    stop_words : str, path or list of them, optional
        Words, or files of words, to leave out beside the language's function words.
    random_state : int, default=0
        The seed of the randomized SVD.

    Attributes
    ----------
    terms_ : list of str
        The words that count, without their inflections.
    languages_ : tuple of str
        Those that were recognized, the main one first.

    Examples
    --------
    >>> vectors = TextVectorizer().fit_transform(["A late harvest", "The harvests are late", "Oil prices rise"])
    >>> (vectors @ vectors[0]).round(2).clip(0).tolist()
    [1.0, 1.0, 0.0]
    """

    def __init__(
        self,
        stop_words: str | Path | Sequence[str | Path] | None = None,
        *,
        random_state: int | np.random.Generator | None = 0,
    ) -> None:
        self.stop_words = stop_words
        self.random_state = random_state

    def fit(self, X: Iterable[str | None], y: None = None) -> Self:
        """Choose the terms and the axes.

        Parameters
        ----------
        X : list, array or Series of str
        y : ignored
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Iterable[str | None], y: None = None) -> np.ndarray:
        """Fit, and return the texts' vectors without reading them again.

        Parameters
        ----------
        X : list, array or Series of str
        y : ignored
        """
        terms = self._fit(X)
        return normalize_rows(self._space.project(terms))

    def _fit(self, X: Iterable[str | None]) -> csr_array:
        texts = check_texts(X)
        self._cleaner = TextCleaner.learn([texts])
        texts = self._cleaner.clean(texts)
        counts = count_words([texts])
        stop_words = read_stop_words(self.stop_words)
        vocabulary = choose_vocabulary(counts.words, counts.matrices[0], stop_words, find_letter_words(texts))
        if not len(vocabulary.stems):
            raise InputError("The texts have no words other than stop words and numbers.")
        (terms,) = vocabulary.count(counts)
        self._space = fit_latent_space(
            vocabulary, terms, int(check_generator(self.random_state).integers(2**63)), TOPIC_IDF_POWER
        )
        self._n_features_out = self._space.width
        self.terms_, self.languages_ = vocabulary.stems.to_list(), vocabulary.languages
        return terms

    def transform(self, X: Iterable[str | None]) -> np.ndarray:
        """Return a float32 row of length 1 for each text, or zeros for one without a known word.

        Parameters
        ----------
        X : list, array or Series of str
        """
        check_is_fitted(self)
        return normalize_rows(self._space.encode(self._cleaner.clean(check_texts(X))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
