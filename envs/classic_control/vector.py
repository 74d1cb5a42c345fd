"""The classic control tasks as a `VectorEnv`. A seed starts the episode that Gymnasium's does."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qsweep.envs.classic_control import dynamics
from qsweep.envs.classic_control.dynamics import ACROBOT, CARTPOLE, MOUNTAIN_CAR
from qsweep.envs.vector import SOLO, EnvSpec, StepResult, VectorEnv
from qsweep.observation import Observation

NO_VELOCITY = "qsweep/CartPoleNoVelocity-v1"
POSITIONS = [0, 2]
"""Where the cart's place and the pole's angle lie in CartPole's state."""
SYSTEMS = {
    NO_VELOCITY: CARTPOLE,
    "CartPole-v0": CARTPOLE,
    "CartPole-v1": CARTPOLE,
    "MountainCar-v0": MOUNTAIN_CAR,
    "Acrobot-v1": ACROBOT,
}


class ClassicControlVectorEnv(VectorEnv):
    """Instances of one of the `SYSTEMS`, all stepped by one kernel.

    `make_painter` makes the Gymnasium environment that draws a state.
    """

    def __init__(self, name: str, make_painter: Callable[[], Any], count: int, spec: EnvSpec):
        self.spec = spec
        self._system = SYSTEMS[name]
        self._make_painter = make_painter
        self._states = np.zeros((count, 2 if self._system == MOUNTAIN_CAR else 4))
        self._steps = np.zeros(count, np.int64)
        self._step_limit = int(spec.step_limit or 0)
        self._encoder = spec.teams[SOLO].encoder
        self._hides_velocities = name == NO_VELOCITY
        self._painter: Any = None

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        dynamics.reset(self._system, self._states, self._steps, indices, seeds)

    def observe(self) -> dict[str, Observation]:
        if self._system == ACROBOT:
            values = dynamics.acrobot_observations(self._states)
        elif self._hides_velocities:
            values = self._states.take(POSITIONS, 1).astype(np.float32)
        else:
            values = self._states.astype(np.float32)
        return {SOLO: Observation(self._encoder.scale(values))}

    def step(
        self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None
    ) -> StepResult:
        rewards, terminated, done, truncated = dynamics.step(
            self._system, self._states, self._steps, actions[SOLO], running, self._step_limit
        )
        return StepResult({SOLO: rewards}, {SOLO: terminated}, done, truncated)

    def get_state(self) -> dict[str, Any]:
        return {"states": self._states, "steps": self._steps}

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        self._states[...] = state["states"]
        self._steps[...] = state["steps"]
        return []

    def render(self, index: int) -> np.ndarray:
        self._painter = self._painter or self._make_painter().unwrapped
        self._painter.state = self._states[index]
        return self._painter.render()

    def close(self) -> None:
        if self._painter:
            self._painter.close()
