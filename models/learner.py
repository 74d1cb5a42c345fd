"""The learner, which turns batches into gradient updates and keeps the target network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.objectives import Objective, with_figures
from qsweep.models.optimizer import Optimizer
from qsweep.models.recurrent import History
from qsweep.models.task import Batch


class Learner:
    """Without a target network, `target` is `online` itself, or a copy for a user's objective."""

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
        self.figure_sums: dict[str, tuple[float, int]] = {}
        """The sum and count of the objective's own figures, since they were last taken."""

    def update(self, batch: Batch[np.ndarray], count: int, learning_rate: float) -> np.ndarray:
        """Make `count` updates, each on its share of the batch, and return every row's error."""
        device = self.online.flat.device
        shares = [
            [None] * count if part is None else _shares(part, count, device)
            for part in (*batch, self._loss_weights(batch, count))
        ]
        errors = [
            self._update(Batch(*parts), weights, learning_rate)
            for *parts, weights in zip(*shares, strict=True)
        ]
        return np.concatenate(errors)

    def _loss_weights(self, batch: Batch[np.ndarray], count: int) -> np.ndarray:
        """What each loss counts for in its update: its share of a mean, times its importance."""
        losses = len(batch.action) // self.online.rows_a_loss
        weights = np.full(losses, np.float32(1) / np.float32(losses // count))
        if batch.weight is not None:
            weights *= batch.weight.repeat(losses // len(batch.weight))
        return weights

    def _update(self, batch: Batch[Tensor], weights: Tensor, learning_rate: float) -> np.ndarray:
        loss, figures = with_figures(self._objective(self.online, self.target, batch))
        for name in figures.keys() - {"td_error"}:
            value = torch.as_tensor(figures[name]).numpy(force=True).mean(dtype=np.float64)
            total, count = self.figure_sums.get(name, (0.0, 0))
            self.figure_sums[name] = (total + float(value), count + 1)
        error = figures.get("td_error", loss)
        if batch.alive is not None and self.online.mixer is None:
            loss, error = loss * batch.alive, error * batch.alive
        self.online.backward(loss, weights)

        self.updates += 1
        self._optimizer.step(learning_rate, self.updates)
        if self._config.target == "soft":
            self.target.flat += (self.online.flat - self.target.flat) * self._config.target_tau
        elif self._config.target == "none" and self.target is not self.online:
            self.copy_to_target()
        # NumPy sums in the same order on every CPU, which PyTorch does not.
        losses = loss.numpy(force=True)
        self.loss_sum += float(np.add.reduce(losses, dtype=np.float64)) / len(losses)
        return losses if error is loss else error.numpy(force=True)

    def take_figures(self) -> dict[str, float]:
        sums, self.figure_sums = self.figure_sums, {}
        return {name: total / count for name, (total, count) in sorted(sums.items())}

    def copy_to_target(self) -> None:
        self.target.flat.copy_(self.online.flat)

    def rescale(self, ratio: float) -> None:
        """The rewards' scale has been multiplied by `ratio`, or their range has widened."""
        self.online.rescale(ratio)
        if self.target is not self.online:
            self.target.rescale(ratio)

    def get_state(self) -> dict[str, Any]:
        return {
            "online": self.online.weights(),
            "target": None if self.target is self.online else self.target.weights(),
            "optimizer": self._optimizer.get_state(),
            "updates": self.updates,
            "loss_sum": self.loss_sum,
            "figure_sums": self.figure_sums,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.online.load_weights(state["online"])
        self.target.load_weights(state["target"] or state["online"])
        self._optimizer.set_state(state["optimizer"])
        self.updates, self.loss_sum = state["updates"], state["loss_sum"]
        self.figure_sums = dict(state.get("figure_sums", {}))


def _shares(
    array: np.ndarray | History[np.ndarray], count: int, device: torch.device
) -> Sequence[Any]:
    if isinstance(array, History):
        assert count == 1, "Rows share their tracks, so a history cannot be split."
        return [
            History._make(
                torch.from_numpy(part).to(device) if isinstance(part, np.ndarray) else part
                for part in array
            )
        ]
    tensor = torch.from_numpy(array).to(device)
    return tensor.chunk(count) if count > 1 else [tensor]
