"""The page of a `PatternMap`: its pictures, when each pattern occurs, and how good the map is."""

import io
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

import numpy as np
import polars as pl
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from somatlas.estimators.labelled import DataArray
from somatlas.estimators.som import SOM
from somatlas.fields.arrays import seasons
from somatlas.fields.arrays.layout import UNIT
from somatlas.fields.arrays.pictures import Pictures, list_extra_dims
from somatlas.fields.arrays.plot import MOST_PICTURES
from somatlas.io.words import counted, listed
from somatlas.page.html_file import render_document
from somatlas.page.report import Picture, Section, Sheet
from somatlas.plot.projection import sammon

_MOST_LEVELS, _MOST_TABULATED = 4, 36
_ROW_PIXELS = 2000  # across all the pictures of a row
_SHAPE_COLUMNS = {
    "quantization_error": ("Quantization error", ".4g"),
    "topographic_error": ("Topographic error", ".1%"),
    "explained_variance": ("Explained", ".1%"),
    "held_out_variance": ("Explained, held out", ".1%"),
    "most_alike": ("Most alike", ".2f"),
    "rarest_share": ("Rarest", ".1%"),
}


def render_patterns(
    results: Any,
    som: SOM,
    summary: Mapping[str, Any],
    notes: Sequence[str],
    title: str,
    composites: Sequence[Any] = (),
    shapes: pl.DataFrame | None = None,
    command: str = "",
) -> str:
    """Return the page of the Dataset of a map's `results`, with any `composites` and table of `shapes`."""
    n_rows, n_cols = som.grid_.shape
    views = [*_list_views(results, summary), *(view for each in composites for view in _list_composite_views(each))]
    views = views[: 2 * MOST_PICTURES // som.grid_.n_units]
    data = {
        "shape": [n_rows, n_cols],
        "views": [_render_view(pictures, n_cols) for pictures in views],
        "frequency": results["frequency"].values,
        "samples": _describe_samples(results) if "labels" in results else None,
    }
    sections = [*_describe_sequence(results), _describe_quality(som, summary, shapes)]
    sections += [Section("Notes", list(notes))] if notes else []
    return render_document(
        "patterns.html",
        title,
        ["report.css", "patterns.css"],
        ["patterns.js"],
        data,
        package=__package__,
        subtitle=describe_map(summary),
        sections=sections,
        command=command,
        has_coasts=any(pictures.kind in ("map", "stations") for pictures in views),
    )


def describe_map(summary: Mapping[str, Any]) -> str:
    what = f"{'anomalies of ' if summary['deseasonalized'] else ''}{listed(summary['variables'])}"
    size = f"{counted(summary['samples'], 'sample')} by {counted(summary['cells'], 'cell')}"
    return (
        f"{summary['shape'][0]}x{summary['shape'][1]} patterns of {what}, from {size}. "
        f"They explain {summary['explained_variance']:.0%} of the variance."
    )


def _list_views(results: Any, summary: Mapping[str, Any]) -> Iterator[Pictures]:
    """Yield the pictures of each variable and level: of a map first its anomalies, and of a curve its values."""
    for name in summary["variables"]:
        patterns = results[f"{name}_pattern" if f"{name}_pattern" in results else name]
        for level in _list_levels(patterns):
            views = [Pictures.of_array(patterns.isel(level), summary["deseasonalized"])]
            if not summary["deseasonalized"]:
                anomalies = Pictures.of_array(results[f"{name}_anomaly"].isel(level), True)
                views.insert(0 if anomalies.kind in ("map", "stations") else 1, anomalies)
            yield from views


def _list_composite_views(composite: Any) -> Iterator[Pictures]:
    for level in _list_levels(composite["anomaly"]):
        yield Pictures.of_array(composite["anomaly"].isel(level), True, composite["significant"].isel(level))


def _list_levels(array: DataArray) -> list[dict[str, list[int]]]:
    """Return the indexers of the first few pictures that an array of units holds for each."""
    if array.ndim == 1:
        return []
    dims = list_extra_dims(array)
    levels = islice(product(*(range(array.sizes[dim]) for dim in dims)), _MOST_LEVELS)
    return [{dim: [index] for dim, index in zip(dims, level, strict=True)} for level in levels]


def _render_view(pictures: Pictures, n_cols: int) -> dict[str, Any]:
    """Return a picture of each unit, and their legend."""
    width = np.clip(12 / n_cols, 1.6, 3.6)  # inches
    is_curve = pictures.kind == "curve"
    figure = Figure((width, width / pictures.proportion), min(_ROW_PIXELS / n_cols, 640) / width)
    images = []
    for unit in range(len(pictures.values)):
        figure.clear()
        ax = figure.add_axes((0.17, 0.13, 0.79, 0.83) if is_curve else (0, 0, 1, 1))
        pictures.draw(ax, unit)
        ax.spines[["top", "right"] if is_curve else slice(None)].set_visible(False)
        image = io.BytesIO()
        figure.savefig(image, format="webp", pil_kwargs={"quality": 88, "method": 0})
        images.append("data:image/webp;base64," + b64encode(image.getvalue()).decode())
    notes = [f"Against {pictures.x_label}."] if is_curve else []
    notes += [] if pictures.marks is None else ["Dots mark significant cells, at a false discovery rate of 5%."]
    return {
        "title": pictures.label[:1].upper() + pictures.label[1:],
        "images": images,
        "stops": [] if is_curve else [to_hex(colour) for colour in pictures.scale.cmap(np.linspace(0, 1, 11))],
        "ends": [*map(float, pictures.scale.get_clim())],
        "note": " ".join(notes),
    }


def _describe_samples(results: Any) -> dict[str, Any]:
    """Return what the page says of a chosen pattern. The strip of time shows an ensemble's first member."""
    labels, distances = results["labels"], np.nan_to_num(results["distances"].values)
    times, dates = seasons.measure_times(labels), seasons.find_dates(labels)
    order = np.argsort(times, kind="stable")
    if dates is None:
        names = [f"{labels.dims[-1]} {value}" for value in labels[labels.dims[-1]].values]
    else:
        step = seasons.find_usual_step(times)
        names = dates.dt.strftime("%Y-%m" if step > 25 else "%Y-%m-%d" if step > 0.9 else "%Y-%m-%d %H:%M").values
    by_season = results.get("frequency_by_season")
    return {
        "units": labels.values[..., order],
        "distances": distances[..., order].astype(np.float32),
        "names": pl.Series(list(np.take(names, order)), dtype=pl.String),
        "isTimed": dates is not None,
        "seasons": [] if by_season is None else by_season["of_season"].values.tolist(),
        "bySeason": None if by_season is None else by_season.values,
        "next": results["transition_count"].values,
        "duration": results["mean_duration"].values,
        "longest": results["longest_duration"].values,
    }


def _describe_sequence(results: Any) -> list[Section]:
    """Return the tables of frequencies and transitions, if the samples have dates."""
    if "frequency_by_year" not in results or results.sizes[UNIT] > _MOST_TABULATED:
        return []
    units = [*map(str, results[UNIT].values)]

    def tabulate(corner: str, names: Sequence[object], shares: np.ndarray, caption: str) -> Sheet:
        rows = [
            [str(name), *(f"{share:.0%}" if share > 0 else "·" for share in row)]
            for name, row in zip(names, shares, strict=True)
        ]
        return Sheet([corner, *units], rows, range(1, len(units) + 1), caption=caption)

    parts: list[Sheet | Picture] = []
    if (by_season := results["frequency_by_season"]).sizes["of_season"] > 1:
        caption = "Each pattern's share of a season's samples."
        parts.append(tabulate("Season", by_season["of_season"].values, by_season.values, caption))
    if (by_year := results["frequency_by_year"]).sizes["of_year"] > 1:
        parts.append(_draw_years(by_year))
    caption = "The pattern of the next step, after each pattern. Steps across a break in time are not counted."
    transitions = tabulate("From", units, results["transition_probability"].values, caption)
    return [*([Section("Frequencies", parts)] if parts else []), Section("Transitions", [transitions])]


def _draw_years(shares: DataArray) -> Picture:
    years, n_units = shares["of_year"].values, shares.sizes[UNIT]
    shares = shares.reindex(of_year=np.arange(years[0], years[-1] + 1))
    figure = Figure((10, 1 + 0.17 * n_units), layout="constrained")
    ax = figure.add_subplot(xlabel="Year", ylabel="Pattern", yticks=range(n_units))
    extent = years[0] - 0.5, years[-1] + 0.5, n_units - 0.5, -0.5
    image = ax.imshow(shares.values.T, cmap="Blues", vmin=0, aspect="auto", extent=extent, interpolation="nearest")
    ax.locator_params("x", integer=True)
    figure.colorbar(image, format=lambda share, _: f"{share:.0%}", pad=0.01)
    return Picture.of(figure, "Each pattern's share of a year's samples.")


def _describe_quality(som: SOM, summary: Mapping[str, Any], shapes: pl.DataFrame | None) -> Section:
    parts: list[Any] = [
        f"A sample differs from its pattern by {summary['quantization_error']:.3g} on average, as a root mean square. "
        f"For {summary['topographic_error']:.1%} of the samples, the two nearest patterns are not neighbours."
    ]
    if 1 < som.grid_.n_units <= MOST_PICTURES:
        figure = Figure((6, 2.9), layout="constrained")
        sammon(som, ax=figure.add_subplot())
        caption = "The patterns as far apart as they differ, with lines between neighbours. A flat net is in order."
        parts.append(Picture.of(figure, caption))
    if shapes is not None:
        header, *rows = format_shapes(shapes)
        own = [i for i, row in enumerate(rows) if row[0] == "{}x{}".format(*summary["shape"])]
        caption = (
            "Maps of other sizes, on at most 512 of the samples. More units help while the variance explained in "
            "held-out stretches of time rises, and no two patterns correlate so closely that they are one."
        )
        parts.append(Sheet(header, rows, range(1, len(header)), own, caption))
    return Section("Quality", parts)


def format_shapes(shapes: pl.DataFrame) -> list[list[str]]:
    """Return the table of sizes as text, under its header."""
    rows = [
        [
            row["shape"],
            *("" if row[key] is None else format(row[key], form) for key, (_, form) in _SHAPE_COLUMNS.items()),
        ]
        for row in shapes.iter_rows(named=True)
    ]
    return [["Shape", *(title for title, _ in _SHAPE_COLUMNS.values())], *rows]
