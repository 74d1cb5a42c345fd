"""The objectives, one equation to a file. Each is plain PyTorch, differentiated by autograd.

An objective takes the online network, the target network and a `Batch` of tensors. It returns
one loss for each row, and may add figures by name. Prioritised replay ranks rows by the figure
`td_error` where there is one, and otherwise by the loss.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from qsweep.models.config import AgentConfig, ModelConfig
from qsweep.models.dqn import DQN
from qsweep.models.objectives.bootstrapped import bootstrapped
from qsweep.models.objectives.c51 import c51
from qsweep.models.objectives.greedy import greedy_backup
from qsweep.models.objectives.iqn import iqn
from qsweep.models.objectives.losses import LOSSES
from qsweep.models.objectives.munchausen import munchausen_backup
from qsweep.models.objectives.quantile import quantile_regression
from qsweep.models.objectives.regression import regression
from qsweep.models.objectives.td import td
from qsweep.models.objectives.team_td import team_td
from qsweep.models.task import Batch

Objective = Callable[[DQN, DQN, Batch[Tensor]], Tensor | tuple[Tensor, dict[str, Tensor]]]
DISTRIBUTIONAL = {"c51": c51, "quantile": quantile_regression, "iqn": iqn}


def with_figures(
    result: Tensor | tuple[Tensor, dict[str, Tensor]],
) -> tuple[Tensor, dict[str, Tensor]]:
    return result if isinstance(result, tuple) else (result, {})


def make_objective(model: ModelConfig, agent: AgentConfig) -> Objective:
    loss = LOSSES[agent.loss]
    if agent.learner == "online":
        return partial(regression, loss=loss)
    if model.heads > 1:
        return partial(bootstrapped, double=agent.double, loss=loss)
    backup = partial(greedy_backup, double=agent.double)
    if agent.munchausen.enabled:
        options = agent.munchausen.model_dump(exclude={"enabled"})
        backup = partial(munchausen_backup, double=agent.double, **options)
    if model.distribution in DISTRIBUTIONAL:
        return partial(DISTRIBUTIONAL[model.distribution], backup=backup)
    return partial(td if agent.mixer == "independent" else team_td, backup=backup, loss=loss)
