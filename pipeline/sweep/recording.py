"""Mirroring a sweep into MLflow: a parent run, with a child for each trial."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from qsweep.pipeline.config.keys import flatten, training_params
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import digest
from qsweep.pipeline.sweep.points import trial_config
from qsweep.pipeline.sweep.result import SweepResult
from qsweep.pipeline.sweep.trials import Trial
from qsweep.pipeline.tracking.tracker import Status, Tracker

STATUS: dict[str, Status] = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}


class SweepRecording:
    """A resumed or extended sweep reopens its runs, and sending a trial again adds nothing."""

    def __init__(self, tracker: Tracker, config: Config, identity: str) -> None:
        search = config.sweep
        self._tracker, self._metric = tracker, search.metric
        self._key = f"sweep/{identity}/{search.test_seeds}"
        self._params = dict(flatten(training_params(trial_config(config, {}, search.seeds))))
        own = flatten(search.model_dump(mode="json", exclude={"trials"}), "sweep.")
        name = config.tracking.run_name or f"sweep {search.sampler} {identity[:4]}"
        self._parent = tracker.run(self._key, name, dict(own))

    def trials(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            run = self._tracker.run(
                # A refused trial may be tried again, and a run cannot change its params.
                f"{self._key}/{trial.number}/{digest([trial.point, trial.state])}",
                f"trial {trial.number}",
                self._params | trial.point,
                {"trial": trial.number, "state": trial.state, "note": trial.note},
                self._parent,
            )
            for step, value in trial.curve:
                run.metrics(step, {f"eval_{self._metric}": value})
            if trial.value is not None:
                run.metrics(0, {"value": trial.value})
                self._parent.metrics(trial.number, {"trial_value": trial.value})
            run.finish(STATUS[trial.state])
        self._tracker.flush()

    def finish(self, result: SweepResult, files: Sequence[Path]) -> None:
        scores = {
            f"test_{name}_{part}".removesuffix("_value"): value
            for name, score in (("winner", result.score), ("start", result.start_score))
            for part, value in asdict(score).items()
            if value is not None
        }
        self._parent.metrics(len(result.trials), scores)
        self._parent.tags({"winner": result.winner, "verdict": result.verdict.word})
        for file in files:
            self._parent.artifact(file, file.name)
