"""A TreeAtlas as its page. The template, the styles and the scripts are the files in page/assets/ named tree*."""

import json
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas.atlas.describe.descriptions import TOO_FEW, Trait, ratio
from somatlas.atlas.describe.histograms import UnitHistogram, tally
from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.encode.columns import Category, Column, ColumnData, spell_number
from somatlas.atlas.encode.encoder import EncodedTable
from somatlas.atlas.view import excerpt, layers
from somatlas.atlas.view.page import Recipe, agreement_lines, treatments
from somatlas.atlas.view.pooling import LEAST_ROWS, without_rare
from somatlas.io.words import counted
from somatlas.methods.tree.atlas import tables
from somatlas.methods.tree.atlas.edits import Edits, encoded
from somatlas.methods.tree.structure import FORK
from somatlas.page.content import Distribution
from somatlas.page.document import render_document

if TYPE_CHECKING:
    from somatlas.methods.tree.atlas.estimator import TreeAtlas

_STYLES = ("map.css", "atlas.css", "tree.css")
_SCRIPTS = (
    *("map-view.js", "export.js", "profile.js", "shares.js", "terms.js", "rows.js"),
    *("tree-model.js", "tree-figures.js", "tree-drawing.js", "tree-scatter.js", "tree-inspector.js", "tree.js"),
)
# These keep the page small, and quick enough to place all of its rows anew while a cluster is dragged.
_MOST_VALUES, _MOST_DISTANCES, _FEWEST_ROWS, _MOST_COLUMNS = 1_500_000, 3_000_000, 200, 120
_STOPS = 241
_ALONE = 0.66  # the grey of a node whose colour would say something about too few rows


@dataclass
class FitReport:
    """What a fit has learned from its rows, beyond the model. `tallies` and `traits` are by node."""

    prepared: EncodedTable
    row_numbers: np.ndarray
    nodes: Partition
    tallies: list[UnitHistogram]
    traits: list[list[Trait]]
    edits: Edits


def summary_lines(summary: dict[str, Any]) -> list[str]:
    """Say how large the tree is and how good."""
    table = f"{counted(summary['rows'], 'row')} and {counted(len(summary['features']), 'column')}"
    inertia, whole = summary["inertia"], summary["inertia_of_one_cluster"]
    fit = f"Inertia {spell_number(inertia, whole)}, against {spell_number(whole, inertia)} for one cluster."
    return [f"{table} in a tree of {counted(summary['clusters'], 'cluster')}.", fit, *agreement_lines(summary)]


def render_tree(atlas: Any, title: str, rows: bool = True, recipe: Recipe | None = None) -> str:
    """Return the page. Without `rows`, nothing goes into it that rests on fewer than `LEAST_ROWS`."""
    tree, survey, sizes = atlas.tree_._version.tree, atlas._survey, atlas.nodes_["size"].to_numpy()
    data: dict[str, Any] = {
        "labels": tree.labels,
        "names": atlas.cluster_names_,
        "sizes": sizes,
        "weights": tree.masses,
        "descriptions": atlas.nodes_["description"].to_list(),
        "evidence": atlas.nodes_["evidence"].to_list(),
        "colours": tree.colours(),
        "distributions": [],
    }
    recipe = recipe or _python_recipe(atlas)
    text: dict[str, Any] = {"command": recipe.plain}
    if not rows:
        _hide_small_clusters(data, atlas)
    if survey is None:
        text["holds"] = "Holds no rows", "This page was made from a saved model, which has no rows."
    else:
        text |= {"treatments": treatments(atlas), "notes": atlas.notes_ * rows}
        data["edits"] = survey.edits.to_dict() | {"edits": [json.dumps(step) for step in survey.edits.steps]}
        (_add_everything if rows else _add_aggregates)(data, text, atlas, survey)
    data["colours"] = np.round(255 * data["colours"]) @ 256 ** np.arange(3)
    text["edits_command"] = recipe.with_edits * ("edits" in data)
    clusters = [(tree.labels[leaf], data["descriptions"][leaf]) for leaf in tree.leaves]
    context: dict[str, Any] = {"tree": data, "page": text, "summary": summary_lines(atlas.summary_)}
    return render_document(
        "tree.html", title, _STYLES, _SCRIPTS, data, package=__package__, clusters=clusters, **context
    )


def _python_recipe(atlas: "TreeAtlas") -> Recipe:
    twins: list[Any] = [type(atlas)(**atlas.get_params() | {"edits": edits}) for edits in (None, "edits.json")]
    plain, edited = (f"{twin.__repr__(N_CHAR_MAX=10_000)}.fit(table)" for twin in twins)
    return Recipe(plain if atlas.edits is None else edited, edited)


