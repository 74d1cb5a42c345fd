"""Which modules are a user's own, what their source imports and names, and how they are loaded."""

import ast
import re
import sys
import sysconfig
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from qsweep.files import digest

LIBRARIES = {
    "qsweep",
    "torch",
    "numpy",
    "numba",
    "gymnasium",
    "pettingzoo",
    "ale_py",
    "envpool",
    "minatar",
    "matplotlib",
    "mlflow",
    "optuna",
    "pandas",
    "ray",
    "scipy",
}
"""The packages that qsweep runs itself. They are never a user's, wherever they are installed."""
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*")


def package_of(module: str) -> str:
    """The top-level package that a module belongs to."""
    return module.partition(".")[0]


@cache
def is_users(module: str, file: str | None) -> bool:
    """Whether a module is neither Python's nor an installed package's. It may be editable."""
    if module == "__main__" or file is None:
        return module == "__main__"
    path = Path(file)
    if package_of(module) in LIBRARIES or path.is_relative_to(STANDARD_LIBRARY):
        return False
    if package_of(module) in sys.stdlib_module_names and path.is_relative_to(sys.base_prefix):
        return False  # Windows keeps Python's compiled modules in a folder of their own.
    if "site-packages" in path.parts:
        return False
    depth = module.count(".")
    if path.stem == "__init__":
        depth += 1
    root = path.parents[min(depth, len(path.parents) - 1)]
    return root == Path.cwd() or not _holds_packages(root)


@cache
def _holds_packages(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))


def is_users_namespace(names: dict[str, Any]) -> bool:
    """Whether these are the globals of one of the user's modules."""
    module = names.get("__name__")
    file = names.get("__file__")
    return isinstance(module, str) and is_users(module, file if isinstance(file, str) else None)


def loaded_users_modules() -> dict[str, ModuleType]:
    """The user's modules that this process has imported, by name."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and vars(module).get("__name__") == name
        and is_users_namespace(vars(module))
    }


def file_of(module: str) -> Path | None:
    """Where a module is or would be imported from. It imports nothing."""
    spec = _spec_of(module)
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _spec_of(module: str) -> ModuleSpec | None:
    package = module.rpartition(".")[0]
    with suppress(ValueError, LookupError):
        if module in sys.modules or not package:
            return find_spec(module)
        outer = _spec_of(package)
        if outer and outer.submodule_search_locations:
            # Python's finder would ask the package of a folder without `__init__.py` for its path.
            own_name = module.rpartition(".")[2]
            return PathFinder.find_spec(own_name, list(outer.submodule_search_locations))
    return None


def with_packages(module: str) -> Iterator[str]:
    """A module and the packages around it, since importing `a.b` runs `a` too."""
    return accumulate(module.split("."), "{}.{}".format)


class Sources:
    """The source files of one command. Each is read once, so an edit reaches only the next one."""

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}

    def __call__(self, file: Path) -> bytes:
        if file not in self._contents:
            self._contents[file] = file.read_bytes()
        return self._contents[file]

    def follow_imports(self, named: Iterable[str]) -> tuple[dict[str, Path], set[str]]:
        """These modules and the user's that they import, and the libraries that those import.

        It reads the source, so what else this process has imported makes no difference. An
        installed package is followed only if it is named itself.

        Returns:
            The file of each module by its name, and the names of the libraries.
        """
        pending = list(named)
        named_packages = set(map(package_of, pending)) - LIBRARIES
        files: dict[str, Path] = {}
        libraries = set()
        while pending:
            name = pending.pop()
            if name in files or name == "__main__":
                continue
            file = file_of(name)
            if not file:
                continue
            is_own = is_users(name, str(file))
            if not is_own:
                libraries.add(package_of(name))
            if not (is_own or package_of(name) in named_packages):
                continue
            files[name] = file
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            for imported in imported_names(self(file), package):
                pending += with_packages(imported)
            if is_own:
                # Gymnasium imports an entry point when its environment is first made.
                for text in strings_in(self(file)):
                    if entry_point := ENTRY_POINT.fullmatch(text):
                        pending += with_packages(entry_point[1])
        return dict(sorted(files.items())), libraries - sys.stdlib_module_names - {"qsweep"}


def _nodes(source: bytes) -> Iterator[ast.AST]:
    # A compiled extension has no syntax, and nor may a draft that is never imported.
    with suppress(SyntaxError, ValueError):
        yield from ast.walk(ast.parse(source))


@cache
def imported_names(source: bytes, package: str) -> list[str]:
    """What the import statements of a module in this package may import."""
    names = []
    depth = len(package.split(".")) if package else 0
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


@cache
def strings_in(source: bytes) -> set[str]:
    """The string literals of a module."""
    constants = (node.value for node in _nodes(source) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


@contextmanager
def importing_from(source_of: Callable[[str, Path], bytes], any_thread: bool) -> Iterator[None]:
    """Have Python take the source of the user's modules from `source_of(module, file)`.

    That passes over its cache of bytecode, which misses an edit within the same second.

    Args:
        any_thread: Whether this holds for imports in every thread, or only in the current one.
    """
    loader: Any = SourceFileLoader
    get_code = loader.get_code
    exec_module = loader.exec_module
    thread = threading.current_thread()

    def applies(self: SourceFileLoader) -> bool:
        is_in_scope = any_thread or threading.current_thread() is thread
        return is_in_scope and is_users(self.name, str(self.path))

    def get_users_code(self: SourceFileLoader, name: str) -> CodeType | None:
        if not applies(self):
            return get_code(self, name)
        source = source_of(name, Path(self.path).absolute())
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_users_module(self: SourceFileLoader, module: ModuleType) -> None:
        if not applies(self):
            return exec_module(self, module)
        from qsweep.envs.adapters.randomness import shared_generators

        # What a module draws as it is imported must be the same in every process.
        with shared_generators().seeded(zlib.crc32(self.name.encode())):
            return exec_module(self, module)

    loader.get_code = get_users_code
    loader.exec_module = exec_users_module
    try:
        yield
    finally:
        loader.get_code = get_code
        loader.exec_module = exec_module


@cache
def meaning_of(source: bytes) -> str:
    """A digest of a module's syntax tree, which comments and layout do not change.

    Docstrings and annotations count, since other people's code may read its own.
    """
    try:
        return digest(ast.dump(ast.parse(source)))
    except (SyntaxError, ValueError):
        return digest(source)  # A compiled extension, or a draft that is never imported.
