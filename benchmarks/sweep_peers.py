"""qsweep's race beside Optuna's own searches, on the same space and the same trainer.

    python -m benchmarks.sweep_peers [--sampler-seeds N] [--test-seeds N] [TASK...]

The peers are TPE with Hyperband, and the GP sampler. Each starts from the defaults, trains one seed
for each trial, and has ten CPU-minutes. The race's leader is taken after an eighth, a quarter and
half of that. Each winner is then trained on the test seeds, and scored as in `recipe`.

It takes about two and a half hours of two cores. Each measurement is kept in
outputs/sweep-benchmarks, so the command goes on where it was stopped.
"""

import argparse
import json
import logging
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import NamedTuple

import optuna

import qsweep
from benchmarks.harness import cpu_seconds, machine, print_header, print_row
from benchmarks.recipe import Task
from benchmarks.sweeps import KEPT, TASKS, TEST_SEEDS, config_of, measured, score_of
from qsweep.files import digest, write_json
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.default_space import with_fitted_space
from qsweep.pipeline.sweep.points import Point, Points, name_of, trial_config
from qsweep.pipeline.sweep.sampling import as_searched, suggest
from qsweep.pipeline.sweep.search import Observer, Search
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Trial
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.user_code.session import Session

NAMES = ["Dosing", "FlappyBird-v0", "popgym-NoisyPositionOnlyCartPoleEasy-v0", "Safe"]
SECONDS = 600
SHARES = (0.125, 0.25, 0.5)
SEARCHES = ("gp", "tpe", "race")
STEPS_IN_A_RESOURCE = 20_000


class Moment(NamedTuple):
    """A logged row of a run, or its final score, with the CPU time that the run had then taken."""

    seconds: float
    step: int
    score: float | None
    is_final: bool = False


def replayed_run(task: Task, point: Point, stops_at: Callable[[Moment], bool]) -> Moment:
    """The last moment of a point's run, which is trained only where no earlier search has been.

    A run repeats exactly, and both peers open with the same random points.
    """
    file = KEPT / task.name / f"run-{digest(repr(point))[:8]}.json"
    known = [Moment(*each) for each in json.loads(file.read_bytes())] if file.exists() else []
    for moment in known:
        if moment.is_final or stops_at(moment):
            return moment

    moments = []
    stopped = False
    started = None

    def report(event: qsweep.Stepped | qsweep.Logged) -> None:
        nonlocal started, stopped
        # A peer's own script would not pay for the checks with which `qsweep.train` begins.
        started = started or time.process_time()
        if isinstance(event, qsweep.Logged):
            seconds = time.process_time() - started
            moments.append(Moment(seconds, int(event.row["step"]), event.row.get("eval_return")))
            stopped = len(moments) > len(known) and stops_at(moments[-1])
            if stopped:
                raise qsweep.StopRun

    seed = config_of(task).sweep.seeds[0]
    params = trial_config(config_of(task), point, [seed])
    with TemporaryDirectory() as out:
        policy = qsweep.train(params, out, callbacks=[report]).policies[seed]
        if not stopped:
            score = float(final_metrics(make_task(params), policy, seed)["return"].mean())
            moments.append(Moment(time.process_time() - started, moments[-1].step, score, True))
    write_json(file, moments)
    return moments[-1]


