"""Seeding the generators that numba keeps for compiled code, apart from Python's and NumPy's."""

import random

import numpy as np

from qsweep.compiler import kernel


@kernel
def seed_compiled_code(seed: int) -> None:
    """Seed numba's own `np.random` and `random`, which only compiled code can reach."""
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
