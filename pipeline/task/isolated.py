"""Playing a task's episodes apart from all else that a command does with the user's code."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from qsweep.envs.adapters.randomness import shared_generators
from qsweep.pipeline.task.env_pool import EnvPool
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


class Play(NamedTuple):
    """A call of `function(task, pool, *arguments)`, whose result must owe nothing to another's.

    `seed` and `rules` are as in `play_isolated`.
    """

    function: Callable[..., Any]
    task: Task
    arguments: tuple[Any, ...] = ()
    seed: int = 0
    rules: Names = ()
    scores_once: bool = False
    """Whether it borrows only one vector, so that it has no use for keeping that."""


def play_all(plays: Sequence[Play]) -> list[Any]:
    """Each play's result, as a new process with new environments would give it.

    Plays share a process and its `EnvPool` for as long as they are seen to leave no trace there.
    """
    results: list[Any] = []
    while len(results) < len(plays):
        first, *later = plays[len(results) :]
        group = [first, *takewhile(partial(_may_share, first), later)]
        rules = tuple(rule for play in group for rule in play.rules)
        results += play_isolated(_in_turn, first.task, group, rules, seed=first.seed, rules=rules)
    return results


def _may_share(first: Play, other: Play) -> bool:
    """Whether two plays have one task, with reusable instances, and import the same modules."""
    task = first.task
    if not (other.task is task and task.reuses_envs):
        return False
    named = [(*names_in(task.config), *play.rules) for play in (first, other)]
    modules, other_modules = (set(task.session.code_named(names).modules) for names in named)
    return modules == other_modules


def _in_turn(task: Task, plays: Sequence[Play], rules: Names) -> list[Any]:
    """The results of the first play, and of those after it until one has left a trace."""
    first, *later = plays
    open_envs = partial(task.env.make_vector, takes_options=bool(task.cases))
    with closing(EnvPool(task, open_envs, rules)) as pool:
        if first.scores_once and not later:
            pool.close()
        results = [first.function(task, pool, *first.arguments)]
        for play in later:
            if not pool.has_left_no_trace():
                break
            with shared_generators().seeded(play.seed):
                results.append(play.function(task, pool, *play.arguments))
    return results


def _counting(function: Callable[..., Result], task: Task, *arguments: Any) -> tuple[Result, int]:
    """The function's result and its steps, which count the same in whichever process it runs."""
    session = task.session
    before = session.steps_played
    try:
        return function(task, *arguments), session.steps_played - before
    finally:
        session.steps_played = before
