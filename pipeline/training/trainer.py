"""The one training loop. It acts, steps, stores, updates and yields events."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from qsweep.envs.vector import VectorEnv
from qsweep.models import schedules
from qsweep.models.schedules import Clock
from qsweep.observation import Observation
from qsweep.pipeline.artifacts import Row
from qsweep.pipeline.config.schema import LEARNED
from qsweep.pipeline.training.assembly import make_agent
from qsweep.pipeline.training.episode_stats import EpisodeStats
from qsweep.pipeline.training.evaluation import means, score
from qsweep.pipeline.training.events import Event, Logged, Stepped
from qsweep.pipeline.training.players import GreedyPlayer, fixed_player
from qsweep.pipeline.training.policy import TeamWeights
from qsweep.pipeline.training.streams import PERIODIC_EPISODES, TRAINING_EPISODES, Streams
from qsweep.pipeline.training.task import Task
from qsweep.pipeline.training.witness import Witness

logger = logging.getLogger("qsweep")


class Trainer:
    """Trains one seed of one config: an agent for each learned team, against fixed opponents."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        self._config, self._num_envs = task.config.train, task.config.env.num_envs
        self._streams = Streams(seed)
        self.agents = {team: make_agent(task, team, seed, self._streams) for team in task.learned}
        self._stats = {team: EpisodeStats(one, self._num_envs) for team, one in self.agents.items()}
        self._opponents = {
            team: fixed_player(task, team, kind)
            for team, kind in task.players.items()
            if kind != LEARNED and not task.spec.turn_based
        }
        self._scored_team = task.learned[0]
        self.step, self.diverged = 0, False
        self.curve: list[Row] = []
        self.episodes: list[Row] = []
        # The episodes of qsweep's own environments follow from its code alone.
        is_foreign = task.env.why_not_portable is not None
        self.witness = Witness(self._num_envs, self._config.total_steps if is_foreign else 0)
        self._envs = self._make_envs()
        self._observations: dict[str, Observation] = {}
        self._start_episodes(np.ones(self._num_envs, bool))

    def _make_envs(self) -> VectorEnv:
        envs = self.task.env.make_vector(self._num_envs)
        envs.self_play = True
        return envs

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
                self.task.check_masks(self._envs)
                self.curve.append(self._row(clock) | (self._evaluate() if evaluates else {}))
                yield Logged(self.seed, self.curve[-1], evaluates)
            yield Stepped(self.seed, self.step, clock.progress)

    def _step(self, clock: Clock) -> None:
        envs, before = self._envs, self._observations
        actions, max_q = {}, {}
        for team, agent in self.agents.items():
            actions[team], max_q[team] = agent.act(before[team], clock)
        for team, opponent in self._opponents.items():
            actions[team] = opponent.act(envs, before[team], self._opponent_draws)

        rewards, terminated, ended, _ = result = envs.step(actions)
        after = self._observations = envs.observe()
        self.witness.add_step(actions, after, result)
        self.step += self._num_envs

        clock, any_ended = Clock(self.step, clock.progress, clock.total_steps), 0
        for team, agent in self.agents.items():
            step = (before[team], actions[team], rewards[team], terminated[team], after[team])
            agent.observe(*step, ended, envs.value_signs())
            agent.update(clock)
            stats = self._stats[team]
            any_ended = stats.count_step(rewards[team], max_q[team], ended)
            self.diverged |= not math.isfinite(agent.learner.loss_sum + stats.max_q_sum)

        if any_ended and not self.diverged:
            if names := envs.spec.info_metrics:
                figures = envs.figures()
                self._stats[self._scored_team].add_figures({n: figures[n][ended] for n in names})
            if self._config.log_episodes:
                self.episodes += self._stats[self._scored_team].episode_rows(ended, self.step)
            self._start_episodes(ended)

    def _opponent_draws(self, team: str) -> np.ndarray:
        rows = self._num_envs * self.task.spec.teams[team].agents
        return self._streams(f"{team}/opponent").random(rows)

    def _start_episodes(self, where: np.ndarray) -> None:
        (indices,) = where.nonzero()
        draws = self._streams("episodes").random(len(indices)).tolist()
        seeds = [TRAINING_EPISODES[int(draw * len(TRAINING_EPISODES))] for draw in draws]
        self._envs.reset(indices, np.array(seeds))
        if where[0]:
            self.witness.start_episode(seeds[0])
        for opponent in self._opponents.values():
            opponent.start_episodes(where)
        self._observations = self._envs.observe()

    @property
    def updates(self) -> int:
        return self.agents[self._scored_team].learner.updates

    def clock(self) -> Clock:
        steps, episodes = self._config.total_steps, self._config.total_episodes
        progress = self.step / steps if steps else 0.0
        if episodes:
            progress = max(progress, self._stats[self._scored_team].episodes / episodes)
        return Clock(self.step, min(progress, 1.0), steps)

    def _is_due(self, period: int) -> bool:
        return self.step % period < self._num_envs

    def _has_finite_weights(self) -> bool:
        return all(agent.network.flat.isfinite().all() for agent in self.agents.values())

    def stop(self) -> Logged | None:
        """End before the budget, with a last row of the curves unless this step has one."""
        if self.curve and self.curve[-1]["step"] == self.step:
            return None
        evaluates = self._config.eval_every_steps > 0
        self.curve.append(self._row(self.clock()) | (self._evaluate() if evaluates else {}))
        return Logged(self.seed, self.curve[-1], evaluates)

    def _row(self, clock: Clock) -> Row:
        rows = {team: stats.take_row(self.step) for team, stats in self._stats.items()}
        row = {"seed": self.seed, "step": self.step, **rows.pop(self._scored_team)}
        row["learning_rate"] = schedules.learning_rate(self.task.config.agent, clock)
        for team, own in rows.items():
            names = ("return", "loss", "max_q")
            row |= {f"{name}_{team}": own[name] for name in names if name in own}
        return row

    def _evaluate(self) -> Row:
        players = {team: GreedyPlayer(agent.network) for team, agent in self.agents.items()}
        with self._making_room() if self.task.spec.one_instance else nullcontext():
            cap = self.task.passing_cap(self.step // self._num_envs)
            figures = score(self.task, players, self._config.eval_episodes, PERIODIC_EPISODES, cap)
        return {f"eval_{name}": value for name, value in means(figures).items()}

    @contextmanager
    def _making_room(self) -> Iterator[None]:
        """Close an environment of which there can be only one, and restore it afterwards."""
        state = self._envs.get_state()
        self._envs.close()
        yield
        self._envs = self._make_envs()
        self._restore_envs(state)

    def weights(self) -> TeamWeights:
        return {team: agent.network.weights() for team, agent in self.agents.items()}

    def close(self) -> None:
        self._envs.close()

    def get_state(self) -> dict[str, Any]:
        """It holds views of live arrays, which are valid only until the next step."""
        return {
            "step": self.step,
            "curve": self.curve,
            "episodes": self.episodes,
            "streams": self._streams.get_state(),
            "agents": {team: agent.get_state() for team, agent in self.agents.items()},
            "stats": {team: stats.get_state() for team, stats in self._stats.items()},
            "opponents": {team: one.get_state() for team, one in self._opponents.items()},
            "envs": self._envs.get_state(),
            "witness": self.witness.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.step, self.curve, self.episodes = state["step"], state["curve"], state["episodes"]
        self._streams.set_state(state["streams"])
        for team, agent in self.agents.items():
            agent.set_state(state["agents"][team])
            self._stats[team].set_state(state["stats"][team])
        for team, saved in state.get("opponents", {}).items():
            self._opponents[team].set_state(saved)
        self.witness.set_state(state.get("witness") or Witness(0, 0).get_state())
        self._restore_envs(state["envs"])

    def _restore_envs(self, state: Mapping[str, Any]) -> None:
        lost = self._envs.set_state(state)
        self._observations = self._envs.observe()
        if lost:
            logger.warning(
                "%s did not repeat its episodes from their seeds, so it cannot be restored "
                "exactly. %d of its environments go on from a new episode, and results will "
                "differ from an unbroken run's.",
                self.task.config.env.id,
                len(lost),
            )
            abandoned = np.isin(np.arange(self._num_envs), lost)
            for team, agent in self.agents.items():
                agent.forget_episodes(abandoned)
                self._stats[team].forget_episodes(abandoned)
            self._start_episodes(abandoned)
