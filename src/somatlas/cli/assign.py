"""`somatlas assign`."""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somatlas.cli import cytometry, options, streams, terminal
from somatlas.cli.arrays import assign_arrays
from somatlas.cli.compiling import announce_compiling
from somatlas.cli.options import Format, text_option
from somatlas.cli.results import MODEL, TableWriter
from somatlas.errors import InputError
from somatlas.io.output.folder import OutputFolder
from somatlas.io.words import counted

if TYPE_CHECKING:
    from somatlas.atlas.base import Assignment
    from somatlas.io.tables.table import Table

_DRIFTED = 3  # an exit status


def assign(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.somatlas, or the folder that holds it.")],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE", help="A table with the model's columns, documents, FCS files, a field, or a scene's bands."
        ),
    ],
    out: Annotated[Path | None, text_option("FILE", "Where to write the rows. [default: stdout]")] = None,
    file_format: Annotated[
        Format | None, text_option("csv|parquet|xlsx", "The rows' format. [default: by the end of --out]", "--format")
    ] = None,
    force: Annotated[bool, text_option("", options.FORCE, "--force")] = False,
    as_json: Annotated[
        bool, text_option("", "Print how the rows have drifted as JSON. Needs --out.", "--json")
    ] = False,
    fail_on_drift: Annotated[
        bool, text_option("", "Write the rows, and exit with status 3 if they have drifted.", "--fail-on-drift")
    ] = False,
    edits: options.Edits = None,
    embed: Annotated[
        str | None, options.for_documents("MODEL", "The model that the map was made with, to allow its download.")
    ] = None,
    vectors: options.Vectors = None,
    write_fcs: cytometry.WriteFcs = False,
    stream: options.Stream = None,
    scratch: options.Scratch = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    skip_rows: options.SkipRows = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Place new rows or documents on a saved model.

    Takes the model of any other command. Writes every row of FILE, followed by columns such as som_unit. For a
    map or a tree, it also says how the rows differ from the training rows.
    """
    model = model / MODEL if model.is_dir() else model
    if assign_arrays(context, model, files):
        return
    file_format = file_format or next((each for each in Format if out and out.suffix.lower() == f".{each}"), Format.csv)
    if out is None and file_format is not Format.csv:
        raise InputError(f"--format {file_format} needs --out FILE.")
    if out is None and as_json:
        raise InputError("--json needs --out FILE, as the rows would go to stdout too.")

    from somatlas import Atlas, load
    from somatlas.atlas.base import TableModel
    from somatlas.atlas.base_atlas import BaseAtlas
    from somatlas.atlas.encode.encoder import TableEncoder
    from somatlas.io.output.write import encode_csv

    if out is not None:
        inside = [path for file in files for path in cytometry.list_fcs_files(file)]
        folder = OutputFolder(out.parent, inputs=[model, *files, *inside, *filter(None, [vectors, edits])], force=force)
        folder.check([out.name])
    context.with_resource(announce_compiling())
    atlas = load(model)
    if not isinstance(atlas, TableModel):
        raise InputError(
            f"{model} holds a {type(atlas).__name__}, which does not know how to read a table's columns. "
            "Use a model that a somatlas command wrote, or somatlas.load in Python."
        )
    given = [name for name in ("embed", "vectors") if context.params[name] is not None]
    if given and not isinstance(atlas, Atlas):
        raise InputError(f"--{given[0]} applies to a map of documents, and {model} holds a {type(atlas).__name__}.")
    reading = options.collect_read_options(context)
    if edits is not None:
        from somatlas.cli.stored_edits import edit_stored_model

        edit_stored_model(atlas, edits, partial(atlas._read_rows, files, **reading))
    assign_table = partial(atlas._assign, decimal=decimal, dates=dates)
    if isinstance(atlas, Atlas):
        assign_table = partial(atlas._assign, decimal=decimal, dates=dates, vectors=vectors, embed=embed)
    if fail_on_drift and not isinstance(atlas, BaseAtlas):
        raise InputError(f"--fail-on-drift applies to a map or a tree, and {model} holds a {type(atlas).__name__}.")
    monitor = atlas._watch_drift(decimal, dates, fail_on_drift) if isinstance(atlas, BaseAtlas) else None

    def assign_and_count(table: "Table") -> "Assignment":
        rows, notes = assign_table(table)
        if monitor is not None:
            monitor.add(table, rows["som_cluster"].to_numpy())
        return rows, notes

    can_stream = isinstance(getattr(atlas, "encoder_", None), TableEncoder) and not getattr(atlas, "errors", None)
    cells = cytometry.open_cells(atlas, files, out, write_fcs)
    if not cells and len(files) > 1:
        raise InputError(f"assign takes one table at a time, and {files[1]} is a second file.")
    unstreamable = None if can_stream else f"The rows for the model in {model}"
    if cells or streams.should_stream(files, stream, None, unstreamable):
        from somatlas.atlas.streaming.writer import RowWriter

        opening = streams.open_table(files, scratch, out and out.parent, atlas._with_layout(reading))
        with nullcontext(cells) if cells else opening as table:
            if not cells:
                assign_table(table.sample())  # settles how the pieces are read, and refuses a column that has changed
            writer = RowWriter(table, assign_and_count)
            if out is None:
                terminal.write_blocks(writer.encode_csv())
            else:
                copies = cytometry.list_copies(atlas, cells, out, write_fcs) if cells else {}
                folder.write({out.name: TableWriter.of_stream(writer, file_format)} | copies)
        terminal.note(*writer.notes)
        n_rows, notes = table.height, writer.notes
    else:
        whole = atlas._read_rows(files, **reading)
        rows, notes = assign_and_count(whole)
        terminal.note(*notes)
        if out is None:
            terminal.write_blocks(encode_csv(rows))
        else:
            folder.write({out.name: TableWriter.of(rows, file_format, whole.typed)})
        n_rows = rows.height
    drift = None if monitor is None else monitor.report()
    drift_notes = [] if drift is None else drift.notes
    terminal.note(*drift_notes)
    if out is not None:
        terminal.note(f"Wrote {counted(n_rows, 'row')} to {out}.")
    if as_json:
        summary = {"rows": n_rows} | ({"drifted": None} if drift is None else drift.to_dict())
        summary |= {"notes": [*map(terminal.spell, notes + drift_notes)], "files": [str(out)]}
        terminal.say(*json.dumps(summary, indent=2).splitlines())
    if fail_on_drift and drift is not None and drift.has_drift:
        raise typer.Exit(_DRIFTED)
