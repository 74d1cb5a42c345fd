"""The agent that learns from logs: first offline, and then beside the steps that it takes."""

from statistics import fmean
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.actor import Actor
from qsweep.models.agents.with_replay import ReplayAgent
from qsweep.models.batches import Batch, Log, Streams
from qsweep.models.config import AgentConfig
from qsweep.models.exploration import greedy
from qsweep.models.learner import Learner
from qsweep.models.replay.logged import LogReplay
from qsweep.models.replay.returns import ReturnRule
from qsweep.models.running_statistics import add_log
from qsweep.models.schedules import Clock

MAX_LOG_SHARE = 0.5
"""The largest share of a batch that comes from the log, once the agent takes steps of its own.

The limit keeps a large log from drowning those steps (Ball et al. 2023).
"""
PROBED_ROWS = 256


class LogAgent(ReplayAgent):
    """Learns from a fixed log, alone or mixed into the batches from its own replay."""

    def __init__(
        self,
        learner: Learner,
        config: AgentConfig,
        envs: int,
        streams: Streams,
        capacity: int,
        log: Log,
    ) -> None:
        super().__init__(learner, config, envs, streams, capacity)
        self._draws_by_kernel = False  # A batch has logged steps too.
        head_mask = self._draw_head_mask(len(log.action))
        self.logged = logged = LogReplay(log, config, head_mask)
        scaling = self.network.scaling
        gamma = schedules.gamma(config, Clock(0, 0.0, None))
        had_units = scaling.has_units
        old_factor = scaling.reward_factor
        reward = logged.reward[log.has_action]
        bootstrap = logged.bootstrap[log.has_action]
        add_log(log.observation, reward, bootstrap, gamma, scaling)
        learner.rescale(scaling.reward_factor / old_factor if had_units else 1)

    def update_offline(self, total: int, limit: int) -> None:
        """Make the next few of `total` updates on the log alone, and at most `limit`."""
        config = self._config
        learner = self.learner
        clock = Clock(0, learner.updates / total, None)
        period = np.inf
        if config.target_every_steps and config.target == "hard":
            period = config.target_every_steps  # Without steps, each update counts as one.
        count = self._updates_to_draw(min(limit, period - learner.updates % period))
        uniform = self._sampling.random(count * config.batch_size)
        learner.conservative_weight = config.conservative_weight
        batch = self.logged.sample(uniform, self._return_rule(clock))
        self.learner.update(self._preprocessed(batch), count, clock)
        learner.conservative_weight = 0.0
        if learner.updates % period == 0:
            learner.update_target()

    def max_q(self) -> float:
        """The mean of the best allowed Q-values, over logged observations from end to end."""
        batch = self.logged.sample(np.arange(PROBED_ROWS) / PROBED_ROWS, ReturnRule(1, 1))
        with self.network.without_noise():
            q_values = Actor(self.network, PROBED_ROWS).step(batch.observation)
        _, best_values = greedy(q_values, batch.mask, self._task.edges)
        return fmean(best_values.tolist())

    def _draw(self, count: int, rule: ReturnRule, clock: Clock) -> tuple[np.ndarray, Batch[Any]]:
        """The slots of the agent's own steps, and `count` batches with those before logged ones."""
        share = min(len(self.logged) / (len(self.logged) + len(self.replay)), MAX_LOG_SHARE)
        logged_size = min(int(share * self._config.batch_size + 0.5), self._config.batch_size - 1)
        slots, weight = self._sample(count, self._config.batch_size - logged_size, clock)
        own = self.replay.batch(slots, rule, weight)
        logged = self.logged.sample(self._sampling.random(count * logged_size), rule)
        logged = logged._replace(weight=np.ones(count * logged_size, np.float32))
        columns = (_interleaved(*pair, count) for pair in zip(own, logged, strict=True))
        return slots, Batch._make(columns)

    def _errors_of(self, slots: np.ndarray, errors: np.ndarray, count: int) -> np.ndarray:
        return errors.reshape(count, -1)[:, : len(slots) // count]


def _interleaved(own: np.ndarray | None, logged: Any, count: int) -> np.ndarray | None:
    """One column of `count` batches, each with its share of own steps and then of logged ones."""
    if own is None:
        return None
    shares = [part.reshape(count, len(part) // count, *own.shape[1:]) for part in (own, logged)]
    return np.concatenate(shares, 1, dtype=own.dtype).reshape(-1, *own.shape[1:])
