"""Training points of the space. Each seed on each task is one run."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import naming
from qsweep.pipeline.files import digest
from qsweep.pipeline.runs.job import Job, Message, RunResult
from qsweep.pipeline.runs.pruning import Curve, Thresholds, hopeless_at, metric_curve
from qsweep.pipeline.runs.reuse import Run, identify
from qsweep.pipeline.runs.runner import Request, Runner, check_before_training
from qsweep.pipeline.sweep.points import Point, trial_config
from qsweep.pipeline.sweep.scales import TaskScales
from qsweep.pipeline.sweep.tasks import OWN_TASK, place_of, task_configs
from qsweep.pipeline.sweep.trials import SeedResult, Trial
from qsweep.pipeline.training.evaluation import random_score
from qsweep.pipeline.training.task import make_task


@dataclass(frozen=True)
class Training:
    """One point with one seed, which has been asked for on every task."""

    runner: Runner
    requests: Mapping[str, Request]

    def withdraw(self) -> bool:
        return self.runner.withdraw(list(self.requests.values()))

    def result(self, pruned_at: int | None = None) -> SeedResult:
        results = {
            task: _seed_result(request.run.job, self.runner.wait(request), pruned_at)
            for task, request in self.requests.items()
        }
        if OWN_TASK in results:
            return results[OWN_TASK]
        has_finished = any(one.status == "finished" for one in results.values())
        seed = next(iter(results.values())).seed
        return SeedResult(seed, "finished" if has_finished else "diverged", None, [], results)


class Trainings:
    """All that a search needs from the outside. Recorded runs can stand in for it."""

    def __init__(self, config: Config, runner: Runner) -> None:
        self._search, self._runner, self.tasks = config.sweep, runner, task_configs(config)
        self._deadline = time.monotonic() + 60 * (config.sweep.max_minutes or math.inf)
        self._trained_before = runner.trained
        self._seconds: dict[str, dict[str, float]] = defaultdict(dict)
        """Those of the tuning seeds, by point and then by run."""

    @property
    def is_out_of_time(self) -> bool:
        """Never before something new has been trained, so that every call makes progress."""
        return self._runner.trained > self._trained_before and time.monotonic() > self._deadline

    def refusal(self, point: Point) -> str:
        """Why this point cannot be trained, or nothing."""
        try:
            for task, config in self.tasks.items():
                with naming(place_of(task)):
                    own = trial_config(config, point, self._search.seeds)
                    check_before_training(make_task(own), beside_other_runs=True)
        except UserError as error:
            return str(error)
        return ""

    def runs(self, point: Point, seed: int, thresholds: Thresholds = ()) -> dict[str, Run]:
        """By task."""
        configs = {task: trial_config(config, point, [seed]) for task, config in self.tasks.items()}
        return {
            task: identify(Job(config=own, seed=seed, scored=True, thresholds=list(thresholds)))
            for task, own in configs.items()
        }

    def start(
        self, point: Point, seed: int, thresholds: Thresholds = (), when_idle: bool = False
    ) -> Training:
        requests = {}
        for task, run in self.runs(point, seed, thresholds).items():
            observe = partial(self._note_seconds, point, run)
            requests[task] = self._runner.submit(run, observe, when_idle=when_idle)
        return Training(self._runner, requests)

    def _note_seconds(self, point: Point, run: Run, message: Message) -> None:
        if isinstance(message, RunResult) and run.job.seed in self._search.seeds:
            self._seconds[digest(point)][run.key] = message.seconds

    def seconds(self, point: Point) -> float:
        """How long its tuning seeds took to train, or 0 if this command has not asked for them."""
        return sum(self._seconds[digest(point)].values())

    def train(
        self, points: Mapping[int, Point], thresholds: Thresholds
    ) -> dict[int, list[SeedResult]]:
        """Each trial's results on all the tuning seeds.

        A run pauses as soon as it looks hopeless by itself. Its trial is pruned only if all its
        seeds do, so paused runs of the other trials are then trained to their end.
        """
        seeds, pruned_at = self._search.seeds, {}
        started = {
            number: [self.start(point, seed, thresholds) for seed in seeds]
            for number, point in points.items()
        }
        for number, trainings in started.items() if thresholds else ():
            requests = [training.requests[OWN_TASK] for training in trainings]
            config, results = requests[0].run.job.config, list(map(self._runner.wait, requests))
            paused = {
                place: one.step for place, one in enumerate(results) if one.status == "paused"
            }
            curves = [metric_curve(config, result.curve) for result in results]
            known_until = min(paused.values(), default=math.inf)
            pruned_at[number] = hopeless_at(config, thresholds, curves, known_until)
            for place in () if pruned_at[number] else paused:
                trainings[place] = self.start(points[number], seeds[place])
        ended = {n: [one.result(pruned_at.get(n)) for one in own] for n, own in started.items()}
        for number in filter(pruned_at.get, started):
            for training in started[number]:
                self._runner.reuse.remove_checkpoints(training.requests[OWN_TASK].run.key)
        return ended

    def scales(self, trials: Sequence[Trial]) -> TaskScales:
        return TaskScales(self._random_scores, trials, self._search.sign)

    @cached_property
    def _random_scores(self) -> dict[str, float]:
        return {
            task: random_score(make_task(config))[config.tuned_figure]
            for task, config in self.tasks.items()
            if task != OWN_TASK
        }


def _seed_result(job: Job, result: RunResult, pruned_at: int | None) -> SeedResult:
    config, curve = job.config, metric_curve(job.config, result.curve)
    if pruned_at:
        # A seed may have gone further than its trial, which must not show.
        return SeedResult(job.seed, "pruned", None, [one for one in curve if one[0] <= pruned_at])
    score = (result.scores or {}).get(config.tuned_figure, math.nan)
    if config.tunes_area and result.policy:
        score = area_under(curve) if curve else math.nan
    if not math.isfinite(score):
        raise QsweepError(f"{config.env.id} gave no finite {config.sweep.metric} to tune on.")
    return SeedResult(job.seed, "finished" if result.policy else "diverged", score, curve)


def area_under(curve: Curve) -> float:
    """It is divided by the steps, to be in the figure's unit. A value holds for steps before it."""
    steps = pairwise([0, *(step for step, _ in curve)])
    parts = ((end - start) * value for (start, end), (_, value) in zip(steps, curve, strict=True))
    return math.fsum(parts) / curve[-1][0]
