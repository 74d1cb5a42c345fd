"""Judging an agent against fixed policies that played the same episodes."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qsweep.pipeline.analysis.statistics import (
    Estimate,
    Verdict,
    estimate,
    judge,
    judge_differences,
)
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.config.write import aligned

BySeed = Mapping[Any, float]


@dataclass(frozen=True)
class AgainstBaseline:
    """A baseline's score, and the verdict on the agent against it."""

    mean: float
    iqm: Estimate
    verdict: Verdict
    """The verdict on the agent, from the IQM over seeds of its score minus the baseline's."""

    def to_dict(self) -> dict[str, Any]:
        difference = self.verdict.difference
        return {
            "return": {"mean": self.mean, **as_dict(self.iqm)},
            "verdict": self.verdict.word,
            "difference": as_dict(difference),
        }


def as_dict(interval: Estimate) -> dict[str, float | None]:
    """An estimate of an IQM, as it is written to JSON."""
    return {"iqm": interval.value, "low": interval.low, "high": interval.high}


def judge_against(
    agent: BySeed, baselines: Mapping[str, BySeed], maximize: bool = True, tasks: int = 1
) -> dict[str, AgainstBaseline]:
    """Judge an agent against each baseline, seed by seed.

    Args:
        agent: The agent's score for each seed.
        baselines: Each baseline's scores for the same seeds, by its name.
        tasks: The number of tasks whose verdicts share one error rate, which widens the intervals.
    """
    verdicts = {}
    for name, scores in baselines.items():
        verdicts[name] = AgainstBaseline(
            mean=statistics.fmean(scores.values()),
            iqm=estimate(list(scores.values())),
            verdict=judge_differences(
                [_lead(agent[seed], scores[seed]) for seed in agent], maximize, tasks
            ),
        )
    return verdicts


def have_moved(first_env: Mapping[str, BySeed], other_env: Mapping[str, BySeed]) -> bool:
    """Whether a trivial policy scores otherwise in one environment than in another.

    Each side has the baselines' scores by name and seed. Without any, the answer is yes.
    """
    names = [name for name in (RANDOM, CONSTANT) if name in first_env and name in other_env]
    for name in names:
        first = first_env[name]
        other = other_env[name]
        if first.keys() == other.keys():
            verdict = judge_differences([_lead(first[seed], other[seed]) for seed in first])
        else:
            verdict = judge(list(first.values()), list(other.values()))
        # Without an interval, nothing shows that a difference is luck.
        is_unexplained = verdict.difference.low is None and verdict.difference.value != 0
        if verdict.word != "cannot tell" or is_unexplained:
            return True
    return not names


def _lead(score: float, other: float) -> float:
    """`score` minus `other`, or 0 if they differ only by rounding.

    The same rewards may have been summed in another order.
    """
    return 0.0 if math.isclose(score, other, rel_tol=1e-9) else score - other


def baseline_table(verdicts: Mapping[str, AgainstBaseline], agent: str = "The agent") -> str:
    """The verdicts as a text table, followed by the reason for any that has no interval.

    Args:
        agent: What the heading calls the agent.
    """
    rows = [["Baseline", "Its score", f"{agent} minus it", "Verdict"]]
    reasons = []
    for name, baseline in verdicts.items():
        verdict = baseline.verdict
        rows.append([name, str(baseline.iqm), str(verdict.difference), verdict.word])
        if verdict.difference.low is None:
            reasons.append(verdict.reason)
    return "\n".join([aligned(rows), *dict.fromkeys(reasons)])
