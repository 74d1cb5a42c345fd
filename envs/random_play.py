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
    teams = envs.spec.teams
    branches = {team: np.array(spec.actions.branches) for team, spec in teams.items()}
    sizes = {team: np.tile(branches[team], spec.agents) for team, spec in teams.items()}
    firsts = {
        team: np.tile(branches[team].cumsum() - branches[team], spec.agents)
        for team, spec in teams.items()
    }

    def choose(team: str, mask: np.ndarray | None) -> np.ndarray:
        if mask is not None:
            return teams[team].actions.first_best(generator.random(mask.shape) + mask).ravel()
        offsets = generator.random(len(sizes[team])) * sizes[team]
        return firsts[team] + offsets.astype(np.int64)

    for seed in count():
        envs.reset(np.array([0]), np.array([seed]))
        has_ended = False
        while not has_ended:
            observations = envs.observe()
            actions = {team: choose(team, observations[team].mask) for team in observations}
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
