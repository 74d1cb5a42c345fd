"""The checkout's own dvc.yaml, in a copy of the tree."""

import json
import sys
from pathlib import Path

import pytest

from tests.end_to_end.projects import (
    commit_all,
    copy_checkout,
    dvc,
    edited,
    git,
    shell,
    stale_stages,
)
from tests.helpers import read_json, rows, tiny, write_params
from tests.tracking.stores import add_empty_store, client_of, runs_by_name
from tests.user_code.helpers import config_of, serving, write_game
from tests.user_code.readers import READERS, write_parquet

READS_IN_TRAINING = """
import gymnasium, pathlib

class Paid(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wage = float(pathlib.Path("wage.txt").read_text()) if (seed or 0) >= 2**20 else 0
        return 0, {}

    def step(self, action):
        return 0, self.wage, True, False, {}
"""


@pytest.mark.slow
def test_repro_reruns_only_what_changed_and_experiments_log_to_the_real_project(tmp_path):
    copy_checkout(tmp_path)
    write_params(tiny())
    git("init")
    assert dvc("repro").count("Running stage") == 4
    commit_all()
    assert dvc("repro").count("Running stage") == 1
    assert git("status", "--porcelain") == ""

    shown = json.loads(dvc("metrics", "show", "--json"))[""]["data"]
    metrics = "outputs/evaluate/metrics.json"
    assert list(shown) == [metrics]  # There is no error for a sweep that is yet to be run.
    assert shown[metrics]["data"]["return"] == read_json(metrics)["return"]
    dvc("plots", "show")
    page = Path("dvc_plots/index.html").read_text(encoding="utf-8")
    assert "Return while learning" in page
    assert "learning-curve.png" in page

    def would_rerun():
        """DVC's own view, once the first stage has written what the others depend on."""
        shell(sys.executable, "-m", "qsweep", "environment-setup")
        return stale_stages() - {"environment-setup"}

    harmless = {"train.checkpoint_every_seconds": 5, "tracking.run_name": "other"}
    write_params(tiny(changes=harmless | {"evaluate.episodes": 4}))
    with (
        edited("models/objectives/losses.py", line=b"# A comment.\n"),
        edited("pipeline/rendering/q_panel.py"),
    ):
        assert would_rerun() == {"evaluate", "render-rollouts"}
    write_params(tiny(changes={"agent.gamma": 0.5}))
    assert would_rerun() == {"train"}
    write_params(tiny())
    with edited("models/objectives/losses.py"):
        assert would_rerun() == {"train", "evaluate", "render-rollouts"}
    assert would_rerun() == set()

    add_empty_store(tmp_path)
    experiment = ["exp", "run", "train", "-S", "tracking.enabled=true", "-S", "train.seeds=[0]"]
    dvc(*experiment, "--queue", "-S", "agent.gamma=6e-1")
    dvc("exp", "run", "--run-all")
    client = client_of(tmp_path)
    runs = runs_by_name(client, "CartPole-v1").values()
    assert sorted(run.data.params["agent.gamma"] for run in runs) == ["0.6", "0.6"]
    for run in runs:
        assert run.info.status == "FINISHED"
        assert client.list_artifacts(run.info.run_id)
    assert git("status", "--porcelain") == ""


@pytest.mark.slow
def test_a_data_file_that_dvc_tracks_retrains_exactly_when_it_changes():
    """The file is opened only in training, so nothing knows of it beforehand."""
    Path("wages.py").write_text(READS_IN_TRAINING)
    Path("wage.txt").write_text("1")
    shell("qsweep", "init", "--env", "wages:Paid")
    write_params(tiny(changes={"env.id": "wages:Paid", "train.seeds": [0]}))
    dvc("add", "wage.txt")

    def last_return(*arguments):
        ran = "Running stage 'train'" in dvc(*arguments, "train")
        row = rows("outputs/train/curves.csv")[-1]
        return ran, float(row["return"]) / float(row["length"])

    assert last_return("repro") == (True, 1)
    commit_all()
    assert last_return("repro") == (False, 1)
    assert git("status", "--porcelain") == ""
    Path("wage.txt").write_text("2")
    assert last_return("exp", "run") == (True, 2)
    Path("wage.txt").write_text("1")
    assert last_return("repro") == (False, 1)  # From DVC's cache of runs.


