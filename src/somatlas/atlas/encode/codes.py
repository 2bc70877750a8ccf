"""Cells that look like numbers or dates and are codes: postal codes, diagnoses, versions, part numbers."""

import re
from collections.abc import Callable
from typing import NamedTuple

from somatlas.atlas.encode.levels import name_words

_DOTTED = re.compile(r"[A-Za-z]?[0-9]+(?:\.[0-9]{1,4})*")
_NAME_OF_DOTTED_CODES = re.compile(
    r"(?:(?:.* )?(?:version|ver|code|icd ?\d*(?: ?cm)?)|(?:(?:primary|secondary|main|principal|admit\w*) )?"
    r"(?:diag|diagnosis|dx|section|subsection|clause|chapter|paragraph|release|firmware|wbs))(?: no| number)? ?\d*"
)
_NAME_OF_DATES = re.compile("(?i)dat|day|born|birth|dob|tag|start|end|time")


class CodeRule(NamedTuple):
    """A sign that cells which look like numbers or dates are codes. `test` gets the column's name and some cells."""

    test: Callable[[str, list[str]], bool]
    name: str
    example: tuple[str, ...]


def has_fraction(cell: str) -> bool:
    """Whether a cell has a digit other than 0 after a point."""
    return bool(cell.partition(".")[2].strip("0"))


def _have_leading_zeros(name: str, cells: list[str]) -> bool:
    return all(map(str.isdigit, cells)) and any(cell[0] == "0" and len(cell) > 2 for cell in cells)


def is_name_of_codes(name: str) -> bool:
    """Whether a column has a name like ``icd9``, ``app_version`` or ``section``."""
    return bool(_NAME_OF_DOTTED_CODES.fullmatch(" ".join(name_words(name))))


def _are_named_as_codes(name: str, cells: list[str]) -> bool:
    is_measured = len(cells) > 40 and name_words(name)[0] in ("release", "section")  # of a drug, or of a wire
    return (
        is_name_of_codes(name)
        and not is_measured
        and all(map(_DOTTED.fullmatch, cells))
        and any(map(has_fraction, cells))
    )


def _have_counters(name: str, cells: list[str]) -> bool:
    """1.10 comes after 1.9 and differs from 1.1. Among measurements there would also be 1.05 or 1.75."""
    if not any(cell.endswith(".10") for cell in cells) or not all(map(_DOTTED.fullmatch, cells)):
        return False
    counters = {cell.partition(".")[2] for cell in cells} - {""}
    has_neighbours = "10" in counters and len(counters & {"1", "2", "9", "11"}) > 1 and bool(counters & {"1", "9"})
    return has_neighbours and counters <= {*map(str, range(31))}


def _are_diagnoses(name: str, cells: list[str]) -> bool:
    """ICD-9 has three digits before the point, with zeros in front, and a few codes that start with V or E."""
    if not all(re.fullmatch(r"(?:[0-9]{1,3}|V[0-9]{2}|E[0-9]{3})(?:\.[0-9]{1,2})?", cell) for cell in cells):
        return False
    is_padded = len({*map(len, cells)}) > 1 and any(re.match(r"0[0-9]{2}\.", cell) for cell in cells)
    return is_padded or len({cell for cell in cells if cell[0] in "VE"}) > 1


def _have_several_points(name: str, cells: list[str]) -> bool:
    """1.2.10 is a version, where 01.02.10 and 31.1.24 are dates and 1.234.567 is a number."""
    triples = [cell.split(".") for cell in cells if cell.count(".") > 1]
    if not triples or not all(map(_DOTTED.fullmatch, cells)):
        return False
    if all(len(field) == 3 for fields in triples for field in fields[1:]):
        return False
    may_be_dates = 2 * len(triples) > len(cells) and all(len(fields) == 3 for fields in triples)
    if not may_be_dates or any(len(fields[2]) == 1 and len(fields[0]) < 4 for fields in triples):
        return 20 * len(triples) > len(cells)
    days = [day for day, _, _ in triples if day.isdigit()]
    is_dated = any(len(field) == 4 or (len(field) == 2 and field[0] == "0") for fields in triples for field in fields)
    return not (is_dated or _NAME_OF_DATES.search(name) or any(int(day) > 12 for day in days))


def _have_one_prefix(name: str, cells: list[str]) -> bool:
    """These stand for months in some languages, but then not every date would be in that month."""
    prefixes = {cell[:4].lower() for cell in cells}
    return len(prefixes) == 1 and bool(re.fullmatch("(?:set|gen|out|mag|ago|dic|ene|mei|lug|ott)[- /]", min(prefixes)))


def _are_seasons(name: str, cells: list[str]) -> bool:
    matches = (re.fullmatch(r"[0-9]{2}([0-9]{2})[-/]([0-9]{2})", cell) for cell in cells)
    return all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in matches)


CODE_RULES = (
    CodeRule(_have_leading_zeros, "area", ("02134", "10001")),
    CodeRule(_are_named_as_codes, "icd9", ("250.0", "250.00", "401.9")),
    CodeRule(_have_counters, "item", ("1.1", "1.2", "1.9", "1.10")),
    CodeRule(_are_diagnoses, "cause", ("008.45", "401.9", "V45.81")),
    CodeRule(_have_several_points, "tool", ("1.2.10", "1.3.11")),
    CodeRule(_have_one_prefix, "part", ("SET-2001", "SET-2002")),
    CodeRule(_are_seasons, "season", ("2010-11", "2011-12")),
)
