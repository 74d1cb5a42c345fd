"""How much memory training will take, worked out before any is allocated."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from qsweep.errors import UserError
from qsweep.models.replay.buffer import bytes_per_step
from qsweep.pipeline.training.assembly import architecture_of, replay_capacity
from qsweep.pipeline.training.setting import Setting

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
WEIGHT_COPIES = 8
"""Online, target, gradient, two moments, and those made to evaluate and to checkpoint."""
PRIORITY_BYTES = 9
FLOAT_BYTES = 4


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        available = min(available, int(CONTAINER_LIMIT.read_text()))
    return available


def estimate_member(setting: Setting) -> dict[str, int]:
    """One member's bytes, under the key that governs each share of them."""
    config, agent = setting.config, setting.config.agent
    shares = dict.fromkeys(("model.hidden", "agent.replay_steps", "agent.batch_size"), 0)
    shares["agent.online.rollout_steps"] = 0
    for team in setting.learned:
        architecture = architecture_of(setting, team)
        task = architecture.task
        values = math.prod(task.observation_shape)
        shares["model.hidden"] += architecture.layout.size * FLOAT_BYTES * WEIGHT_COPIES
        floats_a_row = 4 * (values + sum(architecture.dense.widths) + architecture.atoms**2)
        working_bytes = task.agents * floats_a_row * FLOAT_BYTES
        if agent.learner == "online":
            held = task.agents * values * np.dtype(task.observation_dtype).itemsize
            steps = agent.online.rollout_steps * config.env.num_envs
            shares["agent.online.rollout_steps"] += steps * (
                2 * held + working_bytes // agent.online.minibatches
            )
        else:
            step_bytes = bytes_per_step(task) + PRIORITY_BYTES * agent.prioritized.enabled
            shares["agent.replay_steps"] += replay_capacity(config) * step_bytes
            shares["agent.batch_size"] += agent.batch_size * working_bytes
    return shares


def members_that_fit(setting: Setting, share_of_memory: float = 1.0) -> int:
    """How many members may train at once. A config whose single member cannot is refused."""
    shares, available = estimate_member(setting), available_bytes()
    needed = sum(shares.values())
    if needed > available:
        largest = max(shares, key=shares.__getitem__)
        raise UserError(
            f"One seed needs about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB "
            f"is available. Lower {largest}, which accounts for {shares[largest] / 1e9:,.1f} GB."
        )
    return max(1, int(0.75 * share_of_memory * available / needed))
