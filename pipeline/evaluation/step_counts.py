"""Counting the environment steps that each stage takes, for those to whom steps are dear.

A count is that of the stage run by itself and unbroken, so it repeats like the stage's other
outputs. Within one command, the stages share their checks and take fewer.
"""

from collections.abc import Callable, Collection, Iterable

from qsweep.envs.registry import EnvFactory
from qsweep.pipeline.outputs.run_record import Row
from qsweep.pipeline.task.env_warnings import steps_to_warn
from qsweep.pipeline.task.episode_caps import steps_to_find_length
from qsweep.pipeline.task.task import Task


def _probed(envs: Iterable[EnvFactory]) -> int:
    return sum(env.spec.probe_steps for env in set(envs))


def step_counter(*tasks: Task) -> Callable[[], int]:
    """Start counting a stage's steps.

    The returned function gives the steps of the episodes played from now on, and of the checks.
    """
    checks = _probed(env for task in tasks for env in (task.env, task.training_env))
    checks += sum(map(steps_to_find_length, {task.env for task in tasks if not task.declared_cap}))
    checks += sum(task.steps_for_choices for task in tasks)
    session = tasks[0].session
    before = session.steps_played
    return lambda: checks + session.steps_played - before


def steps_before_training(task: Task) -> int:
    """The steps that `train` takes to check the environment and to measure its episodes."""
    train = task.config.train
    if train.is_offline:
        return 0
    measured = set()
    if train.eval_every_steps and task.declared_cap is None:
        measured.add(task.env)
    if train.log_episodes:
        measured.add(task.training_env)
    probed = _probed([task.env, task.training_env])
    probed += task.steps_for_choices
    return probed + steps_to_warn(task) + sum(map(steps_to_find_length, measured))


def steps_of_evaluations(task: Task, curves: Collection[Row]) -> int:
    """The steps of the periodic evaluations in these rows."""
    columns = ["eval_length", *(f"eval_{team}_scored_length" for team in task.learned[1:])]
    episodes = task.config.train.eval_episodes
    return sum(round(row.get(column, 0) * episodes) for row in curves for column in columns)
