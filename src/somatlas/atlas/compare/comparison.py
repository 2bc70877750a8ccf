"""Each cluster's abundance, and each column's median in it, compared between conditions over samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from somatlas.atlas.compare.design import Design, Factor
from somatlas.atlas.compare.statistics import (
    MIN_SAMPLES,
    Tests,
    adjust_for_false_discoveries,
    arrange,
    compare_conditions,
)
from somatlas.atlas.describe.medians import find_medians
from somatlas.atlas.describe.partition import Partition, RowBatch, ratio
from somatlas.atlas.encode.columns import Category, Quantity, YesNo
from somatlas.io.tables.table import make_frame
from somatlas.io.words import counted, listed, quoted

FALSE_DISCOVERY_RATE = 0.05
MIN_ROWS_FOR_MEDIAN = 5  # of one sample in one cluster


class Comparison:
    """The tests of a `design` that has conditions.

    Parameters
    ----------
    rows : Partition
        The rows by cluster. Its last column holds the samples, and the numbers among the others are compared.
    names : sequence of str
        The clusters' names.

    Attributes
    ----------
    shares, sizes : ndarray of shape (n_clusters, n_samples)
        Each cluster's share of each sample, and its number of rows there.
    abundance, medians, samples : polars.DataFrame
        The content of comparison.csv, comparison_medians.csv and sample_medians.csv.
    """

    def __init__(self, rows: Partition, design: Design, names: Sequence[str]) -> None:
        assert design.conditions is not None
        self.conditions, self.subjects, self.sample_names = design.conditions, design.subjects, design.samples.levels
        numeric = [i for i, column in enumerate(rows.columns[:-1]) if _is_measurement(column)]
        split = _split_by_sample(rows, design.samples).select(numeric)
        self.sizes, weights = (counts.reshape(len(names), -1) for counts in split.counts[:2])
        self.shares = ratio(weights, weights.sum(axis=0))
        medians = find_medians(split).reshape(len(numeric), *self.sizes.shape).transpose(1, 0, 2)
        columns = [column.name for column in split.columns]

        self.medians = self._compare_medians(medians, columns, split.sample.values, names)
        self.abundance = self._compare_shares(names)
        self.samples = make_frame([*self._tabulate_samples(design.samples.name, columns, medians)])

    def summarize(self) -> dict[str, Any]:
        """Return the entry ``comparison`` of the summary."""
        return {
            "column": self.conditions.name,
            "conditions": dict(zip(self.conditions.levels, self._count_samples(), strict=True)),
            "paired": self.subjects and self.subjects.name,
            "false_discovery_rate": FALSE_DISCOVERY_RATE,
            "abundance_differs": list_discoveries(self.abundance)["cluster"].to_list(),
            "medians_differ": list_discoveries(self.medians).select("cluster", "column", "difference").to_dicts(),
        }

    def describe(self) -> list[str]:
        """Say what was compared, and what was found or why nothing could be."""
        counts = zip(self.conditions.levels, self._count_samples(), strict=True)
        groups = listed([f"{name} ({counted(count, 'sample')})" for name, count in counts])
        pairing = "" if self.subjects is None else f", paired by {self.subjects.name}"
        lines = [f"Compared by {self.conditions.name}{pairing}: {groups}."]
        if not self.abundance["p"].count():
            return [*lines, f"Nothing was tested: {self.abundance['note'][0]}."]
        clusters, medians = (
            f"{len(list_discoveries(table))} of {table['p'].count():,}" for table in (self.abundance, self.medians)
        )
        return [
            *lines,
            f"At a false-discovery rate of {FALSE_DISCOVERY_RATE:.0%}, {clusters} clusters differ in abundance, "
            f"and {medians} medians differ. Changes are from {self.conditions.levels[0]}.",
        ]

    def list_notes(self) -> list[str]:
        """Name the samples that the tests of abundance left out or merged, if they took place."""
        is_used, conditions = self._is_used[0], self.conditions.codes
        subjects = np.arange(len(conditions)) if self.subjects is None else self.subjects.codes
        (known,) = np.nonzero((conditions >= 0) & (subjects >= 0))
        unused = [quoted(self.sample_names[i]) for i in known if not is_used[subjects[i], conditions[i]]]
        notes = []
        if unused and is_used.any():
            why = "too few samples share their condition" + ("" if self.subjects is None else " or their subject")
            notes.append(f"Left out of the tests, as {why}: {listed(unused, 3)}.")
        if len({*zip(subjects[known], conditions[known], strict=True)}) < len(known):
            notes.append("Several samples of one subject in one condition count as one, their mean.")
        return notes

    def _count_samples(self) -> list[int]:
        return np.bincount(self.conditions.codes + 1, minlength=len(self.conditions.levels) + 1)[1:].tolist()

    def _arrange(self, figures: np.ndarray) -> np.ndarray:
        return arrange(figures, self.conditions.codes, None if self.subjects is None else self.subjects.codes)

    def _compare_shares(self, names: Sequence[str]) -> pl.DataFrame:
        # Half a row keeps the logit finite. It is one share for all samples, lest their sizes make a difference.
        half_row = 0.5 / max(np.median(self.sizes.sum(axis=0)), 1)
        logits = np.log((self.shares + half_row) / (1 - self.shares + half_row))
        tests = compare_conditions(self._arrange(logits), self.subjects is not None)
        self._is_used = tests.is_used
        means = tests.average(self._arrange(self.shares))
        own = means[np.arange(len(means)), tests.condition]
        change = pl.Series("log2_ratio", np.log2((own + half_row) / (means[:, 0] + half_row)), nan_to_null=True)
        table = self._tabulate(tests, means, "share", change, self._explain_lack())
        shifted = list_discoveries(self.medians)
        return make_frame(
            [
                pl.Series("cluster", np.arange(len(names))),
                pl.Series("name", names, pl.String),
                *table,
                pl.Series("higher", _join_columns(shifted.filter(pl.col("difference") > 0), len(names)), pl.String),
                pl.Series("lower", _join_columns(shifted.filter(pl.col("difference") < 0), len(names)), pl.String),
            ]
        )

    def _compare_medians(
        self, medians: np.ndarray, columns: list[str], values: Sequence[np.ndarray], names: Sequence[str]
    ) -> pl.DataFrame:
        """Test the `medians`, shape (n_clusters, n_columns, n_samples), each scaled by its column's `values`."""
        medians = np.where(self.sizes[:, None] >= MIN_ROWS_FOR_MEDIAN, medians, np.nan)
        figures = self._arrange(medians.reshape(-1, len(self.sample_names)))
        scales = np.tile([_measure_spread(own) for own in values], len(names))[:, None, None]
        tests = compare_conditions(figures / scales, self.subjects is not None)
        means = tests.average(figures)
        change = pl.Series("difference", means[np.arange(len(means)), tests.condition] - means[:, 0], nan_to_null=True)
        lack = f"too few samples have {MIN_ROWS_FOR_MEDIAN} rows in the cluster"
        if not compare_conditions(self._arrange(self.shares[:1]), self.subjects is not None).is_used.any():
            lack = self._explain_lack()
        clusters = np.repeat(np.arange(len(names)), len(columns))
        return make_frame(
            [
                pl.Series("cluster", clusters),
                pl.Series("name", names, pl.String).gather(clusters),
                pl.Series("column", columns * len(names), pl.String),
                *self._tabulate(tests, means, "median", change, lack),
            ]
        )

    def _tabulate(self, tests: Tests, means: np.ndarray, noun: str, change: pl.Series, lack: str) -> list[pl.Series]:
        """Return the columns that both tables of tests have. `lack` is the note for a test without samples."""
        levels = self.conditions.levels
        n_samples = tests.is_used.sum(axis=(1, 2))
        reasons = [
            None if p >= 0 else "it does not vary among the samples" if n else lack
            for p, n in zip(tests.p, n_samples, strict=True)
        ]
        return [
            *(pl.Series(f"{noun}_{level}", means[:, i], nan_to_null=True) for i, level in enumerate(levels)),
            pl.Series("condition", [*levels, None], pl.String).gather(tests.condition),
            change,
            pl.Series("effect_size", tests.effect_size, nan_to_null=True),
            pl.Series("samples", n_samples),
            pl.Series("p", tests.p, nan_to_null=True),
            pl.Series("q", adjust_for_false_discoveries(tests.p), nan_to_null=True),
            pl.Series("note", reasons, pl.String),
        ]

    def _explain_lack(self) -> str:
        if len(self.conditions.levels) < 2:
            return f"too few conditions, as the samples all have the same {quoted(self.conditions.name)}"
        if self.subjects is None:
            return f"too few samples, as a test needs {MIN_SAMPLES} in each of two conditions"
        return f"too few samples, as a test needs {MIN_SAMPLES} of {quoted(self.subjects.name)} in both conditions"

    def _tabulate_samples(self, name: str, columns: list[str], medians: np.ndarray) -> Iterator[pl.Series]:
        samples, clusters = np.divmod(np.arange(self.sizes.size), len(self.sizes))
        whole = Factor(name, self.sample_names, np.arange(len(self.sample_names)))
        for factor in filter(None, (whole, self.conditions, self.subjects)):
            yield pl.Series(factor.name, [*factor.levels, None], pl.String).gather(factor.codes[samples])
        yield pl.Series("cluster", clusters)
        yield pl.Series("size", self.sizes.T.ravel().astype(np.int64))
        yield pl.Series("share", self.shares.T.ravel(), nan_to_null=True)
        for j, column in enumerate(columns):
            yield pl.Series(column, medians[:, j].T.ravel(), nan_to_null=True)


