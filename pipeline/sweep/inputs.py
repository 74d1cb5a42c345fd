"""What a sweep's trials depend on."""

from contextlib import suppress
from importlib import metadata
from pathlib import Path

from qsweep.errors import UserError
from qsweep.files import digest
from qsweep.pipeline.cache.identity import fingerprint, input_files
from qsweep.pipeline.cache.own_code import SWEEP, own_code
from qsweep.pipeline.config.keys import training_params
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.points import Points, task_configs, trial_config, variants
from qsweep.pipeline.sweep.strategy import strategy_name
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.user_code.session import Session

MAY_GROW = {"trials", "budget", "max_cost", "max_minutes"}
"""The keys of `sweep` that a later call may raise and still go on with the same sweep."""


def files_of_any_trial(config: Config, seeds: tuple[int, ...], session: Session) -> list[Path]:
    """The user's modules and policy files that any trial may read."""
    files = []
    for variant in variants(config, seeds):
        with suppress(UserError):  # A trial that takes such a choice is recorded as failed.
            files += input_files(variant, seeds, session)
    return list(dict.fromkeys(files))


def identity(config: Config, session: Session) -> str:
    """A digest that is equal for sweeps that share their trials, however many each runs."""
    seeds = config.sweep.seeds
    starts = [trial_config(task, {}, seeds) for task in task_configs(config).values()]
    fingerprints = []
    unscored = {"baselines"} if config.sweep.condition else {"baselines", "conditions"}
    for variant in variants(config, seeds):
        with suppress(UserError):
            fingerprints.append(fingerprint(make_task(variant, session), seeds))
    start_params = [
        [training_params(start), start.evaluate.model_dump(exclude=unscored)] for start in starts
    ]
    return digest(
        [
            start_params,
            fingerprints,
            Points(config).start(),
            config.sweep.model_dump(exclude={*MAY_GROW, "test_seeds", "test_condition"}),
            strategy_name(config),
            metadata.version("optuna"),
            own_code(SWEEP),
        ]
    )
