"""Turning a run's evidence into ordered findings. Those that name no cause report a bare symptom.

Each rests on a symptom. The limits were set on planted faults and hard tasks, and
`benchmarks.diagnosis` tests them on others.
"""

import math
from collections.abc import Callable
from typing import Any

from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.config.schema import CONSTANT
from qsweep.pipeline.diagnosis import of_environment, of_params, symptoms
from qsweep.pipeline.diagnosis.evidence import LUCKY_ERRORS, Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.diagnosis.remedies import (
    DEFAULTS,
    defaults,
    is_hasty,
    longer,
    unusual,
)

BLAME_A_KEY = (
    "bad_scale",
    "short_horizon",
    "learning_rate_too_high",
    "learning_rate_too_low",
    "too_much_exploration",
    "too_little_exploration",
)
"""The kinds of finding that put the fault down to a param."""


def diagnose(run: Evidence) -> list[Finding]:
    """The findings on a run, at most one of each kind, with the likeliest cause first."""
    if not run.played:
        message = "Every seed diverged: its loss or its weights stopped being finite."
        to_try = {"agent.learning_rate": run.task.agent.learning_rate / 10}
        return [Finding("q_diverging", message, to_try)]
    of_scoring = of_environment.same_episodes(run) or of_environment.drift(run)
    findings = [of_scoring]
    if not symptoms.is_unbeaten(run):
        causes = [check(run) for check in OF_CAUSES]
        if not any(causes):
            causes = [of_params.turned_off(run) or of_params.long_horizon(run)]
        findings += causes + [check(run) for check in OF_SYMPTOMS]
        # These follow from most other faults, and so say something only by themselves.
        if not any(findings):
            findings += [greedy_is_worse(run), overestimation(run)]
    by_kind: dict[str, Finding] = {}
    for finding in filter(None, findings):
        by_kind.setdefault(finding.kind, finding)
    return _mended_together(list(by_kind.values()))


def without_findings(run: Evidence) -> str:
    """What to say of a run that has no finding, which does not make it the best possible."""
    *others, last = symptoms.looked_for(run)
    listed = f"{', '.join(others)} and {last}" if others else last
    return (
        f"The diagnosis looked for {listed}, and saw none. It cannot know the task's best score, "
        "so qsweep sweep may still find params that score more."
    )


def _mended_together(findings: list[Finding]) -> list[Finding]:
    """Have the first finding advise the params of all that blame a key, if it is one of several.

    Wrong keys can make up for each other, so that mending only one lowers the score.
    """
    blamed = [finding for finding in findings if finding.kind in BLAME_A_KEY]
    if len(blamed) < 2 or blamed[0] is not findings[0]:
        return findings
    to_try = {key: value for finding in blamed for key, value in finding.to_try.items()}
    message = f"{findings[0].message} Other keys may share the blame, so change them together."
    return [Finding(findings[0].kind, message, to_try), *findings[1:]]


def collapse(run: Evidence) -> Finding | None:
    """Report an agent that learned and then lost what it had learned."""
    if run.updates < symptoms.FEW_UPDATES:
        return None
    symptom = symptoms.collapse(run)
    if not symptom:
        return None
    message = f"{symptom} Later updates have undone what it had learned.{symptoms.dormancy(run)}"
    gentler = {"agent.learning_rate": run.task.agent.learning_rate / 2} | longer(run)
    return Finding("collapse", message, unusual(run) or gentler)


def below_the_log(run: Evidence) -> Finding | None:
    """Report an agent that was trained offline and scores less than its log's episodes."""
    if run.task.cases or not (run.logs and run.task.config.train.is_offline):
        return None
    logged = run.logs["return"]
    luck = LUCKY_ERRORS * run.noise / len(run.played) ** 0.5
    # Where only a time limit ends an episode, a return grows with that limit.
    is_timed = all(metrics["capped"].all() for metrics in run.played.values())
    if is_timed and not math.isclose(run.logs["length"], run.length, rel_tol=0.1):
        return None
    if logged - run.score <= max(luck, 0.1 * abs(logged - run.floor)):
        return None
    message = (
        f"The agent scores {symptoms.scored(run)}, and the log's own episodes earned "
        f"{shown(logged)}. It may overrate actions that the log lacks, which a higher penalty "
        "holds it back from. Or the log comes from a system that differs from this environment."
    )
    weight = max(10 * run.task.agent.conservative_weight, DEFAULTS["agent.conservative_weight"])
    return Finding("below_the_log", message, {"agent.conservative_weight": float(f"{weight:.2g}")})


