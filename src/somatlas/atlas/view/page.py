"""An Atlas as the plain data of its page."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import vstack

from somatlas.atlas.describe.descriptions import TOO_FEW, find_traits, put_in_words
from somatlas.atlas.describe.histograms import UnitHistogram, membership, tally
from somatlas.atlas.describe.partition import Counted, Partition
from somatlas.atlas.edits import Edits, cut_key
from somatlas.atlas.encode.columns import Category, ColumnData, spell_number
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view import excerpt, layers
from somatlas.atlas.view.pooling import LEAST_ROWS, Patches, without_rare
from somatlas.io.words import counted, listed
from somatlas.page.content import Cut, Groups, MapData, Page, Quality
from somatlas.quality import Summary

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas

# These keep the page small and quick, whatever the table's width.
_MOST_COLUMNS, _MOST_COLUMN_CELLS, _MOST_GROUP_MAPS, _SLIDER_END = 120, 400_000, 48, 20
_CHARTS_KEY = "Charts show these rows in colour and all rows in grey, with both means."
_MEANINGS = {
    "Quantization error": "How far rows lie from their unit. Less is better",
    "Explained variance": "How much of the rows' differences the map keeps",
    "Distortion": "How far rows lie from the units around theirs. Less is better",
    "Trustworthiness": "Rows that are close on the map are alike. At best 1",
    "Continuity": "Rows that are alike are close on the map. At best 1",
    "Topographic error": "Rows whose two nearest units lie apart",
    "Dead units": "Units without a row",
}


class Recipe(NamedTuple):
    """How to repeat a run, and how to repeat it with the edits that the page saves."""

    plain: str
    with_edits: str


def page_of(atlas: "Atlas", title: str, rows: bool = True, recipe: Recipe | None = None) -> Page:
    """Collect what the page shows. Without `rows`, nothing goes into it that rests on fewer than `LEAST_ROWS`."""
    recipe = recipe or _python_recipe(atlas)
    if atlas.regions_ is not None:
        from somatlas.atlas.documents import view

        return view.page_of(atlas, title, rows, recipe)
    page, shown = outline(atlas, title, recipe), _shown_columns(atlas)
    if atlas.survey_ is None:
        add_model(page, atlas, shown if rows else [], 1 if rows else LEAST_ROWS)
    elif rows:
        _add_everything(page, atlas, atlas.survey_, shown)
    else:
        _add_aggregates(page, atlas, atlas.survey_, shown)
    page.quality = None if atlas.survey_ is None else _quality(atlas.quality_, atlas.summary_)
    page.data.columns = layers.by_likeness(page.data.columns)
    if len(shown) < (total := len(atlas.preparation_.columns)):
        page.columns_note += f" These are the {len(shown)} of {total:,} that vary most. The table of units has all."
    page.clusters = opening_clusters(page.data)
    return page


def opening_clusters(data: MapData) -> list[str]:
    """Name or describe the clusters that a page opens with."""
    opening = next(cut for cut in data.cuts if cut.key == data.edits["map"])
    return [
        cluster["name"] or "; or ".join(opening.descriptions[k] for k in cluster["from"])
        for cluster in data.edits["clusters"]
    ]


def summary_lines(summary: dict[str, Any]) -> list[str]:
    """Say how large the map is and how good, for the terminal."""
    errors = (
        f"Quantization error {summary['quantization_error']:.3g}, topographic error {summary['topographic_error']:.1%}."
    )
    return [f"{_size(summary)}, in {counted(summary['clusters'], 'cluster')}.", errors, *agreement_lines(summary)]


def treatments(atlas: "Atlas") -> list[tuple[str, str]]:
    """Name the columns for each way in which they were treated, so that a wide table does not fill the screen."""
    names = defaultdict(list)
    for name, used, how in atlas.columns_.sort("used", descending=True, maintain_order=True).rows():
        names[f"{'Used' if used else 'Not trained on'} ({how})"].append(name)
    return [(treatment, listed(which, 20)) for treatment, which in names.items()]


def _size(summary: dict[str, Any]) -> str:
    n_rows, n_cols = summary["shape"]
    table = f"{counted(summary['rows'], 'row')} and {counted(len(summary['features']), 'column')}"
    table = counted(summary["rows"], "document") if "words" in summary else table
    return f"{table} on a map of {n_rows}x{n_cols} units"


def agreement_lines(summary: dict[str, Any]) -> list[str]:
    if not (label := summary["label"]) or label["score"] is None:
        return []
    measure = label["measure"].replace("_", " ")
    other = "one cluster" if label["measure"] == "purity" else "random clusters"
    scores = f"{label['score']:.3f}, against {label['baseline']:.3f} for {other}"
    return [f"Agreement with {label['column']}: {measure} {scores}."]


def _python_recipe(atlas: "Atlas") -> Recipe:
    def call(**changes: Any) -> str:
        if not isinstance(atlas.vectors, str | os.PathLike | None):
            changes["vectors"] = np.zeros(1)  # they stand for the documents
        twin: Any = type(atlas)(**atlas.get_params(deep=False) | changes)
        with np.printoptions(
            threshold=0, edgeitems=0, formatter={"all": lambda _: "..."}
        ):  # a map's first codebook may be made of rows
            return f"{twin.__repr__(N_CHAR_MAX=10_000)}.fit(table)"

    edited = call(edits="edits.json")
    return Recipe(call() if atlas.edits is None else edited, edited)


def outline(atlas: "Atlas", title: str, recipe: Recipe) -> Page:
    """The parts that every atlas's page has."""
    grid, hits = atlas.som_.grid_, atlas.units_["som_hits"].to_numpy()
    rows = "rows" if atlas.regions_ is None else "documents"
    relief = f"Each unit's distance to its neighbours. Ridges of high values part unlike {rows}."
    overview = [
        layers.amount_layer("U-matrix", atlas.som_.u_matrix().ravel(), relief),
        layers.amount_layer("Hits", hits, f"The number of {rows} in each unit.", counts=True),
    ]
    data = MapData(grid.shape, grid.topology, grid.positions, hits, hits, overview)
    joined = {None: "", "cylinder": ", whose left and right edges join", "torus": ", whose opposite edges join"}
    page = Page(title, data, f"{_size(atlas.summary_)}{joined[grid.wrap]}.", recipe.plain)
    page.columns_note = (
        "The map by each column, similar ones side by side. Point at a unit to read its value in all of them."
    )
    if atlas.survey_ is not None:
        page.edits_command, page.figures_note = recipe.with_edits, _CHARTS_KEY
        page.treatments = treatments(atlas)
        if (n_drawn := len(atlas.survey_.units.index)) < atlas.summary_["rows"]:
            page.figures_note += f" Sizes count all rows. Charts and descriptions are from {n_drawn:,} of them."
    return page


