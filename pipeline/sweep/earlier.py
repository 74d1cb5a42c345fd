"""Earlier sweeps: keeping each one under its id, and reading those that a new one learns from."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from qsweep.errors import UserError
from qsweep.files import digest, write_bytes
from qsweep.pipeline.config.keys import flatten, training_params
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.config.schema import AUTO, Config
from qsweep.pipeline.config.variants import is_under, naming
from qsweep.pipeline.outputs import manifest
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import Point, Points, as_tested, cases_under, name_of
from qsweep.pipeline.sweep.strategy import why_no_race
from qsweep.pipeline.sweep.trials import (
    EarlierSweep,
    Records,
    Trial,
    ranked,
    read_records,
    read_records_file,
)
from qsweep.shell import command_line

logger = logging.getLogger("qsweep")


def _records_in(outputs: Outputs) -> Records | None:
    """The records of the sweep in an output folder, unless they are missing or damaged."""
    with suppress(UserError):
        return read_records(outputs)
    return None


def _runs_of(trials: list[Trial]) -> set[str]:
    """A name for each run of these trials, which includes its result."""
    return {
        repr([name_of(trial.point), list(seed.tasks.values()) or seed])
        for trial in trials
        for seed in trial.seeds
    }


def _goes_on_from(records: Records, kept: Records) -> bool:
    """Whether a sweep is a kept one that has come further, or as far, so that it may replace it."""
    if records.name != kept.name:
        return False
    searched = _runs_of(records.trials)
    if searched == _runs_of(kept.trials):
        return _runs_of(records.tested) >= _runs_of(kept.tested) or not kept.has_test
    return searched > _runs_of(kept.trials)


def keep(outputs: Outputs) -> Outputs | None:
    """Copy the sweep in an output folder to `sweeps/ID`, and return that copy's output folder."""
    records = _records_in(outputs)
    if records is None:
        return None
    name = records.name or digest(records.params)[:4]
    for number in count(1):
        copy = Outputs(outputs.kept_sweeps / (name if number == 1 else f"{name}-{number}"))
        kept = _records_in(copy)
        if not copy.sweep.exists() or (kept and _goes_on_from(records, kept)):
            break
    is_finished = outputs.sweep_result.is_file()
    if kept == records or (copy.sweep_result.is_file() and not is_finished):
        return copy
    with copy.atomic_write(copy.sweep) as staged:
        own_files = set(outputs.own_files(outputs.sweep)) - {outputs.sweep / manifest.NAME}
        for file in filter(Path.is_file, own_files):
            write_bytes(staged.sweep / file.relative_to(outputs.sweep), file.read_bytes())
    shutil.rmtree(copy.root / ".qsweep", ignore_errors=True)
    return copy


def keep_finished(outputs: Outputs, name: str) -> None:
    """Keep the sweep of this name that has just finished, and say so if it cannot have its id."""
    copy = keep(outputs)
    if copy and copy.root.name != name:
        logger.info(
            "%s holds runs of an earlier call that this one lacks, so this one is kept in %s.",
            outputs.kept_sweeps / name,
            copy.root,
        )


def keep_before_replacing(outputs: Outputs, config: Config, name: str) -> None:
    """Keep the folder's sweep, and say so if the one of this name is going to replace it."""
    records = _records_in(outputs)
    copy = keep(outputs)
    if records is None or copy is None or records.name == name:
        return
    kept_name = copy.root.name
    logger.info(
        "%s holds the sweep %s, which had other params, code or data. It is kept in %s.",
        outputs.sweep,
        kept_name,
        copy.root,
    )
    is_comparable = _measure(stored_config(records.params)) == _measure(config)
    if is_comparable and not why_no_race(config) and kept_name not in config.sweep.learn_from:
        sweeps = json.dumps([*config.sweep.learn_from, kept_name])
        option = command_line("-S", f"sweep.learn_from={sweeps}")
        logger.info("To go on from what it has learned, add: %s", option)


