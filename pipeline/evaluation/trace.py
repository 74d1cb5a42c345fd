"""What a team saw, did and earned in its scored episodes, kept for the diagnosis."""

from typing import NamedTuple

import numpy as np

from qsweep.envs.vector import StepResult
from qsweep.observation import Observation

MAX_STEPS = 1000
MAX_VALUES = 128
"""A larger observation, such as an image, is not kept."""


class Trajectory(NamedTuple):
    """One agent's episode, or its first `MAX_STEPS`. Each array has a row for each step."""

    observations: np.ndarray
    actions: np.ndarray
    q_values: np.ndarray
    """Of the action that was taken. They are 0 for a player that has none."""
    rewards: np.ndarray
    terminated: bool


class Trace:
    """Follows the first agent of each environment through one round of episodes."""

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []

    def add(
        self,
        team: str,
        running: np.ndarray,
        seen: Observation,
        actions: np.ndarray,
        q_values: np.ndarray | None,
        result: StepResult,
    ) -> None:
        if len(self._steps) == MAX_STEPS:
            return
        rows = np.arange(0, len(actions), len(actions) // len(running))
        values = seen.values.reshape(len(actions), -1)
        picked = actions[rows].reshape(len(rows), -1)
        self._steps.append(
            (
                running if seen.alive is None else running & seen.alive[rows],
                values[rows] if values.shape[1] <= MAX_VALUES else values[rows, :0],
                actions[rows],
                np.zeros(len(rows))
                if q_values is None
                else q_values[rows[:, None], picked].mean(1),
                result.rewards[team][rows],
                result.terminated[team][rows] & result.done,
            )
        )

    def trajectories(self) -> list[Trajectory]:
        played, observations, actions, q_values, rewards, ended = (
            np.stack(column, axis=1) for column in zip(*self._steps, strict=True)
        )
        return [
            Trajectory(
                observations[env, steps].astype(np.float64),
                actions[env, steps],
                q_values[env, steps],
                rewards[env, steps],
                terminated=bool(ended[env, steps][-1]),
            )
            for env, steps in enumerate(played)
            if steps.any()
        ]
