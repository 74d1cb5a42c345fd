"""Building networks and learners on the kernels, on PyTorch, or on a mixture of the two."""

from dataclasses import dataclass

from qsweep.models.architecture import Architecture
from qsweep.models.config import AgentConfig
from qsweep.models.dqn import DQN
from qsweep.models.kernels.dqn import KernelDQN
from qsweep.models.kernels.learner import FusedLearner, can_fuse
from qsweep.models.kernels.optimizer import KernelOptimizer
from qsweep.models.learner import Learner
from qsweep.models.objectives import Objective, make_objective
from qsweep.models.optimizer import Optimizer


@dataclass(frozen=True)
class Backend:
    kernel_layers: bool = True
    kernel_optimizer: bool = True
    device: str = "cpu"

    def make_network(self, architecture: Architecture) -> DQN:
        if self.kernel_layers:
            return KernelDQN(architecture)
        return DQN(architecture, device=self.device)

    def make_learner(
        self, online: DQN, config: AgentConfig, own: Objective | None = None
    ) -> Learner:
        """A user's `own` objective gets a target without gradients even if it is only a copy."""
        target = online
        if config.target != "none" or own:
            target = self.make_network(online.architecture).load_weights(online.weights())
            target.requires_grad_(False)
            target.scaling = online.scaling
        online.built_in_objective = make_objective(online.architecture.config, config)
        optimizer = (KernelOptimizer if self.kernel_optimizer else Optimizer)(online, config)
        kind = FusedLearner if can_fuse(online, config) else Learner
        return kind(online, target, own or online.built_in_objective, optimizer, config)
