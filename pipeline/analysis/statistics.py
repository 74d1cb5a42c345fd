"""Aggregates, intervals and verdicts over training seeds (after Agarwal et al. 2021).

`iqm`, `estimate` and `judge` take one task's scores. The `*_tasks` forms take one array of scores
per task, and give each task the same weight however many seeds it has.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from qsweep.pipeline.analysis.permutation_test import MIN_PAIRS, Scores, plausible_shifts

CONFIDENCE = 0.95
ERROR_RATE = 0.025
"""The most that pure noise is called "better". The same bound holds for "worse"."""
RESAMPLES = 10_000
MIN_SEEDS_FOR_A_VERDICT = 4

_MIN_DEGREES_FOR_PERCENTILES = 4
KEPT_SHARE = 0.1
"""The share of its distance from 0 that an end keeps, if the permutation test puts it clear."""
_SCORES_PER_BATCH = 1_000_000

Aggregate = Callable[[Sequence[Scores]], Scores]
"""A function that reduces one `[..., seed]` array per task to `[...]`."""
Statistic = Literal["iqm", "mean", "median"]
Word = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. One seed gives none, nor do seeds that all tie."""

    value: float
    low: float | None
    high: float | None
    tied: int = 0
    """The number of seeds, if they all tie."""

    @property
    def could_differ(self) -> float:
        """The largest share of other results with which so many ties are plausible."""
        return 1 - (1 - CONFIDENCE) ** (1 / self.tied)

    def describe(self) -> str:
        """The estimate as text. Unlike in `str`, ties get a clause on what they can rule out."""
        if not self.tied:
            return str(self)
        value = format_score(self.value)
        return f"all {self.tied} scored {value}; up to {self.could_differ:.0%} of runs could differ"

    def __str__(self) -> str:
        value = format_score(self.value)
        if self.low is None or self.high is None:
            return f"{value} (all {self.tied} tie)" if self.tied else value
        return f"{value} [{format_score(self.low)}, {format_score(self.high)}]"

    def as_metrics(self, name: str) -> dict[str, float]:
        """The value under `name`, and any interval under `name_low` and `name_high`."""
        ends = {f"{name}_low": self.low, f"{name}_high": self.high}
        return {name: self.value} | {key: end for key, end in ends.items() if end is not None}


@dataclass(frozen=True)
class Verdict:
    """How a candidate stands to a baseline. `difference` is its IQM minus the baseline's."""

    word: Word
    difference: Estimate
    reason: str

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.word, "difference": asdict(self.difference), "reason": self.reason}

    def withheld(self, reason: str) -> "Verdict":
        """This verdict as "cannot tell", for scores that were not earned on the same task."""
        return Verdict("cannot tell", Estimate(self.difference.value, None, None), reason)


def format_score(score: float) -> str:
    """A score as text, with fewer decimals the larger it is."""
    size = abs(score)
    if 0 < size < 0.01 or size >= 1e9:
        return f"{score:.3g}"
    if size < 10:
        decimals = 3
    elif size < 100:
        decimals = 2
    else:
        decimals = 1
    return f"{score + 0.0:.{decimals}f}"  # Adding 0.0 turns -0.0 into 0.0.


def iqm(scores: ArrayLike) -> float:
    """The mean of what is left without the lowest and highest quarters (rounded down)."""
    return float(aggregate_iqm(_checked([np.ravel(scores)])))


def estimate(scores: ArrayLike, statistic: Statistic = "iqm") -> Estimate:
    """A statistic of one task's scores over seeds, with its interval."""
    return estimate_tasks([scores], AGGREGATES[statistic])


def judge(
    candidate: ArrayLike, baseline: ArrayLike, maximize: bool = True, **options: Any
) -> Verdict:
    """Judge a candidate against a baseline on one task. `options` go to `judge_tasks`."""
    return judge_tasks([candidate], [baseline], maximize, **options)


def judge_differences(
    differences: ArrayLike, maximize: bool = True, comparisons: int = 1, resamples: int = RESAMPLES
) -> Verdict:
    """Judge each seed's score minus that of a fixed policy on the same episodes.

    Args:
        comparisons: The number of verdicts that share one error rate.
    """
    tasks = _checked([differences])
    (scores,) = tasks
    if len(scores) < MIN_SEEDS_FOR_A_VERDICT:
        return _too_few_seeds(iqm(scores), f"{len(scores)}")
    difference = _bootstrap(tasks, aggregate_iqm, resamples, ERROR_RATE / comparisons)
    # Ties are judged by a sign test, which takes their direction as likely as the other.
    passes_sign_test = 0.5 ** len(scores) <= 2 * ERROR_RATE / comparisons
    return _verdict(difference, maximize, leaves_out_zero=passes_sign_test)


