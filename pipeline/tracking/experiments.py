"""MLflow's experiments: finding or making one, listing its runs, and colouring them apart."""

import itertools

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from qsweep.pipeline.tracking.backend_store import ARTIFACT_ROOT_TAG, COLOUR_TAG
from qsweep.pipeline.tracking.outbox import digest
from qsweep.pipeline.tracking.views import PAGE_SIZE, SCORE, TOP_LEVEL, overview


def open_experiment(client: MlflowClient, name: str, artifact_root: str | None) -> tuple[str, str]:
    """Find or create an experiment, and return its id and its name.

    The name gets a numeric suffix if the experiment called `name` was deleted.

    Args:
        artifact_root: Where a new experiment's artifacts go, or None to let the store decide.
    """
    # MLflow keeps a deleted experiment's name, and restoring it would bring its runs back.
    for free_name in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
        experiment = client.get_experiment_by_name(free_name)
        if experiment is None or experiment.lifecycle_stage == "active":
            break
    if experiment:
        return experiment.experiment_id, free_name
    return _create(client, free_name, artifact_root), free_name


def is_active(client: MlflowClient, experiment_id: str) -> bool:
    """Whether the store has this experiment, and it has not been deleted."""
    try:
        return client.get_experiment(experiment_id).lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        return False


def _create(client: MlflowClient, name: str, artifact_root: str | None) -> str:
    # The kind makes the UI open on runs and charts instead of traces.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    location = None
    if artifact_root:
        tags[ARTIFACT_ROOT_TAG] = artifact_root
        location = f"{artifact_root}/{digest(name)[:8]}"
    try:
        return client.create_experiment(name, location, tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return client.get_experiment_by_name(name).experiment_id


def save_overview(client: MlflowClient, experiment_id: str) -> None:
    """Save the view of the experiment's runs and sweeps, with columns that suit its first page."""
    order = [f"metrics.{SCORE} DESC"]
    runs = client.search_runs([experiment_id], TOP_LEVEL, max_results=PAGE_SIZE, order_by=order)
    view = overview(
        params=[run.data.params for run in runs],
        metrics=[name for run in runs for name in run.data.metrics],
    )
    experiment = client.get_experiment(experiment_id)
    name, value = view.as_tag(experiment.creation_time or 0)
    if experiment.tags.get(name) != value:
        client.set_experiment_tag(experiment_id, name, value)


_PLACE_TAG = "qsweep.colour_number"
_COLOURS = (
    "#1f77b4",
    "#ff7f0e",
    "#2ca02c",
    "#d62728",
    "#9467bd",
    "#8c564b",
    "#e377c2",
    "#7f7f7f",
    "#bcbd22",
    "#17becf",
)
"""Matplotlib's default colours. MLflow's charts show the latest ten runs, so ten are enough."""


def next_colour(client: MlflowClient, experiment_id: str) -> dict[str, str]:
    """The tags of a new top-level run, whose colour differs from those of the runs before it."""
    query = f"tags.`{_PLACE_TAG}` != ''"
    order = [f"tags.`{_PLACE_TAG}` DESC"]
    latest = client.search_runs([experiment_id], query, max_results=1, order_by=order)
    place = int(latest[0].data.tags[_PLACE_TAG]) + 1 if latest else 0
    return {_PLACE_TAG: f"{place:06}", COLOUR_TAG: _COLOURS[place % len(_COLOURS)]}
