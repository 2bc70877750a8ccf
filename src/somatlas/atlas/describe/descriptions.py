"""What sets clusters apart from the whole table, in plain words.

Columns are ranked by an effect size that outliers do not move. The figures beside the words are true means, and
shares of all rows, those with a missing value included.
"""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.histograms import KNOWN, MISSING, POSITION_SUM, VALUE_SUM, UnitHistogram
from somatlas.atlas.describe.partition import ratio
from somatlas.atlas.encode.columns import Category, Column, Quantity, YesNo
from somatlas.io.tables.batches import batches

TOO_FEW = "too few rows to describe"
_MAX_TRAITS, _MAX_TITLE_LENGTH = 4, 50
# Effect sizes: standard deviations for numbers, and Cohen's h, which is on a like scale, for shares.
_NOTABLE, _STRONG = 0.4, 1.5
# For each kind of column, the words for less and more. Any other kind is low or high.
_ADJECTIVES = {"date": ("early", "late"), "time": ("early", "late"), "duration": ("short", "long")}
_COMPARATIVES = {"date": ("earlier", "later"), "time": ("earlier", "later"), "duration": ("shorter", "longer")}


class Trait(NamedTuple):
    """One way in which a cluster differs from the whole."""

    words: str
    figures: str


class Descriptions(NamedTuple):
    """For each cluster: its traits, those in one line, the one that best tells it from the others, and figures."""

    traits: list[list[str]]
    descriptions: list[str]
    captions: list[str]
    evidence: list[str]


def find_traits(members: csr_array, histograms: Sequence[UnitHistogram], counts: Sequence[int]) -> list[list[Trait]]:
    """Return the strongest traits of each row of `members`, an (n_clusters, n_units) indicator matrix.

    The rows are the clusters of one clustering after another, with these `counts`. Two of one clustering that would
    read alike also get the trait in which they differ most.
    """
    contrasts = _Contrasts(members, histograms)
    strongest = np.argsort(-contrasts.strengths.round(6), axis=1, kind="stable")[:, :_MAX_TRAITS].tolist()
    traits = [
        [contrasts.describe(k, i) for i in columns if contrasts.strengths[k, i] >= _NOTABLE]
        for k, columns in enumerate(strongest)
    ]
    alike = defaultdict(list)
    for k, clustering in enumerate(np.repeat(np.arange(len(counts)), counts)):
        alike[clustering, frozenset(trait.words for trait in traits[k])].append(k)
    for group in alike.values():
        for k in group if len(group) > 1 else []:
            trait = contrasts.describe_difference(k, [other for other in group if other != k])
            if trait is not None and trait not in traits[k]:
                traits[k].append(trait)
    return traits


def put_in_words(traits: Sequence[Sequence[Trait]], sizes: np.ndarray, min_rows: int = 1) -> Descriptions:
    """Word the traits of the clusters of one partition. Nothing is said of one with fewer than `min_rows`."""
    traits = [cluster if size >= min_rows else [] for cluster, size in zip(traits, sizes, strict=True)]
    uses = Counter(trait.words for cluster in traits for trait in cluster)
    result = Descriptions([], [], [], [])
    for cluster, size in zip(traits, sizes, strict=True):
        words = [trait.words for trait in cluster] or [_describe_without_traits(size, sizes.sum(), min_rows)]
        result.traits.append(words)
        result.descriptions.append(", ".join(words))
        result.captions.append(min(words, key=uses.__getitem__))
        result.evidence.append("; ".join(trait.figures for trait in cluster))
    return result


def name_answers(column: YesNo) -> tuple[str, str]:
    """Return the words for no and yes. A tick box has no word for no."""
    no, yes = column.levels
    return ("no", "yes") if column.is_tick_box else (no, yes)


def _describe_without_traits(size: float, total: float, min_rows: int) -> str:
    if size < min_rows:
        return TOO_FEW if size else "no rows"
    return "all rows" if size == total else "near the average"