def aggregate_iqm(tasks: Sequence[Scores]) -> Scores:
    """The IQM of all tasks' runs, weighted so that each task counts equally."""
    runs = np.concatenate(tasks, axis=-1)
    count = runs.shape[-1]
    cut = count // 4
    seeds = np.array([task.shape[-1] for task in tasks])
    if (seeds == seeds[0]).all():
        return np.sort(runs, axis=-1)[..., cut : count - cut].mean(axis=-1)
    order = np.argsort(runs, axis=-1)
    weights = np.repeat(count / (len(tasks) * seeds), seeds)[order]
    kept = np.diff(np.clip(weights.cumsum(axis=-1), cut, count - cut), prepend=cut, axis=-1)
    return (np.take_along_axis(runs, order, axis=-1) * kept).sum(axis=-1) / (count - 2 * cut)


def aggregate_mean(tasks: Sequence[Scores]) -> Scores:
    """The mean of the tasks' means."""
    return np.mean([task.mean(axis=-1) for task in tasks], axis=0)


def aggregate_median(tasks: Sequence[Scores]) -> Scores:
    """The median of the tasks' means; of one task, where that says nothing new, of its seeds."""
    if len(tasks) == 1:
        return np.median(tasks[0], axis=-1)
    return np.median([task.mean(axis=-1) for task in tasks], axis=0)


def optimality_gap(target: float = 1.0, maximize: bool = True) -> Aggregate:
    """The mean amount by which a run falls short of `target`."""
    sign = 1 if maximize else -1
    return lambda tasks: aggregate_mean([np.maximum(sign * (target - task), 0) for task in tasks])


AGGREGATES: dict[Statistic, Aggregate] = {
    "iqm": aggregate_iqm,
    "mean": aggregate_mean,
    "median": aggregate_median,
}


def estimate_tasks(
    tasks: Sequence[ArrayLike], aggregate: Aggregate, resamples: int = RESAMPLES
) -> Estimate:
    """Estimate by a bootstrap that redraws the seeds within each task."""
    scores = _checked(tasks)
    return _bootstrap(scores, aggregate, resamples)


def share_of_wins(candidate: Scores, baseline: Scores) -> Scores:
    """Mann and Whitney's U along the last axis, as a share of all pairs. Ties count half."""
    count = candidate.shape[-1]
    baseline_count = baseline.shape[-1]
    # With the baseline's scores on both sides, a stable sort puts each of the candidate's after two
    # copies of a score that it beats, and after one copy of a score that it ties with.
    baseline = np.sort(baseline, axis=-1)
    scores = np.concatenate([baseline, np.sort(candidate, axis=-1), baseline], axis=-1)
    order = np.argsort(scores, axis=-1, kind="stable")
    is_candidate = (order >= baseline_count) & (order < baseline_count + count)
    sum_of_places = is_candidate @ np.arange(scores.shape[-1])
    wins = (sum_of_places - count * (count - 1) / 2) / 2
    return wins / (count * baseline_count)


def probability_of_improvement(
    candidate: Sequence[ArrayLike], baseline: Sequence[ArrayLike], resamples: int = RESAMPLES
) -> Estimate:
    """The chance that a run scores above the baseline's on a random task. Ties count half."""

    def wins(first: Sequence[Scores], other: Sequence[Scores]) -> Scores:
        return np.mean([share_of_wins(*pair) for pair in zip(first, other, strict=True)], axis=0)

    candidate_tasks = _checked(candidate)
    baseline_tasks = _checked(baseline)
    if len(candidate_tasks) == 1 and _seeds([*candidate_tasks, *baseline_tasks]) > 1:
        share = float(wins(candidate_tasks, baseline_tasks))
        return _newcombe_interval(share, len(candidate_tasks[0]), len(baseline_tasks[0]))
    chance = _contrast(candidate_tasks, baseline_tasks, wins, resamples)
    if chance.low is None or chance.high is None:
        return chance
    return Estimate(chance.value, max(chance.low, 0.0), min(chance.high, 1.0))


