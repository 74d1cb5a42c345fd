"""Whatever is edited between commands, a folder gives what an empty one gives."""

import importlib
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest

import qsweep
from benchmarks.kills import files_in
from qsweep.pipeline.resume import run_job
from qsweep.pipeline.stages.environment_setup import environment_setup
from tests.helpers import interrupted, read_json, run_stages, tiny
from tests.tracking.stores import add_empty_store, client_of
from tests.user_code.helpers import serving

FILES = {
    "game.py": """
import importlib, json, os, pathlib, socket, gymnasium

BONUS = json.loads(pathlib.Path("bonus.json").read_text())

class Game(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def prize(self):
        tips = sum(float(tip.read_text()) for tip in sorted(pathlib.Path("tips").iterdir()))
        prize = float(pathlib.Path("prize.txt").read_text()) + float(os.environ.get("GIFT", 0))
        prize += len(os.listdir("tips")) * os.path.exists("holiday")
        return prize + tips + BONUS + importlib.import_module("ru" + "les").TAX

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        won = self.place == 2
        return self.place, self.prize() if won else 0.0, won, self.time == 3, {}

class Remote(Game):
    def __init__(self):
        with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as service:
            self.told = float(service.recv(9))

    def prize(self):
        return self.told
""",
    "src/loss.py": """
import itertools
import helper
import numpy
from qsweep.objectives import built_in

calls, DRAWN = itertools.count(1), numpy.random.rand()

def objective(online, target, batch):
    return built_in(online, target, batch)[0] * helper.WEIGHT * DRAWN

def counting(online, target, batch):
    return objective(online, target, batch) / next(calls)
""",
    "src/helper.py": "WEIGHT = 1",
    "rules.py": "TAX = 1",
    "bonus.json": "1",
    "prize.txt": "1",
    "tips/a": "1",
}
OWN = {"env.id": "game:Game", "agent.objective": "loss:objective", "train.seeds": [0]}
OWN |= {"train.eval_every_steps": 0, "train.total_steps": 120}
EDITS = {
    "code helper": lambda n: Path("src/helper.py").write_text(f"WEIGHT = {n}"),
    "code rules": lambda n: Path("rules.py").write_text(f"TAX = {n}"),
    "file bonus.json": lambda n: Path("bonus.json").write_text(f"{n}"),
    "file prize.txt": lambda n: Path("prize.txt").write_text(f"{n}"),
    "folder tips": lambda n: Path(f"tips/{n}").write_text("1"),
    "path holiday": lambda n: (
        Path("holiday").unlink() if n % 2 and Path("holiday").exists() else Path("holiday").touch()
    ),
    "variable GIFT": lambda n: os.environ.update(GIFT=f"{n}"),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, caplog):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    for folder in (tmp_path, tmp_path / "src"):
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("GIFT", "0")
    caplog.set_level("INFO", "qsweep")
    yield
    for name in ("game", "loss", "helper", "rules"):
        sys.modules.pop(name, None)


def own(changes=None):
    return tiny("general", OWN | (changes or {}))


def train_folder(config, out="outputs"):
    qsweep.train(config, out)
    return files_in(Path(out, "train"))


def from_empty_folder(config):
    shutil.rmtree("empty", ignore_errors=True)
    return train_folder(config, "empty")


@pytest.mark.parametrize("edited", EDITS)
def test_an_edit_trains_again_and_is_named_and_nothing_else_does(edited, trained, caplog):
    before = train_folder(own())
    Path("src/helper.py").write_text("# A comment.\nWEIGHT = 1")
    Path("notes.txt").touch()
    assert train_folder(own()) == before and trained == [0]
    EDITS[edited](2)
    after = train_folder(own())
    assert f"What changed: {edited}." in caplog.text
    assert after == from_empty_folder(own()) and after["curves.csv"] != before["curves.csv"]


