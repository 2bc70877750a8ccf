"""What training learns about the rows before its first pass: their range, a sample, and their principal components."""

import math
from functools import cached_property

import numpy as np

from somatlas._engines.memory import Block, MemoryEngine, Sample
from somatlas._kernels.search import read_only
from somatlas._kernels.sketch import CENTRE, GAIN, WEIGHT, Frame, InfiniteValueError, sketch
from somatlas._kernels.subspace import leading_subspace
from somatlas._kernels.survey import squared_offsets, survey
from somatlas._kernels.threads import run_spans
from somatlas._kernels.vectors import padded

LARGEST_VALUE = 1e290  # sums of larger ones could overflow
FEW_ROWS = 512  # so few are never sampled
FEW_FEATURES = 32  # principal components that stand for wide rows
_PIECE_ROWS = 512  # products are cut by size alone, so that their rounding does not depend on the thread count


class Profile:
    """The rows of an engine in brief.

    Attributes
    ----------
    limits : ndarray of shape (2, n_features)
        Each feature's least and greatest value; infinite for one that is never observed.
    gaps : bool
        Whether any value is missing.
    sample : Sample
        At most `sample_size` rows. Any run of them stands for the whole.
    """

    def __init__(
        self, engine: MemoryEngine, feature_weights: np.ndarray | None, sample_size: int, seed: int, n_threads: int
    ) -> None:
        self._engine, self._sample_size, self._seed, self._n_threads = engine, sample_size, seed, n_threads
        (pieces,) = engine.map_blocks(lambda block: (survey(block.rows, block.weights, n_threads),))
        low, high, (sums, weights, gaps) = pieces[:, 0].min(0), pieces[:, 1].max(0), pieces[:, 2:].sum(0)
        self.observed = weights > 0
        too_large = self.observed & ((low < -LARGEST_VALUE) | (high > LARGEST_VALUE))
        if too_large.any():
            raise InfiniteValueError(int(too_large.argmax()))
        self.limits, self.gaps = np.stack([low, high]), bool(gaps.any())
        self.mean = sums / np.where(self.observed, weights, 1)

        features = np.zeros((3, padded(engine.n_features)))
        self._gains = features[GAIN, : engine.n_features]
        features[CENTRE, : engine.n_features], features[WEIGHT, : engine.n_features] = self.mean, 1
        self._gains[:] = self.observed if feature_weights is None else self.observed * np.sqrt(feature_weights)
        extent = (np.where(self.observed, high - low, 0) * self._gains).max()
        scale = math.ldexp(1.0, min(-math.frexp(extent)[1], 900))
        self._gains *= scale
        self._frame = Frame(scale, features)

    @cached_property
    def sample(self) -> Sample:
        engine = self._engine
        if engine.n_rows <= FEW_ROWS:
            weights = np.ones(engine.n_rows) if engine.weights is None else engine.weights
            return Sample(read_only(engine.rows[weights > 0], engine.dtype), weights[weights > 0])

        def score(block: Block) -> tuple[np.ndarray]:
            return (squared_offsets(block.rows, self.mean, self._gains, self._n_threads),)

        return engine.sample(self._sample_size, self._seed, score)

    @cached_property
    def components(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sample's top principal components, under the feature weights.

        Returns their (features, count) axes for `reduce`, their standard deviations along those, and the
        (count, features) change in the rows' own units that goes with one standard deviation.
        """
        n_features = self._engine.n_features
        count = max(2 * FEW_ROWS, 2**19 // max(n_features, 16) * self._sample_size // self._engine.n_rows // 4)
        rows, weights = self.sample.rows[:count], self.sample.weights[:count]
        roots = np.sqrt(weights / weights.sum())[:, None]
        points = self._standardize(rows)
        if n_features > 2 * FEW_FEATURES:
            points *= roots.astype(np.float32)
            basis = leading_subspace(points, FEW_FEATURES, n_iterations=2)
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
        return (axes * signs).astype(np.float32), spreads, loadings

    def reduce(self, rows: np.ndarray) -> np.ndarray:
        """The scores of `rows` on the principal components. Gaps count as the mean."""
        axes = self.components[0]
        scores = np.empty((len(rows), axes.shape[1]), self._engine.dtype)

        def task(start: int, stop: int) -> None:
            for first in range(start * _PIECE_ROWS, stop * _PIECE_ROWS, _PIECE_ROWS):
                piece = slice(first, first + _PIECE_ROWS)
                scores[piece] = self._standardize(rows[piece]) @ axes

        run_spans(task, -(-len(rows) // _PIECE_ROWS), self._n_threads, cost=_PIECE_ROWS * axes.size)
        return scores

    def restore(self, scores: np.ndarray) -> np.ndarray:
        """The rows that have these `scores` on the first principal components."""
        _, spreads, loadings = self.components
        count = scores.shape[1]
        rows = (scores / spreads[:count]) @ loadings[:count]
        rows += self.mean
        return rows.astype(self._engine.dtype, copy=False)

    def _standardize(self, rows: np.ndarray) -> np.ndarray:
        points = sketch(read_only(rows, self._engine.dtype), self._frame).points[:, : rows.shape[1]]
        if self.gaps:
            points[np.isnan(points)] = 0
        return points
