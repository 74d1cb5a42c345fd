"""The commands that tune params."""

from pathlib import Path
from typing import Annotated

import typer

from qsweep.pipeline.cli.options import (
    DEFAULT_OUT,
    Executor,
    ExecutorKind,
    Out,
    Overrides,
    Params,
    Preset,
    read_config,
)


def sweep_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Processes. Default: the cores.")
    ] = None,
    executor: Executor = ExecutorKind.LOCAL,
) -> None:
    """Search sweep.space, then judge the winner on fresh seeds."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.sweep.start import sweep

    sweep(config, out, workers=workers, executor=executor.value)


def promote_command(
    trial: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="This trial, with its tuning seeds.")
    ] = None,
    params: Params = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Write the sweep's winner, or any trial, into params.yaml."""
    from qsweep.pipeline.sweep.promote import promote

    promote(out, params or Path("params.yaml"), trial)
