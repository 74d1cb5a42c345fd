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
        if mask is None:
            return (generator.random(about.agents) * len(about.action_names)).astype(np.int64)
        return (generator.random(mask.shape) + mask).argmax(1)

    for seed in count():
        envs.reset(np.array([0]), np.array([seed]))
        has_ended = False
        while not has_ended:
            seen = envs.observe()
            result = envs.step(
                {team: choose(team, observation.mask) for team, observation in seen.items()}
            )
            has_ended = result.done[0]
            yield seen, result


def trace(envs: VectorEnv) -> str:
    """A digest of the observations and rewards of some random steps."""
    digest = hashlib.sha256()
    for seen, result in islice(random_steps(envs), TRACED_STEPS):
        for team, observation in seen.items():
            digest.update(observation.values.tobytes() + result.rewards[team].tobytes())
    return digest.hexdigest()
