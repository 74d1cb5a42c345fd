"""From an environment's id to its `VectorEnv`."""

import inspect
import logging
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import gymnasium
from gymnasium.vector import VectorEnv as GymnasiumVector

from qsweep.envs.actions import Layout
from qsweep.envs.adapters import gymnasium as gymnasium_adapter
from qsweep.envs.adapters import pettingzoo as pettingzoo_adapter
from qsweep.envs.adapters import turn_based, vector_checks
from qsweep.envs.adapters.gymnasium_vector import BatchedVectorEnv
from qsweep.envs.adapters.mujoco import has_opengl
from qsweep.envs.adapters.randomness import IsolatedRandomness, shared_generators
from qsweep.envs.adapters.sequential import SequentialVectorEnv
from qsweep.envs.classic_control.vector import SYSTEMS, ClassicControlVectorEnv
from qsweep.envs.construction import CONSTRUCTION_SEED, Constructor
from qsweep.envs.fixed_size import with_fixed_size
from qsweep.envs.images import Images
from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv
from qsweep.envs.probe import PROBE_STEPS, ProbeCache, RandomPlayProbe
from qsweep.envs.spaces import ScaleObservations
from qsweep.envs.vector import EnvSpec, Seeding, TeamSpec, VectorEnv
from qsweep.envs.wrappers import is_library_class, layers_of, without_running_statistics
from qsweep.errors import UserError
from qsweep.from_env import resolved

PREDATOR_PREY = "qsweep/PredatorPrey-v0"
EXACT_MODULES = ("qsweep.envs.", "gymnasium.envs.toy_text.", "gymnasium.wrappers.common")
"""Modules whose environments and wrappers use only integers and exactly rounded arithmetic."""
NOT_NORMALISED = (
    "is wrapped in NormalizeReward, which is left out so that scores are in the task's own units. "
    "agent.reward_scale scales the rewards that are learned from."
)

Result = TypeVar("Result")

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Probe:
    """What a first instance of an environment has shown. It holds none of that instance's code."""

    spec: EnvSpec
    probe_cache: ProbeCache
    layer_modules: Collection[str] = ()
    """The modules that define the environment itself and its wrappers."""
    base_modules: Collection[str] = ()
    """The `layer_modules`, and the modules that define the layers' base classes."""
    packages: frozenset[str] = frozenset()
    """The top-level modules that define it and its wrappers, or that their modules import."""
    is_as_installed: bool = True
    """Whether a kernel that was written from the installed code may stand in for it."""


def call_here(function: Callable[["EnvFactory"], Any], factory: "EnvFactory") -> Any:
    """Call a function of the factory in this process, which is the default `EnvFactory.call`."""
    return function(factory)


