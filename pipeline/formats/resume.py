"""Migrating resume state. `resume_version_1.py` brings the first version up to the second."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qsweep.models.replay.ring import Ring
from qsweep.pipeline.formats.outputs import upgrade_weights

State = dict[str, Any]


class Returns(NamedTuple):
    """How a state's replay has summed its returns, which before version 5 it stored."""

    gamma: float
    reward_scale: float
    is_turn_based: bool


def stored_times(version: int, array: np.ndarray, times: slice) -> np.ndarray:
    """The part of a ring that a block holds. In version 1, a ring's first axis was the run."""
    return array[:, times] if version == 1 else array[times]


def upgrade_state(state: State, fresh: Mapping[str, Any], returns: Returns) -> State:
    """Bring a state of version 2, 3 or 4 up to version 5.

    Args:
        state: The stored state.
        fresh: The state of a new trainer, which supplies what the stored one lacks.
        returns: The settings with which the stored replay summed its rewards.
    """
    trainer = state["trainer"]
    agents = {}
    explorers = {}
    for team, old in trainer["agents"].items():
        agent = {**fresh["agents"][team], **old, "learner": _learner(old["learner"])}
        explorers[team] = fresh["explorers"][team] | {"actor": _renamed(old.get("actor", {}))}
        if "replay" in old:
            agent["replay"] = _replay(old["replay"], returns)
        if "rollout" in old:
            agent["rollout"] = _renamed(old["rollout"])
            agent["target"] = _renamed(old.get("target", {}))
        agents[team] = agent
    stats: State = {
        team: {"metric_sums": {}} | _renamed(old) for team, old in trainer["stats"].items()
    }
    opponents = {team: _renamed(old) for team, old in trainer.get("opponents", {}).items()}
    upgraded = {"agents": agents, "explorers": explorers, "stats": stats, "opponents": opponents}
    return state | {"trainer": {**fresh, **trainer, **upgraded}}


def _renamed(state: Mapping[str, Any]) -> State:
    names = {"memory": "hidden_state", "ended": "done", "figure_sums": "metric_sums"}
    return {names.get(name, name): value for name, value in state.items()}


def _learner(old: State) -> State:
    return {
        "metric_sums": {},
        "plugins": [],
        **_renamed(old),
        "online": upgrade_weights(old["online"]),
        "target": old["target"] and upgrade_weights(old["target"]),
        "optimizer": {
            moment: upgrade_weights(tensors) for moment, tensors in old["optimizer"].items()
        },
    }


def _replay(old: State, returns: Returns) -> State:
    """Recover each step's own reward from its n-step sum, working back from the newest step."""
    columns = _renamed(old["columns"])
    written = old["written"]
    sums = columns.pop("reward").array
    discounts = columns.pop("discount").array
    reach = columns.pop("reach").array
    times = len(sums)
    agents = sums.shape[1] // reach.shape[1]
    alive = columns["alive"].array if "alive" in columns else np.ones(sums.shape, bool)
    reward = np.zeros(sums.shape)
    bootstrap = np.zeros(sums.shape, np.int8)
    for time in reversed(range(old["oldest"], written)):
        now = time % times
        steps = reach[now].repeat(agents)
        # The later steps' own rewards are known by now, and so is their share of this step's sum.
        later = np.zeros(sums.shape[1])
        product = np.ones(sums.shape[1])
        for ahead in range(1, steps.max() + 1):
            slot = (time + ahead) % times
            is_in_sum = (steps >= ahead) & alive[slot]
            later += np.where(is_in_sum, product * returns.gamma * reward[slot], 0)
            product *= np.where(is_in_sum, returns.gamma * bootstrap[slot], 1)
        sign = np.sign(discounts[now] * product)
        # Where a later step terminated, the product of the discounts has lost this one's sign.
        lost = (product == 0) & (steps > 0)
        passes_turn = returns.is_turn_based & (abs(sums[now] + later) < abs(sums[now] - later))
        bootstrap[now] = np.where(lost, np.where(passes_turn, -1, 1), sign)
        reward[now] = sums[now] - bootstrap[now] * later
    raw = {"reward": reward / returns.reward_scale, "bootstrap": bootstrap, "continues": reach > 0}
    rings = {name: Ring(array, written, 1) for name, array in raw.items()}
    return old | {"columns": columns | rings}


def upgrade_from_version_5(state: State) -> State:
    """Drop the user's variables. That version had nothing by which to check the user's code."""
    kept = {name: value for name, value in state.items() if name != "variables"}
    return kept | {"user_code": None}
