"""The recorder, which puts runs into MLflow for every command."""

import re
import site
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis.baselines import AgainstBaseline
from qsweep.pipeline.cache.identity import user_modules
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.tracking.backend_store import CODE_FOLDER
from qsweep.pipeline.tracking.iqm_curves import IqmCurves, metrics_of
from qsweep.pipeline.tracking.labels import config_tag
from qsweep.pipeline.tracking.page import Page
from qsweep.pipeline.tracking.tracker import MAX_ERROR_LENGTH, MlflowRun, Tracker
from qsweep.pipeline.training.events import describe_step
from qsweep.pipeline.training.job import CurveRow, Job, Message

RETURN_CHARTS = {"eval_return": "Returns/evaluation", "return": "Returns/training"}
"""A second name to log each of these columns under, as MLflow shows names with a slash first."""


class Recorder:
    """One MLflow run that stands for several of qsweep's runs, with a child for each seed.

    That is a training, a benchmark's cell, a trial, or a whole sweep or benchmark. A later command
    that gives the same key adds to the same MLflow runs.

    Args:
        parent: The recorder that this one is folded under.
        colour: The colour of its curves and its seeds'. By default, MLflow's next one.
        charts: For some columns of the curves, a second name to log each under.
        iqm_curves: If given, the run also gets the IQM over its seeds' curves as they grow.
    """

    def __init__(
        self,
        tracker: Tracker,
        key: str,
        name: str,
        params: Mapping[str, Any],
        *,
        tags: Mapping[str, Any] | None = None,
        parent: "Recorder | None" = None,
        colour: str | None = None,
        charts: Mapping[str, str] = RETURN_CHARTS,
        iqm_curves: IqmCurves | None = None,
    ) -> None:
        self._tracker = tracker
        self._key = key
        self._name = name
        self._params = params
        self._tags = tags
        self._colour = colour
        self._charts = charts
        self._iqm_curves = iqm_curves
        self.run: MlflowRun = tracker.run(key, name, params, tags, parent.run if parent else None)
        if colour:
            self.run.present(colour=colour)
        self._seconds: dict[int, float] = {}
        self._logged_steps: dict[int, int] = {}
        self._seed_runs: dict[int, MlflowRun] = {}
        self._latest_rows: dict[int, tuple[int, float]] = {}
        """The step of each seed's latest new row, and the time at which that row came."""

    @property
    def seconds(self) -> float:
        """The time that its seeds have trained for."""
        return sum(self._seconds.values())

    def seed_run(self, seed: int) -> MlflowRun:
        """The child run of a seed, which starts when it is first needed."""
        if seed not in self._seed_runs:
            run = self._seed_runs[seed] = self._tracker.run(
                key=f"{self._key}/{seed}",
                name=f"seed {seed}: {self._name}",
                params={**self._params, "seed": seed},
                tags=self._tags,
                parent=self.run,
            )
            if self._colour:
                run.present(colour=self._colour)
        return self._seed_runs[seed]

    def observe(self, job: Job, message: Message) -> None:
        """Log a message from one of its seeds."""
        if not self._tracker.is_enabled:
            return
        if isinstance(message, CurveRow):
            self._log_row(job.seed, message)
        elif isinstance(message, RunRecord):
            self._log_record(job.task, message)
        if self._iqm_curves:
            for step, metrics in self._iqm_curves.add(job.seed, message):
                self.run.metrics(step, self._with_charts(metrics))

    def _log_row(self, seed: int, message: CurveRow) -> None:
        run = self.seed_run(seed)
        step = int(message.row["step"])
        if seed in self._logged_steps and step <= self._logged_steps[seed]:
            return  # A run that is taken up again repeats its rows.
        self._logged_steps[seed] = step
        metrics = metrics_of(message.row)
        if message.is_new:
            now = time.perf_counter()
            earlier_step, earlier_time = self._latest_rows.get(seed, (step, now))
            if step > earlier_step:
                metrics["steps_per_second"] = (step - earlier_step) / (now - earlier_time)
            self._latest_rows[seed] = step, now
        run.metrics(step, self._with_charts(metrics))
        if message.policy:
            run.artifact(message.policy, f"checkpoints/step-{step:010}.safetensors")

    def _with_charts(self, metrics: Row) -> Row:
        charted = {chart: metrics[name] for name, chart in self._charts.items() if name in metrics}
        return metrics | charted

    def _log_record(self, task: Task, record: RunRecord) -> None:
        run = self.seed_run(record.seed)
        self._seconds[record.seed] = record.seconds
        run.trained_for(record.seconds)
        self.run.trained_for(self.seconds)
        if record.policy:
            run.artifact(record.policy, "policy.safetensors")
            for name, file in _torso_modules(task).items():
                run.artifact(file, f"{CODE_FOLDER}/{name}")
            run.model(record.policy, _model_name(task.config, record.seed))
        else:
            run.tags({"diverged_at_step": record.step})
            run.describe(Page(f"Diverged at {describe_step(record.step)}"))
        scores = record.scores or {}
        run.metrics(0, {f"final_{name}": score for name, score in scores.items()})
        run.finish("FINISHED" if record.policy else "FAILED")

    def log_failure(self, seed: int, error: str) -> None:
        """End a seed's run with the error that stopped it."""
        run = self.seed_run(seed)
        run.tags({"error": error[:MAX_ERROR_LENGTH]})
        run.finish("FAILED")

    def log_curve(self, name: str, points: Iterable[tuple[float, float]]) -> None:
        """Log the value of one metric at each of its steps."""
        for step, value in points:
            self.run.metrics(int(step), {name: value})

    def log_baselines(
        self, verdicts: Mapping[str, AgainstBaseline], suffix: str = "", step: int | None = None
    ) -> None:
        """Log each baseline's score and metrics, and the verdict.

        Args:
            suffix: The end of each name.
            step: The metrics' step. Without one, they replace any earlier values.
        """
        for name, against in verdicts.items():
            difference = against.verdict.difference.as_metrics(f"over_{name}{suffix}")
            scores = {f"baseline_{name}{suffix}": against.iqm.value}
            # A baseline's name has no dot, so these cannot be taken for another baseline's score.
            for metric, iqm in against.metrics.items():
                scores[f"baseline_{name}.{metric}{suffix}"] = iqm.value
            if step is None:
                self.run.latest(scores | difference)
            else:
                self.run.metrics(step, scores | difference)
            self.run.tags({f"against_{name}{suffix}": against.verdict.word})

    def log_files(self, files: Iterable[Path], folder: str = "") -> None:
        """Log copies of files under their own names, in one folder of the run's artifacts."""
        for file in files:
            self.run.artifact(file, f"{folder}/{file.name}" if folder else file.name)


def _model_name(config: Config, seed: int) -> str:
    """The name of a seed's model, in which MLflow takes no dots, slashes or quotes."""
    env_name = config.env.id.rpartition(":")[2]
    config_name = config.tracking.run_name or config_tag(config)
    stem = re.sub(r"[^\w-]+", "-", f"{env_name}-{config_name}", flags=re.ASCII)[:150]
    return f"{stem}-seed-{seed}"


def _torso_modules(task: Task) -> dict[str, Path]:
    """The files of a user's torso that are not installed, by their paths from an import root."""
    roots = sorted({Path(entry).resolve() for entry in sys.path}, reverse=True)
    installed = [Path(folder).resolve() for folder in site.getsitepackages()]
    torso_alone = with_values(Config(), {"model.torso": task.config.model.torso})
    modules = {}
    for file in user_modules(torso_alone, task.session):
        root = next((root for root in roots if file.is_relative_to(root)), file.parent)
        if root not in installed:
            modules[file.relative_to(root).as_posix()] = file
    return modules
