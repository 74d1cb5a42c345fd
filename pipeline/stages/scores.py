"""The scores of trained policies and baselines under one set of conditions, and their files."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from qsweep.files import write_csv, write_json
from qsweep.pipeline.analysis.baselines import (
    AgainstBaseline,
    as_dict,
    baseline_table,
    judge_against,
    with_metrics,
)
from qsweep.pipeline.analysis.statistics import Estimate, estimate, format_score
from qsweep.pipeline.config.schema import RANDOM
from qsweep.pipeline.diagnosis.evidence import TRACED_SEEDS, Evidence
from qsweep.pipeline.evaluation.baselines import Baseline, baseline_plays, joined
from qsweep.pipeline.evaluation.episodes import Metrics
from qsweep.pipeline.evaluation.scoring import means, policy_play
from qsweep.pipeline.evaluation.trace import Trace
from qsweep.pipeline.evaluation.trained_policies import TrainFolder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import Provenance
from qsweep.pipeline.outputs.train_folder import read_runs
from qsweep.pipeline.stages.conditions import provenance_of
from qsweep.pipeline.task.isolated import play_all

CASE_COLUMN = "reset_options"


@dataclass(frozen=True)
class Scores:
    """The metrics of a train folder's policies and the baselines, under one set of conditions."""

    trained: TrainFolder
    provenance: Provenance
    played: dict[int, Metrics]
    """The metrics of each episode, for each seed that finished."""
    traces: dict[int, Trace]
    """The traces of the first `TRACED_SEEDS` seeds that finished, for the diagnosis."""
    baselines: dict[str, Baseline]

    @classmethod
    def play(cls, trained: TrainFolder) -> "Scores":
        """Play the final evaluation with each finished seed's policy, and with the baselines."""
        provenance = provenance_of(trained)
        task, reads = trained.task.watched()
        seeds = trained.finished
        traces = {seed: Trace() for seed in seeds[:TRACED_SEEDS]}
        plays = [
            policy_play(task, trained.outputs.policy(seed), seed, traces.get(seed))
            for seed in seeds
        ]
        results = play_all(plays + baseline_plays(task, trained.seeds))
        by_seed = dict(zip(seeds, results, strict=False))
        scores = cls(
            trained=trained,
            provenance=provenance,
            played={seed: metrics for seed, (metrics, _) in by_seed.items()},
            traces={seed: trace for seed, (_, trace) in by_seed.items() if trace},
            baselines=joined(results[len(seeds) :]),
        )
        provenance.reads = reads.result()
        provenance.returns = scores.returns
        return scores

    @cached_property
    def by_seed(self) -> dict[int, dict[str, float]]:
        """Each seed's mean metrics. A seed that diverged has random play's on its episodes."""
        finished = {seed: means(metrics) for seed, metrics in self.played.items()}
        return self.baselines[RANDOM].by_seed | finished

    @property
    def returns(self) -> dict[int, float]:
        return {seed: metrics["return"] for seed, metrics in self.by_seed.items()}

    @cached_property
    def iqm(self) -> dict[str, Estimate]:
        """Each metric's interquartile mean over seeds, with its interval."""
        metric_names = next(iter(self.by_seed.values()))
        return {name: estimate(self._values(name)) for name in metric_names}

    def _values(self, metric: str) -> list[float]:
        return [metrics[metric] for metrics in self.by_seed.values()]

    @cached_property
    def verdicts(self) -> dict[str, AgainstBaseline]:
        """The verdict on the agent against each baseline, by the baseline's name."""
        baseline_scores = {name: baseline.scores() for name, baseline in self.baselines.items()}
        by_name = {name: baseline.by_seed for name, baseline in self.baselines.items()}
        return with_metrics(judge_against(self.returns, baseline_scores), self.by_seed, by_name)

    @property
    def labelled_verdicts(self) -> dict[str, AgainstBaseline]:
        """The verdicts, with the constant baseline's action in its name."""
        return {
            self.baselines[name].label(name): verdict for name, verdict in self.verdicts.items()
        }

    @property
    def logs(self) -> dict[str, float] | None:
        """What the episodes of `train.logs` earned, which says nothing under another condition."""
        return None if self.trained.task.trained_on else self.trained.record.logs

    @property
    def about_logs(self) -> str:
        """A sentence on what the logged episodes earned, or an empty string without any."""
        logs = self.logs
        if not logs:
            return ""
        return (
            f"The log's own return is {format_score(logs['return'])}, over {logs['episodes']:,} "
            f"episodes with a mean length of {format_score(logs['length'])}."
        )

    @property
    def about_cases(self) -> str:
        """A sentence on what a list of cases means for the intervals, or an empty string."""
        if not self.trained.task.cases or len(self.by_seed) == 1:
            return ""
        return (
            "All seeds played the same cases, so an interval covers the luck of training, and "
            "not that of the cases."
        )

    @property
    def levels(self) -> dict[str, float]:
        """The baselines' scores and the log's, to draw beside a learning curve.

        Scores on a list of cases are left out, since no curve is of those cases.
        """
        verdicts = {} if self.trained.task.cases else self.labelled_verdicts
        levels = {name: verdict.iqm.value for name, verdict in verdicts.items()}
        if self.logs:
            levels["the log"] = self.logs["return"]
        return levels

    def evidence(self) -> Evidence:
        """The runs' records and these scores, as the diagnosis takes them."""
        return Evidence(
            task=self.trained.task,
            records=read_runs(self.trained.outputs),
            played=self.played,
            traces=self.traces,
            baselines=self.baselines,
            logs=self.logs,
        )

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        trained = self.trained
        task = trained.task
        metrics: dict[str, Any] = {
            name: {"mean": estimate(self._values(name), "mean").value, **as_dict(iqm)}
            for name, iqm in self.iqm.items()
            if name != "capped"
        }
        metrics["baselines"] = {name: self._baseline_metrics(name) for name in self.baselines}
        if self.logs:
            metrics["logs"] = self.logs
        metrics |= {
            "random_return": self.verdicts[RANDOM].mean,
            "seeds": len(trained.seeds),
            "diverged_seeds": len(trained.diverged),
            "episodes": len(self.played) * task.config.evaluate.episode_count,
            "capped_episodes": sum(int(played["capped"].sum()) for played in self.played.values()),
        }
        if task.config.evaluate.epsilon:
            metrics["epsilon"] = task.config.evaluate.epsilon
        if task.cases:
            metrics["cases"] = len(task.cases)
        metrics["step_cap"] = task.step_cap
        if task.spec.notes:
            metrics["protocol"] = task.spec.notes
        return metrics

    def _baseline_metrics(self, name: str) -> dict[str, Any]:
        """A baseline's entry in metrics.json."""
        entry = self.verdicts[name].to_dict()
        action = self.baselines[name].action
        return entry | {"action": action} if action else entry

    def _episode_rows(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each episode of each seed that finished."""
        cases = self.trained.task.cases
        for seed, metrics in self.played.items():
            columns = [column.tolist() for column in metrics.values()]
            for episode, values in enumerate(zip(*columns, strict=True)):
                row: dict[str, Any] = {"seed": seed, "episode": episode}
                if cases:
                    row[CASE_COLUMN] = json.dumps(cases[episode], ensure_ascii=False)
                yield row | dict(zip(metrics, values, strict=True))

    def write(self, outputs: Outputs, **more_metrics: Any) -> None:
        """Write the tables of episodes, seeds and baselines, the metrics and the provenance.

        Args:
            more_metrics: Further entries of metrics.json.
        """
        labels = (
            ["seed", "episode", CASE_COLUMN] if self.trained.task.cases else ["seed", "episode"]
        )
        write_csv(outputs.episode_scores, [*labels, *self.iqm], self._episode_rows())
        seeds = (
            {"seed": seed, "diverged": int(seed not in self.played), **metrics}
            for seed, metrics in self.by_seed.items()
        )
        write_csv(outputs.seed_scores, ["seed", "diverged", *self.iqm], seeds)
        baselines = (
            {"baseline": name, "seed": seed, **metrics}
            for name, baseline in self.baselines.items()
            for seed, metrics in baseline.by_seed.items()
        )
        write_csv(outputs.baseline_scores, ["baseline", "seed", *self.iqm], baselines)
        write_json(outputs.metrics, self.metrics | more_metrics)
        self.provenance.write(outputs.evaluate)

    def __str__(self) -> str:
        seeds = len(self.by_seed)
        return_iqm = self.iqm["return"]
        over = f"IQM over {seeds} seeds [95% interval]" if seeds > 1 else "One seed, so no interval"
        shown = ", ".join(f"{name} {value}" for name, value in self.iqm.items() if name != "capped")
        lines = [f"{over}: {shown}."]
        if return_iqm.tied:
            lines.append(f"There is no interval, as {return_iqm.describe()}.")
        if capped := self.metrics["capped_episodes"]:
            episodes = self.metrics["episodes"]
            lines.append(f"{capped} of {episodes} episodes lasted until the time limit.")
        lines += [self.about_cases, baseline_table(self.labelled_verdicts), self.about_logs]
        return "\n".join(filter(None, lines))
