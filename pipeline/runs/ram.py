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
from qsweep.models.novelty import cell_count
from qsweep.models.replay.layout import ReplayLayout
from qsweep.pipeline.datasets.logged_episodes import logged_episodes
from qsweep.pipeline.evaluation.scoring import scoring_envs
from qsweep.pipeline.task.episode_caps import random_episode_length, steps_to_find_length
from qsweep.pipeline.task.task import Task

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_FILES = {
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}
"""The file of each controller's limit, and the key in memory.stat for the memory in use."""


class Ram(NamedTuple):
    """A limit on memory and the part of it that is free, in bytes."""

    total: int
    available: int


def machine_ram() -> Ram:
    """The tightest of the limits that the machine, cgroups and the address space set."""
    machine = psutil.virtual_memory()
    limits = [Ram(machine.total, machine.available), *_cgroup_limits(), *_address_space()]
    return Ram(
        total=min(limit.total for limit in limits),
        available=min(limit.available for limit in limits),
    )


def _address_space() -> Iterator[Ram]:
    """Yield what is left of this process's address space, if that has a limit."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            left = max(limit - process.memory_info().vms, 0)
            yield Ram(left, left)


def _cgroup_limits() -> Iterator[Ram]:
    """Yield the limit of each cgroup that this process is in.

    Slurm and systemd set a limit on some group between the root and the process's own.
    """
    if not OWN_CGROUPS.exists():
        return
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_file, usage_key = CGROUP_FILES[controller]
        group = Path(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = CGROUP_ROOT / controller / ancestor
            # A group without a limit has no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                used = _cgroup_usage(folder, usage_key)
                yield Ram(limit, max(limit - used, 0))


def _cgroup_usage(folder: Path, usage_key: str) -> int:
    """The bytes that a cgroup has in use, or 0 if it does not say."""
    with suppress(OSError, KeyError):
        lines = (folder / "memory.stat").read_text().splitlines()
        statistics = dict(map(str.split, lines))
        return int(statistics[usage_key])
    return 0


WEIGHT_COPIES = 8
"""The number of copies of its weights that a run holds.

They are online, target, gradient, two moments, and those made to evaluate and to checkpoint.
"""
OBSERVATION_COPIES = 4
"""The number of copies of an observation that are held at once.

They are the environments' own, those before and after a step, and the network's input.
"""
FLOAT_BYTES = 4
PRIORITY_BYTES = 32
"""The size that prioritized replay adds to each step."""
ACTION_BYTES = 12
"""The size of an action that is kept to restore an unfinished episode."""
ROW_BYTES = 600
"""The size of a row of the curves or of the table of episodes."""
WORKER_BYTES = 350_000_000
"""The size of a worker process, apart from its run."""
LOG_COPIES = 3
"""The multiple of the logs' size that each worker takes for a while, as it reads them."""
SECONDS_TO_WAIT = (1, 3, 6)
"""The pauses between looks at a machine that has the memory, but has lent it to others."""


class RamInUse(QsweepError):
    """A passing shortage, which says nothing about the params."""


def _row_bytes(architecture: Architecture) -> int:
    """The bytes of one environment's observations and activations in a forward pass."""
    values = math.prod(architecture.task.observation_shape)
    floats_per_agent = OBSERVATION_COPIES * values + architecture.units
    return architecture.task.agents * floats_per_agent * FLOAT_BYTES


def estimate_scoring(task: Task) -> Counter[str]:
    """The bytes of the largest evaluation, under the key that sets its number of episodes."""
    config = task.config
    episodes = {
        config.evaluate.episode_key: config.evaluate.episode_count,
        "env.baseline_episodes": config.env.baseline_episodes,
        "train.eval_episodes": config.train.most_eval_episodes if config.train.evaluates else 0,
    }
    key = max(episodes, key=episodes.__getitem__)
    envs = scoring_envs(task, episodes[key])
    bytes_per_env = sum(map(_row_bytes, task.architectures.values()))
    return Counter({key: envs * bytes_per_env})


