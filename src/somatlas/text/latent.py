"""Texts as vectors without any download: TF-IDF, and a truncated SVD of that."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.sparsefuncs_fast import inplace_csr_row_normalize_l2

from somatlas._core.simd.threads import available_threads, run_spans, serial_blas
from somatlas.estimators.storage import read_array
from somatlas.text.tokens import count_groups
from somatlas.text.vocabulary import Vocabulary, count_nonempty_texts, document_frequencies

MOST_DIMENSIONS = 256
# A topic is told by words that many texts share. At its full IDF, a text's rarest word would choose its neighbours.
TOPIC_IDF_POWER = 0.5
# The SVD sees a random sample with about this many entries. Its axes are those of common themes, which a sample has.
_SAMPLE_ENTRIES, _LEAST_SAMPLE, _POWER_STEPS = 3_000_000, 5000, 2


@dataclass(frozen=True)
class LatentSpace:
    """The `vocabulary`, each term's `rarity` (a power of its IDF), and its (terms, dimensions) `axes`."""

    vocabulary: Vocabulary
    rarity: np.ndarray
    axes: np.ndarray  # float16 from the start, so that a model file is half the size and places texts as the fit did

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    def encode(self, texts: pl.Series) -> np.ndarray:
        """Return a vector for each text: zeros for one without a term."""
        return self.project(count_groups(texts, self.vocabulary.terms_of, len(self.rarity)))

    def project(self, counts: csr_array) -> np.ndarray:
        """Return the vectors of texts with these counts of the terms."""
        if counts.nnz < len(self.rarity):
            return compute_tf_idf(counts, self.rarity) @ self._axes
        vectors, axes = np.empty((counts.shape[0], self.width), np.float32), self._axes

        def task(start: int, stop: int) -> None:
            # Term by term, the axes are read in their order and the vectors stay in the cache. That halves the time.
            vectors[start:stop] = compute_tf_idf(counts[start:stop], self.rarity).tocsc() @ axes

        cost = 8 * self.width * (1 + counts.nnz / max(1, len(vectors)))
        run_spans(task, len(vectors), available_threads(), cost=cost, longest=4096)
        return vectors

    @cached_property
    def _axes(self) -> np.ndarray:
        return np.ascontiguousarray(self.axes, np.float32)

    def to_state(self) -> dict[str, Any]:
        return {"kind": "words", "vocabulary": self.vocabulary.to_state(), "rarity": self.rarity, "axes": self.axes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LatentSpace":
        vocabulary = Vocabulary.from_state(state["vocabulary"])
        rarity = read_array(state, "rarity", (len(vocabulary.stems),)).astype(np.float32)
        return cls(vocabulary, rarity, read_array(state, "axes", (len(rarity), None)).astype(np.float16))


def fit_latent_space(vocabulary: Vocabulary, counts: csr_array, seed: int, idf_power: float = 1.0) -> LatentSpace:
    """Latent semantic analysis of the term counts, of shape (n_texts, n_terms), by a randomized SVD of a sample."""
    rarity = compute_idf(counts) ** idf_power
    rng = np.random.default_rng(seed)
    (nonempty,) = np.nonzero(np.diff(counts.indptr))
    size = min(len(nonempty), max(_LEAST_SAMPLE, len(nonempty) * _SAMPLE_ENTRIES // counts.nnz))
    sample = compute_tf_idf(counts[np.sort(rng.choice(nonempty, size, replace=False))], rarity)
    # With as many dimensions as texts, two texts on one topic would share nothing but their very words.
    width = min(MOST_DIMENSIONS, max(24, round(3 * size**0.5)), *sample.shape)
    with serial_blas():
        _, singular_values, axes = randomized_svd(
            sample, width, n_iter=_POWER_STEPS, power_iteration_normalizer="LU", random_state=int(rng.integers(2**31))
        )
    return LatentSpace(
        vocabulary, rarity, np.ascontiguousarray(axes[singular_values > 1e-4 * singular_values[0]].T, np.float16)
    )


def compute_idf(counts: csr_array) -> np.ndarray:
    """Return each term's smoothed inverse document frequency, as scikit-learn defines it, among the nonempty texts."""
    return (1 + np.log((1 + count_nonempty_texts(counts)) / (1 + document_frequencies(counts)))).astype(np.float32)


def compute_tf_idf(counts: csr_array, rarity: np.ndarray) -> csr_array:
    """Return TF-IDF rows of length 1, in which a count c weighs 1 + log(c)."""
    rows = counts.sorted_indices()  # so that a text gets the same sums in any company
    rows.data = (1 + np.log(rows.data)) * rarity[rows.indices]
    inplace_csr_row_normalize_l2(rows)
    return rows


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale rows to length 1 in place, so that each document has the same say. A row of nearly 0 becomes 0."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors /= np.where(lengths > 1e-6, lengths, np.inf)[:, None]
    return vectors
