"""Judging an agent against fixed policies that played the same episodes."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from qsweep.pipeline.analysis.statistics import (
    Estimate,
    Verdict,
    estimate,
    format_score,
    judge,
    judge_differences,
)
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.config.write import aligned

BySeed = Mapping[Any, float]
MetricsBySeed = Mapping[Any, Mapping[str, float]]

TABLE_WIDTH = 80
"""The most characters in a line of the table of metrics, unless one column needs more."""


@dataclass(frozen=True)
class AgainstBaseline:
    """A baseline's score, and the verdict on the agent against it."""

    mean: float
    iqm: Estimate
    verdict: Verdict
    """The verdict on the agent, from the IQM over seeds of its score minus the baseline's."""
    metrics: Mapping[str, Estimate] = field(default_factory=dict, compare=False)
    """The baseline's IQM of each metric of the evaluation, once `with_metrics` has added them."""
    agent_metrics: Mapping[str, Estimate] = field(default_factory=dict, compare=False)
    """The agent's IQM of each metric, likewise."""

    def to_dict(self) -> dict[str, Any]:
        difference = self.verdict.difference
        entries = {
            "return": {"mean": self.mean, **as_dict(self.iqm)},
            "verdict": self.verdict.word,
            "difference": as_dict(difference),
        }
        others = {name: as_dict(iqm) for name, iqm in self.metrics.items() if name not in entries}
        return entries | others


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


def with_metrics(
    verdicts: Mapping[str, AgainstBaseline],
    agent: MetricsBySeed,
    baselines: Mapping[str, MetricsBySeed],
) -> dict[str, AgainstBaseline]:
    """The verdicts with each metric of the evaluation, which their tables and logs then show.

    Args:
        agent: The agent's metrics for each seed.
        baselines: Each baseline's metrics for each seed, by its name in `verdicts`.
    """
    agent_metrics = _metric_iqms(agent)
    return {
        name: replace(against, metrics=_metric_iqms(baselines[name]), agent_metrics=agent_metrics)
        for name, against in verdicts.items()
    }


def _metric_iqms(by_seed: MetricsBySeed) -> dict[str, Estimate]:
    """The IQM of each metric that all seeds have, but for `capped`, which `length` tells too."""
    seeds = list(by_seed.values())
    return {
        name: estimate([metrics[name] for metrics in seeds])
        for name in next(iter(seeds), ())
        if name != "capped" and all(name in metrics for metrics in seeds)
    }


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

    Verdicts that went through `with_metrics` get a second table, of all the metrics.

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
    table = "\n".join([aligned(rows), *dict.fromkeys(reasons)])
    return "\n\n".join([table, *_metric_tables(verdicts, agent)])


def metric_rows(verdicts: Mapping[str, AgainstBaseline], agent: str) -> list[list[str]]:
    """The cells of a table with a row for each player and a column for each metric's IQM.

    The first row has the headings. There are no rows if the verdicts have no metrics.
    """
    players = [(agent, against.agent_metrics) for against in list(verdicts.values())[:1]]
    players += [(name, against.metrics) for name, against in verdicts.items()]
    names = list(dict.fromkeys(name for _, metrics in players for name in metrics))
    rows = [
        [player, *(format_score(metrics[name].value) if name in metrics else "" for name in names)]
        for player, metrics in players
        if metrics
    ]
    return [["IQM of", *names], *rows] if rows else []


def _metric_tables(verdicts: Mapping[str, AgainstBaseline], agent: str) -> list[str]:
    """The `metric_rows` as text, in as many tables as it takes to fit a terminal."""
    rows = metric_rows(verdicts, agent)
    if not rows:
        return []
    players, *columns = zip(*rows, strict=True)

    def as_text(group: list[tuple[str, ...]]) -> str:
        return aligned(list(zip(players, *group, strict=True)))

    groups = [columns[:1]]
    for column in columns[1:]:
        lines = as_text([*groups[-1], column]).splitlines()
        if max(map(len, lines)) <= TABLE_WIDTH:
            groups[-1].append(column)
        else:
            groups.append([column])
    return list(map(as_text, groups))
