"""Findings that name a key: each needs a symptom, and a setting that could bring it about."""

import numpy as np

from qsweep.envs.actions import FINE_BINS, MAX_FINE_PARTS
from qsweep.models.config import EpsilonConfig
from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.config.schema import RANDOM
from qsweep.pipeline.diagnosis import symptoms
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.diagnosis.remedies import (
    defaults,
    is_hasty,
    parts_to_turn_on,
    shorter_horizon,
    unusual,
    usual_learning_rate,
)
from qsweep.pipeline.task.choices import describe_choices


def reward_scale(run: Evidence) -> Finding | None:
    """Report rewards that do not fit C51's atoms, are clipped, or are badly scaled."""
    agent = run.task.agent
    learned = min(run.reward_size, agent.reward_factor) if agent.clip_rewards else run.reward_size
    size = max([learned, *np.abs(run.curve("discounted_return"))])
    symptom = symptoms.first(run)
    if not (symptom and size):
        return None
    if finding := _atoms_do_not_fit(run, size, symptom):
        return finding
    is_clipped = agent.clip_rewards and "atari" not in run.task.spec.notes and run.reward_size > 2
    if is_clipped:
        message = (
            f"{symptom} Rewards of about {shown(run.reward_size)} are clipped to 1, which hides "
            "how much each is worth."
        )
        return Finding("bad_scale", message, {"agent.clip_rewards": False})
    if agent.reward_scale != "auto" and not 0.1 < size < 1000:
        message = (
            f"{symptom} With agent.reward_scale {agent.reward_scale:g}, returns have a size of "
            f"{shown(size)} for the network, which learns best when that is about 3."
        )
        return Finding("bad_scale", message, {"agent.reward_scale": "auto"})
    return None


