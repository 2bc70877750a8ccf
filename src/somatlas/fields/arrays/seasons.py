"""The samples' times, in any calendar: their breaks, their seasons, and a field's seasonal cycle."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from somatlas.atlas.describe.partition import ratio
from somatlas.errors import InputError, Parameter
from somatlas.estimators.labelled import DataArray, is_time
from somatlas.fields.arrays.layout import Samples
from somatlas.fields.arrays.moments import Moments
from somatlas.io.words import quoted

SEASONS = ("DJF", "MAM", "JJA", "SON")
PERIODS = ("season", "month", "year")
_BREAK = 1.5  # a step of more than so many usual ones
_MONTHLY_STEP = 25  # days
_DAYS, _SMOOTHED_DAYS = 365, 7.0
_LEAST_DAYS = 1.5 * _DAYS


def find_dates(labels: DataArray) -> DataArray | None:
    """Return the dates along the samples' last dimension, if there are any."""
    dims = labels.dims[-1:]
    found = [each for each in labels.coords.values() if each.dims == dims and is_time(each)]
    dates = max(found, key=lambda each: each.name in dims, default=None)
    if dates is not None and dates.isnull().any():
        raise InputError(f"The coordinate {quoted(dates.name)} lacks some dates. Drop those samples.")
    return dates


def require_dates(labels: DataArray, parameter: Parameter) -> DataArray:
    if (dates := find_dates(labels)) is None:
        raise InputError(parameter, " needs dates, and the samples have no coordinate that holds any.")
    return dates


def measure_times(labels: DataArray) -> np.ndarray:
    """Return the times along the last dimension: in days if they are dates, and 0, 1, 2 if they are no numbers."""
    if (dates := find_dates(labels)) is not None:
        return (dates.values - dates.values[0]).astype("m8[us]") / np.timedelta64(1, "D")
    values = labels[labels.dims[-1]].values
    return values.astype(np.float64) if values.dtype.kind in "iuf" else np.arange(len(values), dtype=np.float64)


def find_usual_step(times: np.ndarray) -> float:
    steps = np.diff(np.unique(times))
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0


def mark_successors(times: np.ndarray) -> np.ndarray:
    """Return whether each time follows the one before it by one step, with no break."""
    steps = np.diff(times, prepend=np.nan)
    return (steps > 0) & (steps <= _BREAK * find_usual_step(times))


def name_periods(dates: DataArray, periods: list[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for each of some `PERIODS`, those that occur and each date's index among them.

    Beside the season, a December counts with the next year. So does the autumn of a record that holds only winters.
    """
    months, years = dates.dt.month.values, dates.dt.year.values
    if {12, 1} <= set(months) and not {6, 7} & set(months):
        years = np.where(months > 6, years + 1, years)
    elif "season" in periods:
        years = np.where(months == 12, years + 1, years)
    keys = {"season": months % 12 // 3, "month": months, "year": years}
    found = {period: np.unique(keys[period], return_inverse=True) for period in periods}
    return {
        period: (np.take(SEASONS, values) if period == "season" else values, indices)
        for period, (values, indices) in found.items()
    }


@dataclass(frozen=True)
class Climatology:
    """The `means` of each month, (12, n_features), or of each day of the year, (365, n_features); NaN if not known."""

    means: np.ndarray

    @classmethod
    def of(cls, samples: Samples) -> Self:
        parameter = Parameter("deseasonalize")
        require_dates(samples.labels, parameter)
        times = measure_times(samples.labels)
        step = find_usual_step(times)
        if np.ptp(times) + step < _LEAST_DAYS:
            raise InputError(
                parameter, f" needs about two years or more, and the samples span {np.ptp(times):.0f} days."
            )
        n_bins = 12 if step >= _MONTHLY_STEP else _DAYS
        moments = Moments.of(samples.rows, _find_bins(samples.labels, n_bins), n_bins)
        means = moments.means if n_bins == 12 else moments.origin + _smooth_days(moments.sums, moments.counts)
        return cls(means.astype(np.result_type(samples.rows.dtype, np.float32)))

    def remove(self, samples: Samples) -> Samples:
        """Return the anomalies, which are lazy if the samples are."""
        bins, rows = _find_bins(samples.labels, len(self.means)), samples.rows
        if isinstance(rows, np.ndarray):
            return samples._replace(rows=_subtract(self.means, bins, rows))
        meta = _subtract(self.means, bins[:0], np.empty((0, rows.shape[1]), rows.dtype))
        return samples._replace(rows=rows.map_blocks(partial(_subtract_from_chunk, self.means, bins), meta=meta))


def _subtract(means: np.ndarray, bins: np.ndarray, rows: np.ndarray) -> np.ndarray:
    anomalies = means[bins]
    return np.subtract(rows, anomalies, out=anomalies)


def _subtract_from_chunk(means: np.ndarray, bins: np.ndarray, rows: np.ndarray, block_info: Any = None) -> np.ndarray:
    return _subtract(means, bins[slice(*block_info[0]["array-location"][0])], rows)


def _find_bins(labels: DataArray, n_bins: int) -> np.ndarray:
    """Return each sample's month or day of the year, from 0. Years of other lengths are stretched to 365 days."""
    dates = require_dates(labels, Parameter("deseasonalize")).dt
    bins = dates.month - 1 if n_bins == 12 else (dates.dayofyear - 0.5) * _DAYS // dates.days_in_year
    return np.broadcast_to(bins.values, labels.shape).astype(np.intp).reshape(-1)


def _smooth_days(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each day's mean by local linear regression, which has no bias at the ends of a season's record."""
    offsets = (np.arange(_DAYS) - np.arange(_DAYS)[:, None] + _DAYS // 2) % _DAYS - _DAYS // 2
    weights = np.exp(-0.5 * (offsets / _SMOOTHED_DAYS) ** 2)
    weights[np.abs(offsets) > 3 * _SMOOTHED_DAYS] = 0
    total, moment, spread = (weights * offsets**power @ counts for power in range(3))
    spread += 1e-3 * total  # a single day gives no slope
    return ratio(spread * (weights @ sums) - moment * (weights * offsets @ sums), total * spread - moment**2)
