"""Pickling a user's code by value, to send it to another process or to take its digest.

The bytes only ever go to a process that qsweep has started. They are never stored.
"""

import dis
import functools
import gc
import hashlib
import importlib
import io
import marshal
import os
import pickle
import pkgutil
import random
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle
from numba.core.dispatcher import Dispatcher

MAX_BYTES = 2**28
"""The size limit of a pickle. Each new process gets a copy, so more would not pay."""
MAX_VIEWED_BYTES = 2**24
"""The size up to which an array travels with a view of it. A larger one is a data set."""
LOOKS_UP_GLOBALS = {"globals", "eval", "exec"}
PROCESS_ENTRIES = {
    "__builtins__",
    "__cached__",
    "__file__",
    "__loader__",
    "__path__",
    "__spec__",
    "__warningregistry__",
    "__slotnames__",
    "__firstlineno__",
    "_cloudpickle_submodules",
}
"""Entries of a module, class or function that Python keeps for itself, and that differ by place."""
PYDANTIC_ENTRIES = {
    "__pydantic_core_schema__",
    "__pydantic_validator__",
    "__pydantic_serializer__",
    "__pydantic_parent_namespace__",
}
"""Entries that a pydantic model derives from its fields, and that hold its address."""
CACHED_FUNCTION = type(functools.cache(len))
SHARED_OBJECTS = {
    "os:environ": os.environ,
    "random:random.__self__": vars(random)["random"].__self__,
    "numpy.random:rand.__self__": vars(np.random)["rand"].__self__,
}
"""The objects that each process has its own of, by import path. No copy may stand in for one."""
IMMUTABLE = (type(None), int, float, complex, bytes, tuple, CodeType, np.dtype, np.generic)

is_pickling: ContextVar[bool] = ContextVar("is_pickling", default=False)
"""Whether a value is being pickled.

cloudpickle then looks each class up in its module, which does not mean that the code needs it.
"""


@dataclass(frozen=True)
class _Globals:
    """Stands for the globals of a module's functions, so that they stay the module's own."""

    module: str


def _globals_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def _fill(module: ModuleType, variables: dict[str, Any]) -> None:
    vars(module).update(variables)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _as_view(array: np.ndarray) -> tuple[Any, ...] | None:
    """How to build a view on a copy of its base, so that a write to one still reaches the other."""
    base = array.base
    if type(base) is not np.ndarray or base.nbytes > MAX_VIEWED_BYTES or base.dtype.hasobject:
        return None
    if not (array.size and array.flags.writeable and base.flags.c_contiguous):
        return None
    offset = array.ctypes.data - base.ctypes.data
    return np.ndarray, (array.shape, array.dtype, base, offset, array.strides)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


class _LimitedWriter:
    """A file-like object that raises `PicklingError` once more than `limit` bytes are written."""

    def __init__(self, write: Any, limit: int) -> None:
        self._write = write
        self._limit = limit
        self._written = 0

    def check(self, size: int) -> None:
        if self._written + size > self._limit:
            raise pickle.PicklingError(f"it is larger than {self._limit // 2**20} MB")

    def write(self, data: Any) -> None:
        size = memoryview(data).nbytes
        self.check(size)
        self._written += size
        self._write(data)


