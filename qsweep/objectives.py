"""The built-in objectives and their parts, for a user's own `agent.objective` to call."""

from typing import Any

from torch import Tensor

from qsweep.models.batches import Batch, History
from qsweep.models.dqn import DQN
from qsweep.models.learner import BUILT_IN_OBJECTIVE
from qsweep.models.objectives import losses, with_metrics
from qsweep.models.objectives.losses import (
    Backup,
    Loss,
    best_action,
    bootstrapped,
    c51,
    greedy_backup,
    huber,
    iqn,
    masked,
    quantile_regression,
    squared,
    take_action,
    td,
)
from qsweep.models.objectives.q_learning import munchausen_backup

__all__ = [
    "Batch",
    "History",
    "best_action",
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


def built_in(online: DQN, target: DQN, batch: Batch[Tensor]) -> tuple[Tensor, dict[str, Any]]:
    """The objective that the params would use without `agent.objective`.

    It can be called only from your objective while qsweep trains, since it needs those params.
    """
    return with_metrics(BUILT_IN_OBJECTIVE.get()(online, target, batch))


def team_td(
    online: DQN,
    target: DQN,
    batch: Batch[Tensor],
    backup: Backup = greedy_backup,
    loss: Loss = huber,
) -> tuple[Tensor, dict[str, Tensor]]:
    """DQN's loss on a team's value, which `agent.mixer` makes of its agents' values.

    It can be called only from your objective while qsweep trains, since it needs that mixer.
    """
    mixer = BUILT_IN_OBJECTIVE.get().options.get("mixer")
    return losses.team_td(online, target, batch, backup, loss, mixer)
