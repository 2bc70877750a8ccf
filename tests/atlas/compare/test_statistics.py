"""The tests over samples, against SciPy's and against their stated rate of false discoveries."""

import numpy as np
import pytest
from scipy import stats

from somatlas.atlas.compare.statistics import adjust_for_false_discoveries, arrange, compare_conditions


def find_p(figures, conditions, subjects=None):
    subjects = None if subjects is None else np.array(subjects)
    return compare_conditions(arrange(np.atleast_2d(figures), np.array(conditions), subjects), subjects is not None).p


def test_one_figure_gets_the_classical_test(rng):
    a, b, c = rng.normal(size=(3, 5)) + np.arange(3)[:, None]
    assert find_p(np.r_[a, b[:4]], [0] * 5 + [1] * 4) == pytest.approx(stats.ttest_ind(a, b[:4]).pvalue)
    assert find_p(np.r_[a, b], [0] * 5 + [1] * 5, [*range(5)] * 2) == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert find_p(np.r_[a, b, c], np.repeat([0, 1, 2], 5)) == pytest.approx(stats.f_oneway(a, b, c).pvalue)


def test_several_paired_conditions_are_a_repeated_measures_analysis(rng):
    pd, anova = pytest.importorskip("pandas"), pytest.importorskip("statsmodels.stats.anova")
    frame = pd.DataFrame({"y": rng.normal(size=12), "c": np.repeat([0, 1, 2], 4), "s": np.tile(range(4), 3)})
    expected = anova.AnovaRM(frame, "y", "s", ["c"]).fit().anova_table["Pr > F"].item()
    assert find_p(frame.y.to_numpy(), frame.c, frame.s) == pytest.approx(expected)


def test_half_a_pair_is_left_out_and_replicates_count_once(rng):
    a, b = rng.normal(size=(2, 4))
    figures = np.r_[a, b[:3], b[3] - 1, b[3] + 1, 99]
    p = find_p(figures, [0] * 4 + [1] * 6, [0, 1, 2, 3, 0, 1, 2, 3, 3, 4])
    assert p == pytest.approx(stats.ttest_rel(a, b).pvalue)


@pytest.mark.parametrize(
    ("conditions", "subjects"),
    [([0, 0, 1, 1, 1, 1], None), ([0] * 6, None), ([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 3]), ([-1] * 6, None)],
)
def test_too_few_samples_get_no_p(rng, conditions, subjects):
    assert np.isnan(find_p(rng.normal(size=(8, 6)), conditions, subjects)).all()


def test_a_figure_that_never_varies_is_no_test(rng):
    p = find_p(np.r_[np.full((1, 6), 0.1), rng.normal(size=(5, 6))], [0, 1] * 3)
    assert np.isnan(p).tolist() == [True] + [False] * 5
    assert adjust_for_false_discoveries(p)[1:] == pytest.approx(stats.false_discovery_control(p[1:]))


@pytest.mark.parametrize("is_paired", [False, True])
def test_false_discoveries_stay_under_the_rate(rng, is_paired):
    conditions, subjects, n_runs = [0, 1] * 4, np.arange(8) // 2 if is_paired else None, 600
    runs = rng.standard_t(5, (n_runs, 12, 8)) * rng.lognormal(0, 0.7, (n_runs, 12, 1))
    n_wrong = sum(adjust_for_false_discoveries(find_p(run, conditions, subjects)).min() <= 0.05 for run in runs)
    assert n_wrong <= 0.05 * n_runs
