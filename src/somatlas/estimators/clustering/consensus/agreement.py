"""How well two partitions of the same points agree. Labels count from 0."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from somatlas._core.simd.jit import allocating_kernel

# For each resample of some points, the labels that it gives all of them: shape (n_points,) or (n_levels, n_points).
Resamples: TypeAlias = Sequence[np.ndarray] | np.ndarray


def draw_halves(n_points: int, n_halves: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return an even number of masks, shape (n_points,). They come in pairs that share no point."""
    firsts = [rng.permutation(n_points) < n_points // 2 for _ in range(n_halves // 2)]
    return [*firsts, *(~mask for mask in firsts)]


def cross_tabulate(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None, shape: tuple[int, int] | None = None
) -> np.ndarray:
    """Return the contingency table of two label arrays. By default its `shape` just holds their largest labels."""
    shape = shape or (int(first.max()) + 1, int(second.max()) + 1)
    return np.bincount(first * shape[1] + second, weights, shape[0] * shape[1]).reshape(shape)


def measure_jaccard(overlaps: np.ndarray, first_sizes: np.ndarray, second_sizes: np.ndarray) -> np.ndarray:
    """Return the Jaccard indices of sets that have these sizes and `overlaps`."""
    return overlaps / np.maximum(first_sizes + second_sizes - overlaps, 1e-300)


def measure_stability(labels: np.ndarray, resamples: Resamples, weights: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return Hennig's stability of each cluster: its Jaccard index with its best match, averaged over `resamples`."""
    sizes = np.bincount(labels, weights, n_clusters)[:, None]

    def match(partition: np.ndarray) -> np.ndarray:
        table = cross_tabulate(labels, partition, weights, (n_clusters, partition.max() + 1))
        return measure_jaccard(table, sizes, table.sum(0)).max(1)

    return np.mean([np.max([*map(match, np.atleast_2d(resample))], axis=0) for resample in resamples], axis=0)


def measure_entropy(labels: np.ndarray) -> float:
    """Return the entropy of the clusters' sizes, in nats."""
    shares = np.bincount(labels) / len(labels)
    return float(-shares @ np.log(np.maximum(shares, 1e-300)))


@allocating_kernel
def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Return the adjusted Rand index, or 0 if both partitions have one cluster. scikit-learn's takes 100x as long."""
    table = np.zeros((first.max() + 1, second.max() + 1), np.int32)
    first_sizes, second_sizes = np.zeros(table.shape[0], np.int32), np.zeros(table.shape[1], np.int32)
    in_both = in_first = in_second = 0
    for point in range(len(first)):  # each point makes a pair with every earlier one of its cluster
        row, column = first[point], second[point]
        in_both += table[row, column]
        in_first += first_sizes[row]
        in_second += second_sizes[column]
        table[row, column] += 1
        first_sizes[row] += 1
        second_sizes[column] += 1
    expected = in_first * (in_second / (len(first) * (len(first) - 1) / 2))
    return (in_both - expected) / ((in_first + in_second) / 2 - expected + 1e-9)
