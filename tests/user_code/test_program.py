"""Code of a notebook or a script travels by value, and nothing of the program is changed."""

import decimal
import hashlib
import importlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv

import qsweep
from benchmarks.kills import files_in
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.user_code import pickling
from qsweep.pipeline.user_code.session import Session
from tests.helpers import interrupted, run_stages
from tests.user_code.helpers import config_of, game, is_reused, paid, write_game

CELL = {"env.id": "__main__:Game"}
VALUES = {
    "a tree": (
        "from sklearn.tree import DecisionTreeRegressor as Tree\nheld = Tree().fit([[0]], [{}])",
        "held.predict([[0]])[0]",
    ),
    "a spline": (
        "from scipy.interpolate import CubicSpline\nheld = CubicSpline([0, 1], [{}, 9])",
        "held(0)",
    ),
    "a set of Enums": (
        "import enum\nKind = enum.Enum('Kind', 'A B C')\nheld = set(list(Kind)[:{}])",
        "len(held)",
    ),
    "a tensor": ("import torch\nheld = torch.tensor({}, dtype=torch.bfloat16)", "held"),
    "a cached function": ("import functools\nheld = functools.cache(lambda: {})", "held()"),
    "a variable by its name": ("held = {}", "sys.modules['__main__'].held"),
    "a generator with a long seed": (
        "import numpy\nheld = numpy.random.default_rng(2**120 + {})",
        "held.bit_generator.seed_seq.entropy % 8",
    ),
    "a view": (
        "import numpy\nwhole, price = numpy.zeros(4), {}\npart = whole[1::2]",
        "whole.fill(price) or part[0]",
    ),
    "another environment": (
        "import gymnasium\ngymnasium.registry.pop('Inner-v0', None)\n"
        "gymnasium.register('Inner-v0', 'gymnasium.envs.classic_control:CartPoleEnv', "
        "max_episode_steps={})",
        "gymnasium.make('Inner-v0').spec.max_episode_steps",
    ),
}


@pytest.mark.parametrize("value", VALUES)
def test_a_notebooks_value_counts_whatever_it_is(value, notebook, caplog):
    cell, pay = VALUES[value]
    notebook.cell(game(pay, "import sys"))
    for price in (1, 2):
        notebook.cell(cell.format(price))
        assert paid(CELL) == price
        notebook.unrelated = threading.Lock()
        assert is_reused(caplog, CELL)


def test_a_module_that_the_program_has_changed_is_one_object_to_all_its_users(caplog):
    Path("rules.py").write_text("PRICE = 1\ndef price(): return PRICE")
    write_game(
        "rules.price()",
        "import importlib\nrules = importlib.import_module('ru' + 'les')\nrules.PRICE += 10",
    )
    assert paid() == 11
    rules = importlib.import_module("rules")
    for rules.PRICE in (2, 3):
        assert paid() == rules.PRICE + 10 and is_reused(caplog)


def test_a_cell_sweeps_on_workers_as_on_one_and_keeps_its_variables(notebook):
    notebook.cell(game("seen.append(action) or action * len(seen) ** 0.1", "seen = ['mine']"))
    search = {"sweep.trials": 3, "sweep.seeds": [5], "sweep.test_seeds": [6]}
    for workers in (1, 2):
        qsweep.sweep(config_of(CELL | search), f"on {workers}", workers=workers)
    assert read_trials("on 1") == read_trials("on 2") and notebook.seen == ["mine"]


def read_trials(out):
    return Path(out, "sweep/trials.csv").read_text()


def test_an_id_that_a_cell_gives_a_librarys_environment_reaches_the_workers():
    entry_point = "gymnasium.envs.toy_text:FrozenLakeEnv"
    gymnasium.register("Pond-v0", entry_point, kwargs={"desc": ["SG"], "is_slippery": False})
    training = qsweep.train(config_of({"env.id": "Pond-v0", "train.seeds": [0, 1]}), workers=2)
    assert set(training.to_pandas()["return"].dropna()) == {1}


