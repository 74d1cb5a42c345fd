"""What is known of a run before it trains, and what is left out of that."""

import sys
from itertools import chain
from pathlib import Path

import gymnasium
import pytest
import torch

import qsweep
from qsweep.pipeline.cache.identity import fingerprint, installed_version, user_modules
from qsweep.pipeline.cache.own_code import BESIDES_RUN, NOT_IN_A_RUN, SOURCES, behaviour_of
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.user_code.session import Session
from tests.helpers import tiny
from tests.training.toys import toy

REGISTER = "import gymnasium\ngymnasium.register('Mine-v0', entry_point='mine.game:Game')\n"
PROJECT = {
    "mine/__init__.py": REGISTER,
    "mine/game.py": "import json\nfrom . import rules\ndef draw():\n    import mine.draft\n",
    "mine/rules.py": "from physics.forces import GRAVITY\n",
    "mine/draft.py": "def unfinished(:\n",
    "mine/unused.py": "",
    "physics/__init__.py": "",
    "physics/forces.py": "GRAVITY = 9.8\n",
    "notes.py": "",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path.resolve()
    assert "Mine-v0" not in gymnasium.registry and "mine" not in sys.modules


@pytest.mark.parametrize("env_id", ["mine:Mine-v0", "mine.game:Game"])
def test_entry_points_packages_and_imports_are_followed(env_id, project):
    found = {
        path.relative_to(project).as_posix()
        for path in user_modules(tiny(changes={"env.id": env_id}), Session())
    }
    assert found == PROJECT.keys() - {"mine/unused.py", "notes.py"}


def test_a_warm_start_counts_by_its_contents():
    config = tiny(changes={"train.warm_start": "start-{seed}"})
    Path("start-1").write_text("one")
    before = fingerprint(make_task(config), [0, 1])
    Path("start-1").write_text("two")
    assert fingerprint(make_task(config), [0, 1]) != before


@pytest.mark.parametrize("key", ["agent.exploration", "agent.objective"])
def test_a_users_code_counts_but_not_its_comments(key, project):
    config, file = tiny(changes={key: "physics.forces:Own"}), Path("physics/forces.py")
    before = fingerprint(make_task(config), [0])
    file.write_text("# On Earth.\r\nGRAVITY  =  9.8\r\n")
    assert fingerprint(make_task(config), [0]) == before
    file.write_text("GRAVITY = 1.6\n")
    assert fingerprint(make_task(config), [0]) != before


def test_every_folder_of_a_stages_code_has_files():
    for folder in (*NOT_IN_A_RUN, *chain(*BESIDES_RUN.values())):
        assert any(name.startswith(folder) for name in SOURCES), folder


def test_qsweeps_wording_does_not_count_but_its_arithmetic_does():
    source = b"""
def scale(x: int) -> int:
    "Doubles."
    logger.info("Scaling %s.", x)
    if x < 0:
        raise UserError(f"{x} is negative.")
    return 2 * x
"""
    reworded = source.replace(b"int", b"float").replace(b"Scaling", b"Doubling")
    reworded = reworded.replace(b"Doubles", b"Twice x").replace(b"is negative", b"is below 0")
    assert behaviour_of(reworded) == behaviour_of(source)
    for old, new in ((b"2 *", b"2.0 *"), (b"< 0", b"< 1"), (b"2 * x", b"x * 2")):
        assert behaviour_of(source.replace(old, new)) != behaviour_of(source)


def test_only_what_can_change_a_portable_run_counts_for_it(monkeypatch):
    portable, other = tiny(), tiny(changes={"train.backend": "torch"})
    before = fingerprint(make_task(portable), [0]), fingerprint(make_task(other), [0])
    assert before[0]["package torch"].split()[0] == torch.__version__.partition("+")[0]
    monkeypatch.setattr(sys, "version_info", (3, 99, 0))
    assert (
        fingerprint(make_task(portable), [0]) == before[0]
        and fingerprint(make_task(other), [0]) != before[1]
    )


def test_the_device_that_auto_takes_counts_and_verify_keeps_to_the_recorded_one(monkeypatch):
    config = tiny(changes={"env.id": toy("Lamp"), "model.torso": "small", "train.seeds": [0]})
    before = fingerprint(make_task(config), [0])
    qsweep.train(config)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert fingerprint(make_task(config), [0]) == before | {"the device": "cuda"}
    assert qsweep.verify(trust_code=True)


def test_an_installed_package_that_the_code_imports_counts_by_its_version(project, monkeypatch):
    Path("site/gadget-1.dist-info").mkdir(parents=True)
    Path("site/gadget.py").write_text("")
    Path("site/gadget-1.dist-info/top_level.txt").write_text("gadget")
    Path("loss.py").write_text("import gadget")
    monkeypatch.syspath_prepend(project / "site")
    for version in ("1.0", "1.1"):
        Path("site/gadget-1.dist-info/METADATA").write_text(f"Name: gadget\nVersion: {version}")
        installed_version.cache_clear()  # As in a new process.
        found = fingerprint(make_task(tiny(changes={"agent.objective": "loss:objective"})), [0])
        assert found["package gadget"] == version
