"""The replay buffer: a ring of raw steps, whose n-step returns are summed when they are sampled."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Batch, History, TaskSpec, Transition
from qsweep.models.replay.frames import FrameStore, frame_bytes
from qsweep.models.replay.priorities import Priorities
from qsweep.models.replay.ring import Ring

FRAME_INDEX_BYTES = 9


class ReturnRule(NamedTuple):
    """How the steps of a sample become its returns."""

    gamma: float
    n_step: int
    reward_scale: float = 1.0


def _columns(
    task: TaskSpec, hidden_state_size: int, heads: int
) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and type of what is stored of a step, frames aside. The first axis is its rows."""
    agents = (task.agents,)
    seen = {}
    if not task.stacked_frames:
        seen["observation"] = ((*agents, *task.observation_shape), task.observation_dtype)
    if task.masked:
        seen["mask"] = ((*agents, task.actions), "bool")
    if task.state_size:
        seen["state"] = ((1, task.state_size), "float32")
    kept: dict[str, tuple[tuple[int, ...], str]] = {}
    if hidden_state_size:
        kept |= {"hidden_state": ((*agents, hidden_state_size), "float32"), "start": ((1,), "bool")}
    if heads > 1:
        kept["head_mask"] = ((*agents, heads), "bool")
    return {
        **seen,
        **kept,
        **{f"next_{name}": column for name, column in seen.items()},
        **({"alive": (agents, "bool")} if task.agents_leave else {}),
        "action": ((*agents, *task.action_shape), "int64"),
        "reward": (agents, "float64"),
        "bootstrap": (agents, "int8"),
        "continues": ((1,), "bool"),  # A return may run on into its environment's next step.
    }


def bytes_per_step(
    task: TaskSpec, capacity: int, hidden_state_size: int = 0, heads: int = 1
) -> int:
    frame = 0
    if task.stacked_frames:
        frame = frame_bytes(task.observation_shape[1:], capacity) + FRAME_INDEX_BYTES
    columns = _columns(task, hidden_state_size, heads).values()
    return frame + sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in columns)


