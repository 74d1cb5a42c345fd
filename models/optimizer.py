"""Adam and SGD, as in `torch.optim`, and RMSprop, over a network's flat parameters."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN

BETA_1, BETA_2 = 0.9, 0.999


class Optimizer:
    """Importing `torch.optim` would cost every run seconds, and its state has another form."""

    def __init__(self, network: DQN, config: AgentConfig) -> None:
        self._network, self._config = network, config
        self.gradient = torch.zeros_like(network.flat)
        self._mean, self._square = torch.zeros_like(network.flat), torch.zeros_like(network.flat)
        network.flat.grad = self.gradient
        for name, view in network.views(self.gradient).items():
            network.get_parameter(name).grad = view

    def step(self, learning_rate: float, number: int) -> None:
        """Apply the gradient and clear it. `number` counts the steps, from 1."""
        config, gradient, weights = self._config, self.gradient, self._network.flat
        if config.max_grad_norm is not None:
            gradient /= (torch.linalg.vector_norm(gradient) / config.max_grad_norm).clamp_min(1)
        if config.optimizer == "sgd":
            weights.sub_(gradient, alpha=learning_rate)
        elif config.optimizer == "rmsprop":  # Mnih et al. 2015
            self._mean.lerp_(gradient, 1 - config.rmsprop_decay)
            self._square.lerp_(gradient * gradient, 1 - config.rmsprop_decay)
            variance = (self._square - self._mean * self._mean).clamp_min(0)
            weights.addcdiv_(
                gradient, (variance + config.rmsprop_epsilon).sqrt(), value=-learning_rate
            )
        else:  # Kingma and Ba 2015
            self._mean.lerp_(gradient, 1 - BETA_1)
            self._square.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
            scale = self._square.sqrt().div_(math.sqrt(1 - BETA_2**number))
            step_size = learning_rate / (1 - BETA_1**number)
            weights.addcdiv_(self._mean, scale.add_(config.adam_epsilon), value=-step_size)
        gradient.zero_()

    def _moments(self) -> dict[str, dict[str, torch.Tensor]]:
        views = self._network.views
        return {"mean": views(self._mean), "square": views(self._square)}

    def get_state(self) -> dict[str, Any]:
        return {
            moment: {name: view.cpu().numpy() for name, view in views.items()}
            for moment, views in self._moments().items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for moment, views in self._moments().items():
            for name, view in views.items():
                view.copy_(torch.from_numpy(state[moment][name]))
