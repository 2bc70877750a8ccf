"""SOM_PAK's data (`.dat`) and codebook (`.cod`) files, with the names that SOM Toolbox adds to them."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from somatlas.errors import InputError
from somatlas.grid import FittedMap
from somatlas.io.exchange.codebook import Codebook, check_codebook
from somatlas.io.exchange.lines import Line, Lines, StrPath, parse_file
from somatlas.io.exchange.writing import (
    check_integers,
    check_matrix,
    format_rows,
    is_missing,
    require_length,
    write_lines,
)
from somatlas.io.words import counted, distinct_names, quoted

_TOPOLOGIES = {"hexa": "hexagonal", "rect": "rectangular"}
_NEIGHBORHOODS = ("bubble", "gaussian")
_QUALIFIERS = ("weight=", "fixed=")


@dataclass(eq=False)
class DatFile:
    """The content of a `.dat` file. What the file does not have is None.

    Attributes
    ----------
    values : ndarray of shape (n, n_features)
        NaN is a missing value. Rows with no value at all are kept.
    names : list of str, optional
        Those of the features.
    labels : list of tuple of str, optional
        Each row's labels: none, one or several.
    label_names : list of str, optional
        What the first, second and later labels stand for.
    weights : ndarray of shape (n,), optional
        From ``weight=``, and 1 for a row without it.
    fixed : ndarray of shape (n, 2), optional
        From ``fixed=``: the (row, column) of the unit that a row is tied to, or (-1, -1).
    """

    values: np.ndarray
    names: list[str] | None = None
    labels: list[tuple[str, ...]] | None = None
    label_names: list[str] | None = None
    weights: np.ndarray | None = None
    fixed: np.ndarray | None = None


def read_dat(path: StrPath, *, gap: str = "x", encoding: str | None = None) -> DatFile:
    """Read a data file of SOM_PAK or SOM Toolbox.

    Parameters
    ----------
    path : str or Path
    gap : str, default="x"
        What stands for a missing value, beside ``NaN``.
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(partial(parse_dat, gap=gap), path, encoding)


