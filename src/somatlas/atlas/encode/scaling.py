"""Robust standardization, so that no outlier or long tail flattens the map.

Many columns are worked on as a block of shape (n_columns, n_rows), with NaN for a missing value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

TRANSFORMS = ("none", "log", "arcsinh")
# Outliers lie this many interquartile ranges beyond a quartile (Tukey's "far out"), as 2 in a million normal values do.
_OUTLIER_RANGES = 3.0
# With more outliers than this, the column has a long tail.
_TAIL_SHARE, _TAIL_COUNT = 0.02, 5
# Unless they are groups: in standard deviations, no value is this far out, and the middle half is at least this wide.
_FARTHEST_GROUP, _NARROWEST_MIDDLE = 3.0, 0.25


@dataclass(frozen=True)
class Scaling:
    """Three steps, each of which can be undone. Model files store these fields, so their meaning is fixed.

    1. ``t = transform((x - origin) / cofactor)``.
    2. Soft clipping. With a `reach` (the interquartile range) above 0, a value that lies ``d`` beyond `low` or `high`
       moves to ``reach * log1p(log1p(d / reach))`` beyond it. Order is kept, and a million lands within 3 ranges.
    3. ``(t - center) / scale``.

    In the scaling of a block, a field may be an array of shape (n_columns, 1).
    """

    transform: Any = "none"
    origin: Any = 0.0
    cofactor: Any = 1.0
    low: Any = 0.0
    high: Any = 0.0
    reach: Any = 0.0
    center: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def of_block(cls, scalings: Sequence["Scaling"]) -> "Scaling":
        transforms, *numbers = zip(*(vars(scaling).values() for scaling in scalings), strict=True)
        return cls(np.array(transforms)[:, None], *np.array(numbers, float)[..., None])

    def of_rows(self, rows: slice | np.ndarray) -> "Scaling":
        """Return the scaling of a part of the block."""
        return Scaling(*(part[rows] if np.ndim(part) else part for part in vars(self).values()))

    def split(self, count: int) -> list["Scaling"]:
        """Return the scaling of each of the block's `count` columns."""
        return [*map(Scaling, *(np.broadcast_to(part, (count, 1))[:, 0].tolist() for part in vars(self).values()))]

    def is_valid(self) -> bool:
        transform, *numbers = vars(self).values()
        finite = transform in TRANSFORMS and all(map(math.isfinite, numbers))
        return finite and min(self.cofactor, self.scale) > 0 and self.reach >= 0

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Return the features of `values`, in their shape."""
        t = self._soft_clip(self._transform(values), np.log1p)
        t -= self.center
        t /= self.scale
        return t

    def backward(self, features: np.ndarray) -> np.ndarray:
        """Undo `forward`."""
        with np.errstate(over="ignore"):
            t = self._soft_clip(features.astype(np.float64) * self.scale + self.center, np.expm1)
            t = self._apply_curves(t, log=np.exp, arcsinh=np.sinh)
        return t * self.cofactor + self.origin

    def rounding_error(self) -> float:
        """Return how far from zero the rounding of a feature may leave a value that was zero."""
        return 0.0 if self.transform == "log" else 1e-6 * (abs(self.origin) + abs(self.center) * self.cofactor)

    def mark_outliers(self, values: np.ndarray) -> np.ndarray:
        """Mark the outliers, which are soft-clipped."""
        return self._is_outside(self._transform(values))

    def _transform(self, values: np.ndarray) -> np.ndarray:
        t = np.subtract(values, self.origin, dtype=np.float64)
        t /= self.cofactor
        return self._apply_curves(t, log=np.log, arcsinh=np.arcsinh)

    def _apply_curves(self, t: np.ndarray, **curves: np.ufunc) -> np.ndarray:
        for name, curve in curves.items():
            chosen = self.transform == name
            if np.count_nonzero(chosen):
                curve(t, out=t, where=chosen)
        return t

    def _soft_clip(self, t: np.ndarray, curve: np.ufunc) -> np.ndarray:
        """Apply `curve` twice to how far each value lies beyond `low` or `high`, in place."""
        if not len(far := np.flatnonzero(self._is_outside(t))):
            return t
        low, high, reach = (
            np.take(part, far // t.shape[-1], mode="clip") for part in (self.low, self.high, self.reach)
        )
        values = t.flat[far]
        limit = np.clip(values, low, high)
        excess = values - limit
        t.flat[far] = limit + np.copysign(reach * curve(curve(np.abs(excess) / reach)), excess)
        return t

    def _is_outside(self, t: np.ndarray) -> np.ndarray:
        clips = self.reach > 0
        return (t < np.where(clips, self.low, -np.inf)) | (t > np.where(clips, self.high, np.inf))


def fit_scalings(
    values: np.ndarray, weights: np.ndarray | None, chosen: Scaling | None = None, spares_groups: bool = True
) -> list[Scaling]:
    """Standardize each column of a block, after the user's `chosen` transform or one that shortens a long tail.

    A column that has neither such a tail nor outliers gets the plain z-score, and so does one whose
    chosen transform is "none". With `spares_groups`, so does one whose many outliers do not flatten the rest. One
    whose numbers overflow gets a scaling that is not valid.
    """
    with np.errstate(all="ignore"):
        ranked = _SortedBlock.of(values, weights)
        if chosen is not None:
            return _standardize(chosen if chosen.transform == "none" else _with_limits(chosen, ranked), ranked)
        limited = _with_limits(Scaling(), ranked)
        far = limited.mark_outliers(ranked.values)
        tailed = (np.count_nonzero(far, axis=1) >= _TAIL_COUNT) & (ranked.mean(far)[:, 0] > _TAIL_SHARE)
        if spares_groups and tailed.any():
            is_grouped = tailed & _is_compact(ranked)
            limited, tailed = replace(limited, reach=limited.reach * ~is_grouped[:, None]), tailed & ~is_grouped
        if not tailed.any():
            return _standardize(limited, ranked)
        tails = ranked.of_rows(tailed)
        curved = iter(_standardize(_with_limits(_choose_tail_transform(tails, limited.reach[tailed]), tails), tails))
        plain = iter(_standardize(limited.of_rows(~tailed), ranked.of_rows(~tailed)))
    return [next(curved if has_tail else plain) for has_tail in tailed]


def moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column of a block, in the shape (n_columns, 1)."""
    missing = np.isnan(values)
    weights = np.where(missing, 0.0, 1.0 if weights is None else weights)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    values = np.where(missing, 0.0, values)
    size = np.abs(values).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    values /= size  # squares of 1e200 overflow, and those of 1e-200 vanish
    mean = (values * weights).sum(axis=1, keepdims=True)
    values -= mean
    return mean * size, np.sqrt(np.einsum("ij,ij,ij->i", values, values, weights))[:, None] * size


