"""The learner with replay: DQN up to Rainbow, and teams through a mixer."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.models.learners.base import Learner
from qsweep.models.learners.objective import learning_targets, loss_function, write_gradients
from qsweep.models.networks.q_network import QNetwork
from qsweep.models.replay.buffer import Replay
from qsweep.models.replay.priorities import importance_weights
from qsweep.models.settings import AgentSettings
from qsweep.models.task import Clock, Streams, Transition, uniforms

MOST_UPDATES_A_DRAW = 8


class ReplayLearner(Learner):
    def __init__(
        self,
        network: QNetwork,
        members: Sequence[AgentSettings],
        envs: int,
        streams: Streams,
        capacity: int,
    ) -> None:
        super().__init__(network, members, envs, streams)
        settings = self._settings
        alpha = settings.prioritized.alpha if settings.prioritized.enabled else None
        mixed = network.mixer is not None
        self.replay = Replay(
            self._task, len(members), envs, capacity, settings.n_step, alpha, team_returns=mixed
        )
        self._sampling = streams("replay")
        self._loss_of = loss_function(network, settings)
        # Then targets stand still between copies, and one pass serves several updates.
        self._targets_are_fixed = settings.target == "hard" and not (settings.double or self._noisy)

    def _learn(self, step: Transition, clock: Clock) -> None:
        settings = self._settings
        self.replay.add(step)
        # The allowance keeps 0.1 * 30 from coming out as 2.
        owed = math.floor((clock.step - settings.warmup_steps) * settings.updates_per_step + 1e-6)
        while (done := int(self.updates[0])) < owed:
            count = min(owed - done, MOST_UPDATES_A_DRAW)
            if self._copies_by_updates:
                period = settings.target_every_updates
                count = min(count, period - done % period)
            self._update(count, clock)

    def _draw(self, count: int, clock: Clock) -> tuple[np.ndarray, np.ndarray | None]:
        """[member, update, step] places, and their importance weights."""
        settings, stored = self._settings, len(self.replay)
        members = len(self._members)
        if stored < settings.batch_size:
            return np.tile(self.replay.places(np.arange(stored)), (members, count, 1)), None
        luck = uniforms(self._sampling, count, settings.batch_size)
        if self.replay.priorities is None:
            return self.replay.places((luck * stored).astype(np.int64)), None
        stratified = (np.arange(settings.batch_size) + luck) / settings.batch_size
        places, priorities = self.replay.priorities.sample(stratified.reshape(members, -1))
        start = settings.prioritized.beta
        beta = start + (1 - start) * np.array(clock.progress)
        return places.reshape(luck.shape), importance_weights(priorities.reshape(luck.shape), beta)

    def _fetch(self, places: np.ndarray, name: str) -> Tensor | None:
        """A column at [..., member, step] places, with agents folded into the step axis."""
        column = self.replay.gather(name, places)
        if column is None:
            return None
        if name.endswith("state"):
            return self._tensor(column).clone()
        column = column.reshape(*places.shape[:-1], -1, *column.shape[places.ndim + 1 :])
        return self.network.inputs(column) if name.endswith("observation") else self._tensor(column)

    def _targets(self, places: np.ndarray) -> Tensor:
        fetch = partial(self._fetch, places)
        return learning_targets(self.network, self._target, self._settings, fetch)

    def _update(self, count: int, clock: Clock) -> None:
        places, weights = self._draw(count, clock)
        members, _, steps = places.shape
        all_places = places.reshape(members, -1)
        by_update = np.ascontiguousarray(places.swapaxes(0, 1))
        columns = {
            name: column.unbind()
            for name in ("observation", "action", "alive", "state")
            if (column := self._fetch(by_update, name)) is not None
        }
        if weights is not None:
            rows_a_step = 1 if self.network.mixer else self._task.agents
            columns["weight"] = self._tensor(weights.repeat(rows_a_step, 2)).unbind(1)
        if self._targets_are_fixed:
            columns["target"] = self._targets(all_places).chunk(count, 1)
        rates, losses = self.learning_rates(clock), []
        for update in range(count):
            batch = {name: column[update] for name, column in columns.items()}
            if not self._targets_are_fixed:
                self._draw_noise(self.network)
                self._draw_noise(self._target)
                batch["target"] = self._targets(by_update[update])
            losses.append(write_gradients(self.network, self._loss_of, self._gradients, **batch))
            self._apply_gradients(rates)
        self._count_losses([loss.value for loss in losses])
        if self.replay.priorities is not None:
            errors = torch.cat([loss.error for loss in losses], 1).abs().cpu().numpy()
            self.replay.priorities.update(
                all_places, errors.reshape(members, count * steps, -1).mean(2)
            )

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        self.replay.forget_episodes(abandoned)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"replay": self.replay.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self.replay.set_state(state["replay"])
