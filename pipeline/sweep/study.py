"""All use of Optuna: proposals, importances, and the study that is left for its tools.

No study lives through a sweep. Each is rebuilt from the records, which is why a sweep repeats.
"""

import math
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from qsweep.pipeline.config.space import GAMMA, Choices, Range, Space
from qsweep.pipeline.config.sweep_schema import SweepConfig
from qsweep.pipeline.config.write import label
from qsweep.pipeline.sweep.points import Point, Points
from qsweep.pipeline.sweep.trials import Trial, places

STUDY_NAME = "qsweep"
STARTUP_TRIALS = 6
"""Fewer than a default generation, so that the second one already learns from the first."""
MOST_TPE_DRAWS, MOST_DRAWS = 3, 20
DIGITS = 4
FEWEST_TRIALS_FOR_IMPORTANCES = 24
CANDIDATES = 512
NO_TIME = datetime(2000, 1, 1)
"""Optuna needs a date on each trial, and a real one would change the file on every run."""


@contextmanager
def _quietly() -> Iterator[None]:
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


def _as_searched(key: str, dimension: Choices | Range, value: Any) -> Any:
    if isinstance(dimension, Choices):
        return dimension.values.index(value)
    return 1 - value if _is_flipped(key, dimension) else value


def _suggest(trial: optuna.Trial, space: Space, key: str) -> Any:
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


def _study_of_ranks(space: Space, trials: Sequence[Trial], sign: int) -> optuna.Study:
    """Ranks carry the tie-break, and steer a sampler away from pruned and failed trials too."""
    study = optuna.create_study(direction="minimize", study_name=STUDY_NAME)
    ranks = places(trials, sign)
    for trial in trials:
        with suppress(ValueError, TypeError):  # The starting params may lie outside the space.
            params = {key: _as_searched(key, space[key], v) for key, v in trial.point.items()}
            kinds = {key: _searched(key, space[key]) for key in params}
            study.add_trial(
                create_trial(value=ranks[trial.number], params=params, distributions=kinds)
            )
    return study


@_quietly()
def propose(
    points: Points, search: SweepConfig, earlier: Sequence[Trial], numbers: range
) -> list[Point]:
    """A generation of new points. Each depends on earlier generations and on those before it."""
    study = _study_of_ranks(points.space, earlier, search.sign)
    taken = [trial.point for trial in earlier]

    def draws(number: int) -> Iterator[Point]:
        """What the sampler wants, and then stand-ins in case that has been tried."""
        entropy = np.random.SeedSequence([search.sampler_seed, number])
        for attempt, seed in enumerate(entropy.generate_state(MOST_DRAWS).tolist()):
            study.sampler = optuna.samplers.RandomSampler(seed)
            if search.sampler == "tpe" and attempt < MOST_TPE_DRAWS:
                study.sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=STARTUP_TRIALS, constant_liar=True
                )
            yield points.draw(partial(_suggest, study.ask(), points.space))
        yield from points.grid() if points.is_finite else ()

    for number in numbers:
        offers = draws(number) if number else [points.start()]
        taken.append(next((point for point in offers if point not in taken), points.start()))
    return taken[len(earlier) :]


@_quietly()
def candidates(points: Points, search: SweepConfig) -> list[Point]:
    """The points that may enter a race: the starting params, and then others in a random order."""
    start, *others = islice(points.grid(), CANDIDATES + 1) if points.is_finite else [points.start()]
    entropy = np.random.SeedSequence(search.sampler_seed)
    if points.is_finite and len(others) < CANDIDATES:
        return [
            start,
            *(others[i] for i in np.random.default_rng(entropy).permutation(len(others))),
        ]
    sampler = optuna.samplers.RandomSampler(int(entropy.generate_state(1)[0]))
    study = optuna.create_study(sampler=sampler)
    drawn = [start]
    for _ in range(CANDIDATES - 1):
        point = points.draw(partial(_suggest, study.ask(), points.space))
        drawn += [point] * (point not in drawn)
    return drawn


@_quietly()
def importances(space: Space, trials: Sequence[Trial], sign: int) -> dict[str, float]:
    """PED-ANOVA: how much each key matters for being among the best quarter."""
    study = _study_of_ranks(space, trials, sign)
    if len(study.trials) < FEWEST_TRIALS_FOR_IMPORTANCES:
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


@_quietly()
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
