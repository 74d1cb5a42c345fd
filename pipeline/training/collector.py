"""The collector, which plays a run's environments and hands out their steps."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from qsweep.envs.adapters.action_history import ActionHistory, Role
from qsweep.envs.adapters.gymnasium_vector import BatchedVectorEnv
from qsweep.envs.adapters.sequential import SequentialVectorEnv
from qsweep.envs.vector import VectorEnv
from qsweep.errors import QsweepError
from qsweep.models.batches import Transition
from qsweep.models.exploration import Explorer
from qsweep.models.schedules import Clock, gamma
from qsweep.observation import Observation
from qsweep.pipeline.config.schema import LEARNED
from qsweep.pipeline.evaluation.players import fixed_player
from qsweep.pipeline.outputs.run_record import Row
from qsweep.pipeline.task.streams import TRAINING_EPISODES, Streams
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.behaviour_stats import BehaviourStats
from qsweep.pipeline.training.episode_stats import EpisodeStats
from qsweep.pipeline.training.witness import Witness

RECORDING = (SequentialVectorEnv, BatchedVectorEnv)
"""The kinds of environment whose calls an `ActionHistory` can hold."""

logger = logging.getLogger("qsweep")


class Collector:
    """Plays each learned team by its explorer, against fixed opponents. It learns nothing."""

    def __init__(
        self,
        task: Task,
        explorers: Mapping[str, Explorer],
        streams: Streams,
        history: ActionHistory | None = None,
    ) -> None:
        self.history = history
        """Every call of the run's environments, if a resume may need those."""
        self._task = task
        self.explorers = explorers
        self._streams = streams
        self._num_envs = task.config.env.num_envs
        self._scored_team = task.learned[0]
        self.stats = {team: EpisodeStats(self._num_envs) for team in explorers}
        self.behaviour = {
            team: BehaviourStats(task.agent, self._num_envs * spec.agents, spec.actions.branches)
            for team, spec in task.spec.teams.items()
            if team in explorers
        }
        self._opponents = {
            team: fixed_player(task, team, kind)
            for team, kind in task.players.items()
            if kind != LEARNED and not task.spec.turn_based
        }
        self.steps = 0
        self.episodes: list[Row] = []
        """A row for each finished episode, if `train.log_episodes` asks for that."""
        # The episodes of qsweep's own environments follow from its code alone.
        is_foreign = task.training_env.why_not_portable is not None
        has_witness = is_foreign and task.spec.seeds_each_episode
        self.witness = Witness(self._num_envs, task.config.train.total_steps if has_witness else 0)
        self.envs = self.open_envs(Role.TRAINING, self._num_envs)
        self._observations: dict[str, Observation] = {}
        self._reset(np.ones(self._num_envs, bool))

    def open_envs(self, role: Role, count: int) -> VectorEnv:
        """Open the environments to train in, or those of a periodic evaluation."""
        if role == Role.TRAINING:
            envs = self.envs = self._task.training_env.make_vector(count)
            envs.self_play = True
        else:
            envs = self._task.env.make_vector(count)
        if self.history is not None and isinstance(envs, RECORDING):
            envs.record_into(self.history, role)
        return envs

    def step(self, clock: Clock) -> dict[str, Transition]:
        """Step every environment once, and start a new episode wherever one is done."""
        envs = self.envs
        before = self._observations
        actions = {}
        hidden_states = {}
        for team, explorer in self.explorers.items():
            hidden_states[team] = explorer.actor.hidden_state
            actions[team] = explorer.act(before[team], clock)
        for team, opponent in self._opponents.items():
            actions[team] = opponent.act(envs, before[team], self._opponent_draws)
        result = envs.step(actions)
        rewards, terminated, done, _ = result
        after = self._observations = envs.observe()
        self.witness.add_step(actions, after, result)
        self.steps += self._num_envs

        transitions = {}
        signs = envs.value_signs()
        any_done = 0
        for team, explorer in self.explorers.items():
            old = before[team]
            new = after[team]
            bootstrap = (~terminated[team]).view(np.int8)
            if signs is not None:
                bootstrap = bootstrap * signs.astype(np.int8)
            # The fields are passed by position, since keywords would slow down every step.
            transitions[team] = Transition(
                old.values,
                actions[team],
                rewards[team],
                bootstrap,
                new.values,
                done,
                old.mask,
                new.mask,
                old.alive,
                new.alive,
                old.state,
                new.state,
                hidden_states[team],
                explorer.explored,
            )
            any_done = self.stats[team].count_step(rewards[team], explorer.max_q, done)
            self.behaviour[team].count_step(transitions[team], gamma(self._task.agent, clock))
        if any_done:
            metrics = envs.metrics() if envs.spec.info_metrics else {}
            self._record_episodes(done, metrics, self.explorers[self._scored_team].epsilon)
            self._start_episodes(done)
        return transitions

    def _record_episodes(
        self, done: np.ndarray, metrics: Mapping[str, np.ndarray], epsilon: np.ndarray
    ) -> None:
        stats = self.stats[self._scored_team]
        if names := self.envs.spec.info_metrics:
            stats.add_metrics({name: metrics[name][done] for name in names})
        if self._task.config.train.log_episodes:
            self.episodes += stats.episode_rows(done, self.steps, epsilon)

    def _opponent_draws(self, team: str) -> np.ndarray:
        spec = self._task.spec.teams[team]
        count = self._num_envs * spec.agents * len(spec.actions.branches)
        return self._streams(f"{team}/opponent").random(count)

    def _start_episodes(self, where: np.ndarray) -> None:
        for explorer in self.explorers.values():
            explorer.actor.start_episodes(where)
        self._reset(where)

    def _reset(self, where: np.ndarray) -> None:
        (indices,) = where.nonzero()
        draws = self._streams("episodes").random(len(indices)).tolist()
        seeds = [TRAINING_EPISODES[int(draw * len(TRAINING_EPISODES))] for draw in draws]
        self.envs.reset(indices, np.array(seeds))
        if where[0]:
            self.witness.start_episode(seeds[0])
        for opponent in self._opponents.values():
            opponent.start_episodes(where)
        self._observations = self.envs.observe()

    @contextmanager
    def closed(self) -> Iterator[dict[str, Any]]:
        """Close an environment of which there can be only one, and yield its state to restore."""
        state = self.envs.get_state()
        self.envs.close()
        yield state
        self.open_envs(Role.TRAINING, self._num_envs)

    def get_state(self) -> dict[str, Any]:
        """The state for a checkpoint, with that of the environments under `envs`."""
        return {
            "step": self.steps,
            "episodes": self.episodes,
            "explorers": {team: explorer.get_state() for team, explorer in self.explorers.items()},
            "stats": {team: stats.get_state() for team, stats in self.stats.items()},
            "behaviour": {team: stats.get_state() for team, stats in self.behaviour.items()},
            "opponents": {team: player.get_state() for team, player in self._opponents.items()},
            "envs": self.envs.get_state(),
            "witness": self.witness.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore all the state but the environments', which `restore_envs` takes."""
        self.steps = state["step"]
        self.episodes = state["episodes"]
        for team, explorer in self.explorers.items():
            explorer.set_state(state["explorers"][team])
            self.stats[team].set_state(state["stats"][team])
            self.behaviour[team].set_state(state["behaviour"][team])
        for team, saved in state["opponents"].items():
            self._opponents[team].set_state(saved)
        self.witness.set_state(state["witness"])

    def replay(self, calls: bytes) -> bool:
        """Restore the environments from their whole history, and say whether that has worked."""
        assert self.history is not None and isinstance(self.envs, RECORDING)
        try:
            is_restored = self.history.replay(calls, self.envs, self.open_envs)
        except QsweepError:
            return False  # In an episode that runs differently, a recorded move may be illegal.
        self._observations = self.envs.observe()
        return is_restored

    def replay_episodes(self, state: Mapping[str, Any]) -> list[int]:
        """Play each environment's present episode again, and return those that went otherwise."""
        lost = self.envs.set_state(state)
        self._observations = self.envs.observe()
        return lost

    def restore_envs(self, state: Mapping[str, Any]) -> np.ndarray:
        """Restore the environments, and flag each whose episode was abandoned for a new one."""
        abandoned = np.isin(np.arange(self._num_envs), self.replay_episodes(state))
        if abandoned.any():
            logger.warning(
                "%s did not repeat its episodes from their seeds, so it cannot be restored "
                "exactly. %d of its environments go on from a new episode, and results will "
                "differ from an unbroken run's.",
                self._task.config.env.id,
                abandoned.sum(),
            )
            for team, stats in self.stats.items():
                stats.forget_episodes(abandoned)
                self.behaviour[team].forget_episodes(abandoned)
            self._start_episodes(abandoned)
        return abandoned
