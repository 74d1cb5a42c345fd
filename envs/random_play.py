"""Seeded random play, by which qsweep learns what an environment does not declare."""

import hashlib
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from qsweep.envs.vector import StepResult, VectorEnv
from qsweep.observation import Observation

TRACED_STEPS = 100


class RandomStep(NamedTuple):
    """What each team saw and did in one step, and what came of it."""

    observations: dict[str, Observation]
    actions: dict[str, np.ndarray]
    result: StepResult


def random_steps(envs: VectorEnv) -> Iterator[RandomStep]:
    """Play a vector of one environment for ever."""
    generator = np.random.default_rng(0)

    def choose(team: str, mask: np.ndarray | None) -> np.ndarray:
        team_spec = envs.spec.teams[team]
        if mask is not None:
            return team_spec.actions.first_best(generator.random(mask.shape) + mask)
        sizes = np.array(team_spec.actions.branches)
        offsets = generator.random((team_spec.agents, len(sizes))) * sizes
        return sizes.cumsum() - sizes + offsets.astype(np.int64)

    for seed in count():
        envs.reset(np.array([0]), np.array([seed]))
        has_ended = False
        while not has_ended:
            observations = envs.observe()
            actions = {team: choose(team, observations[team].mask).ravel() for team in observations}
            result = envs.step(actions)
            has_ended = result.done[0]
            yield RandomStep(observations, actions, result)


def trace(envs: VectorEnv) -> str:
    """A digest of the observations and rewards of some random steps."""
    digest = hashlib.sha256()
    for observations, _, result in islice(random_steps(envs), TRACED_STEPS):
        for team, observation in observations.items():
            digest.update(observation.values.tobytes() + result.rewards[team].tobytes())
    return digest.hexdigest()
