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
"""An end that the permutation test puts clear of 0 keeps this much of its distance."""
_SCORES_PER_BATCH = 1_000_000

Aggregate = Callable[[Sequence[Scores]], Scores]
"""Reduces one `[..., seed]` array per task to `[...]`."""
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
        """As `str`, but ties get a whole clause on what they can rule out."""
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
        """No verdict, for scores that were not earned on the same task."""
        return Verdict("cannot tell", Estimate(self.difference.value, None, None), reason)


def format_score(score: float) -> str:
    size = abs(score)
    if 0 < size < 0.01 or size >= 1e9:
        return f"{score:.3g}"
    return f"{score + 0.0:.{3 if size < 10 else 2 if size < 100 else 1}f}"


def iqm(scores: ArrayLike) -> float:
    """The mean of what is left without the lowest and highest quarters (rounded down)."""
    return float(aggregate_iqm(_checked([np.ravel(scores)])))


def estimate(scores: ArrayLike, statistic: Statistic = "iqm") -> Estimate:
    return estimate_tasks([scores], AGGREGATES[statistic])


def judge(
    candidate: ArrayLike, baseline: ArrayLike, maximize: bool = True, **options: Any
) -> Verdict:
    return judge_tasks([candidate], [baseline], maximize, **options)


def judge_differences(
    differences: ArrayLike, maximize: bool = True, comparisons: int = 1, resamples: int = RESAMPLES
) -> Verdict:
    """Judge each seed's score minus that of a fixed policy on the same episodes."""
    (scores,) = tasks = _checked([differences])
    if len(scores) < MIN_SEEDS_FOR_A_VERDICT:
        return _too_few_seeds(iqm(scores), f"{len(scores)}")
    found = _bootstrap(tasks, aggregate_iqm, resamples, ERROR_RATE / comparisons)
    # Ties are judged by a sign test, which takes their direction as likely as the other.
    return _verdict(found, maximize, 0.5 ** len(scores) <= 2 * ERROR_RATE / comparisons)


def aggregate_iqm(tasks: Sequence[Scores]) -> Scores:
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


def share_of_wins(ours: Scores, theirs: Scores) -> Scores:
    """Mann and Whitney's U along the last axis, as a share of all pairs. Ties count half."""
    from scipy.stats import rankdata

    count = ours.shape[-1]
    ranks = rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
    wins = ranks[..., :count].sum(axis=-1) - count * (count + 1) / 2
    return wins / (count * theirs.shape[-1])


