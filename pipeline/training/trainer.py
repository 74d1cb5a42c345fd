"""The one training loop. It collects a step, lets each agent learn from it, and yields events."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from qsweep.envs.adapters.action_history import ActionHistory, Role
from qsweep.models import schedules
from qsweep.models.agents.with_logs import LogAgent
from qsweep.models.batches import Log
from qsweep.models.config import Schedule
from qsweep.models.schedules import Clock
from qsweep.pipeline.evaluation import periodic
from qsweep.pipeline.evaluation.players import GreedyPlayer
from qsweep.pipeline.outputs.run_record import Row
from qsweep.pipeline.policy.policy_file import TeamWeights
from qsweep.pipeline.task.env_pool import EnvPool
from qsweep.pipeline.task.evaluation_plan import plan_evaluations
from qsweep.pipeline.task.streams import Streams
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.builders import make_agent, make_explorer
from qsweep.pipeline.training.events import Event, Logged, Stepped
from qsweep.pipeline.training.next_step_collector import collector_for


class Trainer:
    """Trains one seed of one config, with an agent for each learned team.

    Args:
        log: The episodes of `train.logs`.
        history: Records the calls of the environments, if a resume may need them.
    """

    def __init__(
        self, task: Task, seed: int, log: Log | None = None, history: ActionHistory | None = None
    ) -> None:
        self.task = task
        self.seed = seed
        self._config = task.config.train
        self._num_envs = task.config.env.num_envs
        self._streams = streams = Streams(seed)
        self.agents = {team: make_agent(task, team, seed, streams, log) for team in task.learned}
        explorers = {
            team: make_explorer(task, team, agent.network, streams)
            for team, agent in self.agents.items()
        }
        self.collector = collector_for(task)(task, explorers, streams, history)
        self._scored_team = task.learned[0]
        self._plan = plan_evaluations(task)
        self._evaluation_envs = EnvPool(task, partial(self.collector.open_envs, Role.EVALUATION))
        self.diverged = False
        self.curve: list[Row] = []

    def run(self) -> Iterator[Event]:
        """Train until the budget is used up, or until the run has `diverged`."""
        config = self._config
        while left := self._offline_updates_left:
            self._update_offline(left % config.log_every_steps or config.log_every_steps)
            evaluates = self.step == 0 and self._plan.starts_at_0
            logs = self.step % config.log_every_steps == 0
            if self._has_diverged(logs):
                return
            if logs:
                yield self._log(evaluates)
            yield Stepped(self.seed, self.step, self.progress)
        clock = self.clock()
        while clock.progress < 1:
            self._step(clock)
            clock = self.clock()
            is_last = clock.progress >= 1
            period = self._plan.period
            evaluates = period > 0 and (is_last or self._is_due(period))
            logs = is_last or evaluates or self._is_due(config.log_every_steps)
            if self._has_diverged(logs):
                return
            if logs:
                yield self._log(evaluates, is_last)
            yield Stepped(self.seed, clock.step, self._with_offline_updates(clock.progress))

    @property
    def _log_agent(self) -> LogAgent:
        agent = self.agents[self._scored_team]
        assert isinstance(agent, LogAgent)
        return agent

    def _update_offline(self, limit: int) -> None:
        self._log_agent.update_offline(self._config.offline_updates, limit)
        self.diverged |= not math.isfinite(self._log_agent.learner.loss_sum)

    def _step(self, clock: Clock) -> None:
        transitions = self.collector.step(clock)
        clock = Clock(self.collector.steps, clock.progress, clock.total_steps)
        for team, agent in self.agents.items():
            agent.observe(transitions[team], clock)
            agent.update(clock)
            agent.update_target_if_due(clock)
            max_q_sum = self.collector.stats[team].max_q_sum
            self.diverged |= not math.isfinite(agent.learner.loss_sum + max_q_sum)

    @property
    def step(self) -> int:
        """The steps taken. Offline updates come before them, and count up to step 0 from below."""
        return self.collector.steps - self._offline_updates_left

    @property
    def _offline_updates_left(self) -> int:
        return max(self._config.offline_updates - self.updates, 0)

    @property
    def updates(self) -> int:
        return self.agents[self._scored_team].learner.updates

    def clock(self) -> Clock:
        """The clock of the environment steps taken.

        The schedules start again on it after any offline updates.
        """
        config = self._config
        step = self.collector.steps
        total_steps = config.total_steps
        total_episodes = config.total_episodes
        progress = step / total_steps if total_steps else float(config.is_offline)
        if total_episodes:
            episodes = self.collector.stats[self._scored_team].episodes
            progress = max(progress, episodes / total_episodes)
        return Clock(step, min(progress, 1.0), total_steps)

    @property
    def progress(self) -> float:
        """The share of all the work that is done."""
        return self._with_offline_updates(self.clock().progress)

    def _with_offline_updates(self, progress: float) -> float:
        """The share of all updates that is done, given the `progress` of the online part."""
        if not (offline := self._config.offline_updates):
            return progress
        online = self._config.budget(1) * self.task.agent.updates_per_step
        return 1 - (self._offline_updates_left + (1 - progress) * online) / (offline + online)

    def _is_due(self, period: int) -> bool:
        """Whether the latest step has reached or passed a multiple of `period`."""
        return self.collector.steps % period < self._num_envs

    def _has_diverged(self, checks_weights: bool) -> bool:
        if checks_weights:
            for agent in self.agents.values():
                self.diverged |= not agent.learner.optimizer.flat_params.isfinite().all()
        return self.diverged

    def stop(self) -> Logged | None:
        """End before the budget, with a last row of the curves unless this step has one."""
        if self.curve and self.curve[-1]["step"] == self.step:
            return None
        return self._log(self._config.evaluates, is_last=True)

    def _log(self, evaluates: bool, is_last: bool = False) -> Logged:
        self.task.check_masks(self.collector.envs)
        row = self._row() if self.collector.steps else self._offline_row()
        scores = self._evaluate(is_last) if evaluates else {}
        row |= scores
        self.curve.append(row)
        return Logged(self.seed, row, evaluated=bool(scores))

    def _row(self) -> Row:
        collector = self.collector
        is_one_sided = not self.task.spec.turn_based
        rows = {}
        for team, stats in collector.stats.items():
            counts = stats.take_row(self.step, self.agents[team].learner, collector.explorers[team])
            rows[team] = counts | collector.behaviour[team].take_row(is_one_sided)
        row = {"seed": self.seed, "step": self.step, **rows.pop(self._scored_team)}
        row |= self._scheduled(self.clock())
        for team, team_row in rows.items():
            names = team_row.keys() - {"episodes", "updates", "length", "epsilon"}
            row |= {f"{name}_{team}": value for name, value in team_row.items() if name in names}
        return row

    def _offline_row(self) -> Row:
        agent = self._log_agent
        team = self._scored_team
        row = self.collector.stats[team].take_row(0, agent.learner, self.collector.explorers[team])
        clock = Clock(0, self.updates / self._config.offline_updates, None)
        return {
            "seed": self.seed,
            "step": self.step,
            **row,
            "max_q": agent.max_q(),
            **self._scheduled(clock),
        }

    def _scheduled(self, clock: Clock) -> Row:
        """The learning rate at this clock, and `gamma` and `n_step` if they have schedules."""
        config = self.task.config.agent
        row = {"learning_rate": schedules.learning_rate(config, clock)}
        for name, schedule in (("gamma", schedules.gamma), ("n_step", schedules.n_step)):
            if isinstance(getattr(config, name), Schedule):
                row[name] = schedule(config, clock)
        return row

    def _evaluate(self, is_last: bool) -> Row:
        """The columns of an evaluation, which are none if no steps are left for one."""
        steps = self.collector.steps
        limits = periodic.limits_at(self.task, self._plan, steps, is_last, self.curve)
        if limits is None:
            return {}
        players = {team: GreedyPlayer(agent.network) for team, agent in self.agents.items()}
        # An environment of which there can be only one must be closed for the evaluation.
        with self.collector.closed() if self.task.spec.one_instance else nullcontext() as state:
            scores = periodic.evaluate(self.task, players, limits, self._evaluation_envs)
        if state is not None:
            self.restore_envs(state)
        return scores

    def weights(self) -> TeamWeights:
        """The weights that a policy file would hold now, by team."""
        return {team: agent.learner.policy_weights() for team, agent in self.agents.items()}

    def close(self) -> None:
        """Close the environments."""
        self._evaluation_envs.close()
        self.collector.envs.close()

    def get_state(self) -> dict[str, Any]:
        """The state for a checkpoint, with views of live arrays, valid only until the next step."""
        return {
            "curve": self.curve,
            "streams": self._streams.get_state(),
            "agents": {team: agent.get_state() for team, agent in self.agents.items()},
            **self.collector.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore all but the environments, which `restore_envs` or the collector restores."""
        self.curve = state["curve"]
        self._streams.set_state(state["streams"])
        for team, agent in self.agents.items():
            agent.set_state(state["agents"][team])
        self.collector.set_state(state)

    def restore_envs(self, state: Mapping[str, Any]) -> None:
        """Restore the environments, and have the agents forget any episodes that were abandoned."""
        abandoned = self.collector.restore_envs(state)
        if abandoned.any():
            for agent in self.agents.values():
                agent.forget_episodes(abandoned)
