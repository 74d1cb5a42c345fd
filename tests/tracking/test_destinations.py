"""Where records go, and what does not go with them."""

import subprocess
import sys
from pathlib import Path

import pytest

from qsweep.pipeline.tracking.outbox import Outbox
from qsweep.pipeline.tracking.tracker import Tracker, tracker_in
from tests.tracking.policies import write_policy_header
from tests.tracking.stores import add_empty_store, client_of, runs_by_name


@pytest.fixture(autouse=True)
def store():
    add_empty_store(Path())


def test_a_model_takes_no_file_of_a_uv_project_along():
    Path("pyproject.toml").write_text('[project]\nname = "shop"\n')
    Path("uv.lock").write_text('url = "https://user:a-token@example.invalid/simple"')
    with Tracker("uv") as tracker:
        tracker.run("a", "a").model(write_policy_header(Path("policy")))
    files = [path for path in Path("mlartifacts").rglob("*") if path.is_file()]
    assert "MLmodel" in {file.name for file in files}
    assert not {"uv.lock", "pyproject.toml"} & {file.name for file in files}


def test_records_that_wait_stay_with_their_workspace_and_host(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", "profiles")
    folders = []
    for name, value in [
        ("DATABRICKS_CONFIG_PROFILE", "a"),
        ("DATABRICKS_CONFIG_PROFILE", "b"),
        ("DATABRICKS_HOST", "https://c.invalid"),
        ("MLFLOW_WORKSPACE", "d"),
        ("MLFLOW_WORKSPACE", "e"),
    ]:
        Path("profiles").write_text("[a]\nhost = https://a.invalid\n[b]\nhost = https://b.invalid")
        monkeypatch.setenv(name, value)
        folders.append(Outbox.of_current_store(Path()).folder)
    assert len(set(folders)) == 5


def test_the_experiments_id_comes_after_the_params_and_before_its_name(monkeypatch, caplog):
    client = client_of(Path())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "by name")
    for chosen, known_id, expected in [
        (None, client.create_experiment("by id"), "by id"),
        ("chosen", "1", "chosen"),
        (None, "404", "by name"),
    ]:
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", known_id)
        with tracker_in(chosen, "default", True) as tracker:
            tracker.run("a", "a")
        assert list(runs_by_name(client, expected)) == ["a"]
    assert "no active experiment 404" in caplog.text


@pytest.mark.slow
def test_mlflows_set_experiment_is_obeyed():
    script = """
import mlflow, qsweep
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("mine")
changes = {"train.seeds": [0], "train.total_steps": 2000}
qsweep.train(qsweep.load_config(preset="maze", overrides=changes))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(runs_by_name(client_of(Path()), "mine")) == 2
