"""The search, a generation at a time, and the re-test of its winner."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from qsweep.errors import UserError
from qsweep.pipeline.analysis.statistics import Estimate, Verdict, judge
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.runs.pruning import Thresholds
from qsweep.pipeline.runs.runner import check_before_training
from qsweep.pipeline.sweep.points import Point, Points, describe, trial_config
from qsweep.pipeline.sweep.pruning import thresholds_from
from qsweep.pipeline.sweep.study import propose
from qsweep.pipeline.sweep.trials import SeedResult, Trial
from qsweep.pipeline.training.task import make_task

Train = Callable[[Mapping[int, Config], Thresholds], Mapping[int, list[SeedResult]]]
POINTS_TO_CHECK = 32

logger = logging.getLogger("qsweep")


def generations(config: Config, known: Sequence[Trial], train: Train) -> Iterator[list[Trial]]:
    """Yield each generation's trials, training only those that are not `known` from before.

    A trial that was refused, for want of memory perhaps, is tried again if it now can be.
    """
    search, points = config.sweep, Points(config)
    grid = list(islice(points.grid(), search.trials + 1)) if points.is_finite else []
    count = min(search.trials, len(grid) or search.trials)
    if count < search.trials:
        logger.info("The space is used up after %d trials, as no point is trained twice.", count)
    if search.sampler != "grid":
        grid = []
    elif len(grid) > search.trials:
        logger.warning("The grid has more points than sweep.trials. Raise it to try them all.")
    known = list(takewhile(lambda one: not one.refusal or refusal(config, one.point), known))
    earlier: list[Trial] = []
    for first in range(0, count, search.generation_size):
        numbers = range(first, min(first + search.generation_size, count))
        generation = list(known[first : numbers.stop])
        if len(generation) < len(numbers):
            proposed = grid[first : numbers.stop] or propose(points, search, earlier, numbers)
            new = list(map(Trial, numbers, proposed))[len(generation) :]
            logger.info("Training trials %d to %d of %d.", new[0].number, new[-1].number, count)
            thresholds = thresholds_from(earlier) if search.prune else []
            generation += _tried(config, new, thresholds, train)
        earlier += generation
        yield generation


def refusal(config: Config, point: Point) -> str:
    """Why this point cannot be trained, or nothing."""
    try:
        check_before_training(make_task(trial_config(config, point, config.sweep.seeds)))
    except UserError as error:
        return str(error)
    return ""


def check_space(config: Config) -> None:
    """Refuse a space in which nothing can be trained, as happens with a misspelt kwarg."""
    points, at_random = Points(config), config.sweep.model_copy(update={"sampler": "random"})
    numbers = range(POINTS_TO_CHECK + 1)
    _, *samples = propose(points, at_random, [], numbers)
    samples += islice(points.grid(), POINTS_TO_CHECK) if points.is_finite else ()
    samples = [point for point in samples if point != points.start()]
    if samples and all(refusal(config, point) for point in samples):
        raise UserError(
            f"sweep.space: no point that was tried can be trained. With {describe(samples[0])}: "
            f"{refusal(config, samples[0])}"
        )


def _tried(
    config: Config, trials: Sequence[Trial], thresholds: Thresholds, train: Train
) -> list[Trial]:
    refusals = {trial.number: refusal(config, trial.point) for trial in trials}
    configs = {
        trial.number: trial_config(config, trial.point, config.sweep.seeds)
        for trial in trials
        if not refusals[trial.number]
    }
    results = train(configs, thresholds)
    return [
        Trial(one.number, one.point, results.get(one.number, []), refusals[one.number])
        for one in trials
    ]


@dataclass(frozen=True)
class Retest:
    """Two trials, each with the results of the test seeds."""

    start: Trial
    winner: Trial
    verdict: Verdict


def retest(config: Config, start: Trial, winner: Trial, train: Train) -> Retest:
    """On seeds that had no say in the choice: the best of many tuning scores is partly luck."""
    seeds = config.sweep.test_seeds
    configs = {trial.number: trial_config(config, trial.point, seeds) for trial in (start, winner)}
    results = train(configs, [])
    start, winner = (replace(trial, seeds=results[trial.number]) for trial in (start, winner))
    if winner.number == start.number:
        reason = "No trial beat the starting params on the tuning seeds."
        return Retest(start, winner, Verdict("cannot tell", Estimate(0.0, None, None), reason))
    return Retest(start, winner, judge(winner.scores, start.scores, config.sweep.sign > 0))
