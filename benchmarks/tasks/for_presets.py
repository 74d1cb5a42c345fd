"""A task for the preset `images`, and a rule to judge the preset `teams` by."""

from itertools import permutations

import gymnasium
import numpy as np
from gymnasium import spaces

CELLS = 10
PIXELS_A_CELL = 4


class Collect(gymnasium.Env):
    """Walk to the green cell and not onto the red one, in 20 steps. Those pay 1 and -1."""

    moves = ((0, 1), (0, -1), (1, 0), (-1, 0))

    def __init__(self):
        side = CELLS * PIXELS_A_CELL
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = spaces.Discrete(len(self.moves))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(CELLS**2, 3, replace=False).tolist()
        self.red, self.green, self.walker = (divmod(cell, CELLS) for cell in cells)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        image = np.zeros((CELLS, CELLS, 3), np.uint8)
        for colour, cell in enumerate((self.red, self.green, self.walker)):
            image[(*cell, colour)] = 255
        return image.repeat(PIXELS_A_CELL, 0).repeat(PIXELS_A_CELL, 1)

    def step(self, action):
        pairs = zip(self.walker, self.moves[action], strict=True)
        self.walker = tuple(min(max(place + move, 0), CELLS - 1) for place, move in pairs)
        self.time += 1
        reward = float(self.walker == self.green) - float(self.walker == self.red)
        return self.observe(), reward, reward != 0, self.time == 20, {}


def spread_rule(observation):
    """For MPE's simple_spread: steer to one's landmark in the assignment with the least walking."""
    velocity = observation[:2]
    landmarks = observation[4:10].reshape(3, 2)
    agents = np.vstack([[0, 0], observation[10:14].reshape(2, 2)])
    assignments = np.array(list(permutations(landmarks)))
    best = assignments[np.linalg.norm(assignments - agents, axis=2).sum(1).argmin()]
    right, up = best[0] - 0.3 * velocity
    return int(np.argmax([0.05, -right, right, -up, up]))
