"""Scoring policies on numbered episodes, with environments and streams apart from training's."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from qsweep.envs.vector import VectorEnv
from qsweep.observation import Observation
from qsweep.pipeline.config.schema import LEARNED, RANDOM
from qsweep.pipeline.evaluation.players import FinalPlayer, Player, fixed_player, load_network
from qsweep.pipeline.evaluation.trace import Trace
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.isolated import play_isolated
from qsweep.pipeline.task.streams import final_episodes, stream
from qsweep.pipeline.task.task import Task

MAX_ENVS = 32

Metrics = dict[str, np.ndarray]
"""Each episode's metrics, by name."""


def line_up(task: Task, team: str, player: Player) -> dict[str, Player]:
    """A player for every team: `player` for `team`, and fixed opponents for the others.

    The opponents never change, so that scores can be ranked.
    """
    stand_in = task.config.env.stand_in
    players = {}
    for name, kind in task.players.items():
        if name == team:
            players[name] = player
        else:
            players[name] = fixed_player(task, name, stand_in if kind == LEARNED else kind)
    return players


class Episodes:
    """One episode in each environment, played to its end, so that short ones are not favoured."""

    def __init__(self, task: Task, envs: VectorEnv, seeds: np.ndarray, step_cap: int) -> None:
        self._session = task.session
        self._envs = envs
        self._step_cap = step_cap
        self._streams = [stream(seed, "evaluation") for seed in seeds.tolist()]
        envs.reset(np.arange(len(seeds)), seeds)
        self.running = np.ones(len(seeds), bool)
        self.was_cut = False
        """Whether the cap stopped an episode that had not ended."""
        self.returns = {team: np.zeros(len(seeds)) for team in envs.spec.teams}
        self.metrics: Metrics = {
            "length": np.zeros(len(seeds), np.int64),
            "capped": np.ones(len(seeds), np.int64),
        }

    def _draws(self, team: str) -> np.ndarray:
        spec = self._envs.spec.teams[team]
        count = spec.agents * len(spec.actions.branches)
        return np.concatenate([episode.random(count) for episode in self._streams])

    def steps(
        self, players: Mapping[str, Player], traces: Mapping[str, Trace] = {}
    ) -> Iterator[tuple[dict[str, Observation], dict[str, np.ndarray]]]:
        """Play to the end, yielding what the teams see and choose before each step."""
        envs = self._envs
        for player in players.values():
            player.start_episodes(self.running)
        for step in range(1, self._step_cap + 1):
            observations = envs.observe()
            actions = {
                team: player.act(envs, observations[team], self._draws)
                for team, player in players.items()
            }
            yield observations, actions
            result = envs.step(actions, self.running)
            self._session.steps_played += int(self.running.sum())
            for team, trace in traces.items():
                q_values = getattr(players[team], "q_values", None)
                trace.add(team, self.running, observations[team], actions[team], q_values, result)
            for team, rewards in result.rewards.items():
                by_agent = rewards.reshape(len(self.running), -1)
                self.returns[team] += by_agent.sum(1) / by_agent.shape[1] * self.running
            over = self.running & (result.done | (step == self._step_cap))
            if over.any():
                self.was_cut |= bool((over & ~result.done).any())
                self.metrics["length"][over] = step
                self.metrics["capped"][over & result.done & ~result.truncated] = 0
                for name, values in envs.metrics().items():
                    self.metrics.setdefault(name, np.zeros(len(over)))[over] = values[over]
                self.running = self.running & ~over
                for player in players.values():
                    player.end_episodes(over)
                if not self.running.any():
                    return


def scoring_envs(task: Task, episodes: int) -> int:
    """The most environments that are open at once to score this many episodes."""
    return 1 if task.spec.one_instance else min(episodes, MAX_ENVS)


def score(
    task: Task,
    players: Mapping[str, Player],
    episode_seeds: np.ndarray,
    cap: int | None = None,
    trace: Trace | None = None,
    open_envs: Callable[[int], VectorEnv] | None = None,
) -> Metrics:
    """Play the episodes, and return each one's metrics.

    They are the first team's metrics, then each other one's from episodes of its own.

    Args:
        players: The player of each team to score.
        cap: The most steps of an episode, by default the task's cap.
        trace: A trace to fill with the first team's first round of episodes.
        open_envs: A function that opens a given number of environments, by default the task's.
    """
    open_envs = open_envs or task.env.make_vector
    first, *others = players
    cap = cap or task.step_cap
    metrics = _score_team(task, first, players[first], episode_seeds, cap, open_envs, trace)
    for team in others:
        team_metrics = _score_team(task, team, players[team], episode_seeds, cap, open_envs)
        metrics |= {f"{team}_scored_{name}": team_metrics[name] for name in ("return", "length")}
    return metrics


def _score_team(
    task: Task,
    team: str,
    player: Player,
    episode_seeds: np.ndarray,
    cap: int,
    open_envs: Callable[[int], VectorEnv],
    trace: Trace | None = None,
) -> Metrics:
    players = line_up(task, team, player)
    count = len(episode_seeds)
    round_count = math.ceil(count / scoring_envs(task, count))
    size = math.ceil(count / round_count)
    rounds: list[Metrics] = []
    # The environments are new, so that a score cannot depend on earlier ones, which a resume skips.
    with closing(open_envs(size)) as envs:
        for first in range(0, count, size):
            episodes = Episodes(task, envs, np.resize(episode_seeds[first:], size), cap)
            episodes.running[count - first :] = False
            traces = {team: trace} if trace and not rounds else {}
            for _ in episodes.steps(players, traces):
                pass
            task.check_masks(envs)
            if episodes.was_cut:
                task.warn_of_cut(cap)
            by_team = {f"return_{name}": values for name, values in episodes.returns.items()}
            metrics = {"return": episodes.returns[team], **episodes.metrics}
            rounds.append(metrics | by_team if len(by_team) > 1 else metrics)
    return {name: np.concatenate([played[name] for played in rounds])[:count] for name in rounds[0]}


def means(metrics: Metrics) -> dict[str, float]:
    """Each metric's mean over the episodes."""
    return {name: statistics.fmean(values.tolist()) for name, values in metrics.items()}


def final_metrics(task: Task, policy: Path | bytes | None, seed: int = 0) -> Metrics:
    """The score that `evaluate` reports and sweeps rank by. Without a policy, play is random."""
    return play_isolated(_final_metrics, task, policy, seed, None, seed=seed)[0]


def traced_metrics(task: Task, policy: Path | bytes | None, seed: int) -> tuple[Metrics, Trace]:
    """The `final_metrics`, with what the policy saw and did."""
    return play_isolated(_final_metrics, task, policy, seed, Trace(), seed=seed)


def _final_metrics(
    task: Task, policy: Path | bytes | None, seed: int, trace: Any
) -> tuple[Metrics, Any]:
    players: dict[str, Player] = {}
    for team in task.learned:
        if policy:
            players[team] = FinalPlayer(load_network(policy, task, team), task, team)
        else:
            players[team] = fixed_player(task, team, RANDOM)
    with scoring_settings(task):
        episodes = final_episodes(seed, task.config.evaluate.episodes)
        return score(task, players, episodes, trace=trace), trace


def random_score(task: Task) -> dict[str, float]:
    """Mean metrics with every learned team played at random, for no training seed in particular."""
    return play_isolated(_random_score, task)


def _random_score(task: Task) -> dict[str, float]:
    players = {team: fixed_player(task, team, RANDOM) for team in task.learned}
    return means(score(task, players, final_episodes(0, task.config.env.baseline_episodes)))
