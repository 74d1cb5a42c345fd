"""Mirroring a sweep into MLflow: a parent run, with a child for each trial."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import digest
from qsweep.pipeline.sweep.inputs import MAY_GROW
from qsweep.pipeline.sweep.points import trial_config
from qsweep.pipeline.sweep.strategies import strategy_of
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Curve, SweepResult, Trial, places
from qsweep.pipeline.tracking.labels import params_read
from qsweep.pipeline.tracking.tracker import MlflowRun, Status, Tracker
from qsweep.pipeline.training.task import make_task

STATUS: dict[str, Status] = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}
WINNER_ORANGE, START_BLUE, GREY = "#ff7f0e", "#1f77b4", "#b0b0b0"
"""As in the report."""


class SweepRecording:
    """A resumed or extended sweep reopens its runs, and sending a trial again adds nothing.

    MLflow shows a metric's value at its highest step. So what an extension may change is logged
    at the number of seeds that the sweep has trained.
    """

    def __init__(
        self, tracker: Tracker, config: Config, identity: str, trial_runner: TrialRunner
    ) -> None:
        search, kind = config.sweep, config.sweep.sampler or strategy_of(config).name
        self._tracker, self._metric, self._sign = tracker, config.tuned_metric, search.sign
        self._key, self._step = f"sweep/{identity}/{search.test_seeds}", 0
        self._trial_runner, self._tag, self._seeds = trial_runner, identity[:4], len(search.seeds)
        unread = {name for name, value in search if value in (None, {})}
        search_params = flatten(search.model_dump(mode="json", exclude=MAY_GROW | unread), "sweep.")
        start = (
            {} if search.tasks else params_read(make_task(trial_config(config, {}, search.seeds)))
        )
        name = config.tracking.run_name or f"{self._tag} sweep {kind}"
        self._parent = tracker.run(self._key, name, dict(search_params) | start)

    @contextmanager
    def _run_of(self, trial: Trial) -> Iterator[MlflowRun]:
        run = self._tracker.run(
            # A refused trial may be tried again, and a run cannot change its params.
            f"{self._key}/{trial.number}/{digest([trial.point, bool(trial.refusal)])}",
            f"trial {trial.number}, sweep {self._tag}",
            trial.point,
            {"trial": trial.number, "state": trial.state, "note": trial.note},
            self._parent,
        )
        yield run
        if seconds := self._trial_runner.seconds(trial.point):
            run.trained_for(seconds)
        run.finish(STATUS[trial.state])

    def trial(self, trial: Trial) -> None:
        with self._run_of(trial) as run:
            for name, curve in self._curves(trial).items():
                for step, value in curve:
                    run.metrics(step, {name: value})
        self._tracker.flush()

    def _curves(self, trial: Trial) -> dict[str, Curve]:
        name = f"eval_{self._metric}"
        if any(seed.tasks for seed in trial.seeds):
            return {
                f"{name}/{task}/seed {seed.seed}": result.curve
                for seed in trial.seeds
                for task, result in seed.tasks.items()
            }
        # An IQM over seeds would change with each new seed, and MLflow keeps the first value.
        return {f"{name}/seed {seed.seed}": seed.curve for seed in trial.seeds}

    def standings(self, trials: Sequence[Trial]) -> None:
        ranks, self._step = places(trials, self._sign), sum(len(trial.seeds) for trial in trials)
        for trial in trials:
            with self._run_of(trial) as run:
                is_winner = ranks[trial.number] == 1
                run.tags({"is_winner": is_winner})
                colour = WINNER_ORANGE if is_winner else GREY if trial.number else START_BLUE
                run.present(self._name(trial, is_winner), colour)
                run.metrics(self._step, {"rank": ranks[trial.number]})
                if trial.value is not None:
                    run.metrics(self._step, {"value": trial.value, "seeds": len(trial.seeds)})
        self._tracker.flush()

    def _name(self, trial: Trial, is_winner: bool) -> str:
        seeds = len(trial.seeds)
        remarks = {
            "winner": is_winner,
            "start": trial.number == 0,
            "pruned": trial.state == "PRUNED",
            "failed": trial.state == "FAIL",
            f"{seeds}/{self._seeds} seeds": 0 < seeds < self._seeds,
        }
        said = ", ".join(remark for remark, holds in remarks.items() if holds)
        return f"trial {trial.number}{f' ({said})' if said else ''}, sweep {self._tag}"

    def finish(self, result: SweepResult, tested: Sequence[Trial], files: Sequence[Path]) -> None:
        scores = result.score.as_metrics("test_winner") | result.start_score.as_metrics(
            "test_start"
        )
        self._parent.metrics(self._step, scores)
        for trial in tested:
            for step, value in trial.curve:
                self._parent.metrics(step, {f"Test seeds/trial {trial.number}": value})
        self._parent.describe(
            f"Trial {result.winner} won. On the test seeds it scores {result.score}, and the "
            f"starting params {result.start_score}. Verdict: {result.verdict.word}. "
            "The artifact report.html says more."
        )
        self._parent.tags({"winner": result.winner, "verdict": result.verdict.word})
        for file in files:
            self._parent.artifact(file, file.name)
