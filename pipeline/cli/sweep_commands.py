"""The commands that tune params and compare agents over many runs."""

from pathlib import Path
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
    int | None, typer.Option(min=1, metavar="N", help="Processes. Default: the cores.")
]


def _keys_of(overrides: list[str] | None) -> list[str]:
    from qsweep.pipeline.config.load import parse_override

    return [parse_override(override)[0] for override in overrides or ()]


def sweep_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
    workers: Workers = None,
    executor: Executor = ExecutorKind.LOCAL,
    fresh: Fresh = False,
) -> None:
    """Search sweep.space, then judge the winner on fresh seeds."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.config.variants import warn_of_idle_overrides
    from qsweep.pipeline.sweep.points import task_configs
    from qsweep.pipeline.sweep.run_sweep import sweep

    if config.sweep.tasks:
        warn_of_idle_overrides(config, _keys_of(overrides), task_configs(config), "sweep.tasks")
    sweep(config, out, workers=workers, executor=executor.value, fresh=fresh)


def promote_command(
    trial: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="This trial, with its tuning seeds.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="With the params of one of sweep.tasks.")
    ] = None,
    params: Params = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Write the sweep's winner, or any trial, into params.yaml."""
    from qsweep.pipeline.sweep.promote import promote

    promote(out, params or Path("params.yaml"), trial, task)


def report_command(out: Out = DEFAULT_OUT) -> None:
    """Write a finished sweep's report.html again, without training."""
    from qsweep.pipeline.outputs.paths import Outputs
    from qsweep.pipeline.sweep.results.report import rewrite_report

    report = rewrite_report(Outputs(out))
    typer.echo(f"Wrote {report}.")


def share_command() -> None:
    """Save the finished sweep and its winner in DVC, for `dvc push`."""
    from qsweep.pipeline.project.share import share_sweep

    share_sweep()


def benchmark_command(
    params: Params = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = DEFAULT_OUT,
    workers: Workers = None,
    executor: Executor = ExecutorKind.LOCAL,
    fresh: Fresh = False,
    tasks: Annotated[
        list[str] | None, typer.Option("--task", metavar="NAME", help="Only these of its tasks.")
    ] = None,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Do nothing if the params list no study.")
    ] = False,
) -> None:
    """Train every agent on every task and seed, and write a report, tables and figures."""
    config = read_config(params, preset, overrides)
    from qsweep.pipeline.benchmark.cells import cells_of, with_tasks
    from qsweep.pipeline.benchmark.run_benchmark import benchmark
    from qsweep.pipeline.config.variants import warn_of_idle_overrides
    from qsweep.pipeline.outputs.paths import Outputs

    if allow_empty and not (config.benchmark.agents or config.benchmark.tasks):
        Outputs(out).benchmark.mkdir(parents=True, exist_ok=True)  # DVC needs a stage's outputs.
        typer.echo("The params list no benchmark.agents or benchmark.tasks.")
        return
    if tasks:
        config = with_tasks(config, tasks)
    if overrides:
        cells = {cell.name: cell.config for cell in cells_of(config)}
        place = "benchmark.tasks" if config.benchmark.tasks else "benchmark.agents"
        warn_of_idle_overrides(config, _keys_of(overrides), cells, place)
    result = benchmark(config, out, workers=workers, executor=executor.value, fresh=fresh)
    typer.echo(result)
    if result.failures:
        raise typer.Exit(1)
