"""SQL that reads a column's cells as the map does, whichever type a database has given them.

A loader may keep ``1`` as text, or make it ``1.0`` or ``true``. So every cell is first cast to text, and then read in
steps. A step is an expression in which `PREVIOUS` stands for the result of the step before it.
"""

import math
import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.encode.columns import Category, Column, Ordered, Quantity, SetOption
from somatlas.atlas.encode.missing import to_numbers
from somatlas.io.output.write import as_text

PREVIOUS = X = "\0"  # no name or value that is written into a query holds it
_MOST_EXCEPTIONS = 64  # cells that a formula misreads, and that are listed with their values
_DAYS_SINCE_MARCH = (306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275)
_BOOLEANS = (("true", "1", "1.0", "yes", "t", "y"), ("false", "0", "0.0", "no", "f", "n"))
_READ_AS_NULL = ("none", "na", "n/a", "null", "nan")  # by pandas
_NUMBER = (
    f"CASE WHEN LTRIM({X}, '+-.0123456789e') = '' AND LTRIM({X}, '+-.e') <> '' AND {X} NOT LIKE '%.%.%' "
    f"AND REPLACE({X}, 'e-', '') NOT LIKE '_%-%' THEN CAST({X} AS DOUBLE PRECISION) END"
)


class Reading(NamedTuple):
    """The `steps` from a cell to its value, and the `values` that SQLite got from them, with NaN for NULL."""

    steps: list[str]
    values: np.ndarray


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def spell_float(value: float) -> str:
    """Write a number that may follow any operator. Two minus signs in a row would start a comment."""
    if math.isnan(value):
        return "NULL"
    return f"({value:.15g})" if value < 0 else f"{abs(value):.15g}"


def find_reading(column: Column, cells: pl.Series, values: np.ndarray, labels: Mapping[str, str]) -> Reading | None:
    """Return the steps that give `cells` their `values`, or None if SQL would misread most of them.

    The value of a category is the index of its level. A database may hold the codes for which the cells are `labels`.
    """
    keeps_case = isinstance(column, Category) and column.keeps_case
    trimmed = f"TRIM(CAST({X} AS VARCHAR))"
    steps = [f"COALESCE({trimmed if keeps_case else f'LOWER({trimmed})'}, '')"]
    spelled = as_text(cells).fill_null("")
    first_rows = spelled.arg_unique().to_numpy()
    texts = spelled.gather(first_rows).to_list()
    indices = spelled.cast(pl.Enum(texts)).to_physical().to_numpy()
    wanted = (np.where(values < 0, np.nan, values) if isinstance(column, Category) else values)[first_rows]

    if isinstance(column, Category | Ordered) and not isinstance(column, SetOption):
        ranks = range(len(column.levels)) if isinstance(column, Category) else column.ranks
        known = dict(zip(column.levels, ranks, strict=True)) | dict(zip(texts, wanted.tolist(), strict=True))
        known = {code: known[label] for code, label in labels.items() if label in known} | known
        steps.append(_look_up(known, keeps_case, "NULL"))
        return Reading(steps, _run(steps, texts)[indices])

    candidates = [[*steps, *formula] for formula in _list_formulas(column, texts)]
    counts, best = np.bincount(indices), None
    for candidate in candidates:
        found = _run(candidate, texts)
        is_wrong = ~np.isclose(found, wanted, rtol=1e-6, atol=0, equal_nan=True)
        if best is None or counts[is_wrong].sum() < counts[best[2]].sum():
            best = candidate, found, is_wrong
        if np.count_nonzero(is_wrong) <= len(texts) / 10:
            break
    assert best is not None
    steps, found, is_wrong = best
    if is_wrong.any():
        commonest = np.argsort(-counts * is_wrong, kind="stable")[: min(is_wrong.sum(), _MOST_EXCEPTIONS)]
        steps = _add_exceptions(steps, {texts[i]: wanted[i] for i in commonest})
        found = _run(steps, texts)
        is_wrong[commonest] = False
    return None if counts[is_wrong].sum() > counts[~np.isnan(wanted)].sum() / 2 else Reading(steps, found[indices])


