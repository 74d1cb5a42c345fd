"""Finding or making the MLflow experiment of a name."""

import itertools

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from qsweep.pipeline.tracking.outbox import digest
from qsweep.pipeline.tracking.store import ARTIFACT_ROOT_TAG


def open_experiment(client: MlflowClient, name: str, artifact_root: str | None) -> tuple[str, str]:
    """Its id and its name, which is another if this one's experiment was deleted."""
    # MLflow keeps a deleted experiment's name, and restoring it would bring its runs back.
    for free_name in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
        found = client.get_experiment_by_name(free_name)
        if found is None or found.lifecycle_stage == "active":
            break
    return found.experiment_id if found else _create(client, free_name, artifact_root), free_name


def _create(client: MlflowClient, name: str, artifact_root: str | None) -> str:
    # The kind makes the UI open on runs and charts instead of traces.
    tags, location = {"mlflow.experimentKind": "custom_model_development"}, None
    if artifact_root:
        tags[ARTIFACT_ROOT_TAG], location = artifact_root, f"{artifact_root}/{digest(name)[:8]}"
    try:
        return client.create_experiment(name, location, tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return client.get_experiment_by_name(name).experiment_id
