"""The `kernel` decorator, which compiles a function with numba once for each machine.

Kernels are compiled without `fastmath`, so the compiler neither reorders a sum nor fuses a
multiplication with an addition. That is what makes their results the same on every CPU.
"""

import hashlib
import importlib
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import platformdirs
from filelock import FileLock, Timeout
from llvmlite import binding
from numba.core import caching, codegen, compiler, event, registry
from numba.core.runtime import rtsys

from qsweep.packages import source_files

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
"""Numba's options for every kernel.

Python's error model would check every division for zero, which stops loops being vectorised.
"""
SECONDS_OF_SILENCE = 15
"""How long to wait for another process before saying so. One kernel compiles in less."""

logger = logging.getLogger("qsweep")

CPU_FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
)
"""The instruction sets that kernels are compiled for, such as `+avx2,-avx512f`."""


def _cache_folder() -> Path:
    """The folder for compiled kernels, named by a digest of their source, numba and the CPU.

    Numba's own cache would miss an edit to a callee in another file, and a copied project.
    """
    sources = {
        name: path.read_bytes().replace(b"\r\n", b"\n") for name, path in source_files().items()
    }
    counted = {name for name, code in sources.items() if re.search(rb"@(kernel|intrinsic)\n", code)}
    # Compiled code also holds the constants that it imports, and what an intrinsic's helpers write.
    for source in [sources[name] for name in counted]:
        imports = re.findall(rb"from qsweep\.([\w.]+) import (\([^)]*|.*)", source)
        for module, names in imports:
            imports_a_constant = re.search(rb"\b[A-Z][A-Z_\d]+\b", names)
            if b"kernels." in module or imports_a_constant:
                counted.add(module.decode().replace(".", "/") + ".py")
    cpu_name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    digest = hashlib.sha256(f"{numba.__version__} {cpu_name}".encode())
    digest.update(CPU_FEATURES.encode())
    for name in sorted((counted & sources.keys()) | {"compiler.py"}):
        digest.update(sources[name])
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
        try:
            self._lock.acquire(timeout=SECONDS_OF_SILENCE)
        except Timeout:
            logger.warning("Waiting for another process to compile kernels into %s.", CACHE_FOLDER)
            self._lock.acquire()
        except OSError:
            pass  # The folder is gone or the disk is full, so each process compiles for itself.

    def on_end(self, event: event.Event) -> None:
        self._lock.release()


class _Cache(caching.FunctionCache):
    """A cache of kernels in which a damaged file or a full disk costs only a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba's own method would first load all of its compiler, which takes half a second.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _Announce(event.Listener):
    """Explains the wait, the first time that this process has to compile a kernel."""

    has_announced = False

    def on_start(self, event: event.Event) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if not self.has_announced and module.startswith("qsweep."):
            self.has_announced = True
            detail = "each at its first use" if _CAN_CACHE else f"as {CACHE_FOLDER} is not writable"
            logger.info("Compiling kernels for this CPU, %s. It takes under a minute.", detail)

    def on_end(self, event: event.Event) -> None:
        pass


with suppress(OSError):
    CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
_CAN_CACHE = os.access(CACHE_FOLDER, os.W_OK)
if _CAN_CACHE:
    event.register("numba:compiler_lock", _TakeTurns())
event.register("numba:compile", _Announce())


class _Unoptimised(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into its callers, and so never becomes machine code."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _CalleeCompiler(compiler.Compiler):
    """Compiles a kernel into an `_Unoptimised` library, for other kernels to link in."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)


class _Kernel(registry.CPUDispatcher):
    """A compiled function that Python calls directly, and other kernels through its `_callee`.

    Numba would optimise a callee on its own, and then again within each kernel above it, which
    doubles the time that compiling takes.
    """

    @cached_property
    def _callee(self) -> Any:
        options = {**OPTIONS, "no_cpython_wrapper": True, "pipeline_class": _CalleeCompiler}
        return numba.njit(self.py_func, **options)

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self._callee)


_KERNELS: dict[tuple[str, str], _Kernel] = {}


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, or load it from the cache."""
    if numba.config.DISABLE_JIT:
        return function
    locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{CacheLocator.__name__}"
    try:
        compiled = _Kernel(function, targetoptions={**OPTIONS, "nopython": True})
        if _CAN_CACHE:
            compiled._cache = _Cache(function)  # As `cache=True` does, with numba's own class.
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = locators
    _KERNELS[function.__module__, function.__qualname__] = compiled
    return cast(Function, compiled)


def loaded_kernels() -> set[tuple[str, str, Any]]:
    """The module, name and signature of each kernel that this process has called."""
    return {(*name, types) for name, kernel in _KERNELS.items() for types in kernel.signatures}


def load_kernel(module: str, name: str, signature: Any) -> None:
    """Load one of another process's `loaded_kernels`, so that its first call does not wait."""
    importlib.import_module(module)
    _KERNELS[module, name].compile(signature)
