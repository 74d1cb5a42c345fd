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
    """The result of `compare`: each agent's estimates, and its verdict against the baseline."""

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
    """The values of the params that differ between agents, by key and then by agent."""
    warnings: list[str]
    pictures: tuple[Path, ...] = ()
    against_baselines: dict[str, dict[str, dict[str, AgainstBaseline]]] = field(
        default_factory=dict
    )
    """The verdicts against the fixed policies that `evaluate` played, by agent, task and policy."""

    @property
    def label(self) -> str:
        """What the scores are called in headings and on axes."""
        return f"human-normalised {self.metric}" if self.normalised else self.metric

    @property
    def shown_statistics(self) -> list[str]:
        """The keys of `TITLES` to show. The optimality gap needs a target."""
        return [key for key in TITLES if key != "optimality_gap" or self.target is not None]

    def to_dict(self) -> dict[str, Any]:
        """The content of `comparison.json`."""
        return {
            "agents": {
                name: {key: asdict(estimate) for key, estimate in summary.estimates.items()}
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
                    task: {name: against.to_dict() for name, against in by_name.items()}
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
        """The comparison as text: the scores, verdicts, differing params and warnings."""
        sections = [self._scores()]
        sections += [self._verdict(name, matchup) for name, matchup in self.matchups.items()]
        for agent, by_task in self.against_baselines.items():
            for task, verdicts in by_task.items():
                table = baseline_table(verdicts, agent)
                sections.append(f"{agent} against the baselines on {task}\n{table}")
        sections.append(self._params())
        already_shown = [matchup.warning for matchup in self.matchups.values()]
        warnings = [warning for warning in self.warnings if warning not in already_shown]
        sections.append("\n".join(f"Warning: {warning}" for warning in warnings))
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
            f"\n{name} has no interval, as {iqm.describe()}."
            for name, summary in self.agents.items()
            if (iqm := summary.estimates["iqm"]).tied
        ]
        return f"{heading}\n\n{aligned(rows)}{''.join(ties)}"

    def _verdict(self, name: str, matchup: Matchup) -> str:
        lines = [
            f"{name} against {self.baseline}: {matchup.verdict.word}",
            f"  {matchup.verdict.reason}",
            f"  IQM difference {matchup.verdict.difference}, "
            f"probability of improvement {matchup.probability_of_improvement}",
        ]
        if matchup.warning:
            lines.append(f"  Warning: {matchup.warning}")
        return "\n".join(lines)

    def _params(self) -> str:
        if not self.differing_params:
            return ""
        names = next(iter(self.differing_params.values()))
        rows = [["Params that differ", *names]]
        for key, values in self.differing_params.items():
            cells = [
                value if isinstance(value, str) else json.dumps(value) for value in values.values()
            ]
            rows.append([key, *cells])
        return aligned(rows)


def _span(seeds: Mapping[str, int]) -> str:
    fewest = min(seeds.values())
    most = max(seeds.values())
    return str(most) if fewest == most else f"{fewest}-{most}"
