"""Whole updates without autograd, for the commonest objectives and networks."""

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

Rule = tuple[bool, bool, float, np.ndarray]
"""Whether the loss is Huber's, whether it is Double, a soft target's tau, and C51's support."""
Steps = tuple[np.ndarray, ...]
"""The action, reward, discount, next mask, alive flags, weights, noise, and errors to fill in."""


def can_fuse(network: DQN, config: AgentConfig) -> bool:
    is_compiled = isinstance(network, KernelDQN) and network.is_compiled
    needs_autograd = config.objective or config.mixer == "qmix" or config.munchausen.enabled
    return is_compiled and not needs_autograd


class FusedLearner(Learner):
    """Without a torso, all the updates of a batch are one call."""

    online: KernelDQN
    target: KernelDQN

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
        self._convolutions = online.convolutions

    def update(self, batch: Batch[np.ndarray], count: int, learning_rate: float) -> np.ndarray:
        bootstraps = batch.next_observation is not None
        errors = np.empty(len(batch.action) // self.online.rows_a_loss, F32)
        steps = (
            batch.action,
            batch.reward,
            batch.discount if bootstraps else _NO_FLOATS,
            _NO_MASK if batch.next_mask is None else batch.next_mask,
            _NO_FLAGS if batch.alive is None else batch.alive,
            _NO_FLOATS if batch.weight is None else batch.weight,
            self._draw_noise(passes=count * (2 + self._config.double)),
            errors,
        )
        if self._convolutions:
            for update in range(count):
                self._update_with_torso(batch, steps, update, count, learning_rate)
            return errors
        features = self._features(batch.observation)
        next_features = self._features(batch.next_observation) if bootstraps else _NO_MATRIX
        self.loss_sum += _update(
            *self._constants, features, next_features, steps, count, self.updates, learning_rate
        )
        self.updates += count
        return errors

    def _update_with_torso(
        self, batch: Batch[np.ndarray], steps: Steps, update: int, count: int, learning_rate: float
    ) -> None:
        assert self._convolutions
        rows = len(batch.action) // count
        own, for_target, for_online = slice(update * rows, (update + 1) * rows), *[_NO_MATRIX] * 2
        if batch.next_observation is not None:
            for_target = self.target.dense_features(batch.next_observation[own])
            if self._config.double:
                for_online = self._features(batch.next_observation[own])
        features, activations = self._convolutions.forward(batch.observation[own])
        inputs = (features, for_target, for_online)
        loss, of_features = _add_gradient(*self._constants, inputs, steps, update, count, np.True_)
        self._convolutions.backward(activations, of_features, self._optimizer.gradient.numpy())
        self.loss_sum, self.updates = self.loss_sum + loss, self.updates + 1
        _apply_gradient(*self._constants[1:], learning_rate, self.updates)


@kernel
def _update(
    network: Network,
    target: np.ndarray,
    optimizer: OptimizerState,
    rule: Rule,
    features: np.ndarray,
    next_features: np.ndarray,
    steps: Steps,
    count: int,
    updates_before: int,
    learning_rate: float,
) -> float:
    """Make `count` updates, and return the sum of their losses."""
    rows, loss_sum, no = len(features) // count, 0.0, np.bool_(False)
    for update in range(count):
        own = slice(update * rows, (update + 1) * rows)
        inputs = (features[own], next_features[own], next_features[own])
        loss, _ = _add_gradient(network, target, optimizer, rule, inputs, steps, update, count, no)
        _apply_gradient(target, optimizer, rule, learning_rate, updates_before + update + 1)
        loss_sum += loss
    return loss_sum


@kernel
def _add_gradient(
    network: Network,
    target: np.ndarray,
    optimizer: OptimizerState,
    rule: Rule,
    inputs: tuple[np.ndarray, np.ndarray, np.ndarray],
    steps: Steps,
    update: int,
    count: int,
    needs_features: np.bool_,
) -> tuple[float, np.ndarray]:
    """Add the dense layers' gradient for one of `count` shares of the steps.

    `inputs` holds that share's features, then the next ones of the target and of the online
    network. Returns the loss and, if it is needed, the gradient of the features.
    """
    layers, (online, gradient) = network[0], optimizer[:2]
    is_huber, double, _, support = rule
    features, for_target, for_online = inputs
    action, reward, discount, next_mask, alive, weight, noise, errors = steps
    rows, weights, losses = len(action) // count, len(weight) // count, len(errors) // count
    own, future = slice(update * rows, (update + 1) * rows), features[:0]
    own_noise = noise[update * (2 + double) : (update + 1) * (2 + double)]
    if len(for_target):
        outputs, _ = forward(network, _noisy(layers, target, own_noise[:1]), for_target)
        values, q_values = distributions(outputs, support)
        if double:
            outputs, _ = forward(network, _noisy(layers, online, own_noise[1:2]), for_online)
            _, q_values = distributions(outputs, support)
        future = take_greedy(values, q_values, next_mask[own])

    parameters = _noisy(layers, online, own_noise[-1:])
    outputs, activations = forward(network, parameters, features)
    own_weight = weight[update * weights : (update + 1) * weights]
    own_steps = (action[own], reward[own], discount[own], alive[own], own_weight)
    own_errors = errors[update * losses : (update + 1) * losses]
    of_outputs = np.zeros(outputs.shape, F32)
    if len(support):
        loss = c51(outputs, future, own_steps, support, own_errors, of_outputs)
    else:
        loss = td(outputs, future, own_steps, is_huber, own_errors, of_outputs)

    of_parameters = np.zeros(len(online), F32) if len(noise) else gradient
    of_features = backward(
        network, parameters, features, activations, of_outputs, of_parameters, needs_features
    )
    if len(noise):
        add_noise(layers, own_noise[-1], gradient, of_parameters, np.bool_(True))
    return loss, of_features


@kernel
def _apply_gradient(
    target: np.ndarray, optimizer: OptimizerState, rule: Rule, learning_rate: float, number: int
) -> None:
    optimizer_step(optimizer, learning_rate, number)
    online, target_tau = optimizer[0], rule[2]
    if target_tau:
        for i in range(len(target)):
            target[i] += (online[i] - target[i]) * F32(target_tau)


@kernel
def _noisy(layers: np.ndarray, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The parameters with the one row of `noise` in them, if it has one."""
    if not len(noise):
        return parameters
    result = np.empty(len(parameters), F32)
    add_noise(layers, noise[0], parameters, result, np.bool_(False))
    return result
