"""Turns outbox events into MLflow calls, in such a way that repeating any of them is harmless."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from qsweep.pipeline.tracking import bulk
from qsweep.pipeline.tracking.logged_model import UnreadablePolicy, log_policy
from qsweep.pipeline.tracking.outbox import Event, Journal, digest
from qsweep.pipeline.tracking.sender_process import Report
from qsweep.pipeline.tracking.store import (
    ARTIFACT_ROOT_TAG,
    LocalStore,
    tracking_uri,
    without_credentials,
)

_KEY_TAG = "qsweep.key"
_PARENT_TAG = "mlflow.parentRunId"
_METRICS_PER_CALL = 1000
_MAX_PARAM_LENGTH = 6000
_MAX_WARNINGS = 5
_REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")


@dataclass
class _StoredRun:
    id: str
    experiment_id: str
    artifact_uri: str
    may_have_model: bool
    is_running: bool
    param_names: set[str]
    tags: dict[str, str]
    last_steps: dict[str, int]


class Mirror:
    """`note_progress` is called after the store has answered, with the size of the next upload."""

    def __init__(
        self, store: LocalStore | None, report: Report, note_progress: Callable[[int], None]
    ) -> None:
        self._client = MlflowClient(store.uri if store else tracking_uri())
        self._store = store
        self._report = report
        self._note_progress = note_progress
        self._experiment_ids: dict[str, str] = {}
        self._runs: dict[str, _StoredRun] = {}

    def forget(self) -> None:
        """Drop what is remembered of the store, which may have changed."""
        self._experiment_ids.clear()
        self._runs.clear()

    def deliver(self, journal: Journal, events: Iterable[Event]) -> None:
        by_run = defaultdict(list)
        for event in events:
            by_run[event.run].append(event)
        for key, its_events in by_run.items():
            # The first refusal may only mean that someone deleted the run meanwhile.
            for is_retry in (False, True):
                try:
                    self._update(journal, key, its_events, skip_refused=is_retry)
                    break
                except MlflowException as error:
                    if is_retry or error.error_code not in _REFUSALS:
                        raise
                    self.forget()

    def _update(self, journal: Journal, key: str, events: list[Event], skip_refused: bool) -> None:
        description = journal.description(key)
        if description is None:
            return
        run = self._find_or_create(journal, key, description, events[0].milliseconds)

        def send(action: Callable[..., None], *arguments: Any) -> None:
            try:
                action(run, *arguments)
            except MlflowException as error:
                if not skip_refused or error.error_code not in _REFUSALS:
                    raise
                self._warn(f"MLflow refused part of the run {description['name']}: {error}")
            self._note_progress(0)

        tags: dict[str, str] = {}
        metrics: dict[tuple[str, int], Metric] = {}
        files, ending = [], None
        for event in events:
            if event.kind == "open":
                ending = None
                tags.update(description["tags"])
            elif event.kind == "tags":
                tags.update(event.content)
            elif event.kind == "metrics":
                step, values = event.content
                for name, value in values.items():
                    point = Metric(_allowed(name), value, event.milliseconds, step)
                    metrics.setdefault((point.key, step), point)
            elif event.kind == "finish":
                ending = event
            else:
                files.append(event)

        if not run.is_running and not ending and any(event.kind == "open" for event in events):
            self._client.update_run(run.id, "RUNNING")
            run.is_running = True
        send(self._log_labels, description["params"], tags)
        send(self._log_metrics, list(metrics.values()))
        for event in files:
            send(self._log_file, journal.folder / event.content["file"], event)
        if ending:
            send(self._end, ending)
            self._runs.pop(key)

    def _find_or_create(
        self, journal: Journal, key: str, description: dict[str, Any], milliseconds: int
    ) -> _StoredRun:
        if key in self._runs:
            return self._runs[key]
        experiment_id = self._experiment_id(description["experiment"])
        found = self._client.search_runs(
            [experiment_id], f"tags.`{_KEY_TAG}` = '{key}'", max_results=1
        )
        tags = {_KEY_TAG: key}
        if (parent_key := description["parent"]) and (parent := journal.description(parent_key)):
            tags[_PARENT_TAG] = self._find_or_create(journal, parent_key, parent, milliseconds).id
        if found:
            stored = found[0]
        else:
            tags |= {_allowed(name): value for name, value in description["tags"].items()}
            stored = self._client.create_run(experiment_id, milliseconds, tags, description["name"])
        run = self._runs[key] = _StoredRun(
            id=stored.info.run_id,
            experiment_id=experiment_id,
            artifact_uri=stored.info.artifact_uri,
            may_have_model=bool(found),
            is_running=stored.info.status == "RUNNING",
            param_names=set(stored.data.params),
            tags=dict(stored.data.tags),
            last_steps={metric.key: metric.step for metric in stored.data.to_proto().metrics},
        )
        # A run whose parent was deleted and made again must point at the new one.
        self._log_labels(run, {}, tags)
        self._note_progress(0)
        return run

    def _experiment_id(self, name: str) -> str:
        if name in self._experiment_ids:
            return self._experiment_ids[name]
        # MLflow keeps a deleted experiment's name, and restoring it would bring its runs back.
        for free_name in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
            found = self._client.get_experiment_by_name(free_name)
            if found is None or found.lifecycle_stage == "active":
                break
        if free_name != name:
            self._warn(f"The MLflow experiment {name} was deleted, so runs go to {free_name}.")
        self._experiment_ids[name] = found.experiment_id if found else self._create(free_name)
        self._note_progress(0)
        return self._experiment_ids[name]

    def _create(self, experiment: str) -> str:
        # The kind makes the UI open on runs and charts instead of traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        location = None
        if self._store:
            tags[ARTIFACT_ROOT_TAG] = self._store.artifact_root
            location = f"{self._store.artifact_root}/{digest(experiment)[:8]}"
        try:
            return self._client.create_experiment(experiment, location, tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return self._client.get_experiment_by_name(experiment).experiment_id

    def _log_labels(self, run: _StoredRun, params: dict[str, str], tags: dict[str, str]) -> None:
        params = {_allowed(name): value[:_MAX_PARAM_LENGTH] for name, value in params.items()}
        tags = {_allowed(name): value for name, value in tags.items()}
        new_params = [Param(*item) for item in params.items() if item[0] not in run.param_names]
        new_tags = [RunTag(*item) for item in tags.items() if item not in run.tags.items()]
        self._log_rows(run, [], new_params)
        self._client.log_batch(run.id, tags=new_tags)
        run.param_names.update(params)
        run.tags.update(tags)

    def _log_metrics(self, run: _StoredRun, points: list[Metric]) -> None:
        revisited = {p.key for p in points if p.step <= run.last_steps.get(p.key, -math.inf)}
        for name in revisited:
            steps = {point.step for point in self._client.get_metric_history(run.id, name)}
            points = [point for point in points if point.key != name or point.step not in steps]
            self._note_progress(0)
        for point in points:
            run.last_steps[point.key] = max(point.step, run.last_steps.get(point.key, point.step))
        for start in range(0, len(points), _METRICS_PER_CALL):
            self._log_rows(run, points[start : start + _METRICS_PER_CALL], [])
            self._note_progress(0)
        self._report.metrics += len(points)

    def _log_rows(self, run: _StoredRun, metrics: list[Metric], params: list[Param]) -> None:
        if not (metrics or params):
            return
        if not (self._store and bulk.insert(self._store.database, run.id, metrics, params)):
            self._client.log_batch(run.id, metrics, params)

    def _log_file(self, run: _StoredRun, file: Path, event: Event) -> None:
        if not file.exists():
            return
        self._note_progress(file.stat().st_size)
        try:
            if event.kind == "model":
                log_policy(self._client, run.experiment_id, run.id, file, run.may_have_model)
                run.may_have_model = True
            else:
                # The client's own call would first fetch the whole run again.
                artifacts = get_artifact_repository(run.artifact_uri, self._client.tracking_uri)
                artifacts.log_artifact(str(file), event.content["folder"] or None)
            self._report.files += 1
        except UnreadablePolicy as error:
            self._warn(f"A policy could not be logged as an MLflow model: {error}")

    def _end(self, run: _StoredRun, event: Event) -> None:
        self._client.set_terminated(run.id, event.content, event.milliseconds)
        self._report.runs_ended += 1

    def _warn(self, message: str) -> None:
        message = without_credentials(message)
        if message not in self._report.warnings and len(self._report.warnings) < _MAX_WARNINGS:
            self._report.warnings.append(message)


def _allowed(name: str) -> str:
    """MLflow refuses a whole batch for one name with another character."""
    return re.sub(r"[^\w\-./ ]", "_", name)[:250]