def probability_of_improvement(
    candidate: Sequence[ArrayLike], baseline: Sequence[ArrayLike], resamples: int = RESAMPLES
) -> Estimate:
    """The chance that a run scores above the baseline's on a random task. Ties count half."""

    def wins(ours: Sequence[Scores], theirs: Sequence[Scores]) -> Scores:
        return np.mean([share_of_wins(*pair) for pair in zip(ours, theirs, strict=True)], axis=0)

    ours, theirs = _checked(candidate), _checked(baseline)
    if len(ours) == 1 and _seeds([*ours, *theirs]) > 1:
        return _newcombe_interval(float(wins(ours, theirs)), len(ours[0]), len(theirs[0]))
    found = _contrast(ours, theirs, wins, resamples)
    if found.low is None or found.high is None:
        return found
    return Estimate(found.value, max(found.low, 0.0), min(found.high, 1.0))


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
    seeds. The bootstrap widens it, for where agents differ by more than a shift. `paired`
    scores come from the same seeds, in one order. Several `comparisons` share one error rate.
    """
    ours, theirs = _checked(candidate), _checked(baseline)
    found = _contrast(ours, theirs, lambda a, b: aggregate_iqm(a) - aggregate_iqm(b), resamples)
    if paired:
        ours, theirs = (
            [np.asarray(task, float) for task in side] for side in (candidate, baseline)
        )
    shifts = plausible_shifts(ours, theirs, ERROR_RATE / comparisons, paired)
    if shifts is None:
        return _too_few_seeds(found.value, f"{_seeds(ours)} against {_seeds(theirs)}")
    low, high = shifts
    if found.tied:
        return _verdict(found, maximize, leaves_out_zero=low > 0 or high < 0)
    low = _widened(low, found.low, found.value)
    high = -_widened(-high, found.high and -found.high, -found.value)
    verdict = _verdict(Estimate(found.value, low, high + 0.0), maximize)
    if paired and verdict.word == "cannot tell" and sum(map(len, ours)) < MIN_PAIRS:
        advice = (
            f"With {MIN_PAIRS} seeds or more, each is compared with its twin on the same "
            "episodes, which can narrow the interval a lot."
        )
        return replace(verdict, reason=f"{verdict.reason} {advice}")
    return verdict


def _widened(by_test: float, by_bootstrap: float | None, value: float) -> float:
    """The lower end of an interval. The bootstrap may not take it across 0."""
    low = by_test if by_bootstrap is None else min(by_test, by_bootstrap)
    return min(max(low, KEPT_SHARE * by_test) if by_test > 0 else low, value)


def _verdict(difference: Estimate, maximize: bool, leaves_out_zero: bool = False) -> Verdict:
    """The one place where an interval becomes a word. `leaves_out_zero` stands in for none."""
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
        f"There are too few seeds for an interval ({seeds}): even a clean sweep could be luck. "
        "Train at least 5, and 10 if you can."
    )
    return Verdict("cannot tell", Estimate(difference, None, None), reason)


def _checked(tasks: Sequence[ArrayLike]) -> list[Scores]:
    """Sorted, so that the order of the seeds cannot change a resample."""
    scores = [np.asarray(task, dtype=np.float64) for task in tasks]
    if not scores or any(task.ndim != 1 or task.size == 0 for task in scores):
        raise ValueError("Each task needs a flat list of at least one score.")
    if not all(np.isfinite(task).all() for task in scores):
        raise ValueError("Scores must be finite.")
    return [np.sort(task) for task in scores]


def _seeds(tasks: Sequence[Scores]) -> int:
    return min(len(task) for task in tasks)


def _newcombe_interval(share: float, ours: int, theirs: int) -> Estimate:
    """Newcombe's (2006) method 5. A bootstrap would call a clean sweep of three seeds certain."""
    from scipy.special import ndtri

    chance = np.linspace(0, 1, 10_001)
    spare = (ours + theirs) / 2 - 1
    overlap = 1 + spare * ((1 - chance) / (2 - chance) + chance / (1 + chance))
    error = np.sqrt(chance * (1 - chance) * overlap / (ours * theirs))
    plausible = chance[np.abs(chance - share) <= ndtri((1 + CONFIDENCE) / 2) * error]
    return Estimate(share, float(plausible.min(initial=share)), float(plausible.max(initial=share)))


def _contrast(
    ours: Sequence[Scores],
    theirs: Sequence[Scores],
    contrast: Callable[[Sequence[Scores], Sequence[Scores]], Scores],
    resamples: int,
) -> Estimate:
    both, split = [*ours, *theirs], len(ours)
    return _bootstrap(both, lambda all_: contrast(all_[:split], all_[split:]), resamples)


def _bootstrap(
    tasks: Sequence[Scores], aggregate: Aggregate, resamples: int, error_rate: float | None = None
) -> Estimate:
    """The expanded percentile interval (Hesterberg 2015), which widens for few seeds as t does.

    One for a verdict, which has an `error_rate` on each side, is at least as wide as Student's too.
    """
    from scipy.special import ndtr, stdtrit

    value, seeds = float(aggregate(tasks)), _seeds(tasks)
    if seeds < 2:
        return Estimate(value, None, None)
    if all(np.ptp(task) <= 1e-12 * np.abs(task).max() for task in tasks):
        return Estimate(value, None, None, tied=seeds)
    replicates = np.concatenate([aggregate(batch) for batch in _resampled(tasks, resamples)])
    degrees = _degrees_of_freedom(tasks)
    reach = math.sqrt(seeds / (seeds - 1)) * stdtrit(
        degrees, 1 - (error_rate or (1 - CONFIDENCE) / 2)
    )
    # Percentiles stay within the scores, and three seeds miss the truth one time in four.
    has_few, ends = degrees < _MIN_DEGREES_FOR_PERCENTILES, []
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
    zero: float
    unit: float

    def __call__(self, score: float) -> float:
        return (score - self.zero) / self.unit


def from_random_to_best(random: float, scores: Iterable[float], sign: int = 1) -> Scale:
    """The random policy is at 0, and the best run is 1 away from it, on the better side.

    Where no run beats the random policy, the worst run is 1 away on the other side.
    """
    gains = [sign * (score - random) for score in scores] or [0]
    return Scale(random, max(gains) if max(gains) > 0 else -min(gains) or 1.0)
