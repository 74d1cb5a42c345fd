"""Deep sea, bsuite's test of exploration (Osband et al. 2020), written from its description."""

from typing import Any

import gymnasium
import numpy as np

from qsweep.envs import option_checks

TREASURE = 1.0
COST_OF_ALL_RIGHTS = 0.01
IMAGE_SIDE = 400
WATER = (200, 225, 245)
TRAIL = (130, 170, 220)
DIVER = (0, 0, 160)
CHEST = (230, 180, 30)


class DeepSea(gymnasium.Env[np.ndarray, Any]):
    """A square sea, in which a diver sinks a row at each step, going left or right.

    The diver starts at the top left. Going right costs a little, but only going right at every step
    finds the treasure. Which action goes right is drawn for each cell from `mapping_seed`, so
    random play needs 2^size episodes.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, size: int = 10, mapping_seed: int = 0, render_mode: str | None = None
    ) -> None:
        option_checks.check_whole_number("size", size, 2, 100)
        option_checks.check_whole_number("mapping_seed", mapping_seed, 0, 2**32 - 1)
        self.size = size
        self.render_mode = render_mode
        self.right_actions = np.random.default_rng(mapping_seed).random((size, size)) < 0.5
        self.observation_space = gymnasium.spaces.Box(0, 1, (size * size,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._columns = [0]
        """Where the diver has been, in each row so far."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._columns = [0]
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        row = len(self._columns) - 1
        column = self._columns[-1]
        last = self.size - 1
        reward = 0.0
        move = -1
        if action == self.right_actions[row, column]:
            treasure = TREASURE if column == last else 0.0
            reward = treasure - COST_OF_ALL_RIGHTS / self.size
            move = 1
        self._columns.append(min(max(column + move, 0), last))
        return self._observation(), reward, row == last, False, {}

    def _observation(self) -> np.ndarray:
        """The diver's cell, one-hot. After the last step it is in none."""
        cells = np.zeros((self.size + 1, self.size), np.float32)
        cells[len(self._columns) - 1, self._columns[-1]] = 1
        return cells[:-1].ravel()

    def render(self) -> Any:
        cells = np.full((self.size + 1, self.size, 3), WATER, np.uint8)
        columns = self._columns
        cells[-2, -1] = CHEST
        cells[range(len(columns)), columns] = TRAIL
        cells[len(columns) - 1, columns[-1]] = DIVER
        zoom = IMAGE_SIDE // self.size
        return cells[:-1].repeat(zoom, 0).repeat(zoom, 1)
