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
from qsweep.pipeline.analysis.statistics import Scale, from_random_to_best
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
"""The percents of each task's budget at which the curves of several tasks are averaged."""


@dataclass(frozen=True)
class TaskScales:
    """A scale for each of `sweep.tasks`, which puts their scores on one footing."""

    by_task: Mapping[str, Scale]

    @classmethod
    def of(cls, random: Mapping[str, float], trials: Sequence[Trial], sign: int) -> "TaskScales":
        """Each task's scale, from its random policy to the best run among these trials."""
        by_task = {}
        for task, zero in random.items():
            seeds = (seed for trial in trials for seed in trial.seeds if seed.tasks)
            scores = [seed.tasks[task].score or 0 for seed in seeds]
            by_task[task] = from_random_to_best(zero, scores, sign)
        return cls(by_task)

    def __call__(self, trial: Trial) -> Trial:
        """The trial with each seed's score and curve as the mean of its tasks' normalised ones."""
        if not self.by_task:
            return trial
        return replace(
            trial, seeds=[self._mean(seed) if seed.tasks else seed for seed in trial.seeds]
        )

    def _mean(self, seed: SeedResult) -> SeedResult:
        """A seed's result with the mean over its tasks filled in.

        Tasks have budgets of their own, so the curve's steps are percents of the budget.
        """
        scores = []
        curves = []
        for task, result in seed.tasks.items():
            scores.append(self.by_task[task](result.score or 0))
            if result.curve and result.status == "finished":
                steps, values = np.array(result.curve).T
                values = np.interp(PERCENTS, 100 * steps / steps[-1], values)
                curves.append(list(map(self.by_task[task], values.tolist())))
            else:
                curves.append([scores[-1]] * len(PERCENTS))
        means = [statistics.fmean(column) for column in zip(*curves, strict=True)]
        curve = list(zip(PERCENTS, means, strict=True))
        has_curves = any(result.curve for result in seed.tasks.values())
        return replace(seed, score=statistics.fmean(scores), curve=curve if has_curves else [])


@dataclass(frozen=True)
class PendingTrial:
    """One point whose runs have been asked for."""

    experiment: Experiment
    requests: Sequence[dict[str, PendingJob]]
    """The requested runs of each seed, by task."""
    pruner: Pruner | None

    def withdraw(self) -> bool:
        """Take all its runs back and return True, if none of them has started."""
        requests = [request for by_task in self.requests for request in by_task.values()]
        return self.experiment.runner.withdraw(requests)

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
            request = requests[index]
            if pruned_at:
                self.experiment.cache.remove_checkpoints(request.job.key)
            else:
                unpaused = replace(request.job, pause_when=None)
                self.requests[index][OWN_TASK] = self.experiment.runner.submit(
                    unpaused, request.observe, may_fail=True
                )
        return pruned_at


class TrialRunner:
    """Checks, trains and scores points for a search.

    It is all that a search needs from the outside, so recorded runs can stand in for it.
    """

    def __init__(self, config: Config, experiment: Experiment) -> None:
        self.experiment = experiment
        self.tasks = task_configs(config)
        self._search = config.sweep
        self._deadline = time.monotonic() + 60 * (config.sweep.max_minutes or math.inf)
        self._trained_before = experiment.runner.trained
        self._seconds: dict[str, dict[str, float]] = defaultdict(dict)
        """The training time of the tuning seeds, by point and then by run."""
        self._start = Points(config).start()
        self._start_configs = {
            task: trial_config(params, self._start) for task, params in self.tasks.items()
        }
        self._conditions: dict[str, dict[str, Keys]] = {}

    @property
    def is_out_of_time(self) -> bool:
        """Whether `sweep.max_minutes` have passed.

        It is false until something new has been trained, so that every call makes progress.
        """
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
        """The job that trains and scores a point with one seed, for each task."""
        pause_when = pruner.for_workers() if pruner else None
        jobs = {}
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
        """The condition that takes this point back to the starting params' environment, by task.

        A task on which there is nothing to undo is left out.
        """
        key = digest(point)
        if key not in self._conditions:
            undoing = {
                task: undoing_keys(
                    self._start_configs[task],
                    self.experiment.task(trial_config(config, point)),
                    self._search.condition,
                )
                for task, config in self.tasks.items()
            }
            self._conditions[key] = {task: keys for task, keys in undoing.items() if keys}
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
            point_task = self._task(name, point)
            start_task = self._task(name, self._start)
            if scored_env(point_task.config) == scored_env(start_task.config):
                continue
            metric = start.tuned_metric
            seeds = self._search.test_seeds
            point_scores = trivial_scores(point_task, seeds, metric)
            start_scores = trivial_scores(start_task, seeds, metric)
            if have_moved(point_scores, start_scores):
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
        """Ask for a point's runs. If one fails, that is raised only by the trial's `result`.

        Args:
            pruner: Pauses runs that look hopeless. Without one, every run is trained to its end.
            when_idle: Leave these runs to workers that have nothing else to do.
        """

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
        """The scales that put the sweep's tasks on one footing, given these trials' runs."""
        return TaskScales.of(self._random_scores, trials, self._search.sign)

    def baselines(self, point: Point) -> dict[str, dict[str, Baseline]]:
        """Score the baselines on the episodes of the test seeds, by task and name."""
        return {
            name: score_baselines(self._task(name, point), self._search.test_seeds)
            for name in self.tasks
        }

    def findings(self, point: Point, name: str, baselines: Mapping[str, Baseline]) -> list[Finding]:
        """The diagnosis of a point on one task, from its runs on the test seeds."""
        seeds = self._search.test_seeds
        task = self.experiment.task(trial_config(self.tasks[name], point))
        _, condition = self._scored_config(name, point)
        if condition:  # The curves are of training's conditions.
            baselines = score_baselines(task, seeds[:TRACED_SEEDS])
        runner = self.experiment.runner
        requests = [runner.submit(self.jobs(point, seed)[name]) for seed in seeds]
        records = [runner.wait(request) for request in requests]
        findings = diagnose(Evidence.of_runs(task, records, baselines))
        if name == OWN_TASK:
            return findings
        # A task may have a preset or keys of its own, which the params' keys would not reach.
        searched = self._search.space
        places = {
            key: place_of(name)
            for finding in findings
            for key in finding.to_try
            if key not in searched
        }
        return [finding.set_in(places) for finding in findings]

    def _task(self, name: str, point: Point) -> Task:
        """The task on which a point is scored."""
        config, condition = self._scored_config(name, point)
        return self.experiment.task(config).under(condition)

    @cached_property
    def _random_scores(self) -> dict[str, float]:
        """The random policy's score on each of `sweep.tasks`."""
        scores = {}
        for name, config in self.tasks.items():
            if name != OWN_TASK:
                task = self.experiment.task(config).under(self._search.condition)
                scores[name] = random_score(task)[config.tuned_metric]
        return scores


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
    return SeedResult(
        seed=job.seed, status="finished" if record.policy else "diverged", score=score, curve=curve
    )


def area_under(curve: Curve) -> float:
    """The area under a curve, divided by its steps so that it is in the metric's unit.

    Each value holds for the steps since the evaluation before it.
    """
    steps = pairwise([0, *(step for step, _ in curve)])
    parts = ((end - start) * value for (start, end), (_, value) in zip(steps, curve, strict=True))
    return math.fsum(parts) / curve[-1][0]
