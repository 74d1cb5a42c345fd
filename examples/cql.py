"""Conservative Q-learning (Kumar et al. 2020): push down the actions that were not taken."""

from qsweep.objectives import built_in, masked, take_action


def objective(online, target, batch, weight=0.1):
    loss, metrics = built_in(online, target, batch)
    q_values = online(batch.observation)
    gap = masked(q_values, batch.mask).logsumexp(1) - take_action(q_values, batch.action)
    return loss + weight * gap, metrics | {"gap": gap}
