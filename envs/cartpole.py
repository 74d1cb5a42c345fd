"""Gymnasium's CartPole, with every slot stepped in one NumPy call and the same bits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from qsweep.envs.games import SOLO, Games, GameSpec, Outcome, View

START_SPREAD = 0.05


class CartPoleGames(Games):
    def __init__(self, model: CartPoleEnv, count: int, spec: GameSpec) -> None:
        self.spec, self._model = spec, model
        self._forces = np.array([-model.force_mag, model.force_mag])
        self._state = np.zeros((4, count))
        self._steps = np.zeros(count, np.int64)

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        for slot, seed in zip(slots.tolist(), seeds.tolist(), strict=True):
            self._state[:, slot] = np.random.default_rng(seed).uniform(
                -START_SPREAD, START_SPREAD, 4
            )
        self._steps[slots] = 0

    def observe(self) -> dict[str, View]:
        return {SOLO: View(self._state.T.astype(np.float32, order="C")[:, None])}

    def step(self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None) -> Outcome:
        model = self._model
        _, speed, angle, spin = self._state
        cos, sin = np.cos(angle), np.sin(angle)
        force = self._forces[actions[SOLO][:, 0]]
        push = (force + model.polemass_length * np.square(spin) * sin) / model.total_mass
        inertia = model.length * (4.0 / 3.0 - model.masspole * np.square(cos) / model.total_mass)
        turning = (model.gravity * sin - cos * push) / inertia
        acceleration = push - model.polemass_length * turning * cos / model.total_mass
        change = model.tau * np.array([speed, acceleration, spin, turning])
        self._state += change if running is None else change * running
        self._steps += 1
        position, _, angle, _ = self._state
        fell = (np.abs(position) > model.x_threshold) | (
            np.abs(angle) > model.theta_threshold_radians
        )
        ended = fell | (self._steps == self.spec.step_limit)
        return Outcome({SOLO: np.ones((len(fell), 1))}, {SOLO: fell[:, None]}, ended, ended ^ fell)

    def keep(self, slots: np.ndarray) -> None:
        self._state, self._steps = np.ascontiguousarray(self._state[:, slots]), self._steps[slots]

    def get_state(self) -> dict[str, Any]:
        return {"state": self._state, "steps": self._steps}

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        self._state, self._steps = state["state"].copy(), state["steps"].copy()
        return []

    def render(self, slot: int) -> None:
        """Pictures come from Gymnasium's own environment, which is used for rendering."""
