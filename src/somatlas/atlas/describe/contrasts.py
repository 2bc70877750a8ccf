"""How each cluster differs from the whole table in each column, as effect sizes that outliers do not move."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.histograms import KNOWN, MISSING, POSITION_SUM, VALUE_SUM, UnitHistogram
from somatlas.atlas.describe.partition import ratio
from somatlas.atlas.encode.columns import Category, YesNo
from somatlas.io.tables.batches import batches

_MAX_LEVELS = 3  # in one fact
_MAX_BOOST = 4.0
_MIN_GAIN = 0.1  # of a range's share in a cluster over its share in the other rows
_TWO_SIDED_GAIN = 1.35  # a range with two ends must tell this many times as much as one with one
_NARROW = 0.7  # or a little more, if it takes in less than this share of that one's rows
# The correlations from which one fact repeats another: of numbers, of those within halves, and of any other pair.
_REPEAT, _REPEAT_WITHIN, _SAME_ROWS = 0.8, 0.25, 0.97


class Share(NamedTuple):
    """The share of a cluster's rows in which something holds, and that of all rows. Both count missing values."""

    own: float
    whole: float


class Contrasts:
    """The differences of the clusters in `members`, an (n_clusters, n_units) indicator matrix.

    Attributes
    ----------
    effects : ndarray of shape (n_clusters, n_columns)
        In standard deviations for a number. For categories it is Cohen's h, which is on a like scale.
    strengths : ndarray of the same shape
        How much there is to say. A large cluster cannot lie far from the whole, so it is compared with the rest.
    is_about_missing : ndarray of the same shape
        Whether what stands out is the missing values.
    means, missing : ndarrays of shape (n_clusters + 1, n_columns)
        True means, and shares of missing values. The last row is the whole table's.
    """

    def __init__(self, members: csr_array, histograms: Sequence[UnitHistogram]) -> None:
        self.histograms = histograms
        n_clusters, n_columns = members.shape[0], len(histograms)
        self.effects, self._sizes = np.zeros((n_clusters, n_columns)), np.zeros((n_clusters, n_columns))
        self.means, self.missing = np.full((2, n_clusters + 1, n_columns), np.nan)
        self._levels: dict[int, np.ndarray] = {}  # (n_clusters, _MAX_LEVELS), padded with -1
        self._ranges: dict[int, np.ndarray] = {}  # (n_clusters, 2): the first band and the one after the last
        self._shares: dict[int, np.ndarray] = {}  # (n_clusters, 2), of those levels or that range
        self._signals: dict[tuple[int, ...], np.ndarray] = {}
        numeric = np.flatnonzero([not isinstance(histogram.column, Category) for histogram in histograms])
        for batch in batches(len(numeric), max(members.shape)):
            self._add_numeric(numeric[batch], members)
        concentrations = np.zeros(self.effects.shape)
        for i, histogram in enumerate(histograms):
            if isinstance(histogram.column, Category):
                self._add_categorical(i, members)
            elif histogram.bands is not None:
                concentrations[:, i] = self._add_ranges(i, members, histogram.bands)

        strengths = np.maximum(np.abs(self.effects), concentrations)
        missing_effects = np.nan_to_num(compute_cohens_h(self.missing[:-1], self.missing[-1]))
        # The few values that are left do not speak for a cluster in which most are missing.
        self.is_about_missing = (self.missing[:-1] > 0.5) | (
            (self.missing[:-1] >= 0.25) & (missing_effects > strengths)
        )
        boosts = 1 / np.maximum(1 - self._sizes, 1 / _MAX_BOOST)
        self.strengths = np.where(self.is_about_missing, missing_effects, strengths) * boosts

    def get_levels(self, k: int, i: int) -> list[int]:
        """Return the categories that stand out in cluster `k`, or none if column `i` is numeric."""
        return [level for level in self._levels[i][k].tolist() if level >= 0] if i in self._levels else []

    def get_range(self, k: int, i: int) -> tuple[int, int] | None:
        """Return the bands that tell cluster `k` from the rest, if any do."""
        start, stop = self._ranges[i][k].tolist() if i in self._ranges else (0, 0)
        return (start, stop) if start < stop else None

    def get_share(self, k: int, i: int) -> Share:
        """Return the shares of what stands out: missing values, the likelier answer, the levels or the range."""
        if self.is_about_missing[k, i]:
            return Share(*self.missing[[k, -1], i].tolist())
        if isinstance(self.histograms[i].column, YesNo):
            means = self.means[[k, -1], i]
            return Share(*((means if self.effects[k, i] > 0 else 1 - means) * (1 - self.missing[[k, -1], i])).tolist())
        return Share(*self._shares[i][k].tolist())

    def repeats(self, k: int, i: int, other: int) -> bool:
        """Whether what stands out about cluster `k` in two columns is one fact, by their correlation over the rows.

        Two numbers also correlate where two groups differ in both, which is two facts. So they must go on doing so
        among the high rows and among the low ones.
        """
        first, second = self._find_signal(k, i), self._find_signal(k, other)
        if abs(correlation := first @ second) < _REPEAT:
            return False
        if any(
            self.is_about_missing[k, j] or isinstance(self.histograms[j].column, Category | YesNo) for j in (i, other)
        ):
            return abs(correlation) >= _SAME_ROWS
        pair = np.array([first, np.sign(correlation) * second])
        is_high = pair.sum(axis=0) > 0
        for half in (is_high, ~is_high):
            pair[:, half] -= pair[:, half].mean(axis=1, keepdims=True)
        products = pair @ pair.T
        return bool(products[0, 1] >= _REPEAT_WITHIN * np.sqrt(products[0, 0] * products[1, 1]) - 1e-9)

    def _find_signal(self, k: int, i: int) -> np.ndarray:
        """Return the probed rows' values, or whether they have the levels that stand out, centred and of length 1."""
        histogram, levels = self.histograms[i], [-1] if self.is_about_missing[k, i] else self.get_levels(k, i)
        if (key := (i, *levels)) not in self._signals:
            values = histogram.probe
            if isinstance(histogram.column, Category):
                values = np.isin(values, levels).astype(float)
            else:
                values = np.isnan(values).astype(float) if levels else histogram.column.scaling.forward(values)
            known = np.isfinite(values)
            signal = np.where(known, values - (values[known].mean() if known.any() else 0), 0)
            signal /= np.abs(signal).max(initial=0) or 1
            self._signals[key] = signal / (np.linalg.norm(signal) or 1)
        return self._signals[key]

    @np.errstate(over="ignore", invalid="ignore")
    def _add_numeric(self, indices: np.ndarray, members: csr_array) -> None:
        histograms = [self.histograms[i] for i in indices]
        by_unit = np.hstack([histogram.totals for histogram in histograms])
        totals = np.vstack([members @ by_unit, by_unit.sum(axis=0)])
        totals = totals.reshape(len(totals), len(indices), -1)
        known, weights = totals[..., KNOWN], totals[..., KNOWN] + totals[..., MISSING]
        positions = ratio(totals[..., POSITION_SUM], known)
        deviations = np.array([histogram.deviation for histogram in histograms])
        self.effects[:, indices] = np.nan_to_num(ratio(positions[:-1] - positions[-1], deviations))
        self.means[:-1, indices] = ratio(totals[:-1, :, VALUE_SUM], known[:-1])
        self.means[-1, indices] = [histogram.mean for histogram in histograms]
        self.missing[:, indices] = ratio(totals[..., MISSING], weights)
        self._sizes[:, indices] = np.nan_to_num(ratio(weights[:-1], weights[-1]))

    def _sum_shares(self, i: int, members: csr_array, counts: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return each bin's share of all rows and of those with a value, both (n_clusters + 1, n_bins)."""
        weights = np.vstack([(members @ counts).toarray(), counts.sum(axis=0)])
        totals = weights.sum(axis=1, keepdims=True)
        self.missing[:, i] = ratio(weights[:, -1], totals[:, 0])
        self._sizes[:, i] = np.nan_to_num(ratio(totals[:-1, 0], totals[-1]))
        known = weights[:, :-1]
        return ratio(known, totals), ratio(known, known.sum(axis=1, keepdims=True))

    def _add_categorical(self, i: int, members: csr_array) -> None:
        """Take the level that is most over-represented, and the next two if they are nearly as much so."""
        shares, among_known = self._sum_shares(i, members, self.histograms[i].counts)
        excess = np.nan_to_num(among_known[:-1] - among_known[-1])
        levels = np.argsort(-excess.round(9), axis=1, kind="stable")[:, :_MAX_LEVELS]
        excess = np.take_along_axis(excess, levels, 1)
        is_taken = (excess >= 0.4 * excess[:, :1]) & (excess > 0)
        is_taken[is_taken.sum(axis=1) >= shares.shape[1] - 1] = False  # all but one would only say what it lacks
        is_taken[:, 0] = True

        def add_up(shares: np.ndarray) -> np.ndarray:
            parts = np.take_along_axis(shares[:-1], levels, 1), shares[-1][levels]
            return np.stack([part.sum(axis=1, where=is_taken) for part in parts], axis=1)

        self._levels[i], self._shares[i] = np.where(is_taken, levels, -1), add_up(shares)
        self.effects[:, i] = np.nan_to_num(compute_cohens_h(*add_up(among_known).T))

    def _add_ranges(self, i: int, members: csr_array, bands: csr_array) -> np.ndarray:
        """Find the bands whose share in each cluster most exceeds their share in the whole (Youden's index).

        Returns the strength of each range that has two ends, which a mean may not show, and 0 for the others.
        """
        shares, among_known = self._sum_shares(i, members, bands)
        clusters, n_bands = np.arange(len(shares) - 1), shares.shape[1]
        leads = np.pad(np.nan_to_num(among_known[:-1] - among_known[-1]).cumsum(axis=1), ((0, 0), (1, 0))).round(9)
        stops = (leads - np.minimum.accumulate(leads, axis=1)).argmax(axis=1)
        starts = np.where(np.arange(n_bands + 1) <= stops[:, None], leads, np.inf).argmin(axis=1)
        inner_gains = leads[clusters, stops] - leads[clusters, starts]
        is_high = self.effects[:, i] > 0
        open_starts, open_stops = np.where(is_high, leads.argmin(axis=1), 0), leads.argmax(axis=1)
        open_stops = np.where(is_high, n_bands, open_stops)
        open_gains = leads[clusters, open_stops] - leads[clusters, open_starts]
        below = np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0)))
        is_narrow = below[-1, stops] - below[-1, starts] < _NARROW * (below[-1, open_stops] - below[-1, open_starts])
        is_inner = (inner_gains > np.where(is_narrow, 1.05, _TWO_SIDED_GAIN) * open_gains) & (
            inner_gains >= 2 * _MIN_GAIN
        )
        is_inner &= (starts > 0) & (stops < n_bands)
        starts, stops = np.where(is_inner, starts, open_starts), np.where(is_inner, stops, open_stops)
        is_telling = is_inner | (open_gains > _MIN_GAIN * (1 - self._sizes[:, i]))
        self._ranges[i] = np.c_[starts, stops] * is_telling[:, None]
        own, whole = below[clusters, stops] - below[clusters, starts], below[-1, stops] - below[-1, starts]
        self._shares[i] = np.c_[own, whole]
        return np.where(is_inner, 1.5 * inner_gains, 0)


def compute_cohens_h(share: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Return the effect size of a difference between shares."""
    return 2 * (np.arcsin(np.sqrt(np.clip(share, 0, 1))) - np.arcsin(np.sqrt(np.clip(overall, 0, 1))))
