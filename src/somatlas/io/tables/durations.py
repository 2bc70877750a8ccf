"""Text to lengths of time in seconds, and back."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl


class DurationRule(NamedTuple):
    """A way to write a duration. `pattern` matches a whole cell in lower case, after any minus sign."""

    pattern: str
    example: str
    seconds: float


_SECONDS = {"weeks": 604_800, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1, "milliseconds": 0.001}
_WORDS = "w|wks?|weeks?", "d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?", "ms"
_AMOUNT = r"[0-9]+(?:\.[0-9]+)?"
_IN_WORDS = "".join(
    f"(?:(?P<{part}>{_AMOUNT}) ?(?:{words}),? ?)?" for part, words in zip(_SECONDS, _WORDS, strict=True)
)
_TWO_FIELDS = r"(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])"
_AND_SECONDS = r":(?P<seconds>[0-5][0-9](?:\.[0-9]+)?)"

DURATION_RULES = (
    DurationRule(_TWO_FIELDS, "45:30", 163_800),  # or minutes and seconds, which only the column can tell
    DurationRule(_TWO_FIELDS + _AND_SECONDS, "-1:02:10", -3730),
    DurationRule(r"(?P<minutes>[0-9]+):(?P<seconds>[0-5][0-9]\.[0-9]+)", "45:30.2", 2730.2),
    DurationRule(r"(?P<days>[0-9]+) ?d(?:ays?)?,? \+?" + _TWO_FIELDS + _AND_SECONDS, "1 day, 2:00:00", 93_600),
    DurationRule(r"(?P<hours>[0-9]+) ?h ?(?P<minutes>[0-5][0-9])", "1h30", 5400),
    DurationRule(_IN_WORDS, "1 hr 30 min", 5400),
    DurationRule(
        rf"p(?:(?P<days>[0-9]+)d)?(?:t(?:(?P<hours>{_AMOUNT})h)?(?:(?P<minutes>{_AMOUNT})m)?(?:(?P<seconds>{_AMOUNT})s)?)?",
        "P1DT30M",
        88_200,
    ),
    DurationRule("(?P<seconds>0)", "0", 0),
)


def is_duration(cell: str) -> bool:
    """Whether one cell is written like a duration."""
    matches = (re.fullmatch(f"-?{rule.pattern}", cell.strip().lower()) for rule in DURATION_RULES)
    return any(match and match.lastindex for match in matches)


def read_durations(text: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Read cells that `plain_text` has cleaned.

    Returns their seconds, NaN where no rule matches, and marks the cells like ``45:30``, which are read as hours.
    """
    text = text.str.to_lowercase()
    seconds = np.full(len(text), np.nan)
    for rule in DURATION_RULES:
        if not len(rows := np.flatnonzero(np.isnan(seconds))):
            break
        parts = text.gather(rows).str.extract_groups(f"^-?{rule.pattern}$").struct.unnest()
        amounts = parts.cast(pl.Float64).to_numpy() * [_SECONDS[part] for part in parts.columns]
        if "days" in parts.columns and ":" in rule.pattern:  # Python and pandas write -1 hour as -1 day, 23:00:00
            amounts[text.gather(rows).str.starts_with("-").fill_null(False).to_numpy(), 1:] *= -1
        seconds[rows] = np.where(np.isnan(amounts).all(axis=1), np.nan, np.nansum(amounts, axis=1))
    seconds[text.str.starts_with("-").fill_null(False).to_numpy()] *= -1
    return seconds, text.str.contains(f"^-?{_TWO_FIELDS}$").fill_null(False).to_numpy()


def spell_duration(seconds: float, decimals: int = 0) -> str:
    """Write a duration as ``45:30:00``, with at most so many `decimals` of a second."""
    minutes, rest = divmod(round(abs(seconds), decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{'-' if seconds < 0 else ''}{hours}:{minutes:02}:" + f"{rest:06.3f}".rstrip("0").rstrip(".")
