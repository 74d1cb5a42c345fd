"""Migrating version 1 of the params, which held no random action and had no key for that."""

from collections.abc import Mapping
from typing import Any

from qsweep.pipeline.config.schema import FORMAT_VERSION

EPSILON_KEYS = {
    *("schedule", "start", "end", "fraction"),
    *("steps", "delay_steps", "actor_ends", "actor_odds"),
}


def is_version_1(params: Mapping[str, Any]) -> bool:
    """A run's `params.json` names no version, but it lists every key that its version had."""
    if "format_version" in params:
        return params["format_version"] in (1, "1")
    has_those = (_epsilon(params) or {}).keys() == EPSILON_KEYS
    return has_those and params["agent"].keys() >= {"prioritized", "munchausen", "online"}


def upgraded(params: Mapping[str, Any]) -> dict[str, Any]:
    """A `max_hold` that they do give is kept."""
    if (epsilon := _epsilon(params)) is None:
        return dict(params)
    agent = {**(params.get("agent") or {}), "epsilon": {"max_hold": 1, **epsilon}}
    return {**params, "format_version": FORMAT_VERSION, "agent": agent}


def _epsilon(params: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """None if a value stands in place of a section, which is for the schema to refuse."""
    agent = params.get("agent") or {}
    epsilon = (agent.get("epsilon") or {}) if isinstance(agent, Mapping) else None
    return epsilon if isinstance(epsilon, Mapping) else None
