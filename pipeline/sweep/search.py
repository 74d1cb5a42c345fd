"""The one loop of a sweep: ask Optuna for a point, train it, and tell Optuna its value.

Each proposal is made from the results of all but the last `generation_size - 1` before it. So
workers need not wait for each other, and yet no choice depends on which run ends first. Nor does
any depend on the budget, so a larger one only adds trainings at the end.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from optuna.trial import TrialState

from qsweep.errors import CannotWrite, QsweepError, UserError, in_users_code, without_local_paths
from qsweep.pipeline.analysis.statistics import Estimate, Verdict, format_score, judge
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.runs.executors import WorkerDiffers
from qsweep.pipeline.sweep.points import Point, Points, describe, trial_config
from qsweep.pipeline.sweep.pruning import MedianCurve, pruner_for
from qsweep.pipeline.sweep.strategies import Strategy, strategy_of
from qsweep.pipeline.sweep.study import Studies, quietly
from qsweep.pipeline.sweep.trial_runner import PendingTrial, TaskScales, TrialRunner
from qsweep.pipeline.sweep.trials import Trial, ranked

Observer = Callable[[Trial, list[Trial]], None]
"""A callback that is given a trial that has changed, and all the trials so far."""

logger = logging.getLogger("qsweep")


class SearchResult(NamedTuple):
    """The trials of a search, and its winner on the tuning seeds."""

    trials: list[Trial]
    winner: Trial
    is_cut_short: bool
    """Whether the time limit ended the search."""


class _UnderWay(NamedTuple):
    """A proposal whose training has been asked for, and whose value has not been told yet."""

    asked: int | None
    """The number of Optuna's trial."""
    number: int
    """The number of qsweep's trial, which a race may propose several times."""
    training: PendingTrial


