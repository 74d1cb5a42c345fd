"""An environment that draws from generators which `reset` does not seed."""

# ruff: noqa: NPY002

import random

import numpy as np
import torch

from tests.envs.others import Sides

MODULE_GENERATOR = np.random.default_rng()


class _Die:
    def __init__(self):
        self.generator = random.Random()


class Unseeded(Sides):
    def __init__(self, source):
        super().__init__(steps=7)
        self.source, self.die, self.legacy = source, _Die(), np.random.RandomState()
        self.layout = np.random.randint(2**30)

    def draw(self):
        draws = {
            "numpy": lambda: np.random.randint(2),
            "python": lambda: random.randrange(2),
            "torch": lambda: int(torch.randint(2, ())),
            "space": self.action_space.sample,
            "module": lambda: MODULE_GENERATOR.integers(2),
            "attribute": lambda: self.legacy.randint(2),
            "nested": lambda: self.die.generator.randrange(2),
            "ignored seed": super().draw,
            "system": lambda: random.SystemRandom().randrange(2),
        }
        return (int(draws[self.source]()) + self.layout) % 2

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self.source == "ignored seed" else seed)
