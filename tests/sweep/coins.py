"""Tasks whose kwargs change their rewards, their spaces, or whether they run at all."""

import gymnasium
import numpy as np


class Coin(gymnasium.Env):
    """Five steps, each of which pays 1 for naming the side that is shown, and `alive` anyway."""

    def __init__(self, alive=0.0, width=1, paid_for_width=0.0, trouble=None):
        self.observation_space = gymnasium.spaces.Box(-1, 1, (width,))
        self.action_space = gymnasium.spaces.Discrete(2)
        self.bonus, self.trouble = alive + paid_for_width * width, trouble
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.side = int(self.np_random.integers(2))
        return np.full(self.observation_space.shape, 2 * self.side - 1, np.float32)

    def step(self, action):
        reward = float(action == self.side) + self.bonus
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.trouble == "at once" or (self.trouble == "later" and self.steps > 350):
            raise ArithmeticError("the solver blew up")
        if self.trouble == "nan" and self.steps > 350:
            reward = np.nan
        return self.draw(), reward, self.time == 5, False, {}
