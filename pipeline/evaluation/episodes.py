"""Playing one episode in each environment of a vector, and adding up what it earns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.envs.vector import StepResult, VectorEnv
from qsweep.observation import Observation
from qsweep.pipeline.evaluation.cycles import CycleWatch, checksum
from qsweep.pipeline.evaluation.players import Player
from qsweep.pipeline.evaluation.trace import Trace
from qsweep.pipeline.task.streams import stream
from qsweep.pipeline.task.task import Task

Metrics = dict[str, np.ndarray]
"""Each episode's metrics, by name."""
Cases = Sequence[Mapping[str, Any]]
"""Each episode's own reset options."""


class Episodes:
    """One episode in each environment, played to its end, so that short ones are not favoured.

    An episode that is stuck in a cycle stops early, with the totals that it would have at the cap.

    Args:
        seeds: The seed of each environment's episode.
        playing: The environments that play. Unless the first is among them, all must have been
            reset before.
        cases: The reset options of each environment's episode, if it has any of its own.
    """

    def __init__(
        self,
        task: Task,
        envs: VectorEnv,
        seeds: np.ndarray,
        step_cap: int,
        playing: slice = slice(None),
        cases: Cases = (),
    ) -> None:
        self._task = task
        self._envs = envs
        self._step_cap = step_cap
        self._streams = _streams_by_team(envs, seeds, are_apart=bool(cases))
        self.running = np.zeros(len(seeds), bool)
        self.running[playing] = True
        # A vector without a seed for each episode can only start all its episodes together.
        resets_all = self.running[0] or not envs.spec.seeds_each_episode
        indices = np.flatnonzero(self.running | resets_all)
        if cases:
            envs.reset_with(indices, seeds[indices], [cases[index] for index in indices.tolist()])
        else:
            envs.reset(indices, seeds[indices])
        self.steps_taken = 0
        """The steps that were really taken, in all environments."""
        self.cut = np.zeros(len(seeds), bool)
        """A flag for each episode that was stopped before it had ended."""
        self._in_cycle = np.zeros(len(seeds), bool)
        """A flag for each episode that was going round a cycle when it was stopped."""
        self._watches: dict[int, CycleWatch] = {}
        """The watch of each running episode that may get stuck, by its environment."""
        self._wakes_at = step_cap + 1
        """The next step that any watch needs."""
        self._player_states: list[str | None] = []
        self.returns = {team: np.zeros(len(seeds)) for team in envs.spec.teams}
        self.metrics: Metrics = {
            "length": np.zeros(len(seeds), np.int64),
            "capped": np.ones(len(seeds), np.int64),
        }

    def _draws(self, team: str) -> np.ndarray:
        spec = self._envs.spec.teams[team]
        count = spec.agents * len(spec.actions.branches)
        return np.concatenate([episode.random(count) for episode in self._streams[team]])

    def steps(
        self, players: Mapping[str, Player], traces: Mapping[str, Trace] = {}
    ) -> Iterator[tuple[dict[str, Observation], dict[str, np.ndarray]]]:
        """Play to the end, yielding what the teams see and choose before each step."""
        envs = self._envs
        session = self._task.session
        for player in players.values():
            player.start_episodes(self.running)
        self._start_watching(players)
        for step in range(1, self._step_cap + 1):
            observations = envs.observe()
            actions = {
                team: player.act(envs, observations[team], self._draws)
                for team, player in players.items()
            }
            yield observations, actions
            result = envs.step(actions, self.running)
            # A vector of Gymnasium's steps its idle environments too.
            count = len(self.running) if envs.spec.resets else int(np.count_nonzero(self.running))
            self.steps_taken += count
            session.steps_played += count
            for team, trace in traces.items():
                q_values = getattr(players[team], "q_values", None)
                trace.add(team, self.running, observations[team], actions[team], q_values, result)
            for team, rewards in result.rewards.items():
                if len(rewards) > len(self.running):
                    by_agent = rewards.reshape(len(self.running), -1)
                    rewards = by_agent.sum(1) / by_agent.shape[1]
                self.returns[team] += rewards * self.running
            over = self.running & result.done if step < self._step_cap else self.running.copy()
            stuck = []
            if step >= self._wakes_at:
                stuck = self._watch(step, observations, actions, result, players)
                over[stuck] = True
            if np.count_nonzero(over):
                self._end(step, over, result, stuck)
                for player in players.values():
                    player.end_episodes(over)
                if not self.running.any():
                    return

    def _start_watching(self, players: Mapping[str, Player]) -> None:
        patience = self._task.steps_until_stuck
        if patience and all(player.can_be_stuck() for player in players.values()):
            for env in np.flatnonzero(self.running).tolist():
                self._watches[env] = CycleWatch(self._step_cap, patience)
            self._wakes_at = min(watch.wakes_at for watch in self._watches.values())

    def _watch(
        self,
        step: int,
        observations: Mapping[str, Observation],
        actions: Mapping[str, np.ndarray],
        result: StepResult,
        players: Mapping[str, Player],
    ) -> list[int]:
        """Show a step to the watches that need it, and return the environments that are stuck."""
        arrays = [*actions.values(), *result.rewards.values()]
        for seen in observations.values():
            arrays += [part for part in (seen.values, seen.mask, seen.alive) if part is not None]
        by_env = [array.reshape(len(self.running), -1) for array in arrays]
        awake = [item for item in self._watches.items() if step >= item[1].wakes_at]
        due = [env for env, watch in awake if watch.add(step, checksum(by_env, env))]
        self._wakes_at = min(watch.wakes_at for watch in self._watches.values())
        if not due:
            return []
        metrics = self._envs.metrics()
        stuck = [
            env
            for env in due
            if self._watches[env].mark(step, _row(self.returns, env), _row(metrics, env))
            and not result.done[env]
        ]
        return stuck if stuck and self._are_unchanged(players) else []

    def _are_unchanged(self, players: Mapping[str, Player]) -> bool:
        """Whether no player has drawn or counted anything since this was last asked."""
        before = self._player_states
        self._player_states = [player.state_digest() for player in players.values()]
        has_no_state = all(state == "" for state in self._player_states)
        return has_no_state or (None not in before and before == self._player_states)

    def _end(self, step: int, over: np.ndarray, result: StepResult, stuck: list[int]) -> None:
        """Record the metrics of the episodes that are `over`, among which are the `stuck` ones."""
        self.cut |= over & ~result.done
        self.metrics["length"][over] = step
        self.metrics["capped"][over & result.done & ~result.truncated] = 0
        for name, values in self._envs.metrics().items():
            self.metrics.setdefault(name, np.zeros(len(over)))[over] = values[over]
        for env in stuck:
            self.metrics["length"][env] = self._step_cap
            returns, metrics = self._watches[env].at_cap()
            for team, value in returns.items():
                self.returns[team][env] = value
            for name, value in metrics.items():
                self.metrics[name][env] = value
        for env in self._watches.keys() & np.flatnonzero(over).tolist():
            self._in_cycle[env] = self._watches.pop(env).is_in_cycle
        if not self._watches:
            self._wakes_at = self._step_cap + 1
        self.running = self.running & ~over

    def warn(self, player: Player) -> None:
        """Warn of any episodes that were stopped before their end, in which `player` was scored."""
        if (self.cut & self._in_cycle).any():
            self._task.warn_of_cycle(player.name, self._step_cap)
        if (self.cut & ~self._in_cycle).any():
            self._task.warn_of_cut(self._step_cap)


def _streams_by_team(
    envs: VectorEnv, seeds: np.ndarray, are_apart: bool
) -> dict[str, list[np.random.Generator]]:
    """The stream from which each team draws in each episode.

    Args:
        are_apart: Whether each team has its own, so that its draws owe nothing to another's.
    """

    def streams(name: str) -> list[np.random.Generator]:
        return [stream(seed, name) for seed in seeds.tolist()]

    if are_apart:
        return {team: streams(f"evaluation/{team}") for team in envs.spec.teams}
    return dict.fromkeys(envs.spec.teams, streams("evaluation"))


def _row(columns: Mapping[str, np.ndarray], env: int) -> dict[str, float]:
    return {name: float(values[env]) for name, values in columns.items()}
