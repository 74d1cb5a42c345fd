"""What a benchmark's scores come to: one scale for its tasks, verdicts, and warnings."""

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
    with_metrics,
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
from qsweep.pipeline.task.evaluation_plan import plan_evaluations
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
    """The IQM over seeds, by task and then by agent. It is None if every seed failed."""
    comparison: Comparison
    """The comparison of the normalised scores. Its `against_baselines` are in each task's units."""
    verdicts: list[str]
    """The verdict on each agent but the baseline, with the evidence for it."""
    cautions: list[str]
    """Warnings about the results, such as too few seeds or diverged runs."""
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
            rows.append([task, *(str(iqm or "failed") for iqm in by_agent.values())])
        paragraphs = [f"Final return, as the IQM over seeds [95% interval]\n\n{aligned(rows)}"]
        paragraphs += self.verdicts
        for agent, by_task in self.comparison.against_baselines.items():
            for task, verdicts in by_task.items():
                table = baseline_table(verdicts, agent)
                paragraphs.append(f"{agent} against the baselines on {task}\n{table}")
        paragraphs += [f"Warning: {warning}" for warning in self.cautions]
        paragraphs.append(f"See {self.report}.")
        return "\n\n".join(paragraphs)


@dataclass
class Outcome:
    """What came of one cell."""

    cell: Cell
    task: Task
    baselines: dict[str, Baseline]
    tuned: Point = field(default_factory=dict)
    """The values that tuning chose, if the cell was tuned."""
    records: list[RunRecord] = field(default_factory=list)
    """The record of each seed that did not fail."""
    failures: dict[int, str] = field(default_factory=dict)
    """The error of each seed that failed."""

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
        return {name: baseline.scores() for name, baseline in self.baselines.items()}

    @property
    def random_return(self) -> float:
        return statistics.fmean(self.baselines[RANDOM].scores().values())

    @property
    def counted(self) -> dict[int, float]:
        """The score that each seed counts with, including those that failed.

        A failed run may have been the worst, so it counts as that, or as random play if lower.
        """
        scores = self.scores
        lowest = min(scores.values(), default=math.inf)
        random = self.baselines[RANDOM].scores()
        return {
            seed: scores.get(seed, min(lowest, score)) for seed, score in sorted(random.items())
        }

    @cached_property
    def iqm(self) -> Estimate | None:
        """The IQM of the counted scores, or None if every seed failed."""
        return estimate(list(self.counted.values())) if self.scores else None

    def diagnosis(self) -> list[Finding]:
        """The cell's findings, whose keys to try are in the places where they reach this cell."""
        cell = self.cell
        baselines = self.baselines
        if cell.condition:  # The curves are of training's conditions.
            seeds = [record.seed for record in self.records[:TRACED_SEEDS]]
            baselines = score_baselines(self.task, seeds)
        findings = diagnose(Evidence.of_runs(self.task, self.records, baselines))
        places = {}
        for finding in findings:
            for key in finding.to_try:
                if place := cell.place_of(key):
                    places[key] = place
        return [finding.set_in(places) for finding in findings]

    def curve(self, column: str) -> Band:
        """The learning curve over all seeds, from this column of their rows."""
        return band(returns(self.rows, column, self.diverged, self.random_return), "return")


SEEDS_FOR_A_PAPER = 5
CONDITIONS = (
    "env.kwargs",
    "env.reset_options",
    "env.wrappers",
    "env.teams",
    "env.atari",
    "evaluate",
    "train.total_steps",
    "train.total_episodes",
)
"""The keys that define the problem. Agents that differ in them have not been given the same one."""


