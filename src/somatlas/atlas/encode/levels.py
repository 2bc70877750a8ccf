"""When two cells name the same category, and when a cell names none."""

import re

from somatlas.io.words import MISSING, match_key, tidy

_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_TWO_LETTER_CODE = re.compile(r"[A-Z][A-Za-z]")
_STOP_AFTER_WORD = re.compile(r"(?<=[^\W\d])\.$")


def level_text(cell: str) -> str:
    """2007.0 is 2007: a column of whole numbers turns into floats as soon as pandas meets a gap in it."""
    text = tidy(cell)
    return whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(text)) else text


def level_key(text: str, keeps_case: bool) -> str:
    """Unless it `keeps_case`, neither letter case nor a full stop after a word makes another category."""
    return text if keeps_case else _STOP_AFTER_WORD.sub("", match_key(text))


def gap_words(texts: list[str]) -> frozenset[str]:
    """Among categories, "none" is an answer, NA may be Namibia or North America, and a minus is the other of a plus."""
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
