"""What training learns about the rows before its first pass: their range, a sample, and their principal components."""

import math
import zlib
from contextvars import ContextVar
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from somatlas._core.data import sampling, statistics
from somatlas._core.data.engines.protocol import Engine, ResidentEngine
from somatlas._core.data.metric_fitting import fit_metric
from somatlas._core.devices.cpu import Cpu, prescale_and_fill
from somatlas._core.devices.measured import MeasuredCpu
from somatlas._core.devices.protocol import Block, Device, DeviceArray, RowSpace
from somatlas._core.search.metrics import MIXING_METRICS, Metric, refuse_missing_values
from somatlas._core.search.pca_bound import find_leading_subspace
from somatlas._core.search.prescaling import CENTRE, GAIN, WEIGHT, InfiniteValueError, Prescaler, choose_scale
from somatlas._core.simd.vectors import padded
from somatlas.errors import Parameter

LARGEST_VALUE = 1e290  # sums of larger ones could overflow
FEW_ROWS = 512  # a table of so few is never sampled
FEW_FEATURES = 32  # rows of over twice as many are wide, and at least so many principal components stand for them
_MOST_COMPONENTS = 48
# Set while a map of the first release is repeated for its edits. It read columns by other rules, and had fewer
# components and one pass less on them.
repeats_first_release = ContextVar("repeats_first_release", default=False)


class Components(NamedTuple):
    """The top principal components, under the feature weights."""

    axes: np.ndarray  # (n_features, n_components), for centred and scaled rows
    spreads: np.ndarray  # the standard deviations along them
    loadings: np.ndarray  # (n_components, n_features): one standard deviation along each, in the rows' own units
    explained: float  # their share of the variance, if the rows are wide
    typical_share: float = 1.0  # the median squared distance from the mean, over the average: small with outliers


