"""A short rule for each cluster: a few conditions on single columns, joined by AND, with the best F1 score.

Conditions are added greedily on a sample, and after each addition the others are chosen anew (coordinate ascent).
Small prices favour round limits and the columns that weigh most. Precision and recall are then counted on all rows.
A missing value meets no condition.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.describe.partition import Partition, ratio, sum_by_group
from somatlas.atlas.encode.columns import Category, Column, Ordered, Quantity, SetOption, YesNo
from somatlas.atlas.handover.sql_cells import quote_name, quote_text

_MOST_CONDITIONS = 4
_MOST_LISTED = 5  # categories in one condition
_LEAST_GAIN = 0.01  # of F1, for which a rule takes one more condition
_DIGIT_PRICE, _LIGHTNESS_PRICE = 0.002, 0.015  # of F1, for a limit's digit, and for a column that weighs nothing
_N_QUANTILES = 32
_MOST_CANDIDATES = 24  # columns that are searched for one cluster
_SHORTLISTED = 2 * _MOST_CANDIDATES
_SAMPLE_CELLS, _LEAST_SAMPLE, _MOST_SAMPLE = 2**19, 2000, 12_000
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class _Bins(NamedTuple):
    """A column's values in the sample as `codes`, of which the last, `size`, is for a missing value.

    Bin i of a quantity reaches from ``edges[i - 1]`` to below ``edges[i]``. That of a category is its level.
    `prices`, shape (size + 1,), are taken off the score for a limit before each bin and after the last.
    """

    codes: np.ndarray
    size: int
    edges: np.ndarray | None
    prices: np.ndarray


class _Condition(NamedTuple):
    """The bins of one column that are `allowed`, as a mask."""

    column: int
    allowed: np.ndarray


def find_rules(rows: Partition) -> pl.DataFrame:
    """Return ``rule``, ``rule_precision`` and ``rule_recall`` for each group of `rows`, by weight.

    A rule is an SQL condition. A group without weight has none.
    """
    sample, weights = _draw_sample(rows)
    groups = rows.sample.groups[sample]
    shortlist = _shortlist_columns(rows, sample, weights)
    bins = {j: _make_bins(rows.columns[j], rows.sample.values[j][sample], groups) for j in shortlist.tolist()}
    candidates = shortlist[_rank_columns(bins.values(), groups, weights, rows.n_groups)]
    heaviest = max(column.weight for column in rows.columns)
    prices = [_LIGHTNESS_PRICE * (1 - column.weight / heaviest) for column in rows.columns]
    rules = []
    for group in range(rows.n_groups):
        columns = {j: prices[j] for j in candidates[:_MOST_CANDIDATES, group]}
        rules.append(_search(bins, columns, weights, weights * (groups == group)))

    hits, covered, sizes = np.zeros((3, rows.n_groups))
    for batch in rows.batches():
        sizes += sum_by_group(batch.groups, rows.n_groups, batch.weights)
        for group, rule in enumerate(rules):
            is_met = np.ones(len(batch.groups), bool)
            for column, allowed in rule:
                is_met &= _mark_met(batch.values[column], bins[column], allowed)
            for totals, mask in ((covered, is_met), (hits, is_met & (batch.groups == group))):
                totals[group] += np.count_nonzero(mask) if batch.weights is None else batch.weights[mask].sum()
    texts = [" AND ".join(_spell(rows.columns[j], bins[j], allowed) for j, allowed in rule) for rule in rules]
    cells = [(text or "TRUE") if size else None for text, size in zip(texts, sizes, strict=True)]
    return pl.DataFrame(
        [
            pl.Series("rule", cells, pl.String),
            pl.Series("rule_precision", ratio(hits, covered * (sizes > 0)).round(4), nan_to_null=True),
            pl.Series("rule_recall", ratio(hits, sizes).round(4), nan_to_null=True),
        ]
    )


def _draw_sample(rows: Partition) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of a sample in which small groups have all their rows."""
    _, groups, weights = rows.sample
    budget = np.clip(_SAMPLE_CELLS // len(rows.columns), _LEAST_SAMPLE, _MOST_SAMPLE)
    sizes = np.bincount(groups + 1)
    chances = np.clip(budget / np.count_nonzero(sizes) / sizes.clip(1), budget / len(groups), None).clip(max=1)
    (sample,) = np.nonzero(np.random.default_rng(0).random(len(groups)) < chances[groups + 1])
    return sample, (1 if weights is None else weights[sample]) / chances[groups[sample] + 1]


def _shortlist_columns(rows: Partition, sample: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the indices of all columns, or in a wide table of those that say most of some group in plain quantiles."""
    if len(rows.columns) <= _SHORTLISTED * rows.n_groups:
        return np.arange(len(rows.columns))
    pairs = zip(rows.columns, rows.sample.values, strict=True)
    bins = (_make_rough_bins(column, values[sample]) for column, values in pairs)
    return np.unique(_rank_columns(bins, rows.sample.groups[sample], weights, rows.n_groups)[:_SHORTLISTED])


def _rank_columns(bins: Iterable[_Bins], groups: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the columns' positions, shape (n_columns, n_groups), with those first that say most of each group."""
    return np.argsort([-_score_column(each, groups, weights, n_groups) for each in bins], axis=0, kind="stable")


def _make_rough_bins(column: Column, values: np.ndarray) -> _Bins:
    """Like `_make_bins`, but a quantity is cut at its quantiles as they are, and has no prices."""
    if isinstance(column, Category):
        return _bin_levels(column, values)
    ranked = np.sort(values)
    edges = ranked[np.arange(1, _N_QUANTILES) * ranked.searchsorted(np.nan) // _N_QUANTILES]
    return _Bins(_digitize(values, edges), len(edges) + 1, edges, np.empty(0))


def _bin_levels(column: Category, values: np.ndarray) -> _Bins:
    return _Bins(np.where(values < 0, len(column.levels), values), len(column.levels), None, np.empty(0))


def _digitize(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values, "right"))


def _make_bins(column: Column, values: np.ndarray, groups: np.ndarray) -> _Bins:
    if isinstance(column, Category):
        return _bin_levels(column, values)
    edges = np.sort(column.ranks)[1:] if isinstance(column, Ordered) else _choose_edges(column, values, groups)
    digits = [len(f"{abs(edge):.12e}"[:14].rstrip("0.").replace(".", "")) * (column.kind == "number") for edge in edges]
    return _Bins(_digitize(values, edges), len(edges) + 1, edges, _DIGIT_PRICE * np.array([0, *digits, 0]))


def _choose_edges(column: Quantity, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return round numbers near the quantiles, and near the ends of each group's range, where small groups begin."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    ranked, groups = values[order], groups[order]
    if len(ranked) < 2:
        return np.empty(0)
    (steps,) = np.nonzero(ranked[1:] > ranked[:-1])
    steps += 1  # the ranks at which a new value starts
    slack = np.zeros(len(steps), np.intp)
    if len(steps) > 2 * _N_QUANTILES:
        first = np.unique(groups, return_index=True)[1]
        after_last = len(ranked) - np.unique(groups[::-1], return_index=True)[1]
        quantiles = np.arange(1, _N_QUANTILES) * len(ranked) // _N_QUANTILES
        wanted = np.r_[quantiles, first[:_N_QUANTILES], after_last[:_N_QUANTILES]]
        steps = np.tile(np.unique(steps[steps.searchsorted(wanted).clip(max=len(steps) - 1)]), 2)
        slack = np.repeat([len(ranked) // 500, len(ranked) // (2 * _N_QUANTILES)], len(steps) // 2)  # exact and round
    below, above = ranked[(steps - 1 - slack).clip(0)], ranked[(steps + slack).clip(max=len(ranked) - 1)]
    if column.kind == "date":
        grains = [1, 1 / 24, 1 / 1440, 1 / 86_400]
    elif column.kind == "time":
        grains = [1, 1 / 4, 1 / 60, 1 / 3600]
    else:
        top = math.ceil(math.log10(np.abs(ranked[[0, -1]]).max() or 1))
        grains = [10.0**power for power in range(top, max(top - 15, -300), -1)]
    edges = np.full(len(steps), np.nan)
    for grain in grains:  # the coarsest that has a multiple between the two values
        multiples = np.floor(above / grain + 1e-9)
        multiples = multiples * grain if grain >= 1 else multiples / round(1 / grain, 0)
        edges = np.where(np.isnan(edges) & (multiples > below), multiples, edges)
        if not np.isnan(edges).any():
            break
    return np.unique(edges[~np.isnan(edges)]) + 0.0


def _score_column(bins: _Bins, groups: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
    """Return how much a column says of each group: the weight that its best bins hold beyond their share of all."""
    width = bins.size + 1
    table = np.bincount((groups + 1) * width + bins.codes, weights, (n_groups + 1) * width).reshape(-1, width)
    excess = table[1:] / table[1:].sum(axis=1, keepdims=True).clip(1e-300) - table.sum(axis=0) / table.sum()
    if bins.edges is None:
        return np.sort(excess[:, :-1])[:, -_MOST_LISTED:].clip(0).sum(axis=1)
    sums = excess[:, :-1].cumsum(axis=1)
    return sums.max(axis=1, initial=0) - sums.min(axis=1, initial=0)


def _search(
    bins: Mapping[int, _Bins], columns: dict[int, float], weights: np.ndarray, own: np.ndarray
) -> list[_Condition]:
    """Return the rule for the rows that have the weights `own`, from the candidate `columns` with their prices."""
    size = own.sum()
    if not size > 0:
        return []

    def select(conditions: Sequence[_Condition]) -> np.ndarray:
        is_met = np.ones(len(own), bool)
        for column, allowed in conditions:
            is_met &= np.append(allowed, False)[bins[column].codes]
        return np.flatnonzero(is_met)

    def score(conditions: Sequence[_Condition]) -> float:
        met = select(conditions)
        return float(2 * own[met].sum() / (size + weights[met].sum()))

    def choose(others: Sequence[_Condition], among: Sequence[int]) -> _Condition:
        met = select(others)
        found, own_met, all_met = [], own[met], weights[met]
        for j in among:
            codes = bins[j].codes[met]
            hits, covered = (np.bincount(codes, part, bins[j].size + 1)[:-1] for part in (own_met, all_met))
            if bins[j].edges is None:
                allowed, reached = _choose_levels(hits, covered, size)
            else:
                allowed, reached = _choose_range(hits, covered, size, bins[j].prices)
            found.append((reached - columns[j], _Condition(j, allowed)))
        return max(found, key=lambda pair: pair[0])[1]

    rule: list[_Condition] = []
    while len(rule) < _MOST_CONDITIONS and (free := [j for j in columns if j not in [c.column for c in rule]]):
        longer = [*rule, choose(rule, free)]
        for i in range(len(rule)):
            longer[i] = choose(longer[:i] + longer[i + 1 :], [longer[i].column])
        least_gain = _LEAST_GAIN if rule else 0.0
        if score(longer) < score(rule) + least_gain + 1e-9:
            break
        rule = longer
    for condition in rule[: len(rule) - 1]:  # later ones may have made it idle
        shorter = [other for other in rule if other is not condition]
        if score(shorter) > score(rule) - _LEAST_GAIN:
            rule = shorter
    return rule


def _choose_range(hits: np.ndarray, covered: np.ndarray, size: float, prices: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the run of bins with the best F1, less the `prices` of its limits and one for having two."""
    hits, covered = np.append(0, hits.cumsum()), np.append(0, covered.cumsum())
    # Entry (i, j) is for the bins from i to below j.
    scores = 2 * (hits - hits[:, None]) / (np.abs(covered - covered[:, None]) + size) - prices - prices[:, None]
    scores[1:, :-1] -= _LEAST_GAIN
    scores[0, -1] = -1
    start, stop = divmod(int(scores.argmax()), len(hits))
    indices = np.arange(len(hits) - 1)
    return (indices >= start) & (indices < stop), float(scores[start, stop])


def _choose_levels(hits: np.ndarray, covered: np.ndarray, size: float) -> tuple[np.ndarray, float]:
    """Return the few categories to list, or to rule out, for the best F1 less a price for each further one."""
    prices = _LEAST_GAIN / 2 * np.arange(min(_MOST_LISTED, len(hits) - 1))
    best = np.zeros(len(hits), bool), 0.0
    for is_excluding in (False, True):
        allowed, sign = np.full(len(hits), is_excluding), -1 if is_excluding else 1
        for price in prices + 1e-9 * is_excluding:
            scores = 2 * (hits @ allowed + sign * hits) / (np.abs(covered @ allowed + sign * covered) + size)
            level = np.where(allowed == is_excluding, scores, -1).argmax()
            allowed[level] = not is_excluding
            if scores[level] - price > best[1]:
                best = allowed.copy(), float(scores[level] - price)
    return best


def _get_limits(edges: np.ndarray, allowed: np.ndarray) -> tuple[float, float]:
    (indices,) = np.nonzero(allowed)
    limits = [-math.inf, *edges.tolist(), math.inf]
    return limits[indices[0]], limits[indices[-1] + 1]


def _mark_met(values: np.ndarray, bins: _Bins, allowed: np.ndarray) -> np.ndarray:
    if bins.edges is None:
        return np.append(allowed, False)[values]
    low, high = _get_limits(bins.edges, allowed)
    return (values >= low) & (values < high)


def _spell(column: Column, bins: _Bins, allowed: np.ndarray) -> str:
    """Write a condition in SQL."""
    name = quote_name(column.source)
    if isinstance(column, SetOption):
        return f"{name} {'LIKE' if allowed[1] else 'NOT LIKE'} {quote_text(f'%{column.option}%')}"
    if isinstance(column, YesNo) and column.is_tick_box:
        return f"{name} IS {'NOT NULL' if allowed[1] else 'NULL'}"
    if isinstance(column, Category | Ordered):
        is_excluding = isinstance(column, Category) and allowed.sum() > min(len(allowed) / 2, _MOST_LISTED)
        write = str if all(map(_PLAIN_NUMBER.fullmatch, column.levels)) else quote_text
        levels = [write(column.levels[i]) for i in np.flatnonzero(allowed != is_excluding)]
        if len(levels) == 1:
            return f"{name} {'<>' if is_excluding else '='} {levels[0]}"
        return f"{name} {'NOT IN' if is_excluding else 'IN'} ({', '.join(levels)})"
    assert bins.edges is not None
    low, high = _get_limits(bins.edges, allowed)
    tests = [f"{name} {sign} {_spell_limit(column, x)}" for sign, x in ((">=", low), ("<", high)) if math.isfinite(x)]
    if codes := [f"{code:.15g}" for code in column.fill_values if low <= code < high and column.kind == "number"]:
        tests.append(f"{name} NOT IN ({', '.join(codes)})")
    return " AND ".join(tests)


def _spell_limit(column: Quantity, value: float) -> str:
    if column.kind in ("date", "time", "duration"):
        text = str(column.series(np.array([value]))[0])
        return quote_text(text.removesuffix(" 00:00:00") if column.kind == "date" else text)
    return quote_text(f"{100 * value:.13g}%") if column.unit == "%" else f"{value:.15g}"
