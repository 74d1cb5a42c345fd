"""Projects that `qsweep init` makes."""

import shutil
from pathlib import Path

import pytest

from qsweep import load_config
from qsweep.pipeline.outputs.dvc_stages import with_logs
from qsweep.pipeline.project.starting_params import preset_for
from qsweep.pipeline.runs.checks import check_before_training
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.user_code.session import Session
from tests.end_to_end.projects import dvc, git, shell
from tests.helpers import CHECKOUT, command, read_json
from tests.training.toys import toy


@pytest.mark.slow
def test_a_project_inside_a_repository_uses_it_and_runs_params_of_three_lines(monkeypatch):
    git("init")
    shell("qsweep", "init", "rl")
    git("add", "rl")
    assert not Path("rl/.git").exists()
    assert "rl/params.yaml" in git("ls-files")

    monkeypatch.chdir("rl")
    lines = [
        "env: {id: FrozenLake-v1}",
        "train: {seeds: [0], total_steps: 2e3}",
        "tracking: {enabled: false}",
    ]
    Path("params.yaml").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    dvc("repro", "evaluate")
    assert read_json("outputs/evaluate/metrics.json")["seeds"] == 1


@pytest.mark.parametrize(
    ("env_id", "preset"),
    [
        ("Taxi-v4", "general"),
        ("pettingzoo.classic.tictactoe_v3:env", "general"),
        ("qsweep/PredatorPrey-v0", "teams"),
        (toy("Lamp"), "images"),
        ("ALE/Seaquest-v5", "atari-cpu"),
        ("MinAtar/Freeway-v0", "minatar"),
    ],
)
def test_each_kind_of_task_starts_from_params_that_can_train_it(env_id, preset):
    assert (
        preset_for(load_config(preset="general", overrides={"env.id": env_id}), Session()) == preset
    )
    check_before_training(make_task(load_config(preset=preset, overrides={"env.id": env_id})))


def test_a_project_for_a_task_in_this_folder_takes_its_modules_along(tmp_path, monkeypatch):
    Path("shop.py").write_text("from shop_rules import Sign as Shop")
    shutil.copy(CHECKOUT / "tests/training/units.py", "shop_rules.py")
    monkeypatch.syspath_prepend(tmp_path)
    command("init", "rl", "--env", "shop:Shop", "-S", "env.kwargs.pay=3")
    own = {"env.id": "shop:Shop", "env.kwargs.pay": 3}
    assert load_config("rl/params.yaml") == load_config(preset="general", overrides=own)
    assert {file.name for file in Path("rl").glob("*.py")} == {"shop.py", "shop_rules.py"}


@pytest.mark.parametrize("reading", ["open('prices.csv').read()", "pyarrow.csv.read_csv(PATH)"])
def test_a_project_takes_the_data_that_its_task_reads_and_no_other(reading, tmp_path, monkeypatch):
    Path("prices.csv").write_text("price\n3\n")
    Path("diary.csv").write_text("private")
    source = [
        "import pyarrow.csv",
        "from tests.training.units import Sign as Stall",
        "PATH = 'prices.csv'",
        f"PRICES = {reading}",
    ]
    Path("stall.py").write_text("\n".join(source))
    monkeypatch.syspath_prepend(tmp_path)
    command("init", "rl", "--env", "stall:Stall")
    assert {file.name for file in Path("rl").glob("*.csv")} == {"prices.csv"}


def test_only_logs_that_dvc_can_find_become_its_dependencies():
    logs = ["data/log.csv", "~/log.csv", "plant/dial-v0"]
    config = load_config(preset="offline", overrides={"train.logs": logs})
    pipeline = with_logs((CHECKOUT / "pipeline/project/templates/stages.yaml").read_bytes(), config)
    assert [log for log in logs if f"- {log}".encode() in pipeline] == ["data/log.csv"]


def test_a_task_that_cannot_be_served_makes_no_project():
    for env_id in ("Taksi-v4", "tests.envs.others:Unbounded"):
        command("init", "rl", "--env", env_id, code=2)
    assert not Path("rl").exists()
