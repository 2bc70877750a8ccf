"""The measures of Drakopoulos, Kanavos, Mylonas and Pintelas for a map with cluster centres.

A `membership` has the shape (n_rows, n_clusters). A row's shares add up to 1, or to 0 if it could not be placed.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from somatlas._core.point_index import PointIndex
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.grid import Grid
from somatlas.schedules import Footprint

ADJACENCIES = ("cross", "square", "hexagon")
_BLOCK_ROWS = 1024


def make_membership(pairs: np.ndarray, n_clusters: int) -> np.ndarray:
    """Give each row a half in each of its two clusters. `pairs` has the shape (n_rows, 2), with -1 for none."""
    what = f"The shares of {len(pairs):,} rows in {n_clusters:,} clusters"
    require_memory(8 * len(pairs) * n_clusters, what, "Pass fewer rows at a time.")
    membership = np.zeros((len(pairs), n_clusters))
    placed = np.flatnonzero(pairs[:, 0] >= 0)
    for clusters in pairs[placed].T:
        membership[placed, clusters] += 0.5
    return membership


def compute_topological_error(
    shape: tuple[int, int], winners: np.ndarray, centers: np.ndarray, adjacency: str, weights: np.ndarray | None = None
) -> float:
    """The paper's equation 29: the share of rows whose best-matching unit is neither a centre nor next to one.

    A unit has 4 neighbours in the "cross", 8 in the "square" and 6 in the "hexagon". Unlike the topographic error, it
    says nothing about folds, and it nears 1 as the grid grows.
    """
    checks.check_choice(adjacency, ADJACENCIES, "adjacency")
    grid = Grid(shape, "hexagonal" if adjacency == "hexagon" else "rectangular")
    directions = np.abs(grid.directions).sum(1) <= (1 if adjacency == "cross" else 2)
    near = np.isin(winners, np.append(centers, grid.neighbors[centers][:, directions]))
    return float(np.average(~near, weights=np.where(winners >= 0, 1 if weights is None else weights, 0)))


def compute_cross_entropy(membership: np.ndarray, codes: np.ndarray) -> float:
    """Minus the mean log of the share that a row's class has in its cluster; of two clusters, the larger share.

    `codes` numbers the rows' classes from 0, with -1 for none.
    """
    known = (codes >= 0) & membership.any(1)
    membership, codes = membership[known], codes[known]
    contingency = np.stack([np.bincount(codes, column) for column in membership.T], 1)
    shares = contingency / np.maximum(contingency.sum(0), 1e-300)
    own_shares = np.where(membership > 0, shares[codes], 0).max(1)
    return float(0 - np.log(own_shares).mean())  # a unary minus would give -0.0 for pure clusters


def compute_kl_from_uniform(sizes: np.ndarray) -> float:
    """The Kullback-Leibler divergence of the clusters' shares from equal ones."""
    shares = sizes / sizes.sum()
    return max(0.0, float(xlogy(shares, len(shares) * shares).sum()))


def compute_inter_cluster_distance(index: PointIndex, rows: np.ndarray, membership: np.ndarray) -> float:
    """The average linkage between two clusters, averaged over all pairs; NaN if fewer than two have rows.

    `index` searches the `rows` themselves, which have no missing values.
    """
    membership = membership[:, membership.any(0)]
    if membership.shape[1] < 2:
        return math.nan
    shares = membership / membership.sum(0)
    blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(rows), _BLOCK_ROWS))
    linkages = np.sum([shares[block].T @ index.distances(rows[block]) @ shares for block in blocks], axis=0)
    return float(linkages[~np.eye(len(linkages), dtype=bool)].mean())


def count_covered_units(shape: tuple[int, int], footprint: Footprint) -> np.ndarray:
    """Return how many units of a flat rectangular grid move with each winner, of shape (n_units,), by prefix sums."""
    n_rows, n_cols = shape
    prefix_sums = np.pad((footprint.weights[0] > 0).cumsum(1), [(0, 0), (1, 0)])
    per_line = (prefix_sums[:, n_cols:] - prefix_sums[:, :n_cols])[:, ::-1]
    lines = np.arange(n_rows)[:, None] + footprint.lines
    return (((lines >= 0) & (lines < n_rows)) @ per_line).ravel()


def count_distance_flops(metric: object, row_shape: Sequence[int]) -> int:
    """Return the floating-point operations of one distance: for 2 x 6 matrices 35, or 599 for the tensor distance.

    A quadratic distance counts as a Euclidean one, since rows and units are transformed once.
    """
    if metric != "tensor":
        return 3 * math.prod(row_shape) - 1
    p, q = row_shape
    n_pairs, n_entries = math.comb(q + 1, 2), math.comb(p + 2, 3)  # the distinct ones, by symmetry
    contraction = q * (2 * n_pairs - 1)
    # N is applied to each row twice over, and to two different rows where a third one is left for the entry.
    two_modes = p * (n_pairs + contraction) + math.comb(p - 1, 2) * (3 * n_pairs + contraction)
    return p * q + two_modes + n_entries * (2 * q - 1) + (3 * n_entries - p - 1)
