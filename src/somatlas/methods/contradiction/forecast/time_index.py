"""The time index of a series: its frequency, its regular closures and clock changes, and how a time is written."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtr

_DAY_SECONDS, _HOUR_SECONDS = 86_400, 3600
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_WEEKS_PER_YEAR = 365.25 / 7
_MAX_MISSING = 0.5  # of the steps. With more, the times are irregular rather than a grid with holes
_MAX_HOLIDAYS = 4  # weekdays in a row
_MAX_OPENINGS = 0.2  # the share of its turns at which a closed time may have a value all the same
_MAX_CHANCE = 0.05  # that values which are missing at random would look like a closure
_MAX_SPARSITY = 200  # ticks for each given time, up to which a grid is laid out to look for closures
_MIN_CLOCK_DAYS = 300  # between two changes in the same direction
_CLOCK_MONTHS = (3, 4, 9, 10, 11)  # in which clocks change, on a weekend
_CLOCK_HOURS = (23, 0, 1, 2, 3)


class TimeIndex(NamedTuple):
    """The time of each step of a series, and of some steps after its last."""

    times: np.ndarray  # (n_steps + n_ahead,): datetime64, or numbers
    steps: np.ndarray  # (n_given,): the step of each given time, or -1 if it falls in a closure
    regular: bool  # if not, the given times count as one step apart, and the next times are a guess
    seasons: tuple[int, ...] = ()  # the steps in a day, a week or a year, rising
    closure: str = ""  # the regular closure in words, if there is one
    clock_changes: tuple[int, ...] = ()  # the first steps after them

    @property
    def season(self) -> int | None:
        return self.seasons[0] if self.seasons else None

    @property
    def has_dates(self) -> bool:
        return self.times.dtype.kind == "M"

    def count_steps_to_show_closure(self) -> int:
        """Return how many steps another such series needs for its closure to be found. Weekends need none."""
        is_weekdays = self.season == 5 and np.is_busday(self.times.astype("M8[D]")).all()
        return 3 * self.seasons[0] if self.closure and self.seasons and not is_weekdays else 1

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


class _Grid(NamedTuple):
    """The even grid that some times lie on."""

    times: np.ndarray
    ticks: np.ndarray  # (n_times,): whole intervals since the first time
    interval: float

    def locate(self, ticks: np.ndarray) -> np.ndarray:
        """Return the times of any ticks from the first on."""
        return np.interp(ticks, self.ticks, self.times) + np.maximum(ticks - self.ticks[-1], 0) * self.interval


def infer_time_index(times: np.ndarray, are_dates: bool, n_ahead: int, known: np.ndarray | None) -> TimeIndex:
    """Infer the frequency of sorted, distinct `times`: days since 1970 if `are_dates`, and otherwise any numbers.

    Closures are told from the times that have a `known` value. With None, they are as model files without a
    calendar have them: only weekends and up to four holidays in a row.
    """
    if not are_dates:
        ticks, steps, interval = _fit_grid(times, 0.02, n_ahead)
        ticks = np.array([float(f"{tick:.12g}") for tick in ticks]) if (ticks % 1).any() else ticks
        return TimeIndex(ticks, steps, interval is not None)
    moments = _to_moments(times * _DAY_SECONDS)
    months, days = moments.astype("M8[M]"), moments.astype("M8[D]")
    if np.diff(times).min() > 26 and (months[1:] > months[:-1]).all():
        index = _index_months(months, days, n_ahead, known)
    elif known is not None and (closed := _index_closures(moments, n_ahead, known)):
        index = closed
    elif np.is_busday(days).all() and (days[1:] > days[:-1]).all() and np.mean(np.diff(times) < 1.5) >= 0.5:
        index = _index_weekdays(moments, days, n_ahead, _MAX_HOLIDAYS if known is None else 0)
    else:
        seconds, steps, interval = _fit_grid(moments.astype(np.float64) / 1000, 0.05, n_ahead)  # summer time moves days
        index = TimeIndex(_to_moments(seconds), steps, interval is not None, _list_seasons(interval))
    index.times[index.steps[index.steps >= 0]] = moments[index.steps >= 0]
    return index


def undo_clock_changes(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of local `times`, in days, and in that order the hours to add to each for the time elapsed.

    Clocks go back where one hour of a weekend night in spring or autumn comes twice, and forward where it is absent.
    Of two equal times, the first is the one that is nearer to the earliest in the given order.
    """
    seconds = np.round(times * _DAY_SECONDS)
    positions = np.arange(len(times))
    order = np.lexsort([positions if (np.diff(seconds) >= 0).mean() >= 0.5 else -positions, seconds])
    seconds = seconds[order]
    shifts = np.zeros(len(times))
    gaps = np.diff(seconds)
    interval = np.median(gaps[gaps > 0]) if gaps.any() else 0
    if not interval or _HOUR_SECONDS % interval:
        return order, shifts
    hours = seconds // _HOUR_SECONDS
    per_hour = round(_HOUR_SECONDS / interval)

    repeats = 1 + np.flatnonzero(gaps == 0)
    repeats = repeats[_may_change_clocks(hours[repeats])]
    repeated_hours, which, n_repeats = np.unique(hours[repeats], return_inverse=True, return_counts=True)
    n_times = np.searchsorted(hours, repeated_hours, "right") - np.searchsorted(hours, repeated_hours)
    goes_back = (n_repeats <= per_hour) & (n_times > per_hour)
    shifts[repeats[goes_back[which]]] += 1
    shifts += np.searchsorted(repeated_hours[goes_back], hours)  # one for each such hour before

    skips = np.flatnonzero((gaps == _HOUR_SECONDS + interval) & (np.diff(hours) == 2))
    skips = skips[_may_change_clocks(hours[skips] + 1)]
    if (np.diff(seconds[skips]) > _MIN_CLOCK_DAYS * _DAY_SECONDS).all():  # or else rows are just missing
        shifts -= np.searchsorted(skips, positions)
    elapsed = np.argsort(seconds + _HOUR_SECONDS * shifts, kind="stable")
    return order[elapsed], shifts[elapsed]