def _run(steps: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Return what SQLite makes of each text, shape (n_texts,)."""
    query = "SELECT x FROM cells"
    for step in steps:
        query = f"SELECT {step.replace(PREVIOUS, 'x')} AS x FROM ({query} LIMIT -1 OFFSET 0)"  # each step runs once
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE cells (x)")
        database.executemany("INSERT INTO cells VALUES (?)", zip(texts))
        return np.array(database.execute(query).fetchall(), float)[:, 0]


def _look_up(values: Mapping[str, float], keeps_case: bool, otherwise: str) -> str:
    """Return a step that gives each text its value, also in the spellings that a loader may turn it into."""
    by_key: dict[str, float] = {}
    for text, value in values.items():
        text = text.strip(" ")
        # SQLite lowers only ASCII letters.
        for key in [text] if keeps_case else [text.lower(), text.encode().lower().decode()]:
            by_key.setdefault(key, value)
    for key, value in list(by_key.items()):
        for alias in _list_aliases(key.lower()) if not math.isnan(value) or otherwise != "NULL" else ():
            by_key.setdefault(alias, value)
    groups: dict[str, list[str]] = {}
    for key, value in by_key.items():
        groups.setdefault(spell_float(value), []).append(quote_text(key))
    cases = [f"WHEN {X} IN ({', '.join(keys)}) THEN {value}" for value, keys in groups.items() if value != otherwise]
    return f"CASE {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise


def _list_aliases(key: str) -> list[str]:
    aliases = [alias for words in _BOOLEANS if key in words for alias in words[:3]]
    for number in filter(math.isfinite, to_numbers([key])):
        aliases += [repr(number), f"{number:.15g}"]
    if re.fullmatch(r"\d\d?:\d\d", key):
        aliases.append(f"{key:0>5}:00")
    return [*aliases, ""] if key in _READ_AS_NULL else aliases


def _add_exceptions(steps: list[str], exceptions: Mapping[str, float]) -> list[str]:
    """Return steps in which the listed cells bypass the formula."""
    formula = steps[1]
    for step in steps[2:]:
        formula = step.replace(PREVIOUS, f"({formula})")
    return [steps[0], _look_up(exceptions, False, formula)]


def _list_formulas(column: Quantity, texts: Sequence[str]) -> list[list[str]]:
    """Return the ways in which the column may be written, each as the steps from a trimmed text to its value."""
    if isinstance(column, SetOption):
        mark = quote_text(column.separator)
        listing = f"{mark} || REPLACE({X}, ' ', '') || {mark}"
        option = quote_text(column.separator + column.option.replace(" ", "") + column.separator)
        return [[f"CASE WHEN REPLACE({listing}, LOWER({option}), '') = {listing} THEN 0 ELSE 1 END"]]
    if column.kind == "date":
        return [[_reorder_date(texts, is_day_first), _count_days()] for is_day_first in (True, False)]
    if column.kind == "time":
        return [[f"CASE WHEN {X} LIKE '_:%' THEN '0' || {X} ELSE {X} END", _count_hours(1, "NULL")]]
    if column.kind == "duration":
        return [[_NUMBER], [_count_seconds(3600)], [_count_seconds(60)]]

    number = _NUMBER
    for code in sorted({*column.fill_values, *filter(math.isfinite, to_numbers(column.missing))})[:_MOST_EXCEPTIONS]:
        number = f"NULLIF({number}, {spell_float(code)})"
    bare = f"REPLACE({X}, ' ', '')"
    if column.unit:
        bare = f"REPLACE({bare}, LOWER({quote_text(column.unit.replace(' ', ''))}), '')"
    with_point = f"REPLACE({bare}, ',', '')"
    with_comma = f"CASE WHEN {X} LIKE '%,%' THEN REPLACE(REPLACE({bare}, '.', ''), ',', '.') ELSE {bare} END"
    with_groups = f"REPLACE(REPLACE({bare}, '.', ''), ',', '.')"
    formulas = [[cleaning, number] for cleaning in (with_point, with_comma, with_groups)]
    if column.unit == "%":
        formulas = [[cleaning, f"{number} / 100"] for cleaning, _ in formulas] + formulas
    is_plain = not column.unit and not any("," in text for text in texts)
    return [[number], *formulas] if is_plain else formulas


def _cut_number(start: int, length: int = 2) -> str:
    return f"CAST(SUBSTR({X}, {start}, {length}) AS INTEGER)"


def _reorder_date(texts: Sequence[str], is_day_first: bool) -> str:
    """Return a step that writes dates such as 1/2/2024 as 2024-02-01, which is how a typed date is cast to text."""
    cases = []
    marks = {match[1] for text in texts if (match := re.match(r" *\d\d?([-/.])\d\d?\1\d{4}", text))}
    for mark in sorted(marks):
        for first, second in ((2, 2), (1, 2), (2, 1), (1, 1)):
            fields = [
                ("'0' || " if length == 1 else "") + f"SUBSTR({X}, {start}, {length})"
                for start, length in ((1, first), (first + 2, second))
            ]
            day, month = fields if is_day_first else fields[::-1]
            year, clock = f"SUBSTR({X}, {first + second + 3}, 4)", f"SUBSTR({X}, {first + second + 7})"
            pattern = mark.join(["_" * first, "_" * second, "____%"])
            cases.append(f"WHEN {X} LIKE '{pattern}' THEN {year} || '-' || {month} || '-' || {day} || {clock}")
    iso = f"REPLACE({X}, '/', '-')"
    return f"CASE {' '.join(cases)} ELSE {iso} END" if cases else iso


def _count_days() -> str:
    """Return a step from an ISO date to days since 1970. It is exact from 1901 to 2099."""
    year = f"({_cut_number(1, 4)} - CASE WHEN {_cut_number(6)} < 3 THEN 1 ELSE 0 END)"
    months = " ".join(f"WHEN {month} THEN {days}" for month, days in enumerate(_DAYS_SINCE_MARCH, 1))
    days = f"365.25 * {year} - 0.25 * ({year} % 4) + CASE {_cut_number(6)} {months} END + {_cut_number(9)} - 719484"
    digits = f"SUBSTR({X}, 1, 4) || SUBSTR({X}, 6, 2) || SUBSTR({X}, 9, 2)"
    is_date = f"{X} LIKE '____-__-__%' AND LTRIM({digits}, '0123456789') = ''"
    return f"CASE WHEN {is_date} THEN {days} + {_count_hours(12, '0')} / 24.0 END"


def _count_hours(start: int, otherwise: str) -> str:
    """Return a step from a clock such as 18:30:15 or 06:30 pm, which begins at the character `start`, to hours."""

    def is_clock(pattern: str) -> str:
        digits = f"REPLACE(SUBSTR({X}, {start}, {len(pattern)}), ':', '')"
        tests = f"LTRIM({digits}, '0123456789') = '' AND LENGTH({digits}) = {pattern.count('_')}"
        return f"SUBSTR({X}, {start}) LIKE '{pattern}%' AND {tests}"

    hour = _cut_number(start)
    hours = f"CASE WHEN {X} LIKE '%pm' THEN {hour} % 12 + 12 WHEN {X} LIKE '%am' THEN {hour} % 12 ELSE {hour} END"
    seconds = f"CASE WHEN {is_clock('__:__:__')} THEN {_cut_number(start + 6)} / 3600.0 ELSE 0 END"
    return (
        f"CASE WHEN {is_clock('__:__')} THEN {hours} + {_cut_number(start + 3)} / 60.0 + {seconds} ELSE {otherwise} END"
    )


def _count_seconds(first_field: int) -> str:
    """Return a step from 1:02:10 or 45:30 to seconds. `first_field` is the seconds that a 1 in place of 45 means."""

    def read(n_fields: int) -> str:
        fields = [f"CAST(SUBSTR({X}, 1, LENGTH({X}) - {3 * n_fields - 3}) AS DOUBLE PRECISION)"]
        fields += [f"CAST(SUBSTR({X}, LENGTH({X}) - {3 * i - 2}, 2) AS INTEGER)" for i in range(n_fields - 1, 0, -1)]
        top = 3600 if n_fields == 3 else first_field
        return " + ".join(f"{top // 60**i} * {field}" for i, field in enumerate(fields))

    n_colons = f"LENGTH({X}) - LENGTH(REPLACE({X}, ':', ''))"
    return (
        f"CASE WHEN LTRIM({X}, '0123456789:') <> '' THEN NULL "
        f"WHEN {X} LIKE '_%:__:__' AND {n_colons} = 2 THEN {read(3)} "
        f"WHEN {X} LIKE '_%:__' AND {n_colons} = 1 THEN {read(2)} END"
    )