def judge_tasks(
    candidate: Sequence[ArrayLike],
    baseline: Sequence[ArrayLike],
    maximize: bool = True,
    resamples: int = RESAMPLES,
    paired: bool = False,
    comparisons: int = 1,
) -> Verdict:
    """Judge by the interval of the difference in IQM, which two methods make together.

    The permutation test decides whether it reaches 0, since only that keeps its error rate with few
    seeds. The bootstrap widens it, for where agents differ by more than a shift.

    Args:
        candidate: An array of scores over seeds for each task, as `baseline` is.
        paired: Whether both sides' scores come from the same seeds, in one order.
        comparisons: The number of verdicts that share one error rate.
    """
    candidate_tasks = _checked(candidate)
    baseline_tasks = _checked(baseline)
    difference = _contrast(
        candidate_tasks, baseline_tasks, lambda a, b: aggregate_iqm(a) - aggregate_iqm(b), resamples
    )
    if paired:
        # `_checked` sorts the scores, which would break up the pairs.
        candidate_tasks = [np.asarray(task, float) for task in candidate]
        baseline_tasks = [np.asarray(task, float) for task in baseline]
    shifts = plausible_shifts(candidate_tasks, baseline_tasks, ERROR_RATE / comparisons, paired)
    if shifts is None:
        seeds = f"{_seeds(candidate_tasks)} against {_seeds(baseline_tasks)}"
        return _too_few_seeds(difference.value, seeds)
    low, high = shifts
    if difference.tied:
        return _verdict(difference, maximize, leaves_out_zero=low > 0 or high < 0)
    low = _widened(low, difference.low, difference.value)
    high = -_widened(-high, difference.high and -difference.high, -difference.value)
    verdict = _verdict(Estimate(difference.value, low, high + 0.0), maximize)
    if paired and verdict.word == "cannot tell" and sum(map(len, candidate_tasks)) < MIN_PAIRS:
        advice = (
            f"With {MIN_PAIRS} seeds or more, each is compared with its twin on the same "
            "episodes, which can narrow the interval a lot."
        )
        return replace(verdict, reason=f"{verdict.reason} {advice}")
    return verdict


def _widened(by_test: float, by_bootstrap: float | None, value: float) -> float:
    """The lower end of an interval. The bootstrap may not take it across 0."""
    low = by_test if by_bootstrap is None else min(by_test, by_bootstrap)
    if by_test > 0:
        low = max(low, KEPT_SHARE * by_test)
    return min(low, value)


def _verdict(difference: Estimate, maximize: bool, leaves_out_zero: bool = False) -> Verdict:
    """Turn an interval into a word. `leaves_out_zero` decides where there is no interval."""
    if difference.low is not None and difference.high is not None:
        leaves_out_zero = difference.low > 0 or difference.high < 0
        reach = "leaves out 0" if leaves_out_zero else "reaches 0, so luck could explain it"
        reason = f"The interval of the difference {reach}."
    else:
        reason = (
            f"All {difference.tied} seeds differ by {format_score(difference.value)}, which gives "
            f"no interval. Up to {difference.could_differ:.0%} of runs could turn out otherwise."
        )
    if not (leaves_out_zero and difference.value):
        return Verdict("cannot tell", difference, reason)
    return Verdict("better" if (difference.value > 0) == maximize else "worse", difference, reason)


def _too_few_seeds(difference: float, seeds: str) -> Verdict:
    reason = (
        f"There are too few seeds for an interval ({seeds}): even a win on each could be luck. "
        "Train at least 5, and 10 if you can."
    )
    return Verdict("cannot tell", Estimate(difference, None, None), reason)


def _checked(tasks: Sequence[ArrayLike]) -> list[Scores]:
    """Each task's scores as a valid array, sorted so that the seeds' order changes no resample."""
    scores = [np.asarray(task, dtype=np.float64) for task in tasks]
    if not scores or any(task.ndim != 1 or task.size == 0 for task in scores):
        raise ValueError("Each task needs a flat list of at least one score.")
    if not all(np.isfinite(task).all() for task in scores):
        raise ValueError("Scores must be finite.")
    return [np.sort(task) for task in scores]


def _seeds(tasks: Sequence[Scores]) -> int:
    """The fewest seeds that any task has."""
    return min(len(task) for task in tasks)


