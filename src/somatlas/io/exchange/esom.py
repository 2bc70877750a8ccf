"""The data files of Databionic ESOM: rows (`.lrn`) and their classes (`.cls`)."""

import colorsys
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from somatlas.errors import InputError
from somatlas.io.exchange.lines import Line, Lines, StrPath, parse_file
from somatlas.io.exchange.writing import (
    check_integers,
    check_matrix,
    format_rows,
    is_missing,
    require_length,
    write_lines,
)
from somatlas.io.words import counted, distinct_names, quoted, tidy

KEY, DATA, IGNORED = "9", "1", "0"
MISSING_CODES = ("NA", "na", "")
_LRN_HEADER = "the number of rows, the number of columns, their types and their names"
# A number, a name and a colour. The name grows by whole words, or a long run of blanks would take quadratic time.
_CLASS = re.compile(r"(-?[0-9]{1,18})(?:[ \t]++([^ \t]++(?:[ \t]++[^ \t]++)*?))??((?:[ \t]++[0-9]{1,3}){3})?")


@dataclass(eq=False)
class LrnFile:
    """The content of a `.lrn` file.

    Attributes
    ----------
    values : ndarray of shape (n, n_features)
        The columns marked as data. NaN is a missing value.
    names : list of str, optional
        The names of those columns.
    keys : ndarray of shape (n,)
        The numbers by which `.cls` and `.bm` files refer to the rows. In a file without any, they count from 1.
    ignored : dict
        The other columns by name, as lists of text.
    """

    values: np.ndarray
    names: list[str] | None
    keys: np.ndarray
    ignored: dict[str, list[str]] = field(default_factory=dict)


@dataclass(eq=False)
class ClsFile:
    """The content of a `.cls` file.

    Attributes
    ----------
    classes, keys : ndarray of shape (n,)
        Whole numbers, in the file's order.
    names, colors : dict
        For the classes that the header describes: a name, and (red, green, blue) from 0 to 255.
    """

    classes: np.ndarray
    keys: np.ndarray
    names: dict[int, str] = field(default_factory=dict)
    colors: dict[int, tuple[int, ...]] = field(default_factory=dict)

    def of(self, keys: ArrayLike) -> np.ndarray:
        """Return the classes of some rows.

        Parameters
        ----------
        keys : array of int
            The rows' keys, such as those of a `LrnFile`.
        """
        return self.classes[find_keys(keys, self.keys)]


def read_lrn(path: StrPath, *, encoding: str | None = None) -> LrnFile:
    """Read the rows of an ESOM data set.

    Parameters
    ----------
    path : str or Path
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(parse_lrn, path, encoding, _parse_regular_lrn)


def read_cls(path: StrPath, *, encoding: str | None = None) -> ClsFile:
    """Read the classes of an ESOM data set.

    Parameters
    ----------
    path : str or Path
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(_parse_cls, path, encoding)


def write_lrn(
    path: StrPath,
    values: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    keys: ArrayLike | None = None,
    ignored: Mapping[str, Any] | None = None,
    force: bool = False,
) -> None:
    """Write rows as an ESOM data set.

    Parameters
    ----------
    path : str or Path
    values : array or DataFrame of shape (n, n_features)
    names, keys, ignored : optional
        As in `LrnFile`. By default the names are a DataFrame's, or C1, C2 and so on, and the keys count from 1.
    force : bool, default=False
        Replace a file at `path`.

    Examples
    --------
    >>> write_lrn("rows.lrn", [[1.5, 2.0]])
    >>> read_lrn("rows.lrn").names
    ['C1', 'C2']
    """
    matrix, names = check_matrix(values, names)
    n_rows, n_features = matrix.shape
    titles, types = names or [f"C{i + 1}" for i in range(n_features)], [DATA] * n_features
    cells = format_rows(matrix, "\t")
    if ignored:
        texts = [_format_ignored(name, column, n_rows) for name, column in ignored.items()]
        text = pl.select(pl.concat_str(texts, separator="\t")).to_series()
        # Somoclu reads a line up to its first text. But other readers drop an empty cell at the end of a line.
        if (texts[-1] != "").all():
            titles, types, cells = [*titles, *map(str, ignored)], types + [IGNORED] * len(texts), cells + "\t" + text
        else:
            titles, types, cells = [*map(str, ignored), *titles], [IGNORED] * len(texts) + types, text + "\t" + cells
    key_name = distinct_names([*titles, "Key"])[-1]
    header = [format_header(*line) for line in ([n_rows], [len(types) + 1], [KEY, *types], [key_name, *titles])]
    lines = format_keys(keys, n_rows) + "\t" + cells
    write_lines(path, header, lines, force)


