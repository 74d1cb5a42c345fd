"""Turns outbox events into MLflow calls, in such a way that repeating any of them is harmless."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.tracking.context.default_context import DefaultRunContext

from qsweep.pipeline.tracking.backend_store import (
    COLOUR_TAG,
    EXPERIMENT_ID,
    NOTE_TAG,
    OWN_ARTIFACTS,
    PARENT_TAG,
    RUN_ID,
    SECONDS_TAG,
    SERIES_TAG,
    artifact_root,
    client_uri,
    store_address,
)
from qsweep.pipeline.tracking.delivery import Report
from qsweep.pipeline.tracking.experiments import (
    is_active,
    next_colour,
    open_experiment,
    save_overview,
)
from qsweep.pipeline.tracking.logged_model import UnreadablePolicy, create_model
from qsweep.pipeline.tracking.outbox import Event, Journal, Outbox, Upload
from qsweep.pipeline.tracking.refusals import RefusedEvents, is_refusal, refused_among, status_of
from qsweep.pipeline.tracking.views import TOP_LEVEL

_KEY_TAG = "qsweep.key"
_USER_TAG = "mlflow.user"
_METRICS_PER_CALL = 1000
_MAX_PARAM_LENGTH = 6000

Refused = Iterator[tuple[Event, Exception]]
"""The events that the store has refused, each with its error."""


@dataclass
class _StoredRun:
    """What the mirror remembers of a run in the store, so that it need not ask again."""

    id: str
    experiment_id: str
    start_time: int
    end_time: int | None
    may_have_model: bool
    status: str
    param_names: set[str]
    tags: dict[str, str]
    last_steps: dict[str, int]
    last_values: dict[str, float]
    model_id: str | None

    @property
    def address(self) -> str:
        """The address of its page within MLflow's UI."""
        return f"#/experiments/{self.experiment_id}/runs/{self.id}"

    def with_ids(self, text: str) -> str:
        """A description or a view, with the run's ids in place of their placeholders."""
        text = text.replace(OWN_ARTIFACTS, f"{self.address}/artifacts", 1)
        return text.replace(RUN_ID, self.id).replace(EXPERIMENT_ID, self.experiment_id)


