"""Building each member's networks and learners from its config."""

import ctypes
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from qsweep.errors import UserError
from qsweep.models.learners.base import Learner
from qsweep.models.learners.online import OnlineLearner
from qsweep.models.learners.replay import ReplayLearner
from qsweep.models.networks.q_network import Architecture, Weights
from qsweep.models.networks.torsos import torso_kind
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.training.events import Member
from qsweep.pipeline.training.policy import load_network
from qsweep.pipeline.training.setting import Setting
from qsweep.pipeline.training.streams import MemberStreams, stream

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, whose fresh pages cost a convolution a fifth of its time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)


@contextmanager
def arithmetic(threads: int) -> Iterator[None]:
    """Fix what a result's bits depend on, and leave the caller's settings as they were."""
    keep_freed_memory()
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.deterministic, cudnn.benchmark
    torch.set_num_threads(threads)
    cudnn.deterministic, cudnn.benchmark = True, False
    # Adam's moments of unused weights decay into denormals, which are very slow.
    torch.set_flush_denormal(True)
    try:
        # Overflow is a member diverging, which is reported as that.
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before[0])
        cudnn.deterministic, cudnn.benchmark = before[1:]


def has_torso(setting: Setting) -> bool:
    model = setting.config.model
    return any(torso_kind(model, setting.task(team)) != "none" for team in setting.learned)


def choose_device(setting: Setting) -> str:
    """Judged by the network alone: a seed's bits must not depend on how many train beside it."""
    wanted = setting.config.train.device
    if wanted == "cuda" and not torch.cuda.is_available():
        raise UserError("train.device: cuda, but torch finds no CUDA device. Use cpu or auto.")
    if wanted == "auto":
        return "cuda" if has_torso(setting) and torch.cuda.is_available() else "cpu"
    return wanted


def trains_alone(setting: Setting) -> bool:
    """Convolutions, threaded BLAS and cuBLAS all choose their kernels by the size of the batch."""
    return has_torso(setting) or setting.config.train.threads > 1 or choose_device(setting) != "cpu"


def architecture_of(setting: Setting, team: str) -> Architecture:
    return Architecture(setting.config.model, setting.task(team), setting.config.agent.mixer)


def replay_capacity(config: Config) -> int:
    return min(config.agent.replay_steps, config.train.total_steps or config.agent.replay_steps)


def starting_weights(setting: Setting, architecture: Architecture, team: str, seed: int) -> Weights:
    template = setting.config.train.warm_start
    if template is None:
        return architecture.initial_weights(stream(seed, f"{team}/init"))
    path = template.replace("{seed}", str(seed))
    network = load_network(path, setting, team)
    if network.architecture.layout.shapes != architecture.layout.shapes:
        raise UserError(
            f"train.warm_start: the network in {path} is not the one that model describes."
        )
    return network.weights(0)


def make_learner(
    setting: Setting, team: str, members: Sequence[Member], streams: MemberStreams
) -> Learner:
    config, architecture = setting.config, architecture_of(setting, team)
    weights = [starting_weights(setting, architecture, team, member.seed) for member in members]
    network = architecture.build(weights, choose_device(setting))
    agents = [member.config.agent for member in members]

    def own_streams(name: str) -> list[np.random.Generator]:
        return streams(f"{team}/{name}")

    if config.agent.learner == "online":
        return OnlineLearner(network, agents, config.env.num_envs, own_streams)
    return ReplayLearner(network, agents, config.env.num_envs, own_streams, replay_capacity(config))