class Search:
    """The search for the best point on the tuning seeds.

    It stores nothing. A later one makes the same choices again, from stored runs.
    """

    def __init__(
        self, config: Config, trial_runner: TrialRunner, strategy: Strategy | None = None
    ) -> None:
        self._config = config
        self._trial_runner = trial_runner
        self._strategy = strategy or strategy_of(config)(config)
        self._trials: list[Trial] = []
        self._seeds_given: dict[int, int] = {}
        """How many tuning seeds have been started, by trial number."""
        self._refused: list[Trial] = []
        self._told: dict[int, Trial] = {}
        """Each trial as it was when its value was told, by Optuna's number."""
        self._told_scales: TaskScales | None = None
        """The scales of the values that the study holds."""
        self._median_curve = MedianCurve()
        self._under_way: deque[_UnderWay] = deque()
        self._proposals = 0
        self._results = 0

    def run(self, observe: Observer = lambda *_: None) -> SearchResult:
        """Propose and train points until the budget, the time or the space is used up."""
        search = self._config.sweep
        self._observe = observe
        is_used_up = False
        with quietly():
            self._studies = Studies(self._strategy.sampler, search.direction)
            self._study = self._studies.new()
            while True:
                is_out_of_time = self._trial_runner.is_out_of_time
                if is_out_of_time:
                    self._withdraw_unstarted()
                is_over = is_out_of_time or is_used_up or self._proposals == self._strategy.length
                if not is_over and len(self._under_way) < search.generation_size:
                    is_used_up = not self._ask()
                elif self._under_way:
                    self._tell()
                else:
                    return self._result(is_used_up)

    def _ask(self) -> bool:
        """Start to train the sampler's next point, or return False if it has none left."""
        seeds = self._config.sweep.seeds
        strategy = self._strategy
        spent = [
            trial
            for trial in self._trials
            if trial.failure or self._seeds_given.get(trial.number) == len(seeds)
        ]
        try:
            proposal = strategy.ask(self._study, [trial.point for trial in spent + self._refused])
        except Exception as error:
            raise UserError(f"sweep.sampler failed: {in_users_code(error)}") from error
        if proposal is None:
            return False
        asked, point = proposal
        trial = next((trial for trial in self._trials if trial.point == point), None)
        if trial is None:
            trial = self._new_trial(point)
            if trial.refusal:
                self._refuse(asked, trial)
                return True
            self._trials.append(trial)
            if trial.failure:
                self._end(asked, TrialState.PRUNED)
                self._proposals += 1
                self._results += 1
                self._report(trial)
                return True
        given = self._seeds_given.get(trial.number, 0)
        pruner = None
        if strategy.prunes:
            pruner = pruner_for(trial_config(self._config, point), self._median_curve)
        stop = given + strategy.seeds_a_proposal
        self._seeds_given[trial.number] = stop
        training = self._trial_runner.start(point, seeds[given:stop], pruner)
        self._under_way.append(_UnderWay(asked, trial.number, training))
        self._proposals += 1
        return True

    def _new_trial(self, point: Point) -> Trial:
        trial = Trial(len(self._trials), point)
        try:
            if reason := self._trial_runner.refusal(point):
                return replace(trial, refusal=without_local_paths(reason))
            return replace(trial, conditions=self._trial_runner.conditions(point))
        except QsweepError as error:
            return _failed(trial, error)

    def _refuse(self, asked: int | None, trial: Trial) -> None:
        """Record a trial whose params are refused."""
        # Samplers ignore a failed trial, but keep away from a pruned one.
        self._end(asked, TrialState.PRUNED)
        counts = self._strategy.counts_refusals
        if counts or all(trial.refusal != other.refusal for other in self._refused):
            self._trials.append(trial)
            if counts:
                self._proposals += 1
                self._results += 1
            self._report(trial)
        self._refused.append(trial)

    def _tell(self) -> None:
        """Wait for the oldest training under way, and tell Optuna its value."""
        asked, number, training = self._under_way.popleft()
        trial = self._trials[number]
        try:
            seeds = training.result()
            if not trial.failure:
                trial = replace(trial, seeds=trial.seeds + seeds)
        except QsweepError as error:
            if not trial.failure:
                trial = _failed(trial, error)
        self._trials[number] = trial
        if self._strategy.prunes:
            self._median_curve.add(trial)
        if (
            trial.failure
            or trial.state == "PRUNED"
            or (trial.state == "FAIL" and self._strategy.counts_refusals)
        ):
            self._end(asked, TrialState.PRUNED)
        elif asked is not None:
            scale = self._trial_runner.scales(self._trials)
            self._told[asked] = trial
            self._study.tell(asked, self._strategy.value(scale(trial)))
            # Each task's scale follows its best run so far.
            if self._config.sweep.tasks and scale != self._told_scales:
                self._told_scales = scale
                values = {n: self._strategy.value(scale(told)) for n, told in self._told.items()}
                self._study = self._studies.with_values(self._study, values)
        self._results += 1
        self._report(trial)

    def _end(self, asked: int | None, state: TrialState) -> None:
        """End Optuna's trial without a value, if the proposal has such a trial."""
        if asked is not None:
            self._study.tell(asked, state=state)

    def _withdraw_unstarted(self) -> None:
        while self._under_way and self._under_way[-1].training.withdraw():
            self._end(self._under_way.pop().asked, TrialState.FAIL)
            self._proposals -= 1

    def _report(self, trial: Trial) -> None:
        note = f" ({trial.note})" if trial.note else ""
        log = logger.warning if trial.refusal or trial.failure else logger.info
        log(
            "%d/%d  Trial %d: %s%s with %s",
            self._results,
            self._strategy.length,
            trial.number,
            _outcome(trial),
            note,
            describe(trial.point),
        )
        self._observe(trial, self._ended())

    def _ended(self) -> list[Trial]:
        """The trials that have a result so far: a trained seed, or an error."""
        return [trial for trial in self._trials if trial.seeds or trial.refusal or trial.failure]

    def _result(self, is_used_up: bool) -> SearchResult:
        trials = list(map(self._trial_runner.scales(self._trials), self._ended()))
        if trials[1:] and all(trial.refusal for trial in trials[1:]):
            raise UserError(f"Every proposed trial was refused. Trial 1: {trials[1].refusal}")
        if all(trial.value is None for trial in trials):
            raise QsweepError(
                f"All {len(trials)} trials diverged or were refused, so there is no winner. "
                "Try a lower range for agent.learning_rate."
            )
        estimates = self._strategy.estimate(self._study, [trial.point for trial in trials])
        trials = [
            replace(trial, estimate=estimate if trial.seeds else None)
            for trial, estimate in zip(trials, estimates, strict=True)
        ]
        if is_used_up:
            logger.info(
                "The space is used up after %d trials, as none is trained twice.", len(trials)
            )
        is_cut_short = not is_used_up and self._results < self._strategy.length
        if is_cut_short:
            logger.info("sweep.max_minutes has ended the search. Run the same command to go on.")
        return SearchResult(trials, ranked(trials, self._config.sweep.sign)[0], is_cut_short)


