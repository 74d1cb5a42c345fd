"""Strategies: which Optuna sampler proposes a sweep's points, and what each proposal is given."""

import inspect
import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from qsweep.errors import UserError, in_users_code
from qsweep.from_env import resolved
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import MAX_BUDGET, MIN_BUDGET, SweepConfig
from qsweep.pipeline.sweep.points import Point, Points, has_curves_of_the_score
from qsweep.pipeline.sweep.race import CANDIDATE, RaceSampler
from qsweep.pipeline.sweep.study import as_searched, random_points, suggest
from qsweep.pipeline.sweep.trials import Trial

CANDIDATES = 512
STARTUP_TRIALS = 6
MAX_REPEATS = 20
"""How many proposals in a row may repeat a tried point before the sampler is overruled."""

Proposal = tuple[int | None, Point]
"""The number of Optuna's trial, which a point outside the space does not have, and the point."""


class Strategy(ABC):
    """What differs between a race and any other sweep. The loop in `search.py` runs them all."""

    name: str
    sampler: BaseSampler
    length: int
    """How many proposals are trained."""
    seeds_a_proposal: int
    """How many tuning seeds a proposal trains, from those that its point has not had yet."""
    prunes = False
    counts_refusals = False
    """Whether a refused point takes up a proposal. If not, each reason is listed only once."""

    @abstractmethod
    def ask(self, study: optuna.Study, spent: Collection[Point]) -> Proposal | None:
        """A point that is not among those `spent`, or None if there is none."""

    @abstractmethod
    def value(self, trial: Trial) -> float:
        """What the sampler is told of the proposal that gave the trial its last seeds."""

    def estimate(self, study: optuna.Study, points: Sequence[Point]) -> list[float | None]:
        """How good the sampler takes each point to be, if it has a model of that."""
        return [None] * len(points)


class Race(Strategy):
    """Gives each proposal one seed, so that only promising points come to have many."""

    name = "race"
    seeds_a_proposal = 1
    sampler: RaceSampler

    def __init__(self, config: Config, candidates: Sequence[Point] | None = None) -> None:
        self._config = config
        self.length = _race_length(config.sweep)
        self._curves_compare = has_curves_of_the_score(config)
        self._candidates = candidates or _candidates(Points(config), config.sweep.sampler_seed)
        self.sampler = RaceSampler(
            Points(config).space, self._candidates, len(config.sweep.seeds), self.length
        )

    def ask(self, study: optuna.Study, spent: Collection[Point]) -> Proposal | None:
        if len(spent) == len(self._candidates):
            return None
        trial = study.ask()
        index = trial.suggest_int(CANDIDATE, 0, len(self._candidates) - 1)
        return trial.number, self._candidates[index]

    def value(self, trial: Trial) -> float:
        """The mean of the last seed's curve, weighted by step, with its final score at the end.

        One final score is noisy, so the curve counts too, and its later points count more.
        """
        seed = trial.seeds[-1]
        assert seed.score is not None
        is_score_alone = self._config.tunes_area or not self._curves_compare
        if is_score_alone or seed.status == "diverged" or not seed.curve:
            return seed.score
        last_step, _ = seed.curve[-1]
        points = [*seed.curve[:-1], (last_step, seed.score)]
        return math.fsum(step * value for step, value in points) / sum(step for step, _ in points)

    def estimate(self, study: optuna.Study, points: Sequence[Point]) -> list[float | None]:
        means = self.sampler.means(study)
        return [float(means[self._candidates.index(point)]) for point in points]


