"""Scoring an agent that was trained in a changed environment on the task that it is compared on.

A reward's weight or an easier start may help an agent to learn, and must not raise its score by
itself. So it is scored under a condition that undoes the change, as far as its spaces allow.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.config.schema import CONDITION_KEYS, Config
from qsweep.pipeline.config.variants import dotted, under_condition, with_condition
from qsweep.pipeline.task.task import Task

ENV_KEYS = tuple(key.removeprefix("env.") for key in CONDITION_KEYS if key.startswith("env."))

Keys = dict[str, Any]
"""The dotted keys that a condition sets, with their values."""


def scored_env(config: Config) -> dict[str, Any]:
    """The params of `env` that say which task a policy is scored on."""
    env = config.env.as_scored.model_dump(mode="json")
    return {key: env[key] for key in ENV_KEYS}


def undoing_keys(start: Config, task: Task, condition: str | None = None) -> Keys:
    """The condition that takes the policies of `task` back to the environment of `start`.

    It is empty if there is nothing to undo, or if each change alters the spaces. It includes the
    keys of the named `condition`.
    """
    trained = task.config
    condition_keys = dotted(start.evaluate.conditions[condition]) if condition else {}
    evaluate_keys = {
        key: value for key, value in condition_keys.items() if not key.startswith("env.")
    }
    wanted = scored_env(under_condition(start, condition) if condition else start)
    as_is = scored_env(under_condition(trained, condition) if condition else trained)

    def keys_for(env: Mapping[str, Any]) -> Keys:
        return _keys_between(scored_env(trained), env) | evaluate_keys

    def fits(env: Mapping[str, Any]) -> bool:
        try:
            config, name = with_condition(trained, keys_for(env))
            task.with_config(config).under(name)
        except UserError:
            return False
        return True

    reached = wanted
    if wanted != as_is and not fits(wanted):
        # The policies do not fit with every change undone, so undo one at a time where they do.
        reached = as_is
        for path in _differences(as_is, wanted):
            nearer = _with_entry_of(wanted, reached, path)
            if fits(nearer):
                reached = nearer
        for wrapper in as_is["wrappers"] + wanted["wrappers"]:
            nearer = _with_wrapper_as_in(wanted, reached, wrapper)
            if nearer != reached and fits(nearer):
                reached = nearer
    return {} if reached == as_is else keys_for(reached)


def _keys_between(env: Mapping[str, Any], wanted: Mapping[str, Any]) -> Keys:
    """The keys that a condition must set to turn `env` into `wanted`."""
    keys: Keys = {}
    for name, value in wanted.items():
        if not isinstance(value, dict):
            if value != env[name]:
                keys[f"env.{name}"] = value
            continue
        kept = env[name]
        if kept.keys() - value.keys():  # A condition can remove an entry only by removing all.
            keys[f"env.{name}"] = {}
            kept = {}
        changed = {key: inner for key, inner in value.items() if kept.get(key, ...) != inner}
        keys |= {f"env.{name}.{key}": inner for key, inner in changed.items()}
    return keys


def _differences(left: Any, right: Any) -> Iterator[tuple[Any, ...]]:
    """The path to each innermost entry that differs, or that only one side has."""
    if isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        left = dict(enumerate(left))
        right = dict(enumerate(right))
    if not (isinstance(left, dict) and isinstance(right, dict)):
        if left != right:
            yield ()
        return
    for key in left | right:
        for path in _differences(left.get(key, ...), right.get(key, ...)):
            yield key, *path


def _with_entry_of(source: Any, env: dict[str, Any], path: tuple[Any, ...]) -> dict[str, Any]:
    """A copy of `env` that has at this path what `source` has there, which may be nothing."""
    changed = copy.deepcopy(env)
    inner: Any = changed
    *outer, last = path
    for key in outer:
        inner = inner[key]
        source = source[key]
    if isinstance(source, dict) and last not in source:
        del inner[last]
    else:
        inner[last] = source[last]
    return changed


def _with_wrapper_as_in(
    source: Mapping[str, Any], env: dict[str, Any], wrapper: Mapping[str, Any]
) -> dict[str, Any]:
    """A copy of `env` that has this wrapper if `source` has it, and that lacks it otherwise."""
    wrappers = list(env["wrappers"])
    if wrapper not in source["wrappers"]:
        wrappers = [other for other in wrappers if other != wrapper]
    elif wrapper not in wrappers:
        wrappers.insert(source["wrappers"].index(wrapper), wrapper)
    return env | {"wrappers": wrappers}
