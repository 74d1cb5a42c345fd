"""DQN's objective (Mnih et al. 2015): regress Q(s, a) on the reward plus the discounted future."""

from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import Backup, greedy_backup, take_action
from qsweep.models.objectives.losses import Loss, huber
from qsweep.models.task import Batch


def td(
    online: DQN,
    target: DQN,
    batch: Batch[Tensor],
    backup: Backup = greedy_backup,
    loss: Loss = huber,
) -> tuple[Tensor, dict[str, Tensor]]:
    reward, future = backup(online, target, batch)
    td_target = reward + batch.discount * future[:, 0]
    td_error = take_action(online(batch.observation), batch.action) - td_target
    return loss(td_error), {"td_error": td_error}
