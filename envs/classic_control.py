"""Gymnasium's CartPole, MountainCar and Acrobot, with every slot stepped in one NumPy call.

Constants come from Gymnasium's own classes, and operations keep their order, so the bits agree.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv

from qsweep.envs.games import SOLO, Games, GameSpec, Outcome, View


class ControlGames(Games):
    VARIABLES = 4

    def __init__(self, count: int, spec: GameSpec) -> None:
        self.spec = spec
        self._state = np.zeros((self.VARIABLES, count))
        self._steps = np.zeros(count, np.int64)

    @abstractmethod
    def _start(self, generator: np.random.Generator) -> Any: ...

    @abstractmethod
    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next [variable, slot] state, and each slot's reward and termination."""

    def _seen(self) -> np.ndarray:
        return self._state

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        for slot, seed in zip(slots.tolist(), seeds.tolist(), strict=True):
            self._state[:, slot] = self._start(np.random.default_rng(seed))
        self._steps[slots] = 0

    def observe(self) -> dict[str, View]:
        values = self._seen().T.astype(np.float32, order="C")
        return {SOLO: View(self.spec.teams[SOLO].encoder.scale(values)[:, None])}

    def step(self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None) -> Outcome:
        state, reward, terminated = self._advance(actions[SOLO][:, 0])
        self._state = state if running is None else np.where(running, state, self._state)
        self._steps += 1
        ended = terminated | (self._steps == self.spec.step_limit)
        return Outcome(
            {SOLO: reward[:, None]}, {SOLO: terminated[:, None]}, ended, ended ^ terminated
        )

    def keep(self, slots: np.ndarray) -> None:
        self._state, self._steps = np.ascontiguousarray(self._state[:, slots]), self._steps[slots]

    def get_state(self) -> dict[str, Any]:
        return {"state": self._state, "steps": self._steps}

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        self._state, self._steps = state["state"].copy(), state["steps"].copy()
        return []

    def render(self, slot: int) -> None:
        """Pictures come from Gymnasium's own environment, which is used for rendering."""


class CartPoleGames(ControlGames):
    _model = CartPoleEnv()
    _forces = np.array([-_model.force_mag, _model.force_mag])

    def _start(self, generator: np.random.Generator) -> Any:
        return generator.uniform(-0.05, 0.05, 4)

    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model = self._model
        _, speed, angle, spin = self._state
        cos, sin = np.cos(angle), np.sin(angle)
        force = self._forces[action]
        push = (force + model.polemass_length * np.square(spin) * sin) / model.total_mass
        inertia = model.length * (4.0 / 3.0 - model.masspole * np.square(cos) / model.total_mass)
        turning = (model.gravity * sin - cos * push) / inertia
        acceleration = push - model.polemass_length * turning * cos / model.total_mass
        state = self._state + model.tau * np.array([speed, acceleration, spin, turning])
        off_track = np.abs(state[0]) > model.x_threshold
        fallen = np.abs(state[2]) > model.theta_threshold_radians
        return state, np.ones(len(action)), off_track | fallen


class MountainCarGames(ControlGames):
    VARIABLES = 2
    _model = MountainCarEnv()

    def _start(self, generator: np.random.Generator) -> Any:
        return generator.uniform(-0.6, -0.4), 0

    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model = self._model
        position, speed = self._state
        push = (action - 1) * model.force + np.cos(3 * position) * -model.gravity
        speed = (speed + push).clip(-model.max_speed, model.max_speed)
        position = (position + speed).clip(model.min_position, model.max_position)
        speed[(position == model.min_position) & (speed < 0)] = 0
        arrived = (position >= model.goal_position) & (speed >= model.goal_velocity)
        return np.array([position, speed]), np.full(len(action), -1.0), arrived


class AcrobotGames(ControlGames):
    _model = AcrobotEnv()
    _torques = np.array(_model.AVAIL_TORQUE)
    _fastest = np.array([[_model.MAX_VEL_1], [_model.MAX_VEL_2]])

    def _start(self, generator: np.random.Generator) -> Any:
        return generator.uniform(-0.1, 0.1, 4).astype(np.float32)

    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        torque, period = self._torques[action], self._model.dt

        def slope(state: np.ndarray) -> np.ndarray:
            # Gymnasium's equations of motion, which work on arrays as they stand.
            return np.array(self._model._dsdt([*state, torque])[:4])

        first = slope(self._state)  # Runge-Kutta, fourth order
        second = slope(self._state + period / 2 * first)
        third = slope(self._state + period / 2 * second)
        fourth = slope(self._state + period * third)
        state = self._state + period / 6 * (first + 2 * second + 2 * third + fourth)
        angles, speeds = state[:2], state[2:]
        while (beyond := np.abs(angles) > np.pi).any():
            angles -= np.copysign(2 * np.pi, angles) * beyond
        speeds.clip(-self._fastest, self._fastest, out=speeds)
        raised = -np.cos(angles[0]) - np.cos(angles[1] + angles[0]) > 1
        return state, raised - 1.0, raised

    def _seen(self) -> np.ndarray:
        angles = self._state[:2]
        # Gymnasium holds an episode's first state in float32, and so rounds it otherwise.
        cos, sin = (
            np.where(self._steps == 0, wave(angles.astype(np.float32)), wave(angles))
            for wave in (np.cos, np.sin)
        )
        return np.array([cos[0], sin[0], cos[1], sin[1], *self._state[2:]])


BATCHED: dict[str, type[ControlGames]] = {
    "CartPole-v0": CartPoleGames,
    "CartPole-v1": CartPoleGames,
    "MountainCar-v0": MountainCarGames,
    "Acrobot-v1": AcrobotGames,
}
