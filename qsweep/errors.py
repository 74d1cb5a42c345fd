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
"""The length from which a value is hidden. Hiding shorter ones would garble a message's numbers."""


def without_secrets(text: str) -> str:
    """The text with each value in `SECRETS` replaced by `$NAME`.

    A library's error may quote the arguments that it was called with.
    """
    for value in sorted(SECRETS, key=len, reverse=True):
        if len(value) < MIN_SECRET_LENGTH:
            continue
        escaped = repr(value)[1:-1]
        for form in (value, escaped):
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
    """A callback's request to end the seed's run, whose present weights become its policy."""


def _place_in_users_code(error: BaseException) -> str:
    """The text ` (file, line N)` for the error's last frame in a user's file, if it has one."""
    package = Path(__file__).parent
    folders = [
        package,
        # In a clone, the subpackages are links to folders beside this one.
        *(child.resolve() for child in package.iterdir()),
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
    ]
    # Code without a file has a name such as `<string>`.
    libraries = (*map(str, folders), "<")
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for file, line in reversed(places):
        if not file.startswith(libraries):
            return f" ({file}, line {line})"
    return ""


def in_users_code(error: BaseException) -> str:
    """Describe an error, with the last file and line that are not qsweep's or a library's."""
    place = _place_in_users_code(error)
    if isinstance(error, OSError) and error.filename:  # Its repr leaves out the file's name.
        return f"{type(error).__name__}: {error}{place}, looking from {Path.cwd()}"
    if isinstance(error, AttributeError) and str(error).startswith("module '__main__' has no"):
        return (
            f"{error}. Under a qsweep command, __main__ is not your script: move the code into a "
            "file of its own, and name it as file:name"
        )
    return f"{error!r}{place}"


def as_failure(error: Exception) -> QsweepError:
    """Turn any error that ended a run into a `QsweepError`, worded alike in every process."""
    if isinstance(error, QsweepError):
        return error
    return QsweepError(f"Training failed: {in_users_code(error)}")
