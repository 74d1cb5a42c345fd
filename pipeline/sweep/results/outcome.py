"""What follows from a finished sweep's records: its test, its baselines and its decision."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from qsweep.pipeline.analysis.baselines import AgainstBaseline, judge_against, with_metrics
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.points import Point, as_tested, changes
from qsweep.pipeline.sweep.retest import Tested
from qsweep.pipeline.sweep.trials import Decision, Records, Trial


@dataclass(frozen=True)
class Outcome:
    """A finished sweep, as the terminal, the report, the files and MLflow all tell of it."""

    records: Records

    @cached_property
    def config(self) -> Config:
        """The starting params, with the space that was searched."""
        return stored_config(self.records.params)

    @cached_property
    def tested(self) -> Tested:
        records = self.records
        start, winner = records.tested
        search = (as_tested(self.config) if records.has_test else self.config).sweep
        return Tested(start, winner, search, records.has_test, records.no_verdict)

    @property
    def changes(self) -> Point:
        """What the winner changes in the starting params."""
        return changes(self.tested.winner.point, self.tested.start.point)

    @property
    def winners_value(self) -> float | None:
        """The winner's value on the tuning seeds."""
        return self.records.trials[self.tested.winner.number].value

    @property
    def cheapest(self) -> Trial:
        """The cheapest trial that is as good as the winner."""
        number = self.records.cheapest
        return self.records.trials[self.tested.winner.number if number is None else number]

    @cached_property
    def baselines(self) -> dict[str, dict[str, AgainstBaseline]]:
        """The verdict on the winner against each baseline, by task and name."""
        records = self.records
        maximize = self.config.sweep.sign > 0
        verdicts = {}
        for task, baselines in records.baselines.items():
            results = {seed.seed: seed.tasks.get(task, seed) for seed in self.tested.winner.seeds}
            scores = {seed: result.score or 0 for seed, result in results.items()}
            verdicts[task] = judge_against(scores, baselines, maximize, len(records.baselines))
            if task in records.baseline_metrics:
                metrics = {seed: result.metrics for seed, result in results.items()}
                theirs = records.baseline_metrics[task]
                verdicts[task] = with_metrics(verdicts[task], metrics, theirs)
        return verdicts

    def is_ahead_of(self, names: Collection[str] | None = None) -> bool:
        """Whether the winner's score lies above each of these baselines, or above all there are."""
        return all(
            self.config.sweep.sign * against.verdict.difference.value > 0
            for verdicts in self.baselines.values()
            for name, against in verdicts.items()
            if names is None or name in names
        )

    @property
    def decision(self) -> Decision:
        """Whether to promote the winner, which must be better or alone in meeting a constraint."""
        tested = self.tested
        mends = tested.broken(tested.start) and not tested.broken(tested.winner)
        if tested.verdict.word == "better" or (mends and tested.has_test):
            return "promote"
        return "keep"

    @property
    def headline(self) -> str:
        """The decision, as a short sentence without its full stop."""
        if self.decision == "promote":
            return f"Promote trial {self.tested.winner.number}"
        return "Keep your params"
