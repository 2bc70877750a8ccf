"""Files to one table. `open_file` chooses a reader by the format, for whole and for streamed tables alike."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral
from pathlib import Path

import numpy as np
import polars as pl

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables import columnar, labelled, limits, records
from somatlas.io.tables.batches import concat_batches
from somatlas.io.tables.cell_grid import CellGrid
from somatlas.io.tables.decoding import ByteStream, TextDecoder, name_file_in_errors, open_bytes, read_all
from somatlas.io.tables.formats import detect_format
from somatlas.io.tables.layout import read_grids
from somatlas.io.tables.numbers import decimal_mark
from somatlas.io.tables.pieces import Buffering, TableFile
from somatlas.io.tables.schema import Layout, ReadOptions
from somatlas.io.tables.table import Table, as_table, require_own_polars
from somatlas.io.words import counted, distinct_names, listed, quoted

StrPath = str | os.PathLike[str]
_ARFF_START = re.compile(r"(?i)(?:\s*+%.*+)*+\s*+@relation\s")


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
    """Read a table as ``somatlas map`` does. What the options leave open is detected.

    It reads delimited text, workbooks, Parquet, Delta tables, JSON Lines, ``.npy``, ARFF, and the data files of SPSS,
    Stata, SAS, SOM_PAK and ESOM.

    Parameters
    ----------
    paths : path or sequence of paths
        Several files must have the same columns. They are stacked, and a column ``file`` names each row's source.
        A folder of Parquet files counts as one file. Any other may be gzipped.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1.
    separator : str, optional
        What separates the cells of a text file: one character, or "tab" or "space".
    encoding : str, optional
        That of the text, such as "cp1250". Unicode and the common code pages are detected.
    header_row : int, optional
        The row that holds the columns' names, counted from 1 at the top of the file, or 0 if there is none.
    skip_rows : int, optional
        How many rows at the top of the file are no data. The header is below them, unless `header_row` is one of them.
    layout : Layout, optional
        That of an earlier table. A file of the same kind is then read in the same way, even if it has too few rows to
        show its layout.
    text : sequence of str, optional
        Names of columns that hold documents. They show where the header is and what separates it, which prose would
        hide, and a row without any cell stays as an empty document.

    Returns
    -------
    Table
        What `Atlas.fit` and `Atlas.assign` take. Its ``frame`` has the cells, and ``notes`` what was skipped.

    Raises
    ------
    InputError
        If a file is damaged, is no table, or can be read in two ways.

    Examples
    --------
    >>> table = read_table("examples/penguins.csv")
    >>> table.frame.shape, table.layout.separator
    ((344, 8), ',')
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if not files:
        raise InputError(Parameter("paths"), " names no file.")
    options = ReadOptions(
        sheet=sheet, separator=separator, encoding=encoding, header_row=header_row, skip_rows=skip_rows, layout=layout
    )
    tables = []
    for path in files:
        file = open_file(path, options, Buffering(), [text] if isinstance(text, str) else text)
        (piece,) = file.pieces()
        frame, row_numbers = piece.load()
        tables.append(replace(file.heading, frame=frame, row_numbers=row_numbers, decimal=decimal_mark(frame)))
        with name_file_in_errors(path):
            check_cell_lengths(tables[-1])
    return tables[0] if len(tables) == 1 else stack(tables, files)


def load_table(source: object) -> Table:
    """Return the table in one or more files, or wrap one that is in memory."""
    return read_table(paths) if (paths := list_paths(source)) else as_table(source)


def list_paths(source: object) -> list[Path]:
    """Return the paths that `source` is or lists. There are none in a table in memory."""
    paths = source if isinstance(source, list | tuple) else [source]
    named = [Path(path) for path in paths if isinstance(path, str | os.PathLike)]
    return named if len(named) == len(paths) else []


def open_file(path: Path, options: ReadOptions, buffering: Buffering, text_columns: Sequence[str] = ()) -> TableFile:
    """Find a file's columns and count its rows. Text is read through once, and its pieces are kept by `buffering`."""
    require_own_polars()
    for name in ("header_row", "skip_rows"):
        value = options.get(name)
        if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0):
            raise InputError(Parameter(name), f" takes a whole number of 0 or more, not {value!r}.")
    with name_file_in_errors(path):
        if path.is_dir():
            file = columnar.open_parquet(path, path, buffering)
        else:
            with open_bytes(path) as stream:
                file = _open_stream(stream, path, options, buffering, text_columns)
        layout = file.heading.layout
        if options.get("sheet") is not None and (layout is None or layout.sheet is None):
            raise InputError("It is not a workbook, so ", Parameter("sheet"), " does not apply.")
        if options.get("skip_rows") and layout is None:
            raise InputError(Parameter("skip_rows"), " applies only to delimited text and to workbooks.")
        if not (file.height and file.heading.frame.width):
            raise InputError("It has no rows of data.")
    return file


