"""The documents that are most like each other."""

import numpy as np

from somatlas._core.simd.threads import available_threads, run_spans, serial_blas
from somatlas.text.latent import directions

N_ALIKE = 8
# Each document is compared with this many, or with more for as long as that makes no more pairs than this.
_LEAST_CANDIDATES, _MOST_PAIRS, _GROUP = 1500, 200_000_000, 256


def most_alike(vectors: np.ndarray, units: np.ndarray, codebook: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each document's `N_ALIKE` nearest others, nearest first and -1 where there is none, and their cosines.

    The documents of a unit must follow each other, and those without a unit come last. In a large collection the map
    narrows the search: a group of documents is compared with those of the units that are most like its own.
    """
    n_placed = int(np.count_nonzero(units >= 0))
    found, cosines = np.full((len(units), N_ALIKE), -1, np.int32), np.zeros((len(units), N_ALIKE), np.float32)
    occupied, starts, sizes = np.unique(units[:n_placed], return_index=True, return_counts=True)
    prototypes, most = (
        directions(codebook[occupied].astype(np.float32)),
        max(_LEAST_CANDIDATES, _MOST_PAIRS // n_placed),
    )

    def candidates(own: np.ndarray) -> np.ndarray:
        closeness = (prototypes[np.searchsorted(occupied, np.unique(units[own]))] @ prototypes.T).max(axis=0)
        nearest = np.argsort(-closeness, kind="stable")
        nearest = nearest[: np.searchsorted(np.cumsum(sizes[nearest]), most) + 1]
        ends = np.cumsum(sizes[nearest])
        others = np.arange(ends[-1]) + np.repeat(starts[nearest] - ends + sizes[nearest], sizes[nearest])
        return np.union1d(others[: 2 * most], own)

    def task(first: int, stop: int) -> None:
        for group in range(first, stop):
            own = np.arange(group * _GROUP, min((group + 1) * _GROUP, n_placed))
            others = np.arange(n_placed) if most >= n_placed else candidates(own)
            products = vectors[own] @ (vectors[:n_placed] if most >= n_placed else vectors[others]).T
            products[np.arange(len(own)), np.searchsorted(others, own)] = -np.inf
            for rank in range(N_ALIKE):  # for so few, faster than a partition
                best = np.arange(len(own)), products.argmax(axis=1)
                cosines[own, rank] = np.maximum(products[best], 0)
                found[own, rank] = np.where(products[best] > 1e-4, others[best[1]], -1)
                products[best] = -np.inf

    with serial_blas():
        run_spans(
            task, -(-n_placed // _GROUP), available_threads(), cost=_GROUP * min(most, n_placed) * vectors.shape[1]
        )
    return found, cosines
