"""The objective of VDN and QMIX: DQN's, on the mixed value of a team. It has one loss a step."""

import torch
from torch import Tensor

from qsweep.models.dqn import DQN
from qsweep.models.objectives.greedy import Backup, greedy_backup, take_action
from qsweep.models.objectives.losses import Loss, huber
from qsweep.models.task import Batch


def team_td(
    online: DQN,
    target: DQN,
    batch: Batch[Tensor],
    backup: Backup = greedy_backup,
    loss: Loss = huber,
) -> tuple[Tensor, dict[str, Tensor]]:
    assert online.mixer is not None and target.mixer is not None
    by_agent = (-1, online.architecture.task.agents)
    with torch.no_grad():
        reward, future = backup(online, target, batch)
        discount = batch.discount.view(by_agent)
        # An agent that has terminated adds nothing to its team's future.
        team_future = target.mixer(future.view(by_agent) * (discount > 0), batch.next_state)
        td_target = online.ops.mean(reward.view(by_agent)) + discount.amax(1) * team_future

    values = take_action(online(batch.observation), batch.action)
    if batch.alive is not None:
        values = values * batch.alive
    td_error = online.mixer(values.view(by_agent), batch.state) - td_target
    return loss(td_error), {"td_error": td_error}
