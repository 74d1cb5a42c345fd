"""Digests of source code that comments and layout do not change, and which code a stage runs."""

import ast
import json
from contextlib import suppress
from functools import cache
from typing import Any

import platformdirs

from qsweep.errors import QsweepError
from qsweep.files import digest, write_json
from qsweep.packages import source_files
from qsweep.pipeline.config.schema import EVALUATE, RENDER, TRAIN

BESIDES_RUN = {
    TRAIN: ("pipeline/stages/",),
    EVALUATE: (
        "pipeline/stages/",
        "pipeline/analysis/",
        "pipeline/diagnosis/",
        "pipeline/rendering/",
    ),
    RENDER: ("pipeline/stages/", "pipeline/rendering/"),
}
"""The folders whose code each stage runs, besides that of a run."""
SWEEP = ("pipeline/sweep/", "pipeline/analysis/")
"""The folders whose code a sweep runs, besides that of a run."""
NOT_IN_A_RUN = (
    *BESIDES_RUN[EVALUATE],
    *SWEEP,
    "pipeline/benchmark/",
    "pipeline/cli/",
    "pipeline/project/",
    "pipeline/runs/",
    "pipeline/tracking/",
    "version.py",
)
"""The code that cannot change a run's result. All else counts, including any new folder."""
WORDING = {"annotation", "returns", "kind", "type_comment"}
"""The fields of a syntax tree that only a reader or a checker uses."""

SOURCES = {name: path.read_bytes() for name, path in source_files().items()}
"""qsweep's source files as they were when this process started, whatever is edited later."""


def run_code() -> str:
    """The digest of qsweep's code that a run depends on."""
    return own_code(("",), NOT_IN_A_RUN)


def stage_code(stage: str) -> str:
    """The digest of qsweep's code that a stage runs, besides that of a run."""
    return own_code(BESIDES_RUN[stage])


@cache
def own_code(folders: tuple[str, ...], left_out: tuple[str, ...] = ()) -> str:
    """The digest of qsweep's own code in these folders.

    Args:
        folders: Prefixes of the files' names. The empty one matches every file.
        left_out: Prefixes of the files that do not count.
    """
    names = [name for name in SOURCES if name.startswith(folders) and not name.startswith(left_out)]
    # To parse them all takes most of a second, which every stage and worker would spend again.
    as_written = digest(
        b"\0".join(SOURCES[name] for name in ("pipeline/cache/own_code.py", *names))
    )
    cache_file = platformdirs.user_cache_path("qsweep") / "code" / as_written
    with suppress(OSError, ValueError):
        return json.loads(cache_file.read_bytes())
    code_digest = digest([behaviour_of(SOURCES[name]) for name in names])
    with suppress(QsweepError):
        write_json(cache_file, code_digest)
    return code_digest


def behaviour_of(source: bytes) -> Any:
    """qsweep's own code without its wording, in a form that every version of Python agrees on."""
    return _behaviour(ast.parse(source))


def _behaviour(node: Any) -> Any:
    """A syntax tree as plain data, without what cannot change a result.

    That is docstrings, log calls, errors' texts, annotations, and the calls of `key` and `section`
    that declare the params.
    """
    match node:
        case list():
            return [part for part in map(_behaviour, node) if part is not None]
        case ast.Expr(ast.Constant()) | ast.Expr(ast.Call(ast.Attribute(ast.Name("logger")))):
            return None
        case ast.Raise(ast.Call(ast.Name(error))):
            return ["Raise", error]
        case ast.Call(ast.Name("key" | "section")):
            return "params key"  # A run's identity holds its value.
        case ast.Constant(value):
            # Versions of Python differ in the empty parts that they give an f-string.
            return None if value == "" else ascii(value)
        case ast.AST():
            fields = {
                name: _behaviour(field)
                for name, field in ast.iter_fields(node)
                if name not in WORDING
            }
            return [type(node).__name__, {name: part for name, part in fields.items() if part}]
    return node
