"""Findings that name a key: each needs a setting that is far from usual, and mostly a symptom."""

import numpy as np

from qsweep.models.config import EpsilonConfig
from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.diagnosis import symptoms
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.diagnosis.remedies import defaults, is_hasty, usual_learning_rate


def reward_scale(run: Evidence) -> Finding | None:
    agent, model = run.task.agent, run.task.model
    learned = min(run.reward_size, agent.reward_factor) if agent.clip_rewards else run.reward_size
    size = max([learned, *np.abs(run.curve("discounted_return"))])
    ends = [abs(end) for end in (model.value_min, model.value_max) if end is not None]
    if model.distribution == "c51" and (ends or not agent.scales_rewards) and size:
        reach = max(ends or [10])
        if size > 1.5 * reach or (size < 0.02 * reach and symptoms.first(run)):
            message = (
                f"Discounted returns reach {shown(size)}, and C51's atoms {shown(reach)}. A range "
                "that does not fit them cannot tell one action from another."
            )
            reach = float(f"{2 * size:.2g}")
            wider = {"model.value_min": -reach, "model.value_max": reach}
            return Finding(
                "bad_scale", message, defaults(run, *wider) if agent.scales_rewards else wider
            )
    symptom = symptoms.first(run)
    if (
        agent.clip_rewards
        and "atari" not in run.task.spec.notes
        and run.reward_size > 2
        and symptom
    ):
        message = (
            f"{symptom} Rewards of about {shown(run.reward_size)} are clipped to 1, which hides "
            "how much each is worth."
        )
        return Finding("bad_scale", message, {"agent.clip_rewards": False})
    if (
        agent.reward_scale != "auto"
        and size
        and (size < 1e-3 or (symptom and not 0.1 < size < 1000))
    ):
        message = (
            f"{symptom} With agent.reward_scale {agent.reward_scale:g}, returns have a size of "
            f"{shown(size)} for the network, which learns best when that is about 3."
        )
        return Finding("bad_scale", message.strip(), {"agent.reward_scale": "auto"})
    return None


def learning_rate_too_high(run: Evidence) -> Finding | None:
    rate, usual = run.task.agent.learning_rate, usual_learning_rate(run)
    symptom = symptoms.divergence(run)
    if run.updates >= symptoms.FEW_UPDATES:
        symptom = symptoms.first(run) or (symptoms.late_start(run) if rate >= 20 * usual else "")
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
    if not (symptom := symptoms.divergence(run)):
        return None
    steadier = defaults(run, "model.layer_norm", "agent.target", "agent.learning_rate_decay")
    steadier |= defaults(run, "agent.gamma") if run.gamma > 0.999 else {}
    message = f"{symptom} Bootstrapping is feeding on its own errors."
    return Finding(
        "q_diverging",
        message,
        steadier or {"agent.learning_rate": run.task.agent.learning_rate / 4},
    )


def observation_scale(run: Evidence) -> Finding | None:
    task = run.task
    if task.config.env.scale_observations == "auto" or "torso" in task.features:
        return None
    seen = np.concatenate(
        [found.observations for found in (*run.random_trajectories, *run.trajectories)]
    )
    sizes, spreads = np.abs(seen).max(0), seen.std(0)
    is_off = (sizes > 50) | ((spreads > 0) & (spreads < 0.01 * np.maximum(sizes, 0.3)))
    if not is_off.any() or not (symptom := symptoms.first(run) or symptoms.split(run, 0.15)):
        return None
    worst = int(np.argmax(is_off * (1 + sizes)))
    message = (
        f"{symptom} Value {worst} of the observation goes from {seen[:, worst].min():.6g} to "
        f"{seen[:, worst].max():.6g} unscaled, and a network learns best from values around -1 to "
        "1."
    )
    return Finding(
        "bad_scale", message + symptoms.dormancy(run), {"env.scale_observations": "auto"}
    )


def short_horizon(run: Evidence) -> Finding | None:
    length = max(run.length, run.mean_of("random", "length"))
    if run.horizon > min(length, 150) / 4:
        return None
    if (far := run.share_beyond_horizon) > 0.5:
        seen = (
            f"In {far:.0%} of the scored steps, the episode's end or next rare reward lies over "
            "twice as far ahead."
        )
    elif not (seen := symptoms.trivial(run)) and run.horizon > 4:
        return None
    message = (
        f"With gamma {run.gamma:g}, the agent looks about {run.horizon:.0f} steps ahead, and its "
        f"episodes last {length:.0f}. {seen} It cannot value what pays later than that."
    )
    return Finding("short_horizon", " ".join(message.split()), defaults(run, "agent.gamma"))


def learning_rate_too_low(run: Evidence) -> Finding | None:
    agent, usual = run.task.agent, usual_learning_rate(run)
    symptom, reach = (
        symptoms.still_improving(run) or symptoms.first(run),
        agent.learning_rate * run.updates,
    )
    if agent.learning_rate > usual / 10 or reach > 10 or not (symptom or reach < 0.1):
        return None
    message = (
        f"{symptom} At a learning rate of {agent.learning_rate:g}, {run.updates:,} updates can "
        f"move a weight by about {reach:.2g} at most, which may be too little to fit the task."
    )
    return Finding("learning_rate_too_low", message.strip(), {"agent.learning_rate": usual})


def exploration(run: Evidence) -> Finding | None:
    agent, model, late = run.task.agent, run.task.model, run.at_end("epsilon", 0.5)
    if agent.exploration:
        return None
    keys = [f"agent.epsilon.{name}" for name in EpsilonConfig.model_fields if name != "max_hold"]
    if late > 0.3 and ((symptom := symptoms.first(run)) or late > 0.8):
        message = (
            f"{symptom} Even in the second half of training, {late:.0%} of the actions were "
            "random. So it rarely met the states that its own policy leads to."
        )
        return Finding("too_much_exploration", message.strip(), defaults(run, *keys))
    share, symptom = run.at_end("epsilon", 1), symptoms.first(run) or symptoms.split(run, 0.15)
    if (
        share < symptoms.MIN_EPSILON
        and not (model.noisy or model.heads > 1 or agent.plugins)
        and (symptom or share < 0.005)
    ):
        message = (
            f"{symptom} Only {share:.1%} of the actions in training were random, so the agent may "
            "never have tried a better one than its first choice."
        )
        return Finding(
            "too_little_exploration",
            message.strip(),
            defaults(run, *keys, "agent.epsilon.max_hold"),
        )
    return None
