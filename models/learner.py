"""The learner, which turns batches into gradient updates and keeps the target network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.objectives import Objective
from qsweep.models.optimizer import Optimizer
from qsweep.models.task import Batch


class Learner:
    """Without a target network, `target` is `online` itself."""

    def __init__(
        self,
        online: DQN,
        target: DQN,
        objective: Objective,
        optimizer: Optimizer,
        config: AgentConfig,
    ) -> None:
        self.online, self.target = online, target
        self._objective, self._optimizer, self._config = objective, optimizer, config
        self.updates = 0
        self.loss_sum = 0.0
        """The sum of all updates' mean losses. It stops being finite when one of them does."""

    def update(self, batch: Batch[np.ndarray], count: int, learning_rate: float) -> np.ndarray:
        """Make `count` updates, each on its share of the batch, and return every row's error."""
        device = self.online.flat.device
        shares = [
            [None] * count if part is None else _shares(part, count, device) for part in batch
        ]
        errors = [self._update(Batch(*parts), learning_rate) for parts in zip(*shares, strict=True)]
        return np.concatenate(errors)

    def _update(self, batch: Batch[Tensor], learning_rate: float) -> np.ndarray:
        result = self._objective(self.online, self.target, batch)
        loss, figures = result if isinstance(result, tuple) else (result, {})
        error = figures.get("td_error", loss).detach()
        if batch.alive is not None and self.online.mixer is None:
            loss, error = loss * batch.alive, error * batch.alive
        weighted = loss
        if batch.weight is not None:
            weighted = loss.view(len(batch.weight), -1) * batch.weight[:, None]
        weighted.mean().backward()

        self.updates += 1
        self._optimizer.step(learning_rate, self.updates)
        if self._config.target == "soft":
            self.target.flat += (self.online.flat - self.target.flat) * self._config.target_tau
        # NumPy sums in the same order on every CPU, which PyTorch does not.
        self.loss_sum += float(loss.detach().cpu().numpy().mean(dtype=np.float64))
        return error.cpu().numpy()

    def copy_to_target(self) -> None:
        self.target.flat.copy_(self.online.flat)

    def get_state(self) -> dict[str, Any]:
        return {
            "online": self.online.weights(),
            "target": None if self.target is self.online else self.target.weights(),
            "optimizer": self._optimizer.get_state(),
            "updates": self.updates,
            "loss_sum": self.loss_sum,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.online.load_weights(state["online"])
        self.target.load_weights(state["target"] or state["online"])
        self._optimizer.set_state(state["optimizer"])
        self.updates, self.loss_sum = state["updates"], state["loss_sum"]


def _shares(array: np.ndarray, count: int, device: torch.device) -> Sequence[Tensor]:
    tensor = torch.from_numpy(array).to(device)
    return tensor.chunk(count) if count > 1 else [tensor]
