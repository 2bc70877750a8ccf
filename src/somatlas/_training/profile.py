"""What training learns about the rows before its first pass: their range, a sample, and their principal components."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somatlas._engines.memory import Block, MemoryEngine
from somatlas._kernels.search import read_only
from somatlas._kernels.sketch import CENTRE, GAIN, WEIGHT, Frame, InfiniteValueError, sketch
from somatlas._kernels.subspace import leading_subspace
from somatlas._kernels.survey import piece_rows, squared_offsets, survey
from somatlas._kernels.threads import run_spans
from somatlas._kernels.vectors import padded

LARGEST_VALUE = 1e290  # sums of larger ones could overflow
FEW_ROWS = 512  # so few are never sampled
FEW_FEATURES = 32  # principal components that stand for wide rows


class Components(NamedTuple):
    """The top principal components, under the feature weights."""

    axes: np.ndarray  # (features, count), for centred and scaled rows
    spreads: np.ndarray  # the standard deviations along them
    loadings: np.ndarray  # (count, features): the change in the rows' own units that goes with one standard deviation
    explained: float  # their share of the variance


class Profile:
    """The rows of an engine in brief.

    Attributes
    ----------
    limits : ndarray of shape (2, n_features)
        Each feature's least and greatest value; infinite for one that is never observed.
    gaps : bool
        Whether any value is missing.
    scale : float
        The factor on distances between the scores that `reduce` returns.
    sample : MemoryEngine
        At most `sample_size` rows. Any run of them stands for the whole.
    """

    def __init__(
        self, engine: MemoryEngine, feature_weights: np.ndarray | None, sample_size: int, seed: int, n_threads: int
    ) -> None:
        self._engine, self._sample_size, self._seed, self._n_threads = engine, sample_size, seed, n_threads
        self.n_rows, self.wide = engine.n_rows, engine.n_features > 2 * FEW_FEATURES
        (pieces,) = engine.map_blocks(lambda block: (survey(block.rows, block.weights, n_threads),))
        low, high, (sums, weights, gaps) = pieces[:, 0].min(0), pieces[:, 1].max(0), pieces[:, 2:].sum(0)
        self.observed = weights > 0
        too_large = self.observed & ((low < -LARGEST_VALUE) | (high > LARGEST_VALUE))
        if too_large.any():
            raise InfiniteValueError(int(too_large.argmax()))
        self.limits, self.gaps = np.stack([low, high]), bool(gaps.any())
        self.mean = np.where(self.observed, (sums / np.where(self.observed, weights, 1)).clip(low, high), 0)

        features = np.zeros((3, padded(engine.n_features)))
        self._gains = features[GAIN, : engine.n_features]
        features[CENTRE, : engine.n_features], features[WEIGHT, : engine.n_features] = self.mean, 1
        self._gains[:] = self.observed if feature_weights is None else self.observed * np.sqrt(feature_weights)
        extent = (np.where(self.observed, high - low, 0) * self._gains).max()
        self.scale = math.ldexp(1.0, min(-math.frexp(extent)[1], 900))
        self._gains *= self.scale
        self._frame = Frame(self.scale, features)

    @cached_property
    def sample(self) -> MemoryEngine:
        engine = self._engine
        if engine.n_rows <= FEW_ROWS:
            return engine

        def score(block: Block) -> tuple[np.ndarray]:
            return (squared_offsets(block.rows, self.mean, self._gains, self._n_threads),)

        return engine.sample(self._sample_size, self._seed, score)

    def some_rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """At most `count` rows of the sample, and their weights, which are positive and add up to 1."""
        rows, weights = self.sample.block(0, count)
        if weights is None:
            weights = np.ones(len(rows))
        elif not weights.all():
            rows, weights = rows[weights > 0], weights[weights > 0]
        return rows, weights / weights.sum()

    @cached_property
    def components(self) -> Components:
        n_features = self._engine.n_features
        count = max(2 * FEW_ROWS, min(self._engine.n_rows // 64, 2**18 // n_features))
        rows, weights = self.some_rows(count)
        roots = np.sqrt(weights)[:, None]
        points = self._standardize(rows)
        if self.wide:
            points *= roots.astype(np.float32)
            basis = leading_subspace(points, FEW_FEATURES)
            scores = (points @ basis).astype(np.float64)
        else:
            basis, scores = np.eye(n_features), points * roots
            points = scores
        variances, turn = np.linalg.eigh(scores.T @ scores)
        variances, turn = variances[::-1][:FEW_FEATURES], turn[:, ::-1][:, :FEW_FEATURES]
        kept = max(1, int((variances > 1e-24 + 1e-13 * variances[0]).sum()))
        spreads, turn = np.sqrt(np.maximum(variances[:kept], 1e-300)), turn[:, :kept]
        axes = basis @ turn
        signs = np.sign(axes[np.abs(axes).argmax(0), np.arange(kept)])  # LAPACK's own are arbitrary

        # A feature's loading is its covariance with the standardized scores. That serves weightless features too.
        standard = (scores @ (turn * signs / spreads)).T
        counted = self._gains > 0
        loadings = standard.astype(points.dtype) @ points / np.where(counted, self._gains, 1)
        if not counted.all():
            loadings[:, ~counted] = standard @ (np.nan_to_num(rows[:, ~counted] - self.mean[~counted]) * roots)
        explained = variances.sum() / max(float(np.einsum("ij,ij", points, points)), 1e-300)
        return Components((axes * signs).astype(np.float32), spreads, loadings, explained)

    def reduce(self, rows: np.ndarray) -> np.ndarray:
        """The scores of `rows` on the principal components. Gaps count as the mean."""
        axes, length = self.components.axes, piece_rows(rows.shape[1])
        scores = np.empty((len(rows), axes.shape[1]), self._engine.dtype)

        def task(start: int, stop: int) -> None:
            for first in range(start * length, stop * length, length):
                piece = slice(first, first + length)
                scores[piece] = self._standardize(rows[piece]) @ axes

        run_spans(task, -(-len(rows) // length), self._n_threads, cost=length * axes.size)
        return scores

    def restore(self, scores: np.ndarray) -> np.ndarray:
        """The rows that have these `scores` on the first principal components."""
        _, spreads, loadings, _ = self.components
        count = scores.shape[1]
        rows = (scores / spreads[:count]) @ loadings[:count]
        rows += self.mean
        return rows.astype(self._engine.dtype, copy=False)

    def _standardize(self, rows: np.ndarray) -> np.ndarray:
        points = sketch(read_only(rows, self._engine.dtype), self._frame).points[:, : rows.shape[1]]
        if self.gaps:
            points[np.isnan(points)] = 0
        return points