def count_components(n_features: int, metric: Metric) -> int:
    """Return how many principal components to find for wide rows. Only the Euclidean metric trains on them."""
    is_vast = n_features > 2**16  # the axes may outweigh the codebook
    if metric.kind != "euclidean" or is_vast or repeats_first_release.get():
        return FEW_FEATURES
    return min(n_features // 2, _MOST_COMPONENTS)


def find_principal_axes(
    scores: np.ndarray, basis: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Run PCA on centred, weighted points, given as their `scores`, (n_rows, k), on a `basis`, (n_features, k).

    Returns the axes, the standard deviations along them, the standardized scores (n_components, n_rows), and the
    total variance. Without a `basis`, the scores are the points themselves.
    """
    variances, rotation = np.linalg.eigh(scores.T @ scores)
    variances, rotation = variances[::-1][:_MOST_COMPONENTS], rotation[:, ::-1]
    kept = max(1, int((variances > 1e-24 + 1e-13 * variances[0]).sum()))
    spreads, rotation = np.sqrt(np.maximum(variances[:kept], 1e-300)), rotation[:, :kept]
    axes = rotation.copy() if basis is None else basis @ rotation.astype(basis.dtype)
    signs = np.sign(axes[np.abs(axes).argmax(0), np.arange(kept)])  # LAPACK's own are arbitrary
    axes *= signs
    return axes, spreads, (scores @ (rotation * signs / spreads)).T, variances.sum()


class Profile:
    """The statistics of an engine's rows. One pass finds their range and mean; the rest is computed on demand.

    Attributes
    ----------
    limits : ndarray of shape (2, n_features)
        Each feature's least and greatest value; infinite for one that is never observed.
    metric : Metric
        With what it takes from the rows.
    sample : ResidentEngine
        An importance sample (see `sampling`) of at most `sample_size` rows, or without one just enough for a start.
        Any slice of it is a fair sample too.
    """

    def __init__(self, engine: Engine, metric: Metric, sample_size: int | None, seed: int) -> None:
        self._engine, self._seed = engine, seed
        # Beside full passes a more exact start costs nothing. Planned ones are over in the time that it would take.
        self._component_rows = 2 * FEW_ROWS if sample_size else max(2 * FEW_ROWS, min(4096, 2**19 // engine.n_features))
        self._sample_size = min(sample_size or self._component_rows, engine.max_sample_size)
        self.n_rows = engine.n_rows
        self.wide = engine.n_features > 2 * FEW_FEATURES
        summarize = engine.device.summarize if engine.in_memory else partial(_summarize_block, engine.device)
        (pieces,) = engine.map_blocks(summarize)
        self._summary = statistics.merge_summaries(pieces)
        self.limits = self._summary[: statistics.SUM]
        self.observed = self._summary[statistics.WEIGHT] > 0
        too_large = np.maximum(-self.limits[0], self.limits[1]) > LARGEST_VALUE
        if too_large.any():
            raise InfiniteValueError(int(too_large.argmax()))
        if metric.kind in MIXING_METRICS:
            refuse_missing_values(self.has_missing, Parameter("metric", metric.kind))
        self.metric = metric
        if not metric.is_fitted:
            self.metric = fit_metric(metric, engine, self.mean, self.limits[1] - self.limits[0])

    @cached_property
    def has_missing(self) -> bool:
        """Whether any value is missing."""
        return bool(self._summary[statistics.MISSING].any())

    @cached_property
    def mean(self) -> np.ndarray:
        sums, weights = self._summary[statistics.SUM], self._summary[statistics.WEIGHT]
        return np.where(self.observed, (sums / np.where(self.observed, weights, 1)).clip(*self.limits), 0)

    @property
    def scale(self) -> float:
        """The factor on distances between the scores that `reduce` returns."""
        return self._scaler.scale

    @cached_property
    def _scaler(self) -> Prescaler:
        n_features, (low, high) = len(self.observed), self.limits
        gains, features = self.observed * self.metric.sqrt_weights(n_features), np.zeros((3, padded(n_features)))
        scale = choose_scale((np.where(self.observed, high - low, 0) * gains).max())
        features[[CENTRE, WEIGHT, GAIN], :n_features] = self.mean, np.ones(n_features), gains * scale
        return Prescaler(scale, features)

    @property
    def _gains(self) -> np.ndarray:
        return self._scaler.features[GAIN, : len(self.observed)]

    @cached_property
    def sample(self) -> ResidentEngine:
        """Each row's score in the importance sample is its squared distance from the mean."""
        engine = self._engine
        if engine.n_rows <= self._sample_size:
            return engine.load()
        return engine.sample(self._sample_size, self._seed, partial(engine.device.measure_sq_offsets, self._scaler))

    @property
    def update_rows(self) -> float:
        """How many rows can be searched in the time of one update, if that is enough to plan for."""
        return 0

    def take_sample(self, count: int) -> tuple[DeviceArray, np.ndarray]:
        """Return at most `count` rows that stand for all, on the host, and positive weights that add up to 1."""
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
        """Whether principal components can stand for the rows: not if missing values or outliers would shape them."""
        if isinstance(self._engine.device, MeasuredCpu):  # components have no errors
            return False
        missing_share = self._summary[statistics.MISSING, self.observed].mean() / self.n_rows
        if not self.wide or self.n_rows <= FEW_ROWS or self.metric.kind != "euclidean" or missing_share > 0.03:
            return False
        return self.components.typical_share > 0.1

    def fingerprint(self) -> np.ndarray:
        """Return numbers that change if any row or weight does, or their order, or what the metric has learned."""
        learned = self.metric.whitened_axes().ravel() if self.metric.kind == "learned" else np.empty(0)
        return np.concatenate([self._block_totals.ravel(), self.mean, self.limits.ravel(), learned])

    @cached_property
    def _block_totals(self) -> np.ndarray:
        """For each block, its weight, its weighted sum of squared distances from the mean, and their checksum."""
        return self._engine.map_blocks(partial(_total_sq_offsets, self._engine.device, self._scaler))[0]

    @cached_property
    def components(self) -> Components:
        return self._compute_components(*self.take_sample(self._component_rows))

    def _compute_components(self, rows: np.ndarray, weights: np.ndarray) -> Components:
        roots = np.sqrt(weights)[:, None]
        if self.metric.kind == "learned":  # the rows' own widest directions may be those that it ignores
            offsets = (rows - self.mean) * roots
            axes, spreads, standardized, _ = find_principal_axes(offsets @ self.metric.whitened_axes(), None)
            return Components(self.metric.whitened_axes() @ axes, spreads, standardized @ offsets, 1.0)
        points = prescale_and_fill(rows, self._scaler) * roots.astype(np.float32 if self.wide else np.float64)
        basis = find_leading_subspace(points, count_components(points.shape[1], self.metric)) if self.wide else None
        scores = points if basis is None else (points @ basis).astype(np.float64)
        counted = self._gains > 0
        axes, spreads, standardized, variance = find_principal_axes(scores, basis)
        squares = np.einsum("ij,ij->i", points, points) / weights
        order = np.argsort(squares)
        median = squares[order[np.searchsorted(weights[order].cumsum(), 0.5)]]
        typical_share = float(median / (squares @ weights)) if median else 1.0  # mostly repeats, and no outliers
        if basis is None and counted.all():
            return Components(axes.astype(np.float32), spreads, (axes * spreads).T / self._gains, 1.0, typical_share)

        # A feature's loading is its covariance with the standardized scores. That serves weightless features too.
        loadings = standardized.astype(points.dtype) @ points / np.where(counted, self._gains, 1)
        loadings[:, ~counted] = standardized @ (np.nan_to_num(rows[:, ~counted] - self.mean[~counted]) * roots)
        explained = variance / max(float(squares @ weights), 1e-300)
        return Components(axes.astype(np.float32), spreads, loadings, explained, typical_share)

    def reduce(self, rows: np.ndarray) -> np.ndarray:
        """Return the scores of `rows` on the principal components. A missing value counts as the mean."""
        return Cpu(self._engine.device.n_threads).project(self._scaler, self.components.axes, Block(rows, None))[0]

    @cached_property
    def reduced_sample(self) -> ResidentEngine:
        (scores,) = self.sample.map_blocks(partial(self._engine.device.project, self._scaler, self.components.axes))
        return self.sample.like(scores, self.sample.weights)

    def get_space(self, reduced: bool) -> RowSpace:
        if not reduced:
            return RowSpace(self.limits, self.metric, self.has_missing)
        bounds = 1.01 * np.where(self.observed, np.abs(self.limits - self.mean).max(0), 0) * self._gains
        bounds = np.minimum(bounds @ np.abs(self.components.axes), np.linalg.norm(bounds))
        return RowSpace(np.stack([-bounds, bounds]), Metric(), has_missing=False, reduced=True)

    def restore(self, scores: np.ndarray) -> np.ndarray:
        """Return the rows that have these `scores` on the first principal components."""
        spreads, loadings = self.components.spreads, self.components.loadings
        count = scores.shape[1]
        rows = (scores / spreads[:count]) @ loadings[:count]
        rows += self.mean
        return rows.astype(self._engine.dtype, copy=False)

    def restore_for_pass(self, scores: np.ndarray) -> DeviceArray:
        """Like `restore`, in the layout that the device's rule works on."""
        return self.restore(scores)

    def movement(self, before: np.ndarray, after: np.ndarray) -> float:
        """Return the units' root-mean-square movement, over the root of the rows' total variance."""
        steps = np.subtract(after, before, dtype=np.float64)
        steps *= self._gains
        return math.sqrt(np.einsum("ij,ij", steps, steps) / len(steps) / (self._total_variance or 1.0))

    @cached_property
    def _total_variance(self) -> float:
        weight, squares, _ = self._block_totals.sum(0)
        return float(squares / weight)


def _summarize_block(device: Device, block: Block) -> tuple[np.ndarray]:
    return (statistics.merge_summaries(device.summarize(block)[0])[None],)


def _total_sq_offsets(device: Device, scaler: Prescaler, block: Block) -> tuple[np.ndarray]:
    squares = np.array(device.to_host(device.measure_sq_offsets(scaler, block)[0]), np.float64)
    weights = None if block.weights is None else np.array(device.to_host(block.weights), np.float64)
    checksum = zlib.crc32(squares.data, 0 if weights is None else zlib.crc32(weights.data))
    return (np.array([[*sampling.sum_weights_and_scores(squares, weights), checksum]]),)
