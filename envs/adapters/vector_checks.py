"""Finding out how a Gymnasium vector environment starts its episodes, and what it is like."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.batched import info_row, observation_row
from qsweep.envs.adapters.envpool import SeededPool
from qsweep.envs.adapters.masks import NAMES, find_mask, first_allowed, mask_warnings, read_mask
from qsweep.envs.adapters.randomness import SHARED_ROUTES, shared_generators, unseeded_generators
from qsweep.envs.adapters.sequential import EnvErrors
from qsweep.envs.vector import SOLO, EnvSpec, Resets, Seeding, TeamSpec
from qsweep.envs.wrappers import (
    is_library_class,
    layers_of,
    steps_like,
    time_limit,
    without_running_statistics,
)
from qsweep.errors import UserError

OF_INSTANCES = (SyncVectorEnv, AsyncVectorEnv)
STEPS_TO_FIND_DRAWS = 20


@contextmanager
def first_instance(env: Any) -> Iterator[Any]:
    """The first of the single environments that a vector is made of, or else `env` itself."""
    inner = layers_of(env)[-1]
    if isinstance(inner, SyncVectorEnv):
        yield inner.envs[0]
    elif isinstance(inner, AsyncVectorEnv):
        with closing(inner.env_fns[0]()) as instance:
            yield instance
    else:
        yield env


def describe(
    vector: VectorEnv[Any, Any, Any], instance: Any, name: str, layout: Layout, may_step: bool
) -> EnvSpec:
    """The spec of a vector environment, which is used up.

    Args:
        instance: The vector's `first_instance`.
        name: The environment's name, for errors.
        may_step: Whether to play some steps, which show where its random numbers come from.
    """
    with EnvErrors(name):
        resets = _resets_of(vector, name)
        actions = Actions.of(vector.single_action_space, name, layout)
        batch, infos = vector.reset(seed=0)
        if not isinstance(infos, Mapping):
            raise UserError(f"{name} must give one dict as its info, with an array for each key.")
        observation = observation_row(batch, 0, vector.single_observation_space)
        info = info_row(infos, 0)
        mask_name = find_mask(None, observation, info, actions)
        if mask_name is None:
            _refuse_mask_method(instance, name)
        steps = _check_draws(vector, instance, name, mask_name, STEPS_TO_FIND_DRAWS * may_step)
    if instance is not vector and without_running_statistics(instance, name)[1]:
        raise UserError(
            f"The environments in {name} are wrapped in NormalizeReward, so scores would not be in "
            "the task's own units. Remove it, since agent.reward_scale scales the rewards."
        )
    team = TeamSpec(
        agents=1,
        observation_space=vector.single_observation_space,
        action_names=actions.names,
        actions=actions,
        masked=mask_name is not None,
        mask_name=mask_name or NAMES[0],
    )
    return EnvSpec(
        teams={SOLO: team},
        step_limit=_time_limit(instance),
        frames_per_second=vector.metadata.get("render_fps") or 30,
        warnings=tuple(mask_warnings(mask_name, instance, observation, info)),
        probe_steps=steps,
        resets=resets,
    )


def _resets_of(vector: VectorEnv[Any, Any, Any], name: str) -> Resets:
    try:
        mode = AutoresetMode(vector.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise UserError(
            f"{name} does not say when it starts a new episode. Set its "
            "metadata['autoreset_mode'] to one of gymnasium.vector.AutoresetMode."
        ) from None
    *wrappers, inner = layers_of(vector)
    forgets_resets = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
    if forgets_resets and mode is AutoresetMode.NEXT_STEP:
        raise UserError(
            f"{name} is an AsyncVectorEnv without shared_memory, which in NEXT_STEP mode resets an "
            "episode again at its first step. Give it autoreset_mode=AutoresetMode.DISABLED."
        )
    # Any other wrapper may keep state that a reset of only some environments would spoil.
    has_known_wrappers = all(map(_passes_resets_on, wrappers))
    if has_known_wrappers and isinstance(inner, SeededPool):
        return Resets(mode, Seeding.ENVIRONMENT, is_partial=True)
    if has_known_wrappers and steps_like(inner, OF_INSTANCES):
        return Resets(mode, Seeding.EPISODE, is_partial=True)
    return Resets(mode, Seeding.VECTOR, is_partial=mode is AutoresetMode.DISABLED)


def _passes_resets_on(wrapper: Any) -> bool:
    """Whether a wrapper is known to take a reset of only some environments."""
    is_normaliser = isinstance(wrapper, gymnasium.wrappers.vector.NormalizeObservation)
    return is_library_class(type(wrapper)) and not is_normaliser


def _refuse_mask_method(instance: Any, name: str) -> None:
    for mask_name in NAMES:
        if isinstance(instance, gymnasium.Env):
            instance.reset(seed=0)
            has_mask = read_mask(mask_name, instance, None, None) is not None
        else:
            has_mask = any(hasattr(layer, mask_name) for layer in layers_of(instance))
        if has_mask:
            raise UserError(
                f"{name} gives its mask as the attribute {mask_name}, which is not read from a "
                "vector environment. Return it from reset and step, as info['action_mask']."
            )


def _check_draws(
    vector: Any, instance: Any, name: str, mask_name: str | None, most_steps: int
) -> int:
    """Refuse instances whose randomness no seed can reach, and return the steps that this took.

    Scoring and every training seed would otherwise meet the same luck.
    """
    if instance is vector or all(is_library_class(type(layer)) for layer in layers_of(instance)):
        return 0
    actions = Actions.of(instance.action_space, name, Layout(bins=2))
    steps = 0

    def play() -> None:
        nonlocal steps
        observation, info = instance.reset(seed=0)
        for _ in range(most_steps):
            action = first_allowed(actions, mask_name, instance, observation, info)
            observation, _, terminated, truncated, info = instance.step(action)
            steps += 1
            if terminated or truncated:
                break

    # The global generators of this process are seeded for the vector as a whole.
    within_reach = SHARED_ROUTES if isinstance(layers_of(vector)[-1], SyncVectorEnv) else []
    with shared_generators().seeded(0):
        routes = unseeded_generators(instance, play)
    if any(route not in within_reach for route in routes):
        raise UserError(
            f"The environments in {name} draw from a generator that the seed of reset does not "
            "fix, and qsweep cannot seed it inside a vector. Draw from self.np_random, after "
            "super().reset(seed=seed), or name the single environment as env.id."
        )
    return steps


def _time_limit(instance: Any) -> int | None:
    """The declared time limit. A native vector's `spec` may not know what its kwargs have set."""
    if isinstance(instance, gymnasium.Env):
        return time_limit(instance)
    inner = layers_of(instance)[-1]
    return inner.step_limit if isinstance(inner, SeededPool) else None
