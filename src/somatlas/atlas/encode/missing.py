"""Missing-value codes: those that the user declares, and fill values such as -999 that stand out from a column.

A number is a code only if it is one by convention and also lies far outside the column's other values.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from somatlas.atlas.encode.columns import NO_FILL

# What a survey's respondent says instead of answering, as `answer_key` writes it.
NON_ANSWERS = frozenset(
    {"don't know", "dont know", "do not know", "i don't know", "dk", "can't say", "cannot say", "can't choose"}
    | {"not sure", "unsure", "no opinion", "unknown", "not applicable", "does not apply", "doesn't apply"}
    | {"refused", "refusal", "declined", "no answer", "not answered", "no response", "skipped", "not asked"}
    | {"prefer not to say", "prefer not to answer", "rather not say", "not available", "not stated"}
    | {".a", ".b", ".c", ".d", ".m", ".n", ".r"}  # the usual ones of Stata and SAS
)

ND = ("nd", "n.d.", "n.d", "n/d")  # "not detected" in a laboratory, and "no data" elsewhere
_NAME_OF_ANALYTE = re.compile(
    r"(?i)(?<![a-z])(?:conc|concentration|pp[mbt]|[mµμun]g[ _/]?(?:[md]?l|k?g|m3)|cfu|lead|arsenic|cadmium|mercury|zinc"
    r"|copper|nickel|chromium|nitrate|nitrite|ammonia|phosphate|benzene|pb|cd|hg|zn|cu|ni|cr|no[23]|nh[34]|po4)(?![a-z])"
)

_NINES = [10.0**digits - 1 for digits in range(2, 11)]
_DECIMAL_NINES = [99.9, 99.99, 99.999, 999.9, 999.99, 999.999, 9999.9, 9999.99, 9999.999, 99999.9, 99999.99]
# Those of climate files and rasters.
_OF_FORMATS = [1e20, 1e30, 1e31, 1e32, 1e34, 1e35, 1e36, 1e38, 9.96921e36, 9.969209968386869e36, 3.4028235e38]
_FRACTIONAL = [*_DECIMAL_NINES, *_OF_FORMATS, *np.array(_DECIMAL_NINES + _OF_FORMATS, np.float32).tolist()]
# One of these is enough, wherever it turns up.
FILL_VALUES = sorted(
    {sign * value for value in _NINES + _FRACTIONAL for sign in (-1, 1)}
    | {-6999.0, -888.8, -777.7, -555555555.0, -666666666.0, -888888888.0}  # loggers, and the US census
    | {-999.25, -32767.0, -32768.0, 32767.0, 65535.0, -(2.0**31), 2.0**31 - 1}
)
# "Refused" and "don't know" in surveys. All but the lowest count among whole numbers only.
_LONG_CODES = [code for nines in _NINES[1:] for code in (nines - 3, nines - 2, nines - 1, nines / 9 * 7, nines / 9 * 8)]
_SURVEY_CODES = frozenset(sign * code for code in (66, 77, 88, 97, 98, *_LONG_CODES) for sign in (-1, 1))
_ONE_DIGIT_CODES = frozenset([-9, -8, -7, -2, -1, 9])
_CANDIDATES = frozenset(FILL_VALUES) | _SURVEY_CODES
# In days since 1970: the years 1 and 1753, the first days of spreadsheets, and the start and end of 9999.
FILL_DATES = [-719_162.0, -79_257.0, -25_569.0, -25_568.0, -25_567.0, 2_932_532.0, 2_932_896.0]
_TEN_YEARS = 3653
_FEWEST_VALUES = 5  # that can show what a column's range is
_REPEATED = 3
_LARGEST_PRICE = 10_000.0  # that is likely to be written with nines


class MissingCodes(NamedTuple):
    """What the user says of a column: the cells that are `missing`, and those that are `real` (or "all")."""

    missing: tuple[str, ...] = ()
    real: tuple[str, ...] = ()


class Fill(NamedTuple):
    """A column's `fill_values` and `fill_bounds`, as `Quantity` describes them."""

    values: tuple[float, ...] = ()
    bounds: tuple[float, float] = NO_FILL

    def without(self, real: Iterable[float]) -> "Fill":
        """Return the fill in which these numbers are real values."""
        values, (low, high) = self
        for number in real:
            values = tuple(value for value in values if np.float32(value) != np.float32(number))
            low, high = (NO_FILL[0] if number <= low else low), (NO_FILL[1] if number >= high else high)
        return Fill(values, (low, high))


def to_numbers(codes: Iterable[str]) -> list[float]:
    """Return those of the `codes` that are numbers."""
    numbers = []
    for code in codes:
        try:
            numbers.append(float(code))
        except ValueError:
            continue
    return numbers


def judge_nd(name: str, values: np.ndarray, has_limits: bool) -> bool | None:
    """Say whether ``ND`` among these `values` means "not detected", or None if it may as well mean "no data".

    It does under a name such as ``lead_mg_L``, or in a table that `has_limits` such as ``<0.5``. It does not among
    values that are negative, or all far from 0.
    """
    known = values[~np.isnan(values)]
    if not len(known) or known.min() < 0:
        return False
    if _NAME_OF_ANALYTE.search(name):
        return True
    return False if known.min() > np.median(known) / 3 else True if has_limits else None


def find_fill_dates(days: np.ndarray) -> Fill:
    """Take a usual fill date for missing if it lies over ten years from all other dates."""
    real = days[~np.isin(days, FILL_DATES) & ~np.isnan(days)]
    return Fill((), _snap(real.min() - _TEN_YEARS, real.max() + _TEN_YEARS, FILL_DATES)) if len(real) else Fill()