class _Pickler(cloudpickle.Pickler):
    """Pickles what these modules define by value, and all else as `pickle` does."""

    is_for_copying = True
    """Whether the bytes will be loaded, and not only digested."""

    def __init__(self, writer: _LimitedWriter, modules: Mapping[str, ModuleType]) -> None:
        super().__init__(writer)
        self._writer = writer
        self._modules = modules
        self._pending_modules: list[ModuleType] = []
        """The modules that have yet to be dumped with all their variables."""
        for name, module in modules.items():
            self.globals_ref[id(vars(module))] = _Globals(name)

    def dump_all(self, value: Any) -> None:
        """Dump the value, and then each module whose variables its code may look up by name."""
        registered = cloudpickle.list_registry_pickle_by_value()
        added = [
            module
            for name, module in self._modules.items()
            if name not in registered and name in sys.modules
        ]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        token = is_pickling.set(True)
        try:
            self.dump(value)
            while self._pending_modules:
                self.dump(self._pending_modules.pop(0))
        finally:
            is_pickling.reset(token)
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        for name, shared in SHARED_OBJECTS.items():
            if value is shared:
                return pkgutil.resolve_name, (name,)
        if kind is _Globals:
            return _globals_of, (value.module,)
        if kind is ModuleType and value in self._modules.values():
            variables = self._variables_of(value)
            # The module is imported, and `_fill` then gives it the variables as its state.
            return importlib.import_module, (value.__name__,), variables, None, None, _fill
        if kind is FunctionType and isinstance(self._globals_ref_of(value), _Globals):
            self._note_lookups(value)
        if kind is CodeType:
            # cloudpickle would drop the file's name, which a message about a failure gives.
            return marshal.loads, (marshal.dumps(value),)
        if kind is CACHED_FUNCTION and value.__module__ in self._modules:
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return kind, (value.func,), {"attrname": value.attrname}
        if issubclass(kind, np.ndarray):
            self._writer.check(value.nbytes)  # A file that is mapped into memory must not be read.
        if kind is np.ndarray and self.is_for_copying:
            view = _as_view(value)
            if view:
                return view
        if issubclass(kind, type) and value.__module__ in self._modules:
            self._refuse_hooks(value)
        return super().reducer_override(value)

    def _refuse_hooks(self, kind: type) -> None:
        """Refuse to copy a class that has a metaclass or an `__init_subclass__` of the user's.

        Building the copy would run that code again, as if the class had been defined twice.
        """
        if not self.is_for_copying:
            return
        hooks = [base for base in kind.__mro__[1:] if "__init_subclass__" in vars(base)]
        owners = (*hooks, type(kind))
        culprit = next((owner for owner in owners if owner.__module__ in self._modules), None)
        if culprit is not None:
            raise pickle.PicklingError(f"{culprit.__name__} runs code for each new class")

    def _globals_ref_of(self, function: FunctionType) -> Any:
        return self.globals_ref.get(id(function.__globals__))

    def _variables_of(self, module: ModuleType) -> dict[str, Any]:
        """The variables that travel with a module. A submodule does only if some code uses it."""
        return {
            name: value
            for name, value in list(vars(module).items())
            if name not in PROCESS_ENTRIES and f"{module.__name__}.{name}" not in self._modules
        }

    def _note_lookups(self, function: FunctionType) -> None:
        """Queue the modules whose variables a function may reach without naming them as globals."""
        steps = list(_instructions(function.__code__))
        names = {step.argval for step in steps if isinstance(step.argval, str)}
        if self.is_for_copying and "__subclasses__" in names:
            raise pickle.PicklingError(f"{function.__name__} asks for classes that nothing names")
        imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        self._pending_modules += [self._modules[name] for name in imports if name in self._modules]
        called = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        # This is how `vars(sys.modules[__name__])` shows in a function's instructions.
        reads_sys_modules = "modules" in names and names & {"vars", "__dict__"}
        if called & LOOKS_UP_GLOBALS or reads_sys_modules:
            self._pending_modules.append(self._modules[self._globals_ref_of(function).module])


