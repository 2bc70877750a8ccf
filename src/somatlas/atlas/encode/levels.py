"""When two cells name the same category, when a cell names none, and the words in a column's name."""

import re
from functools import lru_cache

from somatlas.io.words import MISSING, match_key, tidy

_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_TWO_LETTER_CODE = re.compile(r"[A-Z][A-Za-z]")
_STOP_AFTER_WORD = re.compile(r"(?<=[^\W\d])\.$")


def level_text(cell: str, keeps_zeros: bool = False) -> str:
    """Tidy a cell. Unless it `keeps_zeros`, 2007.0 is 2007: pandas makes floats of integers with a missing value."""
    text = tidy(cell)
    whole = None if keeps_zeros else _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


@lru_cache(1024)  # a survey has the same few answers in every column
def level_key(text: str, keeps_case: bool = False) -> str:
    """Unless it `keeps_case`, neither letter case nor a full stop after a word makes another category."""
    return text if keeps_case else _STOP_AFTER_WORD.sub("", match_key(text))


def answer_key(text: str) -> str:
    """Return a key by which to look up an answer, whatever its case, apostrophes, hyphens and underscores."""
    return level_key(re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])", " ", text.replace("\u2019", "'")))


def find_missing_words(texts: list[str]) -> frozenset[str]:
    """Return the words that are missing values among categories with these `texts`.

    There "none" is an answer, NA may be Namibia or North America, and a minus is the opposite of a plus.
    """
    others = [text for text in texts if text.lower() not in MISSING]
    real = {"none", "nil", "missing"}
    if sum(bool(_TWO_LETTER_CODE.fullmatch(text)) for text in others) > max(1, len(others) / 2):
        real.add("na")
    if "+" in others:
        real |= {"-", "--", "---"}
    return MISSING - real


def natural_order(key: str) -> tuple[list[str], str]:
    """Put 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", key)], key


def name_words(name: str) -> list[str]:
    """Split ``bodyMass_kg`` into body, mass and kg. There is always at least one word."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
