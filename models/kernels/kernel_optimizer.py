"""Clipping and the step of SGD, Adam, AdamW or RMSprop, in one pass over the flat parameters."""

import math
from collections.abc import Mapping

import numpy as np
from torch import nn

from qsweep import portable
from qsweep.compiler import kernel
from qsweep.models.config import AgentConfig
from qsweep.models.kernels.simd import row_dot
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
    weights, gradient, mean, square, measured_norm, settings = state
    kind, epsilon, max_norm, decay, beta_1, beta_2 = settings
    clipping = F32(1)
    if max_norm or math.isnan(measured_norm[0]):
        as_row = gradient.reshape(1, -1)
        norm = math.sqrt(row_dot(as_row, as_row, 0))
        if math.isnan(measured_norm[0]):
            measured_norm[0] = norm
        if max_norm:
            clipping = F32(1) if norm <= max_norm else F32(max_norm / norm)
    if decay:
        for i in range(len(weights)):
            weights[i] *= F32(1 - learning_rate * decay)
    if kind == SGD:
        for i in range(len(weights)):
            weights[i] -= F32(learning_rate) * (gradient[i] * clipping)
            gradient[i] = 0
        return
    if kind == RMSPROP:
        for i in range(len(weights)):
            g = gradient[i] * clipping
            m, v = _moments(mean[i], square[i], g, beta_1, beta_2)
            mean[i] = _flushed(m)
            square[i] = _flushed(v)
            weights[i] -= F32(learning_rate) * g / math.sqrt(max(v - m * m, F32(0)) + F32(epsilon))
            gradient[i] = 0
        return
    step_size = F32(learning_rate / (1 - portable.power(beta_1, float(number))))
    correction = F32(1 / math.sqrt(1 - portable.power(beta_2, float(number))))
    for i in range(len(weights)):
        m, v = _moments(mean[i], square[i], gradient[i] * clipping, beta_1, beta_2)
        mean[i] = _flushed(m)
        square[i] = _flushed(v)
        weights[i] -= step_size * m / (math.sqrt(v) * correction + F32(epsilon))
        gradient[i] = 0


@kernel
def _moments(mean: F32, square: F32, g: F32, beta_1: float, beta_2: float) -> tuple[F32, F32]:
    """The running means of a gradient and of its square, after the gradient `g`."""
    return F32(beta_1) * mean + F32(1 - beta_1) * g, F32(beta_2) * square + F32(1 - beta_2) * g * g


@kernel
def _flushed(moment: F32) -> F32:
    return F32(0) if abs(moment) < TINY else moment
