"""What a search asks of a strategy, and which of the two strategies a sweep uses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import FITTED, MAX_BUDGET, MIN_BUDGET, SweepConfig
from qsweep.pipeline.sweep.points import Point, Points, name_of
from qsweep.pipeline.sweep.pruning import Pruner
from qsweep.pipeline.sweep.trials import Trial


class Proposal(NamedTuple):
    """A point, and the tuning seeds to train it on next."""

    point: Point
    seeds: Sequence[int]


@dataclass(frozen=True)
class Progress:
    """How far a search has come, which is all that its next proposal may depend on."""

    trials: Sequence[Trial]
    """Every trial so far, with the results that have been told."""
    under_way: Sequence[Proposal]
    proposals: int
    """How many proposals have been made, with the refused ones."""
    seeds_left: dict[str, int]
    """How many tuning seeds each proposed point may still get, by its `name_of`."""
    seeds: int
    """The number of tuning seeds."""

    @property
    def has_results(self) -> bool:
        """Whether the first run, which is of the starting params, has been told."""
        return any(trial.seeds for trial in self.trials[:1])

    def is_new(self, point: Point) -> bool:
        """Whether the point has never been proposed."""
        return name_of(point) not in self.seeds_left

    def can_train(self, point: Point) -> bool:
        """Whether the point has a seed left, and has been neither refused nor failed."""
        return self.seeds_given(point) < self.seeds

    def seeds_given(self, point: Point) -> int:
        """How many tuning seeds the point has had. A refused or failed one counts as having all."""
        return self.seeds - self.seeds_left.get(name_of(point), self.seeds)


class Strategy(ABC):
    """What differs between a race and a fixed sweep. The loop in `search.py` runs both."""

    max_proposals: int
    max_cost = math.inf
    """The most that all proposals may cost, in runs of the starting params."""
    counts_refusals = False
    """Whether a refused point takes up a proposal. If not, each reason is listed only once."""
    has_converged = False
    """Whether it sees nothing left to gain."""

    @abstractmethod
    def ask(self, progress: Progress) -> Proposal | None:
        """The next proposal, or None if there is none until another result has been told."""

    def tell(self, trial: Trial, trials: Sequence[Trial]) -> None:  # noqa: B027
        """Take note of a trial that has a new result, or that cannot be trained."""

    def pruner(self, point: Point) -> Pruner | None:
        """What stops the point's runs early if they look hopeless."""
        return None

    def estimates(self, trials: Sequence[Trial]) -> dict[int, float]:
        """How good it takes each trial to be, by number, if it has a model of that."""
        return {}


def race_length(search: SweepConfig) -> int:
    """The most proposals that a race makes, each of which is trained on every task."""
    trainings = search.budget or (search.trials or 0) * len(search.seeds)
    return trainings // max(len(search.tasks), 1) if trainings else MAX_BUDGET


def strategy_name(config: Config) -> str:
    """The strategy that a sweep with these params really uses."""
    return "fixed" if why_no_race(config) else "race"


def why_no_race(config: Config) -> str:
    """Why this sweep gives every trial all seeds, or nothing if it races."""
    search = config.sweep
    if search.strategy == "fixed" or search.sampler or search.prune:
        return "its params ask for that, or for a sampler or pruning"
    if search.budget or search.max_cost or search.learn_from:
        return ""
    if search.trials:
        trainings = search.trials * len(search.seeds)
        if not MIN_BUDGET <= trainings <= MAX_BUDGET:
            return f"a race takes {MIN_BUDGET} to {MAX_BUDGET:,} trainings, not {trainings:,}"
        if race_length(search) < 2:
            return f"its {trainings:,} trainings are too few for {len(search.tasks)} tasks"
    points = Points(config)
    is_small = points.is_finite and not points.grid_exceeds(search.fixed_trials)
    if is_small and FITTED not in search.space.values():
        return "every point of the space can have every seed"
    return ""
