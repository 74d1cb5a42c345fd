"""The replay buffer: a ring of steps for each member, with n-step returns built as they arrive."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.models.replay.frames import FrameStore
from qsweep.models.replay.priorities import Priorities
from qsweep.models.replay.ring import Ring
from qsweep.models.task import Task, Transition


def _columns(task: Task) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and type of what is stored of a step, frames aside."""
    agents = (task.agents,)
    seen = {}
    if not task.stacked_frames:
        seen["observation"] = ((*agents, *task.observation_shape), task.observation_dtype)
    if task.masked:
        seen["mask"] = ((*agents, task.actions), "bool")
    if task.state_size:
        seen["state"] = ((task.state_size,), "float32")
    return {
        **seen,
        **{f"next_{name}": column for name, column in seen.items()},
        **({"alive": (agents, "bool")} if task.agents_leave else {}),
        "action": (agents, "int64"),
        "return": (agents, "float32"),
        "discount": (agents, "float32"),
        "reach": ((), "int16"),  # rows from this step to the last one in its return
    }


def bytes_per_step(task: Task) -> int:
    frame = math.prod(task.observation_shape[1:]) + 2 if task.stacked_frames else 0
    columns = _columns(task).values()
    return frame + sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in columns)


class Replay:
    """A step's `place` is its position in one member's flattened [row, env] axes.

    A step can be replayed at once. Until n more have followed, its return is a shorter one.
    """

    def __init__(
        self,
        task: Task,
        members: int,
        envs: int,
        capacity: int,
        n_step: int,
        priority_alpha: float | None = None,
        team_returns: bool = False,
    ) -> None:
        """With `team_returns`, an agent's return runs as long as its team's, for a mixer."""
        self._envs, self._n_step, self._team_returns = envs, n_step, team_returns
        self._kept_rows = max(-(-capacity // envs), n_step)
        # The oldest step's stack reaches further back, and the newest one's next frame forward.
        self._rows = self._kept_rows + (task.observation_shape[0] if task.stacked_frames else 0)
        self._span = self._rows * envs
        self._member_starts = np.arange(members)[:, None] * self._span
        self._steps_back = np.arange(1, n_step)
        self._written = 0
        self._age = np.zeros((members, envs), np.int64)
        self._columns = {
            name: np.zeros((members, self._rows, envs, *shape), kind)
            for name, (shape, kind) in _columns(task).items()
        }
        self._frames = None
        if task.stacked_frames:
            self._frames = FrameStore(members, self._rows, envs, task.observation_shape)
        self.priorities = None
        if priority_alpha is not None:
            self.priorities = Priorities(members, self._span, priority_alpha)

    def __len__(self) -> int:
        return min(self._written, self._kept_rows) * self._envs

    def add(self, step: Transition) -> None:
        row = self._written % self._rows
        before, after = step.before, step.after
        values = {
            "observation": before.observation,
            "mask": before.mask,
            "state": before.state,
            "alive": before.alive,
            "next_observation": after.observation,
            "next_mask": after.mask,
            "next_state": after.state,
            "action": step.action,
            "return": step.reward,
            "discount": step.discount,
            "reach": 0,
        }
        for name, column in self._columns.items():
            column[:, row] = values[name]
        if self._frames is not None:
            cut = step.ended & step.discount.any(2)
            self._frames.add(row, before.observation, after.observation, self._age, cut)
        if self._n_step > 1:
            self._extend_returns(row, step)
        if self.priorities is not None:
            if self._written >= self._kept_rows and self._rows > self._kept_rows:
                self.priorities.retire(self._places_of_row(row - self._kept_rows))
            self.priorities.admit(self._places_of_row(row))
        self._age = np.where(step.ended, 0, self._age + 1)
        self._written += 1

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        if self._frames is not None:
            self._frames.cut_short((self._written - 1) % self._rows, abandoned & (self._age > 0))
        self._age[abandoned] = 0

    def _places_of_row(self, row: int) -> np.ndarray:
        return row % self._rows * self._envs + np.arange(self._envs)

    def _extend_returns(self, row: int, step: Transition) -> None:
        rows = (row - self._steps_back) % self._rows
        same_episode = self._steps_back[:, None] <= self._age[:, None]
        grows = same_episode[..., None]
        if step.before.alive is not None and not self._team_returns:
            # An agent truncated before the others still bootstraps from its last observation.
            grows = grows & step.before.alive[:, None]
        discount = self._columns["discount"][:, rows]
        self._columns["return"][:, rows] += np.where(grows, discount * step.reward[:, None], 0)
        self._columns["discount"][:, rows] = np.where(
            grows, discount * step.discount[:, None], discount
        )
        self._columns["reach"][:, rows] += same_episode

    def places(self, ranks: np.ndarray) -> np.ndarray:
        """The places of the stored steps with these ranks, counted from the oldest."""
        oldest = max(self._written - self._kept_rows, 0) % self._rows
        return (ranks + oldest * self._envs) % self._span if oldest else ranks

    def gather(self, name: str, places: np.ndarray) -> np.ndarray | None:
        """One column at [..., member, draw] places, or None if the task has no such column.

        A `next_` column is read where the n-step return ends.
        """
        is_frames = self._frames is not None and name.endswith("observation")
        if name not in self._columns and not is_frames:
            return None
        is_next = name.startswith("next_")
        if is_next and self._n_step > 1:
            reach = self._columns["reach"].take(places + self._member_starts).astype(np.int64)
            places = (places + reach * self._envs) % self._span
        steps = places + self._member_starts
        if is_frames and self._frames is not None:
            return self._frames.after(steps) if is_next else self._frames.before(steps)
        column = self._columns[name]
        return column.reshape(-1, *column.shape[3:]).take(steps, axis=0)

    def get_state(self) -> dict[str, Any]:
        rings = {
            name: Ring(column, self._written, self._n_step - 1)
            for name, column in self._columns.items()
        }
        return {
            "written": self._written,
            "age": self._age,
            "columns": rings,
            "frames": self._frames and self._frames.get_state(self._written),
            "priorities": self.priorities and self.priorities.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._written, self._age = state["written"], state["age"]
        self._columns = {name: ring.array for name, ring in state["columns"].items()}
        if self._frames is not None:
            self._frames.set_state(state["frames"])
        if self.priorities is not None:
            self.priorities.set_state(state["priorities"])
