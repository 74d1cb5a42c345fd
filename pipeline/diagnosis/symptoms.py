"""Symptoms: signs in the scores and curves that a run is unwell, whatever its params are.

Each function says what was seen, with numbers, or gives an empty string.
"""

import numpy as np

from qsweep.pipeline.analysis.statistics import format_score as shown
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.schema import RANDOM
from qsweep.pipeline.diagnosis.evidence import LUCKY_ERRORS, Evidence

Q_ERROR = 0.4
"""The error in Q that is a symptom, as a share of the returns' size.

Healthy runs stay within a fifth.
"""
FEW_UPDATES = 2000
"""The number of updates below which a run may simply have been too short."""
MIN_EPSILON = 0.02
"""The mean epsilon below which a run has hardly explored."""


def is_unbeaten(run: Evidence) -> bool:
    """Whether every scored episode earns one return, and nothing hints at a higher one."""
    returns = np.concatenate([metrics["return"] for metrics in run.played.values()])
    starts = {trajectory.observations[0].tobytes() for trajectory in run.trajectories}
    highest = max([returns[0], *run.curve("eval_return"), *run.curve("return")])
    is_alike = np.allclose(returns, highest, 1e-6, 0) and (len(starts) > 1 or len(run.played) > 1)
    return is_alike and not (run.diverged or trivial(run) or below_a_rule(run) or unpaid(run))


def scored(run: Evidence) -> str:
    """The run's score as text, which says what statistic it is."""
    seeds = len(run.scores)
    return f"{shown(run.score)} (the IQM of {seeds} seeds)" if seeds > 1 else shown(run.score)


def _against(run: Evidence, baseline: str, label: str) -> str:
    """A baseline's row of the table of verdicts, as two sentences."""
    row = run.verdicts[baseline]
    return (
        f"The agent scores {scored(run)}, and {label} scores {shown(row.iqm.value)}. On the same "
        f"episodes, the agent minus it is {row.verdict.difference}."
    )


def trivial(run: Evidence) -> str:
    """Describe a lead over a trivial policy that neither the seeds nor the episodes bear out."""
    word = run.verdicts[run.trivial].verdict.word
    above_random = run.floor - run.verdicts[RANDOM].iqm.value
    if word == "better" or run.lead > max(run.luck, 0.02 * above_random):
        return ""
    # Where any play reaches the goal in the end, the better policy is the one that is there sooner.
    if not run.lead and run.score > 0 and run.length < 0.8 * run.length_of(run.trivial):
        return ""
    action = run.baselines[run.trivial].action
    label = f"always taking the action {action}" if action else "random play"
    symptom = _against(run, run.trivial, label)
    share = run.at_end("top_action_share")
    if share > 0.9:
        symptom += f" It took one action in {share:.0%} of its last training steps."
    return symptom


def below_a_rule(run: Evidence) -> str:
    """Describe a loss to the best of the user's rules that the agent loses to.

    The table's verdict decides. Only where it has no interval do the episodes decide instead.
    """
    for name in sorted(run.rules, key=run.lead_over):
        verdict = run.verdicts[name].verdict
        is_beyond_luck = verdict.difference.low is None and run.lead_over(name) < -run.luck
        if verdict.word == "worse" or is_beyond_luck:
            return _against(run, name, f"your baseline {name}")
    return ""


def unpaid(run: Evidence) -> str:
    """Describe a policy that only avoids costs, where no play has met a positive reward.

    That is all there is to learn if no action leads anywhere, or if a cost ends the episode.
    """
    if run.is_bandit or run.length > 1.25 * run.length_of(RANDOM):
        return ""
    seen = [*run.scores.values(), *run.rewards, *run.random_rewards]
    seen += [value for curve in run.curves_by_seed("return") for value in curve]
    unpaid_share = np.mean(run.rewards == 0)
    if max(seen) > 0 or unpaid_share < 0.75:
        return ""
    return (
        f"The agent scores {scored(run)}. {unpaid_share:.0%} of its scored steps pay nothing, and "
        "neither it nor random play met a positive reward."
    )


