"""Findings that name a key: each needs a setting that is far from usual, and mostly a symptom."""

import numpy as np

from qsweep.models.config import EpsilonConfig
from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.diagnosis import symptoms
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.diagnosis.remedies import defaults, is_hasty, usual_learning_rate


def reward_scale(run: Evidence) -> Finding | None:
    """Report rewards that do not fit C51's atoms, are clipped, or are badly scaled."""
    agent = run.task.agent
    learned = min(run.reward_size, agent.reward_factor) if agent.clip_rewards else run.reward_size
    size = max([learned, *np.abs(run.curve("discounted_return"))])
    if finding := _atoms_do_not_fit(run, size):
        return finding
    symptom = symptoms.first(run)
    is_clipped = agent.clip_rewards and "atari" not in run.task.spec.notes and run.reward_size > 2
    if is_clipped and symptom:
        message = (
            f"{symptom} Rewards of about {shown(run.reward_size)} are clipped to 1, which hides "
            "how much each is worth."
        )
        return Finding("bad_scale", message, {"agent.clip_rewards": False})
    if agent.reward_scale == "auto" or not size:
        return None
    if size < 1e-3 or (symptom and not 0.1 < size < 1000):
        message = (
            f"{symptom} With agent.reward_scale {agent.reward_scale:g}, returns have a size of "
            f"{shown(size)} for the network, which learns best when that is about 3."
        )
        return Finding("bad_scale", message.strip(), {"agent.reward_scale": "auto"})
    return None


def _atoms_do_not_fit(run: Evidence, size: float) -> Finding | None:
    """Report a range of C51's atoms that is too narrow or too wide for returns of this size."""
    agent = run.task.agent
    model = run.task.model
    ends = [abs(end) for end in (model.value_min, model.value_max) if end is not None]
    has_fixed_atoms = model.distribution == "c51" and (ends or not agent.scales_rewards)
    if not (has_fixed_atoms and size):
        return None
    reach = max(ends or [10])
    is_misfit = size > 1.5 * reach or (size < 0.02 * reach and symptoms.first(run))
    if not is_misfit:
        return None
    message = (
        f"Discounted returns reach {shown(size)}, and C51's atoms {shown(reach)}. A range "
        "that does not fit them cannot tell one action from another."
    )
    new_reach = float(f"{2 * size:.2g}")
    new_range = {"model.value_min": -new_reach, "model.value_max": new_reach}
    to_try = defaults(run, *new_range) if agent.scales_rewards else new_range
    return Finding("bad_scale", message, to_try)


def learning_rate_too_high(run: Evidence) -> Finding | None:
    """Report a learning rate far above the usual one, if the run shows a symptom."""
    rate = run.task.agent.learning_rate
    usual = usual_learning_rate(run)
    symptom = symptoms.divergence(run)
    if run.updates >= symptoms.FEW_UPDATES:
        symptom = symptoms.first(run)
        if not symptom and rate >= 20 * usual:
            symptom = symptoms.late_start(run)
    if not (is_hasty(run) and symptom):
        return None
    message = (
        f"{symptom} The learning rate, {rate:g}, is {rate / usual:.0f} times the usual one, so "
        "updates may overshoot."
    )
    return Finding(
        "learning_rate_too_high", message + symptoms.dormancy(run), {"agent.learning_rate": usual}
    )


def q_diverging(run: Evidence) -> Finding | None:
    """Report Q-values that grow without bound, or seeds that diverged."""
    if not (symptom := symptoms.divergence(run)):
        return None
    steadier = defaults(run, "model.layer_norm", "agent.target", "agent.learning_rate_decay")
    if run.gamma > 0.999:
        steadier |= defaults(run, "agent.gamma")
    message = f"{symptom} Bootstrapping is feeding on its own errors."
    return Finding(
        "q_diverging",
        message,
        steadier or {"agent.learning_rate": run.task.agent.learning_rate / 4},
    )


