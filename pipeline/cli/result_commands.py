"""The commands that compare results and show them in MLflow."""

import json
from pathlib import Path
from typing import Annotated

import typer


def compare_command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Output folders, or CSVs of agent,task,seed,score."),
    ],
    reference: Annotated[
        Path | None, typer.Option(help="A CSV of task,random,human to normalise by.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The agent to judge the others against. Default: the first.")
    ] = None,
    metric: Annotated[
        str, typer.Option(help="An evaluation metric such as length, or a CSV's column of scores.")
    ] = "return",
    minimize: Annotated[bool, typer.Option("--minimize", help="Lower is better.")] = False,
    target: Annotated[
        float | None, typer.Option(help="The score that the optimality gap is measured from.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for pictures.")] = Path("outputs/compare"),
) -> None:
    """Compare agents over training seeds, with intervals, pictures and a verdict."""
    from qsweep.pipeline.analysis.compare import compare

    comparison = compare(
        *paths,
        reference=reference,
        metric=metric,
        maximize=not minimize,
        baseline=baseline,
        target=target,
        out=out,
    )
    if as_json:
        typer.echo(json.dumps(comparison.to_dict(), indent=2))
    else:
        names = ", ".join(picture.name for picture in comparison.pictures)
        typer.echo(f"{comparison}\n\nPictures in {out}: {names}")


def runs_command(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """List the runs, trials and benchmark cells that were tried here, with what differs."""
    from qsweep.pipeline.analysis.run_table import runs

    typer.echo(json.dumps(runs().rows, indent=2) if as_json else runs())


def sync_command(
    redirect: Annotated[
        bool, typer.Option("--redirect", help="Also send what was logged for another store.")
    ] = False,
    refused: Annotated[
        bool, typer.Option("--refused", help="Also offer again what the store has refused.")
    ] = False,
) -> None:
    """Send MLflow what it missed while it could not be reached."""
    from qsweep.pipeline.tracking.sync import sync

    sync(redirect, refused, typer.echo)


def ui_command(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
) -> None:
    """Serve the MLflow UI on this machine, and print a link to each experiment's runs."""
    from qsweep.pipeline.tracking.ui import serve_ui

    serve_ui(port, typer.echo)
