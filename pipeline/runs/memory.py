"""How much memory training will take, worked out before any is allocated."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from qsweep.errors import UserError
from qsweep.models.replay.buffer import bytes_per_step
from qsweep.pipeline.training.assembly import replay_capacity
from qsweep.pipeline.training.task import Task

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
WEIGHT_COPIES = 8
"""Online, target, gradient, two moments, and those made to evaluate and to checkpoint."""
PRIORITY_BYTES = 32
FLOAT_BYTES = 4


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        available = min(available, int(CONTAINER_LIMIT.read_text()))
    return available


def estimate_run(task: Task) -> dict[str, int]:
    """One run's bytes, under the key that governs each share of them."""
    config, agent = task.config, task.config.agent
    shares = dict.fromkeys(("model.hidden", "agent.replay_steps", "agent.batch_size"), 0)
    shares["agent.online.rollout_steps"] = 0
    for architecture in task.architectures.values():
        spec = architecture.task
        values = math.prod(spec.observation_shape)
        shares["model.hidden"] += architecture.dense_parameters * FLOAT_BYTES * WEIGHT_COPIES
        units = sum(map(sum, architecture.widths.values()))
        floats_a_row = 4 * (values + units + architecture.atoms**2)
        working_bytes = spec.agents * floats_a_row * FLOAT_BYTES
        if agent.learner == "online":
            held = spec.agents * values * np.dtype(spec.observation_dtype).itemsize
            steps = agent.online.rollout_steps * config.env.num_envs
            shares["agent.online.rollout_steps"] += steps * (
                2 * held + working_bytes // agent.online.minibatches
            )
        else:
            step_bytes = bytes_per_step(spec) + PRIORITY_BYTES * agent.prioritized.enabled
            shares["agent.replay_steps"] += replay_capacity(config) * step_bytes
            shares["agent.batch_size"] += agent.batch_size * working_bytes
    return shares


def runs_that_fit(task: Task) -> int:
    """How many runs may train at once. A config of which not even one fits is refused."""
    shares, available = estimate_run(task), available_bytes()
    needed = sum(shares.values())
    if needed > available:
        largest = max(shares, key=shares.__getitem__)
        raise UserError(
            f"One seed needs about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB "
            f"is available. Lower {largest}, which accounts for {shares[largest] / 1e9:,.1f} GB."
        )
    return max(1, int(0.75 * available / needed))
