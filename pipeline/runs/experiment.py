"""The protocol that every command follows to get its runs done."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

from qsweep.errors import QsweepError
from qsweep.pipeline.cache.run_cache import NoCache, RunCache
from qsweep.pipeline.cache.store import RunStore
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.history import remember
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.runs.checks import check_before_training
from qsweep.pipeline.runs.choose_executor import Execution, Workload, open_executor
from qsweep.pipeline.runs.executors import WorkerDiffers
from qsweep.pipeline.runs.progress import Progress
from qsweep.pipeline.runs.runner import Runner
from qsweep.pipeline.task.task import Task, make_task
from qsweep.pipeline.tracking.tracker import Tracker, tracker_in
from qsweep.pipeline.training.job import Job, Message
from qsweep.pipeline.user_code.session import Session

Kind = Literal["train", "sweep", "benchmark", "verify"]
Observer = Callable[[Job, Message], None]

logger = logging.getLogger("qsweep")


class Experiment:
    """One command's runs, from their checks to the folder of their results.

    The command decides which runs to ask for and what to write. It takes these steps in order:

    1. `check` refuses a task that cannot be trained, before anything is written.
    2. `open` claims the output folder and its cache of runs, until the command ends.
    3. `start_workers` starts the processes that train.
    4. `track` opens MLflow's record, in which a resumed command finds its earlier runs.
    5. `run` trains or reuses a list of jobs. A search submits its jobs to `runner` one by one.
    6. `writing` replaces the folder of results, and remembers it in the project's history.

    A `verify` has no folder, no cache and no record in MLflow, so it skips steps 4 and 6.
    """

    runner: Runner
    """The queue of runs, once the workers have started."""
    cache: RunCache
    """The stored runs and checkpoints of the output folder, once that is open."""

    def __init__(
        self, kind: Kind, config: Config, outputs: Outputs, session: Session, execution: Execution
    ) -> None:
        self.kind = kind
        self.config = config
        self.outputs = outputs
        self.session = session
        self.execution = execution
        self._workers = ExitStack()
        self._tracking = ExitStack()

    def task(self, config: Config) -> Task:
        """Make the task of these params. An environment is probed once for all that share it."""
        return make_task(config, self.session)

    def check(self, config: Config, beside_other_runs: bool = False) -> Task:
        """The task of these params, which is refused if it cannot be trained on this machine.

        Args:
            beside_other_runs: Whether memory may be held by runs that will have ended by then.
        """
        task = self.task(config)
        check_before_training(task, beside_other_runs)
        return task

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lock the output folder. At the end, the workers stop and MLflow gets the rest."""
        with ExitStack() as claim:
            if self.kind != "verify":
                claim.enter_context(self.outputs.claim(self.outputs.root / self.kind))
                self.cache = RunCache(RunStore(self.outputs, self.kind), self.execution.fresh)
            with self._tracking, self._workers:
                yield

    def start_workers(self, workload: Workload) -> None:
        """Start as many workers as the user has asked for or the workload can use."""
        self._workers.close()
        self._workload = workload
        executor = self._workers.enter_context(open_executor(self.execution, workload))
        self.runner = Runner(executor, NoCache() if self.kind == "verify" else self.cache)

    def track(self, identity: str, first_jobs: Sequence[Job]) -> tuple[Tracker, str]:
        """Open MLflow's record.

        Args:
            identity: A digest that is equal for commands that share their runs.
            first_jobs: Jobs that show whether the runs of an earlier such command still hold.

        Returns:
            The tracker, and a key for its runs. The key is the earlier command's if those hold.
        """
        tracking = self.config.tracking
        usual_name = "benchmark" if self.kind == "benchmark" else self.config.env.id
        tracker = tracker_in(tracking.experiment, usual_name, tracking.enabled)
        self._tracking.enter_context(tracker)
        return tracker, self.cache.mlflow_key(identity, first_jobs)

    def missing(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs that must be trained, because no stored run can stand for them."""
        return [job for job in jobs if self.execution.callbacks or not self.cache.result(job)]

    def run(
        self,
        jobs: Sequence[Job],
        observe: Observer,
        on_failure: Callable[[Job, QsweepError], None] | None = None,
    ) -> dict[Job, RunRecord]:
        """Get the record of each job, and show the progress.

        Args:
            observe: A function that is given each message of each job.
            on_failure: A function that is given each job that fails, and the others then go on.
                Without it, the first error is raised.
        """
        records = {}
        with closing(Progress(jobs)) as progress:

            def pass_on(job: Job, message: Message) -> None:
                progress(job, message)
                observe(job, message)

            may_fail = on_failure is not None
            requests = [
                self.runner.submit(job, partial(pass_on, job), may_fail=may_fail) for job in jobs
            ]
            for job, request in zip(jobs, requests, strict=True):
                try:
                    records[job] = self.runner.wait(request)
                except QsweepError as error:
                    if on_failure and error is request.outcome:
                        progress.give_up(job)
                        on_failure(job, error)
                    elif isinstance(error, WorkerDiffers) and self._may_do_without_workers:
                        break
                    else:
                        raise
            else:
                return records
        logger.info("Workers would not see what your program has set, so this process trains.")
        self.start_workers(replace(self._workload, max_workers=1))
        return self.run(jobs, observe, on_failure)

    @property
    def _may_do_without_workers(self) -> bool:
        return self.execution.workers is None and self.execution.executor == "local"

    @contextmanager
    def writing(self) -> Iterator[Outputs]:
        """Yield the paths to write the results to. They replace the old ones once all are there."""
        self._workers.close()
        # This comes first, so that a failure here still leaves the old results whole.
        self.cache.finish()
        with self.outputs.atomic_write(self.outputs.root / self.kind) as staged:
            yield staged
        remember(self.outputs, self.kind)
