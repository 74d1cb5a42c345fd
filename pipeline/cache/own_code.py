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
NOT_IN_A_RUN = (
    *(*BESIDES_RUN[EVALUATE], *SWEEP),
    *("pipeline/benchmark/", "pipeline/cli/", "pipeline/project/", "pipeline/tracking/"),
)
"""All other code counts for a run, so a new folder does too."""
WORDING = {"annotation", "returns", "kind", "type_comment"}
"""The fields of a syntax tree that only a reader or a checker uses."""

SOURCES = {name: path.read_bytes() for name, path in source_files().items()}
"""qsweep's own, as they were when this process started, whatever is edited later."""


def run_code() -> str:
    return own_code(("",), NOT_IN_A_RUN)


def stage_code(stage: str) -> str:
    return own_code(BESIDES_RUN[stage])


@cache
def own_code(folders: tuple[str, ...], left_out: tuple[str, ...] = ()) -> str:
    """The digest of qsweep's own code in these folders."""
    names = [name for name in SOURCES if name.startswith(folders) and not name.startswith(left_out)]
    # To parse them all takes most of a second, which every stage and worker would spend again.
    as_written = digest(
        b"\0".join(SOURCES[name] for name in ("pipeline/cache/own_code.py", *names))
    )
    known = platformdirs.user_cache_path("qsweep") / "code" / as_written
    with suppress(OSError, ValueError):
        return json.loads(known.read_bytes())
    found = digest([behaviour_of(SOURCES[name]) for name in names])
    with suppress(QsweepError):
        write_json(known, found)
    return found


def behaviour_of(source: bytes) -> Any:
    """qsweep's own code without its wording, in a form that every version of Python agrees on."""
    return _behaviour(ast.parse(source))


def _behaviour(node: Any) -> Any:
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
            return None if value == "" else ascii(value)
        case ast.AST():
            fields = {
                name: _behaviour(field)
                for name, field in ast.iter_fields(node)
                if name not in WORDING
            }
            return [type(node).__name__, {name: part for name, part in fields.items() if part}]
    return node
