"""Building networks and learners on the kernels, on PyTorch, or on a mixture of the two."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from qsweep.models.architecture import Architecture
from qsweep.models.batches import Streams, Weights
from qsweep.models.config import AgentConfig
from qsweep.models.kernels.dense_network import DenseNetwork

if TYPE_CHECKING:
    from qsweep.models.dqn import DQN
    from qsweep.models.learner import Learner


@dataclass(frozen=True)
class Backend:
    """Choosing one does not import torch. Building a `DQN` with it does."""

    kernel_layers: bool = True
    kernel_optimizer: bool = True
    device: str = "cpu"

    def make_network(self, architecture: Architecture) -> "DQN":
        from qsweep.models.dqn import DQN
        from qsweep.models.kernels.kernel_dqn import KernelDQN

        return KernelDQN(architecture) if self.kernel_layers else DQN(architecture).to(self.device)

    def dense_network(self, architecture: Architecture, weights: Weights) -> DenseNetwork | None:
        """The same network without torch, where there can be one."""
        shapes = {name: array.shape for name, array in weights.items()}
        if self.kernel_layers and DenseNetwork.can_hold(architecture, shapes):
            return DenseNetwork(architecture, weights)
        return None

    def make_learner(
        self,
        online: "DQN",
        config: AgentConfig,
        streams: Streams,
        user_code: "UserParts | None" = None,
        has_offline_updates: bool = False,
    ) -> "Learner":
        """The fused learner where a kernel does exactly this update, and else the plain one."""
        from qsweep.models.kernels.fused_learner import FusedLearner, kernel_for
        from qsweep.models.kernels.kernel_optimizer import KernelOptimizer
        from qsweep.models.learner import Learner, UserParts
        from qsweep.models.objectives import WithTarget, make_objective
        from qsweep.models.optimizer import Optimizer

        user_code = user_code or UserParts()
        objective, target = make_objective(online.architecture, config, online.ops), online
        has_modules = any(isinstance(option, WithTarget) for option in objective.options.values())
        # A user's code gets a target without gradients, even if it is only a copy.
        if config.target != "none" or has_modules or user_code.objective or user_code.plugins:
            target = self.make_network(online.architecture).load_weights(online.weights())
            target.requires_grad_(False).scaling = online.scaling
        online.noise.generator = target.noise.generator = streams("noise")
        optimizer = KernelOptimizer if self.kernel_optimizer else Optimizer
        is_penalised = has_offline_updates and config.conservative_weight > 0
        is_fused = kernel_for(online, objective, is_penalised) and not user_code.changes_gradients
        kind = FusedLearner if is_fused else Learner
        return kind(online, target, objective, optimizer, config, streams, user_code)
