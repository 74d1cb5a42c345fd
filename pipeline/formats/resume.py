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
    """From versions 2 to 4. What they lack is taken from the `fresh` state of a new trainer."""
    trainer = state["trainer"]
    agents, explorers = {}, {}
    for team, old in trainer["agents"].items():
        agent = {**fresh["agents"][team], **old, "learner": _learner(old["learner"])}
        explorers[team] = fresh["explorers"][team] | {"actor": _renamed(old.get("actor", {}))}
        if "replay" in old:
            agent["replay"] = _replay(old["replay"], returns)
        if "rollout" in old:
            agent["rollout"], agent["target"] = map(
                _renamed, (old["rollout"], old.get("target", {}))
            )
        agents[team] = agent
    upgraded = {
        "agents": agents,
        "explorers": explorers,
        "stats": {team: {"metric_sums": {}} | _renamed(x) for team, x in trainer["stats"].items()},
        "opponents": {team: _renamed(x) for team, x in trainer.get("opponents", {}).items()},
    }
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
        "optimizer": {moment: upgrade_weights(x) for moment, x in old["optimizer"].items()},
    }


def _replay(old: State, returns: Returns) -> State:
    """Recover each step's own reward from its n-step sum, working back from the newest step."""
    columns, written = _renamed(old["columns"]), old["written"]
    sums, discounts, reach = (columns.pop(name).array for name in ("reward", "discount", "reach"))
    times, agents = len(sums), sums.shape[1] // reach.shape[1]
    alive = columns["alive"].array if "alive" in columns else np.ones(sums.shape, bool)
    reward, bootstrap = np.zeros(sums.shape), np.zeros(sums.shape, np.int8)
    for time in reversed(range(old["oldest"], written)):
        now, steps = time % times, reach[time % times].repeat(agents)
        later, product = np.zeros(sums.shape[1]), np.ones(sums.shape[1])
        for ahead in range(1, steps.max() + 1):
            then = (time + ahead) % times
            counts = (steps >= ahead) & alive[then]
            later += np.where(counts, product * returns.gamma * reward[then], 0)
            product *= np.where(counts, returns.gamma * bootstrap[then], 1)
        sign = np.sign(discounts[now] * product)
        # Where a later step terminated, the product of the discounts has lost this one's sign.
        lost = (product == 0) & (steps > 0)
        passes_turn = returns.is_turn_based & (abs(sums[now] + later) < abs(sums[now] - later))
        bootstrap[now] = np.where(lost, np.where(passes_turn, -1, 1), sign)
        reward[now] = sums[now] - bootstrap[now] * later
    raw = {"reward": reward / returns.reward_scale, "bootstrap": bootstrap, "continues": reach > 0}
    return old | {"columns": columns | {name: Ring(x, written, 1) for name, x in raw.items()}}


def upgrade_from_version_5(state: State) -> State:
    """Drop the user's variables. That version had nothing by which to check the user's code."""
    kept = {name: value for name, value in state.items() if name != "variables"}
    return kept | {"user_code": None}
