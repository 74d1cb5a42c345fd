"""Several whole updates in one call, for the commonest objectives on a network without a torso."""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.kernels.dense import Network, add_noise, backward, forward
from qsweep.models.kernels.dqn import KernelDQN
from qsweep.models.kernels.objectives import c51, distributions, take_greedy, td
from qsweep.models.kernels.optimizer import KernelOptimizer, OptimizerState, optimizer_step
from qsweep.models.learner import Learner
from qsweep.models.objectives import Objective
from qsweep.models.optimizer import Optimizer
from qsweep.models.task import Batch

F32 = np.float32
_NO_FLOATS, _NO_MATRIX = np.zeros(0, F32), np.zeros((0, 0), F32)
_NO_FLAGS, _NO_MASK = np.zeros(0, bool), np.zeros((0, 0), bool)


def can_fuse(network: DQN, config: AgentConfig) -> bool:
    is_dense = isinstance(network, KernelDQN) and network.is_dense
    needs_autograd = config.objective or config.mixer == "qmix" or config.munchausen.enabled
    return is_dense and not needs_autograd


class FusedLearner(Learner):
    def __init__(
        self,
        online: DQN,
        target: DQN,
        objective: Objective,
        optimizer: Optimizer,
        config: AgentConfig,
    ) -> None:
        assert isinstance(online, KernelDQN) and isinstance(target, KernelDQN)
        assert isinstance(optimizer, KernelOptimizer)
        super().__init__(online, target, objective, optimizer, config)
        tau = config.target_tau if config.target == "soft" else 0
        rule = (config.loss == "huber", config.double, float(tau), online.support)
        self._constants = (online.network, target.memory, optimizer.state, rule)
        self._features, self._draw_noise = online.dense_features, online.draw_noise

    def update(self, batch: Batch[np.ndarray], count: int, learning_rate: float) -> np.ndarray:
        bootstraps = batch.next_observation is not None
        errors = np.empty(len(batch.action) // self.online.rows_a_loss, F32)
        self.loss_sum += _update(
            *self._constants,
            self._features(batch.observation),
            batch.action,
            batch.reward,
            batch.discount if bootstraps else _NO_FLOATS,
            self._features(batch.next_observation) if bootstraps else _NO_MATRIX,
            _NO_MASK if batch.next_mask is None else batch.next_mask,
            _NO_FLAGS if batch.alive is None else batch.alive,
            _NO_FLOATS if batch.weight is None else batch.weight,
            self._draw_noise(passes=count * (2 + self._config.double)),
            errors,
            count,
            self.updates,
            learning_rate,
        )
        self.updates += count
        return errors


@kernel
def _update(
    network: Network,
    target: np.ndarray,
    optimizer: OptimizerState,
    rule: tuple[bool, bool, float, np.ndarray],
    features: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    discount: np.ndarray,
    next_features: np.ndarray,
    next_mask: np.ndarray,
    alive: np.ndarray,
    weight: np.ndarray,
    noise: np.ndarray,
    errors: np.ndarray,
    count: int,
    updates_before: int,
    learning_rate: float,
) -> float:
    """Make `count` updates, and return the sum of their losses."""
    layers, (online, gradient) = network[0], optimizer[:2]
    is_huber, double, target_tau, support = rule
    rows, weights, losses = len(action) // count, len(weight) // count, len(errors) // count
    loss_sum, future = 0.0, features[:0]
    for update in range(count):
        own = slice(update * rows, (update + 1) * rows)
        own_noise = noise[update * (2 + double) : (update + 1) * (2 + double)]
        if len(next_features):
            outputs, _ = forward(network, _noisy(layers, target, own_noise[:1]), next_features[own])
            values, q_values = distributions(outputs, support)
            if double:
                chooser = _noisy(layers, online, own_noise[1:2])
                outputs, _ = forward(network, chooser, next_features[own])
                _, q_values = distributions(outputs, support)
            future = take_greedy(values, q_values, next_mask[own])

        parameters = _noisy(layers, online, own_noise[-1:])
        outputs, activations = forward(network, parameters, features[own])
        own_weight = weight[update * weights : (update + 1) * weights]
        steps = (action[own], reward[own], discount[own], alive[own], own_weight)
        own_errors = errors[update * losses : (update + 1) * losses]
        of_outputs = np.zeros(outputs.shape, F32)
        if len(support):
            loss_sum += c51(outputs, future, steps, support, own_errors, of_outputs)
        else:
            loss_sum += td(outputs, future, steps, is_huber, own_errors, of_outputs)

        of_parameters, no = np.zeros(len(online), F32) if len(noise) else gradient, np.bool_(False)
        backward(network, parameters, features[own], activations, of_outputs, of_parameters, no)
        if len(noise):
            add_noise(layers, own_noise[-1], gradient, of_parameters, np.bool_(True))
        optimizer_step(optimizer, learning_rate, updates_before + update + 1)
        if target_tau:
            for i in range(len(target)):
                target[i] += (online[i] - target[i]) * F32(target_tau)
    return loss_sum


@kernel
def _noisy(layers: np.ndarray, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The parameters with the one row of `noise` in them, if it has one."""
    if not len(noise):
        return parameters
    result = np.empty(len(parameters), F32)
    add_noise(layers, noise[0], parameters, result, np.bool_(False))
    return result
