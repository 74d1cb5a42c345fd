"""Projects that `qsweep init` makes."""

from pathlib import Path

from tests.pipeline.helpers import read_json
from tests.pipeline.projects import dvc, git, shell


def test_a_project_inside_a_repository_uses_it_and_runs_params_of_three_lines(monkeypatch):
    git("init")
    shell("qsweep", "init", "rl")
    git("add", "rl")
    assert not Path("rl/.git").exists()
    assert "rl/params.yaml" in git("ls-files")

    monkeypatch.chdir("rl")
    lines = [
        "env: {id: FrozenLake-v1}",
        "train: {seeds: [0], total_steps: 2e2}",
        "tracking: {enabled: false}",
    ]
    Path("params.yaml").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    dvc("repro", "evaluate")
    assert read_json("outputs/evaluate/metrics.json")["seeds"] == 1