class _Contrasts:
    """How each cluster differs from the whole in each column, in arrays of the shape (n_clusters, n_columns).

    A figure is a numeric column's mean, or the share of the category that stands out most.
    """

    def __init__(self, members: csr_array, histograms: Sequence[UnitHistogram]) -> None:
        self._columns = [histogram.column for histogram in histograms]
        shape = members.shape[0], len(histograms)
        self._figures, self._overall_figures, self._effects, self._missing = np.empty((4, *shape))
        self._levels = np.zeros(shape, np.intp)
        self._overall_missing = np.empty(len(histograms))
        self._is_category = np.array([isinstance(column, Category) for column in self._columns], bool)
        for i in np.flatnonzero(self._is_category).tolist():
            self._add_categorical(i, members, histograms[i])
        numeric = np.flatnonzero(~self._is_category)
        for batch in batches(len(numeric), max(members.shape)):
            self._add_numeric(numeric[batch], members, [histograms[i] for i in numeric[batch]])
        # The few values that are left do not speak for a cluster in which most are missing.
        missing_effects = _cohens_h(self._missing, self._overall_missing)
        self.strengths = np.where(self._missing > 0.5, missing_effects, np.abs(self._effects))

    def _add_categorical(self, i: int, members: csr_array, histogram: UnitHistogram) -> None:
        whole = np.bincount(histogram.counts.indices, histogram.counts.data, histogram.size + 1)
        counts = np.vstack([(members @ histogram.counts).toarray(), whole])
        shares = ratio(counts, counts.sum(axis=1, keepdims=True))
        among_known = ratio(counts[:, :-1], counts[:, :-1].sum(axis=1, keepdims=True))
        effects = np.where(among_known[:-1] >= 0.25, _cohens_h(among_known[:-1], among_known[-1]), 0)
        levels = effects.argmax(axis=1)
        top = np.arange(len(levels)), levels
        self._levels[:, i], self._effects[:, i] = levels, effects[top]
        self._figures[:, i], self._overall_figures[:, i] = shares[top], shares[-1, levels]
        self._missing[:, i], self._overall_missing[i] = shares[:-1, -1], shares[-1, -1]

    @np.errstate(over="ignore", invalid="ignore")
    def _add_numeric(self, indices: np.ndarray, members: csr_array, histograms: Sequence[UnitHistogram]) -> None:
        by_unit = np.hstack([histogram.totals for histogram in histograms])
        totals = np.vstack([members @ by_unit, by_unit.sum(axis=0)])  # the last row is that of the whole
        totals = totals.reshape(len(totals), len(indices), -1)
        known = totals[..., KNOWN]
        positions = ratio(totals[..., POSITION_SUM], known)
        missing = ratio(totals[..., MISSING], known + totals[..., MISSING])
        deviations = np.array([histogram.deviation for histogram in histograms])
        self._effects[:, indices] = np.nan_to_num(ratio(positions[:-1] - positions[-1], deviations))
        self._figures[:, indices] = ratio(totals[:-1, :, VALUE_SUM], known[:-1])
        self._overall_figures[:, indices] = [histogram.mean for histogram in histograms]
        self._missing[:, indices], self._overall_missing[indices] = missing[:-1], missing[-1]

    def describe_difference(self, k: int, others: list[int]) -> Trait | None:
        """Say in which column cluster `k` lies farthest from `others`, if that is far."""
        mostly_missing = self._missing[k] > 0.5
        leads = self._effects[k] - self._effects[others].mean(axis=0)
        is_unique = mostly_missing | (self._levels[others] != self._levels[k]).all(axis=0)
        has_no_scale = self._is_category | mostly_missing
        sizes = np.where(has_no_scale, self.strengths[k] * is_unique, np.abs(leads) * (self.strengths[k] != 0))
        i = int(sizes.round(6).argmax())
        if not sizes[i] >= _NOTABLE:
            return None
        trait, column = self.describe(k, i), self._columns[i]
        if has_no_scale[i]:
            return trait
        is_more = int(leads[i] > 0)
        if isinstance(column, YesNo):
            words = f"{_name(column)} more often {name_answers(column)[is_more]}"
        else:
            words = f"{_COMPARATIVES.get(column.kind, ('lower', 'higher'))[is_more]} {_name(column)}"
        return Trait(f"{words} than in similar clusters", trait.figures)

    def describe(self, k: int, i: int) -> Trait:
        """Say how cluster `k` differs from the whole in column `i`."""
        column, effect = self._columns[i], self._effects.item(k, i)
        figure, overall = self._figures.item(k, i), self._overall_figures.item(k, i)
        missing, overall_missing = self._missing.item(k, i), self._overall_missing.item(i)
        if missing > 0.5:
            figures = f"{column.name} is missing in {missing:.0%} against {overall_missing:.0%}"
            return Trait(f"{_name(column)} mostly missing", figures)
        if isinstance(column, Category):
            return _describe_share(column, column.levels[self._levels[k, i]], figure, overall)
        if isinstance(column, YesNo) and not np.isnan(figure + overall):
            share, overall_share = (figure, overall) if effect > 0 else (1 - figure, 1 - overall)
            answer = name_answers(column)[effect > 0]
            return _describe_share(column, answer, share * (1 - missing), overall_share * (1 - overall_missing))
        return _describe_mean(column, effect, figure, overall)


def _describe_share(column: Column, level: str, share: float, overall: float) -> Trait:
    extent = "always" if share > 1 - 1e-9 else "mostly" if share > 0.5 else "often" if share >= 0.125 else "at times"
    return Trait(f"{_name(column)} {extent} {level}", f"{column.name} is {level} in {share:.0%} against {overall:.0%}")


def _describe_mean(column: Quantity, effect: float, mean: float, overall: float) -> Trait:
    adjective = _ADJECTIVES.get(column.kind, ("low", "high"))[effect > 0]
    words = f"{'very ' if abs(effect) >= _STRONG else ''}{adjective} {_name(column)}"
    if not np.isfinite(mean):
        return Trait(words, f"the mean of {column.name} is not shown")
    if not np.isfinite(overall):
        return Trait(words, f"{column.name} {column.spell(mean)}")
    figures = f"{column.name} {column.spell(mean, overall)} against {column.spell(overall, mean)}"
    if abs(effect) >= _NOTABLE and (mean > overall) != (effect > 0):
        figures += f" (outliers pull these means, and most of the cluster's values are {adjective})"
    return Trait(words, figures)


def _name(column: Column) -> str:
    """The name of a survey's column, such as Q7, says little without the start of its question."""
    title = textwrap.shorten(column.title, _MAX_TITLE_LENGTH, placeholder="…")
    return f"{column.name} ({title})" if title.strip("…") else column.name


def _cohens_h(share: np.ndarray, overall: np.ndarray) -> np.ndarray:
    return 2 * (np.arcsin(np.sqrt(np.minimum(share, 1))) - np.arcsin(np.sqrt(np.minimum(overall, 1))))
