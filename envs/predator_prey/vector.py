"""Many games of predator-prey as a `VectorEnv`."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from qsweep.envs.actions import Actions
from qsweep.envs.predator_prey.frames import CoordinateFrames, GlobalState, WindowFrames
from qsweep.envs.predator_prey.options import FRAMES_PER_SECOND, PREDATOR, PREY, STAY, Options
from qsweep.envs.predator_prey.rules import Boards, Rules
from qsweep.envs.predator_prey.scripts import chase, flee
from qsweep.envs.spaces import describe_space
from qsweep.envs.vector import EnvSpec, StepResult, TeamSpec, VectorEnv
from qsweep.errors import UserError
from qsweep.observation import Observation


class PredatorPreyVectorEnv(VectorEnv):
    """Games of predator-prey that are all stepped at once, with the `Options` in `options`."""

    def __init__(self, count: int, options: Mapping[str, Any]) -> None:
        self.options = Options.from_mapping(options)
        self.rules = Rules(self.options)
        self._teams = self.options.teams
        frames_class = WindowFrames if self.options.img_mode else CoordinateFrames
        self._frames = frames_class(self.rules)
        self._global_state = GlobalState(self.rules)
        self.spec = EnvSpec(
            teams={team: self._team_spec(team) for team in self._teams},
            step_limit=int(self.options.episode_length),
            frames_per_second=FRAMES_PER_SECOND,
        )
        self._mask_by_hunger = np.ones((2, self.options.action_count), bool)
        self._mask_by_hunger[0] = np.arange(self.options.action_count) == STAY

        self.boards = Boards.starting_on(np.tile(np.arange(self.options.agents), (count, 1)))
        self._needs_reset = np.ones(count, bool)
        self._history = self._padded_history(self.boards)
        """Each team's flat observations, as [env, agent, history * frame]."""

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        if len(indices):
            cells = [self.rules.draw_start_cells(np.random.default_rng(seed)) for seed in seeds]
            self.start_on(indices, np.array(cells))

    def start_on(self, indices: np.ndarray, cells: np.ndarray) -> None:
        """Start episodes from given [env, agent] cells, predators first."""
        boards = Boards.starting_on(cells)
        self.boards.assign(indices, boards)
        self._needs_reset[indices] = False
        for team, history in self._padded_history(boards).items():
            self._history[team][indices] = history

    def observe(self) -> dict[str, Observation]:
        state = self._global_state(self.boards)
        mask = self._mask_by_hunger.take(self.rules.hungry(self.boards).ravel(), axis=0)
        rows = {
            team: history.reshape(-1, history.shape[2]).copy()
            for team, history in self._history.items()
        }
        return {
            PREDATOR: Observation(rows[PREDATOR], mask=mask, state=state),
            PREY: Observation(rows[PREY], state=state.copy()),
        }

    def step(
        self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None
    ) -> StepResult:
        by_env = [actions[team].reshape(len(self._needs_reset), -1) for team in self._teams]
        joint = np.concatenate(by_env, axis=1, dtype=np.int64)
        finished = self._needs_reset
        if running is not None:
            # Standing still catches nothing, so a finished game's metrics stay readable.
            joint[~running] = STAY
            finished = finished & running
        if finished.any():
            raise UserError("The episode is over, or has not begun: call reset() before step().")
        if ((joint < 0) | (joint >= self.options.action_count)).any():
            raise UserError(f"Actions must be from 0 to {self.options.action_count - 1}.")

        rewards, all_fed, out_of_time = self.rules.step(self.boards, joint)
        for team, frame in self._flat_frames(self.boards).items():
            older = self._history[team][:, :, frame.shape[2] :]
            self._history[team] = np.concatenate([older, frame], axis=2)
        done = all_fed | out_of_time
        self._needs_reset |= done
        terminated = all_fed[:, None].repeat(self.options.agents, axis=1)
        return StepResult(
            rewards={team: rewards[:, agents].flatten() for team, agents in self._teams.items()},
            terminated={
                team: terminated[:, agents].flatten() for team, agents in self._teams.items()
            },
            done=done,
            truncated=out_of_time,
        )

    def get_state(self) -> dict[str, Any]:
        return {
            "boards": _copies(self.boards.arrays()),
            "needs_reset": self._needs_reset.copy(),
            "history": _copies(self._history),
        }

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        self.boards = Boards(**_copies(state["boards"]))
        self._needs_reset = np.array(state["needs_reset"])
        self._history = _copies(state["history"])
        return []

    def render(self, index: int) -> np.ndarray:
        from qsweep.envs.predator_prey.drawing import draw_board_and_windows

        return draw_board_and_windows(self.rules, self.boards.select(np.array([index])))

    def scripted_actions(self, team: str) -> np.ndarray:
        script = {PREDATOR: chase, PREY: flee}[team]
        return script(self.rules, self.boards).ravel()

    def metrics(self) -> dict[str, np.ndarray]:
        fed = ~self.rules.hungry(self.boards)
        return {"share_fed": fed.mean(axis=1), "all_fed": fed.all(axis=1).astype(np.float64)}

    def _team_spec(self, team: str) -> TeamSpec:
        low, high = (
            np.stack([bound] * self.options.history_length) for bound in self._frames.bounds(team)
        )
        return TeamSpec(
            agents=int(self._teams[team].stop - self._teams[team].start),
            observation_space=gymnasium.spaces.Box(low, high, dtype=low.dtype.type),
            action_names=self.options.action_names,
            actions=Actions(describe_space(gymnasium.spaces.Discrete(self.options.action_count))),
            masked=team == PREDATOR,
            state_size=int(self._global_state.size),
            scripted=True,
        )

    def _flat_frames(self, boards: Boards) -> dict[str, np.ndarray]:
        return {
            team: frame.reshape(*frame.shape[:2], math.prod(frame.shape[2:]))
            for team, frame in self._frames(boards).items()
        }

    def _padded_history(self, boards: Boards) -> dict[str, np.ndarray]:
        """Each team's history at an episode's start, in which the first frame is repeated."""
        return {
            team: np.concatenate([frame] * self.options.history_length, axis=2)
            for team, frame in self._flat_frames(boards).items()
        }


def _copies(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.array(array) for name, array in arrays.items()}
