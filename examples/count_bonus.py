"""A count-based bonus (Strehl and Littman 2008): rarely seen observations pay a little extra."""

from collections import Counter

import numpy as np

import qsweep


class CountBonus(qsweep.Plugin):
    def __init__(self, learner, scale=0.1, cell=0.1):
        self.scale, self.cell = scale, cell
        self.visits = Counter()

    def reward(self, transition):
        cells = np.floor(transition.next_observation / self.cell).astype(int)
        keys = [cell.tobytes() for cell in cells]
        self.visits.update(keys)
        bonus = self.scale / np.sqrt([self.visits[key] for key in keys])
        self.log("bonus", bonus)
        return bonus