def _open_stream(
    stream: ByteStream, path: Path, options: ReadOptions, buffering: Buffering, text_columns: Sequence[str]
) -> TableFile:
    # A format's library is imported when a file needs it, since that takes a good part of a small run's time.
    stored = options.get("layout") or Layout()
    match file_format := detect_format(path, stream.peek(512)[:512]):
        case "parquet" | "npy":
            source = path if hasattr(stream, "raw") and path.is_file() else read_all(stream)  # gzipped, or a pipe
            return (columnar.open_array if file_format == "npy" else columnar.open_parquet)(source, path, buffering)
        case "workbook":
            from somatlas.io.tables.workbook import read_sheet

            cells, sheet, notes = read_sheet(read_all(stream), options.get("sheet"), stored.sheet)
            file = read_grids([CellGrid.from_cells(cells)], options, text_columns, Buffering())
            (piece,) = file.pieces()
            frame, row_numbers = piece.load()
            file = TableFile.from_table(replace(file.heading, frame=frame, row_numbers=row_numbers), buffering)
            resolved = {"sheet": sheet}
        case "text":
            decoder = TextDecoder(options.get("encoding"), stored.encoding)
            file = _open_text(
                decoder.decode_lines(buffering.read_chunks(stream)), path, options, buffering, text_columns
            )
            notes, encoding = decoder.notes, codecs.lookup(decoder.encoding or "utf-8").name
            resolved = {} if encoding.startswith(("utf", "ascii")) else {"encoding": encoding}
        case _:
            table = labelled.read_labelled(read_all(stream), path, file_format, options.get("encoding"))
            return TableFile.from_table(table, buffering)
    file.heading.notes[:0] = notes
    file.heading.layout = file.heading.layout and replace(file.heading.layout, **resolved)  # type: ignore[arg-type]
    return file


def _open_text(
    blocks: Iterator[str], path: Path, options: ReadOptions, buffering: Buffering, text_columns: Sequence[str]
) -> TableFile:
    if not (top := next(blocks, "")):
        raise InputError("It is empty.")
    blocks = chain([top], blocks)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    is_layout_given = any(options.get(name) is not None for name in ("separator", "header_row", "skip_rows"))
    if suffixes & {".json", ".jsonl", ".ndjson"} or top.startswith(('{"', '[{"')):
        return records.read_records([_join(blocks)] if records.is_array(top) else blocks, buffering)
    if _ARFF_START.match(top):
        return TableFile.from_table(labelled.read_arff(_join(blocks)), buffering)
    if suffixes & {".dat", ".data", ".lrn"} and not is_layout_given:
        from somatlas.io.exchange.tables import read_exchange_table

        top = _join(blocks)
        if table := read_exchange_table(top, suffixes):
            return TableFile.from_table(table, buffering)
        blocks = iter([top])

    from somatlas.io.tables.delimited import choose_separator, quote_skipped_lines, split_blocks

    separator, is_guess = choose_separator(top, options, text_columns)
    blocks = chain([quote_skipped_lines(next(blocks), separator, options)], blocks)
    notes: list[str] = []
    grids = buffering.map(lambda split: CellGrid.from_cells(*split), split_blocks(blocks, separator, notes))
    file = read_grids(grids, options, text_columns, buffering, separator != "," or top.startswith('"'))
    if is_guess and file.heading.frame.width == 1:
        advice = "Found only one column. If there are more, name what separates them with "
        notes.append(Message(advice, Parameter("separator"), "."))
    assert file.heading.layout is not None
    file.heading.layout = replace(file.heading.layout, separator=separator)
    file.heading.grouping_points = separator == ";"
    file.heading.notes += notes
    return file


def _join(blocks: Iterable[str]) -> str:
    """Gather the text of a format that cannot be read in pieces."""
    kept, length = [], 0
    for block in blocks:
        length += len(block)
        limits.check_reading(length)
        kept.append(block)
    return "".join(kept)


def check_cell_lengths(table: Table) -> None:
    """Refuse a table with a cell that is longer than the limit."""
    texts = [cells for cells in table.frame if cells.dtype == pl.String]
    for batch, cells in concat_batches(texts):
        lengths = cells.str.len_chars().fill_null(0).to_numpy()
        if lengths.max(initial=0) > limits.MAX_CELL_LENGTH:
            j, row = divmod(int(lengths.argmax()), table.frame.height)
            raise InputError(
                f"The cell in {table.place(row)} of the column {quoted(texts[batch][j].name)} has "
                f"{lengths.max():,} characters, and the limit is {limits.MAX_CELL_LENGTH:,}."
            )


def file_labels(files: list[Path]) -> list[str]:
    """Name each of several files in a column."""
    if len({path.resolve() for path in files}) < len(files):
        raise InputError("A file is named twice, so its rows would count twice.")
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
        lacks = [quoted(name) for name, match in found.items() if match is None]
        extra = [quoted(name) for name in sorted({*table.frame.columns} - {*found.values()})]
        if lacks or extra:
            faults = [f"{verb} {listed(which)}" for verb, which in (("lacks", lacks), ("also has", extra)) if which]
            raise InputError(f"Files need the same columns. Beside {labels[0]}, {label} {' and '.join(faults)}.")
        frame = pl.DataFrame([table.cells(match or name).alias(name) for name, match in found.items()])
        frames.append(frame.with_columns(pl.lit(label).alias(file_column)))
    try:
        stacked = pl.concat(frames, how="vertical_relaxed", rechunk=True)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The files hold different types in one column ({str(error).splitlines()[0]}).") from error
    marks = {table.decimal for table in tables} - {None}
    notes: list[str] = [
        Message(f"{label}: ", note) for table, label in zip(tables, labels, strict=True) for note in table.notes
    ]
    notes.append(f"Stacked {counted(len(files), 'file')}. The column {quoted(file_column)} names each row's file.")
    return Table(
        stacked,
        np.concatenate([table.numbers() for table in tables]),
        typed=all(table.typed for table in tables),
        decimal=marks.pop() if len(marks) == 1 else None,
        grouping_points=any(table.grouping_points for table in tables),
        file_column=file_column,
        n_files=len(files),
        set_aside={name: reason for table in tables for name, reason in table.set_aside.items()},
        notes=notes,
        declared={name: info for table in reversed(tables) for name, info in table.declared.items()},
        layout=tables[0].layout,
    )
