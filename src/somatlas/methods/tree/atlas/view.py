"""A fitted tree of a table as its page. The template, the styles and the scripts are the files in assets/."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas.atlas.describe.descriptions import TOO_FEW
from somatlas.atlas.describe.histograms import UnitHistogram, build_histograms
from somatlas.atlas.describe.partition import ratio, sum_by_group
from somatlas.atlas.describe.profile import TableProfile
from somatlas.atlas.encode.columns import Category, Column, Ordered, Quantity, spell_number
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.placement import find_distance_factors
from somatlas.atlas.view import layers, wording
from somatlas.atlas.view.excerpt import Excerpt
from somatlas.atlas.view.findings import make_findings
from somatlas.atlas.view.pooling import MIN_ROWS, PooledProfile
from somatlas.io.words import counted
from somatlas.methods.tree.atlas import tables
from somatlas.methods.tree.atlas.edits import encode_values
from somatlas.methods.tree.estimator import NeuralNTree
from somatlas.methods.tree.structure import FORK, BinaryTree
from somatlas.page.content import Distribution, Recipe, RenderedPage
from somatlas.page.html_file import ROW_SCRIPTS, SEARCH_SCRIPTS, render_document
from somatlas.page.side_files import plan_row_files

_STYLES = ("map.css", "atlas.css", "tree.css", "findings.css", "print.css")
_SCRIPTS = (
    *("map-view.js", "export.js", "profile.js", "shares.js", "heatmap.js", "address.js", *SEARCH_SCRIPTS, *ROW_SCRIPTS),
    *("tree-model.js", "tree-figures.js", "tree-drawing.js", "tree-scatter.js", "tree-inspector.js", "tree.js"),
)
# These keep the page small, and quick enough to place all of its rows anew while a cluster is dragged.
_MAX_VALUES = 1_500_000  # rows times features
_MAX_DISTANCES = 3_000_000  # rows times leaves
_MIN_HELD_ROWS = 200
_MAX_COLUMNS = 120  # that get a chart and a control
_SLIDER_STOPS = 241
_AXIS_POINTS = 1028
_GREY = 0.66  # of a node whose colour would say something about too few rows


class TreeResults(NamedTuple):
    """What the page of a `TreeAtlas` is made from. One that was loaded has no `report`."""

    model: NeuralNTree
    encoder: TableEncoder
    nodes: pl.DataFrame
    cluster_names: tuple[str, ...]
    summary: Mapping[str, Any]
    report: FitReport | None


def summarize_tree(summary: Mapping[str, Any]) -> list[str]:
    """Say how large the tree is and how good."""
    inertia, whole = summary["inertia"], summary["inertia_of_one_cluster"]
    return [
        f"{wording.describe_size(summary)} in a tree of {counted(summary['clusters'], 'cluster')}.",
        f"Inertia {spell_number(inertia, whole)}, against {spell_number(whole, inertia)} for one cluster.",
        *wording.describe_agreement(summary),
    ]


def choose_charted_columns(encoder: TableEncoder, tree: BinaryTree) -> list[int]:
    """Return the columns' indices, by falling variance between the leaves.

    The first two are the scatter plot's axes: the numeric column of most variance, and the one with the largest
    residual after a regression on that.
    """
    leaves = tree.vectors[tree.leaves] - tree.average_leaves(tree.leaves)
    leaves *= np.sqrt(tree.masses[tree.leaves] / tree.masses[-1])[:, None] / (np.abs(leaves).max() or 1)
    spread = encoder.by_column(np.add, np.square(leaves).sum(axis=0))
    order = np.argsort(-spread.round(9), kind="stable").tolist()[:_MAX_COLUMNS]
    numeric = [i for i in order if isinstance(encoder.columns[i], Quantity)]
    if len(numeric) < 2:
        return order
    first, *others = (leaves[:, encoder.starts[i]] for i in numeric)
    residuals = [np.square(other - first * (other @ first) / (first @ first or 1)).sum().round(9) for other in others]
    pair = [numeric[0], numeric[1 + int(np.argmax(residuals))]]
    return pair + [i for i in order if i not in pair]


def render_tree(fitted: TreeResults, title: str, rows: bool, recipe: Recipe, folder: str | None) -> RenderedPage:
    """Return the page. Without `rows`, nothing goes into it that rests on fewer than `MIN_ROWS`."""
    tree, report = fitted.model._tree, fitted.report
    data: dict[str, Any] = {  # for the scripts
        "labels": tree.labels,
        "clusters": fitted.nodes["som_cluster"].fill_null(FORK).to_numpy(),
        "names": fitted.cluster_names,
        "sizes": fitted.nodes["size"].to_numpy(),
        "weights": tree.masses,
        "descriptions": fitted.nodes["description"].to_list(),
        "evidence": fitted.nodes["evidence"].to_list(),
        "colours": tree.compute_colours(),
        "distributions": [],
    }
    text: dict[str, Any] = {"command": recipe.plain, "contents": wording.describe_saved_model()}  # for the template
    if not rows:
        _hide_small_clusters(data, tree)
    if report is not None:
        text["treatments"], notes = wording.spell_notes(report, recipe)
        edits = report.edits.to_dict()
        if rows or all(step["do"] == "rename" for step in edits["edits"]):  # others may give or point at a row
            data["edits"] = edits | {"edits": [json.dumps(step) for step in edits["edits"]]}
            text["edits_command"] = recipe.with_edits
        if rows:
            text["notes"] = notes
            _add_rows(data, text, fitted, report, recipe)
        else:
            _add_aggregates(data, text, fitted, report)
        clusters = data["clusters"]
        names = {
            k: fitted.cluster_names[k] or " or ".join(data["captions"][leaf] for leaf in np.flatnonzero(clusters == k))
            for k in np.unique(clusters[clusters != FORK]).tolist()
        }
        text["findings"] = make_findings(report, fitted.summary, names, rows)
    data["colours"] = np.round(255 * data["colours"]) @ 256 ** np.arange(3)  # packed, with red in the lowest byte
    data["rowFiles"], writers, text["contents"] = plan_row_files(data.get("rows"), folder, text["contents"])
    html = render_document(
        "tree.html",
        title,
        _STYLES,
        _SCRIPTS,
        data,
        package=__package__,
        loads_scripts=bool(writers),
        clusters=[(data["clusters"][leaf], data["descriptions"][leaf]) for leaf in tree.leaves],
        tree=data,
        page=text,
        summary=summarize_tree(fitted.summary),
    )
    return RenderedPage(html, text["contents"], writers)


def _hide_small_clusters(data: dict[str, Any], tree: BinaryTree) -> None:
    """Blank the description and colour of each small cluster, and of every fork above one.

    A fork's figures less those of one child would give away the other's.
    """
    leaf_sizes = data["sizes"][tree.leaves]
    has_small_leaf = tree.sum_subtrees(((leaf_sizes > 0) & (leaf_sizes < MIN_ROWS)).astype(int)) > 0
    for node in np.flatnonzero(has_small_leaf):
        data["descriptions"][node] = "" if tree.labels[node] == FORK else TOO_FEW
        data["evidence"][node] = ""
    data["colours"][has_small_leaf] = _GREY


def _add_aggregates(data: dict[str, Any], text: dict[str, Any], fitted: TreeResults, report: FitReport) -> None:
    profile, tree = report.profile, fitted.model._tree
    charted = choose_charted_columns(fitted.encoder, tree)
    is_large = profile.sizes >= MIN_ROWS
    patches = np.where(is_large, np.cumsum(is_large) - 1, -1)  # each large leaf is one
    pooled = PooledProfile(profile, patches, np.arange(len(patches)), charted)
    histograms = {i: pooled.split(i) for i in pooled.features}
    traits = tables.find_node_traits(tree, list(histograms.values()))
    data["descriptions"], data["evidence"] = tables.describe_nodes(traits, data["sizes"], MIN_ROWS)
    data["captions"] = tables.make_captions(tree, traits, data["sizes"], MIN_ROWS)
    data["distributions"] = [layers.make_distribution(histograms[i]) for i in charted if i in histograms]
    if report.page_label is not None:
        data["label"] = layers.make_distribution(pooled.split(report.page_label))
    if report.page_groups is not None:
        data["groups"] = _make_groups(profile, pooled.split(report.page_groups))
    text["contents"] = wording.describe_aggregates(
        report,
        f"It gives every cluster's size{' and weight' if profile.is_weighted else ''}. All else that it says about "
        f"the columns is summed over clusters of at least {MIN_ROWS} rows. It shows no mean that would give a row "
        f"away, and names no category that has fewer than {MIN_ROWS} rows. "
        "Without rows, it cannot move, merge or split clusters.",
    )


def _add_rows(
    data: dict[str, Any], text: dict[str, Any], fitted: TreeResults, report: FitReport, recipe: Recipe
) -> None:
    model, encoder, profile = fitted.model, fitted.encoder, report.profile
    tree, n_rows = model._tree, report.rows.height
    max_rows = max(_MIN_HELD_ROWS, min(_MAX_VALUES // encoder.width, _MAX_DISTANCES // len(tree.leaves)))
    excerpt = Excerpt(report, n_rows, max_rows)
    features = excerpt.encode(encoder)
    names = excerpt.rows.names
    charted = choose_charted_columns(encoder, tree)
    histograms = _bin_on_feature_scales(profile, encoder, charted)
    counts, weights = _calibrate(profile, excerpt)
    data |= {
        "rows": excerpt.rows,
        "indices": excerpt.indices,
        "features": np.vstack([features, model._version.examples], dtype=features.dtype),
        "rowCounts": counts,
        "rowWeights": weights,
        "factors": find_distance_factors(encoder, features, model.metric),
        "vectors": tree.vectors,
        "single": encoder.dtype == "float32",
        "metric": model.metric,
        "descends": model._by_descent,
        "captions": tables.make_captions(tree, tables.find_node_traits(tree, profile.features), data["sizes"]),
        "distributions": [_make_distribution(histogram) for histogram in histograms],
        "columns": [
            _make_control(histogram, int(encoder.starts[i]), tree.vectors)
            | {"cell": _find_cell(histogram.column, names)}
            for i, histogram in zip(charted, histograms, strict=True)
        ],
    }
    for key, index in (("label", report.page_label), ("groups", report.page_groups)):
        if index is not None:
            column = profile.rows.columns[index]
            histogram = profile.merge_rare(index, profile.histograms[index])
            data[key] = _make_distribution(histogram) if key == "label" else _make_groups(profile, histogram)
            data[f"{key}Places"] = _find_bins(column, histogram, profile.rows.sample.values[index][excerpt.indices])
            data[f"{key}Cell"] = _find_cell(column, names)
    text["unusual"] = excerpt.explain_unusual(encoder, tree.vectors)
    text["contents"] = wording.describe_held_rows(report, recipe, len(excerpt.indices), n_rows, names)


def _find_cell(column: Column, names: Sequence[str]) -> int:
    """Return a column's index among the cells of a row in the page, or -1."""
    return names.index(column.name) if column.name in names else -1


