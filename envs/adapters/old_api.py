"""Recognising an environment that was written for Gym, before Gymnasium changed its API."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qsweep.errors import UserError

ADVICE = (
    "keeps to the old Gym API. It must subclass gymnasium.Env or PettingZoo's ParallelEnv. "
    "`reset(*, seed=None, options=None)` must return (observation, info), and `step(action)` must "
    "return (observation, reward, terminated, truncated, info)."
)
SIGNS = r"reset\(\) got an unexpected keyword argument '(seed|options)'|\(expected 5, got 4\)"


class _NoInfo(ValueError):
    """A reset did not return an observation and its info."""


def checked_reset(env: Any) -> tuple[Any, Any]:
    """Reset with seed 0, and check that the result is an observation and its info.

    An observation of two values would otherwise pass for such a pair.
    """
    try:
        start = env.reset(seed=0)
    except (ValueError, TypeError) as error:
        if "unpack" in str(error):  # A wrapper has looked for the info.
            raise _NoInfo from error
        raise
    if not (isinstance(start, tuple | list) and len(start) == 2):
        raise _NoInfo
    if not isinstance(start[1], dict | None):
        raise _NoInfo
    return start[0], start[1]


@contextmanager
def explaining_old_api(name: str) -> Iterator[None]:
    """A context that turns the errors typical of the old API into advice on the new one."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if isinstance(error, _NoInfo) or re.search(SIGNS, str(error)):
            raise UserError(f"{name} {ADVICE}") from error
        raise
