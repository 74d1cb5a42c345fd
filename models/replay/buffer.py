"""The replay buffer: a ring of raw steps, whose n-step returns are summed when they are sampled."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from qsweep.compiler import kernel
from qsweep.models.batches import Batch, History, Transition
from qsweep.models.history_kernels import recall, remember
from qsweep.models.replay.frames import FrameStore
from qsweep.models.replay.layout import ReplayLayout
from qsweep.models.replay.priorities import Priorities
from qsweep.models.replay.returns import ReturnRule, Rings, n_step_returns
from qsweep.models.replay.ring import Ring
from qsweep.models.replay.sampling import draw_batch, take_rows, uniform_slots
from qsweep.models.scaling import Scaling

TIME_LAST = ("reward", "bootstrap", "continues")
"""The columns that are stored as the `Rings` of `n_step_returns`."""


class ReplayBuffer:
    """Holds steps in columns of [time, row, ...]. A slot is a place in the flattened [time, env].

    A step can be replayed at once. Until n more have followed, its return is a shorter one. It
    also ends before a step that `explored`, as in Watkins's Q(lambda).
    """

    def __init__(
        self,
        layout: ReplayLayout,
        envs: int,
        capacity: int,
        max_n_step: int,
        priority_alpha: float | None = None,
        team_returns: bool = False,
    ) -> None:
        """Make an empty buffer.

        Args:
            envs: How many environments each `add` brings a step of.
            capacity: How many steps to keep, over all environments.
            max_n_step: The longest return that will be asked for.
            priority_alpha: The exponent of prioritised replay, or None to sample uniformly.
            team_returns: Whether an agent's return runs as long as its team's, for a mixer.
        """
        task = layout.task
        self._history: Any = tuple(layout.history or ())
        self._like_observations = np.zeros(0, task.observation_dtype)
        self._envs = envs
        self._team_returns = team_returns
        self._agents = task.agents
        self._kept_times = max(-(-capacity // envs), max_n_step)
        self._times = self._kept_times + layout.further_times
        self._slots = self._times * envs
        self._oldest = 0
        self._written = 0
        self._age = np.zeros(envs, np.int64)
        """How many steps of each environment's present episode are stored."""
        columns = {}
        for name, ((rows, *shape), dtype) in layout.columns().items():
            order: Literal["C", "F"] = "F" if name in TIME_LAST else "C"
            columns[name] = np.zeros((self._times, envs * rows, *shape), dtype, order)
        self._use_columns(columns)
        self._copied = [
            name for name in Transition._fields if name in columns and name not in TIME_LAST
        ]
        self._frames = None
        if task.stacked_frames:
            self._frames = FrameStore(self._times, envs, task.observation_shape)
        self.priorities = None
        if priority_alpha is not None:
            self.priorities = Priorities(self._slots, priority_alpha)

    def _use_columns(self, columns: dict[str, np.ndarray]) -> None:
        self._flat = {
            name: column.reshape(-1, *column.shape[2:])
            for name, column in columns.items()
            if name not in TIME_LAST
        }
        self._columns = columns | {name: np.asfortranarray(columns[name]) for name in TIME_LAST}
        reward, bootstrap, continues = (self._columns[name].T for name in TIME_LAST)
        self._rings = (reward, bootstrap, continues)

    def __len__(self) -> int:
        return (self._written - self._oldest) * self._envs

    def add(
        self, step: Transition, head_mask: np.ndarray | None = None, cells: np.ndarray | None = None
    ) -> None:
        """Store one step of every environment, in place of the oldest if the buffer is full.

        Args:
            head_mask: [row, head] bool: the heads of an ensemble that learn from each row.
            cells: The cells in which novelty has counted each next observation.
        """
        columns = self._columns
        now = self._written % self._times
        for name in self._copied:
            columns[name][now] = getattr(step, name)
        if self._frames is not None:
            truncated = step.done & (step.bootstrap > 0)
            self._frames.add(
                self._written, step.observation, step.next_observation, self._age, truncated
            )
        if "start" in columns:
            columns["start"][now] = self._age == 0
        if "head_mask" in columns:
            columns["head_mask"][now] = head_mask
        if "cells" in columns:
            columns["cells"][now] = cells
        if self._history:
            assert step.hidden_state is not None
            columns["age"][now] = self._age.repeat(self._agents)
            columns["sums"][now] = step.hidden_state[:, -columns["sums"].shape[2] :]
        explored = step.explored
        if explored is not None and step.alive is not None:
            explored = explored & step.alive
        _link(self._rings, now, step.reward, step.bootstrap, explored, step.done, self._age)

        is_full = self._written - self._oldest == self._kept_times
        if self.priorities is not None:
            if is_full:
                self.priorities.set(self._slots_at(self._oldest), np.zeros(self._envs))
            self.priorities.admit(self._slots_at(now))
        self._oldest += is_full
        self._written += 1

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        """End the episodes of the [env] flagged environments at their newest stored step."""
        if self._frames is not None:
            self._frames.truncate(self._written - 1, abandoned & (self._age > 0))
        self._age[abandoned] = 0

    def _slots_at(self, time: int) -> np.ndarray:
        return time % self._times * self._envs + np.arange(self._envs)

    def stored_slots(self) -> np.ndarray:
        """The slot of every stored step, from the oldest."""
        return np.arange(self._oldest * self._envs, self._written * self._envs) % self._slots

    def sample_slots(self, uniform: np.ndarray) -> np.ndarray:
        """The slots of equally likely stored steps, for draws in [0, 1)."""
        return uniform_slots(uniform, self._oldest * self._envs, len(self), self._slots)

    def draw(self, uniform: np.ndarray, rule: ReturnRule, scaling: Scaling) -> Batch[np.ndarray]:
        """The `batch` of the `sample_slots`, `scaled`, from one call. The layout `is_basic`."""
        flat = self._flat
        columns = draw_batch(
            uniform,
            (self._oldest * self._envs, len(self), self._slots),
            flat["observation"],
            flat["action"],
            flat["next_observation"],
            self._rings,
            flat.get("cells"),
            *rule,
            *scaling.for_kernels[:2],
            scaling.reward_factor,
        )
        return Batch(*columns)

    def batch(
        self, slots: np.ndarray, rule: ReturnRule, weight: np.ndarray | None = None
    ) -> Batch[np.ndarray]:
        """The steps in these slots. What comes `next` is read where each one's return ends.

        Args:
            weight: Each step's importance weight, which is passed on in the batch.
        """
        return self._batch(slots, rule, weight)[0]

    def _batch(
        self, slots: np.ndarray, rule: ReturnRule, weight: np.ndarray | None
    ) -> tuple[Batch[Any], np.ndarray]:
        """The batch, and the slot of each return's last step."""
        flat = self._flat
        # An agent that was truncated before its team still bootstraps from its last observation.
        alive = None if self._team_returns else flat.get("alive")
        returns, discount, last = n_step_returns(
            slots, self._rings, alive, flat.get("cells"), *rule, None
        )
        rows = self._rows_of(slots)
        last_rows = self._rows_of(last)
        if self._frames is not None:
            observation = self._frames.before(slots)
            next_observation = self._frames.after(last)
        elif flat["observation"].ndim == 2:
            like = self._like_observations
            observation = take_rows(flat["observation"], rows, like)
            next_observation = take_rows(flat["next_observation"], last_rows, like)
        else:
            observation = flat["observation"].take(rows, 0)
            next_observation = flat["next_observation"].take(last_rows, 0)
        memory, next_memory = self._memories(rows, last_rows) if self._history else (None, None)
        masked = "mask" in flat
        has_state = "state" in flat
        batch = Batch(
            observation=observation,
            action=flat["action"].take(rows, 0),
            reward=returns,
            discount=discount,
            next_observation=next_observation,
            mask=flat["mask"].take(rows, 0) if masked else None,
            next_mask=flat["next_mask"].take(last_rows, 0) if masked else None,
            alive=flat["alive"].take(rows) if "alive" in flat else None,
            state=flat["state"].take(slots, 0) if has_state else None,
            next_state=flat["next_state"].take(last, 0) if has_state else None,
            weight=weight,
            head_mask=flat["head_mask"].take(rows, 0) if "head_mask" in flat else None,
            memory=memory,
            next_memory=next_memory,
        )
        return batch, last

    def _memories(self, rows: np.ndarray, last_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The history's memory before each of `rows`, and after each of `last_rows`."""
        flat = self._flat
        observations = flat["observation"]
        actions = flat["action"].reshape(len(observations), -1)
        rings = (self._envs * self._agents, observations, actions, flat["age"], flat["sums"])
        before_last = recall(self._history, last_rows, *rings)
        last_step = (observations.take(last_rows, 0), actions.take(last_rows, 0))
        return recall(self._history, rows, *rings), remember(self._history, before_last, *last_step)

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

        Args:
            ends: The slot of each sequence's last step.
            burn_in: How many steps before each sequence only warm up the hidden state.
            weight: Each sequence's importance weight.
        """
        newest = self._written - 1
        ring_time, env = np.divmod(ends, self._envs)
        end_time = newest - (newest - ring_time) % self._times
        last = np.maximum(end_time, self._oldest + burn_in + length - 1)
        # The tracks run on to where the last step's return may end.
        times = last + np.arange(1 - length - burn_in, rule.n_step)[:, None]
        tracked = np.minimum(times, newest) % self._times * self._envs + env
        slots = tracked[burn_in : burn_in + length].ravel()
        weight = None if weight is None else np.tile(weight, length)
        batch, last_slots = self._batch(slots, rule, weight)

        flat = self._flat
        track_count = len(ends) * self._agents
        if self._frames is None:
            observations = flat["observation"].take(self._rows_of(tracked.ravel()), 0)
            observations = observations.astype(self._like_observations.dtype, copy=False)
        else:
            observations = self._frames.before(tracked.ravel())
        observations = observations.reshape(len(times), track_count, *observations.shape[1:])
        starts = flat["start"].take(tracked).repeat(self._agents, 1)
        hidden_state = flat["hidden_state"].take(self._rows_of(tracked[0]), 0)
        tracked_steps = burn_in + length
        place = np.arange(length * track_count)
        later_steps = (last_slots - slots) % self._slots // self._envs
        last_place = place + later_steps.repeat(self._agents) * track_count
        history = History(
            present=batch.observation,
            tracks=observations[:tracked_steps],
            starts=starts[:tracked_steps],
            hidden_state=hidden_state,
            place=place,
            burn_in=burn_in,
        )
        next_history = History(
            present=batch.next_observation,
            tracks=observations,
            starts=starts,
            hidden_state=hidden_state,
            place=last_place,
            burn_in=burn_in,
            follows=True,
        )
        return slots, batch._replace(observation=history, next_observation=next_history)

    def _rows_of(self, slots: np.ndarray) -> np.ndarray:
        """The rows of the flat columns that hold every agent of these slots."""
        if self._agents == 1:
            return slots
        return (slots[:, None] * self._agents + np.arange(self._agents)).ravel()

    def set_errors(self, slots: np.ndarray, errors: np.ndarray, n_step: int) -> None:
        """Set these steps' priorities from their errors.

        A step whose return may still grow towards `n_step` rewards keeps its first priority.
        """
        assert self.priorities is not None
        time, env = np.divmod(slots, self._envs)
        steps_since = (self._written - 1 - time) % self._times
        is_whole = steps_since >= np.minimum(self._age[env], n_step - 1)
        self.priorities.update(slots[is_whole], errors[is_whole])

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint must hold of the buffer. The arrays are not copied."""
        written = self._written
        state = {
            "oldest": self._oldest,
            "written": written,
            "age": self._age,
            "columns": {
                name: Ring(column, written, unsettled=int(name == "continues"))
                for name, column in self._columns.items()
            },
            "frames": None if self._frames is None else self._frames.get_state(written),
        }
        if self.priorities is not None:
            leaves = self.priorities.leaves.reshape(self._times, self._envs)
            state["priorities"] = Ring(leaves, written, unsettled=self._times)
            state["highest_priority"] = self.priorities.highest
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave, which may be from a buffer with another capacity."""
        self._written = state["written"]
        self._age = state["age"]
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
    rings: Rings,
    now: int,
    reward: np.ndarray,
    bootstrap: np.ndarray,
    explored: np.ndarray | None,
    done: np.ndarray,
    age: np.ndarray,
) -> None:
    """Write the newest step into the rings, and update `age`.

    The steps before it run on into it, where it is a greedy one of their episode.
    """
    rewards, bootstraps, continues = rings
    for row in range(len(reward)):
        rewards[row, now] = reward[row]
        bootstraps[row, now] = bootstrap[row]
    for env in range(len(age)):
        is_linked = age[env] > 0
        if explored is not None:
            agents = len(explored) // len(age)
            for row in range(env * agents, (env + 1) * agents):
                is_linked &= not explored[row]
        continues[env, now - 1] = is_linked
        continues[env, now] = False
        age[env] = 0 if done[env] else age[env] + 1
