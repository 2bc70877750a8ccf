"""When a series' values were taken: the step between them, the steps that have none, and how to write a time."""

from typing import NamedTuple

import numpy as np
import polars as pl

_SECONDS = 86_400
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_MOST_MISSING = 0.5  # of the steps. With more, the times are irregular rather than a grid with holes
_LONGEST_HOLIDAY = 4  # weekdays
_SEASONS = {("month", 1): 12, ("month", 3): 4, ("month", 6): 2, ("weekday", 1): 5}
_SEASONS |= {("second", _SECONDS): 7, ("second", 7 * _SECONDS): 52}


class Clock(NamedTuple):
    """The time of each step of a series, and of the step after its last."""

    times: np.ndarray  # datetime64, or numbers
    places: np.ndarray  # the step of each given time
    regular: bool  # if not, the given times count as one step apart, and the next time is a guess
    season: int | None = None  # the steps in a year, a week or a day

    @classmethod
    def of(cls, times: np.ndarray, dated: bool) -> "Clock":
        """From sorted, distinct `times`: days since 1970 if `dated`, and otherwise any numbers."""
        if not dated:
            ticks, places, step = _grid(times, 0.02)
            ticks = np.array([float(f"{tick:.12g}") for tick in ticks]) if (ticks % 1).any() else ticks
            return cls(ticks, places, step is not None)
        moments = np.round(times * _SECONDS * 1000).astype(np.int64).astype("M8[ms]")
        months, days = moments.astype("M8[M]"), moments.astype("M8[D]")
        if np.diff(times).min() > 26 and (months[1:] > months[:-1]).all():
            ticks, places, step = _grid(months.astype(np.float64), 0)
            starts = np.round(ticks).astype(np.int64).astype("M8[M]")
            last_days, into = (starts + _MONTH).astype("M8[D]") - _DAY, days[-1] - months[-1].astype("M8[D]")
            at_ends = ((days + _DAY).astype("M8[M]") > months).mean() > 0.5
            found, unit = (last_days if at_ends else np.minimum(starts + into, last_days)).astype("M8[ms]"), "month"
        elif np.is_busday(days).all() and (days[1:] > days[:-1]).all() and np.mean(np.diff(times) < 1.5) >= 0.5:
            # Markets and offices close on holidays too, so only a longer absence is a gap.
            skipped = np.busday_count(days[:-1], days[1:]) - 1
            places = np.append(0, np.cumsum(1 + skipped * (skipped > _LONGEST_HOLIDAY)))
            step, unit = 1, "weekday"
            if len(times) < (1 - _MOST_MISSING) * (places[-1] + 1):
                places, step = np.arange(len(times)), None
            steps = np.arange(places[-1] + 2)
            before = np.searchsorted(places, steps, "right") - 1
            found = moments[before] + (np.busday_offset(days[before], steps - places[before]) - days[before])
        else:
            # A change to summer time moves days by an hour.
            ticks, places, step = _grid(moments.astype(np.float64) / 1000, 0.05)
            found, unit = np.round(ticks * 1000).astype(np.int64).astype("M8[ms]"), "second"
        found[places] = moments
        within_day = unit == "second" and step is not None and 60 <= step < _SECONDS and not _SECONDS % step
        season = round(_SECONDS / step) if step and within_day else _SEASONS.get((unit, round(step or 0)))
        return cls(found, places, step is not None, season)

    @property
    def dated(self) -> bool:
        return self.times.dtype.kind == "M"

    def column(self) -> pl.Series:
        """The times with the type that a user expects."""
        if self.dated:
            days = self.times.astype("M8[D]")
            return pl.Series(days if (days == self.times).all() else self.times)
        whole = not (self.times % 1).any() and np.abs(self.times).max() < 2**53
        return pl.Series(self.times.astype(np.int64) if whole else self.times)

    def spell(self, step: int) -> str:
        return str(self.column()[step])

    def periods(self, most: int) -> np.ndarray:
        """A name for each step's period, by the finest division of time that has at `most` that many."""
        if self.dated:
            for unit in "hDMY":
                starts, index = np.unique(self.times.astype(f"M8[{unit}]"), return_inverse=True)
                if len(starts) <= most:
                    spellings = {"h": "%d %b %Hh", "D": "%d %b", "M": "%b" if len(starts) <= 13 else "%b %y", "Y": "%Y"}
                    return pl.Series(starts.astype("M8[ms]")).dt.strftime(spellings[unit]).to_numpy()[index]
        numbers = self.times.astype("M8[Y]").astype(np.int64) + 1970 if self.dated else self.times
        least = np.ptp(numbers) / (most - 1)
        widths = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least))
        starts, index = np.unique(numbers // (width := widths[widths >= least][0]), return_inverse=True)
        return np.array([f"{start * width:.12g}+" for start in starts], object)[index]


def _grid(times: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray, float | None]:
    """The ticks of the even grid that the times lie on, to `slack` steps, and one more; their places; its step.

    Without such a grid, the ticks are the times themselves and the step is None.
    """
    gaps = np.diff(times)
    step = float(np.quantile(gaps, 0.5, method="lower"))
    counts = np.round(gaps / (step or np.inf))  # times within a millisecond are no steps apart
    even = counts.min() >= 1 and (np.abs(gaps / step - counts) <= slack + 1e-9 * counts).all()
    if not even or len(times) < (1 - _MOST_MISSING) * (counts.sum() + 1):
        return np.append(times, times[-1] + step), np.arange(len(times)), None
    places = np.append(0, np.cumsum(counts)).astype(np.intp)
    return np.append(np.interp(np.arange(places[-1] + 1), places, times), times[-1] + step), places, step
