"""The Optuna studies that a sweep leaves for Optuna's tools."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.config.space import GAMMA, Choices, Range, Space
from qsweep.pipeline.config.write import label
from qsweep.pipeline.sweep.axes import is_number
from qsweep.pipeline.sweep.constraints import constraint_values
from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.sweep.sampling import quietly
from qsweep.pipeline.sweep.trials import Trial, places

STUDY_NAME = "qsweep"
NO_TIME = datetime(2000, 1, 1)
"""The date of every trial. Optuna needs one, and a real one would change the file on every run."""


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


class Shown:
    """The params of points as Optuna's tools show them.

    Args:
        points: All the points that may lie outside the space.
    """

    def __init__(self, space: Space, points: Sequence[Point]) -> None:
        self._space = space
        fitting = list(map(self._fitting, points))
        self._distributions = {
            key: _shown(key, dimension, [point[key] for point in fitting if key in point])
            for key, dimension in space.items()
        }

    def _fitting(self, point: Point) -> Point:
        """The point without what a range cannot hold, such as a schedule in place of a number."""
        return {
            key: value
            for key, value in point.items()
            if isinstance(self._space[key], Choices) or is_number(value)
        }

    def params(self, point: Point) -> dict[str, Any]:
        """The point's values."""
        return {key: label(value) for key, value in self._fitting(point).items()}

    def distributions(self, point: Point) -> dict[str, BaseDistribution]:
        """The distribution of each of the point's `params`."""
        return {key: self._distributions[key] for key in self._fitting(point)}


@contextmanager
def new_study(database: sqlite3.Connection, search: SweepConfig) -> Iterator[optuna.Study]:
    """An empty study in an empty database."""
    storage = optuna.storages.RDBStorage("sqlite://", {"creator": lambda: database})
    try:
        with quietly():
            study = optuna.create_study(
                storage=storage,
                sampler=optuna.samplers.RandomSampler(),
                study_name=STUDY_NAME,
                direction=search.direction,
            )
            study.set_metric_names([search.metric])
        yield study
    finally:
        storage.remove_session()
        storage.engine.dispose()


@quietly()
def study_file(space: Space, search: SweepConfig, trials: Sequence[Trial]) -> bytes:
    """The content of an SQLite file that holds the finished study."""
    shown = Shown(space, [trial.point for trial in trials])
    ranks = places(trials, search.sign)
    # It is built in memory, where its many transactions need not wait for a disk.
    with closing(sqlite3.connect(":memory:")) as database, new_study(database, search) as study:
        study.set_user_attr("winner", min(ranks, key=ranks.__getitem__))
        for trial in trials:
            frozen = create_trial(
                state=TrialState[trial.state],
                value=trial.value,
                params=shown.params(trial.point),
                distributions=shown.distributions(trial.point),
                intermediate_values=dict(trial.curve),
                constraints=constraint_values(search, trial),
                user_attrs={
                    "scores": trial.scores,
                    "note": trial.note,
                    "rank": ranks[trial.number],
                    "cost": trial.cost,
                    "metrics": trial.metrics,
                },
            )
            frozen.datetime_start = frozen.datetime_complete = NO_TIME
            study.add_trial(frozen)
        with TemporaryDirectory() as folder:
            file = Path(folder, "study.db")
            with closing(sqlite3.connect(file)) as copy:
                database.backup(copy)
            return file.read_bytes()
