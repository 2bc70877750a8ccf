"""Round thresholds in a column's own units, at which a description may cut it, as in "18:00 or later"."""

import re
from typing import NamedTuple

import numpy as np

from somatlas.atlas.encode.columns import Ordered, Quantity

_TAILS = np.array([0, 0.002, 0.005, 0.01, 0.025])
_QUANTILES = np.r_[_TAILS, np.arange(1, 20) / 20, 1 - _TAILS[::-1]]
_MIN_SIDE, _FEW_VALUES = 10, 200  # the values on each side of a threshold, unless all are few
_FLOOR_SHARE = 0.1  # a lowest value that is this common gets a band of its own
_MAX_WHOLE = 120
_TOLERANCE = 1e-12  # for a value that was converted, as 15% is to 0.15
_DECIMAL_STEPS = np.outer(10.0 ** -np.arange(9), [10, 5]).ravel()
_CLOCK_STEPS = {
    "time": np.array([6, 3, 1, 1 / 2, 1 / 4, 1 / 12, 1 / 60]),
    "duration": np.array([86_400, 21_600, 3600, 1800, 600, 300, 60, 30, 10, 5, 1.0]),
}


class Thresholds(NamedTuple):
    """Ascending `values` that cut a column into bands. Band i reaches from ``values[i - 1]`` to below ``values[i]``.

    `floor` is the only value in band 0, or NaN if that has several. Values that `are_whole` are small integers.
    """

    column: Quantity
    values: np.ndarray
    floor: float
    are_whole: bool = False

    def find_bands(self, values: np.ndarray) -> np.ndarray:
        """Return the band of each of the `values`, or -1 for a missing one."""
        bands = np.zeros(len(values), np.int8)
        for threshold in self.values:  # for so few, quicker than a binary search
            bands += values >= threshold - _TOLERANCE * abs(threshold)
        bands[np.isnan(values)] = -1
        return bands

    def spell_range(self, start: int, stop: int) -> str:
        """Word the bands from `start` to before `stop`, which are not all of them."""
        is_moment = self.column.kind in ("date", "time")
        is_open = stop > len(self.values)
        if isinstance(self.column, Ordered):
            return _spell_answers(self.column, self.values[start - 1] if start else None, self.values[stop - 1 :][:1])
        has_floor = not np.isnan(self.floor) and not is_moment
        if has_floor and stop == 1:
            return f"exactly {self._spell(self.floor)}"
        if self.are_whole and start and not is_open:  # both ends belong to such a range, as in "from 30 to 39"
            first, last = np.ceil(self.values[[start - 1, stop - 1]]).tolist()
            first = first if not has_floor or start > 1 else self.floor + 1
            span = f"from {self._spell(first)} to {self._spell(last - 1)}"
            return f"exactly {self._spell(first)}" if first == last - 1 else span
        upper = "" if is_open else f"{'before' if is_moment else 'under'} {self._spell(self.values[stop - 1])}"
        if not start:
            return upper
        if has_floor and start == 1:
            return f"above {self._spell(self.floor)}{'' if is_open else ' and '}{upper}"
        lower = self._spell(self.values[start - 1])
        return f"{lower} or {'later' if is_moment else 'more'}" if is_open else f"from {lower} to {upper}"

    def spell_span(self, start: int, stop: int) -> str:
        """Word the same bands briefly, for a name. Which end belongs to the range is left open."""
        if isinstance(self.column, Ordered) or self.are_whole or not 0 < start < stop <= len(self.values):
            return re.sub(r"^(is|from|exactly) ", "", self.spell_range(start, stop))
        low, high = self.values[[start - 1, stop - 1]].tolist()
        return f"{self._spell(low)} to {self._spell(high)}"

    def _spell(self, value: float) -> str:
        """Write a threshold with all its digits."""
        return self.column.spell(value, value * (1 + 1e-9) if self.column.kind == "number" else None)


