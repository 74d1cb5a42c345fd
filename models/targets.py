"""The equations of learning targets, as pure functions."""

import numpy as np
import torch
from torch import Tensor


def masked(q_values: Tensor, mask: Tensor | None) -> Tensor:
    return q_values if mask is None else q_values.masked_fill(~mask, -torch.inf)


def greedy_choice(outputs: Tensor, chooser: Tensor, mask: Tensor | None) -> Tensor:
    """The [..., atom] outputs of the allowed action that `chooser`'s Q-values rank first.

    With the online network as chooser this is Double Q-learning (van Hasselt et al. 2016).
    """
    return take_action(outputs, masked(chooser, mask).argmax(-1))


def take_action(outputs: Tensor, action: Tensor) -> Tensor:
    """[..., action, atom] at [...] actions, as [..., atom]."""
    index = action[..., None, None].expand(*action.shape, 1, outputs.shape[-1])
    return outputs.gather(-2, index).squeeze(-2)


def soft_policy(q_values: Tensor, mask: Tensor | None, temperature: float) -> tuple[Tensor, Tensor]:
    """The softmax policy, and temperature * log of it (Vieillard et al. 2020); 0 where masked."""
    logits = masked(q_values, mask) / temperature
    scaled_log = logits.log_softmax(-1) * temperature
    return logits.softmax(-1), scaled_log if mask is None else scaled_log.masked_fill(~mask, 0)


def project(atoms: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Share each atom's probability between its neighbours in `support` (Bellemare et al. 2017)."""
    last = len(support) - 1
    position = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    # A diverged member's NaN must reach its loss, but not an index.
    below = position.nan_to_num().floor().clamp_max(last - 1)
    upper_share = probabilities * (position - below)
    projected = probabilities.new_zeros(*probabilities.shape[:-1], last + 1)
    index = below.long()
    projected.scatter_add_(-1, index, probabilities - upper_share)
    return projected.scatter_add_(-1, index + 1, upper_share)


def lambda_returns(
    reward: np.ndarray,
    discount: np.ndarray,
    next_value: np.ndarray,
    ended: np.ndarray,
    trace_lambda: float,
) -> np.ndarray:
    """Peng's Q(lambda) along the first axis (Peng and Williams 1996; Gallici et al. 2024).

    A trace stops where an episode `ended`, so a truncated one bootstraps wholly from its own
    last observation and takes nothing from the episode after it.
    """
    returns = reward + discount * next_value
    if trace_lambda:
        carried = np.where(ended, 0, discount * np.float32(trace_lambda))
        for step in reversed(range(len(reward) - 1)):
            returns[step] += carried[step] * (returns[step + 1] - next_value[step])
    return returns
