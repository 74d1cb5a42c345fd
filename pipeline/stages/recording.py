"""Mirroring a training job's events into MLflow: a parent run, with a child for each seed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.schema import Config, flatten, training_params
from qsweep.pipeline.tracking.tracker import Run, Tracker
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.events import Ended, Event, Logged, Member, Row, Saving, Stepped
from qsweep.pipeline.training.fingerprint import digest
from qsweep.pipeline.training.job import Job
from qsweep.pipeline.training.policy import policy_bytes
from qsweep.pipeline.training.setting import Setting


def tracker_for(config: Config, needed: bool = True) -> Tracker:
    return Tracker(config.tracking.experiment or config.env.id, config.tracking.enabled and needed)


def run_name(config: Config) -> str:
    """The switches and main numbers, then a tag that differs whenever any param does."""
    model, agent = config.model, config.agent
    switches = {
        "online": agent.learner == "online",
        model.distribution: model.distribution != "none",
        agent.mixer: agent.mixer != "independent",
        "double": agent.double,
        "dueling": model.dueling,
        "noisy": model.noisy,
        "per": agent.prioritized.enabled,
        "munchausen": agent.munchausen.enabled,
        f"n{agent.n_step}": agent.n_step > 1,
    }
    kind = "-".join(["dqn", *(name for name, is_on in switches.items() if is_on)])
    tag = digest(training_params(config))[:4]
    return (
        config.tracking.run_name or f"g{agent.gamma:.4g} lr{agent.learning_rate:.3g} {kind} {tag}"
    )


def open_runs(
    tracker: Tracker, key: str, name: str, params: Mapping[str, Any], seeds: Iterable[int]
) -> tuple[Run, dict[int, Run]]:
    flat = dict(flatten(params))
    parent = tracker.run(key, name, flat)
    children = {
        seed: tracker.run(
            f"{key}/{seed}", f"seed {seed}: {name}", flat | {"seed": seed}, parent=parent
        )
        for seed in seeds
    }
    return parent, children


def measures(row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in ("seed", "step")}


def aggregate(rows: Sequence[Row]) -> Row:
    """The IQM over seeds of each measure that some seed has."""
    names = dict.fromkeys(name for row in rows for name in measures(row))
    return {name: iqm([row[name] for row in rows if name in row]) for name in names}


class Recording:
    def __init__(
        self, tracker: Tracker, setting: Setting, job: Job, members: Sequence[Member]
    ) -> None:
        config = setting.config
        self._tracker, self._setting, self._job = tracker, setting, job
        self.parent, self.children = open_runs(
            tracker, job.attempt, run_name(config), training_params(config), config.train.seeds
        )
        self._has_new_rows = False
        self._last_row: dict[int, tuple[float, float]] = {}
        self._unaggregated: dict[float, list[Row]] = defaultdict(list)
        for member in members:
            record = job.records[member.id]
            for row in record.curve:
                self._unaggregated[row["step"]].append(row)
            if record.status == "diverged":
                self._mark_diverged(member.seed, record.step)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Stepped):
            if self._has_new_rows:
                self._log_aggregates()
        elif isinstance(event, Logged):
            self._log_row(event)
        elif isinstance(event, Ended):
            self._has_new_rows = True
            if event.status == "diverged":
                self._mark_diverged(event.member.seed, event.step)
        elif isinstance(event, Saving):
            self._tracker.flush()

    def _log_row(self, event: Logged) -> None:
        run, step, now = self.children[event.member.seed], event.row["step"], time.perf_counter()
        values = measures(event.row)
        if last := self._last_row.get(event.member.id):
            values["steps_per_second"] = (step - last[0]) / (now - last[1])
        self._last_row[event.member.id] = step, now
        run.metrics(int(step), values)
        if event.weights and self._setting.config.tracking.enabled:
            policy = policy_bytes(self._setting, event.weights)
            run.artifact(policy, f"checkpoints/step-{step}.safetensors")
        self._unaggregated[step].append(event.row)
        self._has_new_rows = True

    def _mark_diverged(self, seed: int, step: int) -> None:
        self.children[seed].tags({"diverged_at_step": step})
        self.children[seed].finish("FAILED")

    def _log_aggregates(self) -> None:
        """Log the steps that every seed has passed or ended before."""
        self._has_new_rows = False
        records = self._job.records.values()
        reached = [record.curve[-1]["step"] if record.curve else 0 for record in records]
        running = [
            step for step, one in zip(reached, records, strict=True) if one.status == "running"
        ]
        for step in sorted(self._unaggregated):
            if step > min(running, default=step):
                break
            rows = self._unaggregated.pop(step)
            # Under an episode budget, one seed's last row falls between the others' rows.
            if len(rows) == sum(last >= step for last in reached):
                lost = sum(one.status == "diverged" and one.step <= step for one in records)
                stand_ins = [self._random_row(rows)] * lost if lost else []
                self.parent.metrics(int(step), aggregate(rows + stand_ins))

    def _random_row(self, rows: Sequence[Row]) -> Row:
        """What a diverged seed counts as, in the scores that `rows` have."""
        return {name: score for name, score in self._random.items() if any(name in r for r in rows)}

    @cached_property
    def _random(self) -> Row:
        scores = random_score(self._setting)
        return scores | {f"eval_{name}": score for name, score in scores.items()}
