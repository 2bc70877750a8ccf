"""Inferring a table's header from the first rows of a grid.

The rules stand in two tables, each with an example that a test reads. `FIRST_ROW_RULES` say whether the table's first
row holds names, and `SUBHEADER_RULES` which of the rows below the names are no data yet. The first rule that applies
decides.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables.cell_grid import HEAD_ROWS, CellGrid, Head, Row, kind_of
from somatlas.io.tables.schema import ColumnInfo, Layout, ReadOptions
from somatlas.io.words import counted, name_key, name_keys

_UNIT_FILLER = re.compile(r"|-+|units?:?|[(\[].*[)\]]")
_CENSORED = re.compile(r"[<>≤≥]=? ?[.,]?\d.*")
_IMPORT_ID = re.compile(r"""\{["']ImportId["'] ?:.*\}""")
_RULED = re.compile(r"[-=:+]{3,}")
_HXL_TAG = re.compile(r"#[a-z]\w*(?: ?\+\w+)*")
_RDB_FORMAT = re.compile(r"\d+[sdn]")
_SURVEY_MONKEY_ANSWERS = {"Response", "Open-Ended Response"}
_ORANGE_KINDS: dict[str, Literal["number", "category", "text", "date"]] = {
    "continuous": "number",
    "discrete": "category",
    "string": "text",
    "text": "text",
    "time": "date",
    "c": "number",
    "d": "category",
    "s": "text",
    "t": "date",
}
_ORANGE_ROLES = {"class": "class", "meta": "meta", "ignore": "ignore", "weight": "weight"}
_ORANGE_ROLES |= {role[0]: role for role in _ORANGE_ROLES}
_ORANGE_PREFIX = re.compile(r"(?!#)(?P<role>[cmiw]?)(?P<kind>[CDST]?)#(?P<name>\S.*)")  # in a header of one row
_MAX_SUBHEADERS = 6
_ABOUT_ANALYSES = re.compile(
    r"(?i)(?:lo[dqr]|m[dr]l|pql|(?:method )?(?:detection|reporting) limits?|limit of \w+|method|cas n(?:o\.?|umber)):?"
)
_UNDETECTED = re.compile(r"< ?0[.,]\d+|<LO[DQ]|ND|BDL")
_USUAL_NAME = re.compile(
    r"(?i)name|title|text|label|type|class|categor|group|descr|comment|subject|body|question|answer|word|term|author"
    r"|city|town|country|state|region|place|address|company|product|item|source|target|column|(?<![a-z])(?:id|key)\b"
)


@dataclass
class Header:
    """What stands above the data. Columns go by their index in the grid.

    Attributes
    ----------
    names : list of str
        One for each column, and empty where there is none.
    first, end : int
        The indices of the table's first row, and of the first row that may be data. Without a header they are equal.
    length : int
        How many cells a row may have.
    is_typed : bool
        Whether any column holds numbers or dates.
    rows : list of list of str
        The rows from `first` to `end`, to know them if they come again.
    """

    names: list[str]
    first: int
    end: int
    length: int
    is_typed: bool
    rows: list[Row] = field(default_factory=list)
    declared: dict[int, ColumnInfo] = field(default_factory=dict)
    set_aside: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _numbers(cells: Sequence[str]) -> np.ndarray:
    plain = (cell.replace(",", ".") for cell in cells)
    return np.array([float(cell) for cell in plain if re.fullmatch(r"-?\d{1,30}(\.\d+)?", cell)])


def _row_numbers(head: Head, row: int = 0) -> np.ndarray:
    """Return a row's numbers in the columns where the first row has values, or none unless all are plain."""
    numbers = _numbers([head.rows[row][j] for j in head.values])
    return numbers if len(numbers) == len(head.values) else numbers[:0]


def _is_monotone(numbers: np.ndarray, at_least: int) -> bool:
    steps = np.diff(numbers)
    return len(numbers) >= at_least and bool((steps > 0).all() or (steps < 0).all())


def _is_evenly_spaced(numbers: np.ndarray) -> bool:
    return _is_monotone(numbers, 2) and np.ptp(np.diff(numbers)) < 1e-6


def _is_out_of_range(head: Head) -> bool:
    """Whether most of the row's numbers lie further outside their columns' ranges than those are wide."""
    n_outside = 0
    for j, number in zip(head.values, _row_numbers(head), strict=False):
        if len(column := _numbers(head.columns[j][:50])):
            n_outside += not column.min() - np.ptp(column) <= number <= column.max() + np.ptp(column)
    return 2 * n_outside > len(head.values)


def _is_alone_in(head: Head, has_shape: Callable[[np.ndarray], bool]) -> bool:
    """Whether the row's numbers have a shape that those of most rows below lack."""
    if not has_shape(_row_numbers(head)):
        return False
    below = [has_shape(_row_numbers(head, row)) for row in range(1, min(20, len(head.rows)))]
    return 2 * sum(below) < len(below)


def _has_years(head: Head) -> bool:
    def are_years(numbers: np.ndarray) -> bool:
        return _is_monotone(numbers, 1) and all(1800 <= year <= 2100 and year.is_integer() for year in numbers)

    steps = np.abs(np.diff(_row_numbers(head)))
    is_series = len(steps) > 0 and steps.max() <= (25 if len(steps) > 1 else 1)
    return _is_alone_in(head, are_years) and (is_series or _is_out_of_range(head))


def _counts_columns(head: Head) -> bool:
    """Whether the row counts from 0, as the default names of pandas do, or from 1 to at least 3."""
    numbers = _row_numbers(head)
    starts_well = tuple(numbers[:2]) == (0, 1) or tuple(numbers[:3]) == (1, 2, 3)
    return starts_well and _is_alone_in(head, lambda row: len(row) > 1 and bool((np.diff(row) == 1).all()))


def _may_count_by_chance(head: Head) -> bool:
    """Whether a short run such as 1, 2, 3 stands above whole numbers like its own, with no empty cell before it."""
    has_whole_numbers = any(all(map(str.isdigit, head.columns[j])) for j in head.values)
    is_short = len(head.values) < 6 and bool(head.row[0]) and not head.misfits and not head.foreign
    return is_short and _counts_columns(head) and has_whole_numbers and not _is_out_of_range(head)


def _has_axis(head: Head) -> bool:
    numbers = _row_numbers(head)
    is_regular = _is_monotone(numbers, 10) or (len(numbers) >= 3 and _is_evenly_spaced(numbers))
    if is_regular and _is_out_of_range(head):
        return True
    if len(numbers) >= 20 and _is_alone_in(head, lambda row: 5 * int((np.diff(row) <= 0).sum()) < len(row)):
        return _is_monotone(numbers, 20)
    return len(numbers) >= 5 and _is_alone_in(head, _is_evenly_spaced)


def _has_no_names(head: Head) -> bool:
    """Whether the row is like ``NA,NA`` or ``<0.5,2.2``. A lone ``ND`` may be North Dakota, and ``Na`` sodium."""
    limits = [j for j in head.misfits if _UNDETECTED.fullmatch(head.row[j])]
    if limits:
        return limits == head.misfits and not head.foreign and (len(head.row) > 1 or head.row[0].startswith("<"))
    return bool(head.kinds) and len(head.row) > 1 and len(set(head.row)) == 1 and not kind_of(head.row[0])


def _outline(cell: str) -> tuple[bool, bool, int]:
    return cell[0].isupper(), cell.isupper(), min(3, len(cell.split()))


def _blends_in(head: Head) -> bool:
    """Whether each cell has the letter case and length of many below it, and none has a word such as "name"."""
    if len(head.rows) < 20 or head.kinds or head.foreign or not all(head.row) or any(map(_USUAL_NAME.search, head.row)):
        return False
    pairs = zip(head.row, head.columns, strict=True)
    return all(5 * [*map(_outline, column)].count(_outline(cell)) > len(column) for cell, column in pairs)


class FirstRowRule(NamedTuple):
    """`verdict` is what the first row holds if the rule `applies`. With "either", the run stops and asks."""

    name: str
    verdict: Literal["names", "data", "either"]
    example: str
    applies: Callable[[Head], bool]


FIRST_ROW_RULES = [
    FirstRowRule("the only row", "names", "a,b", lambda head: len(head.rows) == 1),
    FirstRowRule(
        "only values, missing ones and limits of detection",
        "data",
        "<0.5,NA,<0.5\n1.5,2,3\n2.5,4,1",
        _has_no_names,
    ),
    FirstRowRule(
        "mostly words above numbers or dates",
        "names",
        "x,y,2020\n1.5,2,3\n2.5,4,1",
        lambda head: len(head.misfits) > len(head.values),
    ),
    FirstRowRule(
        "numbers beside a word like those below",
        "data",
        "a,1,2\nb,4,3\na,7,2",
        lambda head: bool(head.values) and len(head.familiar) > len(head.foreign) + len(head.misfits) / 2,
    ),
    FirstRowRule("years above other numbers", "names", "land,2019,2020\nA,5,2\nB,4,7", _has_years),
    FirstRowRule("1, 2, 3 above such numbers", "either", "1,2,3\n3,1,2\n2,3,1\n1,1,3", _may_count_by_chance),
    FirstRowRule("the columns' own numbers", "names", "0,1,2\n0.5,1.5,0.2\n1.1,0.3,2.5", _counts_columns),
    FirstRowRule("an axis, as of wavelengths", "names", "400,410,420\n0.1,0.3,0.2\n0.2,0.5,0.4", _has_axis),
    FirstRowRule(
        "a word above numbers, beside numbers that are no values",
        "names",
        "day,7003,5001\n1,2.5,3.5\n2,2.0,3.1",
        lambda head: (
            bool(head.misfits)
            and (
                len(head.misfits) + len(head.foreign) > len(head.values)
                or _is_monotone(_row_numbers(head), 3)
                or _is_out_of_range(head)
            )
        ),
    ),
    FirstRowRule(
        "a word above numbers, beside values",
        "either",
        "2.5,unknown,3\n2.1,7,4\n2.9,8,2",
        lambda head: bool(head.misfits),
    ),
    FirstRowRule("numbers above numbers", "data", "1.5,2.5,4\n1.0,3.5,5\n2,3,6", lambda head: bool(head.values)),
    FirstRowRule(
        "words like those below",
        "data",
        "P001,Oslo\nP002,Bern\nP003,Rome",
        lambda head: len(head.familiar) >= max(1, len(head.foreign)),
    ),
    FirstRowRule(
        "words, of which a few are like those below",
        "either",
        "yes,cat,red\nyes,dog,blue\nno,dog,blue\nno,dog,blue",
        lambda head: 3 * len(head.familiar) > len(head.foreign) > 0,
    ),
    FirstRowRule(
        "words that look like those below, which seldom recur",
        "either",
        "\n".join(f"{letter}ona Lind,{letter}erby" for letter in "ABCDEFGHIJKLMNOPQRSTUV"),
        _blends_in,
    ),
    FirstRowRule("other words", "names", "name,city\nAnn,Oslo\nBob,Bern", lambda head: True),
]


def _is_import_ids(row: Row) -> bool:
    return 2 * sum(bool(_IMPORT_ID.fullmatch(cell)) for cell in row) > sum(map(bool, row))


def _match_all(pattern: re.Pattern[str], row: Row) -> bool:
    return all(map(pattern.fullmatch, filter(None, row)))


def _is_tags(head: Head) -> bool:
    return _match_all(_HXL_TAG, head.row) and bool(head.misfits)


def _is_formats(head: Head) -> bool:
    return _match_all(_RDB_FORMAT, head.row) and bool(head.misfits)


def _orange_roles(cell: str) -> list[str]:
    """Return the flags in a cell, without the attributes such as ``color=red`` among them."""
    return [word for word in cell.split() if "=" not in word]


def _is_orange_flags(row: Row) -> bool:
    return all(word in _ORANGE_ROLES for cell in row for word in _orange_roles(cell))


def _is_orange_types(head: Head) -> bool:
    """A cell is a type, empty, or a list of the column's values. The flags follow, in a row that may be empty."""
    types = [cell for cell in head.row if cell in _ORANGE_KINDS]
    if not types or len(head.rows) < 2 or not all(" " in cell for cell in head.row if cell and cell not in types):
        return False
    has_flags = head.indices[1] > head.indices[0] + 1 or _is_orange_flags(head.rows[1])
    return has_flags and bool(head.misfits or max(map(len, types)) > 1 or head.foreign) and not head.values


def _has_no_values(head: Head) -> bool:
    """Whether all the row's cells in typed columns are words, and not such as ``<0.5`` or ``refused``."""
    if head.values:
        return False
    n_filled = sum(kind_of(head.row[j]) is not None for j in head.kinds)
    is_censored = any(_CENSORED.fullmatch(head.row[j]) for j in head.misfits)
    return len(head.rows) > 1 and len(head.misfits) == n_filled and not is_censored


def _is_units(head: Head) -> bool:
    fillers = (_UNIT_FILLER.fullmatch(cell.lower()) for j, cell in enumerate(head.row) if j not in head.kinds)
    return _has_no_values(head) and bool(head.misfits) and all(fillers)


def _is_questions(head: Head) -> bool:
    """Most cells repeat their column's name, end in a question mark unlike the answers, or are a phrase on numbers."""
    assert head.above is not None
    if not _has_no_values(head):
        return False
    misfits, n_questions = set(head.misfits), 0
    for j, (name, cell) in enumerate(zip(head.above, head.row, strict=True)):
        asks = "?" in cell[1:] and 2 * sum("?" in other for other in head.columns[j]) < len(head.columns[j])
        repeats_name = name_key(cell) == name_key(name) and cell not in head.columns[j]
        n_questions += bool(cell) and (asks or repeats_name or (j in misfits and " " in cell))
    is_varied = len(set(head.row) - {""}) > 1 and head.row != head.above
    return is_varied and 2 * n_questions > sum(map(bool, head.row))


def _is_labels(head: Head) -> bool:
    n_labels = len({head.row[j] for j in head.misfits})
    n_phrases = len({head.row[j] for j in head.foreign if " " in head.row[j]})  # as statements above worded answers
    has_enough = n_labels >= (2 if len(head.foreign) > 1 else 3) or n_phrases >= 3
    return _has_no_values(head) and has_enough and not head.familiar


def _is_about_analyses(head: Head) -> bool:
    label = next((j for j, cell in enumerate(head.row) if cell), 0)
    is_single = head.row[label] not in head.columns[label]
    return bool(_ABOUT_ANALYSES.fullmatch(head.row[label])) and is_single


def _names_the_index(head: Head) -> bool:
    """Below two rows of names, pandas writes the name of the index in a row of its own."""
    assert head.above is not None
    is_alone = len(head.row) > 2 and not any(head.row[1:]) and all(all(row[1:]) for row in head.rows[1:4])
    return is_alone and not head.above[0] and 0 not in head.familiar + head.values and len(head.kinds) > 1


class SubheaderRule(NamedTuple):
    """`role` is what a row below the names says about the columns, if the rule `applies`. Examples have two of data."""

    name: str
    role: Literal["titles", "types", "flags", "nothing"]
    example: str
    applies: Callable[[Head], bool]


SUBHEADER_RULES = [
    SubheaderRule(
        "the import IDs of Qualtrics",
        "nothing",
        "Q1,Q2\n{'ImportId':'QID1'},{'ImportId':'QID2'}\nyes,tea\nno,milk",
        lambda head: _is_import_ids(head.row),
    ),
    SubheaderRule(
        "the questions of Qualtrics",
        "titles",
        "Q1,Q2\nSmoker,Drink\n{'ImportId':'QID1'},{'ImportId':'QID2'}\nyes,tea\nno,milk",
        lambda head: len(head.rows) > 1 and _is_import_ids(head.rows[1]),
    ),
    SubheaderRule("a ruled line", "nothing", "a,b\n---,--:\n1,2\n3,4", lambda head: _match_all(_RULED, head.row)),
    SubheaderRule("the tags of HXL", "nothing", "a,b\n#adm1,#affected+f\nx,2\ny,4", _is_tags),
    SubheaderRule("the formats of USGS", "nothing", "a,b\n5s,14n\nx,2\ny,4", _is_formats),
    SubheaderRule("the types of Orange", "types", "x,kind\ncontinuous,a b\n,\n1.5,a\n2.5,b", _is_orange_types),
    SubheaderRule(
        "the flags of Orange",
        "flags",
        "x,kind\nc,d\n,class\n1.5,a\n2.5,b",
        lambda head: not _ORANGE_KINDS.keys().isdisjoint(head.above or ()) and _is_orange_flags(head.row),
    ),
    SubheaderRule("questions", "titles", "Q1,Q2\nDo you smoke?,What do you drink?\nyes,tea\nno,milk", _is_questions),
    SubheaderRule("a laboratory's limits or methods", "nothing", "id,Pb\nLOD,0.1\nA,1.5\nB,2.5", _is_about_analyses),
    SubheaderRule("units below the header", "nothing", "site,depth,rain\n,m,mm\nA,1.5,3\nB,2.5,4", _is_units),
    SubheaderRule("the name of the index", "nothing", ",a,b\nsite,,\ns1,1,2\ns2,3,4", _names_the_index),
    SubheaderRule("labels", "titles", "v1,v2,v3,v4\nName,Age,Height,Weight\nAnn,30,170,60\nBob,40,180,80", _is_labels),
]


def infer_header(top: CellGrid, options: ReadOptions, text_columns: Sequence[str], is_split_safely: bool) -> Header:
    """Find the header in the `top` rows of a file, as far as the `options` leave it open.

    A row with one of the names in `text_columns` is the header. `is_split_safely` says that the separator cannot also
    be a decimal mark, or that the file quotes its text.
    """
    header_row, skip_rows = options.get("header_row"), options.get("skip_rows")
    if (stored := options.get("layout")) and header_row is None and skip_rows is None:
        header_row, skip_rows = _match_layout(top, stored)
    skip_rows = skip_rows or 0
    if not top.filled.any():
        raise InputError("It is empty.")
    if header_row and (header_row > top.cells.height or not top.filled[header_row - 1].any()):
        raise InputError(Parameter("header_row", header_row), " names a row that is empty or lies outside the table.")
    if not top.filled[skip_rows:].any():
        raise InputError(Parameter("skip_rows", skip_rows), " leaves no rows.")

    head = top.head(header_row - 1 if header_row else skip_rows)
    is_given = header_row is not None
    if not is_given and (row := _find_names(head, name_keys(text_columns), 1)) is not None:
        head, is_given = head.below(row), True
    starts = [0] if is_given else _candidate_starts(head)
    # The rows from header_row to skip_rows are the whole header, whatever the rules say.
    end = skip_rows if header_row and header_row <= skip_rows else None
    if header_row == 0:
        header = _without_names(top, head)
    else:
        headers = (_irregular_header(top, head.below(start), end, is_split_safely or is_given) for start in starts)
        header = next(filter(None, headers), None) or _regular_header(top, head.below(starts[-1]), end, is_given)
    if n_above := int(top.filled[: header.first].any(axis=1).sum()):
        note = f"Skipped {counted(n_above, 'row')} above the table, which starts in row {header.first + 1}."
        header.notes.insert(0, note)
    return header


def checksum(top: CellGrid, end: int) -> int:
    """Return a CRC-32 of the rows above the index `end`."""
    rows = top.tidy_rows(np.flatnonzero(top.filled[:end].any(axis=1))[-HEAD_ROWS:])
    return zlib.crc32("\n".join("\t".join(row).rstrip() for row in rows).encode())


def _match_layout(top: CellGrid, stored: Layout) -> tuple[int | None, int | None]:
    """Return the `header_row` and `skip_rows` with which a new file is read as a model's own was."""
    end = stored.skip_rows + stored.header_rows
    is_same = checksum(top, end) == stored.checksum
    if is_same and stored.header_rows:
        return stored.skip_rows + 1, end if stored.header_rows > 1 else None
    keys = {name_key(name) for name in stored.names}
    for head in map(top.head, sorted({0, stored.skip_rows})):
        if (row := _find_names(head, keys, len(keys) // 2 + 1)) is not None:
            return int(head.indices[row]) + 1, None
    if stored.header_rows:
        return None, None
    if is_same and stored.skip_rows:
        return 0, stored.skip_rows
    # Other rows stand above the data, or none. Only a short line is skipped where the model's file had none.
    first_rows = top.head(0)
    for head in map(first_rows.below, range(len(first_rows.rows))):
        is_short = _row_length(top, head.indices[0]) < len(keys)
        is_odd = 2 * sum(map(bool, head.row)) <= len(keys) or len(head.misfits) > len(head.values)
        if not (is_short or (is_odd and stored.skip_rows)):
            return 0, int(head.indices[0])
    return 0, None


def _find_names(head: Head, keys: set[str], at_least: int) -> int | None:
    """Return the row in which `at_least` so many `keys` are cells. Of the first two such rows, the fuller wins."""
    rows = [i for i, row in enumerate(head.rows[:60]) if len(keys & {*map(name_key, row)}) >= at_least] if keys else []
    return max(rows[:2], key=lambda i: sum(map(bool, head.rows[i])), default=None)


def _candidate_starts(head: Head) -> range:
    """Return the rows at which the table may start. The last is the first full row below any titles and comments."""
    rows = head.rows
    used = [j for j, cells in enumerate(zip(*rows[len(rows) // 2 :], strict=True)) if any(cells)]

    def count_names(row: Row) -> int:
        return len({row[j] for j in used[1:]} - {""})  # pandas and R leave the first column without one

    best = next((i for i, row in enumerate(rows) if 2 * sum(map(bool, row)) > len(used)), 0)
    for i in range(best + 1, len(rows) - 1):
        # A fuller row of words lower down is the header, and what came before was a title or names of groups.
        gain = count_names(rows[i]) - count_names(rows[best]) + (head.indices[i] > head.indices[i - 1] + 1)
        follows_remark = _is_all_words(rows[i]) and (rows[best][0].startswith("#") or not _is_all_words(rows[best]))
        is_wordy = 2 * len(head.below(i).misfits) > len(head.kinds)
        if (is_wordy and gain + follows_remark > 0) or (not head.kinds and gain > 1):
            best = i
        elif sum(map(bool, rows[i])) >= len(used) and not rows[i][0].startswith("#"):
            break
    return range(max(0, best - 2), best + 1)


def _is_all_words(row: Row) -> bool:
    return all(kind_of(cell) in ("word", None) for cell in row)


def _row_length(top: CellGrid, index: int) -> int:
    return top.cells.width if top.lengths is None else int(top.lengths[index])


def _without_names(top: CellGrid, head: Head) -> Header:
    first = int(head.indices[0])
    return Header([""] * top.cells.width, first, first, _row_length(top, first), bool(head.kinds))


def _regular_header(top: CellGrid, head: Head, end: int | None, is_given: bool) -> Header:
    """Read one row of names, if there is one."""
    number = int(head.indices[0]) + 1
    verdict = "names" if is_given else _judge_first_row(head)
    if verdict == "either":
        above = Message(" with ", Parameter("skip_rows", number - 1)) if top.filled[: number - 1].any() else ""
        raise InputError(
            f"Cannot tell whether row {number} holds the columns' names. Pass ",
            *(
                Parameter("header_row", number),
                " if it does, or ",
                Parameter("header_row", 0),
                above,
                " if it is data.",
            ),
        )
    if verdict == "names":
        return _complete_header(top, head, 1, list(head.row), _row_length(top, number - 1), end)
    header = _without_names(top, head)
    note = f"Row {number} looks like data, so the columns are called column_1, column_2 and so on. "
    header.notes.append(Message(note, "If it holds their names, pass ", Parameter("header_row", number), "."))
    return header


def _judge_first_row(head: Head) -> str:
    return next(rule.verdict for rule in FIRST_ROW_RULES if rule.applies(head))


def _irregular_header(top: CellGrid, head: Head, end: int | None, is_split_safely: bool) -> Header | None:
    """Read the headers that could pass for a title: two rows of names, or one that lacks a cell for the row names."""
    first = int(head.indices[0])
    if end != first + 1 and (pairs := _two_level_names(head)):
        names = [" - ".join(filter(None, pair)) for pair in pairs]
        header = _complete_header(top, head, 2, names, max(_row_length(top, i) for i in head.indices[:2]), end)
        header.declared = {j: ColumnInfo(title=name) for j, name in enumerate(names) if name} | header.declared
        header.notes.insert(0, f"The columns' names come from rows {first + 1} and {first + 2}.")
        return header
    if not _has_row_names(top, head):
        return None
    is_whole = [all(map(str.isdigit, column)) for column in head.columns[1:] if column]
    if not is_split_safely and any(map(all, pairwise(is_whole))):
        raise InputError(
            f"Each row has one cell more than row {first + 1}. If the first is the row's name, pass ",
            *(Parameter("header_row", first + 1), ". If numbers have a decimal comma, put quotes around them."),
        )
    return _complete_header(top, head, 1, ["", *head.row[:-1]], _row_length(top, first) + 1, end)


def _two_level_names(head: Head) -> list[tuple[str, str]] | None:
    """Return each column's group and its own name, if a row of groups stands above names that do not do without it.

    SurveyMonkey writes a question above its options, and a spreadsheet has merged cells.
    """
    if len(head.rows) < 3 or head.indices[1] > head.indices[0] + 1 or not _is_all_words(head.row):
        return None
    upper, lower = head.rows[:2]
    pairs, group = [], ""
    for outer, inner in zip(upper, lower, strict=True):
        group = outer or group * bool(inner)
        pairs.append((group, "" if inner in _SURVEY_MONKEY_ANSWERS or inner == group else inner))
    has_span = any(left[0] == right[0] != "" and left[1] and right[1] for left, right in pairwise(pairs))
    if not lower[0] and upper[0] and not _SURVEY_MONKEY_ANSWERS.isdisjoint(lower):
        return pairs
    if not has_span or len(set(upper) - {""}) < 2:
        return None
    own_names = [inner for outer, inner in zip(upper, lower, strict=True) if outer or inner]
    used = [pair for pair in pairs if any(pair)]
    needs_groups = (not all(own_names) or len(set(own_names)) < len(own_names)) and len(set(used)) == len(used)
    below = head.below(1, in_header=True)
    is_survey = name_key(upper[0]) == "respondentid" and not lower[0]
    holds_names = len(below.misfits) > len(below.values) or (bool(below.values) and _is_out_of_range(below))
    return pairs if needs_groups and (is_survey or holds_names) else None


def _has_row_names(top: CellGrid, head: Head) -> bool:
    """Whether each row starts with a name of its own, for which the header has no cell, as R writes a table."""
    if top.lengths is None or len(head.rows) < 3:
        return False
    length = top.lengths[head.indices[0]]
    if (top.lengths[head.indices[1:]] != length + 1).any() or not head.columns[length] or not _are_row_names(head):
        return False
    shifted = Head([["", *head.row[:-1]], *head.rows[1:]], head.indices, head.kinds)
    below = head.below(1)
    # A short title above a header looks the same, but for what the next row holds.
    is_next_data = not below.misfits and (below.values or below.familiar or length > 2)
    return bool(is_next_data) and _judge_first_row(shifted) == "names" and (length > 1 or " " not in head.row[0])


def _are_row_names(head: Head) -> bool:
    cells = head.columns[0]
    has_fractions = head.kinds.get(0) == "number" and not all(map(str.isdigit, cells))
    return len(set(cells)) == len(head.rows) - 1 and not has_fractions


def _complete_header(top: CellGrid, head: Head, n_rows: int, names: list[str], length: int, end: int | None) -> Header:
    """Add what the rows below the `n_rows` of names say. If the header has no given `end`, they show it."""
    first, last_name_row = map(int, head.indices[[0, n_rows - 1]])
    header = Header(names, first, last_name_row + 1, length, bool(head.kinds), head.rows[:n_rows])
    last = head.below(n_rows - 1)
    for _ in range(min(_MAX_SUBHEADERS, len(head.rows) - n_rows)):
        below = last.below(1, in_header=True)
        rule = next((rule for rule in SUBHEADER_RULES if rule.applies(below)), None)
        if rule is None or (end is not None and below.indices[0] >= end):
            break
        _declare(header, rule.role, below.row)
        last = below
        header.end = int(last.indices[0]) + 1
        header.rows.append(last.row)
        header.notes.append(f"Skipped row {header.end}: {rule.name}.")
    if end is not None and end > header.end:
        header.notes.append(f"Skipped {counted(end - header.end, 'row')} below row {header.end}.")
        header.end = end
    prefixed = [*map(_ORANGE_PREFIX.fullmatch, names)]
    if sum(map(bool, prefixed)) > 1 and any(match and match["role"] for match in prefixed):  # C#4 is a note
        header.names = [match["name"] if match else name for match, name in zip(prefixed, names, strict=True)]
        _declare(header, "types", [match["kind"].lower() if match else "" for match in prefixed])
        _declare(header, "flags", [match["role"] if match else "" for match in prefixed])
    if names[0] in ("", "Unnamed: 0") and any(names[1:]) and _are_row_names(last):
        header.set_aside[0] = "the rows' names"
    return header


def _declare(header: Header, role: str, row: Row) -> None:
    for j, cell in enumerate(row):
        if role == "titles" and cell:
            header.declared.setdefault(j, ColumnInfo(title=cell))
        elif role == "types" and cell in _ORANGE_KINDS:
            header.declared[j] = ColumnInfo(kind=_ORANGE_KINDS[cell])
        elif role == "types" and cell:
            levels = (level.replace("\\ ", " ") for level in re.split(r"(?<!\\) ", cell))
            header.declared[j] = ColumnInfo(kind="category", levels=tuple(levels))
        elif role == "flags" and (flags := _orange_roles(cell)):
            header.set_aside[j] = f"marked as {_ORANGE_ROLES[flags[0]]} in the file"
