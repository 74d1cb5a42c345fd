"""The agent without replay: actor-learner Q (Mnih et al. 2016) and PQN (Gallici et al. 2024)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.actor import Actor
from qsweep.models.agents.base import Agent
from qsweep.models.batches import Batch, History, Streams, Transition
from qsweep.models.config import AgentConfig
from qsweep.models.exploration import greedy
from qsweep.models.learner import Learner
from qsweep.models.novelty import bonuses
from qsweep.models.schedules import Clock


def lambda_returns(
    reward: np.ndarray,
    discount: np.ndarray,
    next_value: np.ndarray,
    done: np.ndarray,
    trace_lambda: float,
) -> np.ndarray:
    """Peng's Q(lambda) returns (Peng and Williams 1996), with time as the first axis.

    A trace stops where an episode is `done`, so a truncated one bootstraps wholly from its own
    last observation and takes nothing from the episode after it.
    """
    returns = reward + discount * next_value
    if trace_lambda:
        carried = np.where(done, 0, discount * np.float32(trace_lambda))
        for step in reversed(range(len(reward) - 1)):
            returns[step] += carried[step] * (returns[step + 1] - next_value[step])
    return returns


class OnlineAgent(Agent):
    """Learns from the latest steps alone.

    Each environment is an actor, which holds its steps until they are used and dropped.
    """

    def __init__(self, learner: Learner, config: AgentConfig, envs: int, streams: Streams) -> None:
        super().__init__(learner, config, envs, streams)
        task = self._task
        self._online = config.online
        shape = (self._online.rollout_steps, envs * task.agents)
        self._rollout = {
            "observation": np.zeros((*shape, *task.observation_shape), task.observation_dtype),
            "action": np.zeros((*shape, *task.action_shape), np.int64),
            **{name: np.zeros(shape, np.float32) for name in ("reward", "discount", "next_value")},
            **{name: np.zeros(shape, bool) for name in ("done", "alive")},
        }
        """The latest steps as [time, row, ...], written round and round."""
        self._written = 0
        self._held = np.zeros(envs, np.int64)
        """How many of the latest steps each actor has yet to learn from."""
        self._done = np.zeros(envs, bool)
        self._target = Actor(learner.target, shape[1])
        """The target network's actor. If recurrent, it follows episodes with its own state."""
        if self.network.architecture.memory_size:
            state = self._target.hidden_state
            self._rollout["hidden_state"] = np.zeros((shape[0], *state.shape), state.dtype)

    def observe(self, transition: Transition, clock: Clock) -> None:
        if self._novelty and not self.network.scaling.has_units and transition.reward.any():
            # This first reward sets the units, in which the bonuses so far have no size.
            self._rollout["reward"][:] = 0
            self._rollout["next_value"][:] = 0
        super().observe(transition, clock)

    def _store(self, transition: Transition, clock: Clock) -> None:
        task = self._task
        next_alive = transition.next_alive
        done = transition.done.repeat(task.agents)
        next_mask = transition.next_mask if task.masked else None
        _, next_value = greedy(self._next_q_values(transition), next_mask, task.edges)
        values = {
            "observation": transition.observation,
            "action": transition.action,
            "reward": self._reward(transition, clock),
            "discount": schedules.gamma(self._config, clock) * transition.bootstrap,
            "next_value": next_value if self.network.scaling.has_units or self._novelty else 0,
            "done": done if next_alive is None else done | ~next_alive,
            "alive": True if next_alive is None else transition.alive,
            "hidden_state": transition.hidden_state,
        }
        for name, column in self._rollout.items():
            column[self._written % self._online.rollout_steps] = values[name]
        self._written += 1
        self._held += 1
        self._done = transition.done

    def _reward(self, transition: Transition, clock: Clock) -> np.ndarray:
        reward = transition.reward * self._config.reward_factor
        cells = self._visit(transition, clock)
        bonus = self._novelty_bonus(clock)
        return reward if bonus is None or cells is None else reward + bonuses(bonus, cells)

    def _next_q_values(self, transition: Transition) -> np.ndarray:
        if self.network.architecture.history:
            assert transition.hidden_state is not None
            self._target.hidden_state = transition.hidden_state
            self._target.record(transition.observation, transition.action)
        return self._target.look(transition.next_observation)[0]

    def update(self, clock: Clock) -> None:
        online = self._online
        agents = self._task.agents
        if online.apply == "per_actor":
            for actor in np.flatnonzero(self._done | (self._held == online.rollout_steps)):
                rows = slice(actor * agents, (actor + 1) * agents)
                batch = self._batch(self._held[actor], rows)
                self.learner.update(self._preprocessed(batch), 1, clock)
                self._held[actor] = 0
        elif self._held[0] == online.rollout_steps:
            rollout = self._batch(online.rollout_steps, slice(None))
            for _ in range(online.epochs):
                for minibatch in self._minibatches(rollout):
                    self.learner.update(self._preprocessed(minibatch), 1, clock)
            self._held[:] = 0

    def _minibatches(self, rollout: Batch[np.ndarray]) -> Iterator[Batch[np.ndarray]]:
        shape = (self._online.rollout_steps, self._envs, self._task.agents)
        by_actor = np.arange(np.prod(shape)).reshape(shape).swapaxes(0, 1)
        shuffled = self._streams("shuffle").permutation(by_actor.ravel())
        for part in np.array_split(shuffled, self._online.minibatches):
            yield Batch._make(
                None if column is None else column.take(part, axis=0) for column in rollout
            )

    def _batch(self, steps: int, rows: slice | np.ndarray) -> Batch[np.ndarray]:
        """The latest `steps` of some rows, with their lambda-returns as the targets."""
        times = np.arange(self._written - steps, self._written) % self._online.rollout_steps
        columns = {
            name: column[:, rows].take(times, axis=0) for name, column in self._rollout.items()
        }
        returns = lambda_returns(
            columns["reward"],
            columns["discount"],
            columns["next_value"],
            columns["done"],
            self._online.trace_lambda,
        )
        size = self.network.architecture.history_size
        return Batch(
            observation=self._inputs(columns),
            action=columns["action"].reshape(-1, *self._task.action_shape),
            reward=returns.ravel(),
            alive=columns["alive"].ravel() if self._task.agents_leave else None,
            memory=columns["hidden_state"].reshape(-1, size) if size else None,
        )

    def _inputs(self, columns: Mapping[str, np.ndarray]) -> Any:
        """What the network takes as the observations of these [time, row, ...] columns."""
        return columns["observation"].reshape(-1, *self._task.observation_shape)

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        done = self._rollout["done"]
        done[(self._written - 1) % len(done)] |= abandoned.repeat(self._task.agents)

    def get_state(self) -> dict[str, Any]:
        state = {"rollout": self._rollout, "written": self._written, "held": self._held}
        return super().get_state() | state

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        for name, column in self._rollout.items():
            column[...] = state["rollout"][name]
        self._written = state["written"]
        self._held = state["held"]