class _Digester(_Pickler):
    """Writes the same bytes for equal values in every process. They cannot be loaded."""

    is_for_copying = False

    def __init__(self, writer: _LimitedWriter, modules: Mapping[str, ModuleType]) -> None:
        super().__init__(writer, modules)
        # Pickle's own memo would record which equal strings and tuples happen to be one object.
        self.fast = True
        self._numbers: dict[int, tuple[int, Any]] = {}
        """Each mutable object's number, by id. The object is kept so that its id is not reused."""
        self.strings: set[str] = set()
        self.packages: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            self.strings.add(value)
            return None
        if issubclass(kind, IMMUTABLE):
            return None
        if kind is frozenset:
            return sorted(value, key=repr)
        if id(value) in self._numbers:
            return self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        if kind is set:
            return sorted(value, key=repr)
        if kind is dict and (left_out := _entries_of_the_process(value)):
            return [entry for entry in value.items() if entry[0] not in left_out]
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, ModuleType):
            self.packages.add(value.__name__)
        elif issubclass(kind, type) or callable(value):
            self.packages.add(str(getattr(value, "__module__", "")))
        if kind is CodeType:
            # Without its file and lines, neither comments nor a notebook's cell numbers count.
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            steps = value.co_code, value.co_exceptiontable
            return list, ([steps, value.co_consts, value.co_names, arguments, value.co_flags],)
        if kind is TypeVar:
            return str, (value.__name__,)
        if issubclass(kind, Dispatcher):
            return list, ([value.py_func, value.targetoptions],)
        torch = sys.modules.get("torch")
        if torch and issubclass(kind, torch.Tensor):
            # A tensor's own pickle holds the address of its data.
            dense = value.detach().to_dense().cpu().contiguous()
            data = dense.reshape(-1).view(torch.uint8).numpy()
            return list, ([str(value.dtype), tuple(value.shape), data],)
        reduced = super().reducer_override(value)
        if issubclass(kind, type) and reduced is not NotImplemented:
            # cloudpickle gives each class a random id. The third part, if any, has its attributes.
            skeleton = [part for part in reduced[1] if not _is_random_id(part)]
            return list, ([skeleton, reduced[2:3]],)
        return reduced


def _entries_of_the_process(entries: dict[Any, Any]) -> set[str]:
    """The keys of a dict whose values differ from process to process, and so count in no digest."""
    # A dataclass's docstring is made from the text of its defaults, which may hold an address.
    derived = {"__doc__"} if "__dataclass_fields__" in entries else set()
    return derived | {name for name in (*PROCESS_ENTRIES, *PYDANTIC_ENTRIES) if name in entries}


def _is_random_id(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[0-9a-f]{32}", value))


class _StateDigester(_Digester):
    """The digester of `state_digest`, which also takes in what a copy would leave behind."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, Dispatcher) and "random" in value.py_func.__code__.co_names:
            raise pickle.PicklingError("numba keeps its random state to itself")
        if kind is CACHED_FUNCTION and value.__module__ in self._modules:
            return list, (gc.get_referents(value),)
        if issubclass(kind, io.IOBase) and not value.closed and not value.readable():
            return list, ([],)  # Nothing can come back out of a log.
        may_hide_state = issubclass(kind, EzPickle) or kind.__module__ in self._modules
        if may_hide_state and kind.__getstate__ is not object.__getstate__:
            return list, ([kind, object.__getstate__(value)],)
        return super().reducer_override(value)


@dataclass(frozen=True)
class Contents:
    """What a value holds, all that its code leads to included."""

    digest: str
    strings: set[str]
    modules: set[str]
    """The modules that define its functions and classes, or that they use."""


def dumps(value: Any, modules: Mapping[str, ModuleType]) -> bytes:
    """Pickle a value, with what it needs of these modules."""
    file = io.BytesIO()
    _Pickler(_LimitedWriter(file.write, MAX_BYTES), modules).dump_all(value)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """The value that `dumps` was given. The modules that came with it are filled in."""
    file = io.BytesIO(data)
    unpickler = pickle.Unpickler(file)
    value = unpickler.load()
    while file.tell() < len(data):
        unpickler.load()
    return value


def contents_of(value: Any, modules: Mapping[str, ModuleType]) -> Contents:
    """The digest, the strings and the modules of what `dumps` would pickle."""
    digest = hashlib.sha256()
    digester = _Digester(_LimitedWriter(digest.update, MAX_BYTES), modules)
    digester.dump_all(value)
    return Contents(digest.hexdigest(), digester.strings, digester.packages)


def state_digest(
    values: Iterable[Any], modules: Mapping[str, ModuleType], limit: int = MAX_BYTES
) -> str | None:
    """A digest of all the state that these values lead to, or None if some cannot be seen.

    Args:
        modules: The modules, by name, whose functions and classes count by value.
        limit: The most bytes to look through. More state than that gives None.
    """
    digest = hashlib.sha256()
    with suppress(Exception):
        _StateDigester(_LimitedWriter(digest.update, limit), modules).dump_all(list(values))
        return digest.hexdigest()
    return None
