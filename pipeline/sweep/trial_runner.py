"""Training points of the space. Each seed on each task is one run."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from qsweep.errors import QsweepError, UserError
from qsweep.files import digest
from qsweep.pipeline.analysis.baselines import have_moved
from qsweep.pipeline.analysis.statistics import from_random_to_best
from qsweep.pipeline.cache.run_cache import identify
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming, with_condition
from qsweep.pipeline.diagnosis.diagnose import diagnose
from qsweep.pipeline.diagnosis.evidence import TRACED_SEEDS, Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.evaluation.baselines import Baseline, score_baselines, trivial_scores
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.runs.runner import PendingJob
from qsweep.pipeline.sweep.points import (
    OWN_TASK,
    Point,
    Points,
    place_of,
    task_configs,
    trial_config,
)
from qsweep.pipeline.sweep.pruning import Pruner
from qsweep.pipeline.sweep.trials import Curve, SeedResult, Trial, curve_of
from qsweep.pipeline.task.same_task import Keys, scored_env, undoing_keys
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.job import Job, Message

PERCENTS = range(10, 101, 10)


class TaskScales:
    """Each task's scale, from its random policy to the best run among these trials."""

    def __init__(self, random: Mapping[str, float], trials: Sequence[Trial], sign: int) -> None:
        seeds = [seed for trial in trials for seed in trial.seeds if seed.tasks]
        self._scales = {
            task: from_random_to_best(score, [seed.tasks[task].score or 0 for seed in seeds], sign)
            for task, score in random.items()
        }

    def __call__(self, trial: Trial) -> Trial:
        return replace(
            trial, seeds=[self._mean(seed) if seed.tasks else seed for seed in trial.seeds]
        )

    def _mean(self, seed: SeedResult) -> SeedResult:
        """Tasks have budgets of their own, so the curve's steps are percents of the budget."""
        scores, curves = [], []
        for task, result in seed.tasks.items():
            scores.append(self._scales[task](result.score or 0))
            if result.curve and result.status == "finished":
                steps, values = np.array(result.curve).T
                values = np.interp(PERCENTS, 100 * steps / steps[-1], values)
                curves.append(list(map(self._scales[task], values.tolist())))
            else:
                curves.append([scores[-1]] * len(PERCENTS))
        curve = list(zip(PERCENTS, map(statistics.fmean, zip(*curves, strict=True)), strict=True))
        has_curves = any(result.curve for result in seed.tasks.values())
        return replace(seed, score=statistics.fmean(scores), curve=curve if has_curves else [])


@dataclass(frozen=True)
class PendingTrial:
    """One point whose runs have been asked for."""

    experiment: Experiment
    requests: Sequence[dict[str, PendingJob]]
    """For each seed, by task."""
    pruner: Pruner | None

    def withdraw(self) -> bool:
        return self.experiment.runner.withdraw(
            [r for by_task in self.requests for r in by_task.values()]
        )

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
            for requests in self.requests:
                for request in requests.values():
                    runner.withdraw([request])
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
            job, observe = requests[index].job, requests[index].observe
            if pruned_at:
                self.experiment.cache.remove_checkpoints(job.key)
            else:
                whole = replace(job, pause_when=None)
                self.requests[index][OWN_TASK] = self.experiment.runner.submit(
                    whole, observe, may_fail=True
                )
        return pruned_at


