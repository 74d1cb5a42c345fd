"""The commands that run stages, set up projects and use policies."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from qsweep.pipeline.cli.options import DEFAULT_OUT, Out, Overrides, Params, Preset, read_config

STAGES = {
    "environment-setup": (
        "environment_setup:environment_setup",
        "Build and check the environment, and score a random policy.",
    ),
    "train": ("train:train", "Train every seed, or carry on from the last checkpoint."),
    "evaluate": ("evaluate:evaluate", "Score the final policies on episodes they never saw."),
    "render-rollouts": ("render:render", "Write videos, with Q-values beside the game."),
}
Team = Annotated[str | None, typer.Option(help="In a team game. Default: the first that learned.")]


def stages_command(*names: str) -> Callable[..., None]:
    def command(
        params: Params = None,
        preset: Preset = None,
        overrides: Overrides = None,
        out: Out = DEFAULT_OUT,
    ) -> None:
        config = read_config(params, preset, overrides)
        from qsweep.pipeline.stages.outputs import claim

        with claim(out, "environment"):
            for name in names:
                pkgutil.resolve_name(f"qsweep.pipeline.stages.{STAGES[name][0]}")(config, out)

    return command


def presets_command() -> None:
    """List the presets."""
    from qsweep.pipeline.config.load import preset_summaries

    for name, summary in preset_summaries().items():
        typer.echo(f"{name:<21}{summary}")


def use_command(name: str, params: Params = None) -> None:
    """Write a preset into params.yaml, whole and commented."""
    from qsweep.pipeline.project import use_preset

    use_preset(name, params or Path("params.yaml"))


def init_command(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    preset: Annotated[str, typer.Option(metavar="NAME", help="To start from.")] = "cartpole",
) -> None:
    """Make a new git + DVC project, ready for `dvc repro`."""
    from qsweep.pipeline.project import init_project

    init_project(folder, preset)


def play_command(
    policy: Annotated[Path | None, typer.Argument(help="Default: the first under --out.")] = None,
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
    team: Team = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="Default: until closed.")] = None,
) -> None:
    """Show a trained policy live in a window."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.play import play

    play(config, out, policy, team, episodes)


def export_command(
    policy: Annotated[Path, typer.Argument(help="A policy.safetensors.")],
    destination: Annotated[Path, typer.Argument(help="The .onnx file.")] = Path("policy.onnx"),
    team: Team = None,
    torso: Annotated[str | None, typer.Option(help="module:Class of your own torso.")] = None,
) -> None:
    """Write a policy as ONNX."""
    from qsweep.pipeline.export import export_onnx

    export_onnx(policy, destination, team, torso)
    typer.echo(f"Wrote {destination}.")
