"""The forward and backward pass from a DQN's features to its Q-values.

That is its dense layers, with the `rows` torso around them or smoothing after them, if it has any.
"""

from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.inputs import flat_inputs
from qsweep.models.kernels import dense
from qsweep.models.kernels.matrices import empty, matmul, transposed, zeros
from qsweep.models.kernels.rows import Table, row_inputs, row_values, row_values_backward
from qsweep.models.kernels.views import matrix_at
from qsweep.models.scaling import Scale

Saved = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The dense layers' inputs and activations, and the places and flags of a table's rows."""


@kernel
def forward(
    network: dense.Network,
    table: Table | None,
    smoothing: np.ndarray | None,
    parameters: np.ndarray,
    features: np.ndarray,
    saves: bool | np.bool_,
) -> tuple[np.ndarray, Saved]:
    """The [row, action * atom] outputs and, if it `saves`, what `backward` needs."""
    atoms = network[3]
    places = np.empty((0, 0), np.int64)
    is_used = np.empty((0, 0), np.bool_)
    if table is not None:
        features, places, is_used = row_inputs(table, features)
    outputs, activations = dense.forward(network, parameters, features, saves)
    if table is not None:
        outputs = row_values(outputs, places, is_used, atoms)
    if smoothing is not None:
        outputs = _mixed(outputs, smoothing)
    return outputs, (features, activations, places, is_used)


@kernel
def outputs_of(
    network: dense.Network,
    table: Table | None,
    smoothing: np.ndarray | None,
    parameters: np.ndarray,
    features: np.ndarray,
) -> np.ndarray:
    """The outputs of a `forward` pass that no `backward` pass will follow."""
    return forward(network, table, smoothing, parameters, features, np.False_)[0]


@kernel
def act(
    network: dense.Network,
    table: Table | None,
    smoothing: np.ndarray | None,
    parameters: np.ndarray,
    observations: np.ndarray,
    memory: np.ndarray | None,
    scale: Scale | None,
    table_scale: Any,
    history: Any,
    reward_factor: float,
) -> np.ndarray:
    """The `ActingKernel` of a network with one atom, once its first four arguments are bound."""
    inputs = flat_inputs(observations, memory, scale, table_scale, history)
    return outputs_of(network, table, smoothing, parameters, inputs) / np.float32(reward_factor)


@kernel
def backward(
    network: dense.Network,
    table: Table | None,
    smoothing: np.ndarray | None,
    parameters: np.ndarray,
    saved: Saved,
    grad_outputs: np.ndarray,
    gradient: np.ndarray,
    needs_features: bool | np.bool_,
) -> np.ndarray:
    """Add the parameters' gradient to `gradient`, and return the gradient of the features.

    The arguments are those of `dense.backward`. Nothing before a table needs a gradient.
    """
    features, activations, places, is_used = saved
    if smoothing is not None:
        grad_outputs = _mixed(grad_outputs, transposed(smoothing))
    if table is not None:
        grad_values = grad_outputs
        grad_outputs = zeros(len(features), network[0][-1].outputs)
        row_values_backward(grad_values, places, is_used, grad_outputs)
    return dense.backward(
        network, parameters, features, activations, grad_outputs, gradient, needs_features
    )


@kernel
def _mixed(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiply [row, action * atom] values by [action, action] weights, for each atom."""
    rows, width = values.shape
    actions = len(weights)
    atoms = width // actions
    one = np.int64(1)
    result = empty(rows, width)
    start = zeros(1, width)
    if atoms == 1:
        matmul(values, width, one, weights, start, result)
        return result
    for row in range(rows):
        by_action = matrix_at(values, row * width, actions, atoms)
        mixed = matrix_at(result, row * width, actions, atoms)
        matmul(weights, one, np.int64(actions), by_action, start, mixed)
    return result
