"""An empty MLflow store for tests, built once since building takes seconds."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

from mlflow import MlflowClient

from qsweep.pipeline.tracking.backend_store import LocalStore

_CACHE = Path(__file__).resolve().parents[2] / ".pytest_cache" / f"mlflow-{version('mlflow')}"


def add_empty_store(folder: Path) -> None:
    template = _CACHE / "mlflow.db"
    LocalStore(template).prepare()
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(template, folder / "mlflow.db")


def client_of(folder: Path) -> MlflowClient:
    uri = LocalStore(folder.resolve() / "mlflow.db").uri
    return MlflowClient(uri, uri)


def runs_by_name(client: MlflowClient, experiment: str) -> dict:
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs), "two runs share a name"
    return by_name


def saved_view(client: MlflowClient, experiment: str, name: str) -> tuple[list, list[str]]:
    """The runs that a saved view lists, in its order, and its columns."""
    stored = client.get_experiment_by_name(experiment)
    views = [json.loads(text) for tag, text in stored.tags.items() if "sharedViewState" in tag]
    (state,) = [json.loads(view["state"]) for view in views if view["name"] == name]
    order = [f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"]
    runs = client.search_runs([stored.experiment_id], state["searchFilter"], order_by=order)
    return runs, state["selectedColumns"]


def history(client: MlflowClient, run, metric: str) -> list[tuple[int, float]]:
    points = client.get_metric_history(run.info.run_id, metric)
    return sorted((point.step, point.value) for point in points)
