"""The built-in objectives and their parts, for a user's own `agent.objective` to call."""

from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives import with_figures
from qsweep.models.objectives.bootstrapped import bootstrapped
from qsweep.models.objectives.c51 import c51
from qsweep.models.objectives.greedy import greedy_backup, masked, take_action
from qsweep.models.objectives.iqn import iqn
from qsweep.models.objectives.losses import huber, squared
from qsweep.models.objectives.munchausen import munchausen_backup
from qsweep.models.objectives.quantile import quantile_regression
from qsweep.models.objectives.td import td
from qsweep.models.objectives.team_td import team_td
from qsweep.models.recurrent import History
from qsweep.models.task import Batch

__all__ = [
    "Batch",
    "History",
    "bootstrapped",
    "built_in",
    "c51",
    "greedy_backup",
    "huber",
    "iqn",
    "masked",
    "munchausen_backup",
    "quantile_regression",
    "squared",
    "take_action",
    "td",
    "team_td",
]


def built_in(online: DQN, target: DQN, batch: Batch[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """The objective that the params would use without `agent.objective`."""
    return with_figures(online.built_in_objective(online, target, batch))
