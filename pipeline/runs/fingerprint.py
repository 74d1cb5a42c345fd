"""All that training's results depend on besides the params: code, libraries and input files."""

import ast
import importlib
from collections.abc import Iterator, Sequence
from importlib.util import resolve_name
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import gymnasium

from qsweep.errors import UserError, in_users_code
from qsweep.pipeline.config.keys import values_naming
from qsweep.pipeline.config.schema import BUILT_IN_PLAYERS, Config
from qsweep.pipeline.files import digest
from qsweep.pipeline.runs.source_code import code_digest, run_code
from qsweep.pipeline.runs.versions import environment_packages, library_versions
from qsweep.pipeline.training.task import make_task
from qsweep.version import VERSION

KNOWN_BY_VERSION = ("gymnasium", "pettingzoo", "qsweep", "torch")


def fingerprint(config: Config, seeds: Sequence[int]) -> dict[str, Any]:
    return {
        "qsweep": {"version": VERSION, "code": run_code()},
        "libraries": library_versions() | environment_packages(make_task(config).env),
        "your_code": code_digest(user_code(config)),
        "policy_files": digest([digest(one.read_bytes()) for one in input_policies(config, seeds)]),
    }


def input_files(config: Config, seeds: Sequence[int]) -> list[Path]:
    return [*user_code(config), *input_policies(config, seeds)]


def input_policies(config: Config, seeds: Sequence[int]) -> list[Path]:
    """The policy files that the params name: opponents, and each seed's warm start."""
    names = [
        name.replace("{seed}", str(seed))
        for _, name in values_naming("file", config.to_dict())
        if name not in BUILT_IN_PLAYERS
        for seed in seeds
    ]
    return [path for path in map(Path, dict.fromkeys(names)) if path.is_file()]


def user_code(config: Config) -> list[Path]:
    """The modules that the params name, and the project's modules that those import."""
    found: set[Path] = set()
    for key, value in values_naming("code", config.to_dict()):
        for name in _modules_behind(value):
            if name.partition(".")[0] in KNOWN_BY_VERSION:
                continue
            try:
                file = importlib.import_module(name).__file__
            except Exception as error:
                raise UserError(
                    f"{key}: {name} could not be imported: {in_users_code(error)}"
                ) from error
            if file:
                _add_with_imports(Path(file).resolve(), name, found)
    return sorted(found)


def _modules_behind(import_path: str) -> Iterator[str]:
    """Lazy, since an id is registered only once the caller has imported its module."""
    module, _, name = import_path.rpartition(":")
    if module:
        yield from _with_packages(module)
        entry_point = getattr(gymnasium.registry.get(name), "entry_point", None)
        if isinstance(entry_point, str):
            yield from _with_packages(entry_point.partition(":")[0])


def _with_packages(module: str) -> Iterator[str]:
    """Importing `a.b` runs `a` too."""
    return accumulate(module.split("."), "{}.{}".format)


def _add_with_imports(file: Path, module: str, found: set[Path]) -> None:
    """Read from the source, so that what else this process has imported makes no difference."""
    if file in found:
        return
    found.add(file)
    if file.suffix != ".py":
        return
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    roots = {Path.cwd().resolve(), file.parents[package.count(".") + 1 if package else 0]}
    for name in chain.from_iterable(map(_with_packages, _imported_names(file, package))):
        # A library that the module sits beside is not followed; its own package is.
        is_own = name.partition(".")[0] == module.partition(".")[0]
        for root in roots if is_own else [Path.cwd().resolve()]:
            stem = root.joinpath(*name.split("."))
            for source in (stem.with_suffix(".py"), stem / "__init__.py"):
                if source.is_file() and name.partition(".")[0] != "qsweep":
                    _add_with_imports(source, name, found)


def _imported_names(file: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return  # It is imported only on some path that has not been taken.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
