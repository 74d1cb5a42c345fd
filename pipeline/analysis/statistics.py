"""Aggregates, intervals and verdicts over training seeds (after Agarwal et al. 2021).

`iqm`, `estimate` and `judge` take one task's scores. The `*_tasks` forms take one array of scores
per task, and give each task the same weight however many seeds it has.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qsweep.pipeline.analysis.rank_test import rank_test, share_of_wins

CONFIDENCE = 0.95
ERROR_RATE = 0.025
"""The most that pure noise is called "better". The same bound holds for "worse"."""
RESAMPLES = 10_000

_MIN_DEGREES_FOR_PERCENTILES = 4
_SCORES_PER_BATCH = 1_000_000

Scores = NDArray[np.float64]
Aggregate = Callable[[Sequence[Scores]], Scores]
"""Reduces one `[..., seed]` array per task to `[...]`."""
Statistic = Literal["iqm", "mean", "median"]
Word = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. One seed gives no interval."""

    value: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        value = format_score(self.value)
        if self.low is None or self.high is None:
            return value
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


def judge(candidate: ArrayLike, baseline: ArrayLike, maximize: bool = True) -> Verdict:
    return judge_tasks([candidate], [baseline], maximize)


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
) -> Verdict:
    """Decide by a permutation test, which unlike a bootstrap keeps its error rate at few seeds.

    The test is on ranks because the IQM ignores the extreme seeds: permuting it cannot tell five
    good seeds from five bad ones.
    """
    ours, theirs = _checked(candidate), _checked(baseline)
    difference = _contrast(
        ours, theirs, lambda a, b: aggregate_iqm(a) - aggregate_iqm(b), resamples
    )
    splits = math.prod(
        math.comb(len(a) + len(b), len(a)) for a, b in zip(ours, theirs, strict=True)
    )
    if 1 / splits > ERROR_RATE:
        return Verdict(
            "cannot tell",
            difference,
            f"There are too few seeds for a verdict ({_seeds(ours)} against {_seeds(theirs)}): "
            "even a clean sweep could be luck. Train at least 4 of each, and 10 if you can.",
        )
    p_higher, p_lower = rank_test(ours, theirs)
    higher, p_value = p_higher < p_lower, min(p_higher, p_lower)
    side = "higher" if higher else "lower"
    evidence = "one-sided p < 0.001" if p_value < 0.001 else f"one-sided p = {p_value:.3f}"
    word: Word = "cannot tell"
    if p_value > ERROR_RATE:
        reason = f"Luck in the seeds could explain the scores ({evidence}, above {ERROR_RATE})."
    elif np.sign(difference.value) != (1 if higher else -1):
        reason = f"Its seeds tend to score {side} ({evidence}), but its IQM is not {side}."
    else:
        word = "better" if higher == maximize else "worse"
        reason = f"Its seeds score {side} more often than luck explains ({evidence})."
    return Verdict(word, difference, reason + _beside_interval(word, difference))


def _beside_interval(word: Word, difference: Estimate) -> str:
    """What a reader needs to know where the interval seems to say otherwise."""
    if difference.low is None or difference.high is None:
        return ""
    holds_zero = difference.low <= 0 <= difference.high
    if word != "cannot tell" and holds_zero:
        return " The interval of the difference reaches 0, so the difference may be very small."
    if word == "cannot tell" and not holds_zero:
        return " The IQM's interval leaves out 0, but the runs overlap too much to confirm that."
    return ""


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


def _bootstrap(tasks: Sequence[Scores], aggregate: Aggregate, resamples: int) -> Estimate:
    """The expanded percentile interval (Hesterberg 2015), which widens for few seeds as t does."""
    from scipy.special import ndtr, stdtrit

    value, seeds = float(aggregate(tasks)), _seeds(tasks)
    if seeds < 2:
        return Estimate(value, None, None)
    replicates = np.concatenate([aggregate(batch) for batch in _resampled(tasks, resamples)])
    degrees = _degrees_of_freedom(tasks)
    reach = math.sqrt(seeds / (seeds - 1)) * stdtrit(degrees, (1 + CONFIDENCE) / 2)
    if degrees < _MIN_DEGREES_FOR_PERCENTILES:
        # Percentiles stay within the scores, and three seeds miss the truth one time in four.
        margin = reach * (replicates - value).std()
        low, high = value - margin, value + margin
    else:
        low, high = np.quantile(replicates, [ndtr(-reach), ndtr(reach)])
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
