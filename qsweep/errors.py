"""The failures that qsweep explains in one message, without a traceback."""

import signal


class QsweepError(Exception):
    """Work that began but could not finish: a full disk, a failing environment, divergence."""

    exit_code = 1


class UserError(QsweepError, ValueError):
    """A mistake in params, arguments or an input file."""

    exit_code = 2


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or a closed terminal."""

    def __init__(self, number: int, consequence: str = "") -> None:
        super().__init__(number, consequence)
        self.exit_code = 128 + number

    def __str__(self) -> str:
        number, consequence = self.args
        return f"Stopped by {signal.Signals(number).name}. {consequence}".strip()
