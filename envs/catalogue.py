"""From an environment's id to its `Games`."""

import importlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import gymnasium
from gymnasium.envs import registration

from qsweep.envs import gymnasium_games, pettingzoo_games
from qsweep.envs.classic_control import BATCHED
from qsweep.envs.games import Games, GameSpec
from qsweep.envs.predator_prey.batch import PredatorPreyGames
from qsweep.errors import QsweepError, UserError

PREDATOR_PREY = "qsweep/PredatorPrey-v0"


@dataclass(frozen=True)
class Environment:
    """`id` is a Gymnasium id, `module:Id`, or `module:callable` for what no registry holds."""

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    scale_observations: bool = False
    atari: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def spec(self) -> GameSpec:
        if self.id == PREDATOR_PREY:
            return PredatorPreyGames(1, self.kwargs).spec
        probe = self.make_one()
        try:
            adapter = gymnasium_games if isinstance(probe, gymnasium.Env) else pettingzoo_games
            return adapter.describe(probe, self.id, self.scale_observations)
        finally:
            probe.close()

    def make_games(self, count: int, render: bool = False) -> Games:
        if self.id == PREDATOR_PREY:
            return PredatorPreyGames(count, self.kwargs)
        if self.id in BATCHED and not render and self.kwargs.keys() <= {"max_episode_steps"}:
            return BATCHED[self.id](count, self.spec)
        modes = self._probe_metadata.get("render_modes", ()) if render else ()
        make = partial(self.make_one, "rgb_array" if "rgb_array" in modes else None)
        if any(team.agents_leave for team in self.spec.teams.values()):
            return pettingzoo_games.PettingZooGames(self.id, make, count, self.spec)
        return gymnasium_games.GymnasiumGames(self.id, make, count, self.spec)

    @property
    def _probe_metadata(self) -> Mapping[str, Any]:
        probe = self.make_one()
        probe.close()
        return getattr(probe, "metadata", {})

    def make_one(self, render_mode: str | None = None) -> Any:
        """A Gymnasium environment, or a PettingZoo parallel one."""
        try:
            with warnings.catch_warnings():
                # Notes on newer versions of an id would repeat for every slot.
                warnings.simplefilter("ignore", DeprecationWarning)
                made = self._maker()(**({"render_mode": render_mode} if render_mode else {}))
        except QsweepError:
            raise
        except Exception as error:
            raise UserError(f"env.id {self.id} could not be made: {_reason(error)}") from error
        is_parallel = hasattr(made, "possible_agents") and not hasattr(made, "agent_iter")
        if not (isinstance(made, gymnasium.Env) or is_parallel):
            raise UserError(
                f"env.id {self.id} gave a {type(made).__name__}, which is neither a Gymnasium "
                "environment nor a PettingZoo parallel one."
            )
        return made

    def _maker(self) -> Callable[..., Any]:
        module_name, _, name = self.id.rpartition(":")
        module = importlib.import_module(module_name) if module_name else None
        if name not in gymnasium.registry:
            if callable(factory := getattr(module, name, None)):
                return partial(factory, **self.kwargs)
            importlib.import_module("ale_py")  # which registers its games
            name = _with_version(name)
        if name in gymnasium.registry and "ale_py" in str(gymnasium.spec(name).entry_point):
            from qsweep.envs.atari import Protocol, make_atari

            return partial(make_atari, name, Protocol(**self.atari), self.kwargs)
        return partial(gymnasium.make, name, **{"disable_env_checker": True, **self.kwargs})


def _with_version(name: str) -> str:
    """To Gymnasium, an id without a version means the latest."""
    namespace, game, version = registration.parse_env_id(name)
    if version is None:
        version = registration.find_highest_version(namespace, game)
    return registration.get_env_id(namespace, game, version)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, gymnasium.error.Error) else repr(error)
