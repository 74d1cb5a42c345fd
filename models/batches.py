"""What an agent is told about its task, and the data that it learns from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

MIN_NATURE_IMAGE = 36

Array = TypeVar("Array")
Weights = dict[str, np.ndarray]
"""A network's tensors by name."""
Streams = Callable[[str], np.random.Generator]
"""Gives the run's random stream of that name."""


class Part(NamedTuple):
    """One entry of a Dict observation, as it lies in the flat row."""

    key: str
    shape: tuple[int, ...]
    image_range: tuple[float, float] | None = None
    """For an image, the values that stand for 0 and 255."""
    channels_last: bool = False

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        if not self.image_range:
            return self.shape
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return math.prod(self.shape) // (height * width), height, width


@dataclass(frozen=True)
class TaskSpec:
    """The shapes of what one team sees and does."""

    observation_shape: tuple[int, ...]
    observation_dtype: str
    actions: int
    """How many Q-values a network gives."""
    agents: int = 1
    pixels: bool = False
    """Observations are [channel, height, width] images from 0 to 255."""
    stacked_frames: bool = False
    masked: bool = False
    agents_leave: bool = False
    state_size: int = 0
    parts: tuple[Part, ...] = ()
    standardised: tuple[tuple[int, int], ...] = ()
    """The spans of a flat observation that are scaled by their running statistics."""
    branches: tuple[int, ...] = ()
    """For a factored action, how many of the Q-values each part has. Such an action picks one
    output in each branch, and its value is their mean (DecQN, Seyde et al. 2023)."""

    @property
    def action_shape(self) -> tuple[int, ...]:
        """That of one row's action."""
        return (len(self.branches),) if self.branches else ()

    @cached_property
    def edges(self) -> np.ndarray:
        """Where each branch of the outputs begins, and where the last one ends."""
        return np.cumsum([0, *(self.branches or [self.actions])])

    def torso_kind(self, named: str) -> str:
        """What `model.torso` stands for on this task."""
        if named != "auto":
            return named
        fits = self.pixels and min(self.observation_shape[1:]) >= MIN_NATURE_IMAGE
        return "nature" if fits else "none"

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        parts = [Part(key, tuple(shape), *rest) for key, shape, *rest in stored["parts"]]
        shapes = {"observation_shape": tuple(stored["observation_shape"]), "parts": tuple(parts)}
        spans = tuple((start, stop) for start, stop in stored["standardised"])
        tuples = {"standardised": spans, "branches": tuple(stored["branches"])}
        return cls(**{**stored, **shapes, **tuples})


class Transition(NamedTuple):
    """One step of every environment, as it was played. Its rows are those of `Observation`."""

    observation: np.ndarray
    """[row, ...], encoded and in the task's own units."""
    action: np.ndarray
    """[row] numbers of outputs, or [row, branch] ones for a factored action."""
    reward: np.ndarray
    bootstrap: np.ndarray
    """[row] int8: what the next value counts. It is 0 after a termination, -1 where an opponent
    moves next, and otherwise 1."""
    next_observation: np.ndarray
    """Where an episode is done, this is its true last observation."""
    done: np.ndarray
    """[env] bool: the episode terminated or was truncated."""
    mask: np.ndarray | None = None
    next_mask: np.ndarray | None = None
    alive: np.ndarray | None = None
    next_alive: np.ndarray | None = None
    state: np.ndarray | None = None
    next_state: np.ndarray | None = None
    hidden_state: np.ndarray | None = None
    """[row, unit], which a recurrent network had before it saw `observation`."""
    explored: np.ndarray | None = None
    """[row] bool: the action was worse than the greedy one. It is None unless returns end there."""

    @property
    def terminated(self) -> np.ndarray:
        return self.bootstrap == 0


class Log(NamedTuple):
    """One agent's past episodes, one after another, with a row for each observation."""

    observation: np.ndarray
    """[row, ...], encoded and in the task's own units."""
    action: np.ndarray
    """As in a `Transition`. This, `reward` and `terminated` are 0 in a row without an action."""
    reward: np.ndarray
    terminated: np.ndarray
    has_action: np.ndarray
    """[row] bool. Only an episode's last row may hold an observation alone."""
    is_last: np.ndarray
    """[row] bool: the last row of its episode."""
    mask: np.ndarray | None = None
    """[row, output] bool, with at least one allowed output in each branch."""


class History(NamedTuple, Generic[Array]):
    """Observations with what led up to them. In a batch, it stands in for the bare observations.

    A track is one agent's stretch of consecutive steps, which may cross from episode to episode.
    """

    present: Array
    """[row, ...], each row's own observation."""
    tracks: Array
    """[time, track, ...] observations."""
    starts: Array
    """[time, track] bool: an episode starts here, so the hidden state is cleared first."""
    hidden_state: Array
    """[track, unit], as it was when the agent acted at time 0."""
    place: Array
    """[row], where each row lies in the flattened [time, track], counted after the burn-in."""
    burn_in: int = 0
    """No gradient flows back into this many first times (Kapturowski et al. 2019)."""
    follows: bool = False
    """Each row's observation is the one after its `place`. An episode's last is in no track."""


class Batch(NamedTuple, Generic[Array]):
    """Steps to learn from, as NumPy arrays or tensors, with a row for each agent of each step."""

    observation: Array
    """For a recurrent network, this and `next_observation` are each a `History`."""
    action: Array
    reward: Array
    """The discounted sum of up to n rewards. Without `next_observation`, it is the whole target."""
    discount: Array = None  # type: ignore[assignment]
    """What the value of `next_observation` is multiplied by: gamma to the n, or 0."""
    next_observation: Array = None  # type: ignore[assignment]
    mask: Array | None = None
    next_mask: Array | None = None
    alive: Array | None = None
    state: Array | None = None
    """This and the next two have one row for each step."""
    next_state: Array | None = None
    weight: Array | None = None
    """The importance weights of prioritised replay."""
    head_mask: Array | None = None
    """[row, head] bool: the heads of an ensemble that learn from each row."""