def choose_thresholds(
    column: Quantity, values: np.ndarray, weights: np.ndarray | None, min_rows: int = 1, n_bands: int | None = None
) -> Thresholds:
    """Return the roundest value between each two neighbouring quantiles of a column's `values`, shape (n_rows,).

    At least `min_rows` values lie on either side of each. By default there are some twenty bands, finest in the tails.
    """
    is_known = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    values = values[is_known]
    side = max(min_rows, _MIN_SIDE if len(values) >= _FEW_VALUES else 1)
    if len(values) < 2 * side:
        return Thresholds(column, np.empty(0), np.nan)
    if weights is None:
        ranked, cumulative = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        ranked, cumulative = values[order], weights[is_known][order].cumsum()
    levels = _QUANTILES if n_bands is None else np.r_[(np.arange(n_bands)[:, None] / n_bands + [-0.03, 0.03])[1:].flat]
    ranks = np.searchsorted(cumulative, levels * cumulative[-1] * (1 - 1e-9))
    quantiles = ranked[ranks.clip(side - 1, len(ranked) - side)]
    if n_bands is None:
        quantiles = np.unique(quantiles)
        low, high = quantiles[:-1], quantiles[1:]
    else:  # a narrow range about each quantile, which reaches to the next value if it lies within a tie
        following = ranked[np.searchsorted(ranked, quantiles[::2], "right").clip(max=len(ranked) - side)]
        low, high = quantiles[::2], np.maximum(quantiles[1::2], following)
    n_lowest = int(np.searchsorted(ranked, ranked[0], "right"))
    if side <= n_lowest <= len(ranked) - side and cumulative[n_lowest - 1] >= _FLOOR_SHARE * cumulative[-1]:
        low, high = np.r_[ranked[0], np.maximum(low, ranked[n_lowest])], np.r_[ranked[n_lowest], high]
    thresholds = _round_between(column, low[low < high], high[low < high])
    thresholds = np.unique(thresholds[np.isfinite(thresholds)])
    has_floor = len(thresholds) and n_lowest >= side and np.searchsorted(ranked, thresholds[0]) == n_lowest
    is_small = column.kind == "number" and column.unit != "%" and np.abs(thresholds).max(initial=0) <= _MAX_WHOLE
    are_whole = bool(is_small and (ranked == np.floor(ranked)).all())
    return Thresholds(column, thresholds, float(ranked[0]) if has_floor else np.nan, are_whole)


@np.errstate(all="ignore")
def _round_between(column: Quantity, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the roundest value above each `low` and up to each `high`, or NaN if none can be written briefly."""
    if isinstance(column, Ordered):
        return high
    low, high = low.astype(float)[:, None], high.astype(float)[:, None]  # a tenth in float32 is not round
    if column.kind == "date":
        days = np.floor(high).astype("datetime64[D]")
        starts = [days.astype(f"datetime64[{unit}]").astype("datetime64[D]") for unit in "YMD"]
        candidates = np.hstack(starts).astype(np.float64)
    else:
        magnitudes = 10 ** np.floor(np.log10(np.maximum(np.abs(low), np.abs(high))))
        steps = _CLOCK_STEPS.get(column.kind, magnitudes * _DECIMAL_STEPS)
        highest = np.floor(high / steps * (1 + np.sign(high) * _TOLERANCE)) * steps
        central = np.round((low / 2 + high / 2) / steps) * steps
        candidates = np.where((central > low + _TOLERANCE * np.abs(low)) & (central < highest), central, highest)
    fits = candidates > low + _TOLERANCE * np.abs(low)
    return np.where(fits.any(axis=1), candidates[np.arange(len(fits)), fits.argmax(axis=1)], np.nan) + 0.0


def _spell_answers(column: Ordered, lowest: float | None, beyond: np.ndarray) -> str:
    """Word the answers from the rank `lowest` to before the rank in `beyond`. Either end may be open."""
    stop = beyond[0] if len(beyond) else np.inf
    pairs = zip(column.levels, column.ranks, strict=True)
    answers = [level for level, rank in pairs if (lowest is None or rank >= lowest) and rank < stop]
    if len(answers) <= 2:
        return f"is {' or '.join(answers)}"
    return f"from {answers[0]} to {answers[-1]}"
