"""The race: a new point gets one seed, and a model of all runs says which points earn more.

Each training is chosen from the results of all but the last `generation_size - 1` before it. So
workers need not wait for each other, and yet the choices never depend on which run ends first.
Nor do they depend on the budget, so a larger one only adds trainings at the end.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.sweep.surrogate import Surrogate
from qsweep.pipeline.sweep.trainings import Training, Trainings
from qsweep.pipeline.sweep.trials import SeedResult, Trial

FEWEST_RESULTS = 5
"""Until the model has this many, candidates are taken in their order, which is random."""


class Race:
    """The first of the candidates is the starting params."""

    def __init__(self, config: Config, candidates: Sequence[Point], trainings: Trainings) -> None:
        self._config, self._candidates, self._trainings = config, candidates, trainings
        self._model = Surrogate(read_space(config.sweep.space), candidates)
        self._seeds_left = np.full(len(candidates), len(config.sweep.seeds))
        self._trials: dict[int, Trial] = {}
        """By candidate, in the order of their numbers."""
        self._ended: list[tuple[int, int]] = []
        """Each finished training's candidate, and its place among that candidate's seeds."""
        self._under_way: deque[tuple[int, Training]] = deque()

    def run(self, budget: int) -> Iterator[Trial]:
        """Yield a trial whenever it has a new seed's result, or has been refused."""
        search = self._config.sweep
        while len(self._ended) + len(self._under_way) < budget and self._seeds_left.any():
            if len(self._under_way) == search.generation_size:
                yield self._take_result()
            if self._trainings.is_out_of_time:
                self._withdraw_unstarted()
                break
            for candidate in self._by_promise():
                trial = self._trials.get(candidate)
                if trial is None:
                    point = self._candidates[candidate]
                    trial = Trial(len(self._trials), point, refusal=self._trainings.refusal(point))
                if not trial.refusal:
                    self._start(candidate, trial)
                    break
                self._seeds_left[candidate] = 0
                if all(trial.refusal != other.refusal for other in self._trials.values()):
                    self._trials[candidate] = trial
                    yield trial
        while self._under_way:
            yield self._take_result()
            if self._trainings.is_out_of_time:
                self._withdraw_unstarted()

    def _withdraw_unstarted(self) -> None:
        while self._under_way and self._under_way[-1][1].withdraw():
            self._under_way.pop()

    def _by_promise(self) -> list[int]:
        if len(self._ended) < FEWEST_RESULTS:
            order = np.argsort(-self._seeds_left, kind="stable")
        else:
            self._fit()
            order = np.argsort(-self._model.promise(), kind="stable")
        return order[self._seeds_left[order] > 0].tolist()

    def _start(self, candidate: int, trial: Trial) -> None:
        seed = self._config.sweep.seeds[-self._seeds_left[candidate]]
        self._trials[candidate] = trial
        self._seeds_left[candidate] -= 1
        self._under_way.append((candidate, self._trainings.start(trial.point, seed)))

    def _take_result(self) -> Trial:
        candidate, training = self._under_way.popleft()
        trial = self._trials[candidate]
        self._ended.append((candidate, len(trial.seeds)))
        self._trials[candidate] = replace(trial, seeds=[*trial.seeds, training.result()])
        return self._trials[candidate]

    def _fit(self) -> None:
        scale = self._trainings.scales(list(self._trials.values()))
        trials = self._trials
        if self._config.sweep.tasks:
            trials = {candidate: scale(trial) for candidate, trial in trials.items()}
        scores = [self._merit(trials[candidate].seeds[place]) for candidate, place in self._ended]
        runs = [candidate for candidate, _ in (*self._ended, *self._under_way)]
        self._model.fit(runs, scores)

    def _merit(self, seed: SeedResult) -> float:
        """One final score is noisy, so the curve counts too, and its later points count more."""
        assert seed.score is not None
        sign = self._config.sweep.sign
        if self._config.tunes_area or seed.status == "diverged" or not seed.curve:
            return sign * seed.score
        points = [*seed.curve[:-1], (seed.curve[-1][0], seed.score)]
        total = math.fsum(step * value for step, value in points)
        return sign * total / sum(step for step, _ in points)

    def standings(self) -> list[Trial]:
        """Every trial that has a result or was refused, with the model's estimate of it."""
        if self._ended:
            self._fit()
        return [
            replace(trial, estimate=float(self._model.means[candidate]) if trial.seeds else None)
            for candidate, trial in self._trials.items()
            if trial.seeds or trial.refusal
        ]
