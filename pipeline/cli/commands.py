"""The commands that check results, set up projects and use policies."""

from pathlib import Path
from typing import Annotated

import typer

from qsweep.pipeline.cli.options import (
    DEFAULT_OUT,
    Out,
    Overrides,
    Params,
    Preset,
    read_config,
)

DEFAULT_EXPORT = Path("policy.onnx")
Team = Annotated[str | None, typer.Option(help="In a team game. Default: the first that learned.")]


def verify_command(
    out: Annotated[Path, typer.Argument(metavar="[OUT]", help="An output folder.")] = DEFAULT_OUT,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: every seed.")] = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Import any module that the record names.")
    ] = False,
) -> None:
    """Train again from a folder's own record. Exit with 1 if any bit differs."""
    from qsweep.pipeline.stages.verify import verify

    verification = verify(out, seed, trust_code=trust_code)
    typer.echo(verification)
    if not verification:
        raise typer.Exit(1)


def clean_command(
    out: Out = DEFAULT_OUT,
    yes: Annotated[bool, typer.Option("--yes", help="Delete what is listed.")] = False,
) -> None:
    """List the stored runs and resume state that no result needs, and with --yes delete them."""
    from qsweep.pipeline.cache.clean import clean
    from qsweep.pipeline.outputs.paths import Outputs

    clean(Outputs(out), yes, typer.echo)


def presets_command() -> None:
    """List the presets."""
    from qsweep.pipeline.config.load import preset_summaries

    for name, summary in preset_summaries().items():
        typer.echo(f"{name:<21}{summary}")


def use_command(name: str, params: Params = None) -> None:
    """Write a preset into params.yaml, whole and commented."""
    from qsweep.pipeline.project.init import use_preset

    use_preset(name, params or Path("params.yaml"))


def init_command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Default: this one.")] = Path(),
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="The task: a Gymnasium id or module:Class.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the one that suits the task.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Make a new git + DVC project, ready for `dvc repro`."""
    from qsweep.pipeline.config.load import parse_override
    from qsweep.pipeline.project.init import init_project

    task = {} if env is None else {"env.id": env}
    values = dict(map(parse_override, overrides or ()))
    init_project(folder, preset, task | values)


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
    from qsweep.pipeline.rendering.play import play

    play(config, out, policy, team, episodes)


def record_command(
    policy: Annotated[str, typer.Argument(help="A policy.safetensors, or module:function.")],
    file: Annotated[Path, typer.Argument(help="A new .csv or .parquet file.")],
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="How many steps to take.")],
    epsilon: Annotated[
        float, typer.Option(min=0, max=1, metavar="E", help="The share of random actions.")
    ] = 0,
    seed: Annotated[int, typer.Option(min=0, metavar="S", help="It fixes the whole log.")] = 0,
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
) -> None:
    """Play a policy or a rule, and write its steps as a log to learn from."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.evaluation.demonstrations import record

    summary = record(config, policy, file, steps, epsilon, seed)
    typer.echo(f"Wrote {file}: {summary}.")


def export_command(
    policy: Annotated[Path, typer.Argument(help="A policy.safetensors.")],
    destination: Annotated[Path, typer.Argument(help="The file to write.")] = DEFAULT_EXPORT,
    team: Team = None,
    torso: Annotated[str | None, typer.Option(help="module:Class of your own torso.")] = None,
) -> None:
    """Write a policy as ONNX, from the environment's own observation to its action."""
    from qsweep.pipeline.policy.export import export_onnx

    signature = export_onnx(policy, destination, team, torso)
    typer.echo(f"Wrote {destination}.\n{signature}")
