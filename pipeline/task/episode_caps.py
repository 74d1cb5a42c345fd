"""How long a scored episode may run, in an environment that declares no time limit."""

from contextlib import closing
from itertools import islice

from qsweep.envs.random_play import random_steps
from qsweep.envs.registry import EnvFactory

MAX_EPISODE = 100_000
SHORT_CAP = 1000
"""The cap for an environment that never ends, whose every episode takes the whole cap."""
STUCK_STEPS = 1000
STUCK_LENGTHS = 10


def random_episode_length(env: EnvFactory) -> int | None:
    """The length of one episode of random play, or None if it outlasts `MAX_EPISODE`."""
    lengths = env.probe_cache.episode_lengths
    key = repr(env)
    if key not in lengths:
        lengths[key] = env.run(_play_episode)
    return lengths[key]


def _play_episode(env: EnvFactory) -> int | None:
    with closing(env.make_vector(1)) as envs:
        steps = enumerate(islice(random_steps(envs), MAX_EPISODE), start=1)
        return next((length for length, step in steps if step.result.done[0]), None)


def steps_to_find_length(env: EnvFactory) -> int:
    """The number of environment steps that `random_episode_length` takes."""
    return random_episode_length(env) or MAX_EPISODE


def final_cap(env: EnvFactory) -> int:
    """The most steps of an episode that gives a final score."""
    return SHORT_CAP if random_episode_length(env) is None else MAX_EPISODE


def steps_until_stuck(env: EnvFactory) -> float | None:
    """The steps that an episode must go round one cycle for, to count as stuck.

    It is None for an environment that never ends, where a cycle may be just what is wanted.
    """
    length = random_episode_length(env)
    if length is None:
        return None
    # One episode may be short by luck, and the probe may have seen more.
    return max(STUCK_STEPS, STUCK_LENGTHS * max(length, env.spec.random_length or 0))


def passing_cap(env: EnvFactory, steps_trained: int) -> int:
    """The most steps of an episode for a curve or a video.

    A policy that never ends its episodes must not hold those up.

    Args:
        steps_trained: The steps of one environment, so no training episode has been longer.
    """
    length = random_episode_length(env)
    return min(max(SHORT_CAP, 2 * (length or 0), steps_trained), final_cap(env))
