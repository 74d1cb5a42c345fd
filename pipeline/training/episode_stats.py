"""Running counts of training episodes and losses, from which the curves' rows are made."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.exploration import Explorer
from qsweep.models.learner import Learner
from qsweep.pipeline.outputs.run_record import Row

RETURN, LENGTH, MAX_Q = range(3)


class EpisodeStats:
    """The counts for one learned team. A team's reward and Q-value are its agents' means."""

    def __init__(self, envs: int) -> None:
        self._envs = envs
        self.episodes = 0
        self._running, self._last = np.zeros((envs, 3)), np.zeros((envs, 3))
        """The sums over each environment's present episode, and over the one that it last ended."""
        self._since_row = np.zeros(3)
        """The sums over the episodes that have ended, and the steps taken, since the last row."""
        self._metric_sums: dict[str, float] = {}
        self._at_row = {"episodes": 0.0, "step": 0.0, "loss": 0.0, "updates": 0.0}

    def add_metrics(self, metrics: Mapping[str, np.ndarray]) -> None:
        """Of the episodes that have just ended."""
        for name, values in metrics.items():
            self._metric_sums[name] = self._metric_sums.get(name, 0.0) + math.fsum(values)

    def count_step(self, reward: np.ndarray, max_q: np.ndarray, done: np.ndarray) -> int:
        """Return how many episodes the step has ended."""
        count = _count_step(reward, max_q, done, self._running, self._last, self._since_row)
        self.episodes += count
        return count

    @property
    def max_q_sum(self) -> float:
        """It stops being finite when a Q-value that the agent acted on does."""
        return self._since_row[MAX_Q]

    def episode_rows(self, done: np.ndarray, step: int, epsilon: np.ndarray) -> list[Row]:
        epsilon = epsilon.reshape(self._envs, -1)[:, 0]
        return [
            {
                "actor": actor,
                "step": step,
                "actor_step": step // self._envs,
                "return": float(self._last[actor, RETURN]),
                "length": int(self._last[actor, LENGTH]),
                "max_q": float(self._last[actor, MAX_Q] / self._last[actor, LENGTH]),
                "epsilon": float(epsilon[actor]),
            }
            for actor in np.flatnonzero(done).tolist()
        ]

    def take_row(self, step: int, learner: Learner, explorer: Explorer) -> Row:
        sums = self._since_row.tolist()
        now = {
            "episodes": self.episodes,
            "step": step,
            "loss": learner.loss_sum,
            "updates": learner.updates,
        }
        new = {name: now[name] - before for name, before in self._at_row.items()}
        row: Row = {"episodes": self.episodes, "updates": learner.updates}
        if new["episodes"]:
            row["return"] = sums[RETURN] / new["episodes"]
            row["length"] = sums[LENGTH] / new["episodes"]
            row |= {name: total / new["episodes"] for name, total in self._metric_sums.items()}
        if new["updates"]:
            row["loss"] = new["loss"] / new["updates"]
        if new["step"]:
            row["max_q"] = sums[MAX_Q] / new["step"]
            row["epsilon"] = round(float(explorer.epsilon.mean()), 12)
        self._at_row, self._since_row[:], self._metric_sums = now, 0, {}
        metrics = learner.take_metrics()
        return row | {name: value for name, value in metrics.items() if math.isfinite(value)}

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        self._running[abandoned] = 0

    def get_state(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "running": self._running,
            "since_row": self._since_row,
            "at_row": self._at_row,
            "metric_sums": self._metric_sums,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.episodes, self._at_row = state["episodes"], state["at_row"]
        self._metric_sums = dict(state["metric_sums"])
        self._running[...], self._since_row[...] = state["running"], state["since_row"]


@kernel
def _count_step(
    reward: np.ndarray,
    max_q: np.ndarray,
    done: np.ndarray,
    running: np.ndarray,
    last: np.ndarray,
    since_row: np.ndarray,
) -> int:
    agents, count = len(reward) // len(done), 0
    for env in range(len(done)):
        team_reward, team_q = 0.0, 0.0
        for row in range(env * agents, (env + 1) * agents):
            team_reward += reward[row]
            team_q += max_q[row]
        running[env, RETURN] += team_reward / agents
        running[env, LENGTH] += 1
        running[env, MAX_Q] += team_q / agents
        since_row[MAX_Q] += team_q / agents
        if done[env]:
            count += 1
            since_row[RETURN] += running[env, RETURN]
            since_row[LENGTH] += running[env, LENGTH]
            for metric in range(3):
                last[env, metric], running[env, metric] = running[env, metric], 0.0
    return count
