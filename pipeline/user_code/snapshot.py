"""The state of code that a script or notebook has loaded itself, and that cannot be imported anew.

Its file may have changed since, and its variables may have been set by hand. So it is known by the
functions and values that are in memory, and those are put back before each run.
"""

import ast
import dis
import functools
import itertools
import random
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from qsweep.pipeline.files import digest
from qsweep.pipeline.user_code.modules import is_users

MAX_RESTORED_BYTES = 2**26
"""A larger array is a data set, which runs read and do not write."""
MAX_FOLLOWED_ITEMS = 10_000
"""A longer container holds data, for which its text is enough."""
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath)
WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
}
_UNSET = object()

Variable = tuple[dict[str, Any] | type, str]
"""A module's namespace or a class, and a name in it."""


class Snapshot:
    """All that some variables lead to in a user's code, but for the modules in `imported_anew`."""

    def __init__(self, variables: Iterable[Variable], imported_anew: Collection[str] = ()) -> None:
        self.digests: dict[str, str] = {}
        """By `module.name`, or `module.Class.name`."""
        self._owners: dict[str, dict[str, Any] | type] = {}
        self._undo: list[Callable[[], object]] = []
        self._pending, done = deque(variables), set()
        while self._pending:
            owner, name = self._pending.popleft()
            if (id(owner), name) in done:
                continue
            done.add((id(owner), name))
            self._seen: dict[int, Any] = {}
            value, undo_before = _held_by(owner, name), len(self._undo)
            description = self._describe(value)
            if (
                owner.__module__ if isinstance(owner, type) else owner["__name__"]
            ) in imported_anew:
                del self._undo[undo_before:]
            else:
                self.digests[f"{self._label(owner)}.{name}"] = digest(description)
                self._undo.append(functools.partial(_rebind, owner, name, _rewound(value)))

    def _label(self, owner: dict[str, Any] | type) -> str:
        label = (
            f"{owner.__module__}.{owner.__qualname__}"
            if isinstance(owner, type)
            else owner["__name__"]
        )
        # A notebook may hold a class beside an earlier one of the same name.
        while self._owners.setdefault(label, owner) is not owner:
            label += "'"
        return label

    def value(self, label: str) -> Any:
        owner, _, name = label.rpartition(".")
        return _held_by(self._owners[owner], name)

    def assign(self, label: str, value: Any) -> None:
        """A container is filled in place, since other names may lead to it."""
        owner, _, name = label.rpartition(".")
        if owner not in self._owners:
            return
        if isinstance(value, dict | list | set) and type(self.value(label)) is type(value):
            _refill(self.value(label), value)
        else:
            _rebind(self._owners[owner], name, value)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _describe(self, value: Any) -> Any:
        """JSON that differs if the value does. It also notes how to undo a change to the value."""
        if isinstance(value, PLAIN):
            return repr(value)
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value
        kind = type(value)
        if isinstance(value, type | FunctionType) and not _is_users(value.__module__):
            # A library's decorator may stand before a user's function.
            return [_library_name(value), self._describe(vars(value).get("__wrapped__"))]
        if isinstance(value, ModuleType):
            return _library_name(value)
        return [kind.__qualname__, [self._describe(part) for part in self._parts(value)]]

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if isinstance(value, FunctionType):
            self._pending += _variables_of(value)
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, vars(value))
            yield value.__closure__
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, CellType):
            held = getattr(value, "cell_contents", None) if value != CellType() else None
            self._undo.append(lambda: setattr(value, "cell_contents", held))
            yield held
        elif isinstance(value, type):
            self._pending += [(value, name) for name in _attributes(value)]
            self._undo.append(functools.partial(_remove_added, value, _attributes(value)))
            yield from (value.__qualname__, value.__bases__)
        elif kind in WRAPPERS:
            yield from (getattr(value, name) for name in WRAPPERS[kind])
        elif hasattr(kind, "cache_clear"):
            self._undo.append(value.cache_clear)
            yield value.__wrapped__
        else:
            yield from self._contents(value)
            if _is_users(kind.__module__) or isinstance(value, SimpleNamespace) or _is_record(kind):
                slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
                yield from (kind, getattr(value, "__dict__", None), slots)

    def _contents(self, value: Any) -> Iterable[Any]:
        """What a container or an array holds. A library's object shows its text and its data."""
        if isinstance(value, dict | list | set | deque):
            held = value.copy() if isinstance(value, dict) else list(value)
            self._undo.append(functools.partial(_refill, value, held))
        if isinstance(value, dict | list | tuple) and len(value) > MAX_FOLLOWED_ITEMS:
            return [_text_digest(value)]
        if isinstance(value, dict):
            return itertools.chain(*value.items())
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, (*PLAIN, tuple)))
        if isinstance(value, list | tuple | deque):
            return value
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self._undo.append(functools.partial(value.setstate, value.getstate()))
        elif bits := getattr(type(value), "bit_generator", None) and value.bit_generator:
            self._undo.append(functools.partial(setattr, bits, "state", bits.state))
            seed = getattr(bits.seed_seq, "entropy", None)
            # A longer seed came from the operating system, and differs in every process.
            return [seed if isinstance(seed, int) and seed < 2**64 else None]
        elif hasattr(type(value), "__array__"):
            return self._array(value)
        if _is_users(type(value).__module__):
            return ()
        return [_text_digest(value), *_public_data(value)]

    def _array(self, value: Any) -> list[Any]:
        """One of NumPy's, or a tensor or a table."""
        import numpy as np

        array = value.numpy(force=True) if hasattr(value, "requires_grad") else np.asarray(value)
        if array.flags.writeable and array.nbytes <= MAX_RESTORED_BYTES:
            self._undo.append(functools.partial(np.copyto, array, array.copy()))
        content = array.tolist() if array.dtype == object else digest(array.tobytes())
        labels = [list(map(str, axis)) for axis in getattr(value, "axes", ())]
        return [str(array.dtype), array.shape, *labels, content]


