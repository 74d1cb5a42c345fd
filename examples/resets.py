"""Resets of the last layers (Nikishin et al. 2022), against overfitting to early experience."""

import qsweep


class Resets(qsweep.Plugin):
    def __init__(self, learner, every=2000, layers=1):
        self.every, self.layers = every, layers
        self.count = 0

    def after_update(self, learner):
        if learner.updates % self.every == 0:
            for layer in learner.online.dense_layers[-self.layers :]:
                learner.reset(layer)
            self.count += 1
        self.log("resets", self.count)
