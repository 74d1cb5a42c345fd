"""What the replay buffer stores of a step, and how much memory that takes."""

import math
from typing import NamedTuple, Self

import numpy as np

from qsweep.models.architecture import Architecture
from qsweep.models.batches import TaskSpec
from qsweep.models.config import AgentConfig
from qsweep.models.history import HistoryLayout, memory_dtype
from qsweep.models.novelty import CELLS_A_STATE
from qsweep.models.replay.frames import frame_bytes

FRAME_INDEX_BYTES = 9
BASIC_COLUMNS = {
    "observation",
    "next_observation",
    "action",
    "reward",
    "bootstrap",
    "continues",
    "cells",
}

Columns = dict[str, tuple[tuple[int, ...], str]]
"""The shape and type of each array that is stored of a step. The first axis is the step's rows."""


class ReplayLayout(NamedTuple):
    """The parts of a task and its agent that decide what is stored."""

    task: TaskSpec
    hidden_state_size: int = 0
    """The size of a recurrent network's state, or 0 for none."""
    heads: int = 1
    """The size of an ensemble. With more than one head, each row has a head mask."""
    history: HistoryLayout | None = None
    has_novelty: bool = False

    @classmethod
    def of(cls, architecture: Architecture, config: AgentConfig) -> Self:
        """The layout for an agent with this network."""
        return cls(
            task=architecture.task,
            hidden_state_size=architecture.hidden_state_size,
            heads=architecture.config.heads,
            history=architecture.history,
            has_novelty=config.novelty_weight > 0,
        )

    @property
    def further_times(self) -> int:
        """How many steps of each environment are held beyond those that can be sampled."""
        if self.task.stacked_frames:
            # The oldest step's stack reaches further back, and the newest one's next frame forward.
            return self.task.observation_shape[0]
        return self.history.steps if self.history else 0

    @property
    def is_basic(self) -> bool:
        """Whether a step is one agent's, with flat observations of floats and no further column."""
        task = self.task
        is_flat = len(task.observation_shape) == 1
        becomes_float32 = task.standardised or task.observation_dtype == "float32"
        has_more = self.columns().keys() - BASIC_COLUMNS
        return bool(task.agents == 1 and is_flat and becomes_float32 and not has_more)

    def columns(self) -> Columns:
        """What is stored of a step, frames aside."""
        task = self.task
        agents = (task.agents,)
        observed = self._observed()
        columns = dict(observed)
        if self.hidden_state_size:
            columns["hidden_state"] = ((*agents, self.hidden_state_size), "float32")
            columns["start"] = ((1,), "bool")
        if history := self.history:
            # The single steps of a memory are read from the rows before it.
            columns["sums"] = ((*agents, len(history.rates) * history.block), memory_dtype(task))
            columns["age"] = (agents, "int64")
        if self.has_novelty:
            columns["cells"] = ((*agents, CELLS_A_STATE), "int32")
        if self.heads > 1:
            columns["head_mask"] = ((*agents, self.heads), "bool")
        columns |= {f"next_{name}": column for name, column in observed.items()}
        if task.agents_leave:
            columns["alive"] = (agents, "bool")
        columns["action"] = ((*agents, *task.action_shape), "int64")
        columns["reward"] = (agents, "float64")
        columns["bootstrap"] = (agents, "int8")
        # This says whether a return may run on into its environment's next step.
        columns["continues"] = ((1,), "bool")
        return columns

    def _observed(self) -> Columns:
        """What is stored both of an observation and of the next one."""
        task = self.task
        columns: Columns = {}
        if not task.stacked_frames:
            dtype = "int8" if task.only_flags else task.observation_dtype
            columns["observation"] = ((task.agents, *task.observation_shape), dtype)
        if task.masked:
            columns["mask"] = ((task.agents, task.actions), "bool")
        if task.state_size:
            columns["state"] = ((1, task.state_size), "float32")
        return columns

    def bytes_per_step(self, capacity: int) -> int:
        """An estimate of the memory that one step takes in a buffer of this many steps."""
        frame = 0
        if self.task.stacked_frames:
            frame = frame_bytes(self.task.observation_shape[1:], capacity) + FRAME_INDEX_BYTES
        columns = self.columns().values()
        return frame + sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in columns)
