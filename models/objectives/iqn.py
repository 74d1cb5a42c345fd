"""IQN (Dabney et al. 2018): the quantile Huber loss, at levels that are drawn for each update."""

from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import Backup, greedy_backup, take_action
from qsweep.models.objectives.quantile import quantile_huber
from qsweep.models.task import Batch


def iqn(online: DQN, target: DQN, batch: Batch[Tensor], backup: Backup = greedy_backup) -> Tensor:
    assert online.levels is not None
    reward, future = backup(online, target, batch)
    samples = reward[:, None] + batch.discount[:, None] * future
    levels = online.levels.draw()
    quantiles = take_action(online.outputs(batch.observation, levels), batch.action)
    return quantile_huber(quantiles, levels, samples, online.ops)
