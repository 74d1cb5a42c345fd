"""The checkout's own dvc.yaml, in a copy of the tree."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from qsweep.pipeline.config.keys import dvc_params
from tests.pipeline.helpers import CHECKOUT, read_json, tiny
from tests.pipeline.projects import (
    commit_all,
    copy_checkout,
    dvc,
    edited,
    git,
    stale_stages,
    write_params,
)
from tests.tracking.stores import add_empty_store, client_of, runs_by_name


def test_repro_reruns_only_what_changed_and_experiments_log_to_the_real_project(tmp_path):
    copy_checkout(tmp_path)
    write_params(tiny())
    git("init")
    assert dvc("repro").count("Running stage") == 4
    commit_all()
    assert "Running stage" not in dvc("repro")
    assert git("status", "--porcelain") == ""

    shown = json.loads(dvc("metrics", "show", "--json"))[""]["data"]
    metrics = "outputs/evaluate/metrics.json"
    assert shown == {metrics: {"data": read_json(metrics)}}  # No error for a sweep yet to be run.
    dvc("plots", "show")
    page = Path("dvc_plots/index.html").read_text(encoding="utf-8")
    assert "Return while learning" in page
    assert "learning-curve.png" in page

    write_params(tiny(changes={"evaluate.episodes": 4, "tracking.run_name": "other"}))
    with edited("pipeline/stages/render.py", "pipeline/rendering/q_panel.py"):
        assert stale_stages() == {"evaluate", "render-rollouts"}
    write_params(tiny(changes={"agent.gamma": 0.5}))
    assert stale_stages() == {"train"}
    write_params(tiny())
    for path in ("models/objectives/td.py", "constraints.txt"):
        with edited(path):
            assert "train" in stale_stages()

    add_empty_store(tmp_path)
    experiment = ["exp", "run", "train", "-S", "tracking.enabled=true", "-S", "train.seeds=[0]"]
    dvc(*experiment, "--temp", "-S", "agent.gamma=0.5")
    dvc(*experiment, "--queue", "-S", "agent.gamma=6e-1")
    dvc("exp", "run", "--run-all")
    client = client_of(tmp_path)
    runs = runs_by_name(client, "CartPole-v1").values()
    assert sorted(run.data.params["agent.gamma"] for run in runs) == ["0.5", "0.5", "0.6", "0.6"]
    for run in runs:
        assert run.info.status == "FINISHED"
        assert client.list_artifacts(run.info.run_id)
    assert git("status", "--porcelain") == ""


@pytest.mark.parametrize("file", ["dvc.yaml", "pipeline/templates/stages.yaml"])
def test_each_stage_lists_the_params_that_are_declared_for_it(file):
    for name, stage in YAML(typ="safe").load(CHECKOUT / file)["stages"].items():
        assert stage["params"] == dvc_params(name)
