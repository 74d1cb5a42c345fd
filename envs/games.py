"""The one interface that training, evaluation and rendering use for every environment.

A `Games` object holds independent games, each in a numbered slot. It never resets by itself:
the caller gives each episode a seed, which with the actions fixes the whole episode.
A single-agent task is one team, `SOLO`, of one agent.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from qsweep.envs.observations import Encoder

SOLO = "agent"


@dataclass(frozen=True)
class TeamSpec:
    """Agents that share spaces, and so can share a network."""

    agents: int
    observation_space: gymnasium.Space[Any]
    """One agent's observation as the environment gives it, before `observations.Encoder`."""
    action_names: tuple[str, ...]
    first_action: int = 0
    """What the environment calls action 0. `Games.step` always counts from 0."""
    masked: bool = False
    agents_leave: bool = False
    state_size: int = 0
    stacked_frames: bool = False
    """The first axis holds the latest frames, oldest first, padded with an episode's first."""
    scripted: bool = False
    """`Games.scripted_actions` can play this team."""
    scaled: bool = False
    """The encoder maps bounded values to [-1, 1]."""

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.of(self.observation_space, self.scaled)


@dataclass(frozen=True)
class GameSpec:
    teams: Mapping[str, TeamSpec]
    step_limit: int | None
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON facts that a score should be read with, such as the Atari protocol."""
    frames_per_second: float = 30


class View(NamedTuple):
    """What a team sees. The arrays are new ones that no later step changes."""

    observation: np.ndarray
    """[slot, agent, ...], as `observations.Encoder` encodes it."""
    mask: np.ndarray | None = None
    """[slot, agent, action] bool, at least one true in each row. Given if `masked`."""
    alive: np.ndarray | None = None
    """[slot, agent] bool: still in the episode. Given if `agents_leave`."""
    state: np.ndarray | None = None
    """[slot, state_size] float32, for mixers. Given if `state_size`."""

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "View":
        """This view with each of its arrays changed."""
        return View._make([None if part is None else change(part) for part in self])


class Outcome(NamedTuple):
    rewards: Mapping[str, np.ndarray]
    """By team, [slot, agent] float64, as the environment paid them."""
    terminated: Mapping[str, np.ndarray]
    """By team, [slot, agent] bool: nothing is to be bootstrapped past this step."""
    ended: np.ndarray
    """[slot] bool: the episode is over, and the slot needs a reset."""
    truncated: np.ndarray
    """[slot] bool: it ended on a time limit and not by termination."""


class Games(ABC):
    spec: GameSpec

    @abstractmethod
    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        """Start an episode in each of `slots`."""

    @abstractmethod
    def observe(self) -> dict[str, View]:
        """Each team's view. Between an episode's end and its reset, that is the true last one."""

    @abstractmethod
    def step(self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None) -> Outcome:
        """Play each team's [slot, agent] actions.

        Slots where `running` is false have ended: their outcome and later views mean nothing.
        """

    @abstractmethod
    def keep(self, slots: np.ndarray) -> None:
        """Drop all other slots, and number these from 0."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Arrays and JSON, in nested dicts and lists."""

    @abstractmethod
    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        """Restore every slot, and return those that could not be restored exactly."""

    @abstractmethod
    def render(self, slot: int) -> np.ndarray | None:
        """An RGB picture [height, width, 3], or None if the environment cannot draw."""

    def scripted_actions(self, team: str) -> np.ndarray:
        """[slot, agent] actions of the game's own script, for a team that is `scripted`."""
        raise NotImplementedError(team)

    def figures(self) -> dict[str, np.ndarray]:
        """The game's own [slot] measures of the current episode, read when it ends."""
        return {}

    def close(self) -> None:  # noqa: B027 (only games that hold resources need it)
        """Release what the games hold."""
