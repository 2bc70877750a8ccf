"""Text to dates and times of day. A date is a number of days since 1970, and a time is a number of hours."""

from functools import cache

import numpy as np
import polars as pl

ORDERS = ("day-first", "month-first")

_CLOCK = r"(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:\.\d+)?))? ?(?<half>[ap])?(?:\.?m\.?)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?<zone_sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?"
_FIELD = r"\d{1,4}|\p{L}{3,10}"
_DATE = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<a>{_FIELD})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    rf"(?<b>{_FIELD})(?:st|nd|rd|th)?(?:[-/.,]? ?\b(?<c>\d{{1,4}}))?(?:(?:t|,? ){_CLOCK} ?{_ZONE})?$"
)
# The starts of the month names in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_STARTS = (
    "jan|jän|ene|gen",
    "feb|f[eé]v",
    "mar|mär|mrz|maa|mrt",
    "apr|avr|abr",
    "may|mai|mag|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|ao[uû]|ago",
    "sep|set",
    "oct|okt|ott|out",
    "nov",
    "dec|de[zs]|déc|dic",
)
_SPREADSHEET_DAYS_AT_1970 = 25_569


def read_dates(text: pl.Series) -> dict[str, np.ndarray]:
    """Read cells that `plain_text` has cleaned, in each of `ORDERS`: NaN where the cell is no date in that order.

    The two differ only for cells like ``01/02/2024``. A year in front, a month's name or points settle the order.
    """
    parts = text.str.to_lowercase().str.extract_groups(_DATE).struct.unnest()
    plausible, days = _date_expressions()
    if not parts.select(plausible.any()).item():
        return {order: np.full(len(text), np.nan) for order in ORDERS}
    return {own.name: own.to_numpy() for own in parts.select(**days)}


@cache
def _date_expressions() -> tuple[pl.Expr, dict[str, pl.Expr]]:
    """Whether a cell's parts may be a date, and its days in each order. These take long to build."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = a.str.contains(r"^\d{4}$")
    no_day = c.is_null()
    year = pl.when(year_first).then(a).when(no_day).then(b).otherwise(c)
    # Without a day, only 2024-01 and Jan 2024 are dates: 2024.5 is a number, and 1.2.3 a version.
    plausible = (
        pl.when(no_day)
        .then((year.str.len_chars() == 4) & (pl.col("mark") != "."))
        .otherwise(year.str.len_chars().is_in([2, 4]))
    )
    full_year = year.cast(pl.Int32, strict=False)
    full_year += pl.when(year.str.len_chars() == 4).then(0).when(full_year < 69).then(2000).otherwise(1900)
    named_a, named_b = a.str.contains(r"^\D"), b.str.contains(r"^\D")

    readings: dict[str, pl.Expr] = {}
    for order in ORDERS:
        month_first = named_a | no_day | (~named_b & (pl.col("mark") != ".") & pl.lit(order == "month-first"))
        month = pl.when(year_first | ~month_first).then(b).otherwise(a)
        day = pl.when(no_day).then(pl.lit("1")).when(year_first).then(c).when(month_first).then(b).otherwise(a)
        spelled = pl.concat_str(full_year, _month_number(month), day, separator="-")
        days = spelled.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
        zone = _number("zone_hour") + _number("zone_minute") / 60
        hours = _hours() - pl.when(pl.col("zone_sign") == "-").then(-zone).otherwise(zone)
        readings[order] = pl.when(plausible).then(days + hours / 24)
    return plausible, readings


def read_times(text: pl.Series) -> np.ndarray:
    """Read cells like ``9:30`` and ``5:45 pm`` as hours."""
    parts = text.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    return parts.select(pl.when(pl.col("hour").is_not_null()).then(_hours())).to_series().to_numpy()


def dates_from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Read numbers in a column that is known to hold dates: 20240131, or a spreadsheet's day count such as 45322."""
    spelled = pl.Series(numbers).cast(pl.Int64, strict=False).cast(pl.String)
    compact = spelled.str.to_date("%Y%m%d", strict=False).cast(pl.Float64).to_numpy()
    serial = np.where((numbers >= 3000) & (numbers < 100_000), numbers - _SPREADSHEET_DAYS_AT_1970, np.nan)
    return np.where((numbers >= 1e7) & (numbers < 1e8), compact, serial)


def _month_number(month: pl.Expr) -> pl.Expr:
    by_name = (pl.when(month.str.contains(f"^(?:{starts})")).then(i) for i, starts in enumerate(_MONTH_STARTS, 1))
    return pl.coalesce(month.cast(pl.Int32, strict=False), *by_name)


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Float64, strict=False).fill_null(0)


@cache
def _hours() -> pl.Expr:
    hour, half = _number("hour"), pl.col("half")
    hour = pl.when(half == "p").then(hour % 12 + 12).when(half == "a").then(hour % 12).otherwise(hour)
    return hour + _number("minute") / 60 + _number("second") / 3600