class Fixed(Strategy):
    """Gives each proposal of any Optuna sampler all the tuning seeds."""

    name = "fixed"
    counts_refusals = True

    def __init__(self, config: Config) -> None:
        search = config.sweep
        self._points = Points(config)
        self._in_order = (
            self._points.grid() if self._points.is_finite else iter([self._points.start()])
        )
        """The points that have not come up in order yet. One that has is spent for good."""
        self.sampler = _sampler(search)
        self._is_grid = search.sampler == "grid"
        self.length = search.trials
        self.seeds_a_proposal = len(search.seeds)
        self.prunes = (
            search.prune is not False and not search.tasks and has_curves_of_the_score(config)
        )

    def ask(self, study: optuna.Study, spent: Collection[Point]) -> Proposal | None:
        points = self._points
        # The starting params come first, and a grid is taken in its order, without the sampler.
        if spent and not self._is_grid:
            for _ in range(MAX_REPEATS):
                trial = study.ask()
                point = points.draw(partial(suggest, trial, points.space))
                if point not in spent:
                    return trial.number, point
                study.tell(trial, state=TrialState.FAIL)
        untried = next((point for point in self._in_order if point not in spent), None)
        if untried is None:
            return None
        with suppress(ValueError):  # The starting params may lie outside the space.
            params, distributions = as_searched(points.space, untried)
            study.enqueue_trial(params)
            return study.ask(distributions).number, untried
        return None, untried

    def value(self, trial: Trial) -> float:
        assert trial.value is not None
        return trial.value


def _sampler(search: SweepConfig) -> BaseSampler:
    seed = int(np.random.SeedSequence(search.sampler_seed).generate_state(1)[0])
    if search.sampler in (None, "tpe"):
        return TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS, constant_liar=True)
    if search.sampler in ("random", "grid"):
        return RandomSampler(seed)
    try:
        sampler_class: Any = pkgutil.resolve_name(str(search.sampler))
        seed_kwargs = {"seed": seed} if _takes_seed(sampler_class) else {}
        sampler = sampler_class(**(seed_kwargs | resolved(search.sampler_kwargs)))
    except Exception as error:
        problem = in_users_code(error)
        raise UserError(f"sweep.sampler: {search.sampler} could not be built: {problem}") from error
    if not isinstance(sampler, BaseSampler):
        raise UserError(f"sweep.sampler: {search.sampler} is no optuna.samplers.BaseSampler.")
    return sampler


def _takes_seed(sampler_class: type) -> bool:
    """Whether the class takes `seed`, itself or through `**kwargs` that a base class names."""
    signatures = [inspect.signature(base).parameters for base in sampler_class.__mro__[:-1]]
    for parameters in signatures:
        if "seed" in parameters:
            return True
        if "kwargs" not in parameters:
            return False
    return False


def _candidates(points: Points, seed: int) -> list[Point]:
    """The points that may enter a race: the starting params, and then others in a random order."""
    start = points.start()
    if points.is_finite:
        others = list(islice(points.grid(), 1, CANDIDATES + 1))
        if len(others) < CANDIDATES:
            order = np.random.default_rng(seed).permutation(len(others))
            return [start, *(others[index] for index in order)]
    drawn = [start]
    for point in random_points(points, CANDIDATES - 1, seed):
        if point not in drawn:
            drawn.append(point)
    return drawn


def _race_length(search: SweepConfig) -> int:
    """How many proposals a race makes, each of which is trained on every task."""
    trainings = search.budget or search.trials * len(search.seeds)
    return trainings // max(len(search.tasks), 1)


def why_no_race(config: Config) -> str:
    """Why this sweep gives every trial all seeds, or nothing if it races."""
    search = config.sweep
    points = Points(config)
    trainings = search.trials * len(search.seeds)
    if search.strategy == "fixed" or search.sampler or search.prune:
        return "its params ask for that, or for a sampler or pruning"
    if search.budget is not None:
        return ""
    if not MIN_BUDGET <= trainings <= MAX_BUDGET:
        return f"a race takes {MIN_BUDGET} to {MAX_BUDGET:,} trainings, not {trainings:,}"
    if _race_length(search) < 2:
        return f"its {trainings:,} trainings are too few for {len(search.tasks)} tasks"
    if points.is_finite and not points.grid_exceeds(search.trials):
        return "every point of the space can have every seed"
    return ""


def strategy_of(config: Config) -> type[Race | Fixed]:
    """The class of the strategy that a sweep with these params uses."""
    return Fixed if why_no_race(config) else Race
