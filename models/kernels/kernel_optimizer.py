"""Clipping and the step of SGD, Adam, AdamW or RMSprop, in one pass over the flat parameters."""

import math
from collections.abc import Mapping

import numpy as np
from torch import nn

from qsweep import portable
from qsweep.compiler import kernel
from qsweep.models.config import AgentConfig
from qsweep.models.kernels.lanes import LANES, absolute, load, row_dot, sqrt, store, where_below
from qsweep.models.kernels.rowwise import as_row
from qsweep.models.optimizer import BETA_1, BETA_2, Optimizer

F32 = np.float32
TINY = F32(1e-30)
"""The size below which a moment becomes 0. Left to decay, it would be a slow denormal number."""
SGD = 0
ADAM = 1
RMSPROP = 2
KINDS = {"sgd": SGD, "adam": ADAM, "adamw": ADAM, "rmsprop": RMSPROP}

Settings = tuple[int, float, float, float, float, float]
"""One of `KINDS`, epsilon, the largest norm or 0, the weight decay, and the two betas."""
OptimizerState = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, Settings]
"""The weights, their gradient, its two moments, its norm, and the settings."""


class KernelOptimizer(Optimizer):
    """An `Optimizer` whose step is one kernel, which the fused learner's kernels also call."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], config: AgentConfig) -> None:
        super().__init__(parameters, config)
        kind = KINDS[config.optimizer]
        settings = (
            kind,
            float(config.adam_epsilon if kind == ADAM else config.rmsprop_epsilon),
            float(config.max_grad_norm or 0),
            float(config.weight_decay if config.optimizer == "adamw" else 0),
            BETA_1 if kind == ADAM else config.rmsprop_decay,
            BETA_2 if kind == ADAM else config.rmsprop_decay,
        )
        self.state: OptimizerState = (
            self.flat_params.numpy(),
            self.gradient.numpy(),
            self._mean.numpy(),
            self._square.numpy(),
            self.norm,
            settings,
        )

    def step(self, learning_rate: float, number: int) -> None:
        optimizer_step(self.state, learning_rate, number)


@kernel
def optimizer_step(state: OptimizerState, learning_rate: float, number: int) -> None:
    """Apply the gradient and clear it, as `Optimizer.step` does. `number` counts from 1."""
    kind, epsilon, max_norm, decay, beta_1, beta_2 = state[5]
    weights = as_row(state[0])
    gradient = as_row(state[1])
    mean = as_row(state[2])
    square = as_row(state[3])
    clipping = _clipping(gradient, max_norm, state[4])
    step_size = learning_rate
    correction = 1.0
    if kind == ADAM:
        step_size /= 1 - portable.power(beta_1, float(number))
        correction /= math.sqrt(1 - portable.power(beta_2, float(number)))
    for i in range(0, weights.size, LANES):
        g = load(gradient, 0, i) * clipping
        change = step_size * g
        if kind != SGD:
            m = beta_1 * load(mean, 0, i) + (1 - beta_1) * g
            v = beta_2 * load(square, 0, i) + (1 - beta_2) * g * g
            store(mean, 0, i, where_below(absolute(m), TINY, 0, m))
            store(square, 0, i, where_below(v, TINY, 0, v))
            if kind == ADAM:
                change = step_size * m / (sqrt(v) * correction + epsilon)
            else:
                variance = v - m * m
                change = change / sqrt(where_below(variance, 0, 0, variance) + epsilon)
        store(weights, 0, i, load(weights, 0, i) * (1 - learning_rate * decay) - change)
        store(gradient, 0, i, 0)


@kernel
def _clipping(gradient: np.ndarray, max_norm: float, measured_norm: np.ndarray) -> F32:
    """The factor that clips the gradient. A `measured_norm` of NaN is replaced by its norm."""
    if not (max_norm or math.isnan(measured_norm[0])):
        return F32(1)
    norm = math.sqrt(row_dot(gradient, gradient, 0))
    if math.isnan(measured_norm[0]):
        measured_norm[0] = norm
    return F32(1) if not max_norm or norm <= max_norm else F32(max_norm / norm)
