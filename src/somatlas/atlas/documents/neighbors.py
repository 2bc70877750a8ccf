"""The documents that are most like each other."""

import numpy as np

from somatlas._core.simd.threads import available_threads, run_spans, serial_blas
from somatlas.text.latent import normalize_rows

N_ALIKE = 8
_MIN_CANDIDATES = 1500  # that each document is compared with
_MAX_PAIRS = 200_000_000  # a small collection gets more candidates, up to this many comparisons in all
_GROUP = 256  # documents that share their candidates


def find_most_alike(vectors: np.ndarray, units: np.ndarray, codebook: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each document's `N_ALIKE` nearest others, nearest first and -1 where there is none, and their cosines.

    Both arrays have the shape (n_documents, N_ALIKE). This is an inverted-file search, with the units as its lists.

    The documents of a unit must follow each other, and those without a unit come last. In a large collection the map
    narrows the search: a group of documents is compared with those of the units that are most like its own.
    """
    n_placed = int(np.count_nonzero(units >= 0))
    neighbors = np.full((len(units), N_ALIKE), -1, np.int32)
    cosines = np.zeros((len(units), N_ALIKE), np.float32)
    occupied, starts, sizes = np.unique(units[:n_placed], return_index=True, return_counts=True)
    prototypes = normalize_rows(codebook[occupied].astype(np.float32))
    n_candidates = max(_MIN_CANDIDATES, _MAX_PAIRS // n_placed)

    def find_candidates(queries: np.ndarray) -> np.ndarray:
        closeness = (prototypes[np.searchsorted(occupied, np.unique(units[queries]))] @ prototypes.T).max(axis=0)
        nearest = np.argsort(-closeness, kind="stable")
        nearest = nearest[: np.searchsorted(np.cumsum(sizes[nearest]), n_candidates) + 1]
        ends = np.cumsum(sizes[nearest])
        others = np.arange(ends[-1]) + np.repeat(starts[nearest] - ends + sizes[nearest], sizes[nearest])
        return np.union1d(others[: 2 * n_candidates], queries)

    def search_groups(first: int, stop: int) -> None:
        for group in range(first, stop):
            queries = np.arange(group * _GROUP, min((group + 1) * _GROUP, n_placed))
            others = np.arange(n_placed) if n_candidates >= n_placed else find_candidates(queries)
            products = vectors[queries] @ (vectors[:n_placed] if n_candidates >= n_placed else vectors[others]).T
            products[np.arange(len(queries)), np.searchsorted(others, queries)] = -np.inf
            for rank in range(N_ALIKE):  # for so few, faster than a partition
                best = np.arange(len(queries)), products.argmax(axis=1)
                cosines[queries, rank] = np.maximum(products[best], 0)
                neighbors[queries, rank] = np.where(products[best] > 1e-4, others[best[1]], -1)
                products[best] = -np.inf

    with serial_blas():
        run_spans(
            search_groups,
            -(-n_placed // _GROUP),
            available_threads(),
            cost=_GROUP * min(n_candidates, n_placed) * vectors.shape[1],
        )
    return neighbors, cosines
