"""What training learns about the rows before its first pass: their range, a sample, and their principal components."""

import math
import zlib
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.data import sampling, statistics
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.metric_fitting import completed
from somatlas._core.devices.cpu import Block, Cpu, Space, filled_sketch
from somatlas._core.search.metrics import WITHOUT_GAPS, Metric, refuse_gaps
from somatlas._core.search.pca_bound import leading_subspace
from somatlas._core.search.prescaling import CENTRE, GAIN, WEIGHT, InfiniteValueError, Prescaler, scale_to
from somatlas._core.simd.vectors import padded

LARGEST_VALUE = 1e290  # sums of larger ones could overflow
FEW_ROWS = 512  # so few are never sampled
FEW_FEATURES = 32  # principal components that stand for wide rows


class Components(NamedTuple):
    """The top principal components, under the feature weights."""

    axes: np.ndarray  # (features, count), for centred and scaled rows
    spreads: np.ndarray  # the standard deviations along them
    loadings: np.ndarray  # (count, features): the change in the rows' own units that goes with one standard deviation
    explained: float  # their share of the variance, if the rows are wide
    typical: float = 1.0  # the median squared distance from the mean, over the average: small if a few rows are wild


def principal_axes(scores: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The axes and spreads of points with these `scores` on `basis`, their standardized scores, and their variance."""
    variances, turn = np.linalg.eigh(scores.T @ scores)
    variances, turn = variances[::-1][:FEW_FEATURES], turn[:, ::-1]
    kept = max(1, int((variances > 1e-24 + 1e-13 * variances[0]).sum()))
    spreads, turn = np.sqrt(np.maximum(variances[:kept], 1e-300)), turn[:, :kept]
    axes = turn.copy() if basis is None else basis @ turn.astype(basis.dtype)
    signs = np.sign(axes[np.abs(axes).argmax(0), np.arange(kept)])  # LAPACK's own are arbitrary
    axes *= signs
    return axes, spreads, (scores @ (turn * signs / spreads)).T, variances.sum()


class Profile:
    """The rows of an engine in brief.

    Attributes
    ----------
    limits : ndarray of shape (2, n_features)
        Each feature's least and greatest value; infinite for one that is never observed.
    metric : Metric
        With what it takes from the rows.
    sample : MemoryEngine
        At most `sample_size` rows, or without one just enough for a start. Any run of them stands for the whole.
    """

    def __init__(self, engine: MemoryEngine, metric: Metric, sample_size: int | None, seed: int) -> None:
        self._engine, self._seed = engine, seed
        # Beside full passes a more exact start costs nothing. Planned ones are over in the time that it would take.
        self._component_rows = 2 * FEW_ROWS if sample_size else max(2 * FEW_ROWS, min(4096, 2**19 // engine.n_features))
        self._sample_size = min(sample_size or self._component_rows, engine.largest_sample)
        self.n_rows, self.wide = engine.n_rows, engine.n_features > 2 * FEW_FEATURES
        (pieces,) = engine.map_blocks(engine.device.survey if engine.in_memory else partial(_in_brief, engine.device))
        self._survey = statistics.merged(pieces)
        self.limits, self.observed = self._survey[: statistics.SUM], self._survey[statistics.WEIGHT] > 0
        too_large = np.maximum(-self.limits[0], self.limits[1]) > LARGEST_VALUE
        if too_large.any():
            raise InfiniteValueError(int(too_large.argmax()))
        if metric.kind in WITHOUT_GAPS:
            refuse_gaps(self.gaps, f"metric={metric.kind!r}")
        self.metric = metric
        if not metric.complete:
            self.metric = completed(metric, engine, self.mean, self.limits[1] - self.limits[0])

    @cached_property
    def gaps(self) -> bool:
        """Whether any value is missing."""
        return bool(self._survey[statistics.GAPS].any())

    @cached_property
    def mean(self) -> np.ndarray:
        sums, weights = self._survey[statistics.SUM], self._survey[statistics.WEIGHT]
        return np.where(self.observed, (sums / np.where(self.observed, weights, 1)).clip(*self.limits), 0)

    @property
    def scale(self) -> float:
        """The factor on distances between the scores that `reduce` returns."""
        return self._frame.scale

    @cached_property
    def _frame(self) -> Prescaler:
        n_features, (low, high) = len(self.observed), self.limits
        gains, features = self.observed * self.metric.roots(n_features), np.zeros((3, padded(n_features)))
        scale = scale_to((np.where(self.observed, high - low, 0) * gains).max())
        features[[CENTRE, WEIGHT, GAIN], :n_features] = self.mean, np.ones(n_features), gains * scale
        return Prescaler(scale, features)

    @property
    def _gains(self) -> np.ndarray:
        return self._frame.features[GAIN, : len(self.observed)]

    @cached_property
    def sample(self) -> MemoryEngine:
        engine = self._engine
        if engine.n_rows <= self._sample_size:
            return engine.whole()
        return engine.sample(self._sample_size, self._seed, partial(engine.device.squared_offsets, self._frame))

    @property
    def update_rows(self) -> float:
        """How many rows can be searched in the time of one update, if that is enough to plan for."""
        return 0

    def some_rows(self, count: int) -> tuple[Any, np.ndarray]:
        """At most `count` rows that stand for the whole, and their weights, which are positive and add up to 1."""
        drawn, to_host = self.n_rows > self._sample_size, self._engine.device.to_host
        block = self.sample.block(0, count if drawn else self.n_rows)
        rows = to_host(block.rows)
        weights = np.ones(rows.shape[0]) if block.weights is None else to_host(block.weights).astype(np.float64)
        if len(weights) > count or not weights.all():  # these rows are in the user's order
            (kept,) = np.nonzero(weights)
            kept = kept[np.linspace(0, len(kept) - 1, min(count, len(kept))).round().astype(int)]
            rows, weights = rows[kept], weights[kept]
        return rows, weights / weights.sum()

    @cached_property
    def reducible(self) -> bool:
        """Whether principal components can stand for the rows: not if gaps, or a few wild rows, would shape them."""
        gap_share = self._survey[statistics.GAPS].mean() / self.n_rows
        if not self.wide or self.n_rows <= FEW_ROWS or self.metric.kind != "euclidean" or gap_share > 0.03:
            return False
        return self.components.typical > 0.1

    def fingerprint(self) -> np.ndarray:
        """Numbers that change if any row or weight does, or their order, or what the metric has learned."""
        learned = self.metric.whitened_axes().ravel() if self.metric.kind == "learned" else np.empty(0)
        return np.concatenate([self._squares.ravel(), self.mean, self.limits.ravel(), learned])

    @cached_property
    def _squares(self) -> np.ndarray:
        """For each block, its weight, its weighted sum of squared distances from the mean, and their checksum."""
        return self._engine.map_blocks(partial(_squares_of, self._engine.device, self._frame))[0]

    @cached_property
    def components(self) -> Components:
        return self._components_of(*self.some_rows(self._component_rows))

    def _components_of(self, rows: np.ndarray, weights: np.ndarray) -> Components:
        roots = np.sqrt(weights)[:, None]
        if self.metric.kind == "learned":  # the rows' own widest directions may be those that it ignores
            offsets = (rows - self.mean) * roots
            axes, spreads, standard, _ = principal_axes(offsets @ self.metric.whitened_axes(), None)
            return Components(self.metric.whitened_axes() @ axes, spreads, standard @ offsets, 1.0)
        points = filled_sketch(rows, self._frame) * roots.astype(np.float32 if self.wide else np.float64)
        basis = leading_subspace(points, FEW_FEATURES) if self.wide else None
        scores, counted = points if basis is None else (points @ basis).astype(np.float64), self._gains > 0
        axes, spreads, standard, variance = principal_axes(scores, basis)
        squares = np.einsum("ij,ij->i", points, points) / weights
        order = np.argsort(squares)
        median = squares[order[np.searchsorted(weights[order].cumsum(), 0.5)]]
        typical = float(median / (squares @ weights)) if median else 1.0  # mostly repeats, which is not wild
        if basis is None and counted.all():
            return Components(axes.astype(np.float32), spreads, (axes * spreads).T / self._gains, 1.0, typical)

        # A feature's loading is its covariance with the standardized scores. That serves weightless features too.
        loadings = standard.astype(points.dtype) @ points / np.where(counted, self._gains, 1)
        loadings[:, ~counted] = standard @ (np.nan_to_num(rows[:, ~counted] - self.mean[~counted]) * roots)
        explained = variance / max(float(squares @ weights), 1e-300)
        return Components(axes.astype(np.float32), spreads, loadings, explained, typical)

    def reduce(self, rows: np.ndarray) -> np.ndarray:
        """The scores of `rows` on the principal components. Gaps count as the mean."""
        return Cpu(self._engine.device.n_threads).project(self._frame, self.components.axes, Block(rows, None))[0]

    @cached_property
    def reduced_sample(self) -> MemoryEngine:
        (scores,) = self.sample.map_blocks(partial(self._engine.device.project, self._frame, self.components.axes))
        return self.sample.like(scores, self.sample.weights)

    def space(self, reduced: bool) -> Space:
        if not reduced:
            return Space(self.limits, self.metric, self.gaps)
        reach = 1.01 * np.where(self.observed, np.abs(self.limits - self.mean).max(0), 0) * self._gains
        reach = np.minimum(reach @ np.abs(self.components.axes), np.linalg.norm(reach))
        return Space(np.stack([-reach, reach]), Metric(), gaps=False, reduced=True)

    def restore(self, scores: np.ndarray) -> np.ndarray:
        """The rows that have these `scores` on the first principal components."""
        spreads, loadings = self.components.spreads, self.components.loadings
        count = scores.shape[1]
        rows = (scores / spreads[:count]) @ loadings[:count]
        rows += self.mean
        return rows.astype(self._engine.dtype, copy=False)

    def restore_for_pass(self, scores: np.ndarray) -> Any:
        """Like `restore`, in the layout that the device's rule works on."""
        return self.restore(scores)

    def movement(self, before: np.ndarray, after: np.ndarray) -> float:
        """The units' root-mean-square movement, over the root of the rows' total variance."""
        steps = np.subtract(after, before, dtype=np.float64)
        steps *= self._gains
        return math.sqrt(np.einsum("ij,ij", steps, steps) / len(steps) / (self._total_variance or 1.0))

    @cached_property
    def _total_variance(self) -> float:
        weight, squares, _ = self._squares.sum(0)
        return float(squares / weight)


def _in_brief(device: Cpu, block: Block) -> tuple[np.ndarray]:
    return (statistics.merged(device.survey(block)[0])[None],)


def _squares_of(device: Cpu, frame: Prescaler, block: Block) -> tuple[np.ndarray]:
    squares = np.array(device.to_host(device.squared_offsets(frame, block)[0]), np.float64)
    weights = None if block.weights is None else np.array(device.to_host(block.weights), np.float64)
    checksum = zlib.crc32(squares.data, 0 if weights is None else zlib.crc32(weights.data))
    return (np.array([[*sampling.sum_weights_and_scores(squares, weights), checksum]]),)