def _atoms_do_not_fit(run: Evidence, size: float, symptom: str) -> Finding | None:
    """Report a range of C51's atoms that is too narrow or too wide for returns of this size."""
    agent = run.task.agent
    model = run.task.model
    ends = [abs(end) for end in (model.value_min, model.value_max) if end is not None]
    has_fixed_atoms = model.distribution == "c51" and (ends or not agent.scales_rewards)
    reach = max(ends or [10])
    if not has_fixed_atoms or 0.02 * reach <= size <= 1.5 * reach:
        return None
    message = (
        f"{symptom} Discounted returns reach {shown(size)}, and C51's atoms {shown(reach)}. A "
        "range that does not fit them cannot tell one action from another."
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
    """Report a discount that looks too few steps ahead, where actions bear on what follows."""
    length = max(run.length, run.length_of(RANDOM))
    if run.horizon > min(length, 150) / 4 or run.is_bandit:
        return None
    symptom = symptoms.of_scores(run) or symptoms.runs_down(run)
    if not symptom:
        return None
    message = (
        f"{symptom} With gamma {run.gamma:g}, the agent looks ahead about {run.horizon:.0f} of an "
        f"episode's {length:.0f} steps. It cannot value what pays later than that."
    )
    return Finding("short_horizon", message, defaults(run, "agent.gamma"))


def long_horizon(run: Evidence) -> Finding | None:
    """Report a discount that adds later rewards to Q, although no action bears on them."""
    to_try = shorter_horizon(run)
    # Such a task can be learned with any gamma, so a plainer cause comes first.
    if not to_try or unusual(run) or run.updates < symptoms.FEW_UPDATES:
        return None
    symptom = symptoms.of_scores(run) or symptoms.drowned(run)
    if not symptom:
        return None
    message = (
        f"{symptom} The policy and random play saw the same throughout {len(run.twins)} episodes, "
        f"so an action seems to bear only on its own reward. Gamma {run.gamma:g} adds the noise "
        "of later ones."
    )
    return Finding("long_horizon", message, to_try)


def coarse_actions(run: Evidence) -> Finding | None:
    """Report bins of a continuous action that lie too far apart for the right amount."""
    task = run.task
    actions = task.spec.teams[task.learned[0]].actions
    is_continuous = all(leaf.is_float for leaf in actions.leaves)
    could_be_finer = actions.bins < FINE_BINS and len(actions.parts) <= MAX_FINE_PARTS
    # A log's actions, or a limit on joint actions that the user has set, suit the present bins.
    is_fixed = task.config.train.logs or task.config.env.max_joint_actions
    if is_fixed or not (is_continuous and could_be_finer):
        return None
    outputs = np.concatenate([trajectory.actions for trajectory in run.trajectories])
    picked = np.array([actions.picked(row) for row in outputs.reshape(len(outputs), -1).tolist()])
    lows = np.concatenate([leaf.low for leaf in actions.leaves])
    highs = np.concatenate([leaf.high for leaf in actions.leaves])
    # More bins add no value to a policy that only ever wants one end or the other.
    inner_share = np.mean(~np.isclose(picked, lows) & ~np.isclose(picked, highs))
    gap = run.at_end("action_gap")
    symptom = symptoms.of_scores(run) or symptoms.falls_short(run)
    if not (symptom and inner_share > 0.25 and gap * run.length > 0.5 * run.lead):
        return None
    message = (
        f"{symptom} The action has only {actions.bins} values, and the second best is worth "
        f"{shown(gap)} less than the best. The right amount may lie between them."
    )
    to_try = {"env.action_bins": FINE_BINS} | parts_to_turn_on(run) | shorter_horizon(run)
    return Finding("coarse_actions", message, to_try)


def turned_off(run: Evidence) -> Finding | None:
    """Report a history, novelty, rows or ordered actions that `auto` would have turned on."""
    symptom = symptoms.first(run) or symptoms.unpaid(run) or symptoms.still_improving(run)
    to_try = parts_to_turn_on(run) if symptom else {}
    if not to_try:
        return None
    message = (
        f"{symptom} The params turn off what random play shows a need for, which is "
        f"{describe_choices(to_try)}."
    )
    return Finding("turned_off", message, to_try)


def learning_rate_too_low(run: Evidence) -> Finding | None:
    """Report a learning rate at which the run's updates can barely move a weight."""
    agent = run.task.agent
    usual = usual_learning_rate(run)
    symptom = symptoms.still_improving(run) or symptoms.first(run)
    symptom = symptom or symptoms.q_error(run, at_least=0.25)
    reach = agent.learning_rate * run.updates
    if agent.learning_rate > usual / 10 or reach > 10 or not symptom:
        return None
    message = (
        f"{symptom} At a learning rate of {agent.learning_rate:g}, {run.updates:,} updates can "
        f"move a weight by about {reach:.2g} at most, which may be too little to fit the task."
    )
    return Finding("learning_rate_too_low", message, {"agent.learning_rate": usual})


def exploration(run: Evidence) -> Finding | None:
    """Report an epsilon that stays too high, or that is too low throughout."""
    agent = run.task.agent
    model = run.task.model
    late_epsilon = run.at_end("epsilon", 0.5)
    if agent.exploration:
        return None
    keys = [f"agent.epsilon.{name}" for name in EpsilonConfig.model_fields if name != "max_hold"]
    symptom = symptoms.first(run)
    if late_epsilon > 0.3 and symptom:
        message = (
            f"{symptom} Even in the second half of training, {late_epsilon:.0%} of the actions "
            "were random. So it rarely met the states that its own policy leads to."
        )
        return Finding("too_much_exploration", message, defaults(run, *keys))
    mean_epsilon = run.at_end("epsilon", 1)
    symptom = symptom or symptoms.split(run, 0.15)
    may_explore_otherwise = model.noisy or model.heads > 1 or agent.plugins or agent.novelty_weight
    is_too_low = mean_epsilon < symptoms.MIN_EPSILON and not may_explore_otherwise
    if is_too_low and symptom:
        message = (
            f"{symptom} Only {mean_epsilon:.1%} of the actions in training were random, so the "
            "agent may never have tried a better one than its first choice."
        )
        to_try = defaults(run, *keys, "agent.epsilon.max_hold")
        return Finding("too_little_exploration", message, to_try)
    return None