@dataclass(frozen=True, eq=False)
class EnvFactory:
    """Describes an environment, and makes instances and vectors of it.

    `id` is a Gymnasium id, `module:Id`, or `module:callable` for what no registry holds. A
    callable that takes `num_envs` may return a vector environment, as `envpool:Task` does.
    """

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    scale_observations: ScaleObservations = False
    atari: Mapping[str, Any] = field(default_factory=dict)
    apart: Collection[str] = ()
    """The agents of a PettingZoo game that are each a team of their own."""
    wrappers: Sequence[tuple[str, Mapping[str, Any]]] = ()
    """Each wrapper's import path and kwargs, from the innermost."""
    info_metrics: Sequence[str] = ()
    images: Images = Images.BYTES
    reset_options: Mapping[str, Any] = field(default_factory=dict)
    layout: Layout = field(default_factory=Layout)
    probe_steps: int = PROBE_STEPS
    probe_cache: ProbeCache = field(default_factory=ProbeCache, repr=False)
    call: Callable[[Callable[["EnvFactory"], Any], "EnvFactory"], Any] = field(
        default=call_here, repr=False
    )
    """Calls a function of this factory wherever the environment's code may run."""

    @property
    def _is_plain(self) -> bool:
        return not (self.wrappers or self.info_metrics or self.reset_options)

    @property
    def _constructor(self) -> Constructor:
        shown = self.probe_cache.shown_warnings
        return Constructor(self.id, self.kwargs, self.atari, self.wrappers, shown)

    @cached_property
    def probe(self) -> Probe:
        """What a first instance shows. That instance is made once, through `call`."""
        probe: Probe = self.call(EnvFactory.make_probe, self)
        self.probe_cache.update(probe.probe_cache)
        return probe

    @property
    def spec(self) -> EnvSpec:
        return self.probe.spec

    def run(self, function: Callable[["EnvFactory"], Result]) -> Result:
        """Call a function that makes instances, with no probe before it in the same process."""
        self.probe  # noqa: B018
        return self.call(function, self)

    def make_probe(self) -> Probe:
        """Make a first instance in this process, and find out what it is like."""
        if self.id == PREDATOR_PREY:
            if not self._is_plain:
                raise UserError(
                    "For env.wrappers, env.reset_options or env.info_metrics, name the game as "
                    "env.id: qsweep.envs.predator_prey:parallel_env."
                )
            return Probe(self.make_vector(1).spec, ProbeCache())
        generators = shared_generators()
        probe, was_normalised = self._make_ready(None, generators)
        may_step = self.probe_steps > 0 and repr(self) not in self.probe_cache.played
        with closing(probe):
            with self._constructor.warning_once(), vector_checks.first_instance(probe) as instance:
                classes = {type(layer) for layer in (*layers_of(probe), *layers_of(instance))}
                spec = self._describe(probe, instance, may_step)
                teams = {name: self._encoded(team, instance) for name, team in spec.teams.items()}
            spec = replace(spec, teams=teams, info_metrics=tuple(self.info_metrics))
            if was_normalised:
                spec = replace(spec, warnings=(*spec.warnings, NOT_NORMALISED))
            is_known = ":" not in self.id and all(map(is_library_class, classes))
            if not (is_known and self._is_plain):
                spec = self._probed(probe, spec)
        if spec.resets:
            self._check_vector(spec)
        elif not all(map(is_library_class, classes)):
            # This would show nothing of a vector, whose batched spaces draw as they are built.
            untouched = shared_generators()
            untouched.seed(CONSTRUCTION_SEED)
            spec = replace(spec, draws_when_made=generators.states() != untouched.states())
        modules = {kind.__module__ for kind in classes}
        return Probe(
            spec=spec,
            probe_cache=self.probe_cache,
            layer_modules=modules,
            base_modules={base.__module__ for kind in classes for base in kind.__mro__},
            packages=_packages_of(modules),
        )

    def _check_vector(self, spec: EnvSpec) -> None:
        """Refuse what cannot be done with a vector environment of this spec."""
        assert spec.resets
        if spec.one_instance:
            raise UserError(
                f"A second vector of {self.id} cannot be made while the first is open, and "
                "evaluation needs one of its own."
            )
        is_pool = spec.resets.seeding is Seeding.ENVIRONMENT
        if self.reset_options and (is_pool or not spec.resets.is_partial):
            raise UserError(
                f"env.reset_options would not reach the episodes that {self.id} starts by itself. "
                "Pass them through env.kwargs, or give it the autoreset_mode DISABLED."
            )

    def _describe(self, env: Any, instance: Any, may_step: bool) -> EnvSpec:
        """The spec of an environment, from the adapter for its API.

        Args:
            instance: The environment's `first_instance`.
        """
        if isinstance(env, GymnasiumVector):
            return vector_checks.describe(env, instance, self.id, self.layout, may_step)
        if isinstance(env, gymnasium.Env):
            return gymnasium_adapter.describe(env, self.id, self.layout, may_step)
        if turn_based.is_turn_based(env):
            return turn_based.describe(env, self.id, self.layout)
        return pettingzoo_adapter.describe(env, self.id, self.layout, self.apart, may_step)

    def _encoded(self, team: TeamSpec, probe: Any) -> TeamSpec:
        """The team's spec with this factory's encoding, and the state size that follows."""
        reads_cells = self.images is Images.BYTES_BUT_CELLS
        space = with_fixed_size(team.observation_space, probe, team.actions.choices, reads_cells)
        team = replace(
            team, observation_space=space, scaled=self.scale_observations, images=self.images
        )
        if team.encoder.pixels or not team.agents_leave:
            return team
        # A global state is optional in PettingZoo, so mixers get what the whole team sees.
        return replace(team, state_size=team.agents * team.encoder.shape[0])

    def _probed(self, probe: Any, spec: EnvSpec) -> EnvSpec:
        """The spec with what random play shows, which is played only if the cache lacks it."""
        played = self.probe_cache.played
        key = repr(self)
        if key not in played:
            envs: SequentialVectorEnv | BatchedVectorEnv
            if spec.resets:
                envs = BatchedVectorEnv(self.id, probe, spec)
            else:
                envs = _adapter_for(spec)(self.id, lambda: probe, 1, spec)
            played[key] = RandomPlayProbe.play(
                self.id, probe, envs, self.probe_steps, self.make_single
            )
        return played[key].added_to(spec)

    def make_vector(
        self, count: int, render: bool = False, takes_options: bool = False
    ) -> VectorEnv:
        """A vector of `count` environments.

        Args:
            render: Whether to make them able to draw, where the environment supports it.
            takes_options: Whether it must have `reset_with`. See `why_no_options` first.
        """
        if self.id == PREDATOR_PREY:
            return PredatorPreyVectorEnv(count, resolved(self.kwargs))
        if self._is_classic_control and not takes_options:
            painter = partial(self.make_single, "rgb_array")
            return ClassicControlVectorEnv(self.id, painter, count, self.spec)
        spec = self.spec
        render_mode = "rgb_array" if render and self._can_draw() else None
        if spec.resets:
            vector, _ = self._make_ready(render_mode, shared_generators(), count)
            return BatchedVectorEnv(self.id, vector, spec)
        make = partial(self.make_single, render_mode)
        return _adapter_for(spec)(self.id, make, count, spec)

    @property
    def is_compiled(self) -> bool:
        """Whether its vector is one of qsweep's own, which steps without Python."""
        return self.id == PREDATOR_PREY or self._is_classic_control

    @property
    def why_no_options(self) -> str | None:
        """Why an episode cannot be given reset options of its own, unless it can."""
        if self.spec.resets:
            return (
                f"{self.id} is a vector environment, which takes one set of options for all its "
                "episodes. Put the list into one of evaluate.conditions whose env.id is the "
                "single environment"
            )
        is_unwrapped_atari = "atari" in self.spec.notes and not (self.wrappers or ":" in self.id)
        if is_unwrapped_atari or self.id == PREDATOR_PREY:
            return (
                f"{self.id} reads no reset options. To score it with other env.kwargs, use "
                "evaluate.conditions"
            )
        return None

    def _can_draw(self) -> bool:
        with closing(self.make_single()) as probe:
            if "rgb_array" not in getattr(probe, "metadata", {}).get("render_modes", ()):
                return False
        try:
            painter = self.make_single("rgb_array")
        except UserError as error:
            logger.warning(
                "For an image of the game, %s must take render_mode and pass it on. With it, %s",
                self.id,
                error,
            )
            return False
        with closing(painter):
            is_mujoco = hasattr(layers_of(painter)[-1], "mujoco_renderer")
            return not is_mujoco or has_opengl(painter, self.id)

    @property
    def _is_classic_control(self) -> bool:
        if not (self._is_plain and self.id in SYSTEMS):
            return False
        return self.kwargs.keys() <= {"max_episode_steps"} and self.probe.is_as_installed

    @cached_property
    def why_not_portable(self) -> str | None:
        """Why episodes may differ from one kind of CPU to another, unless they cannot."""
        if self.id == PREDATOR_PREY or self._is_classic_control:
            return None
        modules = self.probe.layer_modules
        if any(module.startswith("gymnasium.envs.box2d") for module in modules):
            return f"{self.id} is simulated by Box2D"
        if (
            ":" in self.id
            or self.wrappers
            or not self.probe.is_as_installed
            or not all(module.startswith(EXACT_MODULES) for module in modules)
        ):
            return f"the environment {self.id} is not qsweep's own code"
        return None

    def make_single(self, render_mode: str | None = None) -> Any:
        """A Gymnasium environment, a PettingZoo one, or a Gymnasium vector of one environment."""
        return self._make_ready(render_mode, shared_generators())[0]

    def _make_ready(
        self, render_mode: str | None, generators: IsolatedRandomness, num_envs: int = 1
    ) -> tuple[Any, bool]:
        """An instance with its reset options, without NormalizeReward, and whether it had that.

        Args:
            num_envs: The size of the instance, if it is a vector.
        """
        wrapped = self._constructor.make(render_mode, generators, num_envs)
        env, was_normalised = without_running_statistics(wrapped, self.id)
        if given := self.reset_options:
            # A wrapper class would be needed for each of Gymnasium's and PettingZoo's three APIs.
            reset = env.reset
            env.reset = lambda *, seed, options={}: reset(
                seed=seed, options={**resolved(given), **options}
            )
        return env, was_normalised


def _packages_of(modules: Collection[str]) -> frozenset[str]:
    """The top-level packages of these modules, and of what they define or import."""
    used = set()
    for module in modules:
        namespace = getattr(sys.modules.get(module), "__dict__", {})
        imported = [_module_of(value) for value in list(namespace.values())]
        if module != "__main__":
            used |= {name.partition(".")[0] for name in (module, *imported)}
    return frozenset(used - {""})


def _module_of(value: object) -> str:
    if inspect.ismodule(value):
        return value.__name__
    if inspect.isclass(value) or inspect.isfunction(value):
        return value.__module__ or ""
    return ""


def _adapter_for(spec: EnvSpec) -> type[SequentialVectorEnv]:
    if spec.turn_based:
        return turn_based.TurnBasedVectorEnv
    if any(team.agents_leave for team in spec.teams.values()):
        return pettingzoo_adapter.PettingZooVectorEnv
    return gymnasium_adapter.GymnasiumVectorEnv
