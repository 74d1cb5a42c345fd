"""The losses of the fused objectives, with their gradients in the network's outputs.

Each fills `errors` and `grad_outputs`, and returns the mean loss. Their tests compare them with
autograd on `models/objectives`. Actions are [row, branch]. Except for C51's support, an empty
array stands for None, here and in the fused learner, because numba would compile one more copy of a
kernel for each combination of Nones.
"""

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.kernels.lanes import row_dot
from qsweep.models.kernels.rowwise import exp, log_softmax, row_sums, softmax
from qsweep.models.kernels.views import matrix_at

F32 = np.float32


@kernel
def distributions(outputs: np.ndarray, support: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The [row, action * atom] distributions, and [row, action] Q-values. C51 has a `support`."""
    if support is None:
        return outputs, outputs
    rows, width = outputs.shape
    atoms = len(support)
    probabilities = softmax(matrix_at(outputs, 0, outputs.size // atoms, atoms))
    terms = np.empty(probabilities.shape, F32)
    for row in range(len(terms)):
        for atom in range(atoms):
            terms[row, atom] = probabilities[row, atom] * support[atom]
    q_values = matrix_at(row_sums(terms), 0, rows, width // atoms)
    return matrix_at(probabilities, 0, rows, width), q_values


@kernel
def take_greedy(
    values: np.ndarray, q_values: np.ndarray, mask: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """The [row, atom] values of the allowed action that `q_values` ranks first."""
    rows, actions = q_values.shape
    branches = len(edges) - 1
    atoms = values.shape[1] // actions
    lowest = F32(-np.inf)
    taken = np.zeros((rows, atoms), F32)
    for branch in range(branches):
        first, stop = edges[branch], edges[branch + 1]
        for row in range(rows):
            best = first
            highest = lowest
            for action in range(first, stop):
                value = q_values[row, action] if len(mask) == 0 or mask[row, action] else lowest
                best = action if value > highest else best
                highest = value if value > highest else highest
            for atom in range(atoms):
                taken[row, atom] += values[row, best * atoms + atom]
    if branches > 1:
        for i in range(taken.size):
            taken.flat[i] /= F32(branches)
    return taken


@kernel
def td(
    q_values: np.ndarray,
    future: np.ndarray,
    steps: tuple[np.ndarray, ...],
    is_huber: bool,
    errors: np.ndarray,
    grad_outputs: np.ndarray,
) -> float:
    """The kernel of `losses.td`.

    It is also `regression`, if `future` is empty, and VDN, if several rows share each error.

    Args:
        q_values: The online network's [row, action] Q-values.
        future: The [row, 1] next values.
        steps: The actions, rewards, discounts, alive flags and importance weights.
        is_huber: Whether the loss is Huber's, and not the squared error.
        errors: Receives the TD errors.
        grad_outputs: Zeros, which receive the gradient of the mean loss.
    """
    action, reward, discount, alive, weight = steps
    team = len(action) // len(errors)
    branches = action.shape[1]
    per_branch = F32(1) / F32(branches)
    total = np.float64(0)
    for index in range(len(errors)):
        value = F32(0)
        team_reward = F32(0)
        team_future = F32(0)
        team_discount = F32(0)
        for row in range(index * team, (index + 1) * team):
            share = per_branch if len(alive) == 0 or alive[row] else F32(0)
            for branch in range(branches):
                value += q_values[row, action[row, branch]] * share
            team_reward += reward[row]
            if len(future):
                team_future += future[row, 0] * F32(discount[row] != 0)
                team_discount = discount[row] if discount[row] else team_discount
        error = value - (team_reward / F32(team) + team_discount * team_future)
        if team == 1 and len(alive):
            error *= F32(alive[index])
        slope = min(max(error, F32(-1)), F32(1)) if is_huber else error + error
        total += slope * (error - slope / F32(2)) if is_huber else error * error
        if len(weight):
            slope *= weight[index * len(weight) // len(errors)]
        errors[index] = error
        slope = slope / F32(len(errors))
        for row in range(index * team, (index + 1) * team):
            share = per_branch if len(alive) == 0 or alive[row] else F32(0)
            for branch in range(branches):
                grad_outputs[row, action[row, branch]] = slope * share
    return total / len(errors)


@kernel
def conservative_penalty(
    q_values: np.ndarray,
    action: np.ndarray,
    mask: np.ndarray,
    edges: np.ndarray,
    weight: np.float32,
    grad_outputs: np.ndarray,
) -> float:
    """The kernel of `losses.conservative_penalty`, times `weight`.

    It adds its gradient to the `grad_outputs` of another loss.
    """
    rows, branches = action.shape
    total = 0.0
    scale = weight / F32(action.size)
    for branch in range(branches):
        first = edges[branch]
        size = edges[branch + 1] - edges[branch]
        logits = np.empty((rows, size), F32)
        for row in range(rows):
            for i in range(size):
                is_allowed = len(mask) == 0 or mask[row, first + i]
                logits[row, i] = q_values[row, first + i] if is_allowed else F32(-np.inf)
        log_policy = log_softmax(logits)
        policy = exp(log_policy)
        for row in range(rows):
            total -= log_policy[row, action[row, branch] - first]
            for i in range(size):
                is_taken = F32(first + i == action[row, branch])
                grad_outputs[row, first + i] += scale * (policy[row, i] - is_taken)
    return total * float(scale)


@kernel
def c51(
    outputs: np.ndarray,
    future: np.ndarray,
    steps: tuple[np.ndarray, ...],
    support: np.ndarray,
    errors: np.ndarray,
    grad_outputs: np.ndarray,
) -> float:
    """The kernel of `losses.c51`, with arguments as in `td`.

    `outputs` holds [row, action * atom] logits, and `future` the [row, atom] next probabilities.
    Each row's error is its loss.
    """
    action, reward, discount, alive, weight = steps
    rows, atoms = future.shape
    logits = np.empty((rows, atoms), F32)
    projected = np.zeros((rows, atoms), F32)
    last = F32(atoms - 1)
    positions = np.empty(atoms, F32)
    per_value = last / (support[atoms - 1] - support[0])
    for row in range(rows):
        for atom in range(atoms):
            logits[row, atom] = outputs[row, action[row, 0] * atoms + atom]
        for atom in range(atoms):
            position = (reward[row] + discount[row] * support[atom] - support[0]) * per_value
            positions[atom] = min(position, last) if position > 0 else F32(0)
        for atom in range(atoms):
            below = min(int(positions[atom]), atoms - 2)
            upper_share = future[row, atom] * (positions[atom] - F32(below))
            projected[row, below] += future[row, atom] - upper_share
            projected[row, below + 1] += upper_share
    log_probs = log_softmax(logits)
    total = 0.0
    probs = exp(log_probs)
    for row in range(rows):
        scale = F32(len(alive) == 0 or alive[row])
        errors[row] = -row_dot(projected, log_probs, row) * scale
        total += errors[row]
        if len(weight):
            scale *= weight[row * len(weight) // rows]
        grad_logits = grad_outputs[row, action[row, 0] * atoms :]
        for atom in range(atoms):
            grad_logits[atom] = (probs[row, atom] - projected[row, atom]) * (scale / F32(rows))
    return total / rows
