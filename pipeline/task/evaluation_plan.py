"""When a run evaluates, and how many steps that may take. It all follows from counts of steps."""

import math
from dataclasses import dataclass

from qsweep.pipeline.config.schema import AUTO
from qsweep.pipeline.task.episode_caps import SHORT_CAP, random_episode_length, steps_to_find_length
from qsweep.pipeline.task.task import Task

TRAINING_STEPS_PER_STEP = 3
"""The steps of training that pay for one step of periodic evaluation."""
MIN_WHOLE_EVALUATIONS = 3
"""The fewest evaluations that a curve is thinned to, so that its episodes can reach their limit."""
USUAL_EVALUATIONS = 10
"""The number of evaluations that is planned for where only episodes set a run's length."""


@dataclass(frozen=True)
class EvaluationPlan:
    """The steps at which every seed evaluates, and each evaluation's share of the steps."""

    period: int
    """The steps between evaluations, or 0 if there are none. A run's last step has one too."""
    share: float = math.inf
    """The steps that each evaluation adds to what may be spent."""
    starts_at_0: bool = False
    """Whether there is an evaluation after the offline updates."""
    is_strict: bool = False
    """Whether the limit must hold in the worst case, as it does unless params set the period."""

    def steps_allowed(self, step: int, is_last: bool) -> float:
        """The steps that the evaluation at this step and all before it may take together."""
        if math.isinf(self.share):
            return math.inf
        if is_last:
            return step // TRAINING_STEPS_PER_STEP
        return self.share * (step // self.period + self.starts_at_0)


def plan_evaluations(task: Task) -> EvaluationPlan:
    """The plan of a task's periodic evaluations, which is the same for all its seeds."""
    train = task.config.train
    if not train.evaluates:
        return EvaluationPlan(period=0)
    period = train.eval_period
    starts_at_0 = train.offline_updates > 0
    if train.eval_episodes != AUTO:
        return EvaluationPlan(period, starts_at_0=starts_at_0)

    # A run that may end at any step can spend only what it has earned by then.
    knows_its_end = train.total_episodes is None
    starts_at_0 &= knows_its_end or train.eval_every_steps != AUTO
    total = _planned_steps(task)
    budget = total // TRAINING_STEPS_PER_STEP
    is_strict = train.eval_every_steps == AUTO
    if is_strict:
        count = _affordable(task, math.ceil(total / period) + starts_at_0)
        if not count:
            return EvaluationPlan(period=0)
        starts_at_0 &= count > 1
        period *= math.ceil(total / (period * (count - starts_at_0)))
    if knows_its_end:
        share = budget // (math.ceil(total / period) + starts_at_0)
    else:
        share = period // TRAINING_STEPS_PER_STEP
    return EvaluationPlan(period, share, starts_at_0, is_strict)


def steps_to_plan(task: Task) -> int:
    """The steps of random play that `plan_evaluations` takes in a task with a time limit."""
    train = task.config.train
    is_strict = train.evaluates and train.eval_every_steps == train.eval_episodes == AUTO
    return steps_to_find_length(task.env) if is_strict and _has_unknown_length(task) else 0


def _planned_steps(task: Task) -> int:
    train = task.config.train
    return train.total_steps or USUAL_EVALUATIONS * train.eval_period


def _steps_for_each_team(task: Task) -> int:
    return _planned_steps(task) // TRAINING_STEPS_PER_STEP // len(task.learned)


def _fits_whole_episodes(task: Task) -> bool:
    """Whether the task has a time limit, which the episodes of enough evaluations could reach."""
    usual = math.ceil(_planned_steps(task) / task.config.train.eval_period)
    needed = min(usual, MIN_WHOLE_EVALUATIONS)
    return bool(task.declared_cap and _steps_for_each_team(task) // task.declared_cap >= needed)


def _has_unknown_length(task: Task) -> bool:
    """Whether only a random episode can show if the environment's own limit is ever reached."""
    spec = task.env.spec
    is_own_limit = spec.step_limit is not None and spec.step_limit == task.declared_cap
    return is_own_limit and spec.random_length is None and not _fits_whole_episodes(task)


def _affordable(task: Task, wanted: int) -> int:
    """How many of the `wanted` evaluations have room for one episode each.

    Where a time limit lies far beyond what random play needs, it is better to cut off some
    episodes than to have no curve.
    """
    steps = _steps_for_each_team(task)
    length = task.env.spec.random_length
    if not task.declared_cap or _has_unknown_length(task):
        length = random_episode_length(task.env)
    if length is None or _fits_whole_episodes(task):
        return min(wanted, steps // task.step_cap)
    room = min(task.step_cap, max(SHORT_CAP, 2 * length))
    return min(wanted, int(steps // room) or int(2 * length <= steps))