def _hide_small_clusters(data: dict[str, Any], atlas: "TreeAtlas") -> None:
    """A fork's figures less those of one child are the other's, so nothing may rest on a small cluster's rows."""
    tree = atlas.tree_._version.tree
    small = (data["sizes"] < LEAST_ROWS)[tree.leaves]
    touched = tree.summed((small & (data["sizes"][tree.leaves] > 0)).astype(int)) > 0
    for node in np.flatnonzero(touched):
        data["descriptions"][node], data["evidence"][node] = TOO_FEW if tree.labels[node] != FORK else "", ""
    data["colours"][touched] = _ALONE


def _shown_columns(atlas: "TreeAtlas") -> list[int]:
    """The columns in which the leaves differ most come first. The second is that which adds most to the first."""
    tree, spans = atlas.tree_._version.tree, atlas.preparation_.spans
    leaves = tree.vectors[tree.leaves] - tree.mean_of(tree.leaves)
    leaves *= np.sqrt(tree.masses[tree.leaves] / tree.masses[-1])[:, None] / (np.abs(leaves).max() or 1)
    spread = np.array([np.square(leaves[:, span]).sum() for span in spans])
    order = np.argsort(-spread.round(9), kind="stable").tolist()[:_MOST_COLUMNS]
    quantities = [i for i in order if not isinstance(atlas.preparation_.columns[i], Category)]
    if len(quantities) < 2:
        return order
    first, *others = (leaves[:, spans[i].start] for i in quantities)
    left_over = [np.square(own - first * (own @ first) / (first @ first or 1)).sum().round(9) for own in others]
    pair = [quantities[0], quantities[1 + int(np.argmax(left_over))]]
    return pair + [i for i in order if i not in pair]


def _add_aggregates(data: dict[str, Any], text: dict[str, Any], atlas: "TreeAtlas", survey: FitReport) -> None:
    prepared, nodes, tree = survey.prepared, survey.nodes, atlas.tree_._version.tree
    index = np.where(np.append(data["sizes"], 0)[nodes.index] < LEAST_ROWS, -1, nodes.index)
    # A row's own weight would turn up in one bin of every column, and so link its values again.
    even = None if nodes.weights is None else np.nan_to_num(ratio(tree.masses, data["sizes"]))[index]

    def summed(found: ColumnData) -> UnitHistogram:
        return tally(without_rare(found, LEAST_ROWS), index, nodes.size, even, LEAST_ROWS)

    tallies = [summed(found) for found in prepared.features]
    data["descriptions"], data["evidence"] = tables.node_words(
        tables.node_traits(tree, tallies), data["sizes"], LEAST_ROWS
    )
    data["distributions"] = [layers.distribution(tallies[i]) for i in _shown_columns(atlas)]
    if prepared.label is not None:
        data["label"] = layers.distribution(summed(prepared.label))
    if prepared.groups is not None:
        data["groups"] = _groups(without_rare(prepared.groups, LEAST_ROWS), summed(prepared.groups))
    if any(step["do"] != "rename" for step in survey.edits.steps):  # they may give a row's values, or point at one
        del data["edits"]
    text["holds"] = (
        "Holds no rows",
        f"This page holds no rows. It gives every cluster's size{'' if nodes.weights is None else ' and weight'}. All "
        f"else that it says about the columns is summed over clusters of at least {LEAST_ROWS} rows, with numbers "
        f"rounded into bins, and it names no category that has fewer than {LEAST_ROWS} rows. "
        "Without rows, it cannot move, merge or split clusters.",
    )


def _add_everything(data: dict[str, Any], text: dict[str, Any], atlas: "TreeAtlas", survey: FitReport) -> None:
    prepared, nodes, tree, shown = survey.prepared, survey.nodes, atlas.tree_._version.tree, _shown_columns(atlas)
    preparation, metric = prepared.preparation, str(atlas.tree_.metric)
    far = excerpt.most_unusual(atlas.rows_["som_distance"].to_numpy())
    drawn = _drawn(nodes.index, far, tree.vectors.shape[1], len(tree.leaves))
    label = prepared.label and ColumnData(prepared.label.column, prepared.label.values[drawn])
    part = replace(prepared, values=[values[drawn] for values in prepared.values], label=label)
    far_drawn = np.searchsorted(drawn, far)
    rows, kept = excerpt.excerpt(atlas.rows_[drawn], survey.row_numbers[drawn], part, far_drawn)
    text["unusual"] = excerpt.explain(part, tree.vectors, rows, kept, far_drawn)
    features, kept = preparation.encode([values[kept] for values in part.values]), drawn[kept]
    rows.total = len(nodes.index)
    counts, weights = _standing_for(nodes, kept, np.isin(kept, far))

    data |= {"rows": rows, "indices": kept}
    data["features"] = np.vstack([features, atlas.tree_._version.examples], dtype=features.dtype)
    data |= {"rowCounts": counts, "rowWeights": weights, "factors": tables.gap_factors(preparation, features, metric)}
    data |= {"vectors": tree.vectors, "single": preparation.dtype == "float32", "metric": metric}
    data["captions"] = tables.leaf_captions(tree, survey.traits)
    data["descends"] = atlas.tree_._by_descent
    data["distributions"] = [_distribution(survey.tallies[i]) for i in shown]
    data["columns"] = [_control(survey.tallies[i], preparation.spans[i].start, tree.vectors) for i in shown]
    for name, found in (("label", prepared.label), ("groups", prepared.groups)):
        if found is not None:
            found = without_rare(found, 1)
            own = tally(found, nodes.index, nodes.size, nodes.weights)
            data[name] = _distribution(own) if name == "label" else _groups(found, own)
            data[f"{name}Places"] = _places(own, found.values[kept])

    warning = "with every column, and whoever gets the file can read them. --no-rows writes a page without rows."
    text["sampled"] = len(kept) < rows.total
    held = f"a sample of {counted(len(kept), 'row')}" if text["sampled"] else f"all {counted(len(kept), 'row')}"
    text["holds"] = f"Holds {held}", f"This page holds {held}, {warning}"


