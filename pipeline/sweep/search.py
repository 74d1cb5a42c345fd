"""The one loop of a sweep: ask the strategy for a point, train it, and record its result.

Each proposal is made from the results of all but at most `generation_size - 1` before it. So
workers need not wait for each other, and yet no choice depends on which run ends first. Nor does
any depend on a limit, so a larger one only adds trainings at the end.
"""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qsweep.errors import CannotWrite, QsweepError, UserError, without_local_paths
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.runs.executors import WorkerDiffers
from qsweep.pipeline.runs.runner import NotStarted
from qsweep.pipeline.sweep.constraints import constraints_of, total_excess
from qsweep.pipeline.sweep.fixed import Fixed
from qsweep.pipeline.sweep.pending_trial import PendingTrial
from qsweep.pipeline.sweep.points import Point, name_of
from qsweep.pipeline.sweep.race.race import Race
from qsweep.pipeline.sweep.strategy import Progress, Proposal, Strategy, why_no_race
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import EarlierSweep, Ending, Trial, ranked, total_cost

logger = logging.getLogger("qsweep")


class SearchResult(NamedTuple):
    """The trials of a search, and its winner on the tuning seeds."""

    trials: list[Trial]
    winner: Trial
    ending: Ending


class Observer:
    """Follows a search. This one does nothing."""

    def started(self, trial: Trial, seeds: Sequence[int]) -> None:
        """Take note that runs of a trial have been asked for."""

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        """Take note of a trial with the results of those seeds, or one that cannot be trained."""


class _UnderWay(NamedTuple):
    """A proposal whose training has been asked for, and whose result has not been told yet."""

    proposal: Proposal
    number: int
    """The number of its trial, which a race may propose several times."""
    training: PendingTrial


def strategy_for(
    config: Config, trial_runner: TrialRunner, earlier: Sequence[EarlierSweep] = ()
) -> Strategy:
    """The strategy that a sweep with these params uses."""
    return Fixed(config) if why_no_race(config) else Race(config, trial_runner, earlier)


