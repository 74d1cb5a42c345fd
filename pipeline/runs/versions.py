"""The installed versions of the libraries that results depend on."""

import inspect
import platform
import sys
from functools import cache, lru_cache
from importlib import metadata

from qsweep.envs.registry import PREDATOR_PREY, EnvFactory

LIBRARIES = (
    "torch",
    "numpy",
    "numba",
    "gymnasium",
    "ale-py",
    "opencv-python-headless",
    "pettingzoo",
)
ALREADY_COUNTED = {"qsweep", "torch", "numpy", "gymnasium", "pettingzoo", "ale_py", "pygame"}
"""Modules of `LIBRARIES`, and the one that only draws."""

installed_version = cache(metadata.version)


def library_versions() -> dict[str, str]:
    versions = {name: installed_version(name) for name in LIBRARIES}
    return {"python": ".".join(platform.python_version_tuple()[:2]), **versions}


@lru_cache(maxsize=32)
def environment_packages(env: EnvFactory) -> dict[str, str]:
    """The packages that define the environment and its wrappers, or that their modules import."""
    if env.id == PREDATOR_PREY:
        return {}
    used = set()
    for module in {kind.__module__ for kind in env.classes()}:
        imported = map(_module_of, getattr(sys.modules.get(module), "__dict__", {}).values())
        used |= {name.partition(".")[0] for name in (module, *imported)}
    names = {name for name in LIBRARIES if name.replace("-", "_") in used - {"torch", "numpy"}}
    if others := used - ALREADY_COUNTED - sys.stdlib_module_names - {""}:
        names |= {name for module in others for name in _distributions().get(module, ())}
    return {name: installed_version(name) for name in sorted(names)}


def _module_of(value: object) -> str:
    if inspect.ismodule(value):
        return value.__name__
    return (value.__module__ or "") if inspect.isclass(value) or inspect.isfunction(value) else ""


_distributions = cache(metadata.packages_distributions)
