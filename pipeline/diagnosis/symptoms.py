"""Symptoms: signs in the scores and curves that a run is unwell, whatever its params are.

Each function says what was seen, with numbers, or gives an empty string.
"""

import statistics

import numpy as np

from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.config.schema import RANDOM
from qsweep.pipeline.diagnosis.evidence import Evidence

Q_ERROR = 0.4
"""Of the returns' size. Healthy runs stay within a fifth."""
FEW_UPDATES, MIN_EPSILON = 2000, 0.02


def is_at_its_ceiling(run: Evidence) -> bool:
    """Every scored episode earns the same, which beats trivial play and was never beaten."""
    returns = np.concatenate([metrics["return"] for metrics in run.played.values()])
    starts = {found.observations[0].tobytes() for found in run.trajectories}
    highest = max([returns[0], *run.curve("eval_return"), *run.curve("return")])
    is_alike = np.allclose(returns, highest, 1e-6, 0) and (len(starts) > 1 or len(run.played) > 1)
    return is_alike and not run.diverged and not trivial(run)


def trivial(run: Evidence) -> str:
    luck = 3 * run.noise / len(run.played) ** 0.5
    if run.lead > max(luck, 0.02 * (run.floor - run.mean_of(RANDOM)), 1e-9 * abs(run.floor)):
        return ""
    # Where any play reaches the goal in the end, the better policy is the one that is there sooner.
    if not run.lead and run.score > 0 and run.length < 0.8 * run.mean_of(run.trivial, "length"):
        return ""
    action, share = run.baselines[run.trivial].action, run.at_end("top_action_share")
    other = f"always taking the action {action}" if action else "random play"
    alike = f" It took one action in {share:.0%} of its last training steps." * (share > 0.9)
    return f"The agent scores {shown(run.score)}, and {other} scores {shown(run.floor)}.{alike}"


def collapse(run: Evidence) -> str:
    curves = [curve for curve in run.curves_by_seed("eval_return") if len(curve) > 2]
    if not curves:
        return ""
    # One lucky evaluation is no peak.
    best = statistics.fmean(statistics.fmean(sorted(curve)[-2:]) for curve in curves)
    last = statistics.fmean(curve[-1] for curve in curves)
    if split(run) and min(map(max, curves)) < (run.floor + run.scores.max()) / 2:
        return ""  # Some seeds never learned, which is another matter.
    if best - run.floor <= 3 * run.curve_noise or best - last <= max(
        0.25 * (best - run.floor), 3 * run.curve_noise
    ):
        return ""
    return f"The seeds' evaluations reached {shown(best)} on average, and ended at {shown(last)}."


def split(run: Evidence, share: float = 0.5) -> str:
    """The worst seed lacks this `share` of the best one's lead over trivial play."""
    scores = [*run.scores, *[run.mean_of(RANDOM)] * len(run.diverged)]
    best, worst = max(scores), min(scores)
    if best - run.floor <= 4 * run.noise or best - worst <= max(
        share * (best - run.floor), 5 * run.noise
    ):
        return ""
    high = [score for score in scores if score > (best + worst) / 2]
    return (
        f"{len(high)} of {len(scores)} seeds score {shown(min(high))} or more, and the worst "
        f"{shown(worst)}."
    )


def still_improving(run: Evidence) -> str:
    curve = run.curve("eval_return")
    if len(curve) > 2:
        before = curve[: round(0.75 * len(curve))].max()
        if (
            curve[-1] - before > max(0.2 * (curve[-1] - run.floor), run.curve_noise)
            and curve[-1] > run.floor
        ):
            return (
                f"Its evaluations rose from {shown(before)} to {shown(curve[-1])} in the last "
                "quarter of training."
            )
    is_level = len(curve) > 2 and np.ptp(curve[-3:]) < 0.1 * run.lead
    if run.updates < FEW_UPDATES and not is_level and (sign := first(run)):
        return f"Training made only {run.updates:,} updates. {sign}"
    return ""


def late_start(run: Evidence) -> str:
    curve = run.curve("eval_return")
    if len(curve) < 4 or (usual := float(np.median(curve))) > run.floor + 0.6 * run.lead:
        return ""
    return f"Half of its evaluations were below {shown(usual)}, and it scores {shown(run.score)}."


def q_error(run: Evidence, at_least: float = Q_ERROR) -> str:
    if not (found := run.estimation) or abs(found.error) < at_least:
        return ""
    return (
        f"Q averages {shown(found.q)} where the policy then earned a discounted "
        f"{shown(found.earned)}."
    )


def divergence(run: Evidence) -> str:
    if run.diverged:
        return f"The loss or the weights of {len(run.diverged)} seed(s) stopped being finite."
    q, earned = np.abs(run.curve("max_q")), np.abs(run.curve("discounted_return"))
    if not (len(earned) and q[-1] > 10 * max(earned.max(), run.reward_size) and q[-1] > 10 * q[0]):
        return ""
    return (
        f"Q grew to {shown(run.curve('max_q')[-1])}, although no discounted return in training "
        f"averaged more than {shown(earned.max())} in size."
    )


def dormancy(run: Evidence) -> str:
    """To add to another symptom, since healthy networks have many dormant units too."""
    share = run.at_end("dormant_units")
    return f" {share:.0%} of the hidden units are dormant." * (share > 0.6)


def first(run: Evidence) -> str:
    """The plainest symptom, if there is any."""
    checks = (divergence, trivial, collapse, split, q_error)
    return next(filter(None, (check(run) for check in checks)), "")
