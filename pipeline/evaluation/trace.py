"""What a team saw, did and earned in its scored episodes, kept for the diagnosis."""

from typing import NamedTuple

import numpy as np

from qsweep.envs.vector import StepResult
from qsweep.observation import Observation
from qsweep.pipeline.task.markov import MAX_VALUES

MAX_STEPS = 1000


class Trajectory(NamedTuple):
    """One agent's episode, or its first `MAX_STEPS`. Each array has a row for each step."""

    observations: np.ndarray
    actions: np.ndarray
    q_values: np.ndarray
    """The Q-values of the actions that were taken. They are 0 for a player that has none."""
    rewards: np.ndarray
    terminated: bool


class Trace:
    """A record of the first agent of each environment through one round of episodes.

    An observation that is too large for the test of memory, such as an image, is not kept.
    """

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []

    def add(
        self,
        team: str,
        running: np.ndarray,
        observation: Observation,
        actions: np.ndarray,
        q_values: np.ndarray | None,
        result: StepResult,
    ) -> None:
        """Record one step, unless `MAX_STEPS` have been recorded.

        Args:
            running: A flag for each environment whose episode has not ended.
            q_values: The Q-values of every action, if the player has any.
        """
        if len(self._steps) == MAX_STEPS:
            return
        rows = np.arange(0, len(actions), len(actions) // len(running))
        values = observation.values.reshape(len(actions), -1)
        picked = actions[rows].reshape(len(rows), -1)
        if q_values is None:
            picked_q = np.zeros(len(rows))
        else:
            picked_q = q_values[rows[:, None], picked].mean(1)
        self._steps.append(
            (
                running if observation.alive is None else running & observation.alive[rows],
                values[rows] if values.shape[1] <= MAX_VALUES else values[rows, :0],
                actions[rows],
                picked_q,
                result.rewards[team][rows],
                result.terminated[team][rows] & result.done,
            )
        )

    def trajectories(self) -> list[Trajectory]:
        """A trajectory for each environment in which the agent took a step."""
        played, observations, actions, q_values, rewards, ended = (
            np.stack(column, axis=1) for column in zip(*self._steps, strict=True)
        )
        return [
            Trajectory(
                observations=observations[env, steps].astype(np.float64),
                actions=actions[env, steps],
                q_values=q_values[env, steps],
                rewards=rewards[env, steps],
                terminated=bool(ended[env, steps][-1]),
            )
            for env, steps in enumerate(played)
            if steps.any()
        ]
