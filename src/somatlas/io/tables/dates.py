"""Text to dates and times of day. A date is a number of days since 1970, and a time is a number of hours."""

import datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

ORDERS = ("day-first", "month-first")
POSIX_FIRST_YEAR = 1969  # of the hundred years in which the C library puts a two-digit year

_CLOCK = r"(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:\.\d+)?))? ?(?<half>[ap])?(?:\.?m\.?)?"
_ZONE = r"(?:z|utc|[a-z]{2,3}t)?(?:(?<zone_sign>[-+])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?"
_WEEKDAY = r"(?:mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(?:day)?\.?,? "
_FIELD = r"\d{1,4}|\p{L}{3,10}"
_DATE = (
    rf"^(?:{_WEEKDAY})?(?<a>{_FIELD})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    rf"(?<b>{_FIELD})(?:st|nd|rd|th)?(?:[-/.,]? ?\b(?<c>\d{{1,4}}))?(?:(?:t|,? ){_CLOCK} ?{_ZONE})?$"
)
# In English, German, French, Spanish, Italian, Portuguese and Dutch. Their first three letters count too.
_MONTHS = (
    "january januar jänner janvier janv enero gennaio janeiro januari",
    "february februar febr février fevrier févr fevr febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet juil julio luglio julho",
    "august août aout agosto augustus",
    "september sept septembre septiembre setiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dicembre dezembro",
)
_SPREADSHEET_DAYS_AT_1970 = 25_569
_YEARS_AHEAD = 15  # how far a column that nothing marks as one of future dates may reach into the future


class DateRule(NamedTuple):
    """A way to write a date: a `pattern` for the whole cell in lower case, and its `plain` spelling."""

    pattern: str
    plain: str
    example: str
    moment: str


_YEAR, _MONTH, _DAY = "((?:1[6-9]|2[01])[0-9]{2})", "(0[1-9]|1[0-2])", "([0-3][0-9])"
_COMPACT_HOUR = _YEAR + _MONTH + _DAY + "[t_ ]?([01][0-9]|2[0-4])"

# They apply in this order, each to the result of those before.
DATE_RULES = (
    DateRule(
        r"([0-9]{1,2})(\p{L}{3})([0-9]{4}|[0-9]{2})(?:[ :](.+))?", "${1} ${2} ${3} ${4}", "31jan2024", "2024-01-31"
    ),
    DateRule(f"q([1-4])[-/ ]?{_YEAR}", "${2}q${1}", "Q2 2024", "2024-04-01"),
    *(
        DateRule(f"{_YEAR}[-/ ]?q{i + 1}", f"${{1}}-{3 * i + 1:02}", f"2024Q{i + 1}", f"2024-{3 * i + 1:02}-01")
        for i in range(4)
    ),
    DateRule(f"{_YEAR}[- ]?m([0-9]{{1,2}})", "${1}-${2}", "2024M03", "2024-03-01"),
    DateRule(
        f"{_YEAR}[年년] ?([0-9]{{1,2}})[月월] ?([0-9]{{1,2}})[日일](.*)",
        "${1}-${2}-${3}${4}",
        "2024年1月31日",
        "2024-01-31",
    ),
    DateRule(_COMPACT_HOUR, "${1}${2}${3}${4}00", "2024013117", "2024-01-31 17:00"),
    DateRule(_COMPACT_HOUR + ":?([0-5][0-9])z?", "${1}${2}${3}${4}${5}00", "202401311730", "2024-01-31 17:30"),
    DateRule(
        _COMPACT_HOUR + "([0-5][0-9])([0-5][0-9])z?",
        "${1}-${2}-${3} ${4}:${5}:${6}",
        "20240131T173000Z",
        "2024-01-31 17:30",
    ),
    DateRule(
        rf"{_WEEKDAY}(\p{{L}}{{3}} [0-9]{{1,2}}) ([0-9:]{{8}})( \S+)? {_YEAR}",
        "${1} ${4} ${2}${3}",
        "Wed Jan 31 17:30:00 2024",
        "2024-01-31 17:30",
    ),
    DateRule("(.+) at (.+)", "${1} ${2}", "Jan 31, 2024 at 5:30 PM", "2024-01-31 17:30"),
)