SCRIPT = """
import dataclasses, enum, logging, os, posix, random, signal, sys, typing
import numpy as np
import pydantic
import qsweep
from functools import cached_property
from numpy.random import rand

PASSWORD, RNG = "hunter2", np.random.default_rng(0)

class Kind(enum.Enum):
    LOW, HIGH = 1, 2

class Pair(typing.NamedTuple):
    low: int
    high: int

class Tax(pydantic.BaseModel):
    rate: int = 1

@dataclasses.dataclass
class Shop(typing.Generic[typing.TypeVar("Good")]):
    steps: int = 0
    kinds: frozenset = frozenset(Kind)
    goods: set = dataclasses.field(default_factory=lambda: {"salt", "tea", "rice"})

    @cached_property
    def price(self):
        return len(PASSWORD) + len(self.goods) + sum(Pair(1, Tax().rate))

SHOP = Shop()

def pay(env):
    SHOP.steps += 1
    if SHOP.steps == 10_000 and posix.access("stop", 0):  # No probe plays that long.
        os.killpg(0, signal.SIGINT)
    return SHOP.price + rand() + random.random() + RNG.random()

{game}

logging.basicConfig(level=logging.INFO)
changes = {"env.id": "__main__:Game", "train.seeds": [0], "train.total_steps": 40_000}
changes |= {"env.num_envs": 4, "agent.updates_per_step": 0.01, "tracking.enabled": False}
qsweep.train(qsweep.load_config(preset="general", overrides=changes), sys.argv[1])
"""


@pytest.mark.slow
def test_a_script_that_is_run_again_is_resumed_and_reused_and_its_password_is_nowhere():
    def run(out):
        command = [sys.executable, "script.py", out]
        return subprocess.run(
            command, capture_output=True, text=True, start_new_session=True
        ).stderr

    Path("script.py").write_text(SCRIPT.replace("{game}", game("pay(self)", length=3)))
    Path("stop").touch()  # The script looks for it in a way that is not watched.
    assert "is saved: run the same command" in run("outputs")
    Path("stop").unlink()
    written = b"".join(path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file())
    assert "Resuming seed 0" in run("outputs")
    assert "Already trained" in run("outputs")
    run("unbroken")
    assert files_in(Path("outputs/train")) == files_in(Path("unbroken/train"))
    written += Path("outputs/train/identity.json").read_bytes()
    quick_digests = [
        hashlib.sha256(text).hexdigest()[:20] for text in (b"hunter2", b"\"'hunter2'\"")
    ]
    assert not any(secret.encode() in written for secret in ("hunter2", *quick_digests))


def test_a_token_that_a_module_has_loaded_is_in_no_checkpoint():
    Path("token").write_text("a-token-of-some-length")
    write_game("len(KEPT.setdefault('token', open('token').read()))", "KEPT = {}")
    interrupted(config_of(), at_step=40)
    files = [path for path in Path("outputs").rglob("*") if path.is_file()]
    assert any("checkpoint" in path.name for path in files)
    assert not any(b"a-token" in path.read_bytes() for path in files)


def test_what_a_callback_has_changed_is_not_in_a_later_result(caplog):
    write_game("PRICE", "PRICE = 1")
    assert paid(callbacks=[lambda event: setattr(sys.modules["game"], "PRICE", 2)]) == 2
    assert "will not be reused" in caplog.text
    assert paid() == 1 and "game" not in sys.modules


def costly_step(self, action):
    return np.zeros(4, np.float32), -3.0, True, False, {}


@pytest.mark.parametrize("env", ["CartPole-v1", "game:Game"])
def test_a_patched_library_trains_as_patched_and_is_not_reused(env, monkeypatch, caplog):
    Path("game.py").write_text("import gymnasium\nGame = lambda: gymnasium.make('CartPole-v1')")
    two = {"env.id": env, "train.seeds": [0, 1]}
    assert paid(two) > 0
    with monkeypatch.context() as patch:
        patch.setattr(CartPoleEnv, "step", costly_step)
        assert paid(two, workers=2) == -3
        assert "has patched gymnasium.envs.classic_control.cartpole.CartPoleEnv.step" in caplog.text
        assert not is_reused(caplog, two)
    assert is_reused(caplog, two)


@pytest.mark.parametrize("env", ["Acrobot-v1", "game:Game"])
def test_a_librarys_changed_constant_is_trained_with(env, monkeypatch):
    Path("game.py").write_text("import gymnasium\nGame = lambda: gymnasium.make('Acrobot-v1')")
    before = qsweep.train(config_of({"env.id": env})).policies[0].read_bytes()
    monkeypatch.setattr(AcrobotEnv, "LINK_MASS_1", 5.0)
    assert qsweep.train(config_of({"env.id": env})).policies[0].read_bytes() != before


