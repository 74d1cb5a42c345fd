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
"""The sections and keys that mean nothing for a single task or agent."""
ADDED_CONDITION = "start"
"""The name of the condition that undoes a change to the environment."""

logger = logging.getLogger("qsweep")


def dotted(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested keys into the dotted keys that they override.

    `{agent: {double: true}}` means `agent.double`, and leaves the section's other keys alone.
    """
    sections = {key for key, field in fields_by_key().items() if subsection(field)}
    overrides: dict[str, Any] = {}
    for name, value in keys.items():
        key = prefix + name
        is_section = key in sections
        if is_section and value is None:
            continue  # A section whose keys are all commented out reads as null.
        is_open = f"{key}." in OPEN_SECTIONS
        if isinstance(value, Mapping) and (is_section or (is_open and value)):
            overrides |= dotted(value, f"{key}.")
        else:
            overrides[key] = value
    return overrides


def is_under(key: str, places: tuple[str, ...]) -> bool:
    """Whether the key is one of these keys or sections, or lies inside one."""
    return any(f"{key}.".startswith(f"{place}.") for place in places)


def variant(config: Config, task: Mapping[str, Any], agent: Mapping[str, Any]) -> Config:
    """The params of one agent on one task.

    Args:
        config: The params to start from, unless the task names a `preset`.
        task: The keys that the task changes.
        agent: The keys that the agent changes, which win over the task's.
    """
    keys = dotted(task)
    if (preset := keys.pop("preset", None)) is not None:
        shared = config.model_dump(mode="json", include={"sweep", "tracking"})
        config = with_values(load_config(preset=str(preset)), shared)
    keys |= dotted(agent)
    for key in keys:
        if is_under(key, SET_FOR_ALL):
            raise UserError(f"{key} cannot be set for a single task or agent.")
    sets_only_episodes = keys.get("train.total_episodes") and "train.total_steps" not in keys
    if sets_only_episodes and config.train.total_steps:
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
        for key in keys:
            if not is_under(key, CONDITION_KEYS):
                raise UserError(
                    f"{key} cannot be set. A condition may set {', '.join(CONDITION_KEYS)}."
                )
        return with_values(config, keys | {"evaluate.conditions": {}})


def with_condition(config: Config, keys: Mapping[str, Any]) -> tuple[Config, str | None]:
    """The params with these keys as one more of `evaluate.conditions`, and its name."""
    if not keys:
        return config, None
    conditions = config.evaluate.conditions
    taken = {name.casefold() for name, other_keys in conditions.items() if other_keys != keys}
    name = ADDED_CONDITION
    suffixes = count(2)
    while name in taken:
        name = f"{ADDED_CONDITION}-{next(suffixes)}"
    return with_values(config, {"evaluate.conditions": conditions | {name: keys}}), name


def warn_of_idle_overrides(
    config: Config, keys: Iterable[str], variants: Mapping[str, Config], place: str
) -> None:
    """Warn of each `-S` that does not reach a task or an agent, which has a value of its own.

    Args:
        keys: The dotted keys that were given with `-S`.
        variants: The params of each task or agent, by its name.
        place: The key under which those are listed, such as `sweep.tasks`.
    """
    given = dict(flatten(config.to_dict()))
    values = {name: dict(flatten(variant.to_dict())) for name, variant in variants.items()}
    for key in keys:
        if not is_under(key, ("env", "model", "agent", "train", "evaluate")):
            continue
        leaves = [leaf for leaf in given if is_under(leaf, (key,))]
        missed = [
            name
            for name, params in values.items()
            if any(params.get(leaf) != given[leaf] for leaf in leaves)
        ]
        if missed:
            logger.warning(
                "-S %s has no effect on %s, which has a preset or a value of its own. Set it "
                "there, as in -S %s.NAME.%s.",
                key,
                ", ".join(missed),
                place,
                key,
            )


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Prefix any `UserError` with `place`, such as the task or agent that has the mistake."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from error
