"""The result of a comparison, as data and as text."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis.baselines import AgainstBaseline, baseline_table
from qsweep.pipeline.analysis.statistics import CONFIDENCE, ERROR_RATE, Estimate, Verdict
from qsweep.pipeline.config.write import aligned

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}


@dataclass(frozen=True)
class AgentSummary:
    """One agent's estimates, keyed as `TITLES` is, and its count of seeds by task."""

    estimates: dict[str, Estimate]
    seeds: dict[str, int]


@dataclass(frozen=True)
class Matchup:
    """One agent against the baseline."""

    verdict: Verdict
    probability_of_improvement: Estimate
    warning: str = ""
    """Why the verdict may be about the environments and not the agents."""


@dataclass(frozen=True)
class Comparison:
    metric: str
    maximize: bool
    normalised: bool
    target: float | None
    """What the optimality gap is measured from. Raw scores have none unless one is given."""
    tasks: list[str]
    baseline: str
    agents: dict[str, AgentSummary]
    matchups: dict[str, Matchup]
    differing_params: dict[str, dict[str, Any]]
    """By key, then by agent."""
    warnings: list[str]
    pictures: tuple[Path, ...] = ()
    against_baselines: dict[str, dict[str, dict[str, AgainstBaseline]]] = field(
        default_factory=dict
    )
    """By agent, task and baseline, for the fixed policies that `evaluate` played beside it."""

    @property
    def label(self) -> str:
        return f"human-normalised {self.metric}" if self.normalised else self.metric

    @property
    def shown_statistics(self) -> list[str]:
        return [key for key in TITLES if key != "optimality_gap" or self.target is not None]

    def to_dict(self) -> dict[str, Any]:
        return {
            "agents": {
                name: {key: asdict(found) for key, found in summary.estimates.items()}
                | {"seeds": summary.seeds}
                for name, summary in self.agents.items()
            },
            "comparisons": [
                {
                    "agent": name,
                    "baseline": self.baseline,
                    "verdict": matchup.verdict.word,
                    "reason": matchup.verdict.reason,
                    "iqm_difference": asdict(matchup.verdict.difference),
                    "probability_of_improvement": asdict(matchup.probability_of_improvement),
                }
                for name, matchup in self.matchups.items()
            ],
            "against_baselines": {
                agent: {
                    task: {name: found.to_dict() for name, found in by_name.items()}
                    for task, by_name in by_task.items()
                }
                for agent, by_task in self.against_baselines.items()
            },
            "differing_params": self.differing_params,
            "tasks": self.tasks,
            "metric": self.metric,
            "maximize": self.maximize,
            "normalised": self.normalised,
            "target": self.target,
            "confidence": CONFIDENCE,
            "error_rate": ERROR_RATE,
            "warnings": self.warnings,
            "pictures": [picture.name for picture in self.pictures],
        }

    def table(self) -> str:
        said = [matchup.warning for matchup in self.matchups.values()]
        sections = [
            self._scores(),
            *(self._verdict(name, matchup) for name, matchup in self.matchups.items()),
            *(
                f"{agent} against the baselines on {task}\n{baseline_table(verdicts, agent)}"
                for agent, by_task in self.against_baselines.items()
                for task, verdicts in by_task.items()
            ),
            self._params(),
            "\n".join(f"Warning: {warning}" for warning in self.warnings if warning not in said),
        ]
        return "\n\n".join(section for section in sections if section)

    def __str__(self) -> str:
        return self.table()

    def _scores(self) -> str:
        where = self.tasks[0] if len(self.tasks) == 1 else f"{len(self.tasks)} tasks"
        direction = "" if self.maximize else ", lower is better"
        keys = self.shown_statistics
        rows = [["Agent", "Seeds", *(TITLES[key] for key in keys)]]
        for name, summary in self.agents.items():
            rows.append([name, _span(summary.seeds), *(str(summary.estimates[k]) for k in keys)])
        heading = f"Final {self.label} on {where}{direction} [95% interval over training seeds]"
        ties = [
            f"\n{name} has no interval, as {found.describe()}."
            for name, summary in self.agents.items()
            if (found := summary.estimates["iqm"]).tied
        ]
        return f"{heading}\n\n{aligned(rows)}{''.join(ties)}"

    def _verdict(self, name: str, matchup: Matchup) -> str:
        return (
            f"{name} against {self.baseline}: {matchup.verdict.word}\n"
            f"  {matchup.verdict.reason}\n"
            f"  IQM difference {matchup.verdict.difference}, "
            f"probability of improvement {matchup.probability_of_improvement}"
        ) + (f"\n  Warning: {matchup.warning}" if matchup.warning else "")

    def _params(self) -> str:
        if not self.differing_params:
            return ""
        names = next(iter(self.differing_params.values()))
        rows = [["Params that differ", *names]]
        for key, values in self.differing_params.items():
            rows.append(
                [key, *(v if isinstance(v, str) else json.dumps(v) for v in values.values())]
            )
        return aligned(rows)


def _span(seeds: Mapping[str, int]) -> str:
    fewest, most = min(seeds.values()), max(seeds.values())
    return str(most) if fewest == most else f"{fewest}-{most}"