class TrialRunner:
    """All that a search needs from the outside. Recorded runs can stand in for it."""

    def __init__(self, config: Config, experiment: Experiment) -> None:
        self.experiment = experiment
        self.tasks = task_configs(config)
        self._search = config.sweep
        self._deadline = time.monotonic() + 60 * (config.sweep.max_minutes or math.inf)
        self._trained_before = experiment.runner.trained
        self._seconds: dict[str, dict[str, float]] = defaultdict(dict)
        """Those of the tuning seeds, by point and then by run."""
        self._start = Points(config).start()
        self._conditions: dict[str, dict[str, Keys]] = {}

    @property
    def is_out_of_time(self) -> bool:
        """Never before something new has been trained, so that every call makes progress."""
        return (
            self.experiment.runner.trained > self._trained_before
            and time.monotonic() > self._deadline
        )

    def refusal(self, point: Point) -> str:
        """Why this point's params are refused, or nothing. An environment's failure is raised."""
        try:
            for task, config in self.tasks.items():
                with naming(place_of(task)):
                    trial_params = trial_config(config, point, self._search.seeds)
                    self.experiment.check(trial_params, beside_other_runs=True)
        except UserError as error:
            return str(error)
        return ""

    def jobs(self, point: Point, seed: int, pruner: Pruner | None = None) -> dict[str, Job]:
        """By task."""
        pause_when, jobs = pruner.for_workers() if pruner else None, {}
        for task in self.tasks:
            config, condition = self._scored_config(task, point, [seed])
            job = Job(
                self.experiment.task(config),
                seed,
                scored=True,
                condition=condition,
                pause_when=pause_when,
            )
            jobs[task] = identify(job)
        return jobs

    def conditions(self, point: Point) -> dict[str, Keys]:
        """By task, the condition that takes this point back to the starting params' environment."""
        if (key := digest(point)) not in self._conditions:
            found = {
                task: undoing_keys(
                    trial_config(config, self._start),
                    self.experiment.task(trial_config(config, point)),
                    self._search.condition,
                )
                for task, config in self.tasks.items()
            }
            self._conditions[key] = {task: keys for task, keys in found.items() if keys}
        return self._conditions[key]

    def _scored_config(
        self, task: str, point: Point, seeds: Sequence[int] | None = None
    ) -> tuple[Config, str | None]:
        """A point's params on a task, and which of their conditions it is scored under."""
        config = trial_config(self.tasks[task], point, seeds)
        config, name = with_condition(config, self.conditions(point).get(task, {}))
        return config, name or self._search.condition

    def why_no_verdict(self, point: Point) -> str:
        """Why a point's scores say nothing beside those of the starting params, or nothing."""
        for name, start in self.tasks.items():
            tasks = self._task(name, point), self._task(name, self._start)
            if scored_env(tasks[0].config) == scored_env(tasks[1].config):
                continue
            metric, seeds = start.tuned_metric, self._search.test_seeds
            if have_moved(*(trivial_scores(task, seeds, metric) for task in tasks)):
                return (
                    "The winner has other observations or actions, and so could not play the "
                    f"starting params' environment. Trivial policies' {metric} differs between the "
                    "two as well, so their scores are not on one scale."
                )
        return ""

    def start(
        self,
        point: Point,
        seeds: Sequence[int],
        pruner: Pruner | None = None,
        when_idle: bool = False,
    ) -> PendingTrial:
        """Ask for the runs. If one fails, that is raised only by the trial's `result`."""

        def submit(job: Job) -> PendingJob:
            observe = partial(self._note_seconds, point, job)
            return self.experiment.runner.submit(job, observe, may_fail=True, when_idle=when_idle)

        jobs = [self.jobs(point, seed, pruner) for seed in seeds]
        requests = [{task: submit(job) for task, job in by_task.items()} for by_task in jobs]
        return PendingTrial(self.experiment, requests, pruner)

    def _note_seconds(self, point: Point, job: Job, message: Message) -> None:
        if isinstance(message, RunRecord) and job.seed in self._search.seeds:
            self._seconds[digest(point)][job.key] = message.seconds

    def seconds(self, point: Point) -> float:
        """How long its tuning seeds took to train, or 0 if this command has not asked for them."""
        return sum(self._seconds[digest(point)].values())

    def scales(self, trials: Sequence[Trial]) -> TaskScales:
        return TaskScales(self._random_scores, trials, self._search.sign)

    def baselines(self, point: Point) -> dict[str, dict[str, Baseline]]:
        """By task and name, on the episodes of the test seeds."""
        return {
            name: score_baselines(self._task(name, point), self._search.test_seeds)
            for name in self.tasks
        }

    def findings(self, point: Point, name: str, baselines: Mapping[str, Baseline]) -> list[Finding]:
        """The diagnosis of a point on one task, from its runs on the test seeds."""
        seeds, task = (
            self._search.test_seeds,
            self.experiment.task(trial_config(self.tasks[name], point)),
        )
        if self._scored_config(name, point)[1]:  # The curves are of training's conditions.
            baselines = score_baselines(task, seeds[:TRACED_SEEDS])
        runner = self.experiment.runner
        requests = [runner.submit(self.jobs(point, seed)[name]) for seed in seeds]
        found = diagnose(Evidence.of_runs(task, list(map(runner.wait, requests)), baselines))
        if name == OWN_TASK:
            return found
        # A task may have a preset or keys of its own, which the params' keys would not reach.
        searched = self._search.space
        places = {key: place_of(name) for one in found for key in one.to_try if key not in searched}
        return [finding.set_in(places) for finding in found]

    def _task(self, name: str, point: Point) -> Task:
        config, condition = self._scored_config(name, point)
        return self.experiment.task(config).under(condition)

    @cached_property
    def _random_scores(self) -> dict[str, float]:
        return {
            task: random_score(self.experiment.task(config).under(self._search.condition))[
                config.tuned_metric
            ]
            for task, config in self.tasks.items()
            if task != OWN_TASK
        }


def _over_tasks(by_task: dict[str, SeedResult]) -> SeedResult:
    """A seed's result on all the sweep's tasks, whose score `TaskScales` fills in later."""
    if OWN_TASK in by_task:
        return by_task[OWN_TASK]
    has_finished = any(result.status == "finished" for result in by_task.values())
    seed = next(iter(by_task.values())).seed
    return SeedResult(seed, "finished" if has_finished else "diverged", None, [], by_task)


def _seed_result(job: Job, result: RunRecord, pruned_at: int | None) -> SeedResult:
    config, curve = job.config, curve_of(job.config.tuned_metric, result.curve)
    if pruned_at:
        # A seed may have gone further than its trial, which must not show.
        return SeedResult(
            job.seed, "pruned", None, [point for point in curve if point[0] <= pruned_at]
        )
    score = (result.scores or {}).get(config.tuned_metric, math.nan)
    if config.tunes_area and result.policy:
        score = area_under(curve) if curve else math.nan
    if not math.isfinite(score):
        raise QsweepError(f"{config.env.id} gave no finite {config.sweep.metric} to tune on.")
    return SeedResult(job.seed, "finished" if result.policy else "diverged", score, curve)


def area_under(curve: Curve) -> float:
    """It is divided by the steps, to be in the metric's unit. A value holds for steps before it."""
    steps = pairwise([0, *(step for step, _ in curve)])
    parts = ((end - start) * value for (start, end), (_, value) in zip(steps, curve, strict=True))
    return math.fsum(parts) / curve[-1][0]
