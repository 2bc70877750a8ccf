"""Answers that are ranges of numbers, such as ``18-34`` or ``$50k or more``. Their numbers give them an order."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from somatlas.io.words import match_key


class Band(NamedTuple):
    """The numbers from `low` to `high`, and the `unit` after them, which may be empty."""

    low: float
    high: float
    unit: str = ""


class BandRule(NamedTuple):
    """A way to write a band. `pattern` matches a whole cell in lower case. An end that it lacks is open."""

    pattern: str
    example: str
    band: Band


_AMOUNT = r"-?(?:[0-9]{1,3}(?:[,. ][0-9]{3})+|[0-9]+(?:\.[0-9]+)?)k?"
_LOW, _HIGH = (rf"[$€£]? ?(?P<{end}>{_AMOUNT}) ?[%$€£]?" for end in ("low", "high"))
_UNIT = r" ?(?P<unit>(?:[^\W\d]|[ /]){0,30}?)"
_UPWARDS = "more|older|over|above|higher|up"
_DOWNWARDS = "less|fewer|younger|under|below|lower"

BAND_RULES = (
    BandRule(rf"{_LOW} ?(?:[-\u2013\u2014]|to(?: under| less than)?) ?{_HIGH}{_UNIT}", "18-34", Band(18, 34)),
    BandRule(rf"[(\[](?P<low>{_AMOUNT}), ?(?P<high>{_AMOUNT})[)\]]", "(0, 10]", Band(0, 10)),  # from R and pandas
    BandRule(rf"(?:<=?|≤|under|below|less than|fewer than|up to) ?{_HIGH}{_UNIT}", "under 18", Band(-math.inf, 18)),
    BandRule(rf"{_HIGH}{_UNIT} (?:or|and) (?:{_DOWNWARDS})", "$25k or less", Band(-math.inf, 25_000)),
    BandRule(rf"(?:>=?|≥|over|above|more than|at least) ?{_LOW}{_UNIT}", "over 5 years", Band(5, math.inf, "year")),
    BandRule(rf"{_LOW}(?:\+| or more){_UNIT}", "65+", Band(65, math.inf)),
    BandRule(rf"{_LOW}{_UNIT} (?:or|and) (?:{_UPWARDS})", "65 years and over", Band(65, math.inf, "year")),
    BandRule(rf"(?=(?P<high>{_AMOUNT})){_LOW}{_UNIT}", "3", Band(3, 3)),
)


def read_band(text: str) -> Band | None:
    """Return the band that a cell names, if any."""
    key = match_key(text)
    for rule in BAND_RULES if len(key) < 80 else ():
        if match := re.fullmatch(rule.pattern, key):
            parts = match.groupdict()
            low, high = _read_amount(parts.get("low", "-inf")), _read_amount(parts.get("high", "inf"))
            if parts.get("high", "").endswith("k") and 0 < 1000 * low < high:  # 25-50k
                low *= 1000
            return Band(low, high, parts.get("unit", "").removesuffix(" old").removesuffix("s"))
    return Band(0, 0) if key in ("none", "never") else None


def sort_bands(texts: Sequence[str]) -> list[str] | None:
    """Return the `texts` from the lowest up, if they are three or more bands of one unit that do not overlap."""
    bands = {band: text for text in texts if (band := read_band(text)) and band.low <= band.high}
    if len(bands) < max(3, len(texts)) or len({band.unit for band in bands} - {""}) > 1:
        return None
    ordered = sorted(bands, key=lambda band: (band.high, band.low))
    has_range = any(0 < band.high - band.low < math.inf for band in ordered)
    overlap = any(lower.high > upper.low > -math.inf for lower, upper in pairwise(ordered))
    return [bands[band] for band in ordered] if has_range and not overlap else None


def _read_amount(text: str) -> float:
    digits = re.sub(r"[, ]|(?<=[0-9])\.(?=(?:000|999|001)\b)|\.(?=.*\.)", "", text.removesuffix("k"))  # 25.000 € too
    return float(digits) * (1000 if text.endswith("k") else 1)
