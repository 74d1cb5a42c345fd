"""What a program may have changed in an installed environment, which its workers would not see."""

import json
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import gymnasium
import numpy as np

from qsweep.pipeline.files import digest
from qsweep.pipeline.user_code.modules import LIBRARIES, is_users


def settings_digest(env_id: str, classes: Iterable[type]) -> str:
    """Of the id's registered kwargs, and of the installed classes and their modules.

    Only the known libraries' constants count, since another package's may differ at each import.
    """
    found: dict[str, Any] = {}
    registered = gymnasium.registry.get(env_id)
    if registered and str(registered.entry_point).partition(".")[0] in LIBRARIES:
        found["kwargs"] = registered.kwargs
    for kind in {base for layer in classes for base in layer.__mro__}:
        module = sys.modules.get(kind.__module__)
        if module is None or is_users(kind.__module__, getattr(module, "__file__", None)):
            continue
        is_known = kind.__module__.partition(".")[0] in LIBRARIES
        for owner in (kind, module):
            for name, value in vars(owner).items():
                if _is_users_function(value):
                    found[f"{owner.__name__}.{name}"] = (
                        value.__code__.co_code.hex(),
                        _constants(value),
                    )
                elif is_known and _is_constant(name, value):
                    found[f"{owner.__name__}.{name}"] = value
    return digest(json.dumps(sorted(found.items()), default=_plain, skipkeys=True))


def _is_users_function(value: Any) -> bool:
    # `functools.wraps` would lend it the library's module name, but not the library's globals.
    names = value.__globals__ if isinstance(value, FunctionType) else {}
    return is_users(names.get("__name__", ""), names.get("__file__"))


def _constants(function: FunctionType) -> list[Any]:
    return [value for value in function.__code__.co_consts if isinstance(value, int | float | str)]


def _is_constant(name: str, value: Any) -> bool:
    if name.startswith("_"):
        return False
    kinds = (int, float, list, tuple, dict, np.ndarray) if name.isupper() else float
    return isinstance(value, kinds)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else None
