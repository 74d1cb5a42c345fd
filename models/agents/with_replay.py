"""The agents with replay: DQN up to Rainbow, teams through a mixer, and R2D2's sequences."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.agents.base import Agent
from qsweep.models.batches import Batch, Streams, Transition
from qsweep.models.config import AgentConfig
from qsweep.models.learner import Learner
from qsweep.models.replay.buffer import ReplayBuffer
from qsweep.models.replay.layout import ReplayLayout
from qsweep.models.replay.priorities import importance_weights
from qsweep.models.replay.returns import ReturnRule
from qsweep.models.schedules import Clock, updates_by


class ReplayAgent(Agent):
    """Learns from batches that it samples from a replay buffer."""

    MAX_UPDATES_A_DRAW = 8
    """One draw for several updates saves calls, but priorities are renewed only after it."""

    def __init__(
        self, learner: Learner, config: AgentConfig, envs: int, streams: Streams, capacity: int
    ) -> None:
        super().__init__(learner, config, envs, streams)
        alpha = config.prioritized.alpha if config.prioritized.enabled else None
        self._heads = self.network.architecture.config.heads
        layout = ReplayLayout.of(self.network.architecture, config)
        self.replay = ReplayBuffer(
            layout=layout,
            envs=envs,
            capacity=capacity,
            max_n_step=config.longest_return,
            priority_alpha=alpha,
            team_returns=config.mixer != "independent",
        )
        self._sampling = streams("replay")
        self._draws_by_kernel = layout.is_basic and alpha is None
        """Whether one kernel can sample a batch, gather it and scale it."""

    def _store(self, transition: Transition, clock: Clock) -> None:
        head_mask = self._draw_head_mask(len(transition.action))
        self.replay.add(transition, head_mask, self._visit(transition, clock))

    def _draw_head_mask(self, rows: int) -> np.ndarray | None:
        """Which [row, head] of an ensemble learn from new rows, or None for a single head."""
        if self._heads == 1:
            return None
        draws = self._streams("bootstrap").random((rows, self._heads))
        return draws < self._config.bootstrap_probability

    def update(self, clock: Clock) -> None:
        config = self._config
        due = updates_by(config, clock.step) - updates_by(config, clock.step - self._envs)
        while due:
            count = self._updates_to_draw(due)
            rule = self._return_rule(clock)
            due -= count
            if self._draws_by_kernel and len(self.replay) >= config.batch_size:
                uniform = self._sampling.random(count * config.batch_size)
                batch = self.replay.draw(uniform, rule, self.network.scaling)
                self.learner.update(batch, count, clock)
                continue
            slots, batch = self._draw(count, rule, clock)
            errors = self.learner.update(self._preprocessed(batch), count, clock)
            if self.replay.priorities is not None:
                errors = np.abs(self._errors_of(slots, errors, count))
                self.replay.set_errors(slots, errors.reshape(len(slots), -1).mean(1), rule.n_step)

    def _updates_to_draw(self, due: float) -> int:
        """How many of the updates that are due are made from one draw."""
        # Just after a copy of the target network, the count is 0, and a whole period is left.
        until_copy = self.learner.updates_until_copy() or self._config.target_every_updates
        return int(min(due, self.MAX_UPDATES_A_DRAW, until_copy))

    def _return_rule(self, clock: Clock) -> ReturnRule:
        config = self._config
        gamma = schedules.gamma(config, clock)
        n_step = schedules.n_step(config, clock)
        return ReturnRule(gamma, n_step, config.reward_factor, self._novelty_bonus(clock))

    def _errors_of(self, slots: np.ndarray, errors: np.ndarray, count: int) -> np.ndarray:
        """The errors that belong to these slots. `LogAgent` leaves out those of its logs' rows."""
        return errors

    def _draw(self, count: int, rule: ReturnRule, clock: Clock) -> tuple[np.ndarray, Batch[Any]]:
        """The slots of the steps of `count` batches, and those batches one after another."""
        slots, weight = self._sample(count, self._config.batch_size, clock)
        return slots, self.replay.batch(slots, rule, weight)

    def _sample(self, count: int, size: int, clock: Clock) -> tuple[np.ndarray, np.ndarray | None]:
        """The slots of `count` batches of `size` steps, and their importance weights.

        While replay holds fewer steps than that, each batch is all of them.
        """
        replay = self.replay
        if len(replay) < size:
            return np.tile(replay.stored_slots(), count), None
        uniform = self._sampling.random(count * size)
        if replay.priorities is None:
            return replay.sample_slots(uniform), None
        stratified = (np.arange(size) + uniform.reshape(count, size)) / size
        slots, priorities = replay.priorities.sample(stratified.ravel())
        start = self._config.prioritized.beta
        beta = start + (1 - start) * clock.progress
        return slots, importance_weights(priorities.reshape(count, size), beta).ravel()

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        self.replay.forget_episodes(abandoned)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"replay": self.replay.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self.replay.set_state(state["replay"])


class SequenceAgent(ReplayAgent):
    """Replays sequences from a stored hidden state, after a burn-in (Kapturowski et al. 2019)."""

    MAX_UPDATES_A_DRAW = 1

    def __init__(
        self, learner: Learner, config: AgentConfig, envs: int, streams: Streams, capacity: int
    ) -> None:
        super().__init__(learner, config, envs, streams, capacity)
        self._steps_of_sequences = (config.burn_in + config.sequence_length) * envs

    def update(self, clock: Clock) -> None:
        if len(self.replay) >= self._steps_of_sequences:
            super().update(clock)

    def _draw(self, count: int, rule: ReturnRule, clock: Clock) -> tuple[np.ndarray, Batch[Any]]:
        """The slots of a batch of sequences, and that batch.

        A sequence is as likely as its last step, whose error its earlier steps may explain.
        """
        length = self._config.sequence_length
        sequences = -(-self._config.batch_size // length)  # The division rounds up.
        ends, weight = self._sample(count, sequences, clock)
        return self.replay.sequences(ends, length, self._config.burn_in, rule, weight)
