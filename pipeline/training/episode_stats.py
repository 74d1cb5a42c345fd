"""Running counts of training episodes and losses, from which the curves' rows are made."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.exploration import Explorer
from qsweep.models.learner import Learner
from qsweep.pipeline.outputs.run_record import Row

# These are the places in each array of sums.
RETURN = 0
LENGTH = 1
MAX_Q = 2


class EpisodeStats:
    """The counts for one learned team. A team's reward and Q-value are its agents' means."""

    def __init__(self, envs: int) -> None:
        self._envs = envs
        self.episodes = 0
        self._running = np.zeros((envs, 3))
        """The sums over each environment's present episode."""
        self._last = np.zeros((envs, 3))
        """The sums over the episode that each environment last ended."""
        self._since_row = np.zeros(3)
        """The sums over the episodes that have ended, and the steps taken, since the last row."""
        self._metric_sums: dict[str, float] = {}
        self._at_row = {"episodes": 0.0, "step": 0.0, "loss": 0.0, "updates": 0.0}

    def add_metrics(self, metrics: Mapping[str, np.ndarray]) -> None:
        """Add the environment's own metrics of the episodes that have just ended."""
        for name, values in metrics.items():
            self._metric_sums[name] = self._metric_sums.get(name, 0.0) + math.fsum(values)

    def count_step(self, reward: np.ndarray, max_q: np.ndarray, done: np.ndarray) -> int:
        """Add one step of every environment, and return how many episodes it has ended."""
        count = _count_step(reward, max_q, done, self._running, self._last, self._since_row)
        self.episodes += count
        return count

    @property
    def max_q_sum(self) -> float:
        """The sum of each step's greatest Q-value, since the last row.

        It stops being finite when a Q-value that the agent acted on does.
        """
        return self._since_row[MAX_Q]

    def episode_rows(self, done: np.ndarray, step: int, epsilon: np.ndarray) -> list[Row]:
        """A row of episodes.csv for each environment whose episode is `done`."""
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
        """Return these columns of the curves' row at `step`, and start counting again."""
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
        self._at_row = now
        self._since_row[:] = 0
        self._metric_sums = {}
        metrics = learner.take_metrics()
        return row | {name: value for name, value in metrics.items() if math.isfinite(value)}

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        """Drop the unfinished episodes of the environments that are flagged as `abandoned`."""
        self._running[abandoned] = 0

    def get_state(self) -> dict[str, Any]:
        """The counts for a checkpoint, with live arrays."""
        return {
            "episodes": self.episodes,
            "running": self._running,
            "since_row": self._since_row,
            "at_row": self._at_row,
            "metric_sums": self._metric_sums,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        self.episodes = state["episodes"]
        self._at_row = state["at_row"]
        self._metric_sums = dict(state["metric_sums"])
        self._running[...] = state["running"]
        self._since_row[...] = state["since_row"]


@kernel
def _count_step(
    reward: np.ndarray,
    max_q: np.ndarray,
    done: np.ndarray,
    running: np.ndarray,
    last: np.ndarray,
    since_row: np.ndarray,
) -> int:
    """Add a step to `running`, `last` and `since_row`, and return how many episodes have ended."""
    agents = len(reward) // len(done)
    count = 0
    for env in range(len(done)):
        team_reward = 0.0
        team_q = 0.0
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
                last[env, metric] = running[env, metric]
                running[env, metric] = 0.0
    return count
