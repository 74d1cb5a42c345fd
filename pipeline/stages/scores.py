"""The scores of trained policies and baselines under one set of conditions, and their files."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from qsweep.files import write_csv, write_json
from qsweep.pipeline.analysis.baselines import (
    AgainstBaseline,
    as_dict,
    baseline_table,
    judge_against,
)
from qsweep.pipeline.analysis.statistics import Estimate, estimate, format_score
from qsweep.pipeline.config.schema import RANDOM
from qsweep.pipeline.diagnosis.evidence import TRACED_SEEDS, Evidence
from qsweep.pipeline.evaluation.baselines import Baseline, score_baselines
from qsweep.pipeline.evaluation.scoring import Metrics, final_metrics, means, traced_metrics
from qsweep.pipeline.evaluation.trace import Trace
from qsweep.pipeline.evaluation.trained_policies import TrainFolder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import Provenance
from qsweep.pipeline.outputs.train_folder import read_runs
from qsweep.pipeline.stages.conditions import provenance_of


@dataclass(frozen=True)
class Scores:
    trained: TrainFolder
    provenance: Provenance
    played: dict[int, Metrics]
    """Of each seed that finished."""
    traces: dict[int, Trace]
    baselines: dict[str, Baseline]

    @classmethod
    def play(cls, trained: TrainFolder) -> "Scores":
        made = provenance_of(trained)
        task, reads = trained.task.watched()
        played = {}
        traces: dict[int, Trace] = {}
        for seed in trained.finished:
            policy = trained.outputs.policy(seed)
            if len(traces) < TRACED_SEEDS:
                played[seed], traces[seed] = traced_metrics(task, policy, seed)
            else:
                played[seed] = final_metrics(task, policy, seed)
        scores = cls(trained, made, played, traces, score_baselines(task, trained.seeds))
        made.reads = reads.result()
        made.returns = scores.returns
        return scores

    @cached_property
    def by_seed(self) -> dict[int, dict[str, float]]:
        """A seed that diverged has random play's metrics on its episodes."""
        finished = {seed: means(metrics) for seed, metrics in self.played.items()}
        return self.baselines[RANDOM].by_seed | finished

    @property
    def returns(self) -> dict[int, float]:
        return {seed: metrics["return"] for seed, metrics in self.by_seed.items()}

    @cached_property
    def iqm(self) -> dict[str, Estimate]:
        return {name: estimate(self._values(name)) for name in next(iter(self.by_seed.values()))}

    def _values(self, metric: str) -> list[float]:
        return [metrics[metric] for metrics in self.by_seed.values()]

    @cached_property
    def verdicts(self) -> dict[str, AgainstBaseline]:
        return judge_against(
            self.returns, {name: found.scores() for name, found in self.baselines.items()}
        )

    @property
    def labelled_verdicts(self) -> dict[str, AgainstBaseline]:
        """With the constant baseline's action in its name."""
        return {self.baselines[name].label(name): found for name, found in self.verdicts.items()}

    @property
    def logs(self) -> dict[str, float] | None:
        """What the episodes of `train.logs` earned, which says nothing under another condition."""
        return None if self.trained.task.trained_on else self.trained.record.logs

    @property
    def about_logs(self) -> str:
        if not (logs := self.logs):
            return ""
        return (
            f"The log's own return is {format_score(logs['return'])}, over {logs['episodes']:,} "
            f"episodes with a mean length of {format_score(logs['length'])}."
        )

    @property
    def levels(self) -> dict[str, float]:
        """The baselines' scores and the log's, to draw beside a learning curve."""
        levels = {name: found.iqm.value for name, found in self.labelled_verdicts.items()}
        return levels | ({"the log": self.logs["return"]} if self.logs else {})

    def evidence(self) -> Evidence:
        records = read_runs(self.trained.outputs)
        return Evidence(
            self.trained.task, records, self.played, self.traces, self.baselines, self.logs
        )

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        trained, task = self.trained, self.trained.task
        metrics: dict[str, Any] = {
            name: {"mean": estimate(self._values(name), "mean").value, **as_dict(found)}
            for name, found in self.iqm.items()
            if name != "capped"
        }
        baselines = {
            name: self.verdicts[name].to_dict() | ({"action": found.action} if found.action else {})
            for name, found in self.baselines.items()
        }
        return metrics | {
            "baselines": baselines,
            **({"logs": self.logs} if self.logs else {}),
            "random_return": self.verdicts[RANDOM].mean,
            "seeds": len(trained.seeds),
            "diverged_seeds": len(trained.diverged),
            "episodes": len(self.played) * task.config.evaluate.episodes,
            "capped_episodes": sum(int(played["capped"].sum()) for played in self.played.values()),
            **({"epsilon": epsilon} if (epsilon := task.config.evaluate.epsilon) else {}),
            "step_cap": task.step_cap,
            **({"protocol": task.spec.notes} if task.spec.notes else {}),
        }

    def write(self, outputs: Outputs, **more_metrics: Any) -> None:
        episodes = (
            {"seed": seed, "episode": episode, **dict(zip(metrics, values, strict=True))}
            for seed, metrics in self.played.items()
            for episode, values in enumerate(
                zip(*(values.tolist() for values in metrics.values()), strict=True)
            )
        )
        write_csv(outputs.episode_scores, ["seed", "episode", *self.iqm], episodes)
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
        seeds, found = len(self.by_seed), self.iqm["return"]
        over = f"IQM over {seeds} seeds [95% interval]" if seeds > 1 else "One seed, so no interval"
        shown = ", ".join(f"{name} {value}" for name, value in self.iqm.items() if name != "capped")
        lines = [f"{over}: {shown}."]
        lines += [f"There is no interval, as {found.describe()}."] * bool(found.tied)
        if self.metrics["capped_episodes"]:
            lines += [
                "{capped_episodes} of {episodes} episodes lasted until the time limit.".format_map(
                    self.metrics
                )
            ]
        lines += [baseline_table(self.labelled_verdicts), self.about_logs]
        return "\n".join(filter(None, lines))