def _bin_on_feature_scales(profile: TableProfile, encoder: TableEncoder, indices: list[int]) -> list[UnitHistogram]:
    """Return these columns' histograms on the scales of their features, since the page's controls turn bins into those.

    The profile bins an unscaled column with outliers on a robust scale of its own.
    """
    if all(profile.rows.columns[i] is encoder.columns[i] for i in indices):
        return [profile.histograms[i] for i in indices]
    return build_histograms(replace(profile.rows.select(indices), columns=[encoder.columns[i] for i in indices]))


def _calibrate(profile: TableProfile, excerpt: Excerpt) -> tuple[np.ndarray, np.ndarray]:
    """Return how many rows, and what weight, each held row stands for, so that each leaf's add up to its own.

    A row that is held for being unusual stands only for itself.
    """
    leaves = excerpt.rows.units

    def divide(totals: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.nan_to_num(ratio(totals, sum_by_group(leaves, len(totals), amounts)))[leaves]

    is_unusual = np.isin(np.arange(len(leaves)), excerpt.unusual)
    n_usual = profile.sizes - sum_by_group(leaves, len(profile.sizes), is_unusual)
    counts = np.where(is_unusual, 1, divide(n_usual, ~is_unusual))
    counts *= divide(profile.sizes, counts)
    row_weights = profile.rows.sample.weights
    weights = counts if row_weights is None else counts * row_weights[excerpt.indices]
    return counts, weights * divide(profile.weights, weights)


def _make_distribution(histogram: UnitHistogram) -> Distribution:
    """Return a distribution with an axis that the scatter plot and the sliders can read."""
    distribution = layers.make_distribution(histogram, answer_bars=False)
    if axis := distribution.axis:
        positions = np.append(histogram.mean_positions(), [0, histogram.size])
        axis.first, axis.last = float(np.nanmin(positions)), float(np.nanmax(positions))
        axis.values = histogram.values_at(np.linspace(axis.first, axis.last, _AXIS_POINTS))
    return distribution


def _make_groups(profile: TableProfile, histogram: UnitHistogram) -> dict[str, object]:
    return {"distribution": layers.make_distribution(histogram), "sizes": profile.count_group_rows(histogram)}


def _find_bins(column: Column, histogram: UnitHistogram, values: np.ndarray) -> np.ndarray:
    """Return where a column's values lie among the bins of its `histogram`, with NaN for a missing one."""
    if isinstance(column, Quantity):
        return ((column.scaling.forward(values) - histogram.start) / histogram.step).astype(np.float32)
    assert isinstance(histogram.column, Category)
    bins = {level: i for i, level in enumerate(histogram.column.levels)}  # the last may be all the rare ones
    return np.array([*(bins.get(level, histogram.size - 1) for level in column.levels), np.nan], np.float32)[values]


def _make_control(histogram: UnitHistogram, first: int, vectors: np.ndarray) -> dict[str, object]:
    """Return what the page needs to move a cluster in a column: the values that it may take, and their features."""
    column, size = histogram.column, histogram.size
    if isinstance(column, Category):
        return {"first": first, "height": encode_values(column, column.levels[:1])[0, 0]}
    origin, step = histogram.start * column.weight, histogram.step * column.weight
    # A far centre is left at the edge, or it would crowd all other rows into a few stops.
    centres = np.clip((vectors[:, first].astype(np.float64) - origin) / step, -size, 2 * size)
    values = histogram.values_at(np.linspace(min(0, centres.min()), max(size, centres.max()), _SLIDER_STOPS))
    if isinstance(column, Ordered):
        values = np.linspace(min(column.ranks), max(column.ranks), _SLIDER_STOPS)
    stops = list(dict.fromkeys(_round_stops(column, values.clip(-LARGEST_VALUE, LARGEST_VALUE))))
    features = encode_values(column, stops)[:, 0]
    return {"first": first, "origin": origin, "step": step, "stops": stops, "features": features}


def _round_stops(column: Quantity, values: np.ndarray) -> Sequence[float | str]:
    """Return a slider's values as an edit gives them, with the digits that tell each from the next."""
    steps = np.maximum(np.gradient(values), 1e-300)
    if column.kind == "number" or isinstance(column, Ordered):
        digits = np.minimum(-np.floor(np.log10(steps)), 300).astype(int).tolist()
        stops = map(round, values.tolist(), digits)
        return [stop for stop in stops if stop > 0 or column.scaling.transform != "log"]
    beside = values + (steps if steps.max() < 0.5 else 2)  # a date gets its time of day if the steps are short
    is_valid = (values >= 0) & (values < 23.99) if column.kind == "time" else np.isfinite(values)
    return [column.spell(*pair) for pair in zip(values[is_valid], beside[is_valid], strict=True)]
