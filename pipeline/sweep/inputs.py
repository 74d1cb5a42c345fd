"""What a sweep's trials depend on."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.config.keys import training_params, traits_of
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.space import Choices, read_space
from qsweep.pipeline.files import digest
from qsweep.pipeline.runs.fingerprint import fingerprint, input_files
from qsweep.pipeline.runs.source_code import code_digest
from qsweep.pipeline.sweep.points import trial_config

CODE = Path(__file__).resolve().parent


def files_of_any_trial(config: Config, seeds: tuple[int, ...]) -> list[Path]:
    """The user's modules and policy files that any trial may read."""
    files = []
    for variant in _variants(config, seeds):
        with suppress(UserError):  # A trial that takes such a choice is recorded as failed.
            files += input_files(variant, seeds)
    return list(dict.fromkeys(files))


def _variants(config: Config, seeds: tuple[int, ...]) -> Iterator[Config]:
    yield trial_config(config, {}, seeds)
    for key, dimension in sorted(read_space(config.sweep.space).items()):
        if traits_of(key).names and isinstance(dimension, Choices):
            for choice in dimension.values:
                with suppress(UserError):
                    yield trial_config(config, {key: choice}, seeds)


def identity(config: Config) -> str:
    """Equal for sweeps that share their trials, however many each runs."""
    start = trial_config(config, {}, config.sweep.seeds)
    code = [*sorted(CODE.glob("*.py")), CODE.parent / "analysis" / "statistics.py"]
    files = [*code, *files_of_any_trial(config, config.sweep.seeds)]
    return digest(
        [
            training_params(start),
            config.evaluate.model_dump(),
            config.sweep.model_dump(exclude={"trials", "test_seeds"}),
            fingerprint(start, start.train.seeds),
            metadata.version("optuna"),
            code_digest(files),
        ]
    )
