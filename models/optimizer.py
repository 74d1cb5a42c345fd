"""The optimiser: SGD, Adam, AdamW or RMSprop, over parameters that it keeps in one flat tensor."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.models.config import AgentConfig

BETA_1 = 0.9
"""The decay of Adam's running mean of the gradient."""
BETA_2 = 0.999
"""The decay of Adam's running mean of the squared gradient."""
ALIGNMENT = 16
"""How many floats a cache line holds. Each parameter starts on one."""


def aligned(floats: int) -> int:
    """Round a number of floats up to whole cache lines."""
    return -(-floats // ALIGNMENT) * ALIGNMENT


def flatten(parameters: Collection[nn.Parameter]) -> Tensor:
    """Move the parameters into one new tensor, so that one operation can update or copy them."""
    sizes = [aligned(parameter.numel()) for parameter in parameters]
    flat_params = torch.zeros(sum(sizes), dtype=torch.float32, device=next(iter(parameters)).device)
    offset = 0
    for parameter, size in zip(parameters, sizes, strict=True):
        strides = torch.empty_like(parameter).stride()
        view = flat_params.as_strided(parameter.shape, strides, offset)
        parameter.data = view.copy_(parameter.detach())
        offset += size
    return flat_params


def _view(flat: Tensor, parameter: nn.Parameter) -> Tensor:
    """The parameter's part of a tensor that is laid out like the flat parameters."""
    return flat.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())


class Optimizer:
    """Takes the steps of `torch.optim`, whose import would cost every run seconds."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], config: AgentConfig) -> None:
        self._parameters = parameters
        self._config = config
        self.flat_params = flatten(parameters.values())
        self.gradient = torch.zeros_like(self.flat_params)
        self._mean = torch.zeros_like(self.flat_params)
        self._square = torch.zeros_like(self.flat_params)
        self.flat_params.grad = self.gradient
        self.norm = np.zeros(1)
        """A gradient's norm before any clipping. Set it to NaN, and the next step measures it."""
        self._gradients = [(param, _view(self.gradient, param)) for param in parameters.values()]
        self.zero_grad()

    def zero_grad(self) -> None:
        """Clear the gradient, and undo whatever other code has put in a parameter's `grad`."""
        self.gradient.zero_()
        for parameter, view in self._gradients:
            if parameter.grad is not view:
                parameter.grad = view

    def step(self, learning_rate: float, number: int) -> None:
        """Apply the gradient and clear it. `number` counts the steps, from 1."""
        config = self._config
        gradient = self.gradient
        weights = self.flat_params
        if np.isnan(self.norm[0]):
            self.norm[0] = torch.linalg.vector_norm(gradient).item()
        if config.max_grad_norm is not None:
            gradient /= (torch.linalg.vector_norm(gradient) / config.max_grad_norm).clamp_min(1)
        if config.optimizer == "adamw":  # Loshchilov and Hutter 2019
            weights.mul_(1 - learning_rate * config.weight_decay)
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

    def clear_moments(self, parameters: Iterable[nn.Parameter]) -> None:
        """Zero the moments of these parameters. Any that it does not train are ignored."""
        for parameter in set(parameters) & set(self._parameters.values()):
            _view(self._mean, parameter).zero_()
            _view(self._square, parameter).zero_()

    def _moments(self) -> dict[str, dict[str, Tensor]]:
        return {
            moment: {name: _view(flat, parameter) for name, parameter in self._parameters.items()}
            for moment, flat in (("mean", self._mean), ("square", self._square))
        }

    def get_state(self) -> dict[str, Any]:
        """The two moments of each parameter, for a checkpoint."""
        return {
            moment: {name: view.cpu().numpy() for name, view in views.items()}
            for moment, views in self._moments().items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        for moment, views in self._moments().items():
            for name, view in views.items():
                view.copy_(torch.from_numpy(state[moment][name]))