def test_a_resume_needs_the_same_data_and_the_other_datas_state_is_kept(caplog):
    interrupted(own(), at_step=80)
    EDITS["file prize.txt"](100)
    assert train_folder(own()) == from_empty_folder(own())
    assert "Resuming" not in caplog.text
    EDITS["file prize.txt"](1)
    assert train_folder(own()) == from_empty_folder(own())
    assert "Resuming seed 0 from the checkpoint at step 80" in caplog.text


@pytest.fixture
def service(monkeypatch):
    with serving(Path("prize.txt")) as port:
        monkeypatch.setenv("PORT", str(port))
        yield


REMOTE = {"env.id": "game:Remote", "train.total_steps": 4000, "agent.updates_per_step": 0.01}


@pytest.mark.usefixtures("service")
def test_the_witness_notices_what_cannot_be_seen_for_a_hundredth_of_the_steps(trained, caplog):
    config = own(REMOTE)
    train_folder(config), train_folder(config)
    witness = read_json("outputs/train/identity.json")["witness"]
    assert trained == [0] and 20 < sum(episode["steps"] for episode in witness) <= 40
    EDITS["file prize.txt"](2)
    interrupted(config, at_step=3000)
    assert "What changed: the environment's behaviour." in caplog.text
    EDITS["file prize.txt"](3)
    assert train_folder(config) == from_empty_folder(config)


@pytest.mark.usefixtures("service")
def test_env_files_names_what_is_too_rare_for_the_witness(trained):
    config = own({"env.id": "game:Remote", "env.files": ["prize.txt", "tips"]})
    for edit, number in (("file prize.txt", 1), ("file prize.txt", 2), ("folder tips", 2)) * 2:
        EDITS[edit](number)
        qsweep.train(config)
    assert len(trained) == 4
    with pytest.raises(qsweep.UserError, match=r"env\.files: there is no file or folder gone"):
        qsweep.train(own({"env.files": ["gone"]}))


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_seed_does_not_depend_on_the_state_that_another_left_in_a_module(imported_first):
    if imported_first:
        importlib.import_module("loss")
    counting = {"agent.objective": "loss:counting"}
    both = qsweep.train(own(counting | {"train.seeds": [0, 1]}), workers=1)
    alone = qsweep.train(own(counting | {"train.seeds": [1]}), "alone")
    assert both.policies[1].read_bytes() == alone.policies[1].read_bytes()


def test_code_that_a_script_imported_counts_as_it_is_in_memory(trained):
    helper = importlib.import_module("helper")
    EDITS["code helper"](2)
    as_loaded = train_folder(own())["curves.csv"]
    helper.WEIGHT = 3
    as_set = train_folder(own())["curves.csv"]
    on_workers = qsweep.train(own({"train.seeds": [0, 1]}), "workers", workers=2)
    assert on_workers.policies[0].read_bytes() == qsweep.train(own()).policies[0].read_bytes()
    del sys.modules["helper"]
    assert len({as_loaded, as_set, train_folder(own())["curves.csv"]}) == 3


CELL = """
import gymnasium

class Cell(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete({actions})
    seen = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {{}}

    def step(self, action):
        self.seen.append(action)
        return 0, settings["pay"], False, False, {{}}

settings = {{"pay": {pay}}}
gymnasium.register("Cell-v0", Cell, max_episode_steps={limit})
"""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_notebooks_environment_is_trained_again_exactly_when_a_cell_changes_it(
    trained, monkeypatch
):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setitem(gymnasium.registry, "Cell-v0", gymnasium.spec("CartPole-v1"))
    config = tiny(changes={"env.id": "Cell-v0", "train.seeds": [0]})
    for number, (actions, limit, pay) in enumerate([(2, 3, 1), (5, 3, 1), (5, 7, 1), (5, 7, 2)], 1):
        for unrelated in range(2):
            exec(CELL.format(actions=actions, limit=limit, pay=pay), vars(notebook))
            notebook.unrelated = unrelated
            policy = qsweep.load_policy(qsweep.train(config).policies[0])
            assert qsweep.evaluate(config).by_seed[0]["return"] == limit * pay
        assert (len(trained), len(policy.q_values(0)), notebook.Cell.seen) == (number, actions, [])


