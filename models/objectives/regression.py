"""The objective without replay: regress Q(s, a) on returns that were computed beforehand."""

from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import take_action
from qsweep.models.objectives.losses import Loss, huber
from qsweep.models.task import Batch


def regression(
    online: DQN, target: DQN, batch: Batch[Tensor], loss: Loss = huber
) -> tuple[Tensor, dict[str, Tensor]]:
    td_error = take_action(online(batch.observation), batch.action) - batch.reward
    return loss(td_error), {"td_error": td_error}
