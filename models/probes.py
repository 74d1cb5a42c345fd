"""Measures of a network's health on a batch: its action gap and its dormant units."""

import numpy as np
import torch

from qsweep.models.batches import Batch, History
from qsweep.models.dqn import DQN

MAX_ROWS = 256
DORMANT = 0.025
"""A unit is dormant below this share of its layer's mean activation (Sokar et al. 2023)."""


@torch.no_grad()
def probe(network: DQN, batch: Batch[np.ndarray]) -> dict[str, float]:
    """It draws no noise and changes nothing. NumPy takes the means, since its order is portable."""

    def as_tensor(part: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(part).to(network.device)

    seen, inputs = batch.observation, None
    if isinstance(seen, History):
        inputs = History._make(as_tensor(x) if isinstance(x, np.ndarray) else x for x in seen)
    observations = inputs or as_tensor(seen[:MAX_ROWS])
    with network.without_noise():
        q_values, features = network(observations).numpy(force=True), network.features(observations)
        depths = range(1, network.dense.hidden_layers + 1)
        layers = [network.dense(features, depth).float().numpy(force=True) for depth in depths]
    metrics = {}
    if batch.mask is not None:
        q_values = np.where(batch.mask[: len(q_values)], q_values, np.nan)
    with np.errstate(invalid="ignore"):
        branches = np.split(q_values.astype(np.float64), network.architecture.task.edges[1:-1], 1)
        gaps = np.concatenate([np.diff(np.sort(-branch)[:, :2]).ravel() for branch in branches])
        if (gaps := gaps[np.isfinite(gaps)]).size:
            # A branch's output counts for only its share of an action's value.
            gap = float(gaps.mean()) / len(branches)
            metrics["action_gap"] = gap / network.scaling.reward_factor
        activities = [layer.mean(0, dtype=np.float64) for layer in layers]
        if activities:
            dormant = [activity <= DORMANT * activity.mean() for activity in activities]
            metrics["dormant_units"] = float(np.concatenate(dormant).mean())
    return metrics