def restore_clock(index: TimeIndex, shifts: np.ndarray) -> TimeIndex:
    """Return an index of elapsed times in local time again. `shifts` are those of `undo_clock_changes`."""
    steps, shifts = index.steps[index.steps >= 0], shifts[index.steps >= 0]
    hours = shifts[np.maximum(np.searchsorted(steps, np.arange(len(index.times)), "right") - 1, 0)]
    changes = tuple((1 + np.flatnonzero(np.diff(hours))).tolist())
    return index._replace(times=index.times - hours.astype(np.int64).astype("m8[h]"), clock_changes=changes)


def _may_change_clocks(hours: np.ndarray) -> np.ndarray:
    """Return a mask of the `hours` since 1970 that fall in a weekend night of spring or autumn."""
    moments = hours.astype(np.int64).astype("M8[h]")
    months = moments.astype("M8[M]").astype(np.int64) % 12 + 1
    return np.isin(months, _CLOCK_MONTHS) & np.isin(hours % 24, _CLOCK_HOURS) & ~np.is_busday(moments.astype("M8[D]"))


def _to_moments(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * 1000).astype(np.int64).astype("M8[ms]")


def _list_seasons(interval: float | None) -> tuple[int, ...]:
    if interval and 60 <= interval < _DAY_SECONDS and not _DAY_SECONDS % interval:
        return round(_DAY_SECONDS / interval), round(7 * _DAY_SECONDS / interval)
    return {_DAY_SECONDS: (7, 365), 7 * _DAY_SECONDS: (52,)}.get(round(interval or 0), ())


def _index_months(months: np.ndarray, days: np.ndarray, n_ahead: int, known: np.ndarray | None) -> TimeIndex:
    """Index a series whose steps are months.

    A step without a value lies on the last time's day of the month, or at its end if most times do.
    """
    numbers = months.astype(np.float64)
    closure = ""
    ticks, steps, interval = _fit_grid(numbers, 0, n_ahead)
    season = round(12 / interval) if interval in (1, 3, 6) else 0
    grid = _find_grid(numbers, 0)
    if known is not None and grid and grid.interval in (1, 3):
        is_open = _find_openings(grid.ticks[known], round(12 / grid.interval))
        if layout := _skip_closures(grid, is_open, n_ahead, known):
            ticks, steps = layout
            interval = grid.interval
            season = int(is_open.sum())
            closure = f"{season} of the {len(is_open)} {'months' if interval == 1 else 'quarters'} of a year"
    starts = np.round(ticks).astype(np.int64).astype("M8[M]")
    times = (starts + _MONTH).astype("M8[D]") - _DAY
    if ((days + _DAY).astype("M8[M]") > months).mean() <= 0.5:
        times = np.minimum(starts + (days[-1] - months[-1].astype("M8[D]")), times)
    return TimeIndex(times.astype("M8[ms]"), steps, interval is not None, (season,) if season > 1 else (), closure)


def _index_weekdays(moments: np.ndarray, days: np.ndarray, n_ahead: int, max_holidays: int) -> TimeIndex:
    """Index a series of weekdays. Only an absence of more than `max_holidays` of them counts as missing steps."""
    skipped = np.busday_count(days[:-1], days[1:]) - 1
    steps = np.append(0, np.cumsum(1 + np.where(skipped > max_holidays, skipped, 0)))
    regular = bool(len(days) >= (1 - _MAX_MISSING) * (steps[-1] + 1))
    steps = steps if regular else np.arange(len(days))
    all_steps = np.arange(steps[-1] + 1 + n_ahead)
    last = np.searchsorted(steps, all_steps, "right") - 1
    times = moments[last] + (np.busday_offset(days[last], all_steps - steps[last]) - days[last])
    return TimeIndex(times, steps, regular, (5,) if regular else ())


