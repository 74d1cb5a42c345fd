"""Playing a task's episodes apart from all else that a command does with the user's code."""

from collections.abc import Callable
from typing import Any, TypeVar

from qsweep.pipeline.training.task import Task
from qsweep.pipeline.user_code.code import Names, names_in
from qsweep.pipeline.user_code.isolation import Call

Result = TypeVar("Result")


class StepsPlayed:
    """The steps of all the episodes that this process has scored, or has had scored."""

    count = 0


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
        seed: That of the generators which all code in that process shares.
        rules: The import paths of any other code that the function runs.
    """
    resolve_for_play(task)
    names = (*names_in(task.config), *rules)
    result, steps = Call(names, _counting, (function, task, *arguments), seed).result()
    StepsPlayed.count += steps
    return result


def _counting(function: Callable[..., Result], *arguments: Any) -> tuple[Result, int]:
    before = StepsPlayed.count
    try:
        return function(*arguments), StepsPlayed.count - before
    finally:
        StepsPlayed.count = before
