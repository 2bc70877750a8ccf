"""A fitted map of a table as the plain data of its page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from somatlas.atlas.describe.descriptions import TOO_FEW, find_traits, put_in_words
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.describe.partition import membership_matrix
from somatlas.atlas.describe.profile import TableProfile
from somatlas.atlas.edits import MapEdits, make_key
from somatlas.atlas.encode.columns import Category, spell_number
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.view import layers, wording
from somatlas.atlas.view.excerpt import Excerpt
from somatlas.atlas.view.findings import make_findings
from somatlas.atlas.view.pooling import MIN_ROWS, PooledProfile, pool_units
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.io.words import counted
from somatlas.page.content import Cut, GroupShares, MapData, Page, QualityCard, Recipe
from somatlas.quality import Summary

# These keep the page small and quick, whatever the table's width.
_MAX_COLUMNS, _MAX_COLUMN_CELLS, _MAX_GROUP_MAPS, _SLIDER_END = 120, 400_000, 48, 20
_CHARTS_KEY = (
    "Charts show these rows in colour and all rows in grey, with both means. "
    "A mean leaves out missing values, and a share counts them."
)
_MEANINGS = {
    "Quantization error": "How far rows lie from their unit. Less is better",
    "Explained variance": "How much of the rows' differences the map keeps",
    "Distortion": "How far rows lie from the units around theirs. Less is better",
    "Trustworthiness": "Rows that are close on the map are alike. At best 1",
    "Continuity": "Rows that are alike are close on the map. At best 1",
    "Topographic error": "Rows whose two nearest units lie apart",
    "Dead units": "Units without a row",
}


class MapResults(NamedTuple):
    """What the page of any `Atlas` is made from. One that was loaded has no `report`."""

    clustering: SOMClustering
    hits: np.ndarray
    clusters: pl.DataFrame
    cluster_names: tuple[str, ...]
    summary: Mapping[str, Any]
    report: FitReport | None

    def count_unmerged(self) -> int:
        """Return the number of clusters before the edits merged any."""
        edits = self.report and self.report.edits
        return edits.count if isinstance(edits, MapEdits) else self.clustering.n_clusters_

    def cut_for_slider(self) -> list[tuple[np.ndarray, str, csr_array]]:
        """Return each clustering that the page offers: the units' labels, its key, and its membership matrix."""
        opening, is_consensus = self.count_unmerged(), self.clustering.structure_ is not None
        finer = (round(_SLIDER_END * 1.3**step) for step in range(1, 20))
        offered = {*range(2, _SLIDER_END + 1), opening, *(count for count in finer if count <= 2 * opening)}
        counts = sorted(count for count in offered if count <= self.clustering.max_clusters_)
        cuts = [self.clustering.unit_labels_for(count) for count in counts]
        return [
            (
                labels,
                make_key(self.summary["features"], self.hits, labels, is_consensus),
                membership_matrix(labels, count),
            )
            for labels, count in zip(cuts, counts, strict=True)
        ]

    def pool(self, profile: TableProfile, charted: Sequence[int] = ()) -> PooledProfile:
        """Sum a `profile` over patches that lie within the clusters."""
        clusters = self.clustering.unit_labels_for(self.count_unmerged())
        return PooledProfile(profile, pool_units(self.clustering.som_, clusters, self.hits), clusters, charted)


def summarize_map(summary: Mapping[str, Any]) -> list[str]:
    """Say what kind of answer the clusters are and how steady, and then how large the map is and how good."""
    size = f"{_describe_map(summary)}, in {counted(summary['clusters'], wording.name_cluster(summary))}."
    errors = f"quantization error {summary['quantization_error']:.3g}, topographic error"
    quality = f"The map's fit: {errors} {summary['topographic_error']:.1%}."
    return [*wording.describe_structure(summary), size, quality, *wording.describe_agreement(summary)]


