"""Which of a user's files count as the code of a run."""

import sys
from itertools import chain
from pathlib import Path

import gymnasium
import pytest

from qsweep.pipeline.runs.fingerprint import fingerprint, user_code
from qsweep.pipeline.runs.source_code import BESIDES_RUN, DRAWING, RUN
from tests.pipeline.helpers import CHECKOUT, tiny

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
    gymnasium.registry.pop("Mine-v0", None)
    for name in [name for name in sys.modules if name.split(".")[0] in ("mine", "physics")]:
        del sys.modules[name]


@pytest.mark.parametrize("env_id", ["mine:Mine-v0", "mine.game:Game"])
def test_entry_points_packages_and_imports_are_followed(env_id, project):
    found = {
        path.relative_to(project).as_posix() for path in user_code(tiny(changes={"env.id": env_id}))
    }
    assert found == PROJECT.keys() - {"mine/unused.py", "notes.py"}


def test_a_warm_start_counts_by_its_contents():
    config = tiny(changes={"train.warm_start": "start-{seed}"})
    Path("start-1").write_text("one")
    before = fingerprint(config, [0, 1])
    Path("start-1").write_text("two")
    assert fingerprint(config, [0, 1]) != before


@pytest.mark.parametrize("key", ["model.torso", "agent.objective"])
def test_a_users_code_counts_but_not_its_comments(key, project):
    config, file = tiny(changes={key: "physics.forces:Own"}), Path("physics/forces.py")
    before = fingerprint(config, [0])
    file.write_text("# On Earth.\r\nGRAVITY  =  9.8\r\n")
    assert fingerprint(config, [0]) == before
    file.write_text("GRAVITY = 1.6\n")
    assert fingerprint(config, [0]) != before


def test_every_pattern_of_a_stages_code_matches_a_file():
    for pattern in (*RUN, *DRAWING, *chain(*BESIDES_RUN.values())):
        assert any((CHECKOUT / "qsweep").glob(pattern)), pattern
