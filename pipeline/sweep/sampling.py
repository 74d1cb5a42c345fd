"""The search space in Optuna's terms, and the study in memory that a sampler draws from."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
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
from optuna.trial import create_trial

from qsweep.pipeline.config.space import GAMMA, Choices, Range, Space
from qsweep.pipeline.sweep.axes import rounded
from qsweep.pipeline.sweep.points import Point, Points

DIGITS = 4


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
    return rounded(key, dimension, 1 - drawn if _is_flipped(key, dimension) else drawn, DIGITS)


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
