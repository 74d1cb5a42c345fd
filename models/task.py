"""What a learner is told about its task, and the data that it is handed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Streams = Callable[[str], Sequence[np.random.Generator]]
"""Gives each member's random stream of that name."""


@dataclass(frozen=True)
class Task:
    observation_shape: tuple[int, ...]
    observation_dtype: str
    actions: int
    agents: int = 1
    pixels: bool = False
    """Observations are [channel, height, width] pictures from 0 to 255."""
    stacked_frames: bool = False
    masked: bool = False
    agents_leave: bool = False
    state_size: int = 0


class Sight(NamedTuple):
    observation: np.ndarray  # [member, env, agent, ...]
    mask: np.ndarray | None = None  # [member, env, agent, action]
    alive: np.ndarray | None = None  # [member, env, agent]
    state: np.ndarray | None = None  # [member, env, feature]


class Transition(NamedTuple):
    before: Sight
    action: np.ndarray  # [member, env, agent]
    reward: np.ndarray  # [member, env, agent]
    discount: np.ndarray  # [member, env, agent]: gamma, or 0 on termination
    after: Sight  # the true last one where the episode ended
    ended: np.ndarray  # [member, env]


class Clock(NamedTuple):
    """How far training is. Members take equal steps, but may use an episode budget unequally."""

    step: int
    progress: Sequence[float]
    total_steps: int | None


def uniforms(streams: Sequence[np.random.Generator], *shape: int) -> np.ndarray:
    """[member, *shape] numbers in [0, 1), each member's from its own stream."""
    numbers = np.empty((len(streams), *shape))
    for stream, row in zip(streams, numbers, strict=True):
        stream.random(out=row)
    return numbers
