"""What a config says about its environment: the games, who plays each team, and their tasks."""

import json
from dataclasses import dataclass
from functools import lru_cache

from qsweep.envs.catalogue import Environment
from qsweep.envs.games import GameSpec
from qsweep.errors import UserError
from qsweep.models.task import Task
from qsweep.pipeline.config.schema import Config

LEARNED, RANDOM, SCRIPTED = "learned", "random", "scripted"
DEFAULT_STEP_CAP = 1000


@dataclass(frozen=True)
class Setting:
    config: Config
    environment: Environment
    players: dict[str, str]
    """By team: learned, random, scripted, or the path of a policy file."""

    @property
    def spec(self) -> GameSpec:
        return self.environment.spec

    @property
    def learned(self) -> list[str]:
        """The first of these is the team whose score is the run's."""
        return [team for team, player in self.players.items() if player == LEARNED]

    @property
    def step_cap(self) -> int:
        limits = [self.config.evaluate.max_episode_steps, self.spec.step_limit]
        return min((limit for limit in limits if limit), default=DEFAULT_STEP_CAP)

    def task(self, team: str) -> Task:
        about, agent = self.spec.teams[team], self.config.agent
        return Task(
            about.encoder.shape,
            about.encoder.dtype,
            len(about.action_names),
            about.agents,
            about.encoder.pixels,
            about.stacked_frames,
            about.masked and agent.use_action_mask,
            about.agents_leave,
            about.state_size if agent.mixer == "qmix" else 0,
        )


def make_setting(config: Config) -> Setting:
    env = config.env
    environment = _environment(
        json.dumps([env.id, env.kwargs, env.scale_observations, env.atari.model_dump()])
    )
    teams = environment.spec.teams
    for team in env.teams.keys() - teams.keys():
        raise UserError(f"env.teams: {env.id} has no team {team!r}. It has: {', '.join(teams)}.")
    players = {team: env.teams.get(team, RANDOM) for team in teams}
    if LEARNED not in players.values():
        unassigned = [team for team in teams if team not in env.teams]
        if not unassigned:
            raise UserError("env.teams: at least one team must be learned.")
        players[unassigned[0]] = LEARNED
    setting = Setting(config, environment, players)
    stands_in = len(setting.learned) > 1 and env.stand_in == SCRIPTED
    for team, player in players.items():
        if (player == SCRIPTED or (stands_in and player == LEARNED)) and not teams[team].scripted:
            raise UserError(f"env.teams: {env.id} has no script to play {team!r}.")
        if player == LEARNED and config.agent.mixer == "qmix" and not teams[team].state_size:
            raise UserError(f"agent.mixer: qmix needs a team game's state, and {env.id} has none.")
    return setting


@lru_cache(maxsize=32)
def _environment(arguments: str) -> Environment:
    """One for equal settings, since finding its spec builds an instance, which can be slow."""
    return Environment(*json.loads(arguments))
