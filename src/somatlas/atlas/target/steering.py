"""What a target does to a fit, and how well the result predicts it in rows whose target the fit never saw."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
import polars as pl
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from somatlas.atlas.describe.outcome import Outcome, OutcomeFigures, find_commonest_classes, measure_outcome
from somatlas.atlas.describe.partition import Partition, RowBatch, membership_matrix, sum_by_group
from somatlas.atlas.encode.columns import Category, ColumnData, Quantity
from somatlas.atlas.encode.encoder import EncodedTable
from somatlas.atlas.encode.features import ColumnStatus
from somatlas.atlas.encode.options import EVERY_COLUMN, ResolvedOptions
from somatlas.atlas.target.boosting import Booster
from somatlas.atlas.target.effects import Effect, measure_effect
from somatlas.atlas.target.segments import TargetSegments
from somatlas.errors import InputError, Parameter
from somatlas.estimators.base import BaseMap
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, quoted

HELD_OUT_SHARE = 0.3
_MIN_ROWS, _MAX_CLASSES, _MAX_NUMBERED_CLASSES = 40, 50, 5
_MAX_ROWS, _MAX_VALUES = 20_000, 2**23  # that are learned from, or scored
_OTHERS_VARIANCE, _OTHERS_TOTAL = 0.02, 0.2  # of a column that is no driver and of all such, beside 1 for the first
_MIN_VARIANCE = 0.1  # a floor, or the few yeses of a rare yes/no column would be scaled far out


class TargetScore(TypedDict):
    """How well the clusters predict the target of held-out rows, beside a constant and gradient boosting."""

    column: str
    drivers: list[str]
    held_out_rows: int
    measure: str
    score: float | None
    constant: float | None
    boosted: float | None


class Driver(NamedTuple):
    """An input column, its share of all the drivers' importance, and how the target varies with it."""

    name: str
    importance: float
    effect: Effect


