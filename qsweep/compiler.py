"""The `kernel` decorator, which compiles a function with numba once for each machine.

Kernels are compiled without `fastmath`, so the compiler neither reorders a sum nor fuses a
multiplication with an addition. That is what makes their results the same on every CPU.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from filelock import FileLock
from llvmlite import binding
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger("qsweep")

CPU_FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
)
"""The instruction sets that kernels are compiled for, such as `+avx2,-avx512f`."""


def _cache_folder() -> Path:
    """Numba's own cache would miss an edit to a callee in another file, and a copied project."""
    package = Path(__file__).parent
    files = [*package.glob("*.py"), *package.glob("envs/**/*.py"), *package.glob("models/**/*.py")]
    digest = hashlib.sha256(
        f"{numba.__version__} {numba.config.CPU_NAME or binding.get_host_cpu_name()}".encode()
    )
    digest.update(CPU_FEATURES.encode())
    for source in map(Path.read_bytes, sorted(files)):
        if b"qsweep.compiler" in source:
            digest.update(source)
    return platformdirs.user_cache_path("qsweep") / "kernels" / digest.hexdigest()[:20]


CACHE_FOLDER = _cache_folder()


class CacheLocator:
    """Tells numba to keep a kernel in `CACHE_FOLDER`, wherever its source file lies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module = function.__module__

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "CacheLocator":
        return cls(function)

    def ensure_cache_path(self) -> None:
        CACHE_FOLDER.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(CACHE_FOLDER)

    def get_source_stamp(self) -> str:
        return CACHE_FOLDER.name

    def get_disambiguator(self) -> str:
        return self._module


class _TakeTurns(event.Listener):
    """Makes processes compile in turn, so that the second loads what the first has compiled."""

    def __init__(self) -> None:
        self._lock = FileLock(CACHE_FOLDER / "lock")

    def on_start(self, event: event.Event) -> None:
        if not self._lock.is_locked:
            # A forked process may not use the lock that it inherited.
            self._lock = FileLock(CACHE_FOLDER / "lock")
        self._lock.acquire()

    def on_end(self, event: event.Event) -> None:
        self._lock.release()


class _Announce(event.Listener):
    """Explains the wait, the first time that this process has to compile a kernel."""

    has_announced = False

    def on_start(self, event: event.Event) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if not self.has_announced and module.startswith("qsweep."):
            self.has_announced = True
            kept = "each at its first use" if _CAN_CACHE else f"as {CACHE_FOLDER} is not writable"
            logger.info("Compiling kernels for this CPU, %s. It takes under a minute.", kept)

    def on_end(self, event: event.Event) -> None:
        pass


with suppress(OSError):
    CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
_CAN_CACHE = os.access(CACHE_FOLDER, os.W_OK)
if _CAN_CACHE:
    event.register("numba:compiler_lock", _TakeTurns())
event.register("numba:compile", _Announce())


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, or load it from the cache."""
    locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{CacheLocator.__name__}"
    try:
        # Python's error model checks every division for zero, which stops loops being vectorised.
        compiled = numba.njit(
            function, cache=_CAN_CACHE, error_model="numpy", no_cfunc_wrapper=True
        )
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = locators
    return cast(Function, compiled)
