"""Mirroring training into MLflow: a parent run, with a child for each seed."""

import re
import site
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis.baselines import AgainstBaseline
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.artifacts import Outputs, Row
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.provenance import Provenance
from qsweep.pipeline.runs.identity import user_modules
from qsweep.pipeline.runs.job import CurveRow, Message, RunResult
from qsweep.pipeline.tracking.backend_store import CODE_FOLDER
from qsweep.pipeline.tracking.labels import config_tag, params_read, promoted_from, run_name
from qsweep.pipeline.tracking.run_link import RunLink
from qsweep.pipeline.tracking.tracker import MlflowRun, Tracker, tracker_in
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.task import Task
from qsweep.pipeline.training.train_folder import TrainFolder

RETURN_CURVES = {"eval_return": "Returns/evaluation", "return": "Returns/training"}
"""MLflow puts the charts of names with a slash first, so these curves are also logged as those."""


def tracker_for(config: Config, needed: bool = True) -> Tracker:
    tracking = config.tracking
    return tracker_in(tracking.experiment, config.env.id, tracking.enabled and needed)


def open_runs(
    tracker: Tracker, key: str, name: str, params: Mapping[str, Any], seeds: Iterable[int]
) -> tuple[MlflowRun, dict[int, MlflowRun]]:
    parent = tracker.run(key, name, params)
    children = {
        seed: tracker.run(
            f"{key}/{seed}", f"seed {seed}: {name}", {**params, "seed": seed}, parent=parent
        )
        for seed in seeds
    }
    return parent, children


def reopen_runs(
    tracker: Tracker, trained: TrainFolder, link: RunLink, made: Provenance, tag: str | None
) -> tuple[MlflowRun, dict[int, MlflowRun]]:
    """`tag` names conditions other than training's, which get runs of their own."""
    as_trained = with_values(trained.task.config, {"env": trained.record.params["env"]})
    name, params = run_name(as_trained), params_read(replace(trained.task, config=as_trained))
    if tag:
        name, params = (
            f"{name}, under {tag}",
            params | dict(flatten(made.conditions, "scored_under.")),
        )
    parent, children = open_runs(tracker, link.key, name, params, trained.finished)
    parent.tags({f"conditions.{key}": value for key, value in made.conditions.items()})
    for seed, policy in made.policies.items():
        children[seed].tags({"policy_digest": policy})
    return parent, children


def log_baselines(
    run: MlflowRun, step: int, verdicts: Mapping[str, AgainstBaseline], suffix: str = ""
) -> None:
    for name, found in verdicts.items():
        difference = found.verdict.difference.as_metrics(f"over_{name}{suffix}")
        run.metrics(step, {f"baseline_{name}{suffix}": found.iqm.value} | difference)
        run.tags({f"against_{name}{suffix}": found.verdict.word})


def measures(row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in ("seed", "step")}


def with_return_curves(values: Row) -> Row:
    return values | {shown: values[name] for name, shown in RETURN_CURVES.items() if name in values}


def aggregate(rows: Sequence[Row]) -> Row:
    """The IQM over seeds of each measure that some seed has."""
    names = dict.fromkeys(name for row in rows for name in measures(row))
    return {name: iqm([row[name] for row in rows if name in row]) for name in names}


def log_model(run: MlflowRun, policy: Path | bytes, config: Config, seed: int) -> None:
    """The policy as a file, and as a model that can be registered."""
    run.artifact(policy, "policy.safetensors")
    for name, file in _torso_modules(config).items():
        run.artifact(file, f"{CODE_FOLDER}/{name}")
    run.model(policy, _model_name(config, seed))


def _model_name(config: Config, seed: int) -> str:
    """MLflow refuses dots, slashes and quotes in it."""
    words = (config.env.id.rpartition(":")[2], config.tracking.run_name or config_tag(config))
    return re.sub(r"[^\w-]+", "-", "-".join(words), flags=re.ASCII)[:150] + f"-seed-{seed}"