def _drawn(nodes: np.ndarray, far: np.ndarray, n_features: int, n_leaves: int) -> np.ndarray:
    """The rows from which the page takes its own: the `far` ones, one of each leaf, and others at random."""
    most = max(_FEWEST_ROWS, min(excerpt.MOST_ROWS, _MOST_VALUES // n_features, _MOST_DISTANCES // n_leaves))
    at_random = np.random.default_rng(0).choice(len(nodes), min(most, len(nodes)), replace=False)
    return np.unique(np.concatenate([far, np.unique(nodes, return_index=True)[1], at_random]))


def _standing_for(nodes: Partition, kept: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many rows, and what weight, each kept row stands for, so that each leaf's add up to its own.

    A row that was `chosen` for being unusual stands only for itself.
    """
    leaves = nodes.index[kept]
    sizes, held = Partition(nodes.index, nodes.size).totals(), Partition(leaves, nodes.size)
    counts = np.where(chosen, 1, np.nan_to_num(ratio(sizes - held.totals(chosen), held.totals(~chosen)))[leaves])
    counts *= np.nan_to_num(ratio(sizes, held.totals(counts)))[leaves]
    weights = counts if nodes.weights is None else counts * nodes.weights[kept]
    return counts, weights * np.nan_to_num(ratio(nodes.totals(), held.totals(weights)))[leaves]


def _distribution(own: UnitHistogram) -> Distribution:
    """With an axis that can be read anywhere, since an edit may take a cluster's mean anywhere."""
    result = layers.distribution(own)
    if axis := result.axis:
        axis.first, axis.last = min(axis.first, 0), max(axis.last, own.size)
        axis.values = own.values_at(np.linspace(axis.first, axis.last, 4 * len(axis.values)))
    return result


def _groups(found: ColumnData, own: UnitHistogram) -> dict[str, Any]:
    return {"distribution": layers.distribution(own), "sizes": Partition(found.values, own.size).totals()}


def _places(own: UnitHistogram, values: np.ndarray) -> np.ndarray:
    """Where values lie among a tally's bins, with NaN for a gap."""
    if isinstance(own.column, Category):
        return np.where(values < 0, np.nan, values).astype(np.float32)
    return ((own.column.scaling.forward(values) - own.start) / own.step).astype(np.float32)


def _control(own: UnitHistogram, first: int, vectors: np.ndarray) -> dict[str, Any]:
    """What the page needs to move a cluster in a column: the values that it may take, and their features."""
    column: Column = own.column
    if isinstance(column, Category):
        return {"first": first, "height": encoded(column, column.levels[:1])[0, 0]}
    origin, step = own.start * column.weight, own.step * column.weight
    # A far centre is left at the edge, or it would crowd all other rows into a few stops.
    places = np.clip((vectors[:, first].astype(np.float64) - origin) / step, -own.size, 2 * own.size)
    values = own.values_at(np.linspace(min(0, places.min()), max(own.size, places.max()), _STOPS))
    values = values.clip(-LARGEST_VALUE, LARGEST_VALUE)
    steps = np.maximum(np.gradient(values), 1e-300)
    if column.kind == "number":
        digits = np.minimum(-np.floor(np.log10(steps)), 300).astype(int).tolist()
        stops: list[Any] = [round(value, own) for value, own in zip(values.tolist(), digits, strict=True)]
        stops = [stop for stop in stops if stop > 0 or column.scaling.transform != "log"]
    else:
        beside = values + (steps if steps.max() < 0.5 else 2)  # a date gets its time of day if the steps are short
        inside = (values >= 0) & (values < 23.99) if column.kind == "time" else np.abs(values) < np.inf
        stops = [column.spell(*pair) for pair in zip(values[inside], beside[inside], strict=True)]
    stops = list(dict.fromkeys(stops))
    return {"first": first, "origin": origin, "step": step, "stops": stops, "features": encoded(column, stops)[:, 0]}
