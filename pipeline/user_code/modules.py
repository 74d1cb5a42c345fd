"""Which modules are a user's own, and importing them anew from the source as it was first read."""

import ast
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType

LIBRARIES = {
    *("qsweep", "torch", "numpy", "numba", "gymnasium", "pettingzoo", "ale_py"),
    *("matplotlib", "mlflow", "optuna", "pandas", "ray", "scipy"),
}
"""qsweep runs these itself, so they are never a user's, wherever they are installed."""
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_users(module: str, file: str | None) -> bool:
    """Whether a module is neither Python's nor an installed package's. It may be editable."""
    if module == "__main__" or file is None:
        return module == "__main__"
    path = Path(file)
    if module.partition(".")[0] in LIBRARIES or path.is_relative_to(STANDARD_LIBRARY):
        return False
    root = path.parents[min(module.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]
    return root == Path.cwd() or not _holds_packages(root)


@cache
def _holds_packages(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))


def file_of(module: str) -> Path | None:
    """Where a module is or would be imported from. It imports nothing."""
    spec = _spec_of(module)
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _spec_of(module: str) -> ModuleSpec | None:
    package = module.rpartition(".")[0]
    with suppress(ValueError, LookupError):
        if module in sys.modules or not package:
            return find_spec(module)
        if (outer := _spec_of(package)) and outer.submodule_search_locations:
            return PathFinder.find_spec(module, list(outer.submodule_search_locations))
    return None


def with_packages(module: str) -> Iterator[str]:
    """Importing `a.b` runs `a` too."""
    return accumulate(module.split("."), "{}.{}".format)


class Importer(MetaPathFinder):
    """Imports a user's modules while it is on `sys.meta_path`, and can forget them again.

    Each file is read once, so an edit during a command reaches neither its runs nor their keys.
    Python's own cache of bytecode is passed over, as it misses an edit within the same second.
    """

    def __init__(self, on_import: Callable[[str], None]) -> None:
        self.imported: set[str] = set()
        self._sources: dict[Path, bytes] = {}
        self._on_import = on_import

    def source(self, file: Path) -> bytes:
        if file not in self._sources:
            self._sources[file] = file.read_bytes()
        return self._sources[file]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and type(spec.loader) is SourceFileLoader and is_users(name, spec.origin):
            spec.loader = _Loader(name, str(spec.origin), self)
        return spec

    def compile(self, name: str, file: str) -> CodeType:
        self.imported.add(name)
        self._on_import(name)
        return compile(self.source(Path(file)), file, "exec", dont_inherit=True)

    def forget(self) -> None:
        """The next import of each module runs it again."""
        for name in sorted(self.imported):
            package, _, own_name = name.rpartition(".")
            if (module := sys.modules.pop(name, None)) and package in sys.modules:
                vars(sys.modules[package]).pop(own_name, module)
        self.imported.clear()

    def follow_imports(self, named: Iterable[str]) -> tuple[dict[str, Path], set[str]]:
        """These modules and the user's that they import, and the libraries that those import.

        It reads the source, so what else this process has imported makes no difference. An
        installed package is followed only if it is named itself.
        """
        pending, files, libraries = list(named), {}, set()
        own_packages = {name.partition(".")[0] for name in pending} - LIBRARIES
        while pending:
            name = pending.pop()
            if name in files or name == "__main__" or not (file := file_of(name)):
                continue
            package = name.partition(".")[0]
            if not (is_own := is_users(name, str(file))):
                libraries.add(package)
            if is_own or package in own_packages:
                files[name] = file
                inside = name if file.stem == "__init__" else name.rpartition(".")[0]
                for imported in _imported_names(self.source(file), inside):
                    pending += with_packages(imported)
        return dict(sorted(files.items())), libraries - sys.stdlib_module_names - {"qsweep"}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, importer: Importer) -> None:
        super().__init__(name, file)
        self._importer = importer

    def get_code(self, fullname: str) -> CodeType:
        return self._importer.compile(fullname, self.path)

    def exec_module(self, module: ModuleType) -> None:
        """What a module draws as it is imported must be the same in every run and worker."""
        from qsweep.envs.adapters.randomness import SHARED_ROUTES, IsolatedRandomness

        with IsolatedRandomness(None, SHARED_ROUTES).seeded(zlib.crc32(self.name.encode())):
            super().exec_module(module)


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # It is a compiled extension, or a draft that is never imported.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
