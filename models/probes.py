"""Measures of a network's health on a batch: its action gap and its dormant units."""

import numpy as np
import torch

from qsweep.models.batches import Batch, History
from qsweep.models.dqn import DQN, Inputs

MAX_ROWS = 256
"""The most rows that are measured, unless the batch holds a `History`."""
DORMANT = 0.025
"""A unit is dormant below this share of its layer's mean activation (Sokar et al. 2023)."""


@torch.no_grad()
def probe(network: DQN, batch: Batch[np.ndarray]) -> dict[str, float]:
    """Measure the network's `action_gap` and `dormant_units`, each where it is defined.

    It draws no noise and changes nothing. NumPy takes the means, since its order is portable.
    """
    observations = _as_inputs(batch.observation, network.device)
    with network.without_noise():
        q_values = network(observations).numpy(force=True)
        features = network.features(observations)
        depths = range(1, network.dense.hidden_layers + 1)
        layers = [network.hidden(features, depth).numpy(force=True) for depth in depths]
    if batch.mask is not None:
        q_values = np.where(batch.mask[: len(q_values)], q_values, np.nan)
    metrics = {}
    with np.errstate(invalid="ignore"):
        gap = _action_gap(q_values, network.architecture.task.edges)
        if gap is not None:
            metrics["action_gap"] = gap / network.scaling.reward_factor
        if layers:
            metrics["dormant_units"] = _dormant_share(layers)
    return metrics


def _as_inputs(observations: np.ndarray | History[np.ndarray], device: torch.device) -> Inputs:
    if not isinstance(observations, History):
        return torch.from_numpy(observations[:MAX_ROWS]).to(device)
    return History._make(
        torch.from_numpy(field).to(device) if isinstance(field, np.ndarray) else field
        for field in observations
    )


def _action_gap(q_values: np.ndarray, edges: np.ndarray) -> float | None:
    """The mean lead of the best Q-value over the second best, or None if no lead is finite."""
    branches = np.split(q_values.astype(np.float64), edges[1:-1], 1)
    gaps = np.concatenate([np.diff(np.sort(-branch)[:, :2]).ravel() for branch in branches])
    gaps = gaps[np.isfinite(gaps)]
    if not gaps.size:
        return None
    # A branch's output counts for only its share of an action's value.
    return float(gaps.mean()) / len(branches)


def _dormant_share(layers: list[np.ndarray]) -> float:
    """The share of dormant units, given each hidden layer's [row, unit] activations."""
    activities = [layer.mean(0, dtype=np.float64) for layer in layers]
    dormant = [activity <= DORMANT * activity.mean() for activity in activities]
    return float(np.concatenate(dormant).mean())
