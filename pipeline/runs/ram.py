"""How much RAM this process may have, and how much training and scoring will take."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from qsweep.errors import QsweepError, UserError
from qsweep.models.architecture import Architecture
from qsweep.models.replay.buffer import bytes_per_step
from qsweep.pipeline.datasets.logged_episodes import logged_episodes
from qsweep.pipeline.evaluation.scoring import scoring_envs
from qsweep.pipeline.task.episode_caps import random_episode_length, steps_to_find_length
from qsweep.pipeline.task.task import Task

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_FILES = {  # By controller: the limit's file, and what memory.stat calls memory in use.
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}


class Ram(NamedTuple):
    total: int
    available: int


def machine_ram() -> Ram:
    machine = psutil.virtual_memory()
    limits = [Ram(machine.total, machine.available), *_cgroup_limits(), *_address_space()]
    return Ram(*map(min, zip(*limits, strict=True)))


def _address_space() -> Iterator[Ram]:
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            left = max(limit - process.memory_info().vms, 0)
            yield Ram(left, left)


def _cgroup_limits() -> Iterator[Ram]:
    """Slurm and systemd set a limit on some group between the root and the process's own."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        (limit_file, in_use), group = CGROUP_FILES[controller], Path(path.lstrip("/"))
        for folder in (CGROUP_ROOT / controller / ancestor for ancestor in (group, *group.parents)):
            # A group without a limit has no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                limit, used = int((folder / limit_file).read_text()), 0
                with suppress(OSError, KeyError):
                    lines = (folder / "memory.stat").read_text().splitlines()
                    used = int(dict(map(str.split, lines))[in_use])
                yield Ram(limit, max(limit - used, 0))


WEIGHT_COPIES = 8
"""Online, target, gradient, two moments, and those made to evaluate and to checkpoint."""
OBSERVATION_COPIES = 4
"""The environments' own, those before and after a step, and the network's input."""
FLOAT_BYTES, PRIORITY_BYTES, ACTION_BYTES, ROW_BYTES = 4, 32, 12, 600
WORKER_BYTES = 350_000_000
LOG_COPIES = 3
"""Each worker reads the logs for itself, which takes this many times their size for a while."""
SECONDS_TO_WAIT = (1, 3, 6)
"""Between looks at a machine that has the memory, but has lent it to others."""


class RamInUse(QsweepError):
    """A passing shortage, which says nothing about the params."""


def _row_bytes(architecture: Architecture) -> int:
    """Of one environment's observations and activations in a forward pass."""
    values, units = math.prod(architecture.task.observation_shape), architecture.units
    return architecture.task.agents * (OBSERVATION_COPIES * values + units) * FLOAT_BYTES


def estimate_scoring(task: Task) -> Counter[str]:
    shares: Counter[str] = Counter()
    config = task.config
    episodes = {
        "evaluate.episodes": config.evaluate.episodes,
        "env.baseline_episodes": config.env.baseline_episodes,
        "train.eval_episodes": config.train.eval_episodes * config.train.evaluates,
    }
    key = max(episodes, key=episodes.__getitem__)
    shares[key] = scoring_envs(task, episodes[key]) * sum(
        map(_row_bytes, task.architectures.values())
    )
    return shares


def estimate_run(task: Task) -> Counter[str]:
    """One run's bytes, under the key that governs each share of them."""
    config, agent, shares = task.config, task.config.agent, estimate_scoring(task)
    for architecture in task.architectures.values():
        spec, weights = architecture.task, architecture.parameters * FLOAT_BYTES
        values = math.prod(spec.observation_shape)
        shares["model.hidden"] += weights * WEIGHT_COPIES
        shares["train.seeds"] += weights * len(config.train.seeds)
        shares["env.num_envs"] += config.env.num_envs * _row_bytes(architecture)
        floats_a_row = 4 * (values + architecture.units + architecture.atoms**2)
        working_bytes = spec.agents * floats_a_row * FLOAT_BYTES
        if agent.learner == "online":
            held = values * np.dtype(spec.observation_dtype).itemsize
            held = spec.agents * (held + architecture.hidden_state_size * FLOAT_BYTES)
            steps = agent.online.rollout_steps * config.env.num_envs
            shares["agent.online.rollout_steps"] += steps * (
                2 * held + working_bytes // agent.online.minibatches
            )
        else:
            capacity = task.replay_capacity
            kept = architecture.hidden_state_size, architecture.config.heads
            step_bytes = bytes_per_step(spec, capacity, *kept)
            step_bytes += PRIORITY_BYTES * agent.prioritized.enabled
            shares["agent.replay_steps"] += capacity * step_bytes
            shares["agent.batch_size"] += agent.batch_size * working_bytes
            if architecture.hidden_state_size:
                sequences = -(-agent.batch_size // agent.sequence_length)
                shares["agent.burn_in"] += sequences * agent.burn_in * working_bytes
    return shares + _records(task)


def _records(task: Task) -> Counter[str]:
    """Rows of curves and episodes, and the actions by which an unfinished episode is restored."""
    train = task.config.train
    steps, seeds = train.total_steps or 0, len(train.seeds)
    rows, actions = steps // train.log_every_steps, 0
    if train.log_episodes and not train.is_offline:
        rows += train.total_episodes or steps // steps_to_find_length(task.training_env)
    if not task.spec.step_limit:
        actions = steps * sum(
            team.agents * len(team.actions.branches) for team in task.spec.teams.values()
        )
        if actions * ACTION_BYTES > WORKER_BYTES and random_episode_length(task.training_env):
            actions = 0
    return Counter({"train.total_steps": seeds * rows * ROW_BYTES + actions * ACTION_BYTES})


def _require(task: Task, shares: Counter[str]) -> None:
    needed = shares.total()
    for seconds in (0, *SECONDS_TO_WAIT):
        time.sleep(seconds)
        ram = machine_ram()
        if needed <= ram.available:
            return
        if needed > ram.total:
            break
    ((largest, share),) = shares.most_common(1)
    spaces = task.architectures[task.learned[0]].task
    message = (
        f"One seed needs about {needed / 1e9:,.1f} GB of memory, and {ram.available / 1e9:,.1f} "
        f"GB is available. Lower {largest}, which accounts for {share / 1e9:,.1f} GB with "
        f"observations of {math.prod(spaces.observation_shape):,} values and "
        f"{spaces.actions:,} actions."
    )
    if needed > ram.total:
        raise UserError(message)
    raise RamInUse(f"{message} Or run the same command when other programs use less.")


def check_scoring_fits(task: Task) -> None:
    _require(task, estimate_scoring(task))


def check_run_fits(task: Task, beside_other_runs: bool) -> None:
    """Memory that this command's other runs hold will be free by the time that this one starts."""
    shares = estimate_run(task)
    if not beside_other_runs or shares.total() > machine_ram().total:
        _require(task, shares)


def share_of_ram(task: Task, available: int) -> float:
    """What one run and its worker take of the memory that workers may use."""
    log = logged_episodes(task) or ()
    logged = LOG_COPIES * sum(column.nbytes for column in log if column is not None)
    return (estimate_run(task).total() + logged + WORKER_BYTES) / (0.9 * available)
