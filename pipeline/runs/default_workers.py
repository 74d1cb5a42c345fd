"""How many workers `train` starts unasked. They never change a result, only how long it takes."""

import sys

from qsweep.envs.classic_control.vector import SYSTEMS
from qsweep.pipeline.runs.executors import cores
from qsweep.pipeline.runs.ram import machine_ram, share_of_ram
from qsweep.pipeline.task.devices import training_device
from qsweep.pipeline.task.task import Task

STARTING_SECONDS, TORCH_SECONDS = 2.0, 1.5
"""A worker's start costs the first, and also the second if this process has imported torch."""
KERNEL_STEP_SECONDS, PYTHON_STEP_SECONDS = 1e-6, 1e-5
UPDATE_SECONDS, SECONDS_A_WEIGHT_AND_ROW = 2e-5, 2e-10
"""About the least that a laptop takes, so that a doubtful case stays in one process."""


def default_workers(task: Task, runs: int) -> int:
    """One for each core, as far as memory allows, if that saves more than their start costs."""
    count = min(cores() // task.config.train.threads, runs)
    if count < 2 or task.spec.one_instance or training_device(task) == "cuda":
        return 1
    code = task.session.code(task.config)
    if code.obstacle:
        return 1
    count = max(min(count, int(1 / share_of_ram(task, machine_ram().available))), 1)
    turns = -(-runs // count)
    saved = (runs - turns) * _seconds_a_seed(task)
    # A user's code gets a new process for each run anyway.
    if not code.is_any and saved < STARTING_SECONDS + TORCH_SECONDS * ("torch" in sys.modules):
        return 1
    # Five seeds take two turns on three workers, as they do on four.
    return -(-runs // turns)


def _seconds_a_seed(task: Task) -> float:
    train, agent, spec = task.config.train, task.config.agent, task.spec
    length = spec.random_length or spec.step_limit or 1
    steps = train.budget(length)
    weights = sum(network.parameters for network in task.architectures.values())
    least = KERNEL_STEP_SECONDS if task.env.id in SYSTEMS else PYTHON_STEP_SECONDS
    an_update = UPDATE_SECONDS + agent.batch_size * weights * SECONDS_A_WEIGHT_AND_ROW
    learning = agent.updates_per_step * an_update
    if agent.learner == "online":
        learning = agent.online.epochs * weights * SECONDS_A_WEIGHT_AND_ROW
    return steps * (least + spec.seconds_per_step + learning) + train.offline_updates * an_update
