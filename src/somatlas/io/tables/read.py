"""Files to one table."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from somatlas.io.tables import columnar, limits
from somatlas.io.tables.batches import end_to_end
from somatlas.io.tables.decoding import decode, unpacked
from somatlas.io.tables.layout import find_table
from somatlas.io.tables.numbers import decimal_mark
from somatlas.io.tables.schema import Layout
from somatlas.io.tables.table import Table, as_table, require_own_polars
from somatlas.io.words import counted, distinct_names, listed, quoted

NO_ROWS = "It has no rows of data."
StrPath = str | os.PathLike[str]
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    paths: StrPath | Sequence[StrPath],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    skip_rows: int | None = None,
    layout: Layout | None = None,
    text: Sequence[str] = (),
) -> Table:
    """Read delimited text, a workbook, Parquet, JSON Lines, `.npy`, `.dat` or `.lrn`, as `somatlas map` does.

    Parameters
    ----------
    paths : path or sequence of paths
        Several files must have the same columns. They are stacked, and a column ``file`` names each row's source.
        A folder of Parquet files counts as one file. Any other may be gzipped.
    sheet : str, optional
        A workbook's sheet, by name or by number from 1.
    separator, encoding : str, optional
        Those of a text file. By default they are detected.
    header_row : int, optional
        The row that holds the column names, counted from 1, or 0 if there is none. By default it is detected.
    text : sequence of str, optional
        Names of columns that hold documents. They show where the header is and what separates it, which prose would
        hide, and a row without any cell stays as an empty document.

    Returns
    -------
    Table
        What `Atlas.fit` and `Atlas.assign` take. Its ``frame`` has the cells, and ``notes`` what was skipped.

    Examples
    --------
    >>> read_table("examples/penguins.csv").frame.shape
    (344, 8)
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    tables = []
    for path in files:
        with file_named(path):
            tables.append(read_file(path, None if sheet is None else str(sheet), separator, encoding, header_row, text))
    return tables[0] if len(tables) == 1 else stack(tables, files)


