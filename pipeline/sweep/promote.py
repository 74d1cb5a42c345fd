"""`qsweep promote`: a trial's params, written into the user's file."""

import codecs
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from qsweep.errors import UserError
from qsweep.files import write_bytes, write_text
from qsweep.pipeline.config import yaml_text
from qsweep.pipeline.config.load import config_from, load_config, stored_config, with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.secrets import refuse_secrets
from qsweep.pipeline.config.variants import with_condition
from qsweep.pipeline.config.write import edited_text, inline, params_text
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import OWN_TASK, task_configs, trial_config
from qsweep.pipeline.sweep.trials import Trial, ranked, read_records

SECTIONS = ("env", "model", "agent", "train", "evaluate")
"""The sections that a trial's value depends on."""

logger = logging.getLogger("qsweep")
Change = tuple[tuple[str, ...], Any]
"""The path of a params key, and its new value."""


def promote(out: Path, params: Path, number: int | None = None, task: str | None = None) -> None:
    """Write a trial's params into a params file.

    The winner keeps the file's `train.seeds`. A numbered trial brings its tuning seeds.

    Args:
        out: The output folder that holds the sweep.
        params: The file to edit, or to create if it is missing.
        number: The trial's number. By default it is the winner's.
        task: The one of `sweep.tasks` whose params the trial's values are added to.
    """
    records = read_records(Outputs(out))
    start = stored_config(records.params)
    in_file = load_config(params) if params.exists() else start
    if number is None:
        if not Outputs(out).best_params.exists():
            raise UserError(f"The sweep in {out} has no winner yet. Finish it, or give --trial N.")
        trial = ranked(records.trials, start.sweep.sign)[0]
        seeds = in_file.train.seeds
    else:
        trial = _trial_numbered(records.trials, number)
        seeds = tuple(seed.seed for seed in trial.seeds) or start.sweep.seeds
    _check_task(start, number, task)
    base = start if task is None else task_configs(start)[task]
    undoing = trial.conditions.get(task or OWN_TASK, {})
    config, condition = with_condition(trial_config(base, trial.point, seeds), undoing)
    chosen = config.to_dict()
    refuse_secrets(chosen)
    wanted = with_values(in_file, {section: chosen[section] for section in SECTIONS})
    if params.exists():
        _edit(params, in_file, wanted)
    else:
        write_text(params, params_text(wanted, f"Trial {trial.number} of a sweep."))
    if trial.value is None:
        logger.warning("Trial %d has no value: %s.", trial.number, trial.note)
    if task is not None:
        logger.warning(
            "%s now describes the task %s, and tasks without a preset build on it. Undo this edit "
            "before the next sweep or benchmark.",
            params,
            task,
        )
    if condition:
        logger.info(
            "The trial changes the environment, and was scored without that change, as the "
            "condition %s now is. To tune for that task again, set sweep.condition: %s.",
            condition,
            condition,
        )
    logger.info("%s now holds trial %d.", params, trial.number)


def _trial_numbered(trials: list[Trial], number: int) -> Trial:
    for trial in trials:
        if trial.number == number:
            return trial
    raise UserError(f"There is no trial {number}: the last is {trials[-1].number}.")


def _check_task(start: Config, number: int | None, task: str | None) -> None:
    """Refuse a task that the sweep lacks, and a numbered trial without the task that it needs."""
    tasks = ", ".join(start.sweep.tasks)
    if tasks and task is None and number is not None:
        raise UserError(f"Trial {number} ran on several tasks. Give one with --task: {tasks}.")
    if task is not None and task not in start.sweep.tasks:
        raise UserError(f"The sweep has no task {task!r}. Its sweep.tasks are: {tasks or 'none'}.")


def _edit(params: Path, in_file: Config, wanted: Config) -> None:
    """Change only the keys that differ, and write the file only if it then loads as `wanted`."""
    changes = list(_changes(in_file.to_dict(), wanted.to_dict(), ()))
    if in_file.train.total_episodes != wanted.train.total_episodes:
        # total_episodes decides what a total_steps that is left out defaults to.
        changes.append((("train", "total_steps"), wanted.train.total_steps))
    text = yaml_text.read_text(params)
    edited = None
    with suppress(YAMLError, ValueError):
        text = edited_text(text, changes)
        edited = config_from(text, str(params))
    if edited != wanted:
        raise UserError(
            f"{params} could not be edited safely, so it is unchanged. Write out its YAML anchors "
            "and aliases, or give a new file with --params."
        )
    bom = codecs.BOM_UTF8 if params.read_bytes().startswith(codecs.BOM_UTF8) else b""
    write_bytes(params.resolve(), bom + text.encode())
    for path, value in dict(changes).items():
        logger.info("%s: %s", ".".join(path), inline(value))


def _changes(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[Change]:
    """The values that differ. A mapping that loses a key is replaced whole."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        for key in new:
            yield from _changes(old.get(key, ...), new[key], (*path, key))
    elif repr(old) != repr(new):
        yield path, new
