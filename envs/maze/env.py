"""The room maze as a Gymnasium environment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from qsweep.envs import option_checks
from qsweep.errors import UserError

if TYPE_CHECKING:
    from qsweep.envs.canvas import Window

SIX_ROOMS = (
    (-1, -1, -1, -1, 0, -1),
    (-1, -1, -1, 0, -1, 100),
    (-1, -1, -1, 0, -1, -1),
    (-1, 0, 0, -1, 0, -1),
    (0, -1, -1, 0, -1, 100),
    (-1, 0, -1, -1, 0, -1),
)
OPTIONS = ("rewards", "goal", "wall_ends_episode", "render_mode")


class RoomMaze(gymnasium.Env[np.ndarray, Any]):
    """A maze in which the action is the room to go to.

    A step pays `rewards[room][action]`, and a negative entry means that there is no door.
    """

    metadata = {"render_modes": list(option_checks.RENDER_MODES), "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        rewards: Sequence[Sequence[float]] | np.ndarray | None = None,
        goal: int | None = None,
        wall_ends_episode: bool = False,
        render_mode: str | None = None,
        **unknown: object,
    ) -> None:
        option_checks.check_names(unknown, OPTIONS, "The maze")
        option_checks.check_switch("wall_ends_episode", wall_ends_episode)
        option_checks.check_render_mode(render_mode)
        self.rewards = _reward_matrix(SIX_ROOMS if rewards is None else rewards)
        rooms = len(self.rewards)
        goal = rooms - 1 if goal is None else goal
        option_checks.check_whole_number("goal", goal, 0, rooms - 1)

        self.goal = int(goal)
        self.start_rooms = [room for room in range(rooms) if room != self.goal]
        self.doors = _doors(self.rewards, self.goal)
        self.wall_ends_episode = wall_ends_episode
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, 1, (rooms,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(rooms)
        self.room = self.start_rooms[0]
        self._window: Window | None = None

    def get_action_meanings(self) -> list[str]:
        """A name for each action."""
        return [f"room {room}" for room in range(len(self.doors))]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        option_checks.check_names(options or {}, ("start",), "The maze's reset")
        start = (options or {}).get("start")
        if start is None:
            start = self.start_rooms[self.np_random.integers(len(self.start_rooms))]
        option_checks.check_whole_number("start", start, 0, len(self.doors) - 1)
        if start == self.goal:
            raise UserError(f"`start` cannot be room {start}, which is the goal.")
        self.room = int(start)
        return self._arrive()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise UserError(
                f"The action must be a room from 0 to {len(self.doors) - 1}, not {action!r}."
            )
        target = int(action)
        reward = float(self.rewards[self.room, target])
        if self.doors[self.room, target]:
            self.room = target
            terminated = target == self.goal
        else:
            terminated = self.wall_ends_episode
        observation, info = self._arrive()
        return observation, reward, terminated, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from qsweep.envs.canvas import Window
        from qsweep.envs.maze.drawing import draw_maze

        image = draw_maze(self.doors, self.goal, self.room)
        if self.render_mode == "rgb_array":
            return image
        self._window = self._window or Window("Room maze", self.metadata["render_fps"])
        self._window.show(image)
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def _arrive(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The observation and info of the present room, which is also drawn in the `human` mode."""
        if self.render_mode == "human":
            self.render()
        observation = np.zeros(len(self.doors), np.float32)
        observation[self.room] = 1
        # int8 is the one type that `Discrete.sample` takes as a mask.
        return observation, {"action_mask": self.doors[self.room].astype(np.int8)}


def _reward_matrix(rewards: Any) -> np.ndarray:
    entries = np.array(rewards, dtype=object)
    if entries.ndim != 2 or entries.shape[0] != entries.shape[1] or len(entries) < 2:
        raise UserError(
            "`rewards` must be a square matrix, a row and a column for each of 2 or more rooms."
        )
    for (room, target), entry in np.ndenumerate(entries):
        option_checks.check_reward(f"rewards[{room}][{target}]", entry)
    return entries.astype(np.float64)


def _doors(rewards: np.ndarray, goal: int) -> np.ndarray:
    doors = rewards >= 0
    # Nobody acts in the goal, but a masked bootstrap still takes a maximum over its actions.
    doors[goal, goal] |= not doors[goal].any()
    dead_ends = [room for room, exits in enumerate(doors) if not exits.any()]
    if dead_ends:
        raise UserError(f"`rewards` gives room {dead_ends[0]} no door: its row is all negative.")
    if not np.delete(doors[:, goal], goal).any():
        raise UserError(f"`rewards` has no door into the `goal`, room {goal}.")
    return doors