@contextmanager
def file_named(path: Path) -> Iterator[None]:
    """Name the file in any complaint about its content."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from error


def load_table(source: Any) -> Table:
    """Return the table in one or more files, or wrap one that is in memory."""
    return read_table(paths) if (paths := paths_in(source)) else as_table(source)


def paths_in(source: Any) -> list[Path]:
    """Return the paths that `source` is or lists. There are none in a table in memory."""
    paths = source if isinstance(source, list | tuple) else [source]
    return [*map(Path, paths)] if all(isinstance(path, str | os.PathLike) for path in paths) else []


def read_file(
    path: Path,
    sheet: str | None,
    separator: str | None,
    encoding: str | None,
    header_row: int | None,
    prose: Sequence[str] = (),
) -> Table:
    """Read the whole of one file."""
    require_own_polars()
    # A format's reader is imported when a file needs it, which takes a good part of a small run's time.
    content = b"" if path.is_dir() else unpacked(path)
    if content.startswith(WORKBOOK_STARTS):
        from somatlas.io.tables.workbook import read_sheet

        grid, notes = read_sheet(content, sheet)
        table = find_table(grid, header_row, prose=prose)
        table.notes[:0] = notes
    elif sheet is not None:
        raise ValueError("It is not a workbook, so --sheet does not apply.")
    elif path.is_dir() or columnar.holds_columns(path, content):
        table = Table(columnar.read_whole(path if path.is_dir() else content))
    else:
        text, notes = decode(content, encoding)
        del content
        table = _read_text(text, path, separator, header_row, prose)
        table.notes[:0] = notes
    if table.frame.is_empty():
        raise ValueError(NO_ROWS)
    check_cell_lengths(table)
    table.decimal = decimal_mark(table.frame)
    return table


def holds_records(path: Path, text: str) -> bool:
    """Whether a file that starts with `text` is JSON."""
    return bool(_suffixes(path) & {".json", ".jsonl", ".ndjson"}) or text.startswith('{"')


def may_be_exchange_file(path: Path, separator: str | None, header_row: int | None) -> bool:
    return bool(_suffixes(path) & {".dat", ".data", ".lrn"}) and separator is None and header_row is None


def as_delimited(table: Table, separator: str, was_given: bool) -> Table:
    """Finish a table whose cells were split at `separator`."""
    table.grouping_points = separator == ";"
    if not was_given and table.frame.width == 1:
        table.notes.append("Found only one column. If there are more, name what separates them with --separator.")
    return table


def with_nulls(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.with_columns(pl.all().replace("", None))


def _suffixes(path: Path) -> set[str]:
    return {*map(str.lower, path.suffixes[-2:])}


def _read_text(text: str, path: Path, separator: str | None, header_row: int | None, prose: Sequence[str]) -> Table:
    if holds_records(path, text):
        from somatlas.io.tables.records import read_records

        return read_records(text)
    if may_be_exchange_file(path, separator, header_row):
        from somatlas.io.exchange.tables import read_exchange_table

        if table := read_exchange_table(text, _suffixes(path)):
            return table
    return _read_delimited(text, separator, header_row, prose)


def _read_delimited(text: str, given_separator: str | None, header_row: int | None, prose: Sequence[str] = ()) -> Table:
    from somatlas.io.tables.delimited import choose_separator, records_in, separator_beside, split_cells

    given_separator = given_separator or separator_beside(prose, text)
    separator = choose_separator(text, given_separator)
    (records,) = records_in([text], separator)
    grid, lengths = split_cells(*records)
    del records
    table = find_table(grid, header_row, lengths, prose)
    table.frame = with_nulls(table.frame)
    return as_delimited(table, separator, given_separator is not None)


def check_cell_lengths(table: Table) -> None:
    texts = [cells for cells in table.frame if cells.dtype == pl.String]
    for batch, cells in end_to_end(texts):
        lengths = cells.str.len_chars().fill_null(0).to_numpy()
        if lengths.max(initial=0) > limits.MAX_CELL_LENGTH:
            j, row = divmod(int(lengths.argmax()), table.frame.height)
            raise ValueError(
                f"The cell in {table.place(row)} of the column {quoted(texts[batch][j].name)} has "
                f"{lengths.max():,} characters, and the limit is {limits.MAX_CELL_LENGTH:,}."
            )


def file_labels(files: list[Path]) -> list[str]:
    """Name each of several files in a column."""
    if len({path.resolve() for path in files}) < len(files):
        raise ValueError("A file is named twice, so its rows would count twice.")
    labels = [path.name for path in files]
    return labels if len(set(labels)) == len(labels) else [str(path) for path in files]


def stack(tables: list[Table], files: list[Path]) -> Table:
    """Put tables with the same columns below each other, with a column that names their files."""
    labels = file_labels(files)
    names = tables[0].frame.columns
    file_column = distinct_names([*names, "file"])[-1]
    frames = []
    for table, label in zip(tables, labels, strict=True):
        found = {name: table.find(name) for name in names}
        lacks = [quoted(name) for name, own in found.items() if own is None]
        extra = [quoted(name) for name in sorted({*table.frame.columns} - {*found.values()})]
        if lacks or extra:
            faults = [f"{verb} {listed(which)}" for verb, which in (("lacks", lacks), ("also has", extra)) if which]
            raise ValueError(f"Files need the same columns. Beside {labels[0]}, {label} {' and '.join(faults)}.")
        frame = pl.DataFrame([table.cells(own or name).alias(name) for name, own in found.items()])
        frames.append(frame.with_columns(pl.lit(label).alias(file_column)))
    try:
        stacked = pl.concat(frames, how="vertical_relaxed", rechunk=True)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"The files hold different types in one column ({str(error).splitlines()[0]}).") from error
    marks = {table.decimal for table in tables} - {None}
    notes = [f"{label}: {note}" for table, label in zip(tables, labels, strict=True) for note in table.notes]
    notes.append(f"Stacked {counted(len(files), 'file')}. The column {quoted(file_column)} names each row's file.")
    return Table(
        stacked,
        np.concatenate([np.arange(1, len(t.frame) + 1) if t.row_numbers is None else t.row_numbers for t in tables]),
        typed=all(table.typed for table in tables),
        decimal=marks.pop() if len(marks) == 1 else None,
        grouping_points=any(table.grouping_points for table in tables),
        file_column=file_column,
        set_aside={name: reason for table in tables for name, reason in table.set_aside.items()},
        notes=notes,
    )
