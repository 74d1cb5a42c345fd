"""The fixed strategy: trials are proposed a generation at a time, and each gets every seed."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.pruning import thresholds_from
from qsweep.pipeline.sweep.study import propose
from qsweep.pipeline.sweep.trainings import Trainings
from qsweep.pipeline.sweep.trials import Trial

logger = logging.getLogger("qsweep")


def trial_count(config: Config) -> int:
    """`sweep.trials`, unless the space has fewer points."""
    points, most = Points(config), config.sweep.trials
    return sum(1 for _ in islice(points.grid(), most)) if points.is_finite else most


def generations(
    config: Config, known: Sequence[Trial], trainings: Trainings
) -> Iterator[list[Trial]]:
    """Yield each generation's trials, training only those that are not `known` from before.

    A trial that was refused, for want of memory perhaps, is tried again if it now can be.
    """
    search, points, count = config.sweep, Points(config), trial_count(config)
    if count < search.trials:
        logger.info("The space is used up after %d trials, as no point is trained twice.", count)
    grid = list(islice(points.grid(), count + 1)) if search.sampler == "grid" else []
    if len(grid) > search.trials:
        logger.warning("The grid has more points than sweep.trials. Raise it to try them all.")
    known = list(takewhile(lambda one: not one.refusal or trainings.refusal(one.point), known))
    earlier: list[Trial] = []
    for first in range(0, count, search.generation_size):
        numbers = range(first, min(first + search.generation_size, count))
        generation = list(known[first : numbers.stop])
        if len(generation) < len(numbers):
            if earlier and trainings.is_out_of_time:
                return
            scaled = list(map(trainings.scales(earlier), earlier))
            proposed = grid[first : numbers.stop] or propose(points, search, scaled, numbers)
            new = list(map(Trial, numbers, proposed))[len(generation) :]
            logger.info("Training trials %d to %d of %d.", new[0].number, new[-1].number, count)
            new = [replace(trial, refusal=trainings.refusal(trial.point)) for trial in new]
            thresholds = thresholds_from(earlier) if search.prune and not search.tasks else []
            results = trainings.train({t.number: t.point for t in new if not t.refusal}, thresholds)
            generation += [replace(trial, seeds=results.get(trial.number, [])) for trial in new]
        earlier += generation
        yield generation
