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
    """The number of the member that trained this seed, or None if there is none.

    A member's seed shows only in its curve. Until that has a row, the member's number is taken as
    an index into `all_seeds`.
    """
    seeds = dict(enumerate(all_seeds))
    for member, record in state["records"].items():
        if record["curve"]:
            seeds[int(member)] = record["curve"][0]["seed"]
    for member in map(int, state["records"]):
        if seeds.get(member) == seed:
            return member
    return None


def step_of(state: State, all_seeds: Sequence[int], seed: int) -> int | None:
    """The step that a seed had reached, or None if it had not begun or had diverged.

    Args:
        all_seeds: The params' `train.seeds`, in their order.
    """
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
    """Extract one seed's state, in version 2.

    Args:
        all_seeds: The params' `train.seeds`, in their order.
        fresh: The state of a new trainer, which shows what shapes the result must have.
        stack_depth: How many frames an observation stacks, if the replay stores frames.
    """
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
        index = state["batch"]["ids"].index(member)
        first_team = next(iter(shapes))
        envs = len(fresh["stats"][first_team]["running"])
        trainer = _in_training(state["batch"]["state"], index, envs, shapes, stack_depth)
    return {
        "trainer": trainer | {"curve": record["curve"], "episodes": record["episodes"]},
        **ORIGIN,
    }


def _finished(record: State, fresh: State, shapes: State) -> dict[str, Any]:
    """The trainer's state of a member that had finished, of which only the weights were saved."""
    episodes = record["curve"][-1]["episodes"]
    agents = {}
    stats = {}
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
    """The trainer's state of the member at `index` among those that were in training."""
    parts = _of_member(state["parts"], index)
    agents = {}
    for team in shapes:
        old = parts[f"{team}/learner"]
        if len(old["epsilon_end"]) != envs:
            raise ValueError(f"it has env.num_envs: {len(old['epsilon_end'])}")
        if "replay" in old:
            experience = {"replay": _replay(old["replay"], stack_depth)}
        else:
            experience = _rollout(old)
        agents[team] = {"learner": _learner(old, shapes[team]), **experience}
    return {
        "step": state["step"],
        "streams": parts["streams"],
        "agents": agents,
        "stats": {team: _stats(parts[f"{team}/tally"]) for team in agents},
        "envs": _envs(state["games"], slice(index * envs, (index + 1) * envs)),
    }


def _of_member(value: Any, index: int) -> Any:
    """One member's part of nested state, whose arrays and lists lead with a member axis."""
    if isinstance(value, dict):
        return {key: _of_member(inner, index) for key, inner in value.items()}
    if isinstance(value, Ring):
        return Ring(value.array[index], value.written, value.unsettled)
    return value[index] if isinstance(value, list | np.ndarray) else value


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _learner(old: State, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    def split(flat: np.ndarray) -> dict[str, np.ndarray]:
        """Cut a flat buffer into named tensors.

        Each tensor began at a multiple of 16 floats, and the whole ended at one of 64.
        """
        weights = {}
        end = 0
        for name, shape in shapes.items():
            start = _round_up(end, 16)
            end = start + math.prod(shape)
            weights[name] = flat[start:end]
        if _round_up(end, 64) != len(flat):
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
    written = old["written"]
    frames = old["frames"]
    envs = len(old["age"])
    columns = {}
    for name, ring in old["columns"].items():
        has_agents = name != "reach" and not name.endswith("state")
        # The axes of environments and of agents become one axis of rows.
        row_shape = ring.array.shape[3:] if has_agents else ring.array.shape[2:]
        shape = (len(ring.array), -1, *row_shape)
        new_name = "reward" if name == "return" else name
        columns[new_name] = Ring(ring.array.reshape(shape), written, 0)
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
    """Join the actors' rollouts, aligned so that all end at the same time.

    In version 1, each actor filled its own [step, agent, ...] arrays from the start.
    """
    rollout = {}
    for name, by_actor in old["held"].items():
        aligned = [
            np.roll(steps, -count, 0) for steps, count in zip(by_actor, old["count"], strict=True)
        ]
        rollout[name] = np.concatenate(aligned, axis=1)
    return {"rollout": rollout, "written": by_actor.shape[1], "held": old["count"]}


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
    """The state of one member's environments.

    One vector held every member's environments, one member after another.
    """
    if "state" in old:
        return {"states": old["state"].T[envs], "steps": old["steps"][envs]}
    sliced: dict[str, Any] = {}
    for name, part in old.items():
        if isinstance(part, dict):
            sliced[name] = {key: values[envs] for key, values in part.items()}
        else:
            sliced[name] = part[envs]
    if "actions" in old:
        by_env = np.split(old["actions"], np.cumsum(old["lengths"])[:-1])
        sliced["actions"] = np.concatenate(by_env[envs])
    return sliced