def _failed(trial: Trial, error: QsweepError) -> Trial:
    """The trial as a failure of its own setting. Any other error ends the sweep."""
    if isinstance(error, WorkerDiffers | CannotWrite):
        raise error
    if trial.number == 0:
        kind = UserError if isinstance(error, UserError) else QsweepError
        raise kind(f"The starting params failed, so no trial can be judged. {error}") from error
    return replace(trial, seeds=[], estimate=None, failure=without_local_paths(str(error)))


def _outcome(trial: Trial) -> str:
    if trial.state != "COMPLETE":
        return trial.state.lower()
    if tasks := trial.seeds[-1].tasks:
        scores = (f"{name} {format_score(result.score or 0)}" for name, result in tasks.items())
        return f"{', '.join(scores)} on seed {trial.seeds[-1].seed}"
    count = len(trial.seeds)
    noun = "seeds" if count > 1 else "seed"
    return f"score {format_score(trial.value or 0)} on {count} {noun}"


@dataclass(frozen=True)
class Tested:
    """The starting params and the winner, each with the results of the test seeds."""

    start: Trial
    winner: Trial
    sign: int
    """1 if a higher score is better, and -1 if a lower one is."""
    no_verdict: str = ""
    """Why their scores cannot be compared, if they cannot."""

    @property
    def verdict(self) -> Verdict:
        """Whether the winner is better than the starting params, paired seed by seed."""
        if self.winner.number == self.start.number:
            reason = "No trial beat the starting params on the tuning seeds."
            return Verdict("cannot tell", Estimate(0.0, None, None), reason)
        verdict = judge(self.winner.scores, self.start.scores, self.sign > 0, paired=True)
        return verdict.withheld(self.no_verdict) if self.no_verdict else verdict


class Retest:
    """The test of the winner against the starting params, on the test seeds.

    The starting params are tested whoever wins, so any idle worker begins with them.
    """

    def __init__(self, config: Config, trial_runner: TrialRunner) -> None:
        self._search = config.sweep
        self._trial_runner = trial_runner
        point = Points(config).start()
        self._start_training = trial_runner.start(point, config.sweep.test_seeds, when_idle=True)

    def finish(self, searched: SearchResult) -> tuple[list[Trial], Tested]:
        """Test the winner, and return the trials and the test's results.

        A winner that fails on a test seed is marked so among the trials, and gives way to the next.
        """
        trials = searched.trials
        winner = self._as_winner(searched.winner)
        while winner.failure:
            setting = describe(winner.point)
            logger.warning("Trial %d failed with %s: %s", winner.number, setting, winner.failure)
            trials = [winner if trial.number == winner.number else trial for trial in trials]
            winner = self._as_winner(ranked(trials, self._search.sign)[0])
        start = self._on_test_seeds(trials[0])
        scale = self._trial_runner.scales(trials)
        no_verdict = self._trial_runner.why_no_verdict(winner.point)
        tested = Tested(
            start=scale(start), winner=scale(winner), sign=self._search.sign, no_verdict=no_verdict
        )
        return trials, tested

    def _as_winner(self, trial: Trial) -> Trial:
        logger.info(
            "Trial %d won. Testing it and the starting params on %d fresh seeds.",
            trial.number,
            len(self._search.test_seeds),
        )
        return self._on_test_seeds(trial)

    def _on_test_seeds(self, trial: Trial) -> Trial:
        training = self._start_training
        if trial.number:
            training = self._trial_runner.start(trial.point, self._search.test_seeds)
        try:
            return replace(trial, seeds=training.result(), estimate=None)
        except QsweepError as error:
            return _failed(trial, error)
