"""One command's view of a user's code and its inputs, which holds from its start to its end."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.user_code.code import Names, UserCode, find_code, mentions_of, names_in
from qsweep.pipeline.user_code.file_digests import MISSING
from qsweep.pipeline.user_code.inputs import Inputs, InputStates, Mentions
from qsweep.pipeline.user_code.modules import Sources, importing_from
from qsweep.pipeline.user_code.program import CannotCarry, Program, RemoteProgram
from qsweep.pipeline.user_code.reads import Reads


class Session:
    """What one command knows of the user's code. It is passed on inside each `Task`."""

    def __init__(self, is_isolated: bool = False) -> None:
        self.is_isolated = is_isolated
        """Whether this is a new process, which was started to run the user's code."""
        self.thread = threading.current_thread()
        self.steps_played = 0
        """The steps of all the episodes that have been scored or filmed so far."""
        self.folder = Path.cwd()
        self.cache: dict[Any, Any] = {}
        """Results that follow from the user's code, which the next command may find changed."""
        self.sources = Sources()
        self.inputs = InputStates(self.folder, self.sources)
        self.obstacles: dict[str, str] = {}
        """The reason why code has turned out to need the calling process, by the code's name."""
        self.packages: set[str] = set()
        """The packages that the user's code has been seen to import."""
        self.in_use = threading.RLock()
        """The lock that is held while the user's code runs in this process."""
        self._imported_before = set(sys.modules)
        self._imported_here: set[str] = set()
        self._code: dict[Names, UserCode] = {}

    @cached_property
    def program(self) -> Program:
        """The calling program, with the modules that it had imported when the session began."""
        return Program(self._imported_before)

    def adopt(self, program: RemoteProgram) -> None:
        """Work for a program in another process, whose own environments are registered here."""
        self.program = program
        self._code.clear()
        program.register_library_envs()

    def code(self, config: Config) -> UserCode:
        """The code that training with these params runs."""
        return self.code_named(names_in(config))

    def code_named(self, names: Names) -> UserCode:
        """The code behind these names, with any obstacle to sending it that has shown since."""
        if names not in self._code:
            self._code[names] = find_code(names, self.program, self.sources)
        code = self._code[names]
        for name in names:
            if name in self.obstacles:
                return replace(code, is_any=True, digests={}, obstacle=self.obstacles[name])
        return code

    def mentions(self, config: Config) -> Mentions:
        """The strings of these params and their code that may name data."""
        return mentions_of(config, self.code(config))

    def new_reads(self, config: Config) -> Reads:
        """An empty record for what one run or scoring with these params reads."""
        return Reads(self.inputs, self.mentions(config))

    def current(self, name: str) -> str:
        """The present digest of one input, by its name in `Inputs`."""
        if not name.startswith("value "):
            return self.inputs.current(name)
        item = name.removeprefix("value ")
        try:
            return self.program.pack([item]).digests[item]
        except CannotCarry:
            return MISSING

    def present(self, config: Config, reads: Inputs) -> Inputs:
        """The same reads with their present digests, and any possible input that is new."""
        values = {name: self.current(name) for name in reads if name.startswith("value ")}
        return self.inputs.present(reads, self.mentions(config)) | values

    def changes(self, config: Config, reads: Inputs) -> list[str]:
        """The names of the reads that are no longer as a run of these params found them."""
        if not reads:
            return []
        changed = [
            name
            for name in self.inputs.changes(reads, self.mentions(config))
            if not name.startswith("value ") or reads[name] != self.current(name)
        ]
        # If the program has since imported a module that the run read from its file, a new run
        # would get the program's copy, which may differ.
        loaded = [f"code {module}" for module in self.program.outline.modules]
        return changed + [name for name in loaded if name in reads and name not in changed]

    def path(self, name: str | Path) -> Path:
        """A path that the params give, also after the user's code has changed the folder."""
        return Path(name) if os.getcwd() == str(self.folder) else self.folder / name  # noqa: PTH109

    def _import_here(self, module: str, file: Path) -> bytes:
        self._imported_here.add(module)
        return self.sources(file)

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["Session"]:
        """Start a command's session, and leave the program's modules as they were at its end."""
        session = cls()
        importlib.invalidate_caches()
        try:
            with importing_from(session._import_here, any_thread=False):
                yield session
        finally:
            session.inputs.close()
            session._forget_imports()

    def _forget_imports(self) -> None:
        """Remove the user's modules that the command imported, and their registered environments.

        A module that had to run in this process must not pass for one that the program has.
        """
        imported = self._imported_here - self._imported_before
        if not imported:
            return
        for name in imported:
            package, _, own_name = name.rpartition(".")
            module = sys.modules.pop(name, None)
            if module and package in sys.modules:
                vars(sys.modules[package]).pop(own_name, module)
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        for env_id, spec in list(registry.items()):
            entry = spec.entry_point
            origin = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
            if origin.partition(":")[0] in imported:
                del registry[env_id]