def earlier_sweeps(outputs: Outputs, config: Config, name: str) -> list[EarlierSweep]:
    """The evidence of each of `sweep.learn_from`.

    A sweep that has its records here goes on with what those hold, whatever has become of the
    sweeps that it learned from.

    Args:
        name: The id of the sweep that learns.
    """
    if not config.sweep.learn_from:
        return []
    for records in map(_records_in, (outputs, Outputs(outputs.kept_sweeps / name))):
        if records and records.name == name:
            return records.earlier
    sweeps: list[EarlierSweep] = []
    for source in dict.fromkeys(config.sweep.learn_from):
        with naming(f"sweep.learn_from: {source}"):
            sweeps += _evidence_of(source, _find(source, outputs), config)
    return sweeps


def _find(source: str, outputs: Outputs) -> Records:
    """The records of the sweep with this id, or in this folder."""
    folder = Path(source).expanduser()
    for root in (outputs.kept_sweeps / source.lower(), folder):
        if Outputs(root).sweep_records.is_file():
            return read_records(Outputs(root))
    if (file := folder / outputs.sweep_records.name).is_file():
        return read_records_file(file)
    kept = sorted(path.name for path in outputs.kept_sweeps.glob("[!.]*"))
    raise UserError(
        f"there is no such sweep or folder. {outputs.kept_sweeps} has: {', '.join(kept) or 'none'}."
    )


def _measure(config: Config) -> str:
    """What a sweep's scores are, in words."""
    search = config.sweep
    tasks = f" over {', '.join(search.tasks)}" if search.tasks else ""
    return f"{search.direction}s {search.metric}{tasks}"


def _evidence_of(source: str, records: Records, config: Config) -> Iterator[EarlierSweep]:
    """Yield a sweep's runs in the new space, and then what that sweep had learned from."""
    earlier = stored_config(records.params)
    if _measure(earlier) != _measure(config):
        raise UserError(f"that sweep {_measure(earlier)}, and this one {_measure(config)}.")
    tuned_cases = cases_under(earlier, earlier.sweep.condition)
    test_cases = cases_under(config, as_tested(config).sweep.condition)
    shares_seeds = set(earlier.sweep.seeds) & set(config.sweep.test_seeds)
    if shares_seeds or any(case in tuned_cases for case in test_cases):
        raise UserError("that sweep has tuned on seeds or cases that this one would test on.")
    points = Points(config)
    then = Points(earlier).start_values(points.space)
    # What `auto` stood for is not recorded, and it is likely to be what it stands for now.
    fixed = points.start() | {key: value for key, value in then.items() if value != AUTO}

    def moved(point: Point) -> Point:
        return points.point_of(fixed | point)

    def in_new_space(trials: list[Trial]) -> list[Trial]:
        complete = [trial for trial in trials if trial.value is not None]
        return [Trial(trial.number, moved(trial.point), trial.seeds) for trial in complete]

    trials = in_new_space(records.trials)
    if not trials:
        raise UserError("none of its trials has a score.")
    winner = ranked(records.trials, config.sweep.sign)[0]
    is_same_task = _setting(earlier, points) == _setting(config, points)
    is_same_task &= all(trial.point.keys() <= points.space.keys() for trial in records.trials)
    yield EarlierSweep(source, trials, moved(winner.point), is_same_task)
    for older in records.earlier:
        yield replace(
            older,
            trials=in_new_space(older.trials),
            winner=moved(older.winner),
            is_same_task=older.is_same_task and is_same_task,
        )


def _setting(config: Config, points: Points) -> dict[str, Any]:
    """The params that a trial's score depends on, apart from the searched keys."""
    evaluate = config.evaluate.model_dump(mode="json", exclude={"baselines"})
    scoring = config.sweep.model_dump(mode="json", include={"condition", "tasks"})
    params = flatten(training_params(config) | {"evaluate": evaluate, "sweep": scoring})
    ignored = ("train.seeds", *points.space)
    return {key: value for key, value in params if value != {} and not is_under(key, ignored)}
