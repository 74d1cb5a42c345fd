"""Saying, before a slow environment's run, how many steps each stage takes and about how long."""

import logging
from datetime import timedelta

from qsweep.envs.probe import PROBE_STEPS, SLOW_STEP_SECONDS
from qsweep.pipeline.config.schema import EVALUATE, RENDER, SETUP, TRAIN
from qsweep.pipeline.config.write import aligned
from qsweep.pipeline.evaluation.baselines import steps_for_choosing
from qsweep.pipeline.task.env_warnings import steps_to_warn
from qsweep.pipeline.task.evaluation_plan import plan_evaluations
from qsweep.pipeline.task.task import Task

logger = logging.getLogger("qsweep")


def steps_by_stage(task: Task, length: float) -> dict[str, tuple[float, str]]:
    """Each stage's environment steps, with the keys that lower them.

    Args:
        length: The number of steps that an episode is taken to last.
    """
    config = task.config
    train = config.train
    scoring = config.evaluate
    seeds = len(train.seeds)
    budget = train.budget(length)
    checking = task.env.spec.probe_steps + steps_to_warn(task) + task.steps_for_choices
    plan = plan_evaluations(task)
    evaluations = -(-budget // plan.period) if plan.period else 0
    evaluated = evaluations * train.most_eval_episodes * length
    allowed = max(plan.steps_allowed(int(budget), is_last=True), evaluations * length)
    players = 3 + len(scoring.baselines)  # The agent, random play and the constant action.
    scored = seeds * scoring.episode_count * players * length + steps_for_choosing(task, length)
    checking_in_train = 0 if train.is_offline else checking
    training = seeds * (budget + min(evaluated, allowed))
    return {
        SETUP: (checking + config.env.baseline_episodes * length, "env.baseline_episodes"),
        TRAIN: (
            checking_in_train + training,
            "train.total_steps, train.seeds, train.eval_episodes",
        ),
        EVALUATE: (scored * (1 + len(scoring.conditions)), scoring.episode_key),
        RENDER: (config.render.episodes * length, "render.episodes"),
    }


def announce_steps(task: Task, scope: str = "") -> None:
    """Log each stage's steps and time for a slow environment, once in a command.

    A quick environment's time is mostly learning, which this cannot tell.

    Args:
        scope: The start of a sentence that says what the counts are for, such as "For each run, ".
    """
    spec = task.env.spec
    if spec.seconds_per_step < SLOW_STEP_SECONDS or (__name__, task.env.id) in task.session.cache:
        return
    task.session.cache[__name__, task.env.id] = True
    limits = [task.config.evaluate.max_episode_steps, spec.step_limit]
    length = min(filter(None, [spec.random_length, *limits]), default=PROBE_STEPS)
    rows = [
        [stage, f"{steps:,.0f}", str(timedelta(seconds=round(steps * spec.seconds_per_step))), keys]
        for stage, (steps, keys) in steps_by_stage(task, length).items()
    ]
    logger.info(
        "%s takes %.3g ms a step. %s episodes last %.0f steps, as under random play:\n%s",
        task.config.env.id,
        1000 * spec.seconds_per_step,
        f"{scope}if".capitalize(),
        length,
        aligned([["Stage", "Steps", "Time", "For fewer, lower"], *rows]),
    )
