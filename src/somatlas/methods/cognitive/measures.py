"""The measures of Drakopoulos, Kanavos, Mylonas and Pintelas for a map with cluster centres.

A `membership` is (rows, clusters): each row's shares, which add up to 1, or to 0 for a row that was not placed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from somatlas._limits import require_memory
from somatlas.grid import Grid
from somatlas.quality.metric import distance_blocks, with_units
from somatlas.schedules import Footprint

ADJACENCIES = ("cross", "square", "hexagon")


def halves(pairs: np.ndarray, n_columns: int) -> np.ndarray:
    """A half in the column of each of a row's two numbers. -1 is no column."""
    what = f"The shares of {len(pairs):,} rows in {n_columns:,} clusters"
    require_memory(8 * len(pairs) * n_columns, what, "Pass fewer rows at a time.")
    shares, (placed,) = np.zeros((len(pairs), n_columns)), np.nonzero(pairs[:, 0] >= 0)
    for columns in pairs[placed].T:
        shares[placed, columns] += 0.5
    return shares


def centre_error(
    shape: tuple[int, int], winners: Any, centres: Any, adjacency: str = "cross", weights: Any = None
) -> float:
    """The paper's topological error: the share of rows whose winner is neither a centre nor next to one.

    A unit has 4 neighbours in the "cross", 8 in the "square" and 6 in the "hexagon". Unlike the topographic error, it
    says nothing about folds, and it nears 1 as the grid grows.

    Examples
    --------
    >>> centre_error((5, 5), [12, 13, 18, 0], [12])
    0.5
    """
    if adjacency not in ADJACENCIES:
        raise ValueError(f"adjacency must be one of {', '.join(map(repr, ADJACENCIES))}; got {adjacency!r}.")
    grid, centres = Grid(shape, "hexagonal" if adjacency == "hexagon" else "rectangular"), np.asarray(centres)
    sides = np.abs(grid.directions).sum(1) <= (1 if adjacency == "cross" else 2)
    winners = np.asarray(winners)
    near = np.isin(winners, np.append(centres, grid.neighbors[centres][:, sides]))
    return float(np.average(~near, weights=(winners >= 0) * (1.0 if weights is None else weights)))


def cross_entropy(membership: np.ndarray, codes: np.ndarray) -> float:
    """Minus the mean logarithm of the share that a row's class has in its cluster; of two clusters, the larger.

    `codes` numbers the classes from 0, with -1 for none.

    Examples
    --------
    >>> round(cross_entropy(np.eye(2)[[0, 0, 0, 1]], np.array([0, 0, 1, 1])), 4)
    0.4774
    """
    known = (codes >= 0) & membership.any(1)
    membership, codes = membership[known], codes[known]
    table = np.stack([np.bincount(codes, shares) for shares in membership.T], 1)
    shares = table / np.maximum(table.sum(0), 1e-300)
    return float(0 - np.log((shares[codes] * (membership > 0)).max(1)).mean())


def kl_from_uniform(sizes: Any) -> float:
    """The Kullback-Leibler divergence of the clusters' shares from equal ones.

    Examples
    --------
    >>> round(kl_from_uniform([0.75, 0.25]), 4)
    0.1308
    """
    shares = np.divide(sizes, np.sum(sizes))
    return max(0.0, float(xlogy(shares, len(shares) * shares).sum()))


def inter_cluster_distance(som: Any, rows: np.ndarray, membership: np.ndarray) -> float:
    """The mean distance between two clusters' members under the map's metric, averaged over the pairs of clusters.

    It cannot be compared between metrics. The `rows` have no gaps. NaN with fewer than two clusters that have rows.
    """
    membership = membership[:, membership.any(0)]
    if membership.shape[1] < 2:
        return math.nan
    shares, means = membership / membership.sum(0), np.zeros((membership.shape[1],) * 2)
    for block, distances in distance_blocks(with_units(som, rows), rows):
        means += shares[block].T @ distances @ shares
    return float(means[~np.eye(len(means), dtype=bool)].mean())


def cover_sizes(shape: tuple[int, int], footprint: Footprint) -> np.ndarray:
    """How many units of a flat rectangular grid follow each winner."""
    n_rows, n_cols = shape
    reached = np.pad((footprint.weights[0] > 0).cumsum(1), [(0, 0), (1, 0)])
    in_line = (reached[:, n_cols:] - reached[:, :n_cols])[:, ::-1]
    lines = np.arange(n_rows)[:, None] + footprint.lines
    return (((lines >= 0) & (lines < n_rows)) @ in_line).ravel()


def distance_operations(metric: Any, row_shape: Sequence[int]) -> int:
    """The floating-point operations of one distance, worked out from the differences.

    A quadratic distance counts as a Euclidean one, since rows and units are transformed once.

    Examples
    --------
    >>> distance_operations("euclidean", (2, 6)), distance_operations("tensor", (2, 6))
    (35, 599)
    """
    if metric != "tensor":
        return 3 * math.prod(row_shape) - 1
    p, q = row_shape
    pairs, entries = math.comb(q + 1, 2), math.comb(p + 2, 3)
    contraction = q * (2 * pairs - 1)
    # N is applied to each row twice over, and to two different rows where a third one is left for the entry.
    halves = p * (pairs + contraction) + math.comb(p - 1, 2) * (3 * pairs + contraction)
    return p * q + halves + entries * (2 * q - 1) + (3 * entries - p - 1)


class Convergence(NamedTuple):
    """Epochs to convergence, over the runs that converged. The variance divides by one less than their number."""

    mean: float
    variance: float
    converged: int
    runs: int


def convergence(epochs: Sequence[float | None]) -> Convergence:
    """Sum up several runs' epochs to convergence, in which None or NaN stands for a run that did not converge.

    Examples
    --------
    >>> convergence([10, 14, None])
    Convergence(mean=12.0, variance=8.0, converged=2, runs=3)
    """
    known = [count for count in epochs if count is not None and not math.isnan(count)]
    mean = float(np.mean(known)) if known else math.nan
    return Convergence(mean, float(np.var(known, ddof=1)) if len(known) > 1 else math.nan, len(known), len(epochs))
