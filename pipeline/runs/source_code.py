"""Digests of source code that comments and layout do not change, and which code a stage runs."""

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from qsweep.pipeline.config.schema import EVALUATE, RENDER, TRAIN
from qsweep.pipeline.files import digest

SOURCE = Path(__file__).parents[2]
DRAWING = ("envs/canvas.py", "envs/*/drawing.py")
RUN = (
    *("compiler.py", "objectives.py", "observation.py", "portable.py"),
    *("envs/**/*.py", "models/**/*.py", "pipeline/runs/*.py", "pipeline/training/*.py"),
)
"""The code that a run's bits depend on, `DRAWING` aside."""
BESIDES_RUN = {
    TRAIN: ("pipeline/artifacts.py", "pipeline/stages/train.py"),
    EVALUATE: (
        *(f"pipeline/analysis/{name}.py" for name in ("curves", "plots", "routes", "statistics")),
        *("pipeline/provenance.py", "pipeline/stages/evaluate.py", "pipeline/stages/conditions.py"),
    ),
    RENDER: (
        *(*DRAWING, "pipeline/rendering/*.py"),
        *("pipeline/provenance.py", "pipeline/stages/render.py", "pipeline/stages/conditions.py"),
    ),
}


def run_code() -> str:
    return _own_code(SOURCE, RUN, DRAWING)


def stage_code(stage: str) -> str:
    return _own_code(SOURCE, BESIDES_RUN[stage], ())


@cache
def _own_code(source: Path, patterns: tuple[str, ...], left_out: tuple[str, ...]) -> str:
    def matching(globs: Iterable[str]) -> set[Path]:
        return {path for pattern in globs for path in source.glob(pattern)}

    return code_digest(sorted(matching(patterns) - matching(left_out)), with_docstrings=False)


def code_digest(paths: Iterable[Path], with_docstrings: bool = True) -> str:
    """Other people's code may read its docstrings."""
    return digest([_meaning(path.read_bytes(), with_docstrings) for path in paths])


@cache
def _meaning(source: bytes, with_docstrings: bool) -> str:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return digest(source)  # A compiled extension, or a draft that is never imported.
    if not with_docstrings:
        _drop_docstrings(tree)
    return digest(ast.dump(tree))


def _drop_docstrings(block: ast.Module | ast.ClassDef | ast.FunctionDef) -> None:
    block.body = [
        statement
        for statement in block.body
        if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
    ]
    for statement in block.body:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            _drop_docstrings(statement)
