"""Getting the results of many runs: from the store where it has them, and else from an executor."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from qsweep.errors import UserError
from qsweep.pipeline.config.schema import LEARNED
from qsweep.pipeline.files import digest
from qsweep.pipeline.runs.continuation import find_state
from qsweep.pipeline.runs.executors import Executor
from qsweep.pipeline.runs.fingerprint import fingerprint
from qsweep.pipeline.runs.job import CurveRow, Job, Message, RunResult
from qsweep.pipeline.runs.memory import runs_that_fit
from qsweep.pipeline.runs.perform import scored
from qsweep.pipeline.runs.probe import probe_environment
from qsweep.pipeline.runs.store import RunStore, run_params
from qsweep.pipeline.training.assembly import starting_network, training_device
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.own_functions import own_functions, resolve_function
from qsweep.pipeline.training.players import fixed_player
from qsweep.pipeline.training.task import Task, make_task

Observer = Callable[[int, Message], None]
"""Is given each message with the index of its job."""


def check_before_training(task: Task) -> None:
    """Refuse at once what would fail later: too little memory, no GPU, a wrong policy file."""
    runs_that_fit(task)
    training_device(task)
    for kind, (_, name, kwargs) in own_functions(task.config.agent).items():
        resolve_function(f"agent.{kind}", name, kwargs)
    for team, player in task.players.items():
        if player != LEARNED:
            fixed_player(task, team, player)
        elif task.config.train.warm_start:
            for seed in task.config.train.seeds:
                starting_network(task, team, seed)


@dataclass(frozen=True)
class Run:
    job: Job
    key: str
    """The digest of all that determines the run's bits."""


def identify(job: Job) -> Run:
    code, source = fingerprint(job.config, [job.seed]), find_state(job.config, job.seed)
    state = source and Checkpoints(source).newest_name()
    params = run_params(job.config, job.seed)
    del params["env"]["baseline_episodes"]  # Only the random policy plays them.
    key = digest([params, code, state])
    return Run(job.model_copy(update={"fingerprint": code, "continues": source}), key)


class Runner:
    def __init__(self, executor: Executor, store: RunStore) -> None:
        self._executor, self.store = executor, store
        self._probes: dict[str, str] = {}

    def map(self, runs: Sequence[Run], observe: Observer = lambda *_: None) -> list[RunResult]:
        """Each run's result. No run that the store holds is trained again."""
        results = {}
        for index, run in enumerate(runs):
            if stored := self.stored(run):
                task = make_task(run.job.config)
                results[index] = scored(task, stored) if run.job.scored else stored
                for row in stored.curve:
                    observe(index, CurveRow(row=row))
                observe(index, results[index])
        missing = [index for index in range(len(runs)) if index not in results]
        if missing:
            jobs = [self._with_checkpoints(runs[index]) for index in missing]
            with closing(self._executor.map(jobs, *self._resources(jobs))) as messages:
                for place, message in messages:
                    index = missing[place]
                    if isinstance(message, RunResult):
                        results[index] = message
                        self._keep(runs[index], message)
                    observe(index, message)
        return [results[index] for index in range(len(runs))]

    def stored(self, run: Run) -> RunResult | None:
        if self._executor.callbacks:
            return None  # They must see the run.
        result = self.store.load(run.key, self._probe(run.job))
        wants_state = result and result.policy and run.job.config.train.keep_state
        return None if wants_state and not self.store.has_checkpoint(run.key) else result

    def _probe(self, job: Job) -> str:
        name = job.config.env.model_dump_json()
        if name not in self._probes:
            self._probes[name] = probe_environment(make_task(job.config).env)
        return self._probes[name]

    def _with_checkpoints(self, run: Run) -> Job:
        job = run.job
        if self._executor.is_this_machine:
            if self.store.has_result(run.key):
                # It could not be reused, so any state that was kept with it is stale too.
                self.store.remove(run.key)
            folder = self.store.prepare_checkpoints(run.key, run_params(job.config, job.seed))
            return job.model_copy(update={"checkpoints": folder})
        if job.continues or job.config.train.keep_state:
            raise UserError(
                "train.keep_state and train.continue_from need workers on this machine, since a "
                "cluster shares no disk with it."
            )
        return job

    def _resources(self, jobs: Sequence[Job]) -> tuple[int, bool]:
        """How many jobs may run at once, and whether any needs a GPU."""
        tasks = [
            make_task(config) for config in {id(job.config): job.config for job in jobs}.values()
        ]
        at_once = self._executor.workers
        if self._executor.is_this_machine:
            at_once = min(at_once, *map(runs_that_fit, tasks))
        if any(task.spec.one_instance for task in tasks):
            at_once = 1
        return at_once, any(training_device(task) == "cuda" for task in tasks)

    def _keep(self, run: Run, result: RunResult) -> None:
        if result.status != "paused":
            if not result.was_stopped:  # A callback is no part of the key.
                self.store.save(run.key, self._probe(run.job), result)
            if not (run.job.config.train.keep_state and result.policy):
                self.store.remove_checkpoints(run.key)