class DateCells:
    """Cells that `plain_text` has cleaned, split into the fields of a date.

    `version` 1 of the rules takes any word that starts like a month for one.
    """

    def __init__(self, text: pl.Series, version: int = 2) -> None:
        text = text.str.to_lowercase()
        fields = text.str.extract_groups(_DATE).struct.unnest()
        if version > 1 and fields["a"].null_count() > text.null_count():
            for rule in DATE_RULES:
                text = text.str.replace(f"^(?:{rule.pattern})$", rule.plain)
            fields = text.str.strip_chars().str.extract_groups(_DATE).struct.unnest()
        self._version = version
        self._fields = fields.with_columns(**_make_year(version)) if fields["a"].count() else None
        self._length = len(text)

    def choose_first_year(self, tense: str | None = None) -> int:
        """Return the start of the hundred years in which the two-digit years lie. `tense` may be "past" or "future"."""
        years = [] if self._fields is None else self._fields["year"].drop_nulls().unique().to_list()
        short, full = ([int(year) for year in years if len(year) == length] for length in (2, 4))
        return choose_first_year(short, [year for year in full if 1800 < year < 2200], tense)

    def read(self, first_year: int = POSIX_FIRST_YEAR) -> dict[str, np.ndarray]:
        """Return the days in each of `ORDERS`: NaN where the cell is no date in that order.

        The two differ only for cells like ``01/02/2024``. A year in front, a month's name or points settle the order.
        """
        if self._fields is None or not self._fields["year"].count():
            return {order: np.full(self._length, np.nan) for order in ORDERS}
        days = self._fields.with_columns(first_year=pl.lit(first_year, pl.Int32)).select(**_make_days(self._version))
        return {order: days[order].to_numpy() for order in ORDERS}


def choose_first_year(short: list[int], full: list[int], tense: str | None = None) -> int:
    """Place the two-digit years `short`, beside any `full` ones, and return the start of the century that holds them.

    They lie in the past, unless that would tear a run of years apart. The century also has room for the next years.
    """
    now = datetime.date.today().year
    latest = now if tense == "past" else now + _YEARS_AHEAD
    if full:
        return max(min(latest, int(np.median(full)) + 50), *full) - 99
    if not short:
        return latest - 99
    if tense == "future":
        return now - 49
    past = np.sort(now - (now - np.array(short)) % 100)
    # On the circle of a hundred years, the run starts after the widest step.
    steps = np.diff(past, prepend=past[-1] - 100)
    start = int(steps.argmax())
    is_torn = start > 0 and steps[0] <= 5 and steps[start] > 2 * steps[0]
    if is_torn:
        first, last = int(past[start]), int(past[start - 1]) + 100
        shift = 0 if last <= latest else 100
        first, last = first - shift, last - shift
    elif past[-1] <= now - 95 and tense is None:  # all within the next five years
        first, last = int(past[0]) + 100, int(past[-1]) + 100
    else:
        first, last = int(past[0]), int(past[-1])
    return min(first, max(last, latest) - 99)


@cache
def _make_year(version: int) -> dict[str, pl.Expr]:
    """The field that is the year, or null if the fields cannot be a date."""
    a, b, c, mark = pl.col("a"), pl.col("b"), pl.col("c"), pl.col("mark")
    year = pl.when(a.str.contains(r"^\d{4}$")).then(a).when(c.is_null()).then(b).otherwise(c)
    # Without a day, only 2024-01 and Jan 2024 are dates: 2024.5 is a number, and SET-1001 a code.
    is_month = year.str.contains("^[0-9]{4}$" if version == 1 else "^(?:1[6-9]|2[01])[0-9]{2}$") & (mark != ".")
    is_date = pl.when(c.is_null()).then(is_month).otherwise(year.str.contains("^(?:[0-9]{2}){1,2}$"))
    if version > 1:  # 1 3 10 is a list of numbers
        is_date &= (mark != " ") | (a + b).str.contains(r"\D") | (c.is_not_null() & (year.str.len_chars() == 4))
    return {"year": pl.when(is_date).then(year)}


