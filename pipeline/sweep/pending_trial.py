"""The runs of one proposal, from the request for them to each seed's result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from qsweep.errors import QsweepError
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.runs.runner import PendingJob
from qsweep.pipeline.sweep.points import OWN_TASK
from qsweep.pipeline.sweep.pruning import Pruner
from qsweep.pipeline.sweep.trials import Curve, SeedResult, curve_of, metric_on
from qsweep.pipeline.training.job import Job


@dataclass(frozen=True)
class PendingTrial:
    """One point whose runs have been asked for."""

    experiment: Experiment
    requests: Sequence[dict[str, PendingJob]]
    """The requested runs of each seed, by task."""
    pruner: Pruner | None

    def has_failed(self) -> bool:
        """Whether any of its runs has ended in an error so far."""
        requests = (request for by_task in self.requests for request in by_task.values())
        return any(isinstance(request.outcome, QsweepError) for request in requests)

    def withdraw(self) -> None:
        """Take back those of its runs that have not started."""
        for requests in self.requests:
            for request in requests.values():
                self.experiment.runner.withdraw(request)

    def result(self) -> list[SeedResult]:
        """Each seed's result. After a run's error, those that have not started are given up."""
        runner = self.experiment.runner
        results = []
        try:
            pruned_at = self._prune(self.pruner) if self.pruner else None
            for requests in self.requests:
                by_task = {}
                for task, request in requests.items():
                    by_task[task] = _seed_result(request.job, runner.wait(request), pruned_at)
                results.append(_over_tasks(by_task))
        except QsweepError:
            self.withdraw()
            raise
        return results

    def _prune(self, pruner: Pruner) -> int | None:
        """The step at which the trial is pruned, if it is.

        A run pauses as soon as it looks hopeless by itself. Its trial is pruned only if all its
        seeds do, and otherwise the paused runs are trained to their end.
        """
        requests = [by_task[OWN_TASK] for by_task in self.requests]
        results = list(map(self.experiment.runner.wait, requests))
        paused = {i: result.step for i, result in enumerate(results) if result.status == "paused"}
        curves = [curve_of(pruner.metric, result.curve) for result in results]
        pruned_at = pruner.hopeless_at(curves, min(paused.values(), default=math.inf))
        for index in paused:
            request = requests[index]
            if pruned_at:
                self.experiment.cache.remove_checkpoints(request.job.key)
            else:
                unpaused = replace(request.job, pause_when=None)
                self.requests[index][OWN_TASK] = self.experiment.runner.submit(
                    unpaused, request.observe, may_fail=True
                )
        return pruned_at


def _over_tasks(by_task: dict[str, SeedResult]) -> SeedResult:
    """A seed's result on all the sweep's tasks, whose score `TaskScales` fills in later."""
    if OWN_TASK in by_task:
        return by_task[OWN_TASK]
    has_finished = any(result.status == "finished" for result in by_task.values())
    seed = next(iter(by_task.values())).seed
    return SeedResult(
        seed=seed,
        status="finished" if has_finished else "diverged",
        score=None,
        curve=[],
        tasks=by_task,
        metrics={
            metric_on(name, task): value
            for task, result in by_task.items()
            for name, value in result.metrics.items()
        },
    )


def _seed_result(job: Job, record: RunRecord, pruned_at: int | None) -> SeedResult:
    config = job.config
    curve = curve_of(config.tuned_metric, record.curve)
    if pruned_at:
        # A seed may have gone further than its trial, which must not show.
        curve = [(step, value) for step, value in curve if step <= pruned_at]
        return SeedResult(seed=job.seed, status="pruned", score=None, curve=curve)
    score = (record.scores or {}).get(config.tuned_metric, math.nan)
    if config.tunes_area and record.policy:
        score = area_under(curve) if curve else math.nan
    if not math.isfinite(score):
        raise QsweepError(f"{config.env.id} gave no finite {config.sweep.metric} to tune on.")
    metrics = {name: value for name, value in (record.scores or {}).items() if math.isfinite(value)}
    if missing := config.sweep.constraints.keys() - metrics.keys():
        raise QsweepError(f"{config.env.id} gave no finite {min(missing)} to constrain.")
    return SeedResult(
        seed=job.seed,
        status="finished" if record.policy else "diverged",
        score=score,
        curve=curve,
        metrics=metrics,
    )


def area_under(curve: Curve) -> float:
    """The area under a curve, divided by its steps so that it is in the metric's unit.

    Each value holds for the steps since the evaluation before it.
    """
    steps = pairwise([0, *(step for step, _ in curve)])
    parts = ((end - start) * value for (start, end), (_, value) in zip(steps, curve, strict=True))
    return math.fsum(parts) / curve[-1][0]
