"""The games of the MinAtar package (Young and Tian 2019), each episode fixed by its seed."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import minatar
import numpy as np
from matplotlib import colormaps

from qsweep.errors import UserError

GAMES = {
    "Asterix": "asterix",
    "Breakout": "breakout",
    "Freeway": "freeway",
    "Seaquest": "seaquest",
    "SpaceInvaders": "space_invaders",
}
ACTION_NAMES = ("NOOP", "LEFT", "UP", "RIGHT", "DOWN", "FIRE")
CELL_PIXELS = 32


def make_minatar(
    game_id: str, kwargs: Mapping[str, Any], render_mode: str | None = None
) -> gymnasium.Env[Any, Any]:
    """A MinAtar game, with a time limit if `kwargs` has `max_episode_steps`.

    As in the package, `-v0` has all six actions and `-v1` only those that the game uses.
    """
    match = re.fullmatch(r"MinAtar/(\w+)-v([01])", game_id)
    if not (match and match[1] in GAMES):
        known = ", ".join(f"MinAtar/{name}-v0" for name in GAMES)
        raise UserError(f"There is no game {game_id}. MinAtar has {known}, and each as -v1.")
    options = {"use_minimal_action_set": match[2] == "1", **kwargs}
    limit = options.pop("max_episode_steps", None)
    game = MinAtarGame(GAMES[match[1]], render_mode, **options)
    return gymnasium.wrappers.TimeLimit(game, limit) if limit else game


class MinAtarGame(gymnasium.Env[np.ndarray, Any]):
    """A MinAtar game whose episodes can be played again from their seeds, as exact resume needs.

    In the package's own Gymnasium class, an episode's last action can stick in the next one.
    """

    def __init__(
        self, name: str, render_mode: str | None, use_minimal_action_set: bool, **options: Any
    ) -> None:
        self._game = minatar.Environment(name, **options)
        self.render_mode = render_mode
        self._game.seed(0)  # Only this makes the game and its sticky actions share one generator.
        all_moves = list(range(self._game.num_actions()))
        self._moves = self._game.minimal_action_set() if use_minimal_action_set else all_moves
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
        self.observation_space = gymnasium.spaces.Box(0, 1, self._game.state_shape(), bool)
        self.action_space = gymnasium.spaces.Discrete(len(self._moves))

    def get_action_meanings(self) -> list[str]:
        """A name for each action."""
        return [ACTION_NAMES[move] for move in self._moves]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._game.random.seed(seed)
        self._game.last_action = 0
        self._game.reset()
        return self._game.state(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._game.act(self._moves[action])
        return self._game.state(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        """An RGB image in which each channel has a colour, and later ones cover earlier ones."""
        state = self._game.state()
        image = np.zeros((*state.shape[:2], 3), np.uint8)
        for channel in range(state.shape[2]):
            image[state[..., channel]] = colormaps["tab10"](channel, bytes=True)[:3]
        return image.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
