"""The scales that lie between a task's own units and a network's.

A network reads standardised observations, and gives Q-values in scaled reward. The statistics
behind both are saved with its weights, and `running_statistics.py` keeps them up to date.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from qsweep.models.architecture import Architecture
from qsweep.models.smoothing import GAIN_A_REWARD

MAX_DEVIATIONS = 100.0
"""A value further from its mean counts as this far, so that one glitch cannot spoil a scale."""
NOT_PADDING = 1e-12
"""What stands for 0 at the start of a scaled row that is in use. A row of mean values, or of values
that never vary, would otherwise be taken for padding."""

Scale = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The first three fields of an `ObservationScale`, which are all that applying it takes."""


class ObservationScale(NamedTuple):
    """The scale of a flat observation, with the running statistics behind it.

    Each value becomes `(value - centre) * factor`, within +-`limit`.
    """

    centre: np.ndarray
    factor: np.ndarray
    limit: np.ndarray
    """The bound on each scaled value. It is infinite for the values that stay as they are."""
    samples: np.ndarray
    mean: np.ndarray
    squared_deviations: np.ndarray
    is_flag: np.ndarray
    """1 while the value has only ever been 0 or 1."""

    @classmethod
    def of(cls, size: int, spans: Sequence[tuple[int, int]]) -> Self:
        """A new scale for `size` values, of which those in the (start, stop) `spans` are scaled."""
        limit = np.full(size, np.inf)
        for start, stop in spans:
            limit[start:stop] = MAX_DEVIATIONS
        centre, mean, squared_deviations = np.zeros((3, size))
        factor, is_flag = np.ones((2, size))
        return cls(
            centre=centre,
            factor=factor,
            limit=limit,
            samples=np.zeros(1),
            mean=mean,
            squared_deviations=squared_deviations,
            is_flag=is_flag,
        )


class RewardScale(NamedTuple):
    """The `factor` that rewards are multiplied by, with the running statistics behind it.

    The statistics are in the task's units.
    """

    factor: np.ndarray
    samples: np.ndarray
    mean_square_return: np.ndarray
    largest_reward: np.ndarray
    return_range: np.ndarray
    """The lowest and the highest discounted return of any stretch of steps."""

    @classmethod
    def unknown(cls) -> Self:
        """The scale before any reward has been seen."""
        return cls(
            factor=np.ones(1),
            samples=np.zeros(1),
            mean_square_return=np.zeros(1),
            largest_reward=np.zeros(1),
            return_range=np.zeros(2),
        )


class Scaling:
    """A network's scales. A history always has one, and the others are there only with `auto`.

    A table has a scale for each column, which its rows share and its padding does not enter.
    """

    def __init__(self, architecture: Architecture) -> None:
        task = architecture.task
        spans = architecture.task.standardised
        self.table_indices = task.table_indices if task.table else None
        self.layout: Any = tuple(architecture.history or ())
        """The `HistoryLayout` as kernels take it, which is empty without a history."""
        self.history_gains = architecture.history.gains() if architecture.history else None
        self.observations = self.states = self.history = self.table = None
        if spans:
            self.observations = ObservationScale.of(task.observation_shape[0], spans)
        if spans and task.state_size:
            self.states = ObservationScale.of(task.state_size, [(0, task.state_size)])
        if spans and task.table:
            measured = np.flatnonzero(task.flags(spans)[task.table_indices[0]])
            columns = [(column, column + 1) for column in measured.tolist()]
            self.table = ObservationScale.of(task.table_indices.shape[1], columns)
        if size := architecture.history_size:
            self.history = ObservationScale.of(size, [(0, size)])
        self.for_kernels: tuple[Any, Any, Any] = (
            self.observations and self.observations[:3],
            self.table and (self.table_indices, self.table[:3]),
            self.history and (self.layout, self.history[:3], self.history_gains),
        )
        """The observations', the table's and the history's parts of `flat_inputs`, or None."""
        self.rewards = RewardScale.unknown() if architecture.scales_rewards else None
        self.smoothing_gain = np.ones(1) if task.ordered_parts else None
        """The gain of `smoothing_matrix`, which follows the rewards' scale if there is one."""

    def fit_smoothing_gain(self) -> None:
        """Bring the gain of ordered actions up to date with the rewards' scale."""
        if self.smoothing_gain is not None and self.rewards and self.has_units:
            largest = self.rewards.largest_reward.item() * self.reward_factor
            self.smoothing_gain[0] = min(GAIN_A_REWARD * largest, 1)

    @property
    def reward_factor(self) -> float:
        return 1.0 if self.rewards is None else self.rewards.factor.item()

    @property
    def has_units(self) -> bool:
        """Whether the outputs stand for an amount of reward.

        With an automatic scale, they do not until the first reward.
        """
        return self.rewards is None or self.rewards.largest_reward.item() > 0

    def scaled(self, given: float | None, default: float) -> float:
        """Convert a key that is in units of reward to the network's units.

        Args:
            given: The key's value in the task's units, or None.
            default: What None stands for, which is in the network's units already.
        """
        return default if given is None else given * self.reward_factor

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays of all the scales, not copied, by the names that they have among weights."""
        scales = {
            "observations": self.observations,
            "table": self.table,
            "history": self.history,
            "states": self.states,
            "rewards": self.rewards,
        }
        arrays = {
            f"scaling.{name}.{field}": array
            for name, scale in scales.items()
            if scale is not None
            for field, array in scale._asdict().items()
        }
        if self.smoothing_gain is not None:
            arrays["scaling.smoothing_gain"] = self.smoothing_gain
        return arrays
