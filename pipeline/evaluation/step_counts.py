"""Counting the environment steps that each stage takes, for those to whom steps are dear.

A count is that of the stage run by itself and unbroken, so it repeats like the stage's other
outputs. Within one command, the stages share their checks and take fewer.
"""

from collections.abc import Callable, Iterable

from qsweep.envs.registry import EnvFactory
from qsweep.pipeline.task.env_warnings import steps_to_warn
from qsweep.pipeline.task.episode_caps import steps_to_find_length
from qsweep.pipeline.task.evaluation_plan import steps_to_plan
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
    if train.evaluates and task.declared_cap is None:
        measured.add(task.env)
    if train.log_episodes:
        measured.add(task.training_env)
    if steps_to_plan(task):
        measured.discard(task.env)  # The steps to warn include that episode.
    probed = _probed([task.env, task.training_env])
    probed += task.steps_for_choices
    return probed + steps_to_warn(task) + sum(map(steps_to_find_length, measured))
