"""From an environment's id to its `VectorEnv`."""

import importlib
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import gymnasium
from gymnasium.envs import registration

from qsweep.envs.adapters import gymnasium as gymnasium_adapter
from qsweep.envs.adapters import pettingzoo as pettingzoo_adapter
from qsweep.envs.adapters.gymnasium import wrappers_of
from qsweep.envs.classic_control.vector import SYSTEMS, ClassicControlVectorEnv
from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv
from qsweep.envs.vector import EnvSpec, VectorEnv
from qsweep.errors import QsweepError, UserError

PREDATOR_PREY = "qsweep/PredatorPrey-v0"
EXACT_MODULES = ("qsweep.envs.", "gymnasium.envs.toy_text.", "gymnasium.wrappers.common")
"""Their environments and wrappers use only integers and exactly rounded arithmetic."""


@dataclass(frozen=True)
class EnvFactory:
    """`id` is a Gymnasium id, `module:Id`, or `module:callable` for what no registry holds."""

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    scale_observations: bool = False
    atari: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def spec(self) -> EnvSpec:
        if self.id == PREDATOR_PREY:
            return PredatorPreyVectorEnv(1, self.kwargs).spec
        probe = self.make_single()
        try:
            adapter = gymnasium_adapter if isinstance(probe, gymnasium.Env) else pettingzoo_adapter
            return adapter.describe(probe, self.id, self.scale_observations)
        finally:
            probe.close()

    def make_vector(self, count: int, render: bool = False) -> VectorEnv:
        if self.id == PREDATOR_PREY:
            return PredatorPreyVectorEnv(count, self.kwargs)
        if self._is_classic_control:
            painter = partial(self.make_single, "rgb_array")
            return ClassicControlVectorEnv(self.id, painter, count, self.spec)
        modes = self._probe_metadata.get("render_modes", ()) if render else ()
        make = partial(self.make_single, "rgb_array" if "rgb_array" in modes else None)
        if any(team.agents_leave for team in self.spec.teams.values()):
            return pettingzoo_adapter.PettingZooVectorEnv(self.id, make, count, self.spec)
        return gymnasium_adapter.GymnasiumVectorEnv(self.id, make, count, self.spec)

    @property
    def _is_classic_control(self) -> bool:
        return self.id in SYSTEMS and self.kwargs.keys() <= {"max_episode_steps"}

    @cached_property
    def why_not_portable(self) -> str | None:
        """Why episodes may differ from one kind of CPU to another, unless they cannot."""
        if self.id == PREDATOR_PREY or self._is_classic_control:
            return None
        modules = {kind.__module__ for kind in self.classes()}
        if any(module.startswith("gymnasium.envs.box2d") for module in modules):
            return f"{self.id} is simulated by Box2D"
        if ":" in self.id or not all(module.startswith(EXACT_MODULES) for module in modules):
            return f"the environment {self.id} is not qsweep's own code"
        return None

    def classes(self) -> list[type]:
        """The class of the environment itself, and those of its wrappers."""
        with closing(self.make_single()) as probe:
            return [type(one) for one in (getattr(probe, "unwrapped", probe), *wrappers_of(probe))]

    @property
    def _probe_metadata(self) -> Mapping[str, Any]:
        probe = self.make_single()
        probe.close()
        return getattr(probe, "metadata", {})

    def make_single(self, render_mode: str | None = None) -> Any:
        """A Gymnasium environment, or a PettingZoo parallel one."""
        try:
            with warnings.catch_warnings():
                # Notes on newer versions of an id would repeat for every environment.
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
            from qsweep.envs.adapters.atari import Protocol, make_atari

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
