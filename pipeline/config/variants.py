"""The params that a condition, or a task or an agent of a benchmark or a sweep, stands for."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.config.keys import fields_by_key, flatten, subsection
from qsweep.pipeline.config.load import load_config, with_values
from qsweep.pipeline.config.schema import CONDITION_KEYS, Config
from qsweep.pipeline.config.space import OPEN_SECTIONS

SET_FOR_ALL = ("benchmark", "tracking", "render", "train.seeds", "train.continue_from")
"""These sections and keys mean nothing for a single task or agent."""
ADDED_CONDITION = "start"
"""The name of the condition that undoes a change to the environment."""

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


def with_condition(config: Config, keys: Mapping[str, Any]) -> tuple[Config, str | None]:
    """The params with these keys as one more of `evaluate.conditions`, and its name."""
    if not keys:
        return config, None
    conditions = config.evaluate.conditions
    taken = {name.casefold() for name, theirs in conditions.items() if theirs != keys}
    names = (ADDED_CONDITION + f"-{number}" * (number > 1) for number in count(1))
    name = next(name for name in names if name not in taken)
    return with_values(config, {"evaluate.conditions": conditions | {name: keys}}), name


def warn_of_idle_overrides(
    config: Config, keys: Iterable[str], variants: Mapping[str, Config], place: str
) -> None:
    """Say which `-S` does not reach a task or an agent, since that has a value of its own."""
    given = dict(flatten(config.to_dict()))
    values = {name: dict(flatten(variant.to_dict())) for name, variant in variants.items()}
    for key in keys:
        if not is_under(key, ("env", "model", "agent", "train", "evaluate")):
            continue
        inner = [name for name in given if is_under(name, (key,))]
        missed = [
            name for name, own in values.items() if any(own.get(k) != given[k] for k in inner)
        ]
        if missed:
            logger.warning(
                "-S %s has no effect on %s, which has a preset or a value of its own. Set it "
                "there, as in -S %s.NAME.%s.",
                *(key, ", ".join(missed), place, key),
            )


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say in which task or agent a mistake is."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from error
