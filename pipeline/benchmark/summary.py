"""What a study's scores come to: one scale for its tasks, verdicts, and reasons for caution."""

import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qsweep.pipeline.analysis.baselines import (
    AgainstBaseline,
    baseline_table,
    have_moved,
    judge_against,
)
from qsweep.pipeline.analysis.compare import compare_scores
from qsweep.pipeline.analysis.comparison import Comparison, Matchup
from qsweep.pipeline.analysis.curves import Band, band, returns
from qsweep.pipeline.analysis.statistics import (
    Estimate,
    Scale,
    estimate,
    from_random_to_best,
    judge,
)
from qsweep.pipeline.benchmark.cells import Cell
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.config.search_schema import BenchmarkConfig
from qsweep.pipeline.config.variants import is_under
from qsweep.pipeline.config.write import aligned
from qsweep.pipeline.diagnosis.diagnose import diagnose
from qsweep.pipeline.diagnosis.evidence import TRACED_SEEDS, Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.evaluation.baselines import Baseline, score_baselines
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.task.same_task import scored_env
from qsweep.pipeline.task.task import Task

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class BenchmarkResult:
    """What `benchmark` found."""

    scores: list[dict[str, Any]]
    """Each run's agent, task, seed and score, as in scores.csv."""
    table: dict[str, dict[str, Estimate | None]]
    """By task and then by agent, the IQM over seeds. It is None if every seed failed."""
    comparison: Comparison
    """Of the normalised scores. Its `against_baselines` are in each task's own units."""
    verdicts: list[str]
    cautions: list[str]
    failures: list[dict[str, Any]]
    """Each failed run's agent, task, seed and error."""
    report: Path

    def to_pandas(self) -> "pandas.DataFrame":
        """The final scores, with a row for each run."""
        import pandas

        return pandas.DataFrame(self.scores)

    def __str__(self) -> str:
        rows = [["Task", *next(iter(self.table.values()))]]
        for task, by_agent in self.table.items():
            rows.append([task, *(str(found or "failed") for found in by_agent.values())])
        return "\n\n".join(
            [
                f"Final return, as the IQM over seeds [95% interval]\n\n{aligned(rows)}",
                *self.verdicts,
                *(
                    f"{agent} against the baselines on {task}\n{baseline_table(verdicts, agent)}"
                    for agent, by_task in self.comparison.against_baselines.items()
                    for task, verdicts in by_task.items()
                ),
                *(f"Warning: {caution}" for caution in self.cautions),
                f"See {self.report}.",
            ]
        )


@dataclass
class Outcome:
    """What came of one cell."""

    cell: Cell
    task: Task
    baselines: dict[str, Baseline]
    tuned: Point = field(default_factory=dict)
    records: list[RunRecord] = field(default_factory=list)
    """The record of each seed that did not fail."""
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def scores(self) -> dict[int, float]:
        """The score of each seed that did not fail. One that diverged has random play's."""
        return {record.seed: record.scores["return"] for record in self.records if record.scores}

    @property
    def diverged(self) -> list[int]:
        return [record.seed for record in self.records if record.status == "diverged"]

    @property
    def rows(self) -> list[Row]:
        """Every seed's learning curves."""
        return [row for record in self.records for row in record.curve]

    @property
    def not_portable(self) -> list[str]:
        return self.records[-1].not_portable if self.records else []

    @property
    def baseline_scores(self) -> dict[str, dict[int, float]]:
        return {name: found.scores() for name, found in self.baselines.items()}

    @property
    def random_return(self) -> float:
        return statistics.fmean(self.baselines[RANDOM].scores().values())

    @property
    def counted(self) -> dict[int, float]:
        """A failed run may have been the worst, so it counts as that, or as random if lower."""
        scores = self.scores
        lowest = min(scores.values(), default=math.inf)
        random = self.baselines[RANDOM].scores()
        return {
            seed: scores.get(seed, min(lowest, score)) for seed, score in sorted(random.items())
        }

    @cached_property
    def iqm(self) -> Estimate | None:
        return estimate(list(self.counted.values())) if self.scores else None

    def diagnosis(self) -> list[Finding]:
        """Its findings, whose keys to try are in the places where they reach this cell."""
        cell = self.cell
        baselines = self.baselines
        if cell.condition:  # The curves are of training's conditions.
            seeds = [record.seed for record in self.records[:TRACED_SEEDS]]
            baselines = score_baselines(self.task, seeds)
        found = diagnose(Evidence.of_runs(self.task, self.records, baselines))
        places = {key: at for one in found for key in one.to_try if (at := cell.place_of(key))}
        return [finding.set_in(places) for finding in found]

    def curve(self, column: str) -> Band:
        return band(returns(self.rows, column, self.diverged, self.random_return), "return")


