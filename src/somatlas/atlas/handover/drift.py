"""Drift: how new rows differ from those that a model was trained on.

A change counts if it is both beyond chance and large enough to matter. All tests share one false-alarm rate, by
Bonferroni's correction, and they use only counts, so a table gives the same report in any pieces.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from scipy.special import chdtrc, kolmogorov, ndtr
from scipy.stats import hypergeom

from somatlas.atlas.describe.partition import sum_by_group
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Category, Column, Ordered, Quantity, YesNo
from somatlas.atlas.encode.levels import level_key, level_text
from somatlas.atlas.handover.baseline import Baseline, Histogram, count_values
from somatlas.io.tables.table import Table
from somatlas.io.words import MISSING, counted, listed, quoted

_FALSE_ALARMS = 0.01  # the chance that any test reports a change between two samples of one population
_TESTS_PER_COLUMN = 4
_NEW_CATEGORY_LEVEL = 0.002  # needs no correction, as only a category that is rare and yet unseen can fail it
_LEAST_SHIFT = 0.1  # of the rows, that have moved to other values, categories or clusters
_LEAST_OUTSIDE = 0.01  # of the rows
_LEAST_EXPECTED = 5  # rows in a cell of the chi-squared test
_MOST_NAMED = 5

Finding: TypeAlias = tuple[float, str]  # the size of one kind of change, and its wording if it counts


@dataclass(frozen=True)
class DriftReport:
    """How new rows differ from the training rows.

    Attributes
    ----------
    drifted : list of str
        The columns that have changed, the most changed first.
    shares_changed : bool
        Whether the clusters' shares have changed.
    columns : polars.DataFrame
        For each column that the model uses: its name, whether it has ``drifted``, its ``shift`` from 0 to 1, its
        numbers of values ``out_of_range`` and of cells with ``new_categories``, and the ``change`` in words.
    clusters : polars.DataFrame
        Each cluster's ``training_share`` and ``share`` of the placed rows.
    rows, rows_out_of_range : int
        The number of new rows, and of those with a value outside the range of the training rows.
    notes : list of str
        What has changed, in sentences. It is empty if nothing has.
    """

    drifted: list[str]
    shares_changed: bool
    columns: pl.DataFrame
    clusters: pl.DataFrame
    rows: int
    rows_out_of_range: int
    notes: list[str]

    @property
    def has_drift(self) -> bool:
        """Whether a column or the clusters' shares have changed."""
        return bool(self.drifted) or self.shares_changed

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON values."""
        return {
            "drifted": self.drifted,
            "shares_changed": self.shares_changed,
            "rows_out_of_range": self.rows_out_of_range,
            "columns": self.columns.to_dicts(),
            "clusters": self.clusters.to_dicts(),
        }


class _Comparison(NamedTuple):
    """One line of `DriftReport.columns`."""

    column: str
    drifted: bool
    shift: float
    out_of_range: int
    new_categories: int
    change: str | None


class DriftMonitor:
    """Counts new rows, in pieces that may come from several threads, and compares them with a `baseline`.

    `decimal`, `dates` and the encoder's `usual_decimal` are those that the rows were placed with.
    """

    def __init__(
        self, baseline: Baseline, decimal: str | None = None, dates: str | None = None, usual_decimal: str | None = None
    ) -> None:
        self._baseline = baseline
        self._lock = Lock()
        self._decimal, self._dates, self._usual_decimal = decimal, dates, usual_decimal
        self._counts = [np.zeros_like(histogram.counts) for histogram in baseline.histograms]
        self._sums: list[list[float]] = [[] for _ in baseline.columns]
        self._unseen: list[Counter[str]] = [Counter() for _ in baseline.columns]
        self._sizes = np.zeros(len(baseline.sizes))
        self._n_rows = self._n_outside = self._n_far = 0
        self._far_places: list[tuple[int, str]] = []

    def add(self, table: Table, clusters: np.ndarray) -> None:
        """Count the rows of `table`, which the model has placed in these `clusters`."""
        if not table.frame.height:
            return
        baseline, found = self._baseline, []
        reader = CellReader(table, self._decimal, self._dates, self._usual_decimal)
        names = table.require_all([column.source for column in baseline.columns])
        reader.read_ahead([n for n, c in zip(names, baseline.columns, strict=True) if isinstance(c, Quantity)])
        is_outside, is_far = np.zeros((2, table.frame.height), bool)
        for column, name, (_, edges, _) in zip(baseline.columns, names, baseline.histograms, strict=True):
            values = reader.read(column, name)
            counts, total = count_values(column, edges, values)
            unseen = _count_unseen(reader, column, name, values) if counts[-1] else Counter[str]()
            counts[-1] -= unseen.total()
            if len(edges) and (counts[0] or counts[-2]):
                low, high = edges[[0, -1]].tolist()
                is_outside |= (values < low) | (values > high)
                is_far |= (values < low - (high - low)) | (values > high + (high - low))
            found.append((counts, total, unseen))

        (far,) = np.nonzero(is_far)
        with self._lock:
            for j, (counts, total, unseen) in enumerate(found):
                self._counts[j] += counts
                self._sums[j].append(total)
                self._unseen[j].update(unseen)
            self._sizes += sum_by_group(clusters, len(self._sizes))
            self._n_rows += table.frame.height
            self._n_outside += int(is_outside.sum())
            self._n_far += len(far)
            for row in far[:3].tolist():
                self._far_places.append((table.part.indices[row] if table.part else row, table.place(row)))

    def report(self) -> DriftReport:
        """Compare the rows so far with the training rows."""
        baseline = self._baseline
        level = _FALSE_ALARMS / (_TESTS_PER_COLUMN * len(baseline.columns) + 1)
        by_source: dict[str, _Comparison] = {}
        for j, column in enumerate(baseline.columns):  # a set of options is as changed as its most changed option
            found = self._compare(j, level)
            by_source[column.source] = max(by_source.get(column.source, found), found, key=lambda each: each[1:3])
        drifted = sorted((each for each in by_source.values() if each.drifted), key=lambda each: -each.shift)
        notes = [f"Drift in the column {quoted(each.column)}: {each.change}." for each in drifted[:_MOST_NAMED]]
        if others := [quoted(each.column) for each in drifted[_MOST_NAMED:]]:
            notes.append(f"Drift also in {counted(len(others), 'other column')}: {listed(others)}.")

        before, after = _as_shares(baseline.sizes), _as_shares(self._sizes)
        _, p_value = _compare_shares(baseline.sizes, self._sizes)
        shares_changed = bool(p_value < level)
        if shares_changed:
            k = np.abs(after - before).argmax()
            notes.append(f"The clusters' shares have changed: cluster {k} has {_spell_shares(after[k], before[k])}.")
        if self._n_outside and (notes or self._n_far):
            note = f"Outside the range of the training rows: {counted(self._n_outside, 'row')}."
            places = [place for _, place in sorted(self._far_places)]
            notes.append(note + (f" Far outside it: {listed(places, 3, self._n_far)}." if places else ""))
        columns = pl.DataFrame([*by_source.values()], orient="row", schema_overrides={"change": pl.String})
        clusters = pl.DataFrame({"som_cluster": np.arange(len(before)), "training_share": before, "share": after})
        names = [each.column for each in drifted]
        return DriftReport(names, shares_changed, columns, clusters, self._n_rows, self._n_outside, notes)

    def _compare(self, j: int, level: float) -> _Comparison:
        column, before, counts = self._baseline.columns[j], self._baseline.histograms[j], self._counts[j]
        n_unseen, n_outside = self._unseen[j].total(), 0
        findings = [*_judge_unseen(column, before.counts[:-1], int(counts[:-1].sum()), self._unseen[j])]
        if isinstance(column, Category):
            findings.append(_compare_categories(column, before.counts[:-1], counts[:-1], n_unseen, level))
        else:
            mean = math.fsum(total / max(1, counts[:-1].sum()) for total in self._sums[j])
            findings += _compare_quantities(column, before, Histogram(counts, before.edges, mean), level)
            n_outside = int(counts[0] + counts[-2])
        if before.counts[-1] or counts[-1]:
            findings.append(_compare_missing(before.counts, counts, n_unseen, level))
        change = "; ".join(wording for _, wording in findings if wording) or None
        shift = round(float(max((shift for shift, _ in findings), default=0)), 4)
        return _Comparison(column.source, change is not None, shift, n_outside, n_unseen, change)


def _count_unseen(reader: CellReader, column: Column, name: str, values: np.ndarray) -> Counter[str]:
    """Count the cells that are neither a known category or answer nor a spelling of a missing value."""
    if isinstance(column, Category):
        rows, keeps_zeros = np.flatnonzero(values < 0), column.keeps_zeros
    elif isinstance(column, Ordered):
        rows, keeps_zeros = reader.parse(column.with_source(name)).strays, False
    else:
        return Counter()
    cells, indices = reader.find_spellings(name)
    counts = sum_by_group(indices[rows], len(cells))
    codes = {*map(level_key, column.missing + reader.get_codes(name).missing)}
    unseen = Counter[str]()
    for cell, count in zip(cells.filter(counts > 0), counts[counts > 0].tolist(), strict=True):
        text = level_text(cell, keeps_zeros)
        if text.lower() not in MISSING and level_key(text) not in codes:
            unseen[text] += int(count)
    return unseen


def _judge_unseen(column: Column, before: np.ndarray, n_seen: int, unseen: Counter[str]) -> Iterator[Finding]:
    if not unseen:
        return
    n_old, n_new = int(before.sum()), n_seen + unseen.total()
    # Where the training rows have rare categories, others are bound to turn up (Good and Turing).
    sizes = before if isinstance(column, Category) else before[before > 0]
    n_rare, n_seen_once = int((sizes < _LEAST_EXPECTED).sum()), int((sizes == 1).sum())
    ranked = sorted(unseen, key=lambda text: (-unseen[text], text))
    chance = min(
        (1 + n_rare) * _test_excess(0, n_old, unseen[ranked[0]], n_new),
        _test_excess(2 * n_seen_once + n_rare, n_old, unseen.total(), n_new),
    )
    names = listed([*map(quoted, ranked[:3])], total=len(ranked))
    wording = f"the new {'category' if len(ranked) == 1 else 'categories'} {names} in {counted(unseen.total(), 'row')}"
    yield unseen.total() / n_new, wording if chance < _NEW_CATEGORY_LEVEL else ""


def _compare_missing(before: np.ndarray, after: np.ndarray, n_unseen: int, level: float) -> Finding:
    old, new = np.array([before[-1], before[:-1].sum()]), np.array([after[-1], after[:-1].sum() + n_unseen])
    shift, chance = _compare_shares(old, new)
    return shift, f"it is missing in {_spell_shares(_as_shares(new)[0], _as_shares(old)[0])}" if chance < level else ""


def _compare_categories(
    column: Category, before: np.ndarray, after: np.ndarray, n_unseen: int, level: float
) -> Finding:
    shift, chance = _compare_shares(before, after)
    old, new = _as_shares(before), after / max(1, after.sum() + n_unseen)
    k = np.abs(_as_shares(after) - old).argmax()
    return shift, f"{quoted(column.levels[k])} has {_spell_shares(new[k], old[k])}" if chance < level else ""


def _compare_quantities(column: Quantity, before: Histogram, after: Histogram, level: float) -> Iterator[Finding]:
    """Compare by the tests of Kolmogorov and Smirnov, Mann and Whitney, and Fisher."""
    old, new = before.counts[:-1], after.counts[:-1]
    n_old, n_new = int(old.sum()), int(new.sum())
    if not n_old or not n_new:
        return
    shift = float(np.abs(old.cumsum() / n_old - new.cumsum() / n_new).max())
    n_outside = int(new[0] + new[-1])
    # Either end of the training rows is as likely to be passed as any one of them is.
    has_left = n_outside >= _LEAST_OUTSIDE * n_new and _test_excess(2, n_old, n_outside, n_new) < level
    if shift < _LEAST_SHIFT and not has_left:
        yield shift, ""
        return
    n_effective, pooled = n_old * n_new / (n_old + n_new), _as_shares(old + new)
    ranks = pooled.cumsum() - pooled / 2 - 0.5
    rank_error = math.sqrt(pooled @ np.square(ranks) / n_effective) or 1.0
    rank_shift = abs(ranks @ (new / n_new - old / n_old))
    chance = min(kolmogorov(shift * math.sqrt(n_effective)), 2 * ndtr(-rank_shift / rank_error))
    has_shifted = shift >= _LEAST_SHIFT and chance < level and min(n_old, n_new) >= _LEAST_EXPECTED

    now, then = column.spell(after.mean, before.mean), column.spell(before.mean, after.mean)
    subject = f"the share of {quoted(getattr(column, 'option', column.levels[1]))}" if isinstance(column, YesNo) else ""
    wording = f"{subject or 'its mean'} is {now}, against {then} in training"
    factor = after.mean / before.mean if before.mean and before.edges[0] >= 0 and column.kind == "number" else 1
    if factor >= 2 or 0 < factor <= 0.5:
        wording += f" ({factor:,.3g} times as much: another unit?)"
    yield shift, wording if has_shifted or has_left else ""
    if has_left:
        low, high = before.edges[[0, -1]].tolist()
        limits = f"{column.spell(low, high)} to {column.spell(high, low)}"
        yield n_outside / n_new, f"{n_outside / n_new:.0%} of its values lie outside {limits}"


def _compare_shares(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """Return the total variation distance between two sets of counts, and the p-value of a test that they differ.

    The test is chi-squared, with the rare cells pooled. Where that leaves too few, it is Fisher's on the cell that has
    grown most. A distance that is too small to matter is not tested, and has the p-value 1.
    """
    n_old, n_new = before.sum(), after.sum()
    if not n_old or not n_new:
        return 0.0, 1.0
    growth = after / n_new - before / n_old
    if (shift := float(growth.clip(0).sum())) < _LEAST_SHIFT:
        return shift, 1.0
    k = growth.argmax()
    chance = 2 * len(before) * _test_excess(int(before[k]), int(n_old), int(after[k]), int(n_new))
    table = np.array([before, after], float)
    is_rare = table.sum(axis=0) * min(n_old, n_new) / (n_old + n_new) < _LEAST_EXPECTED
    table = np.c_[table[:, ~is_rare], table[:, is_rare].sum(axis=1)]
    expected = np.outer([n_old, n_new], table.sum(axis=0)) / (n_old + n_new)
    is_tested = expected.min(axis=0) >= _LEAST_EXPECTED
    if is_tested.sum() > 1:
        statistic = (np.square(table - expected)[:, is_tested] / expected[:, is_tested]).sum()
        chance = min(chance, 2 * chdtrc(np.count_nonzero(expected[0]) - 1, statistic))
    return shift, chance


@lru_cache(4096)  # the columns of a wide table ask the same few questions
def _test_excess(old_hits: int, n_old: int, new_hits: int, n_new: int) -> float:
    """Return the one-sided p-value of Fisher's exact test, that hits are commoner among the new rows."""
    old_hits = min(old_hits, n_old)
    return float(hypergeom.sf(new_hits - 1, n_old + n_new, old_hits + new_hits, n_new))


def _as_shares(counts: np.ndarray) -> np.ndarray:
    return counts / max(1, counts.sum())


def _spell_shares(now: float, then: float) -> str:
    return f"{now:.0%} of the rows, against {then:.0%} in training"
