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
"""The date of every trial. Optuna needs one, and a real one would change the file on every run."""


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Python's warnings, and Optuna's log except for errors."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _is_flipped(key: str, dimension: Range) -> bool:
    """Whether the key is searched as 1 minus its value, as gamma is on a log scale."""
    return key == GAMMA and dimension.log


def _searched(key: str, dimension: Choices | Range) -> BaseDistribution:
    """The distribution that the sampler draws from. A choice is drawn as its index."""
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.values)))
    low, high = dimension.low, dimension.high
    if _is_flipped(key, dimension):
        return FloatDistribution(1 - high, 1 - low, log=True)
    if isinstance(low, int):
        return IntDistribution(low, int(high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(low, high, dimension.log, dimension.step)


def as_searched(space: Space, point: Point) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    """The point as Optuna's params and distributions. Outside the space, it is a ValueError."""
    params = {}
    for key, value in point.items():
        dimension = space[key]
        if isinstance(dimension, Choices):
            params[key] = dimension.values.index(value)
        elif type(value) not in (int, float):
            raise ValueError(f"{key} is no number")
        else:
            params[key] = 1 - value if _is_flipped(key, dimension) else value
    distributions = {key: _searched(key, space[key]) for key in params}
    create_trial(value=0, params=params, distributions=distributions)  # It checks the ranges.
    return params, distributions


def suggest(trial: optuna.Trial, space: Space, key: str) -> Any:
    """Have Optuna's trial suggest a value for one key, and return it in the params' own terms."""
    dimension = space[key]
    searched = _searched(key, dimension)
    if isinstance(dimension, Choices):
        return dimension.values[trial.suggest_categorical(key, range(len(dimension.values)))]
    if isinstance(searched, IntDistribution):
        return trial.suggest_int(key, **vars(searched))
    drawn = trial.suggest_float(key, **vars(searched))
    # The value is rounded so that a person can read and retype it.
    span = dimension.high - dimension.low
    scale = min(drawn, span) if dimension.log else span
    decimals = 12 if dimension.step else DIGITS - 1 - math.floor(math.log10(scale))
    value = round(1 - drawn if _is_flipped(key, dimension) else drawn, decimals)
    return min(max(value, dimension.low), dimension.high)


@quietly()
def random_points(points: Points, count: int, seed: int) -> list[Point]:
    """Draw points at random, some of which may be equal."""
    seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    return [points.draw(partial(suggest, study.ask(), points.space)) for _ in range(count)]


class Studies:
    """Makes the study that a search asks, and copies of it in which trials have other values."""

    def __init__(self, sampler: BaseSampler, direction: Literal["minimize", "maximize"]) -> None:
        self._sampler = sampler
        self._direction = direction
        self._storage = optuna.storages.InMemoryStorage()

    def new(self) -> optuna.Study:
        """An empty study in memory."""
        study: Any = optuna.create_study(
            storage=self._storage, sampler=self._sampler, direction=self._direction
        )
        # A sampler that has used up its space calls this, which Optuna allows only in `optimize`.
        study.stop = lambda: None
        return study

    def with_values(self, study: optuna.Study, values: Mapping[int, float]) -> optuna.Study:
        """A copy that takes the study's place, since Optuna lets no finished trial change.

        Args:
            values: The new values, by the number of Optuna's trial.
        """
        storage = self._storage
        trials = study.trials
        copy = self.new()
        for number, value in values.items():
            trials[number].value = value
        copy.add_trials(trials)
        old_id = storage.get_study_id_from_name(study.study_name)
        new_id = storage.get_study_id_from_name(copy.study_name)
        # A sampler keeps its place here, as QMCSampler does in its sequence.
        for key, attribute in storage.get_study_system_attrs(old_id).items():
            storage.set_study_system_attr(new_id, key, attribute)
        storage.delete_study(old_id)
        return copy


@quietly()
def importances(space: Space, trials: Sequence[Trial], sign: int) -> dict[str, float]:
    """How much each key matters for ranking among the best quarter, by PED-ANOVA.

    The result is empty if there are too few trials.
    """
    study = optuna.create_study(direction="minimize")
    ranks = places(trials, sign)
    for trial in trials:
        with suppress(ValueError):  # The starting params may lie outside the space.
            params, distributions = as_searched(space, trial.point)
            study.add_trial(
                create_trial(value=ranks[trial.number], params=params, distributions=distributions)
            )
    if len(study.trials) < MIN_TRIALS_FOR_IMPORTANCES:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    keys = sorted({key for trial in study.trials for key in trial.params})
    return optuna.importance.get_param_importances(study, evaluator=evaluator, params=keys)


def _shown(key: str, dimension: Choices | Range, values: list[Any]) -> BaseDistribution:
    """The stored distribution, in the params' own terms and widened to hold the starting params."""
    if isinstance(dimension, Choices):
        return CategoricalDistribution(list(dict.fromkeys(map(label, dimension.values + values))))
    low = min([dimension.low, *values])
    high = max([dimension.high, *values])
    log = dimension.log and key != GAMMA and low > 0
    if all(isinstance(value, int) for value in (low, high, *values)):
        return IntDistribution(int(low), int(high), log)
    return FloatDistribution(low, high, log)


@quietly()
def study_file(space: Space, search: SweepConfig, trials: Sequence[Trial]) -> bytes:
    """The content of an SQLite file that holds the study."""

    def fits(key: str, value: Any) -> bool:
        return isinstance(space[key], Choices) or type(value) in (int, float)

    points = [
        {key: value for key, value in trial.point.items() if fits(key, value)} for trial in trials
    ]
    distributions = {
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
                distributions={key: distributions[key] for key in point},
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
            file = Path(folder, "study.db")
            with closing(sqlite3.connect(file)) as copy:
                database.backup(copy)
            storage.engine.dispose()
            return file.read_bytes()