def _newcombe_interval(share: float, candidate_seeds: int, baseline_seeds: int) -> Estimate:
    """Newcombe's (2006) method 5. A bootstrap would call a clean sweep of three seeds certain."""
    from scipy.special import ndtri

    chance = np.linspace(0, 1, 10_001)
    spare = (candidate_seeds + baseline_seeds) / 2 - 1
    overlap = 1 + spare * ((1 - chance) / (2 - chance) + chance / (1 + chance))
    error = np.sqrt(chance * (1 - chance) * overlap / (candidate_seeds * baseline_seeds))
    plausible = chance[np.abs(chance - share) <= ndtri((1 + CONFIDENCE) / 2) * error]
    return Estimate(share, float(plausible.min(initial=share)), float(plausible.max(initial=share)))


def _contrast(
    candidate: Sequence[Scores],
    baseline: Sequence[Scores],
    contrast: Callable[[Sequence[Scores], Sequence[Scores]], Scores],
    resamples: int,
) -> Estimate:
    """Bootstrap a function of both sides' scores, redrawing each side by itself."""
    both = [*candidate, *baseline]
    split = len(candidate)
    return _bootstrap(both, lambda tasks: contrast(tasks[:split], tasks[split:]), resamples)


def _bootstrap(
    tasks: Sequence[Scores], aggregate: Aggregate, resamples: int, error_rate: float | None = None
) -> Estimate:
    """The expanded percentile interval (Hesterberg 2015), which widens for few seeds as t does.

    One for a verdict, which has an `error_rate` on each side, is at least as wide as Student's too.
    """
    from scipy.special import ndtr, stdtrit

    value = float(aggregate(tasks))
    seeds = _seeds(tasks)
    if seeds < 2:
        return Estimate(value, None, None)
    if all(np.ptp(task) <= 1e-12 * np.abs(task).max() for task in tasks):
        return Estimate(value, None, None, tied=seeds)
    replicates = np.concatenate([aggregate(batch) for batch in _resampled(tasks, resamples)])
    degrees = _degrees_of_freedom(tasks)
    tail = error_rate or (1 - CONFIDENCE) / 2
    reach = math.sqrt(seeds / (seeds - 1)) * stdtrit(degrees, 1 - tail)
    # Percentiles stay within the scores, and three seeds miss the truth one time in four.
    has_few = degrees < _MIN_DEGREES_FOR_PERCENTILES
    ends = []
    if has_few or error_rate:
        margin = reach * (replicates - value).std()
        ends += [value - margin, value + margin]
    if not has_few:
        ends += np.quantile(replicates, [ndtr(-reach), ndtr(reach)]).tolist()
    low, high = min(ends), max(ends)
    # The last digits depend on the CPU, through SciPy's special functions.
    low, high = (value + float(f"{end - value:.9g}") for end in (low, high))
    low, high = (0.0 if abs(end) < 1e-8 * abs(value) else end for end in (low, high))
    return Estimate(value, min(low, value), max(high, value))


def _degrees_of_freedom(tasks: Sequence[Scores]) -> float:
    """Welch and Satterthwaite's count: one noisy task among quiet ones is as good as alone."""
    spare = np.array([len(task) - 1 for task in tasks])
    variances = np.array([task.var() for task in tasks]) / spare
    if not variances.any():
        return float(spare.sum())
    shares = variances / variances.sum()
    return float(max(1 / (shares**2 / spare).sum(), spare.min()))


def _resampled(tasks: Sequence[Scores], resamples: int) -> Iterator[list[Scores]]:
    generator = np.random.default_rng(0)
    batch = max(1, _SCORES_PER_BATCH // sum(len(task) for task in tasks))
    for done in range(0, resamples, batch):
        yield [generator.choice(task, (min(batch, resamples - done), len(task))) for task in tasks]


@dataclass(frozen=True)
class Scale:
    """A linear map that normalises a score: `zero` becomes 0, and `zero + unit` becomes 1."""

    zero: float
    unit: float

    def __call__(self, score: float) -> float:
        return (score - self.zero) / self.unit


def from_random_to_best(random: float, scores: Iterable[float], sign: int = 1) -> Scale:
    """A scale that puts the random policy at 0, and the best run 1 away on the better side.

    Where no run beats the random policy, the worst run is 1 away on the other side.

    Args:
        random: The random policy's score.
        sign: 1 if a higher score is better, and -1 if a lower one is.
    """
    gains = [sign * (score - random) for score in scores] or [0]
    if max(gains) > 0:
        return Scale(random, max(gains))
    return Scale(random, -min(gains) or 1.0)
