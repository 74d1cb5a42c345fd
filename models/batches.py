"""What an agent is told about its task, and the data that it learns from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

MIN_NATURE_IMAGE = 36
"""The shortest side, in pixels, of an image that the `nature` torso's convolutions fit."""

Array = TypeVar("Array")
Weights = dict[str, np.ndarray]
"""A network's tensors by name."""
Spans = tuple[tuple[int, int], ...]
"""The starts and stops of some stretches of a flat observation, in their order."""
Streams = Callable[[str], np.random.Generator]
"""Gives the run's random stream of that name."""


def table_indices(table: Spans, rows: int) -> np.ndarray:
    """Where each [row, column] lies of a table that is made of these spans, side by side."""
    return np.concatenate([np.arange(start, stop).reshape(rows, -1) for start, stop in table], 1)


class Part(NamedTuple):
    """One entry of a Dict observation, as it lies in the flat row."""

    key: str
    shape: tuple[int, ...]
    image_range: tuple[float, float] | None = None
    """The values that stand for 0 and 255 in an image, or None for any other entry."""
    channels_last: bool = False

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """The shape that a torso sees, which for an image is [channel, height, width]."""
        if not self.image_range:
            return self.shape
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return math.prod(self.shape) // (height * width), height, width


class TorsoSizes(NamedTuple):
    """What building a torso and running it shows."""

    features: int
    parameters: int
    gives_q_values: bool = False
    """Whether it is a user's whole network, which no dense layer follows."""


@dataclass(frozen=True)
class TaskSpec:
    """The shapes of what one team sees and does."""

    observation_shape: tuple[int, ...]
    observation_dtype: str
    actions: int
    """How many Q-values a network gives."""
    agents: int = 1
    pixels: bool = False
    """Whether observations are [channel, height, width] images from 0 to 255."""
    stacked_frames: bool = False
    masked: bool = False
    """Whether actions are chosen within an action mask."""
    agents_leave: bool = False
    state_size: int = 0
    """The size of the state that QMIX's mixer reads, or 0 without that mixer."""
    parts: tuple[Part, ...] = ()
    standardised: Spans = ()
    """The spans of a flat observation that are scaled by their running statistics."""
    branches: tuple[int, ...] = ()
    """How many of the Q-values each part of a factored action has. Such an action picks one
    output in each branch, and its value is their mean (DecQN, Seyde et al. 2023)."""
    remembered: Spans = ()
    """The spans that `model.history` remembers."""
    table: Spans = ()
    """The spans that each have a row for every action, if `model.torso` is `rows`."""
    ordered_parts: tuple[int, ...] = ()
    """How many values each part of the action has, if `model.ordered_actions` is on."""
    only_flags: bool = False
    """Whether each value of a flat observation is a flag, which replay stores in a byte."""

    def flags(self, spans: Spans) -> np.ndarray:
        """A flag for each value of a flat observation, which is set within these spans."""
        flags = np.zeros(math.prod(self.observation_shape), bool)
        for start, stop in spans:
            flags[start:stop] = True
        return flags

    @cached_property
    def table_indices(self) -> np.ndarray:
        """Where each [row, column] of the `table` lies in a flat observation."""
        return table_indices(self.table, self.actions)

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one row's action."""
        return (len(self.branches),) if self.branches else ()

    @cached_property
    def edges(self) -> np.ndarray:
        """Where each branch of the outputs begins, and where the last one ends."""
        return np.cumsum([0, *(self.branches or [self.actions])])

    def torso_kind(self, named: str) -> str:
        """The torso that `named`, a value of `model.torso`, stands for on this task."""
        if named not in ("auto", "pixels"):
            return named
        images = [part.encoded_shape for part in self.parts if part.image_range]
        if self.pixels:
            images = [self.observation_shape]
        fits = images and all(min(shape[1:]) >= MIN_NATURE_IMAGE for shape in images)
        return "nature" if fits else "none"

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a spec from its fields, as they were read from JSON."""
        parts = [Part(key, tuple(shape), *rest) for key, shape, *rest in stored["parts"]]
        # JSON has turned every tuple into a list.
        tuples = {
            "observation_shape": tuple(stored["observation_shape"]),
            "parts": tuple(parts),
            "branches": tuple(stored["branches"]),
            "ordered_parts": tuple(stored["ordered_parts"]),
        }
        for name in ("standardised", "remembered", "table"):
            tuples[name] = tuple((start, stop) for start, stop in stored[name])
        return cls(**{**stored, **tuples})


class Transition(NamedTuple):
    """One step of every environment, as it was played. Its rows are those of `Observation`."""

    observation: np.ndarray
    """[row, ...] observations, encoded and in the task's own units."""
    action: np.ndarray
    """[row] indices of outputs, or [row, branch] ones for a factored action."""
    reward: np.ndarray
    bootstrap: np.ndarray
    """[row] int8: the factor of the next value. It is 0 after a termination, -1 where an opponent
    moves next, and otherwise 1."""
    next_observation: np.ndarray
    """The observation after the step. Where an episode is done, this is its true last one."""
    done: np.ndarray
    """[env] bool: the episode terminated or was truncated."""
    mask: np.ndarray | None = None
    next_mask: np.ndarray | None = None
    alive: np.ndarray | None = None
    next_alive: np.ndarray | None = None
    state: np.ndarray | None = None
    next_state: np.ndarray | None = None
    hidden_state: np.ndarray | None = None
    """The [row, unit] state of a GRU, or the history's memory, before `observation` was seen."""
    explored: np.ndarray | None = None
    """[row] bool: the action was worse than the greedy one. It is None unless returns end there."""

    @property
    def terminated(self) -> np.ndarray:
        return self.bootstrap == 0


class Log(NamedTuple):
    """One agent's past episodes, one after another, with a row for each observation."""

    observation: np.ndarray
    """[row, ...] observations, encoded and in the task's own units."""
    action: np.ndarray
    """The actions, as in a `Transition`. This, `reward` and `terminated` are 0 in a row without
    an action."""
    reward: np.ndarray
    terminated: np.ndarray
    has_action: np.ndarray
    """[row] bool: the row has an action. Only an episode's last may hold an observation alone."""
    is_last: np.ndarray
    """[row] bool: the last row of its episode."""
    mask: np.ndarray | None = None
    """[row, output] bool: the allowed outputs, of which each branch has at least one."""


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
    """The [track, unit] hidden state, as it was when the agent acted at time 0."""
    place: Array
    """Each row's index in the flattened [time, track], counted after the burn-in."""
    burn_in: int = 0
    """How many steps at the start of each track get no gradient (Kapturowski et al. 2019)."""
    follows: bool = False
    """Whether each row's observation is the one after its `place`. An episode's last observation
    is in no track."""


class Batch(NamedTuple, Generic[Array]):
    """Steps to learn from, as NumPy arrays or tensors, with a row for each agent of each step."""

    observation: Array
    """The observations. A recurrent network gets a `History` here and in `next_observation`."""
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
    """The state that QMIX's mixer reads. This and the next two have one row for each step."""
    next_state: Array | None = None
    weight: Array | None = None
    """The importance weights of prioritised replay."""
    head_mask: Array | None = None
    """[row, head] bool: the heads of an ensemble that learn from each row."""
    memory: Array | None = None
    """The memory of `model.history`. Scaling a batch moves it to the end of each observation."""
    next_memory: Array | None = None
