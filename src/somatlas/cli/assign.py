"""`somatlas assign`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from somatlas.cli import options, streams, terminal
from somatlas.cli.options import Format, text_option
from somatlas.cli.results import MODEL
from somatlas.io.output.folder import OutputFolder
from somatlas.io.words import counted


def assign(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.somatlas, or the folder that holds it.")],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table with the columns that the model uses, or documents.")
    ],
    out: Annotated[Path | None, text_option("FILE", "Where to write the rows. [default: stdout]")] = None,
    file_format: Annotated[
        Format | None, text_option("csv|parquet", "The rows' format. [default: by the end of --out]", "--format")
    ] = None,
    force: Annotated[bool, text_option("", options.FORCE, "--force")] = False,
    embed: Annotated[
        str | None, options.for_documents("MODEL", "The model that the map was made with, to allow its download.")
    ] = None,
    vectors: options.Vectors = None,
    stream: options.Stream = None,
    scratch: options.Scratch = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Place new rows or documents on a saved model.

    Takes the model of any other command. Writes every row of FILE, followed by columns such as som_unit.
    """
    file_format = file_format or (Format.parquet if out and out.suffix.lower() == ".parquet" else Format.csv)
    if out is None and file_format is Format.parquet:
        raise ValueError("--format parquet needs --out FILE.")

    from somatlas import Atlas, load
    from somatlas.atlas.base import TableModel, placer, rows_for
    from somatlas.atlas.encode.encoder import TableEncoder
    from somatlas.io.output.write import csv_bytes, write_frame

    model = model / MODEL if model.is_dir() else model
    if out is not None:
        folder = OutputFolder(out.parent, inputs=[model, file, *filter(None, [vectors])], force=force)
        folder.check([out.name])
    atlas = load(model)
    if not isinstance(atlas, TableModel):
        raise ValueError(
            f"{model} holds a {type(atlas).__name__}, which does not know how to read a table's columns. "
            "Use a model that a somatlas command wrote, or somatlas.load in Python."
        )
    given = {name: value for name, value in (("vectors", vectors), ("embed", embed)) if value is not None}
    if given and not isinstance(atlas, Atlas):
        raise ValueError(f"--{min(given)} applies to a map of documents, and {model} holds a {type(atlas).__name__}.")
    reading, place = options.reading(context), placer(atlas, decimal, dates, **given)
    by_rows = type(getattr(atlas, "preparation_", None)) is TableEncoder
    if streams.chosen([file], stream, None, None if by_rows else f"The rows for the model in {model}"):
        from somatlas.atlas.streaming.fit import assign_stream

        with streams.opened([file], scratch, out and out.parent, reading) as table:
            placed = assign_stream(place, table)
            if out is None:
                terminal.pour(placed.csv_blocks())
            else:
                folder.write({out.name: partial(placed.write, file_format=file_format)})
        terminal.note(*placed.notes)
        n_rows = table.height
    else:
        whole = rows_for(atlas, file, **reading)
        rows, notes = place(whole)
        terminal.note(*notes)
        if out is None:
            terminal.pour(csv_bytes(part, header=not i) for i, part in enumerate(rows.iter_slices(100_000)))
        else:
            folder.write({out.name: partial(write_frame, rows, file_format=file_format, typed=whole.typed)})
        n_rows = rows.height
    if out is not None:
        terminal.note(f"Wrote {counted(n_rows, 'row')} to {out}.")
