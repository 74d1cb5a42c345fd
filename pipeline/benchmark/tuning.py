"""`benchmark.tune`: the same sweep for every agent on a task, before the study's own seeds."""

import logging
from dataclasses import replace
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.benchmark.cells import Cell
from qsweep.pipeline.config.keys import traits_of
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.variants import is_under
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.checks import check_sweep
from qsweep.pipeline.sweep.points import Point, Points, describe, trial_config
from qsweep.pipeline.sweep.search import Search
from qsweep.pipeline.sweep.trial_runner import TrialRunner

logger = logging.getLogger("qsweep")


def _is_free(key: str, cell: Cell) -> bool:
    """A searched key would also clear the one that is read in its place."""
    return not any(
        is_under(name, cell.agent_keys) for name in (key, traits_of(key).replaced_by or key)
    )


def has_keys_to_tune(cell: Cell) -> bool:
    """An agent that sets all the searched keys itself is a fixed baseline."""
    is_pinned = not all(_is_free(key, cell) for key in cell.config.sweep.space)
    return not is_pinned or bool(Points(sweep_config(cell)).searched())


def sweep_config(cell: Cell) -> Config:
    """It has no time limit, which would favour the faster agent, and the study is its re-test."""
    free = {key: entry for key, entry in cell.config.sweep.space.items() if _is_free(key, cell)}
    changes: dict[str, Any] = {
        "space": free,
        "max_minutes": None,
        "test_seeds": cell.config.train.seeds,
    }
    changes["condition"] = cell.config.sweep.condition or cell.condition
    return with_values(cell.config, {f"sweep.{key}": value for key, value in changes.items()})


def check_tuning(cell: Cell, experiment: Experiment) -> None:
    config = sweep_config(cell)
    if shared := sorted(set(config.sweep.seeds) & set(config.train.seeds)):
        raise UserError(
            f"sweep.seeds and benchmark.seeds share {shared}. An agent must be scored on seeds "
            "that it was not tuned on."
        )
    Points(config).check(config.sweep.sampler)
    check_sweep(config, TrialRunner(config, experiment))


def tune(cell: Cell, experiment: Experiment) -> tuple[Cell, Point]:
    config = sweep_config(cell)
    logger.info("Tuning %s.", cell.name)
    point = Search(config, TrialRunner(config, experiment)).run().winner.point
    logger.info("%s goes on with %s.", cell.name, describe(point))
    return replace(cell, config=trial_config(cell.config, point)), point