def _index_closures(moments: np.ndarray, n_ahead: int, known: np.ndarray) -> TimeIndex | None:
    """Return the index without the times of the day or the week that have no values, if there are such."""
    seconds = moments.astype(np.float64) / 1000
    grid = _find_grid(seconds, 0.05) or _find_grid(seconds, 0.05, _DAY_SECONDS)
    if grid is None or grid.interval < 60 or _DAY_SECONDS % grid.interval:
        return None
    per_day = round(_DAY_SECONDS / grid.interval)
    ticks = grid.ticks[known]
    is_open = _find_openings(ticks, 7 * per_day) & np.tile(_find_openings(ticks, per_day), 7)
    layout = _skip_closures(grid, is_open, n_ahead, known)
    if layout is None:
        return None
    per_week = int(is_open.sum())
    times_of_day = np.flatnonzero(is_open) % per_day
    daily = len(np.unique(times_of_day))
    if per_day == 1:
        seasons = [per_week, round(per_week * _WEEKS_PER_YEAR)]
        closure = f"{per_week} of the 7 days of a week"
    else:
        days_are_alike = not per_week % daily and (times_of_day[daily:] == times_of_day[:-daily]).all()
        seasons = [daily, per_week] if days_are_alike else [per_week]
        closure = f"{per_week:,} of the {len(is_open):,} times of a week"
        closure = f"{daily:,} of the {per_day:,} times of a day" if per_week == 7 * daily else closure
    return TimeIndex(_to_moments(layout[0]), layout[1], True, tuple(sorted(set(seasons) - {1})), closure)


def _find_openings(ticks: np.ndarray, cycle: int) -> np.ndarray:
    """Return which phases of a cycle are open, of shape (cycle,), from the `ticks` that have values.

    A closed one has values so seldom that a binomial test rules out chance, and has not had any at its last two turns.
    """
    phases = np.arange(cycle)
    turns = (ticks[-1] - phases) // cycle + 1
    counts = np.bincount(ticks % cycle, minlength=cycle)
    latest = np.bincount(ticks[ticks > ticks[-1] - 2 * cycle] % cycle, minlength=cycle)
    is_rare = (turns >= 2) & (counts <= _MAX_OPENINGS * turns) & (latest < 2)
    usual = (counts[~is_rare].sum() + 1) / (turns[~is_rare].sum() + 2)
    return ~is_rare | (bdtr(counts, turns, usual) * cycle > _MAX_CHANCE)


def _skip_closures(
    grid: _Grid, is_open: np.ndarray, n_ahead: int, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the open times and each given time's step among them; None if none is closed, or most are missing."""
    if is_open.all() or not is_open.any() or grid.ticks[-1] > _MAX_SPARSITY * len(grid.ticks):
        return None
    cycle = len(is_open)
    phases = np.flatnonzero(is_open)
    is_kept = is_open[grid.ticks % cycle]
    counts = grid.ticks // cycle * len(phases) + np.searchsorted(phases, grid.ticks % cycle)  # of open ticks before
    first, last = counts[is_kept & known][[0, -1]] if (is_kept & known).any() else (0, 0)
    n_kept = np.sum(is_kept & known)
    if n_kept < max(2, (1 - _MAX_MISSING) * (last + 1 - first), (1 - _MAX_OPENINGS) * known.sum()):
        return None
    cycles, positions = np.divmod(np.arange(first, last + 1 + n_ahead), len(phases))
    steps = np.where(is_kept & (first <= counts) & (counts <= last), counts - first, -1)
    return grid.locate(cycles * cycle + phases[positions]), steps


def _find_grid(times: np.ndarray, tolerance: float, interval: float | None = None) -> _Grid | None:
    """Return the even grid that the `times` lie on, if there is one.

    The interval is by default the median one, and a time may miss its tick by `tolerance` intervals.
    """
    differences = np.diff(times)
    interval = interval or _find_usual_interval(times)
    counts = np.round(differences / (interval or np.inf))  # times within a millisecond are no steps apart
    if not 1 <= counts.min() <= counts.sum() < 2**53:
        return None
    if not (np.abs(differences / interval - counts) <= tolerance + 1e-9 * counts).all():
        return None
    return _Grid(times, np.append(0, np.cumsum(counts)).astype(np.intp), interval)


def _find_usual_interval(times: np.ndarray) -> float:
    return float(np.quantile(np.diff(times), 0.5, method="lower"))


def _fit_grid(times: np.ndarray, tolerance: float, n_ahead: int) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return the times of all steps of the even grid and of `n_ahead` more; each given time's step; and the interval.

    Without such a grid, the steps are the given times themselves and the interval is None.
    """
    grid = _find_grid(times, tolerance)
    if grid is None or len(times) < (1 - _MAX_MISSING) * (grid.ticks[-1] + 1):
        ahead = times[-1] + _find_usual_interval(times) * np.arange(1, n_ahead + 1)
        return np.append(times, ahead), np.arange(len(times)), None
    return grid.locate(np.arange(grid.ticks[-1] + 1 + n_ahead)), grid.ticks, grid.interval
