"""The checks that refuse a run before it is trained, since it would fail later."""

import logging

from qsweep.pipeline.config.schema import BUILT_IN_PLAYERS, LEARNED
from qsweep.pipeline.datasets.logged_episodes import check_logs
from qsweep.pipeline.evaluation.players import fixed_player
from qsweep.pipeline.resume.continuation import check_continuation
from qsweep.pipeline.runs.ram import check_run_fits
from qsweep.pipeline.task.choices import describe_choices
from qsweep.pipeline.task.devices import training_device
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.budget import check_budget
from qsweep.pipeline.user_code.code import names_in
from qsweep.pipeline.user_code.isolation import Call

logger = logging.getLogger("qsweep")


def check_before_training(task: Task, beside_other_runs: bool = False) -> None:
    """Refuse at once what would fail later: too little memory, no GPU, a bad log or policy.

    Args:
        beside_other_runs: Whether memory may be held by runs that will have ended by then.
    """
    check_budget(task.config)
    check_logs(task)
    check_run_fits(task, beside_other_runs)
    training_device(task)
    if task.config.agent.named_code or _loads_policies(task):
        names = names_in(task.config)
        key = names, repr(task.config.agent.named_code)
        # A sweep checks each of its points, and most of them differ only in numbers.
        if _loads_policies(task) or key not in task.session.cache:
            Call(task.session, names, _check_code_and_policies, (task,)).result()
            task.session.cache[key] = True
    check_continuation(task)
    _say_choices(task)


def _say_choices(task: Task) -> None:
    """Log what was chosen for `auto`, unless this command has said the same of this environment."""
    said = task.session.cache.setdefault(_say_choices, set())
    choices = {(task.config.env.id, *choice) for choice in task.choices.items()}
    if choices - said:
        logger.info("For %s, auto chose %s.", task.config.env.id, describe_choices(task.choices))
    said |= choices


def _loads_policies(task: Task) -> bool:
    """Whether training reads a policy, for a warm start or for an opponent."""
    if task.config.train.warm_start:
        return True
    return any(player not in BUILT_IN_PLAYERS for player in task.players.values())


def _check_code_and_policies(task: Task) -> None:
    """Import the agent's code and load each policy, so that their errors are raised now."""
    for named in task.config.agent.named_code:
        from qsweep.pipeline.user_code.functions import resolve

        resolve(*named)
    for team, player in task.players.items():
        if player != LEARNED:
            fixed_player(task, team, player)
        elif task.config.train.warm_start:
            from qsweep.pipeline.training.builders import warm_start_weights

            for seed in task.config.train.seeds:
                warm_start_weights(task, team, seed)
