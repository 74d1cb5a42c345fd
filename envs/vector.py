"""The one interface that training, evaluation and rendering use for every environment.

A `VectorEnv` holds independent environments, numbered from 0. It never resets one by itself: the
caller gives each episode a seed, which with the actions fixes the whole episode. Its arrays have
the rows of `Observation`. A single-agent task is one team, `SOLO`, of one agent.

A vector environment of Gymnasium's may keep only part of that promise, which its `Resets` describe.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from qsweep.envs.actions import Actions
from qsweep.envs.images import Images
from qsweep.envs.spaces import Encoder, ScaleObservations
from qsweep.observation import Observation

SOLO = "agent"


@dataclass(frozen=True)
class TeamSpec:
    """Agents that share spaces, and so can share a network."""

    agents: int
    observation_space: gymnasium.Space[Any]
    """One agent's observation before it is encoded, with the stand-ins of `fixed_size.py`."""
    action_names: tuple[str, ...]
    """A name for each of a network's outputs."""
    actions: Actions
    """What those outputs stand for. `VectorEnv.step` takes their numbers."""
    masked: bool = False
    mask_name: str = "action_mask"
    """What a third-party environment calls its mask."""
    mask_dtype: str = "int8"
    mask_layout: str | None = None
    """One of `action_masks.LAYOUTS`, once a third-party environment has shown a mask."""
    agents_leave: bool = False
    state_size: int = 0
    stacked_frames: bool = False
    """Whether the first axis holds the latest frames, oldest first, and a step adds exactly one."""
    scripted: bool = False
    """Whether `VectorEnv.scripted_actions` can play this team."""
    scaled: ScaleObservations = False
    """Whether the encoder maps bounded values to [-1, 1]. With `auto`, the network scales them."""
    images: Images = Images.BYTES

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.of(self.observation_space, self.scaled, self.images)


class Seeding(Enum):
    """What a vector environment of Gymnasium's takes a seed for."""

    EPISODE = auto()
    ENVIRONMENT = auto()
    """Each environment gets one when all are reset, and its later episodes follow from that."""
    VECTOR = auto()
    """The whole vector gets one when all its environments are reset."""


@dataclass(frozen=True)
class Resets:
    """How a vector environment of Gymnasium's starts its episodes."""

    mode: AutoresetMode
    seeding: Seeding
    is_partial: bool
    """Whether it can reset some environments, and leave the others as they are."""

    @property
    def spend_a_step(self) -> bool:
        """Whether an environment must take a step that is no transition after each episode."""
        return self.mode is AutoresetMode.NEXT_STEP and not self.is_partial


@dataclass(frozen=True)
class EnvSpec:
    """What is known of an environment before training: its teams, its limits and its quirks."""

    teams: Mapping[str, TeamSpec]
    step_limit: int | None
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON facts that a score should be read with, such as the Atari protocol."""
    frames_per_second: float = 30
    warnings: tuple[str, ...] = ()
    """What its user should know before training, each worded to follow the environment's name."""
    generators: tuple[tuple[Any, ...], ...] = ()
    """Where each random generator is found that qsweep seeds for it, as a `randomness.Route`."""
    draws_when_made: bool = False
    """Whether its constructor draws from a generator that no episode's seed reaches."""
    one_instance: bool = False
    """Whether only one instance can be open at a time."""
    turn_based: bool = False
    """Whether two players take turns. In training, the first team plays both."""
    info_metrics: tuple[str, ...] = ()
    """The keys of `info` that are metrics."""
    probe_steps: int = 0
    """The number of steps that were taken to find all this out."""
    seconds_per_step: float = field(default=0, compare=False)
    """The time of a step in some random play, for an environment that qsweep does not know."""
    random_length: float | None = None
    """The mean length of the episodes that ended in that play."""
    resets: Resets | None = None
    """How it starts episodes, if it is a vector environment of Gymnasium's."""

    @property
    def seeds_each_episode(self) -> bool:
        """Whether an episode's own seed reaches it, whatever the other environments do."""
        if self.resets is None:
            return True
        return self.resets.seeding is Seeding.EPISODE and not self.generators


class StepResult(NamedTuple):
    """What one step of a vector of environments gives, besides the observations."""

    rewards: Mapping[str, np.ndarray]
    """Each team's [row] float64 rewards, as the environment paid them."""
    terminated: Mapping[str, np.ndarray]
    """Each team's [row] bool flags: nothing is to be bootstrapped past this step."""
    done: np.ndarray
    """[env] bool: the episode is over, and the environment needs a reset."""
    truncated: np.ndarray
    """[env] bool: the episode ended on a time limit and not by termination."""


class VectorEnv(ABC):
    """Independent instances of one environment, which are stepped together."""

    spec: EnvSpec
    self_play = False
    """Whether the first team makes every move of a turn-based game."""
    late_masks: frozenset[str] = frozenset()
    """The teams that were given a mask although their spec has none. Training refuses that."""

    @abstractmethod
    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        """Start an episode in each of these environments."""

    def reset_with(
        self, indices: np.ndarray, seeds: np.ndarray, options: Sequence[Mapping[str, Any]]
    ) -> None:
        """Start an episode in each of these environments, with reset options of its own.

        Only a vector that was made with `takes_options` can. Such episodes cannot be restored.
        """
        raise NotImplementedError

    @abstractmethod
    def observe(self) -> dict[str, Observation]:
        """What each team sees, in new arrays that no later step changes.

        Between an episode's end and its reset, that is the episode's true last observation.
        """

    @abstractmethod
    def step(
        self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None
    ) -> StepResult:
        """Play each team's [row] actions, which are [row, branch] if they are factored.

        Where `running` is false the episode has ended, and what is returned for it means nothing.
        """

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """The state that `set_state` restores, as arrays and JSON in nested dicts and lists."""

    @abstractmethod
    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        """Restore every environment, and return those that could not be restored exactly."""

    @abstractmethod
    def render(self, index: int) -> np.ndarray | None:
        """An RGB image [height, width, 3], or None if the environment cannot draw."""

    def raw_observations(self, team: str) -> Sequence[Any] | np.ndarray:
        """Each row's observation as the environment gives it, if the encoder scales nothing."""
        shape = self.spec.teams[team].observation_space.shape or ()
        return self.observe()[team].values.reshape(-1, *shape)

    def scripted_actions(self, team: str) -> np.ndarray:
        """The [row] actions of the game's own script, for a team that is `scripted`."""
        raise NotImplementedError(team)

    def value_signs(self) -> np.ndarray | None:
        """The [env] signs of the next values, or None unless the game is turn-based.

        A sign is -1 where the last step passed the turn, and otherwise 1.
        """
        return None

    def metrics(self) -> dict[str, np.ndarray]:
        """The game's own [env] measures of the current episode, read when it ends."""
        return {}

    def close(self) -> None:  # noqa: B027 (Only environments that hold resources need it.)
        """Release what the environments hold."""
