"""The agents with replay: DQN up to Rainbow, teams through a mixer, and R2D2's sequences."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.agents.base import Agent
from qsweep.models.batches import Batch, Streams, Transition
from qsweep.models.config import AgentConfig
from qsweep.models.learner import Learner
from qsweep.models.replay.buffer import ReplayBuffer, ReturnRule
from qsweep.models.replay.priorities import importance_weights
from qsweep.models.schedules import Clock, updates_by


class ReplayAgent(Agent):
    """Learns from batches that it samples from a replay buffer."""

    MAX_UPDATES_A_DRAW = 8

    def __init__(
        self, learner: Learner, config: AgentConfig, envs: int, streams: Streams, capacity: int
    ) -> None:
        super().__init__(learner, config, envs, streams)
        alpha = config.prioritized.alpha if config.prioritized.enabled else None
        mixed, self._heads = config.mixer != "independent", self.network.architecture.config.heads
        kept = self.network.architecture.hidden_state_size, self._heads
        n_step = config.longest_return
        self.replay = ReplayBuffer(self._task, envs, capacity, n_step, alpha, mixed, *kept)
        self._sampling = streams("replay")

    def _store(self, transition: Transition, clock: Clock) -> None:
        self.replay.add(transition, self._draw_head_mask(len(transition.action)))

    def _draw_head_mask(self, rows: int) -> np.ndarray | None:
        if self._heads == 1:
            return None
        draws = self._streams("bootstrap").random((rows, self._heads))
        return draws < self._config.bootstrap_probability

    def update(self, clock: Clock) -> None:
        config = self._config
        due = updates_by(config, clock.step) - updates_by(config, clock.step - self._envs)
        while due:
            count, rule = self._updates_to_draw(due), self._return_rule(clock)
            slots, batch = self._draw(count, rule, clock)
            errors = self.learner.update(self._preprocessed(batch), count, clock)
            if self.replay.priorities is not None:
                errors = np.abs(self._errors_of(slots, errors, count))
                self.replay.set_errors(slots, errors.reshape(len(slots), -1).mean(1), rule.n_step)
            due -= count

    def _updates_to_draw(self, due: float) -> int:
        """How many of those that are due are made from one draw."""
        until_copy = self.learner.updates_until_copy() or self._config.target_every_updates
        return int(min(due, self.MAX_UPDATES_A_DRAW, until_copy))

    def _return_rule(self, clock: Clock) -> ReturnRule:
        config = self._config
        gamma, n_step = schedules.gamma(config, clock), schedules.n_step(config, clock)
        return ReturnRule(gamma, n_step, config.reward_factor)

    def _errors_of(self, slots: np.ndarray, errors: np.ndarray, count: int) -> np.ndarray:
        """Of the errors of `count` batches, those that belong to these slots."""
        return errors

    def _draw(self, count: int, rule: ReturnRule, clock: Clock) -> tuple[np.ndarray, Batch[Any]]:
        """`count` batches, one after another, and the slots of their steps."""
        slots, weight = self._sample(count, self._config.batch_size, clock)
        return slots, self.replay.batch(slots, rule, weight)

    def _sample(self, count: int, size: int, clock: Clock) -> tuple[np.ndarray, np.ndarray | None]:
        """`count` times `size` slots, and their importance weights."""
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
        """A sequence is as likely as its last step, whose error its earlier steps may explain."""
        length = self._config.sequence_length
        ends, weight = self._sample(count, -(-self._config.batch_size // length), clock)
        return self.replay.sequences(ends, length, self._config.burn_in, rule, weight)
