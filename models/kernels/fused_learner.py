"""Whole updates without autograd, for the objectives that have a kernel."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Batch
from qsweep.models.dqn import DQN
from qsweep.models.kernels.dense import Network, add_noise
from qsweep.models.kernels.fused_losses import (
    c51,
    conservative_penalty,
    distributions,
    take_greedy,
    td,
)
from qsweep.models.kernels.kernel_dqn import KernelDQN
from qsweep.models.kernels.kernel_optimizer import KernelOptimizer, OptimizerState, optimizer_step
from qsweep.models.kernels.q_network import backward, forward, outputs_of
from qsweep.models.kernels.rows import Table
from qsweep.models.kernels.views import borrowed
from qsweep.models.learner import Learner
from qsweep.models.objectives import Partial, losses

F32 = np.float32
# These empty arrays stand for None, so that numba compiles each kernel only once.
_NO_FLOATS = np.zeros(0, F32)
_NO_MATRIX = np.zeros((0, 0), F32)
_NO_FLAGS = np.zeros(0, bool)
_NO_MASK = np.zeros((0, 0), bool)

Rule = tuple[bool, bool, np.ndarray]
"""The options of a fused objective: whether the loss is Huber's, whether the backup is Double
Q-learning's, and the branches' edges."""
Steps = tuple[np.ndarray, ...]
"""The action, reward, discount, next mask, alive flags, weights, noise, and errors to fill in."""
Penalty = tuple[np.ndarray, np.float32] | None
"""The mask and the weight of the conservative penalty. Given None, numba leaves out its kernel."""


def objectives_with_kernels() -> Iterator[tuple[Partial, tuple[bool, bool]]]:
    """Yield each objective that has a kernel, with the first two items of its `Rule`.

    Any other function or option takes autograd.
    """
    for loss, double in product((losses.huber, losses.squared), (False, True)):
        backup = Partial(losses.greedy_backup, double=double)
        is_huber = loss is losses.huber
        yield Partial(losses.td, backup=backup, loss=loss), (is_huber, double)
        yield Partial(losses.team_td, backup=backup, loss=loss), (is_huber, double)
        yield Partial(losses.c51, backup=backup), (False, double)
        yield Partial(losses.regression, loss=loss), (is_huber, False)


def kernel_for(network: DQN, objective: Partial, is_penalised: bool = False) -> Rule | None:
    """The `Rule` with which a kernel computes this objective, or None if it needs autograd.

    Args:
        network: The online network, all of which the kernels must be able to compute.
        objective: The built-in objective, which must be one of `objectives_with_kernels`.
        is_penalised: Whether updates add the conservative penalty. That has a kernel only with
            `losses.td`, where the outputs are the Q-values.
    """
    if is_penalised and objective.function is not losses.td:
        return None
    if isinstance(network, KernelDQN) and network.kernels.is_whole:
        for listed, (is_huber, double) in objectives_with_kernels():
            if listed == objective:
                return is_huber, double, network.architecture.task.edges
    return None


class FusedLearner(Learner):
    """A learner whose updates are kernels. On dense layers, several updates are one call."""

    gradients_by = "kernel"
    online: KernelDQN
    target: KernelDQN
    optimizer: KernelOptimizer

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        rule = kernel_for(self.online, self._built_in)
        assert rule
        self._kernels = self.online.kernels
        self._is_double = rule[1]
        target = self.target.kernels.flat_params
        # Given None, numba leaves out C51's kernels, which are a sixth of all that it compiles.
        support = self._kernels.support if len(self._kernels.support) else None
        self._constants = (*self._kernels.network, target, self.optimizer.state, rule, support)

    def update_target(self) -> None:
        if self._config.target == "soft":
            super().update_target()
            return
        # Between kernels, one call into PyTorch would take as long as half an update.
        target = self.target.kernels.flat_params
        target[:] = self._kernels.flat_params[: len(target)]

    def _prepare(self, batch: Batch[np.ndarray], count: int) -> tuple[Any, np.ndarray]:
        kernels = self._kernels
        bootstraps = batch.next_observation is not None
        errors = np.empty(len(batch.action) // self.rows_per_loss, F32)
        # An update runs the target and the online network, and Double Q-learning runs one more.
        passes_per_update = 3 if self._is_double else 2
        steps = (
            batch.action.reshape(len(batch.action), -1),
            batch.reward,
            batch.discount if bootstraps else _NO_FLOATS,
            _NO_MASK if batch.next_mask is None else batch.next_mask,
            _NO_FLAGS if batch.alive is None else batch.alive,
            _NO_FLOATS if batch.weight is None else batch.weight,
            kernels.draw_noise(passes=count * passes_per_update),
            errors,
        )
        penalty = None
        if self.conservative_weight:
            mask = _NO_MASK if batch.mask is None else batch.mask
            penalty = (mask, F32(self.conservative_weight))
        if kernels.front:
            return (batch, steps, penalty, count), errors
        features = kernels.dense_features(batch.observation)
        next_features = kernels.dense_features(batch.next_observation) if bootstraps else _NO_MATRIX
        return (features, next_features, steps, penalty, count), errors

    def _descend(
        self, minibatches: Any, first: int, stop: int, learning_rate: float, errors: np.ndarray
    ) -> None:
        if self._kernels.front:
            for update in range(first, stop):
                self._update_with_front(update, learning_rate, *minibatches)
            return
        features, next_features, steps, penalty, count = minibatches
        self.loss_sum += _update(
            *self._constants,
            features,
            next_features,
            steps,
            penalty,
            count,
            first,
            stop,
            self.updates,
            learning_rate,
        )
        self.updates += stop - first

    def _update_with_front(
        self,
        update: int,
        learning_rate: float,
        batch: Batch[np.ndarray],
        steps: Steps,
        penalty: Penalty,
        count: int,
    ) -> None:
        """Make one of the `count` updates, whose index is `update`, through a torso or a GRU."""
        front = self._kernels.front
        for_target = _NO_MATRIX
        for_online = _NO_MATRIX
        if batch.next_observation is not None:
            following = _share_of(batch.next_observation, update, count)
            for_target = self.target.kernels.dense_features(following)
            if self._is_double:
                for_online = self._kernels.dense_features(following)
        features, activations = front.forward(_share_of(batch.observation, update, count))
        inputs = (features, for_target, for_online)
        loss, grad_features = _add_gradient(
            *self._constants, inputs, steps, penalty, update, count, np.True_
        )
        front.backward(activations, grad_features, self.optimizer.state[1])
        self.loss_sum += loss
        self.updates += 1
        self.optimizer.step(learning_rate, self.updates)


def _share_of(observations: Any, update: int, count: int) -> Any:
    """The observations of one of `count` updates. A `History` always has an update to itself."""
    if count == 1:
        return observations
    size = len(observations) // count
    return observations[update * size : (update + 1) * size]


@kernel
def _update(
    network: Network,
    table: Table | None,
    smoothing: np.ndarray | None,
    target: np.ndarray,
    optimizer: OptimizerState,
    rule: Rule,
    support: np.ndarray | None,
    features: np.ndarray,
    next_features: np.ndarray,
    steps: Steps,
    penalty: Penalty,
    count: int,
    first: int,
    stop: int,
    updates_before: int,
    learning_rate: float,
) -> float:
    """Make the updates from `first` to `stop`, of `count` in all, and sum their losses."""
    network, target, optimizer, rule = borrowed((network, target, optimizer, rule))
    features, next_features, steps = borrowed((features, next_features, steps))
    size = len(features) // count
    loss_sum = 0.0
    needs_features = np.bool_(False)
    for update in range(first, stop):
        rows = slice(update * size, (update + 1) * size)
        inputs = (features[rows], next_features[rows], next_features[rows])
        loss, _ = _add_gradient(
            network,
            table,
            smoothing,
            target,
            optimizer,
            rule,
            support,
            inputs,
            steps,
            penalty,
            update,
            count,
            needs_features,
        )
        optimizer_step(optimizer, learning_rate, updates_before + update - first + 1)
        loss_sum += loss
    return loss_sum


@kernel
def _add_gradient(
    network: Network,
    table: Table | None,
    smoothing: np.ndarray | None,
    target: np.ndarray,
    optimizer: OptimizerState,
    rule: Rule,
    support: np.ndarray | None,
    inputs: tuple[np.ndarray, np.ndarray, np.ndarray],
    steps: Steps,
    penalty: Penalty,
    update: int,
    count: int,
    needs_features: np.bool_,
) -> tuple[float, np.ndarray]:
    """Add the dense layers' gradient for one of `count` shares of the steps.

    `inputs` holds that share's features, then the next ones of the target and of the online
    network. Returns the loss and, if it is needed, the gradient of the features.
    """
    layers = network[0]
    online, gradient = optimizer[:2]
    is_huber, double, edges = rule
    features, for_target, for_online = inputs
    action, reward, discount, next_mask, alive, weight, noise, errors = steps
    rows = len(action) // count
    weight_count = len(weight) // count
    error_count = len(errors) // count
    share = slice(update * rows, (update + 1) * rows)
    future = features[:0]
    # Each forward pass has a row of noise, and Double Q-learning makes a third pass.
    own_noise = noise[update * (2 + double) : (update + 1) * (2 + double)]
    if len(for_target):
        parameters = _noisy(layers, target, own_noise[:1])
        outputs = outputs_of(network, table, smoothing, parameters, for_target)
        values, q_values = distributions(outputs, support)
        if double:
            parameters = _noisy(layers, online, own_noise[1:2])
            outputs = outputs_of(network, table, smoothing, parameters, for_online)
            _, q_values = distributions(outputs, support)
        future = take_greedy(values, q_values, next_mask[share], edges)

    parameters = _noisy(layers, online, own_noise[-1:])
    outputs, saved = forward(network, table, smoothing, parameters, features, np.True_)
    own_weight = weight[update * weight_count : (update + 1) * weight_count]
    own_steps = (action[share], reward[share], discount[share], alive[share], own_weight)
    own_errors = errors[update * error_count : (update + 1) * error_count]
    grad_outputs = np.zeros(outputs.shape, F32)
    if support is not None:
        loss = c51(outputs, future, own_steps, support, own_errors, grad_outputs)
    else:
        loss = td(outputs, future, own_steps, is_huber, own_errors, grad_outputs)
    if penalty is not None:
        mask, factor = penalty
        loss += conservative_penalty(
            outputs, action[share], mask[share], edges, factor, grad_outputs
        )

    grad_parameters = np.zeros(len(online), F32) if len(noise) else gradient
    grad_features = backward(
        network, table, smoothing, parameters, saved, grad_outputs, grad_parameters, needs_features
    )
    if len(noise):
        add_noise(layers, own_noise[-1], gradient, grad_parameters, np.bool_(True))
    return loss, grad_features


@kernel
def _noisy(layers: np.ndarray, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The parameters with the one row of `noise` in them, if it has one."""
    if not len(noise):
        return parameters
    result = np.empty(len(parameters), F32)
    add_noise(layers, noise[0], parameters, result, np.bool_(False))
    return result
