"""The description of any partition of a table's rows. A map's clusters and a tree's leaves both go through it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import polars as pl

from somatlas.atlas.describe.descriptions import Trait, put_in_words
from somatlas.atlas.describe.histograms import (
    KNOWN,
    MISSING,
    VALUE_SUM,
    UnitHistogram,
    build_histograms,
    rescale_outliers,
)
from somatlas.atlas.describe.medians import find_medians
from somatlas.atlas.describe.outcome import (
    Outcome,
    OutcomeFigures,
    compute_adjusted_mutual_information,
    measure_outcome,
)
from somatlas.atlas.describe.partition import Partition, membership_matrix, ratio
from somatlas.atlas.encode.columns import Category, Column, ColumnData, Quantity, SetOption, YesNo
from somatlas.io.tables.table import make_frame


class LabelScore(TypedDict):
    """How well clusters agree with a label, beside what no clustering would get."""

    column: str
    measure: str
    score: float | None
    baseline: float | None
    adjusted_mutual_information: NotRequired[float]
    rates: NotRequired[dict[str, str | float]]


def list_columns(
    features: Sequence[ColumnData], label: ColumnData | None, groups: ColumnData | None
) -> list[ColumnData]:
    """Return the columns in the order in which a `TableProfile` expects them."""
    return [*features, *filter(None, (label, groups))]


class TableProfile:
    """A table's columns summed by unit, and the tables that describe any clusters of those units.

    Parameters
    ----------
    rows : Partition
        The rows by unit. Its columns are the features, then the label if `has_label`, and the groups if `has_groups`.
    charted : collection of int
        The numeric features that the page draws.

    Attributes
    ----------
    histograms : list of UnitHistogram
        One for each column of `rows`.
    label, groups : int or None
        The indices of those columns.
    sizes, weights : ndarray of shape (n_units,)
        Each unit's number of rows, and their weight.
    """

    def __init__(self, rows: Partition, has_label: bool, has_groups: bool, charted: Collection[int] = ()) -> None:
        self.n_features = len(rows.columns) - has_label - has_groups
        self.label = self.n_features if has_label else None
        self.groups = len(rows.columns) - 1 if has_groups else None
        self.sizes, self.weights, self.is_weighted, self.level_sizes = rows.counts
        self.rows = rescale_outliers(rows)
        self.histograms = build_histograms(self.rows, {*charted, self.n_features})

    @property
    def features(self) -> list[UnitHistogram]:
        """The histograms of the columns that were trained on."""
        return self.histograms[: self.n_features]

    def describe_clusters(
        self, labels: np.ndarray, traits: Sequence[Sequence[Trait]], more: Sequence[pl.Series] = ()
    ) -> pl.DataFrame:
        """Return clusters.csv for each unit's cluster in `labels` or -1, and each cluster's `traits`.

        The columns in `more` follow the words.
        """
        n_clusters = len(traits)
        members = membership_matrix(labels, n_clusters)
        sizes, weights = members @ self.sizes, members @ self.weights
        descriptions = put_in_words(traits, sizes)
        series = [
            pl.Series("som_cluster", np.arange(n_clusters)),
            pl.Series("size", sizes.astype(np.int64)),
            *([pl.Series("weight", weights)] if self.is_weighted else []),
            pl.Series("share", weights / weights.sum()),
            pl.Series("name", descriptions.captions),
            pl.Series("description", descriptions.descriptions),
            pl.Series("evidence", descriptions.evidence),
            *more,
        ]
        listed = [*([] if self.label is None else [self.label]), *range(self.n_features)]
        numeric = [i for i in listed if _has_median(self.rows.columns[i])]
        medians = dict(zip(numeric, find_medians(self.rows.select(numeric).merge(labels, n_clusters)), strict=True))
        companions = []
        for i in listed:
            histogram = self.histograms[i]
            if i in medians:
                totals, column = members @ histogram.totals, histogram.column
                main = column.series(ratio(totals[:, VALUE_SUM], totals[:, KNOWN]))
                companion = column.series(medians[i]).alias(f"{column.name}_median")
            elif isinstance(histogram.column, YesNo):
                main, companion = _summarize_answers(histogram.column, members @ histogram.totals)
            else:
                main, companion = tabulate_modes(histogram.column, *histogram.regroup(members).modes())
            series.append(main)
            companions.append(companion)
        # The names are settled in this order, so that a column called x_median keeps its name beside one called x.
        frame = make_frame([*series, *companions]).get_columns()
        n_general = len(series) - len(listed)
        pairs = zip(frame[n_general : len(series)], frame[len(series) :], strict=True)
        return pl.DataFrame([*frame[:n_general], *(column for pair in pairs for column in pair)])

    def compare_groups(self, labels: np.ndarray, clusters: Sequence[int]) -> pl.DataFrame | None:
        """Return groups.csv: each group's size, and the share of its placed rows in each of these `clusters`."""
        if self.groups is None:
            return None
        histogram = self.histograms[self.groups]
        weights = (membership_matrix(labels, max(clusters) + 1) @ histogram.counts).toarray()[:, :-1]
        shares = ratio(weights, weights.sum(axis=0))
        return make_frame(
            [
                histogram.column.series(np.arange(histogram.size)),
                pl.Series("size", self.level_sizes[self.groups].astype(np.int64)),
                *(pl.Series(f"cluster_{k}", shares[k], nan_to_null=True) for k in clusters),
            ]
        )

    def select_label(self, labels: np.ndarray, n_clusters: int) -> Partition:
        """Return the label alone by cluster, for each unit's cluster in `labels`."""
        assert self.label is not None
        return self.rows.select([self.label]).merge(labels, n_clusters)

    def measure_label(self, labels: np.ndarray, n_clusters: int) -> OutcomeFigures | None:
        """Return the label's rate or mean in each cluster."""
        if self.label is None:
            return None
        outcome = Outcome.of(self.rows.columns[self.label], self.level_sizes.get(self.label))
        return measure_outcome(outcome, self.select_label(labels, n_clusters).batches(), n_clusters)

    def score_label(self, labels: np.ndarray) -> LabelScore | None:
        """Score the clusters against the label, over the rows that have one.

        For classes the measure is purity: the share of rows whose class is the commonest of their cluster. For a
        numeric label it is the share of its variance that lies between clusters.
        """
        if self.label is None:
            return None
        members = membership_matrix(labels, labels.max() + 1)
        histogram = self.histograms[self.label].regroup(members)
        if isinstance(histogram.column, Category):
            counts = histogram.counts[:, :-1]
            tops = np.array([counts.max(axis=1).sum(), counts.sum(axis=0).max()])
            measure, (score, baseline) = "purity", ratio(tops, counts.sum())
        else:
            rows = self.select_label(labels, members.shape[0])
            within, total, n_known = sum(_sum_squares(rows, histogram), np.zeros(3))
            measure, score = "explained_variance", 1 - within / total if total > 0 else np.nan
            baseline = (len(np.unique(labels[labels >= 0])) - 1) / max(1, n_known - 1)  # of random clusters
        result: LabelScore = {
            "column": histogram.column.name,
            "measure": measure,
            "score": None if np.isnan(score) else float(score),
            "baseline": None if np.isnan(baseline) else float(baseline),
        }
        if isinstance(histogram.column, Category) and counts.sum():
            weights, level_sizes = counts.toarray(), self.level_sizes[self.label]
            result["adjusted_mutual_information"] = compute_adjusted_mutual_information(weights, int(level_sizes.sum()))
            if (event := Outcome.of(histogram.column, level_sizes).event) is not None:
                rates = ratio(weights[:, event], weights.sum(axis=1))
                result["rates"] = {
                    "class": histogram.column.levels[event],
                    "overall": float(weights[:, event].sum() / weights.sum()),
                    "lowest": float(np.nanmin(rates)),
                    "highest": float(np.nanmax(rates)),
                }
        return result

    def count_group_rows(self, histogram: UnitHistogram) -> np.ndarray:
        """Return the number of rows in each category of the groups' `histogram`, whose last may be all the rare."""
        assert self.groups is not None
        column = self.rows.columns[self.groups]
        assert isinstance(column, Category)
        assert isinstance(histogram.column, Category)
        all_sizes = dict(zip(column.levels, self.level_sizes[self.groups], strict=True))
        sizes = np.array([all_sizes.get(name, 0.0) for name in histogram.column.levels])
        sizes[-1] += sum(all_sizes.values()) - sizes.sum()
        return sizes

    def merge_rare(self, index: int, histogram: UnitHistogram, min_rows: int = 1) -> UnitHistogram:
        """Return a `histogram` of the column at `index`, with its rare categories as one."""
        return histogram.merge_rare(self.level_sizes[index], min_rows) if index in self.level_sizes else histogram


