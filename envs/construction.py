"""Making one instance of an environment from its id, kwargs and wrappers."""

import importlib
import inspect
import logging
import pkgutil
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs import registration
from gymnasium.vector import VectorEnv as GymnasiumVector

from qsweep.envs.adapters import envpool, old_api
from qsweep.envs.adapters.mujoco import prepare_mujoco
from qsweep.envs.adapters.randomness import IsolatedRandomness
from qsweep.errors import QsweepError, UserError, in_users_code
from qsweep.from_env import resolved

CONSTRUCTION_SEED = 0
"""The seed for what an environment draws as it is built, which every instance must share."""

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Constructor:
    """Makes instances of an environment. All but the last field are those of an `EnvFactory`."""

    id: str
    kwargs: Mapping[str, Any]
    atari: Mapping[str, Any]
    wrappers: Sequence[tuple[str, Mapping[str, Any]]]
    shown_warnings: set[str]
    """The warnings of constructors that the command has shown, to which new ones are added."""

    def make(self, render_mode: str | None, generators: IsolatedRandomness, num_envs: int) -> Any:
        """A new instance in its wrappers.

        Args:
            generators: The generators that it may draw from, which get `CONSTRUCTION_SEED`.
            num_envs: The size of the instance, if it is a vector.
        """
        try:
            with self.warning_once(), generators.seeded(CONSTRUCTION_SEED):
                make = partial(
                    self._maker(), **({"render_mode": render_mode} if render_mode else {})
                )
                env = self._of_size(make, num_envs)
                for name, kwargs in self.wrappers:
                    env = _wrapped(env, name, resolved(kwargs))
        except (QsweepError, MemoryError):
            raise
        except Exception as error:
            raise UserError(f"env.id {self.id} could not be made: {_reason(error)}") from error
        if not (
            isinstance(env, gymnasium.Env | GymnasiumVector) or hasattr(env, "possible_agents")
        ):
            raise UserError(f"env.id {self.id} gave a {type(env).__name__}, which {_flaw(env)}")
        return env

    def _of_size(self, make: "partial[Any]", num_envs: int) -> Any:
        """What `make` returns, which if it is a vector has this many environments."""
        is_single = inspect.isclass(make.func) and issubclass(make.func, gymnasium.Env)
        takes_size = not (is_single or "num_envs" in self.kwargs)
        parameter = _parameters_of(make).get("num_envs") if takes_size else None
        env = envpool.with_seeded_pool(make(num_envs=num_envs) if parameter else make())
        if not isinstance(env, GymnasiumVector):
            if parameter and parameter.default not in (parameter.empty, num_envs):
                env.close()  # The name means something else here, so its default must hold.
                return make()
            return env
        if not parameter or env.num_envs != num_envs:
            env.close()
            raise UserError(
                f"env.id {self.id} gave a vector environment, whose size qsweep must choose. It "
                "must have a parameter num_envs and obey it. Set that as env.num_envs, and not in "
                "env.kwargs."
            )
        return env

    @contextmanager
    def warning_once(self) -> Iterator[None]:
        """A context that logs each of Python's warnings, unless the command has shown it."""
        shown = self.shown_warnings

        def show(message: Warning | str, *place: Any, **options: Any) -> None:
            if str(message) not in shown:
                shown.add(str(message))
                logger.warning("%s warns: %s", self.id, without_decoration(message))

        with warnings.catch_warnings():
            # Gymnasium's note that an id has a newer version is no fault of the environment.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.showwarning = show
            yield

    def _maker(self) -> Callable[..., Any]:
        """The function that makes the environment without `wrappers`. It may take `render_mode`."""
        module_name, _, name = self.id.rpartition(":")
        kwargs = resolved(self.kwargs)
        if module_name == envpool.PACKAGE:
            return partial(envpool.make_pool, name, **kwargs)
        module = importlib.import_module(module_name) if module_name else None
        if self.id.startswith("MinAtar/"):
            if not find_spec("minatar"):
                raise UserError(f"{self.id} needs the MinAtar package: `pip install MinAtar`.")
            from qsweep.envs.adapters.minatar import make_minatar

            return partial(make_minatar, name, kwargs)
        if name not in gymnasium.registry:
            if callable(factory := getattr(module, name, None)):
                return partial(factory, **kwargs)
            importlib.import_module("ale_py")  # The import registers ALE's games.
            name = _with_version(name)
        entry_point = str(gymnasium.spec(name).entry_point) if name in gymnasium.registry else ""
        if entry_point.startswith("gymnasium.envs.mujoco"):
            prepare_mujoco(name)
        if "ale_py" in entry_point:
            from qsweep.envs.adapters.atari import Protocol, make_atari

            return partial(make_atari, name, Protocol(**self.atari), kwargs)
        return partial(gymnasium.make, name, **{"disable_env_checker": True, **kwargs})


def without_decoration(warning: Warning | str) -> str:
    """The text of a warning, without the colour and the prefix that Gymnasium gives its own."""
    return re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning))


def _parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # A compiled class may have no signature.
        return {}


def _wrapped(env: Any, name: str, kwargs: Mapping[str, Any]) -> Any:
    try:
        return pkgutil.resolve_name(name)(env, **kwargs)
    except Exception as error:
        env.close()
        message = f"env.wrappers: {name} failed: {in_users_code(error)}"
        if isinstance(env, GymnasiumVector):
            message += "\nA vector environment takes wrappers like gymnasium.wrappers.vector's."
        raise UserError(message) from error


def _flaw(env: Any) -> str:
    """Why this object is no usable environment, as the end of a sentence about it."""
    if hasattr(env, "num_envs"):
        return "is a vector environment, but no subclass of gymnasium.vector.VectorEnv."
    if hasattr(env, "step") and hasattr(env, "action_space"):
        return old_api.ADVICE
    return "is neither a Gymnasium environment nor a PettingZoo one."


def _with_version(name: str) -> str:
    """The id with a version. To Gymnasium, an id without one means the latest."""
    namespace, game, version = registration.parse_env_id(name)
    if version is None:
        version = registration.find_highest_version(namespace, game)
    return registration.get_env_id(namespace, game, version)


def _reason(error: Exception) -> str:
    if isinstance(error, gymnasium.error.UnregisteredEnv):
        return f"{error} If a package registers it, name its module too, as module:Id."
    return str(error) if isinstance(error, gymnasium.error.Error) else in_users_code(error)
