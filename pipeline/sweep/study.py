"""The search space in Optuna's terms, importances, and the study that is left for its tools."""

import math
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler
from optuna.trial import TrialState, create_trial

from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.config.space import GAMMA, Choices, Range, Space
from qsweep.pipeline.config.write import label
from qsweep.pipeline.sweep.points import Point, Points
from qsweep.pipeline.sweep.trials import Trial, places

STUDY_NAME = "qsweep"
DIGITS = 4
MIN_TRIALS_FOR_IMPORTANCES = 24
NO_TIME = datetime(2000, 1, 1)
"""Optuna needs a date on each trial, and a real one would change the file on every run."""


@contextmanager
def quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(before)


def _is_flipped(key: str, dimension: Range) -> bool:
    return key == GAMMA and dimension.log


def _searched(key: str, dimension: Choices | Range) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.values)))
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
    if _is_flipped(key, dimension):
        return FloatDistribution(1 - high, 1 - low, log=True)
    if isinstance(low, int):
        return IntDistribution(low, int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


def as_searched(space: Space, point: Point) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    """The point as Optuna's params and distributions. Outside the space, it is a ValueError."""
    params = {}
    for key, value in point.items():
        if isinstance(dimension := space[key], Choices):
            params[key] = dimension.values.index(value)
        elif type(value) not in (int, float):
            raise ValueError(f"{key} is no number")
        else:
            params[key] = 1 - value if _is_flipped(key, dimension) else value
    distributions = {key: _searched(key, space[key]) for key in params}
    create_trial(value=0, params=params, distributions=distributions)  # It checks the ranges.
    return params, distributions


def suggest(trial: optuna.Trial, space: Space, key: str) -> Any:
    dimension = space[key]
    searched = _searched(key, dimension)
    if isinstance(dimension, Choices):
        return dimension.values[trial.suggest_categorical(key, range(len(dimension.values)))]
    if isinstance(searched, IntDistribution):
        return trial.suggest_int(key, **vars(searched))
    drawn = trial.suggest_float(key, **vars(searched))
    # Rounded so that a person can read and retype it.
    span = dimension.high - dimension.low
    scale = min(drawn, span) if dimension.log else span
    decimals = 12 if dimension.step else DIGITS - 1 - math.floor(math.log10(scale))
    value = round(1 - drawn if _is_flipped(key, dimension) else drawn, decimals)
    return min(max(value, dimension.low), dimension.high)


@quietly()
def random_points(points: Points, count: int, seed: int) -> list[Point]:
    seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    return [points.draw(partial(suggest, study.ask(), points.space)) for _ in range(count)]


class Studies:
    """Makes the study that a search asks, and copies of it in which trials have other values."""

    def __init__(self, sampler: BaseSampler, direction: Literal["minimize", "maximize"]) -> None:
        self._sampler, self._direction = sampler, direction
        self._storage = optuna.storages.InMemoryStorage()

    def new(self) -> optuna.Study:
        study: Any = optuna.create_study(
            storage=self._storage, sampler=self._sampler, direction=self._direction
        )
        # A sampler that has used up its space calls this, which Optuna allows only in `optimize`.
        study.stop = lambda: None
        return study

    def with_values(self, study: optuna.Study, values: Mapping[int, float]) -> optuna.Study:
        """A copy that takes the study's place. Optuna lets no finished trial change."""
        storage, trials, copy = self._storage, study.trials, self.new()
        for number, value in values.items():
            trials[number].value = value
        copy.add_trials(trials)
        old, new = (storage.get_study_id_from_name(one.study_name) for one in (study, copy))
        # A sampler keeps its place here, as QMCSampler does in its sequence.
        for key, kept in storage.get_study_system_attrs(old).items():
            storage.set_study_system_attr(new, key, kept)
        storage.delete_study(old)
        return copy


@quietly()
def importances(space: Space, trials: Sequence[Trial], sign: int) -> dict[str, float]:
    """PED-ANOVA: how much each key matters for ranking among the best quarter."""
    study, ranks = optuna.create_study(direction="minimize"), places(trials, sign)
    for trial in trials:
        with suppress(ValueError):  # The starting params may lie outside the space.
            params, kinds = as_searched(space, trial.point)
            study.add_trial(
                create_trial(value=ranks[trial.number], params=params, distributions=kinds)
            )
    if len(study.trials) < MIN_TRIALS_FOR_IMPORTANCES:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    keys = sorted({key for trial in study.trials for key in trial.params})
    return optuna.importance.get_param_importances(study, evaluator=evaluator, params=keys)


def _shown(key: str, dimension: Choices | Range, values: list[Any]) -> BaseDistribution:
    """In the params' own terms, and widened to hold the starting params."""
    if isinstance(dimension, Choices):
        return CategoricalDistribution(list(dict.fromkeys(map(label, dimension.values + values))))
    low, high = min([dimension.low, *values]), max([dimension.high, *values])
    log = dimension.log and key != GAMMA and low > 0
    if all(isinstance(value, int) for value in (low, high, *values)):
        return IntDistribution(int(low), int(high), log)
    return FloatDistribution(low, high, log)


@quietly()
def study_file(space: Space, search: SweepConfig, trials: Sequence[Trial]) -> bytes:
    """The content of an SQLite file that holds the study."""

    def fits(key: str, value: Any) -> bool:
        return isinstance(space[key], Choices) or type(value) in (int, float)

    points = [{key: v for key, v in trial.point.items() if fits(key, v)} for trial in trials]
    kinds = {
        key: _shown(key, dimension, [point[key] for point in points if key in point])
        for key, dimension in space.items()
    }
    # It is built in memory, where its many transactions need not wait for a disk.
    with closing(sqlite3.connect(":memory:")) as database:
        storage = optuna.storages.RDBStorage("sqlite://", {"creator": lambda: database})
        study = optuna.create_study(
            storage=storage, study_name=STUDY_NAME, direction=search.direction
        )
        study.set_metric_names([search.metric])
        ranks = places(trials, search.sign)
        study.set_user_attr("winner", min(ranks, key=ranks.__getitem__))
        for trial, point in zip(trials, points, strict=True):
            frozen = create_trial(
                state=TrialState[trial.state],
                value=trial.value,
                params={key: label(value) for key, value in point.items()},
                distributions={key: kinds[key] for key in point},
                intermediate_values=dict(trial.curve),
                user_attrs={
                    "scores": trial.scores,
                    "note": trial.note,
                    "rank": ranks[trial.number],
                },
            )
            frozen.datetime_start = frozen.datetime_complete = NO_TIME
            study.add_trial(frozen)
        storage.remove_session()
        with TemporaryDirectory() as folder:
            with closing(sqlite3.connect(file := Path(folder, "study.db"))) as copy:
                database.backup(copy)
            storage.engine.dispose()
            return file.read_bytes()