def tabulate_modes(column: Column, levels: np.ndarray, shares: np.ndarray) -> tuple[pl.Series, pl.Series]:
    """Return the names of a categorical column's `levels`, and their `shares`, as columns of a table."""
    return column.series(levels), pl.Series(f"{column.name}_share", shares, nan_to_null=True)


def _has_median(column: Column) -> bool:
    """Whether the column gets a mean and a median. Two answers in words are counted, as categories are."""
    if isinstance(column, YesNo):
        return isinstance(column, SetOption) or column.is_tick_box or all(word[:1].isdigit() for word in column.levels)
    return isinstance(column, Quantity)


def _summarize_answers(column: YesNo, totals: np.ndarray) -> tuple[pl.Series, pl.Series]:
    """Return each cluster's commoner answer and its share."""
    weights = np.c_[totals[:, KNOWN] - totals[:, VALUE_SUM], totals[:, VALUE_SUM]]
    answers = np.where(totals[:, KNOWN] > 0, weights.argmax(axis=1), -1)
    shares = ratio(weights.max(axis=1), totals[:, KNOWN] + totals[:, MISSING])
    return tabulate_modes(Category(column.name, column.levels), answers, shares)


def _sum_squares(rows: Partition, histogram: UnitHistogram) -> Iterator[np.ndarray]:
    """Yield each batch's sums of squares about the clusters' means and about the whole's, and its number of values."""
    means = histogram.means()
    for (values,), clusters, weights in rows.batches():
        counts = (clusters >= 0) & ~np.isnan(values)
        squares = np.square([values - means[clusters], values - histogram.mean])
        yield np.append(np.nansum(squares * (1 if weights is None else weights), axis=1, where=counts), counts.sum())