def still_improving(run: Evidence) -> Finding | None:
    """Report a budget that ended before the agent had settled."""
    # Under a high learning rate, its decay alone makes the last evaluations the best.
    if is_hasty(run) and run.updates >= symptoms.FEW_UPDATES:
        return None
    symptom = symptoms.still_improving(run)
    if not symptom:
        return None
    return Finding(
        "still_improving",
        f"{symptom} The budget ended before it had settled.",
        unusual(run) | longer(run),
    )


def seeds_split(run: Evidence) -> Finding | None:
    """Report that some seeds learned much more than others."""
    if not (symptom := symptoms.split(run)):
        return None
    message = f"{symptom} Whether a run finds the better policy is left to luck."
    return Finding("seeds_split", message, unusual(run) or longer(run))


def greedy_is_worse(run: Evidence) -> Finding | None:
    """Report a greedy policy that scores far less than the last episodes of training did."""
    task = run.task
    final_return = run.at_end("return", 0.1)
    is_comparable = not task.is_shaped and len(task.learned) == 1 and not task.spec.turn_based
    if task.cases or not is_comparable:
        return None
    margin = max(0.4 * abs(final_return - run.floor), 4 * run.noise)
    if not (final_return - run.score > margin and final_return > run.floor):
        return None
    message = (
        f"Training ended at a return of {shown(final_return)}, but the greedy policy scores "
        f"{symptoms.scored(run)}. It may get stuck in a loop that a random action breaks."
    )
    return Finding("training_disagrees", message, unusual(run) or longer(run))


def trivial_policy(run: Evidence) -> Finding | None:
    """Report an agent that is no better than random play or a constant action."""
    if not (symptom := symptoms.trivial(run)):
        return None
    meaning = "Nothing shows that it has learned more than a trivial policy."
    if run.trivial == CONSTANT and not run.lead:
        meaning += " That is no fault if one action is really the best play."
    message = f"{symptom} {meaning}{symptoms.dormancy(run)}"
    return Finding("trivial_policy", message, unusual(run) or longer(run))


def below_a_rule(run: Evidence) -> Finding | None:
    """Report an agent that loses to one of the user's own baselines."""
    if not (symptom := symptoms.below_a_rule(run)):
        return None
    message = f"{symptom} So a better policy exists, which qsweep sweep may find too."
    return Finding("below_a_rule", message, unusual(run) or longer(run))


def overestimation(run: Evidence) -> Finding | None:
    """Report Q-values that lie far above the returns that followed."""
    if not (run.estimation and run.estimation.error > 1) or run.task.agent.learner != "replay":
        return None
    agent = run.task.agent
    steadier: dict[str, Any] = {"agent.double": True}
    if agent.double or agent.target == "none":
        steadier = defaults(run, "agent.target") or {"agent.learning_rate": agent.learning_rate / 4}
    message = f"{symptoms.q_error(run)} It chooses actions by values that it never gets."
    return Finding("q_diverging", message, unusual(run) | steadier)


OF_CAUSES: tuple[Callable[[Evidence], Finding | None], ...] = (
    of_params.reward_scale,
    of_environment.no_reward,
    of_params.learning_rate_too_high,
    of_params.q_diverging,
    of_params.observation_scale,
    of_params.short_horizon,
    of_params.learning_rate_too_low,
    of_params.exploration,
    below_the_log,
    of_params.coarse_actions,
    of_environment.needs_memory,
    of_environment.shaping_misleads,
)
"""The checks that name a cause. A fault that can bring about another's symptoms comes before it."""
OF_SYMPTOMS: tuple[Callable[[Evidence], Finding | None], ...] = (
    collapse,
    still_improving,
    seeds_split,
    trivial_policy,
    below_a_rule,
)
"""The checks that report a symptom, whether or not its cause was found."""
