"""The time index of a series: its frequency, the steps that have no value, its season, and how a time is written."""

from typing import NamedTuple

import numpy as np
import polars as pl

_DAY_SECONDS = 86_400
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_MAX_MISSING = 0.5  # of the steps. With more, the times are irregular rather than a grid with holes
_MAX_HOLIDAYS = 4  # weekdays in a row
_MONTHLY_SEASONS = {1: 12, 3: 4, 6: 2}
_DAILY_SEASONS = {_DAY_SECONDS: 7, 7 * _DAY_SECONDS: 52}


class TimeIndex(NamedTuple):
    """The time of each step of a series, and of the step after its last."""

    times: np.ndarray  # (n_steps + 1,): datetime64, or numbers
    steps: np.ndarray  # (n_given,): the step of each given time
    regular: bool  # if not, the given times count as one step apart, and the next time is a guess
    season: int | None = None  # the steps in a year, a week or a day

    @property
    def has_dates(self) -> bool:
        return self.times.dtype.kind == "M"

    def to_column(self) -> pl.Series:
        """Return the times as dates or whole numbers where that loses nothing."""
        if self.has_dates:
            days = self.times.astype("M8[D]")
            return pl.Series(days if (days == self.times).all() else self.times)
        whole = not (self.times % 1).any() and np.abs(self.times).max() < 2**53
        return pl.Series(self.times.astype(np.int64) if whole else self.times)

    def format(self, step: int) -> str:
        return str(self.to_column()[int(step)])

    def name_periods(self, max_periods: int) -> np.ndarray:
        """Return the name of each step's hour, day, month, year or round range: the finest with few enough names."""
        for unit in "hDMY" if self.has_dates else "":
            starts, index = np.unique(self.times.astype(f"M8[{unit}]"), return_inverse=True)
            if len(starts) <= max_periods:
                formats = {"h": "%d %b %Hh", "D": "%d %b", "M": "%b" if len(starts) <= 13 else "%b %y", "Y": "%Y"}
                return pl.Series(starts.astype("M8[ms]")).dt.strftime(formats[unit]).to_numpy()[index]
        numbers = self.times.astype("M8[Y]").astype(np.int64) + 1970 if self.has_dates else self.times
        min_width = np.ptp(numbers) / (max_periods - 1)
        widths = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(min_width))
        width = widths[widths >= min_width][0]
        starts, index = np.unique(numbers // width, return_inverse=True)
        return np.array([f"{start * width:.12g}+" for start in starts], object)[index]


def infer_time_index(times: np.ndarray, are_dates: bool) -> TimeIndex:
    """Infer the frequency of sorted, distinct `times`: days since 1970 if `are_dates`, and otherwise any numbers."""
    if not are_dates:
        ticks, steps, interval = _fit_grid(times, 0.02)
        ticks = np.array([float(f"{tick:.12g}") for tick in ticks]) if (ticks % 1).any() else ticks
        return TimeIndex(ticks, steps, interval is not None)
    moments = np.round(times * _DAY_SECONDS * 1000).astype(np.int64).astype("M8[ms]")
    months, days = moments.astype("M8[M]"), moments.astype("M8[D]")
    if np.diff(times).min() > 26 and (months[1:] > months[:-1]).all():
        index = _index_months(months, days)
    elif np.is_busday(days).all() and (days[1:] > days[:-1]).all() and np.mean(np.diff(times) < 1.5) >= 0.5:
        index = _index_weekdays(moments, days)
    else:
        index = _index_seconds(moments)
    index.times[index.steps] = moments
    return index


def _index_months(months: np.ndarray, days: np.ndarray) -> TimeIndex:
    """A step without a value lies on the last time's day of the month, or at its end if most times do."""
    ticks, steps, interval = _fit_grid(months.astype(np.float64), 0)
    starts = np.round(ticks).astype(np.int64).astype("M8[M]")
    times = (starts + _MONTH).astype("M8[D]") - _DAY
    if ((days + _DAY).astype("M8[M]") > months).mean() <= 0.5:
        times = np.minimum(starts + (days[-1] - months[-1].astype("M8[D]")), times)
    return TimeIndex(times.astype("M8[ms]"), steps, interval is not None, _MONTHLY_SEASONS.get(round(interval or 0)))


def _index_weekdays(moments: np.ndarray, days: np.ndarray) -> TimeIndex:
    """Markets and offices close on holidays too, so only a longer absence counts as missing steps."""
    skipped = np.busday_count(days[:-1], days[1:]) - 1
    steps = np.append(0, np.cumsum(1 + np.where(skipped > _MAX_HOLIDAYS, skipped, 0)))
    regular = bool(len(days) >= (1 - _MAX_MISSING) * (steps[-1] + 1))
    steps = steps if regular else np.arange(len(days))
    all_steps = np.arange(steps[-1] + 2)
    last = np.searchsorted(steps, all_steps, "right") - 1
    times = moments[last] + (np.busday_offset(days[last], all_steps - steps[last]) - days[last])
    return TimeIndex(times, steps, regular, 5 if regular else None)


def _index_seconds(moments: np.ndarray) -> TimeIndex:
    ticks, steps, interval = _fit_grid(moments.astype(np.float64) / 1000, 0.05)  # summer time moves days by an hour
    season = _DAILY_SEASONS.get(round(interval or 0))
    if interval and 60 <= interval < _DAY_SECONDS and not _DAY_SECONDS % interval:
        season = round(_DAY_SECONDS / interval)
    return TimeIndex(np.round(ticks * 1000).astype(np.int64).astype("M8[ms]"), steps, interval is not None, season)


def _fit_grid(times: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return the ticks of the even grid that the times lie on, and one more; each time's tick; and the interval.

    The interval is the median one, and a time may miss its tick by `tolerance` intervals. Without such a grid, the
    ticks are the times themselves and the interval is None.
    """
    differences = np.diff(times)
    interval = float(np.quantile(differences, 0.5, method="lower"))
    counts = np.round(differences / (interval or np.inf))  # times within a millisecond are no steps apart
    even = counts.min() >= 1 and (np.abs(differences / interval - counts) <= tolerance + 1e-9 * counts).all()
    if not even or len(times) < (1 - _MAX_MISSING) * (counts.sum() + 1):
        return np.append(times, times[-1] + interval), np.arange(len(times)), None
    steps = np.append(0, np.cumsum(counts)).astype(np.intp)
    return np.append(np.interp(np.arange(steps[-1] + 1), steps, times), times[-1] + interval), steps, interval