class BenchmarkSummary:
    """The comparison of a benchmark's agents, of which the first is the baseline for the others."""

    def __init__(self, outcomes: Sequence[Outcome], config: BenchmarkConfig) -> None:
        self.outcomes = outcomes
        self.config = config
        self.by_task: dict[str, dict[str, Outcome]] = {}
        for outcome in outcomes:
            self.by_task.setdefault(outcome.cell.task, {})[outcome.cell.agent] = outcome
        self.agents = list(dict.fromkeys(outcome.cell.agent for outcome in outcomes))
        self.has_references = outcomes[0].cell.reference is not None
        self.random = {
            task: by_agent[self.agents[0]].random_return for task, by_agent in self.by_task.items()
        }
        evaluates = all(plan_evaluations(outcome.task).period for outcome in outcomes)
        self.curve_column = "eval_return" if evaluates else "return"
        self.curves = {
            task: {agent: outcome.curve(self.curve_column) for agent, outcome in by_agent.items()}
            for task, by_agent in self.by_task.items()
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
        """The matchup, with its verdict withheld if the two agents' scores are not on one scale."""
        tasks = self._tasks_on_other_scales(agent)
        if not tasks:
            return matchup
        reason = (
            f"On {', '.join(tasks)}, the two have other observations or actions, and trivial "
            "policies score otherwise too, so their scores are not on one scale."
        )
        return replace(matchup, verdict=matchup.verdict.withheld(reason))

    def _tasks_on_other_scales(self, agent: str) -> list[str]:
        """The tasks on which the agent's scores cannot be compared with the baseline agent's.

        There it could not play that agent's environment, and trivial policies score otherwise too.
        """
        tasks = []
        for task, by_agent in self.by_task.items():
            outcome = by_agent[agent]
            baseline = by_agent[self.agents[0]]
            if scored_env(outcome.cell.scored_config) == scored_env(baseline.cell.scored_config):
                continue
            if have_moved(outcome.baseline_scores, baseline.baseline_scores):
                tasks.append(task)
        return tasks

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """The diagnosis of the best agent on each task where none has learned, by cell name."""
        diagnoses = {}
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
                diagnoses[best.cell.name] = best.diagnosis()
        return {name: findings for name, findings in diagnoses.items() if findings}

    def _against_baselines(self, task: str, agent: str) -> dict[str, AgainstBaseline]:
        outcome = self.by_task[task][agent]
        verdicts = judge_against(outcome.counted, outcome.baseline_scores, tasks=len(self.by_task))
        # A failed run has no metrics, and the other runs alone might flatter the agent.
        records = [] if outcome.failures else outcome.records
        agent_metrics = {record.seed: record.scores for record in records if record.scores}
        by_name = {name: baseline.by_seed for name, baseline in outcome.baselines.items()}
        return with_metrics(verdicts, agent_metrics, by_name)

    @property
    def baseline_levels(self) -> dict[str, dict[str, float]]:
        """The IQM of each baseline policy by task and name, to draw beside learning curves.

        Scores on a list of cases are left out, since no curve is of those cases.
        """
        agent = self.agents[0]
        by_task = {
            task: {} if self.by_task[task][agent].task.cases else verdicts
            for task, verdicts in self.comparison.against_baselines[agent].items()
        }
        return {
            task: {name: against.iqm.value for name, against in verdicts.items()}
            for task, verdicts in by_task.items()
        }

    def _scale(self, task: str) -> Scale:
        outcomes = list(self.by_task[task].values())
        scores = [score for outcome in outcomes for score in outcome.scores.values()]
        return outcomes[0].cell.reference or from_random_to_best(self.random[task], scores)

    def _normalised(self, task: str, agent: str) -> np.ndarray:
        scale = self.scales[task]
        return np.array([scale(score) for score in self.by_task[task][agent].counted.values()])

    @property
    def label(self) -> str:
        return "human-normalised score" if self.has_references else "normalised score"

    @property
    def normalisation(self) -> str:
        """A sentence that says what the normalised scores 0 and 1 are."""
        if self.has_references:
            return "0 is each task's random reference score, and 1 its human one."
        return (
            "0 is a random policy's return on each task, and 1 that of the study's best run on it."
        )

    @property
    def scores(self) -> list[dict[str, Any]]:
        """A row for each run. If any run failed, every row also has a `failed` column."""
        has_failures = bool(self.failures)
        rows = []
        for outcome in self.outcomes:
            cell = outcome.cell
            for seed, score in outcome.counted.items():
                row = {"agent": cell.agent, "task": cell.task, "seed": seed, "score": score}
                if has_failures:
                    row["failed"] = int(seed in outcome.failures)
                rows.append(row)
        return rows

    @property
    def failures(self) -> list[dict[str, Any]]:
        """A row for each failed run, with its error."""
        return [
            {"agent": outcome.cell.agent, "task": outcome.cell.task, "seed": seed, "error": error}
            for outcome in self.outcomes
            for seed, error in outcome.failures.items()
        ]

    def verdicts(self) -> list[tuple[str, str, str]]:
        """The verdict on each agent but the baseline: its word, one sentence, and the evidence."""
        baseline = self.comparison.baseline
        verdicts: list[tuple[str, str, str]] = []
        for agent, matchup in self.comparison.matchups.items():
            verdict = matchup.verdict
            chance = matchup.probability_of_improvement
            claim = f"{agent} is {verdict.word} than {baseline}."
            if verdict.word == "cannot tell":
                claim = f"This study cannot tell {agent} from {baseline}."
            evidence = (
                f"{verdict.reason} The difference in the IQM of the {self.label} is "
                f"{verdict.difference}, and the probability of improvement is {chance}."
            )
            verdicts.append((verdict.word, claim, evidence + self._task_by_task(agent, baseline)))
        return verdicts

    def _task_by_task(self, agent: str, baseline: str) -> str:
        """A sentence on the tasks where the agent is better or worse, or an empty string.

        An aggregate hides a gain on one task behind a loss on another.
        """
        if len(self.by_task) == 1:
            return ""
        verdicts = {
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
            for task, verdict in verdicts.items()
            if verdict.word != "cannot tell"
        ]
        if not parts:
            return ""
        return (
            f" Judged task by task, with intervals that are widened for {len(verdicts)} tasks, "
            f"it is {'; '.join(parts)}."
        )

    def cautions(self) -> Iterator[str]:
        """The warnings about the results, such as too few seeds, or failed or diverged runs."""
        seeds = len(self.config.seeds)
        if seeds < SEEDS_FOR_A_PAPER:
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
            yield from self._warnings_on(task)
        if len(self.comparison.matchups) > 1:
            yield (
                f"There are {len(self.comparison.matchups)} verdicts, and each has its own chance "
                "of being luck. Confirm the best agent on fresh seeds."
            )

    def _warnings_on(self, task: str) -> Iterator[str]:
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
        if differing := _differing_conditions(outcomes):
            yield f"On {task}, the agents were given different conditions: {', '.join(differing)}."

    def result(self, report: Path) -> BenchmarkResult:
        """What `benchmark` returns, given the path of its report."""
        return BenchmarkResult(
            scores=self.scores,
            table={
                task: {agent: outcome.iqm for agent, outcome in by_agent.items()}
                for task, by_agent in self.by_task.items()
            },
            comparison=self.comparison,
            verdicts=[f"{claim} {evidence}" for _, claim, evidence in self.verdicts()],
            cautions=list(self.cautions()),
            failures=self.failures,
            report=report,
        )


def _differing_conditions(outcomes: Sequence[Outcome]) -> list[str]:
    """The keys under `CONDITIONS` in which these cells differ, as they are scored."""
    params = []
    for outcome in outcomes:
        config = outcome.cell.scored_config
        as_scored = config.to_dict() | {"env": config.env.as_scored.model_dump()}
        params.append(dict(flatten(as_scored)))
    keys = sorted({key for values in params for key in values if is_under(key, CONDITIONS)})
    keys = [key for key in keys if not is_under(key, ("evaluate.conditions",))]
    differing = [key for key in keys if len({repr(values.get(key)) for values in params}) > 1]
    # An empty section is a key of its own, beside those of one that has entries.
    return [key for key in differing if all(values.get(key) != {} for values in params)]


def _seeds(seeds: Collection[int]) -> str:
    noun = "seeds" if len(seeds) > 1 else "seed"
    return f"{noun} {', '.join(map(str, seeds))}"
