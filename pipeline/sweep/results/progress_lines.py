"""The terminal's line for each result of a search, with the leader and the time left."""

import logging
import math
from collections.abc import Callable, Sequence
from datetime import timedelta

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.sweep.points import Points, changes, describe
from qsweep.pipeline.sweep.search import Observer, Search
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Trial

logger = logging.getLogger("qsweep")


class ProgressLines(Observer):
    """Logs each result of a search.

    Args:
        seconds_after: Gives the time that the command needs once the search has ended.
    """

    def __init__(
        self,
        search: Search,
        trial_runner: TrialRunner,
        seconds_after: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self._search = search
        self._trial_runner = trial_runner
        self._seconds_after = seconds_after
        self._start = Points(search.config).start()
        self._results = 0
        self._cost = 0.0

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        if self._search.strategy.counts_refusals or not trial.refusal:
            self._results += 1
        self._cost += (trial.cost or 1) * len(seeds)
        note = f" ({trial.note})" if trial.note else ""
        setting = describe(changes(trial.point, self._start)) or "the starting params"
        log = logger.warning if trial.refusal or trial.failure else logger.info
        # Stored results come all at once, and nobody waits for them.
        status = self._status() if self._trial_runner.has_trained else ""
        log("%sTrial %d: %s%s with %s", status, trial.number, _outcome(trial), note, setting)

    def _status(self) -> str:
        """The leader and the time left, as the start of a line."""
        leader = self._search.leader()
        if leader is None:
            return ""
        strategy = self._search.strategy
        trial_runner = self._trial_runner
        proposals_left = strategy.max_proposals - self._results
        cost_left = min(
            strategy.max_cost - self._cost, proposals_left * self._cost / max(self._results, 1)
        )
        seconds = trial_runner.time_limit.seconds_for(cost_left) / trial_runner.workers
        seconds = min(seconds + self._seconds_after(), trial_runner.time_limit.seconds_left)
        time_left = timedelta(seconds=math.ceil(max(seconds, 0)))
        score = format_score(leader.value or 0)
        return f"[trial {leader.number} leads with {score}; up to {time_left} left]  "


def _outcome(trial: Trial) -> str:
    if trial.state != "COMPLETE":
        return trial.state.lower()
    remark = ", not feasible," if trial.excess else ""
    if tasks := trial.seeds[-1].tasks:
        scores = (f"{name} {format_score(result.score or 0)}" for name, result in tasks.items())
        return f"{', '.join(scores)} on seed {trial.seeds[-1].seed}{remark}"
    count = len(trial.seeds)
    noun = "seeds" if count > 1 else "seed"
    return f"score {format_score(trial.value or 0)} on {count} {noun}{remark}"
