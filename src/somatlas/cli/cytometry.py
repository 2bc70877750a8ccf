"""`somatlas map` and `somatlas assign` for FCS and AnnData files."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somatlas.cli import options, terminal
from somatlas.cli.fields import FileKind, refuse_other_options
from somatlas.cli.method import Method, check_map_parameters, make_map_estimator
from somatlas.cli.options import text_option
from somatlas.cli.repeat import make_recipe
from somatlas.cli.results import (
    COMPARISON,
    Results,
    TableWriter,
    Writer,
    format_comparison,
    format_findings,
    name_clusters,
)
from somatlas.errors import InputError
from somatlas.fields.cytometry.suffixes import is_anndata_file, is_fcs_file, list_fcs_files

if TYPE_CHECKING:
    from somatlas.fields.cytometry.cells import Cells
    from somatlas.fields.cytometry.estimator import CytometryAtlas

for_cells = partial(text_option, section="Cytometry (FCS and .h5ad files)")
Panel = Annotated[Path | None, for_cells("FILE", "A sheet of the channels, with their antigen and marker_class.")]
Compensate = Annotated[
    bool | None,
    for_cells("", "Apply the spillover matrix. [default: unless it has been]", "--compensate/--no-compensate"),
]
Spillover = Annotated[Path | None, for_cells("FILE", "A spillover matrix in place of the files' own.")]
DataSet = Annotated[int | None, for_cells("N", "Which of a file's data sets to read. [default: 1]", min=1)]
Layer = Annotated[str | None, for_cells("NAME", "The layer of an AnnData to read in place of X.")]
Representation = Annotated[str | None, for_cells("NAME", "An embedding of an AnnData to train on, such as X_pca.")]
WriteFcs = Annotated[bool, for_cells("", "Write each file again under fcs/, with its cells' places.", "--write-fcs")]
WriteH5ad = Annotated[bool, for_cells("", "Write the cells and their places as cells.h5ad.", "--write-h5ad")]

_NAME = "cytometry files"
_OWN = ("panel", "compensate", "spillover", "data_set", "layer", "representation", "write_fcs", "write_h5ad")
_PASSED_ON = ("cluster_method", "samples", "compare", "paired", "reference", "edits", *_OWN[:6])
_OF_COLUMNS = ("label", "by", "columns", "show", "ignore", "transforms", "column_weights")
_OF_THE_MAP = ("topology", "metric", "neighborhood", "sigma_start", "sigma_end")
_OTHERS = ("file_format", "no_rows", "clusters", "scale", "shape", "wrap", "epochs", "seed", "threads", "stream")


def _holds_cells(path: Path) -> bool:
    return is_fcs_file(path) or is_anndata_file(path) or bool(list_fcs_files(path))


def _map_cells(context: typer.Context, files: list[Path]) -> None:
    refuse_other_options(context, (*_OWN, *_PASSED_ON, *_OF_COLUMNS, *_OF_THE_MAP, *_OTHERS), _NAME)
    given = context.params
    parameters = check_map_parameters(
        Method.batch,
        shape=options.parse_shape(given["shape"]),
        wrap=None if given["wrap"] == "none" else given["wrap"],
        n_epochs=given["epochs"],
        n_threads=given["threads"],
        **{name: given[name] for name in _OF_THE_MAP},
    )
    n_clusters, columns = options.parse_clusters(given["clusters"]), options.collect_column_options(context)
    inputs = [Path(given[name]) for name in ("samples", "panel", "spillover", "edits") if given[name]]
    inputs += [file for folder in files for file in list_fcs_files(folder)]
    results = Results(context, files, inputs, ["groups", "timeline", "drivers", *COMPARISON])
    results.expect(*COMPARISON if given["compare"] else [])

    from somatlas import CytometryAtlas
    from somatlas.atlas.view.wording import list_treatments

    is_scaled = getattr(context.get_parameter_source("scale"), "name", "") == "COMMANDLINE"
    atlas = CytometryAtlas(
        make_map_estimator(Method.batch, parameters),
        n_clusters=n_clusters,
        scale=given["scale"] if is_scaled else "none",
        random_state=given["seed"],
        **{name: given[name] for name in _PASSED_ON if given[name] is not None},
        **{name: columns[name] for name in _OF_COLUMNS},
    )
    atlas._streams = given["stream"]
    cells = atlas.fit(files)._require_cells()
    others: dict[str, Writer] = {}
    if given["write_fcs"]:
        others |= {f"fcs/{name}": writer for name, writer in atlas._make_fcs_writers(cells).items()}
    if given["write_h5ad"]:
        others["cells.h5ad"] = partial(_write_h5ad, atlas.to_anndata())
    page = atlas._render(results.title, not given["no_rows"], make_recipe(context))
    results.write(
        atlas, page.html, others, rows=TableWriter.of_stream(atlas._make_row_writer(cells), results.file_format)
    )
    assert atlas._report is not None
    terminal.note_columns(list_treatments(atlas._report.statuses), atlas.notes_)
    results.report(atlas, partial(_format_results, atlas), page.contents.summary)


def open_cells(model: Any, files: list[Path], out: Path | None, write_fcs: bool) -> "Cells | None":
    """Open the `files` for `assign`, if the `model` is one of cells."""
    if not hasattr(model, "_open_cells"):
        if write_fcs or _holds_cells(files[0]):
            subject = "--write-fcs" if write_fcs else files[0]
            raise InputError(f"{subject} needs a map of cells, and the model is not one.")
        return None
    if write_fcs and out is None:
        raise InputError("--write-fcs needs --out FILE, beside which the folder fcs goes.")
    cells, notes = model._open_cells(files)
    cells.heading.notes = notes
    return cells


def list_copies(model: Any, cells: "Cells", out: Path, write_fcs: bool) -> dict[str, Writer]:
    """Return the writers of the files that `assign` writes again. `out` is one of them if it is named as one."""
    writers = {f"fcs/{name}": writer for name, writer in model._make_fcs_writers(cells).items()} if write_fcs else {}
    if out.suffix.lower() in (".fcs", ".h5ad"):
        (reader, *more), is_fcs = cells.readers, out.suffix.lower() == ".fcs"
        adata = getattr(reader.recording, "adata", None)
        if more or (adata is None and not is_fcs):
            raise InputError(f"{out} can be the copy of only one file of its kind. --write-fcs writes several.")
        if is_fcs:
            (writers[out.name],) = model._make_fcs_writers(cells).values()
        else:
            writers[out.name] = partial(_write_h5ad, model.assign(adata))
    return writers


def _write_h5ad(adata: Any, target: Path) -> None:
    from somatlas.fields.cytometry.recordings import write_h5ad

    write_h5ad(adata, target)


def _format_results(atlas: "CytometryAtlas") -> list[str]:
    from somatlas.atlas.view.page import summarize_map

    names, stability = name_clusters(atlas), atlas.stability_
    rows = [
        [f"{k:>3}  {names[k]}", f"{size:,}", f"{share:.1%}", "" if stability is None else f"{stability[k]:.0%}"]
        for k, size, share in atlas.clusters_.select("som_cluster", "size", "share").rows()
    ]
    table = terminal.align_table([["Cluster", "Cells", "Share", "" if stability is None else "Steady"], *rows])
    return [*summarize_map(atlas.summary_), "", *table, *format_findings(atlas), *format_comparison(atlas)]


KIND = FileKind(_NAME, _holds_cells, _map_cells, _OWN)
