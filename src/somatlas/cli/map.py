"""`somatlas map`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somatlas.cli import arrays, cytometry, options, streams, terminal
from somatlas.cli.fields import FileKind, take_over
from somatlas.cli.method import Method, check_map_parameters, make_map_estimator
from somatlas.cli.options import Format, for_large_tables, for_training, text_option
from somatlas.cli.repeat import make_recipe
from somatlas.cli.results import (
    COMPARISON,
    Results,
    TableWriter,
    format_comparison,
    format_findings,
    name_clusters,
    prepare_query,
)
from somatlas.errors import InputError, Message, Parameter

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas
    from somatlas.io.tables.schema import ReadOptions
    from somatlas.io.tables.table import Table

_FILE_KINDS: list[FileKind] = [cytometry.KIND, arrays.NETCDF, arrays.RASTERS]


def make_map(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="CSV, xlsx, Parquet, JSON Lines, SPSS, Stata, NetCDF, GeoTIFF and others; or a folder of "
            "Parquet files, or of text, PDF, Word, PowerPoint, HTML or e-mail files.",
        ),
    ],
    out: Annotated[Path | None, options.out_option("map")] = None,
    file_format: options.TableFormat = Format.csv,
    force: options.Force = False,
    as_json: options.Json = False,
    no_rows: options.NoRows = False,
    edits: options.Edits = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="COL=VALUES", help="Map only these rows, such as som_cluster=1 of an earlier rows.csv."),
    ] = None,
    text: options.Text = None,
    title: options.Title = None,
    stop_words: options.StopWords = None,
    embed: options.Embed = None,
    vectors: options.Vectors = None,
    label: options.Label = None,
    target: options.Target = None,
    names: options.Names = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    show: options.Show = None,
    weight: options.Weight = None,
    by: options.By = None,
    samples: options.Samples = None,
    compare: options.Compare = None,
    paired: options.Paired = None,
    reference: options.Reference = None,
    errors: Annotated[
        list[str] | None, options.for_columns("A=A_ERR,..", "Columns of standard errors, or a pattern such as '*_err'.")
    ] = None,
    types: options.Types = None,
    missing: options.Missing = None,
    column_weights: options.ColumnWeights = None,
    transforms: options.Transforms = None,
    scale: options.Scale = "standard",
    panel: cytometry.Panel = None,
    compensate: cytometry.Compensate = None,
    spillover: cytometry.Spillover = None,
    data_set: cytometry.DataSet = None,
    layer: cytometry.Layer = None,
    representation: cytometry.Representation = None,
    write_fcs: cytometry.WriteFcs = False,
    write_h5ad: cytometry.WriteH5ad = False,
    clusters: Annotated[str, typer.Option(metavar="K", help="The number of clusters.")] = "auto",
    cluster_method: Annotated[
        str, typer.Option(metavar="NAME", help="consensus, ward, kmeans, average or single.")
    ] = "consensus",
    method: Annotated[Method, for_training("NAME", "batch, online or contradiction.")] = Method.batch,
    shape: Annotated[str | None, text_option("20x30", "The map's rows and columns. [default: from the data]")] = None,
    topology: Annotated[str, typer.Option(metavar="NAME", help="hexagonal or rectangular.")] = "hexagonal",
    wrap: Annotated[str | None, text_option("NAME", "Join the map's edges: cylinder or torus.")] = None,
    metric: Annotated[
        str | None, for_training("NAME", "euclidean (the default), cosine, manhattan and others.")
    ] = None,
    neighborhood: Annotated[str | None, for_training("NAME", "gaussian (the default), cut_gaussian or bubble.")] = None,
    sigma_start: Annotated[float | None, for_training("STEPS", "The first radius, in grid steps.")] = None,
    sigma_end: Annotated[float | None, for_training("STEPS", "The last radius. A larger one smooths more.")] = None,
    epochs: Annotated[int | None, for_training("N", "Make this many full passes. [default: planned for speed]")] = None,
    beta: Annotated[
        float | None, for_training("B", "Contradiction: how sharply a unit responds. [default: 10]")
    ] = None,
    winners: Annotated[int | None, for_training("N", "Contradiction: how many nearest units evaluate a row.")] = None,
    seed: options.Seed = 0,
    device: Annotated[str, for_training("NAME", "Where the batch method trains: cpu, cuda or mps.")] = "cpu",
    threads: options.Threads = None,
    variable: arrays.Variable = None,
    sample_dim: arrays.SampleDim = None,
    deseasonalize: arrays.Deseasonalize = False,
    composite: arrays.Composite = None,
    stream: options.Stream = None,
    scratch: options.Scratch = None,
    scheduler: Annotated[str | None, for_large_tables("ADDRESS", "Stream, and train on this Dask cluster.")] = None,
    checkpoint: Annotated[Path | None, for_training("FILE", "Keep the training's progress, and go on from it.")] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    skip_rows: options.SkipRows = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Map a table or documents, and write a page that shows the clusters.

    Writes atlas.html, rows.csv, units.csv, clusters.csv, segments.sql and model.somatlas. Several files with the same
    columns make one map.
    """
    if take_over(context, files, _FILE_KINDS):
        return
    parameters = check_map_parameters(
        method,
        shape=options.parse_shape(shape),
        topology=topology,
        wrap=None if wrap == "none" else wrap,
        metric=metric,
        neighborhood=neighborhood,
        sigma_start=sigma_start,
        sigma_end=sigma_end,
        n_epochs=epochs,
        beta=beta,
        n_winners=winners,
        device=None if device == "cpu" else device,
        n_threads=threads,
        checkpoint=checkpoint,
    )
    n_clusters = options.parse_clusters(clusters)
    results = Results(context, files, (edits, vectors, names, samples), ["groups", "timeline", "drivers", *COMPARISON])
    results.expect(*COMPARISON if compare else [])
    results.expect(*["drivers"] if target else [])

    from somatlas.io.documents import are_documents, column_names, load_documents

    reading = options.collect_read_options(context)
    documents = bool(text or title or stop_words or embed or vectors or are_documents(files))
    if documents and metric not in (None, "cosine"):
        raise InputError("Documents are compared by cosine distance, so --metric does not apply.")
    obstacles = {
        "Documents": documents,
        "The rows for --errors": bool(errors),
        "The rows for --where": bool(where),
        f"The rows for --method {method}": method is Method.online,
        "The rows for --metric learned": metric == "learned",
        f"The rows for --device {device}": device != "cpu",
    }
    streamed = streams.should_stream(files, stream, scheduler, next((why for why in obstacles if obstacles[why]), None))
    if documents:
        table = load_documents(files, column_names(text, title), **reading)
    elif not streamed:
        table = _read(files, reading)
        results.expect_rows(table.frame.width)

    from somatlas import Atlas
    from somatlas.atlas.encode.inference import FREE_TEXT
    from somatlas.atlas.selection import keep_rows_where
    from somatlas.atlas.view.wording import list_treatments
    from somatlas.estimators.checkpoint import Checkpoint
    from somatlas.page.render import name_texts_folder

    if where:
        table = keep_rows_where(table, where)
    if by is not None or (len(files) > 1 if streamed else table.file_column is not None):
        results.expect("groups")
    if checkpoint is not None:
        Checkpoint(checkpoint, {}, 0)  # refuses a file that will not do, before the long work
    atlas = Atlas(
        make_map_estimator(method, parameters),
        n_clusters=n_clusters,
        cluster_method=cluster_method,
        text=text or None,
        title=title,
        stop_words=stop_words or None,
        embed=embed,
        vectors=vectors,
        samples=samples,
        compare=compare,
        paired=paired,
        reference=reference,
        errors=errors or None,
        edits=edits,
        random_state=seed,
        **options.collect_column_options(context),
    )
    with ExitStack() as stack:
        if streamed:
            client = None if scheduler is None else stack.enter_context(streams.connect(scheduler))
            large = stack.enter_context(streams.open_table(files, scratch, results.folder.path, reading))
            write_rows = TableWriter.of_stream(atlas._fit_stream(large, client), file_format)
        else:
            write_rows = results.table(atlas.fit(table).rows_, table.typed)
        texts = name_texts_folder(results.files.page)
        page = atlas._render(results.title, not no_rows, make_recipe(context), texts)
        others = {f"{texts}/{name}": writer for name, writer in page.files.items()}
        query, agreement = prepare_query(atlas)
        results.write(atlas, page.html, others | query, rows=write_rows)
    assert atlas._report is not None
    terminal.note_columns(list_treatments(atlas._report.statuses), atlas.notes_)
    if not text and (prose := [use.name for use in atlas._report.statuses if use.how == FREE_TEXT]):
        terminal.note(Message("To map the texts themselves, as documents, pass ", Parameter("text", prose[0]), "."))
    results.report(atlas, partial(_format_results, atlas), page.contents.summary, **agreement)


