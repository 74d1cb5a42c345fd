"""What the models of a race's runs say of each point: its score, and whether it is feasible."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.constraints import Constraint, constraints_of
from qsweep.pipeline.sweep.points import Point, has_curves_of_the_score, name_of
from qsweep.pipeline.sweep.race.surrogate import DECIMALS, Embedding, Surrogate, normalised
from qsweep.pipeline.sweep.trials import EarlierSweep, SeedResult, Trial

MAX_RUNS = 160
"""The most runs that a model is fitted to, since its work grows with their cube."""
FINAL_WEIGHT = 2
"""How many periodic evaluations at its step the final one counts as. It has more episodes."""
RUNS_TO_FORGET = 10
"""How many runs of its own a sweep needs to do without those of another task."""
PENALTY = 3.0
"""What a point that surely breaks a constraint loses, in standard deviations of the scores."""


class Run(NamedTuple):
    """One seed of one point."""

    point: Point
    result: SeedResult
    task: int = 0
    """0 for this sweep's own task, and another number for each earlier sweep of another task."""


class Ratings:
    """A model of the score and one of each constraint, fitted to all runs so far.

    Args:
        trials: The trials that have seeds.
        earlier: The sweeps whose runs count too.
    """

    def __init__(
        self,
        config: Config,
        embedding: Embedding,
        trials: Sequence[Trial],
        earlier: Sequence[EarlierSweep] = (),
    ) -> None:
        self.trials = trials
        self._config = config
        self._embedding = embedding
        runs = _runs(trials, earlier)
        targets = np.zeros(len(runs))
        # Another task has scores on another scale, of which only the order carries over.
        for task in {run.task for run in runs}:
            indices = [index for index, run in enumerate(runs) if run.task == task]
            targets[indices] = normalised([self._score(runs[index].result) for index in indices])
        kept = _most_telling(targets)
        self._scores = self._fitted([runs[index] for index in kept], targets[kept])
        self._slacks = [self._slack_model(each, runs) for each in constraints_of(config.sweep)]
        points = [trial.point for trial in trials]
        means = self._scores.predict(points).means
        self.utilities = (means - PENALTY * (1 - self._chances(points))).round(DECIMALS)
        """Each trial's rating. Higher is better, and 0 is an average run."""

    def _score(self, result: SeedResult) -> float:
        """A run's score, signed so that higher is better.

        One final score is noisy, so each point of the curve counts too, weighted by its step.
        """
        assert result.score is not None
        config = self._config
        score = result.score
        has_curve = result.curve[:-1] and result.status == "finished" and not config.tunes_area
        if has_curve and has_curves_of_the_score(config):
            last_step, _ = result.curve[-1]
            points = [*result.curve[:-1], (FINAL_WEIGHT * last_step, score)]
            total = math.fsum(weight * value for weight, value in points)
            score = total / sum(weight for weight, _ in points)
        return config.sweep.sign * score

    def _fitted(self, runs: Sequence[Run], targets: np.ndarray) -> Surrogate:
        points = [run.point for run in runs]
        return Surrogate(self._embedding, points, [run.result.seed for run in runs], targets)

    def _slack_model(self, constraint: Constraint, runs: Sequence[Run]) -> tuple[Surrogate, float]:
        """The model of a constraint's slack, and what no slack at all is on that model's scale."""
        runs = [run for run in runs if not run.task and constraint.metric in run.result.metrics]
        runs = runs[-MAX_RUNS:]
        targets = normalised([*constraint.slacks([run.result for run in runs]), 0])
        return self._fitted(runs, targets[:-1]), targets[-1]

    def _chances(self, points: Sequence[Point]) -> np.ndarray:
        """The probability that each point meets all the constraints."""
        chances = np.ones(len(points))
        for model, level in self._slacks:
            chances *= model.predict(points).chance_above(level)
        return chances

    def expected_gains(self, points: Sequence[Point], under_way: Sequence[Point]) -> np.ndarray:
        """What one more run of each point may add to the best rating (Gelbart et al. 2014)."""
        prediction = self._scores.predict(points, under_way)
        gains = self._scores.expected_improvement(prediction, self.utilities.max())
        return (gains * self._chances(points)).round(DECIMALS)


def _runs(trials: Sequence[Trial], earlier: Sequence[EarlierSweep]) -> list[Run]:
    """The earlier sweeps' runs that still count, followed by this one's own."""
    own = _results_of(trials)
    runs: dict[tuple[tuple[str, int], int], Run] = {}
    for number, sweep in enumerate(earlier, start=1):
        evidence = _results_of(sweep.trials)
        # A run that has been repeated with another score shows a change of the code or the data.
        repeated = evidence.keys() & own.keys()
        agrees = all(_scores_of(evidence[name]) == _scores_of(own[name]) for name in repeated)
        task = 0 if sweep.is_same_task and agrees else number
        if not task or len(own) < RUNS_TO_FORGET:
            runs |= {(name, task): run._replace(task=task) for name, run in evidence.items()}
    runs |= {(name, 0): run for name, run in own.items()}
    return list(runs.values())


def _results_of(trials: Sequence[Trial]) -> dict[tuple[str, int], Run]:
    """The runs that have a score, by their point's name and their seed."""
    return {
        (name_of(trial.point), result.seed): Run(trial.point, result)
        for trial in trials
        for result in trial.seeds
        if result.score is not None
    }


def _scores_of(run: Run) -> list[float | None]:
    """A run's score on each task, before any scaling."""
    return [result.score for result in run.result.tasks.values() or [run.result]]


def _most_telling(targets: np.ndarray) -> list[int]:
    """The indices of at most `MAX_RUNS` runs: the best ones, and the latest of the others."""
    best = np.argsort(-targets.round(DECIMALS), kind="stable")[: MAX_RUNS // 2].tolist()
    others = sorted(set(range(len(targets))) - set(best))
    return sorted(best + others[-MAX_RUNS // 2 :])