class ReplayBuffer:
    """Holds steps in columns of [time, row, ...]. A slot is a place in the flattened [time, env].

    A step can be replayed at once. Until n more have followed, its return is a shorter one. It
    also ends before a step that `explored`, as in Watkins's Q(lambda).
    """

    def __init__(
        self,
        task: TaskSpec,
        envs: int,
        capacity: int,
        max_n_step: int,
        priority_alpha: float | None = None,
        team_returns: bool = False,
        hidden_state_size: int = 0,
        heads: int = 1,
    ) -> None:
        """With `team_returns`, an agent's return runs as long as its team's, for a mixer."""
        self._envs, self._team_returns = envs, team_returns
        self._agents = task.agents
        self._kept_times = max(-(-capacity // envs), max_n_step)
        # The oldest step's stack reaches further back, and the newest one's next frame forward.
        self._times = self._kept_times + (task.observation_shape[0] if task.stacked_frames else 0)
        self._slots = self._times * envs
        self._oldest = self._written = 0
        self._age = np.zeros(envs, np.int64)
        """How many steps of each environment's present episode are stored."""
        self._use_columns(
            {
                name: np.zeros((self._times, envs * rows, *shape), kind)
                for name, ((rows, *shape), kind) in _columns(task, hidden_state_size, heads).items()
            }
        )
        self._copied = [name for name in Transition._fields if name in self._columns]
        self._frames = None
        if task.stacked_frames:
            self._frames = FrameStore(self._times, envs, task.observation_shape)
        self.priorities = None
        if priority_alpha is not None:
            self.priorities = Priorities(self._slots, priority_alpha)

    def _use_columns(self, columns: dict[str, np.ndarray]) -> None:
        self._columns = columns
        self._flat = {
            name: column.reshape(-1, *column.shape[2:]) for name, column in columns.items()
        }

    def __len__(self) -> int:
        return (self._written - self._oldest) * self._envs

    def add(self, step: Transition, head_mask: np.ndarray | None = None) -> None:
        columns, now = self._columns, self._written % self._times
        for name in self._copied:
            columns[name][now] = getattr(step, name)
        if self._frames is not None:
            truncated = step.done & (step.bootstrap > 0)
            observations = step.observation, step.next_observation
            self._frames.add(self._written, *observations, self._age, truncated)
        if "start" in columns:
            columns["start"][now] = self._age == 0
        if "head_mask" in columns:
            columns["head_mask"][now] = head_mask
        explored = step.explored
        if explored is not None and step.alive is not None:
            explored = explored & step.alive
        _link(columns["continues"], now, explored, step.done, self._age)

        is_full = self._written - self._oldest == self._kept_times
        if self.priorities is not None:
            if is_full:
                self.priorities.set(self._slots_at(self._oldest), np.zeros(self._envs))
            self.priorities.admit(self._slots_at(now))
        self._oldest += is_full
        self._written += 1

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        if self._frames is not None:
            self._frames.truncate(self._written - 1, abandoned & (self._age > 0))
        self._age[abandoned] = 0

    def _slots_at(self, time: int) -> np.ndarray:
        return time % self._times * self._envs + np.arange(self._envs)

    def stored_slots(self) -> np.ndarray:
        """Every stored step, from the oldest."""
        return np.arange(self._oldest * self._envs, self._written * self._envs) % self._slots

    def sample_slots(self, uniform: np.ndarray) -> np.ndarray:
        """Equally likely stored steps, for draws in [0, 1)."""
        return _uniform_slots(uniform, self._oldest * self._envs, len(self), self._slots)

    def batch(
        self, slots: np.ndarray, rule: ReturnRule, weight: np.ndarray | None = None
    ) -> Batch[np.ndarray]:
        """These steps. What comes `next` is read where each one's n-step return ends."""
        return self._batch(slots, rule, weight)[0]

    def _batch(
        self, slots: np.ndarray, rule: ReturnRule, weight: np.ndarray | None
    ) -> tuple[Batch[Any], np.ndarray]:
        """The batch, and the slot of each return's last step."""
        flat = self._flat
        # An agent that was truncated before its team still bootstraps from its last observation.
        alive = None if self._team_returns else flat.get("alive")
        steps = flat["reward"], flat["bootstrap"], alive, flat["continues"], self._envs
        returns, discount, last = n_step_returns(slots, *steps, *rule)
        rows, last_rows = self._rows_of(slots), self._rows_of(last)
        if self._frames is not None:
            observation, next_observation = self._frames.before(slots), self._frames.after(last)
        elif (seen := flat["observation"]).ndim == 2:
            observation, next_observation = _take_rows(
                seen, rows, flat["next_observation"], last_rows
            )
        else:
            observation, next_observation = (
                seen.take(rows, 0),
                flat["next_observation"].take(last_rows, 0),
            )
        masked, has_state = "mask" in flat, "state" in flat
        batch = Batch(
            observation,
            flat["action"].take(rows, 0),
            returns,
            discount,
            next_observation,
            flat["mask"].take(rows, 0) if masked else None,
            flat["next_mask"].take(last_rows, 0) if masked else None,
            flat["alive"].take(rows) if "alive" in flat else None,
            flat["state"].take(slots, 0) if has_state else None,
            flat["next_state"].take(last, 0) if has_state else None,
            weight,
            flat["head_mask"].take(rows, 0) if "head_mask" in flat else None,
        )
        return batch, last

    def sequences(
        self,
        ends: np.ndarray,
        length: int,
        burn_in: int,
        rule: ReturnRule,
        weight: np.ndarray | None = None,
    ) -> tuple[np.ndarray, Batch[Any]]:
        """The slots of the `length` steps up to each of `ends`, and those steps with their history.

        A sequence whose burn-in would begin before the oldest step is moved forward until it fits.
        """
        newest, (time, env) = self._written - 1, np.divmod(ends, self._envs)
        last = np.maximum(
            newest - (newest - time) % self._times, self._oldest + burn_in + length - 1
        )
        # The tracks run on to where the last step's return may end.
        times = last + np.arange(1 - length - burn_in, rule.n_step)[:, None]
        tracked = np.minimum(times, newest) % self._times * self._envs + env
        slots = tracked[burn_in : burn_in + length].ravel()
        weight = None if weight is None else np.tile(weight, length)
        batch, last_slots = self._batch(slots, rule, weight)

        flat, tracks = self._flat, len(ends) * self._agents
        if self._frames is None:
            seen = flat["observation"].take(self._rows_of(tracked.ravel()), 0)
        else:
            seen = self._frames.before(tracked.ravel())
        seen = seen.reshape(len(times), tracks, *seen.shape[1:])
        starts = flat["start"].take(tracked).repeat(self._agents, 1)
        hidden_state, tracked_steps = (
            flat["hidden_state"].take(self._rows_of(tracked[0]), 0),
            burn_in + length,
        )
        place = np.arange(length * tracks)
        later_steps = (last_slots - slots) % self._slots // self._envs
        last_place = place + later_steps.repeat(self._agents) * tracks
        return slots, batch._replace(
            observation=History(
                batch.observation,
                seen[:tracked_steps],
                starts[:tracked_steps],
                hidden_state,
                place,
                burn_in,
            ),
            next_observation=History(
                batch.next_observation,
                seen,
                starts,
                hidden_state,
                last_place,
                burn_in,
                follows=True,
            ),
        )

    def _rows_of(self, slots: np.ndarray) -> np.ndarray:
        if self._agents == 1:
            return slots
        return (slots[:, None] * self._agents + np.arange(self._agents)).ravel()

    def set_errors(self, slots: np.ndarray, errors: np.ndarray, n_step: int) -> None:
        """Set these steps' priorities. One whose return is still growing keeps its first one."""
        assert self.priorities is not None
        time, env = np.divmod(slots, self._envs)
        steps_since = (self._written - 1 - time) % self._times
        is_whole = steps_since >= np.minimum(self._age[env], n_step - 1)
        self.priorities.update(slots[is_whole], errors[is_whole])

    def get_state(self) -> dict[str, Any]:
        written = self._written
        state = {
            "oldest": self._oldest,
            "written": written,
            "age": self._age,
            "columns": {
                name: Ring(column, written, unsettled=int(name == "continues"))
                for name, column in self._columns.items()
            },
            "frames": self._frames and self._frames.get_state(written),
        }
        if self.priorities is not None:
            leaves = self.priorities.leaves.reshape(self._times, self._envs)
            state["priorities"] = Ring(leaves, written, unsettled=self._times)
            state["highest_priority"] = self.priorities.highest
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The state may be that of a buffer with another capacity."""
        self._written, self._age = state["written"], state["age"]
        self._oldest = max(state["oldest"], self._written - self._kept_times)
        stored = state["columns"]
        self._use_columns(
            {name: stored[name].resized_like(self._columns[name]) for name in self._columns}
        )
        if self._frames is not None:
            self._frames.set_state(state["frames"])
        if self.priorities is not None:
            leaves = state["priorities"].resized_like(np.zeros((self._times, self._envs)))
            self.priorities.set(self.stored_slots(), leaves.take(self.stored_slots()))
            self.priorities.highest = state["highest_priority"]


@kernel
def _link(
    continues: np.ndarray, now: int, explored: np.ndarray | None, done: np.ndarray, age: np.ndarray
) -> None:
    """Let the steps before the newest run on into it, where it is a greedy one of their episode."""
    for env in range(len(age)):
        is_linked = age[env] > 0
        if explored is not None:
            agents = len(explored) // len(age)
            for row in range(env * agents, (env + 1) * agents):
                is_linked &= not explored[row]
        continues[now - 1, env] = is_linked
        continues[now, env] = False
        age[env] = 0 if done[env] else age[env] + 1


@kernel
def n_step_returns(
    slots: np.ndarray,
    reward: np.ndarray,
    bootstrap: np.ndarray,
    alive: np.ndarray | None,
    continues: np.ndarray,
    envs: int,
    gamma: float,
    n_step: int,
    reward_scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's return and the discount of what follows it, and each slot's last step."""
    agents, f32 = len(reward) // len(continues), np.float32
    returns, discounts = np.empty(len(slots) * agents, f32), np.empty(len(slots) * agents, f32)
    last = np.empty(len(slots), np.int64)
    for i in range(len(slots)):
        for agent in range(agents):
            slot, row = slots[i], slots[i] * agents + agent
            total, discount = f32(reward[row] * reward_scale), f32(gamma) * f32(bootstrap[row])
            for _ in range(n_step - 1):
                if not continues[slot]:
                    break
                slot += envs if slot + envs < len(continues) else envs - len(continues)
                row = slot * agents + agent
                if alive is None or alive[row]:
                    total += discount * f32(reward[row] * reward_scale)
                    discount *= f32(gamma) * f32(bootstrap[row])
            returns[i * agents + agent], discounts[i * agents + agent] = total, discount
            last[i] = slot
    return returns, discounts, last


@kernel
def _take_rows(
    first: np.ndarray, rows: np.ndarray, other: np.ndarray, other_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """NumPy copies each row by a call of its own, which for a few values takes most of the time."""
    taken = np.empty((2, len(rows), first.shape[1]), first.dtype)
    for i in range(len(rows)):
        row, other_row = np.uint64(rows[i]), np.uint64(other_rows[i])
        for j in range(first.shape[1]):
            taken[0, i, j], taken[1, i, j] = first[row, j], other[other_row, j]
    return taken[0], taken[1]


@kernel
def _uniform_slots(uniform: np.ndarray, first: int, count: int, slots: int) -> np.ndarray:
    chosen, first = np.empty(len(uniform), np.int64), first % slots
    for i in range(len(uniform)):
        slot = first + int(uniform[i] * count)
        chosen[i] = slot if slot < slots else slot - slots
    return chosen