SEEDS_FOR_A_PAPER = 5
CONDITIONS = (
    *("env.kwargs", "env.reset_options", "env.wrappers", "env.teams", "env.atari", "evaluate"),
    *("train.total_steps", "train.total_episodes"),
)
"""Agents that differ in these have not been given the same problem."""


class BenchmarkSummary:
    def __init__(self, outcomes: Sequence[Outcome], study: BenchmarkConfig) -> None:
        self.outcomes, self.config = outcomes, study
        self.by_task: dict[str, dict[str, Outcome]] = {}
        for outcome in outcomes:
            self.by_task.setdefault(outcome.cell.task, {})[outcome.cell.agent] = outcome
        self.agents = list(dict.fromkeys(outcome.cell.agent for outcome in outcomes))
        self.has_references = outcomes[0].cell.reference is not None
        self.random = {
            task: outcomes[self.agents[0]].random_return for task, outcomes in self.by_task.items()
        }
        evaluates = all(outcome.cell.config.train.evaluates for outcome in outcomes)
        self.curve_column = "eval_return" if evaluates else "return"
        self.curves = {
            task: {agent: outcome.curve(self.curve_column) for agent, outcome in outcomes.items()}
            for task, outcomes in self.by_task.items()
        }
        self.scales = {task: self._scale(task) for task in self.by_task}

        tasks = list(self.by_task)
        self.normalised = {
            agent: [self._normalised(task, agent) for task in tasks] for agent in self.agents
        }
        against = {
            agent: {task: self._against_baselines(task, agent) for task in tasks}
            for agent in self.agents
        }
        comparison = compare_scores(self.normalised, tasks, self.agents)
        matchups = {
            agent: self._on_one_scale(agent, matchup)
            for agent, matchup in comparison.matchups.items()
        }
        self.comparison = replace(comparison, matchups=matchups, against_baselines=against)

    def _on_one_scale(self, agent: str, matchup: Matchup) -> Matchup:
        if not (tasks := self._tasks_on_other_scales(agent)):
            return matchup
        reason = (
            f"On {', '.join(tasks)}, the two have other observations or actions, and trivial "
            "policies score otherwise too, so their scores are not on one scale."
        )
        return replace(matchup, verdict=matchup.verdict.withheld(reason))

    def _tasks_on_other_scales(self, agent: str) -> list[str]:
        """Those on which it could not play the baseline's environment, and that shows."""
        pairs = {task: (one[agent], one[self.agents[0]]) for task, one in self.by_task.items()}
        return [
            task
            for task, (ours, theirs) in pairs.items()
            if scored_env(ours.cell.scored_config) != scored_env(theirs.cell.scored_config)
            and have_moved(ours.baseline_scores, theirs.baseline_scores)
        ]

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """By cell, the diagnosis of the best agent on each task where none has learned."""
        found = {}
        for task, outcomes in self.by_task.items():
            leads = {
                agent: min(
                    verdicts[task][name].verdict.difference.value
                    for name in (RANDOM, CONSTANT)
                    if name in verdicts[task]
                )
                for agent, verdicts in self.comparison.against_baselines.items()
            }
            best = outcomes[max(leads, key=leads.__getitem__)]
            if max(leads.values()) <= 0 and best.records:
                found[best.cell.name] = best.diagnosis()
        return {name: findings for name, findings in found.items() if findings}

    def _against_baselines(self, task: str, agent: str) -> dict[str, AgainstBaseline]:
        outcome = self.by_task[task][agent]
        return judge_against(outcome.counted, outcome.baseline_scores, tasks=len(self.by_task))

    @property
    def baseline_levels(self) -> dict[str, dict[str, float]]:
        """By task and name."""
        by_task = self.comparison.against_baselines[self.agents[0]]
        return {
            task: {name: found.iqm.value for name, found in verdicts.items()}
            for task, verdicts in by_task.items()
        }

    def _scale(self, task: str) -> Scale:
        outcomes = list(self.by_task[task].values())
        scores = [score for outcome in outcomes for score in outcome.scores.values()]
        return outcomes[0].cell.reference or from_random_to_best(self.random[task], scores)

    def _normalised(self, task: str, agent: str) -> np.ndarray:
        return np.array(list(map(self.scales[task], self.by_task[task][agent].counted.values())))

    @property
    def label(self) -> str:
        return "human-normalised score" if self.has_references else "normalised score"

    @property
    def normalisation(self) -> str:
        if self.has_references:
            return "0 is each task's random reference score, and 1 its human one."
        return (
            "0 is a random policy's return on each task, and 1 that of the study's best run on it."
        )

    @property
    def scores(self) -> list[dict[str, Any]]:
        has_failures = bool(self.failures)
        return [
            {"agent": outcome.cell.agent, "task": outcome.cell.task, "seed": seed, "score": score}
            | ({"failed": int(seed in outcome.failures)} if has_failures else {})
            for outcome in self.outcomes
            for seed, score in outcome.counted.items()
        ]

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [
            {"agent": outcome.cell.agent, "task": outcome.cell.task, "seed": seed, "error": error}
            for outcome in self.outcomes
            for seed, error in outcome.failures.items()
        ]

    def verdicts(self) -> list[tuple[str, str, str]]:
        """For each agent but the baseline: the word, one sentence, and the evidence for it."""
        baseline = self.comparison.baseline
        found: list[tuple[str, str, str]] = []
        for agent, matchup in self.comparison.matchups.items():
            verdict, chance = matchup.verdict, matchup.probability_of_improvement
            claim = f"{agent} is {verdict.word} than {baseline}."
            if verdict.word == "cannot tell":
                claim = f"This study cannot tell {agent} from {baseline}."
            evidence = (
                f"{verdict.reason} The difference in the IQM of the {self.label} is "
                f"{verdict.difference}, and the probability of improvement is {chance}."
            )
            found.append((verdict.word, claim, evidence + self._task_by_task(agent, baseline)))
        return found

    def _task_by_task(self, agent: str, baseline: str) -> str:
        """An aggregate hides a gain on one task behind a loss on another."""
        if len(self.by_task) == 1:
            return ""
        found = {
            task: judge(
                list(outcomes[agent].counted.values()),
                list(outcomes[baseline].counted.values()),
                paired=True,
                comparisons=len(self.by_task),
            )
            for task, outcomes in self.by_task.items()
            if task not in self._tasks_on_other_scales(agent)
        }
        parts = [
            f"{verdict.word} on {task}, by {verdict.difference}"
            for task, verdict in found.items()
            if verdict.word != "cannot tell"
        ]
        lead = (
            f" Judged task by task, with intervals that are widened for {len(found)} tasks, it is"
        )
        return f"{lead} {'; '.join(parts)}." if parts else ""

    def cautions(self) -> Iterator[str]:
        if (seeds := len(self.config.seeds)) < SEEDS_FOR_A_PAPER:
            consequence = "One seed gives no interval" if seeds == 1 else "The intervals are rough"
            yield (
                f"There are too few seeds ({seeds}). {consequence}, and a real difference can "
                f"easily be missed. Use at least {SEEDS_FOR_A_PAPER}, and 10 if you can."
            )
        for outcome in self.outcomes:
            name = outcome.cell.name
            if outcome.failures:
                error = next(iter(outcome.failures.values()))
                seeds_lost = _seeds(outcome.failures)
                yield f"{name}: {seeds_lost} failed, scoring as random play or worse. {error}"
            if outcome.diverged:
                yield f"{name}: {_seeds(outcome.diverged)} diverged, scoring as random play."
        for name, findings in self.findings.items():
            yield f"No agent beat a trivial policy, not even {name}. {findings[0]}"
        for task in self.by_task:
            yield from self._cautions_on(task)
        if len(self.comparison.matchups) > 1:
            yield (
                f"There are {len(self.comparison.matchups)} verdicts, and each has its own chance "
                "of being luck. Confirm the best agent on fresh seeds."
            )

    def _cautions_on(self, task: str) -> Iterator[str]:
        outcomes = list(self.by_task[task].values())
        scores = [score for outcome in outcomes for score in outcome.scores.values()]
        if not self.has_references and max(scores, default=math.inf) <= self.random[task]:
            yield (
                f"No run beat the random policy on {task}. Its normalised scores therefore go "
                "from -1, for the worst run, to 0, for the random policy."
            )
        if others := [outcome.cell.agent for outcome in outcomes if outcome.cell.condition]:
            yield (
                f"On {task}, {', '.join(others)} trained in a changed environment. The final "
                "scores are of the task's own, and the curves are not."
            )
        configs = [outcome.cell.scored_config for outcome in outcomes]
        params = [
            dict(flatten(c.to_dict() | {"env": c.env.as_scored.model_dump()})) for c in configs
        ]
        keys = sorted({key for values in params for key in values if is_under(key, CONDITIONS)})
        keys = [key for key in keys if not is_under(key, ("evaluate.conditions",))]
        differing = [key for key in keys if len({repr(values.get(key)) for values in params}) > 1]
        # An empty section is a key of its own, beside those of one that has entries.
        if named := [key for key in differing if all(values.get(key) != {} for values in params)]:
            yield f"On {task}, the agents were given different conditions: {', '.join(named)}."

    def result(self, report: Path) -> BenchmarkResult:
        return BenchmarkResult(
            self.scores,
            {
                task: {a: outcome.iqm for a, outcome in outcomes.items()}
                for task, outcomes in self.by_task.items()
            },
            self.comparison,
            [f"{claim} {evidence}" for _, claim, evidence in self.verdicts()],
            list(self.cautions()),
            self.failures,
            report,
        )


def _seeds(seeds: Collection[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