@cache
def _make_days(version: int) -> dict[str, pl.Expr]:
    """The days in each order. These expressions take long to build."""
    a, b, c, year, first_year = map(pl.col, ("a", "b", "c", "year", "first_year"))
    year_first, no_day = a.str.contains(r"^\d{4}$"), c.is_null()
    number = year.cast(pl.Int32, strict=False)
    full_year = pl.when(year.str.len_chars() == 4).then(number).otherwise(first_year + (number - first_year) % 100)
    named_a, named_b = a.str.contains(r"^\D"), b.str.contains(r"^\D")
    zone = _number("zone_hour") + _number("zone_minute") / 60
    hours = _make_hours() - pl.when(pl.col("zone_sign") == "-").then(-zone).otherwise(zone)

    readings: dict[str, pl.Expr] = {}
    for order in ORDERS:
        month_first = named_a | no_day | (~named_b & (pl.col("mark") != ".") & pl.lit(order == "month-first"))
        month = pl.when(year_first | ~month_first).then(b).otherwise(a)
        day = pl.when(no_day).then(pl.lit("1")).when(year_first).then(c).when(month_first).then(b).otherwise(a)
        spelled = pl.concat_str(full_year, _number_month(month, version), day, separator="-")
        readings[order] = spelled.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64) + hours / 24
    return readings


def read_times(text: pl.Series, version: int = 2) -> np.ndarray:
    """Read cells like ``9:30`` and ``5:45 pm`` as hours. Only in `version` 1 of the rules may they pass 24:00."""
    text = text.str.to_lowercase()
    if version > 1:  # 18.30.00, as in Italy and Finland
        text = text.str.replace(r"^([0-9]{1,2})\.([0-5][0-9])\.([0-5][0-9])$", "${1}:${2}:${3}")
    parts = text.str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    hours = parts.select(pl.when(pl.col("hour").is_not_null()).then(_make_hours())).to_series().to_numpy()
    return hours if version == 1 else np.where(hours <= 24, hours, np.nan)


def dates_from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Read numbers in a column that is known to hold dates: 20240131, or a spreadsheet's day count such as 45322."""
    spelled = pl.Series(numbers).cast(pl.Int64, strict=False).cast(pl.String)
    compact = spelled.str.to_date("%Y%m%d", strict=False).cast(pl.Float64).to_numpy()
    serial = np.where((numbers >= 3000) & (numbers < 100_000), numbers - _SPREADSHEET_DAYS_AT_1970, np.nan)
    return np.where((numbers >= 1e7) & (numbers < 1e8), compact, serial)


def _number_month(month: pl.Expr, version: int) -> pl.Expr:
    numbers = {name: i for i, names in enumerate(_MONTHS, 1) for name in names.split()}
    numbers |= {name[:3]: i for name, i in numbers.items() if not name.startswith("jui")}
    spellings = [month] if version > 1 else [month.str.head(3), month.str.head(4)]
    by_name = [name.replace_strict(numbers, default=None, return_dtype=pl.Int32) for name in spellings]
    return pl.coalesce(month.cast(pl.Int32, strict=False), *by_name)


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Float64, strict=False).fill_null(0)


@cache
def _make_hours() -> pl.Expr:
    hour, half = _number("hour"), pl.col("half")
    hour = pl.when(half == "p").then(hour % 12 + 12).when(half == "a").then(hour % 12).otherwise(hour)
    return hour + _number("minute") / 60 + _number("second") / 3600
