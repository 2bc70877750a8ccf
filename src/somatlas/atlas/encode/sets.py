"""Cells that list several options, as "select all that apply" leaves them: ``Tea;Coffee``, ``1,3,5``."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from somatlas.atlas.encode.levels import level_key, level_text, natural_order
from somatlas.io.words import MISSING

SEPARATORS = ";|,\n "
_MOST_OPTIONS, _FEW_OPTIONS = 100, 20
_LONGEST_CELL, _LONGEST_OPTION = 5000, 150
_CODE = re.compile("[1-9]|[1-4][0-9]")
_SURE_PAIRS = 6  # so many different decimals would all be ascending once in a hundred times


class SetGuess(NamedTuple):
    """A column's `separator`. Cells like ``1,3`` `may_be_numbers`, and with few of them the guess `is_in_doubt`."""

    separator: str
    may_be_numbers: bool = False
    is_in_doubt: bool = False


def split_options(cell: str, separator: str) -> list[str]:
    """Return the options in a cell. It may be a list in brackets, and a separator within parentheses is text."""
    cell = cell.strip()
    if is_list := cell[:1] + cell[-1:] in ("[]", "{}") or (cell.startswith('c("') and cell.endswith('")')):  # of R
        cell, separator = cell.removeprefix("c")[1:-1], ","
    parts = cell.split(separator)
    if "(" in cell and len(cell) < _LONGEST_CELL:
        parts = re.findall(rf"(?:\([^()]*\)|[^{re.escape(separator)}])+", cell)
    options = (level_text(part.strip(" '\"") if is_list else part) for part in parts)
    return [option for option in options if option.lower() not in MISSING or (option.lower() == "none" != cell.lower())]


def guess_set(counts: Mapping[str, int]) -> SetGuess | None:
    """Say whether a column whose different cells have these `counts` lists options."""
    joined = "".join(counts)
    if len(joined) > 10 * _LONGEST_OPTION * len(counts):
        return None
    for separator in SEPARATORS:
        if separator not in joined or (separator == " " and not joined.replace(" ", "").isdigit()):
            continue
        lists = {cell: [*map(level_key, split_options(cell, separator))] for cell in counts}
        if not _are_options([(options, counts[cell]) for cell, options in lists.items() if options]):
            continue
        # Two numbers with a comma or a space between them may be one number.
        is_numeric = separator in ", " and all(re.fullmatch(r"[-+$€£0-9.,% ]+", cell) for cell in lists if lists[cell])
        return _guess_codes(lists, separator) if is_numeric else SetGuess(separator)
    return None


def choose_separator(counts: Mapping[str, int]) -> str:
    """Return the separator of a column that is known to list options."""
    guess = guess_set(counts)
    joined = "".join(counts)
    return guess.separator if guess else next((mark for mark in SEPARATORS[:-1] if mark in joined), SEPARATORS[0])


def list_options(counts: Mapping[str, int], separator: str) -> tuple[str, ...]:
    """Return a column's options, each in its commonest spelling. Among many, write-in answers are left out."""
    spellings: dict[str, Counter[str]] = {}
    for cell, count in counts.items():
        for option in split_options(cell, separator):
            spellings.setdefault(level_key(option), Counter())[option] += count
    keys = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
    if len(keys) > _FEW_OPTIONS:
        keys = [key for key in keys[:_MOST_OPTIONS] if spellings[key].total() > 1] or keys[:_MOST_OPTIONS]
    return tuple(spellings[key].most_common(1)[0][0] for key in sorted(keys, key=natural_order))


def _are_options(lists: list[tuple[list[str], int]]) -> bool:
    """Whether the lists, each with its count, draw again and again on a few short options."""
    uses: Counter[str] = Counter()
    later: Counter[str] = Counter()
    for options, count in lists:
        uses.update(dict.fromkeys(options, count))
        later.update(dict.fromkeys(options[1:], count))
    recurring = [option for option, count in uses.most_common(_MOST_OPTIONS) if count > 2]
    if not later or len(recurring) < 2 or max(map(len, recurring)) > _LONGEST_OPTION:
        return False
    firsts = {options[0] for options, _ in lists}
    lengths = {len(options) for options, _ in lists}
    return (
        sum(uses[option] for option in recurring) >= 0.8 * uses.total()
        and all(len(set(options)) == len(options) for options, _ in lists)
        # In "Paris, France" the second word is never a first one. In a set it is, now and then.
        and sum(count for option, count in later.items() if option in firsts) > later.total() / (2 + (len(lengths) > 1))
        and lengths != {len(uses)}  # a ranking of all the options
    )


def _guess_codes(lists: Mapping[str, list[str]], separator: str) -> SetGuess | None:
    if not all(_CODE.fullmatch(option) for options in lists.values() for option in options):
        return None
    if separator == " " or any(len(options) > 2 or ", " in cell for cell, options in lists.items()):
        return SetGuess(separator)
    # Exports list the codes in order. Halves, as in 1,5 and 2,5, all end alike.
    pairs = {(int(options[0]), int(options[1])) for options in lists.values() if len(options) == 2}
    if any(first > second for first, second in pairs) or len({second for _, second in pairs}) < 2:
        return None
    return SetGuess(separator, True, len(pairs) < _SURE_PAIRS)
