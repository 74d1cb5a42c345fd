"""Migrating version 1 of the resume state to version 2.

Several seeds were trained together as "members". One checkpoint holds a record for each, and the
state of those that were in training, whose arrays and lists lead with a member axis. It holds no
params, so the caller's must be the ones that it was trained with.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.models.replay.ring import Ring

State = Mapping[str, Any]
ORIGIN = {
    "not_portable": ["it goes on from state that qsweep 0.1.0 wrote"],
    "machines": [],
}

logger = logging.getLogger("qsweep")


def _member(state: State, all_seeds: Sequence[int], seed: int) -> int | None:
    """A member's seed shows only in its curve. Until that has a row, its place has to tell."""
    seeds = dict(enumerate(all_seeds))
    for member, record in state["records"].items():
        if record["curve"]:
            seeds[int(member)] = record["curve"][0]["seed"]
    return next(
        (int(member) for member in state["records"] if seeds.get(int(member)) == seed), None
    )


def step_of(state: State, all_seeds: Sequence[int], seed: int) -> int | None:
    """How far a seed had come, or None if it had not begun or had diverged."""
    member = _member(state, all_seeds, seed)
    if member is None:
        return None
    if state["batch"] and member in state["batch"]["ids"]:
        return state["step"]
    record = state["records"][str(member)]
    return record["step"] if record["status"] == "finished" else None


def upgrade_seed(
    state: State, all_seeds: Sequence[int], seed: int, fresh: State, stack_depth: int
) -> dict[str, Any]:
    """One seed's state. The `fresh` state of a new trainer shows what shapes it must have."""
    member = _member(state, all_seeds, seed)
    record = state["records"][str(member)]
    shapes = {
        team: {name: array.shape for name, array in agent["learner"]["online"].items()}
        for team, agent in fresh["agents"].items()
    }
    if record["status"] == "finished":
        logger.warning("Seed %d had finished, so only its weights were saved.", seed)
        trainer = _finished(record, fresh, shapes)
    else:
        index, envs = (
            state["batch"]["ids"].index(member),
            len(fresh["stats"][next(iter(shapes))]["running"]),
        )
        trainer = _in_training(state["batch"]["state"], index, envs, shapes, stack_depth)
    return {
        "trainer": trainer | {"curve": record["curve"], "episodes": record["episodes"]},
        **ORIGIN,
    }


def _finished(record: State, fresh: State, shapes: State) -> dict[str, Any]:
    episodes, agents, stats = record["curve"][-1]["episodes"], {}, {}
    for team, weights in record["weights"].items():
        if {name: array.shape for name, array in weights.items()} != shapes[team]:
            raise ValueError("its network has other layers")
        learner = fresh["agents"][team]["learner"] | {"online": weights, "target": None}
        at_row = fresh["stats"][team]["at_row"] | {"episodes": episodes, "step": record["step"]}
        agents[team] = {"learner": learner}
        stats[team] = fresh["stats"][team] | {"episodes": episodes, "at_row": at_row}
    return {"step": record["step"], "agents": agents, "stats": stats}


def _in_training(
    state: State, index: int, envs: int, shapes: State, stack_depth: int
) -> dict[str, Any]:
    parts, agents = _of_member(state["parts"], index), {}
    for team in shapes:
        old = parts[f"{team}/learner"]
        if len(old["epsilon_end"]) != envs:
            raise ValueError(f"it has env.num_envs: {len(old['epsilon_end'])}")
        rest = {"replay": _replay(old["replay"], stack_depth)} if "replay" in old else _rollout(old)
        agents[team] = {"learner": _learner(old, shapes[team]), **rest}
    return {
        "step": state["step"],
        "streams": parts["streams"],
        "agents": agents,
        "stats": {team: _stats(parts[f"{team}/tally"]) for team in agents},
        "envs": _envs(state["games"], slice(index * envs, (index + 1) * envs)),
    }


