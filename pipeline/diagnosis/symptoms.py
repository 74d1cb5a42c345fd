"""Symptoms: signs in the scores and curves that a run is unwell, whatever its params are.

Each function says what was seen, with numbers, or gives an empty string.
"""

import statistics

import numpy as np

from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.config.schema import RANDOM
from qsweep.pipeline.diagnosis.evidence import Evidence

Q_ERROR = 0.4
"""The error in Q that is a symptom, as a share of the returns' size.

Healthy runs stay within a fifth.
"""
FEW_UPDATES = 2000
"""The number of updates below which a run may simply have been too short."""
MIN_EPSILON = 0.02
"""The mean epsilon below which a run has hardly explored."""


def is_at_its_ceiling(run: Evidence) -> bool:
    """Whether every scored episode earns one return, which beats trivial play and is unbeaten."""
    returns = np.concatenate([metrics["return"] for metrics in run.played.values()])
    starts = {trajectory.observations[0].tobytes() for trajectory in run.trajectories}
    highest = max([returns[0], *run.curve("eval_return"), *run.curve("return")])
    is_alike = np.allclose(returns, highest, 1e-6, 0) and (len(starts) > 1 or len(run.played) > 1)
    return is_alike and not run.diverged and not trivial(run)


def trivial(run: Evidence) -> str:
    """Describe a score that is not clearly above that of a trivial policy."""
    luck = 3 * run.noise / len(run.played) ** 0.5
    if run.lead > max(luck, 0.02 * (run.floor - run.mean_of(RANDOM)), 1e-9 * abs(run.floor)):
        return ""
    # Where any play reaches the goal in the end, the better policy is the one that is there sooner.
    if not run.lead and run.score > 0 and run.length < 0.8 * run.mean_of(run.trivial, "length"):
        return ""
    action = run.baselines[run.trivial].action
    share = run.at_end("top_action_share")
    other = f"always taking the action {action}" if action else "random play"
    symptom = f"The agent scores {shown(run.score)}, and {other} scores {shown(run.floor)}."
    if share > 0.9:
        symptom += f" It took one action in {share:.0%} of its last training steps."
    return symptom


def collapse(run: Evidence) -> str:
    """Describe evaluations that ended well below their peak."""
    curves = [curve for curve in run.curves_by_seed("eval_return") if len(curve) > 2]
    if not curves:
        return ""
    # One lucky evaluation is no peak.
    best = statistics.fmean(statistics.fmean(sorted(curve)[-2:]) for curve in curves)
    last = statistics.fmean(curve[-1] for curve in curves)
    if split(run) and min(map(max, curves)) < (run.floor + run.scores.max()) / 2:
        return ""  # Some seeds never learned, which is another matter.
    peak_lead = best - run.floor
    luck = 3 * run.curve_noise
    if peak_lead <= luck or best - last <= max(0.25 * peak_lead, luck):
        return ""
    return f"The seeds' evaluations reached {shown(best)} on average, and ended at {shown(last)}."


def split(run: Evidence, share: float = 0.5) -> str:
    """Describe seeds whose worst lacks this `share` of the best one's lead over trivial play."""
    scores = [*run.scores, *[run.mean_of(RANDOM)] * len(run.diverged)]
    best = max(scores)
    worst = min(scores)
    best_lead = best - run.floor
    if best_lead <= 4 * run.noise or best - worst <= max(share * best_lead, 5 * run.noise):
        return ""
    high = [score for score in scores if score > (best + worst) / 2]
    return (
        f"{len(high)} of {len(scores)} seeds score {shown(min(high))} or more, and the worst "
        f"{shown(worst)}."
    )


def still_improving(run: Evidence) -> str:
    """Describe evaluations that rose at the end, or a symptom in a run of few updates."""
    curve = run.curve("eval_return")
    if len(curve) > 2:
        before = curve[: round(0.75 * len(curve))].max()
        margin = max(0.2 * (curve[-1] - run.floor), run.curve_noise)
        if curve[-1] - before > margin and curve[-1] > run.floor:
            return (
                f"Its evaluations rose from {shown(before)} to {shown(curve[-1])} in the last "
                "quarter of training."
            )
    is_level = len(curve) > 2 and np.ptp(curve[-3:]) < 0.1 * run.lead
    if run.updates >= FEW_UPDATES or is_level:
        return ""
    symptom = first(run)
    return f"Training made only {run.updates:,} updates. {symptom}" if symptom else ""


def late_start(run: Evidence) -> str:
    """Describe evaluations of which half were well below the final score."""
    curve = run.curve("eval_return")
    if len(curve) < 4:
        return ""
    median = float(np.median(curve))
    if median > run.floor + 0.6 * run.lead:
        return ""
    return f"Half of its evaluations were below {shown(median)}, and it scores {shown(run.score)}."


def q_error(run: Evidence, at_least: float = Q_ERROR) -> str:
    """Describe a Q that misses the real return by `at_least` this share of that return's size."""
    estimation = run.estimation
    if not estimation or abs(estimation.error) < at_least:
        return ""
    return (
        f"Q averages {shown(estimation.q)} where the policy then earned a discounted "
        f"{shown(estimation.earned)}."
    )


def divergence(run: Evidence) -> str:
    """Describe seeds that diverged, or a Q that grew far beyond any return."""
    if run.diverged:
        return f"The loss or the weights of {len(run.diverged)} seed(s) stopped being finite."
    q = np.abs(run.curve("max_q"))
    earned = np.abs(run.curve("discounted_return"))
    if not len(earned):
        return ""
    if run.task.agent.novelty_weight and not run.at_end("discounted_return") > 0:
        return ""  # Where nothing has paid, Q still holds the bonus.
    has_exploded = q[-1] > 10 * max(earned.max(), run.reward_size) and q[-1] > 10 * q[0]
    if not has_exploded:
        return ""
    return (
        f"Q grew to {shown(run.curve('max_q')[-1])}, although no discounted return in training "
        f"averaged more than {shown(earned.max())} in size."
    )


def dormancy(run: Evidence) -> str:
    """A sentence on a high share of dormant units, with a space before it.

    It is only added to another symptom, since healthy networks have many dormant units too.
    """
    share = run.at_end("dormant_units")
    return f" {share:.0%} of the hidden units are dormant." if share > 0.6 else ""


def first(run: Evidence) -> str:
    """The plainest symptom, if there is any."""
    checks = (divergence, trivial, collapse, split, q_error)
    return next(filter(None, (check(run) for check in checks)), "")
