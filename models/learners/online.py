"""The learner without replay: actor-learner Q (Mnih et al. 2016) and PQN (Gallici et al. 2024)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from qsweep.models.exploration import allowed
from qsweep.models.learners.base import Learner
from qsweep.models.learners.objective import loss_function, write_gradients
from qsweep.models.networks.q_network import QNetwork
from qsweep.models.settings import AgentSettings
from qsweep.models.targets import lambda_returns
from qsweep.models.task import Clock, Streams, Transition


class OnlineLearner(Learner):
    """Each environment is an actor, which holds its steps until they are used and dropped."""

    def __init__(
        self, network: QNetwork, members: Sequence[AgentSettings], envs: int, streams: Streams
    ) -> None:
        super().__init__(network, members, envs, streams)
        task, self._online = self._task, self._settings.online
        self._loss_of = loss_function(network, self._settings)
        steps = (len(members), envs, self._online.rollout_steps, task.agents)
        self._held = {
            "observation": np.zeros((*steps, *task.observation_shape), task.observation_dtype),
            "action": np.zeros(steps, np.int64),
            **{name: np.zeros(steps, np.float32) for name in ("reward", "discount", "next_value")},
            **{name: np.zeros(steps, bool) for name in ("ended", "alive")},
        }
        self._count = np.zeros(steps[:2], np.int64)
        self._actors = tuple(np.indices(steps[:2]))
        architecture = network.architecture
        self._alone = [
            (QNetwork(architecture, row[None]), architecture.layout.views(gradient[None]))
            for row, gradient in zip(network.rows, self._optimizer.gradients, strict=True)
        ]

    def _learn(self, step: Transition, clock: Clock) -> None:
        next_q = allowed(self._target.q_values(step.after.observation), step.after.mask)
        ended = step.ended[..., None]
        values = {
            "observation": step.before.observation,
            "action": step.action,
            "reward": step.reward,
            "discount": step.discount,
            "next_value": next_q.max(-1),
            "ended": ended if step.after.alive is None else ended | ~step.after.alive,
            "alive": True if step.before.alive is None else step.before.alive,
        }
        for name, held in self._held.items():
            held[(*self._actors, self._count)] = values[name]
        self._count += 1
        due = self._count == self._online.rollout_steps
        if self._online.apply == "per_actor":
            due |= step.ended
        if not due.any():
            return
        rates = self.learning_rates(clock)
        if self._online.apply == "per_actor":
            for member, actor in np.argwhere(due).tolist():
                self._update_from_actor(member, actor, rates[member])
        else:
            self._update_from_all(rates)
        self._count[due] = 0

    def _batch(self, held: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """[member, env, step, agent, ...] steps as [member, row, ...] with their targets."""
        reward, discount, next_value, ended = [
            np.moveaxis(held[name], 2, 0) for name in ("reward", "discount", "next_value", "ended")
        ]
        returns = lambda_returns(reward, discount, next_value, ended, self._online.trace_lambda)
        columns = {name: held[name] for name in ("observation", "action", "alive")}
        columns["target"] = np.moveaxis(returns, 0, 2)[..., None]
        return {
            name: column.reshape(len(column), -1, *column.shape[4:])
            for name, column in columns.items()
        }

    def _write_gradients(
        self, network: QNetwork, gradients: Mapping[str, Tensor], batch: Mapping[str, np.ndarray]
    ) -> Tensor:
        return write_gradients(
            network,
            self._loss_of,
            gradients,
            network.inputs(batch["observation"]),
            self._tensor(batch["action"]),
            self._tensor(batch["target"]),
            alive=self._tensor(batch["alive"]) if self._task.agents_leave else None,
        ).value

    def _update_from_actor(self, member: int, actor: int, rate: float) -> None:
        own = (
            slice(member, member + 1),
            slice(actor, actor + 1),
            slice(self._count[member, actor]),
        )
        batch = self._batch({name: held[own] for name, held in self._held.items()})
        self._count_losses([self._write_gradients(*self._alone[member], batch)], member)
        self._apply_gradients([rate], member)

    def _update_from_all(self, rates: Sequence[float]) -> None:
        rollout = self._batch(self._held)
        members, rows = rollout["action"].shape
        for _ in range(self._online.epochs):
            order = np.stack([stream.permutation(rows) for stream in self._streams("shuffle")])
            for part in np.array_split(order, self._online.minibatches, axis=1):
                chosen = (np.arange(members)[:, None], part)
                batch = {name: column[chosen] for name, column in rollout.items()}
                self._count_losses([self._write_gradients(self.network, self._gradients, batch)])
                self._apply_gradients(rates)

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        self._held["ended"][(*self._actors, self._count - 1)] |= abandoned[..., None]

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"held": self._held, "count": self._count}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._held, self._count = state["held"], state["count"]