class Search:
    """The search for the best point on the tuning seeds.

    It stores nothing. A later one makes the same choices again, from stored runs.
    """

    def __init__(
        self, config: Config, trial_runner: TrialRunner, strategy: Strategy | None = None
    ) -> None:
        self.config = config
        self.strategy = strategy or strategy_for(config, trial_runner)
        self._trial_runner = trial_runner
        self._constraints = constraints_of(config.sweep)
        self._observers: Sequence[Observer] = ()
        self._trials: list[Trial] = []
        self._numbers: dict[str, int] = {}
        """The number of each listed point's trial, by the point's name."""
        self._seeds_left: dict[str, int] = {}
        self._under_way: deque[_UnderWay] = deque()
        self._ending: Ending | None = None
        self._asked = 0
        self._proposals = 0
        """How many proposals count towards the strategy's limit."""
        self._cost = 0.0
        """The cost of those proposals, in runs of the starting params."""

    def run(self, *observers: Observer) -> SearchResult:
        """Propose and train points until a limit is reached, or the strategy has no more."""
        self._observers = observers
        while True:
            has_room = len(self._under_way) < self.config.sweep.generation_size
            if has_room and not self._ending and self._ask():
                continue
            if not self._under_way:
                return self._result()
            self._tell()

    def _ask(self) -> bool:
        """Start to train the strategy's next proposal, or return False if there is none now."""
        if self._proposals == self.strategy.max_proposals:
            self._ending = "limit"
            return False
        proposal = self.strategy.ask(self._progress())
        if proposal is None:
            return False
        point, seeds = proposal
        name = name_of(point)
        is_new = name not in self._numbers
        trial = self._new_trial(point) if is_new else self._trials[self._numbers[name]]
        cost = 0 if trial.refusal else (trial.cost or 1) * len(seeds)
        if round(self._cost + cost, 6) > self.strategy.max_cost:
            self._ending = "limit"
            return False
        self._asked += 1
        self._cost += cost
        if self.strategy.counts_refusals or not trial.refusal:
            self._proposals += 1
        if trial.refusal or trial.failure:
            self._give_up(trial)
            return True
        if is_new:
            self._list(trial)
        self._seeds_left[name] -= len(seeds)
        training = self._trial_runner.start(point, seeds, self.strategy.pruner(point))
        self._under_way.append(_UnderWay(proposal, trial.number, training))
        for observer in self._observers:
            observer.started(trial, seeds)
        return True

    def _progress(self) -> Progress:
        return Progress(
            trials=self._scaled(),
            under_way=[each.proposal for each in self._under_way],
            proposals=self._asked,
            seeds_left=self._seeds_left,
            seeds=len(self.config.sweep.seeds),
        )

    def _new_trial(self, point: Point) -> Trial:
        trial = Trial(len(self._trials), point)
        trial_runner = self._trial_runner
        try:
            if reason := trial_runner.refusal(point):
                return replace(trial, refusal=without_local_paths(reason))
            return replace(
                trial, conditions=trial_runner.conditions(point), cost=trial_runner.cost(point)
            )
        except QsweepError as error:
            return failed(trial, error)

    def _list(self, trial: Trial) -> None:
        name = name_of(trial.point)
        self._numbers[name] = trial.number
        self._seeds_left[name] = len(self.config.sweep.seeds)
        self._trials.append(trial)

    def _give_up(self, trial: Trial) -> None:
        """Record a new trial that cannot be trained."""
        is_known = trial.refusal and any(trial.refusal == other.refusal for other in self._trials)
        if self.strategy.counts_refusals or not is_known:
            self._list(trial)
            self._report(trial, ())
        self._seeds_left[name_of(trial.point)] = 0

    def _tell(self) -> None:
        """Wait for the oldest training under way, and record its result."""
        proposal, number, training = self._under_way.popleft()
        trial = self._trials[number]
        try:
            seeds = training.result()
            if not trial.failure:
                trial = replace(trial, seeds=trial.seeds + seeds)
        except NotStarted:
            # The later proposals must go too, or the next call would make other choices.
            self._under_way.clear()
            self._ending = "time"
            return
        except QsweepError as error:
            if not trial.failure:
                trial = failed(trial, error)
            self._seeds_left[name_of(trial.point)] = 0
        scaled = self._trial_runner.scales([*self._trials, trial])(trial)
        self._trials[number] = replace(trial, excess=total_excess(self._constraints, scaled))
        self._report(self._trials[number], proposal.seeds)

    def _report(self, trial: Trial, seeds: Sequence[int]) -> None:
        trials = self._scaled()
        self.strategy.tell(trials[trial.number], trials)
        for observer in self._observers:
            observer.ended(trials[trial.number], seeds)

    def _scaled(self) -> list[Trial]:
        """The trials, with their scores on several tasks put on one scale."""
        return list(map(self._trial_runner.scales(self._trials), self._trials))

    def ended_trials(self) -> list[Trial]:
        """The trials that have a result so far: a trained seed, or an error."""
        return [trial for trial in self._scaled() if trial.seeds or trial.refusal or trial.failure]

    def rated_trials(self) -> list[Trial]:
        """The trials that have a result so far, with the strategy's estimates."""
        trials = self.ended_trials()
        has_values = any(trial.value is not None for trial in trials)
        estimates = self.strategy.estimates(trials) if has_values else {}
        if not estimates:
            return trials
        return [replace(trial, estimate=estimates.get(trial.number)) for trial in trials]

    @property
    def share_done(self) -> float:
        """How much of its nearest limit the results so far have used, from 0 to 1."""
        told = self._proposals - len(self._under_way)
        strategy = self.strategy
        return max(told / strategy.max_proposals, total_cost(self._trials) / strategy.max_cost)

    def leader(self) -> Trial | None:
        """The trial that would win if the search ended now."""
        best = ranked(self.rated_trials(), self.config.sweep.sign)[:1]
        return next((trial for trial in best if trial.value is not None), None)

    def _result(self) -> SearchResult:
        trials = self.rated_trials()
        ending = self._ending or ("converged" if self.strategy.has_converged else "used up")
        if trials[1:] and all(trial.refusal for trial in trials[1:]) and ending != "time":
            raise UserError(f"Every proposed trial was refused. Trial 1: {trials[1].refusal}")
        if all(trial.value is None for trial in trials):
            raise QsweepError(
                f"All {len(trials)} trials diverged or were refused, so there is no winner. "
                "Try a lower range for agent.learning_rate."
            )
        return SearchResult(trials, ranked(trials, self.config.sweep.sign)[0], ending)


def failed(trial: Trial, error: QsweepError) -> Trial:
    """The trial as a failure of its own setting. Any other error ends the sweep."""
    if isinstance(error, WorkerDiffers | CannotWrite):
        raise error
    if trial.number == 0:
        kind = UserError if isinstance(error, UserError) else QsweepError
        raise kind(f"The starting params failed, so no trial can be judged. {error}") from error
    failure = without_local_paths(str(error))
    return replace(trial, seeds=[], estimate=None, excess=0.0, failure=failure)
