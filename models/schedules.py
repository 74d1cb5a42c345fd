"""Epsilon and the learning rate as functions of how far training is."""

import math

from qsweep.models.settings import AgentSettings, EpsilonSettings

TIME_CONSTANTS = 5.0


def remaining(kind: str, elapsed: float) -> float:
    """The share of a decay still to come: 1 until `elapsed` is 0, and 0 once it is 1."""
    elapsed = min(max(elapsed, 0.0), 1.0)
    if kind == "linear":
        return 1 - elapsed
    if kind == "cosine":
        return (1 + math.cos(math.pi * elapsed)) / 2
    if kind == "exponential":
        # Shifted to land on 0, so that the schedule reaches its end like the others.
        tail = math.exp(-TIME_CONSTANTS)
        return (math.exp(-TIME_CONSTANTS * elapsed) - tail) / (1 - tail)
    return 1.0


def epsilon_remaining(
    settings: EpsilonSettings, step: int, progress: float, total_steps: int | None, actors: int
) -> float:
    if settings.steps is None:
        delay = settings.delay_steps / total_steps if total_steps else 0.0
        return remaining(settings.schedule, (progress - delay) / settings.fraction)
    own_step = step / actors if settings.actor_ends else step
    return remaining(settings.schedule, (own_step - settings.delay_steps) / settings.steps)


def learning_rate(settings: AgentSettings, progress: float) -> float:
    return settings.learning_rate * remaining(settings.learning_rate_decay, progress)