def _public_data(value: Any) -> Iterator[Any]:
    """Other objects are not followed, since they lead to a library's caches."""
    for name, held in getattr(value, "__dict__", {}).items():
        items = held.values() if isinstance(held, dict) else held if type(held) is tuple else [held]
        if not name.startswith("_"):
            yield name
            for item in items:
                is_data = isinstance(item, PLAIN) or hasattr(type(item), "__array__")
                yield item if is_data else type(item).__qualname__


def _text_digest(value: Any) -> str:
    with suppress(Exception):
        return digest(re.sub(r"0x[0-9a-fA-F]{6,}", "", repr(value)))
    return ""


def _is_users(module: str | None) -> bool:
    return is_users(module or "", getattr(sys.modules.get(module or ""), "__file__", None))


def _is_record(kind: type) -> bool:
    """A library's class whose attributes are all that it is: a dataclass, or a network."""
    return hasattr(kind, "__dataclass_fields__") or hasattr(kind, "state_dict")


def _library_name(value: Any) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    version = vars(sys.modules.get(module.partition(".")[0], sys)).get("__version__", "")
    return f"{module}.{getattr(value, '__qualname__', '')} {str(version).partition('+')[0]}"


def _variables_of(function: FunctionType) -> Iterator[Variable]:
    """The globals that it uses, and the attributes that it may use of a user's modules."""
    codes, used, namespace = [function.__code__], {}, function.__globals__
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname.endswith("_GLOBAL"):
                used[step.argval] = namespace.get(step.argval)
                yield from [(namespace, step.argval)] if "__name__" in namespace else ()
            elif step.opname == "IMPORT_NAME":
                used[step.argval] = sys.modules.get(step.argval)
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    modules = [value for value in used.values() if isinstance(value, ModuleType)]
    for module in modules:
        for name in names if _is_users(module.__name__) else ():
            value = vars(module).get(name, _UNSET)
            if isinstance(value, ModuleType):
                modules += [value] * (value not in modules)
            elif value is not _UNSET:
                yield vars(module), name


def _attributes(kind: type) -> list[str]:
    """The names that its author wrote, and not those of Python's own records."""
    return [
        name
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType) or not re.fullmatch(r"_abc_impl|_\w+_", name)
    ]


def _held_by(owner: dict[str, Any] | type, name: str) -> Any:
    return (vars(owner) if isinstance(owner, type) else owner).get(name, _UNSET)


def _rewound(value: Any) -> Any:
    """A counter cannot be set back, so a copy of it is kept, and handed out again each time."""
    return counter_from(repr(value)) if isinstance(value, itertools.count) else value


def counter_from(text: str) -> Iterator[Any]:
    """The `itertools.count` that has this `repr`."""
    return itertools.count(*ast.literal_eval(f"[{text.removeprefix('count(')[:-1]}]"))


def _rebind(owner: dict[str, Any] | type, name: str, value: Any) -> None:
    if _held_by(owner, name) is value:
        return
    if isinstance(owner, type):
        setattr(owner, name, _rewound(value))
    elif value is _UNSET:
        del owner[name]
    else:
        owner[name] = _rewound(value)


def _remove_added(kind: type, names: list[str]) -> None:
    for name in set(_attributes(kind)) - set(names):
        delattr(kind, name)


def _refill(container: Any, held: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list | deque) else container.update)(held)
