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
    """Its `difference` is the IQM over seeds of the agent's score minus the baseline's."""

    def to_dict(self) -> dict[str, Any]:
        difference = self.verdict.difference
        return {
            "return": {"mean": self.mean, **as_dict(self.iqm)},
            "verdict": self.verdict.word,
            "difference": as_dict(difference),
        }


def as_dict(found: Estimate) -> dict[str, float | None]:
    return {"iqm": found.value, "low": found.low, "high": found.high}


def judge_against(
    agent: BySeed, baselines: Mapping[str, BySeed], maximize: bool = True, tasks: int = 1
) -> dict[str, AgainstBaseline]:
    """The verdicts on several `tasks` share one error rate, which widens their intervals."""
    return {
        name: AgainstBaseline(
            statistics.fmean(scores.values()),
            estimate(list(scores.values())),
            judge_differences(
                [_lead(agent[seed], scores[seed]) for seed in agent], maximize, tasks
            ),
        )
        for name, scores in baselines.items()
    }


def have_moved(ours: Mapping[str, BySeed], theirs: Mapping[str, BySeed]) -> bool:
    """Whether a trivial policy scores otherwise in one environment than in another.

    Each side has the baselines' scores by name and seed. Without any, the answer is yes.
    """
    names = [name for name in (RANDOM, CONSTANT) if name in ours and name in theirs]
    for name in names:
        first, other = ours[name], theirs[name]
        if first.keys() == other.keys():
            verdict = judge_differences([_lead(first[seed], other[seed]) for seed in first])
        else:
            verdict = judge(list(first.values()), list(other.values()))
        # Without an interval, nothing shows that a difference is luck.
        is_unexplained = verdict.difference.low is None and verdict.difference.value != 0
        if verdict.word != "cannot tell" or is_unexplained:
            return True
    return not names


def _lead(ours: float, theirs: float) -> float:
    """The same rewards may have been summed in another order."""
    return 0.0 if math.isclose(ours, theirs, rel_tol=1e-9) else ours - theirs


def baseline_table(verdicts: Mapping[str, AgainstBaseline], agent: str = "The agent") -> str:
    """With the reason for any verdict that has no interval beside it."""
    rows = [["Baseline", "Its score", f"{agent} minus it", "Verdict"]]
    for name, found in verdicts.items():
        rows.append([name, str(found.iqm), str(found.verdict.difference), found.verdict.word])
    bare = [found.verdict for found in verdicts.values() if found.verdict.difference.low is None]
    return "\n".join([aligned(rows), *dict.fromkeys(verdict.reason for verdict in bare)])
