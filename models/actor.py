"""The actor, which runs a network and keeps what each row carries through its episode."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from qsweep.models.architecture import Architecture
from qsweep.models.history import memory_dtype
from qsweep.models.history_kernels import remember
from qsweep.models.inputs import network_inputs
from qsweep.models.scaling import Scaling

ActingKernel = Callable[..., np.ndarray]
"""Gives Q-values in the task's units. It takes the arguments of `flat_inputs`, and then the
rewards' factor."""


class Network(Protocol):
    """What an actor needs of a network, such as a `DQN`.

    The methods go from NumPy to NumPy, in the network's own units.
    """

    architecture: Architecture
    scaling: Scaling

    @property
    def acting_kernel(self) -> ActingKernel | None:
        """What does all of `Actor.look` in one call, where the network is simple enough."""

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """The [row, action] Q-values of a network without a hidden state."""

    def q_values_with_state(
        self, observations: np.ndarray, hidden_state: np.ndarray, heads: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values and the next hidden state. `heads` picks each row's head of an ensemble."""

    def without_noise(self) -> AbstractContextManager[None]:
        """A context in which the network draws no noise."""


class Actor:
    """Holds each row's hidden state and, given a source of `heads`, the head that it follows.

    Without that source an ensemble acts on the mean of its heads, as in evaluation. Observations
    and Q-values are in the task's units. The hidden state is a GRU's, or the memory of a history.
    """

    def __init__(
        self, network: Network, rows: int, heads: np.random.Generator | None = None
    ) -> None:
        self._network = network
        self._draws = heads
        architecture = network.architecture
        dtype = memory_dtype(architecture.task) if architecture.history else "float32"
        self.hidden_state = np.zeros((rows, architecture.memory_size), dtype)
        """The [row, unit] hidden state before the next observation."""
        self._head = np.zeros(rows, np.int64)
        self._is_stateless = not architecture.memory_size and heads is None
        self._network_is_stateless = not architecture.hidden_state_size and heads is None
        self.start_episodes(np.ones(rows, bool))

    def step(self, observations: np.ndarray) -> np.ndarray:
        """Return the [row, action] Q-values, and take the observations into the hidden state."""
        q_values, self.hidden_state = self.look(observations)
        return q_values

    def record(self, observations: np.ndarray, actions: np.ndarray) -> None:
        """Take the actions that were chosen after `step` into the history, if there is one."""
        if layout := self._network.scaling.layout:
            by_row = actions.reshape(len(observations), -1)
            self.hidden_state = remember(layout, self.hidden_state, observations, by_row)

    def look(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values and the hidden state that `step` would come to. It changes nothing."""
        scaling = self._network.scaling
        if acting_kernel := self._network.acting_kernel:
            memory = self.hidden_state if scaling.history else None
            q_values = acting_kernel(
                observations, memory, *scaling.for_kernels, scaling.reward_factor
            )
            return q_values, self.hidden_state
        inputs = network_inputs(observations, self.hidden_state, scaling)
        q_values, hidden_state = self._forward(inputs)
        if scaling.rewards:
            q_values = q_values / scaling.reward_factor
        return q_values, hidden_state

    def _forward(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        network = self._network
        if self._network_is_stateless:
            return network.q_values(observations), self.hidden_state
        heads = None if self._draws is None else self._head
        return network.q_values_with_state(observations, self.hidden_state, heads)

    def start_episodes(self, where: np.ndarray) -> None:
        """Clear the hidden state of the rows whose episodes start, and draw any new heads.

        Args:
            where: A flag for each environment, or for each row.
        """
        if self._is_stateless:
            return
        rows = where.repeat(len(self.hidden_state) // len(where))
        self.hidden_state = np.where(rows[:, None], np.float32(0), self.hidden_state)
        if self._draws is not None:
            heads = self._network.architecture.config.heads
            # The assignment to an integer array rounds each draw down to the index of a head.
            self._head[rows] = self._draws.random(rows.sum()) * heads

    def get_state(self) -> dict[str, Any]:
        """The hidden states and the heads, for a checkpoint."""
        return {} if self._is_stateless else {"hidden_state": self.hidden_state, "head": self._head}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        if not self._is_stateless:
            self.hidden_state = state["hidden_state"]
            self._head = state["head"]