def write_cls(
    path: StrPath,
    classes: Any,
    *,
    keys: ArrayLike | None = None,
    names: Mapping[int, str] | None = None,
    colors: Mapping[int, Sequence[int]] | None = None,
    force: bool = False,
) -> None:
    """Write each row's class or cluster for ESOM.

    Parameters
    ----------
    path : str or Path
    classes : array of shape (n,)
        Whole numbers, or text. Texts are numbered from 1 in sorted order, and become the classes' names.
    keys, names, colors : optional
        As in `ClsFile`. By default the keys count from 1, and named classes get colours of different hues.
    force : bool, default=False
        Replace a file at `path`.

    Examples
    --------
    >>> write_cls("rows.cls", ["b", "a"])
    >>> read_cls("rows.cls").of([2, 1])
    array([1, 2])
    """
    if any(is_missing(label) for label in classes):
        raise InputError("A .cls file has no way to leave a class open. Write only the other rows, with their keys.")
    if names is None and np.asarray(classes).dtype.kind in "OUT":
        texts, codes = np.unique(np.asarray(classes, str), return_inverse=True)
        classes, names = codes + 1, dict(enumerate(texts.tolist(), 1))
    numbers, names, colors = check_integers(classes, len(classes), "classes"), names or {}, colors or {}
    header, described = [format_header(len(numbers))], sorted({*names, *colors})
    for index, number in enumerate(described):
        hue = [round(255 * part) for part in colorsys.hsv_to_rgb(index / len(described), 0.7, 0.9)]
        red, green, blue = map(int, colors.get(number, hue))
        header.append(format_header(int(number), names.get(number, number), red, green, blue))
    write_lines(path, header, format_keys(keys, len(numbers)) + "\t" + pl.Series(numbers).cast(pl.String), force)


def parse_lrn(lines: Lines) -> LrnFile:
    header, rows = split_header(lines, 3, 4, _LRN_HEADER)
    rows.require_count(header[0].parse_count("the number of rows"), header[0], "row")
    types, titles = _parse_columns(header)
    # Tabs are the rule, and let a cell be empty or hold a space. Many files have spaces in their place.
    spaced = rows.texts.str.contains(" ", literal=True).any()
    fields = (rows.texts.str.replace_all(r" *\t *", "\t") if spaced else rows.texts).str.split("\t")
    if not (by_tabs := fields.list.len() == len(types)).all():
        fields = fields.zip_with(by_tabs, rows.fields())
    rows.require_width(fields, len(types), header[2])
    data = [i for i, kind in enumerate(types) if kind == DATA]
    return LrnFile(
        rows.parse_floats(fields.list.gather(data), len(data), MISSING_CODES),
        titles and [titles[i] for i in data],
        parse_keys(rows, fields.list.get(types.index(KEY))) if KEY in types else np.arange(1, len(rows) + 1),
        {
            titles[i] if titles else f"column_{i + 1}": fields.list.get(i).to_list()
            for i, kind in enumerate(types)
            if kind not in (KEY, DATA)
        },
    )


def _parse_regular_lrn(start: Lines, values: np.ndarray) -> LrnFile | None:
    """The usual file has a key and then only data."""
    try:
        header, rows = split_header(start, 3, 4, _LRN_HEADER)
        n_rows, (types, titles) = header[0].parse_count("the number of rows"), _parse_columns(header)
    except InputError:
        return None
    if len(rows) != 1 or values.shape != (n_rows, len(types)) or types != [KEY, *[DATA] * (len(types) - 1)]:
        return None
    keys = values[:, 0].copy()
    if not ((keys == keys.round()) & (np.abs(keys) < 2**53)).all() or pl.Series(keys).n_unique() < n_rows:
        return None
    return LrnFile(np.ascontiguousarray(values[:, 1:]), titles and titles[1:], keys.astype(np.int64))


