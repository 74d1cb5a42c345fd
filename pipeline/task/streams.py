"""Named random streams. Each depends on the run's seed and its own name, and on nothing else."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

PERIODIC_EPISODES = 2**19
CONSTANT_EPISODES = 2**19 + 2**18
TRAINING_EPISODES = range(2**20, 2**31 - 1)
"""Episode seeds. Each use counts up from its own start, so none sees another's episodes."""
SMALL_SEEDS, FEW_EPISODES = 2**11, 2**8
LARGE_BLOCKS, LARGE_BLOCK = 16_381, 2**17


def final_episodes(seed: int, count: int) -> np.ndarray:
    """The seeds of the episodes that score a training seed. No other use or seed has them.

    The usual ones lie below all others, since many simulators take no seed of 2**31 or more. Only
    training seeds that differ by a multiple of `LARGE_BLOCKS` share any of the rest.
    """
    numbers = np.arange(count)
    large = 2**31 + seed % LARGE_BLOCKS * LARGE_BLOCK + numbers
    if seed >= SMALL_SEEDS:
        return large
    return np.where(numbers < FEW_EPISODES, seed * FEW_EPISODES + numbers, large)


def stream(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(name.encode())))


class Streams:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._named: dict[str, np.random.Generator] = {}

    def __call__(self, name: str) -> np.random.Generator:
        if name not in self._named:
            self._named[name] = stream(self._seed, name)
        return self._named[name]

    def of(self, owner: str) -> Callable[[str], np.random.Generator]:
        """The streams whose names begin with this one."""
        return lambda name: self(f"{owner}/{name}")

    def get_state(self) -> dict[str, Any]:
        return {name: generator.bit_generator.state for name, generator in self._named.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, saved in state.items():
            self(name).bit_generator.state = saved