def peers_winner(task: Task, config: qsweep.Config, peer: str) -> Point:
    """The best point of an Optuna search, which is charged for its runs and not for its sampler."""
    points = Points(config)
    sampler_seed = config.sweep.sampler_seed
    if peer == "tpe":
        sampler = optuna.samplers.TPESampler(seed=sampler_seed)
        most = int(points.space["train.total_steps"].high) // STEPS_IN_A_RESOURCE
        pruner = optuna.pruners.HyperbandPruner(max_resource=most)
    else:
        sampler = optuna.samplers.GPSampler(seed=sampler_seed)
        pruner = optuna.pruners.NopPruner()
    study = optuna.create_study(
        study_name=peer, direction="maximize", sampler=sampler, pruner=pruner
    )
    study.enqueue_trial(as_searched(points.space, points.start())[0])
    seconds_left = float(SECONDS)

    def objective(trial: optuna.Trial) -> float:
        nonlocal seconds_left
        point = points.draw(partial(suggest, trial, points.space))
        trial.set_user_attr("point", point)

        def stops_at(moment: Moment) -> bool:
            if moment.score is not None:
                trial.report(moment.score, moment.step // STEPS_IN_A_RESOURCE)
            return moment.seconds > seconds_left or trial.should_prune()

        last = replayed_run(task, point, stops_at)
        seconds_left -= last.seconds
        if seconds_left <= 0:
            study.stop()
        if not last.is_final:
            raise optuna.TrialPruned
        return last.score

    study.optimize(objective, catch=qsweep.QsweepError)
    return study.best_trial.user_attrs["point"]


class Leaders(Observer):
    """Notes the race's leader at each share of the peers' CPU time."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._cpu_before = cpu_seconds()
        self.by_share: dict[float, Point] = {}

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        seconds = cpu_seconds() - self._cpu_before
        for share in SHARES:
            if seconds <= share * SECONDS and (leader := self._search.leader()):
                self.by_share[share] = leader.point
        if seconds > max(SHARES) * SECONDS:
            raise TimeoutError


def races_leaders(config: qsweep.Config, experiment: Experiment) -> dict[float, Point]:
    with experiment.open():
        experiment.start_workers(Workload(1, 1, has_user_code=True, input_files=list))
        search = Search(config, TrialRunner(config, experiment))
        leaders = Leaders(search)
        with suppress(TimeoutError):
            search.run(leaders)
    return leaders.by_share


def warm_up(config: qsweep.Config) -> None:
    """Train briefly, so that no search is charged for imports or for compiling the kernels."""
    brief = with_values(config, {"train.total_steps": STEPS_IN_A_RESOURCE, "train.seeds": [0]})
    with TemporaryDirectory() as out:
        qsweep.train(brief, out, workers=1)


def winners_of(task: Task, search: str, sampler_seed: int) -> dict[str, Point]:
    """The winner of one search, by the CPU minutes that it had."""
    logging.disable(logging.WARNING)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Several evaluations of a short run fall into one resource, and Optuna keeps the first.
    warnings.filterwarnings("ignore", "The reported value is ignored")
    config = with_values(config_of(task), {"sweep.sampler_seed": sampler_seed})
    warm_up(config)
    with TemporaryDirectory() as out, Session.open() as session:
        experiment = Experiment("sweep", config, Outputs(out), session, Execution(workers=1))
        config = with_fitted_space(config, experiment)
        if search == "race":
            winners = races_leaders(config, experiment)
        else:
            winners = {1: peers_winner(task, config, search)}
    return {f"{share * SECONDS / 60:g}": point for share, point in winners.items()}


def mean_scores(
    pool: Executor, winners: Iterable[tuple[str, Point]], seeds: Sequence[int]
) -> dict[tuple[str, str], float]:
    """Each winner's mean score on the seeds, by the names of its task and of its point."""
    distinct = {(name, name_of(point)): point for name, point in winners}
    by_seed = [
        {
            key: pool.submit(measured, score_of, TASKS[key[0]], point, [seed])
            for key, point in distinct.items()
        }
        for seed in seeds
    ]
    return {key: statistics.fmean(each[key].result() for each in by_seed) for key in distinct}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="TASK")
    parser.add_argument("--sampler-seeds", type=int, default=3)
    parser.add_argument("--test-seeds", type=int, default=2)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print(machine())
    seeds = range(options.sampler_seeds)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        # In this order, one search of a task has recorded its runs before the next needs them.
        searches = {
            (name, search, seed): pool.submit(measured, winners_of, TASKS[name], search, seed)
            for seed, search, name in product(seeds, SEARCHES, options.names)
        }
        winners = (
            (name, point)
            for (name, _, _), search in searches.items()
            for point in search.result().values()
        )
        scores = mean_scores(pool, winners, TEST_SEEDS[: options.test_seeds])

    print_header("Task", "Search", "CPU minutes", "Mean score", "By sampler seed")
    for name, search in product(options.names, SEARCHES):
        by_seed = [searches[name, search, seed].result() for seed in seeds]
        for minutes in by_seed[0]:
            own = [scores[name, name_of(each[minutes])] for each in by_seed]
            listed = ", ".join(f"{score:.2f}" for score in own)
            print_row(name, search, minutes, f"{statistics.fmean(own):.2f}", listed)


if __name__ == "__main__":
    main()
