"""The params that a condition, or a task or an agent of a benchmark or a sweep, stands for."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.config.keys import fields_by_key, subsection
from qsweep.pipeline.config.load import load_config, with_values
from qsweep.pipeline.config.schema import CONDITION_KEYS, Config
from qsweep.pipeline.config.space import OPEN_SECTIONS

SET_FOR_ALL = ("benchmark", "tracking", "render", "train.seeds", "train.continue_from")
"""These sections and keys mean nothing for a single task or agent."""

logger = logging.getLogger("qsweep")


def dotted(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{agent: {double: true}}` means `agent.double`, and leaves the section's other keys alone."""
    sections = {key for key, field in fields_by_key().items() if subsection(field)}
    found: dict[str, Any] = {}
    for name, value in keys.items():
        key = prefix + name
        if isinstance(value, Mapping) and (
            key in sections or (value and f"{key}." in OPEN_SECTIONS)
        ):
            found |= dotted(value, f"{key}.")
        elif not (key in sections and value is None):  # All its keys may be commented out.
            found[key] = value
    return found


def is_under(key: str, places: tuple[str, ...]) -> bool:
    """Whether the key is one of these keys or sections, or lies inside one."""
    return any(f"{key}.".startswith(f"{place}.") for place in places)


def variant(config: Config, task: Mapping[str, Any], agent: Mapping[str, Any]) -> Config:
    """The params or the task's `preset`, then the task's keys, then the agent's."""
    keys = dotted(task)
    if (preset := keys.pop("preset", None)) is not None:
        shared = config.model_dump(mode="json", include={"sweep", "tracking"})
        config = with_values(load_config(preset=str(preset)), shared)
    keys |= dotted(agent)
    for key in keys:
        if is_under(key, SET_FOR_ALL):
            raise UserError(f"{key} cannot be set for a single task or agent.")
    if (
        keys.get("train.total_episodes")
        and "train.total_steps" not in keys
        and config.train.total_steps
    ):
        logger.warning(
            "A task or agent sets train.total_episodes, and train.total_steps still ends its runs "
            "after %s steps. Set that to null beside it for no limit.",
            f"{config.train.total_steps:,}",
        )
    # Each run would otherwise leave its replay on the disk.
    return with_values(config, keys | {"train.keep_state": False, "sweep.tasks": {}})


def under_condition(config: Config, name: str) -> Config:
    """The params as one of `evaluate.conditions` changes them."""
    conditions = config.evaluate.conditions
    if name not in conditions:
        raise UserError(
            f"evaluate.conditions has no {name!r}. It has: {', '.join(conditions) or 'none'}."
        )
    keys = dotted(conditions[name])
    with naming(f"evaluate.conditions.{name}"):
        for key in (key for key in keys if not is_under(key, CONDITION_KEYS)):
            raise UserError(
                f"{key} cannot be set. A condition may set {', '.join(CONDITION_KEYS)}."
            )
        return with_values(config, keys | {"evaluate.conditions": {}})


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say in which task or agent a mistake is."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from error