REGISTERS = """
held = []
class Rule:
    def __init_subclass__(kind): held.append(kind)
class Tax(Rule): pass
"""
FINDS_SUBCLASSES = """
class Rules:
    def __len__(self): return len(Rules.__subclasses__())
class Tax(Rules): pass
held = Rules()
"""


@pytest.mark.parametrize(
    ("top", "reason"),
    [
        ("import sqlite3\nheld = [sqlite3.connect(':memory:')]", "cannot pickle"),
        ("import numpy\nheld = [numpy.zeros(2**29, 'u1')]", "larger than 256 MB"),
        ("held = None\nfor _ in range(3000): held = [held]", "recursion"),
        ("class Odd:\n    def __reduce__(self): return int, ('x',)\nheld = [Odd()]", "unpickled"),
        (REGISTERS, "runs code for each new class"),
        (FINDS_SUBCLASSES, "asks for classes that nothing names"),
    ],
)
def test_what_cannot_be_sent_trains_here_and_is_never_reused(top, reason, notebook, caplog):
    notebook.cell(game("len(held)", top))
    assert paid(CELL | {"train.seeds": [0, 1]}, workers=2) == 1
    assert reason in caplog.text and "will not be reused" in caplog.text
    assert not is_reused(caplog, CELL)


def test_code_that_needs_what_the_program_did_to_a_library_trains_here(notebook, caplog):
    notebook.cell(game("math.prepared[0]", "import math\nmath.prepared = {0: 4}"))
    try:
        assert paid(CELL) == 4 and "it fails in a new process" in caplog.text
    finally:
        del notebook.math.prepared


def test_a_file_that_the_program_has_mapped_keeps_what_is_saved_during_training(notebook):
    np.save("prices.npy", np.ones(3))
    notebook.cell(game("held[0]", "import numpy\nheld = numpy.load('prices.npy', mmap_mode='r+')"))
    qsweep.train(config_of(CELL), callbacks=[lambda event: np.save("prices.npy", np.full(3, 2.0))])
    qsweep.train(config_of(CELL))
    assert np.load("prices.npy").tolist() == [2, 2, 2]


def test_a_list_keeps_what_another_thread_appends(notebook):
    notebook.cell(game("readings[0]", "readings = [0]"))
    has_trained, appended = threading.Event(), [0]

    def append():
        while not has_trained.wait(0.005):
            appended.append(len(appended))
            notebook.readings.append(appended[-1])

    (thread := threading.Thread(target=append)).start()
    qsweep.train(config_of(CELL))
    has_trained.set()
    thread.join()
    assert notebook.readings == appended and len(appended) > 2


TOPS = {
    "linked objects": "class Node: pass\nheld = None\nfor _ in range(3000):\n"
    "    node = Node(); node.next = held; held = node",
    "tensors": "import torch\nheld = [torch.ones(2).bfloat16(), torch.eye(2).to_sparse()]",
    "a large mapped file": "import numpy\nheld = numpy.memmap('../large', 'u1', 'w+', 0, 2**29)",
    "a start method": "import multiprocessing\nheld = [multiprocessing.set_start_method('spawn')]",
    "a resolver": "from omegaconf import *\nheld = [OmegaConf.register_new_resolver('one', int)]",
    "another folder": "import os\nos.chdir('data')\nheld = open('price').read()",
    "a space of its own": "class Mine(gymnasium.spaces.Discrete): pass\nheld = Mine(2)\n"
    "gymnasium.spaces.Discrete = Mine",
}


@pytest.mark.parametrize("top", TOPS)
def test_a_module_may_do_anything_at_its_top(top, project, caplog):
    Path("data").mkdir()
    Path("data/price").write_text("1")
    write_game("held is not None", TOPS[top])
    config = config_of({"train.seeds": [0, 1], "train.eval_every_steps": 40})
    interrupted(config, at_step=40)
    run_stages(config)
    assert "Resuming seed 0" in caplog.text and Path.cwd() == project
    assert Path("outputs/evaluate/metrics.json").exists() and os.listdir("data") == ["price"]  # noqa: PTH208
    assert "game" not in sys.modules


