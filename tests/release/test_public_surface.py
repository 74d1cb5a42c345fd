"""Everything that qsweep 0.1.0 offered, as that release listed it, is still there."""

import dataclasses
import inspect
from pathlib import Path

import pytest
import typer

import qsweep
from qsweep.pipeline.cli.app import build_app
from qsweep.pipeline.config.keys import flatten
from tests.pipeline.helpers import FIXTURES, command, read_json

RELEASED = read_json(FIXTURES / "v1/surface.json")


def test_commands_keep_their_flags():
    commands = typer.main.get_command(build_app()).commands
    for name, flags in RELEASED["commands"].items():
        assert set(flags) <= {flag for option in commands[name].params for flag in option.opts}


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_functions_keep_their_arguments_and_new_ones_are_optional(name):
    now = [
        [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)]
        for one in inspect.signature(getattr(qsweep, name)).parameters.values()
    ]
    released = RELEASED["functions"][name]
    assert now[: len(released)] == released
    assert all(default is not None for _, _, default in now[len(released) :])


@pytest.mark.parametrize("name", RELEASED["classes"])
def test_classes_keep_their_attributes(name):
    kind = getattr(qsweep, name)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    assert set(RELEASED["classes"][name]) <= {*dir(kind), *(field.name for field in fields)}


def test_presets_keep_their_tasks_and_keys_their_names():
    for name, env_id in RELEASED["presets"].items():
        assert qsweep.load_config(preset=name).env.id == env_id
    defaults = dict(flatten(qsweep.Config().to_dict()))
    assert defaults.keys() >= RELEASED["defaults"].keys()


def test_a_released_script_of_commands_runs():
    params = FIXTURES / "v1/params.yaml"
    for stage in ("environment-setup", "train", "evaluate", "render-rollouts"):
        command(stage, "--params", params, "--set-param", "agent.gamma=0.5", "--out", "near")
    command("run", "--params", params, "-S", "render.episodes=0", "--out", "far")
    assert "agent.gamma" in command("compare", "near", "far", "--metric", "length", "--minimize")
    assert Path("near/rollouts/seed-0-episode-0.mp4").stat().st_size
    assert "cartpole-classic" in command("presets")
    command("use", "maze", "--params", "maze.yaml")
    assert qsweep.load_config("maze.yaml") == qsweep.load_config(preset="maze")
