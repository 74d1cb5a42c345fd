"""Named random streams, which depend on a member's seed and never on its place in a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

FINAL_EPISODES = 0
PERIODIC_EPISODES = 2**19
TRAINING_EPISODES = range(2**20, 2**31 - 1)
"""Episode seeds. Each use counts up from its own start, so none sees another's episodes."""


def stream(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(name.encode())))


class MemberStreams:
    def __init__(self, seeds: Sequence[int]) -> None:
        self._seeds = list(seeds)
        self._named: dict[str, list[np.random.Generator]] = {}

    def __call__(self, name: str) -> list[np.random.Generator]:
        if name not in self._named:
            self._named[name] = [stream(seed, name) for seed in self._seeds]
        return self._named[name]

    def get_state(self) -> dict[str, Any]:
        return {
            name: [generator.bit_generator.state for generator in generators]
            for name, generators in self._named.items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, states in state.items():
            for generator, saved in zip(self(name), states, strict=True):
                generator.bit_generator.state = saved
