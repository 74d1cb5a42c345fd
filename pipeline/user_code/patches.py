"""What a program has changed in installed code, which no other process would see."""

import importlib
import inspect
import json
import runpy
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from qsweep.files import digest
from qsweep.pipeline.user_code.modules import is_users_namespace, package_of
from qsweep.pipeline.user_code.program import CannotCarry

HOOKS_OF_THE_PROGRAM = {"builtins", "qsweep", "signal", "sys", "threading", "warnings"}
"""The modules in which a program's patches change no result."""
DEFAULT_DECIMAL_CONTEXT = (28, "ROUND_HALF_EVEN")
"""The precision and the rounding of the default context of `decimal`."""
REACHED_BY_ATTRIBUTE = ("numpy.random", "torch.nn", "torch.nn.functional", "gymnasium.spaces")
"""The submodules that code uses without importing them, as attributes of their packages."""


def _entries(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The variables of a module and of its package's classes in it, by their dotted names."""
    module = namespace["__name__"]
    package = package_of(module)
    for name, value in list(namespace.items()):
        yield f"{module}.{name}", value
        if issubclass(type(value), type) and package_of(str(value.__module__)) == package:
            for attribute, member in list(vars(value).items()):
                yield f"{module}.{name}.{attribute}", member


def _is_users(value: Any) -> bool:
    """Whether a value is a function, class or instance of the user's, or a mock."""
    kind = type(value)
    if kind in (staticmethod, classmethod, MethodType):
        return _is_users(value.__func__)
    if kind is property:
        return _is_users(value.fget)
    if kind is partial:
        return _is_users(value.func)
    if kind is FunctionType:
        # `functools.wraps` would lend it the library's module name, but not the library's globals.
        return is_users_namespace(value.__globals__)
    owner = value if issubclass(kind, type) else kind
    module = str(owner.__module__)
    if module == "unittest.mock":
        return True
    return is_users_namespace(getattr(sys.modules.get(module), "__dict__", {}))


def _installed(modules: Iterable[str]) -> Iterator[dict[str, Any]]:
    """The globals of each of these modules that is loaded, and neither the user's nor exempt."""
    for name in sorted(modules):
        namespace = getattr(sys.modules.get(name), "__dict__", None)
        is_exempt = package_of(name) in HOOKS_OF_THE_PROGRAM or name.startswith("unittest")
        if namespace and not (is_exempt or is_users_namespace(namespace)):
            yield namespace


def refuse_patches(modules: Collection[str]) -> None:
    """Raise `CannotCarry` if the program has put its own code or settings into these modules."""
    reached = [name for name in REACHED_BY_ATTRIBUTE if package_of(name) in modules]
    for namespace in _installed([*modules, *reached]):
        for name, value in _entries(namespace):
            if _is_users(value):
                raise CannotCarry(f"your program has patched {name}")
    packages = set(map(package_of, modules))
    decimal = sys.modules.get("decimal") if "decimal" in packages else None
    if (
        decimal
        and (decimal.getcontext().prec, decimal.getcontext().rounding) != DEFAULT_DECIMAL_CONTEXT
    ):
        raise CannotCarry("your program has changed the context of decimal")
    torch = sys.modules.get("torch") if "torch" in packages else None
    if torch and torch.get_default_dtype() != torch.float32:
        raise CannotCarry("your program has changed torch's default dtype")


def loaded_libraries(modules: Iterable[str], but: tuple[str, ...]) -> list[str]:
    """The modules among these that belong to installed packages, and that this process has loaded.

    Args:
        but: The prefixes of the names to leave out.
    """
    names = (namespace["__name__"] for namespace in _installed(modules))
    return [
        name
        for name in names
        if package_of(name) not in sys.stdlib_module_names and not name.startswith(but)
    ]


def constants(modules: Iterable[str]) -> dict[str, str]:
    """Digests of the public constants of these installed modules and their classes, by name."""
    digests: dict[str, str] = {}
    for namespace in _installed(modules):
        digests |= _constants_in(namespace)
    return digests


def constants_when_imported(modules: Iterable[str]) -> dict[str, str]:
    """Import these modules and return their `constants`. It is meant to run in a new process."""
    for module in modules:
        with suppress(ImportError):
            importlib.import_module(module)
    return constants(modules)


def has_other_constants(module: str) -> bool:
    """Whether a module that does nothing at its top now has other constants than its file gives."""
    if module not in sys.modules:
        return False
    installed = runpy.run_path(inspect.getfile(sys.modules[module]), run_name=f"{module}_anew")
    return list(_constants_in(installed).values()) != list(constants([module]).values())


def _constants_in(namespace: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: digest(json.dumps(value, default=plain, skipkeys=True))
        for name, value in _entries(namespace)
        if _is_constant(name.rpartition(".")[2], value)
    }


def _is_constant(name: str, value: Any) -> bool:
    if name.startswith("_"):
        return False
    is_table = name.isupper() and type(value) in (list, tuple, dict, np.ndarray)
    return is_table or type(value) in (bool, int, float, str)


def plain(value: Any) -> Any:
    """An array or NumPy scalar as plain data for JSON, and None for any other object."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else None
