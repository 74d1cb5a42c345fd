"""The commands of the four stages, and `run`, which does them all."""

from typing import Annotated

import typer

from qsweep.pipeline.cli.options import (
    DEFAULT_OUT,
    Executor,
    ExecutorKind,
    Fresh,
    Out,
    Overrides,
    Params,
    Preset,
    read_config,
)

Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Seeds at once. Default: all cores, if that is faster."),
]


def environment_setup_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Build and check the environment, and score a random policy."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.stages.environment_setup import environment_setup

    environment_setup(config, out)


def train_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
    workers: Workers = None,
    executor: Executor = ExecutorKind.LOCAL,
    fresh: Fresh = False,
) -> None:
    """Train every seed, or carry on from the last checkpoint."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.stages.train import train

    train(config, out, workers=workers, executor=executor.value, fresh=fresh)


def evaluate_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Score the final policies on episodes with seeds of their own."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.stages.evaluate import evaluate

    evaluate(config, out)


def render_rollouts_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Write videos, with Q-values beside the game."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.stages.render import render

    render(config, out)


def run_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
    workers: Workers = None,
    executor: Executor = ExecutorKind.LOCAL,
    fresh: Fresh = False,
) -> None:
    """The four stages in order, without DVC."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.runs.choose_executor import Execution
    from qsweep.pipeline.stages.all_stages import run_all_stages

    run_all_stages(config, out, Execution(workers, executor.value, fresh))
