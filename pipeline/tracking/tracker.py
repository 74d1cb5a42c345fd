"""What stages call to record runs. Nothing here imports MLflow."""

import logging
import math
import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

from qsweep.errors import QsweepError, without_local_paths, without_secrets
from qsweep.files import project_root
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.tracking.backend_store import (
    COLOUR_TAG,
    NAME_TAG,
    SECONDS_TAG,
    local_store,
    store_address,
)
from qsweep.pipeline.tracking.delivery import Delivery, dvc_evaluates_next
from qsweep.pipeline.tracking.outbox import JournalWriter, Outbox, digest, now_milliseconds
from qsweep.pipeline.tracking.page import Page
from qsweep.pipeline.tracking.views import View

Status = Literal["FINISHED", "KILLED", "FAILED"]

MAX_ERROR_LENGTH = 1000

logger = logging.getLogger("qsweep")


class Tracker:
    """Records runs in one MLflow experiment. A failure to record is a warning, never an error.

    Use it in a `with` statement. Only the end of that waits for MLflow.

    Args:
        experiment: The experiment's name.
        experiment_id: The id of an experiment to use instead, if the store has it.
    """

    def __init__(self, experiment: str, enabled: bool = True, experiment_id: str = "") -> None:
        self._experiment = experiment
        self._experiment_ids = {store_address(): experiment_id} if experiment_id else {}
        self.is_enabled = enabled
        self._journal: JournalWriter | None = None
        self._delivery: Delivery | None = None
        self._waits = True
        self._open_runs: dict[str, MlflowRun] = {}
        self._common_tags: dict[str, str] = {}
        self._has_warned = False

    def __enter__(self) -> Self:
        if self.is_enabled:
            try:
                root = project_root()
                self._journal = JournalWriter(Outbox.of_current_store(root))
                self._common_tags = _git_tags(root)
                self._delivery = Delivery(root, self._journal.folder)
            except (OSError, EOFError) as error:
                self._warn_of_loss(error)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        status: Status = "FINISHED"
        if error is not None:
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        for run in reversed(list(self._open_runs.values())):
            # A child's page is not written again when it is resumed, so it would keep the cause.
            if error is not None and status == "FAILED" and not run.has_parent:
                run.show_failure(error)
            run.finish(status)
        self._write(JournalWriter.close)
        delivery = self._delivery
        self._delivery = None
        self._journal = None
        if delivery is None:
            return
        if not (self._waits or error):
            delivery.leave()
            return
        report = delivery.finish()
        for warning in report.warnings:
            logger.warning("%s", warning)
        if report.failure:
            logger.warning(
                "MLflow at %s did not get everything (%s). %s `qsweep sync` sends them.",
                store_address(),
                report.failure,
                delivery.outbox.still_to_send(),
            )

    def run(
        self,
        key: str,
        name: str,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        parent: "MlflowRun | None" = None,
    ) -> "MlflowRun":
        """Start the experiment's run for `key`, or reopen it if any process has made it before."""
        place = "\n".join([*self._experiment_ids.values(), self._experiment])
        run = MlflowRun(self, digest(f"{place}\n{key}"), has_parent=parent is not None)
        description = {
            "experiment": self._experiment,
            "experiment_ids": self._experiment_ids,
            "name": name,
            "params": _as_text(params or {}),
            "tags": self._common_tags | _as_text(tags or {}),
            "parent": parent._id if parent else None,
        }
        self._open_runs[run._id] = run
        self._write(JournalWriter.open_run, run._id, description)
        return run

    def leave_to_next_stage(self) -> None:
        """Skip the wait for MLflow at the end of the block, if DVC's next stage will wait instead.

        A server is always waited for, since nobody might be left to hear that it failed.
        """
        if self._delivery and local_store(project_root()) and dvc_evaluates_next():
            self._waits = False

    def flush(self) -> None:
        """Put the metrics logged so far safely on the local disk."""
        self._write(JournalWriter.flush)

    def _write(self, action: Callable[..., None], *arguments: Any) -> None:
        """Call a method of the journal, if there is one. A disk error becomes a warning."""
        if self._journal is not None:
            try:
                action(self._journal, *arguments)
            except OSError as error:
                self._warn_of_loss(error)

    def _warn_of_loss(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("MLflow's record of this run will be incomplete: %s.", error)


def tracker_in(chosen: str | None, default: str, enabled: bool) -> Tracker:
    """A tracker for the experiment that the params name, or else MLflow's variables.

    `mlflow.set_experiment` sets MLFLOW_EXPERIMENT_ID, which therefore comes before the name.

    Args:
        chosen: The value of `tracking.experiment`.
        default: The experiment's name if neither the params nor the variables give one.
    """
    if chosen:
        return Tracker(chosen, enabled)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default
    return Tracker(name, enabled, os.environ.get("MLFLOW_EXPERIMENT_ID", ""))


def tracker_for(config: Config, needed: bool = True) -> Tracker:
    """The tracker of a stage that trains nothing. It records nothing unless it is `needed`."""
    tracking = config.tracking
    return tracker_in(tracking.experiment, config.env.id, tracking.enabled and needed)


class MlflowRun:
    """One MLflow run, made by `Tracker.run`."""

    def __init__(self, tracker: Tracker, identity: str, has_parent: bool) -> None:
        self.has_parent = has_parent
        self._tracker = tracker
        self._id = identity
        self._page = Page("")

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Log the finite values. A metric keeps the first value that it is given for a step."""
        if finite := _finite(values):
            self._tracker._write(JournalWriter.append, self._id, "metrics", [int(step), finite])

    def latest(self, values: Mapping[str, float]) -> None:
        """Make the finite values those that MLflow shows. One that has changed takes a new step."""
        self._tracker._write(JournalWriter.append, self._id, "latest", _finite(values))

    def tags(self, tags: Mapping[str, Any]) -> None:
        """Set tags, whose values are stored as text."""
        self._tracker._write(JournalWriter.append, self._id, "tags", _as_text(tags))

    def artifact(self, source: Path | bytes, destination: str) -> None:
        """Log a copy of `source`, taken now, under a relative path such as `videos/best.mp4`."""
        self._tracker._write(JournalWriter.append_file, self._id, "artifact", source, destination)

    def model(self, policy: Path | bytes, name: str = "policy") -> None:
        """Log a copy of the policy file as an MLflow model of that name."""
        copy = f"{name}.safetensors"
        self._tracker._write(JournalWriter.append_file, self._id, "model", policy, copy)

    def trained_for(self, seconds: float) -> None:
        """Set the duration that MLflow shows, however long the run is open or often reopened."""
        self.tags({SECONDS_TAG: f"{seconds:.3f}"})

    def describe(self, page: Page) -> None:
        """Set what the run's page says."""
        self._page = page
        self.tags(page.as_tags())

    def save_view(self, view: View) -> None:
        """Save a view in the run's experiment, in place of any that has its id."""
        self._tracker._write(
            JournalWriter.append, self._id, "view", view.as_tag(now_milliseconds())
        )

    def present(self, name: str | None = None, colour: str | None = None) -> None:
        """Change the run's name, or the colour of its curves."""
        tags = {NAME_TAG: name, COLOUR_TAG: colour}
        self.tags({tag: value for tag, value in tags.items() if value})

    def finish(self, status: Status = "FINISHED") -> None:
        """End the run with this status."""
        self._tracker._write(JournalWriter.finish_run, self._id, status)
        self._tracker._open_runs.pop(self._id, None)

    def show_failure(self, error: BaseException) -> None:
        """Put the cause of a failure above whatever the page has said."""
        cause = str(error) if isinstance(error, QsweepError) else without_secrets(repr(error))
        summary = f"Failed: {without_local_paths(cause)}".replace("\n", " ")[:MAX_ERROR_LENGTH]
        page = self._page
        self.describe(replace(page, summary=summary, paragraphs=[page.summary, *page.paragraphs]))


def _finite(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if math.isfinite(value)}


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {str(name): str(value) for name, value in values.items()}


def _git_tags(root: Path) -> dict[str, str]:
    # A queued experiment may run long after the project has moved to another commit.
    revision = os.environ.get("DVC_EXP_BASELINE_REV") or "HEAD"
    command = ["git", "rev-parse", "--verify", revision]
    try:
        result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {"mlflow.source.git.commit": result.stdout.strip()}
