"""Which of a race's trials leads, which are as good, and whether anything is left to gain."""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property

from qsweep.pipeline.sweep.race.ratings import Ratings
from qsweep.pipeline.sweep.trials import Trial, total_cost

NEGLIGIBLE = 0.005
"""The share of the best score's lead over trivial play that is too small to matter."""
UNSTEADY = 0.2
"""The share of that lead by which the seeds of a trial differ if some of them fail."""
TIES_ON_A_PLATEAU = 6
"""How many trials must share the best score for that to be taken as the task's best."""
PATIENCE = 30
"""How many runs of the leader's cost are spent without a gain before the race gives up."""
PATIENCE_IF_UNSTEADY = 80
"""The patience where some of the leader's seeds fail, which hides gains and leaves more."""


class Standings:
    """A race's trials, as the models rate them and as their final scores compare.

    Args:
        floor: The score of the better trivial policy.
        sign: 1 if a higher score is better, and -1 if a lower one is.
    """

    def __init__(self, ratings: Ratings, floor: float, sign: int) -> None:
        self.ratings = ratings
        self._sign = sign
        self._trials = ratings.trials
        numbers = [trial.number for trial in ratings.trials]
        self._utilities = dict(zip(numbers, ratings.utilities.tolist(), strict=True))
        self.best_first = sorted(
            ratings.trials,
            key=lambda trial: (trial.value is None, trial.excess, -self._utilities[trial.number]),
        )
        self._best = self.best_first[0]
        self.lead = _lead(self._best, floor, sign)
        """How far the best-rated trial's score lies above trivial play."""

    def is_as_good(self, trial: Trial) -> bool:
        """Whether a trial's final scores are those of the best-rated trial, or better."""
        return is_as_good(trial, self._best, self._sign, NEGLIGIBLE * self.lead)

    @cached_property
    def leader(self) -> Trial:
        """The best-rated trial, unless the start or a trial that costs less is as good.

        The rating also counts how soon a run learns, which is no reason to change the params.
        """
        best = self._best
        start = self._trials[0]
        if start.number == 0 and self.is_as_good(start):
            return start
        rivals = [trial for trial in self.best_first if len(trial.seeds) >= len(best.seeds)]
        as_good = [best, *filter(self.is_as_good, rivals)]
        # Costs count only above the start's, and only by about a factor of two.
        return min(as_good, key=lambda trial: round(math.log2(max(trial.cost or 1, 1))))

    @property
    def estimates(self) -> dict[int, float]:
        """Each trial's rating by its number. The leader's is raised, so that it ranks first."""
        return self._utilities | {self.leader.number: max(self._utilities.values()) + 1e-6}

    def cheapest(self) -> Trial:
        """The cheapest trial that is as good on the seeds that it has had."""
        as_good = [self.leader, *filter(self.is_as_good, self._trials)]
        return min(as_good, key=lambda trial: trial.cost or 1)

    @property
    def has_no_clue(self) -> bool:
        """Whether several runs all have one score, which trivial play has too."""
        scores = [score for trial in self._trials for score in trial.scores]
        return not self.lead and len(scores) >= TIES_ON_A_PLATEAU and len(set(scores)) == 1

    @property
    def has_converged(self) -> bool:
        """Whether more search is unlikely to gain anything.

        That is never so while the leader breaks a constraint, or is no better than trivial play.
        """
        leader = self.leader
        if leader.excess or not self.lead:
            return False
        scores = self._best.scores
        if max(scores) - min(scores) > UNSTEADY * self.lead:
            return self._cost_without_gain() >= PATIENCE_IF_UNSTEADY
        return self._is_on_a_plateau() or self._cost_without_gain() >= PATIENCE

    def _is_on_a_plateau(self) -> bool:
        """Whether many trials share a score that no run has beaten, as at a task's ceiling."""
        margin = NEGLIGIBLE * self.lead
        feasible = [trial for trial in self._trials if trial.is_feasible]
        shortfalls = [shortfall(trial, self._best, self._sign) for trial in feasible]
        ties = sum(abs(each) <= margin for each in shortfalls)
        return ties >= TIES_ON_A_PLATEAU and min(shortfalls) >= -margin

    def _cost_without_gain(self) -> float:
        """The cost of all trials after the first that was as good, in runs of the leader."""
        return self._cost_after(next(filter(self.is_as_good, self._trials), self._best))

    @property
    def cost_since_leader(self) -> float:
        """The cost of all trials after the leader, in runs of the leader."""
        return self._cost_after(self.leader)

    def _cost_after(self, first: Trial) -> float:
        later = [trial for trial in self._trials if trial.number > first.number]
        return total_cost(later) / max(self.leader.cost or 1, 1)


def _lead(trial: Trial, floor: float, sign: int) -> float:
    """How far a trial's mean score lies above trivial play, or 0 if it does not."""
    return max(sign * (statistics.fmean(trial.scores) - floor), 0)


def shortfall(trial: Trial, best: Trial, sign: int) -> float:
    """How far a trial's scores lie below another's on average, seed by seed where both had one."""
    by_seed = {seed.seed: seed.score or 0 for seed in best.seeds}
    mean = statistics.fmean(by_seed.values())
    gaps = [by_seed.get(seed.seed, mean) - (seed.score or 0) for seed in trial.seeds]
    return sign * statistics.fmean(gaps)


def is_as_good(trial: Trial, best: Trial, sign: int, margin: float) -> bool:
    """Whether a trial is feasible, and falls short of another by no more than a margin."""
    return trial.is_feasible and shortfall(trial, best, sign) <= margin


def cheapest_as_good(trials: Sequence[Trial], winner: Trial, floor: float, sign: int) -> Trial:
    """The cheapest trial that has as many seeds as the winner, and whose scores are as good."""
    margin = NEGLIGIBLE * _lead(winner, floor, sign)
    rivals = [trial for trial in trials if len(trial.seeds) >= len(winner.seeds)]
    as_good = [trial for trial in rivals if is_as_good(trial, winner, sign, margin)]
    return min([winner, *as_good], key=lambda trial: trial.cost or 1)
