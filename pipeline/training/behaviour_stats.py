"""Counts that explain a failure: the actions taken, the rewards seen and the returns they made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Transition
from qsweep.models.config import AgentConfig
from qsweep.pipeline.outputs.run_record import Row

MAX_ACTION_COLUMNS = 20
STEPS, REWARDED, RETURNS, WEIGHT = range(4)


class BehaviourStats:
    """Those of one learned team, since the last row of the curves."""

    def __init__(self, config: AgentConfig, rows: int, branches: Sequence[int]) -> None:
        self._starts = np.cumsum([0, *branches[:-1]])
        self._limit, self._factor = 1.0 if config.clip_rewards else np.inf, config.reward_factor
        self._episodes = np.zeros((rows, 3))
        """Of each row's episode: its steps, and its sums of discounts and of discounted returns."""
        self._sums, self._actions = np.zeros(4), np.zeros(sum(branches), np.int64)
        self._no_flags = np.ones(rows, bool)

    def count_step(self, step: Transition, gamma: float) -> None:
        alive = self._no_flags if step.alive is None else step.alive
        seen = step.action.ravel(), step.reward, step.bootstrap, step.done, alive
        _count_step(*seen, float(gamma), self._limit, self._episodes, self._sums, self._actions)

    def take_row(self, is_one_sided: bool) -> Row:
        """Where two sides share the steps, as in self-play, their rewards make no one return."""
        steps, rewarded, returns, weight = self._sums.tolist()
        shares = (self._actions / max(steps, 1)).tolist()
        # No factored action can have been more common than any one of its parts.
        top_share = np.maximum.reduceat(shares, self._starts).min().item()
        row = {"nonzero_rewards": rewarded / max(steps, 1), "top_action_share": top_share}
        if weight > 0 and is_one_sided:
            row["discounted_return"] = self._factor * returns / weight
        if len(shares) <= MAX_ACTION_COLUMNS:
            row |= {f"action_share_{action}": share for action, share in enumerate(shares)}
        self._sums[:], self._actions[:] = 0, 0
        return row

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        self._episodes.reshape(len(abandoned), -1)[abandoned] = 0

    def get_state(self) -> dict[str, Any]:
        return {"episodes": self._episodes, "sums": self._sums, "actions": self._actions}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, array in self.get_state().items():
            array[...] = state[name]


@kernel
def _count_step(
    action: np.ndarray,
    reward: np.ndarray,
    bootstrap: np.ndarray,
    done: np.ndarray,
    alive: np.ndarray,
    gamma: float,
    limit: float,
    episodes: np.ndarray,
    sums: np.ndarray,
    actions: np.ndarray,
) -> None:
    """A reward adds to the return of every earlier step of its episode, by its discount from there.

    A time limit cuts those returns short. So such a step counts only by the share of its discounts
    that were paid, which makes the mean comparable to a Q-value.
    """
    agents, branches = len(reward) // len(done), len(action) // len(reward)
    for row in range(len(reward)):
        if not alive[row]:
            continue
        for i in range(row * branches, (row + 1) * branches):
            actions[action[i]] += 1
        sums[STEPS] += 1
        sums[REWARDED] += reward[row] != 0
        steps, discounts = episodes[row, 0] + 1, 1 + gamma * episodes[row, 1]
        returns = episodes[row, 2] + discounts * min(max(reward[row], -limit), limit)
        if done[row // agents] or not bootstrap[row]:
            sums[RETURNS] += returns
            sums[WEIGHT] += steps - gamma * discounts if bootstrap[row] and gamma < 1 else steps
            steps = discounts = returns = 0.0
        episodes[row, 0], episodes[row, 1], episodes[row, 2] = steps, discounts, returns