class Steering:
    """Learns from the label of an `encoded` table, which is the target, in all but the held-out rows.

    Attributes
    ----------
    encoded : EncodedTable
        The same table with its columns weighted by their importance, if any is a driver.
    outcome : Outcome
    drivers : list of Driver
        The most important comes first. Their effects are those in the held-out rows.
    """

    def __init__(self, table: Table, encoded: EncodedTable, choices: ResolvedOptions, seed: int) -> None:
        assert encoded.label is not None
        self._seed, self._choices = seed, choices
        self._target = target = _read_target(encoded.label, choices)
        self.encoded = encoded = replace(encoded, label=target)
        self._weights = np.ones(len(target.values)) if encoded.weights is None else encoded.weights
        is_known = target.values >= 0 if isinstance(target.column, Category) else ~np.isnan(target.values)
        is_known &= self._weights > 0
        is_held_out = self.mark_held_out(table)
        order = np.random.default_rng(seed).permutation(len(is_known))
        most = int(np.clip(_MAX_VALUES // encoded.preparation.width, 2000, _MAX_ROWS))
        training, held_out = (order[(is_known & part)[order]] for part in (~is_held_out, is_held_out))
        self._training, self._scored = training[:most], held_out[:most]
        _check_target(target, is_known, min(len(self._training), len(held_out)))

        level_sizes = None
        if isinstance(target.column, Category):
            level_sizes = sum_by_group(target.values, len(target.column.levels))
        self.outcome = Outcome.of(target.column, level_sizes)
        self._centre, self._spread = target.values[self._training].mean(), target.values[self._training].std() or 1.0
        columns, weights = encoded.preparation.columns, self._weights[self._training]
        self._booster = Booster(columns, self._take_rows(self._training), self._encode_targets(self._training), weights)
        gains = self._booster.importance.gains
        if gains:
            self.encoded = self._weigh_columns(gains)
        targets = RowBatch([target.values[held_out]], np.zeros(len(held_out), np.intp), self._weights[held_out])
        self.drivers = []
        for name, gain in gains.items():
            parts = [
                ColumnData(data.column, data.values[held_out])
                for data in encoded.features
                if data.column.source == name
            ]
            self.drivers.append(Driver(name, gain / sum(gains.values()), measure_effect(parts, self.outcome, targets)))

    def mark_held_out(self, table: Table) -> np.ndarray:
        """Return whether each row of a table, or of a part of a streamed one, is held out."""
        return _mark_held_out(np.arange(table.frame.height) if table.part is None else table.part.indices, self._seed)

    def restate(self, statuses: Sequence[ColumnStatus]) -> list[ColumnStatus]:
        """Return what was done with each column, now that the label is a target and sets the weights."""
        restated = []
        for name, used, how in statuses:
            if name == self._target.column.source:
                how = "the target"
            elif used and self.drivers:
                how = re.sub(r", weighs less.*", "", how)
            restated.append(ColumnStatus(name, used, how))
        return restated

    def cut_segments(self, som: BaseMap, count: int | None) -> TargetSegments:
        """Return the segments of a map that was fitted on `encoded`."""
        encoder = self.encoded.preparation
        names = {driver.name for driver in self.drivers}
        is_driver = np.zeros(encoder.width, bool)
        for column, span in zip(encoder.columns, encoder.spans, strict=True):
            is_driver[span] = column.source in names
        rows, weights = encoder.encode(self._take_rows(self._training)), self._weights[self._training]
        return TargetSegments(som, rows, weights, self._booster.fitted, is_driver, count)

    def judge(self, rows: Partition, predict: Callable[[np.ndarray], np.ndarray]) -> tuple[OutcomeFigures, TargetScore]:
        """Return the held-out rows' figures by cluster, and the scores. Without a driver, no lift is claimed.

        `rows` has the target alone, by cluster. `predict` returns the clusters of features.
        """
        encoder = self.encoded.preparation
        column = self._target.column
        n_clusters = rows.n_groups
        trained, scored = (predict(encoder.encode(self._take_rows(part))) for part in (self._training, self._scored))
        weights = self._weights[self._training]
        classes = None
        if isinstance(column, Category):
            batch = RowBatch([self._target.values[self._training]], trained, weights)
            classes = find_commonest_classes(column, batch, n_clusters)
        figures = measure_outcome(self.outcome, self._keep_held_out(rows), n_clusters, classes)
        if not self.drivers:
            figures = replace(figures, lifts=np.full(n_clusters, np.nan))

        targets = self._encode_targets(self._training)
        members = membership_matrix(trained, n_clusters + 1, weights / weights.mean())
        constant = np.average(targets, axis=0, weights=weights)
        means = (members @ targets + constant) / (members.sum(axis=1)[:, None] + 1)  # the last is for cluster -1
        boosted = self._booster.predict(self._take_rows(self._scored))
        return figures, {
            "column": column.name,
            "drivers": [driver.name for driver in self.drivers],
            "held_out_rows": int(figures.counts.sum()),
            "measure": "r2" if isinstance(column, Quantity) else "accuracy" if self.outcome.event is None else "auc",
            "score": self._score(means[scored]),
            "constant": self._score(np.tile(constant, (len(scored), 1))),
            "boosted": self._score(boosted),
        }

    def tabulate_drivers(self) -> pl.DataFrame:
        """Return drivers.csv, in which a column that is no driver has the importance 0."""
        rows: dict[str, tuple[float, str | None]] = {
            driver.name: (driver.importance, driver.effect.summarize()) for driver in self.drivers
        }
        repeats = self._booster.importance.repeats
        for name in self.encoded.preparation.names:
            rows.setdefault(name, (0.0, f"repeats {repeats[name]}" if name in repeats else None))
        schema = {"column": pl.String, "importance": pl.Float64, "effect": pl.String}
        return pl.DataFrame([(name, *row) for name, row in rows.items()], schema, orient="row")

    def _take_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        return [values[rows] for values in self.encoded.values]

    def _encode_targets(self, rows: np.ndarray) -> np.ndarray:
        """Return the targets as (n_rows, n_outputs): one-hot classes, or the standardized quantity."""
        column, values = self._target.column, self._target.values[rows]
        if isinstance(column, Category):
            return np.eye(len(column.levels))[values]
        return ((values - self._centre) / self._spread)[:, None]

    def _weigh_columns(self, gains: dict[str, float]) -> EncodedTable:
        """Give each driver a variance in proportion to its importance, and the other columns a little."""
        encoder, given = self.encoded.preparation, self._choices.column_weights
        features = np.ma.masked_invalid(encoder.encode(self._take_rows(self._training[:4096])))
        variances = dict.fromkeys(encoder.names, 0.0)
        by_column = encoder.by_column(np.add, features.var(axis=0, dtype=float).filled(0))
        for column, variance in zip(encoder.columns, by_column.tolist(), strict=True):
            variances[column.source] += variance / column.weight**2
        least = min(_OTHERS_VARIANCE, _OTHERS_TOTAL / max(len(variances) - len(gains), 1))
        columns = []
        for column in encoder.columns:
            name = column.source
            wanted = max(gains.get(name, 0) / max(gains.values()), least)
            variance = max(variances[name], _MIN_VARIANCE) if self._choices.standardize else variances[name] or 1.0
            weight = (wanted / variance) ** 0.5 * given.get(name, given.get(EVERY_COLUMN, 1.0))
            columns.append(replace(column, weight=float(f"{weight:.2g}")))
        return replace(self.encoded, preparation=replace(encoder, columns=tuple(columns)))

    def _keep_held_out(self, rows: Partition) -> Iterator[RowBatch]:
        start = 0
        for batch in rows.batches():
            indices = start + np.arange(len(batch.groups))
            yield batch._replace(groups=np.where(_mark_held_out(indices, self._seed), batch.groups, -1))
            start += len(indices)

    def _score(self, predictions: np.ndarray) -> float | None:
        """Return the AUC, the accuracy or R² of `predictions` for the scored rows, or None if all these are alike."""
        targets, weights = self._encode_targets(self._scored), self._weights[self._scored]
        if not np.ptp(targets, axis=0).any():
            return None
        if (event := self.outcome.event) is not None:
            return float(roc_auc_score(targets[:, event], predictions[:, event], sample_weight=weights))
        if self.outcome.has_many_classes:
            return float(accuracy_score(targets.argmax(axis=1), predictions.argmax(axis=1), sample_weight=weights))
        return float(r2_score(targets, predictions, sample_weight=weights))


def _mark_held_out(indices: np.ndarray, seed: int) -> np.ndarray:
    """Hash each row's index as SplitMix64 does, so that any piece of a stream knows its own held-out rows."""
    bits = (indices.astype(np.uint64) + np.uint64((seed % 2**32) << 32 | 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits < HELD_OUT_SHARE * 2.0**64


def _read_target(label: ColumnData, choices: ResolvedOptions) -> ColumnData:
    """Return the label as a target. Classes that are all numbers become a quantity, unless they are only a few."""
    column = label.column
    if isinstance(column, Category) and len(column.levels) > _MAX_NUMBERED_CLASSES and column.name not in choices.types:
        numbers = pl.Series(column.levels).cast(pl.Float64, strict=False).to_numpy()
        if np.isfinite(numbers).all():
            quantity = Quantity(column.name, title=column.title, missing=column.missing)
            return ColumnData(quantity, np.append(numbers, np.nan)[label.values])
    return label


def _check_target(target: ColumnData, is_known: np.ndarray, n_smaller_part: int) -> None:
    name, values = quoted(target.column.name), target.values[is_known]
    if len(values) < _MIN_ROWS or n_smaller_part < 2:
        fault = f" needs {_MIN_ROWS} rows to learn from and to test on, and {name} has a value in "
        raise InputError(Parameter("target"), fault, f"{counted(len(values), 'row')}.")
    if values.min() == values.max():
        raise InputError(f"The column {name} cannot be the target: it has only one value.")
    if isinstance(target.column, Category) and len(target.column.levels) > _MAX_CLASSES:
        fault = f" takes a quantity or up to {_MAX_CLASSES} classes, and {name} has {len(target.column.levels):,}."
        raise InputError(Parameter("target"), fault)
