"""`qsweep sync` and `qsweep ui`. They import what they need when run, to keep `--help` quick."""

from typing import Annotated

import typer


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
    """Serve the MLflow UI on this machine, and print the link to the latest curves."""
    from qsweep.pipeline.tracking.ui import serve_ui

    serve_ui(port, typer.echo)
