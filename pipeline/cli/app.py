"""`qsweep`: the commands, and how failures become a message and an exit code."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import typer

import qsweep
from qsweep.errors import Interrupted, QsweepError
from qsweep.interrupts import hang_up_when_output_closes, stopping_signals
from qsweep.pipeline.cli import commands, stage_commands, sweep_commands
from qsweep.pipeline.cli.result_commands import (
    compare_command,
    runs_command,
    sync_command,
    ui_command,
)

logger = logging.getLogger("qsweep")


class _Messages(logging.Handler):
    """Prints log messages to stderr, and each distinct warning only once."""

    def __init__(self) -> None:
        super().__init__()
        self._warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            # Each stage, seed or trial may come upon the same thing.
            if record.getMessage() in self._warnings:
                return
            self._warnings.add(record.getMessage())
        label = "" if record.levelno < logging.WARNING else f"{record.levelname.capitalize()}: "
        # sys.stderr is looked up each time, since a progress bar redirects it to keep itself whole.
        print(label + record.getMessage(), file=sys.stderr, flush=True)


def _explaining(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that an expected failure ends in a message and an exit code."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except (QsweepError, Interrupted, OSError, MemoryError) as error:
            if os.environ.get("QSWEEP_TRACEBACK"):
                raise
            with suppress(Interrupted):  # There may be no terminal left to tell.
                logger.error("%s", str(error) or "Out of memory.")
            raise typer.Exit(getattr(error, "exit_code", 1)) from None

    return run


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise Interrupted(number)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(qsweep.__version__)
        raise typer.Exit


def build_app() -> typer.Typer:
    """The Typer app with every command, each named after its function."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def about(
        version: bool = typer.Option(False, "--version", callback=_show_version, help="Show it."),
    ) -> None:
        """DQN experiments that repeat exactly."""

    functions: list[Callable[..., None]] = [
        stage_commands.environment_setup_command,
        stage_commands.train_command,
        stage_commands.evaluate_command,
        stage_commands.render_rollouts_command,
        stage_commands.run_command,
        sweep_commands.sweep_command,
        sweep_commands.promote_command,
        sweep_commands.report_command,
        sweep_commands.share_command,
        sweep_commands.benchmark_command,
        compare_command,
        runs_command,
        commands.verify_command,
        commands.clean_command,
        commands.presets_command,
        commands.use_command,
        commands.init_command,
        commands.play_command,
        commands.record_command,
        commands.export_command,
        ui_command,
        sync_command,
    ]
    for function in functions:
        name = function.__name__.removesuffix("_command").replace("_", "-")
        app.command(name)(_explaining(function))
    return app


def main() -> None:
    """Set up logging and signals, and run the command that the arguments name."""
    # A user's environment or torso is imported from the project, as under `python -m qsweep`.
    sys.path.append(str(Path.cwd()))
    logger.addHandler(_Messages())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    for number in stopping_signals():
        signal.signal(number, _interrupt)
    hang_up_when_output_closes()
    # Importing torch makes a great many objects and little garbage, and so collecting is slow.
    gc.set_threshold(50_000)
    # A user's module that parses arguments at its top must not find qsweep's.
    arguments = sys.argv[1:]
    del sys.argv[1:]
    try:
        build_app()(arguments, prog_name="qsweep")
    finally:
        gc.freeze()  # Python would otherwise walk all those objects once more as it exits.
