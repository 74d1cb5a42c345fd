"""Code that lives in the calling program, and how it travels to a run's process by value.

That is a script's or a notebook's own code, the modules that it has imported and may have changed,
and the environments that it has registered. An *item* of it is named `module`, `module:variable`
or `gymnasium.registry:Id`.
"""

import importlib
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gymnasium

from qsweep.files import slow_digest
from qsweep.pipeline.user_code import pickling
from qsweep.pipeline.user_code.modules import loaded_users_modules

REGISTRY = "gymnasium.registry"


class CannotCarry(Exception):
    """An item cannot be sent to another process. The message says which, and why."""


@dataclass(frozen=True)
class ModuleOutline:
    """One of the program's modules, without its values."""

    file: str | None
    path: list[str] | None
    """Where its submodules lie, if it is a package."""
    variables: set[str]


@dataclass(frozen=True)
class Outline:
    """What there is in the program to ask for."""

    modules: dict[str, ModuleOutline]
    env_ids: dict[str, str | None]
    """Each registered environment's entry point by its id, or None if that is no import path."""


@dataclass(frozen=True)
class Parcel:
    """Some items, ready to be sent."""

    outline: Outline
    data: bytes
    digests: dict[str, str] = field(default_factory=dict)
    """Each item's digest. It is a `slow_digest`, as a variable may hold a password."""
    strings: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    """The modules that the items use."""

    @property
    def has_own_code(self) -> bool:
        """Whether it holds more than registered environments that use no module of the user's."""
        is_registry = all(item.startswith(f"{REGISTRY}:") for item in self.digests)
        return not (is_registry and self.modules.isdisjoint(self.outline.modules))


class Program:
    """The calling program, with the modules that it had imported when a command began."""

    def __init__(self, imported: Collection[str]) -> None:
        self._imported = imported
        self._parcels: dict[tuple[str, ...], Parcel] = {}

    @cached_property
    def _modules(self) -> dict[str, ModuleType]:
        modules = loaded_users_modules()
        return {name: module for name, module in modules.items() if name in self._imported}

    @cached_property
    def outline(self) -> Outline:
        """The program's modules and registered environments, without their values."""
        modules = {}
        for name, module in self._modules.items():
            names = vars(module)
            path = list(names["__path__"]) if "__path__" in names else None
            modules[name] = ModuleOutline(names.get("__file__"), path, set(names))
        env_ids = {
            env_id: spec.entry_point if isinstance(spec.entry_point, str) else None
            for env_id, spec in gymnasium.registry.items()
            # qsweep has ALE register its games wherever one is needed.
            if not str(spec.entry_point).startswith("ale_py")
        }
        return Outline(modules, env_ids)

    def pack(self, items: Sequence[str]) -> Parcel:
        """Pickle some items, or raise `CannotCarry`.

        A command packs the same items once, so its runs get the same values.
        """
        key = tuple(items)
        if key not in self._parcels:
            self._parcels[key] = self._packed(key)
        return self._parcels[key]

    def _packed(self, items: Sequence[str]) -> Parcel:
        values = {item: self._value_of(item) for item in items}
        contents = {item: self._contents_of(item, value) for item, value in values.items()}
        try:
            data = pickling.dumps(values, self._modules)
        except Exception as error:
            raise CannotCarry(f"{', '.join(items)} cannot be pickled ({error})") from error
        # A second digest shows whether what was pickled is what the first one stands for.
        for item, value in values.items():
            if self._contents_of(item, value).digest != contents[item].digest:
                raise CannotCarry(f"{item} keeps changing, as if another thread wrote to it")
        return Parcel(
            outline=self.outline,
            data=data,
            digests={item: slow_digest(item, content.digest) for item, content in contents.items()},
            strings=set().union(*(content.strings for content in contents.values())),
            modules=set().union(*(content.modules for content in contents.values())),
        )

    def _value_of(self, item: str) -> Any:
        module, _, name = item.partition(":")
        if module == REGISTRY:
            return gymnasium.registry.get(name)
        if module not in self._modules:
            raise CannotCarry(f"{module} is not imported")
        return vars(self._modules[module]).get(name) if name else self._modules[module]

    def _contents_of(self, item: str, value: Any) -> pickling.Contents:
        try:
            return pickling.contents_of(value, self._modules)
        except Exception as error:
            raise CannotCarry(f"{item} cannot be pickled ({error})") from error


