"""Findings whose cause lies in the environment, or in a wrapper around it."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from qsweep.envs.registry import EnvFactory
from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.diagnosis import symptoms
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.diagnosis.remedies import defaults, longer, parts_to_turn_on, unshaped
from qsweep.pipeline.evaluation.trace import Trajectory
from qsweep.pipeline.task.choices import HISTORY_STEPS, NOVELTY
from qsweep.pipeline.task.env_warnings import follows_its_seeds
from qsweep.pipeline.task.markov import history_gain
from qsweep.pipeline.task.streams import final_episodes

STARTS_TO_COMPARE = 5


def same_episodes(run: Evidence) -> Finding | None:
    """Report an environment that ignores its seed, so that all scored episodes are the same."""
    played = _distinct(run.traces[min(run.traces)].trajectories())
    starts = {trajectory.observations[0].tobytes() for trajectory in run.random_trajectories}
    if len(played) > 1 or len(starts) > 1 or len(run.random_trajectories) < 2:
        return None
    if run.task.cases:
        return Finding(
            "same_episodes",
            f"The first {len(run.random_trajectories)} cases of evaluate.reset_options_each all "
            "play out alike. The environment seems to ignore the options of reset.",
        )
    # Each scored episode had an instance that was as new, so one instance now starts several.
    later_starts = run.task.env.run(partial(_starts_of_one_instance, run.task.learned[0]))
    if len(later_starts) == 1 and not (run.has_drifted and follows_its_seeds(run.task.env)):
        return None
    return Finding(
        "same_episodes",
        f"All {run.task.config.evaluate.episodes} scored episodes of a seed are the same one, "
        "although an instance's later episodes differ from its first. So the score is that of "
        "one episode. "
        "The environment seems to ignore the seed of reset: draw all that varies from "
        "self.np_random, after super().reset(seed=seed).",
    )


def _distinct(trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    """The trajectories without those that repeat another."""
    by_content = {
        b"".join(part.tobytes() for part in (each.observations, each.actions, each.rewards)): each
        for each in trajectories
    }
    return list(by_content.values())


def _starts_of_one_instance(team: str, env: EnvFactory) -> set[bytes]:
    starts = set()
    with closing(env.make_vector(1)) as envs:
        for seed in final_episodes(0, STARTS_TO_COMPARE):
            envs.reset(np.array([0]), np.array([seed]))
            starts.add(envs.observe()[team].values.tobytes())
    return starts


def drift(run: Evidence) -> Finding | None:
    """Report an environment that changes as it is used, so that scoring and training disagree."""
    task = run.task
    final_return = run.at_end("return")
    is_curriculum = task.is_shaped
    if is_curriculum or task.cases or not run.has_drifted:
        return None
    disagrees = abs(final_return - run.score) > 0.05 * abs(run.lead)
    if not disagrees:
        return None
    if not follows_its_seeds(task.env):
        return None
    return Finding(
        "training_disagrees",
        f"The score is {symptoms.scored(run)}, but training ended at {shown(final_return)}, and a "
        "new instance of the environment plays training's episodes otherwise. It changes as it is "
        "used, and scoring sees only how it begins. Let env.reset_options choose the level to "
        "score, and move any curriculum into a train_only wrapper.",
    )


def no_reward(run: Evidence) -> Finding | None:
    """Report a run that saw no reward, only costs, or the same return in every episode."""
    task = run.task
    returns = run.curve("return")
    has_explored = run.at_end("epsilon", 1) >= symptoms.MIN_EPSILON
    shares = run.curve("nonzero_rewards")
    if len(shares) and not shares.any():
        symptom = f"No reward was seen in {run.steps:,} steps of training: every one was 0."
    elif len(returns) > 1 and not np.ptp(returns) and has_explored and symptoms.trivial(run):
        symptom = (
            f"Every training episode earned exactly {shown(returns[0])}, so no better reward was "
            "seen."
        )
    elif symptom := symptoms.unpaid(run):
        meaning = (
            "It has only learned to avoid costs. If the task can pay more, it never found how."
        )
        return Finding("no_reward", f"{symptom} {meaning}", _more_exploration(run))
    else:
        return None
    if task.is_shaped and run.reward_size:
        return Finding(
            "no_reward",
            f"{symptom} Scored episodes do pay, so a train_only wrapper drops the reward.",
            unshaped(run),
        )
    advice = (
        "Check that step returns the reward. If chance is unlikely to find it, pay for progress "
        "with a train_only wrapper, or explore by more than chance."
    )
    return Finding("no_reward", f"{symptom} {advice}", _more_exploration(run))


def _more_exploration(run: Evidence) -> dict[str, Any]:
    """The default epsilon and a bonus for novelty, or a longer run if it has had both."""
    to_try = defaults(run, "agent.epsilon.start", "agent.epsilon.max_hold")
    task = run.task
    if not (task.agent.novelty_weight or task.config.train.is_offline or task.spec.turn_based):
        to_try["agent.novelty"] = NOVELTY
    return (to_try | parts_to_turn_on(run)) or longer(run)


def needs_memory(run: Evidence) -> Finding | None:
    """Report an observation that lacks some of the state, for a network without memory."""
    task = run.task
    if (
        task.model.recurrent != "none"
        or task.model.history_steps
        or task.model.torso == "rows"
        or task.spec.turn_based
        or len(task.spec.teams) > 1
        or "team" in task.features
    ):
        return None
    if run.has_drifted:
        return None  # Its episodes may repeat each other, which would look like a pattern.
    # The test takes steps for independent, which two plays of one episode are not. So random play
    # is tested by itself, and of seeds that play the same cases only one is.
    own = run.traces[min(run.traces)].trajectories() if task.cases else run.trajectories
    gain = history_gain(_distinct(run.random_trajectories)) or history_gain(_distinct(own))
    if not gain:
        return None
    message = (
        f"{symptoms.trivial(run)} Steps with the same observation and action differ in "
        f"{gain.outcome}, and earlier observations predict {gain.share:.0%} of that difference. "
        "So the observation lacks some of the state."
    )
    # A network with memory cannot learn from logs, and a user's whole network takes none.
    if task.config.train.logs or not task.architectures[task.learned[0]].has_dense_layers:
        return Finding("needs_memory", f"{message} Add what is missing.".strip())
    advice = "Add what is missing, or give the network memory."
    to_try: dict[str, Any] = {"model.history": HISTORY_STEPS}
    if "image" in task.features:
        to_try = {"model.recurrent": "gru"}
    # Rows take the place of a history, as they do for `auto`.
    parts = parts_to_turn_on(run)
    if "model.torso" in parts:
        return None
    to_try |= parts
    return Finding("needs_memory", f"{message} {advice}".strip(), to_try)


def shaping_misleads(run: Evidence) -> Finding | None:
    """Report a trivial policy that has learned to earn what the `train_only` wrappers pay."""
    if not run.task.is_shaped or no_reward(run):
        return None
    symptom = symptoms.trivial(run)
    returns = run.curve("return")
    final_return = run.at_end("return")
    # Unless it has gained under them, the wrappers may be the only thing that could help it.
    has_gained = len(returns) > 2 and final_return - returns[0] > 3 * np.diff(returns[-3:]).std()
    if not (symptom and has_gained and final_return - run.score > run.luck):
        return None
    message = (
        f"{symptom} Yet its return under the train_only wrappers rose from {shown(returns[0])} to "
        f"{shown(final_return)}, so they may pay for something else than the task does."
    )
    return Finding("training_disagrees", message, unshaped(run))