def ends_early(run: Evidence) -> str:
    """Describe episodes that end well before their time limit, although every step pays."""
    limit = run.task.declared_cap
    lengths = np.concatenate([metrics["length"] for metrics in run.played.values()])
    always_pays = all((trajectory.rewards[:-1] > 0).all() for trajectory in run.trajectories)
    if not (limit and always_pays and np.ptp(lengths) and run.length < 0.85 * limit):
        return ""
    return (
        f"Every step pays, but the scored episodes end after {run.length:.0f} steps on average, "
        f"of a possible {limit:,}."
    )


def runs_down(run: Evidence) -> str:
    """Describe rewards that fall after an episode's start, by more than the agent's whole lead."""
    steps = round(2 * run.horizon)
    rates = [
        (trajectory.rewards[:steps].mean(), trajectory.rewards[steps:].mean())
        for trajectory in run.trajectories
        if len(trajectory.rewards) > steps
    ]
    if len(rates) < 2:
        return ""
    early, late = np.array(rates).T
    falls = early - late
    luck = LUCKY_ERRORS * falls.std(ddof=1) / len(falls) ** 0.5
    if falls.mean() <= max(luck, run.lead / run.length, 0):
        return ""
    return (
        f"A step pays {shown(early.mean())} on average in an episode's first {steps} steps, and "
        f"{shown(late.mean())} after them."
    )


def falls_short(run: Evidence) -> str:
    """Describe steps that earn far less than the policy's best steps do."""
    best = np.quantile(run.rewards, 0.95)
    if (best - run.rewards.mean()) * run.length <= 0.1 * abs(run.lead):
        return ""
    return (
        f"A scored step pays {shown(run.rewards.mean())} on average, and the best twentieth of "
        f"them {shown(best)} or more."
    )


def drowned(run: Evidence) -> str:
    """Describe steps that fall short, where Q's errors dwarf what the choice of action changes."""
    estimation = run.estimation
    gap = run.at_end("action_gap")
    shortfall = falls_short(run)
    if not (shortfall and estimation and estimation.miss > 10 * gap):
        return ""
    return (
        f"{shortfall} Q misses the return by about {shown(estimation.miss)}, while the best two "
        f"actions differ by {shown(gap)}."
    )


def collapse(run: Evidence) -> str:
    """Describe evaluations that ended well below their peak."""
    curves = [curve for curve in run.curves_by_seed("eval_return") if len(curve) > 2]
    if not curves:
        return ""
    # One lucky evaluation is no peak.
    best = iqm([np.mean(sorted(curve)[-2:]) for curve in curves])
    last = iqm([curve[-1] for curve in curves])
    if split(run) and min(map(max, curves)) < (run.floor + max(run.scores.values())) / 2:
        return ""  # Some seeds never learned, which is another matter.
    peak_lead = best - run.floor
    luck = LUCKY_ERRORS * run.curve_noise
    if peak_lead <= luck or best - last <= max(0.25 * peak_lead, luck):
        return ""
    return f"Evaluations during training peaked at {shown(best)}, and ended at {shown(last)}."


def split(run: Evidence, share: float = 0.5) -> str:
    """Describe seeds whose worst lacks this `share` of the best one's lead over trivial play."""
    scores = list(run.scores.values())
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


def of_scores(run: Evidence) -> str:
    """The plainest sign that the policy could score more, if there is any."""
    checks = (trivial, below_a_rule, collapse, split, ends_early)
    return next(filter(None, (check(run) for check in checks)), "")


def first(run: Evidence) -> str:
    """The plainest symptom, if there is any."""
    return divergence(run) or of_scores(run) or q_error(run)


def looked_for(run: Evidence) -> list[str]:
    """The symptoms that this run has the data to show, each as a phrase."""
    has_curve = len(run.curve("eval_return")) > 2
    is_testable = {
        "a tie with a trivial policy": True,
        "a loss to your own baselines": bool(run.rules),
        "seeds that split": len(run.scores) > 1,
        "a collapse": has_curve and run.updates >= FEW_UPDATES,
        "a curve that still rises": has_curve,
        "Q-values that diverge": bool(len(run.curve("discounted_return"))) or bool(run.estimation),
    }
    return [phrase for phrase, has_data in is_testable.items() if has_data]
