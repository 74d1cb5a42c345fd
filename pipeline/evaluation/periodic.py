"""The periodic evaluations of one run, within the steps that its plan allows."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from qsweep.pipeline.evaluation.players import Player
from qsweep.pipeline.evaluation.scoring import Allowance, means, score
from qsweep.pipeline.outputs.run_record import Row
from qsweep.pipeline.task.env_pool import EnvPool
from qsweep.pipeline.task.evaluation_plan import EvaluationPlan
from qsweep.pipeline.task.streams import PERIODIC_EPISODES
from qsweep.pipeline.task.task import Task

STEPS_COLUMN = "evaluation_steps"
EPISODES_COLUMN = "evaluation_episodes"


class Limits(NamedTuple):
    """What one evaluation may take."""

    allowance: Allowance
    cap: int
    """The most steps of an episode. It is the same for all seeds."""


def steps_of_evaluations(curves: Iterable[Row]) -> int:
    """The steps that the periodic evaluations in these rows have taken."""
    return sum(int(row.get(STEPS_COLUMN, 0)) for row in curves)


def limits_at(
    task: Task, plan: EvaluationPlan, step: int, is_last: bool, curve: Iterable[Row]
) -> Limits | None:
    """What an evaluation that is due at this step may take, or None if it must be left out.

    Args:
        curve: The run's rows so far. They tell what has been spent, after a resume too.
    """
    if not plan.period:
        return None
    teams = len(task.learned)
    spent = steps_of_evaluations(curve)
    steps = (plan.steps_allowed(step, is_last) - spent) / teams
    cap = task.passing_cap(step // task.config.env.num_envs)
    if not plan.is_strict:
        return Limits(Allowance(steps, is_strict=False), cap)
    cap = min(cap, int(plan.share // teams))
    if is_last and not spent:
        cap = min(cap, int(steps))  # An episode that is cut off tells more than no evaluation.
    return Limits(Allowance(steps), cap) if steps >= cap > 0 else None


def evaluate(task: Task, players: Mapping[str, Player], limits: Limits, pool: EnvPool) -> Row:
    """Play one evaluation, and return its columns of the curves."""
    episodes = PERIODIC_EPISODES + np.arange(task.config.train.most_eval_episodes)
    steps_before = task.session.steps_played
    metrics = score(task, players, episodes, pool, limits.cap, allowance=limits.allowance)
    row: Row = {f"eval_{name}": value for name, value in means(metrics).items()}
    row[EPISODES_COLUMN] = len(metrics["return"])
    row[STEPS_COLUMN] = task.session.steps_played - steps_before
    return row
