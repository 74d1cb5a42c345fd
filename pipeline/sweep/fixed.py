"""The fixed sweep, in which an Optuna sampler proposes each point and each gets all seeds."""

import inspect
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from qsweep.errors import UserError, in_users_code
from qsweep.from_env import resolved
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import SweepConfig
from qsweep.pipeline.sweep.constraints import constraint_values
from qsweep.pipeline.sweep.points import (
    Point,
    Points,
    has_curves_of_the_score,
    name_of,
    trial_config,
)
from qsweep.pipeline.sweep.pruning import MedianCurve, Pruner, pruner_for
from qsweep.pipeline.sweep.sampling import Studies, as_searched, quietly, suggest
from qsweep.pipeline.sweep.strategy import Progress, Proposal, Strategy
from qsweep.pipeline.sweep.trials import Trial

STARTUP_TRIALS = 6
MAX_REPEATS = 20
"""How many proposals in a row may repeat a tried point before the sampler is overruled."""


class Fixed(Strategy):
    """The strategy that asks an Optuna sampler for each point, and tells it each value."""

    counts_refusals = True

    @quietly()
    def __init__(self, config: Config) -> None:
        search = config.sweep
        self._config = config
        self._points = points = Points(config)
        self._first = [points.start(), *points.guesses()]
        self._in_order = chain(self._first, points.grid() if points.is_finite else ())
        """The points that have not come up in order yet. One that has is spent for good."""
        self._studies = Studies(_sampler(search), search.direction)
        self._study = self._studies.new()
        self._asked: dict[str, int] = {}
        """The number of Optuna's trial for each point inside the space, by the point's name."""
        self._values: dict[int, float] = {}
        """The value that each of Optuna's trials has been told, by its number."""
        self._median_curve = MedianCurve()
        self._prunes = (
            search.prune is not False
            and not (search.tasks or search.constraints)
            and has_curves_of_the_score(config)
        )
        self.max_proposals = search.fixed_trials

    @quietly()
    def ask(self, progress: Progress) -> Proposal | None:
        try:
            point = self._sampled(progress) or self._next_in_order(progress)
        except Exception as error:
            raise UserError(f"sweep.sampler failed: {in_users_code(error)}") from error
        return None if point is None else Proposal(point, self._config.sweep.seeds)

    def _sampled(self, progress: Progress) -> Point | None:
        """The sampler's next new point. The start, the guesses and a grid do without it."""
        if self._config.sweep.sampler == "grid" or any(map(progress.is_new, self._first)):
            return None
        for _ in range(MAX_REPEATS):
            asked = self._study.ask()
            point = self._points.draw(partial(suggest, asked, self._points.space))
            if progress.is_new(point):
                self._asked[name_of(point)] = asked.number
                return point
            self._study.tell(asked, state=TrialState.FAIL)
        return None

    def _next_in_order(self, progress: Progress) -> Point | None:
        point = next(filter(progress.is_new, self._in_order), None)
        if point is not None:
            with suppress(ValueError):  # The starting params or a guess may lie outside the space.
                params, distributions = as_searched(self._points.space, point)
                self._study.enqueue_trial(params)
                self._asked[name_of(point)] = self._study.ask(distributions).number
        return point

    @quietly()
    def tell(self, trial: Trial, trials: Sequence[Trial]) -> None:
        if self._prunes:
            self._median_curve.add(trial)
        asked = self._asked.get(name_of(trial.point))
        if asked is None:
            return
        if trial.value is None:
            # Samplers ignore a failed trial, but keep away from a pruned one.
            self._study.tell(asked, state=TrialState.PRUNED)
            return
        for name, value in constraint_values(self._config.sweep, trial).items():
            self._study.get_trials(deepcopy=False)[asked].set_constraint(name, value)
        self._study.tell(asked, trial.value)
        self._values[asked] = trial.value
        if self._config.sweep.tasks:
            self._rescale(trials)

    def _rescale(self, trials: Sequence[Trial]) -> None:
        """Give the study the trials' present values, which follow each task's best run so far."""
        numbers = (self._asked.get(name_of(trial.point), -1) for trial in trials)
        values = {
            number: trial.value
            for number, trial in zip(numbers, trials, strict=True)
            if number in self._values and trial.value is not None
        }
        if values != self._values:
            self._values = values
            self._study = self._studies.with_values(self._study, values)

    def pruner(self, point: Point) -> Pruner | None:
        if not self._prunes:
            return None
        return pruner_for(trial_config(self._config, point), self._median_curve)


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