def estimate_run(task: Task) -> Counter[str]:
    """One run's bytes, under the key that governs each share of them."""
    config = task.config
    shares = estimate_scoring(task)
    for architecture in task.architectures.values():
        weight_bytes = architecture.parameters * FLOAT_BYTES
        shares["model.hidden"] += weight_bytes * WEIGHT_COPIES
        shares["train.seeds"] += weight_bytes * len(config.train.seeds)
        shares["env.num_envs"] += config.env.num_envs * _row_bytes(architecture)
        if task.agent.novelty_weight:
            shares["agent.novelty"] += cell_count(architecture.task) * FLOAT_BYTES
        if config.agent.learner == "online":
            shares["agent.online.rollout_steps"] += _rollout_bytes(task, architecture)
        else:
            shares.update(_replay_shares(task, architecture))
    return shares + _record_shares(task)


def _working_bytes(architecture: Architecture) -> int:
    """The bytes that an update works with for each row of its batch."""
    spec = architecture.task
    values = math.prod(spec.observation_shape)
    floats_per_agent = 4 * (values + architecture.units + architecture.atoms**2)
    return spec.agents * floats_per_agent * FLOAT_BYTES


def _rollout_bytes(task: Task, architecture: Architecture) -> int:
    """The bytes of the online learner's rollout, and of an update on one minibatch of it."""
    online = task.config.agent.online
    spec = architecture.task
    values = math.prod(spec.observation_shape)
    observation_bytes = values * np.dtype(spec.observation_dtype).itemsize
    step_bytes = spec.agents * (observation_bytes + architecture.memory_size * FLOAT_BYTES)
    steps = online.rollout_steps * task.config.env.num_envs
    return steps * (2 * step_bytes + _working_bytes(architecture) // online.minibatches)


def _replay_shares(task: Task, architecture: Architecture) -> dict[str, int]:
    """The bytes of the replay buffer and of a batch from it, under the keys that govern them."""
    agent = task.config.agent
    capacity = task.replay_capacity
    step_bytes = ReplayLayout.of(architecture, task.agent).bytes_per_step(capacity)
    if agent.prioritized.enabled:
        step_bytes += PRIORITY_BYTES
    working_bytes = _working_bytes(architecture)
    shares = {
        "agent.replay_steps": capacity * step_bytes,
        "agent.batch_size": agent.batch_size * working_bytes,
    }
    if architecture.hidden_state_size:
        sequences = -(-agent.batch_size // agent.sequence_length)
        shares["agent.burn_in"] = sequences * agent.burn_in * working_bytes
    return shares


def _record_shares(task: Task) -> Counter[str]:
    """The bytes of the curves, the episodes, and the actions that restore an unfinished episode."""
    train = task.config.train
    steps = train.total_steps or 0
    rows = steps // train.log_every_steps
    if train.log_episodes and not train.is_offline:
        rows += train.total_episodes or steps // steps_to_find_length(task.training_env)
    actions = 0
    if not task.spec.step_limit:
        actions = steps * sum(
            team.agents * len(team.actions.branches) for team in task.spec.teams.values()
        )
        if actions * ACTION_BYTES > WORKER_BYTES and random_episode_length(task.training_env):
            actions = 0
    seeds = len(train.seeds)
    return Counter({"train.total_steps": seeds * rows * ROW_BYTES + actions * ACTION_BYTES})


def _require(task: Task, shares: Counter[str]) -> None:
    """Wait a little for this much memory, and else raise an error that names the largest share."""
    needed = shares.total()
    for seconds in (0, *SECONDS_TO_WAIT):
        time.sleep(seconds)
        ram = machine_ram()
        if needed <= ram.available:
            return
        if needed > ram.total:
            break
    largest, share = shares.most_common(1)[0]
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
    """Refuse a task whose evaluations would not fit in memory."""
    _require(task, estimate_scoring(task))


def check_run_fits(task: Task, beside_other_runs: bool) -> None:
    """Refuse a task of which one run would not fit in memory.

    Args:
        beside_other_runs: Whether this command's other runs may hold memory. That will be free by
            the time that this run starts, so the run is refused only if it exceeds the total.
    """
    shares = estimate_run(task)
    if not beside_other_runs or shares.total() > machine_ram().total:
        _require(task, shares)


def share_of_ram(task: Task, available: int) -> float:
    """The share that one run and its worker take of the memory that workers may use.

    Args:
        available: The bytes that are free, of which workers may use nine tenths.
    """
    log = logged_episodes(task) or ()
    log_bytes = LOG_COPIES * sum(column.nbytes for column in log if column is not None)
    return (estimate_run(task).total() + log_bytes + WORKER_BYTES) / (0.9 * available)
