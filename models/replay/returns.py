"""Summing n-step returns from stored rewards, at the time when they are sampled."""

from typing import Any, NamedTuple

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.novelty import Bonus, bonus_of
from qsweep.models.replay.prefetch import prefetch

F32 = np.float32
SLOTS_AHEAD = 8
"""How long before its turn a step is prefetched. Each lies at a random place in a large ring."""

Rings = tuple[np.ndarray, np.ndarray, np.ndarray]
"""What returns are summed from: [row, time] rewards, [row, time] factors of the next value as in a
`Transition`, and [env, time] flags of the steps from which a return may run on into the next. Time
is the last axis, so that the steps of a return lie side by side."""


class ReturnRule(NamedTuple):
    """How the steps of a sample become its returns."""

    gamma: float
    n_step: int
    reward_scale: float = 1.0
    bonus: Bonus | None = None
    """The bonus for novelty. It is added at sampling, so an old step gets the present one."""


@kernel
def n_step_returns(
    slots: np.ndarray,
    rings: Rings,
    alive: np.ndarray | None,
    cells: Any,
    gamma: float,
    n_step: int,
    reward_scale: float,
    bonus: Bonus | None,
    gathered: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's return and the discount of what follows it, and each slot's last step.

    Args:
        slots: The steps at which the returns begin, as places in the flattened [time, env].
        alive: The flattened [time, row] flags of the steps that add to an earlier step's return.
            With None, every one does.
        cells: [time * row, 2]: the cells of novelty, which are read only with a `bonus`.
        gathered: One agent's [slot, value] observations, actions and next observations, if the
            caller will gather those. They are prefetched while the sums are made.
    """
    reward, bootstrap, continues = rings
    envs, times = continues.shape
    agents = len(reward) // envs
    returns = np.empty(len(slots) * agents, F32)
    discounts = np.empty(len(slots) * agents, F32)
    last = np.empty(len(slots), np.int64)
    for agent in range(agents):
        for i in range(len(slots)):
            time, env = _time_and_env(slots[min(i + SLOTS_AHEAD, len(slots) - 1)], envs)
            prefetch(reward, env * agents + agent, time)
            prefetch(bootstrap, env * agents + agent, time)
            prefetch(continues, env, time)
            time, env = _time_and_env(slots[i], envs)
            row = env * agents + agent
            total = F32(-0.0)
            discount = F32(1)
            for step in range(n_step):
                # Numba would check each signed index for whether it counts from the end.
                at = np.uint64(row), np.uint64(time)
                if alive is None or step == 0 or alive[time * len(reward) + row]:
                    total += discount * F32(reward[at] * reward_scale)
                    if bonus is not None:
                        total += discount * F32(bonus_of(bonus, cells, time * len(reward) + row))
                    discount *= F32(gamma) * F32(bootstrap[at])
                if step + 1 == n_step or not continues[np.uint64(env), np.uint64(time)]:
                    break
                time = time + 1 if time + 1 < times else np.int64(0)
            returns[i * agents + agent] = total
            discounts[i * agents + agent] = discount
            last[i] = time * envs + env
            if gathered is not None:
                prefetch(gathered[0], slots[i], 0)
                prefetch(gathered[1], slots[i], 0)
                prefetch(gathered[2], last[i], 0)
    return returns, discounts, last


@kernel
def _time_and_env(slot: int, envs: int) -> tuple[np.int64, np.int64]:
    """`divmod(slot, envs)`. Without signs, a division needs no correction."""
    time, env = divmod(np.uint64(slot), np.uint64(envs))
    return np.int64(time), np.int64(env)
