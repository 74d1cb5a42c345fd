"""The equations of motion. Each function advances one environment's state in place.

They return the reward and whether the episode has terminated. Tests hold them to Gymnasium's.
"""

import math

import numpy as np

from qsweep.compiler import kernel
from qsweep.envs.classic_control.seeding import first_draws
from qsweep.portable import sin_cos

CARTPOLE = 0
MOUNTAIN_CAR = 1
ACROBOT = 2


@kernel
def _cartpole(state: np.ndarray, action: int) -> tuple[float, bool]:
    """Advance CartPole (Barto, Sutton and Anderson 1983) by Euler's method."""
    gravity = 9.8
    pole_mass = 0.1
    total_mass = 1.1
    half_length = 0.5
    period = 0.02
    position = state[0]
    speed = state[1]
    angle = state[2]
    spin = state[3]
    sin, cos = sin_cos(angle)
    force = 10.0 if action else -10.0
    moment = pole_mass * half_length
    push = (force + moment * (spin * spin) * sin) / total_mass
    inertia = half_length * (4 / 3 - pole_mass * (cos * cos) / total_mass)
    turning = (gravity * sin - cos * push) / inertia
    acceleration = push - moment * turning * cos / total_mass
    state[0] = position + period * speed
    state[1] = speed + period * acceleration
    state[2] = angle + period * spin
    state[3] = spin + period * turning
    return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > 12 * 2 * math.pi / 360


@kernel
def _mountain_car(state: np.ndarray, action: int) -> tuple[float, bool]:
    """Advance MountainCar (Moore 1990)."""
    force = 0.001
    gravity = 0.0025
    top_speed = 0.07
    left_wall = -1.2
    right_wall = 0.6
    goal = 0.5
    speed = state[1] + ((action - 1) * force - sin_cos(3 * state[0])[1] * gravity)
    speed = min(max(speed, -top_speed), top_speed)
    position = min(max(state[0] + speed, left_wall), right_wall)
    state[0] = position
    state[1] = 0.0 if position == left_wall and speed < 0 else speed
    return -1.0, position >= goal and speed >= 0


@kernel
def _acrobot_accelerations(
    upper: float, lower: float, upper_spin: float, lower_spin: float, torque: float
) -> tuple[float, float]:
    """The angular accelerations of Acrobot's upper and lower links.

    These are Sutton and Barto's equations, for links of unit mass, length and moment of inertia.
    """
    gravity = 9.8
    sin, cos = sin_cos(lower)
    inertia = 3.5 + cos
    coupling = 1.25 + cos / 2
    lower_force = gravity / 2 * sin_cos(upper + lower)[0]
    swing = sin * lower_spin * (lower_spin / 2 + upper_spin)
    upper_force = 1.5 * gravity * sin_cos(upper)[0] + lower_force - swing
    drive = torque + coupling / inertia * upper_force - upper_spin * upper_spin * sin / 2
    lower_acceleration = (drive - lower_force) / (1.25 - coupling * coupling / inertia)
    return -(coupling * lower_acceleration + upper_force) / inertia, lower_acceleration


@kernel
def _acrobot(state: np.ndarray, action: int) -> tuple[float, bool]:
    """Advance Acrobot by the fourth-order Runge-Kutta method."""
    period = 0.2
    top_spins = (4 * math.pi, 9 * math.pi)
    slope = (0.0, 0.0, 0.0, 0.0)
    change = np.zeros(4)
    for ahead, share in ((0.0, 1.0), (period / 2, 2.0), (period / 2, 2.0), (period, 1.0)):
        upper = state[0] + ahead * slope[0]
        lower = state[1] + ahead * slope[1]
        spins = state[2] + ahead * slope[2], state[3] + ahead * slope[3]
        upper_acceleration, lower_acceleration = _acrobot_accelerations(
            upper, lower, spins[0], spins[1], action - 1.0
        )
        slope = (spins[0], spins[1], upper_acceleration, lower_acceleration)
        for i in range(4):
            change[i] += share * slope[i]
    for link in range(2):
        angle = state[link] + period / 6 * change[link]
        spin = state[2 + link]
        while abs(angle) > math.pi:
            angle -= math.copysign(2 * math.pi, angle)
        spin += period / 6 * change[2 + link]
        state[link] = angle
        state[2 + link] = min(max(spin, -top_spins[link]), top_spins[link])
    is_raised = -sin_cos(state[0])[1] - sin_cos(state[0] + state[1])[1] > 1
    return 0.0 if is_raised else -1.0, is_raised


@kernel
def reset(
    system: int, states: np.ndarray, steps: np.ndarray, indices: np.ndarray, seeds: np.ndarray
) -> None:
    """Start the episodes that Gymnasium starts from these seeds.

    Args:
        system: `CARTPOLE`, `MOUNTAIN_CAR` or `ACROBOT`.
        states: [env, variable], changed in place.
        steps: [env] lengths of the episodes so far, changed in place.
        indices: The environments to reset, one for each seed.
    """
    low, high = ((-0.05, 0.05), (-0.6, -0.4), (-0.1, 0.1))[system]
    for place, env in enumerate(indices):
        for i, draw in enumerate(first_draws(seeds[place], states.shape[1])):
            value = low + (high - low) * draw
            states[env, i] = np.float32(value) if system == ACROBOT else value
        if system == MOUNTAIN_CAR:
            states[env, 1] = 0
        steps[env] = 0


@kernel
def step(
    system: int,
    states: np.ndarray,
    steps: np.ndarray,
    actions: np.ndarray,
    running: np.ndarray | None,
    step_limit: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Step the `running` environments, or else all, and give the arrays of a `StepResult`.

    `system`, `states` and `steps` are as in `reset`. A `step_limit` of 0 means none.
    """
    count = len(states)
    rewards = np.zeros(count)
    terminated = np.zeros(count, np.bool_)
    done = np.zeros(count, np.bool_)
    truncated = np.zeros(count, np.bool_)
    for env in range(count):
        if running is not None and not running[env]:
            continue
        if system == CARTPOLE:
            rewards[env], terminated[env] = _cartpole(states[env], actions[env])
        elif system == MOUNTAIN_CAR:
            rewards[env], terminated[env] = _mountain_car(states[env], actions[env])
        else:
            rewards[env], terminated[env] = _acrobot(states[env], actions[env])
        steps[env] += 1
        truncated[env] = steps[env] == step_limit and not terminated[env]
        done[env] = terminated[env] or truncated[env]
    return rewards, terminated, done, truncated


@kernel
def acrobot_observations(states: np.ndarray) -> np.ndarray:
    """The cosine and sine of each angle, and then the two spins."""
    observations = np.empty((len(states), 6), np.float32)
    for env in range(len(states)):
        for link in range(2):
            sin, cos = sin_cos(states[env, link])
            observations[env, 2 * link + 1] = sin
            observations[env, 2 * link] = cos
            observations[env, 4 + link] = states[env, 2 + link]
    return observations
