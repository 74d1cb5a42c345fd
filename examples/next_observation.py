"""An auxiliary head that predicts the next observation from the network's last hidden layer."""

from torch import nn

import qsweep
from qsweep.objectives import take_action


class NextObservation(qsweep.Plugin):
    def __init__(self, learner, weight=0.1):
        self.weight, task = weight, learner.online.architecture.task
        (self.size,) = task.observation_shape
        self.head = nn.Linear(learner.online.last_hidden_size, task.actions * self.size)

    def loss(self, online, target, batch):
        by_action = self.head(online.last_hidden(batch.observation)).unflatten(1, (-1, self.size))
        predicted = take_action(by_action, batch.action)
        # With model.history, each row goes on with the history.
        error = (predicted - batch.next_observation[:, : self.size]).square().mean(1)
        return self.weight * error, {"prediction_error": error}