def read_cod(path: StrPath, *, encoding: str | None = None) -> Codebook:
    """Read a codebook of SOM_PAK or SOM Toolbox.

    Parameters
    ----------
    path : str or Path
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(_parse_cod, path, encoding)


def write_dat(
    path: StrPath,
    values: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    labels: Any = None,
    label_names: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    fixed: ArrayLike | None = None,
    force: bool = False,
) -> None:
    """Write a data file for SOM_PAK or SOM Toolbox. A name or label is one word there, so its blanks become ``_``.

    Parameters
    ----------
    path : str or Path
    values : array or DataFrame of shape (n, n_features)
    names, label_names, fixed : optional
        As in `DatFile`. By default, the names are those of a DataFrame's columns.
    labels : sequence of length n, optional
        For each row a label, a tuple or list of them, or None.
    weights : array of shape (n,), optional
        Whole numbers from 1 to 32,767, which is what SOM_PAK takes.
    force : bool, default=False
        Replace a file at `path`.

    Examples
    --------
    >>> write_dat("rows.dat", [[1.5, np.nan]], labels=["first"])
    >>> read_dat("rows.dat").labels
    [('first',)]
    """
    matrix, names = check_matrix(values, names)
    suffixes = _format_labels(labels, len(matrix), "row")
    if weights is not None:
        for suffix, weight in zip(suffixes, check_integers(weights, len(matrix), "weights").tolist(), strict=True):
            if not 0 < weight < 2**15:
                raise InputError(f"SOM_PAK takes weights from 1 to 32,767; got {weight}.")
            suffix.append(f"weight={weight}")
    if fixed is not None:
        for suffix, (row, col) in zip(suffixes, check_integers(fixed, len(matrix), "fixed").tolist(), strict=True):
            if min(row, col) >= 0:
                suffix.append(f"fixed={col},{row}")
    header = [str(matrix.shape[1]), *_format_names("#n", names), *_format_names("#l", label_names)]
    write_lines(path, header, _format_rows(matrix, suffixes), force)


def write_cod(path: StrPath, som: Codebook | FittedMap, *, labels: Any = None, force: bool = False) -> None:
    """Write a map for SOM_PAK or SOM Toolbox.

    Parameters
    ----------
    path : str or Path
    som : fitted map or Codebook
        It may not wrap, and its metric must be plain Euclidean: the format has no way to say otherwise.
    labels : sequence of length n_units, optional
        For each unit a label, a tuple or list of them, or None. By default those of a `Codebook`.
    force : bool, default=False
        Replace a file at `path`.
    """
    codebook = check_codebook(som)
    if codebook.wrap:
        raise InputError(
            f"A .cod file cannot hold a {codebook.wrap}. "
            "Use som.save, or write Codebook(som.codebook_, som.grid_.shape, som.topology) to cut it open."
        )
    if codebook.neighborhood not in _NEIGHBORHOODS:
        raise InputError(f"neighborhood must be one of {_NEIGHBORHOODS}; got {codebook.neighborhood!r}.")
    (n_rows, n_cols), (n_units, n_features) = codebook.shape, codebook.values.shape
    header = f"{n_features} {codebook.topology[:4]} {n_cols} {n_rows} {codebook.neighborhood}"
    suffixes = _format_labels(codebook.labels if labels is None else labels, n_units, "unit")
    write_lines(path, [header, *_format_names("#n", codebook.names)], _format_rows(codebook.values, suffixes), force)


def parse_dat(lines: Lines, gap: str = "x") -> DatFile:
    header, rows = _split_header(lines)
    if len(header.fields()) > 1 and re.match(r"[-+.\d]|x$", header.fields()[1]):
        raise header.error("looks like a row of data. The file must start with the number of values in a row")
    return _parse_rows(lines, header, rows, {gap, gap.upper()})


def _split_header(lines: Lines) -> tuple[Line, Lines]:
    content = lines.without_comments()
    if len(content) < 2:
        raise InputError("It has no rows of data.")
    return content[0], content.after(1)


def _parse_cod(lines: Lines) -> Codebook:
    header, rows = _split_header(lines)
    if len(header.fields()) < 5:
        raise header.error(f"is {quoted(header.text)}, but a codebook starts like '4 hexa 12 10 bubble'")
    _, topology, across, down, neighborhood = map(str.lower, header.fields()[:5])
    for word, choices in ((topology, _TOPOLOGIES), (neighborhood, _NEIGHBORHOODS)):
        if word not in choices:
            raise header.error(f"has {quoted(word)} where {' or '.join(choices)} must be")
    shape = header.parse_integer(down, "the number of rows"), header.parse_integer(across, "the number of columns")
    rows.require_count(shape[0] * shape[1], header, "unit")
    units = _parse_rows(lines, header, rows, None)
    return Codebook(units.values, shape, _TOPOLOGIES[topology], None, neighborhood, units.names, units.labels)


def _parse_rows(lines: Lines, header: Line, rows: Lines, missing: Collection[str] | None) -> DatFile:
    width, fields = header.parse_integer(header.fields()[0], "the number of values in a row"), rows.fields()
    rows.require_width(fields, width, header, or_more=True)
    data = DatFile(rows.parse_floats(fields.list.head(width), width, missing))
    comments = lines.where(lines.is_comment())
    for index in np.flatnonzero(comments.texts.str.contains(r"^#[nl][ \t]").to_numpy()):
        mark, *words = comments[index].fields()
        if mark == "#l":
            data.label_names = words
        elif len(words) == width:
            data.names = distinct_names(words)
        elif words[0] != "=":  # "#n = 150" is only a comment
            raise comments[index].error(f"has {counted(len(words), 'name')} for {counted(width, 'value')}")
    if (fields.list.len() > width).any():
        _parse_suffixes(data, fields.list.slice(width).to_list(), rows)
    return data


def _parse_suffixes(data: DatFile, suffixes: list[list[str]], rows: Lines) -> None:
    """Sort what follows each row's values into labels, a weight and a fixed unit."""
    labels = [tuple(word for word in suffix if not word.startswith(_QUALIFIERS)) for suffix in suffixes]
    data.labels = labels if any(labels) else None
    for index, suffix in enumerate(suffixes):
        for word in suffix if len(suffix) > len(labels[index]) else ():
            if word.startswith("weight="):
                if not re.fullmatch(r"weight=([0-9]{1,15}(\.[0-9]*)?|\.[0-9]+)", word):
                    raise rows[index].error(f"has {quoted(word)}, but a weight is a number that is not negative")
                data.weights = np.ones(len(suffixes)) if data.weights is None else data.weights
                data.weights[index] = float(word.removeprefix("weight="))
            elif word.startswith("fixed="):
                if not (cell := re.fullmatch(r"fixed=([0-9]{1,15}),([0-9]{1,15})", word)):
                    raise rows[index].error(f"has {quoted(word)}, but a fixed unit is written like fixed=2,5")
                data.fixed = np.full((len(suffixes), 2), -1) if data.fixed is None else data.fixed
                data.fixed[index] = int(cell[2]), int(cell[1])


def _format_rows(values: np.ndarray, suffixes: list[list[str]]) -> Iterable[str]:
    return (" ".join([line, *suffix]) for line, suffix in zip(format_rows(values, " ", "x"), suffixes, strict=True))


def _format_names(mark: str, names: Sequence[str] | None) -> list[str]:
    if names is None:
        return []
    words = _join_words(names)
    if not all(words.values()):
        raise InputError("A name may not be blank.")
    return [" ".join([mark, *(words[str(name)] for name in names)])]


def _format_labels(labels: Any, count: int, noun: str) -> list[list[str]]:
    if labels is None:
        return [[] for _ in range(count)]
    require_length(labels, count, "labels", noun)
    lists = [entry if isinstance(entry, tuple | list | np.ndarray) else [entry] for entry in labels]
    texts = [[str(label) for label in entry if not is_missing(label)] for entry in lists]
    words = _join_words(text for entry in texts for text in entry)
    for word in words.values():
        if word.startswith(_QUALIFIERS):
            raise InputError(f"SOM_PAK would not read {quoted(word)} as a label.")
    return [[words[text] for text in entry if words[text]] for entry in texts]


def _join_words(texts: Iterable[Any]) -> dict[str, str]:
    """Each distinct text as one word."""
    sources: dict[str, str] = {}
    words = {text: "_".join(text.split()) for text in dict.fromkeys(map(str, texts))}
    for text, word in words.items():
        if word and sources.setdefault(word, text).split() != text.split():
            raise InputError(f"{quoted(sources[word])} and {quoted(text)} would both be written as {quoted(word)}.")
    return words
