"""Migrating earlier versions of the params."""

from collections.abc import Mapping
from typing import Any

from qsweep.pipeline.formats import VERSIONS

EPSILON_KEYS = {
    "schedule",
    "start",
    "end",
    "fraction",
    "steps",
    "delay_steps",
    "actor_ends",
    "actor_odds",
}
"""The keys that `agent.epsilon` had in version 1."""
EARLIER_SPACE = {
    "agent.gamma": {"low": 0.9, "high": 0.999},
    "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "agent.epsilon.schedule": {"choices": ["linear", "exponential", "cosine", "constant"]},
    "agent.epsilon.start": {"low": 0.1, "high": 1.0},
    "agent.epsilon.end": {"low": 0.005, "high": 0.1, "log": True},
    "agent.epsilon.fraction": {"low": 0.05, "high": 0.6},
    "agent.epsilon.max_hold": {"choices": [1, 8, 64]},
    "agent.n_step": {"choices": [None, 1, 3, 10]},
}
"""The default of `sweep.space` before version 5."""


def upgrade_params(params: dict[str, Any]) -> dict[str, Any]:
    """Bring the params of a file or a record up to the current version.

    Params that are not recognised as of an earlier version are returned as they are.
    """
    version = _version(params)
    if version is None:
        return params
    upgraded: dict[str, Any] = params | {"format_version": VERSIONS["params"]}
    if (env := _section(params, "env")) is not None:
        upgraded["env"] = _upgraded_env(env, version)
    # Before version 5, nothing was chosen by random play, and `auto` was a torso only for images.
    if (model := _section(params, "model")) is not None:
        upgraded["model"] = {"history": 0, "ordered_actions": False, "torso": "auto", **model}
    for name in upgraded.keys() & {"model", "sweep", "benchmark"}:
        upgraded[name] = with_earlier_torso(upgraded[name], name)
    if (agent := _section(params, "agent")) is not None:
        upgraded["agent"] = {"novelty": 0.0, **agent}
    # Before version 5, periodic evaluations took as many steps as their episodes needed.
    if (train := _section(params, "train")) is not None:
        upgraded["train"] = {"eval_every_steps": 20_000, "eval_episodes": 10, **train}
    # A sweep whose length or sampler was chosen for the earlier space keeps that space.
    sweep = _section(upgraded, "sweep")
    if sweep and sweep.keys() & {"budget", "trials", "sampler", "strategy"}:
        upgraded["sweep"] = {**sweep, "space": sweep.get("space", EARLIER_SPACE)}
    if version > 1:
        return upgraded
    # Version 1 held no random action, and had no key for that.
    if (epsilon := _section(params, "agent", "epsilon")) is not None:
        upgraded["agent"] = {**upgraded["agent"], "epsilon": {"max_hold": 1, **epsilon}}
    # Version 1 spelled out `sampler` and `prune` even for a race, which read neither.
    sweep = _section(upgraded, "sweep")
    if sweep and str(sweep.get("strategy")).lower() == "race":
        sampler = sweep.get("sampler")
        is_import_path = ":" in str(sampler)
        is_whole_grid = str(sampler).lower() == "grid" and not sweep.get("budget")
        is_read = is_import_path or is_whole_grid
        prune = False if sweep.get("prune") is False else None
        upgraded["sweep"] = {**sweep, "sampler": sampler if is_read else None, "prune": prune}
    return upgraded


def with_earlier_torso(value: Any, key: str = "") -> Any:
    """A copy in which `model.torso: auto` has the name that its meaning before version 5 now has.

    The key may stand anywhere, as in a sweep's space or a benchmark's agent, dotted or nested.
    """
    if isinstance(value, Mapping):
        return {name: with_earlier_torso(inner, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, list):
        return [with_earlier_torso(inner, key) for inner in value]
    is_torso = f".{key}".removesuffix(".choices").endswith(".model.torso")
    return "pixels" if is_torso and str(value).strip().lower() == "auto" else value


def _upgraded_env(env: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    env = {"action_bins": 5, **env}
    if version > 3:
        return env
    # Before version 3, a MultiDiscrete was always joint. Version 3 wrote that as 1,000,000.
    implied = {"max_joint_actions": 1_000_000} if version < 3 else {}
    if {**implied, **env}.get("max_joint_actions") == 1_000_000:
        return {**env, "max_joint_actions": "multidiscrete"}
    return env


def _version(params: Mapping[str, Any]) -> int | None:
    """The earlier version that the params are in, or None if they show no sign of one.

    A run's `params.json` names no version, but it lists every key that its version had.
    """
    if "format_version" in params:
        return {"1": 1, "2": 2, "3": 3, "4": 4}.get(str(params["format_version"]))
    agent = _section(params, "agent") or {}
    env = _section(params, "env") or {}
    epsilon_keys = (_section(agent, "epsilon") or {}).keys()
    lists_every_key = (
        agent.keys() >= {"prioritized", "munchausen", "online"} and epsilon_keys >= EPSILON_KEYS
    )
    if not lists_every_key:
        return None
    if epsilon_keys == EPSILON_KEYS:
        return 1
    if "action_bins" not in env:
        return 2
    if "log_columns" not in (_section(params, "train") or {}):
        return 3
    return None if "novelty" in agent else 4


def _section(params: Any, *path: str) -> Mapping[str, Any] | None:
    """The section at this path, which is empty if the params leave it out.

    It is None if a value stands in place of a section, which is for the schema to refuse.
    """
    for name in path:
        params = (params.get(name) or {}) if isinstance(params, Mapping) else None
    return params if isinstance(params, Mapping) else None
