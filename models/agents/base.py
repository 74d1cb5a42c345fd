"""What every agent does with a step: work out the reward to learn from, and keep its statistics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.augmentation import shifted
from qsweep.models.batches import Batch, Streams, Transition
from qsweep.models.config import AgentConfig
from qsweep.models.inputs import scaled
from qsweep.models.learner import Learner
from qsweep.models.novelty import Bonus, Novelty
from qsweep.models.plugin import defines
from qsweep.models.running_statistics import add_rewards
from qsweep.models.schedules import Clock


class Agent(ABC):
    """Trains one team's network on the steps of `envs` environments, whoever has played them."""

    def __init__(self, learner: Learner, config: AgentConfig, envs: int, streams: Streams) -> None:
        self.learner = learner
        self.network = learner.online
        self._config = config
        self._envs = envs
        self._streams = streams
        self._task = self.network.architecture.task
        self._bonuses = [plugin.reward for plugin in learner.plugins if defines(plugin, "reward")]
        self._returns = np.zeros((envs * self._task.agents, 3))
        """Each row's discounted return so far, and the lowest and highest of any of its tails."""
        weight = config.novelty_weight
        self._novelty = Novelty(self._task, len(self._returns), weight) if weight else None

    def observe(self, transition: Transition, clock: Clock) -> None:
        """Store one step of every environment."""
        self.learner.step = clock.step
        reward = transition.reward
        if self._config.clip_rewards:
            reward = reward.clip(-1, 1)
        for bonus in self._bonuses:
            reward = reward + bonus(transition)
        if reward is not transition.reward:
            transition = transition._replace(reward=reward)
        if scale := self.network.scaling.rewards:
            gamma = float(schedules.gamma(self._config, clock))
            ratio = add_rewards(reward, transition.bootstrap, gamma, self._returns, *scale)
            if ratio:
                self.learner.rescale(ratio)
        self._store(transition, clock)

    @abstractmethod
    def update(self, clock: Clock) -> None:
        """Make the updates that have fallen due with the step that `observe` was last given."""

    def update_target_if_due(self, clock: Clock) -> None:
        """Copy the weights into the target network, if `agent.target_every_steps` asks for it."""
        period = self._config.target_every_steps
        if period and self._config.target == "hard" and clock.step % period < self._envs:
            self.learner.update_target()

    @abstractmethod
    def _store(self, transition: Transition, clock: Clock) -> None:
        """Keep a step for later updates. Its reward is already clipped and has its bonuses."""

    @abstractmethod
    def forget_episodes(self, abandoned: np.ndarray) -> None:
        """End some episodes, so that no return runs on into their environments' next ones.

        Args:
            abandoned: [env] bool: the environments whose episodes end.
        """

    def _visit(self, transition: Transition, clock: Clock) -> np.ndarray | None:
        """Count a step's next observations, and return their cells, if there is novelty."""
        if not self._novelty:
            return None
        return self._novelty.visit(transition, schedules.gamma(self._config, clock))

    def _novelty_bonus(self, clock: Clock) -> Bonus | None:
        if not self._novelty:
            return None
        return self._novelty.bonus(clock, self.network.scaling.reward_factor)

    def _preprocessed(self, batch: Batch[np.ndarray]) -> Batch[np.ndarray]:
        """The batch as the learner takes it: augmented, and in the network's units."""
        if pixels := self._config.random_shift:
            batch = shifted(batch, pixels, self._streams("shifts"))
        return scaled(batch, self.network.scaling)

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint must hold of the agent and its learner."""
        state = {"learner": self.learner.get_state(), "returns": self._returns}
        if self._novelty:
            state["novelty"] = self._novelty.get_state()
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        self.learner.set_state(state["learner"])
        self._returns[...] = state["returns"]
        if self._novelty:
            self._novelty.set_state(state["novelty"])
