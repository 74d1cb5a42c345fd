"""The same work on Ray, whose workers need share no disk with this process."""

import logging
import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.executors import MOST_ATTEMPTS, cores
from qsweep.pipeline.sweep.inputs import input_files
from qsweep.pipeline.sweep.work import answer

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class RayExecutor:
    is_this_machine = False

    def __init__(self, ray: Any, workers: int, threads: int) -> None:
        self.workers = workers
        self._ray = ray
        self._answer = ray.remote(num_cpus=threads, max_retries=MOST_ATTEMPTS - 1)(answer)

    def run(
        self, requests: Sequence[str], at_once: int, needs_gpu: bool
    ) -> Iterator[tuple[int, str]]:
        remote = self._answer.options(num_gpus=int(needs_gpu)).remote
        waiting = deque(range(len(requests)))
        running: dict[Any, int] = {}
        while waiting or running:
            while waiting and len(running) < at_once:
                index = waiting.popleft()
                running[remote(requests[index])] = index
            (done,), _ = self._ray.wait(list(running))
            try:
                reply = self._ray.get(done)
            except self._ray.exceptions.RayError as error:
                raise QsweepError(f"A Ray worker failed: {error}") from error
            yield running.pop(done), reply


@contextmanager
def ray_executor(config: Config, workers: int | None) -> Iterator[RayExecutor]:
    address, threads = os.environ.get("RAY_ADDRESS") or "local", config.train.threads
    is_local = address == "local"
    with ExitStack() as stack:
        if is_local:
            path = os.pathsep.join(map(str, sys.path))
            stack.enter_context(patch.dict(os.environ, LOOPBACK_ONLY | {"PYTHONPATH": path}))
        try:
            import ray
        except ImportError:
            raise UserError("The ray executor needs `pip install 'qsweep[ray]'`.") from None
        if ray.is_initialized():
            raise UserError("The sweep connects to Ray itself: call ray.shutdown() first.")
        options: dict[str, Any] = {}
        if is_local:
            cpus = (workers or max(cores() // threads, 1)) * threads
            options = {"num_cpus": cpus, "include_dashboard": False}
            # Ray reads this as it is imported, which the caller may have done already.
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # include_dashboard=False still starts this server, which asks cloud metadata addresses
            # where it is running, even with usage statistics off.
            stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        shipped = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _copy_inputs(config, shipped)
        stack.callback(ray.shutdown)
        try:
            ray.init(
                address,
                logging_level=logging.ERROR,
                runtime_env={"working_dir": str(shipped)},
                **options,
            )
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise QsweepError(f"Could not use Ray at {address}: {error}") from error
        fitting = int(ray.cluster_resources().get("CPU", 0)) // threads
        executor = RayExecutor(ray, workers or max(fitting, 1), threads)
        executor.is_this_machine = is_local
        yield executor


def _copy_inputs(config: Config, destination: Path) -> None:
    """What lies outside the current folder must be on the cluster already, which workers check."""
    here = Path.cwd().resolve()
    (destination / "qsweep-inputs").touch()  # Ray refuses an empty folder.
    for path in input_files(config, config.sweep.seeds + config.sweep.test_seeds):
        own = Path(os.path.normpath(here / path))
        if own.is_relative_to(here):
            copy = destination / own.relative_to(here)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(own, copy)
