"""Moderated analysis of variance of many figures at once, each measured once in each sample.

With two conditions it is a t-test, paired or not. Few samples tell little about a figure's variance, so each is drawn
toward that of the others by empirical Bayes, as limma does (Smyth, 2004).
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from somatlas.atlas.describe.partition import ratio

MIN_SAMPLES = 3  # in a condition, or of pairs
# The most degrees of freedom that the other figures lend. They are few and correlated, so the prior must be weak.
_MOST_PRIOR_DF = 4.0
_ROUNDING = 1e-20  # of a sum of squares, for figures on a scale of about 1


class Tests(NamedTuple):
    """For each figure: its `p` value or NaN, and what that rests on.

    Attributes
    ----------
    is_used : ndarray of shape (n_figures, n_subjects, n_conditions)
    condition : ndarray of shape (n_figures,)
        The one that differs most from the reference, which is condition 0.
    effect_size : ndarray of shape (n_figures,)
        That difference in standard deviations among the samples of one condition: Cohen's d.
    """

    p: np.ndarray
    is_used: np.ndarray
    condition: np.ndarray
    effect_size: np.ndarray

    def average(self, figures: np.ndarray) -> np.ndarray:
        """Return each condition's mean over the samples that were tested, or over all where none were."""
        is_tested = self.is_used.any(axis=1, keepdims=True)
        return _mean(np.where(self.is_used | ~is_tested, figures, np.nan), 1)


def arrange(figures: np.ndarray, conditions: np.ndarray, subjects: np.ndarray | None) -> np.ndarray:
    """Lay out (n_figures, n_samples) `figures` as (n_figures, n_subjects, n_conditions), with NaN for what is absent.

    Without `subjects`, each sample is its own. A subject's several samples of one condition count as one, their mean.
    """
    subjects = np.arange(len(conditions)) if subjects is None else subjects
    totals, counts = np.zeros((2, len(figures), max(subjects.max() + 1, 1), max(conditions.max() + 1, 1)))
    for sample in np.flatnonzero((conditions >= 0) & (subjects >= 0)):
        totals[:, subjects[sample], conditions[sample]] += np.nan_to_num(figures[:, sample])
        counts[:, subjects[sample], conditions[sample]] += ~np.isnan(figures[:, sample])
    return ratio(totals, counts)


def compare_conditions(figures: np.ndarray, is_paired: bool) -> Tests:
    """Test whether the conditions differ, for `figures` as `arrange` returns them.

    A condition with fewer than `MIN_SAMPLES` is left out. If `is_paired`, so is a subject that lacks one of the others.
    """
    is_used = ~np.isnan(figures)
    has_enough = is_used.sum(axis=1, keepdims=True) >= MIN_SAMPLES
    if is_paired:
        is_used &= (is_used | ~has_enough).all(axis=2, keepdims=True)
        has_enough &= is_used.sum(axis=1, keepdims=True) >= MIN_SAMPLES
    is_used &= has_enough & (has_enough.sum(axis=2, keepdims=True) > 1)
    values = np.where(is_used, figures, np.nan)
    sizes = is_used.sum(axis=1)

    means = _mean(values, 1)
    between = np.nansum(sizes * np.square(means - _mean(values, (1, 2))[:, None]), axis=1)
    residuals = values - means[:, None]
    df_between = np.count_nonzero(sizes, axis=1) - 1
    df_within = sizes.sum(axis=1) - df_between - 1
    spread = np.sqrt(ratio(np.nansum(np.square(residuals), axis=(1, 2)), df_within))
    if is_paired:
        residuals -= _mean(residuals, 2)[..., None]
        df_within = df_between * (sizes.max(axis=1) - 1)
    within = np.nansum(np.square(residuals), axis=(1, 2))
    within[within < _ROUNDING] = 0

    prior_df, prior_variance = _fit_prior(ratio(within, df_within), df_within)
    variance = ratio(within + prior_df * prior_variance, df_within + prior_df)
    f = ratio(ratio(between, df_between), variance)
    p = np.where((between > _ROUNDING) | (within > 0), special.fdtrc(df_between, df_within + prior_df, f), np.nan)

    all_means = np.where(np.isnan(means), _mean(figures, 1), means)
    shifts = all_means - all_means[:, :1]
    # A condition that was not tested is reported only if no tested one differs from the reference.
    sizes_of_shifts = np.where(np.isnan(shifts), -1, np.abs(shifts) * np.where(sizes > 0, 1, 1e-9))
    condition = 1 + sizes_of_shifts[:, 1:].argmax(axis=1) if shifts.shape[1] > 1 else np.zeros(len(p), np.intp)
    effect_size = ratio(shifts[np.arange(len(p)), condition], np.where(spread**2 > _ROUNDING, spread, 0))
    return Tests(p, is_used, condition, effect_size)


def adjust_for_false_discoveries(p: np.ndarray) -> np.ndarray:
    """Return the q values of Benjamini and Hochberg. A `p` of NaN was no test, and does not count."""
    from scipy.stats import false_discovery_control

    q, is_test = np.full(len(p), np.nan), ~np.isnan(p)
    q[is_test] = false_discovery_control(p[is_test])
    return q


def _fit_prior(variances: np.ndarray, df: np.ndarray) -> tuple[float, float]:
    """Return the degrees of freedom and the scale of an inverse chi-squared, by the moments of the logs."""
    variances, df = variances[variances > 0], df[variances > 0]
    if len(variances) < 4:
        return 0.0, 0.0
    logs = np.log(variances) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, df / 2).mean()
    prior_df = _MOST_PRIOR_DF
    if excess > special.polygamma(1, _MOST_PRIOR_DF / 2):
        prior_df = optimize.brentq(lambda df: special.polygamma(1, df / 2) - excess, 1e-6, _MOST_PRIOR_DF)
    # The scale that goes with the true spread would be smaller, and so this errs on the side of caution.
    return prior_df, float(np.exp(logs.mean()))


def _mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """`numpy.nanmean`, without its warning where no value is known."""
    return ratio(np.nansum(values, axis=axis), np.count_nonzero(~np.isnan(values), axis=axis))