def _quality(quality: Summary, summary: dict[str, Any]) -> Quality:
    findings = [(finding.verdict, finding.text, finding.advice) for finding in quality.findings]
    agreement = [
        f"{line} That is for the run's {counted(summary['clusters'], 'cluster')}." for line in agreement_lines(summary)
    ]
    return Quality(quality.verdict, findings, agreement, quality.table(), _MEANINGS)


def _shown_columns(atlas: "Atlas") -> list[int]:
    codebook = atlas.som_.codebook_
    most = max(12, min(_MOST_COLUMNS, _MOST_COLUMN_CELLS // len(codebook)))
    variation = atlas.preparation_.by_column(np.maximum, np.ptp(codebook, axis=0))
    return np.sort(np.argsort(-variation, kind="stable")[:most]).tolist()


def _add_prototypes(page: Page, atlas: "Atlas", shown: Sequence[int]) -> None:
    preparation, codebook = atlas.preparation_, atlas.som_.codebook_
    page.data.columns = [
        layers.prototype_layer(preparation.columns[i], codebook[:, preparation.spans[i]]) for i in shown
    ]


def add_model(page: Page, atlas: "Atlas", shown: Sequence[int], least: int) -> None:
    """A loaded model knows its clusters' descriptions, and no distributions."""
    _add_prototypes(page, atlas, shown)
    stored = atlas.clusters_.select("size", "description").rows()
    words = [description if size >= least else TOO_FEW for size, description in stored]
    captions = [description.split(", ")[0] for description in words]
    page.data.cuts = [
        Cut(atlas.clustering_.unit_labels_, "", [[own] for own in words], words, captions, [""] * len(words))
    ]
    page.data.edits = Edits("", tuple((k,) for k in range(len(words))), atlas.cluster_names_).to_dict()
    prototypes = " It shows the units' prototypes, and that of a unit with few rows can lie close to them."
    page.holds = "Holds no rows", "This page was made from a saved model, which has no rows." + prototypes * bool(shown)
    page.figures_note = "A saved model has no distributions. The page of the run that made it does."


def _add_everything(page: Page, atlas: "Atlas", survey: FitReport, shown: Sequence[int]) -> None:
    prepared, units, data = survey.prepared, survey.units, page.data

    def summed(found: ColumnData, rows: Partition) -> UnitHistogram:
        return tally(without_rare(found, 1), rows.index, rows.size, rows.weights)

    data.weights, page.notes = units.totals(), atlas.notes_
    _add_prototypes(page, atlas, shown)
    _add_clusters(page, atlas, survey, survey.tallies, shown, 1)
    if survey.label is not None:
        _add_label(page, atlas, own := summed(*survey.label), own)
    if survey.groups is not None:
        _add_groups(page, survey.groups, summed(*survey.groups))

    distances = atlas.rows_["som_distance"].to_numpy()
    far = excerpt.most_unusual(distances)
    data.rows, kept = excerpt.excerpt(atlas.rows_, survey.row_numbers, prepared, far)
    data.rows.total = total = atlas.summary_["rows"]
    page.unusual = excerpt.explain(prepared, atlas.som_.codebook_, data.rows, kept, far)
    page.usual_distance = spell_number(atlas.summary_["quantization_error"])
    warning = "with every column, and whoever gets the file can read them. --no-rows writes a page without rows."
    if len(kept) == total:
        page.holds = f"Holds all {counted(len(kept), 'row')}", f"This page holds all of the table's rows, {warning}"
    else:
        everywhere = len(np.unique(data.rows.units[data.rows.units >= 0])) == np.count_nonzero(data.hits)
        page.sample_note = (
            f"The table's {counted(total, 'row')} are more than a page can carry, so it holds a sample"
            f"{' from every unit' if everywhere else ''}. "
            f"Sizes{' and distributions' * (len(distances) == total)} count all rows, and rows.csv has them all."
        )
        page.holds = f"Holds a sample of {counted(len(kept), 'row')}", f"This page holds {len(kept):,} rows, {warning}"


def _add_aggregates(page: Page, atlas: "Atlas", survey: FitReport, shown: Sequence[int]) -> None:
    prepared = survey.prepared
    patches = Patches(atlas.som_, atlas.clustering_.unit_labels_for(survey.edits.count), survey.units)
    shares, wholes = patches.tallies(*prepared.features)
    page.data.weights = patches.weights
    page.data.columns = [layers.mean_layer(wholes[i]) for i in shown]
    _add_clusters(page, atlas, survey, shares, shown, LEAST_ROWS)
    if prepared.label is not None:
        (share,), (whole,) = patches.tallies(prepared.label)
        _add_label(page, atlas, share, whole)
    if prepared.groups is not None and survey.groups is not None:
        _add_groups(page, survey.groups, patches.tallies(prepared.groups)[0][0])
    page.figures_note += f" Sizes are exact. The rest is estimated from patches of {LEAST_ROWS} rows or more."
    page.holds = (
        "Holds no rows",
        "This page holds no rows. It counts the rows in each unit. All that it says about their "
        f"columns is summed over patches of at least {LEAST_ROWS} rows, with numbers rounded into bins, and it names "
        f"no category that has fewer than {LEAST_ROWS} rows.",
    )


def slider_counts(atlas: "Atlas", survey: FitReport) -> list[int]:
    """Return the numbers of clusters that the page offers."""
    return sorted({*range(2, min(_SLIDER_END, atlas.clustering_.max_clusters_) + 1), survey.edits.count})


def _add_clusters(
    page: Page, atlas: "Atlas", survey: FitReport, tallies: Sequence[UnitHistogram], shown: Sequence[int], least: int
) -> None:
    clustering, hits = atlas.clustering_, page.data.hits
    counts = slider_counts(atlas, survey)
    cuts = [clustering.unit_labels_for(count) for count in counts]
    members = [membership(labels, count) for labels, count in zip(cuts, counts, strict=True)]
    traits = iter(find_traits(vstack(members, format="csr"), tallies, counts))
    page.data.cuts = [
        Cut(
            labels,
            cut_key(atlas.summary_["features"], hits, labels),
            *put_in_words([next(traits) for _ in range(own.shape[0])], own @ hits, least),
        )
        for labels, own in zip(cuts, members, strict=True)
    ]
    page.data.edits = survey.edits.to_dict()
    page.data.distributions = [layers.distribution(tallies[i]) for i in shown]


def _add_label(page: Page, atlas: "Atlas", share: UnitHistogram, whole: UnitHistogram) -> None:
    """`share` is the tally to add up, and `whole` the one to colour by."""
    page.data.label = layers.distribution(share)
    role = "from which the metric was learned" if atlas.som_.metric == "learned" else "which the map was not trained on"
    colouring = layers.mean_layer(whole, f"The label, {role}.")
    page.data.overview = [*page.data.overview, colouring]


def _add_groups(page: Page, groups: Counted, share: UnitHistogram) -> None:
    """The last group of `share` may be all the rare ones together."""
    assert isinstance(share.column, Category)
    assert isinstance(groups.found.column, Category)
    names, size_of = share.column.levels, dict(zip(groups.found.column.levels, groups.sizes(), strict=True))
    sizes, by_group = np.array([size_of.get(name, 0.0) for name in names]), share.counts.T.tocsr()
    sizes[-1] += sum(size_of.values()) - sizes.sum()
    maps = [
        layers.amount_layer(names[i], by_group[[i]].toarray()[0], counted(int(sizes[i]), "row"), counts=True)
        for i in np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUP_MAPS])
    ]
    page.data.groups = Groups(layers.distribution(share), sizes, maps)
    cut = f" for the {len(maps)} largest of {len(names):,}" * (len(names) > len(maps))
    page.groups_note = f"Each group's share in each cluster, and where its rows lie{cut}."
    page.groups_note += " Rows count by their weight." * groups.units.weighted
