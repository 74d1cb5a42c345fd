"""Playing a task's episodes apart from all else that a command does with the user's code."""

from collections.abc import Callable
from typing import Any, TypeVar

from qsweep.pipeline.task.task import Task
from qsweep.pipeline.user_code.code import Names, names_in
from qsweep.pipeline.user_code.isolation import Call

Result = TypeVar("Result")


def resolve_for_play(task: Task) -> None:
    """Find out now what a new process would have to find by playing, which would leave traces."""
    task.env.probe  # noqa: B018
    task.step_cap  # noqa: B018
    task.architectures  # noqa: B018


def play_isolated(
    function: Callable[..., Result], task: Task, *arguments: Any, seed: int = 0, rules: Names = ()
) -> Result:
    """Call `function(task, *arguments)`, in a new process if the task has code of a user's.

    Args:
        seed: The seed of the global generators, which all code in that process shares.
        rules: The import paths of any other code that the function runs.
    """
    resolve_for_play(task)
    names = (*names_in(task.config), *rules)
    call = Call(
        session=task.session,
        names=names,
        function=_counting,
        arguments=(function, task, *arguments),
        seed=seed,
        reads=task.reads,
    )
    result, steps = call.result()
    task.session.steps_played += steps
    return result


def _counting(function: Callable[..., Result], task: Task, *arguments: Any) -> tuple[Result, int]:
    """The function's result and its steps, which count the same in whichever process it runs."""
    session = task.session
    before = session.steps_played
    try:
        return function(task, *arguments), session.steps_played - before
    finally:
        session.steps_played = before
