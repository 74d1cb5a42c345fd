"""`benchmark.tune`: the same sweep for every agent on a task, before the benchmark's own seeds."""

import logging
from dataclasses import replace
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.benchmark.cells import Cell
from qsweep.pipeline.config.keys import traits_of
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import FITTED
from qsweep.pipeline.config.variants import dotted, is_under
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.checks import check_cases, check_sweep
from qsweep.pipeline.sweep.default_space import with_fitted_space
from qsweep.pipeline.sweep.points import Point, Points, describe, trial_config
from qsweep.pipeline.sweep.results.progress_lines import ProgressLines
from qsweep.pipeline.sweep.search import Search
from qsweep.pipeline.sweep.trial_runner import TrialRunner

logger = logging.getLogger("qsweep")


def _is_free(key: str, cell: Cell) -> bool:
    """Whether tuning may change this key, which it may not if the agent sets it.

    A searched key would also clear the one that is read in its place, so that one counts too.
    """
    changed = (key, traits_of(key).replaced_by or key)
    return not any(is_under(name, cell.agent_keys) for name in changed)


def has_keys_to_tune(cell: Cell) -> bool:
    """Whether the cell has anything to tune.

    An agent that sets all the searched keys itself is a fixed baseline.
    """
    sets_searched_keys = not all(_is_free(key, cell) for key in Points(cell.config).space)
    return not sets_searched_keys or bool(Points(sweep_config(cell)).searched())


def sweep_config(cell: Cell) -> Config:
    """The params of the sweep that tunes a cell.

    It has no time limit, which would favour the faster agent, and the benchmark is its re-test.
    It leaves out the keys that are `auto`, so that the agents keep their steps and networks.
    """
    search = cell.config.sweep
    free = {
        key: entry for key, entry in search.space.items() if _is_free(key, cell) and entry != FITTED
    }
    guesses = [
        {key: value for key, value in dotted(guess).items() if key in free}
        for guess in search.guesses
    ]
    changes: dict[str, Any] = {
        "space": free,
        "guesses": guesses,
        "max_minutes": None,
        "test_seeds": cell.config.train.seeds,
        "condition": cell.config.sweep.condition or cell.condition,
    }
    return with_values(cell.config, {f"sweep.{key}": value for key, value in changes.items()})


def check_tuning(cell: Cell, experiment: Experiment) -> None:
    """Refuse a cell's sweep if it cannot be run, or if it would tune on the benchmark's seeds."""
    config = sweep_config(cell)
    if shared := sorted(set(config.sweep.seeds) & set(config.train.seeds)):
        raise UserError(
            f"sweep.seeds and benchmark.seeds share {shared}. An agent must be scored on seeds "
            "that it was not tuned on."
        )
    if config.sweep.learn_from:
        raise UserError("sweep.learn_from would favour the agents that it was learned on.")
    check_cases(config, cell.condition)
    config = with_fitted_space(config, experiment)
    check_sweep(config, TrialRunner(config, experiment))


def tune(cell: Cell, experiment: Experiment) -> tuple[Cell, Point]:
    """Run a cell's sweep, and return the cell with the winner's params, and the winning point."""
    config = with_fitted_space(sweep_config(cell), experiment)
    logger.info("Tuning %s.", cell.name)
    trial_runner = TrialRunner(config, experiment)
    search = Search(config, trial_runner)
    point = search.run(ProgressLines(search, trial_runner)).winner.point
    logger.info("%s goes on with %s.", cell.name, describe(point))
    return replace(cell, config=trial_config(cell.config, point)), point
