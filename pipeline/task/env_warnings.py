"""What a user should hear about an environment before training on it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

import numpy as np
from gymnasium import spaces

from qsweep.envs.adapters.pettingzoo import PettingZooVectorEnv
from qsweep.envs.images import is_large_image
from qsweep.envs.random_play import TRACED_STEPS, random_steps, trace
from qsweep.envs.registry import EnvFactory
from qsweep.envs.space_checks import parts_of
from qsweep.envs.spaces import MAX_REMEMBERED, spans_of
from qsweep.envs.vector import StepResult
from qsweep.pipeline.task.evaluation_plan import plan_evaluations, steps_to_plan
from qsweep.pipeline.task.task import Task

GAME_STEPS = 500
"""The number of random steps in which a team's rewards are checked for cancelling out."""
MANY_COMBINATIONS = 1000
"""The number of joint actions above which a user is warned."""
NOTICEABLE_SECONDS = 0.02
"""The time of a constructor above which a user hears why it is called so often."""

logger = logging.getLogger("qsweep")


def warn_about_environment(task: Task) -> None:
    """Log a warning for each property of the environment that may spoil training or its scores."""
    warnings = [
        *dict.fromkeys(task.spec.warnings + task.env.spec.warnings),
        *_flattened_images(task),
        *_forgotten(task),
        *_many_combinations(task),
    ]
    if task.env.why_not_portable:
        warnings += [*_unrepeatable(task), *_cancelling_rewards(task)]
    for warning in warnings:
        logger.warning("%s %s", task.config.env.id, warning)
    if task.env.spec.draws_when_made:
        logger.info(
            "%s uses a random generator in its constructor. What it draws there is the same for "
            "all seeds and instances. To vary it, draw it in reset.",
            task.config.env.id,
        )
    if task.env.why_not_portable and task.replays().seconds_lost > NOTICEABLE_SECONDS:
        logger.info(
            "%s takes %.0f ms to make, and each score needs new instances, since its episodes may "
            "leave a trace. To have them used again, have reset set all that step changes.",
            task.config.env.id,
            1000 * task.replays().seconds_lost,
        )
    if task.config.train.evaluates and not plan_evaluations(task).period:
        logger.info(
            "An episode of %s may take over a third of training's steps, so there are no periodic "
            "evaluations. To have them anyway, set train.eval_episodes.",
            task.config.env.id,
        )


def steps_to_warn(task: Task) -> int:
    """The number of environment steps that `warn_about_environment` takes."""
    if not task.env.why_not_portable:
        return steps_to_plan(task)
    game_steps = GAME_STEPS if _teams(task) else 0
    return 3 * TRACED_STEPS + game_steps + steps_to_plan(task)


def _flattened_images(task: Task) -> Iterator[str]:
    if task.config.model.torso not in ("auto", "pixels"):
        return
    for team in task.learned:
        spec = task.spec.teams[team]
        network = task.architectures[team]
        if spec.encoder.pixels or network.has_torso or network.task.table:
            continue
        for place, part in parts_of(spec.observation_space):
            shape = part.shape if isinstance(part, spaces.Box) else ()
            if not is_large_image(shape):
                continue
            remedy = "name a torso such as model.torso: nature"
            if not place:
                remedy += ", or return uint8 from 0 to 255"
            yield (
                f"has an image of shape {shape} and type {part.dtype} as observation{place}, "
                f"which is flattened for dense layers. For convolutions, {remedy}. "
                "model.torso: none keeps it flat without this warning."
            )


def _forgotten(task: Task) -> Iterator[str]:
    if not task.config.model.history_steps:
        return
    for team in task.learned:
        network = task.architectures[team].task
        kept = network.flags(network.remembered) | network.flags(network.table)
        for place, _, (start, stop) in spans_of(task.spec.teams[team].observation_space):
            if not kept[start:stop].any():
                yield (
                    f"has a text or over {MAX_REMEMBERED} values as observation{place}, which "
                    "model.history does not remember. model.recurrent does."
                )


def _many_combinations(task: Task) -> Iterator[str]:
    for team in task.learned:
        actions = task.spec.teams[team].actions
        if len(actions.parts) > len(actions.branches) and actions.outputs > MANY_COMBINATIONS:
            yield (
                f"has {actions.outputs:,} combinations of its action's parts, each with a Q-value "
                "to learn. With env.max_joint_actions: null, each part has its own instead."
            )


def follows_its_seeds(env: EnvFactory) -> bool:
    """Whether two new instances of the environment play alike from the same seed."""
    return env.run(_trace) == env.run(_trace)


def _trace(env: EnvFactory) -> str:
    with closing(env.make_vector(1)) as envs:
        return trace(envs)


def _unrepeatable(task: Task) -> Iterator[str]:
    replays = task.replays()
    if replays.first != task.env.run(_trace):
        yield (
            "plays other episodes from the same seed, so seeds will not repeat. Draw all its "
            "randomness from self.np_random."
        )
    elif replays.first != replays.again:
        yield (
            "carries state from one episode to the next, such as running statistics or a counter. "
            "Evaluation starts without it. Unless that is meant, clear it in reset."
        )


def _teams(task: Task) -> list[str]:
    """The learned teams that have several agents."""
    return [team for team in task.learned if task.spec.teams[team].agents > 1]


def _random_game(env: EnvFactory) -> tuple[list[StepResult], dict[str, Sequence[str]]]:
    """What some random steps have paid, and the names of each team's agents."""
    with closing(env.make_vector(1)) as envs:
        results = [step.result for step in islice(random_steps(envs), GAME_STEPS)]
        assert isinstance(envs, PettingZooVectorEnv)
        return results, {team: envs.agent_names(team) for team in env.spec.teams}


def _cancelling_rewards(task: Task) -> Iterator[str]:
    teams = _teams(task)
    if not teams:
        return
    results, names = task.env.run(_random_game)
    for team in teams:
        rewards = np.array([result.rewards[team] for result in results])
        if rewards.any() and np.allclose(rewards.sum(1), 0):
            yield (
                f"pays the agents of the team {team!r} rewards that always cancel, so its return "
                "is 0 however they play. To score one side against the other, give an agent a "
                f"player of its own, as in -S env.teams.{names[team][-1]}=random."
            )
