import json
import shutil
from pathlib import Path

import pytest

import qsweep
from benchmarks.kills import files_in
from tests.helpers import FIXTURES, command, read_json, rows, tiny
from tests.training.toys import toy


def test_an_honest_folder_passes_and_is_left_as_it_was():
    qsweep.train(tiny("rainbow-cartpole"))
    shutil.rmtree("outputs/.qsweep")
    before = files_in(Path())
    assert command("verify").count("bit for bit") == 2
    assert files_in(Path()) == before


def test_the_first_step_that_differs_is_named():
    curves = qsweep.train(tiny(), "run").curves
    loss = next(row["loss"] for row in rows(curves) if (row["seed"], row["step"]) == ("1", "120"))
    curves.write_text(curves.read_text().replace(loss, "0.5"))
    said = command("verify", "run", code=1)
    assert f"Seed 1 first differs at step 120: loss was 0.5, and is now {loss}." in said
    assert "Seed 1" not in command("verify", "run", "--seed", 0)
    command("verify", "run", "--seed", 7, code=2)


@pytest.mark.parametrize(("damage", "step"), [("policy", 200), ("params", 40), ("rows", 200)])
def test_other_changes_are_found(damage, step):
    training = qsweep.train(tiny())
    if damage == "policy":
        shutil.copyfile(training.policies[0], training.policies[1])
    elif damage == "rows":
        training.curves.write_text("".join(training.curves.read_text().splitlines(True)[:-1]))
    else:
        params = read_json("outputs/train/params.json")
        params["agent"]["gamma"] = 0.9
        Path("outputs/train/params.json").write_text(json.dumps(params))
    verification = qsweep.verify(seed=1)
    assert not verification
    assert verification.differences[1].step == step


def test_a_folder_of_the_last_release_is_told_apart():
    assert "It was trained by qsweep 0.1.0" in command("verify", FIXTURES / "v1", code=1)


def test_a_record_cannot_have_an_installed_module_called_unless_it_is_trusted():
    qsweep.train(tiny(changes={"env.id": toy("Counter")}))
    with pytest.raises(qsweep.UserError, match="--trust-code"):
        qsweep.verify()
    assert qsweep.verify(trust_code=True)


def test_the_projects_own_module_needs_no_flag(tmp_path, monkeypatch):
    Path("own_game.py").write_text("from tests.training.toys import Counter\n")
    monkeypatch.syspath_prepend(tmp_path)
    qsweep.train(tiny(changes={"env.id": "own_game:Counter"}))
    assert qsweep.verify()


@pytest.mark.parametrize(("module", "folder"), [("outputs.train.note", "."), ("note", "outputs")])
def test_code_that_came_with_the_folder_needs_the_flag(module, folder, tmp_path, monkeypatch):
    qsweep.train(tiny())
    for package in ("outputs", "outputs/train"):
        Path(package, "__init__.py").touch()
        Path(package, "note.py").write_text("open('was run', 'w')")
    params = Path("outputs/train/params.json")
    params.write_text(params.read_text().replace("CartPole-v1", f"{module}:CartPole-v1"))
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(Path.cwd())
    command("verify", tmp_path / "outputs", code=2)
    assert not Path("was run").exists()
