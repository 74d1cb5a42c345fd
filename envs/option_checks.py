"""Checks on the options of the built-in environments. Each failure names the option."""

import difflib
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from qsweep.errors import UserError

RENDER_MODES = ("human", "rgb_array")
# Rewards are learned in float32, where the square of a much larger error overflows.
MAX_REWARD = 1e9


def check_names(given: Iterable[object], known: Collection[str], owner: str) -> None:
    """Refuse an unknown option, and suggest the closest known one.

    Args:
        owner: What takes the options, as the subject of the error's sentence.
    """
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else "."
            raise UserError(f"{owner} has no option {name!r}{hint} It takes: {', '.join(known)}.")


def check_whole_number(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but an integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UserError(f"`{name}` must be a whole number from {low} to {high}, not {value!r}.")


def check_reward(name: str, value: Any) -> None:
    """Refuse anything but a number no larger in size than `MAX_REWARD`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and abs(value) <= MAX_REWARD):
        raise UserError(
            f"`{name}` must be a number from {-MAX_REWARD:g} to {MAX_REWARD:g}, not {value!r}."
        )


def check_switch(name: str, value: object) -> None:
    """Refuse anything but a bool."""
    if not isinstance(value, bool):
        raise UserError(f"`{name}` must be true or false, not {value!r}.")


def check_render_mode(value: object) -> None:
    """Refuse anything but None or one of `RENDER_MODES`."""
    if value is not None and value not in RENDER_MODES:
        raise UserError(f"`render_mode` must be 'human', 'rgb_array' or left out, not {value!r}.")