def observation_scale(run: Evidence) -> Finding | None:
    """Report an unscaled value of the observation that is very large or barely varies."""
    task = run.task
    if task.config.env.scale_observations == "auto" or "torso" in task.features:
        return None
    observations = np.concatenate(
        [trajectory.observations for trajectory in (*run.random_trajectories, *run.trajectories)]
    )
    sizes = np.abs(observations).max(0)
    spreads = observations.std(0)
    barely_varies = (spreads > 0) & (spreads < 0.01 * np.maximum(sizes, 0.3))
    is_off = (sizes > 50) | barely_varies
    if not is_off.any():
        return None
    symptom = symptoms.first(run) or symptoms.split(run, 0.15)
    if not symptom:
        return None
    worst = int(np.argmax(is_off * (1 + sizes)))
    values = observations[:, worst]
    message = (
        f"{symptom} Value {worst} of the observation goes from {values.min():.6g} to "
        f"{values.max():.6g} unscaled, and a network learns best from values around -1 to 1."
    )
    return Finding(
        "bad_scale", message + symptoms.dormancy(run), {"env.scale_observations": "auto"}
    )


def short_horizon(run: Evidence) -> Finding | None:
    """Report a discount that looks too few steps ahead for the task's episodes."""
    length = max(run.length, run.mean_of("random", "length"))
    if run.horizon > min(length, 150) / 4:
        return None
    far = run.share_beyond_horizon
    if far > 0.5:
        symptom = (
            f"In {far:.0%} of the scored steps, the episode's end or next rare reward lies over "
            "twice as far ahead."
        )
    else:
        symptom = symptoms.trivial(run)
        if not symptom and run.horizon > 4:
            return None
    message = (
        f"With gamma {run.gamma:g}, the agent looks about {run.horizon:.0f} steps ahead, and its "
        f"episodes last {length:.0f}. {symptom} It cannot value what pays later than that."
    )
    return Finding("short_horizon", " ".join(message.split()), defaults(run, "agent.gamma"))


def learning_rate_too_low(run: Evidence) -> Finding | None:
    """Report a learning rate at which the run's updates can barely move a weight."""
    agent = run.task.agent
    usual = usual_learning_rate(run)
    symptom = symptoms.still_improving(run) or symptoms.first(run)
    reach = agent.learning_rate * run.updates
    if agent.learning_rate > usual / 10 or reach > 10 or not (symptom or reach < 0.1):
        return None
    message = (
        f"{symptom} At a learning rate of {agent.learning_rate:g}, {run.updates:,} updates can "
        f"move a weight by about {reach:.2g} at most, which may be too little to fit the task."
    )
    return Finding("learning_rate_too_low", message.strip(), {"agent.learning_rate": usual})


def exploration(run: Evidence) -> Finding | None:
    """Report an epsilon that stays too high, or that is too low throughout."""
    agent = run.task.agent
    model = run.task.model
    late_epsilon = run.at_end("epsilon", 0.5)
    if agent.exploration:
        return None
    keys = [f"agent.epsilon.{name}" for name in EpsilonConfig.model_fields if name != "max_hold"]
    symptom = symptoms.first(run)
    if late_epsilon > 0.3 and (symptom or late_epsilon > 0.8):
        message = (
            f"{symptom} Even in the second half of training, {late_epsilon:.0%} of the actions "
            "were random. So it rarely met the states that its own policy leads to."
        )
        return Finding("too_much_exploration", message.strip(), defaults(run, *keys))
    mean_epsilon = run.at_end("epsilon", 1)
    symptom = symptom or symptoms.split(run, 0.15)
    may_explore_otherwise = model.noisy or model.heads > 1 or agent.plugins
    is_too_low = mean_epsilon < symptoms.MIN_EPSILON and not may_explore_otherwise
    if is_too_low and (symptom or mean_epsilon < 0.005):
        message = (
            f"{symptom} Only {mean_epsilon:.1%} of the actions in training were random, so the "
            "agent may never have tried a better one than its first choice."
        )
        to_try = defaults(run, *keys, "agent.epsilon.max_hold")
        return Finding("too_little_exploration", message.strip(), to_try)
    return None
