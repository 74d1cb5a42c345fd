"""Training points of the space. Each seed on each task is one run."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import cache, cached_property

from qsweep.errors import UserError
from qsweep.pipeline.analysis.baselines import have_moved
from qsweep.pipeline.cache.run_cache import identify
from qsweep.pipeline.config.schema import CONSTANT, RANDOM, Config
from qsweep.pipeline.config.variants import naming, with_condition
from qsweep.pipeline.diagnosis.diagnose import diagnose
from qsweep.pipeline.diagnosis.evidence import TRACED_SEEDS, Evidence
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.evaluation.baselines import Baseline, score_baselines, trivial_scores
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.runs.runner import PendingJob
from qsweep.pipeline.sweep.cost import multiply_adds
from qsweep.pipeline.sweep.pending_trial import PendingTrial
from qsweep.pipeline.sweep.points import (
    OWN_TASK,
    Point,
    Points,
    name_of,
    place_of,
    task_configs,
    trial_config,
)
from qsweep.pipeline.sweep.pruning import Pruner
from qsweep.pipeline.sweep.scales import TaskScales
from qsweep.pipeline.sweep.time_limit import TimeLimit
from qsweep.pipeline.sweep.trials import Trial
from qsweep.pipeline.task.same_task import Keys, scored_env, undoing_keys
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.job import CurveRow, Job, Message

COST_DIGITS = 3


class TrialRunner:
    """Checks, trains and scores points for a search.

    It is all that a search needs from the outside, so recorded runs can stand in for it.
    """

    def __init__(
        self, config: Config, experiment: Experiment, time_limit: TimeLimit | None = None
    ) -> None:
        self.experiment = experiment
        self.time_limit = time_limit or TimeLimit()
        self.tasks = task_configs(config)
        self.on_progress: Callable[[], None] = lambda: None
        """A function that is called whenever a run has trained a little further."""
        self._search = config.sweep
        self._seconds: dict[str, dict[str, float]] = {}
        """The training time of the tuning seeds, by point and then by run."""
        self._start = Points(config).start()
        self._start_configs = {
            task: trial_config(params, self._start) for task, params in self.tasks.items()
        }
        self._conditions: dict[str, dict[str, Keys]] = {}
        self._refusals: dict[str, str] = {}
        self._work: dict[str, float] = {}
        """The multiply-adds of one seed on all tasks, by point."""
        self._baselines: dict[str, dict[str, Baseline]] = {}

    @property
    def workers(self) -> int:
        return self.experiment.runner.workers

    @property
    def has_trained(self) -> bool:
        """Whether the command has had to train any run, and not only take them from the store."""
        return self.experiment.runner.trained > 0

    def cost(self, point: Point) -> float:
        """The compute of one seed of a point, as a multiple of the starting params'."""
        ratio = self._multiply_adds(point) / self._multiply_adds(self._start)
        return float(f"{ratio:.{COST_DIGITS}g}")

    def _multiply_adds(self, point: Point) -> float:
        name = name_of(point)
        if name not in self._work:
            configs = (trial_config(config, point) for config in self.tasks.values())
            self._work[name] = sum(multiply_adds(self.experiment.task(each)) for each in configs)
        return self._work[name]

    def refusal(self, point: Point) -> str:
        """Why this point's params are refused, or nothing. An environment's failure is raised."""
        name = name_of(point)
        if name not in self._refusals:
            try:
                for task, config in self.tasks.items():
                    with naming(place_of(task)):
                        trial_params = trial_config(config, point, self._search.seeds)
                        self.experiment.check(trial_params, beside_other_runs=True)
                self._refusals[name] = ""
            except UserError as error:
                self._refusals[name] = str(error)
        return self._refusals[name]

    def jobs(self, point: Point, seed: int, pruner: Pruner | None = None) -> dict[str, Job]:
        """The job that trains and scores a point with one seed, for each task."""
        pause_when = pruner.for_workers() if pruner else None
        jobs = {}
        for task in self.tasks:
            config, condition = self.scored_config(task, point, [seed])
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
        key = name_of(point)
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

    def scored_config(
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
        self, point: Point, seeds: Sequence[int], pruner: Pruner | None = None
    ) -> PendingTrial:
        """Ask for a point's runs. If one fails, that is raised only by the trial's `result`.

        Args:
            pruner: Pauses runs that look hopeless. Without one, every run is trained to its end.
        """

        @cache
        def may_start() -> bool:
            rounds = math.ceil(len(seeds) * len(self.tasks) / self.workers)
            seconds = rounds * self.seconds_a_seed(point) / len(self.tasks)
            return self.time_limit.admits(seconds, training.has_failed)

        requests = [
            {task: self._submit(point, job, may_start) for task, job in jobs.items()}
            for jobs in (self.jobs(point, seed, pruner) for seed in seeds)
        ]
        training = PendingTrial(self.experiment, requests, pruner)
        return training

    def start_when_idle(self, point: Point, seeds: Sequence[int]) -> None:
        """Leave a point's runs to workers that have nothing else to do, for the store to keep."""

        def may_start() -> bool:
            return self.time_limit.has_room_for(self.seconds_a_seed(point))

        for seed in seeds:
            for job in self.jobs(point, seed).values():
                self._submit(point, job, may_start, when_idle=True)

    def _submit(
        self, point: Point, job: Job, may_start: Callable[[], bool], when_idle: bool = False
    ) -> PendingJob:
        def observe(message: Message) -> None:
            if isinstance(message, RunRecord):
                self._note_seconds(point, request, message)
            elif not isinstance(message, CurveRow) or message.is_new:
                self.on_progress()

        request = self.experiment.runner.submit(
            job, observe, may_fail=True, when_idle=when_idle, may_start=may_start
        )
        return request

    def _note_seconds(self, point: Point, request: PendingJob, record: RunRecord) -> None:
        job = request.job
        # A run that was resumed or reused has taken longer than this command has seen.
        seconds = max(record.seconds, request.seconds)
        self.time_limit.note_run(point, job.key, seconds, self.cost(point) / len(self.tasks))
        if request.seconds:
            self.time_limit.note_scoring(seconds - record.seconds)
        if job.seed in self._search.seeds:
            self._seconds.setdefault(name_of(point), {})[job.key] = record.seconds

    def seconds(self, point: Point) -> float:
        """How long its tuning seeds took to train, or 0 if this command has not asked for them."""
        return sum(self._seconds.get(name_of(point), {}).values())

    def seconds_a_seed(self, point: Point) -> float:
        """How long one worker is expected to take for one more seed of a point."""
        return self.time_limit.seconds_for(self.cost(point), point)

    def records(self, point: Point, name: str, seeds: Sequence[int]) -> list[RunRecord]:
        """The runs of a point on one task, which have been trained already."""
        return list(
            map(self.experiment.runner.record_of, (self.jobs(point, seed)[name] for seed in seeds))
        )

    def scales(self, trials: Sequence[Trial]) -> TaskScales:
        """The scales that put the sweep's tasks on one footing, given these trials' runs."""
        return TaskScales.of(self._random_scores, trials, self._search.sign)

    @cached_property
    def floor(self) -> float:
        """The better score of random play and the best constant action, on one tuning seed."""
        if self._search.tasks:
            return 0.0
        baselines = self.baselines(self._start, self._search.seeds[:1])[OWN_TASK]
        metric = self.tasks[OWN_TASK].tuned_metric
        trivial = [baselines[name] for name in (RANDOM, CONSTANT) if name in baselines]
        scores = [
            statistics.fmean(each.scores(metric).values()) for each in trivial if each.has(metric)
        ]
        return max(scores, key=lambda score: self._search.sign * score)

    def baselines(self, point: Point, seeds: Sequence[int]) -> dict[str, dict[str, Baseline]]:
        """Score the baselines on the episodes of these seeds, by task and name."""
        return {name: self._baselines_on(self._task(name, point), seeds) for name in self.tasks}

    def _baselines_on(self, task: Task, seeds: Sequence[int]) -> dict[str, Baseline]:
        key = repr([task.config.env, task.config.evaluate, list(seeds)])
        if key not in self._baselines:
            self._baselines[key] = score_baselines(task, seeds)
        return self._baselines[key]

    def findings(self, point: Point, name: str, seeds: Sequence[int]) -> list[Finding]:
        """The diagnosis of a point on one task, from its runs on these seeds."""
        task = self.experiment.task(trial_config(self.tasks[name], point))
        _, condition = self.scored_config(name, point)
        # The curves are of training's conditions, so the baselines must be of those too.
        baselines = self._baselines_on(task, seeds[:TRACED_SEEDS] if condition else seeds)
        return diagnose(Evidence.of_runs(task, self.records(point, name, seeds), baselines))

    def _task(self, name: str, point: Point) -> Task:
        """The task on which a point is scored."""
        config, condition = self.scored_config(name, point)
        return self.experiment.task(config).under(condition)

    @cached_property
    def _random_scores(self) -> dict[str, float]:
        """The random policy's score on each of `sweep.tasks`."""
        scores = {}
        for name, config in self.tasks.items():
            if name != OWN_TASK:
                task = self.experiment.task(config).under(self._search.condition)
                if task.cases:
                    by_seed = trivial_scores(task, self._search.seeds[:1], config.tuned_metric)
                    (scores[name],) = by_seed[RANDOM].values()
                else:
                    scores[name] = random_score(task)[config.tuned_metric]
        return scores