def find_fill_values(values: np.ndarray, copies: np.ndarray | None, is_price: bool) -> Fill:
    """Find the missing-value codes among a column's `values`, each of which may stand for some `copies`.

    In a column that `is_price`, 99 and 999 are real.
    """
    low, high = float(np.fmin.reduce(values, initial=np.nan)), float(np.fmax.reduce(values, initial=np.nan))
    if not math.isfinite(high - low):
        return Fill()
    is_round = low <= -200 and low % 100 == 0
    if not (is_round or high == 9 or low in _ONE_DIGIT_CODES or low in _CANDIDATES or high in _CANDIDATES):
        return Fill((), _find_bounds(low, high, is_price) if len(values) >= _FEWEST_VALUES else NO_FILL)

    known = ~np.isnan(values)
    distinct, counts = np.unique(values[known], return_counts=True)
    if copies is not None:
        counts = np.bincount(np.searchsorted(distinct, values[known]), copies[known])
    codes = _find_far_codes(distinct, counts, is_price)
    is_real = ~np.isin(distinct, codes)
    codes += _find_one_digit_codes(distinct[is_real], counts[is_real])
    real = distinct[~np.isin(distinct, codes)]
    return Fill(tuple(sorted(codes)), _find_bounds(real[0], real[-1], is_price) if len(real) > 1 else NO_FILL)


def _find_bounds(low: float, high: float, is_price: bool, is_repeated: bool = False) -> tuple[float, float]:
    """How far from real values between `low` and `high` a code must lie. One that is repeated may lie nearer."""
    span = high - low
    below = -1.0 if low >= 0 else low - max(span, -low) / (4 if is_repeated else 2)
    above = max(2 * high, high + span * (1 if is_repeated else 4), _LARGEST_PRICE if is_price else 0)
    return (below, above) if is_repeated else _snap(below, above, FILL_VALUES)


def _snap(below: float, above: float, codes: list[float]) -> tuple[float, float]:
    """Move bounds out to the nearest of the sorted `codes`, so that a model file does not give away a row's value."""
    n_below, first_above = bisect_right(codes, below), bisect_left(codes, above)
    return (codes[n_below - 1] if n_below else NO_FILL[0]), (
        codes[first_above] if first_above < len(codes) else NO_FILL[1]
    )


def _find_far_codes(distinct: np.ndarray, counts: np.ndarray, is_price: bool) -> list[float]:
    """Return the codes of two digits or more among a column's sorted `distinct` values."""
    is_candidate = np.isin(distinct, list(_CANDIDATES))
    # A sensor's own code, such as -200: round, often repeated, and among many different measurements.
    is_round = distinct[0] <= -200 and distinct[0] % 100 == 0 and not is_price
    is_candidate[0] |= is_round and counts[0] >= max(5, 0.005 * counts.sum()) and len(distinct) > 20
    if is_candidate.all():
        return []
    first, last = np.flatnonzero(~is_candidate)[[0, -1]]
    others = distinct[first : last + 1]
    is_whole = bool((others == np.round(others)).all())
    has_range = len(others) > 1 and counts[first : last + 1].sum() >= _FEWEST_VALUES
    is_price |= len(others) > 1 and others[0] > 0 and bool((np.floor(others) % 10 == 9).mean() > 0.5)  # 19, 29, 49

    codes: list[float] = []
    low, high = others[0], others[-1]
    # From the inside outwards: a candidate that proves real widens the range for the next one.
    for i in [*range(first - 1, -1, -1), *range(last + 1, len(distinct))]:
        value, is_repeated = float(distinct[i]), counts[i] >= _REPEATED
        below, above = _find_bounds(low, high, is_price, is_repeated)
        is_far = value <= below or (value >= above and has_range)
        if value in _SURVEY_CODES:
            # Beside 99 and its kin a single one is enough.
            below, above = _find_bounds(low, high, is_price, is_repeated=True)
            has_kin = is_repeated or np.count_nonzero(is_candidate & ((distinct <= below) | (distinct >= above))) > 1
            is_far = (is_whole or value < -100) and has_range and has_kin and (value <= below or value >= 2 * above)
        if is_far:
            codes.append(value)
        else:
            low, high = min(low, value), max(high, value)
    return codes


def _find_one_digit_codes(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return codes such as 9 on a scale of 1 to 5, or -9 and -1 among whole numbers that are never negative."""
    if counts.sum() < 4 * _FEWEST_VALUES or (distinct != np.round(distinct)).any():
        return []
    count = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    codes = []
    negative = {value for value in count if value < 0}
    if negative <= _ONE_DIGIT_CODES and len(count) - len(negative) > 1:
        is_scale = distinct[-1] <= 11
        codes += [value for value in negative if value <= -7 and (is_scale or count[value] >= _REPEATED)]
        # Next to 0, -1 is a number like any other. So it is on a scale such as -2, -1, 1, 2.
        near = [value for value in negative if value > -7]
        if near and 0 not in count and distinct[-1] >= 4 and sum(map(count.__getitem__, near)) >= _REPEATED:
            codes += near
    if distinct[-1] == 9:
        scale = [value for value in count if 0 <= value < 7 or (value == 7 and 6 in count)]
        if 1 < len(scale) == scale[-1] - scale[0] + 1 and scale[0] <= 1 and not (scale[-1] > 5 and 8 in count):
            # A scale ends at an answer that many gave, where a count thins out and may well jump to 9.
            top, share = count[scale[-1]], count[scale[-1]] / counts.sum()
            ends = top >= (5 if scale[-1] <= 5 else 15) and share >= 0.05
            if ends or (scale[-1] <= 5 and count[9] >= max(_REPEATED, 2 * top)):
                codes += [value for value in count if value > scale[-1]]
    return codes