def choose_charted_columns(encoder: TableEncoder, codebook: np.ndarray) -> list[int]:
    """Return the columns that the page draws: those that vary most over the map."""
    count = max(12, min(_MAX_COLUMNS, _MAX_COLUMN_CELLS // len(codebook)))
    variation = encoder.by_column(np.maximum, np.ptp(codebook, axis=0))
    return np.sort(np.argsort(-variation, kind="stable")[:count]).tolist()


def start_page(fitted: MapResults, title: str, recipe: Recipe) -> Page:
    """Return the parts that the pages of tables and of documents share."""
    som, hits = fitted.clustering.som_, fitted.hits
    grid, rows = som.grid_, "documents" if "words" in fitted.summary else "rows"
    relief = f"Each unit's distance to its neighbours. Ridges of high values part unlike {rows}."
    overview = [
        layers.make_relief_layer("U-matrix", som.u_matrix().ravel(), relief),
        layers.make_count_layer("Hits", hits, f"The number of {rows} in each unit."),
    ]
    data = MapData(
        grid.shape, grid.topology, grid.positions, hits, hits, overview, wording.name_cluster(fitted.summary)
    )
    edges = {None: "", "cylinder": ", whose left and right edges join", "torus": ", whose opposite edges join"}
    page = Page(title, data, f"{_describe_map(fitted.summary)}{edges[grid.wrap]}.", recipe.plain)
    page.verdict = wording.describe_structure(fitted.summary)
    page.columns_note = (
        "The map by each column, similar ones side by side. Point at a unit to read its value in all of them."
    )
    if (report := fitted.report) is not None:
        page.edits_command, page.figures_note = recipe.with_edits, _CHARTS_KEY
        page.treatments, page.notes = wording.spell_notes(report, recipe)
        data.edits, data.weights = report.edits.to_dict(), report.profile.weights
    return page


def fill_page(
    page: Page, fitted: MapResults, encoder: TableEncoder, quality: Summary | None, rows: bool, recipe: Recipe
) -> None:
    """Add what the map of a table shows. Without `rows`, nothing goes in that rests on fewer than `MIN_ROWS`."""
    codebook, report = fitted.clustering.som_.codebook_, fitted.report
    charted = choose_charted_columns(encoder, codebook)
    if rows:
        page.data.columns = [
            layers.make_prototype_layer(encoder.columns[i], codebook[:, encoder.spans[i]]) for i in charted
        ]
    if report is None:
        add_stored_clusters(page, fitted, 1 if rows else MIN_ROWS)
        warning = "It shows the units' prototypes, and that of a unit with few rows can lie close to them."
        page.contents = wording.describe_saved_model(details=warning if rows else "")
    elif rows:
        _add_figures(page, fitted, report, charted)
        _add_rows(page, fitted, report, encoder, recipe)
    else:
        _add_aggregates(page, fitted, report, charted)
    if report is not None:
        page.findings = make_findings(report, fitted.summary, _name_opening_clusters(page), rows)
    if quality is not None:
        page.quality = _make_quality_card(quality, fitted.summary)
    page.data.columns = layers.order_by_likeness(page.data.columns)
    if len(charted) < (n_columns := len(encoder.columns)):
        page.columns_note += (
            f" These are the {len(charted)} of {n_columns:,} that vary most. The table of units has all."
        )


def add_stored_clusters(page: Page, fitted: MapResults, min_rows: int) -> None:
    """Add the clusters of a loaded model, which knows their descriptions and no distributions."""
    stored = fitted.clusters.select("size", "description").rows()
    words = [description if size >= min_rows else TOO_FEW for size, description in stored]
    captions = [description.split(", ")[0] for description in words]
    if "name" in fitted.clusters:
        captions = [
            TOO_FEW if own == TOO_FEW else name for own, name in zip(words, fitted.clusters["name"], strict=True)
        ]
    traits = [[description] for description in words]
    page.data.cuts = [Cut(fitted.clustering.unit_labels_, "", traits, words, captions, [""] * len(words))]
    page.data.edits = MapEdits.unmerged("", fitted.cluster_names).to_dict()
    page.figures_note = "A saved model has no distributions. The page of the run that made it does."


def _name_opening_clusters(page: Page) -> dict[int, str]:
    """Return the names as the page has them. Without rows, they may say less than those in clusters.csv."""
    opening = next(cut for cut in page.data.cuts if cut.key == page.data.edits["map"])
    clusters = enumerate(page.data.edits["clusters"])
    return {k: own["name"] or " or ".join(opening.captions[part] for part in own["from"]) for k, own in clusters}


def _describe_map(summary: Mapping[str, Any]) -> str:
    n_rows, n_cols = summary["shape"]
    return f"{wording.describe_size(summary)} on a map of {n_rows}x{n_cols} units"


def _make_quality_card(quality: Summary, summary: Mapping[str, Any]) -> QualityCard:
    findings = [(finding.verdict, finding.text, finding.advice) for finding in quality.findings]
    clusters = counted(summary["clusters"], wording.name_cluster(summary))
    agreement = [f"{line} That is for the run's {clusters}." for line in wording.describe_agreement(summary)]
    return QualityCard(quality.verdict, findings, agreement, quality.table(), _MEANINGS)


def _add_figures(page: Page, fitted: MapResults, report: FitReport, charted: Sequence[int]) -> None:
    profile = report.profile
    _add_cuts(page, fitted, profile.features, 1)
    page.data.distributions = [layers.make_distribution(profile.histograms[i]) for i in charted]
    if (label := report.page_label) is not None:
        histogram = profile.merge_rare(label, profile.histograms[label])
        _add_label(page, fitted, histogram, histogram)
    if (groups := report.page_groups) is not None:
        _add_groups(page, profile, profile.merge_rare(groups, profile.histograms[groups]))


def _add_rows(page: Page, fitted: MapResults, report: FitReport, encoder: TableEncoder, recipe: Recipe) -> None:
    n_total = fitted.summary["rows"]
    excerpt = Excerpt(report, n_total)
    page.data.rows = rows = excerpt.rows
    page.unusual = excerpt.explain_unusual(encoder, fitted.clustering.som_.codebook_)
    page.usual_distance = spell_number(fitted.summary["quantization_error"])
    page.contents = wording.describe_held_rows(report, recipe, len(rows.units), n_total, rows.names)
    if len(rows.units) < n_total:
        covers_map = len(np.unique(rows.units[rows.units >= 0])) == np.count_nonzero(fitted.hits)
        page.sample_note = (
            f"The table's {counted(n_total, 'row')} are more than a page can carry, so it holds a sample"
            f"{' from every unit' if covers_map else ''}. "
            "Sizes and distributions count all rows, and rows.csv has them all."
        )


def _add_aggregates(page: Page, fitted: MapResults, report: FitReport, charted: Sequence[int]) -> None:
    pooled = fitted.pool(report.profile, charted)
    histograms = {i: pooled.split(i) for i in pooled.features}
    charted = [i for i in charted if i in histograms]
    page.data.weights, page.notes = pooled.weights, []
    page.data.columns = [layers.make_mean_layer(pooled.repeat(i)) for i in charted]
    page.data.distributions = [layers.make_distribution(histograms[i]) for i in charted]
    _add_cuts(page, fitted, list(histograms.values()), MIN_ROWS)
    if (label := report.page_label) is not None:
        _add_label(page, fitted, pooled.split(label), pooled.repeat(label))
    if (groups := report.page_groups) is not None:
        _add_groups(page, report.profile, pooled.split(groups))
    exact = "Sizes are exact" if report.profile.is_weighted else "The opening clusters' figures are exact"
    page.figures_note += (
        f" {exact}. The rest is estimated from patches of {MIN_ROWS} rows or more. "
        "A mean that would give a row away is not shown."
    )
    page.contents = wording.describe_aggregates(
        report,
        f"It counts the rows in each unit. All that it says about their columns is summed over patches of at least "
        f"{MIN_ROWS} rows, and it names no category that has fewer than {MIN_ROWS} rows.",
    )


def _add_cuts(page: Page, fitted: MapResults, histograms: Sequence[UnitHistogram], min_rows: int) -> None:
    cuts = fitted.cut_for_slider()
    counts = [members.shape[0] for *_, members in cuts]
    traits = iter(find_traits(vstack([members for *_, members in cuts], format="csr"), histograms, counts))
    page.data.cuts = [
        Cut(labels, key, *put_in_words([next(traits) for _ in range(count)], members @ fitted.hits, min_rows))
        for (labels, key, members), count in zip(cuts, counts, strict=True)
    ]


def _add_label(page: Page, fitted: MapResults, to_sum: UnitHistogram, to_colour: UnitHistogram) -> None:
    is_learned = fitted.clustering.som_.metric == "learned"
    role = "from which the metric was learned" if is_learned else "which the map was not trained on"
    is_target = fitted.summary.get("target") is not None
    note = "The target, which steered the map." if is_target else f"The label, {role}."
    page.data.label = layers.make_distribution(to_sum)
    page.data.overview = [*page.data.overview, layers.make_mean_layer(to_colour, note)]


def _add_groups(page: Page, profile: TableProfile, histogram: UnitHistogram) -> None:
    assert isinstance(histogram.column, Category)
    names, sizes = histogram.column.levels, profile.count_group_rows(histogram)
    by_group = histogram.counts.T.tocsr()
    maps = [
        layers.make_count_layer(names[i], by_group[[i]].toarray()[0], counted(int(sizes[i]), "row"), by_group.max())
        for i in np.sort(np.argsort(-sizes, kind="stable")[:_MAX_GROUP_MAPS])
    ]
    page.data.groups = GroupShares(layers.make_distribution(histogram), sizes, maps)
    limit = f" for the {len(maps)} largest of {len(names):,}" if len(names) > len(maps) else ""
    page.groups_note = f"Each group's share in each cluster, and where its rows lie{limit}, all on one scale."
    if profile.is_weighted:
        page.groups_note += " Rows count by their weight."