def _of_member(value: Any, index: int) -> Any:
    if isinstance(value, dict):
        return {key: _of_member(inner, index) for key, inner in value.items()}
    if isinstance(value, Ring):
        return Ring(value.array[index], value.written, value.unsettled)
    return value[index] if isinstance(value, list | np.ndarray) else value


def _learner(old: State, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    def split(flat: np.ndarray) -> dict[str, np.ndarray]:
        """Each tensor began at a multiple of 16 floats, and the whole ended at one of 64."""
        weights, end = {}, 0
        for name, shape in shapes.items():
            start = -(-end // 16) * 16
            end = start + math.prod(shape)
            weights[name] = flat[start:end]
        if -(-end // 64) * 64 != len(flat):
            raise ValueError("its network has another size")
        return {name: weights[name].reshape(shape) for name, shape in shapes.items()}

    return {
        "online": split(old["online"]),
        "target": None if old["target"] is None else split(old["target"]),
        "optimizer": {moment: split(old["optimizer"][moment]) for moment in ("mean", "square")},
        "updates": int(old["updates"]),
        "loss_sum": float(old["loss_sum"]),
    }


def _replay(old: State, stack_depth: int) -> dict[str, Any]:
    written, frames, envs = old["written"], old["frames"], len(old["age"])
    columns = {}
    for name, ring in old["columns"].items():
        has_agents = name != "reach" and not name.endswith("state")
        shape = (len(ring.array), -1, *ring.array.shape[3 if has_agents else 2 :])
        columns["reward" if name == "return" else name] = Ring(
            ring.array.reshape(shape), written, 0
        )
    times = len(columns["action"].array)
    # With frames, the ring was longer than what it kept, by the depth of a stack.
    kept = times - (stack_depth if frames else 0)
    replay = {
        "oldest": max(written - kept, 0),
        "written": written,
        "age": old["age"],
        "columns": columns,
    }
    if frames:
        keys = frames["cut_short"] * (1 + np.arange(times * envs).reshape(times, envs))
        replay["frames"] = {
            "frames": frames["frames"],
            "history": Ring(frames["history"], written, 0),
            "last_frame_keys": Ring(keys, written, 0),
            "last_frames": {
                str(int(slot) + 1): frame for slot, frame in frames["last_frames"].items()
            },
        }
    if priorities := old["priorities"]:
        leaves = priorities["0"].ravel()[: times * envs].reshape(times, envs)
        replay["priorities"] = Ring(leaves, written, 0)
        replay["highest_priority"] = float(priorities["highest"])
    return replay


def _rollout(old: State) -> dict[str, Any]:
    """Each actor filled its [step, agent, ...] arrays from the start. Now all end at one time."""
    rollout = {}
    for name, held in old["held"].items():
        aligned = [
            np.roll(steps, -count, 0) for steps, count in zip(held, old["count"], strict=True)
        ]
        rollout[name] = np.concatenate(aligned, axis=1)
    return {"rollout": rollout, "written": held.shape[1], "held": old["count"]}


def _stats(old: State) -> dict[str, Any]:
    sums = ("return", "length", "q")
    counts = ("episodes", "step", "loss", "updates")
    return {
        "episodes": int(old["episodes"]),
        "running": np.stack([old[name] for name in sums], axis=1),
        "since_row": np.array([old[f"{name}_since"].sum() for name in sums]),
        "at_row": {name: float(old[f"{name}_before"]) for name in counts},
    }


def _envs(old: State, envs: slice) -> dict[str, Any]:
    """One vector held every member's environments, one member after another."""
    if "state" in old:
        return {"states": old["state"].T[envs], "steps": old["steps"][envs]}
    sliced = {
        name: {key: values[envs] for key, values in part.items()}
        if isinstance(part, dict)
        else part[envs]
        for name, part in old.items()
    }
    if "actions" in old:
        by_env = np.split(old["actions"], np.cumsum(old["lengths"])[:-1])
        sliced["actions"] = np.concatenate(by_env[envs])
    return sliced
