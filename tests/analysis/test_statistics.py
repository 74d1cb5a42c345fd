import itertools

import numpy as np
import pytest
from scipy import stats

from qsweep.pipeline.analysis import statistics
from qsweep.pipeline.analysis.rank_test import rank_test
from qsweep.pipeline.analysis.statistics import ERROR_RATE, Estimate, estimate, iqm, judge


def test_iqm_drops_a_quarter_at_each_end():
    assert iqm([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    assert iqm([1, 2, 9]) == 4


@pytest.mark.parametrize("count", range(1, 14))
def test_iqm_is_scipys_trimmed_mean(count):
    scores = np.random.default_rng(count).lognormal(size=count)
    assert iqm(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_a_task_with_more_seeds_counts_no_more():
    tasks = [np.array([0.0, 0.0]), np.full(6, 10.0)]
    assert statistics.aggregate_iqm(tasks) == pytest.approx(5)
    assert statistics.aggregate_mean(tasks) == 5


def test_median_and_gap_over_tasks():
    tasks = [np.array([0.0, 1.0]), np.array([0.5, 3.5]), np.array([9.0, 9.0])]
    assert statistics.aggregate_median(tasks) == 2
    assert statistics.optimality_gap()(tasks) == pytest.approx(1.5 / 6)
    assert statistics.optimality_gap(3, maximize=False)(tasks) == pytest.approx(12.5 / 6)


@pytest.mark.parametrize("scores", [[], [1, np.nan], [np.inf, 1], [[1, 2], [3, 4]]])
def test_unusable_scores_are_refused(scores):
    with pytest.raises(ValueError):
        estimate(scores)


def test_one_seed_has_no_interval_and_equal_seeds_have_no_spread():
    assert estimate([7]) == Estimate(7, None, None)
    assert estimate([500] * 5) == Estimate(500, 500, 500)


@pytest.mark.parametrize("statistic", ["iqm", "mean", "median"])
@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_estimates_ignore_order_and_follow_units(statistic, count):
    rng = np.random.default_rng(count)
    scores = rng.lognormal(size=count)
    found = estimate(scores, statistic)
    assert found.low <= found.value <= found.high
    assert estimate(rng.permutation(scores), statistic) == found
    assert estimate(3 * scores + 1, statistic).high == pytest.approx(3 * found.high + 1)


@pytest.mark.parametrize("count", [2, 3, 10, 40])
def test_the_means_interval_is_close_to_students(count):
    scores = np.random.default_rng(1).normal(size=count)
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    found = estimate(scores, "mean")
    assert found.high - found.low == pytest.approx(high - low, rel=0.06)


def test_seeds_are_redrawn_within_their_task():
    found = statistics.estimate_tasks([[0, 0, 0], [10, 10, 10]], statistics.aggregate_mean)
    assert found == Estimate(5, 5, 5)


def test_probability_of_improvement_counts_ties_as_half():
    assert statistics.probability_of_improvement([[1, 3]], [[1, 2]]).value == 2.5 / 4
    found = statistics.probability_of_improvement([[1, 3], [0, 0]], [[1, 2], [5, 6]])
    assert found.value == 2.5 / 8


def test_a_clean_sweep_of_three_seeds_is_not_certain():
    found = statistics.probability_of_improvement([[4, 5, 6]], [[1, 2, 3]])
    assert found.low < 0.6 < found.value == found.high == 1


@pytest.mark.parametrize("seed", range(5))
def test_rank_test_is_scipys_permutation_test_with_ties(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(4, size=5).astype(float), rng.integers(4, size=4).astype(float)
    expected = [
        stats.mannwhitneyu(ours, theirs, alternative=side, method=stats.PermutationMethod()).pvalue
        for side in ("greater", "less")
    ]
    assert rank_test([ours], [theirs]) == pytest.approx(expected)


def test_rank_test_of_many_seeds_is_close_to_scipys():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 120))
    expected = stats.mannwhitneyu(ours, theirs, alternative="greater").pvalue
    assert rank_test([ours], [theirs])[0] == pytest.approx(expected, abs=0.015)


def test_tasks_add_up_to_evidence():
    assert statistics.judge_tasks([[3, 4]] * 2, [[1, 2]] * 2).word == "cannot tell"
    assert statistics.judge_tasks([[3, 4]] * 3, [[1, 2]] * 3).word == "better"


@pytest.mark.parametrize("count", [4, 5, 10])
def test_a_clear_gain_is_found_in_either_direction(count):
    solved, poor = [500] * count, 100 + np.arange(count)
    assert judge(solved, poor).word == "better"
    assert judge(poor, solved).word == "worse"
    assert judge(poor, solved, maximize=False).word == "better"
    assert judge(solved, poor).difference.value == 500 - iqm(poor)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_too_few_seeds_give_no_verdict(count):
    verdict = judge([500] * count, [10] * count)
    assert verdict.word == "cannot tell"
    assert "too few seeds" in verdict.reason


def test_the_verdict_never_goes_against_the_iqm():
    verdict = judge([500] * 40, [500] * 30 + [10] * 10)
    assert verdict.word == "cannot tell"
    assert "IQM is not higher" in verdict.reason


@pytest.mark.parametrize(
    "scores",
    [
        [1, 2, 3, 5, 8, 13, 50, 200, 1000, 9000],
        [500, 500, 500, 500, 500, 500, 480, 310, 120, 9],
        [9, 10, 10, 11, 12, 490, 495, 500, 500, 500],
    ],
    ids=["skewed", "tied", "bimodal"],
)
def test_pure_noise_is_called_better_no_more_often_than_stated(scores):
    """Under pure noise every split of the scores is equally likely, so this rate is exact."""
    words = [
        statistics.judge_tasks(
            [np.take(scores, split)], [np.delete(scores, split)], resamples=2
        ).word
        for split in itertools.combinations(range(10), 5)
    ]
    assert words.count("better") == words.count("worse") <= ERROR_RATE * len(words)


def test_intervals_from_five_seeds_usually_hold_the_truth():
    samples = np.random.default_rng(0).normal(size=(400, 5))
    found = [statistics.estimate_tasks([s], statistics.aggregate_iqm, 1000) for s in samples]
    assert np.mean([one.low <= 0 <= one.high for one in found]) > 0.9