def _parse_columns(header: list[Line]) -> tuple[list[str], list[str] | None]:
    """The types of a `.lrn` file's columns, and their names if it has any."""
    header[1].parse_count("the number of columns")  # some leave the key out of it
    types = parse_types(header[2])
    if types.count(KEY) > 1:
        raise header[2].error(f"marks {types.count(KEY)} columns as the key (9)")
    return types, parse_names(header[3], len(types)) if len(header) > 3 else None


def _parse_cls(lines: Lines) -> ClsFile:
    header, rows = split_header(lines, 0, len(lines), "")
    if header and len(header[0].fields()) == 1:
        count, *header = header
        rows.require_count(count.parse_count("the number of rows"), count, "row")
    fields = rows.fields()
    rows.require_width(fields, 2, "a key and a class are")
    result = ClsFile(rows.parse_integers(fields.list.get(1), "class"), parse_keys(rows, fields.list.get(0)))
    for line in header:
        if not (parts := _CLASS.fullmatch(line.text)):
            raise line.error("does not describe a class as in '% 1 name 255 0 0'")
        if parts[2]:
            result.names[int(parts[1])] = parts[2]
        if parts[3]:
            result.colors[int(parts[1])] = tuple(map(int, parts[3].split()))
    return result


def split_header(lines: Lines, least: int, most: int, content: str) -> tuple[list[Line], Lines]:
    """The lines that start with ``%``, without it, and the rows below them."""
    lines = lines.where(~lines.is_comment() & (lines.texts != "%").to_numpy())
    marked = lines.start_with("%")
    if marked.all():
        raise InputError("It has no rows of data.")
    count = int(marked.argmin())
    if count < least:
        raise lines[count].error(
            f"is {quoted(lines[count].text)}, but lines that start with % must first give {content}"
        )
    if count > most:
        raise lines[most].error(f"is one header line too many: the header gives only {content}")
    if marked[count:].any():
        raise lines[count + marked[count:].argmax()].error(
            f"starts with %, but rows began in line {lines[count].number}"
        )
    return [Line(lines[i].text[1:].strip(), lines[i].number) for i in range(count)], lines.after(count)


def parse_types(line: Line) -> list[str]:
    types = [str(line.parse_integer(kind, "a column's type", least=0)) for kind in line.fields()]
    if DATA not in types:
        raise line.error("marks no column as data (1)")
    return types


def parse_names(line: Line, count: int) -> list[str]:
    for names in ([name for name in line.text.split("\t") if name.strip()], line.fields()):
        if len(names) == count:
            return distinct_names(map(tidy, names))
    raise line.error(f"has {counted(len(names), 'name')} for {counted(count, 'column')}")


def parse_keys(rows: Lines, cells: pl.Series) -> np.ndarray:
    keys = rows.parse_integers(cells, "key")
    first = pl.Series(keys).is_first_distinct().to_numpy()
    if not first.all():
        key = keys[first.argmin()]
        raise rows[first.argmin()].error(f"repeats the key {key} of line {rows[(keys == key).argmax()].number}")
    return keys


def find_keys(wanted: ArrayLike, keys: np.ndarray) -> np.ndarray:
    """Return the index in `keys` of each of the keys `wanted`."""
    wanted, order = np.asarray(wanted), np.argsort(keys)
    rows = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    if (absent := keys[rows] != wanted).any():
        raise InputError(f"The file has no row with the key {wanted[absent][0]}.")
    return rows


def format_keys(keys: ArrayLike | None, count: int) -> pl.Series:
    if not count:
        raise InputError("There are no rows to write.")
    numbers = pl.Series(np.arange(1, count + 1) if keys is None else check_integers(keys, count, "keys"))
    if numbers.n_unique() < count:
        raise InputError(f"keys must all differ, but {numbers.filter(numbers.is_duplicated())[0]} is repeated.")
    return numbers.cast(pl.String)


def format_header(*cells: object) -> str:
    return "% " + "\t".join(map(_format_cell, cells))


def _format_ignored(name: str, column: Any, n_rows: int) -> pl.Series:
    require_length(column, n_rows, f"The column {quoted(name)}", "row")
    return pl.Series(["" if is_missing(cell) or not str(cell).strip() else _format_cell(cell) for cell in column])


def _format_cell(value: object) -> str:
    text = str(value).strip()
    if not text or re.search(r"[\t\r\n]", text):
        raise InputError(f"{quoted(value)} cannot be written: it is blank, or holds a tab or a line break.")
    return text