@pytest.mark.slow
def test_a_temporary_experiment_leaves_the_workspace_alone_and_its_results_outlast_it():
    shell("qsweep", "init")
    write_params(tiny(changes={"train.seeds": [0], "tracking.enabled": True}))
    commit_all()
    add_empty_store(Path())
    dvc("exp", "run", "--temp", "--name", "short", "-S", "agent.gamma=0.6")
    assert git("status", "--porcelain") == "" and not Path("outputs/train").exists()

    client = client_of(Path())
    runs = runs_by_name(client, "CartPole-v1").values()
    assert [(run.info.status, run.data.params["agent.gamma"]) for run in runs] == [
        ("FINISHED", "0.6")
    ] * 2
    assert all(client.list_artifacts(run.info.run_id) for run in runs)
    dvc("exp", "apply", "short")
    assert read_json("outputs/train/params.json")["agent"]["gamma"] == 0.6
    score = read_json("outputs/evaluate/metrics.json")["return"]["iqm"]
    assert {run.data.metrics["final_return"] for run in runs} == {score}


ASKS_A_SERVICE = """
import os, socket

def ask():
    with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as service:
        return service.recv(9)

PRICE = ask()
"""


def start_project(top, changes=None):
    write_game("PRICE", top)
    shell("qsweep", "init", "--env", "game:Game")
    write_params(config_of(changes))


def repro(*arguments):
    """Whether `train` ran, and what training was last paid."""
    ran = "Running stage 'train'" in dvc(*(arguments or ["repro", "train"]))
    return ran, float(rows("outputs/train/curves.csv")[-1]["return"])


@pytest.fixture
def price(tmp_path_factory, monkeypatch):
    """The file from which a service takes its answer."""
    file = tmp_path_factory.mktemp("service") / "price"
    file.write_text("1")
    with serving(file) as port:
        monkeypatch.setenv("PORT", str(port))
        yield file


@pytest.mark.slow
def test_dvc_does_not_put_back_what_fresh_has_replaced(price):
    start_project(ASKS_A_SERVICE)
    assert repro() == (True, 1)
    price.write_text("2")
    shell("qsweep", "train", "--fresh")
    assert repro() == (True, 2)


@pytest.mark.slow
def test_dvcs_run_cache_restores_nothing_whose_witness_fails(price):
    with_witness = {"train.total_steps": 400}
    start_project(ASKS_A_SERVICE, with_witness)
    assert repro() == (True, 1)
    write_params(config_of(with_witness | {"agent.gamma": 0.5}))
    assert repro() == (True, 1)
    price.write_text("2")
    write_params(config_of(with_witness))
    assert repro("exp", "run", "train") == (True, 2)


@pytest.mark.slow
def test_a_fresh_clone_pulls_the_result_of_an_environment_with_pandas_until_its_data_changes(
    tmp_path_factory, monkeypatch
):
    write_parquet(1)
    start_project(READERS["pandas"][0], {"train.total_steps": 400})
    dvc("remote", "add", "--default", "team", str(tmp_path_factory.mktemp("remote")))
    assert dvc("repro").count("Running stage") == 4
    Path("notes.md").write_text("It works.")
    assert dvc("repro").count("Running stage") == 1
    commit_all()
    dvc("push")
    clone = tmp_path_factory.mktemp("clone")
    git("clone", ".", str(clone))
    monkeypatch.chdir(clone)
    assert dvc("repro", "--pull").count("Running stage") == 1
    assert git("status", "--porcelain") == ""
    write_parquet(2)
    assert repro("repro", "--pull") == (True, 2)
    assert read_json("outputs/evaluate/metrics.json")["return"]["iqm"] == 2