class _SortedBlock(NamedTuple):
    """A block whose columns are sorted, with the missing values last. A value without weight counts as missing."""

    values: np.ndarray
    weights: np.ndarray | None  # in the same shape, with 0 for a missing value
    totals: np.ndarray  # each column's weight

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None) -> "_SortedBlock":
        if weights is None:
            return cls(np.sort(values), None, np.count_nonzero(~np.isnan(values), axis=1, keepdims=True))
        values = np.where(weights > 0, values, np.nan)
        order = np.argsort(values)
        weights = np.take_along_axis(np.where(np.isnan(values), 0, weights), order, 1)
        values = np.take_along_axis(values, order, 1)
        return cls(values, weights, weights.cumsum(axis=1)[:, -1:])

    def of_rows(self, rows: np.ndarray) -> "_SortedBlock":
        return _SortedBlock(self.values[rows], None if self.weights is None else self.weights[rows], self.totals[rows])

    def mean(self, amounts: np.ndarray) -> np.ndarray:
        return (amounts if self.weights is None else amounts * self.weights).sum(axis=1, keepdims=True) / self.totals

    def quantiles(self, *shares: float) -> np.ndarray:
        """Return the first values that reach these shares of the weight, in the shape (n_columns, n_shares)."""
        if self.weights is None:
            indices = np.ceil(self.totals * np.array(shares) - 1).astype(np.intp)
        else:
            reached = self.weights.cumsum(axis=1) / self.totals
            indices = np.stack([np.count_nonzero(reached < share, axis=1) for share in shares], axis=1)
        return np.take_along_axis(self.values, indices, 1)


def _standardize(scaling: Scaling, ranked: _SortedBlock) -> list[Scaling]:
    center, deviation = moments(scaling.forward(ranked.values), ranked.weights)
    return replace(scaling, center=center, scale=np.where(deviation == 0, 1.0, deviation)).split(len(center))


def _with_limits(scaling: Scaling, ranked: _SortedBlock) -> Scaling:
    """Set the limits of soft clipping from the quartiles of the transformed values."""
    lower, upper = np.hsplit(scaling.forward(ranked.quantiles(0.25, 0.75)), 2)
    spread = upper - lower
    if (flat := spread[:, 0] == 0).any():
        # Most values are one and the same, often zero. The others then say what a usual step is.
        block = ranked.of_rows(flat)
        steps = np.abs(scaling.of_rows(flat).forward(block.values) - lower[flat])
        median = _SortedBlock.of(np.where(steps > 0, steps, np.nan), block.weights).quantiles(0.5)
        spread[flat] = np.where(np.isnan(median), 0, median)
    return replace(scaling, low=lower - _OUTLIER_RANGES * spread, high=upper + _OUTLIER_RANGES * spread, reach=spread)


def _is_compact(ranked: _SortedBlock) -> np.ndarray:
    """Mark the columns in which a plain z-score leaves no value far out, and does not flatten the middle half."""
    mean, deviation = moments(ranked.values, ranked.weights)
    farthest = np.fmax.reduce(np.abs(ranked.values - mean), axis=1, keepdims=True)
    middle = np.diff(ranked.quantiles(0.25, 0.75))
    return ((farthest <= _FARTHEST_GROUP * deviation) & (middle >= _NARROWEST_MIDDLE * deviation))[:, 0]


def _choose_tail_transform(ranked: _SortedBlock, spread: np.ndarray) -> Scaling:
    """Choose the more symmetric of two arcsinh curves: one about the median, and one like a log from the low end."""
    bottom, lower, median, top = np.hsplit(ranked.quantiles(0.02, 0.25, 0.5, 0.98), 4)

    def measure_skew(origin: np.ndarray, cofactor: np.ndarray) -> np.ndarray:
        low, middle, high = np.hsplit(Scaling("arcsinh", origin, cofactor).forward(np.c_[bottom, median, top]), 3)
        return np.abs(low + high - 2 * middle) / np.where(high > low, high - low, 1.0)

    like_log = (lower > bottom) & (measure_skew(bottom, lower - bottom) < measure_skew(median, spread))
    return Scaling("arcsinh", np.where(like_log, bottom, median), np.where(like_log, lower - bottom, spread))
