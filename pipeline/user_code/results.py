"""What a new process returns or raises, in a form for which the caller imports no user's code."""

import io
import pickle
import signal
import traceback
from typing import Any

import gymnasium
import numpy as np

from qsweep.errors import Interrupted, QsweepError, as_failure, without_secrets
from qsweep.pipeline.user_code.modules import package_of

SPACE_ATTRIBUTE_TYPES = (type(None), int, float, str, tuple, dict, np.ndarray, np.generic, np.dtype)
"""The types of the attributes that are sent along with a space."""


class _ResultPickler(pickle.Pickler):
    """Pickles a space, string or integer of a foreign subclass as one of the class it extends."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, str | int) and package_of(type(value).__module__) != "qsweep":
            if isinstance(value, str):
                return str, ("".join(value),)
            return int, (int(value),)
        if not isinstance(value, gymnasium.Space) or _is_known(type(value)):
            return NotImplemented
        base = next(filter(_is_known, type(value).__mro__))
        state = {
            name: attribute
            for name, attribute in vars(value).items()
            if isinstance(attribute, SPACE_ATTRIBUTE_TYPES)
        }
        return _blank, (base,), state


def _is_known(kind: type) -> bool:
    return package_of(kind.__module__) in ("gymnasium", "qsweep")


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def pickled(value: Any) -> bytes:
    """Pickle a result or an error for the calling process."""
    file = io.BytesIO()
    _ResultPickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def sendable(error: BaseException) -> BaseException:
    """The error as the caller will raise it, with the text of this process's traceback."""
    trace = without_secrets("".join(traceback.format_exception(error)))
    if isinstance(error, MemoryError):
        error = MemoryError(str(error))
    elif isinstance(error, SystemExit):
        error = QsweepError(f"The code that the params name called sys.exit({error.code!r}).")
    elif isinstance(error, KeyboardInterrupt) and not isinstance(error, Interrupted):
        error = Interrupted(signal.SIGINT)
    elif isinstance(error, Exception) and not (_is_qsweeps(error) or type(error) is OSError):
        error = as_failure(error)
    vars(error)["remote_traceback"] = trace
    return error


def _is_qsweeps(error: Exception) -> bool:
    return package_of(type(error).__module__) == "qsweep"
