"""Findings whose cause lies in the environment, or in a wrapper around it."""

from contextlib import closing
from functools import partial

import numpy as np

from qsweep.envs.registry import EnvFactory
from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.diagnosis import symptoms
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.diagnosis.markov import history_gain
from qsweep.pipeline.diagnosis.remedies import defaults, longer, unshaped
from qsweep.pipeline.task.env_warnings import follows_its_seeds
from qsweep.pipeline.task.streams import final_episodes

STARTS_TO_COMPARE = 5


def same_episodes(run: Evidence) -> Finding | None:
    played = {
        b"".join(np.asarray(part).tobytes() for part in found)
        for found in run.traces[min(run.traces)].trajectories()
    }
    starts = {found.observations[0].tobytes() for found in run.random_trajectories}
    if len(played) > 1 or len(starts) > 1 or len(run.random_trajectories) < 2:
        return None
    # Each scored episode had a new instance, so one instance now starts several.
    seen = run.task.env.run(partial(_starts_of_one_instance, run.task.learned[0]))
    if len(seen) == 1 and not (run.has_drifted and follows_its_seeds(run.task.env)):
        return None
    return Finding(
        "same_episodes",
        f"All {run.task.config.evaluate.episodes} scored episodes of a seed are the same one, "
        "although an instance's later episodes differ from its first. So the score is that of "
        "one episode. "
        "The environment seems to ignore the seed of reset: draw all that varies from "
        "self.np_random, after super().reset(seed=seed).",
    )


def _starts_of_one_instance(team: str, env: EnvFactory) -> set[bytes]:
    seen = set()
    with closing(env.make_vector(1)) as envs:
        for seed in final_episodes(0, STARTS_TO_COMPARE):
            envs.reset(np.array([0]), np.array([seed]))
            seen.add(envs.observe()[team].values.tobytes())
    return seen


def drift(run: Evidence) -> Finding | None:
    task, ended = run.task, run.at_end("return")
    is_curriculum = task.is_shaped
    if is_curriculum or not run.has_drifted or not abs(ended - run.score) > 0.05 * abs(run.lead):
        return None
    if not follows_its_seeds(task.env):
        return None
    return Finding(
        "training_disagrees",
        f"The score is {shown(run.score)}, but training ended at {shown(ended)}, and a new "
        "instance of the environment plays training's episodes otherwise. It changes as it is "
        "used, and "
        "scoring sees only how it begins. Let env.reset_options choose the level to score, and "
        "move any curriculum into a train_only wrapper.",
    )


def no_reward(run: Evidence) -> Finding | None:
    task, returns = run.task, run.curve("return")
    has_explored = run.at_end("epsilon", 1) >= symptoms.MIN_EPSILON
    if len(shares := run.curve("nonzero_rewards")) and not shares.any():
        seen = f"No reward was seen in {run.steps:,} steps of training: every one was 0."
    elif len(returns) > 1 and not np.ptp(returns) and has_explored and symptoms.trivial(run):
        seen = (
            f"Every training episode earned exactly {shown(returns[0])}, so no better reward was "
            "seen."
        )
    else:
        return None
    if task.is_shaped and run.reward_size:
        return Finding(
            "no_reward",
            f"{seen} Scored episodes do pay, so a train_only wrapper drops the reward.",
            unshaped(run),
        )
    advice = (
        "Check that step returns the reward. If chance is unlikely to find it, pay for progress "
        "with a train_only wrapper, or explore by more than chance."
    )
    wider = defaults(run, "agent.epsilon.start", "agent.epsilon.max_hold")
    deeper = (
        {"model.heads": 10}
        if task.agent.learner == "replay" and task.model.distribution == "none"
        else {}
    )
    is_open = not (
        task.agent.munchausen.enabled
        or task.agent.mixer != "independent"
        or task.agent.algorithm != "q_learning"
    )
    return Finding(
        "no_reward", f"{seen} {advice}", wider or (deeper if is_open else {}) | longer(run)
    )


def needs_memory(run: Evidence) -> Finding | None:
    task = run.task
    if (
        task.model.recurrent != "none"
        or task.spec.turn_based
        or len(task.spec.teams) > 1
        or "team" in task.features
    ):
        return None
    if run.has_drifted:
        return None  # Its episodes may repeat each other, which would look like a pattern.
    gain = history_gain([*run.random_trajectories, *run.trajectories])
    if not gain:
        return None
    message = (
        f"{symptoms.trivial(run)} Steps with the same observation and action differ in "
        f"{gain.outcome}, and earlier observations predict {gain.share:.0%} of that difference. "
        "So the observation lacks some of the state."
    )
    if task.config.train.logs:  # A recurrent network cannot learn from them.
        return Finding("needs_memory", f"{message} Add what is missing.".strip())
    advice = "Add what is missing, or give the network memory."
    return Finding("needs_memory", f"{message} {advice}".strip(), {"model.recurrent": "gru"})


def shaping_misleads(run: Evidence) -> Finding | None:
    if not run.task.is_shaped or no_reward(run) or not (symptom := symptoms.trivial(run)):
        return None
    message = (
        f"{symptom} Training ended at a return of {shown(run.at_end('return'))} under the "
        "train_only wrappers, which may pay for something else than the task does."
    )
    return Finding("training_disagrees", message, unshaped(run))
