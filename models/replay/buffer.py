"""The replay buffer: a ring of steps, whose n-step returns grow as the rewards arrive."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.recurrent import History
from qsweep.models.replay.frames import FrameStore, frame_bytes
from qsweep.models.replay.priorities import Priorities
from qsweep.models.replay.ring import Ring
from qsweep.models.task import Batch, TaskSpec, Transition

FRAME_INDEX_BYTES = 9


def _columns(
    task: TaskSpec, memory_width: int, heads: int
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
    if memory_width:
        kept |= {"memory": ((*agents, memory_width), "float32"), "start": ((1,), "bool")}
    if heads > 1:
        kept["head_mask"] = ((*agents, heads), "bool")
    return {
        **seen,
        **kept,
        **{f"next_{name}": column for name, column in seen.items()},
        **({"alive": (agents, "bool")} if task.agents_leave else {}),
        "action": (agents, "int64"),
        "reward": (agents, "float32"),
        "discount": (agents, "float32"),
        "reach": ((1,), "int16"),  # How many later steps its return has taken in.
    }


def bytes_per_step(task: TaskSpec, capacity: int, memory_width: int = 0, heads: int = 1) -> int:
    frame = 0
    if task.stacked_frames:
        frame = frame_bytes(task.observation_shape[1:], capacity) + FRAME_INDEX_BYTES
    columns = _columns(task, memory_width, heads).values()
    return frame + sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in columns)


class ReplayBuffer:
    """Columns are [time, row, ...]. A step's slot is its place among the flattened [time, env].

    A step can be replayed at once. Until n more have followed, its return is a shorter one. It
    stays shorter if one of them `cuts_returns`, as an exploring action does in Watkins's Q(lambda).
    """

    def __init__(
        self,
        task: TaskSpec,
        envs: int,
        capacity: int,
        n_step: int,
        priority_alpha: float | None = None,
        team_returns: bool = False,
        memory_width: int = 0,
        heads: int = 1,
    ) -> None:
        """With `team_returns`, an agent's return runs as long as its team's, for a mixer."""
        self._envs, self._n_step, self._team_returns = envs, n_step, team_returns
        self._agents = task.agents
        self._kept_times = max(-(-capacity // envs), n_step)
        # The oldest step's stack reaches further back, and the newest one's next frame forward.
        self._times = self._kept_times + (task.observation_shape[0] if task.stacked_frames else 0)
        self._slots = self._times * envs
        self._oldest = self._written = 0
        self._age = np.zeros(envs, np.int64)
        """How many steps of each environment's present episode are stored."""
        self._use_columns(
            {
                name: np.zeros((self._times, envs * rows, *shape), kind)
                for name, ((rows, *shape), kind) in _columns(task, memory_width, heads).items()
            }
        )
        self._frames = None
        if task.stacked_frames:
            self._frames = FrameStore(self._times, envs, task.observation_shape)
        self.priorities = None
        if priority_alpha is not None:
            self.priorities = Priorities(self._slots, priority_alpha)

    def _use_columns(self, columns: dict[str, np.ndarray]) -> None:
        self._columns = columns
        self._flat = {name: one.reshape(-1, *one.shape[2:]) for name, one in columns.items()}

    def __len__(self) -> int:
        return (self._written - self._oldest) * self._envs

    def add(self, step: Transition) -> None:
        columns, now = self._columns, self._written % self._times
        before, after = step.observation, step.next_observation
        columns["action"][now] = step.action
        columns["reward"][now] = step.reward
        columns["discount"][now] = step.discount
        if self._frames is None:
            columns["observation"][now] = before.values
            columns["next_observation"][now] = after.values
        else:
            cut = step.ended & (step.discount > 0)
            self._frames.add(self._written, before.values, after.values, self._age, cut)
        if "mask" in columns:
            columns["mask"][now], columns["next_mask"][now] = before.mask, after.mask
        if "state" in columns:
            columns["state"][now], columns["next_state"][now] = before.state, after.state
        if "alive" in columns:
            columns["alive"][now] = before.alive
        if "memory" in columns:
            columns["memory"][now], columns["start"][now] = step.memory, self._age == 0
        if "head_mask" in columns:
            columns["head_mask"][now] = step.head_mask
        # An agent that was truncated before its team still bootstraps from its last observation.
        growing = None if self._team_returns else before.alive
        returns = columns["reward"], columns["discount"], columns["reach"]
        cuts = step.cuts_returns
        if cuts is not None and before.alive is not None:
            cuts = cuts & before.alive
        _extend_returns(*returns, now, self._n_step, growing, cuts, step.ended, self._age)

        is_full = self._written - self._oldest == self._kept_times
        if self.priorities is not None:
            if is_full:
                self.priorities.set(self._slots_at(self._oldest), np.zeros(self._envs))
            self.priorities.admit(self._slots_at(now))
        self._oldest += is_full
        self._written += 1

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        if self._frames is not None:
            self._frames.cut_short(self._written - 1, abandoned & (self._age > 0))
        self._age[abandoned] = 0

    def _slots_at(self, time: int) -> np.ndarray:
        return time % self._times * self._envs + np.arange(self._envs)

    def stored_slots(self) -> np.ndarray:
        """Every stored step, from the oldest."""
        return np.arange(self._oldest * self._envs, self._written * self._envs) % self._slots

    def sample_slots(self, uniform: np.ndarray) -> np.ndarray:
        """Equally likely stored steps, for draws in [0, 1)."""
        return _uniform_slots(uniform, self._oldest * self._envs, len(self), self._slots)

    def batch(self, slots: np.ndarray, weight: np.ndarray | None = None) -> Batch[np.ndarray]:
        """These steps. What comes `next` is read where each one's n-step return ends."""
        flat, last = self._flat, slots
        if self._n_step > 1:
            last = (slots + flat["reach"].take(slots) * np.int64(self._envs)) % self._slots
        rows, last_rows = self._rows_of(slots), self._rows_of(last)
        if self._frames is None:
            observation = flat["observation"].take(rows, 0)
            next_observation = flat["next_observation"].take(last_rows, 0)
        else:
            observation, next_observation = self._frames.before(slots), self._frames.after(last)
        masked, has_state = "mask" in flat, "state" in flat
        return Batch(
            observation,
            flat["action"].take(rows),
            flat["reward"].take(rows),
            flat["discount"].take(rows),
            next_observation,
            flat["mask"].take(rows, 0) if masked else None,
            flat["next_mask"].take(last_rows, 0) if masked else None,
            flat["alive"].take(rows) if "alive" in flat else None,
            flat["state"].take(slots, 0) if has_state else None,
            flat["next_state"].take(last, 0) if has_state else None,
            weight,
            flat["head_mask"].take(rows, 0) if "head_mask" in flat else None,
        )

    def sequences(
        self, ends: np.ndarray, length: int, burn_in: int, weight: np.ndarray | None = None
    ) -> tuple[np.ndarray, Batch[Any]]:
        """The slots of the `length` steps up to each of `ends`, and those steps with their history.

        A sequence whose burn-in would begin before the oldest step is moved forward until it fits.
        """
        newest, (time, env) = self._written - 1, np.divmod(ends, self._envs)
        last = np.maximum(
            newest - (newest - time) % self._times, self._oldest + burn_in + length - 1
        )
        # The tracks run on to where the last step's return may end.
        times = last + np.arange(1 - length - burn_in, self._n_step)[:, None]
        tracked = np.minimum(times, newest) % self._times * self._envs + env
        slots = tracked[burn_in : burn_in + length].ravel()
        batch: Batch[Any] = self.batch(slots, None if weight is None else np.tile(weight, length))

        flat, tracks = self._flat, len(ends) * self._agents
        if self._frames is None:
            seen = flat["observation"].take(self._rows_of(tracked.ravel()), 0)
        else:
            seen = self._frames.before(tracked.ravel())
        seen = seen.reshape(len(times), tracks, *seen.shape[1:])
        starts = flat["start"].take(tracked).repeat(self._agents, 1)
        memory, own = flat["memory"].take(self._rows_of(tracked[0]), 0), burn_in + length
        place = np.arange(length * tracks)
        last_place = place + flat["reach"].take(slots).repeat(self._agents) * np.int64(tracks)
        return slots, batch._replace(
            observation=History(
                batch.observation, seen[:own], starts[:own], memory, place, burn_in
            ),
            next_observation=History(
                batch.next_observation, seen, starts, memory, last_place, burn_in, follows=True
            ),
        )

    def _rows_of(self, slots: np.ndarray) -> np.ndarray:
        if self._agents == 1:
            return slots
        return (slots[:, None] * self._agents + np.arange(self._agents)).ravel()

    def set_errors(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Set these steps' priorities. One whose return is still growing keeps its first one."""
        assert self.priorities is not None
        time, env = np.divmod(slots, self._envs)
        steps_since = (self._written - 1 - time) % self._times
        is_whole = steps_since >= np.minimum(self._age[env], self._n_step - 1)
        self.priorities.update(slots[is_whole], errors[is_whole])

    def get_state(self) -> dict[str, Any]:
        written = self._written
        state = {
            "oldest": self._oldest,
            "written": written,
            "age": self._age,
            "columns": {
                name: Ring(column, written, self._n_step - 1)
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
def _extend_returns(
    reward: np.ndarray,
    discount: np.ndarray,
    reach: np.ndarray,
    now: int,
    n_step: int,
    growing: np.ndarray | None,
    cuts: np.ndarray | None,
    ended: np.ndarray,
    age: np.ndarray,
) -> None:
    """Add the newest step to the returns of the steps before it in its episode, and count it."""
    agents = reward.shape[1] // len(age)
    for env in range(len(age)):
        reach[now, env], earlier = 0, min(n_step - 1, age[env])
        for row in range(env * agents, (env + 1) * agents):
            if cuts is not None and cuts[row]:
                earlier = 0
        for back in range(1, earlier + 1):
            then = now - back if now >= back else now - back + len(reward)
            if reach[then, env] < back - 1:
                break  # It was cut, and so were those before it.
            reach[then, env] += 1
            for row in range(env * agents, (env + 1) * agents):
                if growing is not None and not growing[row]:
                    continue
                reward[then, row] += discount[then, row] * reward[now, row]
                discount[then, row] *= discount[now, row]
        age[env] = 0 if ended[env] else age[env] + 1


@kernel
def _uniform_slots(uniform: np.ndarray, first: int, count: int, slots: int) -> np.ndarray:
    chosen, first = np.empty(len(uniform), np.int64), first % slots
    for i in range(len(uniform)):
        slot = first + int(uniform[i] * count)
        chosen[i] = slot if slot < slots else slot - slots
    return chosen
