"""The one training loop. It collects a step, lets each agent learn from it, and yields events."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from qsweep.models import schedules
from qsweep.models.config import Schedule
from qsweep.models.schedules import Clock
from qsweep.pipeline.artifacts import Row
from qsweep.pipeline.training.builders import make_agent, make_explorer
from qsweep.pipeline.training.collector import Collector
from qsweep.pipeline.training.evaluation import means, score
from qsweep.pipeline.training.events import Event, Logged, Stepped
from qsweep.pipeline.training.players import GreedyPlayer
from qsweep.pipeline.training.policy_file import TeamWeights
from qsweep.pipeline.training.streams import PERIODIC_EPISODES, Streams
from qsweep.pipeline.training.task import Task


class Trainer:
    """Trains one seed of one config, with an agent for each learned team."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        self._config, self._num_envs = task.config.train, task.config.env.num_envs
        self._streams = streams = Streams(seed)
        self.agents = {team: make_agent(task, team, seed, streams) for team in task.learned}
        explorers = {
            team: make_explorer(task, team, agent.network, streams)
            for team, agent in self.agents.items()
        }
        self.collector = Collector(task, explorers, streams)
        self._scored_team, self.diverged = task.learned[0], False
        self.curve: list[Row] = []

    def run(self) -> Iterator[Event]:
        """Train until the budget is used up, or until the run has `diverged`."""
        clock = self.clock()
        while clock.progress < 1:
            self._step(clock)
            clock = self.clock()
            is_last = clock.progress >= 1
            period = self._config.eval_every_steps
            evaluates = period > 0 and (is_last or self._is_due(period))
            logs = is_last or evaluates or self._is_due(self._config.log_every_steps)
            if self.diverged or (logs and not self._has_finite_weights()):
                self.diverged = True
                return
            if logs:
                yield self._log(evaluates)
            yield Stepped(self.seed, clock.step, clock.progress)

    def _step(self, clock: Clock) -> None:
        transitions = self.collector.step(clock)
        clock = Clock(self.step, clock.progress, clock.total_steps)
        for team, agent in self.agents.items():
            agent.observe(transitions[team], clock)
            agent.update(clock)
            max_q_sum = self.collector.stats[team].max_q_sum
            self.diverged |= not math.isfinite(agent.learner.loss_sum + max_q_sum)

    @property
    def step(self) -> int:
        return self.collector.steps

    @property
    def updates(self) -> int:
        return self.agents[self._scored_team].learner.updates

    def clock(self) -> Clock:
        step, steps, episodes = self.step, self._config.total_steps, self._config.total_episodes
        progress = step / steps if steps else 0.0
        if episodes:
            progress = max(progress, self.collector.stats[self._scored_team].episodes / episodes)
        return Clock(step, min(progress, 1.0), steps)

    def _is_due(self, period: int) -> bool:
        return self.step % period < self._num_envs

    def _has_finite_weights(self) -> bool:
        learners = (agent.learner for agent in self.agents.values())
        return all(learner.optimizer.flat_params.isfinite().all() for learner in learners)

    def stop(self) -> Logged | None:
        """End before the budget, with a last row of the curves unless this step has one."""
        if self.curve and self.curve[-1]["step"] == self.step:
            return None
        return self._log(self._config.eval_every_steps > 0)

    def _log(self, evaluates: bool) -> Logged:
        self.task.check_masks(self.collector.envs)
        self.curve.append(self._row() | (self._evaluate() if evaluates else {}))
        return Logged(self.seed, self.curve[-1], evaluates)

    def _row(self) -> Row:
        collector, config, clock = self.collector, self.task.config.agent, self.clock()
        rows = {
            team: stats.take_row(self.step, self.agents[team].learner, collector.explorers[team])
            | collector.behaviour[team].take_row(not self.task.spec.turn_based)
            for team, stats in collector.stats.items()
        }
        row = {"seed": self.seed, "step": self.step, **rows.pop(self._scored_team)}
        row["learning_rate"] = schedules.learning_rate(config, clock)
        for name, schedule in (("gamma", schedules.gamma), ("n_step", schedules.n_step)):
            if isinstance(getattr(config, name), Schedule):
                row[name] = schedule(config, clock)
        for team, team_row in rows.items():
            names = team_row.keys() - {"episodes", "updates", "length", "epsilon"}
            row |= {f"{name}_{team}": value for name, value in team_row.items() if name in names}
        return row

    def _evaluate(self) -> Row:
        players = {team: GreedyPlayer(agent.network) for team, agent in self.agents.items()}
        with self.collector.closed() if self.task.spec.one_instance else nullcontext() as state:
            cap = self.task.passing_cap(self.step // self._num_envs)
            episodes = PERIODIC_EPISODES + np.arange(self._config.eval_episodes)
            metrics = score(self.task, players, episodes, cap)
        if state is not None:
            self._restore_envs(state)
        return {f"eval_{name}": value for name, value in means(metrics).items()}

    def weights(self) -> TeamWeights:
        return {team: agent.learner.policy_weights() for team, agent in self.agents.items()}

    def close(self) -> None:
        self.collector.envs.close()

    def get_state(self) -> dict[str, Any]:
        """Its state, with views of live arrays that are valid only until the next step."""
        return {
            "curve": self.curve,
            "streams": self._streams.get_state(),
            "agents": {team: agent.get_state() for team, agent in self.agents.items()},
            **self.collector.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.curve = state["curve"]
        self._streams.set_state(state["streams"])
        for team, agent in self.agents.items():
            agent.set_state(state["agents"][team])
        self.collector.set_state(state)
        self._restore_envs(state["envs"])

    def _restore_envs(self, state: Mapping[str, Any]) -> None:
        if (abandoned := self.collector.restore_envs(state)).any():
            for agent in self.agents.values():
                agent.forget_episodes(abandoned)
