"""Schedules: epsilon, the learning rate, gamma and more, as functions of how far training is."""

import math
from typing import NamedTuple

from qsweep import portable
from qsweep.models.config import MAX_GREEDY_STEPS, AgentConfig, EpsilonConfig, Schedule

TIME_CONSTANTS = 5.0
"""The length of an exponential decay, in time constants."""


class Clock(NamedTuple):
    """How far a run is."""

    step: int
    progress: float
    """The share of the budget of steps or episodes that is used up."""
    total_steps: int | None


def remaining(kind: str, elapsed: float) -> float:
    """The share of a decay still to come: 1 until `elapsed` is 0, and 0 once it is 1.

    Args:
        kind: "linear", "cosine" or "exponential". A "constant" or "none" one stays at 1.
        elapsed: The time since the decay began, as a share of its length.
    """
    if elapsed <= 0 or kind in ("constant", "none"):
        return 1.0
    if elapsed >= 1:
        return 0.0
    if kind == "cosine":
        return (1 + portable.sin_cos(math.pi * elapsed)[1]) / 2
    if kind == "exponential":
        # It is shifted to land on 0, so that the schedule reaches its end like the others.
        tail = portable.exp(-TIME_CONSTANTS)
        return (portable.exp(-TIME_CONSTANTS * elapsed) - tail) / (1 - tail)
    return 1 - elapsed


def epsilon_remaining(config: EpsilonConfig, clock: Clock, actors: int) -> float:
    """The share of epsilon's decay still to come.

    Args:
        config: The `agent.epsilon` params.
        clock: How far the run is.
        actors: The number of environments. With `actor_ends`, each counts only its own steps.
    """
    if config.steps is None:
        delay = config.delay_steps / clock.total_steps if clock.total_steps else 0.0
        return remaining(config.schedule, (clock.progress - delay) / config.fraction)
    own_step = clock.step / actors if config.actor_ends else clock.step
    return remaining(config.schedule, (own_step - config.delay_steps) / config.steps)


def learning_rate(config: AgentConfig, clock: Clock) -> float:
    """The learning rate at this point of the run."""
    return config.learning_rate * remaining(config.learning_rate_decay, clock.progress)


def gamma(config: AgentConfig, clock: Clock) -> float:
    """The discount at this point of the run."""
    return _value_of(config.gamma, clock)


def n_step(config: AgentConfig, clock: Clock) -> int:
    """The most rewards in a return at this point of the run."""
    return round(_value_of(config.n_step or MAX_GREEDY_STEPS, clock))


def _value_of(key: float | Schedule, clock: Clock) -> float:
    # A test for a Schedule would be slow, and this runs at every step.
    if isinstance(key, int | float):
        return key
    return key.end + (key.start - key.end) * remaining("linear", clock.progress / key.fraction)


def updates_by(config: AgentConfig, step: int) -> int:
    """How many updates an agent with replay has made by this step."""
    # The allowance keeps 0.1 * 30 from coming out as 2.
    return math.floor(max(step - config.warmup_steps, 0) * config.updates_per_step + 1e-6)
