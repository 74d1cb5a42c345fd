"""The collector for a vector environment that spends a step on starting each episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qsweep.envs.adapters.action_history import ActionHistory
from qsweep.envs.vector import SOLO
from qsweep.models.batches import Transition
from qsweep.models.exploration import Explorer
from qsweep.models.schedules import Clock, gamma
from qsweep.pipeline.task.streams import Streams
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.collector import Collector
from qsweep.pipeline.training.step_queue import StepQueue


def collector_for(task: Task) -> type[Collector]:
    """The kind of collector that the task's environment needs."""
    resets = task.spec.resets
    return NextStepCollector if resets and resets.spend_a_step else Collector


class NextStepCollector(Collector):
    """Plays a vector in NEXT_STEP mode that cannot reset only some of its environments.

    After an episode's end, that environment's next step is no transition, while the others' are.
    An agent needs a transition in every row, so the true ones pass through a `StepQueue`.
    """

    def __init__(
        self,
        task: Task,
        explorers: Mapping[str, Explorer],
        streams: Streams,
        history: ActionHistory | None = None,
    ) -> None:
        super().__init__(task, explorers, streams, history)
        self._clear()

    def _clear(self) -> None:
        self._queue = StepQueue(self._num_envs)
        self._is_starting = np.zeros(self._num_envs, bool)
        """Flags the environments whose next step only starts an episode."""

    def step(self, clock: Clock) -> dict[str, Transition]:
        """Play until every row has a transition, and hand those out."""
        while not self._queue.is_ready:
            self._play(clock)
        steps = self._queue.take()
        max_q = steps.pop("max_q")
        epsilon = steps.pop("epsilon")
        metrics = dict(zip(self.envs.spec.info_metrics, steps.pop("metrics").T, strict=True))
        transition = Transition(**steps)
        self.steps += self._num_envs
        any_done = self.stats[SOLO].count_step(transition.reward, max_q, transition.done)
        self.behaviour[SOLO].count_step(transition, gamma(self._task.agent, clock))
        if any_done:
            self._record_episodes(transition.done, metrics, epsilon)
        return {SOLO: transition}

    def _play(self, clock: Clock) -> None:
        """Step the vector once, and queue the steps that are transitions."""
        explorer = self.explorers[SOLO]
        old = self._observations[SOLO]
        hidden_state = explorer.actor.hidden_state
        actions = explorer.act(old, clock)
        result = self.envs.step({SOLO: actions})
        self._observations = self.envs.observe()
        new = self._observations[SOLO]
        transition = Transition(
            observation=old.values,
            action=actions,
            reward=result.rewards[SOLO],
            bootstrap=(~result.terminated[SOLO]).view(np.int8),
            next_observation=new.values,
            done=result.done,
            mask=old.mask,
            next_mask=new.mask,
            hidden_state=hidden_state,
            explored=explorer.explored,
        )
        steps = {name: part for name, part in transition._asdict().items() if part is not None}
        steps["max_q"] = explorer.max_q
        steps["epsilon"] = explorer.epsilon
        steps["metrics"] = self._metrics(result.done)
        self._queue.add(steps, has_stepped=~self._is_starting)
        if self._is_starting.any():
            explorer.actor.start_episodes(self._is_starting)
        self._is_starting = result.done

    def _metrics(self, done: np.ndarray) -> np.ndarray:
        """The [env, key] values of `env.info_metrics`, which are read only at an episode's end."""
        names = self.envs.spec.info_metrics
        if names and done.any():
            return np.column_stack(list(self.envs.metrics().values()))
        return np.zeros((self._num_envs, len(names)))

    def get_state(self) -> dict[str, Any]:
        own = {"queue": self._queue.get_state(), "is_starting": self._is_starting}
        return super().get_state() | own

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._queue.set_state(state["queue"])
        self._is_starting = state["is_starting"]

    def restore_envs(self, state: Mapping[str, Any]) -> np.ndarray:
        abandoned = super().restore_envs(state)
        if abandoned.any():  # A vector is restored as a whole, or not at all.
            self._clear()
        return abandoned
