"""The checkout's own dvc.yaml, in a copy of the tree."""

import json
import sys
from pathlib import Path

import pytest

from tests.pipeline.helpers import read_json, tiny, write_params
from tests.pipeline.projects import (
    commit_all,
    copy_checkout,
    dvc,
    edited,
    git,
    shell,
    stale_stages,
)
from tests.tracking.stores import add_empty_store, client_of, runs_by_name


@pytest.mark.long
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

    def would_rerun():
        """DVC's own view, once the first stage has written what the others depend on."""
        shell(sys.executable, "-m", "qsweep", "environment-setup")
        return stale_stages() - {"environment-setup"}

    harmless = {"train.checkpoint_every_seconds": 5, "tracking.run_name": "other"}
    write_params(tiny(changes=harmless | {"evaluate.episodes": 4}))
    with (
        edited("models/objectives/td.py", "constraints.txt", line=b"# A comment.\n"),
        edited("envs/maze/drawing.py"),
    ):
        assert would_rerun() == {"evaluate", "render-rollouts"}
    write_params(tiny(changes={"agent.gamma": 0.5}))
    assert would_rerun() == {"train"}
    write_params(tiny())
    with edited("models/objectives/td.py"):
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
