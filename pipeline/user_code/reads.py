"""The record of what one run or scoring reads, made from what its watchers report."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from qsweep.pipeline.user_code.file_digests import MISSING
from qsweep.pipeline.user_code.inputs import (
    CHANGING,
    UNSEEN,
    Inputs,
    InputStates,
    Mentions,
    variables_among,
)
from qsweep.pipeline.user_code.modules import file_of, imported_names, with_packages

MAX_SCRIPT_BYTES = 2**16


class Reads:
    """The inputs of one run or scoring, each with the digest that it had when it was first read."""

    def __init__(self, states: InputStates, mentions: Mentions) -> None:
        self._states = states
        self._mentions = mentions
        self._began = time.time_ns()
        self._inputs: Inputs = {}
        self._possible: Inputs = {}
        self._written: set[Path] = set()

    def result(self) -> Inputs:
        """The inputs so far. A file that is no longer what was read counts as `CHANGING`."""
        inputs = {}
        for name, recorded in self._inputs.items():
            is_rechecked = name.startswith(("file ", "path "))
            has_changed = is_rechecked and recorded != self._states.current(name)
            # A path that has come, gone or grown is the run's own, such as a folder for its logs.
            if not (has_changed and name.startswith("path ")):
                inputs[name] = CHANGING if has_changed else recorded
        if UNSEEN in inputs:
            inputs |= self._possible_inputs()
        return dict(sorted(inputs.items()))

    def _possible_inputs(self) -> Inputs:
        now = self._states.possible_inputs(self._mentions, self._inputs, since=self._began)
        gone = [
            name
            for name in self._possible.keys() - now.keys()
            if self._states.current(name) == MISSING
        ]
        self._possible = now | dict.fromkeys(gone, CHANGING)
        return self._possible

    def add(self, inputs: Mapping[str, str]) -> None:
        """Take over inputs whose digests are known, such as those from before a checkpoint."""
        self._inputs |= inputs

    def note(self, name: str) -> None:
        """Record an input's present digest. A file that differs from before is `CHANGING`."""
        now = self._states.current(name)
        if self._inputs.setdefault(name, now) != now and name.startswith("file "):
            self._inputs[name] = CHANGING

    def note_unseen(self, means: str) -> None:
        """Record that the code can read without being watched, by a means such as `ctypes`."""
        if UNSEEN not in self._inputs:
            self._inputs[UNSEEN] = means
            self._possible = self._states.possible_inputs(self._mentions, self._inputs)

    def note_module(self, module: str, file: Path) -> None:
        """Record an imported module by its name, or by its path if the name leads elsewhere."""
        if file_of(module) == file:
            self.note(f"code {module}")
        else:
            self.note_path("source", file, is_relative=False)

    def note_path(self, kind: str, path: Path, is_relative: bool) -> None:
        """Record that the code has used a path as an input.

        Args:
            kind: `file` if it was read, `folder` if listed, `path` if tested, `link` if followed,
                `source` if run as Python, and `log` if opened both to read and to append to.
            path: The absolute path.
            is_relative: Whether the code gave it relative to the project.
        """
        if path in self._written and kind != "log":
            return
        is_new = False
        with suppress(OSError):
            # Another program, such as a simulator, may have written it for this run.
            is_new = kind == "file" and self._began < path.stat().st_mtime_ns <= time.time_ns()
        for name in self._names_of(path, is_relative):
            entry = f"{kind} {name}"
            self.note(entry)
            if is_new and self._inputs[entry] != MISSING:
                self._inputs[entry] = CHANGING

    def note_write(self, path: Path, is_relative: bool) -> None:
        """Record that the code writes a file, so that reading it later makes it no input."""
        self._written.add(path)
        for name in self._names_of(path, is_relative):
            if self._inputs.get(f"file {name}") == MISSING:
                del self._inputs[f"file {name}"]  # The run is filling a cache of its own.

    def note_command(self, words: Iterable[str]) -> None:
        """Record any Python source that a started program, or one of its scripts, may run."""
        project = self._states.project
        pending = _files_named_in(" ".join(words), project)
        seen = set()
        while pending:
            file = pending.pop()
            with suppress(OSError, ValueError):
                if file in seen or not file.is_file():
                    continue
                seen.add(file)
                if file.suffix == ".py":
                    self.note_path("source", file, is_relative=False)
                    for name in imported_names(file.read_bytes(), "package"):
                        module = name.removeprefix("package.")
                        pending += _module_files(module, file.parent)
                        pending += _module_files(module, project)
                elif file.is_relative_to(project) and file.stat().st_size < MAX_SCRIPT_BYTES:
                    script = file.read_text(errors="replace")
                    pending += _files_named_in(script, project)
                    pending += _files_named_in(script, file.parent)

    @cached_property
    def _written_out(self) -> list[Path]:
        return self._states.names.written_out(self._mentions.strings)

    def _names_of(self, path: Path, is_relative: bool) -> list[str]:
        names = self._states.names
        if is_relative:
            return [names.relative(path)]
        return names.names_of(path, variables_among(self._inputs), self._written_out)


def _files_named_in(command: str, folder: Path) -> list[Path]:
    """The files that the words of a command may name, as paths or as modules."""
    words = set(re.findall(r"[\w./\\:-]*[A-Za-z][\w./\\:-]*", command))
    return [file for word in words for file in (folder / word, *_module_files(word, folder))]


def _module_files(module: str, root: Path) -> list[Path]:
    """The files under `root` that importing a module may run."""
    paths = [name.replace(".", "/") for name in with_packages(module)]
    endings = (".py", "/__init__.py", "/__main__.py")
    return [root / f"{path}{ending}" for path in paths for ending in endings]
