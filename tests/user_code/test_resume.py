"""A seed repeats however its code draws, and a resumed run equals the unbroken one."""

from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import interrupted
from tests.user_code.helpers import config_of, game, write_game

LONGER = {"train.total_steps": 400, "train.eval_every_steps": 100}
OWN_LOSS = {"agent.objective": "loss:objective"}
LOSS = """
from qsweep.objectives import built_in
{top}

def objective(online, target, batch):
    global kept
    {step}
    return built_in(online, target, batch)[0] * {weight}
"""


def write_loss(weight, top="", step="pass"):
    Path("loss.py").write_text(LOSS.format(top=top, step=step, weight=weight))


def resumed(caplog, changes=None, **options):
    """What was said as the run went on, which has ended as an unbroken one does."""
    config = config_of(LONGER | (changes or {}))
    qsweep.train(config, "unbroken")
    interrupted(config, at_step=220, **options)
    caplog.clear()
    qsweep.train(config)
    assert files_in(Path("outputs/train")) == files_in(Path("unbroken/train"))
    return caplog.text


DRAWS = {
    "math, random": ("import math, random", "random.random()"),
    "from numpy.random": ("from numpy.random import rand", "rand()"),
    "a new generator": ("import numpy", "numpy.random.default_rng().random()"),
    "a new Random": ("import random", "random.Random().random()"),
    "a new seed": ("import random", "(random.seed() or random.random())"),
    "torch": ("import torch", "torch.rand(1).item()"),
    "a set's order": ("", "len(next(iter({'a' * n for n in range(1, 99)})))"),
}


@pytest.mark.parametrize("way", DRAWS)
def test_an_objectives_draws_repeat_and_resume(way, caplog):
    top, draw = DRAWS[way]
    write_loss(draw, top)
    assert "Resuming" in resumed(caplog, OWN_LOSS | {"env.id": "CartPole-v1"})


@pytest.mark.parametrize("way", DRAWS)
def test_an_environments_draws_repeat_and_resume_even_if_no_short_play_shows_them(way, caplog):
    top, draw = DRAWS[way]
    write_game(f"{draw} if self.seed > 1000 else 0", top, length=3)
    assert "Resuming" in resumed(caplog)


def test_draws_in_compiled_code_repeat_and_resume(caplog):
    write_game("draw()", "import numba, numpy\ndraw = numba.njit(lambda: numpy.random.random())")
    assert "Resuming" in resumed(caplog)


@pytest.mark.parametrize(
    "draw", ["self.np_random.integers(2**30)", "self.action_space.np_random.integers(2**30)"]
)
def test_a_constructors_draw_is_one_for_all_seeds_and_instances(draw, caplog):
    source = game("self.layout").replace("Discrete(2)\n", "Discrete(2)\n" + CONSTRUCTOR % draw)
    Path("game.py").write_text(source)
    config = config_of({"train.seeds": [0, 1]})
    returns = {*qsweep.train(config).to_pandas()["return"]}
    returns |= {*qsweep.train(config, "again").to_pandas()["return"]}
    assert returns == {qsweep.evaluate(config).iqm["return"].value}
    assert "the same for all seeds" in caplog.text


CONSTRUCTOR = """
    def __init__(self):
        self.action_space = gymnasium.spaces.Discrete(2)
        self.layout = %s
"""
STATES = {
    "an instance's curriculum": (
        "",
        "vars(self).update(n=vars(self).get('n', 0) + 1) or self.n // 70",
    ),
    "a module's counter": ("import itertools\nCOUNT = itertools.count()", "next(COUNT) // 300"),
    "a memo": ("MEMO = {}", "MEMO.setdefault(self.seed % 50, len(MEMO))"),
    "a cache": (
        "import functools, itertools\n"
        "price = functools.cache(lambda day, c=itertools.count(): next(c))",
        "price(self.seed % 50)",
    ),
    "a progress bar": ("import tqdm\nBAR = tqdm.tqdm()", "(BAR.update() and 0) or action"),
}