class Mirror:
    """Sends events to the store. It leaves the content of files to the `Uploader`.

    Args:
        root: The project's folder.
        note_progress: Called after each answer from the store, with 0 for the bytes to upload.
    """

    def __init__(self, root: Path, report: Report, note_progress: Callable[[int], None]) -> None:
        self._client = MlflowClient(client_uri(root))
        self._root = root
        self._report = report
        self._note_progress = note_progress
        self._experiment_ids: dict[str, str] = {}
        self._active_ids: set[str] = set()
        self._runs: dict[str, _StoredRun] = {}
        self._changed_lists: set[str] = set()
        """The experiments in which a top-level run has begun or ended since their last overview."""
        self._refused = RefusedEvents(Outbox.of_current_store(root), report)

    def forget(self) -> None:
        """Drop what is remembered of the store, which may have changed."""
        self._experiment_ids.clear()
        self._active_ids.clear()
        self._runs.clear()

    def deliver(self, journal: Journal, events: Iterable[Event]) -> None:
        """Send some of a journal's events, and set aside those that the store refuses."""
        by_run = defaultdict(list)
        for event in events:
            by_run[event.run].append(event)
        for key, run_events in by_run.items():
            if (description := journal.description(key)) is None:
                continue
            if next(self._update(journal, description, run_events), None):
                # The first error may only mean that someone has deleted the run meanwhile.
                self.forget()
                for event, error in self._update(journal, description, run_events):
                    self._refused.add(journal, event, error)
        while self._changed_lists:
            # A user may be allowed to add runs and not to change their experiment.
            with _unless_refused():
                save_overview(self._client, self._changed_lists.pop())
            self._note_progress(0)

    def close(self) -> None:
        """Close the journal of refused events."""
        self._refused.close()

    def _update(
        self, journal: Journal, description: dict[str, Any], events: list[Event]
    ) -> Refused:
        """Send one run's events, and yield the parts that are refused."""
        first = events[0]
        try:
            run = self._find_or_create(journal, first.run, description, first.milliseconds)
        except Exception as error:
            # These two say that the address or the credentials are wrong, and not the record.
            is_shut_out = status_of(error) in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
            has_reached_store = bool(self._experiment_ids or self._active_ids)
            if not is_refusal(error) or (is_shut_out and not has_reached_store):
                raise
            yield from [(event, error) for event in events]
            return
        tags = {}
        ending = None
        is_opened = False
        latest = {}
        view = None
        for event in events:
            if event.kind == "open":
                tags.update(description["tags"])
                is_opened = True
                ending = None
            elif event.kind == "tags":
                tags.update(event.content)
            elif event.kind == "latest":
                latest.update(event.content)
            elif event.kind == "view":
                view = event.content
            elif event.kind == "finish":
                ending = event
        if is_opened and not ending and run.status != "RUNNING":
            self._client.update_run(run.id, "RUNNING")
            run.status = "RUNNING"
        yield from self._log_labels(run, first, description["params"], tags)
        if is_opened and SERIES_TAG in tags:
            with _unless_refused():
                self._replace_earlier(run)
        if (is_opened or ending) and not description["parent"]:
            self._changed_lists.add(run.experiment_id)
        if view:
            name, value = view
            with _unless_refused():
                self._client.set_experiment_tag(run.experiment_id, name, run.with_ids(value))
            self._note_progress(0)
        metrics = [event for event in events if event.kind == "metrics"]
        metrics += _as_next_steps(run, latest, events[-1])
        # A model carries its run's final scores, so it must be there before them.
        finals = [event for event in metrics if any(map(_is_final, event.content[1]))]
        yield from self._log_metrics(run, [event for event in metrics if event not in finals])
        for event in events:
            if event.kind in ("artifact", "model"):
                yield from refused_among(
                    [event], lambda batch: self._leave_to_upload(run, journal, batch[0])
                )
        yield from self._log_metrics(run, finals)
        if ending:
            yield from refused_among([ending], lambda batch: self._end(run, batch[0]))

    def _find_or_create(
        self, journal: Journal, key: str, description: dict[str, Any], milliseconds: int
    ) -> _StoredRun:
        if key in self._runs:
            return self._runs[key]
        experiment_id = self._chosen_id(description) or self._experiment_id(
            description["experiment"]
        )
        query = f"tags.`{_KEY_TAG}` = '{key}'"
        matches = self._client.search_runs([experiment_id], query, max_results=1)
        tags = {_KEY_TAG: key, _USER_TAG: DefaultRunContext().tags()[_USER_TAG]}
        parent_key = description["parent"]
        parent_description = journal.description(parent_key) if parent_key else None
        if parent_description:
            parent = self._find_or_create(journal, parent_key, parent_description, milliseconds)
            tags[PARENT_TAG] = parent.id
            if COLOUR_TAG in parent.tags:
                tags[COLOUR_TAG] = parent.tags[COLOUR_TAG]
        elif not matches:
            tags |= next_colour(self._client, experiment_id)
        if matches:
            stored = matches[0]
        else:
            stored = self._client.create_run(experiment_id, milliseconds, tags, description["name"])
        if stored.data.tags.get(PARENT_TAG) != tags.get(PARENT_TAG) and PARENT_TAG in tags:
            # Its parent was deleted and has been made again.
            self._client.set_tag(stored.info.run_id, PARENT_TAG, tags[PARENT_TAG])
        models = stored.outputs.model_outputs if stored.outputs else []
        self._runs[key] = _StoredRun(
            model_id=models[-1].model_id if models else None,
            id=stored.info.run_id,
            experiment_id=experiment_id,
            start_time=stored.info.start_time,
            end_time=stored.info.end_time,
            may_have_model=bool(matches),
            status=stored.info.status,
            param_names=set(stored.data.params),
            tags=dict(stored.data.tags),
            last_steps={metric.key: metric.step for metric in stored.data.to_proto().metrics},
            last_values=dict(stored.data.metrics),
        )
        self._note_progress(0)
        return self._runs[key]

    def _replace_earlier(self, run: _StoredRun) -> None:
        """Make this the only top-level run of its series, with the earlier one under it."""
        if run.tags.pop(PARENT_TAG, None):
            self._client.delete_tag(run.id, PARENT_TAG)
        query = f"tags.`{SERIES_TAG}` = '{run.tags[SERIES_TAG]}' AND {TOP_LEVEL}"
        for other in self._client.search_runs([run.experiment_id], query):
            if other.info.run_id != run.id:
                note = f"[A later result]({run.address}) has replaced this one."
                tags = [
                    RunTag(PARENT_TAG, run.id),
                    RunTag(NOTE_TAG, f"{note}\n\n{other.data.tags.get(NOTE_TAG, '')}"),
                ]
                self._client.log_batch(other.info.run_id, tags=tags, synchronous=True)
        self._note_progress(0)

    def _chosen_id(self, description: dict[str, Any]) -> str | None:
        """The id that MLFLOW_EXPERIMENT_ID gave, if this store has that experiment."""
        chosen = description.get("experiment_ids", {}).get(store_address())
        if chosen and chosen not in self._active_ids:
            if not is_active(self._client, chosen):
                self._report.warn(
                    f"MLflow has no active experiment {chosen}, which MLFLOW_EXPERIMENT_ID names, "
                    f"so runs go to {description['experiment']}."
                )
                return None
            self._active_ids.add(chosen)
        return chosen

    def _experiment_id(self, name: str) -> str:
        if name not in self._experiment_ids:
            experiment_id, free_name = open_experiment(
                self._client, name, artifact_root(self._root)
            )
            if free_name != name:
                self._report.warn(
                    f"The MLflow experiment {name} was deleted, so runs go to {free_name}."
                )
            self._experiment_ids[name] = experiment_id
            self._note_progress(0)
        return self._experiment_ids[name]

    def _log_batch(self, run: _StoredRun, rows: Sequence[Any]) -> None:
        metrics = [row for row in rows if type(row) is Metric]
        params = [row for row in rows if type(row) is Param]
        tags = [row for row in rows if type(row) is RunTag]
        self._client.log_batch(run.id, metrics, params, tags, synchronous=True)
        self._note_progress(0)

    def _log_labels(
        self, run: _StoredRun, event: Event, params: dict[str, str], tags: dict[str, str]
    ) -> Refused:
        """Send the params and tags that the run does not have yet."""
        params = {_allowed(name): value[:_MAX_PARAM_LENGTH] for name, value in params.items()}
        tags = {_allowed(name): value for name, value in tags.items()}
        if NOTE_TAG in tags:
            tags[NOTE_TAG] = run.with_ids(tags[NOTE_TAG])
        new = [Param(name, value) for name, value in params.items() if name not in run.param_names]
        new += [RunTag(*item) for item in tags.items() if item not in run.tags.items()]
        for label, error in refused_among(new, lambda rows: self._log_batch(run, rows)):
            # Any event of a run brings the params of its description with it.
            refused_tags = {label.key: label.value} if isinstance(label, RunTag) else {}
            yield event._replace(kind="tags", content=refused_tags), error
        run.param_names.update(params)
        run.tags.update(tags)

    def _log_metrics(self, run: _StoredRun, events: list[Event]) -> Refused:
        """Send the first value of each metric at each step, unless the store has one already."""
        firsts: dict[tuple[str, int], Metric] = {}
        # A model shows every value that it was ever given, so it gets only the first of each score.
        known = set(run.last_steps)
        for event in events:
            step, values = event.content
            for name, value in values.items():
                model = run.model_id if _is_final(name) and _allowed(name) not in known else None
                known.add(_allowed(name))
                point = Metric(_allowed(name), value, event.milliseconds, step, model_id=model)
                # The store has a value at a metric's last step, so its history need not be read.
                if step != run.last_steps.get(point.key):
                    firsts.setdefault((point.key, step), point)
        maybe_stored = {key for key, step in firsts if step < run.last_steps.get(key, -math.inf)}
        for name in maybe_stored:
            for stored in self._client.get_metric_history(run.id, name):
                firsts.pop((name, stored.step), None)
            self._note_progress(0)
        for (name, step), point in firsts.items():
            if step >= run.last_steps.get(name, step):
                run.last_steps[name] = step
                run.last_values[name] = point.value

        def send(batch: Sequence[Metric]) -> None:
            self._log_batch(run, batch)
            self._report.metrics += len(batch)

        points = [firsts[key] for key in sorted(firsts)]
        for start in range(0, len(points), _METRICS_PER_CALL):
            for point, error in refused_among(points[start : start + _METRICS_PER_CALL], send):
                content = [point.step, {point.key: point.value}]
                refused = Event(
                    run=events[0].run, kind="metrics", milliseconds=point.timestamp, content=content
                )
                yield refused, error

    def _leave_to_upload(self, run: _StoredRun, journal: Journal, event: Event) -> None:
        """Queue an event's file for the `Uploader`. A policy is first entered as a model."""
        file = journal.folder / event.content["file"]
        if not file.exists():
            return
        model_id = None
        if event.kind == "model":
            try:
                model_id = run.model_id = create_model(
                    self._client, run.experiment_id, run.id, file, run.may_have_model
                )
            except UnreadablePolicy as error:
                self._report.warn(f"A policy could not be logged as an MLflow model: {error}")
                return
            run.may_have_model = True
            self._note_progress(0)
        journal.add_upload(Upload(event, run.id, model_id))

    def _end(self, run: _StoredRun, event: Event) -> None:
        ended = event.milliseconds
        if seconds := run.tags.get(SECONDS_TAG):
            ended = run.start_time + round(1000 * float(seconds))
        if (run.status, run.end_time) != (event.content, ended):
            self._client.set_terminated(run.id, event.content, ended)
        self._runs.pop(event.run)
        self._report.runs_ended += 1
        self._note_progress(0)


@contextmanager
def closing_databases() -> Iterator[None]:
    """Close, at the end of the block, every database that was connected to in it.

    MLflow would keep a SQLite file open, and go on writing to it after it has been deleted.
    """
    engines: set[sqlalchemy.Engine] = set()

    def note(connection: sqlalchemy.Connection) -> None:
        engines.add(connection.engine)

    sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", note)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", note)
        for engine in engines:
            engine.dispose()


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Ignore a refusal in the block, whose calls only arrange runs and so record nothing."""
    try:
        yield
    except Exception as error:
        if not is_refusal(error):
            raise


def _as_next_steps(run: _StoredRun, values: dict[str, float], event: Event) -> list[Event]:
    """The events that make MLflow show these values, which it takes from a metric's last step."""
    return [
        event._replace(kind="metrics", content=[run.last_steps.get(key, -1) + 1, {key: value}])
        for name, value in values.items()
        if run.last_values.get(key := _allowed(name)) != value
    ]


def _is_final(metric: str) -> bool:
    return metric.startswith("final_")


def _allowed(name: str) -> str:
    """The name as MLflow takes it: cut short, and with `_` for each character that it forbids."""
    return re.sub(r"[^\w\-./ ]", "_", name)[:250]