class RecurrentOnlineAgent(OnlineAgent):
    """Learns from each agent's part of a rollout as one sequence, which needs no burn-in."""

    def _store(self, transition: Transition, clock: Clock) -> None:
        super()._store(transition, clock)
        self._target.start_episodes(transition.done)

    def _next_q_values(self, transition: Transition) -> np.ndarray:
        self._target.step(transition.observation)
        return super()._next_q_values(transition)

    def _minibatches(self, rollout: Batch[np.ndarray]) -> Iterator[Batch[np.ndarray]]:
        shuffled = self._streams("shuffle").permutation(len(self._target.hidden_state))
        for rows in np.array_split(shuffled, self._online.minibatches):
            yield self._batch(self._online.rollout_steps, rows)

    def _inputs(self, columns: Mapping[str, np.ndarray]) -> History[np.ndarray]:
        present = super()._inputs(columns)
        # A hidden state is all zeros only at an episode's start, so clearing it there is harmless.
        starts = np.logical_not(columns["hidden_state"].any(axis=2))
        return History(
            present=present,
            tracks=columns["observation"],
            starts=starts,
            hidden_state=columns["hidden_state"][0],
            place=np.arange(len(present)),
        )

    def forget_episodes(self, abandoned: np.ndarray) -> None:
        super().forget_episodes(abandoned)
        self._target.start_episodes(abandoned)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"target": self._target.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._target.set_state(state["target"])