@pytest.mark.parametrize("state", STATES)
def test_state_that_outlasts_an_episode_is_restored_from_the_history(state, caplog):
    top, pay = STATES[state]
    write_game(pay, top, length=3)
    said = resumed(caplog)
    assert "Resuming seed 0 from the checkpoint at step 220" in said and "Replaying" in said


@pytest.mark.parametrize("generator", ["self.np_random", "RNG"])
def test_an_environment_without_such_state_replays_only_its_present_episodes(generator, caplog):
    write_game(f"{generator}.random()", "import numpy\nRNG = numpy.random.default_rng()", length=3)
    said = resumed(caplog)
    assert "Resuming" in said and "Replaying" not in said


def test_a_simulator_that_opens_only_once_resumes_from_its_history(caplog):
    top = "import itertools\nCOUNT, OPEN = itertools.count(), []"
    once = "\n    def __init__(self):\n        assert not OPEN\n        OPEN.append(1)\n"
    once += "\n    def close(self):\n        OPEN.clear()\n"
    Path("game.py").write_text(game("next(COUNT) // 90", top, length=3) + once)
    assert "Resuming" in resumed(caplog, {"env.num_envs": 1})


@pytest.mark.parametrize("path", ["os.path.expanduser('~/price')", "os.environ['DATA'] + '/price'"])
def test_a_data_path_from_the_environment_resumes_and_stays_out_of_the_record(
    path, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    for name in ("HOME", "DATA"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/price").write_text("2")
    write_game(f"open({path}).read()", "import os")
    assert "Resuming" in resumed(caplog)
    assert str(tmp_path) not in Path("outputs/train/identity.json").read_text()


@pytest.mark.parametrize(
    ("step", "resumes"),
    [("kept = kept or [2]", True), ("kept = [kept[0] + 1] if kept else [1]", False)],
)
def test_an_objectives_variable_resumes_only_if_its_first_call_settles_it(step, resumes, caplog):
    write_loss("kept[0]", "kept = None", step)
    said = resumed(caplog, OWN_LOSS | {"env.id": "CartPole-v1"})
    assert ("Resuming" in said) == resumes
    assert ("starts again, because loss:objective has changed variables" in said) != resumes


def test_a_variable_that_the_first_batch_has_set_is_not_taken_for_settled(caplog):
    write_loss("kept", "kept = None", "kept = kept or 1 + batch.observation.abs().sum().item()")
    assert "starts again" in resumed(caplog, OWN_LOSS | {"env.id": "CartPole-v1"})


def test_a_run_with_callbacks_resumes_without_them_once_its_history_is_replayed(caplog):
    write_game("self.np_random.random()", length=3)
    assert "Resuming" in resumed(caplog, callbacks=[id])


def test_a_kept_run_goes_on_with_its_curriculum(caplog):
    top, pay = STATES["a module's counter"]
    write_game(pay, top, length=3)
    constant = {"agent.learning_rate_decay": "none", "agent.epsilon.end": 1.0}
    qsweep.train(config_of(constant | {"train.keep_state": True}), "short")
    longer = constant | {"train.total_steps": 400}
    continued = qsweep.train(config_of(longer | {"train.continue_from": "short"}))
    unbroken = qsweep.train(config_of(longer), "unbroken")
    assert list(continued.to_pandas()["return"]) == list(unbroken.to_pandas()["return"])


def test_a_process_that_dies_is_started_again_and_at_last_reported(caplog):
    write_game("os._exit(9) if self.seed > 1000 else 0", "import os")
    with pytest.raises(qsweep.QsweepError, match="The process that ran game:Game died"):
        qsweep.train(config_of())
    assert caplog.text.count("is taken up again") == 2


def test_a_cells_subclass_of_an_imported_class_resumes(notebook, caplog):
    write_game("self.np_random.random()", length=3)
    notebook.cell("from game import Game\nclass Mine(Game): pass")
    assert "Resuming seed 0 from the checkpoint at step 220" in resumed(
        caplog, {"env.id": "__main__:Mine"}
    )
    assert "value game" not in Path("outputs/train/identity.json").read_text()
