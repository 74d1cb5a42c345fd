"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from qsweep.pipeline.config.schema import Config

Params = Annotated[
    Path | None, typer.Option("--params", metavar="FILE", help="Default: params.yaml.")
]
Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="In place of a params file.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="Such as agent.gamma=0.9."),
]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder of outputs.")]
DEFAULT_OUT = Path("outputs")
Fresh = Annotated[bool, typer.Option("--fresh", help="Use no run that is stored.")]


class ExecutorKind(StrEnum):
    """The values of `--executor`."""

    LOCAL = "local"
    RAY = "ray"


Executor = Annotated[
    ExecutorKind,
    typer.Option(case_sensitive=False, help="ray: a local instance, or RAY_ADDRESS."),
]


def read_config(params: Path | None, preset: str | None, overrides: list[str] | None) -> "Config":
    """Load the params that `--params`, `--preset` and `-S` describe."""
    from qsweep.pipeline.config.load import load_config

    return load_config(params, preset=preset, overrides=overrides or ())
