"""Weighted sampling of rows: stratified importance sampling as in lightweight coresets, and systematic sampling.

In an importance sample, a row of weight ``w`` and score ``s`` has the probability ::

    0.75 * w / sum(w) + 0.25 * w * s / sum(w * s)

Batch training takes the squared distance from the mean as the score, so that a small, remote cluster is sampled too.
Each sampled row then gets an inverse-probability weight, under which the sample's means estimate those of all the rows.

A fit draws one sample, in `Profile.sample`. `somatlas._core.batch.plan` says how many of its rows each pass takes, and
`somatlas._core.batch.loop.train` gives each pass the next so many. The last pass takes all the rows. Online training
uses the sample only for its start, and shuffles all the rows: see `somatlas._core.online.loop.make_row_order`.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.batch.unit_sums import NO_WEIGHTS
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, load_some, total, where, zeros_like

SCORE_SHARE = 0.25  # of a row's probability, which follows its score; the rest follows its weight alone


def systematic_sample(weights: np.ndarray, n_samples: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return sorted row indices, shape (n_samples,), at even steps along the cumulative `weights`, shape (n_rows,).

    Each row is drawn within 1 of its expected number of times. The first draw is at a random share of a step, or
    without `rng` at half a step. This serves callers that need a plain weighted sample; training does not use it.
    """
    cumulative = np.cumsum(weights)
    offset = 0.5 if rng is None else rng.random()
    n_drawn = np.minimum((cumulative / cumulative[-1] * n_samples + offset).astype(np.intp), n_samples)
    return np.repeat(np.arange(len(weights)), np.diff(n_drawn, prepend=0))


def importance_sample(
    scores: np.ndarray, weights: np.ndarray | None, n_samples: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sampled row indices and their inverse-probability weights, both of shape (n_samples,).

    `scores` and `weights` are float64, of shape (n_rows,). A row may be drawn several times. The order is that of
    `ImportanceSampler.interleaving`, so any consecutive part of the sample is a fair sample too.
    """
    sampler = ImportanceSampler.from_totals(sum_weights_and_scores(scores, weights), n_samples, seed)
    indices, sample_weights = sampler.sample(scores, weights)
    return indices.take(sampler.interleaving), sample_weights.take(sampler.interleaving)


def sum_weights_and_scores(scores: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """Return ``sum(w)`` and ``sum(w * s)``, the two totals that normalize the probabilities."""
    return _sum_weights_and_scores(scores, NO_WEIGHTS if weights is None else weights)


class ImportanceSampler(NamedTuple):
    """A stratified importance sample, which can be drawn one chunk of rows at a time.

    A row's expected number of draws is ``w * (per_weight + per_score * s)``. Laid end to end, these fill the interval
    from 0 to n_samples. Each stratum of length 1 holds one random point, and a row is drawn once for each point that
    falls on it. So rows that are sorted are covered evenly, and how they are cut into chunks does not matter.
    """

    per_weight: float
    per_score: float
    points: np.ndarray  # (n_samples,), rising

    @classmethod
    def from_totals(cls, totals: ArrayLike, n_samples: int, seed: int) -> "ImportanceSampler":
        """Return the sampler for rows whose `sum_weights_and_scores` is `totals`."""
        total_weight, total_score = np.asarray(totals).tolist()
        per_score = SCORE_SHARE * n_samples / total_score if total_score > 0 else 0.0
        per_weight = (n_samples - per_score * total_score) / total_weight
        points = np.random.default_rng(seed).random(n_samples) + np.arange(n_samples)
        return cls(per_weight, per_score, points)

    @property
    def interleaving(self) -> np.ndarray:
        """A permutation of the sample, in steps of the golden ratio, whose every slice covers the strata evenly."""
        return _golden_ratio_permutation(len(self.points))

    def split(self, chunk_totals: np.ndarray) -> list["ImportanceSampler"]:
        """Return a sampler for each chunk, given the chunks' `sum_weights_and_scores`, shape (n_chunks, 2)."""
        ends = np.cumsum(chunk_totals @ [self.per_weight, self.per_score])
        cuts = np.searchsorted(self.points, np.where(ends < ends[-1], ends, np.inf)[:-1])
        parts = zip(np.split(self.points, cuts), [0.0, *ends], strict=False)
        return [self._replace(points=points - start) for points, start in parts]

    def sample(self, scores: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted row indices and their inverse-probability weights, both of shape (len(points),).

        A row's own weight shows in how often it is drawn, so the returned one, at most 1, only undoes its score.
        """
        indices, sample_weights = np.empty(len(self.points), np.intp), np.empty(len(self.points))
        _find_sampled_rows(scores, NO_WEIGHTS if weights is None else weights, *self, indices, sample_weights)
        return indices, sample_weights


@lru_cache(maxsize=1)
def _golden_ratio_permutation(length: int) -> np.ndarray:
    step = max(1, round(length * 0.6180339887))
    while math.gcd(step, length) > 1:
        step += 1
    return np.arange(0, length * step, step) % length


@kernel
def _sum_weights_and_scores(scores: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    weight_sums = score_sums = zeros_like(load_some(scores, 0, 0))
    for start in range(0, len(scores), LANES):
        values = load_some(scores, start, len(scores) - start)
        if len(weights):
            factors = load_some(weights, start, len(scores) - start)
            weight_sums = weight_sums + factors
            values = where(factors == 0.0, 0.0, values * factors)  # a row without weight may have any score
        score_sums = score_sums + values
    return total(weight_sums) if len(weights) else float(len(scores)), total(score_sums)


@kernel
def _find_sampled_rows(
    scores: np.ndarray,
    weights: np.ndarray,
    per_weight: float,
    per_score: float,
    points: np.ndarray,
    indices: np.ndarray,
    sample_weights: np.ndarray,
) -> None:
    """Merge the sorted `points` with the rows' cumulative expected draws, writing `indices` and `sample_weights`."""
    n_drawn, cumulative, last_weighted = np.uintp(0), 0.0, np.uintp(0)
    for row in range(np.uintp(len(scores))):
        weight = weights[row] if len(weights) else 1.0
        if weight > 0:
            last_weighted = np.uintp(row)
            cumulative += weight * (per_weight + per_score * scores[row])
        # Rounding may leave the total a little short of the last point.
        while n_drawn < len(indices) and (points[n_drawn] < cumulative or row == len(scores) - 1):
            indices[n_drawn] = last_weighted
            sample_weights[n_drawn] = per_weight / (per_weight + per_score * scores[last_weighted])
            n_drawn += np.uintp(1)
