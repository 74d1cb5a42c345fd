"""Clipping and the step of Adam or SGD, in one pass over the flat parameters."""

import math

import numpy as np

from qsweep import portable
from qsweep.compiler import kernel
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.kernels.simd import row_dot
from qsweep.models.optimizer import BETA_1, BETA_2, Optimizer

F32 = np.float32
TINY = F32(1e-30)
"""Smaller moments become 0. Left to decay, they would be denormal numbers, which are slow."""


Betas = tuple[float, float]
OptimizerState = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool, float, float, Betas]
"""The weights, their gradient and two moments, whether it is Adam, epsilon, a norm or 0, betas."""


class KernelOptimizer(Optimizer):
    def __init__(self, network: DQN, config: AgentConfig) -> None:
        super().__init__(network, config)
        self.state: OptimizerState = (
            network.flat.numpy(),
            self.gradient.numpy(),
            self._mean.numpy(),
            self._square.numpy(),
            config.optimizer == "adam",
            float(config.adam_epsilon),
            float(config.max_grad_norm or 0),
            (BETA_1, BETA_2),
        )

    def step(self, learning_rate: float, number: int) -> None:
        optimizer_step(self.state, learning_rate, number)


@kernel
def optimizer_step(state: OptimizerState, learning_rate: float, number: int) -> None:
    weights, gradient, mean, square, is_adam, epsilon, max_norm, (beta_1, beta_2) = state
    clipping = F32(1)
    if max_norm:
        as_row = gradient.reshape(1, -1)
        norm = math.sqrt(row_dot(as_row, as_row, 0))
        clipping = F32(1) if norm <= max_norm else F32(max_norm / norm)
    if not is_adam:
        for i in range(len(weights)):
            weights[i] -= F32(learning_rate) * (gradient[i] * clipping)
            gradient[i] = 0
        return
    step_size = F32(learning_rate / (1 - portable.power(beta_1, float(number))))
    correction = F32(1 / math.sqrt(1 - portable.power(beta_2, float(number))))
    for i in range(len(weights)):
        g = gradient[i] * clipping
        m = F32(beta_1) * mean[i] + F32(1 - beta_1) * g
        v = F32(beta_2) * square[i] + F32(1 - beta_2) * g * g
        mean[i] = F32(0) if abs(m) < TINY else m
        square[i] = F32(0) if v < TINY else v
        weights[i] -= step_size * m / (math.sqrt(v) * correction + F32(epsilon))
        gradient[i] = 0
