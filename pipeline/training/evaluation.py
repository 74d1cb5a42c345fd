"""Scoring policies on numbered episodes, with games and random streams apart from training's."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np

from qsweep.envs.games import Games, View
from qsweep.pipeline.training.players import Player, fixed_player
from qsweep.pipeline.training.setting import LEARNED, RANDOM, Setting
from qsweep.pipeline.training.streams import FINAL_EPISODES, stream

MOST_GAMES_A_MEMBER = 32

Figures = dict[str, np.ndarray]
"""By name, [member, episode]."""


def line_up(setting: Setting, team: str, player: Player, members: int) -> dict[str, Player]:
    """`player` against opponents that never change, so that scores can be ranked."""
    stand_in = setting.config.env.stand_in
    return {
        other: player
        if other == team
        else fixed_player(setting, other, stand_in if kind == LEARNED else kind, members)
        for other, kind in setting.players.items()
    }


class Match:
    """Every member plays the same episodes, one to a slot.

    Each is played to its end and no slot starts another, so short ones are not favoured.
    """

    def __init__(self, games: Games, members: int, seeds: np.ndarray, step_cap: int) -> None:
        self._games, self._members, self._step_cap = games, members, step_cap
        self._streams = [stream(seed, "evaluation") for seed in seeds.tolist()]
        slots = members * len(seeds)
        games.reset(np.arange(slots), np.tile(seeds, members))
        self.running = np.ones(slots, bool)
        self.returns = {team: np.zeros(slots) for team in games.spec.teams}
        self.figures: Figures = {
            "length": np.zeros(slots, np.int64),
            "capped": np.ones(slots, np.int64),
        }

    def _luck(self, team: str) -> np.ndarray:
        agents = self._games.spec.teams[team].agents
        return np.tile([episode.random(agents) for episode in self._streams], (self._members, 1, 1))

    def steps(
        self, players: Mapping[str, Player]
    ) -> Iterator[tuple[dict[str, View], dict[str, np.ndarray]]]:
        """Play to the end, yielding what the teams see and choose before each step."""
        games = self._games
        for step in range(1, self._step_cap + 1):
            views = games.observe()
            actions = {team: play(games, views[team], self._luck) for team, play in players.items()}
            yield views, actions
            outcome = games.step(actions, self.running)
            for team, rewards in outcome.rewards.items():
                self.returns[team] += rewards.sum(1) / rewards.shape[1] * self.running
            over = self.running & (outcome.ended | (step == self._step_cap))
            if over.any():
                self.figures["length"][over] = step
                self.figures["capped"][over & outcome.ended & ~outcome.truncated] = 0
                for name, values in games.figures().items():
                    self.figures.setdefault(name, np.zeros(len(over)))[over] = values[over]
                self.running = self.running & ~over
                if not self.running.any():
                    return


def score(
    setting: Setting, players: Mapping[str, Player], members: int, episodes: int, first_seed: int
) -> Figures:
    """The first learned team's figures, then each other one's from matches of its own."""
    rounds = -(-episodes // MOST_GAMES_A_MEMBER)
    seeds = first_seed + np.arange(rounds * -(-episodes // rounds)).reshape(rounds, -1)
    first, *others = setting.learned
    figures = _score_team(setting, first, players[first], members, seeds)
    for team in others:
        own = _score_team(setting, team, players[team], members, seeds)
        figures |= {f"{team}_scored_{name}": own[name] for name in ("return", "length")}
    return {name: values[:, :episodes] for name, values in figures.items()}


def _score_team(
    setting: Setting, team: str, player: Player, members: int, seeds_by_round: np.ndarray
) -> Figures:
    players = line_up(setting, team, player, members)
    rounds = []
    # New games each time, so that a score cannot depend on earlier ones, which a resume skips.
    with closing(setting.environment.make_games(members * seeds_by_round.shape[1])) as games:
        for seeds in seeds_by_round:
            match = Match(games, members, seeds, setting.step_cap)
            for _ in match.steps(players):
                pass
            by_team = {f"return_{name}": values for name, values in match.returns.items()}
            figures = {"return": match.returns[team], **match.figures}
            rounds.append(figures | by_team if len(by_team) > 1 else figures)
    return {
        name: np.hstack([one[name].reshape(members, -1) for one in rounds]) for name in rounds[0]
    }


def means(figures: Figures, member: int) -> dict[str, float]:
    return {name: statistics.fmean(values[member].tolist()) for name, values in figures.items()}


def random_score(setting: Setting) -> dict[str, float]:
    """Mean figures with every learned team played at random."""
    players = {team: fixed_player(setting, team, RANDOM, 1) for team in setting.learned}
    return means(
        score(setting, players, 1, setting.config.env.baseline_episodes, FINAL_EPISODES), 0
    )