def _read(files: list[Path], reading: "ReadOptions") -> "Table":
    from somatlas.io.read import read_table

    try:
        return read_table(files, **reading)
    except InputError as error:
        if all(file.suffix.lower() == ".txt" for file in files):
            raise InputError(error.message, " For documents, name their folder or pass --text text.") from error
        raise


def _format_results(atlas: "Atlas") -> list[str]:
    from somatlas.atlas.view.page import summarize_map
    from somatlas.atlas.view.wording import name_cluster

    clusters = atlas.clusters_.select("som_cluster", "size", "share", "description").rows()
    names = name_clusters(atlas)
    heading = "Weight" if atlas.weight else "Share"
    rows = "Documents" if "words" in atlas.summary_ else "Rows"
    noun = name_cluster(atlas.summary_).capitalize()
    steadiness = (
        ["" for _ in clusters] if atlas.stability_ is None else [f" {value:>7.0%}" for value in atlas.stability_]
    )
    steady = "" if atlas.stability_ is None else "  Steady"
    words = "What sets it apart" + ("" if "words" in atlas.summary_ else " (share of its rows against that of all)")
    lines = [*summarize_map(atlas.summary_), "", f"{noun} {rows:>10} {heading:>7}{steady}  {words}"]
    for k, size, share, words in clusters:
        figures = f"{k:>7} {size:>10,} {share:>7.1%}{steadiness[k]}  "
        if "words" in atlas.summary_:  # a topic's name is the start of its description
            lines.append(f"{figures}{atlas.cluster_names_[k] and f'{names[k]}: '}{words}")
        else:
            facts = words.replace("), ", ")\n").split("\n") if words.lower() != names[k].lower() else []
            lines += [figures + names[k], *(f"{'':{len(figures)}}  {fact}" for fact in facts)]
    if apart := atlas.summary_.get("rows_without_topic"):
        lines.append(f"{-1:>7} {apart:>10,}  fit no topic")
    return lines + format_findings(atlas) + format_comparison(atlas)