def list_discoveries(table: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a table of tests that pass at the false-discovery rate, the surest first."""
    return table.filter(pl.col("q") <= FALSE_DISCOVERY_RATE).sort("p", maintain_order=True)


def _join_columns(tests: pl.DataFrame, n_clusters: int) -> list[str | None]:
    """Return, for each cluster, the columns that it has among some tests of medians, as one text or None."""
    joined = dict(tests.group_by("cluster").agg(pl.col("column").str.join(", ")).iter_rows())
    return [joined.get(cluster) or None for cluster in range(n_clusters)]


def _is_measurement(column: object) -> bool:
    return isinstance(column, Quantity) and not isinstance(column, YesNo) and column.kind not in ("date", "time")


def _measure_spread(values: np.ndarray) -> float:
    """Return the mean distance of a column's values from their median, or 1 if it has none."""
    some = values[:: len(values) // 50_000 + 1].astype(float)
    some = some[np.isfinite(some)]
    return float(np.abs(some - np.median(some)).mean() if len(some) else 0) or 1.0


def _split_by_sample(rows: Partition, samples: Category) -> Partition:
    """Return the rows with group ``cluster * n_samples + sample``, for the samples in their last column."""
    column = rows.columns[-1]
    assert isinstance(column, Category)
    indices = samples.indices(list(column.levels))

    def split(batch: RowBatch) -> RowBatch:
        own = indices[batch.values[-1]]
        return batch._replace(
            groups=np.where((batch.groups < 0) | (own < 0), -1, batch.groups * len(samples.levels) + own)
        )

    return replace(rows._transform(split), n_groups=rows.n_groups * len(samples.levels))
