"""Refusing a budget that ends before the first update, whose score would be an untrained one's."""

from qsweep.errors import UserError
from qsweep.models import schedules
from qsweep.pipeline.config.schema import Config


def check_budget(config: Config) -> None:
    """Refuse, before training, a budget of steps that would end before the first update.

    A budget of episodes can be judged only when it has been used up, by `check_updated`.
    """
    budget = config.train.total_steps
    if not budget or config.train.logs:
        return
    # All environments step together, so the budget is rounded up to a multiple of their number.
    envs = config.env.num_envs
    steps = -(-budget // envs) * envs
    if reason := _why_no_update(config, steps):
        _refuse(config, f"train.total_steps: {budget:,} ends before the first update", reason)


def check_updated(config: Config, step: int, updates: int) -> None:
    """Refuse a run that has ended at `step` without having made any update."""
    if not updates:
        reason = _why_no_update(config, step) or "no actor has finished a rollout or an episode"
        _refuse(config, f"The budget ended at step {step:,}, before the first update", reason)


def _refuse(config: Config, problem: str, reason: str) -> None:
    """Raise the error, unless a warm start gives the run trained weights anyway."""
    if not config.train.warm_start:
        raise UserError(f"{problem}, since {reason}. Nothing would be learned: raise the budget.")


def _why_no_update(config: Config, steps: int) -> str | None:
    agent = config.agent
    envs = config.env.num_envs
    if agent.learner == "online":
        rollout = agent.online.rollout_steps * envs
        if agent.online.apply == "together" and steps < rollout:
            return f"agent.online.rollout_steps in each of env.num_envs takes {rollout:,} steps"
    elif steps <= agent.warmup_steps:
        return f"agent.warmup_steps is {agent.warmup_steps:,}"
    elif not schedules.updates_by(agent, steps):
        return f"agent.updates_per_step is only {agent.updates_per_step:g}"
    elif config.model.recurrent != "none":
        needed = (agent.burn_in + agent.sequence_length) * envs
        if steps < needed:
            return f"a first sequence in each of env.num_envs takes {needed:,} steps"
    return None
