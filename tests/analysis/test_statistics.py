import itertools

import numpy as np
import pytest
from scipy import stats

from qsweep.pipeline.analysis import statistics
from qsweep.pipeline.analysis.permutation_test import plausible_shifts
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


def test_one_seed_has_no_interval_and_seeds_that_tie_say_what_they_rule_out():
    assert estimate([7]) == Estimate(7, None, None)
    assert estimate([500] * 5) == Estimate(500, None, None, tied=5)
    # If 45% of runs differed, five would tie one time in twenty: 0.55 ** 5 = 0.05.
    assert estimate([500] * 5).describe() == "all 5 scored 500.0; up to 45% of runs could differ"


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
    found = statistics.estimate_tasks([[0, 0, 0.1], [10, 10, 10]], statistics.aggregate_mean)
    assert 4.9 < found.low < found.high < 5.1


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (3, 8), (40, 25)])
def test_the_share_of_wins_is_scipys_u_over_the_pairs(ours, theirs):
    generator = np.random.default_rng(0)
    candidate, baseline = (generator.integers(5, size=(20, size)) / 2 for size in (ours, theirs))
    wins = stats.mannwhitneyu(candidate, baseline, axis=1).statistic
    assert np.array_equal(statistics.share_of_wins(candidate, baseline), wins / (ours * theirs))


def test_probability_of_improvement_counts_ties_as_half():
    assert statistics.probability_of_improvement([[1, 3]], [[1, 2]]).value == 2.5 / 4
    found = statistics.probability_of_improvement([[1, 3], [0, 0]], [[1, 2], [5, 6]])
    assert found.value == 2.5 / 8


def test_a_clean_sweep_of_three_seeds_is_not_certain():
    found = statistics.probability_of_improvement([[4, 5, 6]], [[1, 2, 3]])
    assert found.low < 0.6 < found.value == found.high == 1


@pytest.mark.parametrize("seed", range(5))
def test_plausible_shifts_end_where_scipys_permutation_test_rejects(seed):
    ours, theirs = np.random.default_rng(seed).normal(size=(2, 5))

    def gap(a, b):
        pooled = stats.mstats.winsorize(np.append(a, b), (0.15, 0.15))
        return pooled[:5].mean() - pooled[5:].mean()

    def p_value(shift):
        return stats.permutation_test((ours - shift, theirs), gap, alternative="greater").pvalue

    low, _ = plausible_shifts([ours], [theirs], ERROR_RATE, paired=False)
    assert p_value(low - 1e-4) <= ERROR_RATE < p_value(low + 1e-4)


def test_a_verdict_and_its_interval_never_disagree():
    rng, words = np.random.default_rng(0), set()
    for _ in range(150):
        tasks, seeds = rng.integers(1, 3), rng.integers(4, 9)
        ours, theirs = 500.0 * (rng.random((2, tasks, seeds)) < rng.random((2, 1, 1)))
        ours += rng.normal(size=ours.shape) * rng.choice([0, 30])
        verdicts = [statistics.judge_tasks(ours, theirs, resamples=200, paired=rng.random() < 0.5)]
        verdicts.append(statistics.judge_differences(ours[0] - theirs[0], resamples=200))
        for verdict in (verdict for verdict in verdicts if not verdict.difference.tied):
            found = verdict.difference
            assert found.low <= found.value <= found.high
            assert verdict.word == (
                "better" if found.low > 0 else "worse" if found.high < 0 else "cannot tell"
            )
            words.add(verdict.word)
    assert len(words) == 3


def test_a_task_with_more_seeds_has_no_more_say_in_the_verdict():
    rng = np.random.default_rng(0)
    theirs = [rng.random(5) for _ in range(8)] + [2 + rng.random(20)]
    ours = [2 + rng.random(5) for _ in range(8)] + [rng.random(20)]
    assert statistics.judge_tasks(ours, theirs).word == "better"


def test_identical_agents_rarely_differ_on_any_of_many_tasks():
    studies = np.random.default_rng(0).normal(size=(60, 8, 2, 10))
    claims = [
        any(
            judge(*task, paired=True, comparisons=8, resamples=20).word != "cannot tell"
            for task in study
        )
        for study in studies
    ]
    assert sum(claims) <= 6  # Uncorrected, it would be 20.


def test_shared_luck_is_taken_out_of_a_paired_verdict():
    luck = np.random.default_rng(0).normal(size=10)
    ours = luck + 0.2 + np.linspace(0, 0.01, 10)
    assert (judge(ours, luck).word, judge(ours, luck, paired=True).word) == (
        "cannot tell",
        "better",
    )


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
    assert verdict.difference.low <= 0 == verdict.difference.value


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


def test_tied_differences_are_corrected_for_many_tasks_too():
    assert statistics.judge_differences([1] * 5).word == "better"
    assert statistics.judge_differences([1] * 5, comparisons=8).word == "cannot tell"


def test_too_few_seeds_to_pair_are_told_how_many_would_be():
    theirs = np.array([100.0, 400, 250, 30, 330, 170, 280, 60])
    ours = theirs + np.array([87, 74, 60, 120, 13, 50, 90, 70])
    few, enough = (judge(ours[:count], theirs[:count], paired=True) for count in (5, 8))
    assert few.word == "cannot tell" and "With 8 seeds or more" in few.reason
    assert enough.word == "better"
