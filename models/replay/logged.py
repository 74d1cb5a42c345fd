"""Replay of logged episodes, which never changes and so is in no checkpoint."""

import numpy as np

from qsweep.models.batches import Batch, Log
from qsweep.models.config import AgentConfig
from qsweep.models.replay.returns import ReturnRule, n_step_returns


class LogReplay:
    """Samples a log's steps where they lie. A step's next observation is that of the next row."""

    def __init__(self, log: Log, config: AgentConfig, head_mask: np.ndarray | None = None) -> None:
        self._log = log
        self._head_mask = head_mask
        self.reward = log.reward.clip(-1, 1) if config.clip_rewards else log.reward
        self.bootstrap = (~log.terminated).view(np.int8)
        is_usable = log.terminated | ~log.is_last
        self._usable_rows = np.flatnonzero(is_usable)
        self._continues = np.zeros(len(is_usable), bool)
        # A null `n_step` follows only greedy actions, and a log does not say which those are.
        if config.n_step is not None:
            self._continues[:-1] = ~log.is_last[:-1] & is_usable[1:]

    def __len__(self) -> int:
        return len(self._usable_rows)

    def sample(self, uniform: np.ndarray, rule: ReturnRule) -> Batch[np.ndarray]:
        """A batch of equally likely steps, for draws in [0, 1)."""
        log = self._log
        rows = self._usable_rows.take((uniform * len(self)).astype(np.int64))
        # A log is like the replay of one environment, whose agent never leaves.
        alive = None
        rings = self.reward[None], self.bootstrap[None], self._continues[None]
        cells = None  # Logged steps get no bonus for novelty.
        rule = rule._replace(bonus=None)
        returns, discount, last = n_step_returns(rows, rings, alive, cells, *rule, None)
        # After a termination the next row may be another episode's, or missing, and counts for 0.
        following = last + self.bootstrap.take(last)
        return Batch(
            observation=log.observation.take(rows, 0),
            action=log.action.take(rows, 0),
            reward=returns,
            discount=discount,
            next_observation=log.observation.take(following, 0),
            mask=None if log.mask is None else log.mask.take(rows, 0),
            next_mask=None if log.mask is None else log.mask.take(following, 0),
            head_mask=None if self._head_mask is None else self._head_mask.take(rows, 0),
        )
