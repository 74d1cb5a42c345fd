"""The test of a search's winner against the starting params, on seeds that the search never saw."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from qsweep.errors import QsweepError
from qsweep.pipeline.analysis.statistics import Estimate, Verdict, judge
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.runs.runner import NotStarted
from qsweep.pipeline.sweep.constraints import Judgement, constraints_of
from qsweep.pipeline.sweep.points import Points, as_tested, describe
from qsweep.pipeline.sweep.search import Observer, Search, SearchResult, failed
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import SeedResult, Trial, ranked

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Tested:
    """The starting params and the winner, each with the results of the test seeds."""

    start: Trial
    winner: Trial
    search: SweepConfig
    """The `sweep` section, with the condition that these results were scored under."""
    has_test: bool = True
    """Whether the test was made. If not, both have the results of the tuning seeds."""
    no_verdict: str = ""
    """Why their scores cannot be compared, if they cannot."""

    def judgements(self, trial: Trial) -> list[Judgement]:
        """How the winner or the start stands to each constraint."""
        return [constraint.judge(trial) for constraint in constraints_of(self.search)]

    def broken(self, trial: Trial) -> list[Judgement]:
        """The constraints that the winner or the start breaks."""
        return [judgement for judgement in self.judgements(trial) if judgement.word == "broken"]

    @property
    def verdict(self) -> Verdict:
        """Whether the winner is better than the starting params, paired seed by seed."""
        if self.winner.number == self.start.number:
            reason = "No trial beat the starting params on the tuning seeds."
            return Verdict("cannot tell", Estimate(0.0, None, None), reason)
        if not self.has_test:
            difference = Estimate((self.winner.value or 0) - (self.start.value or 0), None, None)
            return Verdict("cannot tell", difference, "sweep.max_minutes left no time for a test.")
        verdict = judge(self.winner.scores, self.start.scores, self.search.sign > 0, paired=True)
        if self.no_verdict:
            return verdict.withheld(self.no_verdict)
        return self._with_constraints(verdict)

    def _with_constraints(self, verdict: Verdict) -> Verdict:
        """The verdict on the score, overruled where only one side meets the constraints."""
        if broken := self.broken(self.winner):
            word = "cannot tell" if verdict.word == "better" else verdict.word
            reason = f"The winner breaks a constraint ({broken[0].constraint})."
            return Verdict(word, verdict.difference, reason)
        start_fails = [each for each in self.judgements(self.start) if each.is_clearly_broken]
        if start_fails and all(each.word == "met" for each in self.judgements(self.winner)):
            reason = (
                f"The winner meets a constraint that the starting params break "
                f"({start_fails[0].constraint}), which counts before the score."
            )
            return Verdict("better", verdict.difference, reason)
        return verdict


class Retest(Observer):
    """Keeps time for the test while the search runs, and then makes it.

    Args:
        trial_runner: Scores runs under the test's condition.
    """

    def __init__(self, config: Config, trial_runner: TrialRunner, search: Search) -> None:
        self._config = config.sweep
        self._as_tested = as_tested(config).sweep
        self._trial_runner = trial_runner
        self._search = search
        self._start = Points(config).start()
        # Only the test can judge the start on a constraint, against a rule or in other cases.
        is_other_condition = config.sweep.condition != self._as_tested.condition
        self._tests_any_winner = bool(
            config.sweep.constraints or config.evaluate.baselines or is_other_condition
        )
        self._has_begun = False
        trial_runner.time_limit.reserve = self.seconds

    def _is_needed(self, winner: Trial) -> bool:
        return winner.number != 0 or self._tests_any_winner

    def seconds(self) -> float:
        """The time that the test of the present leader would get."""
        leader = self._search.leader()
        if leader is None or not self._is_needed(leader):
            return 0.0
        trial_runner = self._trial_runner
        points = [self._start, leader.point] if leader.number else [self._start]
        runs = [trial_runner.seconds_a_seed(point) for point in points]
        seeds = len(self._config.test_seeds)
        return trial_runner.time_limit.share_for_test(runs, seeds, trial_runner.workers)

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        """Let idle workers begin with the starting params, once a test looks likely."""
        if self._has_begun or not self._trial_runner.has_trained:
            return
        leader = self._search.leader()
        if leader and self._is_needed(leader):
            self._has_begun = True
            self._trial_runner.start_when_idle(self._start, self._config.test_seeds)

    def finish(self, searched: SearchResult) -> tuple[SearchResult, Tested]:
        """Test the winner, and return the search's result as the test leaves it, and the test's.

        A winner that fails on a test seed is marked so among the trials, and gives way to the next.
        """
        self._trial_runner.time_limit.begin_test()
        trials, winner, ending = searched
        while True:
            untested = Tested(trials[0], winner, self._config, has_test=False)
            if not self._is_needed(winner):
                return SearchResult(trials, winner, ending), untested
            start, on_test_seeds = self._on_test_seeds(trials[0], winner)
            if not on_test_seeds.failure:
                break
            setting = describe(winner.point)
            failure = on_test_seeds.failure
            logger.warning("Trial %d failed with %s: %s", winner.number, setting, failure)
            trials = [on_test_seeds if trial is winner else trial for trial in trials]
            winner = ranked(trials, self._config.sign)[0]
        if len(start.seeds) < len(self._config.test_seeds):
            ending = "time"
        if not start.seeds:
            return SearchResult(trials, winner, ending), untested
        scale = self._trial_runner.scales(trials)
        no_verdict = self._trial_runner.why_no_verdict(winner.point)
        tested = Tested(scale(start), scale(on_test_seeds), self._as_tested, no_verdict=no_verdict)
        return SearchResult(trials, winner, ending), tested

    def _on_test_seeds(self, start: Trial, winner: Trial) -> tuple[Trial, Trial]:
        """Both trials with the results of those test seeds that there is time for."""
        seeds = self._config.test_seeds
        logger.info("Trial %d won. Testing it on up to %d fresh seeds.", winner.number, len(seeds))
        sides = [start, winner] if winner.number else [start]
        pairs = [[self._trial_runner.start(side.point, [seed]) for side in sides] for seed in seeds]
        results: list[list[SeedResult]] = [[] for _ in sides]
        for pair in pairs:
            for side, training, own in zip(sides, pair, results, strict=True):
                try:
                    own += training.result()
                except NotStarted:
                    return _with_seeds(start, winner, results)
                except QsweepError as error:
                    for other in chain.from_iterable(pairs):
                        other.withdraw()
                    return start, failed(side, error)
        return _with_seeds(start, winner, results)


def _with_seeds(
    start: Trial, winner: Trial, results: list[list[SeedResult]]
) -> tuple[Trial, Trial]:
    """Both trials with their results, on the seeds that both have had."""
    count = len(results[-1])
    return (
        replace(start, seeds=results[0][:count], estimate=None),
        replace(winner, seeds=results[-1], estimate=None),
    )
