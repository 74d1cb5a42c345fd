"""The failures that qsweep explains in one message, without a traceback."""

import re
import signal
import site
import sysconfig
import traceback
from pathlib import Path

SECRETS: dict[str, str] = {}
"""Each value that `{from_env: NAME}` has handed out, with that name."""
MIN_SECRET_LENGTH = 4
"""To hide a shorter value would garble every number in a message."""


def without_secrets(text: str) -> str:
    """A library's error may quote the arguments that it was called with."""
    for value in sorted(SECRETS, key=len, reverse=True):
        for form in (value, repr(value)[1:-1]) if len(value) >= MIN_SECRET_LENGTH else ():
            text = text.replace(form, f"${SECRETS[value]}")
    return text


def without_local_paths(text: str) -> str:
    """A message that is fit to be stored, with paths from the current folder or from `~`."""
    for folder, name in ((Path.cwd(), "."), (Path.home(), "~")):
        if folder.name:
            text = re.sub(rf"{re.escape(str(folder))}(?![\w-])", name, text)
    return text


class QsweepError(Exception):
    """Work that began but could not finish: a full disk, a failing environment, divergence."""

    exit_code = 1

    def __init__(self, message: str = "") -> None:
        super().__init__(without_secrets(message))


class UserError(QsweepError, ValueError):
    """A mistake in params, arguments or an input file."""

    exit_code = 2


class CannotWrite(QsweepError):
    """A file of qsweep's own could not be written, as on a full disk."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or a closed terminal."""

    def __init__(self, number: int, consequence: str = "") -> None:
        super().__init__(number, consequence)
        self.exit_code = 128 + number

    def __str__(self) -> str:
        number, consequence = self.args
        return f"Stopped by {signal.Signals(number).name}. {consequence}".strip()


class StopRun(Exception):
    """Raised by a callback, it ends the seed's run, whose present weights become its policy."""


def in_users_code(error: BaseException) -> str:
    """The error with the last file and line before it that are not qsweep's or a library's."""
    ours = Path(__file__).parent
    folders = [ours, *(child.resolve() for child in ours.iterdir()), sysconfig.get_path("stdlib")]
    libraries = (*map(str, [*folders, *site.getsitepackages()]), "<")
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    in_users_files = [(file, line) for file, line in places if not file.startswith(libraries)]
    place = " ({}, line {})".format(*in_users_files[-1]) if in_users_files else ""
    if isinstance(error, OSError) and error.filename:  # Its repr leaves out the file's name.
        return f"{type(error).__name__}: {error}{place}, looking from {Path.cwd()}"
    if isinstance(error, AttributeError) and str(error).startswith("module '__main__' has no"):
        return (
            f"{error}. Under a qsweep command, __main__ is not your script: move the code into a "
            "file of its own, and name it as file:name"
        )
    return f"{error!r}{place}"


def as_failure(error: Exception) -> QsweepError:
    """Any error that ended a run, in the same words whichever process met it."""
    if isinstance(error, QsweepError):
        return error
    return QsweepError(f"Training failed: {in_users_code(error)}")
