"""Reading `sweep.space`, and checking each entry against the key that it searches."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from qsweep.errors import UserError
from qsweep.models.section import as_choice, choices_of
from qsweep.pipeline.config.explain import allowed_values, suggestion
from qsweep.pipeline.config.keys import fields_by_key, subsection, traits_of
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE, FITTED

GAMMA = "agent.gamma"
OPEN_SECTIONS = (
    "env.kwargs.",
    "env.reset_options.",
    "env.teams.",
    "model.torso_kwargs.",
    "agent.objective_kwargs.",
    "agent.exploration_kwargs.",
)
"""The prefixes of keys that the user names, and that the schema therefore does not list."""


@dataclass(frozen=True)
class Choices:
    """A dimension of the space that takes one of the listed values."""

    values: list[Any]


@dataclass(frozen=True)
class Range:
    """A dimension of the space that takes a number from `low` to `high`.

    The numbers are whole if `low` is an int. For gamma, `log` is the scale of 1 - gamma.
    """

    low: float
    high: float
    log: bool
    step: float | None


Space = dict[str, Choices | Range]


def _is_open(key: str) -> bool:
    """Whether the key lies inside another's value, so that only a trial's params can check it."""
    in_list = re.fullmatch(r"(agent\.plugins|env\.wrappers)\.\d+\.kwargs\..+", key)
    in_schedule = re.fullmatch(r"agent\.(gamma|n_step)\.(start|end|fraction)", key)
    return key.startswith(OPEN_SECTIONS) or bool(in_list or in_schedule)


def read_space(space: Mapping[str, Any], place: str = "sweep.space") -> Space:
    """Parse `sweep.space` into a dimension for each key, leaving out null entries.

    An entry that is `auto` is left out too. A race puts a range in its place.

    Every stage loads the space, so this refuses only what is wrong whatever the other params are.

    Args:
        place: What an error calls the key that the entries come from.
    """
    dimensions = {}
    for key, entry in space.items():
        is_fitted = entry == FITTED == DEFAULT_SPACE.get(key)
        if entry is not None and not is_fitted:
            try:
                dimensions[key] = _dimension(key, entry)
            except ValueError as error:
                ending = "" if str(error).endswith("?") else "."
                raise UserError(f"{place}: {key} {error}{ending}") from None
    return dimensions


def _dimension(key: str, entry: Any) -> Choices | Range:
    _check_key(key)
    names = set(entry) if isinstance(entry, dict) else set()
    if names == {"choices"}:
        if not isinstance(entry["choices"], list) or not entry["choices"]:
            raise ValueError("needs a list of one or more choices")
        values = [_as_value_of(key, choice) for choice in entry["choices"]]
        if len(set(map(repr, values))) < len(values):
            raise ValueError("lists a choice twice")
        return Choices(values)
    if {"low", "high"} <= names <= {"low", "high", "log", "step"}:
        return _range(key, **entry)
    raise ValueError(
        f"needs low and high (and may have log or step), or choices, not {repr(entry)[:80]}"
    )


def _check_key(key: str) -> None:
    if reason := traits_of(key).not_swept:
        raise ValueError(f"cannot be swept: {reason}")
    if _is_open(key):
        return
    field = fields_by_key().get(key)
    if field is None:
        raise ValueError(f"is not a params key.{suggestion(key)}".removesuffix("."))
    if inner := subsection(field):
        example = f"{key}.{next(iter(inner.model_fields))}"
        raise ValueError(f"is a section. Name each key in full, such as {example}")


def _range(key: str, low: Any, high: Any, log: Any = None, step: Any = None) -> Range:
    """Check a range. A `ValueError`'s text continues a sentence that begins with the key."""
    for number in (low, high, 1 if step is None else step):
        if type(number) not in (int, float) or not abs(number) < 1e300:
            raise ValueError(f"needs numbers for low, high and step, not {repr(number)[:80]}")
    if not isinstance(log, bool | None):
        raise ValueError("needs true or false for log")
    low = _as_value_of(key, low)
    high = _as_value_of(key, high)
    if type(low) not in (int, float):
        raise ValueError("is not a number, so it needs choices")
    if log is None:
        log = key == GAMMA and step is None
    if low >= high:
        raise ValueError(f"needs low ({low}) below high ({high})")
    if log and step is not None:
        raise ValueError("may have log or step, not both")
    if log and key == GAMMA and high == 1:
        raise ValueError("is searched on log(1 - gamma), so it needs high below 1, or log: false")
    if log and key != GAMMA and low <= 0:
        raise ValueError("needs low above 0 for log")
    if step is not None:
        steps = (high - low) / step if step > 0 else 0
        if not (1 - 1e-9 <= steps < 1e15 and math.isclose(steps, round(steps))):
            raise ValueError(f"needs a step that divides {low} to {high} evenly, not {step}")
    is_whole = isinstance(low, int) and isinstance(high, int)
    if is_whole and (step or 1) % 1 == 0:
        return Range(low=low, high=high, log=log, step=int(step or 1))
    if is_whole and not _is_open(key):
        raise ValueError(f"is a whole number, so its step cannot be {step}")
    return Range(low=float(low), high=float(high), log=log, step=step)


def _as_value_of(key: str, value: Any) -> Any:
    """Validate a choice or a bound as a value of the key, and return it in its JSON form."""
    if _is_open(key):
        return value
    adapter = _adapter(key)
    value = as_choice(value, choices_of(fields_by_key()[key]))
    try:
        return adapter.dump_python(adapter.validate_python(value), mode="json")
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if problem["type"] == "tuple_type":
            message = "must be a list, as in choices: [[64], [64, 64]]"
        elif problem["type"].startswith(("greater", "less")) and not problem["loc"]:
            message = f"must be {allowed_values(fields_by_key()[key])}"
        raise ValueError(f"cannot be {repr(value)[:80]}: it {message}") from None


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = fields_by_key()[key]
    kind: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
