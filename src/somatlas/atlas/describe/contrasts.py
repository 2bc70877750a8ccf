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
_NARROW = 0.65  # or just as much, if it takes in less than this share of that one's rows
_NEARLY_ALL = 0.95
_MIN_SEPARATION = 0.4  # between the shares of two clusters in a range that is to tell them apart
_FLOOR_BONUS = 0.02  # so that "exactly 0" wins against a cut that tells hardly more
_MIN_MISSING_EXCESS = 0.15  # of a cluster's share of missing values over the whole's
# The correlations from which one fact repeats another: of numbers, of those within halves, and of any other pair.
_REPEAT, _REPEAT_WITHIN, _SAME_ROWS = 0.7, 0.25, 0.97
_TWIN = 0.995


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
    sizes : ndarray of the same shape
        Each cluster's share of all rows.
    is_about_missing : ndarray of the same shape
        Whether what stands out is the missing values.
    means, missing : ndarrays of shape (n_clusters + 1, n_columns)
        True means, and shares of missing values. The last row is the whole table's.
    has_answers, priorities : ndarrays of shape (n_columns,)
        Whether a column has categories or yes and no, and a factor that favours those that weigh more in the map.
    """

    def __init__(self, members: csr_array, histograms: Sequence[UnitHistogram]) -> None:
        self.histograms = histograms
        self.has_answers = np.array([isinstance(each.column, Category | YesNo) for each in histograms], bool)
        self.priorities = np.array([each.column.weight for each in histograms]) ** 0.2
        n_clusters, n_columns = members.shape[0], len(histograms)
        self.effects, self.sizes = np.zeros((n_clusters, n_columns)), np.zeros((n_clusters, n_columns))
        self.means, self.missing = np.full((2, n_clusters + 1, n_columns), np.nan)
        self._levels: dict[int, np.ndarray] = {}  # (n_clusters, _MAX_LEVELS), padded with -1
        self._ranges: dict[int, np.ndarray] = {}  # (n_clusters, 2): the first band and the one after the last
        self._bin_shares: dict[int, np.ndarray] = {}  # (n_clusters + 1, n_bins), of each level or band
        self._correlations: dict[tuple[object, ...], float] = {}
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
        missing_effects[self.missing[:-1] - self.missing[-1] < _MIN_MISSING_EXCESS * (1 - self.sizes)] = 0
        # The few values that are left do not speak for a cluster in which most are missing.
        self.is_about_missing = (self.missing[:-1] > 0.5) | (
            (self.missing[:-1] >= 0.25) & (missing_effects > strengths)
        )
        boosts = 1 / np.maximum(1 - self.sizes, 1 / _MAX_BOOST)
        self.strengths = np.where(self.is_about_missing, missing_effects, strengths) * boosts

    def get_levels(self, k: int, i: int) -> list[int]:
        """Return the categories that stand out in cluster `k`, or none if column `i` is numeric."""
        return [level for level in self._levels[i][k].tolist() if level >= 0] if i in self._levels else []

    def get_range(self, k: int, i: int) -> tuple[int, int] | None:
        """Return the bands that tell cluster `k` from the rest, if any do."""
        start, stop = self._ranges[i][k].tolist() if i in self._ranges else (0, 0)
        return (start, stop) if start < stop else None

    def get_share(self, k: int, i: int) -> Share:
        """Return the shares of what stands out about cluster `k` in column `i`."""
        return Share(*self.measure_fact(k, i, np.array([k, -1])).tolist())

    def measure_fact(self, k: int, i: int, clusters: np.ndarray) -> np.ndarray:
        """Return the share of each of the `clusters` in which what stands out about cluster `k` in column `i` holds.

        That is missing values, the likelier answer, the levels or the range. Failing those, it is how much of the
        difference in the mean each has.
        """
        if self.is_about_missing[k, i]:
            return self.missing[clusters, i]
        if isinstance(self.histograms[i].column, YesNo):
            means = self.means[clusters, i]
            return (means if self.effects[k, i] > 0 else 1 - means) * (1 - self.missing[clusters, i])
        if bins := self.get_levels(k, i) or range(*self.get_range(k, i) or (0, 0)):
            return self._bin_shares[i][clusters[:, None], bins].sum(axis=1)
        return self.effects[clusters, i] / (self.effects[k, i] or 1)

    def cut_against(self, k: int, i: int, other: int) -> bool:
        """End cluster `k`'s range where it is best told from an `other`. Return whether that tells them well."""
        if i not in self._ranges:
            return False
        shares = np.nan_to_num(self._bin_shares[i][[k, other]])
        leads = (shares[0] - shares[1]).cumsum()[:-1].round(9)
        if np.abs(leads).max(initial=0) < _MIN_SEPARATION:
            return False
        (start, stop), cut = self.get_range(k, i) or (0, shares.shape[1]), int(np.abs(leads).argmax()) + 1
        start, stop = (start, min(stop, cut)) if leads[cut - 1] > 0 else (max(start, cut), stop)
        if is_telling := bool(shares[0, start:stop].sum() - shares[1, start:stop].sum() >= _MIN_SEPARATION):
            self._ranges[i][k] = start, stop
        return is_telling

    def is_twin(self, k: int, i: int, other: int) -> bool:
        """Whether two columns are nearly one, as minutes and the charge for them are."""
        return self._correlate(k, i, other) >= _TWIN

    def repeats(self, k: int, i: int, other: int) -> bool:
        """Whether what stands out about cluster `k` in two columns is one fact."""
        return self._correlate(k, i, other) > 0

    def _correlate(self, k: int, i: int, other: int) -> float:
        """Return the size of two facts' correlation over the rows if they are one fact, and otherwise 0.

        Two numbers also correlate where two groups differ in both, which is two facts. So they must go on doing so
        among the high rows and among the low ones.
        """
        levels = [(-1,) if self.is_about_missing[k, j] else tuple(self.get_levels(k, j)) for j in (i, other)]
        if (key := (i, other, *levels)) in self._correlations:
            return self._correlations[key]
        as_answer = bool(any(levels) or self.has_answers[i] or self.has_answers[other])
        first, second = self._find_signal(i, levels[0], as_answer), self._find_signal(other, levels[1], as_answer)
        correlation = float(first @ second)
        is_repeat = abs(correlation) >= (_SAME_ROWS if as_answer else _REPEAT)
        if is_repeat and not as_answer:
            pair = np.array([first, np.sign(correlation) * second])
            is_high = pair.sum(axis=0) > 0
            for half in (is_high, ~is_high):
                pair[:, half] -= pair[:, half].mean(axis=1, keepdims=True)
            products = pair @ pair.T
            is_repeat = products[0, 1] >= _REPEAT_WITHIN * np.sqrt(products[0, 0] * products[1, 1]) - 1e-9
        return self._correlations.setdefault(key, abs(correlation) if is_repeat else 0.0)

    def _find_signal(self, i: int, levels: tuple[int, ...], as_answer: bool) -> np.ndarray:
        """Return the probed rows' values, or whether they have the `levels` (-1 is missing), centred and of length 1.

        With `as_answer`, a number that is often at its floor counts only as at it or above it. So a count of voice
        messages can repeat a yes/no column on whether there is a mailbox.
        """
        histogram = self.histograms[i]
        floor = histogram.thresholds.floor if as_answer and histogram.thresholds else np.nan
        if (key := (i, bool(np.isnan(floor)), *levels)) not in self._signals:
            values = histogram.probe
            if isinstance(histogram.column, Category):
                values = np.isin(values, levels).astype(float)
            elif levels:
                values = np.isnan(values).astype(float)
            else:
                values = histogram.column.scaling.forward(values) if np.isnan(floor) else np.sign(values - floor)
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
        self.sizes[:, indices] = np.nan_to_num(ratio(weights[:-1], weights[-1]))

    def _sum_shares(self, i: int, members: csr_array, counts: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return each bin's share of all rows and of those with a value, both (n_clusters + 1, n_bins)."""
        weights = np.vstack([(members @ counts).toarray(), counts.sum(axis=0)])
        totals = weights.sum(axis=1, keepdims=True)
        self.missing[:, i] = ratio(weights[:, -1], totals[:, 0])
        self.sizes[:, i] = np.nan_to_num(ratio(totals[:-1, 0], totals[-1]))
        known = weights[:, :-1]
        self._bin_shares[i] = ratio(known, totals)
        return self._bin_shares[i], ratio(known, known.sum(axis=1, keepdims=True))

    def _add_categorical(self, i: int, members: csr_array) -> None:
        """Take the level that is most over-represented, and the next two if they are nearly as much so."""
        shares, among_known = self._sum_shares(i, members, self.histograms[i].counts)
        excess = np.nan_to_num(among_known[:-1] - among_known[-1])
        levels = np.argsort(-excess.round(9), axis=1, kind="stable")[:, :_MAX_LEVELS]
        excess = np.take_along_axis(excess, levels, 1)
        is_taken = (excess >= 0.4 * excess[:, :1]) & (excess > 0)
        # All but one would only say what the cluster lacks, unless it lacks that entirely. "Yes or No" says nothing.
        is_vague = np.take_along_axis(among_known[:-1], levels, 1).sum(axis=1, where=is_taken) < _NEARLY_ALL
        is_vague |= "yes" in map(str.casefold, getattr(self.histograms[i].column, "levels", ()))
        is_taken[is_vague & (is_taken.sum(axis=1) >= shares.shape[1] - 1)] = False
        is_taken[:, 0] = True
        self._levels[i] = np.where(is_taken, levels, -1)
        parts = np.take_along_axis(among_known[:-1], levels, 1), among_known[-1][levels]
        self.effects[:, i] = np.nan_to_num(compute_cohens_h(*(part.sum(axis=1, where=is_taken) for part in parts)))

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
        thresholds = self.histograms[i].thresholds
        bonus = _FLOOR_BONUS * (np.arange(n_bands + 1) == 1) * bool(thresholds and not np.isnan(thresholds.floor))
        open_starts = np.where(is_high, (leads - bonus).argmin(axis=1), 0)
        open_stops = np.where(is_high, n_bands, (leads + bonus).argmax(axis=1))
        open_gains = leads[clusters, open_stops] - leads[clusters, open_starts]
        below = np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0)))
        is_narrow = below[-1, stops] - below[-1, starts] < _NARROW * (below[-1, open_stops] - below[-1, open_starts])
        is_inner = inner_gains > np.where(is_narrow, 1, _TWO_SIDED_GAIN) * open_gains
        is_inner &= (inner_gains >= 2 * _MIN_GAIN) & (starts > 0) & (stops < n_bands)
        starts, stops = np.where(is_inner, starts, open_starts), np.where(is_inner, stops, open_stops)
        is_telling = is_inner | (open_gains > _MIN_GAIN * (1 - self.sizes[:, i]))
        self._ranges[i] = np.c_[starts, stops] * is_telling[:, None]
        return np.where(is_inner, 1.5 * inner_gains, 0)


def compute_cohens_h(share: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Return the effect size of a difference between shares."""
    return 2 * (np.arcsin(np.sqrt(np.clip(share, 0, 1))) - np.arcsin(np.sqrt(np.clip(overall, 0, 1))))
