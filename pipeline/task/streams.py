"""Named random streams. Each depends on the run's seed and its own name, and on nothing else."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.files import digest

# Each use has episode seeds of its own, so that none sees another's episodes.
PERIODIC_EPISODES = 2**19
"""The first seed of the episodes of periodic evaluations."""
CONSTANT_EPISODES = 2**19 + 2**18
"""The first seed of the episodes on which constant actions are tried."""
CASE_EPISODES = range(2**20 - 2**17, 2**20)
"""The range of the seeds of the cases in `evaluate.reset_options_each`."""
TRAINING_EPISODES = range(2**20, 2**31 - 1)
"""The range from which the seeds of training episodes are drawn."""

SMALL_SEEDS = 2**11
"""The number of training seeds whose first final episodes lie below `PERIODIC_EPISODES`."""
FEW_EPISODES = 2**8
"""The number of such episodes that each of those seeds has."""
LARGE_BLOCKS = 16_381
"""The number of blocks, from 2**31 up, that hold the seeds of all other final episodes."""
LARGE_BLOCK = 2**17
"""The number of episode seeds in each of those blocks."""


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


def case_episodes(cases: Sequence[Mapping[str, Any]], alternate: bool = False) -> np.ndarray:
    """A distinct episode seed for each case, which follows from the case's options.

    So a case keeps its luck when the list is edited, and another list has other luck.

    Args:
        alternate: Whether even and odd seeds must alternate, as they choose a game's seat.
    """
    seeds: dict[int, None] = {}
    for number, case in enumerate(cases):
        place = int(digest(case), 16)
        if alternate:
            place += (place + number) % 2
        while (seed := CASE_EPISODES[place % len(CASE_EPISODES)]) in seeds:
            place += 2
        seeds[seed] = None
    return np.array(list(seeds))


def stream(seed: int, name: str) -> np.random.Generator:
    """A new generator for the stream with this seed and name."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(name.encode())))


class Streams:
    """The random streams of one seed. A call gives the generator of a name, made on first use."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._named: dict[str, np.random.Generator] = {}

    def __call__(self, name: str) -> np.random.Generator:
        if name not in self._named:
            self._named[name] = stream(self._seed, name)
        return self._named[name]

    def of(self, owner: str) -> Callable[[str], np.random.Generator]:
        """A function that gives the streams whose names begin with `owner/`."""
        return lambda name: self(f"{owner}/{name}")

    def get_state(self) -> dict[str, Any]:
        """The state of each stream that has been used, by its name."""
        return {name: generator.bit_generator.state for name, generator in self._named.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore the streams from what `get_state` returned."""
        for name, saved in state.items():
            self(name).bit_generator.state = saved
