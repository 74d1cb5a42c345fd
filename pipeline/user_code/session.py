"""One command's view of a user's code, in which every run starts from the same state."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qsweep.pipeline.config.keys import values_naming
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.source_code import meaning_of
from qsweep.pipeline.user_code.modules import LIBRARIES, Importer, file_of, with_packages
from qsweep.pipeline.user_code.reads import (
    CHANGING,
    MISSING,
    FileDigests,
    Inputs,
    Watcher,
    folder_digest,
    variable_digest,
)
from qsweep.pipeline.user_code.snapshot import Snapshot, Variable
from qsweep.pipeline.user_code.variables import RunVariables


@dataclass(frozen=True)
class UserCode:
    """What some params name, as it was loaded."""

    files: dict[str, Path]
    """By module."""
    libraries: set[str]
    """The installed packages that those import."""
    snapshot: Snapshot
    is_any: bool
    """Whether any code runs but that of qsweep and its own libraries."""


class Session:
    """`session()` makes one."""

    def __init__(self) -> None:
        self.cache: dict[Any, Any] = {}
        """For what follows from the user's code, which the next command may find changed."""
        self._importer = Importer(self._on_import)
        self._loaded: dict[tuple[str, ...], UserCode] = {}
        self._variables, self._files = dict(os.environ), FileDigests()
        self._watcher: Watcher | None = None
        self._registered = dict(_registry())

    def code(self, config: Config) -> UserCode:
        """Ask for it before any of the code is called. What cannot be imported is left out."""
        names = _names_in(config)
        if names not in self._loaded:
            if self._watcher is None:
                self._restore_state()
            modules, variables = _resolve(names)
            snapshot = Snapshot(variables, self._importer.imported)
            files, libraries = self._importer.follow_imports(modules)
            is_any = bool(snapshot.digests or files or libraries - LIBRARIES)
            self._loaded[names] = UserCode(files, libraries, snapshot, is_any)
        return self._loaded[names]

    def source(self, file: Path) -> bytes:
        return self._importer.source(file)

    def all_source(self) -> str:
        """That of every module of the user's that this command has loaded."""
        files = {file for code in self._loaded.values() for file in code.files.values()}
        return b"\n".join(map(self.source, files)).decode(errors="replace")

    @contextmanager
    def watching(self, config: Config) -> Iterator[Watcher]:
        """Inside another such context, this one is a part of that."""
        code = self.code(config)
        if self._watcher:
            yield self._watcher
            return
        watcher = self._watcher = Watcher(self.current, {name.split(".")[0] for name in code.files})
        try:
            is_any = code.is_any or config.evaluate.baselines or config.evaluate.conditions
            with watcher.watching() if is_any else nullcontext():
                yield watcher
        finally:
            self._watcher = None

    def current(self, name: str) -> str:
        """The present digest of an input that a `Watcher` has named."""
        kind, _, what = name.partition(" ")
        if kind == "variable":
            # Windows ignores the case of a name, and Python lists them all in capitals there.
            listed = what.upper() if sys.platform == "win32" else what
            return variable_digest(what, self._variables.get(listed))
        if kind == "code":
            file = file_of(what)
            return meaning_of(self.source(file)) if file else MISSING
        if kind == "path":
            return "present" if Path(what).exists() else MISSING
        return folder_digest(what) if kind == "folder" else self._files(what)

    def changes(self, reads: Inputs) -> list[str]:
        """The names of those that are no longer as they were."""
        return [name for name, was in reads.items() if was == CHANGING or was != self.current(name)]

    def _on_import(self, module: str) -> None:
        if self._watcher:
            self._watcher.note(f"code {module}")

    def _restore_state(self) -> None:
        for code in self._loaded.values():
            code.snapshot.restore()

    def start_again(self) -> None:
        self._restore_state()
        # A module that is imported again also registers its environments again.
        for env_id, spec in list(_registry().items()):
            if spec is not self._registered.get(env_id) and self._is_imported_anew(spec):
                del _registry()[env_id]
        self._importer.forget()

    def _is_imported_anew(self, spec: Any) -> bool:
        entry = spec.entry_point
        module = (
            entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
        )
        return module in self._importer.imported

    @contextmanager
    def active(self) -> Iterator[None]:
        importlib.invalidate_caches()
        sys.meta_path.insert(0, self._importer)
        try:
            yield
        finally:
            sys.meta_path.remove(self._importer)
            self.start_again()


_sessions: list[Session] = []


@contextmanager
def session() -> Iterator[Session]:
    """The session of the command under way, or a new one that lasts as long as this context."""
    if _sessions:
        yield _sessions[0]
        return
    _sessions.append(new := Session())
    try:
        with new.active():
            yield new
    finally:
        _sessions.clear()


@contextmanager
def afresh(config: Config) -> Iterator[Watcher]:
    """Train or score inside this, with none of the state that earlier runs have left behind."""
    with session() as command, command.watching(config) as watcher:
        command.start_again()
        yield watcher


def _registry() -> dict[str, Any]:
    """Gymnasium's, which this does not wait to import."""
    return getattr(sys.modules.get("gymnasium"), "registry", {})


def run_variables(config: Config) -> RunVariables:
    """Call it inside `afresh`, before any of the code is called."""
    _, variables = _resolve(_names_in(config))
    return RunVariables(lambda: Snapshot(variables))


def values_as_imported(config: Config) -> dict[str, str]:
    """The digests that a script would find of the user's values, had it changed none of them."""
    with afresh(config):
        return Snapshot(_resolve(_names_in(config))[1]).digests


def _names_in(config: Config) -> tuple[str, ...]:
    params = config.model_dump(mode="json", include={"env", "model", "agent"})
    return tuple(name for _, name in values_naming("code", params))


def _resolve(names: tuple[str, ...]) -> tuple[list[str], list[Variable]]:
    """The modules that these import paths and ids lead to, and the variables that they name."""
    modules: list[str] = []
    variables: list[Variable] = []
    pending = list(names)
    for name in pending:
        module, _, inside = name.rpartition(":")
        with suppress(Exception):
            if module:
                modules += with_packages(module)
                namespace = vars(importlib.import_module(module))
                if module.partition(".")[0] not in LIBRARIES:
                    variables.append((namespace, inside.partition(".")[0]))
            if spec := _registry().get(inside):
                is_path = isinstance(spec.entry_point, str)
                if is_path and spec.entry_point.partition(".")[0] in LIBRARIES and not module:
                    continue
                pending += [spec.entry_point] * (is_path and spec.entry_point not in pending)
                variables.append(({"__name__": module or "registry", inside: spec}, inside))
    return modules, variables
