"""The test of the winner against the starting params, on seeds that had no say in the choice."""

from dataclasses import dataclass, replace

from qsweep.pipeline.analysis.statistics import Estimate, Verdict, judge
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.search import SearchResult
from qsweep.pipeline.sweep.trainings import Trainings
from qsweep.pipeline.sweep.trials import Trial


@dataclass(frozen=True)
class Tested:
    """Two trials, each with the results of the test seeds."""

    start: Trial
    winner: Trial
    sign: int

    @property
    def verdict(self) -> Verdict:
        if self.winner.number == self.start.number:
            reason = "No trial beat the starting params on the tuning seeds."
            return Verdict("cannot tell", Estimate(0.0, None, None), reason)
        return judge(self.winner.scores, self.start.scores, self.sign > 0)


class Retest:
    """The starting params are tested whoever wins, so any idle worker begins with them."""

    def __init__(self, config: Config, trainings: Trainings) -> None:
        self._search, self._trainings, point = config.sweep, trainings, Points(config).start()
        self._of_start = trainings.start(point, config.sweep.test_seeds, when_idle=True)

    def finish(self, found: SearchResult) -> Tested:
        of_winner = self._of_start
        if found.winner.number:
            of_winner = self._trainings.start(found.winner.point, self._search.test_seeds)
        scale = self._trainings.scales(found.trials)
        winner, start = (
            scale(replace(trial, seeds=training.result(), estimate=None))
            for trial, training in ((found.winner, of_winner), (found.trials[0], self._of_start))
        )
        return Tested(start, winner, self._search.sign)
