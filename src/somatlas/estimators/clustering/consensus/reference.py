"""Whether some points hold groups, judged against data like them that holds none."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from somatlas._core.simd.threads import map_in_threads
from somatlas.estimators.clustering.consensus.neighbors import Neighbors, find_neighbors
from somatlas.estimators.clustering.consensus.segments import MOST_SEGMENTS, FewMeans
from somatlas.estimators.clustering.consensus.votes import CHANCE_LINKS, measure_cuts

# The points hold groups if one of their cuts is this many standard deviations thinner than the reference's.
# benchmarks/clusters.py counts how often a plain cloud reaches it.
_SIGNIFICANT_Z = 3.4
_LEAST_DEVIATION = 0.05  # in the logarithm of a cut: the reference is never exactly like the points
# After this many reference samples, a thinning outside this range decides. Otherwise more are drawn.
_STAGES = ((2, 0.15, 1.3), (6, 0.2, 0.7), (16, 0.0, np.inf))
_CLUMPING_RATIO = 2.0
_LEAST_GAP, _N_GAP_SAMPLES = 0.4, 8  # in the logarithm of the inertia


class ReferenceTest(NamedTuple):
    has_groups: bool
    weakest_cut: float  # the affinity at which the reference falls in two


def weigh_evidence(
    points: np.ndarray, neighbors: Neighbors, categorical: np.ndarray, rng: np.random.Generator, n_threads: int
) -> ReferenceTest:
    """Test whether the points' graph falls into 2 to 25 parts more easily than that of a `ReferenceCloud` does."""
    cloud = ReferenceCloud(points, categorical)
    references: list[np.ndarray] = []
    clumping: list[float] = []
    observed = measure_cuts(neighbors, 8, rng, n_threads)

    def measure_reference(rng: np.random.Generator) -> np.ndarray:
        neighbors = find_neighbors(cloud.sample(rng), 1)
        clumping.append(neighbors.measure_clumping())
        return measure_cuts(neighbors, 4, rng, 1)

    for n_samples, too_little, plenty in _STAGES:
        generators = rng.spawn(n_samples - len(references))
        references += map_in_threads(measure_reference, generators, n_threads, cost=2e5 * len(points))
        expected = np.array(references)
        thinning = np.nan_to_num(expected.mean(0) - observed)
        if not too_little < thinning.max() < plenty:
            break
    deviations = np.hypot(np.nan_to_num(expected.std(0, ddof=1)), _LEAST_DEVIATION)
    has_groups = thinning.max() > too_little and (thinning / deviations).max() > _SIGNIFICANT_Z
    # Among hundreds of groups, each has too few of the points for the graph to show it.
    has_groups |= neighbors.measure_clumping() > _CLUMPING_RATIO * max(clumping)
    return ReferenceTest(bool(has_groups), float(np.exp(expected[:, 0].mean())) - CHANCE_LINKS / len(points))


def count_compact_groups(points: np.ndarray, categorical: np.ndarray, rng: np.random.Generator) -> int:
    """Return the count at which k-means fits the `points` far better than it fits a `ReferenceCloud`, or else 1.

    This is the gap statistic of Tibshirani et al. It sees groups where the graph cannot: among a few dozen points, and
    along a line, which chance cuts into pieces.
    """
    counts, cloud = np.arange(2, min(len(points) // 8, MOST_SEGMENTS) + 1), ReferenceCloud(points, categorical)

    def measure_inertias(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
        points = points - points.mean(0)
        means, total = FewMeans(points, np.ones(len(points))), np.square(points).sum() + 1e-30
        inertias = [min(means.fit(means.seed(count, rng), 1e-2).inertia for _ in range(2)) for count in counts]
        return np.log(np.maximum(np.divide(inertias, total), 1e-6))

    observed = measure_inertias(points, counts)
    gaps = measure_inertias(cloud.sample(rng), counts) - observed
    if gaps.max() < _LEAST_GAP / 2:
        return 1
    expected = np.array([measure_inertias(cloud.sample(rng), counts) for _ in range(_N_GAP_SAMPLES)])
    gaps, deviations = expected.mean(0) - observed, expected.std(0, ddof=1)
    margins = gaps - np.maximum(_LEAST_GAP, 1.5 * _SIGNIFICANT_Z * deviations)
    # The first count that is within a deviation of the best
    return int(counts[np.argmax(gaps >= (gaps - deviations).max())]) if margins.max() > 0 else 1


class ReferenceCloud:
    """A Gaussian copula with the points' rank correlations, and their marginal distributions made unimodal.

    It keeps skew, tails and correlation, none of which makes groups. A `categorical` dimension keeps its distribution
    as it is, since it is no group that some of its values are commoner than their neighbours.
    """

    def __init__(self, points: np.ndarray, categorical: np.ndarray) -> None:
        n_points, columns = len(points), np.ascontiguousarray(points.T)
        order = np.argsort(columns, axis=1)
        scores = np.empty(columns.shape, np.float32)
        np.put_along_axis(scores, order, ndtri((np.arange(n_points) + 0.5) / n_points), axis=1)
        variances, axes = np.linalg.eigh(np.corrcoef(scores).reshape(len(scores), -1))
        self._mixing = (axes * np.sqrt(variances.clip(0))).astype(np.float32)
        self._quantiles = np.take_along_axis(columns, order, axis=1)
        for dim in np.flatnonzero(~categorical):
            self._quantiles[dim] = _make_unimodal(self._quantiles[dim])

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return as many points as the cloud was made from, shape (n_points, n_dims)."""
        scores = self._mixing @ rng.standard_normal(self._quantiles.shape, np.float32)
        fractions, ranks = np.modf(ndtr(scores) * np.float32(self._quantiles.shape[1] - 1.01))
        low, high = (np.take_along_axis(self._quantiles, ranks.astype(np.intp) + step, axis=1) for step in (0, 1))
        return np.ascontiguousarray((low + fractions * (high - low)).T)


def _make_unimodal(values: np.ndarray) -> np.ndarray:
    """Return sorted `values` with spacings that fall to the densest stretch and then rise, by isotonic regression."""
    spacings, window = np.diff(values.astype(np.float64)), max(2, len(values) // 10)
    mode = int(np.argmin(values[window:] - values[:-window])) + window // 2
    falling, rising = isotonic_regression(spacings[:mode], increasing=False), isotonic_regression(spacings[mode:])
    return values[0] + np.r_[0, falling.x, rising.x].cumsum()
