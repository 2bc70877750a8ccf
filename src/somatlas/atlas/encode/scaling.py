"""A column of numbers to one feature and back, so that no wild value or long tail flattens the map.

Many columns are worked on as a block, which has a row for each, and NaN for a gap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

TRANSFORMS = ("none", "log", "arcsinh")
# Tukey's far-out fences, in interquartile ranges. Two values in a million of a normal distribution lie beyond them.
_FENCE = 3.0
# With more values than this beyond the fences, they are the column's shape and not its accidents.
_TAIL_SHARE, _TAIL_COUNT = 0.02, 5


@dataclass(frozen=True)
class Scaling:
    """Three steps, each of which can be undone. Model files store these fields, so their meaning is fixed.

    1. ``t = transform((x - origin) / cofactor)``.
    2. With a `reach` above 0, a value that lies ``d`` beyond `low` or `high` is pulled in to lie
       ``reach * log1p(log1p(d / reach))`` beyond it. Order is kept, and a million lands within 3 reaches.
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
        transforms, *numbers = zip(*(vars(own).values() for own in scalings), strict=True)
        return cls(np.array(transforms)[:, None], *np.array(numbers, float)[..., None])

    def of_rows(self, rows: Any) -> "Scaling":
        """Return the scaling of a part of the block."""
        return Scaling(*(own[rows] if np.ndim(own) else own for own in vars(self).values()))

    def apart(self, count: int) -> list["Scaling"]:
        """Return the scaling of each of the block's `count` columns."""
        return [*map(Scaling, *(np.broadcast_to(own, (count, 1))[:, 0].tolist() for own in vars(self).values()))]

    def is_valid(self) -> bool:
        transform, *numbers = vars(self).values()
        finite = transform in TRANSFORMS and all(map(math.isfinite, numbers))
        return finite and min(self.cofactor, self.scale) > 0 and self.reach >= 0

    def forward(self, values: np.ndarray) -> np.ndarray:
        t = self._bent(self._transformed(values), np.log1p)
        t -= self.center
        t /= self.scale
        return t

    def backward(self, features: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            t = self._bent(features.astype(np.float64) * self.scale + self.center, np.expm1)
            t = self._curved(t, log=np.exp, arcsinh=np.sinh)
        return t * self.cofactor + self.origin

    def residue(self) -> float:
        """Return how far from zero the rounding of a feature may leave a value that was zero."""
        return 0.0 if self.transform == "log" else 1e-6 * (abs(self.origin) + abs(self.center) * self.cofactor)

    def wild(self, values: np.ndarray) -> np.ndarray:
        """Mark the values that are pulled in."""
        return self._beyond(self._transformed(values))

    def _transformed(self, values: np.ndarray) -> np.ndarray:
        t = np.subtract(values, self.origin, dtype=np.float64)
        t /= self.cofactor
        return self._curved(t, log=np.log, arcsinh=np.arcsinh)

    def _curved(self, t: np.ndarray, **curves: np.ufunc) -> np.ndarray:
        for name, curve in curves.items():
            if np.count_nonzero(own := self.transform == name):
                curve(t, out=t, where=own)
        return t

    def _bent(self, t: np.ndarray, curve: np.ufunc) -> np.ndarray:
        """Apply `curve` twice to how far each value lies beyond the fences, in place."""
        if not len(far := np.flatnonzero(self._beyond(t))):
            return t
        low, high, reach = (np.take(own, far // t.shape[-1], mode="clip") for own in (self.low, self.high, self.reach))
        fence = np.clip(values := t.flat[far], low, high)
        excess = values - fence
        t.flat[far] = fence + np.copysign(reach * curve(curve(np.abs(excess) / reach)), excess)
        return t

    def _beyond(self, t: np.ndarray) -> np.ndarray:
        fenced = self.reach > 0
        return (t < np.where(fenced, self.low, -np.inf)) | (t > np.where(fenced, self.high, np.inf))


def fit_scalings(values: np.ndarray, weights: np.ndarray | None, chosen: Scaling | None = None) -> list[Scaling]:
    """Standardize each column of a block, after the user's `chosen` transform or one that tames a long tail.

    A column that has neither such a tail nor values beyond the fences gets the plain z-score, and so does one whose
    chosen transform is "none". One whose numbers overflow gets a scaling that is not valid.
    """
    with np.errstate(all="ignore"):
        ranked = _Ranked.of(values, weights)
        if chosen is not None:
            return _standardized(chosen if chosen.transform == "none" else _fenced(chosen, ranked), ranked)
        fenced = _fenced(Scaling(), ranked)
        far = fenced.wild(ranked.values)
        tailed = (np.count_nonzero(far, axis=1) >= _TAIL_COUNT) & (ranked.mean(far)[:, 0] > _TAIL_SHARE)
        if not tailed.any():
            return _standardized(fenced, ranked)
        tails = ranked.of_rows(tailed)
        curved = iter(_standardized(_fenced(_tail_transform(tails, fenced.reach[tailed]), tails), tails))
        plain = iter(_standardized(fenced.of_rows(~tailed), ranked.of_rows(~tailed)))
    return [next(curved if own else plain) for own in tailed]


def moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column of a block, in the shape (n_columns, 1)."""
    gaps = np.isnan(values)
    weights = np.where(gaps, 0.0, 1.0 if weights is None else weights)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    values = np.where(gaps, 0.0, values)
    size = np.abs(values).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    values /= size  # squares of 1e200 overflow, and those of 1e-200 vanish
    mean = (values * weights).sum(axis=1, keepdims=True)
    values -= mean
    return mean * size, np.sqrt(np.einsum("ij,ij,ij->i", values, values, weights))[:, None] * size


class _Ranked(NamedTuple):
    """A block whose columns are sorted, with the gaps last. A value without weight has become one."""

    values: np.ndarray
    weights: np.ndarray | None  # in the same shape, with 0 for a gap
    totals: np.ndarray  # each column's weight

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None) -> "_Ranked":
        if weights is None:
            return cls(np.sort(values), None, np.count_nonzero(~np.isnan(values), axis=1, keepdims=True))
        order = np.argsort(values := np.where(weights > 0, values, np.nan))
        values, weights = (
            np.take_along_axis(own, order, 1) for own in (values, np.where(np.isnan(values), 0, weights))
        )
        return cls(values, weights, weights.cumsum(axis=1)[:, -1:])

    def of_rows(self, rows: np.ndarray) -> "_Ranked":
        return _Ranked(self.values[rows], None if self.weights is None else self.weights[rows], self.totals[rows])

    def mean(self, amounts: np.ndarray) -> np.ndarray:
        return (amounts if self.weights is None else amounts * self.weights).sum(axis=1, keepdims=True) / self.totals

    def quantiles(self, *shares: float) -> np.ndarray:
        """Return the first values that reach these shares of the weight, in the shape (n_columns, n_shares)."""
        if self.weights is None:
            places = np.ceil(self.totals * np.array(shares) - 1).astype(np.intp)
        else:
            reached = self.weights.cumsum(axis=1) / self.totals
            places = np.stack([np.count_nonzero(reached < share, axis=1) for share in shares], axis=1)
        return np.take_along_axis(self.values, places, 1)


def _standardized(scaling: Scaling, ranked: _Ranked) -> list[Scaling]:
    center, deviation = moments(scaling.forward(ranked.values), ranked.weights)
    return replace(scaling, center=center, scale=np.where(deviation == 0, 1.0, deviation)).apart(len(center))


def _fenced(scaling: Scaling, ranked: _Ranked) -> Scaling:
    lower, upper = np.hsplit(scaling.forward(ranked.quantiles(0.25, 0.75)), 2)
    spread = upper - lower
    if (flat := spread[:, 0] == 0).any():
        # Most values are one and the same, often zero. The others then say what a usual step is.
        own = ranked.of_rows(flat)
        steps = np.abs(scaling.of_rows(flat).forward(own.values) - lower[flat])
        median = _Ranked.of(np.where(steps > 0, steps, np.nan), own.weights).quantiles(0.5)
        spread[flat] = np.where(np.isnan(median), 0, median)
    return replace(scaling, low=lower - _FENCE * spread, high=upper + _FENCE * spread, reach=spread)


def _tail_transform(ranked: _Ranked, spread: np.ndarray) -> Scaling:
    """Choose the more symmetric of two arcsinh curves: one about the median, and one like a log from the low end."""
    bottom, lower, median, top = np.hsplit(ranked.quantiles(0.02, 0.25, 0.5, 0.98), 4)

    def lopsidedness(origin: np.ndarray, cofactor: np.ndarray) -> np.ndarray:
        low, middle, high = np.hsplit(Scaling("arcsinh", origin, cofactor).forward(np.c_[bottom, median, top]), 3)
        return np.abs(low + high - 2 * middle) / np.where(high > low, high - low, 1.0)

    like_log = (lower > bottom) & (lopsidedness(bottom, lower - bottom) < lopsidedness(median, spread))
    return Scaling("arcsinh", np.where(like_log, bottom, median), np.where(like_log, lower - bottom, spread))