def _torso_modules(config: Config) -> dict[str, Path]:
    """The files of a user's torso that are not installed, by their paths from an import root."""
    roots = sorted({Path(entry).resolve() for entry in sys.path}, reverse=True)
    installed = [Path(folder).resolve() for folder in site.getsitepackages()]
    modules = {}
    for file in user_modules(with_values(Config(), {"model.torso": config.model.torso})):
        root = next((root for root in roots if file.is_relative_to(root)), file.parent)
        if root not in installed:
            modules[file.relative_to(root).as_posix()] = file
    return modules


class TrainingRecording:
    """An observer of the runs of `train.seeds`. A resumed command has the same `attempt`."""

    def __init__(self, tracker: Tracker, task: Task, outputs: Outputs, attempt: str) -> None:
        config = task.config
        self._tracker, self._task, self._outputs = tracker, task, outputs
        self._attempt = attempt
        name = run_name(config) if config.tracking.enabled else ""
        self._parent, self._children = open_runs(
            tracker, self._attempt, name, params_read(task), config.train.seeds
        )
        if config.tracking.enabled and (trial := promoted_from(config)):
            self._parent.tags({"promoted_from": trial})
        self._reached = dict.fromkeys(config.train.seeds, -config.train.offline_updates)
        """The step of each seed's latest row."""
        self._reached_at: dict[int, float] = {}
        self._random: Row = {}
        self._results: dict[int, RunResult] = {}
        self._unaggregated: dict[int, list[Row]] = defaultdict(list)

    def __call__(self, seed: int, message: Message) -> None:
        if not self._task.config.tracking.enabled:
            return
        if isinstance(message, CurveRow) and message.row["step"] > self._reached[seed]:
            self._log_row(seed, message)
            self._log_aggregates()
        elif isinstance(message, RunResult):
            self._results[seed] = message
            self._children[seed].trained_for(message.seconds)
            self._parent.trained_for(sum(result.seconds for result in self._results.values()))
            if message.status == "diverged":
                # It is played now, between runs, where it cannot touch the state of one.
                scores = {} if self._task.config.train.is_offline else random_score(self._task)
                self._random = scores | {f"eval_{name}": score for name, score in scores.items()}
                self._children[seed].tags({"diverged_at_step": message.step})
                self._children[seed].finish("FAILED")
            self._log_aggregates()

    def _log_row(self, seed: int, message: CurveRow) -> None:
        run, step, now = self._children[seed], int(message.row["step"]), time.perf_counter()
        values = measures(message.row)
        if message.is_new:
            if then := self._reached_at.get(seed):
                values["steps_per_second"] = (step - self._reached[seed]) / (now - then)
            self._reached_at[seed] = now
        self._reached[seed] = step
        run.metrics(step, with_return_curves(values))
        if message.policy:
            run.artifact(message.policy, f"checkpoints/step-{step:010}.safetensors")
        self._unaggregated[step].append(message.row)

    def _log_aggregates(self) -> None:
        """Log the steps that every seed has passed or ended before."""
        running = [step for seed, step in self._reached.items() if seed not in self._results]
        passed = min(running, default=max(self._reached.values()))
        for step in sorted(step for step in self._unaggregated if step <= passed):
            rows = self._unaggregated.pop(step)
            # Under an episode budget, one seed's last row falls between the others' rows.
            if len(rows) == sum(last >= step for last in self._reached.values()):
                results = self._results.values()
                lost = sum(
                    result.status == "diverged" and result.step <= step for result in results
                )
                stand_ins = [self._random_row(rows)] * lost if lost else []
                self._parent.metrics(step, with_return_curves(aggregate(rows + stand_ins)))

    def finish(self) -> None:
        """Log the files that were written, and tell later stages which MLflow run made them."""
        outputs = self._outputs
        if self._task.config.tracking.enabled:
            RunLink(self._attempt).save(outputs)
            self._parent.artifact(outputs.curves, outputs.curves.name)
            for seed in (seed for seed, result in self._results.items() if result.policy):
                log_model(self._children[seed], outputs.policy(seed), self._task.config, seed)
            self._tracker.flush()

    def _random_row(self, rows: Sequence[Row]) -> Row:
        """What a diverged seed counts as, in the scores that `rows` have."""
        return {name: score for name, score in self._random.items() if any(name in r for r in rows)}
