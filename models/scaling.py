"""The scales that lie between a task's own units and a network's.

A network reads standardised observations, and gives Q-values in scaled reward. The statistics
behind both are saved with its weights, and `running_statistics.py` keeps them up to date.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from qsweep.models.architecture import Architecture

MAX_DEVIATIONS = 100.0
"""A value further from its mean counts as this far, so that one glitch cannot spoil a scale."""


class ObservationScale(NamedTuple):
    """Each value of a flat observation becomes `(value - centre) * factor`, within +-`limit`."""

    centre: np.ndarray
    factor: np.ndarray
    limit: np.ndarray
    """Infinite for the values that stay as they are."""
    samples: np.ndarray
    mean: np.ndarray
    squared_deviations: np.ndarray
    is_flag: np.ndarray
    """1 while the value has only ever been 0 or 1."""

    @classmethod
    def of(cls, size: int, spans: Sequence[tuple[int, int]]) -> Self:
        limit = np.full(size, np.inf)
        for start, stop in spans:
            limit[start:stop] = MAX_DEVIATIONS
        (centre, mean, squares), (factor, is_flag) = np.zeros((3, size)), np.ones((2, size))
        return cls(centre, factor, limit, np.zeros(1), mean, squares, is_flag)


class RewardScale(NamedTuple):
    """Rewards are learned times `factor`. The statistics are in the task's units."""

    factor: np.ndarray
    samples: np.ndarray
    mean_square_return: np.ndarray
    largest_reward: np.ndarray
    return_range: np.ndarray
    """The lowest and the highest discounted return of any stretch of steps."""

    @classmethod
    def unknown(cls) -> Self:
        return cls(np.ones(1), np.zeros(1), np.zeros(1), np.zeros(1), np.zeros(2))


class Scaling:
    """A network's scales. Each is None unless the params leave it to `auto`."""

    def __init__(self, architecture: Architecture) -> None:
        task, spans = architecture.task, architecture.task.standardised
        self.observations = self.states = None
        if spans:
            self.observations = ObservationScale.of(task.observation_shape[0], spans)
        if spans and task.state_size:
            self.states = ObservationScale.of(task.state_size, [(0, task.state_size)])
        self.rewards = RewardScale.unknown() if architecture.scales_rewards else None

    @property
    def reward_factor(self) -> float:
        return 1.0 if self.rewards is None else self.rewards.factor.item()

    @property
    def has_units(self) -> bool:
        """Until the first reward, a network's outputs stand for no amount of it."""
        return self.rewards is None or self.rewards.largest_reward.item() > 0

    def scaled(self, given: float | None, default: float) -> float:
        """A key in units of reward, in the network's units. Its `default` is in those already."""
        return default if given is None else given * self.reward_factor

    def arrays(self) -> dict[str, np.ndarray]:
        scales = {"observations": self.observations, "states": self.states, "rewards": self.rewards}
        return {
            f"scaling.{name}.{field}": array
            for name, scale in scales.items()
            if scale is not None
            for field, array in scale._asdict().items()
        }
