"""Looking through the wrappers around an environment."""

from typing import Any

import gymnasium
from gymnasium import vector, wrappers

from qsweep.errors import UserError

PASS_ALL_ON = (
    gymnasium.Wrapper,
    gymnasium.ActionWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    vector.VectorWrapper,
    vector.VectorActionWrapper,
    wrappers.vector.RecordEpisodeStatistics,
)
"""Wrappers whose `step` and `reset` call the inner one once and keep its observation and reward."""
KEEP_REWARDS = (
    *PASS_ALL_ON,
    gymnasium.ObservationWrapper,
    wrappers.FrameStackObservation,
    vector.VectorObservationWrapper,
)
NORMALISE_OBSERVATIONS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
NORMALISE_REWARDS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outermost inwards, and last the environment itself."""
    layers = []
    while isinstance(env, gymnasium.Wrapper | vector.VectorWrapper):
        layers.append(env)
        env = env.env
    inner = getattr(env, "unwrapped", env)
    return [*layers, env] if inner is env else [*layers, env, inner]


def is_library_class(kind: type) -> bool:
    """Whether a class is Gymnasium's or qsweep's, which are known to keep to Gymnasium's rules."""
    return kind.__module__.startswith(("gymnasium.", "qsweep.envs."))


def steps_like(wrapper: Any, kinds: tuple[type, ...]) -> bool:
    """Whether the wrapper's `step` and `reset` are each the method of one of these classes."""
    return all(
        any(getattr(type(wrapper), call) is getattr(kind, call) for kind in kinds)
        for call in ("step", "reset")
    )


def keeps_observations(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether every wrapper is known to pass on each observation unchanged."""
    kinds = (*PASS_ALL_ON, gymnasium.RewardWrapper)
    return all(steps_like(wrapper, kinds) for wrapper in layers_of(env)[:-1])


def time_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """The most steps that an episode may take, or None if no limit is declared.

    An environment that no registry made has no spec, so its wrappers are asked as well.
    """
    limits = [
        layer._max_episode_steps for layer in layers_of(env) if type(layer) is wrappers.TimeLimit
    ]
    if limits:
        return min(limits)
    return env.spec.max_episode_steps if env.spec else None


def is_normalising(wrapper: Any, kinds: tuple[type, ...]) -> bool:
    """Whether the wrapper is of these kinds, and still updates its running statistics."""
    return isinstance(wrapper, kinds) and getattr(wrapper, "update_running_mean", True)


def without_running_statistics(env: Any, name: str) -> tuple[Any, bool]:
    """The environment without NormalizeReward, and whether it had that.

    Running statistics start from nothing in each instance, so evaluation would see other
    observations than training did, and scores would be in no fixed unit.
    """
    layers = layers_of(env)
    if any(is_normalising(layer, NORMALISE_OBSERVATIONS) for layer in layers):
        raise UserError(
            f"{name} is wrapped in NormalizeObservation, whose running statistics a policy cannot "
            "keep. Remove it, since env.scale_observations: auto does the same, or give it fixed "
            "statistics and set its update_running_mean to False."
        )
    for index, layer in enumerate(layers):
        if is_normalising(layer, NORMALISE_REWARDS):
            if not all(steps_like(outer, KEEP_REWARDS) for outer in layers[:index]):
                raise UserError(
                    f"{name} is wrapped in NormalizeReward, so its scores would not be in the "
                    "task's own units. Remove it, and use agent.reward_scale or agent.clip_rewards."
                )
            if index:
                layers[index - 1].env = layer.env
            else:
                env = layer.env
            env, _ = without_running_statistics(env, name)
            return env, True
    return env, False
