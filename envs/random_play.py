"""Seeded random play, by which qsweep learns what an environment does not declare."""

import hashlib
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from qsweep.envs.vector import StepResult, VectorEnv
from qsweep.observation import Observation

TRACED_STEPS = 100


def random_steps(envs: VectorEnv) -> Iterator[tuple[dict[str, Observation], StepResult]]:
    """What a vector of one environment shows and answers, episode after episode."""
    generator = np.random.default_rng(0)

    def choose(team: str, mask: np.ndarray | None) -> np.ndarray:
        about = envs.spec.teams[team]
        if mask is not None:
            return about.actions.first_best(generator.random(mask.shape) + mask)
        sizes = np.array(about.actions.branches)
        steps = generator.random((about.agents, len(sizes))) * sizes
        return sizes.cumsum() - sizes + steps.astype(np.int64)

    for seed in count():
        envs.reset(np.array([0]), np.array([seed]))
        has_ended = False
        while not has_ended:
            seen = envs.observe()
            result = envs.step({team: choose(team, seen[team].mask).ravel() for team in seen})
            has_ended = result.done[0]
            yield seen, result


def trace(envs: VectorEnv) -> str:
    """A digest of the observations and rewards of some random steps."""
    digest = hashlib.sha256()
    for seen, result in islice(random_steps(envs), TRACED_STEPS):
        for team, observation in seen.items():
            digest.update(observation.values.tobytes() + result.rewards[team].tobytes())
    return digest.hexdigest()
