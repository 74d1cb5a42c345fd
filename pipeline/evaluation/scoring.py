"""Scoring policies on numbered episodes, with environments and streams apart from training's."""

import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qsweep.pipeline.config.schema import LEARNED, RANDOM
from qsweep.pipeline.evaluation.episodes import Cases, Episodes, Metrics
from qsweep.pipeline.evaluation.players import (
    FinalPlayer,
    Player,
    fixed_player,
    load_network,
    random_play,
)
from qsweep.pipeline.evaluation.trace import Trace
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.env_pool import EnvPool
from qsweep.pipeline.task.isolated import Play, play_all
from qsweep.pipeline.task.streams import case_episodes, final_episodes
from qsweep.pipeline.task.task import Task

MAX_ENVS = 32


class Allowance(NamedTuple):
    """The steps that one team's episodes may take. It decides how many begin, and cuts none."""

    steps: float = math.inf
    is_strict: bool = True
    """Whether to leave room for each episode to reach the cap, or only the longest one so far."""


UNLIMITED = Allowance()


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


def scoring_envs(task: Task, episodes: int) -> int:
    """The most environments that are open at once to score this many episodes."""
    return 1 if task.spec.one_instance else min(episodes, MAX_ENVS)


def score(
    task: Task,
    players: Mapping[str, Player],
    episode_seeds: np.ndarray,
    pool: EnvPool,
    cap: int | None = None,
    trace: Trace | None = None,
    allowance: Allowance = UNLIMITED,
    cases: Cases = (),
) -> Metrics:
    """Play the episodes, and return each one's metrics.

    They are the first team's metrics, then each other one's from episodes of its own.

    Args:
        players: The player of each team to score.
        cap: The most steps of an episode, by default the task's cap.
        trace: A trace to fill with the first team's first round of episodes.
        allowance: The steps for each team. Its first episode is played in any case.
        cases: The reset options of each episode, if it has any of its own.
    """
    cap = cap or task.step_cap

    def score_team(team: str, trace: Trace | None = None) -> Metrics:
        return _score_team(
            task, team, players[team], episode_seeds, cases, pool, cap, allowance, trace
        )

    first, *others = players
    metrics = score_team(first, trace)
    for team in others:
        team_metrics = score_team(team)
        metrics |= {f"{team}_scored_{name}": team_metrics[name] for name in ("return", "length")}
    return metrics


def _score_team(
    task: Task,
    team: str,
    player: Player,
    episode_seeds: np.ndarray,
    cases: Cases,
    pool: EnvPool,
    cap: int,
    allowance: Allowance,
    trace: Trace | None,
) -> Metrics:
    players = line_up(task, team, player)
    count = len(episode_seeds)
    round_count = math.ceil(count / scoring_envs(task, count))
    size = math.ceil(count / round_count)
    at_once = 1
    if task.env.spec.resets:
        # A vector of Gymnasium's steps all its environments, so it has only as many as fit.
        size = at_once = int(min(size, max(allowance.steps / cap, 1)))
    rounds: list[Metrics] = []
    played = 0
    steps_left = allowance.steps
    room = cap
    # The environments are as new, so a score cannot depend on earlier ones, which a resume skips.
    with pool.lend(size) as envs:
        while played < count and (steps_left >= room * at_once or not played):
            affordable = max(steps_left / room, at_once)
            # An episode has the same environment, however many are played at once.
            first = played % size
            playing = slice(first, first + int(min(size - first, count - played, affordable)))
            numbers = np.resize(np.arange(played - first, count), size)
            options = [cases[number] for number in numbers.tolist()] if cases else ()
            episodes = Episodes(task, envs, episode_seeds[numbers], cap, playing, options)
            traces = {team: trace} if trace and not rounds else {}
            for _ in episodes.steps(players, traces):
                pass
            task.check_masks(envs)
            episodes.warn(player)
            by_team = {f"return_{name}": values for name, values in episodes.returns.items()}
            metrics = {"return": episodes.returns[team], **episodes.metrics}
            if len(by_team) > 1:
                metrics |= by_team
            rounds.append({name: values[playing] for name, values in metrics.items()})
            played += playing.stop - first
            steps_left -= episodes.steps_taken
            if not allowance.is_strict:
                room = max(int(earlier["length"].max()) for earlier in rounds)
    return {name: np.concatenate([metrics[name] for metrics in rounds]) for name in rounds[0]}


def means(metrics: Metrics) -> dict[str, float]:
    """Each metric's mean over the episodes."""
    return {name: statistics.fmean(values.tolist()) for name, values in metrics.items()}


def scored_episodes(task: Task, seed: int, count: int | None = None) -> tuple[np.ndarray, Cases]:
    """The seeds of the episodes that score a training seed, and their reset options if any.

    Args:
        count: How many are wanted, if not the evaluation's. A list of cases gives no more than all.
    """
    if task.cases:
        cases = task.cases[:count]
        return case_episodes(cases, alternate=task.spec.turn_based), cases
    return final_episodes(seed, count or task.config.evaluate.episodes), ()


def global_seed(task: Task, seed: int) -> int:
    """The seed of the global generators while a training seed is scored.

    A constructor may draw from them, so seeds that share their cases share this too.
    """
    return 0 if task.cases else seed


def final_metrics(task: Task, policy: Path | bytes | None, seed: int = 0) -> Metrics:
    """The score that `evaluate` reports and sweeps rank by. Without a policy, play is random."""
    ((metrics, _),) = play_all([policy_play(task, policy, seed)])
    return metrics


def policy_play(
    task: Task, policy: Path | bytes | None, seed: int, trace: Trace | None = None
) -> Play:
    """The play that gives the `final_metrics`, and the `trace` of what the policy saw and did."""
    return Play(
        _final_metrics, task, (policy, seed, trace), global_seed(task, seed), scores_once=True
    )


def _final_metrics(
    task: Task, pool: EnvPool, policy: Path | bytes | None, seed: int, trace: Trace | None
) -> tuple[Metrics, Trace | None]:
    players: Mapping[str, Player]
    if policy:
        players = {
            team: FinalPlayer(load_network(policy, task, team), task, team) for team in task.learned
        }
    else:
        players = random_play(task, seed)
    with scoring_settings(task):
        episodes, cases = scored_episodes(task, seed)
        return score(task, players, episodes, pool, trace=trace, cases=cases), trace


def random_score(task: Task) -> dict[str, float]:
    """Mean metrics with every learned team played at random, for no training seed in particular."""
    return play_all([Play(_random_score, task, scores_once=True)])[0]


def _random_score(task: Task, pool: EnvPool) -> dict[str, float]:
    players = {team: fixed_player(task, team, RANDOM) for team in task.learned}
    return means(score(task, players, final_episodes(0, task.config.env.baseline_episodes), pool))
