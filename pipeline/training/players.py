"""Teams that do not learn while they play: random, scripted or greedy."""

from collections.abc import Callable

import numpy as np

from qsweep.envs.vector import VectorEnv
from qsweep.models.dqn import DQN
from qsweep.models.exploration import greedy, random_actions
from qsweep.observation import Observation
from qsweep.pipeline.config.schema import RANDOM, SCRIPTED
from qsweep.pipeline.training.assembly import load_network
from qsweep.pipeline.training.task import Task

Draws = Callable[[str], np.ndarray]
"""Gives a uniform draw in [0, 1) for each of a team's rows."""
Player = Callable[[VectorEnv, Observation, Draws], np.ndarray]
"""Gives each row's action."""


def greedy_player(network: DQN) -> Player:
    def play(envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        with network.without_noise():
            q_values = network.q_values(observation.values)
        return greedy(q_values, observation.mask if network.architecture.task.masked else None)[0]

    return play


def fixed_player(task: Task, team: str, kind: str) -> Player:
    if kind == SCRIPTED:
        return lambda envs, observation, draws: envs.scripted_actions(team)
    if kind != RANDOM:
        return greedy_player(load_network(kind, task, team))
    count, obeys_mask = len(task.spec.teams[team].action_names), task.config.agent.use_action_mask
    return lambda envs, observation, draws: random_actions(
        draws(team), count, observation.mask if obeys_mask else None
    )
