"""One game of predator-prey as a PettingZoo parallel environment."""

import copy
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from qsweep.envs.option_checks import RENDER_MODES
from qsweep.envs.predator_prey.frames import GlobalState
from qsweep.envs.predator_prey.options import FRAMES_PER_SECOND, STAY
from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv
from qsweep.errors import UserError

if TYPE_CHECKING:
    from qsweep.envs.canvas import Window

Observations = dict[str, np.ndarray]
Infos = dict[str, dict[str, Any]]


class PredatorPreyEnv(ParallelEnv):
    """One game, with agents named `predator_0`, `prey_0` and so on. It wraps a vector of one."""

    metadata = {  # noqa: RUF012
        "name": "predator_prey_v0",
        "render_modes": list(RENDER_MODES),
        "render_fps": FRAMES_PER_SECOND,
    }

    def __init__(self, **options: Any) -> None:
        self._vector = PredatorPreyVectorEnv(1, options)
        self.options = self._vector.options
        self.render_mode = self.options.render_mode
        teams = self._vector.spec.teams
        self._seats = {
            f"{team}_{index}": (team, index)
            for team, spec in teams.items()
            for index in range(spec.agents)
        }
        self.possible_agents = list(self._seats)
        self.agents: list[str] = []
        # Spaces hold a generator, so agents that shared one would disturb each other's samples.
        self.observation_spaces = {
            agent: copy.copy(teams[team].observation_space)
            for agent, (team, _) in self._seats.items()
        }
        self.action_spaces = {
            agent: gymnasium.spaces.Discrete(self.options.action_count) for agent in self._seats
        }
        self._global_state = GlobalState(self._vector.rules)
        self.state_space = gymnasium.spaces.Box(-1, 1, (self._global_state.size,), np.float32)
        self._generator = np.random.default_rng()
        self._window: Window | None = None

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        cells = self._vector.rules.draw_start_cells(self._generator)
        self._vector.start_on(np.array([0]), cells[None])
        self.agents = list(self.possible_agents)
        return self._observe()

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        if not self.agents:
            raise UserError("The episode is over, or has not begun: call reset() before step().")
        joint = self._joint_action(actions)
        result = self._vector.step(
            {team: joint[agents] for team, agents in self.options.teams.items()}
        )
        rewards = {}
        terminations = {}
        for agent, (team, index) in self._seats.items():
            rewards[agent] = float(result.rewards[team][index])
            terminations[agent] = bool(result.terminated[team][index])
        truncations = dict.fromkeys(self._seats, bool(result.truncated[0]))
        if result.done[0]:
            self.agents = []
        observations, infos = self._observe()
        return observations, rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        return self._global_state(self._vector.boards)[0]

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        from qsweep.envs.canvas import Window
        from qsweep.envs.predator_prey.drawing import draw_board

        image = draw_board(self._vector.rules, self._vector.boards)
        if self.render_mode == "rgb_array":
            return image
        self._window = self._window or Window("Predator-prey", FRAMES_PER_SECOND)
        self._window.show(image)
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def _joint_action(self, actions: dict[str, Any]) -> np.ndarray:
        """The checked [agent] actions. A fed predator that was given none stays."""
        for agent, action in actions.items():
            if agent not in self._seats:
                raise UserError(f"There is no agent {agent!r}, only {', '.join(self._seats)}.")
            if not self.action_spaces[agent].contains(action):
                raise UserError(
                    f"The action of {agent} must be a whole number from 0 to "
                    f"{self.options.action_count - 1}, not {action!r}."
                )
        for agent, on_board in zip(self._seats, self._vector.boards.on_board[0], strict=True):
            if on_board and agent not in actions:
                raise UserError(f"No action was given for {agent}.")
        return np.array([actions.get(agent, STAY) for agent in self._seats], np.int64)

    def _observe(self) -> tuple[Observations, Infos]:
        if self.render_mode == "human":
            self.render()
        by_team = self._vector.observe()
        observations = {}
        infos = {}
        for agent, (team, index) in self._seats.items():
            seen = by_team[team]
            shape = self.observation_spaces[agent].shape
            observations[agent] = seen.values[index].reshape(shape).copy()
            # int8 is the one type that `Discrete.sample` takes as a mask.
            mask = np.ones(self.options.action_count, np.int8)
            if seen.mask is not None:
                mask[:] = seen.mask[index]
            infos[agent] = {"action_mask": mask}
        return observations, infos


def parallel_env(**options: Any) -> PredatorPreyEnv:
    """Make the game. `options.Options` lists the options and their defaults."""
    return PredatorPreyEnv(**options)
