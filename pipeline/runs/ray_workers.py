"""Workers on Ray, which need share no disk with this process."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.runs.executors import WorkerPool, cores
from qsweep.pipeline.runs.worker_replies import replies_in_new_session

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class RayWorkers(WorkerPool):
    """A pool in which each job is a Ray task that streams its replies."""

    has_all_files = False

    def __init__(self, ray: Any, workers: int, threads: int, is_this_machine: bool) -> None:
        super().__init__(workers)
        self.is_this_machine = is_this_machine
        self._ray = ray
        # Ray's own retry would skip as many replies as the dead worker had sent.
        remote = partial(ray.remote, num_cpus=threads, max_retries=0)
        self._on_gpu = remote(num_gpus=1)(replies_in_new_session)
        # A run that was planned for the CPU must not find a GPU on its node, and take that.
        without_gpu = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
        self._on_cpu = remote(runtime_env=without_gpu)(replies_in_new_session)
        self._streams: dict[int, Any] = {}

    def _send(self, index: int, request: str, needs_gpu: bool) -> None:
        function = self._on_gpu if needs_gpu else self._on_cpu
        self._streams[index] = function.remote(request)

    def _receive(self) -> tuple[int, str | ChildProcessError]:
        (ready,), _ = self._ray.wait(list(self._streams.values()))
        index = next(index for index, stream in self._streams.items() if stream is ready)
        try:
            return index, self._ray.get(next(ready))
        except self._ray.exceptions.RayError as error:
            has_raised = isinstance(error, self._ray.exceptions.RayTaskError)
            if has_raised and not isinstance(error, MemoryError):
                raise QsweepError(f"A Ray worker failed: {error}") from error
            self._free_worker(index)
            return index, ChildProcessError(type(error).__name__)

    def _free_worker(self, index: int) -> None:
        del self._streams[index]


@contextmanager
def ray_workers(workers: int | None, threads: int, inputs: Sequence[Path]) -> Iterator[RayWorkers]:
    """Connect to the cluster at `RAY_ADDRESS`, or start Ray on this machine, and yield a pool.

    Args:
        workers: The number of runs at once. By default, as many as the CPUs allow.
        threads: The CPUs that each run takes.
        inputs: The user's files, which are sent to the workers.
    """
    address = os.environ.get("RAY_ADDRESS") or "local"
    is_local = address == "local"
    with ExitStack() as stack:
        if is_local:
            path = os.pathsep.join(map(str, sys.path))
            stack.enter_context(patch.dict(os.environ, LOOPBACK_ONLY | {"PYTHONPATH": path}))
        try:
            import ray
        except ImportError:
            raise UserError("The ray executor needs `pip install ray`.") from None
        if ray.is_initialized():
            raise UserError("qsweep connects to Ray itself: call ray.shutdown() first.")
        options: dict[str, Any] = {}
        if is_local:
            cpus = (workers or max(cores() // threads, 1)) * threads
            options = {"num_cpus": cpus, "include_dashboard": False}
            # Ray has no public setting for these two, so pyproject.toml bounds its version.
            # Ray reads this as it is imported, which the caller may have done already.
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # include_dashboard=False still starts this server, which asks cloud metadata addresses
            # where it is running, even with usage statistics off.
            stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        shipped = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _copy_inputs(inputs, shipped)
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
        runs_that_fit = int(ray.cluster_resources().get("CPU", 0)) // threads
        yield RayWorkers(ray, workers or max(runs_that_fit, 1), threads, is_local)


def _copy_inputs(inputs: Sequence[Path], destination: Path) -> None:
    """Copy the inputs that lie in the current folder, each to the same place in `destination`.

    What lies outside that folder must be on the cluster already, which workers check.
    """
    current_folder = Path.cwd().resolve()
    # Ray refuses an empty folder, and Markdown counts as no input.
    (destination / "qsweep-inputs.md").touch()
    for path in inputs:
        source = Path(os.path.normpath(current_folder / path))
        if source.is_relative_to(current_folder):
            copy = destination / source.relative_to(current_folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
