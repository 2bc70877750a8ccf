"""What sets clusters apart from the whole, in plain words."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.encode.columns import Category, Quantity
from somatlas.atlas.encode.scaling import Scaling
from somatlas.io.tables.batches import batches

TOO_FEW = "too few rows to describe"
_MOST_TRAITS = 4
# Effect sizes: standard deviations for quantities, and Cohen's h, which is on a like scale, for shares.
_NOTABLE, _STRONG = 0.4, 1.5
_ADJECTIVES = {"number": ("low", "high"), "date": ("early", "late"), "time": ("early", "late")}
_COMPARATIVES = {"number": ("lower", "higher"), "date": ("earlier", "later"), "time": ("earlier", "later")}


class Trait(NamedTuple):
    """One way in which a cluster differs from the whole."""

    words: str
    figures: str


class Wording(NamedTuple):
    """For each cluster: its traits, those in one line, the one that best tells it from the others, and figures."""

    traits: list[list[str]]
    descriptions: list[str]
    captions: list[str]
    evidence: list[str]


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide, with NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def find_traits(members: csr_array, tallies: Sequence[UnitHistogram], counts: Sequence[int]) -> list[list[Trait]]:
    """Return the strongest traits of each row of `members`, which is a set of units.

    The rows are the clusters of one clustering after another, with these `counts`. Two of one clustering that would
    read alike also get the trait in which they differ most.
    """
    contrasts = _Contrasts(members, tallies)
    strongest = np.argsort(-contrasts.strengths.round(6), axis=1, kind="stable")[:, :_MOST_TRAITS].tolist()
    traits = [
        [contrasts.trait(k, i) for i in own if contrasts.strengths[k, i] >= _NOTABLE] for k, own in enumerate(strongest)
    ]
    alike = defaultdict(list)
    for k, clustering in enumerate(np.repeat(np.arange(len(counts)), counts)):
        alike[clustering, frozenset(trait.words for trait in traits[k])].append(k)
    for group in alike.values():
        for k in group if len(group) > 1 else []:
            trait = contrasts.difference(k, [other for other in group if other != k])
            if trait is not None and trait not in traits[k]:
                traits[k].append(trait)
    return traits


def put_in_words(traits: Sequence[Sequence[Trait]], sizes: np.ndarray, least: int = 1) -> Wording:
    """Word the traits of clusters that share a map. Nothing is said of one with fewer than `least` rows."""
    traits = [own if size >= least else [] for own, size in zip(traits, sizes, strict=True)]
    uses = Counter(trait.words for own in traits for trait in own)
    wording = Wording([], [], [], [])
    for own, size in zip(traits, sizes, strict=True):
        words = [trait.words for trait in own] or [_without_traits(size, sizes.sum(), least)]
        wording.traits.append(words)
        wording.descriptions.append(", ".join(words))
        wording.captions.append(min(words, key=uses.__getitem__))
        wording.evidence.append("; ".join(trait.figures for trait in own))
    return wording


def _without_traits(size: float, total: float, least: int) -> str:
    if size < least:
        return TOO_FEW if size else "no rows"
    return "all rows" if size == total else "near the average"


class _Contrasts:
    """What each column says about each cluster, in arrays of the shape (clusters, columns).

    It is put in words only where it is among the strongest.
    """

    def __init__(self, members: csr_array, tallies: Sequence[UnitHistogram]) -> None:
        self._columns, shape = [tally.column for tally in tallies], (members.shape[0], len(tallies))
        self._own, self._usual, self._effects, self._gaps = np.empty((4, *shape))
        self._levels, self._all_gaps = np.zeros(shape, np.intp), np.empty(len(tallies))
        self._is_category = np.array([isinstance(column, Category) for column in self._columns])
        for i in np.flatnonzero(self._is_category).tolist():
            self._add_categories(i, members, tallies[i])
        quantities = np.flatnonzero(~self._is_category)
        for batch in batches(len(quantities), max(members.shape)):
            self._add_quantities(quantities[batch], members, [tallies[i] for i in quantities[batch]])
        # The few values that are left do not speak for a cluster in which most are missing.
        self.strengths = np.where(self._gaps > 0.5, _share_effect(self._gaps, self._all_gaps), np.abs(self._effects))

    def _add_categories(self, i: int, members: csr_array, tally: UnitHistogram) -> None:
        counts = (members @ tally.counts).toarray()
        whole = np.bincount(tally.counts.indices, tally.counts.data, tally.size + 1)
        shares = ratio(counts[:, :-1], counts[:, :-1].sum(axis=1, keepdims=True))
        overall = ratio(whole[:-1], whole[:-1].sum())
        effects = np.where(shares >= 0.25, _share_effect(shares, overall), 0)
        self._levels[:, i] = levels = effects.argmax(axis=1)
        top = np.arange(len(counts)), levels
        self._own[:, i], self._usual[:, i], self._effects[:, i] = shares[top], overall[levels], effects[top]
        self._gaps[:, i], self._all_gaps[i] = ratio(counts[:, -1], counts.sum(axis=1)), ratio(whole[-1], whole.sum())

    def _add_quantities(self, places: np.ndarray, members: csr_array, tallies: Sequence[UnitHistogram]) -> None:
        totals = np.hstack([tally.totals for tally in tallies])
        totals = np.vstack([members @ totals, totals.sum(axis=0)])  # the last row is that of the whole
        sums, known, gaps = (totals[:, j::3] for j in range(3))
        means, gaps = ratio(sums, known), ratio(gaps, known + gaps)
        start, step, deviation = np.array([(tally.start, tally.step, tally.deviation) for tally in tallies]).T
        scaling = Scaling.of_block([own.column.scaling for own in tallies if isinstance(own.column, Quantity)])
        values = scaling.backward((start + step * means).T).T
        self._own[:, places], self._usual[:, places] = values[:-1], values[-1]
        self._effects[:, places] = np.nan_to_num(ratio(means[:-1] - means[-1], deviation))
        self._gaps[:, places], self._all_gaps[places] = gaps[:-1], gaps[-1]

    def difference(self, k: int, others: list[int]) -> Trait | None:
        """Say in which column cluster `k` lies farthest from `others`, if that is far."""
        missing, leads = self._gaps[k] > 0.5, self._effects[k] - self._effects[others].mean(axis=0)
        alone = missing | (self._levels[others] != self._levels[k]).all(axis=0)
        as_it_is = self._is_category | missing
        sizes = np.where(as_it_is, self.strengths[k] * alone, np.abs(leads) * (self.strengths[k] != 0))
        if not sizes[i := int(sizes.round(6).argmax())] >= _NOTABLE:
            return None
        trait, column = self.trait(k, i), self._columns[i]
        if as_it_is[i]:
            return trait
        words = f"{_COMPARATIVES[column.kind][int(leads[i] > 0)]} {column.name} than in similar clusters"
        return Trait(words, trait.figures)

    def trait(self, k: int, i: int) -> Trait:
        column, own, usual = self._columns[i], self._own.item(k, i), self._usual.item(k, i)
        if self._gaps[k, i] > 0.5:
            figures = f"{column.name} is missing in {self._gaps[k, i]:.0%} against {self._all_gaps[i]:.0%}"
            return Trait(f"{column.name} mostly missing", figures)
        if isinstance(column, Category):
            level = column.levels[self._levels[k, i]]
            extent = "always" if own == 1 else "mostly" if own > 0.5 else "often"
            return Trait(
                f"{column.name} {extent} {level}", f"{column.name} is {level} in {own:.0%} against {usual:.0%}"
            )
        effect = self._effects.item(k, i)
        words = f"{'very ' * (abs(effect) >= _STRONG)}{_ADJECTIVES[column.kind][effect > 0]} {column.name}"
        return Trait(words, f"{column.name} {column.spell(own, usual)} against {column.spell(usual, own)}")


def _share_effect(share: np.ndarray, overall: np.ndarray) -> np.ndarray:
    return 2 * (np.arcsin(np.sqrt(np.minimum(share, 1))) - np.arcsin(np.sqrt(np.minimum(overall, 1))))