def test_what_the_code_prints_or_leaves_unflushed_arrives(capsys):
    top = "import atexit\nLOG = open('log.txt', 'a')\natexit.register(LOG.write, 'end')"
    write_game("print('a step') or LOG.write('.')", top)
    paid()
    assert "a step" in capsys.readouterr().out
    assert Path("log.txt").read_text().endswith("." * 80 + "end")


def test_a_failure_in_a_cell_names_its_file_and_line(notebook):
    source = game("1 / (self.seed < 1000)")
    exec(compile(source, "/cells/one.py", "exec"), vars(notebook))
    with pytest.raises(qsweep.QsweepError, match=r"ZeroDivisionError.*/cells/one.py, line 16"):
        paid(CELL)


def test_equal_values_have_one_digest_however_they_were_made():
    def digest(value):
        return pickling.contents_of(value, {}).digest

    word, pair = "word", (1, 2)
    assert digest([word, word, pair, pair]) == digest(["wo" + word[2:], word, (1, len("ab")), pair])
    assert digest({8, 0}) == digest({0, 8}) != digest({0, 9})
    shared = [1]
    assert digest([shared, shared]) != digest([[1], [1]])


@pytest.mark.parametrize("names", ["dir", "vars"])
def test_a_module_that_looks_through_itself_finds_all_that_it_has(names):
    top = "import sys\nrule_a, rule_b = 1, 2"
    write_game(f"sum(name[:5] == 'rule_' for name in {names}(sys.modules[__name__]))", top)
    importlib.import_module("game")
    assert paid() == 2


def test_a_context_of_decimals_that_the_program_has_set_holds(notebook):
    with decimal.localcontext(prec=2):
        notebook.cell(game("decimal.Decimal(1) / 3", "import decimal"))
        assert paid(CELL) == pytest.approx(0.33)


def test_what_the_code_logs_reaches_the_programs_handlers(caplog):
    caplog.set_level("DEBUG", "game")
    write_game("logging.getLogger('game').debug('step %d', 7) or 1", "import logging")
    paid()
    assert ("game", 10, "step 7") in caplog.record_tuples


HELPERS = """
import multiprocessing, os, signal, subprocess, tempfile, time

FOLDER = tempfile.TemporaryDirectory(dir="..")
(daemon := multiprocessing.Process(target=time.sleep, args=[60], daemon=True)).start()
print(daemon.pid, file=open("daemons", "a"))
(simulator := subprocess.Popen(["sleep", "60"])).send_signal(signal.SIGINT)
simulator.wait(5)

def work(_):
    import helper
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return helper.PRICE

def price():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(work, [0])[0]
"""


def test_the_codes_own_processes_work_and_end_with_it(project):
    Path("helper.py").write_text("PRICE = 3")
    write_game("KEPT.get(0) or KEPT.setdefault(0, price())", f"{HELPERS}\nKEPT = {{}}")
    assert paid() == 3
    assert list(project.parent.iterdir()) == [project]
    assert not any(psutil.pid_exists(int(pid)) for pid in Path("daemons").read_text().split())


def test_ctrl_c_during_scoring_closes_the_environments():
    closes = "\n    def close(self):\n        open('../closed', 'w').close()\n"
    # Python misses a signal that comes just as a sleep begins, so a short one comes first.
    interrupt = f"os.kill({os.getpid()}, 2) or time.sleep(0.1) or time.sleep(9)"
    stop = f"os.path.exists('stop') and ({interrupt})"
    Path("game.py").write_text(game(f"self.seed == 2 and {stop}", "import os, time") + closes)
    task = make_task(config_of({"env.baseline_episodes": 3, "env.id": "game:Game"}))
    Path("../closed").unlink()
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        random_score(task)
    assert Path("../closed").exists()


def test_names_of_the_users_own_classes_do_not_bring_its_module_here():
    top = """
    import enum
    Key = enum.StrEnum("Key", "SEEN")
    Note = enum.Enum("Note", "WON")
    class Named(gymnasium.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space = gymnasium.spaces.Dict({Key.SEEN: env.observation_space})
        def observation(self, seen):
            return {Key.SEEN: seen}
    """
    Path("game.py").write_text(game("1", top).replace("False, {}", "False, {Note.WON: 1}"))
    with Session.open() as session:
        make_task(config_of({"env.wrappers": ["game:Named"]}), session)
        assert "game" not in sys.modules