class RemoteProgram(Program):
    """The calling program as a worker knows it, from the parcel of its job."""

    def __init__(self, parcel: Parcel) -> None:
        self.outline = parcel.outline
        self._parcel = parcel

    def register_library_envs(self) -> None:
        """Register the parcel's environments, unless it holds a user's code.

        An environment without a user's code runs in the worker itself.
        """
        if not self._parcel.has_own_code:
            gymnasium.registry.update(_specs_among(pickling.loads(self._parcel.data)))

    def pack(self, items: Sequence[str]) -> Parcel:
        if lacking := set(items) - self._parcel.digests.keys():
            raise CannotCarry(f"{', '.join(sorted(lacking))} was not sent to the cluster")
        return self._parcel


class _StandIns(MetaPathFinder, Loader):
    """Imports each of the program's modules as an empty one, for a parcel to fill."""

    def __init__(
        self, modules: Mapping[str, ModuleOutline], ask_for: Callable[[str], None]
    ) -> None:
        self._modules = modules
        self._ask_for = ask_for

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        outline = self._modules[name]
        spec = ModuleSpec(name, self, origin=outline.file)
        spec.has_location = outline.file is not None
        spec.submodule_search_locations = outline.path
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_lacking, module.__name__)
        vars(module)["__dir__"] = partial(_listing, module.__name__)

    def listing(self, module: str) -> list[str]:
        """The names in a module, for which all of it must have been sent."""
        self._ask_for(module)
        return list(vars(sys.modules[module]))

    def lacking(self, module: str, name: str) -> Any:
        """Handle a name that a stand-in lacks: import a submodule, or ask for the missing item."""
        if f"{module}.{name}" in self._modules:
            return importlib.import_module(f"{module}.{name}")
        is_pythons = name in pickling.PROCESS_ENTRIES or name == "__annotations__"
        # `from module import *` looks for `__all__`, and else takes whatever is there.
        is_star = name == "__all__" and module != "__main__"
        is_there = is_star or (name in self._modules[module].variables and not is_pythons)
        if is_there and not pickling.is_pickling.get():
            self._ask_for(f"{module}:{name}" if module == "__main__" else module)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _stand_ins() -> _StandIns:
    return next(finder for finder in sys.meta_path if isinstance(finder, _StandIns))


def _lacking(module: str, name: str) -> Any:
    """A stand-in's `__getattr__`. It holds no state, so the module's digest is not disturbed."""
    return _stand_ins().lacking(module, name)


def _listing(module: str) -> list[str]:
    """A stand-in's `__dir__`."""
    return _stand_ins().listing(module)


def unpack(parcel: Parcel, ask_for: Callable[[str], None]) -> dict[str, Any]:
    """Make a parcel's items part of this new process, and return the environments that it has.

    Args:
        ask_for: The function to call with any other item that the code turns out to need. It
            returns only if that item has been sent already.
    """
    sys.meta_path.insert(0, _StandIns(parcel.outline.modules, ask_for))
    if "__main__" in parcel.outline.modules:
        del sys.modules["__main__"]
        # Without a spec, multiprocessing's own new processes run the script from its file.
        importlib.import_module("__main__").__spec__ = None
    # A module that this process imports may register an id which the program has too.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id in parcel.outline.env_ids.keys() - gymnasium.registry.keys():
        entry_point = partial(_ask_for_env, ask_for, env_id)
        gymnasium.registry[env_id] = gymnasium.envs.registration.EnvSpec(env_id, entry_point)
    values = pickling.loads(parcel.data)
    for item, value in values.items():
        module, _, name = item.partition(":")
        if name and module != REGISTRY:
            setattr(importlib.import_module(module), name, value)
    gymnasium.registry.update(_specs_among(values))
    return _specs_among(values)


def _specs_among(values: Mapping[str, Any]) -> dict[str, Any]:
    """The registered environments among some items, by id."""
    prefix = f"{REGISTRY}:"
    return {item[len(prefix) :]: spec for item, spec in values.items() if item.startswith(prefix)}


def _ask_for_env(ask_for: Callable[[str], None], env_id: str, /, **kwargs: Any) -> Any:
    """The entry point of an environment that the program has registered, but has not sent."""
    ask_for(f"{REGISTRY}:{env_id}")
