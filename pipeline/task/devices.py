"""Choosing a run's device and backend, and saying whether its bits are the same on any CPU.

torch is imported only where it is used, since a process that only plans runs does not need it.
"""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import binding

from qsweep.errors import UserError
from qsweep.models.architecture import Architecture, has_cuda
from qsweep.models.backend import Backend
from qsweep.pipeline.config.schema import LEARNED, RANDOM, SCRIPTED, TrainConfig
from qsweep.pipeline.task.policies import policy_for
from qsweep.pipeline.task.task import Task

# These are glibc's numbers for two parameters of `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

MIN_PARAMETERS_FOR_THREADS = 250_000
"""The size of a dense network from which PyTorch on several threads beats the kernels on one."""


def choose_device(architecture: Architecture, config: TrainConfig) -> str:
    """The device for a network, `cpu` or `cuda`. `auto` takes CUDA only for one with a torso."""
    if config.device == "cuda" and not has_cuda():
        raise UserError("train.device: cuda, but torch finds no CUDA device. Use cpu or auto.")
    if config.device != "auto":
        return config.device
    gains_from_cuda = architecture.has_torso and config.backend != "kernels"
    return "cuda" if gains_from_cuda and has_cuda() else "cpu"


def choose_backend(architecture: Architecture, config: TrainConfig, device: str = "cpu") -> Backend:
    """Choose between the kernels and torch for a network's layers and its optimizer.

    The choice never depends on a timing, so the same params always get the same bits.
    """
    if config.backend == "torch" or device != "cpu":
        return Backend(kernel_layers=False, kernel_optimizer=False, device=device)
    uses_torch_layers = architecture.in_bf16 or (
        config.backend == "auto" and _threads_help(architecture, config)
    )
    return Backend(kernel_layers=not uses_torch_layers)


def _threads_help(architecture: Architecture, config: TrainConfig) -> bool:
    return config.threads > 1 and (
        architecture.has_torso or architecture.dense_parameters >= MIN_PARAMETERS_FOR_THREADS
    )


def training_backend(task: Task, team: str) -> Backend:
    """The backend, with its device, on which a learned team trains."""
    architecture = task.architectures[team]
    config = task.config.train
    device = choose_device(architecture, config)
    return choose_backend(architecture, config, device)


def training_device(task: Task) -> str:
    """The device of a task's runs: `cuda` if any learned team trains there, and else `cpu`."""
    devices = {training_backend(task, team).device for team in task.learned}
    return "cuda" if "cuda" in devices else "cpu"


def why_not_portable(task: Task) -> list[str]:
    """The reasons, if any, why another kind of CPU may give this task's runs other bits."""
    reasons = []
    if env_reason := task.training_env.why_not_portable:
        reasons.append(env_reason)
    for key, name, _ in task.config.agent.named_code:
        role = key.removeprefix("agent.").removesuffix("s")
        reasons.append(f"the {role} {name} is a user's code")
    for team, player in task.players.items():
        if player == LEARNED:
            architecture = task.architectures[team]
            backend = training_backend(task, team)
        elif player not in (RANDOM, SCRIPTED):
            architecture = policy_for(player, task, team).architecture
            backend = choose_backend(architecture, task.config.train)
        else:
            continue
        reasons += _unportable_arithmetic(architecture, backend)
    return list(dict.fromkeys(reasons))


def _unportable_arithmetic(architecture: Architecture, backend: Backend) -> Iterator[str]:
    if backend.device != "cpu":
        yield "it runs on CUDA"
    elif not backend.kernel_optimizer:
        yield "train.backend is torch"
    elif not (backend.kernel_layers or architecture.in_bf16):
        yield "train.backend: auto took torch's layers, which can use several threads"
    if architecture.in_bf16:
        yield "the torso computes in bf16"
    if ":" in architecture.config.torso:
        yield f"the torso {architecture.config.torso} is a user's code"


def kind_of_machine(device: str) -> str:
    """A description of the system, CPU and any GPU, by which libraries choose their code."""
    import torch

    capability = torch.backends.cpu.get_cpu_capability()
    cpu = f"{platform.system()} {platform.machine()} {binding.get_host_cpu_name()} ({capability})"
    return cpu if device == "cpu" else f"{torch.cuda.get_device_name()} with {cpu}"


def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks, whose fresh pages cost a convolution a fifth of its time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)


def _is_flushing() -> bool:
    """Whether denormal floats are being flushed to zero."""
    return float(np.finfo(float).smallest_normal) / 2 == 0


def scoring_settings(task: Task) -> AbstractContextManager[object]:
    """The `numeric_settings` for scoring, which avoid importing torch where they can.

    Load the networks first: most need no torch, and this looks at whether it has been imported.
    """
    is_torch_imported = "torch" in sys.modules
    has_opponents = bool(set(task.players.values()) - {LEARNED, RANDOM, SCRIPTED})
    if is_torch_imported or has_opponents or _is_flushing():
        return numeric_settings(threads=1)
    return np.errstate(over="ignore", invalid="ignore")


@contextmanager
def numeric_settings(threads: int, flush_denormals: bool = False) -> Iterator[None]:
    """Fix the process-wide settings that bits depend on, and put the caller's back afterwards.

    Args:
        threads: How many threads torch may use.
        flush_denormals: Whether denormal floats are flushed to zero.
    """
    import torch

    _keep_freed_memory()
    threads_before = torch.get_num_threads()
    was_flushing = _is_flushing()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(flush_denormals)
    try:
        # An overflow means that the run is diverging, which is reported as that.
        with (
            np.errstate(over="ignore", invalid="ignore"),
            torch.enable_grad(),
            torch.random.fork_rng([]),
        ):
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads_before)


@contextmanager
def cuda_settings(tf32: bool) -> Iterator[dict[str, bool]]:
    """Make CUDA deterministic, and yield the settings for the run's record.

    A user's layer that has no deterministic form gets PyTorch's warning, and still runs.
    """
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs this to repeat.
    cudnn: Any = torch.backends.cudnn
    operations = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn
    precisions = [operation.fp32_precision for operation in operations]
    was_benchmarking = cudnn.benchmark
    cudnn.benchmark = False
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    # PyTorch refuses to tell a user's code these older flags unless they agree with the newer.
    torch.backends.cuda.matmul.allow_tf32 = tf32
    cudnn.allow_tf32 = tf32
    for operation in operations:
        operation.fp32_precision = "tf32" if tf32 else "ieee"
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        # Under `warn_only`, the fused kernels of attention keep gradients that do not repeat.
        with sdpa_kernel(SDPBackend.MATH), torch.random.fork_rng(range(torch.cuda.device_count())):
            yield {"deterministic_algorithms": True, "tf32": tf32}
    finally:
        torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)
        cudnn.benchmark = was_benchmarking
        torch.backends.cuda.matmul.allow_tf32 = precisions[0] == "tf32"
        cudnn.allow_tf32 = precisions[1] == "tf32"
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision
