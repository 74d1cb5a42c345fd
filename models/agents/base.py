"""What every agent does: explore, turn steps into transitions, and copy the target on time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.actor import Actor
from qsweep.models.config import MAX_HOLD, AgentConfig
from qsweep.models.exploration import EpsilonGreedy, greedy
from qsweep.models.learner import Learner
from qsweep.models.running_statistics import RunningStatistics
from qsweep.models.schedules import Clock
from qsweep.models.task import Batch, Transition
from qsweep.observation import Observation

Streams = Callable[[str], np.random.Generator]
"""Gives the run's random stream of that name."""
Exploration = Callable[[np.ndarray, np.ndarray | None, np.ndarray, np.random.Generator], np.ndarray]
"""Chooses each row's action from the Q-values, the mask and epsilon."""


class Agent(ABC):
    """Plays one team in a vector of `envs` environments, and trains its network."""

    def __init__(self, learner: Learner, config: AgentConfig, envs: int, streams: Streams) -> None:
        self.learner, self.network = learner, learner.online
        self._config, self._envs, self._streams = config, envs, streams
        self._task = self.network.architecture.task
        rows = envs * self._task.agents
        self._statistics = RunningStatistics(learner, rows)
        self._explore = streams("explore")
        self._epsilon_greedy = EpsilonGreedy(rows, config.epsilon.max_hold or MAX_HOLD)
        self.exploration: Exploration | None = None
        """A user's rule, in place of epsilon-greedy."""
        self.network.noise.generator = learner.target.noise.generator = streams("noise")
        self._heads = self.network.architecture.config.heads
        draws = streams("heads") if self._heads > 1 else None
        self._actor = Actor(self.network, rows, draws)
        self._memory = self._actor.memory
        """As it was before the last observation that was acted on."""
        self._rows = np.arange(rows)
        self._explored = np.zeros(rows, bool) if config.n_step is None else None
        """Where the last action was worse than the greedy one, if returns are cut there."""

        epsilon, ends = config.epsilon, np.full(envs, config.epsilon.end)
        if epsilon.actor_ends:
            ends = streams("actor-epsilon").choice(epsilon.actor_ends, envs, p=epsilon.actor_odds)
        self._epsilon_ends = ends.repeat(self._task.agents)
        self._epsilon_remaining: float | None = None
        self.epsilon = self._epsilon_ends
        """Each row's chance of a random action at the last step."""

        self._gamma = np.float32(config.gamma)
        is_hard = config.target == "hard"
        self._copy_every_steps = config.target_every_steps if is_hard else None
        by_updates = is_hard and config.target_every_steps is None
        self._copy_every_updates = config.target_every_updates if by_updates else None

    def act(self, observation: Observation, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
        """Each row's exploring action, and its best allowed Q-value."""
        remaining = schedules.epsilon_remaining(self._config.epsilon, clock, self._envs)
        if remaining != self._epsilon_remaining:
            self._epsilon_remaining, start = remaining, self._config.epsilon.start
            self.epsilon = remaining * start + (1 - remaining) * self._epsilon_ends
        self._statistics.add_observation(observation)
        self._memory = self._actor.memory
        q_values = self._actor.step(observation.values)
        mask = observation.mask if self._task.masked else None
        if self.exploration:
            actions = self.exploration(q_values, mask, self.epsilon, self._explore)
            best = greedy(q_values, mask)[1]
        else:
            actions, best = self._epsilon_greedy(q_values, mask, self.epsilon, self._explore)
        if self._explored is not None:
            self._explored = q_values[self._rows, actions] < best
        return actions, best

    def observe(
        self,
        observation: Observation,
        action: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        next_observation: Observation,
        ended: np.ndarray,
        value_signs: np.ndarray | None = None,
    ) -> None:
        """Store one step of every environment.

        In self-play, `value_signs` is -1 where the opponent moves next, whose gain is our loss.
        """
        config = self._config
        if config.clip_rewards:
            reward = reward.clip(-1, 1)
        if config.reward_scale not in ("auto", 1):
            reward = reward * config.reward_scale
        reward = reward.astype(np.float32)
        discount = self._gamma * ~terminated
        if value_signs is not None:
            discount *= value_signs
        self._statistics.add_rewards(reward, discount)
        head_mask = None
        if self._heads > 1:
            draws = self._streams("bootstrap").random((len(action), self._heads))
            head_mask = draws < config.bootstrap_probability
        step = (observation, action, reward, discount, next_observation, ended)
        self._store(Transition(*step, self._memory, head_mask, self._explored))
        self._actor.start_episodes(ended)

    def update(self, clock: Clock) -> None:
        """Make the updates that have fallen due with the step that `observe` was last given."""
        self._update(clock)
        if self._copy_every_steps and clock.step % self._copy_every_steps < self._envs:
            self.learner.copy_to_target()

    @abstractmethod
    def _store(self, transition: Transition) -> None: ...

    @abstractmethod
    def _update(self, clock: Clock) -> None: ...

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        """These environments' episodes broke off, so no return may run on into their next ones."""
        self._actor.start_episodes(abandoned)

    def _learn_from(self, batch: Batch[np.ndarray], count: int, clock: Clock) -> np.ndarray:
        """Make `count` updates, of which only the last may be due for a copy of the target."""
        learning_rate = schedules.learning_rate(self._config, clock)
        errors = self.learner.update(self._statistics.scaled(batch), count, learning_rate)
        if self._copy_every_updates and self.learner.updates % self._copy_every_updates == 0:
            self.learner.copy_to_target()
        return errors

    def get_state(self) -> dict[str, Any]:
        return {
            "learner": self.learner.get_state(),
            "actor": self._actor.get_state(),
            **self._epsilon_greedy.get_state(),
            **self._statistics.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.learner.set_state(state["learner"])
        self._actor.set_state(state.get("actor", {}))
        self._epsilon_greedy.set_state(state)
        self._statistics.set_state(state)
