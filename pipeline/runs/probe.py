"""Noticing that someone else's environment has changed although no file in the fingerprint has.

It may read a data file, or be defined in a notebook. Its stored results must not be reused then.
"""

import inspect
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np

from qsweep.envs.registry import EnvFactory
from qsweep.models.exploration import random_actions
from qsweep.pipeline.files import digest
from qsweep.pipeline.training.streams import FINAL_EPISODES, stream

STEPS = 100


def probe_environment(env: EnvFactory) -> str:
    """A digest of the environment's classes and, if they repeat, of some seeded random steps."""
    if not env.why_not_portable:
        return ""
    first, second = _random_steps(env), _random_steps(env)
    return digest([[*map(_identity, env.classes())], first if first == second else None])


@cache
def _identity(kind: type) -> str:
    try:
        return digest(Path(inspect.getfile(kind)).read_bytes())
    except (OSError, TypeError):
        return uuid.uuid4().hex  # A notebook makes a new class each time that its cell is run.


def _random_steps(env: EnvFactory) -> str:
    generator, seen, ended = stream(0, "probe"), [], True
    with closing(env.make_vector(1)) as envs:
        for step in range(STEPS):
            if ended:
                envs.reset(np.array([0]), np.array([FINAL_EPISODES + step]))
            actions = {}
            for team, observation in envs.observe().items():
                about = env.spec.teams[team]
                draws, count = generator.random(about.agents), len(about.action_names)
                actions[team] = random_actions(draws, count, observation.mask)
                seen.append(digest(observation.values.tobytes()))
            result = envs.step(actions)
            ended = bool(result.ended[0])
            seen += [digest(rewards.tobytes()) for rewards in result.rewards.values()]
    return digest(seen)