SWEEP = {"sweep.trials": 3, "sweep.seeds": [5], "sweep.test_seeds": [6]}


def during_the_second_run(monkeypatch, edit):
    first_attempt, seeds = run_job._first_attempt, []

    def editing(job, *others):
        seeds.append(job.seed)
        if len(seeds) == 2:
            EDITS[edit](9)
        return first_attempt(job, *others)

    monkeypatch.setattr(run_job, "_first_attempt", editing)


@pytest.mark.slow
def test_code_that_is_edited_during_a_sweep_reaches_only_the_next_one(monkeypatch):
    def records(out):
        qsweep.sweep(own(SWEEP), out, workers=1)
        return Path(out, "sweep/records.json").read_text()

    old = records("before")
    during_the_second_run(monkeypatch, "code rules")
    assert records("outputs") == old
    assert records("outputs") == records("empty") != old


def test_data_that_is_edited_during_a_command_stops_it(monkeypatch):
    during_the_second_run(monkeypatch, "file prize.txt")
    config = own({"train.seeds": [0, 1, 2]})
    with pytest.raises(qsweep.QsweepError, match=r"file prize\.txt has changed since this command"):
        qsweep.train(config, workers=1)
    assert train_folder(config) == from_empty_folder(config)


def test_a_benchmark_of_other_data_has_other_scores_and_other_mlflow_runs():
    add_empty_store(Path())
    study = {"benchmark.agents": {"dqn": {}}, "benchmark.seeds": [0], "tracking.enabled": True}
    scores = []
    for prize in (100, 1):
        EDITS["file prize.txt"](prize)
        config = own(
            study
            | {
                "train.total_steps": 600,
                "agent.learning_rate": 0.05,
            }
        )
        scores += list(qsweep.benchmark(config, workers=1).to_pandas()["score"])
    assert scores == [103, 4]
    client = client_of(Path())
    runs = client.search_runs(
        [client.get_experiment_by_name("benchmark").experiment_id], "params.seed = '0'"
    )
    assert sorted(run.data.metrics["final_return"] for run in runs) == [4, 103]


@pytest.mark.parametrize(("edited", "seeds"), [("file prize.txt", [0]), ("code helper", [1])])
def test_compare_neither_pools_nor_passes_over_other_data_or_code(edited, seeds):
    for out, config in (("first", own()), ("second", own({"train.seeds": seeds}))):
        qsweep.train(config, out), qsweep.evaluate(config, out)
        EDITS[edited](2)
    comparison = qsweep.compare("first", "second")
    assert len(comparison.agents) == 2
    assert f"trained with different versions of: {edited}." in str(comparison.warnings)


def test_a_log_or_a_cache_that_the_code_writes_itself_is_no_input(trained):
    Path("rules.py").write_text("""
TAX = 1
print("imported", file=open("log.txt", "a"))
try:
    open("cache.txt").close()
except FileNotFoundError:
    open("cache.txt", "w").close()
""")
    for number in range(2):
        qsweep.train(own())
        Path("prize.txt").touch()
        os.environ["PYTEST_CURRENT_TEST"] += str(number)
    assert trained == [0]


def test_a_baselines_code_and_a_conditions_data_rerun_only_evaluate():
    Path("mine.py").write_text("def rule(place): return 1")
    Path("held-out.csv").write_text("1")
    scoring = {
        "baselines": {"mine": "mine:rule"},
        "conditions": {"new": {"env.files": ["held-out.csv"]}},
    }
    config = own(
        {f"evaluate.{key}": value for key, value in scoring.items()} | {"render.episodes": 0}
    )

    def stage_inputs():
        environment_setup(config)
        return files_in(Path("outputs/stage-inputs"))

    for name, text in {"mine.py": "def rule(place): return 0", "held-out.csv": "2"}.items():
        run_stages(config)
        before = files_in(Path("outputs/stage-inputs"))
        assert stage_inputs() == before
        Path(name).write_text(text)
        assert [file for file, now in stage_inputs().items() if now != before[file]] == [
            "evaluate.json"
        ]
