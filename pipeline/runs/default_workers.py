"""How many workers `train` starts by default. They change only its duration, never a result."""

import sys

from qsweep.envs.classic_control.vector import SYSTEMS
from qsweep.pipeline.runs.executors import cores
from qsweep.pipeline.runs.ram import machine_ram, share_of_ram
from qsweep.pipeline.task.devices import training_device
from qsweep.pipeline.task.task import Task

STARTING_SECONDS = 2.0
"""The time that it costs to start a worker."""
TORCH_SECONDS = 1.5
"""The further cost of a worker's start if this process has imported torch already."""

# These times are about the least that a laptop takes, so that a doubtful case stays in one process.
KERNEL_STEP_SECONDS = 1e-6
PYTHON_STEP_SECONDS = 1e-5
UPDATE_SECONDS = 2e-5
SECONDS_PER_WEIGHT_AND_ROW = 2e-10


def default_workers(task: Task, runs: int) -> int:
    """The number of workers for `runs` runs of the task, if the user has not chosen one.

    They fill the cores, as far as memory allows, if that saves more time than their start costs.
    """
    count = min(cores() // task.config.train.threads, runs)
    if count < 2 or task.spec.one_instance or training_device(task) == "cuda":
        return 1
    code = task.session.code(task.config)
    if code.obstacle:
        return 1
    runs_that_fit = int(1 / share_of_ram(task, machine_ram().available))
    count = max(min(count, runs_that_fit), 1)
    turns = -(-runs // count)
    seconds_saved = (runs - turns) * _seconds_per_seed(task)
    seconds_to_start = STARTING_SECONDS
    if "torch" in sys.modules:
        seconds_to_start += TORCH_SECONDS
    # A user's code gets a new process for each run anyway.
    if not code.is_any and seconds_saved < seconds_to_start:
        return 1
    # Five seeds take two turns on three workers, as they do on four.
    return -(-runs // turns)


def _seconds_per_seed(task: Task) -> float:
    """A low estimate of the time that one seed takes to train."""
    train = task.config.train
    agent = task.config.agent
    spec = task.spec
    episode_length = spec.random_length or spec.step_limit or 1
    steps = train.budget(episode_length)
    weights = sum(network.parameters for network in task.architectures.values())
    least_step_seconds = KERNEL_STEP_SECONDS if task.env.id in SYSTEMS else PYTHON_STEP_SECONDS
    update_seconds = UPDATE_SECONDS + agent.batch_size * weights * SECONDS_PER_WEIGHT_AND_ROW
    learning_seconds = agent.updates_per_step * update_seconds
    if agent.learner == "online":
        learning_seconds = agent.online.epochs * weights * SECONDS_PER_WEIGHT_AND_ROW
    step_seconds = least_step_seconds + spec.seconds_per_step + learning_seconds
    return steps * step_seconds + train.offline_updates * update_seconds
