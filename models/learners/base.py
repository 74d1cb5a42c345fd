"""What both learners do: act, keep a target network, and account for their losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qsweep.models import schedules
from qsweep.models.exploration import epsilon_greedy
from qsweep.models.networks.q_network import QNetwork
from qsweep.models.optimizer import Optimizer
from qsweep.models.settings import AgentSettings
from qsweep.models.task import Clock, Sight, Streams, Transition, uniforms


class Decision(NamedTuple):
    action: np.ndarray  # [member, env, agent]
    max_q: np.ndarray  # [member, env, agent]
    epsilon: np.ndarray  # [member, env]


class Learner(ABC):
    """Trains one team's network for every member.

    Members' settings may differ in gamma, learning rate and epsilon; the rest is the first's.
    """

    def __init__(
        self, network: QNetwork, members: Sequence[AgentSettings], envs: int, streams: Streams
    ) -> None:
        self.network, self._members, self._envs = network, members, envs
        self._settings = members[0]
        self._task = network.architecture.task
        self._noisy = network.architecture.settings.noisy
        # Only torsos and mixers use autograd. Elsewhere its bookkeeping is pure cost.
        self._without_autograd = not network.architecture.has_torso and network.mixer is None
        self._streams = streams
        self._explore = streams("explore")
        self._target = network if self._settings.target == "none" else network.copy()
        self._optimizer = Optimizer(network.rows, self._settings)
        self._gradients = network.architecture.layout.views(self._optimizer.gradients)
        self._gamma = np.array([member.gamma for member in members], np.float32)[:, None, None]
        self._epsilon_start = np.array([[member.epsilon.start] for member in members])
        self._epsilon_end = np.stack(
            [
                stream.choice(member.epsilon.actor_ends, envs, p=member.epsilon.actor_odds)
                if member.epsilon.actor_ends
                else np.full(envs, member.epsilon.end)
                for member, stream in zip(members, streams("actor-epsilon"), strict=True)
            ]
        )
        self.updates = np.zeros(len(members), np.int64)
        self.loss_sum = np.zeros(len(members))
        """Of all updates so far. It stops being finite when a loss does."""

    def act(self, sight: Sight, clock: Clock) -> Decision:
        remaining = [
            [
                schedules.epsilon_remaining(
                    member.epsilon, clock.step, progress, clock.total_steps, self._envs
                )
            ]
            for member, progress in zip(self._members, clock.progress, strict=True)
        ]
        share = np.array(remaining)
        epsilon = share * self._epsilon_start + (1 - share) * self._epsilon_end
        self._draw_noise(self.network)
        luck = uniforms(self._explore, 2, self._envs, self._task.agents)
        q_values = self.network.q_values(sight.observation)
        action, max_q = epsilon_greedy(
            q_values, sight.mask, epsilon[..., None], luck[:, 0], luck[:, 1]
        )
        return Decision(action, max_q, epsilon)

    def learn(
        self,
        before: Sight,
        action: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        after: Sight,
        ended: np.ndarray,
        clock: Clock,
    ) -> None:
        """Take in one step of every environment, and make the updates that are due."""
        settings = self._settings
        if settings.clip_rewards:
            reward = reward.clip(-1, 1)
        reward = (reward * settings.reward_scale).astype(np.float32)
        step = Transition(before, action, reward, self._gamma * ~terminated, after, ended)
        with torch.inference_mode(self._without_autograd):
            self._learn(step, clock)
        period = settings.target_every_steps
        if settings.target == "hard" and period and clock.step % period < self._envs:
            self._target.rows.copy_(self.network.rows)

    @abstractmethod
    def _learn(self, step: Transition, clock: Clock) -> None: ...

    @abstractmethod
    def forget_episodes(self, abandoned: np.ndarray) -> None:
        """These [member, env] episodes broke off: no return may run on into the next ones."""

    def learning_rates(self, clock: Clock) -> list[float]:
        return list(map(schedules.learning_rate, self._members, clock.progress))

    def _draw_noise(self, network: QNetwork) -> None:
        if self._noisy:
            network.dense.draw_noise(self._streams("noise"))

    def _apply_gradients(self, rates: Sequence[float], first: int = 0) -> None:
        """Step the members from `first` on, one for each rate, and move their targets."""
        settings, stepped = self._settings, slice(first, first + len(rates))
        self._optimizer.step(rates, first)
        self.updates[stepped] += 1
        if settings.target == "soft":
            self._target.rows[stepped].lerp_(self.network.rows[stepped], settings.target_tau)
        elif self._copies_by_updates and self.updates[first] % settings.target_every_updates == 0:
            self._target.rows[stepped] = self.network.rows[stepped]

    @property
    def _copies_by_updates(self) -> bool:
        return self._settings.target == "hard" and self._settings.target_every_steps is None

    def _count_losses(self, losses: Sequence[Tensor], first: int = 0) -> None:
        """Add some updates' [member, row, 1] losses, which are of one size, to `loss_sum`."""
        rows = torch.cat(list(losses), 1).flatten(1).cpu().numpy()
        self.loss_sum[first : first + len(rows)] += rows.mean(1, np.float64) * len(losses)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.network.rows.device)

    def has_finite_weights(self) -> np.ndarray:
        return self.network.rows.isfinite().all(1).cpu().numpy()

    def get_state(self) -> dict[str, Any]:
        """Arrays and lists in it lead with the member axis, as `keep_members` needs."""
        return {
            "online": self.network.rows.cpu().numpy(),
            "target": None if self._target is self.network else self._target.rows.cpu().numpy(),
            "optimizer": self._optimizer.get_state(),
            "epsilon_end": self._epsilon_end,
            "updates": self.updates,
            "loss_sum": self.loss_sum,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.network.rows.copy_(torch.from_numpy(state["online"]))
        if state["target"] is not None:
            self._target.rows.copy_(torch.from_numpy(state["target"]))
        self._optimizer.set_state(state["optimizer"])
        self._epsilon_end = state["epsilon_end"]
        self.updates, self.loss_sum = state["updates"], state["loss_sum"]
