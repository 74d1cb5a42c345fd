"""Building networks and learners on the kernels, on PyTorch, or on a mixture of the two."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from qsweep.models.architecture import Architecture
from qsweep.models.batches import Streams, Weights
from qsweep.models.config import AgentConfig
from qsweep.models.kernels.dense_network import DenseNetwork

if TYPE_CHECKING:
    from qsweep.models.dqn import DQN
    from qsweep.models.learner import Learner, UserParts


@dataclass(frozen=True)
class Backend:
    """A choice of what does the arithmetic, the kernels or PyTorch, and on which device.

    Choosing one does not import torch. Building a `DQN` with it does.
    """

    kernel_layers: bool = True
    """Whether kernels compute the network's layers, in place of PyTorch."""
    kernel_optimizer: bool = True
    """Whether a kernel takes the optimiser's step."""
    device: str = "cpu"

    def make_network(self, architecture: Architecture) -> "DQN":
        """Build a network, whose weights have yet to be initialised or loaded."""
        from qsweep.models.dqn import DQN
        from qsweep.models.kernels.kernel_dqn import KernelDQN

        if self.kernel_layers and architecture.has_dense_layers:
            return KernelDQN(architecture)
        return DQN(architecture).to(self.device)

    def dense_network(self, architecture: Architecture, weights: Weights) -> DenseNetwork | None:
        """The network with these weights in a form that needs no torch, or None if it has none."""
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
        """Build the fused learner where a kernel does exactly this update, and else the plain one.

        Args:
            online: The network to train. Any separate target network starts as a copy of it.
            config: The `agent` params.
            streams: The run's random streams.
            user_code: The user's objective and plugins, if there are any.
            has_offline_updates: Whether the run makes offline updates, which add CQL's penalty.
        """
        from qsweep.models.kernels.fused_learner import FusedLearner, kernel_for
        from qsweep.models.kernels.kernel_optimizer import KernelOptimizer
        from qsweep.models.learner import Learner, UserParts
        from qsweep.models.objectives import WithTarget, make_objective
        from qsweep.models.optimizer import Optimizer

        user_code = user_code or UserParts()
        objective = make_objective(online.architecture, config, online.ops)
        target = online
        has_modules = any(isinstance(option, WithTarget) for option in objective.options.values())
        # A user's code gets a target without gradients, even if it is only a copy.
        if config.target != "none" or has_modules or user_code.objective or user_code.plugins:
            target = self.make_network(online.architecture).load_weights(online.weights())
            target.requires_grad_(False)
            target.scaling = online.scaling
        online.noise.generator = target.noise.generator = streams("noise")
        optimizer_class = KernelOptimizer if self.kernel_optimizer else Optimizer
        is_penalised = has_offline_updates and config.conservative_weight > 0
        is_fused = kernel_for(online, objective, is_penalised) and not user_code.changes_gradients
        learner_class = FusedLearner if is_fused else Learner
        return learner_class(online, target, objective, optimizer_class, config, streams, user_code)
