"""`somatlas map` and `somatlas assign` on NetCDF files and rasters."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somatlas.cli import options, terminal
from somatlas.cli.fields import FileKind, refuse_other_options
from somatlas.cli.method import Method, check_map_parameters, make_map_estimator
from somatlas.cli.repeat import make_recipe, spell_command
from somatlas.cli.results import Results
from somatlas.errors import InputError
from somatlas.io.output.folder import OutputFolder
from somatlas.io.words import counted, listed, quoted

if TYPE_CHECKING:
    import polars as pl

    from somatlas.fields.arrays.patterns import PatternMap
    from somatlas.fields.arrays.raster import RasterAtlas

_for_fields = partial(options.text_option, section="NetCDF fields")
Variable = Annotated[list[str] | None, _for_fields("A,B", "The variables to map. [default: the only one]")]
SampleDim = Annotated[list[str] | None, _for_fields("DIM", "The dimension of the samples. [default: time]")]
Deseasonalize = Annotated[bool, _for_fields("", "Map the anomalies from the seasonal cycle.", "--deseasonalize")]
Composite = Annotated[
    list[str] | None, _for_fields("A,B", "Variables to average over each pattern's samples, and test.")
]

_OF_FIELDS = ("variable", "sample_dim", "deseasonalize", "composite")
_FOR_FIELDS = (*_OF_FIELDS, "shape", "topology", "scale", "sigma_end", "seed", "threads", "file_format")
_FOR_SCENES = (
    *("columns", "ignore", "missing", "column_weights", "transforms", "scale", "clusters", "cluster_method", "edits"),
    *("shape", "topology", "wrap", "metric", "neighborhood", "sigma_start", "sigma_end", "epochs"),
    *("seed", "threads", "file_format", "no_rows"),
)
_PATTERNS, _MOST_LISTED = "patterns.nc", 36
_FAR = 2  # a scene whose pixels lie so many times as far from their units as the fitted ones is of another kind


def map_fields(context: typer.Context, files: list[Path]) -> None:
    refuse_other_options(context, _FOR_FIELDS, "NetCDF fields")
    given, shape = context.params, options.parse_shape(context.params["shape"]) or (3, 4)
    if given["scale"] not in ("standard", "none"):
        raise InputError(f"--scale must be standard or none, not {quoted(given['scale'])}.")
    results = Results(context, files, kind="patterns")
    results.folder.check([_PATTERNS])

    from somatlas.fields.arrays import netcdf, pattern_tables
    from somatlas.fields.arrays.layout import select_variables
    from somatlas.fields.arrays.pattern_page import describe_map, format_shapes, render_patterns
    from somatlas.fields.arrays.patterns import PatternMap

    dataset, sample_dims = netcdf.open_fields(files), _split_names(given["sample_dim"]) or None
    others = netcdf.pick_variables(dataset, _split_names(given["composite"]), "composite")
    if not (names := _split_names(given["variable"])):
        names = list(select_variables(dataset, sample_dims)[0])
        names = [name for name in names if name not in others] or names
        if len(names) > 1:
            raise InputError(f"Choose what to map with --variable. There are {listed([*map(quoted, names)], 20)}.")
    field = netcdf.pick_variables(dataset, names, "variable")
    model = PatternMap(
        shape,
        sample_dim=sample_dims,
        deseasonalize=given["deseasonalize"],
        standardize=_is_given(context, "scale") and given["scale"] == "standard",
        topology=given["topology"] if _is_given(context, "topology") else "rectangular",
        sigma_end=given["sigma_end"],
        n_threads=given["threads"],
        random_state=given["seed"],
    ).fit(field)
    composites = {str(name): model.composite(array) for name, array in others.items()}
    shapes, content = model.compare_shapes(field), model.to_dataset()
    page = render_patterns(
        content, model.som_, model.summary_, model.notes_, results.title, [*composites.values()], shapes,
        spell_command(context),
    )  # fmt: skip
    content = netcdf.add_composites(content, composites)
    units = pattern_tables.tabulate_units(content)
    tables = {"rows": pattern_tables.tabulate_samples(content, shape), "units": units, "shapes": shapes}
    writers = {_PATTERNS: partial(netcdf.write_netcdf, content)}
    results.write(model, page, writers, **{name: results.table(table) for name, table in tables.items()})
    terminal.note(*model.notes_)

    def format_results() -> list[str]:
        shares = [[f"{unit}: {share:5.1%}" for unit, share in row] for row in _split_rows(units, shape)]
        grid = ["", "Each pattern's share of the samples:", *terminal.align_table([["", *row] for row in shares])]
        lines = [describe_map(model.summary_), *(grid if units.height <= _MOST_LISTED else [])]
        return [*lines, "", *terminal.align_table(format_shapes(shapes))]

    results.report(model, format_results, "The page holds the patterns, and each sample's time and pattern.")


def _split_rows(units: "pl.DataFrame", shape: tuple[int, int]) -> list[list[tuple[Any, ...]]]:
    return [part.rows() for part in units.select("som_unit", "frequency").iter_slices(shape[1])]


def map_scene(context: typer.Context, files: list[Path]) -> None:
    refuse_other_options(context, _FOR_SCENES, "rasters")
    given = context.params
    parameters = check_map_parameters(
        Method.batch,
        shape=options.parse_shape(given["shape"]),
        wrap=None if given["wrap"] == "none" else given["wrap"],
        n_epochs=given["epochs"],
        n_threads=given["threads"],
        **{name: given[name] for name in ("topology", "metric", "neighborhood", "sigma_start", "sigma_end")},
    )
    n_clusters, nodata = options.parse_clusters(given["clusters"]), _parse_nodata(given["missing"])
    edits = given["edits"] and Path(given["edits"])
    results = Results(context, files, [edits], kind="scene")

    from somatlas.atlas.view.page import summarize_map
    from somatlas.atlas.view.wording import list_treatments
    from somatlas.fields.arrays.raster import LAYERS, RasterAtlas

    results.folder.check(LAYERS)
    columns = options.collect_column_options(context)
    atlas = RasterAtlas(
        make_map_estimator(Method.batch, parameters),
        n_clusters=n_clusters,
        cluster_method=given["cluster_method"],
        nodata=nodata,
        edits=edits,
        random_state=given["seed"],
        **{name: columns[name] for name in ("columns", "ignore", "column_weights", "transforms", "scale")},
    ).fit(files)
    page = atlas._render(results.title, not given["no_rows"], make_recipe(context))
    with atlas._place_scene(files, results.folder.path) as placed:
        counts = atlas._count_clusters(placed)
        described = atlas.clusters_.drop(counts.columns, strict=False)
        units = atlas.units_.with_columns(som_hits=placed.hits)
        tables = {"clusters": results.table(counts.hstack(described)), "units": results.table(units)}
        results.write(atlas, page.html, placed.writers, **tables)
    assert atlas._report is not None
    terminal.note_columns(
        list_treatments([use for use in atlas._report.statuses if use.name in atlas.bands_]), atlas.notes_
    )
    lines = [*summarize_map(atlas.summary_), "", *_format_counts(atlas, counts)]
    results.report(atlas, lambda: lines, page.contents.summary, pixels=int(placed.hits.sum()), bands=atlas.bands_)


def _format_counts(atlas: "RasterAtlas", counts: "pl.DataFrame") -> list[str]:
    rows = [["Cluster", "Pixels", "Share", *["Square km"] * ("area_km2" in counts)]]
    for name, (k, size, share, *area) in zip(atlas._name_clusters(), counts.rows(), strict=True):
        rows.append([f"{k:>3}  {name}", f"{size:,}", f"{share:.1%}", *(f"{each:,.2f}" for each in area)])
    return terminal.align_table(rows)


NETCDF = FileKind(
    "NetCDF fields", lambda path: path.suffix.lower() in (".nc", ".nc4", ".cdf", ".zarr"), map_fields, _OF_FIELDS
)
RASTERS = FileKind("rasters", lambda path: path.suffix.lower() in (".tif", ".tiff", ".jp2", ".img", ".vrt"), map_scene)


def assign_arrays(context: typer.Context, model_path: Path, files: list[Path]) -> bool:
    """Place the `files` on their model if they are fields or rasters, and return whether they were."""
    kind = next((kind for kind in (NETCDF, RASTERS) if all(map(kind.matches, files))), None)
    if kind is None:
        return False
    refuse_other_options(context, ["edits"] if kind is RASTERS else [], kind.name)

    from somatlas import load
    from somatlas.cli.compiling import announce_compiling

    context.with_resource(announce_compiling())
    model, wanted = load(model_path), "PatternMap" if kind is NETCDF else "RasterAtlas"
    if type(model).__name__ != wanted:
        raise InputError(
            f"{model_path} holds a {type(model).__name__}, and {kind.name} need a model that was made of such."
        )
    given = context.params
    out = Path(given["out"] or f"{files[0].stem}-assigned")
    is_file = out.suffix.lower() in ((".nc", ".nc4") if kind is NETCDF else (".tif", ".tiff"))
    if out.suffix.lower() in (".csv", ".parquet", ".xlsx"):
        raise InputError(f"For {kind.name}, --out takes a folder or a {'.nc' if kind is NETCDF else '.tif'} file.")
    folder = OutputFolder(out.parent if is_file else out, inputs=[model_path, *files], force=given["force"])
    if given["edits"]:
        from somatlas.atlas.stored_edits import edit_stored_map

        edit_stored_map(model, Path(given["edits"]))
    place = _assign_fields if kind is NETCDF else _assign_scene
    names, summary, lines = place(model, files, folder, out.name if is_file else None)
    written = [str(folder.path / name) for name in names]
    if given["as_json"]:
        terminal.say(*json.dumps(summary | {"files": written}, indent=2).splitlines())
    else:
        terminal.say(*lines, f"Wrote {listed(written)}.")
    return True


_Assigned = tuple[list[str], dict[str, object], list[str]]  # the names of the files, the summary, and its lines


def _assign_fields(model: "PatternMap", files: list[Path], folder: OutputFolder, name: str | None) -> _Assigned:
    from somatlas.fields.arrays import netcdf

    folder.check([name := name or "labels.nc"])
    labels, distances = model._place(netcdf.open_fields(files))
    content = netcdf.to_dataset(netcdf.describe_samples(labels, distances, model.som_.grid_.shape))
    if not (is_placed := labels.values >= 0).any():
        raise InputError("No sample has a value in the cells that the map was fitted on.")
    folder.write({name: partial(netcdf.write_netcdf, content)})
    error = float(distances.values[is_placed].mean())
    _note_if_far(error, model.summary_["quantization_error"], "samples")
    summary: dict[str, object] = {"samples": labels.size, "unplaced_samples": int((~is_placed).sum())}
    return [name], summary | {"quantization_error": error}, [f"Placed {counted(int(is_placed.sum()), 'sample')}."]


def _assign_scene(atlas: "RasterAtlas", files: list[Path], folder: OutputFolder, name: str | None) -> _Assigned:
    from somatlas.fields.arrays.raster import LAYERS

    names = list(LAYERS) if name is None else [name, *(f"{Path(name).stem}-{layer}" for layer in LAYERS[1:])]
    folder.check(names)
    with atlas._place_scene(files, folder.path) as placed:
        folder.write(dict(zip(names, placed.writers.values(), strict=True)))
    _note_if_far(placed.mean_distance, atlas.summary_["quantization_error"], "pixels")
    counts = atlas._count_clusters(placed)
    summary = {
        "pixels": int(placed.hits.sum()),
        "quantization_error": placed.mean_distance,
        "clusters": counts.to_dicts(),
    }
    return names, summary, _format_counts(atlas, counts)


def _note_if_far(error: float, fitted: float, what: str) -> None:
    if error > _FAR * fitted > 0:
        terminal.note(
            f"These {what} lie {error / fitted:.1f} times as far from their units as the fitted ones did. "
            "Check that they are in the same units, and of the same kind."
        )


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _split_names(entries: list[str] | None) -> list[str]:
    return [name.strip() for entry in entries or () for name in entry.split(",") if name.strip()]


def _parse_nodata(entries: list[str] | None) -> list[float] | None:
    try:
        return [float(code) for code in _split_names(entries)] or None
    except ValueError:
        raise InputError(
            f"For rasters, --missing takes numbers, such as 0. It got {quoted(','.join(entries or ()))}."
        ) from None
