"""Counts that explain a failure: the actions taken, the rewards seen and the returns they made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Transition
from qsweep.models.config import AgentConfig
from qsweep.pipeline.outputs.run_record import Row

MAX_ACTION_COLUMNS = 20

# These are the places in the array of sums.
STEPS = 0
REWARDED = 1
RETURNS = 2
WEIGHT = 3


class BehaviourStats:
    """The counts of one learned team, since the last row of the curves.

    Args:
        rows: The team's agents in all environments together.
        branches: The number of outputs in each branch of the action.
    """

    def __init__(self, config: AgentConfig, rows: int, branches: Sequence[int]) -> None:
        self._starts = np.cumsum([0, *branches[:-1]])
        self._limit = 1.0 if config.clip_rewards else np.inf
        self._factor = config.reward_factor
        self._episodes = np.zeros((rows, 3))
        """Each row's episode so far: its steps, and its sums of discounts and of returns."""
        self._sums = np.zeros(4)
        self._actions = np.zeros(sum(branches), np.int64)
        self._all_alive = np.ones(rows, bool)

    def count_step(self, step: Transition, gamma: float) -> None:
        """Add one step of every environment to the counts."""
        alive = self._all_alive if step.alive is None else step.alive
        _count_step(
            step.action.ravel(),
            step.reward,
            step.bootstrap,
            step.done,
            alive,
            float(gamma),
            self._limit,
            self._episodes,
            self._sums,
            self._actions,
        )

    def take_row(self, is_one_sided: bool) -> Row:
        """Return these columns of the curves' next row, and start counting again.

        Args:
            is_one_sided: Whether all the steps are one side's. Where two sides share them, as in
                self-play, their rewards make no one return, and it is left out.
        """
        steps, rewarded, returns, weight = self._sums.tolist()
        shares = (self._actions / max(steps, 1)).tolist()
        # No factored action can have been more common than any one of its parts.
        top_share = np.maximum.reduceat(shares, self._starts).min().item()
        row = {"nonzero_rewards": rewarded / max(steps, 1), "top_action_share": top_share}
        if weight > 0 and is_one_sided:
            row["discounted_return"] = self._factor * returns / weight
        if len(shares) <= MAX_ACTION_COLUMNS:
            row |= {f"action_share_{action}": share for action, share in enumerate(shares)}
        self._sums[:] = 0
        self._actions[:] = 0
        return row

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        """Drop the unfinished episodes of the environments that are flagged as `abandoned`."""
        self._episodes.reshape(len(abandoned), -1)[abandoned] = 0

    def get_state(self) -> dict[str, Any]:
        """The live arrays of counts, for a checkpoint."""
        return {"episodes": self._episodes, "sums": self._sums, "actions": self._actions}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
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
    """Add a step to `episodes`, `sums` and `actions`, in place.

    A reward adds to the return of every earlier step of its episode, by its discount from there.
    A time limit cuts those returns short. So such a step counts only by the share of its discounts
    that were paid, which makes the mean comparable to a Q-value.
    """
    agents = len(reward) // len(done)
    branches = len(action) // len(reward)
    for row in range(len(reward)):
        if not alive[row]:
            continue
        for i in range(row * branches, (row + 1) * branches):
            actions[action[i]] += 1
        sums[STEPS] += 1
        sums[REWARDED] += reward[row] != 0
        steps = episodes[row, 0] + 1
        discounts = 1 + gamma * episodes[row, 1]
        returns = episodes[row, 2] + discounts * min(max(reward[row], -limit), limit)
        if done[row // agents] or not bootstrap[row]:
            sums[RETURNS] += returns
            sums[WEIGHT] += steps - gamma * discounts if bootstrap[row] and gamma < 1 else steps
            steps = discounts = returns = 0.0
        episodes[row, 0] = steps
        episodes[row, 1] = discounts
        episodes[row, 2] = returns
